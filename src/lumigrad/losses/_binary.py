"""Losses against targets that say yes or no."""

from typing import Any

from .. import _primitives as P
from .._core import Value, full
from ..ops._formulas import log_sigmoid_of, rectified, softplus_of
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
from ._reduction import (
    elementwise,
    left_out,
    paired,
    reduced,
    reduced_elementwise,
    require_within,
    weighted,
)
from ._sequences import skips_padding


def _require_probabilities(what: str, target: Value, unweighted: Value | None) -> None:
    message = (
        f"{what}: targets must be in [0, 1], got {{}}. For labels such as -1 and 1, or 0 and 255, "
        "pass `target == 1` or `target == 255`."
    )
    require_within(target, 0, 1, unweighted, message)


def _binary_cross_entropy(logits: Value, target: Value, positive_share: Value) -> Value:
    # Two terms that are never negative, so nothing cancels. They share their exp and log.
    if_positive = weighted(positive_share, P.negative(log_sigmoid_of(logits)))
    return P.add(if_positive, weighted(P.subtract(1, target), softplus_of(logits)))


@skips_padding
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
    """The cross-entropy between `sigmoid(pred)` and targets in [0, 1].

    Args:
        pred: Logits, of any shape.
        target: Values in [0, 1], of the same shape, or a scalar.
        weight: Scales the losses. It broadcasts against the trailing axes, and does not change the
            divisor of the mean.
        pos_weight: Scales the positive term of each loss, in the same way.
        reduction: "mean", "sum" or "none".
        sample_weight: Weights that match the leading axes of the losses, such as (N,). The mean is
            then a weighted one, and a weight of 0 leaves a sample out.

    Returns:
        A scalar, or with "none", a loss for each element of `pred`.

    Example:
        >>> print(losses.binary_cross_entropy_with_logits(np.zeros(2), np.array([0, 1])).round(3))
        0.693
    """
    what = "binary_cross_entropy_with_logits"
    logits, target = paired(what, pred, target)
    unweighted = left_out(what, sample_weight, logits.shape)
    if pos_weight is not None:
        pos_weight = broadcast_option(what, "pos_weight", pos_weight, target)
    if weight is not None:
        weight = broadcast_option(what, "weight", weight, target)
        zero = P.equal(weight, 0)
        unweighted = zero if unweighted is None else P.bitwise_or(unweighted, zero)
    _require_probabilities(what, target, unweighted)

    def formula(logits: Value, target: Value) -> Value:
        share = target if pos_weight is None else P.multiply(target, pos_weight)
        return _binary_cross_entropy(logits, target, share)

    losses = elementwise(formula, (logits, target), unweighted)
    if weight is not None:
        losses = P.multiply(losses, weight)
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


@skips_padding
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
    """Binary cross-entropy, times `(1 - p) ** gamma` where the target has the probability `p`.

    Args:
        pred: Logits, of any shape.
        target: Values in [0, 1], of the same shape, or a scalar.
        gamma: How strongly easy samples are played down, 0 or more.
        alpha: If given, the weight of positive targets. Negative ones get `1 - alpha`.
        reduction: "mean", "sum" or "none".
        sample_weight: Weights that match the leading axes of the losses, such as (N,). The mean is
            then a weighted one, and a weight of 0 leaves a sample out.

    Returns:
        A scalar, or with "none", a loss for each element of `pred`.

    Example:
        >>> print(losses.binary_focal(np.zeros(2), np.array([0, 1])).round(3))
        0.173
    """
    what = "binary_focal"
    logits, target = paired(what, pred, target)
    _require_probabilities(what, target, left_out(what, sample_weight, logits.shape))
    gamma = non_negative(what, "gamma", gamma)
    if alpha is not None:
        alpha = spread(rate(what, "alpha", alpha), target)

    def formula(logits: Value, target: Value) -> Value:
        miss = _by_target(target, P.logistic(P.negative(logits)), P.logistic(logits))
        factor = focusing(miss, gamma)
        if alpha is not None:
            factor = P.multiply(factor, _by_target(target, alpha, P.subtract(1, alpha)))
        return P.multiply(factor, _binary_cross_entropy(logits, target, target))

    return reduced_elementwise(what, formula, (logits, target), reduction, sample_weight)


def _hinge(
    what: str, pred: Value, target: Value, margin: object, sample_weight: object, power: int
) -> Value:
    pred, target = paired(what, pred, target)
    unweighted = left_out(what, sample_weight, pred.shape)
    message = (
        f"{what}: targets must be 1 and -1, or 1 and 0, got {{}}. For two other labels, pass "
        "`target == label`. For more classes, use cross_entropy."
    )
    require_within(target, -1, 1, unweighted, message)
    wanted = spread(scalar(what, "margin", margin), pred)

    def formula(pred: Value, target: Value) -> Value:
        # Labels of 0 would give a constant loss and teach nothing, so they stand for -1.
        agreement = P.multiply(pred, P.select(P.equal(target, 0), -1, target))
        shortfall = rectified(P.subtract(wanted, agreement))
        return P.square(shortfall) if power == 2 else shortfall

    return elementwise(formula, (pred, target), unweighted)


@skips_padding
@quiet
def hinge(
    pred: Any, target: Any, *, margin: Any = 1.0, reduction: str = "mean", sample_weight: Any = None
) -> Any:
    """The hinge loss of a support vector machine: `max(margin - pred * target, 0)`.

    Args:
        pred: Scores, of any shape, whose sign is the predicted class.
        target: Labels of 1 and -1, of the same shape, or a scalar. A target of 0 counts as -1.
        margin: The value of `pred * target` from which the loss is 0.
        reduction: "mean", "sum" or "none".
        sample_weight: Weights that match the leading axes of the losses, such as (N,). The mean is
            then a weighted one, and a weight of 0 leaves a sample out.

    Returns:
        A scalar, or with "none", a loss for each element of `pred`.

    Example:
        >>> print(losses.hinge(np.array([2.0, 0.5]), np.array([1, -1]), reduction="none"))
        [0.  1.5]
    """
    losses = _hinge("hinge", pred, target, margin, sample_weight, power=1)
    return reduced("hinge", losses, reduction, sample_weight)


@skips_padding
@quiet
def squared_hinge(
    pred: Any, target: Any, *, margin: Any = 1.0, reduction: str = "mean", sample_weight: Any = None
) -> Any:
    """The square of the hinge loss: `max(margin - pred * target, 0) ** 2`.

    Args:
        pred: Scores, of any shape, whose sign is the predicted class.
        target: Labels of 1 and -1, of the same shape, or a scalar. A target of 0 counts as -1.
        margin: The value of `pred * target` from which the loss is 0.
        reduction: "mean", "sum" or "none".
        sample_weight: Weights that match the leading axes of the losses, such as (N,). The mean is
            then a weighted one, and a weight of 0 leaves a sample out.

    Returns:
        A scalar, or with "none", a loss for each element of `pred`.

    Example:
        >>> print(losses.squared_hinge(np.array([2.0, 0.5]), np.array([1, -1]), reduction="none"))
        [0.   2.25]
    """
    losses = _hinge("squared_hinge", pred, target, margin, sample_weight, power=2)
    return reduced("squared_hinge", losses, reduction, sample_weight)


@quiet
def contrastive(
    pred: Any, target: Any, *, margin: Any = 1.0, reduction: str = "mean", sample_weight: Any = None
) -> Any:
    """Pulls alike pairs together, and pushes others apart.

    The loss is `pred ** 2` for a pair that is alike, and `max(margin - pred, 0) ** 2` for one that
    is not.

    Args:
        pred: The distance within each pair, of any shape.
        target: 1 where a pair is alike and 0 where it is not, of the same shape, or a scalar.
        margin: The distance beyond which an unlike pair costs nothing.
        reduction: "mean", "sum" or "none".
        sample_weight: Weights that match the leading axes of the losses, such as (N,). The mean is
            then a weighted one, and a weight of 0 leaves a sample out.

    Returns:
        A scalar, or with "none", a loss for each element of `pred`.

    Example:
        >>> print(losses.contrastive(np.array([0.5, 2.0]), np.array([1, 0]), reduction="none"))
        [0.25 0.  ]
    """
    what = "contrastive"
    distance, target = paired(what, pred, target)
    margin = spread(non_negative(what, "margin", margin), distance)
    _require_probabilities(what, target, left_out(what, sample_weight, distance.shape))

    def formula(distance: Value, target: Value) -> Value:
        lack = rectified(P.subtract(margin, distance))
        return _by_target(target, P.square(distance), P.square(lack))

    return reduced_elementwise(what, formula, (distance, target), reduction, sample_weight)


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
    """The Dice loss, which measures how little two masks overlap.

    It is `1 - (2 * sum(pred * target) + smooth) / (sum(pred) + sum(target) + smooth)`.

    Args:
        pred: Probabilities, not logits, of shape (N, ...).
        target: Values in [0, 1], of the same shape.
        smooth: Added above and below the line, 0 or more.
        axis: The axes of the sums: by default all but the batch axis, or the whole of a vector.
        reduction: "mean", "sum" or "none".
        sample_weight: Weights that match the leading axes of the losses, such as (N,). The mean is
            then a weighted one, and a weight of 0 leaves a sample out.

    Returns:
        A scalar, or with "none", losses of the shape of `pred` without `axis`.

    Example:
        >>> print(losses.dice(np.array([1.0, 1.0, 0.0]), np.array([0, 1, 1]), smooth=0))
        0.5
    """
    pred, target = paired("dice", pred, target)
    if axis is None and len(pred.shape) > 1:
        axis = range(1, len(pred.shape))
    axes = some_axes("dice", axis, pred.shape)
    unweighted = left_out("dice", sample_weight, P.without(pred.shape, axes))
    if unweighted is not None:
        unweighted = P.broadcast(unweighted, pred.shape, axes)
        hidden = P.bitwise_and(unweighted, P.invert(P.is_finite(P.multiply(pred, target))))
        pred, target = P.select(hidden, 0, pred), P.select(hidden, 0, target)
    _require_probabilities("dice", target, unweighted)
    message = "dice: predictions must be in [0, 1], got {}. Apply ops.sigmoid to logits first."
    require_within(pred, 0, 1, unweighted, message)
    overlap = P.reduce_sum(P.multiply(pred, target), axes)
    total = P.reduce_sum(P.add(pred, target), axes)
    smoothed = P.add(total, spread(non_negative("dice", "smooth", smooth), total))
    # Two empty masks agree, also without smoothing.
    divisor = P.select(P.equal(smoothed, 0), 1, smoothed)
    losses = P.divide(P.subtract(total, P.multiply(overlap, 2)), divisor)
    return reduced("dice", losses, reduction, sample_weight)
