"""Compiling, and the compiled loop's own work, grow in proportion to the program."""

import tracemalloc

import numpy as np
import pytest

import lumigrad as lg
from lumigrad._executors.native.steps import estimated_cycles
from lumigrad._passes import rolling, row_blocks

from .helpers import calls_in, graph_of, program_of
from .steppers import jacobi, normal


def sweeps(count):
    loss, x = jacobi(count // 4)
    return graph_of(lg.grad(loss), x)


def many_outputs(count):
    return graph_of(lambda x: [np.tanh(x[k % 7 :] * k) for k in range(count)], normal(400, 40))


def many_inputs(count):
    def loss(*arrays):
        return sum(np.sum(np.tanh(x @ x.T)) for x in arrays)

    return graph_of(lg.grad(loss, range(count // 2)), *[normal(40, 8)] * (count // 2))


def many_checks(count):
    return graph_of(lambda x, i: [x[i + k] * 2 for k in range(count)], normal(40, 40), np.array(0))


def slice_writes(count):
    def loss(x):
        for k in range(count // 2):
            x[k % 5 : 30 + k % 7] = np.sin(x[k % 7 : 30 + k % 7 * 2 - k % 5][: 30 + k % 7 - k % 5])
        return np.sum(x**2)

    return graph_of(lg.grad(loss), normal(64, 32))


def shrinking_views(count):
    def pieces(x):
        total = 0
        for _ in range(count):
            x = x[:, 1:].T.T
            total = total + np.tanh(x[:, :30])
        return total

    return graph_of(pieces, normal(512, count + 30))


def many_carries(count):
    def run(*carry):
        return list(lg.scan(lambda c, _: (tuple(map(np.sin, c)), None), carry, length=3)[0])

    return graph_of(run, *[normal(4)] * (2 * count))


def many_loops(count):
    def loss(x):
        for _ in range(count // 4):
            x = lg.scan(lambda c, _: (np.sin(c), None), x[::-1], length=3)[0]
        return np.sum(x)

    return graph_of(lg.grad(loss), normal(40, 40))


def transforms(count):
    def run(x):
        for _ in range(count // 10):
            x = np.fft.irfft(np.fft.rfft(np.tanh(x)) * 0.9)
        return x

    return graph_of(run, normal(256, 64))


GRAPHS = [
    sweeps,
    many_outputs,
    many_inputs,
    many_checks,
    slice_writes,
    shrinking_views,
    many_carries,
    many_loops,
    transforms,
]


@pytest.mark.parametrize("graph", GRAPHS)
def test_compiling_is_linear_without_rolling(graph, monkeypatch):
    monkeypatch.setattr(rolling, "_LEAST_NODES", np.inf)
    monkeypatch.setattr(row_blocks, "is_light", lambda graph: False)
    small, large = (calls_in(program_of, graph(count)) for count in (40, 160))
    assert large < 4.5 * small


def scanned(step, x):
    return lg.scan(lambda total, i: (step(total, i), None), 0.0, np.arange(x.shape[-1]))[0]


def element(x):
    return scanned(lambda total, i: np.sin(total) + x[0, i] * x[1, i - 1], x)


def column(x):
    return scanned(lambda total, i: np.sin(total) + np.sum(x[:, i] ** 2), x)


def in_an_inner_loop(x):
    def step(total, i):
        return lg.scan(lambda t, k: (np.sin(t) + x[k, i] ** 2, None), total, np.arange(2))[0]

    return scanned(step, x)


def in_a_branch(x):
    return scanned(
        lambda t, i: lg.cond(i % 2 == 0, lambda: t + x[0, i] ** 2, lambda: t * x[1, i]), x
    )


def in_a_checkpoint(x):
    return scanned(lg.checkpoint(lambda total, i: np.sin(total) + x[0, i] ** 2), x)


def in_a_while_loop(x):
    def step(state):
        total, i = state
        return np.sin(total) + x[0, i] ** 2, i + 1

    return lg.while_loop(lambda state: state[1] < x.shape[1] - 3, step, (0.0, 0), x.shape[1])[0]


def written_in_the_carry(x):
    def step(y, i):
        y[i] = np.sin(y[i - 1]) + y[i]
        return y, None

    return np.sum(lg.scan(step, x[0], np.arange(x.shape[1]))[0] ** 2)


def written_by_columns(x):
    def step(y, i):
        y[:, i] = np.sin(y[:, i - 1]) + y[:, i]
        return y, None

    return np.sum(lg.scan(step, x, np.arange(x.shape[1]))[0] ** 2)


READS = [
    element,
    column,
    in_an_inner_loop,
    in_a_branch,
    in_a_checkpoint,
    in_a_while_loop,
    written_in_the_carry,
    written_by_columns,
]


@pytest.mark.parametrize("loss", READS)
def test_the_gradient_of_indexing_in_a_loop_is_linear(loss):
    small, large = (
        estimated_cycles(program_of(graph_of(lg.grad(loss), np.ones((2, size)))).steps)
        for size in (1000, 10_000)
    )
    assert large < 11 * small


@pytest.mark.parametrize("loss", READS)
def test_the_gradient_of_indexing_in_a_loop_is_right(loss):
    x, step = normal(2, 70), 1e-6 * normal(2, 70, seed=1)
    before, after = (lg.vjp(loss, point)[0] for point in (x - step, x + step))
    batched = lg.vmap(lg.grad(loss))(np.stack([x, x]))[1]
    for gradient in (lg.grad(loss)(x), lg.jit(lg.grad(loss), strict=True)(x), batched):
        np.testing.assert_allclose(2 * np.sum(gradient * step), after - before, 1e-5)
    slopes = lg.grad(loss)(x + step) - lg.grad(loss)(x - step)
    np.testing.assert_allclose(2 * lg.hvp(loss, x, step), slopes, 1e-5, 1e-12)


@pytest.mark.parametrize("transform", [lg.hessian, lambda f: lg.jacobian(lg.grad(f), mode="rev")])
def test_a_first_compiled_hessian_does_not_hold_every_seed_for_every_row(transform):
    rows = normal(2000, 10)

    def loss(weights):
        return np.mean(np.tanh(rows @ weights) ** 2)

    weights, compiled = 0.3 * normal(10, 12), lg.jit(transform(loss), strict=True)
    tracemalloc.start()
    try:
        hessian = compiled(weights)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * weights.size * len(rows) * 12  # the bytes of one tangent
    hidden = np.tanh(rows @ weights)
    curvature = 2 * (1 - hidden**2) * (1 - 3 * hidden**2) / hidden.size
    expected = np.einsum("ri,rk,rj,jl->ijkl", rows, rows, curvature, np.eye(12), optimize=True)
    np.testing.assert_allclose(hessian, expected, atol=1e-12)
