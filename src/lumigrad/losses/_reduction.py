"""What all losses share: pairing predictions with targets, weighting, and reducing."""

import math
from typing import Any

from .. import _primitives as P
from .._core import Value
from .._core.errors import ArgumentError, ShapeError
from .._numpy_api import is_weak, wrap
from ..ops._operands import floating, mean, real, spread, spread_along


def promoted(what: str, pred: Any, target: Any) -> list[Value]:
    """Both in one floating dtype. Integer and boolean targets adopt the prediction's."""
    (pred,), value = floating(what, pred), real(what, target)
    if value.dtype.kind == "f" and not is_weak(target) and value.dtype > pred.dtype:
        return [P.cast(pred, value.dtype), value]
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


def _sample_weights(what: str, item: Any, losses: Value) -> Value:
    weights = P.cast(real(f"{what}: sample_weight", item), losses.dtype)
    leading = losses.shape[: len(weights.shape)]
    if len(leading) < len(weights.shape) or any(
        own not in (1, wanted) for own, wanted in zip(weights.shape, leading, strict=True)
    ):
        raise ShapeError(
            f"{what}: expected sample_weight to match the leading axes of the losses, "
            f"{losses.shape}, got shape {weights.shape}."
        )
    return spread_along(P.broadcast_to(weights, leading), losses.shape, range(len(leading)))


def reduced(
    what: str, losses: Value, reduction: str, sample_weight: Any, counts: Value | None = None
) -> Any:
    """The caller's result. `counts` is what each loss adds to the divisor of a mean, if not 1."""
    if reduction not in ("mean", "sum", "none"):
        raise ArgumentError(
            f'{what}: expected "mean", "sum" or "none" for reduction, got {reduction!r}.'
        )
    if sample_weight is not None:
        weights = _sample_weights(what, sample_weight, losses)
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
