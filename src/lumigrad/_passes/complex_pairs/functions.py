"""Elementwise functions of z = x + iy, in real arithmetic.

Each takes and gives parts, and is written in NumPy. The sign of a zero chooses the side of a branch
cut, and no intermediate overflows where the result does not. The inverse functions follow Kahan's
"Branch Cuts for Complex Elementary Functions".
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ... import _primitives as P
from ..._core import Primitive

# Traced arrays while a graph is rewritten.
Part = np.ndarray
Parts = tuple[Part, Part]


def _largest(x: Part) -> float:
    return float(np.finfo(x.dtype).max)


def _times(factor: Part, x: Part) -> Part:
    """factor * x, where a zero factor wins even over an infinite x."""
    return factor * np.where(factor == 0, np.copysign(1, x), x)


def divide(a: Part, b: Part, x: Part, y: Part) -> Parts:
    """Smith's method, as in NumPy: the square of the divisor's size could overflow."""
    flat = np.abs(x) >= np.abs(y)
    large, small = np.where(flat, x, y), np.where(flat, y, x)
    first, second = np.where(flat, a, b), np.where(flat, b, a)
    ratio = np.where(large == 0, small, small / large)
    scale = 1 / np.where(large == 0, np.abs(small), large + small * ratio)
    imaginary = np.where(flat, b - a * ratio, b * ratio - a)
    return (first + second * ratio) * scale, imaginary * scale


def _exp_factors(x: Part) -> tuple[Part, Part]:
    """Two factors whose product is exp(x). A small cosine multiplied in between them keeps a result
    finite where exp(x) alone would overflow."""
    large = x > math.log(_largest(x)) - 1
    factor = np.exp(np.where(large, x / 2, x))
    return factor, np.where(large, factor, 1)


def exp(x: Part, y: Part) -> Parts:
    first, second = _exp_factors(x)
    return first * np.cos(y) * second, np.where(y == 0, y, first * np.sin(y) * second)


def expm1(x: Part, y: Part) -> Parts:
    return np.expm1(x) * np.cos(y) - 2 * np.sin(y / 2) ** 2, np.exp(x) * np.sin(y)


def _log_abs(x: Part, y: Part) -> Part:
    """log|z|, accurate near the unit circle and for the largest floats."""
    large, small = np.maximum(np.abs(x), np.abs(y)), np.minimum(np.abs(x), np.abs(y))
    near_one = np.log1p((large - 1) * (large + 1) + small * small) / 2
    huge = large > _largest(x) / 2
    scale = np.where(huge, 0.5, np.ones_like(x))
    elsewhere = np.log(np.hypot(x * scale, y * scale)) + (1 - scale) * (2 * math.log(2))
    return np.where((large > 0.5) & (large < 2), near_one, elsewhere)


def log(x: Part, y: Part) -> Parts:
    return _log_abs(x, y), np.arctan2(y, x)


def _log_in_base(base: float) -> Callable[[Part, Part], Parts]:
    def logarithm(x: Part, y: Part) -> Parts:
        size, angle = log(x, y)
        return size / math.log(base), angle / math.log(base)

    return logarithm


def sqrt(x: Part, y: Part) -> Parts:
    info, size = np.finfo(x.dtype), np.maximum(np.abs(x), np.abs(y))
    # A power of two whose square brings the size away from both ends of the range.
    scale = np.where(size < 4 * info.tiny, 2.0**info.nmant, np.ones_like(x))
    scale = np.where(size > info.max / 4, 0.5, scale)
    u, v = x * scale**2, y * scale**2
    root = np.sqrt((np.abs(u) + np.hypot(u, v)) / 2) / scale
    other = np.where(np.isinf(y) | (root == 0), root, np.abs(y) / (2 * root))
    return np.where(x < 0, other, root), np.copysign(np.where(x < 0, root, other), y)


def power(x: Part, y: Part, a: Part, b: Part) -> Parts:
    size, angle = log(x, y)
    real, imaginary = exp(a * size - _times(b, angle), _times(b, size) + a * angle)
    vanishes, constant = (x == 0) & (y == 0), (a == 0) & (b == 0)
    at_zero = np.where(a > 0, np.zeros_like(x), np.nan)
    return (
        np.where(constant, 1, np.where(vanishes, at_zero, real)),
        np.where(constant, 0, np.where(vanishes, at_zero, imaginary)),
    )


def _hyperbolic(x: Part) -> tuple[Part, Part, Part]:
    """sinh(x) / c, cosh(x) / c and c, where c is 1 unless they would overflow."""
    first, second = _exp_factors(np.abs(x))
    usual = second == 1
    half = first / 2
    return (
        np.where(usual, np.sinh(x), np.copysign(half, x)),
        np.where(usual, np.cosh(x), half),
        second,
    )


def sinh(x: Part, y: Part) -> Parts:
    odd, even, rest = _hyperbolic(x)
    return odd * np.cos(y) * rest, np.where(y == 0, y, even * np.sin(y) * rest)


def cosh(x: Part, y: Part) -> Parts:
    odd, even, rest = _hyperbolic(x)
    return even * np.cos(y) * rest, _times(_times(np.sin(y), odd), rest)


def tanh(x: Part, y: Part) -> Parts:
    sine, cosine, odd = np.sin(y), np.cos(y), np.sinh(x)
    denominator = odd * odd + cosine * cosine
    saturated = np.abs(x) > 20
    return (
        np.where(saturated, np.copysign(1, x), odd * np.cosh(x) / denominator),
        sine * cosine * np.where(saturated, 4 * np.exp(-2 * np.abs(x)), 1 / denominator),
    )


def _is_large_and_log(x: Part, y: Part) -> tuple[Part, Part]:
    """Whether z is so large that z**2 - 1 rounds to z**2, and log|2z|."""
    far = np.maximum(np.abs(x), np.abs(y)) > 1 / np.finfo(x.dtype).eps
    return far, _log_abs(x, y) + math.log(2)


def arcsin(x: Part, y: Part) -> Parts:
    (a, b), (c, d), (far, size) = sqrt(1 - x, -y), sqrt(1 + x, y), _is_large_and_log(x, y)
    return (
        np.arctan2(x, np.where(far, np.abs(y), a * c - b * d)),
        np.where(far, np.copysign(size, y), np.arcsinh(a * d - b * c)),
    )


def arccos(x: Part, y: Part) -> Parts:
    (a, b), (c, d), (far, size) = sqrt(1 - x, -y), sqrt(1 + x, y), _is_large_and_log(x, y)
    return (
        np.where(far, np.arctan2(np.abs(y), x), 2 * np.arctan2(a, c)),
        np.where(far, -np.copysign(size, y), np.arcsinh(c * b - d * a)),
    )


def arccosh(x: Part, y: Part) -> Parts:
    angle, size = arccos(x, y)
    return np.abs(size), np.copysign(angle, y)


def arctanh(x: Part, y: Part) -> Parts:
    u, far = np.abs(x), _is_large_and_log(x, y)[0]
    distance, size = np.hypot(1 - u, y), np.hypot(x, y)
    beside_pole = (np.log(np.hypot(1 + u, y)) - np.log(distance)) / 2
    real = np.where(distance < 0.5, beside_pole, np.log1p(4 * u / distance / distance) / 4)
    real = np.where(far, np.where(np.isinf(size), 0, u / size / size), real)
    angle = np.arctan2(2 * y, (1 - u) * (1 + u) - y * y) / 2
    return np.copysign(real, x), np.where(far & (y == y), np.copysign(math.pi / 2, y), angle)


def _rotated(function: Callable[[Part, Part], Parts]) -> Callable[[Part, Part], Parts]:
    """The function -i f(iz), which gives sin from sinh, for example. `f` must be odd, and real on
    the real axis."""
    return lambda x, y: function(y, x)[::-1]


def less(x: Part, y: Part, a: Part, b: Part) -> Part:
    """NumPy orders complex numbers by their real parts, and then by their imaginary parts."""
    return ((x < a) & (y == y) & (b == b)) | ((x == a) & (y < b))


FUNCTIONS: dict[Primitive, Callable[..., Parts | Part]] = {
    P.divide: divide,
    P.power: power,
    P.sqrt: sqrt,
    P.exp: exp,
    P.exp2: lambda x, y: exp(x * math.log(2), y * math.log(2)),
    P.expm1: expm1,
    P.log: log,
    P.log2: _log_in_base(2),
    P.log10: _log_in_base(10),
    P.log1p: lambda x, y: (np.log(np.hypot(1 + x, y)), np.arctan2(y, 1 + x)),
    P.sinh: sinh,
    P.cosh: cosh,
    P.tanh: tanh,
    P.sin: _rotated(sinh),
    P.cos: lambda x, y: cosh(-y, x),
    P.tan: _rotated(tanh),
    P.arcsin: arcsin,
    P.arccos: arccos,
    P.arctan: _rotated(arctanh),
    P.arcsinh: _rotated(arcsin),
    P.arccosh: arccosh,
    P.arctanh: arctanh,
    P.equal: lambda x, y, a, b: (x == a) & (y == b),
    P.not_equal: lambda x, y, a, b: (x != a) | (y != b),
    P.less: less,
    P.less_equal: lambda x, y, a, b: less(x, y, a, b) | ((x == a) & (y == b)),
}
