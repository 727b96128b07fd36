"""Elementwise functions and their first two derivatives over all magnitudes, against mpmath."""

import functools
import itertools

import mpmath as mp
import numpy as np
import pytest
from scipy import special

import lumigrad as lg

SIZES = [
    1e-200,
    1e-30,
    1e-9,
    1e-3,
    0.3,
    0.9,
    1.5,
    4.7,
    12.3,
    30.4,
    95.6,
    1e4 + 0.5,
    1e9,
    1e30,
    1e200,
]
REAL = [*SIZES, *(-size for size in SIZES)]
MODERATE = [x for x in REAL if abs(x) < 1e5]
UNIT = [x for x in SIZES if x < 1] + [0.5001, 0.999, 1 - 2**-20]
SIGNED_UNIT = [*UNIT, *(-x for x in UNIT)]
FEW = [1e-30, 1e-4, 0.7, 2.0, 45.0, 1e6, 1e15]
PAIRS = list(itertools.product(FEW, repeat=2))
SIGNED_PAIRS = list(itertools.product([-1e30, -45.0, -0.7, 1e-30, 2.0, 1e6, 1e200], repeat=2))


def ndtri(p):
    return mp.findroot(lambda x: mp.log(mp.ncdf(x) / p), special.ndtri(float(p)))


def logaddexp(x, y, base=mp.e):
    return max(x, y) + mp.log1p(base ** -abs(x - y)) / mp.log(base)


# Each function, its definition, and where to try it.
FUNCTIONS = {
    "sqrt": (np.sqrt, mp.sqrt, SIZES),
    "cbrt": (np.cbrt, mp.cbrt, SIZES),
    "exp2": (np.exp2, lambda x: 2**x, MODERATE),
    "expm1": (np.expm1, mp.expm1, MODERATE),
    "log": (np.log, mp.log, SIZES),
    "log10": (np.log10, mp.log10, SIZES),
    "log1p": (np.log1p, mp.log1p, SIZES + SIGNED_UNIT),
    "tan": (np.tan, mp.tan, MODERATE),
    "tanh": (np.tanh, mp.tanh, MODERATE),
    "arcsin": (np.arcsin, mp.asin, SIGNED_UNIT),
    "arccos": (np.arccos, mp.acos, SIGNED_UNIT),
    "arctan": (np.arctan, mp.atan, REAL),
    "arcsinh": (np.arcsinh, mp.asinh, REAL),
    "arccosh": (np.arccosh, mp.acosh, [1 + 2**-20, *(x for x in SIZES if x > 1)]),
    "arctanh": (np.arctanh, mp.atanh, SIGNED_UNIT),
    "sinc": (np.sinc, mp.sincpi, MODERATE),
    "reciprocal": (np.reciprocal, lambda x: 1 / x, REAL),
    **{
        f"** {n}": (lambda x, n=n: x**n, lambda x, n=n: x**n, SIZES)
        for n in (-16, -3, -2, -1, 3, 16)
    },
    **{f"** {n}": (lambda x, n=n: x**n, lambda x, n=n: x**n, SIZES) for n in (-1.5, 0.25, 1.25)},
    "erf": (special.erf, mp.erf, MODERATE),
    "erfc": (special.erfc, mp.erfc, MODERATE),
    "erfcx": (
        special.erfcx,
        lambda x: mp.exp(x * x) * mp.erfc(x),
        [x for x in REAL if -99 < x < 1e99],
    ),
    "erfinv": (special.erfinv, mp.erfinv, SIGNED_UNIT),
    "ndtr": (special.ndtr, mp.ncdf, MODERATE),
    "ndtri": (special.ndtri, ndtri, UNIT),
    "log_ndtr": (special.log_ndtr, lambda x: mp.log(mp.ncdf(x)), [*MODERATE, -1e9, -1e30]),
    "expit": (special.expit, lambda x: 1 / (1 + mp.exp(-x)), MODERATE),
    "log_expit": (special.log_expit, lambda x: -logaddexp(0, -x), REAL),
    "logit": (special.logit, lambda x: mp.log(x / (1 - x)), UNIT),
    "gamma": (special.gamma, mp.gamma, MODERATE),
    "gammaln": (special.gammaln, lambda x: mp.loggamma(x).real, MODERATE + SIZES[-3:]),
    "psi": (special.psi, mp.digamma, MODERATE + SIZES[-3:]),
    "entr": (special.entr, lambda x: -x * mp.log(x), SIZES),
    "i0": (special.i0, lambda x: mp.besseli(0, x), MODERATE),
    "i1": (special.i1, lambda x: mp.besseli(1, x), MODERATE),
    "i0e": (special.i0e, lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), [*MODERATE, 1e9, -1e30]),
    "i1e": (special.i1e, lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), [*MODERATE, 1e9, -1e30]),
    "j0": (special.j0, mp.j0, MODERATE),
    "j1": (special.j1, mp.j1, MODERATE),
    "jv": (lambda x: special.jv(2.5, x), lambda x: mp.besselj(2.5, x), SIZES[1:-3]),
    "gammainc": (
        lambda x: special.gammainc(np.full_like(x, 2.75), x),
        lambda x: mp.gammainc(2.75, 0, x, regularized=True),
        SIZES[1:-3],
    ),
    "betainc": (
        lambda x: special.betainc(np.float32(2.5), np.float32(0.75), x),
        lambda x: mp.betainc(2.5, 0.75, 0, x, regularized=True),
        UNIT,
    ),
    "divide": (np.divide, lambda x, y: x / y, SIGNED_PAIRS),
    "hypot": (np.hypot, mp.hypot, SIGNED_PAIRS),
    "arctan2": (np.arctan2, mp.atan2, SIGNED_PAIRS),
    "power": (np.power, mp.power, [(x, y) for x in FEW for y in (-2.5, 1e-9, 0.5, 1.0, 7.25)]),
    "logaddexp": (np.logaddexp, logaddexp, SIGNED_PAIRS),
    "logaddexp2": (np.logaddexp2, lambda x, y: logaddexp(x, y, 2), SIGNED_PAIRS),
    "logaddexp.reduce": (lambda *x: np.logaddexp.reduce(np.stack(x)), logaddexp, SIGNED_PAIRS),
    "xlogy": (special.xlogy, lambda x, y: x * mp.log(y), PAIRS),
    "xlog1py": (special.xlog1py, lambda x, y: x * mp.log1p(y), PAIRS),
    "rel_entr": (special.rel_entr, lambda x, y: x * mp.log(x / y), [*PAIRS, (1, 1 + 2**-20)]),
    "beta": (special.beta, mp.beta, PAIRS),
    "betaln": (special.betaln, lambda x, y: mp.log(mp.beta(x, y)), PAIRS),
}


# Their second derivatives cancel down to this size, as the tanh's first does: it is 1 - tanh ** 2,
# since a network spends much of its time there.
NATURAL_SCALES = {
    "tanh": lambda x: 1,
    "expit": lambda x: special.expit(-abs(x)),
    "hypot": lambda x, y: 1 / np.hypot(x, y),
    "logaddexp.reduce": lambda x, y: 1,
    "psi": lambda x: x < 0,
    "j1": lambda x: 1,
}
# SciPy's own values lose this many roundings where one argument is far larger than the other.
ROUNDINGS = {"beta": 1e8, "betaln": 1e8, "ndtri": 1e3}


@functools.cache
def exact_derivatives(name, point, position):
    """By differences, in enough digits for the smallest and largest of the point's numbers."""
    spread = sum(abs(mp.log10(abs(x))) for x in point)
    with mp.workdps(int((280 if 12 < max(map(abs, point)) < 99 else 80) + 3 * spread)):
        point = list(map(mp.mpf, point))
        step = min(abs(point[position]), 1) * mp.mpf(10) ** -15
        before, at, after = (
            FUNCTIONS[name][1](*point[:position], point[position] + shift, *point[position + 1 :])
            for shift in (-step, 0, step)
        )
        bend = mp.chop((after - 2 * at + before) / at, mp.eps * 1e6) * at if at else after + before
        return at, (after - before) / (2 * step), bend / step**2


def derivatives(f, arrays, position):
    """The value, the slope in both modes, and the second derivative."""

    def along(x):
        return f(*arrays[:position], x, *arrays[position + 1 :])

    x, gradient = arrays[position], lg.grad(lambda x: np.sum(along(x)))
    return *lg.jvp(along, (x,), (np.ones_like(x),)), *lg.jvp(gradient, (x,), (np.ones_like(x),))


@np.errstate(all="ignore")
def grid_of(name, dtype):
    """A row for each argument, without the points that the dtype cannot hold."""
    points = FUNCTIONS[name][2]
    grid = np.array(points, dtype).reshape(len(points), -1)
    return grid[(np.isfinite(grid) & (grid != 0)).all(1)].T


@np.errstate(all="ignore")
def assert_accurate(name, grid, position, results):
    limits = np.finfo(grid.dtype)
    exact = np.array([exact_derivatives(name, tuple(p), position) for p in grid.T.tolist()], float)
    for order, result in zip((0, 1, 1, 2), map(np.asarray, results), strict=True):
        wanted = exact[:, order]
        # A rounding of the argument moves the result by its own slope.
        scale = abs(wanted) + (abs(exact[:, order + 1] * grid[position]) if order < 2 else 0)
        if name in NATURAL_SCALES and (order == 2 or (order, name) == (1, "tanh")):
            scale += NATURAL_SCALES[name](*grid)
        roundings = ROUNDINGS.get(name, 1) if grid.dtype == np.float64 else 1
        allowed = max(roundings, 64 if order < 2 else 4096) * limits.eps * scale + 32 * limits.tiny
        right = (abs(result - wanted) <= allowed) | (abs(wanted) > limits.max)
        assert result.dtype == grid.dtype
        assert right.all(), (name, order, position, grid.T[~right], result[~right], wanted[~right])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_eager_derivatives(name, dtype):
    grid = grid_of(name, dtype)
    for position in range(len(grid)):
        assert_accurate(name, grid, position, derivatives(FUNCTIONS[name][0], grid, position))


@pytest.mark.parametrize(("device", "dtype"), [("cpu", np.float32), ("torch:cpu", np.float64)])
def test_compiled_derivatives(device, dtype):
    grids = {name: grid_of(name, dtype) for name in FUNCTIONS}

    def run(grids):
        return {name: derivatives(FUNCTIONS[name][0], list(x), 0) for name, x in grids.items()}

    results = lg.jit(run, strict=True)(grids if device == "cpu" else lg.device(device)(grids))
    for name, grid in grids.items():
        assert_accurate(name, grid, 0, results[name])


@pytest.mark.parametrize("f", [special.jv, special.gammainc, lambda a, x: special.betainc(2, a, x)])
def test_a_parameter_has_no_derivative(f):
    with pytest.raises(lg.TraceError, match=r"last argument only.*stop_gradient"):
        lg.grad(f)(1.5, 0.5)
    assert lg.grad(lambda x: f(lg.stop_gradient(x), x))(0.5) == lg.grad(f, 1)(0.5, 0.5)


def test_special_functions_need_no_return_to_python():
    for name in ("gamma", "psi", "erfcx", "erfinv", "log_ndtr", "i1e", "j1", "jv", "betainc"):
        f, x = FUNCTIONS[name][0], np.array([0.25, 0.5])
        compiled = lg.jit(lambda x, f=f: derivatives(f, [x], 0), strict=True)
        compiled(x)
        assert "outside native code: nothing" in compiled.explain()
