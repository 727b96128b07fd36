"""Losses between real-valued predictions and targets."""

import math

from .. import _primitives as P
from .._core import Value
from .._core.errors import ShapeError
from .._core.typing import Array, ArrayLike, Operand, Scalar
from ..ops._arithmetic import broadcasts_to, ignore_float_errors
from ..ops._operands import as_non_negative, as_positive, as_real, require
from ._reduction import reduce_elementwise, zero_weight_mask
from ._sequences import skips_padding
from ._targets import match_pair, require_within


def _squared_error(pred: Value, target: Value) -> Value:
    return P.square(P.subtract(pred, target))


@skips_padding
@ignore_float_errors
def mse(
    pred: ArrayLike,
    target: ArrayLike,
    *,
    reduction: str = "mean",
    sample_weight: ArrayLike | None = None,
) -> Array:
    """The mean squared error, of `(pred - target) ** 2`.

    Args:
        pred: The predictions, of any shape.
        target: The true values, of the same shape, or a scalar.
        reduction: "mean", "sum" or "none".
        sample_weight: Weights that match the leading axes of the losses, such as (N,). The mean is
            then a weighted one, and a weight of 0 leaves a sample out.

    Returns:
        A scalar, or with "none", a loss for each element of `pred`.

    Example:
        >>> print(losses.mse(np.array([1.0, 3.0]), np.zeros(2)))
        5.0
    """
    operands = match_pair("mse", pred, target)
    return reduce_elementwise("mse", _squared_error, operands, reduction, sample_weight)


@skips_padding
@ignore_float_errors
def mae(
    pred: ArrayLike,
    target: ArrayLike,
    *,
    reduction: str = "mean",
    sample_weight: ArrayLike | None = None,
) -> Array:
    """The mean absolute error, of `abs(pred - target)`.

    Args:
        pred: The predictions, of any shape.
        target: The true values, of the same shape, or a scalar.
        reduction: "mean", "sum" or "none".
        sample_weight: Weights that match the leading axes of the losses, such as (N,). The mean is
            then a weighted one, and a weight of 0 leaves a sample out.

    Returns:
        A scalar, or with "none", a loss for each element of `pred`.

    Example:
        >>> print(losses.mae(np.array([1.0, -3.0]), np.zeros(2), reduction="none"))
        [1. 3.]
    """

    def formula(pred: Value, target: Value) -> Value:
        return P.absolute(P.subtract(pred, target))

    operands = match_pair("mae", pred, target)
    return reduce_elementwise("mae", formula, operands, reduction, sample_weight)


@skips_padding
@ignore_float_errors
def msle(
    pred: ArrayLike,
    target: ArrayLike,
    *,
    reduction: str = "mean",
    sample_weight: ArrayLike | None = None,
) -> Array:
    """The mean squared error between `log(1 + pred)` and `log(1 + target)`.

    Args:
        pred: The predictions, above -1, of any shape.
        target: The true values, above -1, of the same shape, or a scalar.
        reduction: "mean", "sum" or "none".
        sample_weight: Weights that match the leading axes of the losses, such as (N,). The mean is
            then a weighted one, and a weight of 0 leaves a sample out.

    Returns:
        A scalar, or with "none", a loss for each element of `pred`.

    Example:
        >>> print(losses.msle(np.expm1([2.0]), np.zeros(1)).round(3))
        4.0
    """

    def formula(pred: Value, target: Value) -> Value:
        return _squared_error(P.log1p(pred), P.log1p(target))

    operands = match_pair("msle", pred, target)
    return reduce_elementwise("msle", formula, operands, reduction, sample_weight)


@skips_padding
@ignore_float_errors
def huber(
    pred: ArrayLike,
    target: ArrayLike,
    *,
    delta: Scalar = 1.0,
    reduction: str = "mean",
    sample_weight: ArrayLike | None = None,
) -> Array:
    """Half the squared error up to `delta`, and a line of slope `delta` beyond.

    Args:
        pred: The predictions, of any shape.
        target: The true values, of the same shape, or a scalar.
        delta: The size of error at which the loss turns linear, above 0.
        reduction: "mean", "sum" or "none".
        sample_weight: Weights that match the leading axes of the losses, such as (N,). The mean is
            then a weighted one, and a weight of 0 leaves a sample out.

    Returns:
        A scalar, or with "none", a loss for each element of `pred`.

    Example:
        >>> print(losses.huber(np.array([0.5, 3.0]), np.zeros(2), reduction="none"))
        [0.125 2.5  ]
    """
    pred, target = match_pair("huber", pred, target)
    delta = P.broadcast_like(as_positive("huber", "delta", delta), pred)

    def formula(pred: Value, target: Value) -> Value:
        error = P.subtract(pred, target)
        slope = P.select(P.less(delta, P.absolute(error)), P.multiply(P.sign(error), delta), error)
        return P.multiply(slope, P.subtract(error, P.multiply(slope, 0.5)))

    return reduce_elementwise("huber", formula, (pred, target), reduction, sample_weight)


def _stirling_remainder(counts: Value) -> Value:
    """Stirling's approximation of log(counts!), and 0 for counts up to 1."""
    large = P.less(1, counts)
    counts = P.select(large, counts, 1)
    leading = P.subtract(P.multiply(P.add(counts, 0.5), P.log(counts)), counts)
    return P.select(large, P.add(leading, 0.5 * math.log(2 * math.pi)), 0)


@skips_padding
@ignore_float_errors
def poisson(
    pred: ArrayLike,
    target: ArrayLike,
    *,
    log_input: bool = True,
    full: bool = False,
    eps: Scalar = 1e-8,
    reduction: str = "mean",
    sample_weight: ArrayLike | None = None,
) -> Array:
    """The Poisson negative log-likelihood of counts: `rate - target * log(rate)`.

    Args:
        pred: The logarithm of the rate, of any shape.
        target: The counts, of the same shape, or a scalar.
        log_input: If false, `pred` is the rate itself.
        full: Add Stirling's approximation of `log(target!)`, which does not depend on `pred`.
        eps: Added to the rate inside the logarithm, if `log_input` is false.
        reduction: "mean", "sum" or "none".
        sample_weight: Weights that match the leading axes of the losses, such as (N,). The mean is
            then a weighted one, and a weight of 0 leaves a sample out.

    Returns:
        A scalar, or with "none", a loss for each element of `pred`.

    Example:
        >>> print(losses.poisson(np.log([2.0]), np.array([3])).round(3))
        -0.079
    """
    pred, target = match_pair("poisson", pred, target)
    message = "poisson: targets are counts of 0 or more, got {}. Do not centre or standardise them."
    excluded = zero_weight_mask("poisson", sample_weight, pred.shape)
    # Counts from which a background was taken may be negative, and still have the right mean.
    require_within(target, 0, math.inf, excluded, message, overshoot=math.inf)
    floor = None if log_input else P.broadcast_like(as_non_negative("poisson", "eps", eps), pred)

    def formula(pred: Value, target: Value) -> Value:
        rate, log_rate = (P.exp(pred), pred) if log_input else (pred, P.log(P.add(pred, floor)))
        losses = P.subtract(rate, P.multiply(target, log_rate))
        return P.add(losses, _stirling_remainder(target)) if full else losses

    return reduce_elementwise("poisson", formula, (pred, target), reduction, sample_weight)


def _variances(what: str, var: Operand, pred: Value) -> Value:
    var = P.cast(as_real(f"{what}: var", var), pred.dtype)
    if var.shape and var.shape == pred.shape[:-1]:
        var = P.reshape(var, (*var.shape, 1))
    if var.shape and not (
        len(var.shape) == len(pred.shape) and broadcasts_to(var.shape, pred.shape)
    ):
        raise ShapeError(
            f"{what}: expected var to be a scalar or of shape {pred.shape}, with axes of length 1 "
            f"where it is shared or without the last axis, got {var.shape}."
        )
    lowest = P.reduce_min(P.stop_gradient(var), range(len(var.shape)))
    require(what, "var", lowest, P.invert(P.less(lowest, 0)), "zero or more")
    return var


@ignore_float_errors
def gaussian_nll(
    pred: ArrayLike,
    target: ArrayLike,
    var: ArrayLike,
    *,
    full: bool = False,
    eps: Scalar = 1e-6,
    reduction: str = "mean",
    sample_weight: ArrayLike | None = None,
) -> Array:
    """The negative log-likelihood of a normal: `(log(var) + (pred - target) ** 2 / var) / 2`.

    Args:
        pred: The predicted means, of any shape.
        target: The observed values, of the same shape, or a scalar.
        var: The predicted variances: a scalar, or of the shape of `pred`, with axes of length 1
            where it is shared or without the last axis.
        full: Add the constant `log(2 pi) / 2`.
        eps: A variance below this counts as this, and keeps its gradient.
        reduction: "mean", "sum" or "none".
        sample_weight: Weights that match the leading axes of the losses, such as (N,). The mean is
            then a weighted one, and a weight of 0 leaves a sample out.

    Returns:
        A scalar, or with "none", a loss for each element of `pred`.

    Example:
        >>> print(losses.gaussian_nll(np.zeros(2), np.array([1.0, 3.0]), np.ones(2)))
        2.5
    """
    what = "gaussian_nll"
    pred, target = match_pair(what, pred, target)
    var = _variances(what, var, pred)
    eps = as_non_negative(what, "eps", eps)

    def formula(pred: Value, target: Value, var: Value) -> Value:
        floor, detached = P.broadcast_like(eps, var), P.stop_gradient(var)
        var = P.select(P.less(var, floor), P.add(P.subtract(var, detached), floor), var)
        scaled_error = P.divide(_squared_error(pred, target), P.broadcast_like(var, pred))
        losses = P.multiply(P.add(P.broadcast_like(P.log(var), pred), scaled_error), 0.5)
        return P.add(losses, 0.5 * math.log(2 * math.pi)) if full else losses

    operands = (pred, target, var if sample_weight is None else P.broadcast_like(var, pred))
    return reduce_elementwise(what, formula, operands, reduction, sample_weight)
