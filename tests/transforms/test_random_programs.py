"""Seeded programs of nested loops, branches, maps and rules, against their Python twins."""

import numpy as np
import pytest

import lumigrad as lg
from tests.inputs import normal
from tests.transforms.helpers import assert_close, compiled, python_cond, python_scan, python_while

PYTHON = {
    "scan": python_scan,
    "cond": python_cond,
    "while": python_while,
    "map": lambda f: lambda rows: np.stack([f(row) for row in rows]),
    "rule": lambda f: f,
}


def with_rule(f):
    custom = lg.custom_jvp(f)
    custom.defjvp(lambda primals, tangents: lg.jvp(f, primals, tangents))
    return custom


OURS = {"scan": lg.scan, "cond": lg.cond, "while": lg.while_loop, "map": lg.vmap, "rule": with_rule}


def edited(u, w):
    u = u.copy()
    u[np.argmax(u)] *= w[0]
    return u


LEAVES = [
    lambda u, w: np.tanh(u * w + 0.3),
    lambda u, w: np.sin(u[::-1]) * (u @ w) / 3 + 0.1,
    lambda u, w: np.cos(w),
    edited,
]


def program(rng, depth, tools):
    """A function of a state and a parameter, both 3-vectors, that gives a new state."""
    if depth == 0:
        return LEAVES[rng.integers(len(LEAVES))]
    f, g = program(rng, depth - 1, tools), program(rng, rng.integers(depth), tools)
    backwards = bool(rng.integers(2))

    def scan(u, w):
        end, ys = tools["scan"](lambda c, x: (f(c, w + x), g(c, w)), u, u[:2], reverse=backwards)
        return end + ys[0] - ys[1] / 2

    def loop(u, w):
        limit = 1.5 + np.sin(5 * u[0])
        return tools["while"](lambda s: s[0] < limit, lambda s: (s[0] + 1, f(s[1], w)), (0, u), 3)[
            1
        ]

    choices = [
        scan,
        loop,
        lambda u, w: tools["cond"](u[0] > w[1], lambda u: f(u, w), lambda u: g(w, u), u),
        lambda u, w: np.subtract(*tools["map"](lambda row: f(row, w))(np.stack([u, 0.4 - w]))),
        lambda u, w: g(tools["rule"](f)(u, w), w),
    ]
    return choices[rng.integers(len(choices))]


@pytest.mark.parametrize("seed", range(16))
def test_values_and_derivatives_agree(seed):
    def loss(tools):
        f = program(np.random.default_rng(seed), 3, tools)
        return lambda z: np.sum(f(z[:3], z[3:]) ** 2)

    def everything(f, z):
        slope = lg.jvp(f, (z,), (np.ones(6),))[1]
        return lg.value_and_grad(f)(z), slope, lg.hvp(f, z, np.arange(6.0))

    ours, twin, points = loss(OURS), loss(PYTHON), normal(3, 6, seed=seed)
    expected = [everything(twin, z) for z in points]
    replayed = compiled(lambda z: everything(ours, z))
    assert_close(everything(ours, points[0]), expected[0], 1e-9)
    assert_close([replayed(z) for z in points], expected, 1e-9)
    assert replayed.recordings == 1
    mapped = compiled(lg.grad(lambda zs: np.sum(lg.vmap(ours)(zs))))
    assert_close(mapped(points), np.array([gradient for (_, gradient), _, _ in expected]), 1e-9)
