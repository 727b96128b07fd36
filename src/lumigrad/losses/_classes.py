"""Losses between logits and one of several classes, or a distribution over them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .. import _primitives as P
from .._core import INT64, Value, full
from .._core.errors import ArgumentTypeError, ShapeError
from .._core.tracebacks import warn
from .._core.typing import Array, ArrayLike, Operand, Scalar
from ..ops._arithmetic import (
    broadcast_along,
    ignore_float_errors,
    is_constant,
    mean,
    scaled,
)
from ..ops._indexing import check_labels, matches_label
from ..ops._operands import (
    as_floating,
    as_fraction,
    as_int,
    as_non_negative,
    as_real,
    expect_shape,
    normalize_axis,
)
from ..ops._softmax import log_softmax_of, log_softmax_parts
from ._binary import modulating_factor
from ._reduction import masked_elementwise, reduce_losses, weighted, zero_weight_mask
from ._sequences import skips_padding
from ._targets import match_pair, promote_pair, require_within


class _Losses(NamedTuple):
    """One loss a sample, and what each adds to the divisor of a mean, if not 1."""

    losses: Value
    counts: Value | None


def _blend(first: Value, second: Value, share: Value) -> Value:
    # A logit of -inf makes `second` infinite, and a share of 0 must not turn that into NaN.
    second = P.select(P.broadcast_to(P.equal(share, 0), second.shape), 0, second)
    return P.add(scaled(first, P.subtract(1, share)), scaled(second, share))


def _zero_broken_samples(by_class: Value, axis: int, excluded: Value | None) -> Value:
    """Logits or probabilities, with zeros for each `excluded` sample that holds NaN or has no
    finite maximum. Those would put NaN in the gradient, whatever their weight."""
    if excluded is None or 0 in by_class.shape:
        return by_class
    broken = P.invert(P.is_finite(P.reduce_max(P.stop_gradient(by_class), [axis])))
    hidden = P.broadcast(P.bitwise_and(excluded, broken), by_class.shape, [axis])
    return P.select(hidden, 0, by_class)


class _Criterion(NamedTuple):
    """What cross-entropy and the focal loss have in common."""

    what: str
    # From a class's negative log-probability to its loss.
    penalty: Callable[[Value], Value]
    weight: ArrayLike | None
    smoothing: Value
    sample_weight: object

    def __call__(
        self, pred: Operand, target: Operand, axis: int, ignore_index: int | None
    ) -> _Losses:
        (logits,), labels = as_floating(self.what, pred), as_real(self.what, target)
        axis = normalize_axis(self.what, axis, logits.shape)
        samples = P.without(logits.shape, [axis])
        if logits.shape[axis] == 1:
            warn(
                f"{self.what}: logits of shape {logits.shape} have one class on axis {axis}, so "
                "the loss is always 0 and nothing is learnt. Give the model one output a class, "
                "or use losses.binary_cross_entropy_with_logits."
            )
        excluded = zero_weight_mask(self.what, self.sample_weight, samples)
        if labels.shape == logits.shape:
            if ignore_index is not None:
                raise ArgumentTypeError(
                    f"{self.what}: ignore_index needs labels, got probabilities of shape "
                    f"{labels.shape}. Use sample_weight to leave samples out."
                )
            operands = promote_pair(self.what, pred, target)
            logits, probabilities = (_zero_broken_samples(x, axis, excluded) for x in operands)
            rule = f"{self.what}: targets are probabilities of 0 or more"
            skipped = None if excluded is None else P.broadcast(excluded, logits.shape, [axis])
            require_within(probabilities, 0, math.inf, skipped, rule, overshoot=math.inf)
            return self._against_probabilities(logits, probabilities, axis)
        if labels.shape != samples:
            raise ShapeError(
                f"{self.what}: for logits of shape {logits.shape} with classes on axis {axis}, "
                f"expected labels of shape {samples} or probabilities of shape {logits.shape}, "
                f"got {labels.shape}."
            )
        if labels.dtype.kind == "f":
            raise ArgumentTypeError(
                f"{self.what}: expected integer labels, got {labels.dtype}. Use .astype(int)."
            )
        return self._against_labels(
            _zero_broken_samples(logits, axis, excluded), labels, axis, ignore_index, excluded
        )

    def _class_weights(self, logits: Value, axis: int) -> Value:
        weights = P.cast(as_real(f"{self.what}: weight", self.weight), logits.dtype)
        expect_shape(self.what, "weight, one number a class,", weights, (logits.shape[axis],))
        return broadcast_along(weights, logits.shape, [axis])

    def _by_class(self, logits: Value, axis: int) -> Value:
        terms = self.penalty(P.negative(log_softmax_of(logits, (axis,))))
        return terms if self.weight is None else weighted(self._class_weights(logits, axis), terms)

    def _smoothed(self, losses: Value, logits: Value, axis: int) -> Value:
        if is_constant(self.smoothing, 0):
            return losses
        return _blend(losses, mean(self._by_class(logits, axis), [axis]), self.smoothing)

    def _against_probabilities(self, logits: Value, target: Value, axis: int) -> _Losses:
        losses = P.reduce_sum(weighted(target, self._by_class(logits, axis)), [axis])
        return _Losses(self._smoothed(losses, logits, axis), None)

    def _against_labels(
        self, logits: Value, labels: Value, axis: int, ignore: int | None, excluded: Value | None
    ) -> _Losses:
        ignored = counts = None
        if ignore is not None:
            marker = np.asarray(as_int(self.what, "ignore_index", ignore, None), INT64)
            labels = P.cast(labels, INT64)
            ignored = P.equal(labels, P.broadcast_like(marker, labels))
            labels = P.select(ignored, 0, labels)
            # Padding may hold anything, and must not reach the gradient.
            logits = P.select(P.broadcast(ignored, logits.shape, [axis]), 0, logits)
        checked = (
            labels
            if excluded is None
            else P.select(excluded, full(labels.shape, 0, labels.dtype), labels)
        )
        check_labels(self.what, checked, logits.shape[axis])
        chosen = matches_label(labels, logits.shape, axis)

        def of_label(by_class: Value) -> Value:
            return P.reduce_sum(P.select(chosen, by_class, 0), [axis])

        shifted, normalizer = log_softmax_parts(logits, (axis,))
        losses = self.penalty(P.subtract(normalizer, of_label(shifted)))
        if self.weight is not None:
            counts = of_label(self._class_weights(logits, axis))
            losses = weighted(counts, losses)
        losses = self._smoothed(losses, logits, axis)
        if ignored is None:
            return _Losses(losses, counts)
        counts = full(losses.shape, 1, losses.dtype) if counts is None else counts
        return _Losses(P.select(ignored, 0, losses), P.select(ignored, 0, counts))


@skips_padding
@ignore_float_errors
def cross_entropy(
    pred: ArrayLike,
    target: ArrayLike,
    *,
    axis: int = -1,
    weight: ArrayLike | None = None,
    ignore_index: int | None = None,
    label_smoothing: Scalar = 0.0,
    reduction: str = "mean",
    sample_weight: ArrayLike | None = None,
) -> Array:
    """The cross-entropy between `softmax(pred)` and labels or probabilities.

    Args:
        pred: Logits, of shape (N, classes) or any other with the classes along `axis`.
        target: Integer labels, of that shape without `axis`, or probabilities of the shape of
            `pred`.
        axis: The axis of the classes.
        weight: One number for each class. With labels, the mean divides by the total weight of
            those that are not `ignore_index`.
        ignore_index: A label whose samples are left out, such as that of padding.
        label_smoothing: The share of each target that is spread evenly over all classes.
        reduction: "mean", "sum" or "none".
        sample_weight: Weights that match the leading axes of the losses, such as (N,). The mean is
            then a weighted one, and a weight of 0 leaves a sample out.

    Returns:
        A scalar, or with "none", losses of the shape of `pred` without `axis`.

    Example:
        >>> print(losses.cross_entropy(np.zeros((2, 4)), np.array([0, 3])).round(3))  # log(4)
        1.386
    """
    what = "cross_entropy"
    smoothing = as_fraction(what, "label_smoothing", label_smoothing)
    criterion = _Criterion(what, lambda log_loss: log_loss, weight, smoothing, sample_weight)
    losses, counts = criterion(pred, target, axis, ignore_index)
    return reduce_losses(what, losses, reduction, sample_weight, counts)


@skips_padding
@ignore_float_errors
def focal(
    pred: ArrayLike,
    target: ArrayLike,
    *,
    gamma: Scalar = 2.0,
    axis: int = -1,
    weight: ArrayLike | None = None,
    ignore_index: int | None = None,
    reduction: str = "mean",
    sample_weight: ArrayLike | None = None,
) -> Array:
    """Cross-entropy in which a class of probability `p` counts `(1 - p) ** gamma` times.

    Args:
        pred: Logits, of shape (N, classes) or any other with the classes along `axis`.
        target: Integer labels, of that shape without `axis`, or probabilities of the shape of
            `pred`.
        gamma: How strongly easy samples are played down, 0 or more.
        axis: The axis of the classes.
        weight: One number for each class. With labels, the mean divides by the total weight of
            those that are not `ignore_index`.
        ignore_index: A label whose samples are left out, such as that of padding.
        reduction: "mean", "sum" or "none".
        sample_weight: Weights that match the leading axes of the losses, such as (N,). The mean is
            then a weighted one, and a weight of 0 leaves a sample out.

    Returns:
        A scalar, or with "none", losses of the shape of `pred` without `axis`.

    Example:
        >>> print(losses.focal(np.zeros((2, 2)), np.array([0, 1])).round(3))  # log(2) / 4
        0.173
    """
    gamma = as_non_negative("focal", "gamma", gamma)

    def penalty(log_loss: Value) -> Value:
        p_wrong = P.negative(P.expm1(P.negative(log_loss)))
        # The factor's slope is 0 at an infinite loss, and 0 * inf would put NaN in the gradient.
        infinite = P.equal(log_loss, math.inf)
        focused = P.multiply(modulating_factor(p_wrong, gamma), P.select(infinite, 0, log_loss))
        return P.select(infinite, log_loss, focused)

    criterion = _Criterion("focal", penalty, weight, np.zeros(()), sample_weight)
    losses, counts = criterion(pred, target, axis, ignore_index)
    return reduce_losses("focal", losses, reduction, sample_weight, counts)


@ignore_float_errors
def kl_divergence(
    pred: ArrayLike,
    target: ArrayLike,
    *,
    log_target: bool = False,
    reduction: str = "mean",
    sample_weight: ArrayLike | None = None,
) -> Array:
    """The Kullback-Leibler divergence, from the terms `target * (log(target) - pred)`.

    Args:
        pred: Log-probabilities, of shape (N, ...), as `ops.log_softmax` gives them.
        target: Probabilities, of the same shape.
        log_target: If true, `target` holds log-probabilities too.
        reduction: "batchmean" sums over each sample and averages over the batch, which gives the
            divergence proper. "mean" averages over all elements. "sum" and "none" work too.
        sample_weight: Weights that match the leading axes of the losses, such as (N,). The mean is
            then a weighted one, and a weight of 0 leaves a sample out.

    Returns:
        A scalar, or with "none", a loss for each element of `pred`.

    Example:
        >>> pred, target = np.log([[0.5, 0.5]]), np.array([[1.0, 0.0]])
        >>> print(losses.kl_divergence(pred, target, reduction="batchmean").round(3))
        0.693
    """
    what = "kl_divergence"
    pred, target = match_pair(what, pred, target)

    def formula(pred: Value, target: Value) -> Value:
        if log_target:
            target, log_of_target = P.exp(target), P.select(P.equal(target, -math.inf), 0, target)
        else:
            log_of_target = P.log(P.select(P.equal(target, 0), 1, target))
        return weighted(target, P.subtract(log_of_target, pred))

    excluded = zero_weight_mask(what, sample_weight, pred.shape)
    rule = f"{what}: predictions are log-probabilities of 0 or less, as ops.log_softmax gives"
    require_within(pred, -math.inf, 0, excluded, rule, overshoot=math.inf)
    losses = masked_elementwise(formula, (pred, target), excluded)
    if reduction == "batchmean":
        losses, reduction = P.reduce_sum(losses, range(1, len(losses.shape))), "mean"
    return reduce_losses(what, losses, reduction, sample_weight)
