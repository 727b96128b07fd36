"""Jacobians of residuals whose rows are independent take one pass, and others are still right."""

import math

import numpy as np
import pytest

import lumigrad as lg
from tests.inputs import normal
from tests.transforms.helpers import assert_close, backends, finite_jacobian, recorded

POINTS, EDGE = normal(70, 2, seed=1), normal(9, 2, seed=2)
START = lg.ComponentArray(a=normal(2, 6), b=normal(6, seed=3), c=normal(6, 3, seed=4), gain=0.7)


def net(p, x):
    return np.tanh(x @ p.a + p.b) @ p.c


def equation(p, x):
    def u(x):
        return net(p, x)[:, :1]

    return lg.derivative(u, x, 0) + u(x) * lg.derivative(u, x, 1) - p.gain * lg.laplacian(u, x)


def joined(p, x):
    parts = [equation(p, x).ravel(), 3 * net(p, EDGE)[:, 0], np.ones(2), p.b, [p.gain - 1]]
    return np.concatenate(parts) / 7


INDEPENDENT = {
    "several results a row": net,
    "rows last": lambda p, x: net(p, x).T,
    "rows in the middle": lambda p, x: np.stack([net(p, x), np.sin(net(p, x)) * p.b[0]]),
    "a differential equation": equation,
    "kinds joined and scaled": joined,
    "tables joined": lambda p, x: np.concatenate([net(p, x), np.ones((2, 3)), net(p, EDGE)]),
    "a sum within each row": lambda p, x: np.sum(net(p, x) ** 2, 1) * np.sum(p.b**2),
    "the same in every row": lambda p, x: np.broadcast_to(p.b, (70, 6)),
    "through complex numbers": lambda p, x: np.abs(np.exp(1j * net(p, x)) + p.gain),
}
COUPLED = {
    "centred": lambda p, x: net(p, x) - net(p, x).mean(0),
    "differences": lambda p, x: np.diff(net(p, x), axis=0),
    "overlapping": lambda p, x: lg.grad(lambda y: np.sum(np.sin(y[1:] + y[:-1])))(net(p, x)),
    "reversed": lambda p, x: net(p, x) * net(p, x)[::-1],
    "pairs": lambda p, x: net(p, x[:12]) @ net(p, x[:12]).T,
    "mixed by a matrix": lambda p, x: normal(70, 70) @ net(p, x),
    "a running sum": lambda p, x: np.cumsum(net(p, x), 0),
    "a parameter for each row": lambda p, x: p.data * np.sum(p.data) * net(p, x)[:37, 0],
    "looked up": lambda p, x: p.b[np.arange(70) % 6] * net(p, x)[:, 0],
}


@backends
@pytest.mark.parametrize("name", INDEPENDENT | COUPLED)
def test_it_matches_finite_differences(name, run):
    f = (INDEPENDENT | COUPLED)[name]
    expected = finite_jacobian(lambda data: f(START.with_data(data), POINTS), START.data)
    assert_close(run(lg.jacobian(f))(START, POINTS), expected, 1e-6)


@pytest.mark.parametrize("name", INDEPENDENT)
def test_the_work_is_linear_in_the_rows(name):
    def work(rows):
        graph = recorded(lg.jacobian(INDEPENDENT[name], mode="reverse"), START, normal(rows, 2))
        return sum(math.prod(v.shape) for node in graph.walk() for v in node.outputs)

    assert work(400) <= 4.1 * work(100)


@backends
def test_trees_aux_and_further_transformations(run):
    def f(a, b):
        hidden = np.tanh(POINTS @ a + b)
        return {"fit": hidden[:, 0] * hidden[:, 1], "fixed": np.ones(3), "sign": hidden > 0}, b * 2

    def summary(mode):
        def blocks(b):
            return lg.jacobian(f, (0, 1), mode, has_aux=True)(START.a, b)

        slope = lg.grad(lambda b: np.sum(blocks(b)[0]["fit"][0] ** 2))
        return lambda b: (lg.vmap(blocks)(np.stack([b, -b])), slope(b))

    assert_close(run(summary("auto"))(START.b), summary("forward")(START.b))


def test_least_squares_is_gauss_newton_for_a_differential_equation():
    t = np.linspace(0, 2, 40)[:, None]

    def u(p, t):
        return 1 + t * (np.tanh(t * p.a + p.b) @ p.c)

    def residuals(p):
        return lg.derivative(lambda t: u(p, t), t, 0) + u(p, t)

    start = {"a": normal(6), "b": normal(6, seed=1), "c": np.zeros((6, 1))}
    assert_close(u(lg.least_squares(residuals, start, maxiter=500).x, t), np.exp(-t), 1e-5)
