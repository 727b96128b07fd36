import numpy as np
import pytest
from scipy.integrate import solve_ivp

import lumigrad as lg
from lumigrad._tape import graphs
from tests.transforms.helpers import assert_close, backends, compiled, finite_jacobian

methods = pytest.mark.parametrize(
    "options", [{"rtol": 1e-9, "atol": 1e-11}, {"method": "rk4", "dt": 0.01}], ids=["tsit5", "rk4"]
)


def decay(t, y, rate=1.0):
    return -rate * y


def predators(t, y, p):
    return np.array([p[0] * y[0] - y[0] * y[1] + 0.1 * np.sin(t), y[0] * y[1] - p[1] * y[1]])


def reference(y0, ts, p):
    options = {"t_eval": ts, "args": (p,), "rtol": 1e-12, "atol": 1e-13, "method": "DOP853"}
    return solve_ivp(predators, ts[[0, -1]], y0, **options).y.T


Y0, P0 = np.array([1.0, 0.5]), np.array([1.5, 0.8])


@methods
def test_matches_scipy_forward_and_backward_in_time(options):
    for ts in (np.array([0, 0.3, 0.31, 4]), np.array([2, 1.5, 0, -1.0])):
        assert_close(lg.odeint(predators, Y0, ts, P0, **options), reference(Y0, ts, P0), 1e-7)


@pytest.mark.parametrize(("options", "order"), [({"method": "rk4"}, 4), ({"atol": 1e9}, 5)])
def test_the_order_of_convergence(options, order):
    def error(steps):
        ts = np.linspace(0, 1, steps + 1)
        y = lg.odeint(lambda t, y: (1 + t) * y, 1.0, ts, dt=1.0, **options)[-1]
        return abs(y - np.exp(1.5))

    assert np.log2(error(40) / error(80)) == pytest.approx(order, abs=0.5)


@backends
@methods
def test_gradients_by_the_state_the_arguments_and_the_times(options, run):
    def outputs(solve, z):
        return np.sum(solve(z[:2], z[4:], z[2:4]) ** 2)

    def ours(z):
        return outputs(lambda *args: lg.odeint(predators, *args, **options), z)

    z = np.array([*Y0, *P0, 0.1, 0.25, 0.52])
    expected = finite_jacobian(lambda z: outputs(reference, z), z, 1e-5)
    got = run(lambda z: (lg.grad(ours)(z), lg.jvp(ours, (z,), (z,))[1]))(z)
    assert_close(got, (expected, expected @ z), 1e-6)


def test_second_derivatives_by_a_captured_value():
    def end(rate):
        return lg.odeint(lambda t, y: -rate * y, 1.0, np.array([0.0, 1.0]))[-1]

    assert_close((lg.hessian(end)(0.5), lg.grad(lg.grad(end))(0.5)), (np.exp(-0.5),) * 2, 1e-4)


@methods
def test_other_step_counts_replay_one_recording(options):
    f = compiled(lg.grad(lambda k, ts: lg.odeint(decay, 1.0, ts, k, **options)[-1]))
    for rate, end in ((0.1, 0.5), (3.0, 2.0)):
        assert_close(f(rate, np.array([0, end])), -end * np.exp(-rate * end), 1e-7)
    assert f.recordings == 1


@backends
@pytest.mark.parametrize("options", [{}, {"method": "rk4", "dt": 0.05}], ids=["tsit5", "rk4"])
def test_each_lane_takes_its_own_steps(options, run):
    def end(rate, time):
        return lg.odeint(decay, 1.0, np.array([0, 1]) * time, rate, max_steps=99, **options)[-1]

    def both(rates, times):
        outside = lg.grad(lambda rates: np.sum(lg.vmap(end)(rates, times)))(rates)
        return lg.vmap(end)(rates, times), lg.vmap(lg.grad(end))(rates, times), outside

    rates, times = np.array([0.2, 2.0, 1.0]), np.array([0.1, 1.0, -0.5])
    values = np.exp(-rates * times)
    assert_close(run(both)(rates, times), (values, -times * values, -times * values), 1e-4)


@backends
def test_a_trial_step_that_gives_nan_is_shortened_and_spoils_no_gradient(run):
    def end(y0, k):
        return lg.odeint(lambda t, y: -k * np.sqrt(y), y0, np.array([0, 1.9]), dt=10.0)[-1]

    got = run(lg.value_and_grad(end, (0, 1)))(1.0, 1.0)
    assert_close(got, (0.05**2, (0.05, -0.05 * 1.9)), 1e-4)


def test_trees_and_flat_vectors():
    ts = np.linspace(0, 1, 3)
    spring = lg.ComponentArray(x=np.array([1.0, 2.0]), v=np.zeros(2))
    expected = {"x": np.outer(np.cos(ts), [1, 2]), "v": -np.outer(np.sin(ts), [1, 2])}
    assert_close(
        lg.odeint(lambda t, y: lg.ComponentArray(x=y.v, v=-y.x), spring, ts), expected, 1e-5
    )
    assert_close(
        lg.odeint(lambda t, y: {"v": -y["x"], "x": y["v"]}, spring.to_dict(), ts), expected, 1e-5
    )
    pair = [np.cos(ts), -np.sin(ts)]
    assert_close(lg.odeint(lambda t, y: np.array([y[1], -y[0]]), [1, 0], ts), pair, 1e-5)
    assert_close(
        lg.odeint(lambda t, y: [y[1], -y[0]], np.array([1, 0]), ts), np.stack(pair, 1), 1e-5
    )


def test_float32_with_the_default_tolerances():
    ts = np.linspace(0, 10, 5)
    y = lg.odeint(predators, Y0.astype(np.float32), ts, P0.astype(np.float32))
    assert y.dtype == np.float32
    assert_close(y, reference(Y0, ts, P0), 1e-4)


@pytest.mark.parametrize("ts", [[2.0], [1.0, 1.0], [0, 0, 1, 1], np.linspace(0, 1, 5000)], ids=len)
def test_single_repeated_and_crowded_times(ts):
    expected = np.exp(ts[0] - np.array(ts, float))
    assert_close(lg.odeint(decay, 1.0, ts), expected, 1e-6)


def test_a_sweep_over_a_captured_value_is_current_and_compiles_once(monkeypatch):
    compiles, real = [], graphs.compile_graph
    monkeypatch.setattr(graphs, "compile_graph", lambda *g: compiles.append(g) or real(*g))
    rates = np.zeros(5)
    for rate in (1.0, 2.0, 3.0):
        rates[:] = rate
        y = lg.odeint(lambda t, y, rate=rate: -rates * y * rate, np.ones(5), np.array([0, 0.1]))
        assert_close(y[-1], np.full(5, np.exp(-0.1 * rate**2)), 1e-6)
    assert len(compiles) == 1


@pytest.mark.parametrize(
    ("f", "y0", "ts", "options", "message"),
    [
        (lambda t, y: y * y, 1.0, [0, 2], {}, "vanished at t=(0.9999|1.0000)"),
        (lambda t, y: y * np.nan, 1.0, [0, 2], {}, "vanished at t=0"),
        (decay, 1.0, [0, 1e5], {}, "max_steps=4096"),
        (decay, 1.0, np.linspace(0, 10, 50), {"max_steps": 5}, "max_steps=5"),
        (decay, 1.0, [0, 1], {"method": "rk4", "dt": 1e-4}, "needs 10000 steps"),
        (lambda t, y: y * y, 1.0, [0, 9], {"method": "rk4", "dt": 0.5}, "not finite"),
        (decay, 1.0, [0, 2, 1], {}, "Sort"),
        (decay, 1.0, [0, np.nan], {}, "finite"),
        (decay, 1.0, 1.0, {}, "vector"),
        (decay, 1.0, [0, 1], {"rtol": -1.0}, "tolerances"),
        (decay, 1.0, [0, 1], {"dt": 0.0}, "dt > 0"),
        (decay, 1.0, [0, 1], {"method": "euler"}, "euler"),
        (decay, np.float16(1), [0, 1], {}, "precision"),
        (lambda t, y: 1j * y, 1.0, [0, 1], {}, "expected real numbers"),
        (lambda t, y: y[:1], np.ones(2), [0, 1], {}, r"\(2,\), got \(1,\)"),
        (lambda t, y: y if t > 0 else -y, 1.0, [0, 1], {}, "np.where"),
    ],
)
def test_failures_raise(f, y0, ts, options, message):
    with pytest.raises(lg.LumigradError, match=message):
        lg.odeint(f, y0, ts, **options)
