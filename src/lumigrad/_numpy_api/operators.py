"""Python's operators and conversions on traced objects."""

from __future__ import annotations

import numbers
import operator
import sys
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .. import _primitives as P
from .._core import Tracer, concrete, full
from .._core.advice import TO_ARRAY, TO_NUMBER
from .._core.bytecode import returns_result
from .._core.diagnosis import Untraceable
from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.origins import package_of
from .._core.substituted import WRAP_IT
from .._core.tracebacks import warn, with_short_traceback
from . import python_numbers, text
from .array import Traced, TracedArray, TracedScalar
from .convert import concrete_if_possible, is_weak, wrap, wrap_array
from .dispatch import keeps_layout
from .object_arrays import following_objects
from .ordering import ordered
from .products import matmul
from .rehearsal import ordered_as_numpy
from .resident import is_resident
from .series import is_series, update_with_series
from .ufunc_protocol import array_ufunc
from .ufunc_rules import truth
from .ufuncs import apply

_ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "matmul": np.matmul,
}
_COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}
_OPERANDS = (Traced, np.ndarray, np.number, np.bool_, int, float, complex)


def _accepts(self: Traced, other: Any) -> bool:
    """Whether the operation is ours, and not `other`'s or nobody's."""
    if isinstance(other, _OPERANDS):
        return True
    if isinstance(other, list | tuple | range):
        return not self.weak  # [0] * n repeats the list
    kind = type(other)
    if keeps_layout(kind) or getattr(kind, "__array_ufunc__", True) is None:
        return False
    return hasattr(kind, "__array__") or hasattr(kind, "__lumigrad_array__")


def _binary(name: str, ufunc: np.ufunc, reflected: bool = False) -> Callable[..., Any]:
    python = getattr(operator, f"__{name}__")

    def method(self: Traced, other: Any) -> Any:
        if not _accepts(self, other):
            if name in ("eq", "ne") and self.shape and isinstance(other, str | None):
                return ordered(wrap(full(self.shape, name == "ne", bool)), "K", self)
            return NotImplemented
        left, right = (other, self) if reflected else (self, other)
        if ufunc is np.matmul:
            product = matmul(left, right)
            # Only stacking axes follow the operands' order.
            if len(product.shape) > 3:
                return ordered_as_numpy(product, np.matmul, (left, right), {})
            return product
        if self.weak and is_weak(other):
            result = python_numbers.evaluate(ufunc, python, left, right)
            return following_objects(result, (left, right))
        if (
            ufunc is np.power
            and type(right) is int
            and right == 2
            and isinstance(left, TracedArray)
        ):
            return apply(np.square, left)  # as ndarray does, which shows in the dtype of booleans
        return apply(ufunc, left, right)

    return method


def _in_place(ufunc: np.ufunc) -> Callable[..., Any]:
    def method(self: TracedArray, other: Any) -> Any:
        if hasattr(other, "__lumigrad_array__"):
            other = other.__lumigrad_array__()
        if not _accepts(self, other):
            return NotImplemented
        if is_series(other) and ufunc is not np.matmul:
            return update_with_series(ufunc, self, other)
        return array_ufunc(self, ufunc, "__call__", self, other, out=(self,))

    return method


def _unary(name: str, ufunc: np.ufunc) -> Callable[..., Any]:
    python = getattr(operator, name)

    def method(x: Traced) -> object:
        if x.weak:
            return following_objects(python_numbers.evaluate(ufunc, python, x), [x])
        return apply(ufunc, x)

    return method


def _to_bool(self: Traced) -> bool:
    if self.size != 1:
        raise ArgumentError(
            f"the truth value of an array of shape {self.shape} is ambiguous. Use a.any() or "
            "a.all(), or np.where to choose element by element."
        )
    return bool(concrete(truth(self.value), "a Python branch on a traced value"))


def _single(self: Traced, use: str) -> Any:
    if self.size != 1:
        raise ArgumentTypeError(f"{use}: expected one element, got shape {self.shape}.")
    return P.reshape(self.value, ())


def _to_int(self: Traced) -> int:
    # Only the whole part matters, and that has no derivative to cut.
    value = _single(self, "int(x)")
    if (shown := text.number_to_show(value, sys._getframe(1))) is not None:
        return int(shown)
    return int(concrete(P.trunc(value) if value.dtype.kind == "f" else value, "int(x)"))


def _to_float(self: Traced) -> float:
    value = _single(self, "float(x)")
    shown = text.number_to_show(value, sys._getframe(1))
    return float(concrete(value, TO_NUMBER) if shown is None else shown)


def _to_complex(self: Traced) -> complex:
    value = _single(self, "complex(x)")
    return complex(concrete(value, TO_NUMBER) if value.dtype.kind == "c" else _to_float(self))


def _to_index(self: Traced) -> int:
    if self.shape or self.dtype.kind not in ("biu" if self.weak else "iu"):
        raise ArgumentTypeError(
            f"expected an integer scalar, got a traced {self.dtype} of shape {self.shape}."
        )
    return int(concrete(self.value, "a size, a range or an index into plain data"))


def _stays_an_object(scalar: Traced, use: str) -> bool:
    """Whether NumPy should hold a value without axes as it is, so that np.array([a, b]) is traced.
    An integer is given up if it can be: np.arange(n) would otherwise be an array of objects. So is
    a complex number, since NumPy takes such an array for a real one."""
    if is_resident(scalar):
        return False
    if scalar.dtype.kind in "iuc" and concrete_if_possible(scalar.value, use) is not None:
        return False
    if scalar.dtype.kind == "c":
        warn(
            "traced complex numbers went into an array of objects, which NumPy takes for real: its "
            ".real, .imag and norm are wrong. Write np.stack([a, b]) for np.array([a, b]), or "
            "wrap the function in lg.traceable."
        )
    return True


def _returns_to_us(frame: FrameType) -> bool:
    """Whether the user's code is in a call whose result goes straight to a transformation."""
    caller = frame.f_back
    return (
        caller is not None
        and package_of(caller.f_globals.get("__name__")) == "lumigrad"
        and returns_result(frame.f_code, frame.f_lasti)
    )


def _scalar_to_array(self: TracedScalar) -> Any:
    kind = self.dtype.kind
    held = kind in "bf" or (kind == "c" and _returns_to_us(sys._getframe(1)))
    if held and not is_resident(self):
        self.in_objects = kind != "c"
        raise AttributeError("__array__")
    return partial(_to_array, self)


def _to_array(self: Traced, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    scalar = not self.shape and isinstance(self.value, Tracer)
    if scalar and np.dtype(dtype or object) == object and _stays_an_object(self, TO_ARRAY):
        holder = np.empty((), object)
        holder.reshape(1)[0] = wrap(self.value)
        return holder
    if type(self) is TracedArray and sys._getframe(1).f_code is as_strided.__code__:
        view = self.view
        if view.window or view.frame or not view.contiguous:
            # Its strides may lead beyond the view, and so out of the copy that is made here.
            raise Untraceable(
                "as_strided got a view of a traced array",
                f"Use np.lib.stride_tricks.sliding_window_view. {WRAP_IT}",
            )
    array = np.array(concrete(self.value, TO_ARRAY), dtype)
    # np.asarray would share memory. A write to this copy would be lost, so it is refused.
    array.flags.writeable = bool(copy) or array.dtype != self.dtype
    return array


def _round(self: TracedScalar, digits: int | None = None) -> Any:
    if self.dtype.kind == "c":
        raise ArgumentTypeError("round(x): a complex number cannot be rounded. Use np.round.")
    if digits is None:
        return python_numbers.rounded(P.rint, self)
    if self.weak:  # Python rounds the exact decimal expansion, which no formula reproduces
        return round(concrete(P.stop_gradient(self.value), "round(x, digits)").item(), digits)
    return np.round(self, digits)


def _scalar_item(self: TracedScalar, index: Any) -> Any:
    if self.weak:
        raise ArgumentTypeError("a Python number cannot be indexed. Use np.reshape(x, 1).")
    return wrap_array(self.value)[index]


def _divmod(left: Any, right: Any) -> Any:
    return left // right, left % right


def _rounding(primitive: Any) -> Callable[..., Any]:
    return lambda self: python_numbers.rounded(primitive, self)


def attach() -> None:
    common: dict[str, Any] = {
        "divmod": _divmod,
        "rdivmod": lambda self, other: _divmod(other, self),
        "bool": _to_bool,
        "int": _to_int,
        "float": _to_float,
        "complex": _to_complex,
        "index": _to_index,
        "format": text.formatted,
        "str": text.as_text,
    }
    arrays: dict[str, Any] = {"array": _to_array, "hash": None, "repr": text.as_repr}
    scalars = {
        "repr": text.as_repr,
        "array": property(_scalar_to_array),
        "hash": lambda self: hash(concrete(self.value, "hash(x)").item()),
        "getitem": _scalar_item,
        "iter": None,
        "round": _round,
        "floor": _rounding(P.floor),
        "ceil": _rounding(P.ceil),
        "trunc": _rounding(P.trunc),
    }
    for name, ufunc in _ARITHMETIC.items():
        # Device arrays are used outside transformations too, where nothing else would shorten.
        common[name] = with_short_traceback(_binary(name, ufunc))
        common[f"r{name}"] = with_short_traceback(_binary(name, ufunc, reflected=True))
        arrays[f"i{name}"] = with_short_traceback(_in_place(ufunc))
    common |= {
        name: with_short_traceback(_binary(name, ufunc)) for name, ufunc in _COMPARISONS.items()
    }
    common |= {name: _unary(name, ufunc) for name, ufunc in _UNARY.items()}
    for kind, methods in ((Traced, common), (TracedArray, arrays), (TracedScalar, scalars)):
        for name, method in methods.items():
            setattr(kind, f"__{name}__", method)
    numbers.Number.register(TracedScalar)  # for np.isscalar
