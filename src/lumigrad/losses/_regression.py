"""Losses between real-valued predictions and targets."""

import math
from typing import Any

from .. import _primitives as P
from .._core import Value
from .._core.errors import ShapeError
from ..ops._operands import non_negative, positive, quiet, real, require, spread
from ._reduction import left_out, paired, reduced_elementwise, require_within
from ._sequences import skips_padding


def _squared_error(pred: Value, target: Value) -> Value:
    return P.square(P.subtract(pred, target))


@skips_padding
@quiet
def mse(pred: Any, target: Any, *, reduction: str = "mean", sample_weight: Any = None) -> Any:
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
    operands = paired("mse", pred, target)
    return reduced_elementwise("mse", _squared_error, operands, reduction, sample_weight)


@skips_padding
@quiet
def mae(pred: Any, target: Any, *, reduction: str = "mean", sample_weight: Any = None) -> Any:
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

    operands = paired("mae", pred, target)
    return reduced_elementwise("mae", formula, operands, reduction, sample_weight)


@skips_padding
@quiet
def msle(pred: Any, target: Any, *, reduction: str = "mean", sample_weight: Any = None) -> Any:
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

    operands = paired("msle", pred, target)
    return reduced_elementwise("msle", formula, operands, reduction, sample_weight)


@skips_padding
@quiet
def huber(
    pred: Any, target: Any, *, delta: Any = 1.0, reduction: str = "mean", sample_weight: Any = None
) -> Any:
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
    pred, target = paired("huber", pred, target)
    delta = spread(positive("huber", "delta", delta), pred)

    def formula(pred: Value, target: Value) -> Value:
        error = P.subtract(pred, target)
        slope = P.select(P.less(delta, P.absolute(error)), P.multiply(P.sign(error), delta), error)
        return P.multiply(slope, P.subtract(error, P.multiply(slope, 0.5)))

    return reduced_elementwise("huber", formula, (pred, target), reduction, sample_weight)


def _stirling_remainder(counts: Value) -> Value:
    """Stirling's approximation of log(counts!), and 0 for counts up to 1."""
    large = P.less(1, counts)
    counts = P.select(large, counts, 1)
    leading = P.subtract(P.multiply(P.add(counts, 0.5), P.log(counts)), counts)
    return P.select(large, P.add(leading, 0.5 * math.log(2 * math.pi)), 0)


@skips_padding
@quiet
def poisson(
    pred: Any,
    target: Any,
    *,
    log_input: bool = True,
    full: bool = False,
    eps: Any = 1e-8,
    reduction: str = "mean",
    sample_weight: Any = None,
) -> Any:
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
    pred, target = paired("poisson", pred, target)
    message = "poisson: targets are counts of 0 or more, got {}. Do not centre or standardise them."
    unweighted = left_out("poisson", sample_weight, pred.shape)
    # Counts from which a background was taken may be negative, and still have the right mean.
    require_within(target, 0, math.inf, unweighted, message, overshoot=math.inf)
    floor = None if log_input else spread(non_negative("poisson", "eps", eps), pred)

    def formula(pred: Value, target: Value) -> Value:
        rate, log_rate = (P.exp(pred), pred) if log_input else (pred, P.log(P.add(pred, floor)))
        losses = P.subtract(rate, P.multiply(target, log_rate))
        return P.add(losses, _stirling_remainder(target)) if full else losses

    return reduced_elementwise("poisson", formula, (pred, target), reduction, sample_weight)


def _variances(what: str, var: Any, pred: Value) -> Value:
    var = P.cast(real(f"{what}: var", var), pred.dtype)
    if var.shape and var.shape == pred.shape[:-1]:
        var = P.reshape(var, (*var.shape, 1))
    if var.shape and (
        len(var.shape) != len(pred.shape)
        or any(own not in (1, wanted) for own, wanted in zip(var.shape, pred.shape, strict=True))
    ):
        raise ShapeError(
            f"{what}: expected var to be a scalar or of shape {pred.shape}, with axes of length 1 "
            f"where it is shared or without the last axis, got {var.shape}."
        )
    lowest = P.reduce_min(P.stop_gradient(var), range(len(var.shape)))
    require(what, "var", lowest, P.invert(P.less(lowest, 0)), "zero or more")
    return var


@quiet
def gaussian_nll(
    pred: Any,
    target: Any,
    var: Any,
    *,
    full: bool = False,
    eps: Any = 1e-6,
    reduction: str = "mean",
    sample_weight: Any = None,
) -> Any:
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
    pred, target = paired(what, pred, target)
    var = _variances(what, var, pred)
    eps = non_negative(what, "eps", eps)

    def formula(pred: Value, target: Value, var: Value) -> Value:
        floor, fixed = spread(eps, var), P.stop_gradient(var)
        var = P.select(P.less(var, floor), P.add(P.subtract(var, fixed), floor), var)
        misfit = P.divide(_squared_error(pred, target), spread(var, pred))
        losses = P.multiply(P.add(spread(P.log(var), pred), misfit), 0.5)
        return P.add(losses, 0.5 * math.log(2 * math.pi)) if full else losses

    operands = (pred, target, var if sample_weight is None else spread(var, pred))
    return reduced_elementwise(what, formula, operands, reduction, sample_weight)
