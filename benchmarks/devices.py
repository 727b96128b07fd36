"""Which device the workers use, and what each library calls it."""

import os

VARIABLE = "LUMIGRAD_BENCHMARK_DEVICE"
# The suites that only compare times of steps, and so mean the same on any device.
SUITES = ("steps", "calls", "eager", "sweep")

_TORCH = {"cpu": "cpu", "torch": "cpu", "cuda": "cuda", "amdgpu": "cuda"}
_TORCH |= {"metal": "mps", "oneapi": "xpu"}
# With no platform named, JAX takes its default one, as Lumigrad's "xla" does.
_JAX = {"cpu": "cpu", "torch": "cpu", "cuda": "cuda", "amdgpu": "rocm", "xla": ""}


def name() -> str:
    return os.environ.get(VARIABLE, "cpu")


def _kind() -> str:
    return name().partition(":")[0]


def number() -> int:
    suffix = name().partition(":")[2]
    return int(suffix) if suffix.isdecimal() else 0


def supports(library: str) -> bool:
    return library == "lumigrad" or _kind() in (_TORCH if library == "torch" else _JAX)


def for_torch() -> str:
    kind = _TORCH[_kind()]
    return kind if kind == "cpu" else f"{kind}:{number()}"


def environment() -> dict[str, str]:
    # The workers share one GPU, most of whose memory JAX would otherwise take.
    return {"JAX_PLATFORMS": _JAX.get(_kind(), "cpu"), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
