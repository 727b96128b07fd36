"""Arrays that a compiled call updates in place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np

from .._core import DeviceLevel, Value, is_tracing
from .._executors.native.memory import aligned_bytes

Layout = TypeVar("Layout")


class Buffers(Generic[Layout]):
    """Arrays that have one owner, and an immutable `layout` that gives their types and meaning.

    A function that gets them as an argument advances them with `assign`. Its replay writes the new
    values in place, after its last check. Nothing else can hold these arrays, so unlike other
    arguments they need no tests for overlap.

    `copies=False` makes `assign` keep the arrays that it is given. Others may hold those, so a
    compiled call must then only read them.
    """

    __slots__ = ("copies", "device", "layout", "values")
    __lumigrad_watch__ = ("layout", "values")

    def __init__(
        self,
        layout: Layout,
        values: list[Value],
        device: DeviceLevel | None = None,
        copies: bool = True,
    ) -> None:
        self.layout, self.values, self.device, self.copies = layout, values, device, copies

    def assign(self, layout: Layout, values: Sequence[Value]) -> None:
        """Go on from `values`. Pass the same `layout` object unless their types have changed."""
        if self.copies and not is_tracing():
            kept = dict(enumerate(self.values))
            values = [
                value if value is kept.get(place) else owned_copy(value, self.device)
                for place, value in enumerate(values)
            ]
        # One statement, so that Ctrl-C cannot leave a layout with another one's values.
        self.layout, self.values = layout, list(values)


def owned_copy(value: Value, device: DeviceLevel | None = None) -> Value:
    """A copy on `device`. On the CPU it is C-contiguous, and starts on a cache line."""
    if device is not None:
        return device.receive(value)
    value = np.asarray(value)
    copy = np.ndarray(value.shape, canonical(value.dtype), aligned_bytes(value.nbytes))
    copy[...] = value
    return copy


def canonical(dtype: np.dtype) -> np.dtype:
    """NumPy's own object for the dtype, which native code recognises by its address."""
    return np.dtype(f"{dtype.kind}{dtype.itemsize}")
