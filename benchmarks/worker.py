"""One library in a process of its own. It answers each line of JSON with another."""

import importlib
import json
import math
import os
import sys
import time
import traceback

COMPARED_STEPS = 3
CLOCK_VARIABLE = "LUMIGRAD_BENCHMARK_CLOCK"  # the name of a clock in `time`


def _clock(action, *arguments) -> float:
    now = getattr(time, os.environ.get(CLOCK_VARIABLE, "perf_counter"))
    start = now()
    action(*arguments)
    return now() - start


class Session:
    """Its methods are the requests. NumPy is not imported before the CPUs have been chosen."""

    def __init__(self, library: str) -> None:
        self.library = importlib.import_module(f"benchmarks.with_{library}")
        if library == "torch":
            # Adam's moments decay into subnormals, which would slow it more with every round.
            self.library.torch.set_flush_denormal(True)
        self.runners = {}
        self.estimates = {}

    def prepare(self, form: str, fields: list) -> dict:
        """Build a workload and take its first steps, timing the very first."""
        from .workloads import Workload

        workload = Workload(*fields)
        built = self.library.build(workload)
        start = time.perf_counter()
        runner = self.runners[form] = self.library.FORMS[form](workload, built)
        losses = list(runner.run(1))
        seconds = time.perf_counter() - start
        while len(losses) < COMPARED_STEPS:
            losses.extend(runner.run(1))
        self.estimates.pop(form, None)
        return {"seconds": seconds, "losses": [float(loss) for loss in losses[:COMPARED_STEPS]]}

    def steps(self, form: str, count: int) -> float:
        """Seconds a step, over at least `count` steps."""
        runner = self.runners[form]
        count = math.ceil(count / runner.quantum) * runner.quantum
        return _clock(runner.run, count) / count

    def round(self, form: str, seconds: float) -> float:
        """Seconds a step, over about `seconds`."""
        if form not in self.estimates:
            estimate = self.steps(form, 1)
            for share in (0.05, 0.2):  # one step alone is mostly the cost of the call
                estimate = self.steps(form, math.ceil(share * seconds / estimate))
            self.estimates[form] = estimate
        self.estimates[form] = self.steps(form, max(round(seconds / self.estimates[form]), 3))
        return self.estimates[form]

    def memory(self) -> dict:
        """Resident and peak memory in MB. Only Linux tells the first."""
        if os.path.exists("/proc/self/status"):
            with open("/proc/self/status") as status:
                fields = dict(line.split(":", 1) for line in status)
            resident, peak = (int(fields[name].split()[0]) * 1024 for name in ("VmRSS", "VmHWM"))
        else:
            import resource

            resident = peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return {"resident": resident / 1e6, "peak": peak / 1e6}

    def product_peak(self) -> float:
        """The best GFLOP/s of NumPy's float32 matrix product."""
        import numpy as np

        size = 1536
        left, right, result = np.random.default_rng(0).random((3, size, size), np.float32)
        return 2 * size**3 / min(_clock(np.matmul, left, right, result) for _ in range(12)) / 1e9

    def loop(self, name: str, size: int) -> dict:
        """The first call of one of the programs in `loops`, and the best of the later ones."""
        from . import loops

        call = loops.PROGRAMS[name](size)
        return {"first": _clock(call), "later": min(_clock(call) for _ in range(3))}

    def long_loop(self, name: str) -> tuple[float, float]:
        from . import long_loops

        return long_loops.CASES[name]()

    def table(self, name: str, library: str) -> dict:
        from . import tables

        clock = getattr(time, os.environ.get(CLOCK_VARIABLE, "perf_counter"))
        return tables.measure(name, library, clock)

    def ode(self, name: str, library: str) -> dict:
        from . import odes

        clock = getattr(time, os.environ.get(CLOCK_VARIABLE, "perf_counter"))
        return odes.measure(name, library, clock)

    def exported(self, name: str, rounds: int, seconds: float) -> dict:
        from . import exported

        clock = getattr(time, os.environ.get(CLOCK_VARIABLE, "perf_counter"))
        return exported.measure(name, rounds, seconds, clock)

    def variety(self, name: str) -> tuple[float, float]:
        from . import shapes

        return shapes.CASES[name]()


def main(library: str, cores: str) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-int(cores) :])
    # Whatever a library prints must not get into the replies.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    session = Session(library)
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        try:
            reply = {"value": getattr(session, method)(*arguments)}
        except Exception:
            reply = {"error": traceback.format_exc(limit=-3)}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
