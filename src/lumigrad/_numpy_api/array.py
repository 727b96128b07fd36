"""The objects that users hold in place of arrays and scalars while a function is traced.

Their methods and operators are attached by the modules that implement them.
"""

from __future__ import annotations

import math
import sys
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core import DeviceLevel, DeviceValue, Shape, Value, active, device_of, peek, type_of
from .._core.origins import is_internal
from .storage import View

_NUMPY_MEANS = vars(sys.modules["numpy._core._methods"])


def _apparent_class(self: Traced) -> type:
    """`isinstance(x, np.ndarray)` takes the plain call's branch in the user's code. NumPy and this
    library must see the real class: they act on what they find."""
    frame = sys._getframe(1)
    module = frame.f_globals.get("__name__")
    if module == "abc" and frame.f_back is not None:
        module = frame.f_back.f_globals.get("__name__")
    if is_internal(module) or not active.levels or (DeviceLevel.in_use and device_of(self.value)):
        return type(self)
    if type(self) is TracedArray:
        return np.ndarray
    return type(self.dtype.type(0).item()) if self.weak else self.dtype.type


class Traced:
    """Answers to NumPy's protocols. Never a subclass of ndarray, which np.asarray would strip."""

    __slots__ = ("__weakref__", "dtype", "shape")
    shape: Shape
    dtype: np.dtype
    # True for what stands for a Python number, which adopts the dtype of what it meets.
    weak = False
    if not TYPE_CHECKING:
        __class__ = property(_apparent_class)

    @property
    def value(self) -> Value:
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        known = peek(self.value)
        if type(self.value) is DeviceValue:
            shown = np.array2string(np.asarray(known), separator=", ", prefix="DeviceArray(")
            return f"DeviceArray({shown}, dtype={self.dtype}, device='{self.value.device}')"
        return f"Traced({type_of(self)}{'' if known is None else f', {known}'})"

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class TracedArray(Traced):
    """Stands for an ndarray: mutable, and perhaps a view of another."""

    __slots__ = ("view",)

    def __init__(self, view: View, dtype: np.dtype) -> None:
        self.view = view
        self.dtype = dtype

    @property
    def shape(self) -> Shape:
        return self.view.shape

    @shape.setter
    def shape(self, shape: Shape) -> None:
        self.view = self.reshape(shape, copy=False).view

    @property
    def value(self) -> Value:
        return self.view.read()


class TracedScalar(Traced):
    """Stands for a NumPy scalar or a Python number.

    It has no `__len__`, and `__array__` only where that cannot raise. Otherwise
    `np.array([a, b])` would fail and NumPy would hide our errors behind its own.
    """

    __slots__ = ("_value", "in_objects", "weak")

    def __init__(self, value: Value, weak: bool = False) -> None:
        self._value = value
        self.shape = ()
        self.weak = weak
        # NumPy has put it, or what it was computed from, into an array of objects.
        self.in_objects = False

    @property
    def dtype(self) -> Any:  # type: ignore[override]
        # np.mean and np.std of an array of objects end in `total.dtype.type(result)`, which would
        # need a real number.
        dtype = self._value.dtype
        if sys._getframe(1).f_globals is not _NUMPY_MEANS:
            return dtype
        return SimpleNamespace(
            type=lambda mean: mean.astype(dtype if dtype.kind in "fc" else float)
        )

    @property
    def value(self) -> Value:
        return self._value


class Held(Traced):
    """A value of any shape, for the library to pass where it expects what users hold."""

    __slots__ = ("_value",)

    def __init__(self, value: Value) -> None:
        self._value = value
        self.shape = value.shape
        self.dtype = value.dtype

    @property
    def value(self) -> Value:
        return self._value
