"""Reading images between their pixels: `grid_sample`, and rotation by it."""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import _primitives as P
from .._core import INT64, Value
from .._core.errors import ArgumentError, ShapeError
from .._core.typing import Array, ArrayLike
from .._numpy_api import unwrap, wrap_array
from ._arithmetic import ignore_float_errors
from ._formulas import clipped
from ._operands import as_floating, as_real

_MODES = ("bilinear", "nearest", "bicubic")
_PADDING_MODES = ("zeros", "border", "reflection")
_CUBIC_SLOPE = -0.75  # of Keys' kernel at a distance of one pixel, as in PyTorch
_REACH = 3  # No mode reads a pixel from further away than this.


class _Tap(NamedTuple):
    """One of the pixels, along one axis, from which each sample is interpolated."""

    index: Value
    inside: Value
    weight: Value


@ignore_float_errors
def grid_sample(
    x: ArrayLike,
    grid: ArrayLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = False,
) -> Array:
    """Read images at given points, between their pixels too.

    Other numbers of spatial axes than two work alike.

    Args:
        x: The images, of shape (N, C, H, W).
        grid: The points, of shape (N, H_out, W_out, 2). A point lists its coordinates from the last
            axis to the first, so `(x, y)`. They run from -1 to 1 between the image's outer edges.
        mode: "bilinear", "nearest" or "bicubic".
        padding_mode: What lies outside the image: "zeros", "border" or "reflection".
        align_corners: Put -1 and 1 at the centres of the outer pixels instead.

    Returns:
        An array of shape (N, C, H_out, W_out).

    Example:
        >>> image, centre = np.array([[[[1.0, 2.0], [3.0, 4.0]]]]), np.zeros((1, 1, 1, 2))
        >>> ops.grid_sample(image, centre).item()
        2.5
    """
    what = "grid_sample"
    x, grid = map(wrap_array, as_floating(what, x, grid))
    rank = x.ndim - 2
    if rank < 1 or grid.ndim != x.ndim or (len(grid), grid.shape[-1]) != (len(x), rank):
        raise ShapeError(
            f"{what}: expected images (N, C, *spatial) and a grid (N, *out, len(spatial)) with as "
            f"many axes, got {x.shape} and {grid.shape}."
        )
    positions = [
        (grid[..., rank - 1 - axis] + 1) * ((size - 1) / 2)
        if align_corners
        else ((grid[..., rank - 1 - axis] + 1) * size - 1) / 2
        for axis, size in enumerate(x.shape[2:])
    ]
    return _sampled(what, x, positions, mode, padding_mode, bool(align_corners))


@ignore_float_errors
def rotate(
    x: ArrayLike,
    angle: ArrayLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    *,
    center: ArrayLike | None = None,
) -> Array:
    """Turn images anticlockwise.

    Args:
        x: The images, of shape (N, C, H, W).
        angle: The angle in radians: one number, or one for each image.
        mode: "bilinear", "nearest" or "bicubic".
        padding_mode: What lies outside the image: "zeros", "border" or "reflection".
        center: The `(row, column)` that stays in place. By default, the middle.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.rotate([[[[1.0, 2.0], [3.0, 4.0]]]], np.pi / 2, "nearest")[0, 0].tolist()
        [[2.0, 4.0], [1.0, 3.0]]
    """
    what = "rotate"
    x, angle = wrap_array(*as_floating(what, x)), wrap_array(*as_floating(f"{what}: angle", angle))
    if x.ndim != 4 or angle.shape not in ((), (1,), x.shape[:1]):
        raise ShapeError(
            f"{what}: expected images (N, C, H, W) and one angle or N of them, got the shapes "
            f"{x.shape} and {angle.shape}."
        )
    height, width = x.shape[2:]
    middle = ((height - 1) / 2, (width - 1) / 2) if center is None else center
    middle = wrap_array(P.cast(as_real(f"{what}: center", middle), x.dtype))
    if middle.shape != (2,):
        raise ShapeError(f"{what}: expected a center (row, column), got the shape {middle.shape}.")
    cosine, sine = (f(angle).astype(x.dtype).reshape(angle.size, 1, 1) for f in (np.cos, np.sin))
    down = np.arange(height, dtype=x.dtype)[:, None] - middle[0]
    right = np.arange(width, dtype=x.dtype) - middle[1]
    positions = [middle[0] + cosine * down + sine * right, middle[1] + cosine * right - sine * down]
    return _sampled(what, x, positions, mode, padding_mode, False)


def _sampled(
    what: str, x: Value, positions: Sequence[Value], mode: str, padding: str, align_corners: bool
) -> Value:
    """`x` at `positions`, one array `(N or 1, *out)` for each spatial axis, counted in pixels."""
    for name, given, known in (("mode", mode, _MODES), ("padding_mode", padding, _PADDING_MODES)):
        if given not in known:
            raise ArgumentError(f"{what}: {name} must be one of {known}, got {given!r}.")
    if 0 in x.shape[2:]:
        raise ShapeError(f"{what}: the images have no pixels to read: their shape is {x.shape}.")
    shape = (len(x), *positions[0].shape[1:])
    images = np.broadcast_to(np.arange(len(x)).reshape(len(x), *[1] * (len(shape) - 1)), shape)
    pixels = unwrap(np.moveaxis(x, 1, -1))
    axes = zip(positions, x.shape[2:], strict=True)
    terms = []
    for taps in itertools.product(*[_taps(*axis, mode, padding, align_corners) for axis in axes]):
        indices, insides, weights = zip(*taps, strict=True)
        read = P.gather(pixels, [images, *[P.broadcast_to(unwrap(i), shape) for i in indices]])
        inside = functools.reduce(operator.and_, insides)[..., None]
        weight = functools.reduce(operator.mul, weights)[..., None]
        terms.append(np.where(inside, wrap_array(read), 0) * weight)
    return np.moveaxis(functools.reduce(operator.add, terms), -1, 1).copy()


def _taps(position: Value, size: int, mode: str, padding: str, align_corners: bool) -> list[_Tap]:
    if mode != "bicubic" or padding == "zeros":
        position = _apply_padding(position, size, padding, align_corners)
    first = np.rint(position) if mode == "nearest" else np.floor(position)
    fraction = position - first
    if mode == "nearest":
        weights = {0: 1 + 0 * fraction}  # A coordinate that is NaN gives NaN.
    elif mode == "bilinear":
        weights = {0: 1 - fraction, 1: fraction}
    else:
        weights = {-1: _cubic_far(1 + fraction), 0: _cubic_near(fraction)}
        weights |= {1: _cubic_near(1 - fraction), 2: _cubic_far(2 - fraction)}
    taps = []
    for offset, weight in weights.items():
        pixel = first + offset
        if mode == "bicubic":  # Here the padding applies to each tap, not to the sample point.
            pixel = _apply_padding(pixel, size, padding, align_corners)
        inside = (pixel >= 0) & (pixel < size)
        taps.append(_Tap(np.where(inside, pixel, 0).astype(INT64), inside, weight))
    return taps


def _apply_padding(position: Value, size: int, padding: str, align_corners: bool) -> Value:
    """A position that reads the same value, and is in the image unless the padding is zeros."""
    if padding == "zeros":
        return wrap_array(clipped(unwrap(position), -_REACH, size - 1 + _REACH))
    edge, width = (0.0, size - 1) if align_corners else (-0.5, size)
    if padding == "reflection" and width:
        phase = np.mod(np.abs(position - edge), 2 * width)
        position = edge + np.where(phase < width, phase, 2 * width - phase)
    return wrap_array(clipped(unwrap(position), 0, size - 1))


def _cubic_near(distance: Value) -> Value:
    return ((_CUBIC_SLOPE + 2) * distance - (_CUBIC_SLOPE + 3)) * distance * distance + 1


def _cubic_far(distance: Value) -> Value:
    return _CUBIC_SLOPE * (((distance - 5) * distance + 8) * distance - 4)
