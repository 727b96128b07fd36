"""SciPy's error, gamma and beta functions, and entropies.

Values are SciPy's own. A function named `composed_...` gives the same value from other primitives,
for the devices that have no kernel for it.
"""

import functools
import math
from collections.abc import Callable
from typing import NoReturn

import numpy as np
from numpy.polynomial import Polynomial

from .._core import Value, full
from .._core.errors import TraceError
from .elementwise import (
    Elementwise,
    absolute,
    add,
    bitwise_and,
    bitwise_or,
    copysign,
    define_elementwise,
    divide,
    equal,
    floor,
    integer_power,
    is_nan,
    less,
    less_equal,
    multiply,
    negative,
    remainder,
    rint,
    select,
    square,
    subtract,
)
from .series import Formula, in_double, piecewise, polynomial, with_value
from .transcendental import exp, log, log1p, logistic, tan

_ROOT_PI, _ROOT_HALF = math.sqrt(math.pi), math.sqrt(0.5)


def from_scipy(name: str, *slopes: Formula, expand: Formula | None = None) -> Elementwise:
    """The primitive for `scipy.special.<name>`. `slopes[i](result, *operands)` is its derivative
    by operand i."""

    def evaluate(*arrays: np.ndarray) -> np.ndarray:
        import scipy.special  # slow to import, and most programs never need it

        doubles = [array.astype(np.float64, copy=False) for array in arrays]
        return getattr(scipy.special, name)(*doubles).astype(arrays[0].dtype, copy=False)

    def partial(slope: Formula) -> Formula:
        return lambda t, *values: multiply(t, slope(*values))

    return define_elementwise(name, evaluate, *map(partial, slopes), expand=expand)


def no_slope_by_parameter(name: str) -> Callable[..., NoReturn]:
    """The slope by a parameter for which there is no formula."""

    def refuse(*_: Value) -> NoReturn:
        raise TraceError(
            f"scipy.special.{name} has a derivative by its last argument only, but an earlier one "
            "carries a derivative. Pass that one as a constant, or through lg.stop_gradient."
        )

    return refuse


def times_logarithm(logarithm: Formula, pole: int) -> Formula:
    """x * logarithm(y), which is zero where x is, whatever y but NaN."""

    def product(x: Value, y: Value) -> Value:
        singular = bitwise_or(less_equal(y, pole), equal(y, math.inf))
        return multiply(x, logarithm(select(bitwise_and(equal(x, 0), singular), pole + 1, y)))

    return product


xlogy, xlog1py = times_logarithm(log, 0), times_logarithm(log1p, -1)


# The error function and the normal distribution


def _gaussian(x: Value, scale: float) -> Value:
    return multiply(scale / _ROOT_PI, exp(negative(square(x))))


def ndtr(x: Value) -> Value:
    return multiply(erfc(multiply(x, -_ROOT_HALF)), 0.5)


# From here on, Laplace's continued fraction for erfcx converges in as many terms as it is given.
_ERFC_TAIL = 4.0


def _erfc_fraction(x: Value) -> Value:
    """f in erfcx(x) = 1 / (sqrt(pi) (x + f)), for a large x."""
    fraction = divide(10.0, x)
    for term in range(19, 0, -1):
        fraction = divide(term / 2, add(x, fraction))
    return fraction


@in_double
def composed_erfcx(x: Value) -> Value:
    far = divide(1 / _ROOT_PI, add(x, _erfc_fraction(x)))
    return select(less(_ERFC_TAIL, x), far, multiply(exp(square(x)), erfc(x)))


@in_double
def _erfcx_slope(_: Value, x: Value) -> Value:
    # The usual formula cancels for a large x.
    value, large = erfcx(x), less(_ERFC_TAIL, x)
    far = multiply(negative(value), _erfc_fraction(select(large, x, _ERFC_TAIL)))
    return multiply(2, select(large, far, subtract(multiply(x, value), 1 / _ROOT_PI)))


@in_double
def composed_log_ndtr(x: Value) -> Value:
    left = log(multiply(composed_erfcx(multiply(x, -_ROOT_HALF)), 0.5))
    left = subtract(left, multiply(multiply(x, 0.5), x))
    return select(less(x, 0), left, log1p(negative(ndtr(negative(x)))))


@in_double
def _log_ndtr_slope(_: Value, x: Value) -> Value:
    # In the left tail the density and the probability both underflow, so erfcx is their ratio.
    def left(x: Value) -> Value:
        z = multiply(x, -_ROOT_HALF)
        half = piecewise(
            less(_ERFC_TAIL, z),
            z,
            lambda z: add(z, _erfc_fraction(z)),
            lambda z: divide(1 / _ROOT_PI, erfcx(z)),
            _ERFC_TAIL,
        )
        return multiply(half, math.sqrt(2))

    def right(x: Value) -> Value:
        return divide(_gaussian(multiply(x, _ROOT_HALF), _ROOT_HALF), ndtr(x))

    return piecewise(less(x, 0), x, left, right, 0)


erf = from_scipy("erf", lambda r, x: _gaussian(x, 2))
erfc = from_scipy("erfc", lambda r, x: _gaussian(x, -2))
erfcx = from_scipy("erfcx", _erfcx_slope)
erfinv = from_scipy("erfinv", lambda r, x: multiply(exp(square(r)), _ROOT_PI / 2))
ndtri = from_scipy("ndtri", lambda r, x: multiply(exp(multiply(square(r), 0.5)), math.tau**0.5))
log_ndtr = from_scipy("log_ndtr", _log_ndtr_slope)


# The gamma function

# B(2), B(4), ...
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)


def _hurwitz_zeta(power: int, x: Value) -> Value:
    """The sum of (x + k) ** -power over k >= 0, for a positive x: ten terms, and the
    Euler-Maclaurin formula for the rest."""
    inverse = divide(1, add(x, 10))
    corrections = [
        number * math.perm(power + 2 * j, 2 * j + 1) / math.factorial(2 * j + 2)
        for j, number in enumerate(_BERNOULLI)
    ]
    rest = add(multiply(inverse, polynomial(square(inverse), corrections)), 0.5)
    rest = add(multiply(inverse, rest), 1 / (power - 1))
    total = multiply(integer_power(inverse, power - 1), rest)
    for k in reversed(range(10)):
        total = add(total, integer_power(divide(1, add(x, k)), power))
    return total


def _two_sided_sum(power: int, x: Value) -> Value:
    """The sum of (x + k) ** -power over all whole k, which is a polynomial in cot(pi x)."""
    terms = Polynomial([0, math.pi])
    for step in range(1, power):
        terms = terms.deriv() * Polynomial([1, 0, 1]) * (math.pi / step)
    return polynomial(
        divide(1, tan(multiply(subtract(x, rint(x)), math.pi))), list(terms.coef.real)
    )


@np.errstate(all="ignore")
def _composed_polygamma(x: Value, *, order: int) -> Value:
    # SciPy's takes a step for each whole number between a negative x and zero.
    power, reflected = order + 1, less(x, 0)
    zeta = _hurwitz_zeta(power, select(reflected, subtract(1, x), absolute(x)))
    mirrored = (subtract if order % 2 else add)(_two_sided_sum(power, x), zeta)
    return multiply(select(reflected, mirrored, zeta), (-1.0) ** power * math.factorial(order))


def polygamma(x: Value, *, order: int) -> Value:
    return polygamma_p(x, order=order) if order else psi(x)


def _gamma_sign(x: Value) -> Value:
    odd = equal(remainder(floor(x), 2), 1)
    return select(bitwise_and(less(x, 0), odd), -1, full(x.shape, 1, x.dtype))


@in_double
def composed_gamma(x: Value) -> Value:
    value = multiply(exp(gammaln(x)), _gamma_sign(x))
    pole = bitwise_and(less(x, 0), equal(x, floor(x)))
    return select(pole, math.nan, select(equal(x, 0), copysign(value, x), value))


gammaln = from_scipy("gammaln", lambda r, x: psi(x))
gamma = from_scipy("gamma", lambda r, x: multiply(r, psi(x)))
psi: Elementwise = from_scipy("psi", lambda r, x: polygamma(x, order=1))
polygamma_p = define_elementwise(
    "polygamma",
    _composed_polygamma,
    lambda t, r, x, *, order: multiply(t, polygamma(x, order=order + 1)),
    expand=_composed_polygamma,
)


@in_double
def _gamma_density(_: Value, a: Value, x: Value) -> Value:
    density = exp(subtract(subtract(xlogy(subtract(a, 1), x), x), gammaln(a)))
    return select(equal(x, math.inf), 0, density)


gammainc = from_scipy("gammainc", no_slope_by_parameter("gammainc"), _gamma_density)
gammaincc = from_scipy(
    "gammaincc",
    no_slope_by_parameter("gammaincc"),
    lambda *values: negative(_gamma_density(*values)),
)


# The beta function

# The places and weights of three-point Gauss quadrature on [0, 1].
_GAUSS = ((0.5 - 0.15**0.5, 5 / 18), (0.5, 8 / 18), (0.5 + 0.15**0.5, 5 / 18))


def _rise(function: Formula, derivative: Formula, x: Value, step: Value) -> Value:
    """function(x + step) - function(x). Over a short step that would cancel, so there it is the
    integral of the derivative."""
    short = less(multiply(absolute(step), 100), x)
    start, width = select(short, x, 1), select(short, step, 0)
    terms = [
        multiply(multiply(width, weight), derivative(add(start, multiply(width, place))))
        for place, weight in _GAUSS
    ]
    difference = subtract(function(add(x, step)), function(x))
    return select(short, functools.reduce(add, terms), difference)


@in_double
def composed_betaln(a: Value, b: Value) -> Value:
    ordered = less(a, b)
    small, large = select(ordered, a, b), select(ordered, b, a)
    return subtract(gammaln(small), _rise(gammaln, psi, large, small))


@in_double
def composed_beta(a: Value, b: Value) -> Value:
    sign = multiply(multiply(_gamma_sign(a), _gamma_sign(b)), _gamma_sign(add(a, b)))
    return multiply(exp(composed_betaln(a, b)), sign)


@in_double
def _betaln_slope(a: Value, b: Value) -> Value:
    return negative(_rise(psi, functools.partial(polygamma, order=1), a, b))


@in_double
def _beta_density(_: Value, a: Value, b: Value, x: Value) -> Value:
    logarithm = add(xlogy(subtract(a, 1), x), xlog1py(subtract(b, 1), negative(x)))
    return exp(subtract(logarithm, betaln(a, b)))


betaln = from_scipy(
    "betaln", lambda r, a, b: _betaln_slope(a, b), lambda r, a, b: _betaln_slope(b, a)
)
beta = from_scipy(
    "beta",
    in_double(lambda r, a, b: multiply(r, _betaln_slope(a, b))),
    in_double(lambda r, a, b: multiply(r, _betaln_slope(b, a))),
)
betainc = from_scipy(
    "betainc", no_slope_by_parameter("betainc"), no_slope_by_parameter("betainc"), _beta_density
)


# Entropies and the logistic function

# The slope of `logistic` is cheaper, but it is r * (1 - r), which is zero once r rounds to one.
expit: Elementwise = define_elementwise(
    "expit",
    logistic.evaluate,
    lambda t, r, x: multiply(t, multiply(r, expit(negative(x)))),
    expand=logistic,
)


def _composed_entr(x: Value) -> Value:
    return select(less(x, 0), -math.inf, select(equal(x, 0), 0, negative(multiply(x, log(x)))))


def _log_ratio(x: Value, y: Value) -> Value:
    """log(x / y), also where the quotient is near one or out of range."""
    ratio, limits = divide(x, y), np.finfo(x.dtype)
    near = bitwise_and(less(0.5, ratio), less(ratio, 2))
    fits = bitwise_and(less(float(limits.tiny), ratio), less(ratio, math.inf))
    close = log1p(divide(select(near, subtract(x, y), 0), select(near, y, 1)))
    apart = subtract(log(x), log(y))
    # The quotient is more exact, but the difference has the derivatives that stay in range.
    return select(near, close, select(fits, with_value(apart, log(ratio)), apart))


def _composed_rel_entr(x: Value, y: Value) -> Value:
    inside = select(bitwise_and(less(0, x), less(0, y)), multiply(x, _log_ratio(x, y)), math.inf)
    value = select(bitwise_and(equal(x, 0), less_equal(0, y)), 0, inside)
    return select(bitwise_or(is_nan(x), is_nan(y)), math.nan, value)


entr = from_scipy("entr", lambda r, x: subtract(-1, log(x)), expand=_composed_entr)
rel_entr = from_scipy(
    "rel_entr",
    lambda r, x, y: add(_log_ratio(x, y), 1),
    lambda r, x, y: negative(divide(x, select(bitwise_and(equal(x, 0), equal(y, 0)), 1, y))),
    expand=_composed_rel_entr,
)
