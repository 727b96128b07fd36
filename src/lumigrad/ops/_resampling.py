"""Changing the spatial size of images."""

import math
from typing import Any

import numpy as np

from .. import _primitives as P
from .._core import Shape, Value, concrete
from .._core.errors import ArgumentError, ShapeError
from ._geometry import each_axis, per_axis, spatial_lengths, taken
from ._operands import floating, quiet, real, scalar, spread_along, whole_number
from ._results import deliver


def _targets(lengths: Shape, scale: Any, size: Any) -> list[tuple[int, float]]:
    """For each axis, its new length, and the distance between new samples in old ones."""
    what, rank = "upsample", len(lengths)
    if (scale is None) == (size is None):
        raise ArgumentError(f"{what}: expected either scale or size, got {scale=} and {size=}.")
    if scale is None:
        sizes = per_axis(what, "size", size, rank)
        return [(new, old / new) for old, new in zip(lengths, sizes, strict=True)]
    scales = [
        float(concrete(scalar(what, "scale", item), f"{what}'s scale"))
        for item in each_axis(what, "scale", scale, rank)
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
        return taken(x, axis, index)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    repeated = P.broadcast(x, (*before, old, new // old, *after), [axis + 1])
    return P.reshape(repeated, (*before, new, *after))


def _linear(x: Value, axis: int, new: int, step: float, align_corners: bool) -> Value:
    last = x.shape[axis] - 1
    if align_corners:
        places = np.linspace(0, last, new)
    else:
        places = ((np.arange(new) + 0.5) * step - 0.5).clip(0, last)
    below, above = np.floor(places).astype(np.int64), np.ceil(places).astype(np.int64)

    def part(index: np.ndarray, share: np.ndarray) -> Value:
        samples = taken(x, axis, index)
        return P.multiply(samples, spread_along(share.astype(x.dtype), samples.shape, [axis]))

    # A sample that falls on an old one takes half of it twice, so that no infinity meets a zero.
    share = np.where(below == above, 0.5, places - below)
    return P.add(part(below, 1 - share), part(above, share))


@quiet
def upsample(
    x: Any,
    scale: Any = None,
    *,
    size: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    out: Any = None,
) -> Any:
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
    x = real(what, x) if mode == "nearest" else floating(what, x)[0]
    targets = _targets(spatial_lengths(what, x.shape), scale, size)
    for axis, (new, step) in reversed(list(enumerate(targets, 2))):
        if new == x.shape[axis]:
            continue
        if mode == "nearest":
            x = _nearest(x, axis, new, step)
        else:
            x = _linear(x, axis, new, step, align_corners)
    return deliver(what, x, out)


def _interleaving(rank: int) -> list[int]:
    """The order that takes (N, C, *factors, *spatial) to (N, C, spatial, factor, ...)."""
    return [0, 1, *[axis for k in range(2, 2 + rank) for axis in (k + rank, k)]]


@quiet
def pixel_shuffle(x: Any, factor: int, *, out: Any = None) -> Any:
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
    x, factor = real(what, x), whole_number(what, "factor", factor)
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
    return deliver(what, P.reshape(P.transpose(apart, _interleaving(rank)), shape), out)


@quiet
def pixel_unshuffle(x: Any, factor: int, *, out: Any = None) -> Any:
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
    x, factor = real(what, x), whole_number(what, "factor", factor)
    if any(length % factor for length in spatial_lengths(what, x.shape)):
        raise ShapeError(f"{what}: factor {factor} does not divide the spatial axes of {x.shape}.")
    lengths = [length // factor for length in x.shape[2:]]
    apart = P.reshape(x, (*x.shape[:2], *[n for length in lengths for n in (length, factor)]))
    moved = P.transpose(apart, P.inverse_order(_interleaving(len(lengths))))
    shape = (x.shape[0], x.shape[1] * factor ** len(lengths), *lengths)
    return deliver(what, P.reshape(moved, shape), out)
