"""Values that live on a device.

A device is a level of rank 0 that never finishes. Every transformation lies above it, so all of
them work on device values unchanged, and plain arrays mix with them as constants do.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from .errors import DeviceMismatchError
from .levels import Level, Tracer, Value
from .types import Shape

# An array of the library that drives a device, such as a `torch.Tensor`.
DeviceData: TypeAlias = Any


class DeviceLevel(Level):
    """One device other than the CPU. `process` runs a primitive there at once."""

    __lumigrad_watch__ = ()  # tells the tape that no attribute can change a recording
    in_use = False  # whether any device exists; until then, hot paths skip asking for one

    def __init__(self, name: str) -> None:
        DeviceLevel.in_use = True
        self.rank, self.finished, self.name = 0, False, name

    def receive(self, value: Value) -> DeviceValue:
        """A copy here of a plain array, or of a value on any device."""
        raise NotImplementedError

    def download(self, data: DeviceData, dtype: np.dtype) -> np.ndarray:
        """A new plain array that holds one of the device library's arrays."""
        raise NotImplementedError

    def export(self, value: DeviceValue) -> DeviceData:
        """A copy of `value` as an array of the device library, to hand on through DLPack."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.name


class DeviceValue(Tracer):
    """An array on a device. Nothing writes to `data`, but an executable may replace it if the value
    has a sole owner, such as a TrainState."""

    __slots__ = ("data",)
    level: DeviceLevel

    def __init__(self, level: DeviceLevel, data: DeviceData, shape: Shape, dtype: np.dtype) -> None:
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

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.peek(), dtype)


def device_of(value: Value) -> DeviceLevel | None:
    """The device that holds `value`, or None for the CPU. It is also None inside a control-flow
    body, which runs wherever its operands are."""
    return value.device if isinstance(value, Tracer) else None  # type: ignore[return-value]


def common_device(devices: Iterable[DeviceLevel | None], what: str) -> DeviceLevel | None:
    """The one device among these, or None if all are the CPU. Two different devices raise."""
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
