"""Finding devices by name. PyTorch and JAX are imported only when one of theirs is asked for."""

from __future__ import annotations

import contextlib
import copyreg
import importlib
import os
import re
import threading
from typing import Any

from .._core.errors import ArgumentError, ArgumentTypeError, DeviceUnavailableError
from .._core.tracebacks import warn
from .._executors.accelerator import Accelerator
from .device import Device

GPU_KINDS = ("cuda", "amdgpu", "metal", "oneapi")  # in order of preference
PREFERENCE = "LUMIGRAD_DEVICE"
_NAME = re.compile(rf"({'|'.join(GPU_KINDS)}|xla)(?::([0-9]{{1,6}}))?")
_OTHER_NAMES = {"mps": "metal", "rocm": "amdgpu", "hip": "amdgpu", "xpu": "oneapi"}

_levels: dict[str, Accelerator] = {}  # one for each device, since values compare them by identity
_lock = threading.RLock()
_warned = False


def cpu_device() -> Device:
    """Get the CPU, where arrays are NumPy's. Call it on a tree to fetch that from a GPU.

    Example:
        >>> lg.cpu_device()
        lg.device('cpu')
    """
    return Device(None)


def device(name: str | Device) -> Device:
    """Get a device by its name.

    Args:
        name: "cpu", "cuda", "amdgpu", "metal", "oneapi", "xla" or "torch:cpu"
            (the GPU code path on the host). Add a number, as in "cuda:1", to choose among several.
            A `Device` is returned as it is.

    Returns:
        The device. If this machine lacks it, an error says why.

    Example:
        >>> lg.device("cpu").name
        'cpu'
    """
    if isinstance(name, Device):
        return name
    if not isinstance(name, str):
        raise ArgumentTypeError(f'lg.device: expected a name such as "cuda:0", got {name!r}.')
    return Device(_level_named(name, "lg.device"))


def gpu_device(number: int | None = None, *, force: bool = False) -> Device:
    """Get the first GPU that works, of CUDA, AMDGPU, Metal and oneAPI.

    A device that the environment variable `LUMIGRAD_DEVICE` names is preferred.

    Args:
        number: Which of several GPUs of that kind, from 0.
        force: Raise an error if there is no GPU. Otherwise the CPU is returned, with one warning.

    Returns:
        The device.

    Example:
        >>> x = lg.gpu_device()(np.ones(3, np.float32))  # doctest: +SKIP
    """
    global _warned
    if number is not None and (type(number) is not int or number < 0):
        raise ArgumentError(f"lg.gpu_device: expected a device number from 0 up, got {number!r}.")
    preferred = os.environ.get(PREFERENCE, "").strip()
    reasons: dict[str, list[str]] = {}  # the kinds that each applies to
    for name in dict.fromkeys([preferred, *GPU_KINDS] if preferred else GPU_KINDS):
        kind, own = _parsed(name, PREFERENCE)
        if kind == "cpu" and not force:
            return cpu_device()
        try:
            if kind != "cpu" and _count(kind):
                break
        except DeviceUnavailableError as error:
            reasons.setdefault(str(error).removeprefix(_absent(kind)), []).append(kind)
    else:
        listed = " ".join(f"For {', '.join(kinds)}: {why}" for why, kinds in reasons.items())
        message = f"lg.gpu_device: found no GPU. {listed}"
        if force:
            raise DeviceUnavailableError(message)
        if not _warned:
            _warned = True
            warn(f"{message} Using the CPU.")
        return cpu_device()
    found = Device(_level(kind, own if number is None else number))
    if preferred and name != preferred and not _warned:
        _warned = True
        warn(f"{PREFERENCE}={preferred} cannot be had. Using {found}.")
    return found


def available_devices() -> list[Device]:
    """List every device that works here. This imports PyTorch and JAX if it can.

    Returns:
        The devices, with the CPU first.

    Example:
        >>> lg.available_devices()  # doctest: +SKIP
        [lg.device('cpu'), lg.device('cuda:0'), lg.device('torch:cpu')]
    """
    found = [cpu_device()]
    for kind in (*GPU_KINDS, "xla", "torch"):
        with contextlib.suppress(DeviceUnavailableError):
            found += [Device(_level(kind, number)) for number in range(_count(kind))]
    return found


def _parsed(name: str, what: str) -> tuple[str, int]:
    lowered = name.strip().lower()
    if lowered in ("cpu", "torch:cpu"):
        return lowered.partition(":")[0], 0
    if match := _NAME.fullmatch(lowered):
        return match[1], int(match[2] or 0)
    ours = _OTHER_NAMES.get(lowered.partition(":")[0])
    raise ArgumentError(
        f"{what}: expected cpu, {', '.join(GPU_KINDS)}, xla or torch:cpu, perhaps with a number "
        f"as in cuda:1, got {name!r}." + (f" That device is called {ours!r} here." if ours else "")
    )


def _level_named(name: str, what: str = "loading a device array") -> Accelerator | None:
    kind, number = _parsed(name, what)
    return None if kind == "cpu" else _level(kind, number)


def _executor(kind: str) -> Any:
    package, library, needed = (
        ("xla", "JAX", "jax") if kind == "xla" else ("torch", "PyTorch", "torch")
    )
    try:
        return importlib.import_module(f".._executors.{package}", __package__)
    except (ImportError, OSError) as error:
        raise DeviceUnavailableError(
            f"{'XLA needs' if kind == 'xla' else 'GPUs need'} {library}, which cannot be imported "
            f"({error}). Install it with: pip install {needed}"
        ) from None


def _count(kind: str) -> int:
    """Raises if there are none."""
    count, reason = _executor(kind).count_devices(kind)
    if not count:
        raise DeviceUnavailableError(f"{_absent(kind)}{reason}.")
    return count


def _absent(kind: str) -> str:
    return f"No {kind} device is available: "


def _level(kind: str, number: int) -> Accelerator:
    name = "torch:cpu" if kind == "torch" else f"{kind}:{number}"
    with _lock:
        if number >= (count := _count(kind)):
            raise DeviceUnavailableError(
                f"There is no {kind}:{number}: this machine has {count} such "
                f"device{'s' * (count > 1)}, numbered from 0."
            )
        if name not in _levels:
            executor = _executor(kind)
            make = executor.XlaDevice if kind == "xla" else executor.TorchDevice
            copyreg.pickle(make, lambda level: (_level_named, (level.name,)))
            _levels[name] = make(name, kind, number)
        return _levels[name]
