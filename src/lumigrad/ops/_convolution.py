"""Convolutions, their gradients, and im2col."""

import math

from .. import _primitives as P
from .._core import Shape, Value
from .._core.errors import ArgumentError, ShapeError
from .._core.typing import Array, ArrayLike, Operand, Scalar, ShapeLike
from .._numpy_api import wrap
from .._primitives.convolution import Sliding, convolution, convolution_input, convolution_weight
from ._arithmetic import broadcast_along, ignore_float_errors, is_constant, scaled
from ._geometry import (
    PaddingLike,
    PerAxis,
    ints_per_axis,
    is_same,
    read_padding,
    read_sliding,
    read_window,
    spans,
    spatial_lengths,
)
from ._operands import as_floating, as_int, as_real, as_scalar, as_tuple, expect_shape
from ._results import as_result, check_out


def _kernel_window(what: str, x: Shape, w: Shape, stride: PerAxis, dilation: PerAxis) -> P.Window:
    if len(w) < 3 or len(x) != len(w):
        raise ShapeError(
            f"{what}: expected an input (N, C, *spatial) and a weight with two channel axes and a "
            f"kernel axis for each spatial one, got {x} and {w}. Add any missing batch or channel "
            "axis."
        )
    return read_window(what, len(spatial_lengths(what, x)), w[2:], stride, dilation)


def _check_groups(what: str, groups: int, **channels: int) -> None:
    for side, count in channels.items():
        if count % groups:
            raise ShapeError(f"{what}: {groups} groups do not divide the {count} {side} channels.")


def _check_channels(what: str, x: Shape, w: Shape, groups: int, expected: int) -> None:
    if x[1] != expected:
        raise ShapeError(
            f"{what}: a weight of shape {w} with groups={groups} needs {expected} input channels "
            f"on axis 1, got an input of shape {x}."
        )


def _geometry(
    what: str,
    x: Shape,
    w: Shape,
    stride: PerAxis,
    padding: PaddingLike,
    dilation: PerAxis,
    groups: int,
) -> tuple[Sliding, int]:
    window = _kernel_window(what, x, w, stride, dilation)
    groups = as_int(what, "groups", groups)
    _check_groups(what, groups, input=x[1], output=w[0])
    _check_channels(what, x, w, groups, w[1] * groups)
    return read_sliding(what, x[2:], window, padding), groups


def _flipped(w: Value, flip: bool) -> Value:
    return P.flip(w, range(2, len(w.shape))) if flip else w


def _add_bias(what: str, y: Value, bias: Value | None) -> Value:
    expect_shape(what, "bias", bias, y.shape[1:2])
    return y if bias is None else P.add(y, broadcast_along(bias, y.shape, [1]))


@ignore_float_errors
def conv(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: PerAxis = 1,
    padding: PaddingLike = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    flip: bool = False,
    out: Array | None = None,
) -> Array:
    """Slide a kernel over the spatial axes. This is cross-correlation, as in PyTorch.

    Args:
        x: The input, of shape (N, in, *spatial).
        w: The weight, of shape `(out, in / groups, *kernel)`.
        bias: A number for each output channel, or None.
        stride: The distance between windows: one number for all spatial axes, or a tuple with one
            for each.
        padding: The zeros that are added at both ends of the spatial axes: a number, a tuple with a
            number or a `(before, after)` pair for each spatial axis, "valid" for none, or "same"
            for output lengths of `ceil(length / stride)`.
        dilation: The distance between the elements of a window, in the form of `stride`.
        groups: The number of groups into which input and output channels are cut. Each output group
            sees only its own input group.
        flip: Reverse the kernel, as a convolution in mathematics does.
        out: An array to write the result into, which is then returned.

    Returns:
        An array of shape (N, out, *new_spatial). Each new length is `(padded_length - dilation *
        (kernel - 1) - 1) // stride + 1`.

    Example:
        >>> print(ops.conv(np.array([[[1.0, 3.0, 2.0, 6.0]]]), np.array([[[-1.0, 1.0]]])))
        [[[ 2. -1.  4.]]]
    """
    what = "conv"
    x, w, bias = as_floating(what, x, w, optional=[bias])
    geometry = _geometry(what, x.shape, w.shape, stride, padding, dilation, groups)
    return as_result(what, _add_bias(what, convolution(x, _flipped(w, flip), *geometry), bias), out)


@ignore_float_errors
def depthwise_conv(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: PerAxis = 1,
    padding: PaddingLike = 0,
    dilation: PerAxis = 1,
    flip: bool = False,
    out: Array | None = None,
) -> Array:
    """Convolve each channel on its own: `conv` with one group a channel.

    Args:
        x: The input, of shape (N, in, *spatial).
        w: The weight, of shape `(in * multiplier, 1, *kernel)`.
        bias: A number for each output channel, or None.
        stride: The distance between windows: one number for all spatial axes, or a tuple with one
            for each.
        padding: The zeros that are added at both ends of the spatial axes: a number, a tuple with a
            number or a `(before, after)` pair for each spatial axis, "valid" for none, or "same"
            for output lengths of `ceil(length / stride)`.
        dilation: The distance between the elements of a window, in the form of `stride`.
        flip: Reverse the kernel, as a convolution in mathematics does.
        out: An array to write the result into, which is then returned.

    Returns:
        An array of shape `(N, in * multiplier, *new_spatial)`.

    Example:
        >>> ops.depthwise_conv(np.ones((1, 3, 8, 8)), np.ones((6, 1, 3, 3))).shape
        (1, 6, 6, 6)
    """
    what = "depthwise_conv"
    x, w, bias = as_floating(what, x, w, optional=[bias])
    spatial_lengths(what, x.shape)
    geometry = _geometry(what, x.shape, w.shape, stride, padding, dilation, x.shape[1])
    return as_result(what, _add_bias(what, convolution(x, _flipped(w, flip), *geometry), bias), out)


def _transposed_sliding(
    what: str, counts: Shape, window: P.Window, padding: PaddingLike, output_padding: PerAxis
) -> Sliding:
    """The geometry of the forward convolution whose output has the spatial shape `counts`."""
    extras = ints_per_axis(what, "output_padding", output_padding, len(counts), 0)
    limits = tuple(map(max, window.stride, window.dilation))
    if any(extra >= limit for extra, limit in zip(extras, limits, strict=True)):
        raise ArgumentError(
            f"{what}: output_padding must be smaller than the stride or the dilation, {limits}, "
            f"got {extras}."
        )
    lengths = tuple(count * stride for count, stride in zip(counts, window.stride, strict=True))
    pairs = read_padding(what, padding, lengths, window)
    if not is_same(padding):
        axes = zip(lengths, window.stride, spans(window), pairs, strict=True)
        lengths = tuple(length - stride + span - sum(pair) for length, stride, span, pair in axes)
    lengths = tuple(map(sum, zip(lengths, extras, strict=True)))
    if min(lengths) < 1:
        raise ShapeError(
            f"{what}: padding {pairs} leaves an output of spatial shape {lengths}. Use less."
        )
    return Sliding(lengths, window, pairs)


@ignore_float_errors
def conv_transpose(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: PerAxis = 1,
    padding: PaddingLike = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    out: Array | None = None,
) -> Array:
    """The transpose of `conv`: each input element adds a copy of the kernel to the result.

    Args:
        x: The input, of shape (N, in, *spatial).
        w: The weight, of shape `(in, out / groups, *kernel)`.
        bias: A number for each output channel, or None.
        stride: The distance between the copies: one number for all spatial axes, or a tuple with
            one for each.
        padding: What is cropped from both ends of the result's spatial axes: a number, or a tuple
            with a number or a `(before, after)` pair for each. "same" makes each length
            `length * stride`.
        output_padding: What is added at the end of each of the result's spatial axes. It must be
            less than the stride or the dilation.
        dilation: The distance between the elements of a window, in the form of `stride`.
        groups: The number of groups into which input and output channels are cut. Each output group
            sees only its own input group.
        out: An array to write the result into, which is then returned.

    Returns:
        An array of shape (N, out, *new_spatial). Before `padding` and `output_padding`, each new
        length is `(length - 1) * stride + dilation * (kernel - 1) + 1`.

    Example:
        >>> print(ops.conv_transpose(np.array([[[1.0, 2.0]]]), np.ones((1, 1, 2)), stride=2))
        [[[1. 1. 2. 2.]]]
    """
    what = "conv_transpose"
    x, w, bias = as_floating(what, x, w, optional=[bias])
    window = _kernel_window(what, x.shape, w.shape, stride, dilation)
    groups = as_int(what, "groups", groups)
    _check_groups(what, groups, input=x.shape[1])
    _check_channels(what, x.shape, w.shape, groups, w.shape[0])
    sliding = _transposed_sliding(what, x.shape[2:], window, padding, output_padding)
    # An output_padding of a stride or more makes room for windows that the input does not have.
    missing_windows = [
        (0, fit - given) for fit, given in zip(sliding.counts, x.shape[2:], strict=True)
    ]
    y = convolution_input(w, P.pad(x, [(0, 0), (0, 0), *missing_windows]), sliding, groups)
    return as_result(what, _add_bias(what, y, bias), out)


def _read_shape(what: str, name: str, shape: Operand) -> Shape:
    return tuple(as_int(what, name, size, 0) for size in as_tuple(shape))


def _accumulated(what: str, result: Value, out: Array | None, alpha: Scalar, beta: Scalar) -> Array:
    result, beta = scaled(result, as_scalar(what, "alpha", alpha)), as_scalar(what, "beta", beta)
    if out is None or is_constant(beta, 0):
        return as_result(what, result, out)
    check_out(what, out, result.shape, result.dtype)
    result, old = as_floating(what, wrap(result), out)
    # As in BLAS, beta=0 overwrites whatever was there.
    overwritten = P.bitwise_and(
        P.broadcast_to(P.equal(beta, 0), old.shape), P.invert(P.is_finite(old))
    )
    return as_result(what, P.add(result, scaled(P.select(overwritten, 0, old), beta)), out)


@ignore_float_errors
def conv_grad_input(
    dy: ArrayLike,
    w: ArrayLike,
    input_shape: ShapeLike,
    *,
    stride: PerAxis = 1,
    padding: PaddingLike = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    flip: bool = False,
    out: Array | None = None,
    alpha: Scalar = 1,
    beta: Scalar = 0,
) -> Array:
    """The gradient of `conv` by its input.

    Args:
        dy: The gradient by the convolution's result, of shape (N, out, *new_spatial).
        w: The weight, of shape `(out, in / groups, *kernel)`.
        input_shape: The shape of the convolution's input, (N, in, *spatial).
        stride: As in the call of `conv`.
        padding: As in the call of `conv`.
        dilation: As in the call of `conv`.
        groups: As in the call of `conv`.
        flip: As in the call of `conv`.
        out: An array to update, as `out = alpha * gradient + beta * out`, and return.
        alpha: The factor of the gradient.
        beta: The factor of what `out` holds. With 0 that is overwritten, even if it is NaN.

    Returns:
        An array of `input_shape`.

    Example:
        >>> print(ops.conv_grad_input(np.ones((1, 1, 2)), np.array([[[1.0, 2.0]]]), (1, 1, 3)))
        [[[1. 3. 2.]]]
    """
    what = "conv_grad_input"
    dy, w = as_floating(what, dy, w)
    shape = _read_shape(what, "input_shape", input_shape)
    sliding, groups = _geometry(what, shape, w.shape, stride, padding, dilation, groups)
    expect_shape(what, "dy", dy, (shape[0], w.shape[0], *sliding.counts))
    gradient = convolution_input(_flipped(w, flip), dy, sliding, groups)
    return _accumulated(what, gradient, out, alpha, beta)


@ignore_float_errors
def conv_grad_weight(
    x: ArrayLike,
    dy: ArrayLike,
    weight_shape: ShapeLike,
    *,
    stride: PerAxis = 1,
    padding: PaddingLike = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    flip: bool = False,
    out: Array | None = None,
    alpha: Scalar = 1,
    beta: Scalar = 0,
) -> Array:
    """The gradient of `conv` by its weight.

    Args:
        x: The input, of shape (N, in, *spatial).
        dy: The gradient by the convolution's result, of shape (N, out, *new_spatial).
        weight_shape: The shape of the convolution's weight, `(out, in / groups, *kernel)`.
        stride: As in the call of `conv`.
        padding: As in the call of `conv`.
        dilation: As in the call of `conv`.
        groups: As in the call of `conv`.
        flip: As in the call of `conv`.
        out: An array to update, as `out = alpha * gradient + beta * out`, and return.
        alpha: The factor of the gradient.
        beta: The factor of what `out` holds. With 0 that is overwritten, even if it is NaN.

    Returns:
        An array of `weight_shape`.

    Example:
        >>> x = np.array([[[1.0, 2.0, 3.0]]])
        >>> print(ops.conv_grad_weight(x, np.ones((1, 1, 2)), (1, 1, 2)))
        [[[3. 5.]]]
    """
    what = "conv_grad_weight"
    x, dy = as_floating(what, x, dy)
    shape = _read_shape(what, "weight_shape", weight_shape)
    sliding, groups = _geometry(what, x.shape, shape, stride, padding, dilation, groups)
    expect_shape(what, "dy", dy, (x.shape[0], shape[0], *sliding.counts))
    gradient = _flipped(convolution_weight(x, dy, sliding, groups), flip)
    return _accumulated(what, gradient, out, alpha, beta)


def _swap_trailing(x: Value, rank: int) -> Value:
    """(N, C, *first, *second) -> (N, C, *second, *first)"""
    return P.transpose(x, [0, 1, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank)])


@ignore_float_errors
def unfold(
    x: ArrayLike,
    window: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: PaddingLike = 0,
    dilation: PerAxis = 1,
    out: Array | None = None,
) -> Array:
    """Copy each sliding window into a column, which is also called im2col.

    Args:
        x: The input, of shape (N, C, *spatial).
        window: The size of a window: one number for all spatial axes, or a tuple with one for each.
        stride: The distance between windows: one number for all spatial axes, or a tuple with one
            for each.
        padding: The zeros that are added at both ends of the spatial axes: a number, a tuple with a
            number or a `(before, after)` pair for each spatial axis, "valid" for none, or "same"
            for output lengths of `ceil(length / stride)`.
        dilation: The distance between the elements of a window, in the form of `stride`.
        out: An array to write the result into, which is then returned.

    Returns:
        An array of shape `(N, C * prod(window), windows)`.

    Example:
        >>> print(ops.unfold(np.array([[[1.0, 3.0, 2.0, 6.0]]]), 2)[0])
        [[1. 3. 2.]
         [3. 2. 6.]]
    """
    what = "unfold"
    x = as_real(what, x)
    lengths = spatial_lengths(what, x.shape)
    kernel = read_window(what, len(lengths), window, stride, dilation)
    sliding = read_sliding(what, lengths, kernel, padding)
    shape = (x.shape[0], x.shape[1] * math.prod(kernel.size), math.prod(sliding.counts))
    return as_result(what, P.reshape(_swap_trailing(sliding.windows(x), len(lengths)), shape), out)


@ignore_float_errors
def fold(
    x: ArrayLike,
    size: PerAxis,
    window: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: PaddingLike = 0,
    dilation: PerAxis = 1,
    out: Array | None = None,
) -> Array:
    """The transpose of `unfold`: put columns back as windows, and add where they overlap.

    Args:
        x: The columns, of shape `(N, C * prod(window), windows)`.
        size: The output's spatial shape: one number for all spatial axes, or a tuple with one for
            each.
        window: The size of a window: one number for all spatial axes, or a tuple with one for each.
        stride: As in the call of `unfold`.
        padding: As in the call of `unfold`.
        dilation: As in the call of `unfold`.
        out: An array to write the result into, which is then returned.

    Returns:
        An array of shape (N, C, *size).

    Example:
        >>> print(ops.fold(np.ones((1, 2, 3)), size=4, window=2))
        [[[1. 2. 2. 1.]]]
    """
    what = "fold"
    x = as_real(what, x)
    rank = max(len(as_tuple(size)), len(as_tuple(window)), 1)
    kernel = read_window(what, rank, window, stride, dilation)
    sliding = read_sliding(what, ints_per_axis(what, "size", size, rank), kernel, padding)
    area, count = math.prod(kernel.size), math.prod(sliding.counts)
    if len(x.shape) != 3 or x.shape[1] % area or x.shape[2] != count:
        raise ShapeError(
            f"{what}: expected an input of shape (N, C * {area}, {count}), got {x.shape}."
        )
    columns = P.reshape(x, (x.shape[0], x.shape[1] // area, *kernel.size, *sliding.counts))
    return as_result(what, sliding.overlaid(_swap_trailing(columns, rank)), out)
