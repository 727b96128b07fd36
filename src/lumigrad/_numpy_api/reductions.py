"""Sums, extremes, moments and running totals, and their variants that skip NaN."""

from __future__ import annotations

import math

import numpy as np

from .. import _primitives as P
from .._core import FLOAT32, FLOAT64, INT64, Shape, Value, full
from .._core.errors import ArgumentError
from .._core.typing import Array, ArrayLike, Axis, DTypeLike, Function, Operand
from .._primitives import root_of_squares
from .array import TracedOperand
from .axes import kept_shape, one_axis, reduced_axes
from .convert import common_dtype, converted, fitted, unwrap, wrap
from .dispatch import implements
from .ufunc_reductions import accumulate, reduce
from .ufunc_rules import truth
from .ufuncs import apply, as_mask


def _without_nan(x: Value, fill: float) -> Value:
    return P.select(P.is_nan(x), fill, x) if x.dtype.kind in "fc" else x


def _total(ufunc: np.ufunc, skip_nan: bool = False) -> Function:
    def rule(
        a: ArrayLike,
        axis: Axis = None,
        dtype: DTypeLike | None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike = True,
    ) -> Array:
        x = _without_nan(unwrap(a), ufunc.identity) if skip_nan else unwrap(a)
        return wrap(reduce(ufunc, x, axis, dtype, keepdims, initial, where))

    return rule


def _extreme(ufunc: np.ufunc, skip_nan: bool = False) -> Function:
    def rule(
        a: ArrayLike,
        axis: Axis = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike = True,
    ) -> Array:
        x = unwrap(a)
        if not skip_nan or x.dtype.kind != "f":
            return wrap(reduce(ufunc, x, axis, None, keepdims, initial, where))
        filled = _without_nan(x, P.reduction_identity(ufunc.__name__, x.dtype).item())
        result = reduce(ufunc, filled, axis, None, keepdims, initial, where)
        if initial is None:
            empty = reduce(np.logical_and, P.is_nan(x), axis, None, keepdims)
            result = P.select(empty, math.nan, result)
        return wrap(result)

    return rule


def _quantifier(ufunc: np.ufunc) -> Function:
    def rule(
        a: ArrayLike, axis: Axis = None, keepdims: bool = False, *, where: ArrayLike = True
    ) -> Array:
        return wrap(reduce(ufunc, truth(unwrap(a)), axis, None, keepdims, None, where))

    return rule


def value_and_axis(a: ArrayLike, axis: int | None) -> tuple[Value, int]:
    """The value and the axis for a function that flattens its operand when `axis` is None."""
    x = unwrap(a)
    if axis is None or not x.shape:
        x, axis = P.reshape(x, (math.prod(x.shape),)), 0 if axis is None else axis
    return x, one_axis(axis, len(x.shape))


def _position(ufunc: np.ufunc, skip_nan: bool = False) -> Function:
    def rule(a: ArrayLike, axis: int | None = None, *, keepdims: bool = False) -> Array:
        x, along = value_and_axis(a, axis)
        if x.shape[along] == 0:
            raise ArgumentError(f"attempt to get the position of the {ufunc.__name__} of nothing.")
        if x.dtype.kind == "f":
            x = P.stop_gradient(x)
            if skip_nan:
                some = P.reduce_max(P.equal(x, x), [along])
                failure = P.Failure(ArgumentError, "All-NaN slice encountered")
                P.check(P.all_true(some), failure)
                x = _without_nan(x, P.reduction_identity(ufunc.__name__, x.dtype).item())
        extreme = P.broadcast(reduce(ufunc, x, along), x.shape, [along])
        result = P.first_position(P.attains(x, extreme), along)
        if keepdims:
            shape = np.shape(a)
            result = P.reshape(result, kept_shape(shape, reduced_axes(axis, len(shape))))
        return wrap(result)

    return rule


def _running(ufunc: np.ufunc, skip_nan: bool = False) -> Function:
    def rule(a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None) -> Array:
        x, axis = value_and_axis(a, axis)
        x = _without_nan(x, ufunc.identity) if skip_nan else x
        return wrap(accumulate(ufunc, x, axis, dtype))

    return rule


def _running_from_identity(ufunc: np.ufunc) -> Function:
    def rule(
        x: Operand,
        *,
        axis: int | None = None,
        dtype: DTypeLike | None = None,
        include_initial: bool = False,
    ) -> Array:
        if axis is None and np.ndim(x) > 1:
            raise ArgumentError(f"an operand of shape {np.shape(x)} needs an axis.")
        x, axis = value_and_axis(x, axis)
        widths = [(int(include_initial and i == axis), 0) for i in range(len(x.shape))]
        return wrap(P.pad(accumulate(ufunc, x, axis, dtype), widths, ufunc.identity))

    return rule


class _Sample:
    """The elements over which a mean or a variance is taken, with their mask and their count."""

    def __init__(
        self, a: ArrayLike, axis: Axis, dtype: DTypeLike | None, where: ArrayLike, skip_nan: bool
    ) -> None:
        x = unwrap(a)
        self.axes: Shape = reduced_axes(axis, len(x.shape))
        self.dtype = np.dtype(dtype or (x.dtype if x.dtype.kind in "fc" else FLOAT64))
        self.x = P.cast(x, np.promote_types(self.dtype, FLOAT32))
        self.mask = None if where is True else fitted(as_mask(where, "mean"), x.shape, "where=")
        if skip_nan and x.dtype.kind in "fc":
            known = P.equal(x, x)
            self.mask = known if self.mask is None else P.bitwise_and(self.mask, known)
        if self.mask is None:
            count = math.prod(x.shape[axis] for axis in self.axes)
            self.count = full(P.without(x.shape, self.axes), count, self.x.dtype)
        else:
            self.count = P.cast(P.reduce_sum(P.cast(self.mask, INT64), self.axes), self.x.dtype)

    def masked(self, x: Value) -> Value:
        return x if self.mask is None else P.select(self.mask, x, 0)

    def mean(self) -> Value:
        return P.divide(P.reduce_sum(self.masked(self.x), self.axes), self.count)

    def variance(self, ddof: ArrayLike, mean: ArrayLike) -> Value:
        x = self.x
        if mean is None:
            centre = P.broadcast(self.mean(), x.shape, self.axes)
        else:
            centre = fitted(converted(mean, x.dtype), x.shape, "the mean given to var")
        squares = P.reduce_sum(P.square(self.masked(P.subtract(x, centre))), self.axes)
        if type(ddof) is int and ddof == 0:
            return P.divide(squares, self.count)
        lost = P.broadcast_to(converted(ddof, x.dtype), squares.shape)
        return P.divide(squares, P.maximum(P.subtract(self.count, lost), 0))

    def result(self, value: Value, keepdims: bool) -> Array:
        value = P.cast(value, self.dtype)
        return wrap(P.reshape(value, kept_shape(self.x.shape, self.axes)) if keepdims else value)


def _mean(skip_nan: bool) -> Function:
    def rule(
        a: Operand,
        axis: int | None = None,
        dtype: DTypeLike | None = None,
        keepdims: bool = False,
        *,
        where: ArrayLike = True,
    ) -> Array:
        sample = _Sample(a, axis, dtype, where, skip_nan)
        return sample.result(sample.mean(), keepdims)

    return rule


def _spread(root: bool, skip_nan: bool) -> Function:
    def rule(
        a: Operand,
        axis: int | None = None,
        dtype: DTypeLike | None = None,
        ddof: Operand = 0,
        keepdims: bool = False,
        *,
        where: ArrayLike = True,
        mean: Operand = None,
        correction: Operand = None,
    ) -> Array:
        if mean is not None and dtype is None and common_dtype(a).kind == "f":
            dtype = common_dtype(a, mean)
        sample = _Sample(a, axis, dtype, where, skip_nan)
        variance = sample.variance(ddof if correction is None else correction, mean)
        return sample.result(root_of_squares(variance) if root else variance, keepdims)

    return rule


for _prefix, _skip in (("", False), ("nan", True)):
    implements(f"{_prefix}sum")(_total(np.add, _skip))
    implements(f"{_prefix}prod")(_total(np.multiply, _skip))
    implements(f"{_prefix}max", f"{_prefix}amax")(_extreme(np.maximum, _skip))
    implements(f"{_prefix}min", f"{_prefix}amin")(_extreme(np.minimum, _skip))
    implements(f"{_prefix}argmax")(_position(np.maximum, _skip))
    implements(f"{_prefix}argmin")(_position(np.minimum, _skip))
    implements(f"{_prefix}cumsum")(_running(np.add, _skip))
    implements(f"{_prefix}cumprod")(_running(np.multiply, _skip))
    implements(f"{_prefix}mean")(_mean(_skip))
    implements(f"{_prefix}var")(_spread(False, _skip))
    implements(f"{_prefix}std")(_spread(True, _skip))
implements(np.any)(_quantifier(np.logical_or))
implements(np.all)(_quantifier(np.logical_and))
implements("cumulative_sum")(_running_from_identity(np.add))
implements("cumulative_prod")(_running_from_identity(np.multiply))


@implements(np.ptp)
def _ptp(a: ArrayLike, axis: Axis = None, keepdims: bool = False) -> Array:
    highest, lowest = (reduce(u, unwrap(a), axis, None, keepdims) for u in (np.maximum, np.minimum))
    return apply(np.subtract, TracedOperand(highest), TracedOperand(lowest))


@implements(np.count_nonzero)
def _count_nonzero(a: ArrayLike, axis: Axis = None, *, keepdims: bool = False) -> Array:
    return wrap(reduce(np.add, truth(unwrap(a)), axis, np.intp, keepdims))
