"""Time the examples' whole training recipes beside the same recipes in JAX or PyTorch."""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
_NAMES = {"lumigrad": "Lumigrad", "jax": "JAX", "torch": "PyTorch"}
# Each recipe's peer, the name of its result, and that result's format.
_RECIPES = {
    "burgers": ("jax", "Relative L2 error", ".2e"),
    "fashion": ("torch", "Test accuracy", ".4f"),
}


def _run_here(options: argparse.Namespace) -> None:
    """Prints a row for each model. NumPy is not imported before the CPUs have been chosen."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-options.cores :])
    sys.path.insert(0, str(ROOT / "examples"))
    module = importlib.import_module(f"benchmarks.recipes_{options.recipe}")
    print(json.dumps(list(module.measure(options))))


def _run_apart(library: str, cores: int) -> list:
    with tempfile.TemporaryDirectory() as cache:
        variables = {f"{name}_NUM_THREADS": str(cores) for name in ("LUMIGRAD", "OMP", "MKL")}
        # SciPy's BLAS has little to do here, and its idle threads would spin against the others.
        variables |= {"OPENBLAS_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}
        result = subprocess.run(
            [sys.executable, "-m", "benchmarks.recipes", *sys.argv[1:], "--library", library],
            env={**os.environ, **variables, "LUMIGRAD_CACHE_DIR": cache},
            stdout=subprocess.PIPE,
            text=True,
        )
    if result.returncode:
        raise SystemExit(f"The run in {_NAMES[library]} failed.")
    return json.loads(result.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recipes", description=__doc__)
    parser.add_argument("recipe", choices=_RECIPES)
    parser.add_argument("--fraction", type=float, default=1, help="of the training, on both sides")
    parser.add_argument("--cores", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--data", help="the folder of Fashion-MNIST (default: Debian's)")
    parser.add_argument("--library", choices=_NAMES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not 0 < options.fraction <= 1 or options.cores < 1:
        parser.error("expected 0 < fraction <= 1 and at least one core")
    if options.library:
        _run_here(options)
        return

    peer, result_name, style = _RECIPES[options.recipe]
    ours, theirs = (_run_apart(library, options.cores) for library in ("lumigrad", peer))
    print(f"Cores: {options.cores}. Times include compilation, from an empty code cache.\n")
    print(f"| Recipe | Library | Wall time, s | Time / ours | {result_name} |")
    print("| --- | --- | ---: | ---: | ---: |")
    for rows in zip(ours, theirs, strict=True):
        for library, (title, seconds, result) in zip(("lumigrad", peer), rows, strict=True):
            cells = f"{seconds:.1f} | {seconds / rows[0][1]:.2f}× | {result:{style}}"
            print(f"| {title} | {_NAMES[library]} | {cells} |")


if __name__ == "__main__":
    main()
