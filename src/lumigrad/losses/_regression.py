"""Losses between real-valued predictions and targets."""

import math
from typing import Any

from .. import _primitives as P
from .._core import Value
from .._core.errors import ShapeError
from ..ops._operands import non_negative, positive, quiet, real, require, spread
from ._reduction import paired, reduced


@quiet
def mse(pred: Any, target: Any, *, reduction: str = "mean", sample_weight: Any = None) -> Any:
    """The squared error."""
    error = P.subtract(*paired("mse", pred, target))
    return reduced("mse", P.square(error), reduction, sample_weight)


@quiet
def mae(pred: Any, target: Any, *, reduction: str = "mean", sample_weight: Any = None) -> Any:
    """The absolute error."""
    error = P.subtract(*paired("mae", pred, target))
    return reduced("mae", P.absolute(error), reduction, sample_weight)


@quiet
def msle(pred: Any, target: Any, *, reduction: str = "mean", sample_weight: Any = None) -> Any:
    """The squared error between log(1 + pred) and log(1 + target)."""
    error = P.subtract(*map(P.log1p, paired("msle", pred, target)))
    return reduced("msle", P.square(error), reduction, sample_weight)


@quiet
def huber(
    pred: Any, target: Any, *, delta: Any = 1.0, reduction: str = "mean", sample_weight: Any = None
) -> Any:
    """Half the squared error up to `delta`, and a line of slope `delta` beyond."""
    error = P.subtract(*paired("huber", pred, target))
    delta = spread(positive("huber", "delta", delta), error)
    slope = P.select(P.less(delta, P.absolute(error)), P.multiply(P.sign(error), delta), error)
    losses = P.multiply(slope, P.subtract(error, P.multiply(slope, 0.5)))
    return reduced("huber", losses, reduction, sample_weight)


def _stirling_remainder(counts: Value) -> Value:
    """Stirling's approximation of log(counts!), and 0 for counts up to 1."""
    large = P.less(1, counts)
    counts = P.select(large, counts, 1)
    leading = P.subtract(P.multiply(P.add(counts, 0.5), P.log(counts)), counts)
    return P.select(large, P.add(leading, 0.5 * math.log(2 * math.pi)), 0)


@quiet
def poisson(
    pred: Any,
    target: Any,
    *,
    log_input: bool = True,
    full: bool = False,
    eps: Any = 1e-8,
    reduction: str = "mean",
    sample_weight: Any = None,
) -> Any:
    """The Poisson negative log-likelihood of the counts `target`.

    `pred` is the log of the rate, or the rate itself with `log_input=False`. `full` adds Stirling's
    approximation of the term that does not depend on it.
    """
    pred, target = paired("poisson", pred, target)
    if log_input:
        rate, log_rate = P.exp(pred), pred
    else:
        rate, log_rate = pred, P.log(P.add(pred, spread(non_negative("poisson", "eps", eps), pred)))
    losses = P.subtract(rate, P.multiply(target, log_rate))
    if full:
        losses = P.add(losses, _stirling_remainder(target))
    return reduced("poisson", losses, reduction, sample_weight)


def _variances(what: str, var: Any, pred: Value) -> Value:
    var = P.cast(real(f"{what}: var", var), pred.dtype)
    if var.shape and var.shape == pred.shape[:-1]:
        var = P.reshape(var, (*var.shape, 1))
    if var.shape and (
        len(var.shape) != len(pred.shape)
        or any(own not in (1, wanted) for own, wanted in zip(var.shape, pred.shape, strict=True))
    ):
        raise ShapeError(
            f"{what}: expected var to be a scalar or of shape {pred.shape}, with axes of length 1 "
            f"where it is shared or without the last axis, got {var.shape}."
        )
    lowest = P.reduce_min(P.stop_gradient(var), range(len(var.shape)))
    require(what, "var", lowest, P.invert(P.less(lowest, 0)), "zero or more")
    return var


@quiet
def gaussian_nll(
    pred: Any,
    target: Any,
    var: Any,
    *,
    full: bool = False,
    eps: Any = 1e-6,
    reduction: str = "mean",
    sample_weight: Any = None,
) -> Any:
    """The negative log-likelihood of `target` under a normal with mean `pred` and variance `var`.

    A variance below `eps` counts as `eps` and keeps its gradient. `full` adds log(2 pi) / 2.
    """
    what = "gaussian_nll"
    pred, target = paired(what, pred, target)
    var = _variances(what, var, pred)
    floor, fixed = spread(non_negative(what, "eps", eps), var), P.stop_gradient(var)
    var = P.select(P.less(var, floor), P.add(P.subtract(var, fixed), floor), var)
    misfit = P.divide(P.square(P.subtract(pred, target)), spread(var, pred))
    losses = P.multiply(P.add(spread(P.log(var), pred), misfit), 0.5)
    if full:
        losses = P.add(losses, 0.5 * math.log(2 * math.pi))
    return reduced(what, losses, reduction, sample_weight)
