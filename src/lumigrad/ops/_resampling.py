"""Changing the spatial size of images."""

import math
from collections.abc import Sequence

import numpy as np

from .. import _primitives as P
from .._core import Shape, Value, concrete
from .._core.errors import ArgumentError, ShapeError
from .._core.typing import Array, ArrayLike, Operand
from ._arithmetic import broadcast_along, ignore_float_errors, take
from ._geometry import PerAxis, ints_per_axis, per_axis, spatial_lengths
from ._operands import as_floating, as_int, as_real, as_scalar
from ._results import as_result


def _lengths_and_steps(lengths: Shape, scale: Operand, size: Operand) -> list[tuple[int, float]]:
    """For each axis, its new length, and the spacing of the new samples in units of the old."""
    what, rank = "upsample", len(lengths)
    if (scale is None) == (size is None):
        raise ArgumentError(f"{what}: expected either scale or size, got {scale=} and {size=}.")
    if scale is None:
        sizes = ints_per_axis(what, "size", size, rank)
        return [(new, old / new) for old, new in zip(lengths, sizes, strict=True)]
    scales = [
        float(concrete(as_scalar(what, "scale", item), f"{what}'s scale"))
        for item in per_axis(what, "scale", scale, rank)
    ]
    pairs = list(zip(lengths, scales, strict=True))
    if not all(1 <= old * factor < math.inf for old, factor in pairs):
        raise ArgumentError(
            f"{what}: expected a finite scale that leaves at least one element of each length in "
            f"{lengths}, got {scale}."
        )
    return [(math.floor(old * factor), 1 / factor) for old, factor in pairs]


def _nearest(x: Value, axis: int, new: int, step: float) -> Value:
    old = x.shape[axis]
    # PyTorch rounds in float32, which decides where a sample on a boundary falls.
    index = (np.arange(new, dtype=np.float32) * np.float32(step)).astype(np.int64).clip(0, old - 1)
    if new % old or not np.array_equal(index, np.arange(new) // (new // old)):
        return take(x, axis, index)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    repeated = P.broadcast(x, (*before, old, new // old, *after), [axis + 1])
    return P.reshape(repeated, (*before, new, *after))


def _linear(x: Value, axis: int, new: int, step: float, align_corners: bool) -> Value:
    last = x.shape[axis] - 1
    if align_corners:
        coordinates = np.linspace(0, last, new)
    else:
        coordinates = ((np.arange(new) + 0.5) * step - 0.5).clip(0, last)
    below, above = np.floor(coordinates).astype(np.int64), np.ceil(coordinates).astype(np.int64)

    def part(index: np.ndarray, share: np.ndarray) -> Value:
        samples = take(x, axis, index)
        return P.multiply(samples, broadcast_along(share.astype(x.dtype), samples.shape, [axis]))

    # A sample that falls exactly on an old one uses the weights 0.5 and 0.5. With 1 and 0, an
    # infinite value would give 0 * inf = NaN.
    share = np.where(below == above, 0.5, coordinates - below)
    return P.add(part(below, 1 - share), part(above, share))


@ignore_float_errors
def upsample(
    x: ArrayLike,
    scale: float | Sequence[float] | None = None,
    *,
    size: PerAxis | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
    out: Array | None = None,
) -> Array:
    """Resize the spatial axes by a factor, or to a size.

    Args:
        x: The input, of shape (N, C, *spatial).
        scale: The factor for the lengths, which are rounded down: one number for all spatial axes,
            or a tuple with one for each.
        size: The new spatial shape, in the same form. Give either this or `scale`.
        mode: "nearest" or "linear".
        align_corners: With "linear", keep the centres of the corner elements in place. Otherwise
            their outer edges are kept.
        out: An array to write the result into, which is then returned.

    Returns:
        An array of shape (N, C, *new_spatial).

    Example:
        >>> print(ops.upsample(np.array([[[0.0, 4.0]]]), 2, mode="linear"))
        [[[0. 1. 3. 4.]]]
    """
    what = "upsample"
    if mode not in ("nearest", "linear", "bilinear", "trilinear"):
        raise ArgumentError(f'{what}: expected "nearest" or "linear" for mode, got {mode!r}.')
    if mode == "nearest" and align_corners:
        raise ArgumentError(f'{what}: align_corners needs mode="linear".')
    x = as_real(what, x) if mode == "nearest" else as_floating(what, x)[0]
    targets = _lengths_and_steps(spatial_lengths(what, x.shape), scale, size)
    for axis, (new, step) in reversed(list(enumerate(targets, 2))):
        if new == x.shape[axis]:
            continue
        if mode == "nearest":
            x = _nearest(x, axis, new, step)
        else:
            x = _linear(x, axis, new, step, align_corners)
    return as_result(what, x, out)


def _interleaving(rank: int) -> list[int]:
    """The order that takes (N, C, *factors, *spatial) to (N, C, spatial, factor, ...)."""
    return [0, 1, *[axis for k in range(2, 2 + rank) for axis in (k + rank, k)]]


@ignore_float_errors
def pixel_shuffle(x: ArrayLike, factor: int, *, out: Array | None = None) -> Array:
    """Move channels into the spatial axes, of which there may be any number.

    Args:
        x: The input. For images its shape is `(N, C * r * r, H, W)`.
        factor: The number `r` of times by which each spatial axis grows.
        out: An array to write the result into, which is then returned.

    Returns:
        For images, an array of shape `(N, C, H * r, W * r)`.

    Example:
        >>> ops.pixel_shuffle(np.ones((1, 12, 8, 8)), 2).shape
        (1, 3, 16, 16)
    """
    what = "pixel_shuffle"
    x, factor = as_real(what, x), as_int(what, "factor", factor)
    lengths = spatial_lengths(what, x.shape)
    rank = len(lengths)
    channels, rest = divmod(x.shape[1], factor**rank)
    if rest:
        raise ShapeError(
            f"{what}: factor {factor} needs a multiple of {factor**rank} channels, got an input of "
            f"shape {x.shape}."
        )
    apart = P.reshape(x, (x.shape[0], channels, *(factor,) * rank, *lengths))
    shape = (x.shape[0], channels, *[length * factor for length in lengths])
    return as_result(what, P.reshape(P.transpose(apart, _interleaving(rank)), shape), out)


@ignore_float_errors
def pixel_unshuffle(x: ArrayLike, factor: int, *, out: Array | None = None) -> Array:
    """Move blocks of the spatial axes into the channels: the inverse of `pixel_shuffle`.

    Args:
        x: The input. For images its shape is `(N, C, H * r, W * r)`.
        factor: The number `r` of times by which each spatial axis shrinks.
        out: An array to write the result into, which is then returned.

    Returns:
        For images, an array of shape `(N, C * r * r, H, W)`.

    Example:
        >>> ops.pixel_unshuffle(np.ones((1, 3, 16, 16)), 2).shape
        (1, 12, 8, 8)
    """
    what = "pixel_unshuffle"
    x, factor = as_real(what, x), as_int(what, "factor", factor)
    if any(length % factor for length in spatial_lengths(what, x.shape)):
        raise ShapeError(f"{what}: factor {factor} does not divide the spatial axes of {x.shape}.")
    lengths = [length // factor for length in x.shape[2:]]
    apart = P.reshape(x, (*x.shape[:2], *[n for length in lengths for n in (length, factor)]))
    moved = P.transpose(apart, P.inverse_order(_interleaving(len(lengths))))
    shape = (x.shape[0], x.shape[1] * factor ** len(lengths), *lengths)
    return as_result(what, P.reshape(moved, shape), out)
