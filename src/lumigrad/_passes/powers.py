"""Constant powers by multiplication and square roots, which take a tenth of the time of `pow`."""

from __future__ import annotations

import math

import numpy as np

from .. import _primitives as P
from .._core import FLOAT32, FLOAT64, Tracer, Value, compact
from .._primitives.transcendental import inverse_power

# Each factor adds half a unit of rounding error, and a reciprocal twice that. Float32 can go
# further by working in float64.
_LOWEST_EXPONENT, _HIGHEST_EXPONENT = -3.5, 4.5
_LARGEST_WIDENED_EXPONENT = 64


def constant_power(x: Value, y: Value) -> Value | None:
    """`x ** y` if `y` is a constant, small multiple of a half, and otherwise None."""
    if isinstance(y, Tracer) or x.dtype not in (FLOAT32, FLOAT64):
        return None
    known = compact(np.asarray(y))
    if known.size != 1 or not (2 * (exponent := known.item())).is_integer():
        return None
    if _LOWEST_EXPONENT <= exponent <= _HIGHEST_EXPONENT:
        return _power(x, exponent)
    if x.dtype == FLOAT32 and abs(exponent) <= _LARGEST_WIDENED_EXPONENT:
        return P.cast(_power(P.cast(x, FLOAT64), exponent), FLOAT32)
    return None


def _power(x: Value, exponent: float) -> Value:
    if exponent.is_integer():
        whole = int(exponent)
        return P.integer_power(x, whole) if whole >= 0 else inverse_power(x, exponent=-whole)
    # pow takes -0 for 0 and -inf for inf, where sqrt would keep the sign or give NaN.
    x = P.select(P.equal(x, -math.inf), math.inf, P.add(x, 0))
    if exponent == -0.5:
        return P.divide(1, P.sqrt(x))
    # Dividing first keeps the results that are subnormal, whose reciprocals overflow.
    x = P.divide(1, x) if exponent < 0 else x
    return P.multiply(P.integer_power(x, int(abs(exponent))), P.sqrt(x))
