"""np.fft. Its functions for frequencies take no array, and are plain arithmetic as they are."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from .. import _primitives as P
from .._core import Value, complex_dtype, real_dtype
from .._core.errors import ArgumentError, ArgumentTypeError
from .._primitives.fourier import OPPOSITE_NORM, half_spectrum_size
from .axes import integers, one_axis
from .convert import as_array, unwrap, wrap_array
from .dispatch import implements

Lengths = Sequence[SupportsIndex | None] | None
Axes = Sequence[int] | None


def _resized(x: Value, axis: int, size: int) -> Value:
    """Cut to `size` along `axis`, or padded with zeros."""
    if x.shape[axis] >= size:
        return P.take_range(x, axis, 0, size)
    return P.pad(x, [(0, size - own if i == axis else 0) for i, own in enumerate(x.shape)])


def _checked_norm(norm: str | None) -> str:
    if norm is not None and norm not in OPPOSITE_NORM:
        raise ArgumentError(f"np.fft: norm must be 'backward', 'ortho' or 'forward', got {norm!r}.")
    return norm or "backward"


def _along_axis(transform: str, x: Value, n: SupportsIndex | None, axis: int, norm: str) -> Value:
    axis = one_axis(axis, len(x.shape))
    natural = 2 * (x.shape[axis] - 1) if transform == "irfft" else x.shape[axis]
    length = natural if n is None else operator.index(n)
    if length < 1:
        raise ArgumentError(f"np.fft.{transform}: needs at least one data point, got {length}.")
    if transform == "rfft" and x.dtype.kind == "c":
        raise ArgumentTypeError(f"np.fft.rfft: expected real numbers, got {x.dtype}. Use fft.")
    dtype = complex_dtype(np.result_type(x.dtype, 1.0))
    x = P.cast(x, real_dtype(dtype) if transform == "rfft" else dtype)
    size = half_spectrum_size(length) if transform == "irfft" else length
    return P.fft(transform, _resized(x, axis, size), axis, length, norm)


def _one_dimensional(transform: str) -> Callable[..., object]:
    def rule(
        a: ArrayLike, n: SupportsIndex | None = None, axis: int = -1, norm: str | None = None
    ) -> object:
        return wrap_array(_along_axis(transform, unwrap(a), n, axis, _checked_norm(norm)))

    return rule


@implements(np.fft.hfft)
def _hfft(
    a: ArrayLike, n: SupportsIndex | None = None, axis: int = -1, norm: str | None = None
) -> object:
    norm = OPPOSITE_NORM[_checked_norm(norm)]
    return wrap_array(_along_axis("irfft", P.conjugate(unwrap(a)), n, axis, norm))


@implements(np.fft.ihfft)
def _ihfft(
    a: ArrayLike, n: SupportsIndex | None = None, axis: int = -1, norm: str | None = None
) -> object:
    norm = OPPOSITE_NORM[_checked_norm(norm)]
    return wrap_array(P.conjugate(_along_axis("rfft", unwrap(a), n, axis, norm)))


def _many_dimensional(transform: str, default_axes: Axes) -> Callable[..., object]:
    """The last of the axes gets `transform`, and the others its complex form."""

    def rule(
        a: ArrayLike, s: Lengths = None, axes: Axes = default_axes, norm: str | None = None
    ) -> object:
        x, norm = unwrap(a), _checked_norm(norm)
        axes = range(-len(x.shape if s is None else s), 0) if axes is None else integers(axes)
        lengths = [None] * len(axes) if s is None else list(s)
        if len(lengths) != len(axes):
            raise ArgumentError(f"np.fft: s has {len(lengths)} entries, but axes has {len(axes)}.")
        if not axes and "r" in transform:
            raise ArgumentError(f"np.fft.{transform}n: expected at least one axis.")
        steps = []
        for position, (length, axis) in enumerate(zip(lengths, axes, strict=True)):
            own = transform if position == len(axes) - 1 else transform.replace("r", "")
            if length == -1 or (s is None and own != "irfft"):
                length = x.shape[one_axis(axis, len(x.shape))]
            steps.append((own, length, axis))
        for own, length, axis in steps if transform == "irfft" else reversed(steps):
            x = _along_axis(own, x, length, axis, norm)
        return wrap_array(x)

    return rule


def _shift(direction: int) -> Callable[..., object]:
    def rule(x: ArrayLike, axes: int | Axes = None) -> object:
        array = as_array(x)
        chosen = range(array.ndim) if axes is None else integers(axes)
        shifts = [direction * (array.shape[one_axis(axis, array.ndim)] // 2) for axis in chosen]
        return np.roll(array, shifts, tuple(chosen))

    return rule


for _name in ("fft", "ifft", "rfft", "irfft"):
    implements(getattr(np.fft, _name))(_one_dimensional(_name))
    implements(getattr(np.fft, f"{_name}2"))(_many_dimensional(_name, (-2, -1)))
    implements(getattr(np.fft, f"{_name}n"))(_many_dimensional(_name, None))
implements(np.fft.fftshift)(_shift(1))
implements(np.fft.ifftshift)(_shift(-1))
