"""Max, mean and Lp pooling: over sliding windows, adaptive ones, or whole images."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from .. import _primitives as P
from .._core import Shape, Tracer, Value
from .._core.typing import Array, ArrayLike, Operand, Scalar
from .._primitives import pooling
from .._primitives.convolution import Sliding
from ._arithmetic import broadcast_along, ignore_float_errors, is_constant, take
from ._geometry import (
    PaddingLike,
    PerAxis,
    checked_sliding,
    per_axis,
    read_padding,
    read_window,
    spans,
    spatial_lengths,
)
from ._operands import as_floating, as_int, as_positive, as_real
from ._results import as_result


def _sliding(
    what: str,
    x: Value,
    window: PerAxis,
    stride: PerAxis | None,
    padding: PaddingLike = 0,
    dilation: PerAxis = 1,
) -> Sliding:
    lengths = spatial_lengths(what, x.shape)
    kernel = read_window(what, len(lengths), window, window if stride is None else stride, dilation)
    return Sliding(lengths, kernel, read_padding(what, padding, lengths, kernel))


def _with_ceil_mode(sliding: Sliding) -> Sliding:
    """With room for a last, partial window on each axis, unless it would start in the padding."""
    padding = []
    axes = zip(sliding.lengths, sliding.window.stride, spans(sliding.window), strict=True)
    for (length, stride, span), (before, after) in zip(axes, sliding.padding, strict=True):
        last_start = -((span - before - length - after) // stride) * stride
        if 0 <= last_start < before + length:
            after = last_start + span - before - length
        padding.append((before, after))
    return sliding._replace(padding=tuple(padding))


def _sum_pool(x: Value, sliding: Sliding) -> Value:
    return P.reduce_sum(sliding.windows(x), pooling.window_axes(x, sliding))


def _divide_by_size(window_sum: Value, counts: list[np.ndarray]) -> Value:
    """`total` over each window's size, which is a product of one count for each spatial axis."""
    sizes = np.maximum(functools.reduce(np.multiply.outer, counts), 1)
    if sizes.min() == sizes.max():
        return P.divide(window_sum, int(sizes.flat[0]))
    return P.divide(window_sum, P.broadcast_like(sizes, window_sum))


def _lp_norm(
    what: str,
    x: Value,
    p: Scalar,
    window_sum: Callable[..., Value],
    window_max: Callable[..., Value],
) -> Value:
    """sum(x ** p) ** (1 / p), from functions that give each window's sum and maximum."""
    p = as_positive(what, "p", p)
    if is_constant(p, math.inf):
        return window_max(P.absolute(x))
    if is_constant(p, 2):
        return _zero_at_zero(P.sqrt, window_sum(P.square(x)))
    infinite = P.equal(p, math.inf)
    finite = P.select(infinite, 1, p)
    # Below p = 1 the slope at 0 is infinite.
    steep = P.bitwise_and(P.equal(x, 0), P.broadcast_to(P.less(finite, 1), x.shape))
    powers = window_sum(
        P.select(steep, 0, P.power(P.select(steep, 1, x), P.broadcast_like(finite, x)))
    )
    norms = _zero_at_zero(
        lambda base: P.power(base, P.broadcast_like(P.divide(1, finite), base)), powers
    )
    if not isinstance(p, Tracer):
        return norms
    return P.select(P.broadcast_to(infinite, norms.shape), window_max(P.absolute(x)), norms)


def _zero_at_zero(function: Callable[[Value], Value], x: Value) -> Value:
    """function(x), with value and slope 0 at 0."""
    zero = P.equal(x, 0)
    return P.select(zero, 0, function(P.select(zero, 1, x)))


@ignore_float_errors
def max_pool(
    x: ArrayLike,
    window: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: PaddingLike = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    out: Array | None = None,
) -> Array:
    """Take the maximum of each window. The gradient goes to a window's first maximum.

    Args:
        x: The input, of shape (N, C, *spatial).
        window: The size of a window: one number for all spatial axes, or a tuple with one for each.
        stride: The distance between windows, in the same form. By default, the window's size.
        padding: What is added at both ends of the spatial axes: a number, a tuple with a number or
            a `(before, after)` pair for each spatial axis, "valid" for none, or "same" for output
            lengths of `ceil(length / stride)`.
        dilation: The distance between the elements of a window, in the form of `stride`.
        ceil_mode: Keep a last, partial window.
        out: An array to write the result into, which is then returned.

    Returns:
        An array of shape (N, C, *pooled), with an element for each window.

    Example:
        >>> print(ops.max_pool(np.array([[[1.0, 3.0, 2.0, 6.0]]]), 2))
        [[[3. 6.]]]
    """
    what = "max_pool"
    x = as_real(what, x)
    sliding = _sliding(what, x, window, stride, padding, dilation)
    sliding = checked_sliding(what, _with_ceil_mode(sliding) if ceil_mode else sliding)
    return as_result(what, pooling.max_pool(x, sliding), out)


@ignore_float_errors
def mean_pool(
    x: ArrayLike,
    window: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: PaddingLike = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    out: Array | None = None,
) -> Array:
    """Take the mean of each window.

    Args:
        x: The input, of shape (N, C, *spatial).
        window: The size of a window: one number for all spatial axes, or a tuple with one for each.
        stride: The distance between windows, in the same form. By default, the window's size.
        padding: What is added at both ends of the spatial axes: a number, a tuple with a number or
            a `(before, after)` pair for each spatial axis, "valid" for none, or "same" for output
            lengths of `ceil(length / stride)`.
        ceil_mode: Keep a last, partial window.
        count_include_pad: Count padding as zeros. Otherwise the mean is over the input's elements
            alone.
        out: An array to write the result into, which is then returned.

    Returns:
        An array of shape (N, C, *pooled), with an element for each window.

    Example:
        >>> print(ops.mean_pool(np.array([[[1.0, 3.0, 2.0, 6.0]]]), 2))
        [[[2. 4.]]]
    """
    what = "mean_pool"
    (x,) = as_floating(what, x)
    given = _sliding(what, x, window, stride, padding)
    sliding = checked_sliding(what, _with_ceil_mode(given) if ceil_mode else given)
    counts = []
    for axis, (before, after) in enumerate(given.padding):
        starts = np.arange(sliding.counts[axis]) * sliding.window.stride[axis] - before
        length = given.lengths[axis]
        counted = (-before, length + after) if count_include_pad else (0, length)
        counts.append((starts + sliding.window.size[axis]).clip(*counted) - starts.clip(*counted))
    return as_result(what, _divide_by_size(_sum_pool(x, sliding), counts), out)


@ignore_float_errors
def lp_pool(
    x: ArrayLike,
    p: Scalar,
    window: PerAxis,
    *,
    stride: PerAxis | None = None,
    out: Array | None = None,
) -> Array:
    """Take `sum(x ** p) ** (1 / p)` over each window, with gradient 0 where the sum is 0.

    As in PyTorch no absolute value is taken, except that an infinite `p` gives the largest one.

    Args:
        x: The input, of shape (N, C, *spatial).
        p: The exponent, above 0.
        window: The size of a window: one number for all spatial axes, or a tuple with one for each.
        stride: The distance between windows, in the same form. By default, the window's size.
        out: An array to write the result into, which is then returned.

    Returns:
        An array of shape (N, C, *pooled), with an element for each window.

    Example:
        >>> print(ops.lp_pool(np.array([[[3.0, 4.0]]]), 2, window=2))
        [[[5.]]]
    """
    what = "lp_pool"
    (x,) = as_floating(what, x)
    sliding = checked_sliding(what, _sliding(what, x, window, stride))
    window_sum = functools.partial(_sum_pool, sliding=sliding)
    window_max = functools.partial(pooling.max_pool, sliding=sliding)
    return as_result(what, _lp_norm(what, x, p, window_sum, window_max), out)


def _tiling(lengths: Shape, size: Shape) -> Sliding:
    rank = len(lengths)
    return Sliding(lengths, P.Window(size, size, (1,) * rank), ((0, 0),) * rank)


class _AdaptiveWindows:
    """Windows that divide each spatial axis as evenly as they can. Neighbours may overlap."""

    def __init__(self, what: str, x: Value, size: Operand) -> None:
        lengths = spatial_lengths(what, x.shape)
        self.bounds = []
        for length, count in zip(lengths, per_axis(what, "size", size, len(lengths)), strict=True):
            count = length if count is None else as_int(what, "size", count)
            edges = np.arange(count + 1) * length
            self.bounds.append((edges[:-1] // count, -(-edges[1:] // count)))
        self.counts = [stops - starts for starts, stops in self.bounds]
        widths = tuple(int(counts.max()) for counts in self.counts)
        even = tuple(w * len(c) for w, c in zip(widths, self.counts, strict=True)) == lengths
        self.tiling = _tiling(lengths, widths) if even else None

    def window_max(self, x: Value) -> Value:
        if self.tiling:
            return pooling.max_pool(x, self.tiling)

        def first_maximum(windows: Value, _: np.ndarray) -> Value:
            width = windows.shape[-1:]
            return P.reshape(pooling.max_pool(windows, _tiling(width, width)), windows.shape[:-1])

        return self._axis_by_axis(x, first_maximum)

    def window_sum(self, x: Value) -> Value:
        if self.tiling:
            return _sum_pool(x, self.tiling)
        return self._axis_by_axis(
            x, lambda windows, inside: P.reduce_sum(P.select(inside, windows, 0), [len(x.shape)])
        )

    def _axis_by_axis(self, x: Value, reduce: Callable[[Value, Value], Value]) -> Value:
        # The last axis goes first, so that the first maximum is the first in C order.
        for axis, (starts, stops) in reversed(list(enumerate(self.bounds, 2))):
            index = starts[:, None] + np.arange((stops - starts).max())
            # A short window repeats its last element.
            clamped = np.minimum(index, stops[:, None] - 1)
            windows = P.move_axis(take(x, axis, clamped), axis + 1, -1)
            inside = broadcast_along(index < stops[:, None], windows.shape, [axis, len(x.shape)])
            x = reduce(windows, inside)
        return x


def _adaptive_max(what: str, x: Operand, size: Operand) -> Value:
    x = as_real(what, x)
    return _AdaptiveWindows(what, x, size).window_max(x)


def _adaptive_mean(what: str, x: Operand, size: Operand) -> Value:
    (x,) = as_floating(what, x)
    windows = _AdaptiveWindows(what, x, size)
    return _divide_by_size(windows.window_sum(x), windows.counts)


def _adaptive_norm(what: str, x: Operand, p: Scalar, size: Operand) -> Value:
    (x,) = as_floating(what, x)
    windows = _AdaptiveWindows(what, x, size)
    return _lp_norm(what, x, p, windows.window_sum, windows.window_max)


@ignore_float_errors
def adaptive_max_pool(
    x: ArrayLike, size: int | Sequence[int | None], *, out: Array | None = None
) -> Array:
    """Take the maximum of the windows that give an output of `size`.

    The windows divide each axis as evenly as they can, and neighbours may overlap.

    Args:
        x: The input, of shape (N, C, *spatial).
        size: The output's spatial shape: one number for all spatial axes, or a tuple with one for
            each. None keeps an axis's length.
        out: An array to write the result into, which is then returned.

    Returns:
        An array of shape (N, C, *size).

    Example:
        >>> ops.adaptive_max_pool(np.ones((1, 3, 8, 8)), (3, None)).shape
        (1, 3, 3, 8)
    """
    return as_result("adaptive_max_pool", _adaptive_max("adaptive_max_pool", x, size), out)


@ignore_float_errors
def adaptive_mean_pool(
    x: ArrayLike, size: int | Sequence[int | None], *, out: Array | None = None
) -> Array:
    """Take the mean of the windows that give an output of `size`.

    The windows divide each axis as evenly as they can, and neighbours may overlap.

    Args:
        x: The input, of shape (N, C, *spatial).
        size: The output's spatial shape: one number for all spatial axes, or a tuple with one for
            each. None keeps an axis's length.
        out: An array to write the result into, which is then returned.

    Returns:
        An array of shape (N, C, *size).

    Example:
        >>> print(ops.adaptive_mean_pool(np.array([[[1.0, 3.0, 7.0]]]), 2))
        [[[2. 5.]]]
    """
    return as_result("adaptive_mean_pool", _adaptive_mean("adaptive_mean_pool", x, size), out)


@ignore_float_errors
def adaptive_lp_pool(
    x: ArrayLike, p: Scalar, size: int | Sequence[int | None], *, out: Array | None = None
) -> Array:
    """Take `sum(x ** p) ** (1 / p)` over the windows that give an output of `size`.

    The windows divide each axis as evenly as they can, and neighbours may overlap.

    Args:
        x: The input, of shape (N, C, *spatial).
        p: The exponent, above 0. Infinity gives the largest absolute value.
        size: The output's spatial shape: one number for all spatial axes, or a tuple with one for
            each. None keeps an axis's length.
        out: An array to write the result into, which is then returned.

    Returns:
        An array of shape (N, C, *size).

    Example:
        >>> ops.adaptive_lp_pool(np.ones((1, 3, 8, 8)), 2, size=3).shape
        (1, 3, 3, 3)
    """
    return as_result("adaptive_lp_pool", _adaptive_norm("adaptive_lp_pool", x, p, size), out)


def _global_result(what: str, y: Value, keepdims: bool, out: Array | None) -> Array:
    return as_result(what, y if keepdims else P.reshape(y, y.shape[:2]), out)


@ignore_float_errors
def global_max_pool(x: ArrayLike, *, keepdims: bool = True, out: Array | None = None) -> Array:
    """Take the maximum of each channel.

    Args:
        x: The input, of shape (N, C, *spatial).
        keepdims: Keep the spatial axes, with length 1.
        out: An array to write the result into, which is then returned.

    Returns:
        An array of shape (N, C, 1, ...), or without `keepdims`, (N, C).

    Example:
        >>> print(ops.global_max_pool(np.array([[[1.0, 3.0, 2.0, 6.0]]]), keepdims=False))
        [[6.]]
    """
    what = "global_max_pool"
    return _global_result(what, _adaptive_max(what, x, 1), keepdims, out)


@ignore_float_errors
def global_mean_pool(x: ArrayLike, *, keepdims: bool = True, out: Array | None = None) -> Array:
    """Take the mean of each channel.

    Args:
        x: The input, of shape (N, C, *spatial).
        keepdims: Keep the spatial axes, with length 1.
        out: An array to write the result into, which is then returned.

    Returns:
        An array of shape (N, C, 1, ...), or without `keepdims`, (N, C).

    Example:
        >>> print(ops.global_mean_pool(np.array([[[1.0, 3.0, 2.0, 6.0]]]), keepdims=False))
        [[3.]]
    """
    what = "global_mean_pool"
    return _global_result(what, _adaptive_mean(what, x, 1), keepdims, out)


@ignore_float_errors
def global_lp_pool(
    x: ArrayLike, p: Scalar, *, keepdims: bool = True, out: Array | None = None
) -> Array:
    """Take `sum(x ** p) ** (1 / p)` over each whole channel, as `lp_pool` does over a window.

    Args:
        x: The input, of shape (N, C, *spatial).
        p: The exponent, above 0. Infinity gives the largest absolute value.
        keepdims: Keep the spatial axes, with length 1.
        out: An array to write the result into, which is then returned.

    Returns:
        An array of shape (N, C, 1, ...), or without `keepdims`, (N, C).

    Example:
        >>> print(ops.global_lp_pool(np.array([[[3.0, 4.0]]]), 2))
        [[[5.]]]
    """
    what = "global_lp_pool"
    return _global_result(what, _adaptive_norm(what, x, p, 1), keepdims, out)
