"""np.linalg's norms of vectors and matrices."""

from __future__ import annotations

import math

import numpy as np

from .. import _primitives as P
from .._core import FLOAT64
from .._core.errors import ArgumentError, ShapeError
from .._core.typing import Array, ArrayLike, Axis, Function
from .axes import kept_shape, many_axes
from .convert import as_array, unwrap, wrap
from .dispatch import implements


def squares(x: np.ndarray) -> np.ndarray:
    """The squares of the magnitudes."""
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def _vector_norm(x: Array, order: float | str | None, axes: tuple[int, ...]) -> Array:
    if order is None or order == 2:
        return wrap(P.root_of_squares(unwrap(squares(x).sum(axes))))
    if isinstance(order, str):
        raise ArgumentError(f"np.linalg.norm: the order {order!r} is not one for vectors.")
    x = abs(x) if x.dtype.kind == "c" else x
    if order == 0:
        return (x != 0).sum(axes, x.dtype)
    if order == 1:
        return abs(x).sum(axes)
    if abs(order) == math.inf:
        return abs(x).max(axes, initial=0) if order > 0 else abs(x).min(axes)
    # A zero is kept away from the powers, whose slope there may be infinite.
    terms = np.where(x == 0, 0 if order > 0 else math.inf, np.where(x == 0, 1, abs(x)) ** order)
    total = terms.astype(x.dtype).sum(axes)
    root = np.where(total == 0, 1, total) ** (1 / order)
    return np.where(total == 0, 0 if order > 0 else math.inf, root).astype(x.dtype)


def _matrix_norm(x: Array, order: float | str | None, axes: tuple[int, ...]) -> Array:
    if order is None or order in ("fro", "f"):
        return _vector_norm(x, 2, axes)
    x = np.moveaxis(x, axes, (-2, -1))
    if order == "nuc":
        return np.linalg.svdvals(x).sum(-1)
    if order not in (1, -1, 2, -2, math.inf, -math.inf):
        raise ArgumentError(f"np.linalg.norm: the order {order!r} is not one for matrices.")
    sizes = np.linalg.svdvals(x) if abs(order) == 2 else abs(x).sum(-2 if abs(order) == 1 else -1)
    return sizes.max(-1, initial=0) if order > 0 else sizes.min(-1)


def _normed(
    measure: Function,
    x: ArrayLike,
    order: float | str | None,
    axes: tuple[int, ...],
    keepdims: bool,
) -> Array:
    x = as_array(x)
    result = unwrap(measure(x if x.dtype.kind in "fc" else x.astype(FLOAT64), order, axes))
    return wrap(P.reshape(result, kept_shape(x.shape, axes)) if keepdims else result)


@implements(np.linalg.norm)
def _norm(
    x: ArrayLike, ord: float | str | None = None, axis: Axis = None, keepdims: bool = False
) -> Array:
    axes = many_axes(axis, np.ndim(x))
    if len(axes) == 1 or (ord is None and axis is None):
        return _normed(_vector_norm, x, ord, axes, keepdims)
    if len(axes) != 2:
        raise ShapeError(f"np.linalg.norm: expected one axis or two, got {axes} of {np.shape(x)}.")
    return _normed(_matrix_norm, x, ord, axes, keepdims)


@implements(np.linalg.vector_norm)
def _any_vector_norm(
    x: ArrayLike, *, axis: Axis = None, keepdims: bool = False, ord: float | str | None = 2
) -> Array:
    return _normed(_vector_norm, x, ord, many_axes(axis, np.ndim(x)), keepdims)


implements(np.linalg.matrix_norm)(
    lambda x, *, keepdims=False, ord="fro": _norm(x, ord, (-2, -1), keepdims)
)
