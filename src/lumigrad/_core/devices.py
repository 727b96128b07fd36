"""Values that live on a device.

A device is a level of rank 0 that never finishes. Every transformation lies above it, so all of
them work on device values unchanged, and plain arrays mix with them as constants do.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from .errors import DeviceMismatchError
from .levels import Level, Tracer, Value
from .types import Shape


class DeviceLevel(Level):
    """One device other than the CPU. `process` runs a primitive there at once."""

    __lumigrad_watch__ = ()
    in_use = False  # until there is a device, nobody need ask where a value is

    def __init__(self, name: str) -> None:
        DeviceLevel.in_use = True
        self.rank, self.finished, self.name = 0, False, name

    def receive(self, value: Value) -> DeviceValue:
        """A copy here of a plain array, or of a value on any device."""
        raise NotImplementedError

    def download(self, data: Any, dtype: np.dtype) -> np.ndarray:
        """A new plain array that holds one of the device library's arrays."""
        raise NotImplementedError

    def export(self, value: DeviceValue) -> Any:
        """A copy of `value` as an array of the device library, to hand on through DLPack."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.name


class DeviceValue(Tracer):
    """`data` is the device library's array, which nothing writes to. Only the sole owner of a
    value, such as a TrainState, lets an executable rebind it."""

    __slots__ = ("data",)
    level: DeviceLevel

    def __init__(self, level: DeviceLevel, data: Any, shape: Shape, dtype: np.dtype) -> None:
        self.level = level
        self.data = data
        self.shape = shape
        self.dtype = dtype

    @property
    def device(self) -> DeviceLevel:
        return self.level

    def concrete(self, use: str) -> np.ndarray:
        return self.peek()

    def peek(self) -> np.ndarray:
        return self.level.download(self.data, self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.peek(), dtype)


def device_of(value: Value) -> DeviceLevel | None:
    """Where `value` is. None is the CPU, or inside a control-flow body, wherever that runs."""
    return value.device if isinstance(value, Tracer) else None


def common_device(devices: Iterable[DeviceLevel | None], what: str) -> DeviceLevel | None:
    """The device on which operands from these places meet."""
    found = None
    for device in devices:
        if found is None:
            found = device
        elif device is not None and device is not found:
            raise DeviceMismatchError(
                f"{what}: expected arrays on one device, got {found} and {device}. "
                f'Move one first, as in lg.device("{found}")(x).'
            )
    return found
