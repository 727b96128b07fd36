"""How many threads native code may use."""

import ctypes
import math
import numbers
import os
import sys
from pathlib import Path

from .._core.errors import ArgumentError, ArgumentTypeError

_CONTROL_GROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_PROCESSORS = Path("/sys/devices/system/cpu")

_count = 0  # zero until it is set or first asked for
_is_chosen = False  # by the user's call
_sharers = 1  # how many processes share the CPUs


def set_num_threads(n: int) -> None:
    """Limit the threads that compiled code uses. Results do not depend on it (BLAS aside).

    Args:
        n: The most threads to use, 1 or more.
    """
    global _count, _is_chosen
    if isinstance(n, bool) or not isinstance(n, numbers.Integral):
        raise ArgumentTypeError(f"set_num_threads: expected a whole number, got {n!r}")
    if n < 1:
        raise ArgumentError(f"set_num_threads: expected 1 or more, got {n}")
    _count, _is_chosen = int(n), True


def get_num_threads() -> int:
    """Get the most threads that compiled code uses.

    Returns:
        What `set_num_threads` was given. Until then it is `LUMIGRAD_NUM_THREADS`, else
        `OMP_NUM_THREADS`, else the number of CPUs that the process may use, less efficiency cores.
    """
    global _count
    if not _count:
        _count = _default_count()
    return _count


def share_cpus(processes: int) -> None:
    """From now on, default to an equal part of the CPUs among so many processes."""
    global _count, _sharers
    _sharers = max(_sharers, processes)
    if not _is_chosen:
        _count = 0


def _default_count() -> int:
    own = os.environ.get("LUMIGRAD_NUM_THREADS", "").strip()
    if own and not _positive(own):
        raise ArgumentError(
            f"LUMIGRAD_NUM_THREADS: expected a whole number of 1 or more, got {own!r}. "
            "Correct it, or unset it to use every CPU."
        )
    # OpenMP allows one number for each level of nesting. A bad value there is not ours to refuse.
    shared = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
    return _positive(own) or _positive(shared) or max(usable_cpus() // _sharers, 1)


def _positive(text: str) -> int:
    text = text.strip()
    return int(text) if text.isdecimal() else 0


def usable_cpus() -> int:
    """The number of performance cores in the affinity mask, or fewer if a container's CPU quota is
    lower."""
    return min([_performance_cores(), *_quotas()])


def _performance_cores() -> int:
    """Efficiency cores are left out, since all threads wait for the slowest after each kernel."""
    allowed = allowed_cpus()
    if sys.platform == "darwin":
        return _system_number(b"hw.perflevel0.logicalcpu") or len(allowed)
    files = [_PROCESSORS / f"cpu{cpu}" / "cpu_capacity" for cpu in allowed]
    capacities = [_positive("".join(_words(file))) for file in files]
    fastest = max(capacities)
    return sum(2 * capacity > fastest for capacity in capacities) or len(allowed)


def _system_number(name: bytes) -> int:
    """A setting of macOS's kernel, or zero if it has none of that name."""
    number = ctypes.c_int(0)
    size = ctypes.c_size_t(ctypes.sizeof(number))
    read = ctypes.CDLL(None).sysctlbyname
    read(name, ctypes.byref(number), ctypes.byref(size), None, ctypes.c_size_t(0))
    return number.value


def allowed_cpus() -> set[int]:
    affinity = getattr(os, "sched_getaffinity", None)
    return set(affinity(0) if affinity else range(os.cpu_count() or 1))


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except (OSError, ValueError):
        return []


def _quotas() -> list[int]:
    """The CPU quotas of this process's control group and its ancestors, in either version."""
    folders = {_CONTROL_GROUPS, _CONTROL_GROUPS / "cpu"}
    for line in _words(_MEMBERSHIP):
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or "cpu" in controllers.split(","):
            path = Path(group.lstrip("/"))
            folders.update(_CONTROL_GROUPS / controllers / part for part in (path, *path.parents))
    quotas = []
    for folder in folders:
        words = _words(folder / "cpu.max") or (
            _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        )
        if len(words) == 2 and all(map(_positive, words)):
            quotas.append(math.ceil(int(words[0]) / int(words[1])))
    return quotas
