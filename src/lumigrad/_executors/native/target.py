"""The processor that code is generated for."""

import functools
import os
from dataclasses import dataclass

import llvmlite.binding as llvm
import numpy as np

from ..._core.errors import ArgumentError

# The levels of the x86-64 psABI, each by the features that it is known by here.
_BASELINE = frozenset({"sse2"})
_SSE4 = _BASELINE | {"sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"}
_AVX = _SSE4 | {"avx"}
_AVX2 = _AVX | {"avx2", "fma", "bmi", "bmi2"}
_AVX512 = _AVX2 | {"f16c", "avx512f", "avx512vl", "avx512bw", "avx512dq"}
# LLVM takes each of these to include all before it.
_VECTOR_EXTENSIONS = ("sse2", "sse3", "ssse3", "sse4.1", "sse4.2", "avx", "avx2")

# LLVM ends the process on a name that it does not know, so only these reach it.
_X86_PROCESSORS = {
    name: features
    for names, features in (
        ("x86-64", _BASELINE),
        ("x86-64-v2 nehalem westmere", _SSE4),
        ("sandybridge ivybridge", _AVX),
        ("x86-64-v3 haswell broadwell skylake alderlake znver1 znver2 znver3", _AVX2),
        (
            "x86-64-v4 skylake-avx512 cascadelake icelake-client icelake-server sapphirerapids "
            "znver4 znver5",
            _AVX512,
        ),
    )
    for name in names.split()
}
_OTHER_PROCESSORS = {"generic": frozenset[str]()}


@dataclass(frozen=True)
class Target:
    """`triple`, `cpu` and `features` are passed to LLVM. The other fields guide the choice of
    kernels."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    has_fma: bool
    has_masks: bool  # AVX-512, with its VL, BW and DQ parts
    has_gather: bool
    has_rounding: bool  # floor and its kin are instructions

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    def lanes(self, dtype: np.dtype) -> int:
        """How many elements fill a vector register."""
        return self.vector_bytes // np.dtype(dtype).itemsize


def _describe(triple: str, cpu: str, present: frozenset[str], features: str = "") -> Target:
    if not triple.startswith("x86_64"):
        neon = triple.startswith(("aarch64", "arm64"))
        return Target(triple, cpu, features, 16, 32 if neon else 16, neon, False, False, neon)
    masks = present >= _AVX512
    return Target(
        triple,
        cpu,
        features,
        vector_bytes=64 if masks else 32 if "avx" in present else 16,
        registers=32 if masks else 16,
        has_fma="fma" in present,
        has_masks=masks,
        has_gather="avx2" in present,
        has_rounding="sse4.1" in present,
    )


# Code for these can be emitted anywhere, though not run.
CROSS_TARGETS = {
    "aarch64-linux": _describe("aarch64-unknown-linux-gnu", "generic", frozenset()),
    "aarch64-macos": _describe("arm64-apple-darwin", "apple-m1", frozenset()),
    "x86-64-windows": _describe("x86_64-pc-windows-msvc", "haswell", _AVX2),
}


def current_target() -> Target:
    """The processor that LUMIGRAD_CPU names, or else the host's."""
    return named_target(os.environ.get("LUMIGRAD_CPU", "").strip())


@functools.cache
def native_obstacle() -> str | None:
    """Why this process cannot run generated code, if it cannot."""
    triple = llvm.get_process_triple()
    if not triple.startswith(("x86_64", "aarch64", "arm64")):
        return f"code is generated for x86-64 and AArch64, and this is {triple}"
    if "windows" in triple and not triple.startswith("x86_64"):
        return "LLVM cannot load code for Windows on ARM (an x86-64 Python can)"
    try:
        llvm.check_jit_execution()
    except OSError:
        return "this system does not allow executable memory"
    return None


def _x86_flags() -> dict[str, bool]:
    """The host's features. A hypervisor may hide one and still list others that build on it."""
    try:
        flags = dict(sorted(llvm.get_host_cpu_features().items()))
    except RuntimeError:  # some systems do not tell
        return {}
    is_whole = True
    for feature in _VECTOR_EXTENSIONS:
        flags[feature] = is_whole = is_whole and flags.get(feature, False)
    flags["fma"] = flags["avx"] and flags.get("fma", False)
    return flags


def export_target(name: str | None) -> Target:
    """A processor of this architecture, which need not be this one. None is the most basic."""
    if name == "native":
        return named_target(name)
    triple = llvm.get_process_triple()
    known = _X86_PROCESSORS if triple.startswith("x86_64") else _OTHER_PROCESSORS
    name = next(iter(known)) if name is None else name
    if not isinstance(name, str) or name not in known:
        raise ArgumentError(
            f"export: cpu={name!r} is not a processor that is known for this architecture. "
            f"Name one of: native, {', '.join(known)}."
        )
    return _describe(triple, name, known[name])


@functools.cache
def named_target(name: str) -> Target:
    """A processor whose code runs on this machine. "" and "native" mean the host's."""
    triple, host = llvm.get_process_triple(), llvm.get_host_cpu_name()
    is_x86 = triple.startswith("x86_64")
    flags = _x86_flags() if is_x86 else {}
    present = frozenset(feature for feature, enabled in flags.items() if enabled)
    # Enabling a feature also enables those that it builds on, so the missing ones must come last in
    # the list.
    missing = [f"-{feature}" for feature, enabled in flags.items() if not enabled]
    if name in ("", "native", host):
        if flags:
            features = ",".join([*(f"+{feature}" for feature in sorted(present)), *missing])
            return _describe(triple, host, present, features)
        # Kernels for AArch64 need only NEON, which every such processor has. Its name or its list
        # of features may promise more than runs: a virtual machine on an Apple M4 lists SVE2.
        baseline = "x86-64" if is_x86 else "apple-m1" if "apple" in triple else "generic"
        return _describe(triple, baseline, present)

    known = _X86_PROCESSORS if is_x86 else _OTHER_PROCESSORS
    runnable = [other for other, needed in known.items() if needed <= present]
    if name not in runnable:
        problem = (
            f"needs {', '.join(sorted(known[name] - present))}, which this processor lacks"
            if name in known
            else "is not a processor that is known for this architecture"
        )
        raise ArgumentError(
            f"LUMIGRAD_CPU={name!r} {problem}. Unset it to use the host's ({host}), "
            f"or name one of: {', '.join(runnable)}."
        )
    # The name may imply minor extensions beyond its level: turn off those that are missing here.
    return _describe(triple, name, known[name], ",".join(missing))
