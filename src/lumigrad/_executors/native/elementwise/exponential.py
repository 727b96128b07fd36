"""exp and the functions built on it.

All reduce x to n log 2 + r with |r| <= log(2) / 2, and take exp(r) from one polynomial.
tanh and the logistic function end in a division anyway, so they take it as a ratio, which needs
half as many terms.
"""

import math

from . import avx512, coefficients
from .floats import NearestInteger, log_two_parts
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
# exp times 2 to this power is a normal number from -_EXP_LIMIT to twice _SATURATED.
_LOGISTIC_BOOST = {32: 96, 64: 900}


def _clamp(x: Lanes, limit: float) -> Lanes:
    return x.at_most(limit).at_least(-limit)


def _reduce(x: Lanes, boost: int = 0) -> tuple[NearestInteger, Lanes]:
    whole = NearestInteger(x, 1 / _LOG_TWO, boost)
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
    whole = NearestInteger(x, 1)
    return whole.scale(_reduced_exp((x - whole.value) * _LOG_TWO))


def _expm1_from(whole: NearestInteger, rest: Lanes) -> Lanes:
    """2 ** n (1 + rest) - 1, where 2 ** n is a normal number."""
    power = whole.power_of_two()
    return power.multiply_add(rest, power - 1)


def _expm1(x: Lanes) -> Lanes:
    large = 2 * _SATURATED[x.width]
    whole, r = _reduce(x.at_least(-large).at_most(_EXP_LIMIT[x.width]))
    rest = _reduced_expm1(r)
    return where(x > large, whole.scale(rest + 1), _expm1_from(whole, rest)).copysign(x)


def _logistic(x: Lanes) -> Lanes:
    # With q = r coth(r / 2), exp(x) is 2^n (q + r) / (q - r). Both terms of that ratio are scaled
    # up, so that only the last division can underflow.
    boost = _LOGISTIC_BOOST[x.width]
    whole, r = _reduce(x.at_most(2 * _SATURATED[x.width]).at_least(-_EXP_LIMIT[x.width]), boost)
    terms = (1, *coefficients.COTH[x.width])
    q = (r * r).polynomial([2 * term / 4**k for k, term in enumerate(terms)])
    above = whole.power_of_two() * (q + r)
    return above / (q - r).multiply_add(2.0**boost, above)


def _tanh(x: Lanes) -> Lanes:
    if x.target.has_masks and x.width == 32:
        return avx512.by_register(_tabulated_tanh, x)
    # With q = r coth(r), exp(2 |x|) is 2^n (q + r) / (q - r). Here r is half the usual remainder.
    size = abs(x)
    sign = x.view("u") ^ size.view("u")
    r = size.at_most(_SATURATED[x.width])
    whole = NearestInteger(r, 2 / _LOG_TWO, boost=-1)
    # log 2 happens to round well in float32, and its error fades as fast as tanh flattens.
    for part in (_LOG_TWO,) if x.width == 32 else log_two_parts(x):
        r = whole.value.multiply_add(-part / 2, r)
    q = (r * r).polynomial((1, *coefficients.COTH[x.width]))
    growth, total = whole.power_of_two() - 0.5, q + r  # growth is (2^n - 1) / 2
    result = growth.multiply_add(total, r) / growth.multiply_add(total, q)
    return (result.view("u") | sign).view("f")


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
    # The fourth root of erfc is tame enough for a polynomial, which spares an exp.
    root = (size - 1).polynomial(coefficients.ERF_FAR[x.width])
    square = root * root
    far = (-square).multiply_add(square, 1)
    return where(size < 1, near, far).copysign(x)


def _erfc(x: Lanes) -> Lanes:
    size = abs(x).at_most(12.0 if x.width == 32 else 28.0)
    t = coefficients.ERFC_SCALE / (size + coefficients.ERFC_SCALE)
    scaled = t * (t - coefficients.ERFC_CENTER).polynomial(coefficients.ERFC[x.width])
    # exp would magnify the rounding of x^2, so square the leading half of the bits exactly.
    head = (size.view("u") & -(1 << (12 if x.width == 32 else 27))).view("f")
    tail = (head - size) * (head + size)
    whole = NearestInteger(size * size, -1 / _LOG_TWO)
    high, low = log_two_parts(x)
    r = whole.value.multiply_add(-high, -(head * head)) + whole.value.multiply_add(-low, tail)
    result = whole.scale(_reduced_expm1(r).multiply_add(scaled, scaled))
    return where(x < 0, 2 - result, where(x.equals(0), 1, result))


LOWERINGS = [
    Lowering("exp", "f", exp, 14, is_long_chain=True),
    Lowering("exp2", "f", _exp2, 14, is_long_chain=True),
    Lowering("expm1", "f", _expm1, 20, is_long_chain=True),
    Lowering("logistic", "f", _logistic, 18, is_long_chain=True),
    Lowering("tanh", "f", _tanh, 18, is_long_chain=True),
    Lowering("sinh", "f", _sinh, 32, is_long_chain=True),
    Lowering("cosh", "f", _cosh, 26, is_long_chain=True),
    Lowering("erf", "f", _erf, 28, is_long_chain=True),
    Lowering("erfc", "f", _erfc, 48, is_long_chain=True),
]
