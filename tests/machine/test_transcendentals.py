"""The accuracy of the native transcendentals, against wider arithmetic."""

import functools

import mpmath
import numpy as np
import pytest

from tests.machine.helpers import PROCESSORS, assert_identical, evaluate, run, runnable

# The largest error allowed, in units in the last place.
BOUNDS = {
    **dict.fromkeys(
        ["exp", "exp2", "log", "log2", "log10", "log1p", "erf", "cosh", "arccos", "power", "hypot"],
        2,
    ),
    **dict.fromkeys(
        ["expm1", "logistic", "tanh", "sinh", "sin", "cos", "arcsin", "arctan", "arctan2"], 3
    ),
    **dict.fromkeys(["arcsinh", "arccosh", "arctanh"], 3),
    **dict.fromkeys(["tan", "cbrt"], 4),
    "erfc": 7,
}
BINARY = ("power", "hypot", "arctan2")
FLOATS = [np.dtype(np.float32), np.dtype(np.float64)]


def edges(dtype):
    info = np.finfo(dtype)
    sizes = [0, 0.5, 1, 2, 3, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal]
    return np.array([*sizes, *(-size for size in sizes)], dtype)


@functools.cache
def operands(name, dtype):
    """Every binade, the ranges that matter most, and the edges of each reduction."""
    rng, info, count = np.random.default_rng(0), np.finfo(dtype), 2000
    if name.startswith("erf") and dtype == np.float64:  # mpmath is the reference, and slow
        spread = [rng.uniform(-6, 6, 500), rng.uniform(0, 28, 200), 10 ** rng.uniform(-300, 0, 50)]
        return [np.concatenate(spread)]
    parts = [
        rng.integers(0, 2**info.bits, count, f"u{dtype.itemsize}").view(dtype),
        *(rng.uniform(-size, size, count) for size in (1, 4, 30, 1.2 * np.log(info.max))),
        np.exp(rng.uniform(-20, 22, count)),
        1 + rng.uniform(-1, 1, count) ** 9,
        np.round(np.exp(rng.uniform(0, 21, count))) * np.arccos(np.longdouble(0)),
        np.arange(-160, 160) / 16,
    ]
    with np.errstate(invalid="ignore"):
        x = np.concatenate([part.astype(dtype) for part in parts])
    if name not in BINARY:
        return [np.append(x, edges(dtype))]
    first, second = np.meshgrid(edges(dtype), edges(dtype))
    # Powers whose results span the whole range, and whole powers of either sign
    bases = np.exp(rng.uniform(-1, 1, 2 * count) ** 3).astype(dtype)
    with np.errstate(all="ignore"):
        large = (rng.uniform(-1, 1, 2 * count) * np.log(info.max) / np.log(bases)).astype(dtype)
    whole = rng.integers(-40, 40, 2 * count).astype(dtype)
    return [
        np.concatenate([x, first.ravel(), bases, -bases]),
        np.concatenate([rng.permutation(x), second.ravel(), large, whole]),
    ]


@functools.cache
def reference(name, dtype):
    arrays = operands(name, dtype)
    if name.startswith("erf") and dtype == np.float64:
        with mpmath.workdps(30):
            return np.array([np.longdouble(str(getattr(mpmath, name)(x))) for x in arrays[0]])
    wider = np.float64 if dtype == np.float32 else np.longdouble
    with np.errstate(invalid="ignore"):
        return evaluate(name, [array.astype(wider) for array in arrays], {})


@np.errstate(all="ignore")
def errors_in_last_place(actual, exact):
    rounded = exact.astype(actual.dtype)
    below_max = np.nextafter(np.finfo(actual.dtype).max, actual.dtype.type(0))
    errors = np.abs(actual - exact) / np.spacing(np.minimum(np.abs(rounded), below_max))
    errors[np.isnan(errors) | (np.signbit(actual) != np.signbit(rounded))] = np.inf
    errors[(np.isinf(actual) & (actual == rounded)) | (np.isnan(actual) & np.isnan(exact))] = 0
    return errors


def all_cases(dtype):
    return [(name, operands(name, dtype), {}) for name in BOUNDS]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("processor", PROCESSORS)
def test_error_over_the_whole_range(processor, dtype):
    if np.finfo(np.longdouble).eps == np.finfo(dtype).eps:
        pytest.skip("this platform has no float wider than float64")
    for name, result in zip(BOUNDS, run(runnable(processor), all_cases(dtype)), strict=True):
        errors = errors_in_last_place(result, reference(name, dtype))
        worst = [array[errors.argmax()] for array in operands(name, dtype)]
        assert errors.max() <= BOUNDS[name], f"{name} at {worst}"


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("lanes", [1, 2, 4, 32])
def test_every_lane_count_gives_the_same_bits(lanes, dtype):
    target, cases = runnable("native"), all_cases(dtype)
    results = zip(BOUNDS, run(target, cases, lanes), run(target, cases), strict=True)
    for name, actual, expected in results:
        assert_identical(actual, expected, name)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("processor", PROCESSORS)
def test_exact_values(processor, dtype):
    ends = [0.0, -0.0, np.inf, -np.inf, np.nan]
    whole = np.arange(11.0)
    table = {
        **{name: [ends] for name in BOUNDS if name not in BINARY},
        "tanh": [[*ends, 1e10, -50]],
        "logistic": [[*ends, 89, -1e4]],
        "log": [[*ends, 1, -1]],
        "exp2": [[*ends, *whole, -149]],
        "log2": [[*ends, *2**whole]],
        "log10": [[*ends, *10**whole]],
        "gammaln": [[*ends, 1, 2, -3]],
        "power": [[2, 3, -2, 9, 10, 1, *whole], [10, 4, 3, 0.5, 5, 1e30, *[3] * len(whole)]],
        "hypot": [[3, 0], [4, -7]],
    }
    cases = [(name, [np.array(x, dtype) for x in rows], {}) for name, rows in table.items()]
    for (name, arrays, _), result in zip(cases, run(runnable(processor), cases), strict=True):
        expected = evaluate(name, [array.astype(np.float64) for array in arrays], {})
        assert_identical(result, expected.astype(dtype), name)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("processor", PROCESSORS)
def test_bounded_functions_stay_in_bounds(processor, dtype):
    x = np.linspace(-45, 45, 400_001, dtype=dtype)
    cases = [(name, [x], {}) for name in ("tanh", "logistic", "sin", "cos", "erf")]
    for (name, *_), result in zip(cases, run(runnable(processor), cases), strict=True):
        assert np.abs(result).max() <= 1, name


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_gammaln(dtype):
    x = np.random.default_rng(0).uniform(-20, 200, 500).astype(dtype)
    (result,) = run(runnable("native"), [("gammaln", [x], {})])
    tolerance = 20 * np.finfo(dtype).eps
    np.testing.assert_allclose(result, evaluate("gammaln", [x], {}), tolerance, tolerance)
