"""The tolerances govern an ODE's derivatives, judged by sensitivity equations that SciPy solves."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import lumigrad as lg
from lumigrad._solve import ode_adjoint
from tests.transforms.helpers import assert_close, backends, compiled

TS = np.linspace(0, 10, 11)
adaptive = pytest.mark.parametrize("method", ["tsit5", "stiff"])


def relax(t, y, p):
    return p[0] - p[1] * y


def spring(t, y, p):
    return np.array([y[1], p[0] - p[1] * np.sin(y[0]) - 0.2 * y[1]])


def driven(t, y, p):
    return p[0] * np.sin(9 * t) - p[1] * y


def unequal(t, y, p):
    return 1e6 * p[0] + p[1] * np.cos(7 * t) + 0 * y


def logistic(t, y, p):
    return p[0] * y * (1 - y / p[1])


def switched(t, y, p):
    return p[0] * np.where(t > 2.4, 1.0, 0.0) - p[1] * y


CASES = {
    "at rest": (relax, [0.0], [0.0, 5.0], TS),
    "near rest": (relax, [1e-13], [1e-12, 5.0], TS),
    "at a steady state": (relax, [2.0], [10.0, 5.0], TS[::10]),
    "backward in time": (relax, [0.0], [0.0, -5.0], -TS),
    "oscillator at rest": (spring, [0.0, 0.0], [0.0, 9.0], TS[::5]),
    "oscillator": (spring, [1.0, 0.0], [0.3, 4.0], TS[::5]),
    "forced": (driven, [0.0], [0.0, 0.1], TS[::10]),
    "unequal parameters": (unequal, [0.0], [0.0, 0.0], TS[::10]),
    "unstable equilibrium": (logistic, [0.0], [0.7, 2.0], TS[::10]),
    "switched on": (switched, [0.0], [0.0, 0.2], TS[::10]),
}


@functools.cache
def sensitivities(name):
    """dy/d(y0, p) at each time, with the equations' coefficients from complex steps."""
    f, y0, p, ts = CASES[name]
    n, m = len(y0), len(y0) + len(p)

    def joint(t, state):
        y, s = state[:n], state[n:].reshape(n, m)
        moved = [f(t, y + 1e-30j * s[:, k], p + 1e-30j * np.eye(m)[k, n:]) for k in range(m)]
        return np.append(f(t, y, p), np.transpose(moved).imag * 1e30)

    start = np.append(y0, np.eye(n, m))
    found = solve_ivp(joint, ts[[0, -1]], start, "DOP853", ts, rtol=1e-11, atol=1e-13)
    return found.y.T[:, n:].reshape(-1, n, m)


def solution(name, **options):
    f, y0, p, ts = CASES[name]
    n = len(y0)
    return lambda z: lg.odeint(f, z[:n], ts, z[n:], **options), np.array([*y0, *p])


def assert_within(got, expected, tolerance):
    """Relative to the largest value that each derivative takes in time."""
    assert np.all(np.abs(got - expected) <= tolerance * (np.abs(expected).max(0) + 0.01))


@backends
@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize("name", CASES)
def test_jacobians_match_the_sensitivity_equations(name, mode, run):
    solve, z = solution(name)
    assert_within(run(lg.jacobian(solve, mode=mode))(z), sensitivities(name), 1e-4)


@pytest.mark.parametrize("mode", ["auto", "reverse"])
@pytest.mark.parametrize("name", ["at rest", "oscillator at rest", "forced"])
def test_the_stiff_method_controls_them_too(name, mode):
    solve, z = solution(name, method="stiff", rtol=1e-5)
    assert_within(compiled(lg.jacobian(solve, mode=mode))(z), sensitivities(name), 1e-3)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize("rtol", [1e-3, 1e-9])
def test_the_error_follows_the_tolerance(rtol, mode):
    solve, z = solution("oscillator at rest", rtol=rtol, atol=rtol / 100)
    got = compiled(lg.jacobian(solve, mode=mode))(z)
    assert_within(got, sensitivities("oscillator at rest"), 30 * rtol)


def end_of_relaxation(a, **options):
    return lg.odeint(lambda t, y: a - 5 * y, 0 * a, TS, **options)[-1]


@backends
@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 1e-30), (float, 1e-200), (float, 1e200)])
def test_the_size_of_a_seed_does_not_matter(dtype, size, run):
    def both(a, seed):
        pulled = lg.grad(lambda a: seed * end_of_relaxation(a))(a)
        return pulled, lg.jvp(end_of_relaxation, (a,), (seed,))[1]

    for slope in run(both)(dtype(0), dtype(size)):
        assert slope.dtype == dtype
        assert slope / size == pytest.approx(0.2, rel=1e-5)


def test_seeds_of_zero_and_nan():
    pull = lg.vjp(end_of_relaxation, 0.0)[1]
    assert pull(0.0)[0] == 0 and np.isnan(pull(np.nan)[0])
    assert np.isnan(lg.jvp(end_of_relaxation, (0.0,), (np.inf,))[1])


def test_the_value_is_the_same_under_differentiation():
    solve, z = solution("oscillator")
    assert np.array_equal(lg.jvp(solve, (z,), (z,))[0], lg.vjp(solve, z)[0])
    assert_close(lg.jvp(solve, (z,), (z,))[0], solve(z), 1e-12)


@backends
def test_each_lane_controls_its_own_derivative(run):
    def end(a, rate):
        return lg.odeint(lambda t, y: a - rate * y, 0.0, TS)[-1]

    def slopes(a, rates):
        outside = lg.grad(lambda a: np.sum(lg.vmap(end)(a, rates)))(a)
        shared = lg.grad(lambda a: np.sum(lg.vmap(end, (None, 0))(a, rates)))(a[0])
        forward = lg.jvp(lambda a: lg.vmap(end)(a, rates), (a,), (np.ones(3),))[1]
        return lg.vmap(lg.grad(end))(a, rates), outside, forward, shared

    rates = np.array([0.1, 5.0, 12.0])
    expected = -np.expm1(-10 * rates) / rates
    assert_close(run(slopes)(np.array([0.0, 0, 1]), rates), (*[expected] * 3, expected.sum()), 1e-5)


def push(f):
    return lambda z: lg.jacobian(f, mode="forward")(z)


def pull(f):
    return lambda z: lg.jacobian(f, mode="reverse")(z)


@pytest.mark.parametrize("inner", [push, pull])
@pytest.mark.parametrize("outer", [push, pull])
@backends
def test_second_derivatives_at_rest(outer, inner, run):
    """By a force, a force that acts only at second order, a rate, and the end time."""

    def end(z):
        a, b, rate, time = z
        times = np.array([0, 1]) * time
        return lg.odeint(lambda t, y: a + b**2 * np.cos(4 * t) - rate * y, 0.0, times)[-1]

    rate, time = 1.5, 3.0
    decay = np.exp(-rate * time)
    expected = np.zeros((4, 4))
    expected[0, 2] = expected[2, 0] = time * decay / rate - (1 - decay) / rate**2
    expected[0, 3] = expected[3, 0] = decay
    expected[1, 1] = 2 * ((np.exp(4j * time) - decay) / (rate + 4j)).real
    assert_close(run(outer(inner(end)))(np.array([0, 0, rate, time])), expected, 1e-5)


def test_a_third_derivative_and_derivatives_by_the_times():
    def end(rate):
        return lg.odeint(lambda t, y: -rate * y, 1.0, np.array([0.0, 1.0]))[-1]

    assert lg.grad(lg.grad(lg.grad(end)))(0.5) == pytest.approx(-np.exp(-0.5), rel=1e-5)

    def from_rest(ts):  # y = sin(t) - sin(ts[0])
        return lg.odeint(lambda t, y: np.cos(t), 0.0, ts)

    ts = np.array([0.5, 2, 2, 7])
    expected = np.diag(np.cos(ts))
    expected[:, 0] -= np.cos(ts[0])
    for mode in ("forward", "reverse"):
        assert_close(lg.jacobian(from_rest, mode=mode)(ts), expected, 1e-6)


@backends
def test_inside_loops_and_branches(run):
    def total(a):
        def shoot(y, on):
            def flow(y):
                return lg.odeint(lambda t, y: a - 5 * y, y, np.array([0, 4.0]))[-1]

            return lg.cond(on, flow, lambda y: y, y), y

        return lg.scan(shoot, 0.0, np.array([True, False, True, False]))[1]

    slopes = run(lambda a: (lg.jacobian(total)(a), lg.jacobian(total, mode="reverse")(a)))(0.0)
    assert_close(slopes, (np.array([0, 0.2, 0.2, 0.2]),) * 2, 1e-6)


def test_derivatives_by_each_rows_own_start():
    def flow(x):
        return lg.odeint(lambda t, y: -y * y, x, np.array([0, 1.0]))[-1]

    x = np.array([[0.0], [0.5], [2.0]])
    assert_close(lg.derivative(flow, x, 0), 1 / (1 + x) ** 2, 1e-5)


@adaptive
def test_a_right_side_with_only_a_reverse_rule(method):
    @lg.custom_vjp
    def cube(x):
        return x**3

    cube.defvjp(lambda x: (x**3, x), lambda x, g: (3 * x**2 * g,))

    def solve(y0):
        return lg.odeint(lambda t, y: -cube(y), y0, np.array([0, 0.5, 1]), method=method)

    assert_close(lg.jacobian(solve)(1.0), (1 + 2 * np.array([0, 0.5, 1])) ** -1.5, 1e-5)
    if method == "tsit5":
        assert_close(lg.hessian(lambda y0: solve(y0)[-1])(1.0), -6 * 3**-2.5, 1e-5)


@backends
@pytest.mark.parametrize("batched", [False, True])
def test_a_long_solve_is_computed_again_in_windows(run, batched, monkeypatch):
    monkeypatch.setattr(ode_adjoint, "_WINDOW_BYTES", 0)
    matrix, ts = np.array([[-0.1, 2], [-2, -0.3]]), np.array([0, 1, 1, 6.0])

    def total(y0, speed):
        return np.sum(lg.odeint(lambda t, y: speed * matrix @ y, y0, ts, max_steps=100))

    def exact(speed):
        return sum(expm(speed * matrix * t).sum(0) for t in ts)

    if batched:
        speeds = np.array([0.01, 1.0])
        got = run(lg.vmap(lg.grad(total), (None, 0)))(np.ones(2), speeds)
        assert_allclose(got, list(map(exact, speeds)), rtol=1e-5)
    else:
        assert_allclose(run(lg.grad(total))(np.ones(2), 1.0), exact(1.0), rtol=1e-5)


@backends
@pytest.mark.parametrize("derivative", [push, pull])
def test_a_derivative_that_cannot_be_followed_raises(derivative, run):
    def stiff(a):
        return lg.odeint(lambda t, y: a - 1e6 * y, 0.0, TS[:2], max_steps=10)[-1]

    with pytest.raises(lg.LumigradError, match=r"derivative reached only.*method='stiff'"):
        run(derivative(stiff))(0.0)
    with pytest.raises(lg.LumigradError, match="derivative's step size vanished"):
        run(derivative(lambda y0: lg.odeint(lambda t, y: np.sqrt(y), y0, TS[1:3])[-1]))(0.0)


@backends
@pytest.mark.parametrize(
    "options", [{}, {"method": "stiff"}, {"method": "rk4", "dt": 0.02}], ids=str
)
def test_a_complex_state_in_both_modes(options, run):
    def end(y0, rate):
        return lg.odeint(lambda t, y: rate * y, y0, np.array([0, 1.0]), **options)[-1]

    def derivatives(y0, rate):
        gradients = lg.grad(lambda *z: np.real(end(*z)), (0, 1))(y0, rate)
        return lg.jvp(end, (y0, rate), (1j, 2 + 1j)), gradients

    y0, rate = 1 - 2j, -0.5 + 2j
    flow = np.exp(rate)
    expected = (y0 * flow, (1j + (2 + 1j) * y0) * flow), (np.conj(flow), np.conj(y0 * flow))
    assert_close(run(derivatives)(y0, rate), expected, 2e-5)


def test_schroedingers_equation_in_complex64():
    hamiltonian, ts = np.array([[1, 0.5j], [-0.5j, 0]], np.complex64), np.array([0, 1, 3])
    states = lg.odeint(lambda t, y: -1j * hamiltonian @ y, np.array([1, 0], np.complex64), ts)
    assert states.dtype == np.complex64
    assert_close(states, np.array([expm(-1j * hamiltonian * t)[:, 0] for t in ts]), 1e-5)
