"""log and the functions built on it."""

import math
from fractions import Fraction

from . import coefficients
from .exponential import exp, exp_of_sum
from .floats import LOG_TEN, exponent_bias, fraction_bits, log_two_parts, smallest_normal, split
from .lanes import Lanes, Lowering, where
from .library import call_by_lane, call_where
from .rounding import floor


def _decompose_normal(x: Lanes) -> tuple[Lanes, Lanes]:
    """For a positive normal x, n and f such that x = (1 + f) 2^n, with 1 + f within sqrt 2 of 1."""
    shift, bias = fraction_bits(x), exponent_bias(x)
    root_half = x.like(math.sqrt(0.5)).view("u")
    moved = x.view("u") + (x.like(1).view("u") - root_half)
    f = ((moved & ((1 << shift) - 1)) + root_half).view("f") - 1
    # Set into the low bits of a large float, the exponent needs no conversion.
    large = x.like(2.0**shift).view("u")
    return ((moved >> shift) | large).view("f") - (2.0**shift + bias), f


def _decompose(x: Lanes) -> tuple[Lanes, Lanes]:
    """The same for subnormal numbers too."""
    subnormal = x < smallest_normal(x)
    exponent, f = _decompose_normal(where(subnormal, x * 2.0**64, x))
    return where(subnormal, exponent - 64, exponent), f


def _reduced_log1p(f: Lanes) -> Lanes:
    # log(1 + f) = 2 atanh(s), and 2 s = f - s f, which leaves only a small term to round.
    s = f / (f + 2)
    z = s * s
    return s.multiply_add(z.multiply_add(z.polynomial(coefficients.LOG[f.width]), -f), f)


def _natural(exponent: Lanes, rest: Lanes) -> Lanes:
    high, low = log_two_parts(rest)
    return exponent.multiply_add(high, exponent.multiply_add(low, rest))


def _at_edges(x: Lanes, logarithm: Lanes) -> Lanes:
    """Put right a logarithm of x that took x to be positive and finite."""
    logarithm = where(x < math.inf, logarithm, x)
    return where(x.equals(0), -math.inf, where(x < 0, math.nan, logarithm))


def _log(x: Lanes) -> Lanes:
    exponent, f = _decompose(x)
    return _at_edges(x, _natural(exponent, _reduced_log1p(f)))


def _log2(x: Lanes) -> Lanes:
    exponent, f = _decompose(x)
    return _at_edges(x, _reduced_log1p(f).multiply_add(1 / math.log(2), exponent))


def _log1p(x: Lanes) -> Lanes:
    total = x + 1
    exponent, f = _decompose_normal(total)
    lost = (x - (total - 1)) / total  # what rounding the sum took from its logarithm
    return where(x.equals(0), x, _at_edges(total, _natural(exponent, _reduced_log1p(f) + lost)))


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


def _exact_sum(larger: Lanes, smaller: Lanes) -> tuple[Lanes, Lanes]:
    """The rounded sum, and its error."""
    total = larger + smaller
    return total, smaller - (total - larger)


def _exact_product(x: Lanes, y: Lanes | float) -> tuple[Lanes, Lanes]:
    """The rounded product, and its error. This needs FMA."""
    product = x * y
    return product, x.multiply_add(y, -product)


def _widened_log(x: Lanes) -> Lanes:
    """The float64 logarithm of a positive finite float32."""
    exponent, f = _decompose_normal(x.convert("fpext", "f8"))
    return exponent.multiply_add(math.log(2), _reduced_log1p(f))


def _long_log(x: Lanes) -> tuple[Lanes, Lanes]:
    """The logarithm of a positive finite float64 as a sum of two, good to about 64 bits: the
    series of _reduced_log1p, keeping the errors of its first two terms."""
    exponent, f = _decompose(x)
    divisor, divisor_error = _exact_sum(f.like(2), f)
    s = f / divisor
    residual = (-s).multiply_add(divisor_error, (-s).multiply_add(divisor, f))
    z, z_error = _exact_product(s, s)
    cube, cube_error = _exact_product(z, s)
    thirds, thirds_error = split(Fraction(2, 3), 53, 53)
    second, small = _exact_product(cube, thirds)
    small = z_error.multiply_add(s, cube_error).multiply_add(thirds, small)
    small = cube.multiply_add(z.polynomial((thirds_error, *coefficients.LONG_LOG[64])), small)
    # The logarithm's slope in s, over the divisor, is 1 / (1 + s).
    small = residual.multiply_add(s.polynomial((1, -1, 1, -1, 1, -1)), small)
    high, low = log_two_parts(x)
    total, first_error = _exact_sum(exponent * high, s + s)
    total, second_error = _exact_sum(total, second)
    return _exact_sum(total, exponent.multiply_add(low, first_error + second_error) + small)


def _log10(x: Lanes) -> Lanes:
    # People count digits with it, so it has to be exact at the powers of ten.
    factor, factor_error = split(1 / LOG_TEN, 53, 53)
    if x.width == 32:
        return _at_edges(x, (_widened_log(x) * factor).convert("fptrunc", "f4"))
    if not x.target.has_fma:
        return call_by_lane("log10", x)
    high, low = _long_log(x)
    return _at_edges(x, high.multiply_add(factor, high.multiply_add(factor_error, low * factor)))


def _power(x: Lanes, y: Lanes) -> Lanes:
    """exp magnifies the error of y log |x|, so that needs more bits than the result has."""
    size = abs(x)
    if x.width == 32:
        result = exp(_widened_log(size) * y.convert("fpext", "f8")).convert("fptrunc", "f4")
    elif x.target.has_fma:
        high, low = _long_log(size)
        product, error = _exact_product(high, y)
        result = exp_of_sum(product, low.multiply_add(y, error))
    else:
        return call_by_lane("pow", x, y)
    result = where(size.equals(0), where(y < 0, math.inf, where(y > 0, 0, x.like(1))), result)
    whole = floor(y).equals(y)
    result = where(whole & floor(y * 0.5).differs(y * 0.5), result.copysign(x), result)
    result = where((x < 0) & ~whole, math.nan, result)
    return call_where(~((size < math.inf) & (abs(y) < math.inf)), result, "pow", x, y)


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
    Lowering("power", "f", _power, 100),
    Lowering("hypot", "f", _hypot, 30),
]
