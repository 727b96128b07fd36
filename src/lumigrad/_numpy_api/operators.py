"""Python's operators on traced objects. The classes at the end list them."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable

import numpy as np

from .. import _primitives as P
from .._core import Value, concrete, full
from .._core.errors import ArgumentTypeError
from .._core.tracebacks import with_short_traceback
from .._core.typing import Function, Operand
from . import conversions, python_numbers, text
from .array import Traced, TracedArray, TracedScalar, adds_members
from .convert import is_weak, wrap, wrap_array
from .dispatch import wraps_array
from .object_arrays import track_object_items
from .ordering import ordered
from .products import matmul
from .result_order import ordered_as_numpy
from .series import is_series, update_with_series
from .ufunc_protocol import array_ufunc
from .ufuncs import apply

_OPERANDS = (Traced, np.ndarray, np.number, np.bool_, int, float, complex)


def _accepts(self: Traced, other: Operand) -> bool:
    """Whether the operation is ours, and not `other`'s or nobody's."""
    if isinstance(other, _OPERANDS):
        return True
    if isinstance(other, list | tuple | range):
        return not self.weak  # [0] * n repeats the list
    kind = type(other)
    if wraps_array(kind) or getattr(kind, "__array_ufunc__", True) is None:
        return False
    return hasattr(kind, "__array__") or hasattr(kind, "__lumigrad_array__")


def _binary(name: str, ufunc: np.ufunc, reflected: bool = False) -> Function:
    python = getattr(operator, f"__{name}__")

    def method(self: Traced, other: Operand) -> Operand:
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
            return track_object_items(result, (left, right))
        if (
            ufunc is np.power
            and type(right) is int
            and right == 2
            and isinstance(left, TracedArray)
        ):
            return apply(np.square, left)  # as ndarray does, which shows in the dtype of booleans
        return apply(ufunc, left, right)

    # Device arrays are used outside transformations too, where nothing else would shorten it.
    return with_short_traceback(method)


def _both_ways(name: str, ufunc: np.ufunc) -> tuple[Function, Function]:
    return _binary(name, ufunc), _binary(name, ufunc, reflected=True)


def _in_place(ufunc: np.ufunc) -> Function:
    def method(self: TracedArray, other: Operand) -> Operand:
        if hasattr(other, "__lumigrad_array__"):
            other = other.__lumigrad_array__()
        if not _accepts(self, other):
            return NotImplemented
        if is_series(other) and ufunc is not np.matmul:
            return update_with_series(ufunc, self, other)
        return array_ufunc(self, ufunc, "__call__", self, other, out=(self,))

    return with_short_traceback(method)


def _unary(name: str, ufunc: np.ufunc) -> Function:
    python = getattr(operator, name)

    def method(x: Traced) -> object:
        if x.weak:
            return track_object_items(python_numbers.evaluate(ufunc, python, x), [x])
        return apply(ufunc, x)

    return method


def _round(self: TracedScalar, digits: int | None = None) -> Operand:
    if self.dtype.kind == "c":
        raise ArgumentTypeError("round(x): a complex number cannot be rounded. Use np.round.")
    if digits is None:
        return python_numbers.rounded(P.rint, self)
    if self.weak:  # Python rounds the exact decimal expansion, which no formula reproduces
        return round(concrete(P.stop_gradient(self.value), "round(x, digits)").item(), digits)
    return np.round(self, digits)


def _scalar_item(self: TracedScalar, index: object) -> Operand:
    if self.weak:
        raise ArgumentTypeError("a Python number cannot be indexed. Use np.reshape(x, 1).")
    return wrap_array(self.value)[index]


def _divmod(left: Operand, right: Operand) -> tuple[Operand, Operand]:
    return left // right, left % right


def _reflected_divmod(right: Operand, left: Operand) -> tuple[Operand, Operand]:
    return _divmod(left, right)


def _hash(self: Operand) -> int:
    return hash(concrete(self.value, "hash(x)").item())


def _rounding(primitive: Callable[[Value], Value]) -> Function:
    return lambda self: python_numbers.rounded(primitive, self)


@adds_members(Traced)
class _TracedOperators:
    __add__, __radd__ = _both_ways("add", np.add)
    __sub__, __rsub__ = _both_ways("sub", np.subtract)
    __mul__, __rmul__ = _both_ways("mul", np.multiply)
    __truediv__, __rtruediv__ = _both_ways("truediv", np.divide)
    __floordiv__, __rfloordiv__ = _both_ways("floordiv", np.floor_divide)
    __mod__, __rmod__ = _both_ways("mod", np.remainder)
    __pow__, __rpow__ = _both_ways("pow", np.power)
    __and__, __rand__ = _both_ways("and", np.bitwise_and)
    __or__, __ror__ = _both_ways("or", np.bitwise_or)
    __xor__, __rxor__ = _both_ways("xor", np.bitwise_xor)
    __lshift__, __rlshift__ = _both_ways("lshift", np.left_shift)
    __rshift__, __rrshift__ = _both_ways("rshift", np.right_shift)
    __matmul__, __rmatmul__ = _both_ways("matmul", np.matmul)
    __divmod__ = _divmod
    __rdivmod__ = _reflected_divmod

    __eq__ = _binary("eq", np.equal)
    __ne__ = _binary("ne", np.not_equal)
    __lt__ = _binary("lt", np.less)
    __le__ = _binary("le", np.less_equal)
    __gt__ = _binary("gt", np.greater)
    __ge__ = _binary("ge", np.greater_equal)
    __hash__ = object.__hash__  # which defining __eq__ would take away

    __neg__ = _unary("neg", np.negative)
    __pos__ = _unary("pos", np.positive)
    __abs__ = _unary("abs", np.absolute)
    __invert__ = _unary("invert", np.invert)

    __bool__ = conversions.to_bool
    __int__ = conversions.to_int
    __float__ = conversions.to_float
    __complex__ = conversions.to_complex
    __index__ = conversions.to_index
    __format__ = text.formatted
    __str__ = text.as_text


@adds_members(TracedArray)
class _ArrayOperators:
    __iadd__ = _in_place(np.add)
    __isub__ = _in_place(np.subtract)
    __imul__ = _in_place(np.multiply)
    __itruediv__ = _in_place(np.divide)
    __ifloordiv__ = _in_place(np.floor_divide)
    __imod__ = _in_place(np.remainder)
    __ipow__ = _in_place(np.power)
    __iand__ = _in_place(np.bitwise_and)
    __ior__ = _in_place(np.bitwise_or)
    __ixor__ = _in_place(np.bitwise_xor)
    __ilshift__ = _in_place(np.left_shift)
    __irshift__ = _in_place(np.right_shift)
    __imatmul__ = _in_place(np.matmul)

    __array__ = conversions.to_array
    __hash__ = None  # type: ignore[assignment]
    __repr__ = text.as_repr


@adds_members(TracedScalar)
class _ScalarOperators:
    __array__ = property(conversions.scalar_array_method)
    __hash__ = _hash
    __repr__ = text.as_repr
    __getitem__ = _scalar_item
    __iter__ = None  # or Python would iterate with __getitem__
    __round__ = _round
    __floor__ = _rounding(P.floor)
    __ceil__ = _rounding(P.ceil)
    __trunc__ = _rounding(P.trunc)


numbers.Number.register(TracedScalar)  # for np.isscalar
