"""Elementwise functions of floating values, beyond arithmetic."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core import Value
from .elementwise import (
    Elementwise,
    add,
    bitwise_and,
    define,
    divide,
    equal,
    multiply,
    negative,
    select,
    square,
    subtract,
)


def _unary(name: str, slope: Callable[[Value, Value], Value], evaluate: Any = None) -> Elementwise:
    """`slope(x, result)` is the derivative."""
    return define(name, evaluate or getattr(np, name), lambda t, r, x: multiply(t, slope(x, r)))


def _special(name: str) -> Callable[[np.ndarray], np.ndarray]:
    def evaluate(x: np.ndarray) -> np.ndarray:
        import scipy.special

        return getattr(scipy.special, name)(x).astype(x.dtype, copy=False)

    return evaluate


def _one_minus_square(x: Value) -> Value:
    return multiply(subtract(1, x), add(1, x))


def _gaussian(x: Value, scale: float) -> Value:
    return multiply(scale / math.sqrt(math.pi), exp(negative(square(x))))


sqrt: Elementwise = _unary("sqrt", lambda x, r: divide(0.5, r))
cbrt = _unary("cbrt", lambda x, r: divide(1 / 3, square(r)))
exp: Elementwise = _unary("exp", lambda x, r: r)
exp2 = _unary("exp2", lambda x, r: multiply(r, math.log(2)))
expm1 = _unary("expm1", lambda x, r: exp(x))
log = define("log", np.log, lambda t, r, x: divide(t, x))
log2 = _unary("log2", lambda x, r: divide(1 / math.log(2), x))
log10 = _unary("log10", lambda x, r: divide(1 / math.log(10), x))
log1p = define("log1p", np.log1p, lambda t, r, x: divide(t, add(x, 1)))
sin: Elementwise = _unary("sin", lambda x, r: cos(x))
cos: Elementwise = _unary("cos", lambda x, r: negative(sin(x)))
tan = _unary("tan", lambda x, r: add(square(r), 1))
sinh: Elementwise = _unary("sinh", lambda x, r: cosh(x))
cosh: Elementwise = _unary("cosh", lambda x, r: sinh(x))
tanh = _unary("tanh", lambda x, r: subtract(1, square(r)))
arcsin = _unary("arcsin", lambda x, r: divide(1, sqrt(_one_minus_square(x))))
arccos = _unary("arccos", lambda x, r: divide(-1, sqrt(_one_minus_square(x))))
arctan = _unary("arctan", lambda x, r: divide(1, add(square(x), 1)))
arcsinh = _unary("arcsinh", lambda x, r: divide(1, hypot(x, 1)))
arccosh = _unary("arccosh", lambda x, r: divide(1, multiply(sqrt(subtract(x, 1)), sqrt(add(x, 1)))))
arctanh = _unary("arctanh", lambda x, r: divide(1, _one_minus_square(x)))
erf = _unary("erf", lambda x, r: _gaussian(x, 2), _special("erf"))
erfc = _unary("erfc", lambda x, r: _gaussian(x, -2), _special("erfc"))
gammaln = _unary("gammaln", lambda x, r: polygamma(x, order=0), _special("gammaln"))


def _logistic_evaluate(x: np.ndarray) -> np.ndarray:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


logistic = _unary("logistic", lambda x, r: multiply(r, subtract(1, r)), _logistic_evaluate)


def _polygamma_evaluate(x: np.ndarray, *, order: int) -> np.ndarray:
    import scipy.special

    return np.asarray(scipy.special.polygamma(order, x), x.dtype)


polygamma: Elementwise = define(
    "polygamma",
    _polygamma_evaluate,
    lambda t, r, x, *, order: multiply(t, polygamma(x, order=order + 1)),
)


def _power_by_base(t: Value, result: Value, x: Value, y: Value) -> Value:
    # x ** 0 is constant, also at x = 0, where x ** -1 would turn its zero slope into NaN.
    constant = bitwise_and(equal(y, 0), equal(x, 0))
    return multiply(t, multiply(y, power(select(constant, 1, x), subtract(y, 1))))


def _power_by_exponent(t: Value, result: Value, x: Value, y: Value) -> Value:
    return multiply(t, multiply(result, log(select(equal(x, 0), 1, x))))


# Also for integers, with an exponent that is not negative.
power: Elementwise = define("power", np.power, _power_by_base, _power_by_exponent)


def _nonzero(x: Value) -> Value:
    return select(equal(x, 0), 1, x)


hypot: Elementwise = define(
    "hypot",
    np.hypot,
    lambda t, r, x, y: multiply(t, divide(x, _nonzero(r))),
    lambda t, r, x, y: multiply(t, divide(y, _nonzero(r))),
)


def _over_square_radius(numerator: Value, y: Value, x: Value) -> Value:
    radius = _nonzero(hypot(y, x))
    return divide(divide(numerator, radius), radius)


arctan2 = define(
    "arctan2",
    np.arctan2,
    lambda t, r, y, x: multiply(t, _over_square_radius(x, y, x)),
    lambda t, r, y, x: multiply(t, _over_square_radius(negative(y), y, x)),
)
