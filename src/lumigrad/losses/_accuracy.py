"""The share of right answers. It is a metric, and has no gradient."""

import math

import numpy as np

from .. import _primitives as P
from .._core import INT64, Value
from .._core.errors import ArgumentTypeError, ShapeError
from .._core.tracebacks import warn
from .._core.typing import Array, ArrayLike
from .._numpy_api import unwrap, wrap_array
from .._numpy_api.convert import concrete_if_possible
from ..ops._arithmetic import ignore_float_errors
from ..ops._indexing import check_labels
from ..ops._operands import as_floating, as_int, as_real, normalize_axis
from ._reduction import reduce_losses, zero_weight_mask
from ._sequences import skips_padding
from ._targets import require_within

_WHAT = "accuracy"


@skips_padding
@ignore_float_errors
def accuracy(
    pred: ArrayLike,
    target: ArrayLike,
    *,
    axis: int = -1,
    ignore_index: int | None = None,
    from_logits: bool | None = None,
    reduction: str = "mean",
    sample_weight: ArrayLike | None = None,
) -> Array:
    """The share of samples whose largest logit is that of their class.

    Args:
        pred: Logits, with classes along `axis`. If there is only one for each sample, of shape
            `(rows,)` or `(rows, 1)`, it is the logit of class 1 against class 0.
        target: Integer labels without that axis, or one-hot rows or probabilities with it.
        axis: The axis of the classes.
        ignore_index: A label whose samples are left out.
        from_logits: With one number for each sample: True if it is a logit, and False if it is the
            probability of class 1. By default it is read as a logit, with a warning if the numbers
            look like probabilities.
        reduction: "mean", "sum", or "none" for a 1 or 0 for each sample.
        sample_weight: A weight for each sample.

    Returns:
        A scalar, or with "none", an array with an element for each sample.

    Example:
        >>> float(losses.accuracy(np.array([[2.0, 0.0], [3.0, 1.0]]), np.array([0, 1])))
        0.5
    """
    logits, labels = P.stop_gradient(as_floating(_WHAT, pred)[0]), as_real(_WHAT, target)
    if len(logits.shape) == 1 and labels.shape:
        logits, axis = P.reshape(logits, (*logits.shape, 1)), -1
        labels = P.reshape(labels, logits.shape) if labels.size == logits.size else labels
    axis = normalize_axis(_WHAT, axis, logits.shape)
    samples, classes = P.without(logits.shape, [axis]), logits.shape[axis]
    if labels.shape not in (samples, logits.shape):
        raise ShapeError(
            f"accuracy: for logits of shape {np.shape(pred)} with classes on axis {axis}, expected "
            f"labels of shape {samples} or probabilities of shape {logits.shape}, got "
            f"{np.shape(target)}."
        )
    is_soft = classes > 1 and labels.shape == logits.shape
    if classes > 1 and not is_soft and labels.dtype.kind == "f":
        raise ArgumentTypeError(
            f"accuracy: expected integer labels, got {labels.dtype}. Use .astype(int)."
        )
    labels = _argmax(labels, axis) if is_soft else P.reshape(labels, samples)
    excluded, counts = zero_weight_mask(_WHAT, sample_weight, samples), None
    if ignore_index is not None:
        ignored = unwrap(wrap_array(labels) == as_int(_WHAT, "ignore_index", ignore_index, None))
        excluded = ignored if excluded is None else P.bitwise_or(excluded, ignored)
        counts = P.cast(P.invert(ignored), logits.dtype)
    if classes == 1:
        labels = P.cast(labels, logits.dtype)
        message = "accuracy: with one logit a sample, targets run from 0 to 1, got {}."
        require_within(labels, 0, 1, excluded, message)
        says_one = _predicts_class_one(P.reshape(logits, samples), from_logits, excluded)
        right = P.equal(says_one, P.less(0.5, labels))
    else:
        labels = P.cast(labels, INT64)
        check_labels(_WHAT, labels if excluded is None else P.select(excluded, 0, labels), classes)
        right = P.equal(_argmax(logits, axis), labels)
    # A prediction of NaN is never right.
    has_no_nan = P.reduce_min(P.less_equal(logits, math.inf), [axis])
    scores = P.cast(P.bitwise_and(right, has_no_nan), logits.dtype)
    scores = scores if counts is None else P.multiply(scores, counts)
    return reduce_losses(_WHAT, scores, reduction, sample_weight, counts)


def _predicts_class_one(scores: Value, from_logits: bool | None, excluded: Value | None) -> Value:
    """Where the one score of each sample means class 1."""
    if from_logits is None:
        if _look_like_probabilities(scores, excluded):
            warn(
                "accuracy: all predictions are in [0, 1], like probabilities, but they are read as "
                "logits, so that any above 0 means class 1. Pass from_logits=False if they are "
                "probabilities, or from_logits=True to silence this."
            )
    elif not from_logits:
        message = "accuracy: with from_logits=False, predictions run from 0 to 1, got {}."
        require_within(scores, 0, 1, excluded, message)
        return P.less(0.5, scores)
    return P.less(0, scores)


def _look_like_probabilities(scores: Value, excluded: Value | None) -> bool:
    """Whether all scores are in [0, 1], and one of them would mean class 0 as a probability but
    class 1 as a logit."""
    counted = wrap_array(scores if excluded is None else P.select(excluded, 0, scores))
    suspicious = ~np.any((counted < 0) | (counted > 1)) & np.any((counted > 0) & (counted <= 0.5))
    return bool(concrete_if_possible(unwrap(suspicious), "telling logits from probabilities"))


def _argmax(values: Value, axis: int) -> Value:
    return unwrap(np.argmax(wrap_array(values), axis))
