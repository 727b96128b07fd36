"""What all losses share: pairing predictions with targets, weighting, and reducing."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from .. import _primitives as P
from .._core import Shape, Value
from .._core.errors import ArgumentError, ShapeError
from .._core.tracebacks import warn
from .._numpy_api import is_weak, wrap
from .._numpy_api.convert import concrete_if_possible
from .._numpy_api.promotion import promoted_to
from ..ops._operands import floating, mean, real, spread, spread_along

# How far rounding may take a probability past 0 or 1, as in mixed or resampled targets.
_SLACK = 1e-3
# Noise or cubic resampling may go this far. Other labels, such as -1 or 2, go further.
_OVERSHOOT = 0.5


def promoted(what: str, pred: Any, target: Any) -> list[Value]:
    """Both in one floating dtype. Integer and boolean targets adopt the prediction's."""
    (pred,), value = floating(what, pred), real(what, target)
    if value.dtype.kind == "f" and not is_weak(target) and value.dtype > pred.dtype:
        return [promoted_to(pred, value.dtype), value]
    return [pred, P.cast(value, pred.dtype)]


def paired(what: str, pred: Any, target: Any) -> list[Value]:
    """Both in one dtype and shape. Only a scalar target is broadcast."""
    pred, target = promoted(what, pred, target)
    if target.shape not in (pred.shape, ()):
        raise ShapeError(
            f"{what}: the prediction has shape {pred.shape} and the target {target.shape}. "
            "Reshape one to match the other: losses do not broadcast."
        )
    return [pred, spread(target, pred)]


def weighted(weights: Value, terms: Value) -> Value:
    """weights * terms, where a weight of 0 hides an infinite term."""
    hidden = P.bitwise_and(P.equal(weights, 0), P.equal(P.absolute(terms), math.inf))
    return P.multiply(weights, P.select(hidden, 0, terms))


def sample_weights(what: str, item: object, shape: Shape) -> Value:
    weights = real(f"{what}: sample_weight", item)
    leading = shape[: len(weights.shape)]
    if len(leading) < len(weights.shape) or any(
        own not in (1, wanted) for own, wanted in zip(weights.shape, leading, strict=True)
    ):
        raise ShapeError(
            f"{what}: expected sample_weight to match the leading axes of the losses, "
            f"{shape}, got shape {weights.shape}."
        )
    return spread_along(P.broadcast_to(weights, leading), shape, range(len(leading)))


def left_out(what: str, sample_weight: object, shape: Shape) -> Value | None:
    """Which of the losses of this shape have a weight of 0, if there are weights."""
    if sample_weight is None:
        return None
    return P.equal(sample_weights(what, sample_weight, shape), 0)


def elementwise(
    formula: Callable[..., Value], operands: Sequence[Value], unweighted: Value | None
) -> Value:
    """`formula(*operands)`, with 0 for each `unweighted` loss that meets NaN or infinity.

    Masking the result alone would leave 0 * NaN in the gradient, so the operands are replaced too.
    Finite losses stay, since they are the derivative by their weights.
    """
    if unweighted is None:
        return formula(*operands)
    fixed = [P.stop_gradient(operand) for operand in operands]
    finite = functools.reduce(P.bitwise_and, map(P.is_finite, [formula(*fixed), *fixed]))
    hidden = P.bitwise_and(unweighted, P.invert(finite))
    return P.select(hidden, 0, formula(*[P.select(hidden, 1, operand) for operand in operands]))


def require_within(
    values: Value,
    lowest: float,
    highest: float,
    unweighted: Value | None,
    message: str,
    overshoot: float = _OVERSHOOT,
) -> None:
    """Raise `message`, with an offending value for its {}, unless the values that have a weight
    are in the range. Up to `overshoot` beyond it, only warn. NaN passes: it shows in the loss."""
    if 0 in values.shape:
        return
    values, axes = P.stop_gradient(values), range(len(values.shape))
    unjudged = P.is_nan(values)
    if unweighted is not None:
        unjudged = P.bitwise_or(unjudged, unweighted)
    values = P.select(unjudged, lowest, values)
    least = P.reduce_min(values, axes)
    most = least if highest == math.inf else P.reduce_max(values, axes)

    def beyond(margin: float) -> Value:
        return P.bitwise_or(P.less(least, lowest - margin), P.less(highest + margin, most))

    if overshoot < math.inf:
        example = P.select(P.less(least, lowest - overshoot), least, most)
        P.check(P.invert(beyond(overshoot)), P.Failure(ArgumentError, message), example)
    if concrete_if_possible(beyond(_SLACK), "the range of a loss's targets"):
        rule = message.partition(", got")[0]
        warn(f"{rule}, but some lie outside that range. They are used as they are.")


def reduced_elementwise(
    what: str,
    formula: Callable[..., Value],
    operands: Sequence[Value],
    reduction: str,
    sample_weight: object,
) -> Value:
    """The caller's result for a loss that is `formula` of each element of the operands."""
    unweighted = left_out(what, sample_weight, operands[0].shape)
    return reduced(what, elementwise(formula, operands, unweighted), reduction, sample_weight)


def reduced(
    what: str, losses: Value, reduction: str, sample_weight: Any, counts: Value | None = None
) -> Any:
    """The caller's result. `counts` is what each loss adds to the divisor of a mean, if not 1."""
    if reduction not in ("mean", "sum", "none"):
        raise ArgumentError(
            f'{what}: expected "mean", "sum" or "none" for reduction, got {reduction!r}.'
        )
    if sample_weight is not None:
        weights = P.cast(sample_weights(what, sample_weight, losses.shape), losses.dtype)
        losses = weighted(weights, losses)
        counts = weights if counts is None else P.multiply(counts, weights)
    axes = range(len(losses.shape))
    if reduction == "none":
        return wrap(losses)
    if reduction == "sum":
        return wrap(P.reduce_sum(losses, axes))
    if counts is None:
        return wrap(mean(losses, axes))
    return wrap(P.divide(P.reduce_sum(losses, axes), P.reduce_sum(counts, axes)))
