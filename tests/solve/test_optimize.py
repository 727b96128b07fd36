import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import lumigrad as lg
from lumigrad._solve.optimize_methods import METHODS

pytestmark = pytest.mark.filterwarnings("error")


def residuals(p, steepness=10.0):
    return np.array([steepness * (p.y[0] - p.x**2), 1 - p.x])


def rosenbrock(p, steepness=10.0):
    return np.sum(residuals(p, steepness) ** 2)


def start(dtype=np.float64):
    return lg.ComponentArray(x=2, y=np.array([2], dtype))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-3), (np.float64, 1e-6)])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_finds_the_minimum(method, dtype, tolerance):
    params, seen = start(dtype), []
    result = lg.minimize(rosenbrock, params, args=(3.0,), method=method, callback=seen.append)
    assert result.success, result.message
    assert_allclose(result.x, 1, atol=tolerance)
    for found in (result.x, result.jac, *seen):
        assert (found.axes, found.dtype) == (params.axes, dtype)
    assert seen[0].x != seen[-1].x and params.x == 2


@pytest.mark.parametrize("method", METHODS)
def test_a_callback_stops_it(method):
    seen = []
    result = lg.minimize(
        rosenbrock, start(), method=method, callback=lambda p: seen.append(p) or len(seen) == 2
    )
    assert len(seen) == 2 and not result.success and "callback" in result.message
    assert result.fun == pytest.approx(rosenbrock(result.x))


def test_a_sum_of_squares_in_float32():
    result = lg.minimize(lambda p: np.sum(p.w**2), lg.ComponentArray(w=np.array([1, 2], "f4")))
    assert result.x.w.dtype == np.float32
    assert_allclose(result.x.w, 0, atol=1e-6)


def test_the_result_says_why_it_stopped():
    result = lg.minimize(rosenbrock, start(), maxiter=3)
    assert (result.nit, result.success) == (3, False) and "ITERATIONS" in result.message


@pytest.mark.parametrize(
    "bounds",
    [
        {"x": (1.1, None)},
        [(1.1, None), (None, None)],
        (lg.ComponentArray(x=1.1, y=[0]), 5),
        optimize.Bounds([1.1, 0], [5, 5]),
    ],
)
def test_bounds_hold_in_the_callers_dtype(bounds):
    found = lg.minimize(rosenbrock, start(np.float32), bounds=bounds).x
    assert float(found.x) >= 1.1
    assert_allclose(found, [1.1, 1.21], atol=1e-3)


def test_arrays_mappings_and_trees():
    found = lg.minimize(lambda w: np.sum((w - np.eye(2)) ** 2), np.zeros((2, 2), "f4")).x
    assert_allclose(found, np.eye(2, dtype="f4"), atol=1e-6, strict=True)
    assert lg.minimize(lambda p: (p["a"] - 3) ** 2, {"a": 0}).x.a == pytest.approx(3)
    w, b = lg.minimize(lambda t: np.sum((t[0] - 1) ** 2) + t[1] ** 2, (np.zeros(2), 1.0)).x
    assert_allclose([*w, b], [1, 1, 0], atol=1e-6)


@pytest.mark.parametrize("method", ["L-BFGS-B", "BFGS", "trust-ncg"])
def test_a_step_into_nan_is_taken_back(method):
    result = lg.minimize(lambda x: np.sum(100 * x - np.log(x)), np.array([0.5]), method=method)
    assert_allclose(result.x, 0.01, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "Nelder-Mead"}, "gradient method"),
        ({"method": "BFGS", "bounds": (0, 1)}, "cannot honour bounds"),
        ({"bounds": {"x": (2, 1)}}, "for x"),
        ({"bounds": {"z": (0, 1)}}, "no entry 'z'"),
        ({"bounds": [(0, 1)] * 3}, "2 elements"),
        ({"args": np.nan}, "finite"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(lg.LumigradError, match=message):
        lg.minimize(rosenbrock, start(), **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("method", ["trf", "dogbox", "lm"])
def test_least_squares_on_rosenbrock(method, dtype):
    result = lg.least_squares(residuals, start(dtype), method=method)
    assert result.success and result.x.y.dtype == dtype
    assert_allclose(result.x, 1, rtol=100 * np.finfo(dtype).eps)


def test_least_squares_matches_the_normal_equations():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(20, 3)), rng.normal(size=(20, 2))
    params = lg.ComponentArray(w=np.zeros((3, 2)))

    def ridge(p, a, b):
        return {"data": a @ p.w - b, "penalty": p.w}

    found = lg.least_squares(ridge, params, args=(a, b)).x
    assert_allclose(found.w, np.linalg.solve(a.T @ a + np.eye(3), a.T @ b), atol=1e-8)
    bounded = lg.least_squares(ridge, params, args=(a, b), bounds={"w": (0, None)}).x
    assert found.w.min() < 0 <= bounded.w.min()
    with pytest.raises(lg.NonFiniteError):
        lg.least_squares(ridge, params, args=(a, b * np.nan))


@pytest.mark.parametrize(
    ("f", "kind"), [(lambda x: x**2, ValueError), (lambda x: (np.sum(x**2), {}), TypeError)]
)
def test_minimize_needs_the_loss_alone(f, kind):
    with pytest.raises(kind, match="minimize: f must return the loss alone"):
        lg.minimize(f, np.ones(2))
