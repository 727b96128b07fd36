"""Fit the polynomials of the native transcendentals, and write their module.

    python tools/fit_polynomials.py

Each fit is weighted least squares on Chebyshev nodes, in 100-digit arithmetic, which is within a
small factor of minimax. Coefficients are rounded one at a time, lowest first, and the rest are
fitted again, so that later ones make up for the rounding of earlier ones. The largest error of each
fit is printed in units of the dtype's epsilon, before any rounding in its evaluation.
"""

import itertools
from pathlib import Path

import mpmath as mp
import numpy as np

mp.mp.dps = 100
MODULE = Path(__file__).parents[1] / "src/lumigrad/_executors/native/elementwise/coefficients.py"
DTYPES = {32: np.float32, 64: np.float64}

TANH_OFFSET = 0.625
ERFC_SCALE = 3.0
ERFC_CENTER = 0.5


def fit(label, function, weight, low, high, terms, dtype):
    """The polynomial p that makes |p - function| * weight small from `low` to `high`."""
    count = 3 * terms + 10 + terms % 2  # even, so that no node is the middle, where 0/0 may be
    middle, radius = (mp.mpf(high) + low) / 2, (mp.mpf(high) - low) / 2
    nodes = [middle + radius * mp.cospi(mp.mpf(2 * i + 1) / (2 * count)) for i in range(count)]
    weights = [abs(weight(x)) for x in nodes]
    columns = [[w * x**k for x, w in zip(nodes, weights, strict=True)] for k in range(terms)]
    gram = mp.matrix([[mp.fdot(a, b) for a in columns] for b in columns])
    rest = [w * function(x) for x, w in zip(nodes, weights, strict=True)]
    coefficients = []
    for k in range(terms):
        solution = mp.lu_solve(gram[k:, k:], [mp.fdot(column, rest) for column in columns[k:]])
        coefficients.append(dtype(float(solution[0])))
        rest = [r - float(coefficients[-1]) * c for r, c in zip(rest, columns[k], strict=True)]
    error = max(map(abs, rest)) / float(np.finfo(dtype).eps)
    print(f"{label:10} {dtype.__name__} {terms:2} terms: {float(error):.3f}")
    return [float(str(coefficient)) for coefficient in coefficients]


def odd_tail(function):
    """For function(x) = x + x z p(z), where z is x squared: p, and its weight in the result."""
    return (
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
    )


def scaled_erfc(u):
    t = u + ERFC_CENTER
    x = ERFC_SCALE / t - ERFC_SCALE
    return mp.erfc(x) * mp.exp(x * x) / t


def exp_tail(r):
    return (mp.expm1(r) - r) / r**2


# Each range has a margin, since the reduction that leads to it rounds.
HALF_LOG, QUARTER_TURN = 0.3467, 0.7925**2

# name: (the form, p, its weight, low, high by width, terms by width)
FITS = {
    "EXP": (
        "exp(r) = 1 + r + r^2 p(r)",
        exp_tail,
        lambda r: r**2 / mp.expm1(r),
        -HALF_LOG,
        (HALF_LOG, HALF_LOG),
        (5, 10),
    ),
    "COTH": (
        "r coth(r) = 1 + z p(z), with z = r^2",
        lambda z: (mp.sqrt(z) * mp.coth(mp.sqrt(z)) - 1) / z,
        lambda z: z,
        0,
        [HALF_LOG**2 / 4] * 2,
        (2, 5),
    ),
    "LOG": (
        "2 atanh(s) = 2 s + s z p(z), with z = s^2",
        lambda z: 2 * odd_tail(mp.atanh)[0](z),
        lambda z: z / 2,
        0,
        (0.02944, 0.02944),
        (3, 7),
    ),
    "LONG_LOG": (
        "2 atanh(s) = 2 s + 2 s^3 / 3 + s^5 p(z), with z = s^2, to ten bits beyond the dtype",
        lambda z: 2 * (odd_tail(mp.atanh)[0](z) - mp.mpf(1) / 3) / z,
        lambda z: 2**10 * z**2 / 2,
        0,
        (None, 0.02944),
        (0, 8),
    ),
    "SIN": (
        "sin(r) = r + r z p(z), with z = r^2",
        *odd_tail(mp.sin),
        0,
        [QUARTER_TURN] * 2,
        (3, 6),
    ),
    "COS": (
        "cos(r) = 1 + z p(z), with z = r^2",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z / mp.cos(mp.sqrt(z)),
        0,
        [QUARTER_TURN] * 2,
        (4, 7),
    ),
    "ARCTAN": ("atan(t) = t + t z p(z), with z = t^2", *odd_tail(mp.atan), 0, [0.25] * 2, (5, 12)),
    "ARCSIN": ("asin(t) = t + t z p(z), with z = t^2", *odd_tail(mp.asin), 0, [0.25] * 2, (5, 12)),
    "ERF_NEAR": (
        "erf(x) = x + x p(z), with z = x^2, below 1",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
        0,
        (1, 1),
        (7, 12),
    ),
    "ERF_FAR": (
        "erf(x) = 1 - p(x - 1)^4, from 1 to where erf rounds to 1",
        lambda u: mp.erfc(u + 1) ** 0.25,
        lambda u: 4 * mp.erfc(u + 1) ** 0.75,
        0,
        (3, 5),
        (9, 21),
    ),
    "ERFC": (
        "erfc(x) = exp(-x^2) t p(t - ERFC_CENTER), with t = ERFC_SCALE / (x + ERFC_SCALE)",
        scaled_erfc,
        lambda u: 1 / scaled_erfc(u),
        ERFC_SCALE / (28 + ERFC_SCALE) - ERFC_CENTER,
        [1 - ERFC_CENTER] * 2,
        (11, 25),
    ),
}


def tanh_interval(low, high):
    """The centre of an interval, then a quartic in the distance from it."""
    if low == 0:  # exact at zero, and relatively accurate near it
        tail = fit("TANH", lambda x: (mp.tanh(x) - x) / x**2, abs, low, high, 3, np.float32)
        return [0.0, 0.0, 1.0, *tail]
    center, radius = (low + high) / 2, (high - low) / 2
    shifted = (lambda t: mp.tanh(center + t)), (lambda t: mp.coth(center + t))
    return [center, *fit("TANH", *shifted, -radius, radius, 5, np.float32)]


def tanh_table():
    """The 32 intervals are the eighths of the binades of |x| + TANH_OFFSET, and an interval's place
    in the table is five bits of that sum as a float32."""
    first = int(np.float32(TANH_OFFSET).view(np.uint32)) >> 20
    ends = (np.arange(first, first + 33, dtype=np.uint32) << 20).view(np.float32) - TANH_OFFSET
    rows = [tanh_interval(low, high) for low, high in itertools.pairwise(ends.tolist())]
    rows[-1][1:] = [1.0, 0.0, 0.0, 0.0, 0.0]  # so that it reaches 1 and never passes it
    return list(zip(*(rows[(place - first) % 32] for place in range(32)), strict=True))


def packed(numbers):
    """Source for a tuple, several numbers to a line."""
    per_line = 5 if max(len(repr(number)) for number in numbers) < 16 else 3
    lines = (numbers[i : i + per_line] for i in range(0, len(numbers), per_line))
    return "(\n" + "".join(f"        {', '.join(map(repr, line))},\n" for line in lines) + "    ),"


def main():
    lines = [
        '"""Written by tools/fit_polynomials.py. Keyed by width in bits; constant terms first."""',
        "",
        f"ERFC_CENTER = {ERFC_CENTER}",
        f"ERFC_SCALE = {ERFC_SCALE}",
        f"TANH_OFFSET = {TANH_OFFSET}",
        "",
        "# fmt: off",
    ]
    for name, (form, function, weight, low, highs, terms) in FITS.items():
        lines += ["", f"# {form}", f"{name} = {{"]
        for (bits, dtype), high, count in zip(DTYPES.items(), highs, terms, strict=True):
            if count:
                coefficients = fit(name, function, weight, low, high, count, dtype)
                lines.append(f"    {bits}: {packed(coefficients)}")
        lines.append("}")
    lines += ["", "# float32 tanh in 32 intervals: the centres, then each power's coefficients"]
    lines += ["TANH_TABLE = (", *(f"    {packed(column)}" for column in tanh_table()), ")"]
    MODULE.write_text("\n".join([*lines, "# fmt: on", ""]))


if __name__ == "__main__":
    main()
