"""Max pooling. It is a primitive because its derivative goes to the first maximum of a window,
where a reduction's is shared among ties."""

import math
from typing import Any

import numpy as np

from .._core import ArrayType, Primitive, Shape, Value
from .._core.errors import GraphError
from .convolution import Sliding
from .elementwise import equal, select
from .reductions import attains, reduce_max, reduce_min
from .rules import from_tangent
from .shapes import broadcast, broadcast_to, reduce_sum, reduction_identity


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


def _tangent(result: Value, primals: Any, tangents: Any, *, sliding: Sliding) -> Value:
    (x,), (t,) = primals, tangents
    windows, axes = _windows(x, sliding), window_axes(x, sliding)
    count = math.prod(sliding.window.size)
    places = candidates = np.arange(count, dtype=np.int32).reshape(sliding.window.size)
    if any(before for before, _ in sliding.padding):
        # Padding ties with an element that is -inf, and must not come before it.
        candidates = np.where(sliding.windows(np.ones(sliding.lengths, bool)), places, count)
    is_maximum = attains(windows, broadcast(result, windows.shape, axes))
    first = reduce_min(select(is_maximum, broadcast_to(candidates, windows.shape), count), axes)
    is_first = equal(broadcast_to(places, windows.shape), broadcast(first, windows.shape, axes))
    return reduce_sum(select(is_first, sliding.windows(t), 0), axes)


max_pool_p = Primitive(
    "max_pool",
    evaluate=_expand,
    infer=_infer,
    jvp=from_tangent(_tangent),
    batch=lambda _, values, batched, *, sliding: max_pool(values[0], sliding),
    expand=_expand,
)
