"""Batch, instance, group, layer and RMS normalisation."""

import math
from collections.abc import Sequence
from typing import NamedTuple, overload

import numpy as np

from .. import _primitives as P
from .._core import Shape, Tracer, Value, device_of
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._core.typing import Array, ArrayLike, Operand, Scalar, ShapeLike, Tree
from .._numpy_api import wrap
from .._primitives.standardizing import standardize
from ._arithmetic import broadcast_along, ignore_float_errors, mean, scaled
from ._operands import as_floating, as_fraction, as_int, as_non_negative, as_tuple, expect_shape
from ._results import as_results


class _Moments(NamedTuple):
    centered: Value
    mean: Value
    variance: Value


def _moments(x: Value, axes: Sequence[int]) -> _Moments:
    """Two passes. The second also sums the deviations, which removes the first's rounding error.

    The first pass is only a shift, so it needs no derivative, and the backward pass has one round
    of sums instead of two.
    """
    estimate = mean(P.stop_gradient(x), axes)
    deviation = P.subtract(x, P.broadcast(estimate, x.shape, axes))
    error = mean(deviation, axes)
    variance = P.subtract(mean(P.square(deviation), axes), P.square(error))
    centered = P.subtract(deviation, P.broadcast(error, x.shape, axes))
    return _Moments(centered, P.add(estimate, error), P.select(P.less(variance, 0), 0, variance))


def _inverse_deviation(what: str, variance: Value, eps: Scalar) -> Value:
    return P.divide(
        1, P.sqrt(P.add(variance, P.broadcast_like(as_non_negative(what, "eps", eps), variance)))
    )


def _divide_by_deviation(
    what: str, x: Value, variance: Value, axes: Sequence[int], eps: Scalar
) -> Value:
    return P.multiply(x, P.broadcast(_inverse_deviation(what, variance, eps), x.shape, axes))


def _standardized(what: str, x: Value, axes: Sequence[int], eps: Scalar) -> Value:
    centered, _, variance = _moments(x, axes)
    return _divide_by_deviation(what, centered, variance, axes, eps)


def _affine(what: str, x: Value, weight: Value, bias: Value, axes: Sequence[int]) -> Value:
    for name, value, combine in (("weight", weight, P.multiply), ("bias", bias, P.add)):
        if value is not None:
            expect_shape(what, name, value, tuple(x.shape[axis] for axis in axes))
            x = combine(x, broadcast_along(value, x.shape, axes))
    return x


def _channels(what: str, x: Value) -> int:
    if len(x.shape) < 2:
        raise ShapeError(
            f"{what}: expected an input of shape (N, C, ...), got {x.shape}. Add the batch axis."
        )
    return x.shape[1]


def _running_statistics(
    what: str, x: Value, means: Operand, variances: Operand, training: bool
) -> list[Value]:
    """The running statistics in their own dtype, or two Nones if training goes without."""
    channels = _channels(what, x)
    if training and means is None and variances is None:
        return [None, None]
    if means is None or variances is None:
        raise ArgumentError(
            f"{what}: expected both running_mean and running_var, got None. They can be left out "
            "only together, with training=True."
        )
    statistics = as_floating(what, means) + as_floating(what, variances)
    for name, value in zip(("running_mean", "running_var"), statistics, strict=True):
        expect_shape(what, name, value, (channels,))
    return statistics


def _bessel_correction(what: str, x: Value, axes: Sequence[int]) -> float:
    count = math.prod(x.shape[axis] for axis in axes)
    if count < 2 or x.shape[0] == 0:
        raise ShapeError(
            f"{what}: training needs more than one value a channel, got an input of shape "
            f"{x.shape}. Use a larger input, or test mode."
        )
    return count / (count - 1)


def _update_running(
    what: str, running: list[Value], latest: list[Value], momentum: Scalar
) -> list[Value]:
    share = as_fraction(what, "momentum", momentum)
    return [
        P.add(scaled(old, P.subtract(1, share)), scaled(P.cast(new, old.dtype), share))
        for old, new in zip(running, latest, strict=True)
    ]


def _scale_channels(
    what: str,
    centered: Value,
    variance: Value,
    weight: Value | None,
    bias: Value | None,
    eps: Scalar,
) -> Value:
    # The weight is folded into the per-channel scale, which saves a product over the whole input.
    scale = _affine(what, _inverse_deviation(what, variance, eps), weight, None, [0])
    return _affine(what, centered, scale, bias, [1])


def _normalize_by_batch(
    what: str, x: Value, axes: Shape, weight: Value | None, bias: Value | None, eps: Scalar
) -> list[Value]:
    """The result, and the batch's means and variances."""
    # A device has one kernel for this, which takes a fixed `eps`.
    if device_of(x) is None or isinstance(fixed := as_non_negative(what, "eps", eps), Tracer):
        centered, means, variances = _moments(x, axes)
        return [_scale_channels(what, centered, variances, weight, bias, eps), means, variances]
    y, *moments = standardize(P.reshape(x, (*x.shape[:2], math.prod(x.shape[2:]))), float(fixed))
    return [_affine(what, P.reshape(y, x.shape), weight, bias, [1]), *moments]


def _normalize_by_running(
    what: str, x: Value, running: list[Value], weight: Value | None, bias: Value | None, eps: Scalar
) -> Value:
    means, variances = (P.cast(value, x.dtype) for value in running)
    centered = P.subtract(x, broadcast_along(means, x.shape, [1]))
    return _scale_channels(what, centered, variances, weight, bias, eps)


@ignore_float_errors
def batch_norm(
    x: ArrayLike,
    weight: ArrayLike | None,
    bias: ArrayLike | None,
    running_mean: ArrayLike | None,
    running_var: ArrayLike | None,
    *,
    training: bool,
    momentum: Scalar = 0.1,
    eps: Scalar = 1e-5,
    out: Sequence[Array | None] | None = None,
) -> tuple[Array, Array, Array]:
    """Standardise each channel over the batch and the spatial axes.

    Args:
        x: The input, of shape (N, C, ...).
        weight: The scale of each channel, of shape (C,), or None.
        bias: The shift of each channel, of shape (C,), or None.
        running_mean: The running means, of shape (C,). In training it may be None.
        running_var: The running variances, of shape (C,). It is None if `running_mean` is.
        training: Use the input's statistics, and move the running ones towards them. Otherwise the
            running ones are used.
        momentum: The share of the latest batch in the running statistics.
        eps: Added to the variance before its root is taken.
        out: A tuple of three arrays to write the results into, any of which may be None.

    Returns:
        `(y, running_mean, running_var)`, where `y` has the shape of `x`.

    Example:
        >>> x = np.array([[1.0], [3.0]])
        >>> y, mean, var = ops.batch_norm(x, None, None, np.zeros(1), np.ones(1), training=True)
        >>> print(y.ravel().round(3), mean.round(3), var.round(3))
        [-1.  1.] [0.2] [1.1]
    """
    what = "batch_norm"
    if out is not None and not (isinstance(out, tuple | list) and len(out) == 3):
        raise ArgumentTypeError(
            f"{what}: expected out=(y, running_mean, running_var), a tuple of three, got "
            f"{len(out) if isinstance(out, tuple | list) else type(out).__name__}."
        )
    x, weight, bias = as_floating(what, x, optional=[weight, bias])
    running = _running_statistics(what, x, running_mean, running_var, training)
    if training:
        axes = (0, *range(2, len(x.shape)))
        correction = _bessel_correction(what, x, axes)
        y, means, variances = _normalize_by_batch(what, x, axes, weight, bias, eps)
        if running_mean is not None:
            running = _update_running(
                what, running, [means, P.multiply(variances, correction)], momentum
            )
    else:
        y = _normalize_by_running(what, x, running, weight, bias, eps)
    y, new_mean, new_variance = as_results(what, [y, *running], out or (None,) * 3)
    return y, new_mean, new_variance


@overload
def instance_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    running_mean: None = None,
    running_var: None = None,
    *,
    training: bool = True,
    momentum: Scalar = 0.1,
    eps: Scalar = 1e-5,
) -> Array: ...
@overload
def instance_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    running_mean: ArrayLike = ...,
    running_var: ArrayLike = ...,
    *,
    training: bool = True,
    momentum: Scalar = 0.1,
    eps: Scalar = 1e-5,
) -> tuple[Array, Array, Array]: ...
@ignore_float_errors
def instance_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    running_mean: ArrayLike | None = None,
    running_var: ArrayLike | None = None,
    *,
    training: bool = True,
    momentum: Scalar = 0.1,
    eps: Scalar = 1e-5,
) -> Tree:
    """Standardise each channel of each sample over the spatial axes.

    Args:
        x: The input, of shape (N, C, *spatial).
        weight: The scale of each channel, of shape (C,), or None.
        bias: The shift of each channel, of shape (C,), or None.
        running_mean: The running means, of shape (C,). In training it may be None.
        running_var: The running variances, of shape (C,). It is None if `running_mean` is.
        training: Use the input's statistics, and move the running ones towards them. Otherwise the
            running ones are used.
        momentum: The share of the latest batch in the running statistics.
        eps: Added to the variance before its root is taken.

    Returns:
        An array `y` of the shape of `x`, or with running statistics,
        `(y, running_mean, running_var)` as from `batch_norm`.

    Example:
        >>> print(ops.instance_norm(np.array([[[1.0, 3.0]]])).round(3))
        [[[-1.  1.]]]
    """
    what = "instance_norm"
    x, weight, bias = as_floating(what, x, optional=[weight, bias])
    running = _running_statistics(what, x, running_mean, running_var, training)
    if training:
        axes = range(2, len(x.shape))
        correction = _bessel_correction(what, x, axes)
        centered, means, variances = _moments(x, axes)
        y = _affine(
            what, _divide_by_deviation(what, centered, variances, axes, eps), weight, bias, [1]
        )
        if running_mean is None:
            return wrap(y)
        latest = [mean(means, [0]), P.multiply(mean(variances, [0]), correction)]
        running = _update_running(what, running, latest, momentum)
    else:
        y = _normalize_by_running(what, x, running, weight, bias, eps)
    return tuple(map(wrap, (y, *running)))


@ignore_float_errors
def group_norm(
    x: ArrayLike,
    groups: int,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: Scalar = 1e-5,
) -> Array:
    """Standardise each sample over each of `groups` runs of channels and the spatial axes.

    Args:
        x: The input, of shape (N, C, ...).
        groups: The number of groups, which divides C.
        weight: The scale of each channel, of shape (C,), or None.
        bias: The shift of each channel, of shape (C,), or None.
        eps: Added to the variance before its root is taken.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> print(ops.group_norm(np.array([[1.0, 3.0, 10.0, 30.0]]), 2).round(3))
        [[-1.  1. -1.  1.]]
    """
    what = "group_norm"
    x, weight, bias = as_floating(what, x, optional=[weight, bias])
    channels, groups = _channels(what, x), as_int(what, "groups", groups)
    if channels % groups:
        raise ShapeError(f"{what}: {groups} groups do not divide the channels of shape {x.shape}.")
    grouped = P.reshape(x, (x.shape[0], groups, channels // groups, *x.shape[2:]))
    y = _standardized(what, grouped, range(2, len(grouped.shape)), eps)
    return wrap(_affine(what, P.reshape(y, x.shape), weight, bias, [1]))


def _trailing_axes(what: str, x: Value, shape: Operand) -> Shape:
    sizes = tuple(as_int(what, "shape", size, 0) for size in as_tuple(shape))
    if not sizes or x.shape[-len(sizes) :] != sizes:
        raise ShapeError(f"{what}: expected an input whose shape ends in {sizes}, got {x.shape}.")
    return tuple(range(len(x.shape) - len(sizes), len(x.shape)))


@ignore_float_errors
def layer_norm(
    x: ArrayLike,
    shape: ShapeLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: Scalar = 1e-5,
) -> Array:
    """Standardise over the trailing axes.

    Args:
        x: The input, of shape (..., *shape).
        shape: The sizes of the trailing axes: a number or a tuple.
        weight: A scale of that shape, or None.
        bias: A shift of that shape, or None.
        eps: Added to the variance before its root is taken.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> print(ops.layer_norm(np.array([[1.0, 3.0]]), 2).round(3))
        [[-1.  1.]]
    """
    what = "layer_norm"
    x, weight, bias = as_floating(what, x, optional=[weight, bias])
    axes = _trailing_axes(what, x, shape)
    return wrap(_affine(what, _standardized(what, x, axes, eps), weight, bias, axes))


@ignore_float_errors
def rms_norm(
    x: ArrayLike, shape: ShapeLike, weight: ArrayLike | None = None, eps: Scalar | None = None
) -> Array:
    """Divide by the root mean square over the trailing axes.

    Args:
        x: The input, of shape (..., *shape).
        shape: The sizes of the trailing axes: a number or a tuple.
        weight: A scale of that shape, or None.
        eps: Added to the mean square before its root is taken. By default, the dtype's precision.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> print(ops.rms_norm(np.array([[1.0, 7.0]]), 2).round(3))
        [[0.2 1.4]]
    """
    what = "rms_norm"
    x, weight = as_floating(what, x, optional=[weight])
    axes = _trailing_axes(what, x, shape)
    eps = np.finfo(x.dtype).eps if eps is None else eps
    y = _divide_by_deviation(what, x, mean(P.square(x), axes), axes, eps)
    return wrap(_affine(what, y, weight, None, axes))
