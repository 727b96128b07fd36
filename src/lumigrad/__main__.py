"""`python -m lumigrad`: what this installation has, and whether it can train."""

import importlib.metadata
import platform
import sys
import time
from collections.abc import Callable

import llvmlite.binding as llvm
import numpy as np

from . import losses, nn, optim
from ._core.errors import LumigradError
from ._devices import available_devices
from ._executors.native import cache
from ._executors.native.target import current_target, native_obstacle
from ._executors.threads import get_num_threads, usable_cpus
from ._train import TrainState, supervised
from ._version import __version__

_REQUIRED = ("numpy", "llvmlite", "scipy", "safetensors")
_OPTIONAL = ("torch", "jax", "mpi4py")
_STEPS = 2000


def _versions(packages: tuple[str, ...]) -> str:
    def version(package: str) -> str:
        try:
            return importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            return "not installed"

    return ", ".join(f"{package} {version(package)}" for package in packages)


def _processor() -> str:
    if obstacle := native_obstacle():
        return f"no native code, since {obstacle}"
    target = current_target()
    features = {"FMA": target.has_fma, "gathers": target.has_gather, "masks": target.has_masks}
    present = [name for name, has in features.items() if has]
    return ", ".join([target.cpu, f"{8 * target.vector_bytes}-bit vectors", *present])


def _training() -> str:
    x = np.linspace(-3, 3, 32, dtype=np.float32).reshape(-1, 1)
    batch, objective = (x, np.sin(x)), supervised(losses.mse)
    model = nn.Chain(nn.Dense(1, 16, np.tanh), nn.Dense(16, 1))
    ts = TrainState(model, *nn.setup(model, rng=0), optim.Adam(1e-2))

    start = time.perf_counter()
    first, _ = ts.train_step(objective, batch)
    compiled = time.perf_counter()
    for _ in range(_STEPS):
        last, _ = ts.train_step(objective, batch)
    step = (time.perf_counter() - compiled) / _STEPS

    if not last < first / 10:
        raise LumigradError(f"the loss should fall, but went from {first:.3g} to {last:.3g}")
    return (
        f"loss {first:.3g} -> {last:.3g} in {_STEPS} steps of a 1-16-1 network on {len(x)} rows; "
        f"the first took {compiled - start:.2f} s, the others {step * 1e6:.1f} microseconds each"
    )


def main() -> int:
    """Print the report. A part that fails says why, and makes the exit status 1."""
    parts: dict[str, Callable[[], object]] = {
        "Lumigrad": lambda: __version__,
        "Python": lambda: f"{platform.python_version()} on {platform.platform()}",
        "Required": lambda: _versions(_REQUIRED),
        "Optional": lambda: _versions(_OPTIONAL),
        "LLVM": lambda: ".".join(map(str, llvm.llvm_version_info)),
        "Processor": _processor,
        "Threads": lambda: f"{get_num_threads()}, on {usable_cpus()} usable CPUs",
        "Code cache": cache.folder,
        "Devices": lambda: ", ".join(map(str, available_devices())),
        "Training": _training,
    }
    status = 0
    for title, part in parts.items():
        try:
            text = part()
        except LumigradError as error:
            text, status = f"FAILED: {error}", 1
        print(f"{title + ':':<12}{text}", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
