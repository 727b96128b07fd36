"""The linear filters and the resampling of `scipy.ndimage`."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import scipy.ndimage
from numpy.lib.stride_tricks import sliding_window_view

from ..._core import Value
from ..._core.errors import ShapeError
from ..._core.substituted import SUBSTITUTED
from ..._core.typing import Operand
from ..._numpy_api import as_array
from ..._numpy_api.convert import real_value
from .arguments import require_choice, stored, unsupported

__all__ = SUBSTITUTED["scipy.ndimage"]

_PADDINGS: dict[str, Any] = {
    **dict.fromkeys(["constant", "grid-constant"], "constant"),
    **dict.fromkeys(["reflect", "grid-mirror"], "symmetric"),
    **dict.fromkeys(["wrap", "grid-wrap"], "wrap"),
    "nearest": "edge",
    "mirror": "reflect",
}


def _per_axis(option: Operand, count: int) -> list[Value]:
    return np.broadcast_to(np.array(real_value(option, "a filter's size"), object), count).tolist()


def _finished(result: Value, output: Value) -> Value:
    if output is None or isinstance(output, np.ndarray) or hasattr(output, "__array_ufunc__"):
        return stored(result, output)
    return result.astype(output)


def correlate(
    input: Value,
    weights: Value,
    output: Value = None,
    mode: str = "reflect",
    cval: Value = 0.0,
    origin: Operand = 0,
) -> Value:
    require_choice("scipy.ndimage", "mode", mode, _PADDINGS)
    x, weights = as_array(input), as_array(weights)
    if x.dtype.kind not in "fc" or weights.dtype.kind == "c":
        raise unsupported("scipy.ndimage", "an image of integers, or complex weights,")
    if weights.ndim != x.ndim:
        raise ShapeError(f"scipy.ndimage: weights {weights.shape} do not fit the input {x.shape}.")
    before = [n // 2 + at for n, at in zip(weights.shape, _per_axis(origin, x.ndim), strict=True)]
    margins = [(first, n - 1 - first) for first, n in zip(before, weights.shape, strict=True)]
    filling = {"constant_values": cval} if _PADDINGS[mode] == "constant" else {}
    windows = sliding_window_view(np.pad(x, margins, _PADDINGS[mode], **filling), weights.shape)
    return _finished(np.tensordot(windows, weights, x.ndim).astype(x.dtype), output)


def convolve(
    input: Value,
    weights: Value,
    output: Value = None,
    mode: str = "reflect",
    cval: Value = 0.0,
    origin: Operand = 0,
) -> Value:
    weights = as_array(weights)
    shifts = zip(_per_axis(origin, weights.ndim), weights.shape, strict=True)
    origin = [n % 2 - 1 - at for at, n in shifts]
    return correlate(input, np.flip(weights), output, mode, cval, origin)


def _along_one_axis(whole: Callable[..., Value]) -> Callable[..., Value]:
    def rule(
        input: Value,
        weights: Value,
        axis: int = -1,
        output: Value = None,
        mode: str = "reflect",
        cval: Value = 0.0,
        origin: int = 0,
    ) -> Value:
        x = as_array(input)
        shape, origins = [1] * x.ndim, [0] * x.ndim
        shape[axis], origins[axis] = -1, origin
        return whole(x, as_array(weights).reshape(shape), output, mode, cval, origins)

    return rule


correlate1d, convolve1d = _along_one_axis(correlate), _along_one_axis(convolve)


def laplace(
    input: Value, output: Value = None, mode: Operand = "reflect", cval: Value = 0.0
) -> Value:
    x = as_array(input)
    modes = enumerate(_per_axis(mode, x.ndim))
    return _finished(sum(correlate1d(x, [1, -2, 1], at, None, m, cval) for at, m in modes), output)


def _edge_filter(smoothing: list[int]) -> Callable[..., Value]:
    def rule(
        input: Value,
        axis: int = -1,
        output: Value = None,
        mode: Operand = "reflect",
        cval: Value = 0.0,
    ) -> Value:
        x = as_array(input)
        modes = _per_axis(mode, x.ndim)
        x = correlate1d(x, [-1, 0, 1], axis, None, modes[axis], cval)
        for at in np.delete(np.arange(x.ndim), axis):
            x = correlate1d(x, smoothing, at, None, modes[at], cval)
        return _finished(x, output)

    return rule


sobel, prewitt = _edge_filter([1, 2, 1]), _edge_filter([1, 1, 1])


def gaussian_filter1d(
    input: Value,
    sigma: Value,
    axis: int = -1,
    order: int = 0,
    output: Value = None,
    mode: str = "reflect",
    cval: Value = 0.0,
    truncate: float = 4.0,
    *,
    radius: Operand = None,
) -> Value:
    radius = int(truncate * sigma + 0.5) if radius is None else int(radius)
    if order:  # SciPy's weights are its response to one point
        impulse = np.eye(2 * radius + 1)[radius]
        width = real_value(sigma, "sigma in a derivative of a Gaussian")
        options = {"order": order, "mode": "constant", "radius": radius}
        weights = scipy.ndimage.gaussian_filter1d(impulse, width, **options)
    else:
        weights = np.exp(-0.5 * (np.arange(-radius, radius + 1.0) / sigma) ** 2)
        weights = weights / weights.sum()
    return convolve1d(input, weights, axis, output, mode, cval)


def gaussian_filter(
    input: Value,
    sigma: Value,
    order: Operand = 0,
    output: Value = None,
    mode: Operand = "reflect",
    cval: Value = 0.0,
    truncate: float = 4.0,
    *,
    radius: Operand = None,
) -> Value:
    x = as_array(input).copy()
    widths = np.broadcast_to(as_array(sigma), x.ndim)
    orders, modes, radii = (_per_axis(option, x.ndim) for option in (order, mode, radius))
    for at, width in enumerate(widths):
        if width > 1e-15:
            options = {"mode": modes[at], "cval": cval, "truncate": truncate, "radius": radii[at]}
            x = gaussian_filter1d(x, width, at, orders[at], **options)
    return _finished(x, output)


def uniform_filter(
    input: Value,
    size: Operand = 3,
    output: Value = None,
    mode: Operand = "reflect",
    cval: Value = 0.0,
) -> Value:
    x = as_array(input)
    for at, (n, m) in enumerate(zip(_per_axis(size, x.ndim), _per_axis(mode, x.ndim), strict=True)):
        x = correlate1d(x, np.full(max(n, 1), 1 / max(n, 1)), at, None, m, cval)
    return _finished(x, output)


def map_coordinates(
    input: Value,
    coordinates: Value,
    output: Value = None,
    order: int = 3,
    mode: str = "constant",
    cval: Value = 0.0,
    prefilter: bool = True,
) -> Value:
    x, points = as_array(input), as_array(coordinates)
    if order != 1 or mode not in ("constant", "nearest", "grid-wrap") or x.dtype.kind not in "fc":
        case = f"order={order}, mode={mode!r} and an image of {x.dtype}"
        raise unsupported("scipy.ndimage.map_coordinates", case)
    if points.ndim < 2 or len(points) != x.ndim:
        raise ShapeError(f"map_coordinates: coordinates {points.shape} do not fit {x.shape}.")
    sizes = np.reshape(x.shape, (-1,) + (1,) * (points.ndim - 1))
    below = np.floor(points)
    result: Value = 0
    for corner in product((0, 1), repeat=x.ndim):
        steps = np.reshape(corner, sizes.shape)
        index = below.astype(np.int64) + steps
        index = index % sizes if mode == "grid-wrap" else np.clip(index, 0, sizes - 1)
        weights = np.where(steps, points - below, 1 - (points - below))
        result = result + np.prod(weights, axis=0) * x[tuple(index)]
    if mode == "constant":
        result = np.where(np.all((points >= 0) & (points <= sizes - 1), axis=0), result, cval)
    return _finished(result.astype(x.dtype), output)
