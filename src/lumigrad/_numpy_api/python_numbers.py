"""Python's operators between Python numbers, some of which are traced.

The result is again a Python number. Where NumPy would differ from Python (an integer that
overflows, a negative integer power, a complex root), the operands are guarded and Python computes
it.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .. import _primitives as P
from .._core import BOOL, FLOAT64, INT64, Tracer, Value, concrete, peek
from .._core.errors import ArgumentError
from .._core.typing import Function, Operand
from .array import Traced, TracedOperand
from .convert import concrete_if_possible, converted, unwrap, wrap
from .errors import DivisionError, RangeError
from .ufuncs import apply

_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_DIVISIONS = (np.divide, np.floor_divide, np.remainder)
_GROWING = (np.add, np.subtract, np.multiply, np.power, np.left_shift)

_BY_ZERO = P.Failure(DivisionError, "division by zero")
_TOO_LARGE = P.Failure(RangeError, "a traced Python integer outgrew 64 bits. Use a float.")
_NEGATIVE_EXPONENT = P.Failure(
    ArgumentError,
    "a traced integer exponent or shift is negative inside a traced body. Use a float base.",
)
_COMPLEX_POWER = P.Failure(
    ArgumentError, "a negative Python number to a fractional power is complex. Use np.power."
)


def _dtype(item: object) -> np.dtype:
    if isinstance(item, Traced):
        return item.dtype
    return np.dtype(type(item))


def evaluate(ufunc: np.ufunc, python: Function, *operands: Operand) -> Operand:
    """`python(*operands)`, computed by `ufunc` wherever the two agree."""
    dtype = np.result_type(*map(_dtype, operands))
    if dtype.kind == "c":
        python(*[_dtype(item).type(1).item() for item in operands])  # Python cannot order them
    if dtype == BOOL and ufunc not in _BITWISE:
        dtype = INT64
    if any(type(item) is int and abs(item) >= 2**63 for item in operands) and dtype == INT64:
        return _in_python(python, operands)
    values = [converted(item, dtype) for item in operands]
    if ufunc in _DIVISIONS:
        _require_defined(P.not_equal(values[1], 0))
    if ufunc is np.power and dtype == INT64 and type(operands[1]) is int and operands[1] < 0:
        values = [P.cast(value, FLOAT64) for value in values]
    if dtype.kind == "c":
        agrees = True
    elif values[0].dtype == FLOAT64:
        agrees = ufunc is not np.power or _is_real_power(values, _dtype(operands[1]) != FLOAT64)
    else:
        agrees = _fits(ufunc, values, operands)
    return wrap(_computed(ufunc, values), weak=True) if agrees else _in_python(python, operands)


def _computed(ufunc: np.ufunc, values: list[Value]) -> Value:
    return unwrap(apply(ufunc, *map(TracedOperand, values)))


def _holds(condition: Value, failure: P.Failure, guarded: bool = True) -> bool:
    """Whether a boolean scalar is true, for Python to branch on.

    Under `jit` the answer is a guard. If not `guarded`, a true answer is only checked: a later run
    in which it is false raises `failure`. The same goes where there is no real value, as in a
    loop's body.
    """
    known = peek(condition)
    if known is not None and (guarded or not known or not isinstance(condition, Tracer)):
        answer = concrete_if_possible(condition, failure.message)
        if answer is not None:
            return bool(answer)
    P.check(condition, failure)
    return True


def _require_defined(defined: Value) -> None:
    if not _holds(defined, _BY_ZERO, guarded=False):
        raise _BY_ZERO()


def _fits(ufunc: np.ufunc, values: list[Value], operands: tuple[Operand, ...]) -> bool:
    """Whether Python's result for these integers is an int64."""
    signed = ufunc in (np.power, np.left_shift, np.right_shift)
    if signed and not _holds(P.less_equal(0, values[1]), _NEGATIVE_EXPONENT):
        return False
    if ufunc not in _GROWING:
        return True
    left, right = (P.cast(value, FLOAT64) for value in values)
    if ufunc is np.left_shift:
        ufunc, right = np.multiply, P.exp2(right)
    estimate = P.absolute(_computed(ufunc, [left, right]))
    # A loop that computes `i * n + 1` should not pay a guard for each step.
    indexing = not signed and any(type(item) is int and abs(item) < 2**16 for item in operands)
    return _holds(P.less(estimate, 2.0**63 - 2048), _TOO_LARGE, guarded=not indexing)


def _is_real_power(values: list[Value], whole: bool) -> bool:
    base, exponent = values
    negative = P.less(exponent, 0)
    if _may_hold(negative):
        _require_defined(P.invert(P.bitwise_and(P.equal(base, 0), negative)))
    conditions = P.less(base, 0), P.less(P.floor(exponent), exponent)
    if whole or not all(map(_may_hold, conditions)):
        return True
    return _holds(P.invert(P.bitwise_and(*conditions)), _COMPLEX_POWER)


def _may_hold(condition: Value) -> bool:
    return isinstance(condition, Tracer) or bool(condition)


def _in_python(python: Function, operands: tuple[Operand, ...]) -> Operand:
    use = f"operator.{python.__name__} of Python numbers, with a complex or very large result,"
    numbers = [concrete(x.value, use).item() if isinstance(x, Traced) else x for x in operands]
    return python(*numbers)


def rounded(rounding: Callable[[Value], Value], item: Traced) -> Operand:
    """round(x), math.floor(x) and the like: a Python integer."""
    value = item.value
    if value.dtype.kind == "f":
        value = rounding(value)
        if not _holds(P.less(P.absolute(P.cast(value, FLOAT64)), 2.0**63), _TOO_LARGE):
            return int(concrete(value, "rounding"))
    return wrap(P.cast(value, INT64), weak=True)
