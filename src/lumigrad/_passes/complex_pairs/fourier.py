"""Fourier transforms as products with small matrices, by Cooley and Tukey's factorisation.

Products fuse with their neighbours, run on several threads, and need no return to Python. They take
more arithmetic than NumPy's FFT, so long transforms and lengths with a large prime factor still
call NumPy.
"""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from ... import _primitives as P
from ..._core import Value, complex_dtype, real_dtype
from ..._primitives.fourier import along_axis, half_spectrum_size, multiplicities

_LONGEST = 1 << 15
# Up to this length one product is faster than two with twiddle factors between them.
_LONGEST_UNFACTORED = 16
_LARGEST_PRIME = 128


@lru_cache(maxsize=256)
def radices(length: int) -> tuple[int, ...] | None:
    """The sizes of the products that make up a transform, or None if products do not pay."""
    if length > _LONGEST:
        return None
    divisors = [n for n in range(2, length) if length % n == 0]
    if length <= _LONGEST_UNFACTORED or not divisors:
        return (length,) if length <= _LARGEST_PRIME else None
    plans = [(n, *rest) for n in divisors if radices(n) == (n,) and (rest := radices(length // n))]
    return min(plans, key=lambda plan: (len(plan), sum(plan)), default=None)


def roots_of_unity(rows: int, columns: int, length: int, sign: int) -> np.ndarray:
    """exp(sign * 2 pi i * j * k / length) at [j, k], exact at every quarter turn."""
    quarters, rest = np.divmod(4 * np.outer(np.arange(rows), np.arange(columns)), length)
    turns = np.array([1, sign * 1j, -1, -sign * 1j])[quarters % 4]
    return turns * np.exp(sign * 0.5j * np.pi / length * rest)


def _product(z: Value, axis: int, matrix: np.ndarray) -> Value:
    own = list(range(len(z.shape)))
    result = [-1 if label == axis else label for label in own]
    return P.contract(z, matrix.astype(z.dtype), own, [axis, -1], result)


def _transformed(z: Value, axis: int, length: int, count: int, sign: int, scale: float) -> Value:
    """The first `count` frequencies of `z`, taken as padded with zeros to `length`."""
    plan, size = radices(length), z.shape[axis]
    assert plan is not None
    if len(plan) == 1:
        return _product(z, axis, scale * roots_of_unity(size, count, length, sign))
    # Sample j = inner * j1 + j2 and frequency k = k1 + outer * k2. A transform over j1 gives k1,
    # and after the twiddle factors one over j2 gives k2.
    outer, inner = plan[0], length // plan[0]
    before, after = z.shape[:axis], z.shape[axis + 1 :]
    z = P.pad(z, [(0, -size % inner * (i == axis)) for i in range(len(z.shape))])
    z = P.reshape(z, (*before, z.shape[axis] // inner, inner, *after))
    z = _transformed(z, axis, outer, outer, sign, scale)
    twiddles = roots_of_unity(outer, inner, length, sign).astype(z.dtype)
    others = P.without(range(len(z.shape)), [axis, axis + 1])
    z = P.multiply(z, P.broadcast(twiddles, z.shape, others))
    rounds = math.ceil(count / outer)
    z = P.move_axis(_transformed(z, axis + 1, inner, rounds, sign, 1), axis + 1, axis)
    return P.take_range(P.reshape(z, (*before, rounds * outer, *after)), axis, 0, count)


def as_products(x: Value, *, transform: str, axis: int, length: int, norm: str) -> Value:
    """The "fft" primitive in complex products, for a length that has `radices`."""
    inverse = transform.startswith("i")
    divides = norm == ("backward" if inverse else "forward")
    scale = length**-0.5 if norm == "ortho" else 1 / length if divides else 1
    if transform == "irfft":
        counts = along_axis(multiplicities(length).astype(real_dtype(x.dtype)), x.shape, axis)
        x = P.by_parts(lambda part: P.multiply(part, counts), x)
    count = half_spectrum_size(length) if transform == "rfft" else length
    z = P.cast(x, complex_dtype(x.dtype))
    z = _transformed(z, axis, length, count, 1 if inverse else -1, scale)
    return P.real(z) if transform == "irfft" else z
