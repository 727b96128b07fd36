"""The formulas that activations and losses are made of, on unwrapped values.

Where a formula has two branches, each is still analytic at the point where they meet, so that the
derivatives of every order are right there. The unused branch gets a harmless input, since an
infinite slope in it would turn a zero cotangent into NaN.
"""

import math
from collections.abc import Callable

from .. import _primitives as P
from .._core import Value
from ._arithmetic import is_constant, scaled

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805
# Beyond this, every smooth gate is exactly 0 or 1 in float64.
SATURATED = 1000


def rectified(x: Value) -> Value:
    return P.select(P.less_equal(x, 0), 0, x)


def clipped(x: Value, low: Value, high: Value) -> Value:
    """Keeps NaN, and has slope 0 at both corners."""
    return P.select(P.less_equal(x, low), low, P.select(P.less_equal(high, x), high, x))


def _softplus_excess(x: Value) -> Value:
    """log(1 + exp(-|x|))"""
    return P.log1p(P.exp(P.select(P.less(x, 0), x, P.negative(x))))


def softplus_of(x: Value) -> Value:
    return P.add(P.select(P.less(x, 0), 0, x), _softplus_excess(x))


def log_sigmoid_of(x: Value) -> Value:
    return P.subtract(P.select(P.less(x, 0), x, 0), _softplus_excess(x))


def gated(x: Value, gate: Callable[[Value], Value], limit: float = SATURATED) -> Value:
    """x * gate(x), for a gate that is 0 below -limit and 1 above limit."""
    near = P.select(P.less_equal(limit, P.absolute(x)), 0, x)
    return P.select(P.less_equal(limit, x), x, P.multiply(near, gate(near)))


def identity_above_zero(x: Value, curve: Callable[[Value], Value]) -> Value:
    """x above zero, and curve(x) elsewhere."""
    above = P.less(0, x)
    return P.select(above, x, curve(P.select(above, 0, x)))


def stretched(function: Callable[[Value], Value], x: Value, width: Value) -> Value:
    """width * function(x / width)"""
    if is_constant(width, 1):
        return function(x)
    return scaled(function(scaled(x, P.divide(1, width))), width)


def approximate_normal_cdf(x: Value) -> Value:
    # (1 + tanh(u)) / 2 is logistic(2 u).
    slope = 2 * math.sqrt(2 / math.pi)
    return P.logistic(P.multiply(x, P.add(P.multiply(P.square(x), 0.044715 * slope), slope)))
