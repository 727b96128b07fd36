"""Weighting losses by sample, and reducing them to a sum or a mean."""

import functools
import math
from collections.abc import Callable, Sequence

from .. import _primitives as P
from .._core import Shape, Value
from .._core.errors import ArgumentError, ShapeError
from .._core.typing import Array
from .._numpy_api import wrap
from ..ops._arithmetic import broadcast_along, broadcasts_to, mean
from ..ops._operands import as_real


def weighted(weights: Value, terms: Value) -> Value:
    """weights * terms, except that 0 * inf is 0."""
    hidden = P.bitwise_and(P.equal(weights, 0), P.equal(P.absolute(terms), math.inf))
    return P.multiply(weights, P.select(hidden, 0, terms))


def sample_weights(what: str, item: object, shape: Shape) -> Value:
    weights = as_real(f"{what}: sample_weight", item)
    leading = shape[: len(weights.shape)]
    if not broadcasts_to(weights.shape, leading):
        raise ShapeError(
            f"{what}: expected sample_weight to match the leading axes of the losses, "
            f"{shape}, got shape {weights.shape}."
        )
    return broadcast_along(P.broadcast_to(weights, leading), shape, range(len(leading)))


def zero_weight_mask(what: str, sample_weight: object, shape: Shape) -> Value | None:
    """Which of the losses of this shape have a weight of 0, if there are weights."""
    if sample_weight is None:
        return None
    return P.equal(sample_weights(what, sample_weight, shape), 0)


def masked_elementwise(
    formula: Callable[..., Value], operands: Sequence[Value], excluded: Value | None
) -> Value:
    """`formula(*operands)`, with 0 for each `excluded` loss that is or reads NaN or infinity.

    Masking the result alone would leave 0 * NaN in the gradient, so the operands are replaced too.
    An excluded loss that is finite stays, since it is the derivative with respect to its weight.
    """
    if excluded is None:
        return formula(*operands)
    detached = [P.stop_gradient(operand) for operand in operands]
    finite = functools.reduce(P.bitwise_and, map(P.is_finite, [formula(*detached), *detached]))
    hidden = P.bitwise_and(excluded, P.invert(finite))
    return P.select(hidden, 0, formula(*[P.select(hidden, 1, operand) for operand in operands]))


def reduce_elementwise(
    what: str,
    formula: Callable[..., Value],
    operands: Sequence[Value],
    reduction: str,
    sample_weight: object,
) -> Array:
    """The caller's result for a loss that is `formula` of each element of the operands."""
    excluded = zero_weight_mask(what, sample_weight, operands[0].shape)
    return reduce_losses(
        what, masked_elementwise(formula, operands, excluded), reduction, sample_weight
    )


def reduce_losses(
    what: str, losses: Value, reduction: str, sample_weight: object, counts: Value | None = None
) -> Array:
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
