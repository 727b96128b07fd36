"""Matching targets with predictions, and checking their range."""

import math

from .. import _primitives as P
from .._core import Value
from .._core.errors import ArgumentError, ShapeError
from .._core.tracebacks import warn
from .._core.typing import Operand
from .._numpy_api import is_weak
from .._numpy_api.convert import concrete_if_possible
from .._numpy_api.promotion import promoted_to
from ..ops._operands import as_floating, as_real

# How far rounding may take a probability past 0 or 1, as in mixed or resampled targets.
_SLACK = 1e-3
# Noise or cubic resampling may take a target this far out of range. One that is further out is
# taken for another coding of the labels, such as -1 or 2.
_OVERSHOOT = 0.5


def promote_pair(what: str, pred: Operand, target: Operand) -> list[Value]:
    """Prediction and target in one floating dtype. Integer targets adopt the prediction's."""
    (pred,), value = as_floating(what, pred), as_real(what, target)
    if value.dtype.kind == "f" and not is_weak(target) and value.dtype > pred.dtype:
        return [promoted_to(pred, value.dtype), value]
    return [pred, P.cast(value, pred.dtype)]


def match_pair(what: str, pred: Operand, target: Operand) -> list[Value]:
    """Prediction and target in one dtype and shape. Only a scalar target is broadcast."""
    pred, target = promote_pair(what, pred, target)
    if target.shape not in (pred.shape, ()):
        raise ShapeError(
            f"{what}: the prediction has shape {pred.shape} and the target {target.shape}. "
            "Reshape one to match the other: losses do not broadcast."
        )
    return [pred, P.broadcast_like(target, pred)]


def require_within(
    values: Value,
    lowest: float,
    highest: float,
    excluded: Value | None,
    message: str,
    overshoot: float = _OVERSHOOT,
) -> None:
    """Raise `message`, with an offending value for its {}, unless all values that are not
    `excluded` are in the range. Up to `overshoot` beyond it, only warn. NaN passes, since it shows
    in the loss."""
    if 0 in values.shape:
        return
    values, axes = P.stop_gradient(values), range(len(values.shape))
    unchecked = P.is_nan(values)
    if excluded is not None:
        unchecked = P.bitwise_or(unchecked, excluded)
    values = P.select(unchecked, lowest, values)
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
