"""Sorting, searching in what is sorted, and order statistics."""

from __future__ import annotations

import numpy as np

from .. import _primitives as P
from .._core import INT64, Value, full
from .._core.errors import ArgumentError, ShapeError
from .._core.typing import Array, ArrayLike, Axis, Operand
from .axes import kept_shape, reduced_axes
from .convert import as_array, is_weak, unwrap, wrap
from .dispatch import implements
from .errors import NoRule
from .products import operands
from .reductions import value_and_axis
from .ufunc_reductions import as_rows


def _sorted(x: Value, axis: int) -> Value:
    order = P.argsort(x, axis)
    return P.gather(
        x, [order if i == axis else P.positions(x.shape, i) for i in range(len(x.shape))]
    )


@implements(np.sort)
def _sort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: str | None = None,
    order: object = None,
    *,
    stable: object = None,
) -> Array:
    return wrap(_sorted(*value_and_axis(a, axis)))


@implements(np.argsort)
def _argsort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: str | None = None,
    order: object = None,
    *,
    stable: object = None,
) -> Array:
    return wrap(P.argsort(*value_and_axis(a, axis)))


# A full sort is one of the orders that a partition may have.
implements(np.partition)(lambda a, kth, axis=-1, kind=None, order=None: _sort(a, axis))
implements(np.argpartition)(lambda a, kth, axis=-1, kind=None, order=None: _argsort(a, axis))


def _precedes(x: Value, y: Value) -> Value:
    """x < y in the order of a sort, which has NaN last."""
    if x.dtype.kind != "f":
        return P.less(x, y)
    return P.bitwise_or(P.less(x, y), P.bitwise_and(P.is_nan(y), P.equal(x, x)))


@implements(np.searchsorted)
def _searchsorted(
    a: ArrayLike, v: ArrayLike, side: str = "left", sorter: ArrayLike | None = None
) -> Array:
    table, keys = map(P.stop_gradient, operands(a if sorter is None else as_array(a)[sorter], v))
    if len(table.shape) != 1:
        raise ShapeError(f"np.searchsorted: expected a sorted vector, got shape {table.shape}.")
    if side not in ("left", "right"):
        raise ArgumentError(f"np.searchsorted: side must be 'left' or 'right', got {side!r}.")
    # Bisection: settle the bits of the count of earlier entries, from the highest down.
    size, count = table.shape[0], full(keys.shape, 0, INT64)
    for bit in reversed(range(size.bit_length())):
        trial = P.minimum(P.add(count, 1 << bit), size)
        entry = P.gather(table, [P.subtract(trial, 1)])
        earlier = _precedes(entry, keys) if side == "left" else P.invert(_precedes(keys, entry))
        count = P.select(earlier, trial, count)
    return wrap(count)


@implements(np.digitize)
def _digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Array:
    bins, side = as_array(bins), "left" if right else "right"
    if len(bins) > 1 and bins[0] > bins[-1]:
        return len(bins) - _searchsorted(bins[::-1], x, side)
    return _searchsorted(bins, x, side)


def _sorted_samples(a: ArrayLike, axis: Axis, keepdims: bool) -> tuple[Operand, tuple[int, ...]]:
    """The reduced axes as one, first and sorted; and the shape of one statistic."""
    x = unwrap(a)
    axes = reduced_axes(axis, len(x.shape))
    shape = kept_shape(x.shape, axes) if keepdims else P.without(x.shape, axes)
    return wrap(_sorted(as_rows(x, axes), 0)), shape


def _finished(statistic: Operand, samples: Operand, shape: tuple[int, ...]) -> Array:
    """The statistic in its final shape, and NaN wherever the sorted samples end in NaN."""
    if samples.dtype.kind in "fc" and len(samples):
        statistic = np.where(np.isnan(samples[-1]), samples[-1], statistic)
    return wrap(P.reshape(unwrap(statistic), shape))


@implements(np.median)
def _median(
    a: ArrayLike, axis: Axis = None, overwrite_input: bool = False, keepdims: bool = False
) -> Array:
    samples, shape = _sorted_samples(a, axis, keepdims)
    middle = samples[(len(samples) - 1) // 2 : len(samples) // 2 + 1]
    return _finished(middle.mean(0), samples, shape)


@implements(np.nanmedian)
def _nanmedian(
    a: ArrayLike, axis: Axis = None, overwrite_input: bool = False, keepdims: bool = False
) -> Array:
    samples, shape = _sorted_samples(a, axis, keepdims)
    if len(samples) == 0:
        return _median(a, axis, keepdims=keepdims)
    count = np.maximum(np.count_nonzero(samples == samples, axis=0), 1)
    middle = np.take_along_axis(samples, np.stack([(count - 1) // 2, count // 2]), 0)
    return wrap(P.reshape(unwrap(middle.mean(0)), shape))


_ROUNDINGS: dict[str, np.ufunc] = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}


@implements(np.quantile)
def _quantile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axis = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Array:
    samples, shape = _sorted_samples(a, axis, keepdims)
    if method not in ("linear", "midpoint", *_ROUNDINGS) or len(samples) == 0:
        raise NoRule(f"with the method {method!r} on {len(samples)} samples")
    fraction = as_array(q)
    failure = P.Failure(ArgumentError, "quantiles must be in [0, 1], and percentiles in [0, 100].")
    P.check(unwrap(np.all((fraction >= 0) & (fraction <= 1))), failure)
    rank = fraction * (len(samples) - 1)
    if method in _ROUNDINGS:
        statistic = np.take(samples, _ROUNDINGS[method](rank).astype(int), 0, mode="clip")
    else:
        below = np.floor(rank)
        weight = rank - below if method == "linear" else (np.ceil(rank) - below) / 2
        if is_weak(q) and samples.dtype.kind == "f":
            weight = weight.astype(samples.dtype)
        low, high = (np.take(samples, below.astype(int) + i, 0, mode="clip") for i in (0, 1))
        weight = weight.reshape(rank.shape + (1,) * (samples.ndim - 1))
        # From the nearer sample, as NumPy does, so that a far larger one does not round it away.
        upper = weight >= 0.5
        statistic = np.where(upper, high, low) + (high - low) * np.where(upper, weight - 1, weight)
    return _finished(statistic, samples, fraction.shape + shape)


@implements(np.percentile)
def _percentile(a: Operand, q: Operand, *args: Operand, **options: Operand) -> Array:
    return np.quantile(a, (q if is_weak(q) else as_array(q)) / 100, *args, **options)
