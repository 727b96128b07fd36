"""Long Python loops become native loops that do the very same operations."""

import re

import numpy as np
import pytest

import lumigrad as lg
from lumigrad._executors.native.steps import LoopStep, walk
from lumigrad._passes import repeats, roll_loops, rolling

from .helpers import graph_of, program_of
from .steppers import STEPPERS, guarded, history_in_columns, normal, runge_kutta, stored_states


@pytest.mark.parametrize("stepper", STEPPERS)
def test_a_stepper_compiles_to_loops_with_the_right_gradient(stepper):
    loss, x = stepper(30 if stepper is runge_kutta else 165)
    compiled = lg.jit(lg.value_and_grad(loss), strict=True)
    value, gradient = compiled(x)
    assert "native loop" in compiled.explain()
    np.testing.assert_allclose(value, loss(x), rtol=1e-12)
    step = 1e-6 * normal(*x.shape, seed=2)
    np.testing.assert_allclose(2 * np.sum(gradient * step), loss(x + step) - loss(x - step), 1e-5)


@pytest.mark.parametrize("stepper", [s for s in STEPPERS if s not in (guarded, runge_kutta)])
def test_the_program_does_not_grow_with_the_steps(stepper):
    def size(steps):
        loss, x = stepper(steps)
        return len(walk(program_of(graph_of(lg.grad(loss), x)).steps))

    assert size(270) <= size(165) + 4


def test_a_guard_in_a_rolled_loop_names_its_own_step():
    def doubling(u):
        for step in range(300):
            u = 1.01 * u + 0.001 * np.sin(u)
            if u[0] > 50:
                return u * step
        return u

    compiled = lg.jit(doubling, strict=True)
    for start in (1.0, 3.0, 1.5, 3.0, 10.0):
        x = np.full(3, start)
        np.testing.assert_allclose(compiled(x), doubling(x), rtol=1e-12)
    assert "native loop" in compiled.explain()


def test_a_bad_index_at_one_step_raises():
    def total(table, indices):
        x = 0.0
        for i in range(250):
            x = 0.5 * x + table[indices[i]]
        return x

    compiled, table, indices = lg.jit(total, strict=True), normal(7), np.arange(250) % 7
    np.testing.assert_allclose(compiled(table, indices), total(table, indices))
    assert "native loop" in compiled.explain()
    indices[100] = 9
    with pytest.raises(IndexError, match="index 9 is out of bounds"):
        compiled(table, indices)


def test_snapshots_do_not_keep_every_step():
    def snapshots(u):
        kept = []
        for i in range(400):
            u = np.sin(u) + np.roll(u, 1)
            if i % 100 == 50:
                kept.append(u)
        return np.stack(kept)

    u = np.ones(4096)
    program = program_of(graph_of(snapshots, u))
    assert program.arena_bytes < 10 * u.nbytes
    assert len(walk(program.steps)) < 100


def test_steps_with_loops_and_branches_of_their_own_are_rolled():
    def loss(u):
        for _ in range(110):
            u = lg.scan(lambda x, _: (0.9 * x + 0.2 * np.cos(x), None), u, length=2)[0]
            u = lg.cond(u[0] > 0.8, lambda x: 0.9 * x, lambda x: 1.1 * x, u)
        return np.sum(u**2)

    graph, x = graph_of(lg.grad(loss), normal(3)), normal(3)
    rolled = roll_loops(graph)
    assert len(rolled.nodes) < 60
    np.testing.assert_allclose(rolled(x)[0], graph(x)[0], rtol=1e-12)


def random_stepper(seed):
    """Steps that read and write moving regions, and use results of earlier steps."""
    rng = np.random.default_rng(seed)
    steps, lag, every, stride, width = rng.integers([24, 1, 1, 1, 1], [50, 9, 5, 4, 4]).tolist()
    data, order = rng.normal(size=(steps, 4)), rng.integers(0, 150, steps)
    reads = [
        lambda x, u, past, i: data[i] * u,
        lambda x, u, past, i: x[i * stride, :4] * u,
        lambda x, u, past, i: x[i * stride : i * stride + 4, 1],
        lambda x, u, past, i: x[150 - i * stride : 158 - i * stride : 2, 2],
        lambda x, u, past, i: x[i + 4 : i : -1, i % 3],
        lambda x, u, past, i: x[order[i], i % 2 : i % 2 + 4],
        lambda x, u, past, i: past[-min(lag, len(past))][::-1],
        lambda x, u, past, i: past[i // 2] * u[i % 4],
        lambda x, u, past, i: np.broadcast_to(data[i, 0], 4) * x[0, :4],
        lambda x, u, past, i: np.maximum(u, 0) if i % every else u * u,
    ]
    places = [
        lambda i: (i, slice(width)),
        lambda i: (150 - i * stride, slice(1, 1 + width)),
        lambda i: (slice(i * width, (i + 1) * width), 0),
        lambda i: (slice(i * stride, i * stride + width), 1),
        lambda i: (order[i], slice(i % 2, i % 2 + width)),
    ]
    chosen = [reads[k] for k in rng.integers(0, len(reads), 2)]
    place = places[rng.integers(len(places))]

    def loss(x):
        past, out = [x[0, :4]], np.zeros_like(x)
        for i in range(steps):
            u = past[-1]
            for read in chosen:
                u = np.sin(u + 0.5 * read(x, u, past, i))
            past.append(u)
            out[place(i)] = u[:width]
        ends = np.concatenate(past[::every]) ** 2, np.stack(past[:0:-1], axis=1) * data.T
        return np.sum(out * x) + np.sum(ends[0]) + np.sum(ends[1])

    return loss


@pytest.mark.parametrize("seed", range(24))
def test_rolling_changes_no_result(seed, monkeypatch):
    monkeypatch.setattr(repeats, "_ENOUGH_STEPS", 0)
    for limit in ("_LARGE", "_HUGE") if seed % 2 else ():
        monkeypatch.setattr(repeats, limit, 512)
    monkeypatch.setattr(rolling, "_LEAST_NODES", 0)
    x, function = normal(160, 5), lg.value_and_grad(random_stepper(seed))
    graph = graph_of(function, x)
    rolled = roll_loops(graph)
    rolled.check()
    results = rolled(x) if seed % 8 else lg.jit(function, strict=True)(x)
    for result, expected in zip(results, graph(x), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-9, atol=1e-12)


def test_a_rolled_recurrent_network_still_runs_in_blocks_of_rows():
    inputs, mask = normal(96, 110, 16), normal(96, 1) > 0

    def loss(weights):
        hidden, total = np.zeros((96, 16)), 0.0
        for t in range(110):
            hidden = np.tanh(inputs[:, t] @ weights[0] + hidden @ weights[1])
            total = total + np.mean(mask * hidden**2)
        return total

    function, weights = lg.value_and_grad(loss), 0.2 * normal(2, 16, 16)
    loops = [s for s in program_of(graph_of(function, weights)).steps if isinstance(s, LoopStep)]
    assert [loop.parallel for loop in loops] == [True]
    assert sum(isinstance(step, LoopStep) and step.length > 100 for step in walk(loops)) == 2
    for result, expected in zip(lg.jit(function)(weights), function(weights), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-9)


def test_training_through_a_long_loop_matches_the_eager_steps():
    loss, x = stored_states(220)
    model = lg.nn.Dense(8, 8, bias=False)

    def trained(backend):
        state = lg.TrainState(model, *lg.setup(model, rng=0), lg.optim.SGD(1e-4), backend=backend)
        for _ in range(3):
            state.train_step(lambda model, p, s, batch: (loss(p.weight * batch), s, {}), x)
        return state.params.weight

    np.testing.assert_allclose(trained("compiled"), trained("eager"), rtol=1e-4)


@pytest.mark.parametrize("stepper", [history_in_columns, guarded])
def test_xla_compiles_the_rolled_loop(stepper):
    pytest.importorskip("jax")
    loss, x = stepper(120)
    compiled = lg.jit(lg.grad(loss), strict=True)
    result = np.asarray(compiled(lg.device("xla")(x)))
    np.testing.assert_allclose(result, lg.grad(loss)(x), rtol=1e-9, atol=1e-12)
    assert int(re.search(r"(\d+) operations as one XLA program", compiled.explain())[1]) < 500
