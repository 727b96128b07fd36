"""Connectionist temporal classification (Graves et al., 2006)."""

import math

import numpy as np

from .. import _primitives as P
from .._autodiff import stop_gradient
from .._control import scan
from .._core import INT64, Value
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._core.typing import Array, ArrayLike
from .._numpy_api import unwrap, wrap_array
from ..ops._arithmetic import ignore_float_errors
from ..ops._operands import as_floating, as_int, as_integers
from ..ops._padded import Padded, check_lengths
from ..ops._softmax import log_softmax
from ._reduction import reduce_losses, zero_weight_mask

_UNEVEN_TOTAL = P.Failure(
    ShapeError, "ctc: the target_lengths add up to {}, but the targets hold {} labels in all."
)


@ignore_float_errors
def ctc(
    pred: ArrayLike,
    target: ArrayLike,
    input_lengths: ArrayLike | None = None,
    target_lengths: ArrayLike | None = None,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
    *,
    sample_weight: ArrayLike | None = None,
) -> Array:
    """The negative log-probability of each label sequence, summed over all of its alignments.

    `pred` and `target` may each be an `nn.Padded`, or come with their lengths. Otherwise every step
    counts.

    Args:
        pred: Logits or log-probabilities, of shape (N, T, classes), batch first.
        target: Labels other than `blank`, of shape (N, S), or all rows' labels end to end.
        input_lengths: The N lengths of the rows of `pred`.
        target_lengths: The N lengths of the label sequences.
        blank: The class that stands for no label.
        reduction: "mean", "sum" or "none". "mean" divides each loss by its target's length before
            it averages.
        zero_infinity: A target that does not fit in its input has an infinite loss, or with this
            option 0. It has no gradient either way.
        sample_weight: A weight for each row, of shape (N,).

    Returns:
        A scalar, or with "none", losses of shape (N,).

    Example:
        >>> even = np.zeros((1, 2, 2))  # Three of the four alignments give the label.
        >>> round(float(np.exp(-losses.ctc(even, [[1]]))), 2)
        0.75
    """
    what = "ctc"
    pred, input_lengths = _with_lengths(pred, input_lengths, "input_lengths")
    target, target_lengths = _with_lengths(target, target_lengths, "target_lengths")
    logits = wrap_array(*as_floating(what, pred))
    labels = wrap_array(P.cast(as_integers(what, "target", target), INT64))
    if logits.ndim != 3 or not (labels.ndim == 1 or labels.shape[:-1] == logits.shape[:1]):
        raise ShapeError(
            f"{what}: expected pred of shape (N, T, classes), with the batch first, and a target "
            f"of shape (N, S), got {logits.shape} and {labels.shape}."
        )
    rows, steps, classes = logits.shape
    if not 0 <= (blank := as_int(what, "blank", blank, None)) < classes:
        raise ArgumentError(f"{what}: blank must be one of the {classes} classes, got {blank}.")
    if labels.ndim == 1 and target_lengths is None:
        raise ShapeError(f"{what}: a target with one axis needs target_lengths.")
    input_counts = _lengths("input_lengths", input_lengths, rows, steps)
    counts = _lengths("target_lengths", target_lengths, rows, labels.shape[-1])
    if labels.ndim == 1:
        labels = _padded_rows(labels, counts, steps)

    in_input = np.arange(steps) < input_counts[:, None]
    in_target = np.arange(labels.shape[1]) < counts[:, None]
    valid = (labels >= 0) & (labels < classes) & (labels != blank)
    wrong = in_target & ~valid
    if (excluded := zero_weight_mask(what, sample_weight, (rows,))) is not None:
        counted = ~wrap_array(excluded)[:, None]
        wrong = wrong & counted
        logits = np.where(counted[..., None] | np.isfinite(logits), logits, 0)
    message = f"{what}: labels must be from 0 to {classes - 1}, without blank={blank}, got {{}}."
    example = P.reduce_max(unwrap(np.where(wrong, labels, np.iinfo(INT64).min)), [0, 1])
    P.check(P.all_true(unwrap(~wrong)), P.Failure(ArgumentError, message), example)

    scores = log_softmax(np.where(in_input[..., None], logits, 0))
    labels = np.where(in_target & valid, labels, blank)
    losses = -_log_likelihood(scores, in_input, labels, counts, blank)
    if zero_infinity:
        losses = np.where(losses == math.inf, 0, losses)
    if reduction == "mean":
        losses = losses / np.maximum(counts, 1).astype(losses.dtype)
    return reduce_losses(what, unwrap(losses), reduction, sample_weight)


def _with_lengths(x: Value, lengths: Value | None, name: str) -> tuple[Value, Value | None]:
    if not isinstance(x, Padded):
        return x, lengths
    if lengths is not None:
        raise ArgumentTypeError(f"ctc: a Padded has its own lengths, so leave {name} out.")
    return x.values, x.lengths


def _lengths(name: str, given: Value | None, rows: int, most: int) -> Value:
    lengths = P.cast(
        as_integers("ctc", name, np.full(rows, most) if given is None else given), INT64
    )
    if lengths.shape != (rows,):
        raise ShapeError(
            f"ctc: expected {name} of shape ({rows},), got {lengths.shape}. The batch axis of pred "
            "comes first."
        )
    check_lengths(f"ctc: {name}", lengths, most)
    return wrap_array(lengths)


def _padded_rows(labels: Value, counts: Value, steps: int) -> Value:
    """Labels that lie end to end, as padded rows. An input emits at most `steps` labels."""
    total = unwrap(np.sum(counts))
    P.check(P.equal(total, len(labels)), _UNEVEN_TOTAL, total, np.int64(len(labels)))
    positions = (np.cumsum(counts) - counts)[:, None] + np.arange(min(len(labels), steps))
    return wrap_array(P.gather(unwrap(labels), [unwrap(np.minimum(positions, len(labels) - 1))]))


def _log_likelihood(
    scores: Value, in_input: Value, labels: Value, counts: Value, blank: int
) -> Value:
    """The forward algorithm. Its states are the labels, with a blank before and after each."""
    rows, width = len(labels), 2 * labels.shape[1] + 1
    pairs = np.stack([labels, np.full_like(labels, blank)], axis=-1).reshape(rows, width - 1)
    states = np.pad(pairs, [(0, 0), (1, 0)], constant_values=blank)
    # An alignment may skip a blank, unless it separates two equal labels.
    may_skip = states != _shifted(states, 2, blank)
    by_class = unwrap(np.swapaxes(scores, 1, 2))
    row_numbers = np.broadcast_to(np.arange(rows)[:, None], states.shape)
    emitted = np.moveaxis(wrap_array(P.gather(by_class, [row_numbers, unwrap(states)])), 2, 0)

    def advance(log_alpha: Value, step: tuple[Value, Value]) -> tuple[Value, None]:
        emission, is_in_input = step
        skipped = np.where(may_skip, _shifted(log_alpha, 2, -math.inf), -math.inf)
        extended = _logsumexp(log_alpha, _shifted(log_alpha, 1, -math.inf), skipped) + emission
        return np.where(is_in_input[:, None], extended, log_alpha), None

    start = np.full_like(emitted, -math.inf, shape=states.shape)
    start[:, 0] = 0
    log_alpha, _ = scan(advance, start, (emitted, in_input.T))
    # An alignment ends on the last label, or on the blank after it.
    ends = [np.arange(width) == 2 * counts[:, None] - back for back in (0, 1)]
    return _logsumexp(*[np.max(np.where(end, log_alpha, -math.inf), axis=1) for end in ends])


def _shifted(x: Value, count: int, fill: float) -> Value:
    return np.pad(x, [(0, 0), (count, 0)], constant_values=fill)[:, :-count]


def _logsumexp(first: Value, *others: Value) -> Value:
    """The log of the sum of exponentials, with a gradient of 0 where all are -inf."""
    maximum = first
    for other in others:
        maximum = np.maximum(maximum, other)
    impossible = maximum == -math.inf
    shift = stop_gradient(np.where(impossible, 0, maximum))
    total = sum((np.exp(other - shift) for other in others), np.exp(first - shift))
    return np.where(impossible, -math.inf, np.log(np.where(impossible, 1, total)) + shift)
