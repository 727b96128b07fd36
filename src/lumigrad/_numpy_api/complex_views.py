"""Writable views that show complex numbers as real ones, or the reverse."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .. import _primitives as P
from .._core import Value, complex_dtype, real_dtype
from .._core.errors import ArgumentError
from .storage import View


@dataclass(frozen=True)
class _Part:
    """`z.real` or `z.imag`."""

    dtype: np.dtype
    imaginary: bool

    def read(self, parent: Value) -> Value:
        return P.imag(parent) if self.imaginary else P.real(parent)

    def write(self, parent: Value, value: Value) -> Value:
        parts = (P.real(parent), value) if self.imaginary else (value, P.imag(parent))
        return P.make_complex(*parts)


def _other_reading(x: Value) -> Value:
    """Complex numbers as their parts in turn along the last axis, or the reverse."""
    *leading, size = x.shape
    last = len(leading)
    if x.dtype.kind == "c":
        return P.reshape(P.stack([P.real(x), P.imag(x)], last + 1), (*leading, 2 * size))
    return P.make_complex(*[P.take_range(x, last, start, size, 2) for start in (0, 1)])


@dataclass(frozen=True)
class _Interleaved:
    """`z.view(float)` or `x.view(complex)`."""

    dtype: np.dtype

    def read(self, parent: Value) -> Value:
        return _other_reading(parent)

    def write(self, parent: Value, value: Value) -> Value:
        return _other_reading(value)


def part_view(view: View, imaginary: bool) -> View:
    strides = tuple([2 * stride for stride in view.strides])
    part = view.derived(_Part(real_dtype(view.dtype), imaginary), view.shape, strides)
    return part._replace(offset=2 * view.offset + imaginary)


def interleaved_view(view: View, dtype: np.dtype) -> View | None:
    """`view` as `dtype`, if one of the two dtypes is that of the other's parts."""
    narrow, wide = sorted((view.dtype, dtype), key=lambda own: own.itemsize)
    if narrow not in (np.float32, np.float64) or wide != complex_dtype(narrow):
        return None
    shape, strides, splits = view.shape, view.strides, dtype == narrow
    if not shape or (shape[-1] > 1 and strides[-1] != 1) or (not splits and shape[-1] % 2):
        raise ArgumentError(
            f"view: to show {view.dtype} as {dtype}, the last axis must be contiguous and hold "
            f"whole numbers of both, got the shape {shape}. View a copy in C order."
        )

    def recounted(elements: int) -> int:
        return 2 * elements if splits else elements // 2

    shape, strides = (*shape[:-1], recounted(shape[-1])), (*map(recounted, strides[:-1]), 1)
    return view.derived(_Interleaved(dtype), shape, strides)._replace(offset=recounted(view.offset))
