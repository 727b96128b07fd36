"""The objects that users hold in place of arrays and scalars while a function is traced.

Their operators and methods make new traced arrays, and so are written in modules that import this
one. `adds_members` puts them on these classes:

- `operators.py`: `+`, `<`, `+=`, `float(x)`, `bool(x)`, `__array__` and the like.
- `methods.py`: indexing, `x.sum()`, `x.T` and the like, `__array_ufunc__` and `__array_function__`.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core import DeviceLevel, DeviceValue, Shape, Value, active, device_of, peek, type_of
from .._core.origins import is_internal
from .storage import View

# The globals of the module in which NumPy computes means and variances.
_NUMPY_MEANS = vars(sys.modules["numpy._core._methods"])


def _apparent_class(self: Traced) -> type:
    """The `__class__` that `isinstance` sees. In the user's code it is the plain value's, so that
    `isinstance(x, np.ndarray)` takes the same branch as in a plain call. NumPy and this library get
    the real class, since they would treat the object as raw memory."""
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
    """The base of all that stands for an array or a number. It is no subclass of ndarray, or
    `np.asarray` would silently drop the tracing."""

    __slots__ = ("__weakref__", "dtype", "shape")
    shape: Shape
    dtype: np.dtype
    # Whether it stands for a Python number, which takes the other operand's dtype in promotion.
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

        def __getattr__(self, name: str) -> Any:
            """The members that `adds_members` adds."""


class TracedArray(Traced):
    """Stands for an ndarray: mutable, and perhaps a view of another."""

    __slots__ = ("cell_view",)

    def __init__(self, view: View, dtype: np.dtype) -> None:
        self.cell_view = view
        self.dtype = dtype

    @property
    def shape(self) -> Shape:
        return self.cell_view.shape

    @shape.setter
    def shape(self, shape: Shape) -> None:
        self.cell_view = self.reshape(shape, copy=False).cell_view

    @property
    def value(self) -> Value:
        return self.cell_view.read()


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


class TracedOperand(Traced):
    """An immutable value of any shape, for our own calls to functions that take users' operands. It
    is cheaper to make than a `TracedArray`, and is never weakly typed."""

    __slots__ = ("_value",)

    def __init__(self, value: Value) -> None:
        self._value = value
        self.shape = value.shape
        self.dtype = value.dtype

    @property
    def value(self) -> Value:
        return self._value


def adds_members(kind: type[Traced]) -> Callable[[type], type]:
    """A decorator that copies all that is assigned in a class's body to `kind`."""

    def add(members: type) -> type:
        for name, member in vars(members).items():
            if name not in vars(_Empty):
                setattr(kind, name, member)
        return members

    return add


class _Empty:
    """Has only what Python gives every class."""
