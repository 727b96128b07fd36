"""Softmax and its logarithms. Each subtracts the maximum, which changes no derivative."""

import math

from .. import _primitives as P
from .._core import Shape, Value
from .._core.typing import Array, ArrayLike, Axis
from .._numpy_api import wrap
from ._arithmetic import ignore_float_errors, with_kept_axes
from ._operands import as_floating, normalize_axes
from ._padded import takes_padded


def _maximum(x: Value, axes: Shape) -> Value:
    return P.reduce_max(P.stop_gradient(x), axes)


def _subtract_reduced(x: Value, reduced: Value, axes: Shape) -> Value:
    return P.subtract(x, P.broadcast(reduced, x.shape, axes))


def log_softmax_parts(x: Value, axes: Shape) -> tuple[Value, Value]:
    """Shifted logits and their logsumexp, whose difference is the log-softmax."""
    shifted = _subtract_reduced(x, _maximum(x, axes), axes)
    return shifted, P.log(P.reduce_sum(P.exp(shifted), axes))


def log_softmax_of(x: Value, axes: Shape) -> Value:
    return _subtract_reduced(*log_softmax_parts(x, axes), axes)


def softmax_of(x: Value, axes: Shape, masked: bool = False) -> Value:
    """With `masked`, a row that is all -inf gives zeros in place of NaN."""
    maximum = _maximum(x, axes)
    weights = P.exp(_subtract_reduced(x, P.finite_or_zero(maximum) if masked else maximum, axes))
    total = P.reduce_sum(weights, axes)
    if masked:
        total = P.select(P.equal(total, 0), 1, total)
    return P.multiply(weights, P.broadcast(P.divide(1, total), x.shape, axes))


@takes_padded
@ignore_float_errors
def softmax(x: ArrayLike, axis: Axis = -1) -> Array:
    """`exp(x)`, scaled to sum to 1 along `axis`.

    Args:
        x: Logits, of any shape.
        axis: The axis, or axes, of the classes.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> print(ops.softmax(np.log([1.0, 3.0])).round(3))
        [0.25 0.75]
    """
    (x,) = as_floating("softmax", x)
    return wrap(softmax_of(x, normalize_axes("softmax", axis, x.shape)))


@takes_padded
@ignore_float_errors
def log_softmax(x: ArrayLike, axis: Axis = -1) -> Array:
    """`log(softmax(x))`, without overflow or underflow.

    Args:
        x: Logits, of any shape.
        axis: The axis, or axes, of the classes.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> print(ops.log_softmax(np.array([0.0, 1000.0])))
        [-1000.     0.]
    """
    (x,) = as_floating("log_softmax", x)
    return wrap(log_softmax_of(x, normalize_axes("log_softmax", axis, x.shape)))


@ignore_float_errors
def logsumexp(x: ArrayLike, axis: Axis | None = None, keepdims: bool = False) -> Array:
    """`log(sum(exp(x)))`, without overflow. A row that is all -inf gives -inf, with gradient 0.

    Args:
        x: An array of any shape.
        axis: The axis or axes of the sum. By default, all.
        keepdims: Keep those axes, with length 1.

    Returns:
        An array of the shape of `x` without the summed axes.

    Example:
        >>> print(ops.logsumexp(np.array([1000.0, 1000.0])).round(3))
        1000.693
    """
    (x,) = as_floating("logsumexp", x)
    axes = normalize_axes("logsumexp", axis, x.shape)
    shift = P.finite_or_zero(_maximum(x, axes))
    total = P.reduce_sum(P.exp(_subtract_reduced(x, shift, axes)), axes)
    empty = P.equal(total, 0)
    result = P.select(empty, -math.inf, P.add(P.log(P.select(empty, 1, total)), shift))
    return wrap(with_kept_axes(result, x.shape, axes) if keepdims else result)
