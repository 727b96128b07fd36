"""A right-hand side that jumps at a moving place has a derivative that no step sees."""

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import ops

pytestmark = pytest.mark.filterwarnings("error")

JUMPS = {
    "at a time": lambda t, y, a: np.where(t < a, 1.0, 0.0) + 0 * y,
    "at a level": lambda t, y, a: np.where(y < 1, a, 3.0),
    "of a rate": lambda t, y, a: np.where(y < 700, a * y, 2 * y),
    "a mask": lambda t, y, a: 1 + 0.01 * y * (t > a),
    "two conditions": lambda t, y, a: 1.0 + ((t > 0.5) & (y > a)),
    "a pulse": lambda t, y, a: np.where(abs(t - a) < 0.01, 1.0, 0.0) - y,
    "a choice": lambda t, y, a: a + np.argmax(np.stack([y, a])),
    "bins": lambda t, y, a: a + np.searchsorted(np.array([0.5, 1.0]), y),
    "friction": lambda t, y, a: a - 0.1 * np.sign(y - 1),
    "stairs": lambda t, y, a: a + np.floor(y),
    "sawtooth": lambda t, y, a: t % a - y,
    "a branch": lambda t, y, a: lg.cond(y < 1, lambda: a + y, lambda: 3 * y),
}
HARMLESS = {
    "relu": lambda t, y, a: 1 - ops.relu(a * y - 1),
    "a leaky mask": lambda t, y, a: a - np.where(y > 1, 1, 0.1) * (y - 1),
    "saturation": lambda t, y, a: np.where(y < a, 3 * y, 3 * a) + 1,
    "drag": lambda t, y, a: a - np.sign(y) * y**2,
    "a guard": lambda t, y, a: a - np.where(y > 0, y * np.log(np.maximum(y, 1e-30)), 0),
    "a fixed time": lambda t, y, a: np.where(t < 1, a, 0.0) - y,
    "a table": lambda t, y, a: a * np.interp(y, [0, 1, 2, 9], [1, 2, 0.5, 1]),
}


def end_state(f, dtype=np.float64, **options):
    def typed(t, y, a):
        return np.astype(f(t, y, a), dtype)

    return lambda a: lg.odeint(typed, dtype(0.2), np.array([0, 2.0]), a, **options)[-1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", JUMPS)
def test_a_moving_jump_warns(name, dtype):
    with pytest.warns(UserWarning, match="f jumps") as caught:
        lg.grad(end_state(JUMPS[name], dtype, method="rk4"))(dtype(1.1))
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", HARMLESS)
def test_other_switches_are_quiet_and_right(name, dtype):
    solution = end_state(HARMLESS[name], method="rk4", dt=0.25)
    slope = lg.grad(end_state(HARMLESS[name], dtype, method="rk4", dt=0.25))(dtype(1.1))
    assert slope == pytest.approx((solution(1.10001) - solution(1.09999)) / 2e-5, rel=1e-4)


FORMS = {
    "compiled": lambda f: lg.jit(lg.grad(f), strict=True)(1.0),
    "of compiled": lambda f: lg.grad(lg.jit(f, strict=True))(1.0),
    "forward": lambda f: lg.jvp(f, (1.0,), (1.0,)),
    "batched": lambda f: lg.vmap(lg.grad(f))(np.array([1.0, 1.5])),
    "of a batch": lambda f: lg.grad(lambda a: lg.vmap(f)(a).sum())(np.array([1.0, 1.5])),
    "in a loop": lambda f: lg.grad(lambda a: lg.scan(lambda c, x: (f(c * x), x), a, np.ones(1))[0])(
        1.0
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_adaptive_solve_warns_under_each_transform(form):
    with pytest.warns(UserWarning, match="f jumps"):
        FORMS[form](end_state(JUMPS["at a time"]))
    FORMS[form](end_state(HARMLESS["saturation"]))


def test_a_jump_where_one_element_passes_another():
    def race(speed):
        def f(t, y):
            return np.where(y[0] < y[1], speed, 1.0) * np.array([1.0, 0])

        return lg.odeint(f, np.array([1.0, 4]), np.array([0, 2.0]), method="rk4")[-1, 0]

    with pytest.warns(UserWarning, match="f jumps"):
        lg.grad(race)(2.0)


def test_only_the_derivative_that_is_wrong_warns():
    def dosed(start, dose):
        return lg.odeint(lambda t, y: np.where(t < start, 0, dose), 0.0, np.array([0, 2.0]))[-1]

    assert lg.jit(lg.grad(dosed, 1), strict=True)(0.5, 3.0) == pytest.approx(1.5, rel=1e-4)


def test_smooth_pieces_give_the_whole_derivative():
    def pieces(a):
        t, y = lg.odeint_event(lambda t, y: a, lambda t, y: y - 1, 0.0, 0.0, 2.0)
        return lg.odeint(lambda t, y: 3.0, y, np.array([t, 2.0]))[-1]

    assert lg.grad(pieces)(1.0) == pytest.approx(3)
