"""sin, cos, tan and their inverses."""

import functools
import math

from . import coefficients
from .floats import HALF_PI, NearestInteger, fraction_bits, split
from .lanes import Lanes, Lowering, where
from .library import call_where


def _odd(x: Lanes, square: Lanes, terms: tuple[float, ...]) -> Lanes:
    """x + x^3 p(x^2)"""
    return (square * square.polynomial(terms)).multiply_add(x, x)


def _periodic(name: str, x: Lanes) -> Lanes:
    """Reduce |x| to n pi / 2 + r, and pick from sin r and cos r by n. Sizes at which the parts of
    pi / 2 would not do go to the C library."""
    if x.target.has_fma:
        limit = 2.0**17 if x.width == 32 else 2.0**30
        parts = split(HALF_PI, *[fraction_bits(x) + 1] * 3)
    elif x.width == 64:
        limit, parts = 2.0**20, split(HALF_PI, 33, 33, 33, 53)
    else:
        return _periodic(name, x.convert("fpext", "f8")).convert("fptrunc", "f4")
    r = size = abs(x)
    whole = NearestInteger(size, 2 / math.pi)
    for part in parts:
        r = whole.value.multiply_add(-part, r)
    square = r * r
    sine = _odd(r, square, coefficients.SIN[x.width])
    cosine = square.polynomial((1, *coefficients.COS[x.width]))

    # The bias is one less than a multiple of four, so these bits count n - 1 quarter turns.
    turns = whole.biased
    odd = (turns & 1).equals(0)
    if name == "sin":
        result, sign = where(odd, cosine, sine), ((turns + 1) << (x.width - 2)) ^ x.view("u")
    elif name == "cos":
        result, sign = where(odd, sine, cosine), (turns + 2) << (x.width - 2)
    else:
        result, sign = where(odd, -cosine, sine) / where(odd, sine, cosine), x.view("u")
    result = (result.view("u") ^ (sign & (1 << (x.width - 1)))).view("f")
    return call_where(size > limit, result, name, x)


def _plus_turns(quarters: Lanes, angle: Lanes) -> Lanes:
    """quarters * pi / 2 + angle, where `quarters` is 0 or a power of two."""
    high, low = split(HALF_PI, *[fraction_bits(angle) + 1] * 2)
    return quarters.multiply_add(high, quarters.multiply_add(low, angle))


def _angle(rise: Lanes, run: Lanes) -> Lanes:
    """atan(rise / run) for sizes, from the nearest of 0, pi / 4 and pi / 2, in one division."""
    flat, steep = rise + rise < run, run + run < rise
    numerator = where(flat, rise, where(steep, -run, rise - run))
    t = numerator / where(flat, run, where(steep, rise, rise + run))
    quarters = where(flat, 0, where(steep, 1, t.like(0.5)))
    return _plus_turns(quarters, _odd(t, t * t, coefficients.ARCTAN[t.width]))


def _arctan(x: Lanes) -> Lanes:
    return _angle(abs(x), x.like(1)).copysign(x)


def _arctan2(y: Lanes, x: Lanes) -> Lanes:
    rise, run = abs(y), abs(x)
    total = rise + run
    angle = where(total.equals(0), 0, _angle(rise, run))
    angle = where(x.view("i") < 0, _plus_turns(x.like(2), -angle), angle)
    return call_where(total.equals(math.inf), angle.copysign(y), "atan2", y, x)


def _reduced_arcsin(x: Lanes) -> tuple[Lanes, Lanes]:
    """Whether |x| > 1/2; and asin |x| if not, else half of acos |x|."""
    size = abs(x)
    far = size > 0.5
    square = where(far, size.multiply_add(-0.5, 0.5), size * size)
    t = where(far, square.intrinsic("sqrt"), size)
    return far, _odd(t, square, coefficients.ARCSIN[x.width])


def _arcsin(x: Lanes) -> Lanes:
    far, angle = _reduced_arcsin(x)
    return where(far, _plus_turns(x.like(1), angle * -2), angle).copysign(x)


def _arccos(x: Lanes) -> Lanes:
    far, angle = _reduced_arcsin(x)
    angle = angle.copysign(x)
    quarters = where(far, where(x < 0, 2, x.like(0)), 1)
    return _plus_turns(quarters, where(far, angle + angle, -angle))


LOWERINGS = [
    Lowering("sin", "f", functools.partial(_periodic, "sin"), 24),
    Lowering("cos", "f", functools.partial(_periodic, "cos"), 24),
    Lowering("tan", "f", functools.partial(_periodic, "tan"), 34),
    Lowering("arctan", "f", _arctan, 34),
    Lowering("arctan2", "f", _arctan2, 44),
    Lowering("arcsin", "f", _arcsin, 32),
    Lowering("arccos", "f", _arccos, 34),
]
