"""Losses against targets that say yes or no."""

from typing import Any

from .. import _primitives as P
from .._core import Value, full
from ..ops._activations import log_sigmoid_of, rectified, softplus_of
from ..ops._operands import (
    broadcast_option,
    is_constant,
    non_negative,
    quiet,
    rate,
    scalar,
    some_axes,
    spread,
)
from ._reduction import paired, reduced, weighted


def _binary_cross_entropy(logits: Value, target: Value, positive_share: Value) -> Value:
    # Two terms that are never negative, so nothing cancels. They share their exp and log.
    if_positive = weighted(positive_share, P.negative(log_sigmoid_of(logits)))
    return P.add(if_positive, weighted(P.subtract(1, target), softplus_of(logits)))


@quiet
def binary_cross_entropy_with_logits(
    pred: Any,
    target: Any,
    *,
    weight: Any = None,
    pos_weight: Any = None,
    reduction: str = "mean",
    sample_weight: Any = None,
) -> Any:
    """The cross-entropy between sigmoid(pred) and targets in [0, 1].

    `weight` scales the losses and `pos_weight` their positive terms. Both broadcast against the
    trailing axes, and neither changes the divisor of the mean.
    """
    what = "binary_cross_entropy_with_logits"
    logits, target = paired(what, pred, target)
    share = target
    if pos_weight is not None:
        share = P.multiply(target, broadcast_option(what, "pos_weight", pos_weight, target))
    losses = _binary_cross_entropy(logits, target, share)
    if weight is not None:
        losses = P.multiply(losses, broadcast_option(what, "weight", weight, losses))
    return reduced(what, losses, reduction, sample_weight)


def focusing(miss: Value, gamma: Value) -> Value:
    """miss ** gamma, with a finite slope at 0 for every gamma."""
    for exponent in range(5):
        if is_constant(gamma, exponent):
            return P.integer_power(miss, exponent)
    certain, gamma = P.less_equal(miss, 0), spread(gamma, miss)
    at_zero = P.select(P.equal(gamma, 0), full(miss.shape, 1, miss.dtype), 0)
    return P.select(certain, at_zero, P.exp(P.multiply(gamma, P.log(P.select(certain, 1, miss)))))


def _by_target(target: Value, if_positive: Value, if_negative: Value) -> Value:
    return P.add(P.multiply(target, if_positive), P.multiply(P.subtract(1, target), if_negative))


@quiet
def binary_focal(
    pred: Any,
    target: Any,
    *,
    gamma: Any = 2.0,
    alpha: Any = None,
    reduction: str = "mean",
    sample_weight: Any = None,
) -> Any:
    """Binary cross-entropy of logits, times (1 - p) ** gamma where the target has probability p.

    `alpha` weighs positive targets, and `1 - alpha` negative ones.
    """
    what = "binary_focal"
    logits, target = paired(what, pred, target)
    miss = _by_target(target, P.logistic(P.negative(logits)), P.logistic(logits))
    factor = focusing(miss, non_negative(what, "gamma", gamma))
    if alpha is not None:
        alpha = spread(rate(what, "alpha", alpha), target)
        factor = P.multiply(factor, _by_target(target, alpha, P.subtract(1, alpha)))
    losses = P.multiply(factor, _binary_cross_entropy(logits, target, target))
    return reduced(what, losses, reduction, sample_weight)


def _shortfall(what: str, pred: Any, target: Any, margin: Any) -> Value:
    pred, target = paired(what, pred, target)
    # Labels of 0 would give a constant loss and teach nothing, so they stand for -1.
    agreement = P.multiply(pred, P.select(P.equal(target, 0), -1, target))
    return rectified(P.subtract(spread(scalar(what, "margin", margin), pred), agreement))


@quiet
def hinge(
    pred: Any, target: Any, *, margin: Any = 1.0, reduction: str = "mean", sample_weight: Any = None
) -> Any:
    """max(margin - pred * target, 0), for targets of 1 and -1. A target of 0 counts as -1."""
    return reduced("hinge", _shortfall("hinge", pred, target, margin), reduction, sample_weight)


@quiet
def squared_hinge(
    pred: Any, target: Any, *, margin: Any = 1.0, reduction: str = "mean", sample_weight: Any = None
) -> Any:
    """The square of the hinge loss."""
    losses = P.square(_shortfall("squared_hinge", pred, target, margin))
    return reduced("squared_hinge", losses, reduction, sample_weight)


@quiet
def contrastive(
    pred: Any, target: Any, *, margin: Any = 1.0, reduction: str = "mean", sample_weight: Any = None
) -> Any:
    """For the distances `pred` within pairs: their square where `target` is 1 (alike), and the
    square of what they lack of `margin` where it is 0."""
    what = "contrastive"
    distance, target = paired(what, pred, target)
    margin = spread(non_negative(what, "margin", margin), distance)
    lack = rectified(P.subtract(margin, distance))
    losses = _by_target(target, P.square(distance), P.square(lack))
    return reduced(what, losses, reduction, sample_weight)


@quiet
def dice(
    pred: Any,
    target: Any,
    *,
    smooth: Any = 1.0,
    axis: Any = None,
    reduction: str = "mean",
    sample_weight: Any = None,
) -> Any:
    """1 - (2 sum(pred * target) + smooth) / (sum(pred) + sum(target) + smooth), for probabilities.

    The sums run over `axis`: by default all but the batch axis, or the whole of a vector.
    """
    pred, target = paired("dice", pred, target)
    if axis is None and len(pred.shape) > 1:
        axis = range(1, len(pred.shape))
    axes = some_axes("dice", axis, pred.shape)
    overlap = P.reduce_sum(P.multiply(pred, target), axes)
    total = P.reduce_sum(P.add(pred, target), axes)
    smoothed = P.add(total, spread(non_negative("dice", "smooth", smooth), total))
    # Two empty masks agree, also without smoothing.
    divisor = P.select(P.equal(smoothed, 0), 1, smoothed)
    losses = P.divide(P.subtract(total, P.multiply(overlap, 2)), divisor)
    return reduced("dice", losses, reduction, sample_weight)
