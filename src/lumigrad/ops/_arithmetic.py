"""Small operations on unwrapped values, which kernels and losses share."""

import math
from collections.abc import Sequence

import numpy as np

from .. import _primitives as P
from .._core import Shape, Tracer, Value

# A decorator. Both sides of a `select` are computed, and the unused one may overflow.
ignore_float_errors = np.errstate(all="ignore")


def is_constant(value: Value, number: float) -> bool:
    """Whether a scalar is `number` on every run, so that work can be left out."""
    return not isinstance(value, Tracer) and bool(value == number)


def broadcast_along(value: Value, shape: Shape, axes: Sequence[int]) -> Value:
    """`value`, whose axes are the `axes` of `shape`, repeated along the others."""
    return P.broadcast(value, shape, P.without(range(len(shape)), axes))


def scaled(x: Value, factor: Value) -> Value:
    return x if is_constant(factor, 1) else P.multiply(x, P.broadcast_like(factor, x))


def mean(x: Value, axes: Sequence[int]) -> Value:
    count = math.prod(x.shape[axis] for axis in axes)
    return P.divide(P.reduce_sum(x, axes), count) if axes else x


def with_kept_axes(reduced: Value, shape: Shape, axes: Sequence[int]) -> Value:
    return P.reshape(reduced, [1 if axis in axes else size for axis, size in enumerate(shape)])


def take(x: Value, axis: int, index: np.ndarray) -> Value:
    """np.take(x, index, axis) for a constant index in range."""
    rows = P.gather(P.move_axis(x, axis, 0), [index])
    new, old = range(index.ndim), range(index.ndim, len(rows.shape))
    return P.transpose(rows, [*old[:axis], *new, *old[axis:]])


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    """Whether NumPy would broadcast an array of `shape` to `target`."""
    sizes = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(own in (1, wanted) for own, wanted in sizes)
