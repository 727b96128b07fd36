"""Elementwise activations.

Where a formula has two branches, each is analytic up to and including the seam, so that smooth
functions stay smooth to every order. An unused branch gets a harmless input, or its infinite slope
would turn a zero cotangent into NaN.
"""

import math
from collections.abc import Callable
from typing import Any

from .. import _primitives as P
from .._core import Value
from .._core.errors import ArgumentError, ShapeError
from .._numpy_api import unwrap, wrap
from .._primitives.gelu import gelu as exact_gelu
from ..random import uniform
from ._operands import (
    floating,
    is_constant,
    non_negative,
    one_axis,
    quiet,
    real,
    require,
    scalar,
    scaled,
    spread,
)
from ._padded import takes_padded

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805
# Beyond this, every smooth gate is exactly 0 or 1 in float64.
_SATURATED = 1000


def rectified(x: Value) -> Value:
    return P.select(P.less_equal(x, 0), 0, x)


def clipped(x: Value, low: Any, high: Any) -> Value:
    """Keeps NaN, and has slope 0 at both corners."""
    return P.select(P.less_equal(x, low), low, P.select(P.less_equal(high, x), high, x))


def _softplus_excess(x: Value) -> Value:
    """log(1 + exp(-|x|))"""
    return P.log1p(P.exp(P.select(P.less(x, 0), x, P.negative(x))))


def softplus_of(x: Value) -> Value:
    return P.add(P.select(P.less(x, 0), 0, x), _softplus_excess(x))


def log_sigmoid_of(x: Value) -> Value:
    return P.subtract(P.select(P.less(x, 0), x, 0), _softplus_excess(x))


def _gated(x: Value, gate: Callable[[Value], Value], limit: float = _SATURATED) -> Value:
    """x * gate(x), for a gate that is 0 below -limit and 1 above limit."""
    near = P.select(P.less_equal(limit, P.absolute(x)), 0, x)
    return P.select(P.less_equal(limit, x), x, P.multiply(near, gate(near)))


def _exponential_below_zero(x: Value, curve: Callable[[Value], Value]) -> Value:
    above = P.less(0, x)
    return P.select(above, x, curve(P.select(above, 0, x)))


def _nonzero(what: str, name: str, item: Any) -> Value:
    value = scalar(what, name, item)
    require(what, name, value, P.not_equal(value, 0), "other than zero")
    return value


def _stretched(function: Callable[[Value], Value], x: Value, width: Value) -> Value:
    """width * function(x / width)"""
    if is_constant(width, 1):
        return function(x)
    return scaled(function(scaled(x, P.divide(1, width))), width)


@takes_padded
@quiet
def relu(x: Any) -> Any:
    """max(x, 0), with slope 0 at 0. NaN stays NaN."""
    return wrap(rectified(real("relu", x)))


@takes_padded
@quiet
def relu6(x: Any) -> Any:
    """x clipped to [0, 6]."""
    return wrap(clipped(real("relu6", x), 0, 6))


@takes_padded
@quiet
def leaky_relu(x: Any, negative_slope: Any = 0.01) -> Any:
    """x above zero, and negative_slope * x below."""
    (x,) = floating("leaky_relu", x)
    slope = scalar("leaky_relu", "negative_slope", negative_slope)
    return wrap(P.select(P.less(0, x), x, scaled(x, slope)))


@takes_padded
@quiet
def rrelu(
    x: Value,
    lower: Value = 1 / 8,
    upper: Value = 1 / 3,
    training: bool | None = None,
    *,
    key: Value | None = None,
) -> Value:
    """A leaky relu whose slope is random in training.

    With a `key`, each element of `x` draws its slope evenly from `lower` to `upper`. Without one,
    or with `training=False`, all take the mean of the two. The result has the shape of `x`.

    >>> from lumigrad import ops
    >>> ops.rrelu([-2.0, 3.0], 0.25, 0.75).tolist()
    [-1.0, 3.0]
    """
    (x,) = floating("rrelu", x)
    low, high = scalar("rrelu", "lower", lower), scalar("rrelu", "upper", upper)
    require("rrelu", "upper", high, P.less_equal(low, high), "at least lower")
    if training and key is None:
        raise ArgumentError("rrelu: training needs a key, such as key=lg.random.key(0).")
    is_random = key is not None and (training is None or training)
    share = unwrap(uniform(key, x.shape, x.dtype)) if is_random else 0.5
    slope = P.add(spread(low, x), P.multiply(spread(P.subtract(high, low), x), share))
    return wrap(P.select(P.less(0, x), x, P.multiply(x, slope)))


@takes_padded
@quiet
def trelu(x: Value, theta: Value = 1.0) -> Value:
    """The thresholded relu: each element of `x` that is above `theta`, and 0 for the others.

    >>> from lumigrad import ops
    >>> ops.trelu([0.5, 1.0, 1.5]).tolist()
    [0.0, 0.0, 1.5]
    """
    (x,) = floating("trelu", x)
    return wrap(P.select(P.less_equal(x, spread(scalar("trelu", "theta", theta), x)), 0, x))


@takes_padded
@quiet
def lisht(x: Value) -> Value:
    """The linearly scaled hyperbolic tangent, `x * tanh(x)`, of each element.

    >>> from lumigrad import ops
    >>> ops.lisht([-50.0, 0.0]).tolist()
    [50.0, 0.0]
    """
    (x,) = floating("lisht", x)
    far = P.less_equal(_SATURATED, P.absolute(x))
    near = P.select(far, 0, x)
    return wrap(P.select(far, P.absolute(x), P.multiply(near, P.tanh(near))))


@takes_padded
@quiet
def elu(x: Any, alpha: Any = 1.0) -> Any:
    """x above zero, and alpha * (exp(x) - 1) below."""
    (x,) = floating("elu", x)
    alpha = scalar("elu", "alpha", alpha)
    return wrap(_exponential_below_zero(x, lambda below: scaled(P.expm1(below), alpha)))


@takes_padded
@quiet
def celu(x: Any, alpha: Any = 1.0) -> Any:
    """x above zero, and alpha * (exp(x / alpha) - 1) below."""
    (x,) = floating("celu", x)
    alpha = _nonzero("celu", "alpha", alpha)
    return wrap(_exponential_below_zero(x, lambda below: _stretched(P.expm1, below, alpha)))


@takes_padded
@quiet
def selu(x: Any) -> Any:
    """The scaled elu of self-normalising networks."""
    (x,) = floating("selu", x)
    unscaled = _exponential_below_zero(x, lambda below: P.multiply(P.expm1(below), SELU_ALPHA))
    return wrap(P.multiply(unscaled, SELU_SCALE))


def _approximate_normal_distribution(x: Value) -> Value:
    # (1 + tanh(u)) / 2 is logistic(2 u).
    slope = 2 * math.sqrt(2 / math.pi)
    return P.logistic(P.multiply(x, P.add(P.multiply(P.square(x), 0.044715 * slope), slope)))


@takes_padded
@quiet
def gelu(x: Any, approximate: bool | str = False) -> Any:
    """x times the normal distribution function; `approximate=True` takes its tanh form."""
    if approximate not in (False, True, "none", "tanh"):
        raise ArgumentError(f"gelu: expected True or False for approximate, got {approximate!r}.")
    exact = approximate in (False, "none")
    (x,) = floating("gelu", x)
    return wrap(exact_gelu(x) if exact else _gated(x, _approximate_normal_distribution))


@takes_padded
@quiet
def sigmoid(x: Any) -> Any:
    """1 / (1 + exp(-x))"""
    return wrap(P.logistic(*floating("sigmoid", x)))


@takes_padded
@quiet
def log_sigmoid(x: Any) -> Any:
    """log(sigmoid(x)), without overflow."""
    return wrap(log_sigmoid_of(*floating("log_sigmoid", x)))


@takes_padded
@quiet
def hard_sigmoid(x: Any) -> Any:
    """x / 6 + 1 / 2, clipped to [0, 1]."""
    (x,) = floating("hard_sigmoid", x)
    return wrap(P.divide(P.add(clipped(x, -3, 3), 3), 6))


@takes_padded
@quiet
def hard_swish(x: Any) -> Any:
    """x * hard_sigmoid(x)"""
    (x,) = floating("hard_swish", x)
    return wrap(_gated(x, lambda near: P.divide(P.add(near, 3), 6), limit=3))


@takes_padded
@quiet
def hard_tanh(x: Any, min_val: Any = -1.0, max_val: Any = 1.0) -> Any:
    """x clipped to [min_val, max_val]."""
    (x,) = floating("hard_tanh", x)
    low, high = scalar("hard_tanh", "min_val", min_val), scalar("hard_tanh", "max_val", max_val)
    require("hard_tanh", "max_val", high, P.less_equal(low, high), "at least min_val")
    return wrap(clipped(x, spread(low, x), spread(high, x)))


@takes_padded
@quiet
def silu(x: Any) -> Any:
    """x * sigmoid(x), also called swish."""
    (x,) = floating("silu", x)
    return wrap(_gated(x, P.logistic))


@takes_padded
@quiet
def mish(x: Any) -> Any:
    """x * tanh(softplus(x))"""
    (x,) = floating("mish", x)
    return wrap(_gated(x, lambda near: P.tanh(softplus_of(near))))


@takes_padded
@quiet
def softplus(x: Any, beta: Any = 1.0) -> Any:
    """log(1 + exp(beta * x)) / beta, without overflow."""
    (x,) = floating("softplus", x)
    return wrap(_stretched(softplus_of, x, P.divide(1, _nonzero("softplus", "beta", beta))))


@takes_padded
@quiet
def softsign(x: Any) -> Any:
    """x / (1 + |x|)"""
    (x,) = floating("softsign", x)
    return wrap(P.divide(x, P.add(P.absolute(x), 1)))


@takes_padded
@quiet
def softshrink(x: Any, lambd: Any = 0.5) -> Any:
    """x moved towards zero by `lambd`, and zero if it is closer than that."""
    (x,) = floating("softshrink", x)
    width = spread(non_negative("softshrink", "lambd", lambd), x)
    moved = P.subtract(x, P.multiply(P.sign(x), width))
    return wrap(P.select(P.less_equal(P.absolute(x), width), 0, moved))


@takes_padded
@quiet
def tanhshrink(x: Any) -> Any:
    """x - tanh(x)"""
    (x,) = floating("tanhshrink", x)
    return wrap(P.subtract(x, P.tanh(x)))


@takes_padded
@quiet
def log_cosh(x: Any) -> Any:
    """log(cosh(x)), without overflow, and accurate near zero."""
    (x,) = floating("log_cosh", x)
    # Beyond 20 the curve is its asymptote in float64. Within, cosh(x) - 1 is 2 sinh(x / 2) ** 2.
    far = P.less(20, P.absolute(x))
    half = P.sinh(P.multiply(P.select(far, 0, x), 0.5))
    near = P.log1p(P.multiply(P.square(half), 2))
    return wrap(P.select(far, P.subtract(P.absolute(x), math.log(2)), near))


@takes_padded
@quiet
def glu(x: Any, axis: int = -1) -> Any:
    """The first half of `axis` times the sigmoid of the second."""
    (x,) = floating("glu", x)
    axis = one_axis("glu", axis, x.shape)
    half, odd = divmod(x.shape[axis], 2)
    if odd:
        raise ShapeError(f"glu: axis {axis} needs an even length, got shape {x.shape}.")
    gate = P.logistic(P.take_range(x, axis, half, 2 * half))
    return wrap(P.multiply(P.take_range(x, axis, 0, half), gate))
