"""Reductions and running totals along axes, and sorting."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from .._core import INT64, ArrayType, Linear, Primitive, Shape, Tangents, Value, compact
from .._core.typing import DTypeLike, Scalar
from .accumulation import accumulator
from .elementwise import (
    add,
    bitwise_or,
    cast,
    divide,
    equal,
    is_nan,
    multiply,
    select,
)
from .regions import flip, pad, take_range
from .rules import from_tangent, linear, no_derivative
from .shapes import broadcast, labelled, reduce_sum, reduction, reshape, transpose, without


def attains(x: Value, extreme: Value) -> Value:
    """Where `x` is the maximum or minimum `extreme`; a NaN is both."""
    return bitwise_or(equal(x, extreme), is_nan(x)) if x.dtype.kind in "fc" else equal(x, extreme)


def positions(shape: Shape, axis: int, dtype: DTypeLike = INT64) -> np.ndarray:
    """A constant of `shape` that counts along `axis`."""
    return broadcast(np.arange(shape[axis], dtype=dtype), shape, without(range(len(shape)), [axis]))


def _extreme_tangent(
    result: Value, primals: Sequence[Value], tangents: Tangents, *, axes: Shape
) -> Value:
    (x,), (t,) = primals, tangents
    chosen = attains(x, broadcast(result, x.shape, axes))
    return divide(reduce_sum(select(chosen, t, 0), axes), reduce_sum(cast(chosen, x.dtype), axes))


reduce_max_p = reduction("reduce_max", np.maximum, jvp=from_tangent(_extreme_tangent))
reduce_min_p = reduction("reduce_min", np.minimum, jvp=from_tangent(_extreme_tangent))


def _shifted_along(x: Value, axis: int, distance: int, fill: Scalar) -> Value:
    size = x.shape[axis]
    kept = max(size - distance, 0)
    widths = [(size - kept, 0) if i == axis else (0, 0) for i in range(len(x.shape))]
    return pad(take_range(x, axis, 0, kept), widths, fill)


def _product_tangent(
    result: Value, primals: Sequence[Value], tangents: Tangents, *, axes: Shape
) -> Value:
    # The product of all the others, from two running products: no division, so zeros are exact.
    (x,), (t,) = primals, tangents
    order = (*without(range(len(x.shape)), axes), *axes)
    flat = (*result.shape, math.prod(x.shape[axis] for axis in axes))
    x, t = (reshape(transpose(value, order), flat) for value in (x, t))
    last = len(flat) - 1

    def before(values: Value) -> Value:
        return cumulative("multiply", _shifted_along(values, last, 1, 1), last)

    others = multiply(before(x), flip(before(flip(x, [last])), [last]))
    return reduce_sum(multiply(t, others), [last])


reduce_product_p = reduction("reduce_product", np.multiply, jvp=from_tangent(_product_tangent))


def _reducer(primitive: Primitive) -> Callable[[Value, Sequence[int]], Value]:
    return lambda x, axes: primitive.bind(x, axes=tuple(sorted(axes))) if axes else x


# On booleans, the maximum is "any" and the minimum is "all".
reduce_max = _reducer(reduce_max_p)
reduce_min = _reducer(reduce_min_p)
reduce_product = _reducer(reduce_product_p)


def all_true(mask: Value) -> Value:
    """A boolean scalar, as `check` takes."""
    return reduce_min(mask, range(len(mask.shape)))


def first_position(mask: Value, axis: int) -> Value:
    """The first true position along `axis`, or that axis's length."""
    return reduce_min(select(mask, positions(mask.shape, axis), mask.shape[axis]), [axis])


def cumulative(operation: str, x: Value, axis: int) -> Value:
    """The running "add", "multiply", "maximum" or "minimum" along `axis`."""
    return cumulative_p.bind(x, operation=operation, axis=axis)


def _cumulative_jvp(
    primitive: Primitive, primals: Sequence[Value], tangents: Tangents, *, operation: str, axis: int
) -> tuple[Value, Value]:
    if operation == "add":
        return linear(primitive, primals, tangents, operation=operation, axis=axis)
    (x,), (t,) = primals, tangents
    result = cumulative(operation, x, axis)
    if operation == "multiply":
        return result, _linear_recurrence(x, multiply(t, _shifted_along(result, axis, 1, 1)), axis)
    # Ties share the derivative, so total the tied tangents since the extreme last changed.
    chosen = attains(x, result)
    carried = cast(equal(result, _shifted_along(result, axis, 1, np.nan)), x.dtype)
    total = _linear_recurrence(carried, select(chosen, t, 0), axis)
    return result, divide(total, _linear_recurrence(carried, cast(chosen, x.dtype), axis))


def _cumulative_transpose(cotangent: Value, x: Linear, *, operation: str, axis: int) -> list[Value]:
    terms = cast(flip(cotangent, [axis]), accumulator(x.dtype, x.shape[axis]))
    return [flip(cast(cumulative(operation, terms, axis), x.dtype), [axis])]


def _linear_recurrence(factor: Value, term: Value, axis: int) -> Value:
    """y[i] = factor[i] * y[i - 1] + term[i], in a logarithmic number of steps."""
    distance = 1
    while distance < term.shape[axis]:
        term = add(term, multiply(factor, _shifted_along(term, axis, distance, 0)))
        factor = multiply(factor, _shifted_along(factor, axis, distance, 0))
        distance *= 2
    return term


def _batch_along(
    primitive: Primitive,
    values: Sequence[Value],
    batched: Sequence[bool],
    *,
    axis: int,
    **params: object,
) -> Value:
    return primitive.bind(values[0], **params, axis=axis + 1)


cumulative_p = Primitive(
    "cumulative",
    evaluate=lambda x, *, operation, axis: getattr(np, operation).accumulate(x, axis, x.dtype),
    infer=lambda x, *, operation, axis: x,
    jvp=_cumulative_jvp,
    transpose=_cumulative_transpose,
    batch=_batch_along,
    labels=lambda operands, result, *, operation, axis: (
        [labelled(result, without(range(len(result)), [axis]))] * 2
    ),
    dependence=lambda marks, *_, operation, axis: [np.maximum.accumulate(compact(marks[0]), axis)],
    by_parts=True,
)


def argsort(x: Value, axis: int) -> Value:
    """The stable ascending order along `axis`, with NaN last."""
    return argsort_p.bind(x, axis=axis)


argsort_p = Primitive(
    "argsort",
    evaluate=lambda x, *, axis: np.argsort(x, axis, kind="stable").astype(INT64, copy=False),
    infer=lambda x, *, axis: ArrayType(x.shape, INT64),
    jvp=no_derivative,
    batch=_batch_along,
)
