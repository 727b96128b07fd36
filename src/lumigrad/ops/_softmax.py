"""Softmax and its logarithms. Each subtracts the maximum, which changes no derivative."""

import math
from typing import Any

from .. import _primitives as P
from .._core import Shape, Value
from .._numpy_api import wrap
from ._operands import floating, quiet, some_axes, with_kept_axes
from ._padded import takes_padded


def _peak(x: Value, axes: Shape) -> Value:
    return P.reduce_max(P.stop_gradient(x), axes)


def _minus(x: Value, reduced: Value, axes: Shape) -> Value:
    return P.subtract(x, P.broadcast(reduced, x.shape, axes))


def _finite_or_zero(x: Value) -> Value:
    return P.select(P.is_finite(x), x, 0)


def log_softmax_parts(x: Value, axes: Shape) -> tuple[Value, Value]:
    """Shifted logits and their logsumexp, whose difference is the log-softmax."""
    shifted = _minus(x, _peak(x, axes), axes)
    return shifted, P.log(P.reduce_sum(P.exp(shifted), axes))


def log_softmax_of(x: Value, axes: Shape) -> Value:
    return _minus(*log_softmax_parts(x, axes), axes)


def softmax_of(x: Value, axes: Shape, masked: bool = False) -> Value:
    """With `masked`, a row that is all -inf gives zeros in place of NaN."""
    peak = _peak(x, axes)
    weights = P.exp(_minus(x, _finite_or_zero(peak) if masked else peak, axes))
    total = P.reduce_sum(weights, axes)
    if masked:
        total = P.select(P.equal(total, 0), 1, total)
    return P.multiply(weights, P.broadcast(P.divide(1, total), x.shape, axes))


@takes_padded
@quiet
def softmax(x: Any, axis: Any = -1) -> Any:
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
    (x,) = floating("softmax", x)
    return wrap(softmax_of(x, some_axes("softmax", axis, x.shape)))


@takes_padded
@quiet
def log_softmax(x: Any, axis: Any = -1) -> Any:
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
    (x,) = floating("log_softmax", x)
    return wrap(log_softmax_of(x, some_axes("log_softmax", axis, x.shape)))


@quiet
def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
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
    (x,) = floating("logsumexp", x)
    axes = some_axes("logsumexp", axis, x.shape)
    shift = _finite_or_zero(_peak(x, axes))
    total = P.reduce_sum(P.exp(_minus(x, shift, axes)), axes)
    empty = P.equal(total, 0)
    result = P.select(empty, -math.inf, P.add(P.log(P.select(empty, 1, total)), shift))
    return wrap(with_kept_axes(result, x.shape, axes) if keepdims else result)
