"""Python's operators between Python numbers, some of which are traced.

The result is again a Python number. Where 64 bits would part from Python (an integer that
overflows, a negative integer power, a complex root), a guard sends the operands to Python itself.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _primitives as P
from .._core import BOOL, FLOAT64, INT64, Value, concrete
from .._core.errors import ArgumentError
from .array import Held, Traced
from .convert import converted, holds, unwrap, wrap
from .errors import DivisionError, RangeError
from .ufuncs import apply

_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_DIVISIONS = (np.divide, np.floor_divide, np.remainder)
_GROWING = (np.add, np.subtract, np.multiply, np.power, np.left_shift)

_BY_ZERO = P.Failure(DivisionError, "division by zero")
_TOO_LARGE = P.Failure(
    RangeError, "a Python integer outgrew 64 bits inside a traced body. Use a float."
)
_NEGATIVE_EXPONENT = P.Failure(
    ArgumentError,
    "a traced integer exponent or shift is negative inside a traced body. Use a float base.",
)
_COMPLEX_POWER = P.Failure(
    ArgumentError, "a negative Python number to a fractional power is complex. Use np.power."
)


def _dtype(item: Any) -> np.dtype:
    if isinstance(item, Traced):
        return item.dtype
    return {bool: BOOL, int: INT64, float: FLOAT64}[type(item)]


def evaluate(ufunc: np.ufunc, python: Callable[..., Any], *operands: Any) -> Any:
    """`python(*operands)`, which is `ufunc` but for the cases above."""
    dtype = np.result_type(*map(_dtype, operands))
    if dtype == BOOL and ufunc not in _BITWISE:
        dtype = INT64
    if any(type(item) is int and abs(item) >= 2**63 for item in operands) and dtype != FLOAT64:
        return _in_python(python, operands)
    values = [converted(item, dtype) for item in operands]
    if ufunc in _DIVISIONS and not holds(P.not_equal(values[1], 0), _BY_ZERO):
        raise _BY_ZERO()
    if ufunc is np.power and dtype == INT64 and type(operands[1]) is int and operands[1] < 0:
        values = [P.cast(value, FLOAT64) for value in values]
    if not _agrees_with_python(ufunc, values):
        return _in_python(python, operands)
    return wrap(_computed(ufunc, values), weak=True)


def _computed(ufunc: np.ufunc, values: list[Value]) -> Value:
    return unwrap(apply(ufunc, *map(Held, values)))


def _agrees_with_python(ufunc: np.ufunc, values: list[Value]) -> bool:
    if values[0].dtype == FLOAT64:
        return ufunc is not np.power or _is_real_power(*values)
    signed = ufunc in (np.power, np.left_shift, np.right_shift)
    if signed and not holds(P.less_equal(0, values[1]), _NEGATIVE_EXPONENT):
        return False
    if ufunc not in _GROWING:
        return True
    left, right = (P.cast(value, FLOAT64) for value in values)
    if ufunc is np.left_shift:
        ufunc, right = np.multiply, P.exp2(right)
    return holds(P.less(P.absolute(_computed(ufunc, [left, right])), 2.0**63 - 2048), _TOO_LARGE)


def _is_real_power(base: Value, exponent: Value) -> bool:
    if _may_hold(P.less(exponent, 0)):
        pole = P.bitwise_and(P.equal(base, 0), P.less(exponent, 0))
        if not holds(P.invert(pole), _BY_ZERO):
            raise _BY_ZERO()
    fractional = P.less(P.floor(exponent), exponent)
    if not _may_hold(fractional):
        return True
    return holds(P.invert(P.bitwise_and(P.less(base, 0), fractional)), _COMPLEX_POWER)


def _may_hold(condition: Value) -> bool:
    return not isinstance(condition, np.ndarray | np.generic) or bool(condition)


def _in_python(python: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
    use = f"operator.{python.__name__} of Python numbers, with a complex or very large result,"
    numbers = [concrete(x.value, use).item() if isinstance(x, Traced) else x for x in operands]
    return python(*numbers)


def rounded(rounding: Callable[[Value], Value], item: Traced) -> Any:
    """round(x), math.floor(x) and the like: a Python integer."""
    value = item.value
    if value.dtype.kind == "f":
        value = rounding(value)
        if not holds(P.less(P.absolute(P.cast(value, FLOAT64)), 2.0**63), _TOO_LARGE):
            return int(concrete(value, "rounding"))
    return wrap(P.cast(value, INT64), weak=True)
