"""Reducing and accumulating values with a ufunc, with NumPy's dtypes and options."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from .. import _primitives as P
from .._core import BOOL, Shape, Value, full
from .._core.errors import ArgumentError
from .._core.typing import ArrayLike, Axis, DTypeLike
from .axes import kept_shape, one_axis, reduced_axes
from .convert import converted, fitted
from .ufunc_rules import NUMPY_RULES, UfuncRule, find_rule, is_infinite
from .ufuncs import as_mask

_REDUCERS = {
    "add": P.reduce_sum,
    "multiply": P.reduce_product,
    "maximum": P.reduce_max,
    "minimum": P.reduce_min,
}
_ON_BOOLEANS = {
    **dict.fromkeys(("add", "maximum", "fmax", "logical_or", "bitwise_or"), "maximum"),
    **dict.fromkeys(("multiply", "minimum", "fmin", "logical_and", "bitwise_and"), "minimum"),
}
_ASSOCIATIVE = {
    *_ON_BOOLEANS,
    *("logical_xor", "bitwise_xor", "logaddexp", "logaddexp2", "hypot", "gcd", "lcm"),
}


def primitive_operation(ufunc: np.ufunc, dtype: np.dtype) -> str | None:
    """The name under which the reduction, cumulative and scatter primitives know `ufunc`."""
    name = _ON_BOOLEANS.get(ufunc.__name__) if dtype == BOOL else ufunc.__name__
    return name if name in _REDUCERS else None


@lru_cache(maxsize=1024)
def _accumulator(ufunc: np.ufunc, source: np.dtype, requested: np.dtype | None) -> np.dtype:
    return ufunc.reduce(np.ones(1, source), dtype=requested, keepdims=True).dtype


def _rule(ufunc: np.ufunc) -> UfuncRule:
    rule = find_rule(ufunc)
    assert rule is not None
    return rule


def reduce(
    ufunc: np.ufunc,
    x: Value,
    axis: Axis = 0,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike = True,
) -> Value:
    name, axes = ufunc.__name__, reduced_axes(axis, len(x.shape))
    x = P.cast(x, _accumulator(ufunc, x.dtype, None if dtype is None else np.dtype(dtype)))
    count = math.prod(x.shape[axis] for axis in axes)
    if initial is None and ufunc.identity is None and (count == 0 or where is not True):
        problem = "zero-size array" if where is True else "where= given"
        raise ArgumentError(f"{problem} to reduction {name}, which has no identity. Pass initial=.")
    mask = None if where is True else fitted(as_mask(where, name), x.shape, f"{name}'s where=")
    shape = P.without(x.shape, axes)
    start = None if initial is None else fitted(converted(initial, x.dtype), shape, name)
    operation = primitive_operation(ufunc, x.dtype)
    if operation is not None:
        if mask is not None:
            x = P.select(mask, x, P.reduction_identity(operation, x.dtype).item())
        result = _REDUCERS[operation](x, axes)
        result = result if start is None else NUMPY_RULES[operation](start, result)
    else:
        if len(axes) > 1 and name not in _ASSOCIATIVE:
            raise ArgumentError(f"{name} is not reorderable, so it reduces one axis, not {axes}.")
        if start is None and ufunc.identity is not None:
            start = full(shape, np.array(ufunc.identity).astype(x.dtype), x.dtype)
        rows = [as_rows(value, axes) for value in (x, mask) if value is not None]
        result = _reduce_rows(ufunc, start, *rows)
    return P.reshape(result, kept_shape(x.shape, axes)) if keepdims else result


def as_rows(x: Value, axes: Shape) -> Value:
    """`x` with `axes` merged into one, which comes first."""
    order = (*axes, *P.without(range(len(x.shape)), axes))
    count = math.prod(x.shape[axis] for axis in axes)
    return P.reshape(P.transpose(x, order), (count, *P.without(x.shape, axes)))


def _reduce_rows(
    ufunc: np.ufunc, total: Value | None, x: Value, mask: Value | None = None
) -> Value:
    combine = _rule(ufunc)
    if ufunc is np.logaddexp and mask is None and x.shape[0]:
        x = _log_sum_exp(x)
    while ufunc.__name__ in _ASSOCIATIVE and mask is None and x.shape[0] > 1:
        half, size = x.shape[0] // 2, x.shape[0]
        pairs = combine(P.take_range(x, 0, 0, half), P.take_range(x, 0, half, 2 * half))
        x = P.concatenate([pairs, P.take_range(x, 0, size - 1, size)], 0) if size % 2 else pairs
    for position in range(x.shape[0]):
        row = P.take_row(x, position)
        combined = row if total is None else P.cast(combine(total, row), x.dtype)
        total = combined if mask is None else P.select(P.take_row(mask, position), combined, total)
    return total


def _log_sum_exp(x: Value) -> Value:
    """Along the first axis, which stays with length one."""
    highest = P.reduce_max(P.stop_gradient(x), [0])
    infinite = is_infinite(highest)
    shifted = P.subtract(x, P.broadcast_to(highest, x.shape))
    shifted = P.select(P.broadcast_to(infinite, x.shape), 0, shifted)
    # The highest term is exactly one. Left out of the sum, it does not round the others away.
    ones = P.cast(P.equal(shifted, 0), x.dtype)
    rest = P.reduce_sum(P.subtract(P.exp(shifted), ones), [0])
    excess = P.add(rest, P.subtract(P.reduce_sum(ones, [0]), 1))
    return P.reshape(P.add(highest, P.log1p(excess)), (1, *x.shape[1:]))


def accumulate(ufunc: np.ufunc, x: Value, axis: int = 0, dtype: DTypeLike | None = None) -> Value:
    axis = one_axis(axis, len(x.shape))
    x = P.cast(x, _accumulator(ufunc, x.dtype, None if dtype is None else np.dtype(dtype)))
    operation, size = primitive_operation(ufunc, x.dtype), x.shape[axis]
    if size < 2:
        return x
    if operation is not None:
        return P.cumulative(operation, x, axis)
    combine = _rule(ufunc)
    if ufunc.__name__ not in _ASSOCIATIVE:
        totals = [P.take_range(x, axis, 0, 1)]
        for position in range(1, size):
            row = P.take_range(x, axis, position, position + 1)
            totals.append(P.cast(combine(totals[-1], row), x.dtype))
        return P.concatenate(totals, axis)
    distance = 1
    while distance < size:
        earlier, later = (P.take_range(x, axis, i, i + size - distance) for i in (0, distance))
        x = P.concatenate([P.take_range(x, axis, 0, distance), combine(earlier, later)], axis)
        distance *= 2
    return x
