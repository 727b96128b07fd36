import numpy as np
import pytest

import lumigrad as lg
from tests.transforms.helpers import assert_close, backends, finite_jacobian


def fall(t, y, gravity, floor):
    return np.array([y[1], -gravity])


def height(t, y, gravity, floor):
    return y[0] - floor


def drop(z, **options):
    start, speed, gravity, floor, t0, t1 = z
    t, y = lg.odeint_event(
        fall, height, np.array([start, speed]), t0, t1, gravity, floor, **options
    )
    return np.array([t, *y])


def exact_drop(z):
    start, speed, gravity, floor, t0, t1 = z
    flight = min((speed + np.sqrt(speed**2 + 2 * gravity * (start - floor))) / gravity, t1 - t0)
    end = start + speed * flight - gravity * flight**2 / 2
    return np.array([t0 + flight, end, speed - gravity * flight])


LANDS, FLIES = np.array([10, 2, 9.81, 1, 0.5, 9]), np.array([10, 2, 9.81, 1, 0.5, 1.25])


@pytest.mark.parametrize(
    "options", [{}, {"method": "stiff"}, {"method": "rk4", "dt": 0.1}], ids=str
)
def test_it_stops_at_the_event_or_exactly_at_the_end(options):
    assert_close(drop(LANDS, **options), exact_drop(LANDS), 1e-12)
    assert_close(drop(FLIES, **options), exact_drop(FLIES), 1e-12)
    assert drop(FLIES, **options)[0] == 1.25


@backends
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_derivatives_in_each_lane(mode, run):
    got = run(lg.vmap(lg.jacobian(drop, mode=mode)))(np.array([LANDS, FLIES]))
    assert_close(got, np.array([finite_jacobian(exact_drop, z) for z in (LANDS, FLIES)]), 1e-7)


@pytest.mark.parametrize("method", ["tsit5", "stiff"])
def test_a_moving_threshold_backward_in_time(method):
    def time(rate):  # exp(-rate * t) meets 2 * exp(t)
        options = {"method": method, "rtol": 1e-7}
        return lg.odeint_event(
            lambda t, y: -rate * y, lambda t, y: y - 2 * np.exp(t), 1.0, 0, -5, **options
        )[0]

    assert_close(lg.value_and_grad(time)(3.0), (-np.log(2) / 4, np.log(2) / 16), 1e-6)
    if method == "tsit5":
        for second in (lg.hessian(time), lg.grad(lg.grad(time))):
            assert_close(second(3.0), -np.log(2) / 32, 1e-6)


@backends
def test_a_ball_bounces_from_where_it_stopped(run):
    def last_landing(keep):
        def bounce(state, _):
            t, y = lg.odeint_event(fall, height, state[1], state[0], 100.0, 2.0, 0.0)
            return (t, np.array([y[0], -keep * y[1]])), None

        return lg.scan(bounce, (0.0, np.array([1.0, 0.0])), length=4)[0][0]

    assert_close(run(lg.value_and_grad(last_landing))(0.5), (2.75, 2 * (1 + 1 + 0.75)), 1e-9)


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (lambda t, y: (y - 7) * (y - 7.25), 7),
        (lambda t, y: np.cos(3 * y) + 0.9, np.arccos(-0.9) / 3),
        (lambda t, y: np.sin(y), np.pi),
        (lambda t, y: np.where(t < 4, 1, -1), 4),
        (lambda t, y: np.array([(y - 2) ** 3]), 2),
        (lambda t, y: np.exp(-y), 100),
        (lambda t, y: 0.0, 100),
    ],
)
def test_the_first_sign_change_is_found_though_any_step_would_do(event, expected):
    t, y = lg.odeint_event(lambda t, y: 1.0, event, 0.0, 0, 100)
    assert_close((t, y), (expected, expected), 1e-12)


def test_trees_float32_and_an_empty_span():
    y0 = lg.ComponentArray(x=1, v=0).astype(np.float32)

    def stop(end):
        return lg.odeint_event(
            lambda t, y: y.with_data(np.array([y.v, -y.x])), lambda t, y: y.x, y0, 0, end
        )

    t, y = stop(10)
    assert y.dtype == np.float32
    assert_close((t, y.v), (np.pi / 2, -1.0), 1e-5)
    assert stop(0)[0] == 0 and stop(0)[1].x == 1


@pytest.mark.parametrize(
    ("event", "end", "options", "message"),
    [
        (lambda t, y: y > 3, 0.5, {}, "changes sign, got bool"),
        (lambda t, y: np.array([y, y]), 0.5, {}, "one real number"),
        (lambda t, y: np.sqrt(1.5 - y), 0.5, {}, "NaN at t="),
        (lambda t, y: y, 2, {}, "odeint_event: the step size vanished"),
        (lambda t, y: y, np.inf, {}, "t1 must be finite"),
        (lambda t, y: y, 0.5, {"max_steps": 2}, "max_steps=2"),
        (lambda t, y: y, 0.5, {"method": "rk4"}, "needs a dt"),
        (lambda t, y: y, 0.5, {"method": "rk4", "dt": 0.1, "max_dt": 1}, "max_dt is for"),
        (lambda t, y: y, 0.5, {"max_dt": 0}, "max_dt > 0"),
    ],
)
def test_failures_raise(event, end, options, message):
    with pytest.raises(lg.LumigradError, match=message):
        lg.odeint_event(lambda t, y: y * y, event, 1.0, 0, end, **options)
