"""log and the functions built on it."""

import math

from . import coefficients
from .exponential import exp2
from .floats import exponent_bias, fraction_bits, log_two_parts, smallest_normal
from .lanes import Lanes, Lowering, where
from .library import CALL_COST, call_by_lane, call_where


def _decompose(x: Lanes) -> tuple[Lanes, Lanes]:
    """For a positive normal x, n and log(m) such that x = m 2^n and m is within sqrt 2 of 1."""
    shift, bias = fraction_bits(x), exponent_bias(x)
    root_half = x.like(math.sqrt(0.5)).view("u")
    moved = x.view("u") + (x.like(1).view("u") - root_half)
    f = ((moved & ((1 << shift) - 1)) + root_half).view("f") - 1
    # Set into the low bits of a large float, the exponent needs no conversion.
    large = x.like(2.0**shift).view("u")
    exponent = ((moved >> shift) | large).view("f") - (2.0**shift + bias)
    # log(1 + f) = 2 atanh(s), and 2 s = f - s f, which leaves only a small term to round.
    s = f / (f + 2)
    z = s * s
    return exponent, s.multiply_add(z.multiply_add(z.polynomial(coefficients.LOG[x.width]), -f), f)


def _decompose_positive(x: Lanes) -> tuple[Lanes, Lanes]:
    """The same for subnormal numbers too."""
    subnormal = x < smallest_normal(x)
    exponent, rest = _decompose(where(subnormal, x * 2.0**64, x))
    return where(subnormal, exponent - 64, exponent), rest


def _natural(exponent: Lanes, rest: Lanes) -> Lanes:
    high, low = log_two_parts(rest)
    return exponent.multiply_add(high, exponent.multiply_add(low, rest))


def _at_edges(x: Lanes, logarithm: Lanes) -> Lanes:
    """Put right a logarithm of x that took x to be positive and finite."""
    logarithm = where(x < math.inf, logarithm, x)
    return where(x.equals(0), -math.inf, where(x < 0, math.nan, logarithm))


def _log(x: Lanes) -> Lanes:
    return _at_edges(x, _natural(*_decompose_positive(x)))


def _log2(x: Lanes) -> Lanes:
    exponent, rest = _decompose_positive(x)
    return _at_edges(x, rest.multiply_add(1 / math.log(2), exponent))


def _log10(x: Lanes) -> Lanes:
    # People count digits with it, so it has to be exact at the powers of ten.
    if x.width == 64:
        return call_by_lane("log10", x)
    exponent, rest = _decompose(x.convert("fpext", "f8"))
    result = exponent.multiply_add(math.log10(2), rest * math.log10(math.e))
    return _at_edges(x, result.convert("fptrunc", "f4"))


def _log1p(x: Lanes) -> Lanes:
    total = x + 1
    exponent, rest = _decompose(total)
    lost = (x - (total - 1)) / total  # what rounding the sum took from its logarithm
    return where(x.equals(0), x, _at_edges(total, _natural(exponent, rest + lost)))


def _log1p_or_doubled(x: Lanes, usual: Lanes) -> Lanes:
    """log1p(usual), or log(2 x) where x is so large that they agree and `usual` may overflow."""
    large = x > 2.0 ** (fraction_bits(x) + 2)
    result = _log1p(where(large, x, usual))
    return where(large, result + math.log(2), result)


def _arcsinh(x: Lanes) -> Lanes:
    size = abs(x)
    usual = size.multiply_add(size / (size.multiply_add(size, 1).intrinsic("sqrt") + 1), size)
    return _log1p_or_doubled(size, usual).copysign(x)


def _arccosh(x: Lanes) -> Lanes:
    above = x - 1
    usual = above + above.multiply_add(above, above + above).intrinsic("sqrt")
    return where(x < 1, math.nan, _log1p_or_doubled(x, usual))


def _arctanh(x: Lanes) -> Lanes:
    size = abs(x)
    return (_log1p((size + size) / (1 - size)) * 0.5).copysign(x)


def _power(x: Lanes, y: Lanes) -> Lanes:
    """exp magnifies the error of y log x, which float64 has room for if the result is float32."""
    if x.width == 64:
        return call_by_lane("pow", x, y)
    size = abs(x)
    exponent, rest = _decompose(size.convert("fpext", "f8"))
    logarithm = rest.multiply_add(1 / math.log(2), exponent)
    result = exp2(logarithm * y.convert("fpext", "f8")).convert("fptrunc", "f4")
    # Zeros are common, as after a relu. Negative bases and what is not finite go to the C library.
    result = where(size.equals(0), 0, result)
    usual = ((x > 0) | (x.view("u").equals(0) & (y > 0))) & (x < math.inf) & (abs(y) < math.inf)
    return call_where(~usual, result, "pow", x, y)


def _hypot(x: Lanes, y: Lanes) -> Lanes:
    # Scaling by a power of two is exact, and keeps the squares in range.
    x, y = abs(x), abs(y)
    larger = where(x > y, x, y)
    bound, step = (2.0**50, 2.0**90) if x.width == 32 else (2.0**450, 2.0**700)
    huge, tiny = larger > bound, larger < 1 / bound
    down, up = (
        where(huge, factor, where(tiny, 1 / factor, x.like(1))) for factor in (1 / step, step)
    )
    a, b = x * down, y * down
    result = a.multiply_add(a, b * b).intrinsic("sqrt") * up
    return where(x.equals(math.inf) | y.equals(math.inf), math.inf, result)


LOWERINGS = [
    Lowering("log", "f", _log, 34),
    Lowering("log2", "f", _log2, 34),
    Lowering("log10", "f", _log10, 80),
    Lowering("log1p", "f", _log1p, 46),
    Lowering("arcsinh", "f", _arcsinh, 80),
    Lowering("arccosh", "f", _arccosh, 70),
    Lowering("arctanh", "f", _arctanh, 60),
    Lowering("power", "f", _power, CALL_COST // 2),
    Lowering("hypot", "f", _hypot, 30),
]
