"""The measurements. A suite yields (row's name, a function that measures the row)."""

import json
import statistics
import tempfile
from functools import partial

from .harness import Failure, Settings, Worker, check_agreement, compare, start_workers
from .kinds import KINDS
from .launcher import find_mpiexec, run_ranks
from .workloads import WORKLOADS, Workload

_HELD_TO_AVX2 = {
    "LUMIGRAD_CPU": "haswell",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}
_ONE_STEP_A_CALL = {"lumigrad": ["train_step"], "torch": ["eager"], "jax": ["jit"]}
# These steps take milliseconds, so JAX has no call to hide in a scan, which is slow to compile.
_LONG_STEPS = ("unet", "dilated", "transformer", "graph", "fourier")
_BATCHES = (*range(1, 13), 15, 16, 17, 20, 23, 24, 28, 31, 32, 33, 40, 47, 48, 56, 63, 64)
_MATRIX_SIZES = (2, 3, 4, 5, 6, 8, 11, 16, 17, 24, 25, 32, 33, 48, 64, 99, 128, 200, 256, 400, 512)

# width, hidden layers, batch, dtype
_SWEEP = (
    (8, 2, 1, "float32"),
    (8, 16, 4096, "float32"),
    (17, 4, 33, "float64"),
    (33, 8, 256, "float32"),
    (64, 2, 4096, "float64"),
    (64, 16, 8, "float32"),
    (130, 4, 130, "float32"),
    (130, 8, 1, "float64"),
    (257, 2, 1024, "float32"),
    (512, 2, 1, "float32"),
    (512, 4, 64, "float64"),
    (512, 2, 4096, "float32"),
)


def _chosen(settings: Settings, *usual: str) -> dict[str, Workload]:
    return {name: WORKLOADS[name] for name in settings.workloads or usual or WORKLOADS}


def _best_forms(settings: Settings) -> dict:
    torch = ["eager", "compile"] if settings.torch_compile else ["eager"]
    return {"lumigrad": ["fit"], "torch": torch, "jax": ["jit", "scan"]}


def _comparisons(settings: Settings, forms: dict, rows: dict, environment=None):
    with start_workers(settings, environment) as workers:
        for name, workload in rows.items():
            own = {**forms, "jax": ["jit"]} if workload.kind in _LONG_STEPS else forms
            yield name, partial(compare, workers, own, workload, settings)


def steps(settings: Settings):
    """The time of a training step, each library in its best form"""
    return _comparisons(settings, _best_forms(settings), _chosen(settings))


def threads(settings: Settings):
    """Lumigrad with its default threads, and with one"""

    def measure(workers, workload):
        rounds = compare(workers, {"lumigrad": ["fit"]}, workload, settings)["lumigrad fit"]
        return {
            label: statistics.median(rounds["rounds"][worker.cores])
            for label, worker in zip(("default", "one"), workers, strict=True)
        }

    with Worker("lumigrad", max(settings.cores)) as default, Worker("lumigrad", 1) as one:
        for name, workload in _chosen(settings).items():
            yield name, partial(measure, [default, one], workload)


def _per_unit(settings: Settings, rows: dict[int, Workload], work):
    def measure(size):
        # In a process that has seen other sizes, a new one would start with general kernels.
        with Worker("lumigrad", max(settings.cores)) as worker:
            worker.ask("prepare", "fit", rows[size])
            times = [worker.ask("round", "fit", settings.seconds) for _ in range(settings.rounds)]
        return {"seconds": statistics.median(times), "work": work(size)}

    for size in rows:
        yield str(size), partial(measure, size)


def batches(settings: Settings):
    """A U-Net at batch sizes from 1 to 64; the unit of work is an image"""
    rows = {size: WORKLOADS["unet-20"]._replace(batch=size) for size in _BATCHES}
    return _per_unit(settings, rows, lambda size: size)


def solves(settings: Settings):
    """A step through one linear solve of size n; the units of work are n² + n³ / 100"""
    rows = {size: Workload("solve", (), size) for size in _MATRIX_SIZES}
    # The gradient and the update grow as n², and the far denser factorisation as n³.
    return _per_unit(settings, rows, lambda size: size**2 + size**3 / 100)


def peak(settings: Settings):
    """The machine's matrix-product peak, and our share of it in `steps`"""

    def measure(cores):
        with Worker("lumigrad", cores) as worker:
            return {"GFLOP/s": worker.ask("product_peak")}

    for cores in settings.cores:
        yield str(cores), partial(measure, cores)


def calls(settings: Settings):
    """One step for each call from Python"""
    return _comparisons(settings, _ONE_STEP_A_CALL, _chosen(settings, "tiny", "tabular"))


def eager(settings: Settings):
    """The eager backend"""
    forms = {"lumigrad": ["eager"], "torch": ["eager"]}
    return _comparisons(settings, forms, _chosen(settings, "mlp", "wide"))


def startup(settings: Settings):
    """From a built model to the end of its first step, in a new process"""

    def measure(workload):
        seconds = {}
        with tempfile.TemporaryDirectory() as cache:
            for label, library, form in (
                ("lumigrad cold", "lumigrad", "train_step"),
                ("lumigrad warm", "lumigrad", "train_step"),
                ("jax cold", "jax", "jit"),
            ):
                if library in settings.libraries:
                    with Worker(library, max(settings.cores), {"LUMIGRAD_CACHE_DIR": cache}) as new:
                        seconds[label] = new.ask("prepare", form, workload)["seconds"]
        return seconds

    usual = [name for name, workload in WORKLOADS.items() if workload.kind not in KINDS]
    for name, workload in _chosen(settings, *usual).items():
        yield name, partial(measure, workload)


def memory(settings: Settings):
    """The peak memory of a process that compiles and trains"""

    def measure(workload):
        peaks = {}
        for library in settings.libraries:
            (form,) = _ONE_STEP_A_CALL[library]
            with Worker(library, max(settings.cores)) as worker:
                worker.ask("prepare", form, workload)
                worker.ask("steps", form, 100)
                peaks[library] = worker.ask("memory")["peak"]
        return peaks

    for name, workload in _chosen(settings, "tiny", "mlp").items():
        yield name, partial(measure, workload)


def sweep(settings: Settings):
    """Tanh networks of many sizes, with a loss written by the user"""
    rows = {
        f"width {width}, depth {depth}, batch {batch}, {dtype}": Workload(
            "dense", [width] * (depth + 1) + [3], batch, loss="robust", dtype=dtype
        )
        for width, depth, batch, dtype in _SWEEP
    }
    return _comparisons(settings, _best_forms(settings), rows)


def scaling(settings: Settings):
    """Time and memory at ten times the size"""

    def measure(form, workload):
        with Worker("lumigrad", max(settings.cores)) as worker:
            first = worker.ask("prepare", form, workload)["seconds"]
            later = min(worker.ask("round", form, settings.seconds) for _ in range(settings.rounds))
            return {"first": first, "later": later, "peak": worker.ask("memory")["peak"]}

    for name, size, form, make in (
        ("batch", 1000, "fit", lambda n: Workload("dense", (32, 64, 64, 4), n)),
        ("depth", 4, "fit", lambda n: Workload("dense", [64] * (n + 1), 64)),
        ("sequence", 32, "fit", lambda n: WORKLOADS["lstm"]._replace(length=n)),
        ("data rows", 20_000, "minibatches", lambda n: Workload("dense", (32, 64, 64, 4), n)),
    ):
        for n in (size, 10 * size):
            yield f"{name}: {n}", partial(measure, form, make(n))


def endurance(settings: Settings):
    """A million steps of `tiny`"""

    def measure(worker):
        seconds = worker.ask("steps", "fit", 100_000)
        return {"step": seconds, "resident": worker.ask("memory")["resident"]}

    with Worker("lumigrad", max(settings.cores)) as worker:
        worker.ask("prepare", "fit", WORKLOADS["tiny"])
        for tenth in range(1, 11):
            yield f"{tenth * 100_000:,}", partial(measure, worker)


def predict(settings: Settings):
    """A prediction for one row"""
    rows = {
        name: workload._replace(batch=1)
        for name, workload in _chosen(settings, "tiny", "lstm", "mlp", "lenet").items()
        if workload.kind in ("dense", "lstm", "lenet")
    }
    return _comparisons(settings, {library: ["predict"] for library in settings.libraries}, rows)


def avx2(settings: Settings):
    """`steps` with every library held to AVX2"""
    return _comparisons(settings, _best_forms(settings), _chosen(settings), _HELD_TO_AVX2)


def loops(settings: Settings):
    """Gradients of a Python loop over elements, and of a scan"""

    def measure(name, size):
        with Worker("lumigrad", 1) as worker:
            return worker.ask("loop", name, size)

    for name, sizes in (
        ("element loop, eager", (200, 2000)),
        ("element loop, compiled", (200, 2000)),
        ("scan, compiled", (100, 10_000)),
    ):
        for size in sizes:
            yield f"{name}: {size}", partial(measure, name, size)


def shapes(settings: Settings):
    """Changing shapes and frozen parameters, each beside its baseline"""
    from .shapes import CASES

    def measure(name):
        with (
            tempfile.TemporaryDirectory() as cache,
            Worker("lumigrad", max(settings.cores), {"LUMIGRAD_CACHE_DIR": cache}) as worker,
        ):
            return dict(zip(("case", "baseline"), worker.ask("variety", name), strict=True))

    for name in CASES:
        yield name, partial(measure, name)


def tables(settings: Settings):
    """The scikit-learn estimators beside its own MLPs: scores, and a search of 40 fits"""
    from .tables import DATA_SETS

    def measure(name):
        row = {}
        for library in ("Lumigrad", "scikit-learn"):
            with Worker("lumigrad", max(settings.cores)) as worker:
                row[library] = worker.ask("table", name, library.lower())
        return row

    for name in DATA_SETS:
        yield name, partial(measure, name)


def odes(settings: Settings):
    """The value and gradient through an ODE solve, beside diffrax at equal accuracy"""
    from .odes import problems

    def once(name, library, cores):
        with Worker("lumigrad", cores) as worker:
            return worker.ask("ode", name, library)

    def measure(name):
        row = {"Lumigrad": once(name, "lumigrad", max(settings.cores))}
        if "jax" in settings.libraries:
            runs = [once(name, "diffrax", cores) for cores in settings.cores]
            row["diffrax"] = min(runs, key=lambda run: run["seconds"])
        return row

    for name in problems():
        yield name, partial(measure, name)


def exported(settings: Settings):
    """One row through an exported object file, and through ONNX Runtime"""

    def measure(name):
        with Worker("lumigrad", 1) as worker:
            return worker.ask("exported", name, settings.rounds, settings.seconds)

    for name, workload in _chosen(settings, "tiny", "lstm", "mlp", "lenet").items():
        if workload.kind in ("dense", "lstm", "lenet"):
            yield name, partial(measure, name)


def steppers(settings: Settings):
    """Long Python loops, an indexed scan, a Hessian and `checkpoint`, each beside its baseline"""
    from .long_loops import CASES

    def measure(name):
        with (
            tempfile.TemporaryDirectory() as cache,
            Worker("lumigrad", 1, {"LUMIGRAD_CACHE_DIR": cache}) as worker,
        ):
            return dict(zip(("case", "baseline"), worker.ask("long_loop", name), strict=True))

    for name in CASES:
        yield name, partial(measure, name)


def ranks(settings: Settings):
    """A step of `fit` in one process, and split between two MPI ranks; one thread each"""

    def once(name, count):
        arguments = ("-m", "benchmarks.on_ranks", name, str(settings.rounds), str(settings.seconds))
        threads = {f"{prefix}_NUM_THREADS": "1" for prefix in ("LUMIGRAD", "OMP", "OPENBLAS")}
        limit = 120 + 5 * settings.rounds * settings.seconds
        result = run_ranks(count, *arguments, seconds=limit, environment=threads)
        if result.returncode:
            raise Failure(result.stdout)
        return json.loads(result.stdout.splitlines()[-1])

    def measure(name):
        if find_mpiexec() is None:
            raise Failure("there is no mpiexec beside Python: pip install mpi4py mpich")
        one, two = once(name, 1), once(name, 2)
        check_agreement({"one process": one["losses"], "two ranks": two["losses"]})
        return {"one": statistics.median(one["rounds"]), "two": statistics.median(two["rounds"])}

    for name in _chosen(settings, "fullbatch", "lenet"):
        yield name, partial(measure, name)


SUITES = {
    suite.__name__: suite
    for suite in (
        *(steps, threads, peak, calls, startup, memory, eager, predict, scaling, endurance),
        *(loops, steppers, shapes, tables, odes, sweep, batches, solves, avx2, ranks, exported),
    )
}
