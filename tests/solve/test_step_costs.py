"""A gradient's memory follows the steps taken, and not max_steps."""

import numpy as np
import pytest

import lumigrad as lg
from lumigrad._control import segments
from lumigrad._core import compile_graph
from lumigrad._executors.native.steps import Launch
from tests.inputs import normal
from tests.transforms.helpers import assert_close, backends, python_while, recorded


def flow(t, y, first, second):
    return np.tanh(y @ first) @ second


def by_loop(x, ts, *weights, max_steps):
    def step(state):
        return state[0] + 0.1, state[1] + 0.1 * flow(0, state[1], *weights)

    return lg.while_loop(lambda state: state[0] < ts[1], step, (0.0, x), max_steps)[1]


SOLVES = {
    "tsit5": lambda *args, **limit: lg.odeint(flow, *args, **limit),
    "rk4": lambda *args, **limit: lg.odeint(flow, *args, method="rk4", dt=0.1, **limit),
    "while_loop": by_loop,
}


@pytest.mark.parametrize("name", SOLVES)
def test_a_wide_flow_reserves_little(name):
    def loss(x, ts, first, second):
        return np.sum(SOLVES[name](x, ts, first, second, max_steps=4096))

    arrays = [np.zeros(shape, np.float32) for shape in ((1024, 2), 2, (2, 128), (128, 2))]
    program = compile_graph(recorded(lg.grad(loss, (2, 3)), *arrays)).program
    launches = [step for step in program.steps if isinstance(step, Launch)]
    assert (
        max(ref.size for step in launches for ref in step.refs) <= 1024 * 128
    )  # no stack is copied
    assert program.arena_bytes < 200 << 20  # every stage of 4096 steps would be 2 to 12 GiB


@backends
def test_a_loop_in_segments_gives_the_same_derivatives(run, monkeypatch):
    monkeypatch.setattr(segments, "_SEGMENT_BYTES", 0)
    monkeypatch.setattr(segments, "_SHORT_LOOP", 10)

    def end(loop, x, rate):
        return loop(lambda y: y < 3, lambda y: y + rate * np.sqrt(y), x, 30)

    def derivatives(loop, x):
        def f(rate):
            return end(loop, x, rate)

        return f(0.1), lg.grad(f)(0.1), lg.jvp(f, (0.1,), (1.0,))[1], lg.hessian(f)(0.1)

    starts = np.array([0.2, 2.9, 5.0])
    expected = np.array([derivatives(python_while, x) for x in starts]).T
    assert_close(run(lg.vmap(lambda x: derivatives(lg.while_loop, x)))(starts), tuple(expected))

    def count_to(top):
        def step(state):
            return state[0] + 1, np.sin(state[1])

        return lg.grad(lambda x: lg.while_loop(lambda s: s[0] < top, step, (0, x), 23)[1])(0.0)

    assert run(count_to)(np.int64(23)) == 1
    with pytest.raises(lg.LumigradError, match="max_steps=23"):
        run(count_to)(np.int64(24))


def test_fixed_steps_in_segments_give_the_same_gradient(monkeypatch):
    def loss(x, ts, *weights):
        return np.sum(SOLVES["rk4"](x, ts, *weights, max_steps=50) ** 2)

    arguments = normal(3, 2), np.array([0, 0.35, 0.35, 2.02]), normal(2, 4), normal(4, 2, seed=1)
    expected = lg.grad(loss, (0, 2, 3))(*arguments)
    monkeypatch.setattr(segments, "_SEGMENT_BYTES", 0)
    monkeypatch.setattr(segments, "_SHORT_LOOP", 10)
    assert_close(lg.jit(lg.grad(loss, (0, 2, 3)), strict=True)(*arguments), expected)
