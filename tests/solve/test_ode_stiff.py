"""method="stiff", max_dt, and trial steps that fail."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import lumigrad as lg
from tests.transforms.helpers import assert_close, backends, compiled


def robertson(t, y, k):
    a, b, c = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
    return np.array([c - a, a - b - c, b])


def van_der_pol(t, y, k):
    return np.array([y[1], k[0] * (1 - y[0] ** 2) * y[1] - y[0]])


def hires(t, y, k):
    bound = k[0] * y[5] * y[7]
    return np.array(
        [
            -1.71 * y[0] + 0.43 * y[1] + 8.32 * y[2] + 0.0007,
            1.71 * y[0] - 8.75 * y[1],
            -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4],
            8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3],
            -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6],
            -bound + 0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] + 0.69 * y[6],
            bound - 1.81 * y[6],
            1.81 * y[6] - bound,
        ]
    )


PROBLEMS = {
    "Robertson": (robertson, [1.0, 0, 0], [0, 1, 1e3, 1e5], [0.04, 3e7, 1e4]),
    "van der Pol": (van_der_pol, [2.0, 0], [0, 500, 1000], [1000.0]),
    "HIRES": (hires, [1.0, 0, 0, 0, 0, 0, 0, 0.0057], [0, 5, 321.8122], [280.0]),
}


def radau(f, y0, ts, k):
    return solve_ivp(f, ts[[0, -1]], y0, "Radau", ts, args=(k,), rtol=1e-8, atol=1e-12).y.T


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_classic_problems_and_their_gradients_match_radau(name):
    f, *arrays = PROBLEMS[name]
    y0, ts, k = map(np.array, arrays)

    def solve(k):
        return lg.odeint(f, y0, ts, k, method="stiff", atol=1e-10)

    expected = radau(f, y0, ts, k)
    assert_allclose(solve(k), expected, rtol=2e-5, atol=1e-9)

    weights, direction = 1 / np.abs(expected).max(0), k * np.cos(np.arange(len(k)))
    ahead, behind = (radau(f, y0, ts, k + h * direction) for h in (1e-4, -1e-4))
    slope = np.sum(weights * (ahead - behind)) / 2e-4

    def loss(k):
        return np.sum(weights * solve(k))

    def both(k):
        return lg.grad(loss)(k) @ direction, lg.jvp(loss, (k,), (direction,))[1]

    assert_allclose(compiled(both)(k), slope, rtol=1e-4)
    assert_allclose(lg.grad(loss)(k) @ direction, slope, rtol=1e-4)


def test_the_order_of_convergence_is_four():
    def error(steps):
        ts = np.linspace(0, 1, steps + 1)
        y = lg.odeint(lambda t, y: -2 * t * y * y, 1.0, ts, method="stiff", dt=1.0, atol=1e9)
        return abs(y[-1] - 0.5)

    assert np.log2(error(40) / error(80)) == pytest.approx(4, abs=0.3)


def test_one_long_step_damps_a_fast_mode():
    y = lg.odeint(lambda t, y: -1e9 * y, 1.0, [0, 1], method="stiff", dt=1.0, atol=1e9, max_steps=1)
    assert abs(y[-1]) < 1e-7


def test_the_explicit_method_names_the_stiff_one():
    f, y0, ts, k = PROBLEMS["Robertson"]
    with pytest.raises(lg.LumigradError, match="method='stiff'"):
        lg.odeint(f, np.array(y0), ts, np.array(k))


@backends
def test_trees_in_float32_under_vmap(run):
    def f(t, y, rate):
        return {"fast": rate * (np.cos(t) - y["fast"]), "slow": -y["slow"]}

    def end(rate):
        y0 = {"fast": np.float32(0), "slow": np.ones((2, 1), np.float32)}
        y = lg.odeint(f, y0, [0, 2], rate, method="stiff", rtol=1e-4, atol=1e-6)
        return y["fast"][-1], y["slow"][-1]

    rates = np.array([20, 1e5], np.float32)
    fast, slow = run(lg.vmap(end))(rates)
    assert fast.dtype == slow.dtype == np.float32
    assert_allclose(fast, (rates * np.exp(2j) / (rates + 1j)).real, rtol=1e-3)
    assert_allclose(slow, np.full((2, 2, 1), np.exp(-2)), rtol=1e-3)


def test_a_second_derivative():
    def end(rate):
        return lg.odeint(lambda t, y: -rate * y, 1.0, [0, 1], method="stiff", rtol=1e-4)[-1]

    assert lg.hessian(end)(0.5) == pytest.approx(np.exp(-0.5), rel=1e-3)


def test_a_singular_step_matrix_and_an_infinite_jacobian():
    """The matrix of the first trial is 1 - 0.25 * 4."""
    y = lg.odeint(lambda t, y: 4 * y, 1.0, [0, 1], method="stiff", dt=1.0)
    assert y[-1] == pytest.approx(np.exp(4), rel=1e-5)
    y = lg.odeint(lambda t, y: np.sqrt(t) + 0 * np.sqrt(abs(y)), 0.0, [0, 1], method="stiff")
    assert y[-1] == pytest.approx(2 / 3, rel=1e-5)


def test_a_solution_that_blows_up_raises():
    with pytest.raises(lg.LumigradError, match=r"t=(0\.9999|1\.0000)"):
        lg.odeint(lambda t, y: y * y, 1.0, [0, 2], method="stiff")


@backends
@pytest.mark.parametrize("method", ["tsit5", "stiff"])
def test_max_dt_finds_a_short_pulse(method, run):
    def end(height):
        def pulse(t, y):
            return height * np.exp(-(((t - 6.3) / 0.05) ** 2))

        return lg.odeint(pulse, 0.0, [0, 10], method=method, max_dt=0.1)[-1]

    area = 0.05 * np.sqrt(np.pi)
    both = run(lg.value_and_grad(end))
    assert_close((both(2.0), both(0.0)), ((2 * area, area), (0.0, area)), 1e-6)


def test_max_dt_counts_against_max_steps():
    assert lg.odeint(lambda t, y: 1.0, 0.0, [0, 1], dt=5.0, max_dt=0.1, max_steps=10)[-1] > 0.99
    with pytest.raises(lg.LumigradError, match="max_steps=9"):
        lg.odeint(lambda t, y: 1.0, 0.0, [0, 1], dt=5.0, max_dt=0.1, max_steps=9)


def by_cholesky(y):
    return np.linalg.cholesky(y * np.eye(2))[0, 0]


def by_newton(y):
    """There is no end to this for y < 0."""
    return lg.while_loop(
        lambda x: abs(x * x - y) > 1e-13 * abs(y), lambda x: (x + y / x) / 2, 1.0, 50
    )


ROOTS = {
    "a factorisation": by_cholesky,
    "in a branch": lambda y: lg.cond(y < 5, by_cholesky, np.sqrt, y),
    "in a loop": lambda y: lg.scan(lambda _, x: (by_cholesky(x), None), y, np.ones(2) * y)[0],
    "a loop with no end": by_newton,
}


@backends
@pytest.mark.parametrize("name", ROOTS)
def test_a_trial_step_that_fails_is_shortened(name, run):
    def end(y0):
        return lg.odeint(lambda t, y: -ROOTS[name](y), y0, np.array([0, 1.9]), dt=10.0)[-1]

    assert_close(run(lg.value_and_grad(end))(1.0), (0.05**2, 0.05), 1e-4)
    assert_close(end(1.0), 0.05**2, 1e-4)


def test_failures_that_no_step_avoids_are_raised():
    with pytest.raises(np.linalg.LinAlgError):
        lg.odeint(lambda t, y: by_cholesky(y), -1.0, [0, 1])
    with pytest.raises(lg.LumigradError, match=r"vanished at t=(1\.99|2\.00)"):
        lg.odeint(lambda t, y: -by_cholesky(y), 1.0, [0, 3])
    with pytest.raises(IndexError):
        lg.odeint(lambda t, y: y[t.astype(int)] * np.ones(2), np.ones(2), [0, 3])


@pytest.mark.parametrize("start", [0.0, 1.0])
@pytest.mark.parametrize(
    "matrix", [[[0, 20], [-20, 0]], [[-1, 1e4], [0, -1e4]], [[-1e5, 3], [1e5, -4]]], ids=str
)
def test_fast_modes_count_in_the_gradient_by_the_start(matrix, start):
    def end(y0, matrix):
        return lg.odeint(lambda t, y: matrix @ y, y0, [0, 3], method="stiff")[-1] @ [1.0, 2]

    arguments = [np.full(2, start), np.array(matrix, float)]
    got = lg.grad(end)(*arguments)
    expected = [1, 2] @ expm(3 * arguments[1])
    assert_allclose(got, expected, atol=1e-4 * abs(expected).max())


def test_eager_gradients_follow_a_captured_value():
    rates = np.zeros(2)

    def end(y0):
        return np.sum(lg.odeint(lambda t, y: -rates * y, y0, [0, 1], method="stiff")[-1])

    for rate in (0.5, 2.0):
        rates[:] = rate, 1e4
        assert_close(lg.grad(end)(np.ones(2)), np.exp(-rates), 1e-5)


def test_a_gradient_at_a_tight_tolerance_needs_no_more_steps_than_allowed():
    def loss(k):
        options = {"method": "stiff", "rtol": 1e-10, "atol": 1e-12}
        return np.sum(lg.odeint(robertson, np.array([1.0, 0, 0]), [0, 10, 1e3], k, **options) ** 2)

    k = np.array(PROBLEMS["Robertson"][3])
    assert_allclose(lg.grad(loss)(k) @ k, lg.jvp(loss, (k,), (k,))[1], rtol=1e-8)
