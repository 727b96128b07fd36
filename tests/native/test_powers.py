"""Constant powers give `pow`'s results without calling it."""

import numpy as np
import pytest

import lumigrad as lg
from lumigrad._executors.native.steps import Launch, walk

from .test_structure import program_of

EXPONENTS = [-4.5, -4, -3, -2.5, -2, -1.5, -1, -0.5, 1.5, 2.5, 3, 4.5]


def bases(dtype, exponent):
    """Special values, the whole range, and the bases whose powers lie around its two ends."""
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    low, high = info.minexp - info.nmant, info.maxexp
    ends = [(end + rng.uniform(-4, 4, 200)) / exponent for end in (low, info.minexp, high)]
    sizes = np.exp2(np.concatenate([rng.uniform(low, high, 500), *ends]))
    sizes = np.array([*sizes, 0, 1, np.inf, np.nan, info.max, info.smallest_subnormal], dtype)
    return np.concatenate([sizes, -sizes])


@pytest.mark.parametrize(
    ("dtype", "exponents"),
    [(np.float32, [*EXPONENTS, -40, -7.5, 17, 20.5]), (np.float64, EXPONENTS)],
)
@np.errstate(all="ignore")
def test_results_are_within_a_few_units_of_pow(dtype, exponents):
    xs = [bases(dtype, exponent) for exponent in exponents]
    powers = lg.jit(lambda xs: [x**y for x, y in zip(xs, exponents, strict=True)], strict=True)
    for x, exponent, found in zip(xs, exponents, powers(xs), strict=True):
        # With an array of exponents, NumPy takes none of its own short cuts.
        wanted = np.power(x.astype(np.longdouble), np.full(len(x), exponent)).astype(dtype)
        finite = np.isfinite(wanted)
        np.testing.assert_array_equal(found[~finite], wanted[~finite], str(exponent))
        np.testing.assert_array_equal(np.signbit(found[finite]), np.signbit(wanted[finite]))
        units = np.abs(found - wanted)[finite] / np.spacing(np.abs(wanted[finite]))
        assert units.max() <= 5, exponent


@pytest.mark.parametrize("exponent", [-1.5, -0.5, 1.5, -3])
def test_neither_a_power_nor_its_gradient_calls_pow(exponent):
    def steps(x):
        return lg.scan(lambda y, _: ((y + 2) ** exponent, None), x, length=3)[0]

    launches = [s for s in walk(program_of(steps, np.ones(9)).steps) if isinstance(s, Launch)]
    formulas = [step.kernel.formula for step in launches]
    assert "power" not in {term.name for formula in formulas for term in formula.terms}
