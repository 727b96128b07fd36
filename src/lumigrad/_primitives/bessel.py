"""Bessel functions. Their values are SciPy's own, as in `special`."""

import functools
import itertools
import math
import operator

from .._core import Value
from .elementwise import (
    Elementwise,
    absolute,
    add,
    divide,
    less,
    multiply,
    negative,
    select,
    sign,
    square,
    subtract,
)
from .series import Formula, in_double, piecewise, polynomial
from .singular import sqrt
from .special import from_scipy, no_slope_by_parameter
from .transcendental import cos, exp, sin

# From here on, Hankel's asymptotic series reach the precision of a double.
_FAR = 25.0


def _hankel_coefficients(order: int) -> list[float]:
    ratios = [(4 * order**2 - (2 * k - 1) ** 2) / (8 * k) for k in range(1, 22)]
    return list(itertools.accumulate(ratios, operator.mul, initial=1.0))


def _over_x(value: Value, x: Value, square_sign: int, scale: Formula | None = None) -> Value:
    """value / x, where value is J1(x) (`square_sign` -1) or I1(x), times `scale(x)`. Near zero the
    quotient's derivatives cancel, so there it is the power series."""
    small = less(absolute(x), 1)
    near = select(small, x, 0)
    terms = [
        (square_sign / 4) ** k / 2 / math.factorial(k) / math.factorial(k + 1) for k in range(12)
    ]
    series = polynomial(square(near), terms)
    series = series if scale is None else multiply(series, scale(near))
    return select(small, series, divide(value, select(small, 1, x)))


def _scaled_slope(order: int, x: Value, near: Formula) -> Value:
    """The slope of i0e or i1e. The formula `near` cancels for a large x, where the asymptotic
    series is differentiated instead."""
    terms = [-(k + 0.5) * term for k, term in enumerate(_hankel_coefficients(order))]

    def far(x: Value) -> Value:
        inverse = divide(1, absolute(x))
        series = multiply(polynomial(negative(inverse), terms), inverse)
        slope = divide(series, multiply(sqrt(absolute(x)), math.tau**0.5))
        return slope if order else multiply(slope, sign(x))

    return piecewise(less(_FAR, absolute(x)), x, far, near, _FAR)


@in_double
def _i0e_slope(_: Value, x: Value) -> Value:
    return _scaled_slope(0, x, lambda x: subtract(i1e(x), multiply(sign(x), i0e(x))))


@in_double
def _i1e_slope(_: Value, x: Value) -> Value:
    def near(x: Value) -> Value:
        value = i1e(x)
        quotient = _over_x(value, x, 1, lambda x: exp(negative(absolute(x))))
        return subtract(subtract(i0e(x), quotient), multiply(sign(x), value))

    return _scaled_slope(1, x, near)


def _i1_slope(result: Value, x: Value) -> Value:
    # Where both overflow, their difference would be NaN.
    quotient = _over_x(select(less(absolute(result), math.inf), result, 0), x, 1)
    return subtract(i0(x), quotient)


def _of_any_order(name: str, combine: Formula, factor: float) -> Elementwise:
    """The slope is `factor` times the sum or the difference of the neighbouring orders."""

    def slope(_: Value, order: Value, x: Value) -> Value:
        return multiply(
            combine(function(subtract(order, 1), x), function(add(order, 1), x)), factor
        )

    function = from_scipy(name, no_slope_by_parameter(name), in_double(slope))
    return function


i0: Elementwise = from_scipy("i0", lambda r, x: i1(x))
i1: Elementwise = from_scipy("i1", _i1_slope)
i0e: Elementwise = from_scipy("i0e", _i0e_slope)
i1e: Elementwise = from_scipy("i1e", _i1e_slope)
j0: Elementwise = from_scipy("j0", lambda r, x: negative(j1(x)))
j1: Elementwise = from_scipy("j1", lambda r, x: subtract(j0(x), _over_x(r, x, -1)))
jv = _of_any_order("jv", subtract, 0.5)
yv = _of_any_order("yv", subtract, 0.5)
iv = _of_any_order("iv", add, 0.5)
kv = _of_any_order("kv", add, -0.5)


def composed_unscaled(scaled: Elementwise) -> Formula:
    """i0 from i0e, or i1 from i1e, for devices, which cannot call SciPy."""
    return in_double(lambda x: multiply(scaled(x), exp(absolute(x))))


def composed_first_kind(order: int) -> Formula:
    """j0 or j1 for devices: Bessel's integral by the midpoint rule, or for a large x, Hankel's
    series."""
    sines = [math.sin((k + 0.5) * math.pi / 32) for k in range(16)]
    terms = _hankel_coefficients(order)

    def near(x: Value) -> Value:
        angles = [(multiply(x, sine), sine) for sine in sines]
        samples = [multiply(sin(angle), sine) if order else cos(angle) for angle, sine in angles]
        return divide(functools.reduce(add, samples), len(sines))

    def far(x: Value) -> Value:
        size = absolute(x)
        step = divide(-1, square(size))
        even, odd = polynomial(step, terms[::2]), divide(polynomial(step, terms[1::2]), size)
        # Subtracting the phase from a large x would round it away.
        total, difference = add(sin(size), cos(size)), subtract(sin(size), cos(size))
        if order:
            wave = multiply(add(multiply(even, difference), multiply(odd, total)), sign(x))
        else:
            wave = subtract(multiply(even, total), multiply(odd, difference))
        return divide(wave, multiply(sqrt(size), math.sqrt(math.pi)))

    return in_double(lambda x: select(less(_FAR, absolute(x)), far(x), near(x)))
