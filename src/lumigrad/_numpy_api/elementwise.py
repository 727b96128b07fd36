"""Elementwise functions that are not ufuncs: choosing, clipping, rounding and comparing."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from .. import _primitives as P
from .._core import BOOL, FLOAT64, INT64
from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.typing import Array, Operand
from .._primitives import bessel
from .._primitives.series import polynomial
from .array import TracedOperand
from .convert import (
    as_array,
    assign,
    broadcast_together,
    common_dtype,
    converted,
    is_weak,
    promote,
    unwrap,
    wrap,
    wrap_array,
)
from .dispatch import implements
from .errors import NoRule
from .ordering import ordered
from .ufunc_rules import truth
from .ufuncs import apply


@implements(np.where)
def where(condition: Operand, *choices: ArrayLike) -> Operand:
    if not choices:
        return np.nonzero(condition)
    if len(choices) != 2:
        raise ArgumentError("np.where: give both of the two choices, or neither.")
    dtype = common_dtype(*choices)
    # Unlike a ufunc, np.where lets a Python integer wrap around.
    values = [
        P.cast(unwrap(choice), dtype) if dtype.kind in "iu" else converted(choice, dtype)
        for choice in choices
    ]
    values = broadcast_together([truth(unwrap(condition)), *values], "np.where")
    return wrap_array(P.select(*values))


@implements(np.select)
def _select(
    condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0
) -> Operand:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ArgumentError(
            f"np.select: expected as many choices as conditions, and at least one; got "
            f"{len(choicelist)} and {len(condlist)}."
        )
    result, *choices = map(TracedOperand, promote(default, *choicelist))
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        if unwrap(condition).dtype != BOOL:
            raise ArgumentTypeError("np.select: each condition must be a boolean array.")
        result = where(condition, choice, result)
    return result


@implements(np.piecewise)
def _piecewise(
    x: Operand, condlist: Operand, funclist: Operand, *args: Operand, **kwargs: Operand
) -> Array:
    x = as_array(x)
    several = isinstance(condlist, list | tuple) or np.ndim(condlist) > x.ndim
    conditions = [as_array(item).astype(bool) for item in (condlist if several else [condlist])]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~np.any(np.stack(conditions), axis=0))
    if len(funclist) != len(conditions):
        raise ArgumentError(
            f"np.piecewise: {len(conditions)} conditions need as many functions or one more, "
            f"got {len(funclist)}."
        )
    result = np.zeros_like(x)
    for condition, piece in zip(conditions, funclist, strict=True):
        # Outside its piece a function may have no derivative, so none reaches it there.
        inside = where(condition, x, TracedOperand(P.stop_gradient(unwrap(x))))
        value = piece(inside, *args, **kwargs) if callable(piece) else piece
        result = where(condition, TracedOperand(converted(value, x.dtype)), result)
    return ordered(result, "K", x)


@implements(np.clip)
def _clip(
    a: ArrayLike,
    a_min: ArrayLike | None = None,
    a_max: ArrayLike | None = None,
    *,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
) -> Array:
    x = unwrap(a)
    bounds = {
        np.maximum: min if a_min is None else a_min,
        np.minimum: max if a_max is None else a_max,
    }
    given = {ufunc: bound for ufunc, bound in bounds.items() if bound is not None}
    dtype = common_dtype(TracedOperand(x), *given.values())
    result: Operand = TracedOperand(P.cast(x, dtype))
    for ufunc, bound in given.items():
        if dtype.kind in "iu" and is_weak(bound):
            bound = _within(bound, dtype, ufunc is np.maximum)
        result = apply(ufunc, result, bound)
    return wrap(unwrap(result))


def _within(bound: Operand, dtype: np.dtype, lower: bool) -> Operand:
    """A Python integer bound that can never bind need not fit the dtype."""
    limit = int(np.iinfo(dtype).min if lower else np.iinfo(dtype).max)
    if isinstance(bound, int):
        return max(bound, limit) if lower else min(bound, limit)
    extreme = P.maximum if lower else P.minimum
    return wrap(extreme(P.cast(bound.value, INT64), min(limit, 2**63 - 1)), weak=True)


@implements(np.round, np.around)
def _round(a: ArrayLike, decimals: int = 0) -> Array:
    x, decimals = unwrap(a), operator.index(decimals)
    if x.dtype == BOOL:
        raise NoRule("of booleans")
    if x.dtype.kind != "f" and decimals >= 0:
        return wrap(x)
    value, scale = x if x.dtype.kind == "f" else P.cast(x, float), 10.0 ** abs(decimals)
    if decimals == 0:
        return wrap(P.rint(value))
    there, back = (P.multiply, P.divide) if decimals > 0 else (P.divide, P.multiply)
    return wrap(P.cast(back(P.rint(there(value, scale)), scale), x.dtype))


implements("fix")(lambda x: apply(np.trunc, x))  # deprecated, so it may be missing
implements(np.isposinf)(lambda x: apply(np.equal, x, math.inf))
implements(np.isneginf)(lambda x: apply(np.equal, x, -math.inf))


@implements(np.nan_to_num)
def _nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> Operand:
    value = result = unwrap(x)
    if value.dtype.kind == "f":
        largest = float(np.finfo(value.dtype).max)
        for found, fill in (
            (P.is_nan(value), nan),
            (P.equal(value, math.inf), largest if posinf is None else posinf),
            (P.equal(value, -math.inf), -largest if neginf is None else neginf),
        ):
            result = unwrap(
                where(
                    TracedOperand(found),
                    TracedOperand(converted(fill, value.dtype)),
                    TracedOperand(result),
                )
            )
    if copy or not value.shape:
        return wrap(result)
    assign(x, TracedOperand(result), "np.nan_to_num")
    return x


_SINC_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in range(14)]


@implements(np.sinc)
def _sinc(x: ArrayLike) -> Array:
    angle = unwrap(apply(np.multiply, as_array(x), math.pi))
    # The quotient's derivatives cancel badly near zero, where the series is exact.
    small = P.less(P.magnitude(angle), 1)
    near, far = P.select(small, angle, 0), P.select(small, 1, angle)
    series = polynomial(P.square(near), _SINC_SERIES)
    return wrap(P.select(small, series, P.divide(P.sin(far), far)))


@implements(np.i0)
def _i0(x: ArrayLike) -> ArrayLike:
    value = unwrap(x)
    if value.dtype.kind == "c":
        raise ArgumentTypeError("np.i0: expected real numbers, got complex ones.")
    return wrap_array(bessel.i0(value if value.dtype.kind == "f" else P.cast(value, FLOAT64)))


@implements(np.isclose)
def _isclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 1e-8,
    equal_nan: bool = False,
) -> Array:
    dtype = common_dtype(a, b, 1.0)
    x, y = (wrap(converted(item, dtype)) for item in (a, b))
    close = (np.abs(x - y) <= atol + rtol * np.abs(y)) & np.isfinite(y) | (x == y)
    return close | (np.isnan(x) & np.isnan(y)) if equal_nan else close


def _python_bool(flags: ArrayLike) -> Operand:
    return wrap(unwrap(np.all(flags)), weak=True)


implements(np.allclose)(lambda *args, **options: _python_bool(_isclose(*args, **options)))


@implements(np.array_equal)
def _array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> Operand:
    x, y = as_array(a1), as_array(a2)
    if x.shape != y.shape:
        return False
    return _python_bool((x == y) | (np.isnan(x) & np.isnan(y)) if equal_nan else x == y)
