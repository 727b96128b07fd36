"""Primitives that rearrange axes: reshape, transpose and broadcast, and broadcast's transpose."""

import math
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from .._core import BOOL, ArrayType, Primitive, Shape, Value, full
from .._core.errors import GraphError
from .._core.primitive import AxisLabels
from .._core.strides import reshape_groups
from .accumulation import MOST_NARROW_TERMS, accumulator
from .rules import batch_size, linear, shifted


def reshape(x: Value, shape: Sequence[int]) -> Value:
    shape = tuple(shape)
    return x if x.shape == shape else reshape_p.bind(x, shape=shape)


def _reshape_type(x: ArrayType, *, shape: Shape) -> ArrayType:
    if math.prod(shape) != x.size:
        raise GraphError(f"reshape: {x} does not fit {shape}")
    return ArrayType(shape, x.dtype)


def labelled(shape: Shape, kept: Container[int]) -> AxisLabels:
    """Each of the `kept` axes is labelled with its own number, and the others are mixed."""
    return [axis if axis in kept else None for axis in range(len(shape))]


def _reshape_labels(operands: Sequence[Shape], result: Shape, *, shape: Shape) -> list[AxisLabels]:
    (source,) = operands
    kept = {a[0]: b[0] for a, b in reshape_groups(source, result) if len(a) == len(b) == 1}
    return [[kept.get(axis) for axis in range(len(source))], labelled(result, set(kept.values()))]


reshape_p = Primitive(
    "reshape",
    evaluate=lambda x, *, shape: x.reshape(shape),
    infer=_reshape_type,
    jvp=linear,
    transpose=lambda cotangent, x, *, shape: [reshape(cotangent, x.shape)],
    batch=lambda _, values, batched, *, shape: reshape(values[0], (values[0].shape[0], *shape)),
    labels=_reshape_labels,
    view=True,
)


def transpose(x: Value, order: Sequence[int]) -> Value:
    order = tuple(order)
    return x if order == tuple(range(len(order))) else transpose_p.bind(x, order=order)


def inverse_order(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = list(range(len(x.shape)))
    order.insert(destination % len(order), order.pop(source))
    return transpose(x, order)


transpose_p = Primitive(
    "transpose",
    evaluate=lambda x, *, order: x.transpose(order),
    infer=lambda x, *, order: ArrayType(tuple(x.shape[axis] for axis in order), x.dtype),
    jvp=linear,
    transpose=lambda cotangent, x, *, order: [transpose(cotangent, inverse_order(order))],
    batch=lambda _, values, batched, *, order: transpose(values[0], (0, *shifted(order))),
    labels=lambda operands, result, *, order: [range(len(order)), order],
    view=True,
)


def broadcast(x: Value, shape: Sequence[int], axes: Sequence[int]) -> Value:
    """Repeat `x` along the new `axes` (ascending) of `shape`; the other axes are x's own."""
    return broadcast_p.bind(x, shape=tuple(shape), axes=tuple(axes)) if axes else x


def broadcast_to(x: Value, shape: Sequence[int]) -> Value:
    """NumPy's broadcasting."""
    shape = tuple(shape)
    if x.shape == shape:
        return x
    if not x.shape:
        return broadcast(x, shape, range(len(shape)))
    own = (None,) * (len(shape) - len(x.shape)) + x.shape
    axes = [axis for axis, size in enumerate(shape) if own[axis] != size]
    return broadcast(reshape(x, without(shape, axes)), shape, axes)


def without(items: Sequence[Any], axes: Sequence[int]) -> tuple[Any, ...]:
    """`items` without those at the positions `axes`."""
    return tuple([item for axis, item in enumerate(items) if axis not in axes])


def with_batch(values: Sequence[Value], batched: Sequence[bool]) -> list[Value]:
    """`values`, each with the batch axis."""
    size = batch_size(values, batched)
    return [
        value if flag else broadcast(value, (size, *value.shape), (0,))
        for value, flag in zip(values, batched, strict=True)
    ]


def _broadcast_evaluate(x: np.ndarray, *, shape: Shape, axes: Shape) -> np.ndarray:
    if not x.shape:  # the common case, for which np.broadcast_to is slow
        return full(shape, x, x.dtype)
    return np.broadcast_to(x.reshape([1 if i in axes else n for i, n in enumerate(shape)]), shape)


def _broadcast_type(x: ArrayType, *, shape: Shape, axes: Shape) -> ArrayType:
    if without(shape, axes) != x.shape:
        raise GraphError(f"broadcast: {x} does not give {shape} along {axes}")
    return ArrayType(shape, x.dtype)


broadcast_p = Primitive(
    "broadcast",
    evaluate=_broadcast_evaluate,
    infer=_broadcast_type,
    jvp=linear,
    transpose=lambda cotangent, x, *, shape, axes: [reduce_sum(cotangent, axes)],
    batch=lambda _, values, batched, *, shape, axes: broadcast(
        values[0], (values[0].shape[0], *shape), shifted(axes)
    ),
    labels=lambda operands, result, *, shape, axes: [
        without(range(len(shape)), axes),
        range(len(shape)),
    ],
    view=True,
)


def _sums_pairwise(x: np.ndarray, axes: Shape) -> bool:
    return x.flags.c_contiguous and axes[0] == x.ndim - len(axes)


def reduction(name: str, ufunc: np.ufunc, **rules: Any) -> Primitive:
    """A primitive that folds `axes` (ascending) away with `ufunc`, and keeps the dtype."""

    def evaluate(x: np.ndarray, *, axes: Shape) -> np.ndarray:
        start = reduction_identity(ufunc.__name__, x.dtype)
        if ufunc is np.add and x.size > MOST_NARROW_TERMS and not _sums_pairwise(x, axes):
            dtype = accumulator(x.dtype, math.prod(x.shape[axis] for axis in axes))
            return ufunc.reduce(x, axis=axes, dtype=dtype, initial=start).astype(
                x.dtype, copy=False
            )
        return ufunc.reduce(x, axis=axes, dtype=x.dtype, initial=start)

    def labels(operands: Sequence[Shape], result: Shape, *, axes: Shape) -> list[AxisLabels]:
        own = range(len(operands[0]))
        return [own, without(own, axes)]

    return Primitive(
        name,
        evaluate=evaluate,
        infer=lambda x, *, axes: ArrayType(without(x.shape, axes), x.dtype),
        batch=lambda primitive, values, batched, *, axes: primitive.bind(
            values[0], axes=shifted(axes)
        ),
        labels=labels,
        reduces=ufunc.__name__,
        **rules,
    )


def reduction_identity(operation: str, dtype: np.dtype) -> np.generic:
    """What "add", "multiply", "maximum" or "minimum" gives for no elements."""
    if operation in ("add", "multiply"):
        return dtype.type(operation == "multiply")
    if dtype == BOOL:
        return dtype.type(operation == "minimum")
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return dtype.type(limits.max if operation == "minimum" else limits.min)
    bound = np.inf if operation == "minimum" else -np.inf
    return dtype.type(complex(bound, bound) if dtype.kind == "c" else bound)


def reduce_sum(x: Value, axes: Sequence[int]) -> Value:
    return reduce_sum_p.bind(x, axes=tuple(sorted(axes))) if axes else x


reduce_sum_p = reduction(
    "reduce_sum",
    np.add,
    jvp=linear,
    transpose=lambda cotangent, x, *, axes: [broadcast(cotangent, x.shape, axes)],
    by_parts=True,
)
