"""Failed trials shorten the step, success means convergence, and no option is ignored."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.optimize import OptimizeWarning

import lumigrad as lg
from lumigrad._solve.optimize_methods import METHODS

pytestmark = pytest.mark.filterwarnings("error", "ignore:delta_grad == 0.0")
every_method = pytest.mark.parametrize("method", METHODS)
every_fit = pytest.mark.parametrize("method", ["trf", "dogbox", "lm"])
FAR = np.array([76, 97, 20, 120, 0.01, 1e4])


def valley(x):
    return np.concatenate([10 * (x[1:] - x[:-1] ** 2), 1 - x[:-1]])


def rosenbrock(x):
    return np.sum(valley(x) ** 2)


def bowl(p):
    return np.sum((p - 2) ** 2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("method", [None, "trust-constr"])
@pytest.mark.parametrize(
    ("constraints", "expected"),
    [
        ({"type": "eq", "fun": lambda p: np.sum(p) - 1}, [0.5, 0.5]),
        (optimize.LinearConstraint([[1, 3]], -np.inf, 3), [1.5, 0.5]),
        ([optimize.NonlinearConstraint(lambda p: p @ p, 0, 2)], [1, 1]),
        ([{"type": "ineq", "fun": lambda p, top: top - p[0], "args": (5,)}], [2, 2]),
    ],
)
def test_constraints_are_honoured(constraints, expected, method, dtype):
    result = lg.minimize(bowl, np.zeros(2, dtype), method=method, constraints=constraints)
    assert result.success, result.message
    assert_allclose(result.x, expected, atol=1e-3)


def test_constraints_that_cannot_hold_or_be_honoured():
    apart = [{"type": "eq", "fun": lambda p, c=c: p[0] - c} for c in (0, 1)]
    assert not lg.minimize(bowl, np.zeros(2), constraints=apart).success
    with pytest.raises(lg.LumigradError, match=r"L-BFGS-B cannot honour constraints.*SLSQP"):
        lg.minimize(bowl, np.zeros(2), method="L-BFGS-B", constraints=apart)
    assert lg.minimize(bowl, np.zeros(2), method="BFGS", constraints=()).success


def likelihood(p):
    factor = np.linalg.cholesky(np.eye(2) + p[0] * (1 - np.eye(2)))
    whitened = np.linalg.solve(factor, np.array([1, 0.9]))
    return whitened @ whitened / 2 + np.sum(np.log(np.diag(factor)))


@every_method
def test_a_failed_factorisation_shortens_the_step(method):
    best = optimize.minimize_scalar(lambda r: likelihood([r]), bounds=(0.9, 0.9999)).x
    result = lg.minimize(likelihood, np.array([0.1]), method=method)
    if method == "dogleg" and not result.success:  # it needs a convex start
        result = lg.minimize(likelihood, np.array([0.993]), method=method)
    assert result.success, result.message
    assert result.x[0] == pytest.approx(best, abs=1e-5)
    with pytest.raises(np.linalg.LinAlgError):
        lg.minimize(likelihood, np.array([1.5]), method=method)


@every_method
@pytest.mark.parametrize("scale", [1e-3, 1.0, 1e8])
def test_nan_shortens_the_step_at_any_scale(scale, method):
    result = lg.minimize(lambda x: scale * np.sum(100 * x - np.log(x)), [0.5], method=method)
    assert result.success, result.message
    assert_allclose(result.x, 0.01, rtol=1e-3)


def growth(rate):
    """1 / (1 - rate), from an equation that blows up for rates from 1."""
    return lg.odeint(lambda t, y: rate[0] * y * y, 1.0, np.array([0, 1.0]), max_steps=200)[-1]


def test_an_ode_that_blows_up_shortens_the_step():
    for result in (
        lg.minimize(lambda rate: (growth(rate) - 10) ** 2, [0.5]),
        *[lg.least_squares(lambda r: growth(r) - 10, [0.5], method=m) for m in ("trf", "lm")],
    ):
        assert result.success, result.message
        assert_allclose(result.x, 0.9, rtol=1e-5)


@every_fit
def test_least_squares_steps_back_from_failures(method):
    def factor(p):
        return np.linalg.cholesky(p * np.ones((1, 1))) - 0.01

    for residuals in (
        factor,
        lambda p: np.sqrt(p) - 0.01,
    ):
        result = lg.least_squares(residuals, [3.0], method=method)
        assert result.success, result.message
        assert_allclose(result.x, 1e-4, rtol=1e-6)
    with pytest.raises(np.linalg.LinAlgError):
        lg.least_squares(factor, [-1.0], method=method)


@every_method
@pytest.mark.parametrize("options", [{}, {"tol": 1e-10}], ids=str)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_success_in_float32_is_a_minimum(method, options):
    result = lg.minimize(rosenbrock, FAR.astype(np.float32), method=method, maxiter=300, **options)
    assert not result.success or result.fun < 4  # a local minimum is at 3.97


@every_method
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_edge_of_the_domain_is_no_minimum(method):
    def cut_off(x):
        return np.sum(np.where(x < 1, (x - 3) ** 2, np.nan))

    result = lg.minimize(cut_off, np.zeros(2), method=method, maxiter=200)
    assert not result.success and result.fun == cut_off(result.x)


@every_fit
def test_least_squares_reports_a_stall(method):
    result = lg.least_squares(
        lambda x: np.where(x < 1, x - 3, np.nan), [0.0], method=method, maxiter=999
    )
    assert not result.success and "Stalled" in result.message
    result = lg.least_squares(valley, FAR.astype(np.float32), method=method)
    assert not result.success or result.cost < 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [1e-10, 1.0, 1e10])
def test_real_minima_are_successes_at_any_scale(scale, dtype):
    rng = np.random.default_rng(0)
    a = (rng.normal(size=(40, 4)) * [1, 3, 10, 30]).astype(dtype)
    for noise in (0, 1):
        b = (a @ [1, -2, 0, 0.1] + noise * rng.normal(size=40)).astype(dtype)
        expected, start = np.linalg.lstsq(a, b, rcond=None)[0], np.zeros(4, dtype)
        for result in (
            lg.minimize(lambda w, b: scale * np.sum((a @ w - b) ** 2), start, args=b),
            lg.least_squares(lambda w, b: scale * (a @ w - b), start, args=b),
        ):
            assert result.success, result.message
            assert_allclose(result.x, expected, atol=3e-3)


def test_a_loose_tolerance_is_a_test_too():
    for options in ({"ftol": 1e-2}, {"gtol": 1.0}, {"tol": 1e-2}):
        result = lg.minimize(rosenbrock, np.array([-1.2, 1]), **options)
        assert result.success and result.fun > 1e-12


@every_method
@pytest.mark.parametrize("maxiter", [0, 5])
def test_maxiter_is_honoured(method, maxiter):
    seen, start = [], np.array([-1.2, 1])
    result = lg.minimize(rosenbrock, start, method=method, maxiter=maxiter, callback=seen.append)
    assert not result.success and result.nit == len(seen) == maxiter
    assert result.fun == pytest.approx(rosenbrock(result.x))


@pytest.mark.parametrize(
    ("solver", "options", "message"),
    [
        (lg.minimize, {"max_iter": 1}, "no option 'max_iter'.*maxiter"),
        (lg.minimize, {"method": "BFGS", "options": {"ftol": 1e-3}}, "BFGS has no option 'ftol'"),
        (lg.least_squares, {"tol": 1e-3}, "no option 'tol'.*ftol"),
        (lg.least_squares, {"method": "lm", "callback": print}, "ignores the callback"),
        (lg.least_squares, {"maxiter": 100, "max_nfev": 1}, "ignores 'max_nfev'"),
    ],
)
def test_other_options_are_ignored_with_a_warning(solver, options, message):
    with pytest.warns(OptimizeWarning, match=message) as caught:
        result = solver(valley if solver is lg.least_squares else rosenbrock, [0.0, 0], **options)
    assert [warning.filename for warning in caught] == [__file__]
    assert_allclose(result.x, 1, atol=1e-6)


def test_a_restriction_that_would_be_ignored_is_refused():
    with pytest.raises(lg.LumigradError, match="cannot honour bounds"):
        lg.minimize(bowl, np.zeros(2), method="SSBroyden", bounds=(0, 1))
    with pytest.raises(lg.LumigradError, match="cannot honour constraints"):
        lg.least_squares(valley, np.zeros(2), constraints=[{"type": "eq", "fun": np.sum}])


def test_options_about_derivatives_warn():
    with pytest.warns(UserWarning, match="ignores 'jac'"):
        assert lg.minimize(bowl, np.zeros(2), jac="2-point").success
    result = lg.least_squares(valley, np.array([-1.2, 1], np.float32), jac="2-point")
    assert_allclose(result.x, 1, atol=1e-3)


def test_bounds_that_fix_every_parameter():
    result = lg.minimize(bowl, np.zeros(2), bounds=(1, 1))
    assert result.success and result.fun == 2


def test_complex_residuals_fit_and_complex_parameters_are_refused():
    frequencies = np.linspace(0.1, 3, 9)

    def misfit(p):
        return p[0] / (1 + 1j * frequencies * p[1]) - 2 / (1 + 0.5j * frequencies)

    assert_allclose(lg.least_squares(misfit, [1.0, 1.0]).x, [2, 0.5])
    assert_allclose(lg.minimize(lambda p: np.sum(abs(misfit(p)) ** 2), [1.0, 1.0]).x, [2, 0.5])
    with pytest.raises(TypeError, match="real loss"):
        lg.minimize(lambda p: np.sum(misfit(p) ** 2), [1.0, 1.0])
    for solver in (lg.minimize, lg.least_squares):
        with pytest.raises(TypeError, match="real parameters"):
            solver(bowl, {"z": np.array([1j])})


@pytest.mark.parametrize("method", ["L-BFGS-B", "BFGS", "SSBroyden", "TNC", "trust-ncg"])
def test_a_parameter_of_a_huge_scale_is_not_taken_for_converged(method):
    def misfit(x):
        return x * np.array([1e-9, 1e4]) - 1

    result = lg.minimize(lambda x: np.sum(misfit(x) ** 2), np.zeros(2), method=method)
    assert not result.success or result.fun < 1e-10
    result = lg.least_squares(misfit, np.zeros(2))
    assert not result.success or result.cost < 1e-10


def test_a_stall_outside_the_constraints_says_so():
    apart = [{"type": "ineq", "fun": f} for f in (lambda p: p[0] - 1, lambda p: -p[0])]
    result = lg.minimize(lambda p: np.sum(p**2), np.zeros(2), constraints=apart)
    assert not result.success and "constraints" in result.message
