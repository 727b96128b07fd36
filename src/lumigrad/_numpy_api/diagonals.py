"""Diagonals and triangles of matrices."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .. import _primitives as P
from .._core import Value
from .._core.errors import ShapeError
from .._core.typing import Array, ArrayLike, DTypeLike
from .axes import integers
from .convert import as_array, unwrap, view_of, wrap, wrap_view
from .dispatch import implements
from .storage import View


@dataclass(frozen=True)
class _Diagonal:
    def read(self, parent: Value) -> Value:
        *stack, rows, columns = parent.shape
        flat = P.reshape(parent, (*stack, rows * columns))
        return P.take_range(flat, len(stack), 0, min(rows, columns) * (columns + 1), columns + 1)

    def write(self, parent: Value, value: Value) -> Value:
        *stack, rows, columns = parent.shape
        places = range(0, min(rows, columns) * (columns + 1), columns + 1)
        flat = P.reshape(parent, (*stack, rows * columns))
        return P.reshape(P.update_region(flat, value, (*map(range, stack), places)), parent.shape)


def diagonal_view(view: View) -> View:
    """The writable view of the diagonal of the last two axes."""
    shape = (*view.shape[:-2], min(view.shape[-2:]))
    return view.derived(_Diagonal(), shape, (*view.strides[:-2], sum(view.strides[-2:])))


def _matrices(a: ArrayLike) -> Array:
    array = as_array(a)
    if array.ndim < 2:
        raise ShapeError(f"expected a matrix or a stack of them, got shape {array.shape}.")
    return array


@implements(np.diagonal)
def _diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    (offset,), array = integers(offset), np.moveaxis(_matrices(a), (axis1, axis2), (-2, -1))
    view = view_of(array[..., max(-offset, 0) :, max(offset, 0) :])
    return wrap_view(diagonal_view(view)._replace(writeable=False))


@implements(np.trace)
def _trace(
    a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
) -> Array:
    return _diagonal(a, offset, axis1, axis2).sum(-1, dtype)


implements(np.linalg.diagonal)(lambda x, *, offset=0: _diagonal(x, offset, -2, -1))
implements(np.linalg.trace)(lambda x, *, offset=0, dtype=None: _trace(x, offset, -2, -1, dtype))


@implements(np.diagflat)
def _diagflat(v: ArrayLike, k: int = 0) -> Array:
    entries, (k,) = as_array(v).ravel(), integers(k)
    size = len(entries) + abs(k)
    start = k if k >= 0 else -k * size
    places = range(start, start + len(entries) * (size + 1), size + 1)
    return wrap(P.reshape(P.assemble((size * size,), [(places,)], [unwrap(entries)]), (size, size)))


@implements(np.diag)
def _diag(v: ArrayLike, k: int = 0) -> Array:
    if np.ndim(v) not in (1, 2):
        raise ShapeError(f"np.diag: expected a vector or a matrix, got shape {np.shape(v)}.")
    return _diagflat(v, k) if np.ndim(v) == 1 else _diagonal(v, k)


def _triangle(function: Callable[..., np.ndarray]) -> None:
    def rule(m: ArrayLike, k: int = 0) -> Array:
        array = as_array(m)
        kept = function(np.ones(array.shape[-2:], bool), *integers(k))
        return np.where(kept, array, np.zeros((), array.dtype))

    implements(function)(rule)


_triangle(np.tril)
_triangle(np.triu)


@implements(np.fill_diagonal)
def _fill_diagonal(a: Array, val: ArrayLike, wrap: bool = False) -> None:
    marks = np.zeros(a.shape, bool)
    np.fill_diagonal(marks, True, wrap)
    places = np.nonzero(marks)
    a[places] = np.resize(as_array(val), len(places[0]))
