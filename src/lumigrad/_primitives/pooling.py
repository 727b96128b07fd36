"""Max pooling. It is a primitive because its derivative goes to the first maximum of a window,
where a reduction's is shared among ties."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from .._core import ArrayType, Primitive, Shape, Tangents, Value, device_of
from .._core.errors import GraphError
from .._core.primitive import TypeRule, ValueRule
from .convolution import Sliding
from .elementwise import equal, select
from .reductions import attains, reduce_max, reduce_min
from .rules import from_tangent
from .shapes import broadcast, broadcast_to, reduce_sum, reduction_identity, with_batch


def max_pool(x: Value, sliding: Sliding) -> Value:
    """(..., *lengths) -> (..., *counts). Padding never wins, and NaN always does."""
    return max_pool_p.bind(x, sliding=sliding)


def window_axes(x: Value, sliding: Sliding) -> Shape:
    """The axes of `sliding.windows(x)` that run within a window."""
    return tuple(range(len(x.shape), len(x.shape) + len(sliding.lengths)))


def _windows(x: Value, sliding: Sliding) -> Value:
    return sliding.windows(x, reduction_identity("maximum", x.dtype))


def _expand(x: Value, *, sliding: Sliding) -> Value:
    return reduce_max(_windows(x, sliding), window_axes(x, sliding))


def _infer(x: ArrayType, *, sliding: Sliding) -> ArrayType:
    leading = x.ndim - len(sliding.lengths)
    if x.shape[leading:] != sliding.lengths:
        raise GraphError(f"max_pool: {x} does not fit {sliding}")
    return ArrayType((*x.shape[:leading], *sliding.counts), x.dtype)


def _first_maxima(x: Value, result: Value, sliding: Sliding) -> Value:
    """Which element of each window gave `result`."""
    windows, axes = _windows(x, sliding), window_axes(x, sliding)
    count = math.prod(sliding.window.size)
    places = candidates = np.arange(count, dtype=np.int32).reshape(sliding.window.size)
    if any(before for before, _ in sliding.padding):
        # Padding ties with an element that is -inf, and must not come before it.
        candidates = np.where(sliding.windows(np.ones(sliding.lengths, bool)), places, count)
    is_maximum = attains(windows, broadcast(result, windows.shape, axes))
    first = reduce_min(select(is_maximum, broadcast_to(candidates, windows.shape), count), axes)
    return equal(broadcast_to(places, windows.shape), broadcast(first, windows.shape, axes))


def _select(x: Value, t: Value, *, sliding: Sliding, result: Value = None) -> Value:
    """The tangent of max pooling: from each window of `t`, the element where `x` has its first
    maximum."""
    is_first = _first_maxima(x, _expand(x, sliding=sliding) if result is None else result, sliding)
    return reduce_sum(select(is_first, sliding.windows(t), 0), window_axes(x, sliding))


def _spread(x: Value, c: Value, *, sliding: Sliding) -> Value:
    """The transpose of `_select`: each cotangent goes to the first maximum of its window."""
    is_first = _first_maxima(x, _expand(x, sliding=sliding), sliding)
    spread = broadcast(c, is_first.shape, window_axes(x, sliding))
    return sliding.overlaid(select(is_first, spread, 0))


def _tangent(
    result: Value, primals: Sequence[Value], tangents: Tangents, *, sliding: Sliding
) -> Value:
    (x,), (t,) = primals, tangents
    if device_of(x) is None:
        return _select(x, t, sliding=sliding, result=result)
    return max_pool_select_p.bind(x, t, sliding=sliding)


max_pool_p = Primitive(
    "max_pool",
    evaluate=_expand,
    infer=_infer,
    jvp=from_tangent(_tangent),
    batch=lambda _, values, batched, *, sliding: max_pool(values[0], sliding),
    expand=_expand,
)


def _define_linear_in_second(
    name: str, expand: ValueRule, infer: TypeRule, transposed: Callable[[], Primitive]
) -> Primitive:
    """A primitive of `x` and a second operand, in which it is linear."""

    def tangent(
        result: Value, primals: Sequence[Value], tangents: Tangents, **params: object
    ) -> Value:
        return None if tangents[1] is None else primitive.bind(primals[0], tangents[1], **params)

    primitive = Primitive(
        name,
        evaluate=expand,
        infer=infer,
        jvp=from_tangent(tangent),
        transpose=lambda c, x, _, **params: [None, transposed().bind(x, c, **params)],
        batch=lambda primitive, *operands, **params: primitive.bind(
            *with_batch(*operands), **params
        ),
        expand=expand,
    )
    return primitive


# The derivative and its transpose in one piece each, since devices have kernels for them.
max_pool_select_p: Primitive = _define_linear_in_second(
    "max_pool_select",
    _select,
    lambda x, t, **params: _infer(x, **params),
    lambda: max_pool_spread_p,
)
max_pool_spread_p: Primitive = _define_linear_in_second(
    "max_pool_spread", _spread, lambda x, c, **params: x, lambda: max_pool_select_p
)
