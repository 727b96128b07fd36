"""Losses against targets that say yes or no."""

from .. import _primitives as P
from .._core import Value, full
from .._core.typing import Array, ArrayLike, Axis, Scalar
from ..ops._arithmetic import ignore_float_errors, is_constant
from ..ops._formulas import log_sigmoid_of, rectified, softplus_of
from ..ops._operands import (
    as_fraction,
    as_non_negative,
    as_scalar,
    broadcast_option,
    normalize_axes,
)
from ._reduction import (
    masked_elementwise,
    reduce_elementwise,
    reduce_losses,
    weighted,
    zero_weight_mask,
)
from ._sequences import skips_padding
from ._targets import match_pair, require_within


def _require_probabilities(what: str, target: Value, excluded: Value | None) -> None:
    message = (
        f"{what}: targets must be in [0, 1], got {{}}. For labels such as -1 and 1, or 0 and 255, "
        "pass `target == 1` or `target == 255`."
    )
    require_within(target, 0, 1, excluded, message)


def _binary_cross_entropy(logits: Value, target: Value, positive_share: Value) -> Value:
    # Two terms that are never negative, so nothing cancels. They share their exp and log.
    if_positive = weighted(positive_share, P.negative(log_sigmoid_of(logits)))
    return P.add(if_positive, weighted(P.subtract(1, target), softplus_of(logits)))


@skips_padding
@ignore_float_errors
def binary_cross_entropy_with_logits(
    pred: ArrayLike,
    target: ArrayLike,
    *,
    weight: ArrayLike | None = None,
    pos_weight: ArrayLike | None = None,
    reduction: str = "mean",
    sample_weight: ArrayLike | None = None,
) -> Array:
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
    logits, target = match_pair(what, pred, target)
    excluded = zero_weight_mask(what, sample_weight, logits.shape)
    if pos_weight is not None:
        pos_weight = broadcast_option(what, "pos_weight", pos_weight, target)
    if weight is not None:
        weight = broadcast_option(what, "weight", weight, target)
        zero = P.equal(weight, 0)
        excluded = zero if excluded is None else P.bitwise_or(excluded, zero)
    _require_probabilities(what, target, excluded)

    def formula(logits: Value, target: Value) -> Value:
        share = target if pos_weight is None else P.multiply(target, pos_weight)
        return _binary_cross_entropy(logits, target, share)

    losses = masked_elementwise(formula, (logits, target), excluded)
    if weight is not None:
        losses = P.multiply(losses, weight)
    return reduce_losses(what, losses, reduction, sample_weight)


def modulating_factor(p_wrong: Value, gamma: Value) -> Value:
    """The focal loss's p_wrong ** gamma, with a finite slope at 0 for every gamma."""
    for exponent in range(5):
        if is_constant(gamma, exponent):
            return P.integer_power(p_wrong, exponent)
    certain, gamma = P.less_equal(p_wrong, 0), P.broadcast_like(gamma, p_wrong)
    at_zero = P.select(P.equal(gamma, 0), full(p_wrong.shape, 1, p_wrong.dtype), 0)
    return P.select(
        certain, at_zero, P.exp(P.multiply(gamma, P.log(P.select(certain, 1, p_wrong))))
    )


def _mix_by_target(target: Value, if_positive: Value, if_negative: Value) -> Value:
    return P.add(P.multiply(target, if_positive), P.multiply(P.subtract(1, target), if_negative))


@skips_padding
@ignore_float_errors
def binary_focal(
    pred: ArrayLike,
    target: ArrayLike,
    *,
    gamma: Scalar = 2.0,
    alpha: Scalar | None = None,
    reduction: str = "mean",
    sample_weight: ArrayLike | None = None,
) -> Array:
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
    logits, target = match_pair(what, pred, target)
    _require_probabilities(what, target, zero_weight_mask(what, sample_weight, logits.shape))
    gamma = as_non_negative(what, "gamma", gamma)
    if alpha is not None:
        alpha = P.broadcast_like(as_fraction(what, "alpha", alpha), target)

    def formula(logits: Value, target: Value) -> Value:
        p_wrong = _mix_by_target(target, P.logistic(P.negative(logits)), P.logistic(logits))
        factor = modulating_factor(p_wrong, gamma)
        if alpha is not None:
            factor = P.multiply(factor, _mix_by_target(target, alpha, P.subtract(1, alpha)))
        return P.multiply(factor, _binary_cross_entropy(logits, target, target))

    return reduce_elementwise(what, formula, (logits, target), reduction, sample_weight)


def _hinge(
    what: str, pred: Value, target: Value, margin: object, sample_weight: object, power: int
) -> Value:
    pred, target = match_pair(what, pred, target)
    excluded = zero_weight_mask(what, sample_weight, pred.shape)
    message = (
        f"{what}: targets must be 1 and -1, or 1 and 0, got {{}}. For two other labels, pass "
        "`target == label`. For more classes, use cross_entropy."
    )
    require_within(target, -1, 1, excluded, message)
    wanted = P.broadcast_like(as_scalar(what, "margin", margin), pred)

    def formula(pred: Value, target: Value) -> Value:
        # Labels of 0 would give a constant loss and teach nothing, so they stand for -1.
        agreement = P.multiply(pred, P.select(P.equal(target, 0), -1, target))
        shortfall = rectified(P.subtract(wanted, agreement))
        return P.square(shortfall) if power == 2 else shortfall

    return masked_elementwise(formula, (pred, target), excluded)


@skips_padding
@ignore_float_errors
def hinge(
    pred: ArrayLike,
    target: ArrayLike,
    *,
    margin: Scalar = 1.0,
    reduction: str = "mean",
    sample_weight: ArrayLike | None = None,
) -> Array:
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
    return reduce_losses("hinge", losses, reduction, sample_weight)


@skips_padding
@ignore_float_errors
def squared_hinge(
    pred: ArrayLike,
    target: ArrayLike,
    *,
    margin: Scalar = 1.0,
    reduction: str = "mean",
    sample_weight: ArrayLike | None = None,
) -> Array:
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
    return reduce_losses("squared_hinge", losses, reduction, sample_weight)


@ignore_float_errors
def contrastive(
    pred: ArrayLike,
    target: ArrayLike,
    *,
    margin: Scalar = 1.0,
    reduction: str = "mean",
    sample_weight: ArrayLike | None = None,
) -> Array:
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
    distance, target = match_pair(what, pred, target)
    margin = P.broadcast_like(as_non_negative(what, "margin", margin), distance)
    _require_probabilities(what, target, zero_weight_mask(what, sample_weight, distance.shape))

    def formula(distance: Value, target: Value) -> Value:
        shortfall = rectified(P.subtract(margin, distance))
        return _mix_by_target(target, P.square(distance), P.square(shortfall))

    return reduce_elementwise(what, formula, (distance, target), reduction, sample_weight)


@ignore_float_errors
def dice(
    pred: ArrayLike,
    target: ArrayLike,
    *,
    smooth: Scalar = 1.0,
    axis: Axis | None = None,
    reduction: str = "mean",
    sample_weight: ArrayLike | None = None,
) -> Array:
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
    pred, target = match_pair("dice", pred, target)
    if axis is None and len(pred.shape) > 1:
        axis = tuple(range(1, len(pred.shape)))
    axes = normalize_axes("dice", axis, pred.shape)
    excluded = zero_weight_mask("dice", sample_weight, P.without(pred.shape, axes))
    if excluded is not None:
        excluded = P.broadcast(excluded, pred.shape, axes)
        hidden = P.bitwise_and(excluded, P.invert(P.is_finite(P.multiply(pred, target))))
        pred, target = P.select(hidden, 0, pred), P.select(hidden, 0, target)
    _require_probabilities("dice", target, excluded)
    message = "dice: predictions must be in [0, 1], got {}. Apply ops.sigmoid to logits first."
    require_within(pred, 0, 1, excluded, message)
    overlap = P.reduce_sum(P.multiply(pred, target), axes)
    total = P.reduce_sum(P.add(pred, target), axes)
    smoothed = P.add(total, P.broadcast_like(as_non_negative("dice", "smooth", smooth), total))
    # Two empty masks agree, also without smoothing.
    divisor = P.select(P.equal(smoothed, 0), 1, smoothed)
    losses = P.divide(P.subtract(total, P.multiply(overlap, 2)), divisor)
    return reduce_losses("dice", losses, reduction, sample_weight)
