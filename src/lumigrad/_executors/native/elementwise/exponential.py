"""exp and the functions built on it.

All reduce x to n log 2 + r with |r| <= log(2) / 2, and take exp(r) from one polynomial.
"""

import math

from . import avx512, coefficients
from .floats import Whole, log_two_parts
from .lanes import Lanes, Lowering, where

_LOG_TWO = math.log(2)
# Beyond this, exp is infinite or zero. It is far enough out that the zero comes without the
# slow path that processors take for subnormal results.
_EXP_LIMIT = {32: 150.0, 64: 1100.0}
# Here one of the two factors of the scaling is zero itself. Even an underflow to zero is slow on
# some processors, and a masked softmax is full of -inf.
_EXP_FLOOR = {32: -253 * _LOG_TWO, 64: -2045 * _LOG_TWO}
# Beyond this, tanh rounds to 1, and exp(-x) is lost beside exp(x).
_SATURATED = {32: 10.0, 64: 20.0}


def _clamp(x: Lanes, limit: float) -> Lanes:
    return x.at_most(limit).at_least(-limit)


def _reduce(x: Lanes) -> tuple[Whole, Lanes]:
    whole = Whole(x, 1 / _LOG_TWO)
    high, low = log_two_parts(x)
    return whole, whole.value.multiply_add(-low, whole.value.multiply_add(-high, x))


def _reduced_exp(r: Lanes) -> Lanes:
    return r.polynomial((1, 1, *coefficients.EXP[r.width]))


def _reduced_expm1(r: Lanes) -> Lanes:
    return (r * r.polynomial(coefficients.EXP[r.width])).multiply_add(r, r)


def _bounded_exp(x: Lanes) -> Lanes:
    whole, r = _reduce(x)
    return whole.scale(_reduced_exp(r))


def exp(x: Lanes) -> Lanes:
    return _bounded_exp(x.at_most(_EXP_LIMIT[x.width]).at_least(_EXP_FLOOR[x.width]))


def exp_of_sum(high: Lanes, low: Lanes) -> Lanes:
    """exp(high + low), where `low` is what rounding took from `high`."""
    whole, r = _reduce(_clamp(high, _EXP_LIMIT[high.width]))
    return whole.scale(_reduced_exp(r + where(abs(high) < _EXP_LIMIT[high.width], low, 0)))


def _exp2(x: Lanes) -> Lanes:
    x = _clamp(x, _EXP_LIMIT[x.width] / _LOG_TWO)
    whole = Whole(x, 1)
    return whole.scale(_reduced_exp((x - whole.value) * _LOG_TWO))


def _expm1_from(whole: Whole, rest: Lanes) -> Lanes:
    """2 ** n (1 + rest) - 1, where 2 ** n is a normal number."""
    power = whole.power_of_two()
    return power.multiply_add(rest, power - 1)


def _expm1(x: Lanes) -> Lanes:
    large = 2 * _SATURATED[x.width]
    whole, r = _reduce(x.at_least(-large).at_most(_EXP_LIMIT[x.width]))
    rest = _reduced_expm1(r)
    return where(x > large, whole.scale(rest + 1), _expm1_from(whole, rest)).copysign(x)


def _logistic(x: Lanes) -> Lanes:
    small = _bounded_exp((-abs(x)).at_least(-_EXP_LIMIT[x.width]))
    return where(x < 0, small, 1) / (small + 1)


def _tanh(x: Lanes) -> Lanes:
    if x.target.has_masks and x.width == 32:
        return avx512.by_register(_tabulated_tanh, x)
    # With e = expm1(2 |x|) / 2, tanh is e / (e + 1). Here r is half the usual remainder, and the
    # error of log 2 in one part fades as fast as tanh flattens.
    size = abs(x).at_most(_SATURATED[x.width])
    whole = Whole(size, 2 / _LOG_TWO)
    r = whole.value.multiply_add(-_LOG_TWO / 2, size)
    halved = [term * 2 ** (k + 1) for k, term in enumerate(coefficients.EXP[x.width])]
    power = whole.power_of_two()
    rest = (r * r.polynomial(halved)).multiply_add(r, r)
    e = power.multiply_add(rest, power.multiply_add(0.5, -0.5))
    return (e / (e + 1)).copysign(x)


def _tabulated_tanh(x: Lanes) -> Lanes:
    """Sixteen instructions and no division: a quartic for each of 32 intervals."""
    size = abs(x).at_most(9.0)  # in the last interval, where the result is 1
    interval = (size + coefficients.TANH_OFFSET).view("u") >> 20
    center, *terms = [avx512.look_up(column, interval) for column in coefficients.TANH_TABLE]
    return (size - center).polynomial(terms).copysign(x)


def _sinh(x: Lanes) -> Lanes:
    size = abs(x)
    whole, r = _reduce(size.at_most(_EXP_LIMIT[x.width]))
    rest = _reduced_expm1(r)
    e = _expm1_from(whole, rest)
    near = (e + e / (e + 1)) * 0.5
    return where(size > _SATURATED[x.width], whole.scale(rest + 1, -1), near).copysign(x)


def _cosh(x: Lanes) -> Lanes:
    whole, r = _reduce(abs(x).at_most(_EXP_LIMIT[x.width]))
    half = whole.scale(_reduced_exp(r), -1)
    return half + 0.25 / half


def _erf(x: Lanes) -> Lanes:
    size = abs(x).at_most(4.0 if x.width == 32 else 6.0)
    near = (size * size).polynomial(coefficients.ERF_NEAR[x.width]).multiply_add(size, size)
    logarithm = size * (size - coefficients.ERF_CENTER).polynomial(coefficients.ERF_FAR[x.width])
    whole, r = _reduce(logarithm)
    far = (-whole.power_of_two()).multiply_add(_reduced_exp(r), 1)
    return where(size < 1, near, far).copysign(x)


def _erfc(x: Lanes) -> Lanes:
    size = abs(x).at_most(12.0 if x.width == 32 else 28.0)
    t = coefficients.ERFC_SCALE / (size + coefficients.ERFC_SCALE)
    scaled = t * (t - coefficients.ERFC_CENTER).polynomial(coefficients.ERFC[x.width])
    # exp would magnify the rounding of x^2, so square the leading half of the bits exactly.
    head = (size.view("u") & -(1 << (12 if x.width == 32 else 27))).view("f")
    tail = (head - size) * (head + size)
    whole = Whole(size * size, -1 / _LOG_TWO)
    high, low = log_two_parts(x)
    r = whole.value.multiply_add(-high, -(head * head)) + whole.value.multiply_add(-low, tail)
    result = whole.scale(_reduced_expm1(r).multiply_add(scaled, scaled))
    return where(x < 0, 2 - result, where(x.equals(0), 1, result))


LOWERINGS = [
    Lowering("exp", "f", exp, 14),
    Lowering("exp2", "f", _exp2, 14),
    Lowering("expm1", "f", _expm1, 20),
    Lowering("logistic", "f", _logistic, 24),
    Lowering("tanh", "f", _tanh, 18),
    Lowering("sinh", "f", _sinh, 32),
    Lowering("cosh", "f", _cosh, 26),
    Lowering("erf", "f", _erf, 34),
    Lowering("erfc", "f", _erfc, 48),
]
