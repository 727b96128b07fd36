"""The floating-point format: exponents, shifted rounding, and constants in several parts."""

import functools
import math
from fractions import Fraction

import numpy as np

from . import avx512
from .lanes import Lanes

LOG_TWO = Fraction("0.69314718055994530941723212145817656807550013436025525412068")
LOG_TEN = Fraction("2.30258509299404568401799145468436420760110148862877297603333")
HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755291048747")


def fraction_bits(x: Lanes) -> int:
    return 23 if x.width == 32 else 52


def exponent_bias(x: Lanes) -> int:
    return 127 if x.width == 32 else 1023


@functools.cache
def split(number: Fraction, *bits: int) -> tuple[float, ...]:
    """Floats that sum to about `number`, with so many significant bits each. A short part times a
    small whole number is exact."""
    parts = []
    for count in bits:
        unit = Fraction(2) ** (math.frexp(number)[1] - count)
        parts.append(float(round(number / unit) * unit))
        number -= Fraction(parts[-1])
    return tuple(parts)


def log_two_parts(x: Lanes) -> tuple[float, ...]:
    """log 2 in two parts, of which the first times any exponent is exact."""
    return split(LOG_TWO, 15, 24) if x.width == 32 else split(LOG_TWO, 40, 53)


class NearestInteger:
    """x * factor rounded to a whole number. Adding a large constant does the rounding, and leaves
    the number plus the exponent bias in the low bits of the sum, so nothing needs converting.
    A `boost` is added to that bias, which scales `power_of_two` at no cost."""

    def __init__(self, x: Lanes, factor: float, boost: int = 0) -> None:
        shift = 1.5 * 2.0 ** fraction_bits(x) + exponent_bias(x) + boost
        shifted = x + shift if factor == 1 else x.multiply_add(factor, shift)
        self.value = shifted - shift
        self.biased = shifted.view("u")
        self.boost = boost

    def power_of_two(self) -> Lanes:
        """2 ** (value + boost), which must be a normal number."""
        return (self.biased << fraction_bits(self.value)).view("f")

    def scale(self, x: Lanes, offset: int = 0) -> Lanes:
        """x * 2 ** (value + offset), overflowing and underflowing correctly. The exponent may be
        nearly twice that of the largest float."""
        if x.target.has_masks:
            return avx512.scale(x, self.value + offset if offset else self.value)
        # Two factors, whose biased exponents sum to this. The high bits shift out.
        total = self.biased + (exponent_bias(x) + offset - self.boost)
        half = total >> 1
        first, second = ((part << fraction_bits(x)).view("f") for part in (half, total - half))
        return x * first * second


def smallest_normal(x: Lanes) -> float:
    return float(np.finfo(x.dtype).tiny)
