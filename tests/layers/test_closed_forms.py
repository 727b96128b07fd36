"""Layers that PyTorch lacks: outputs against formulas, gradients against finite differences."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lumigrad as lg
from lumigrad import nn
from tests.inputs import normal
from tests.layers.helpers import assert_trees_close, randomized

SQUARE = nn.Dense(4, 4)


def dense(p, x):
    return x @ p.weight.T + p.bias


def join(*parts):
    return np.concatenate(parts, axis=-1)


def angles(steps, size):
    return np.array([[t / 10_000 ** (2 * i / size) for i in range(size // 2)] for t in steps])


def sinusoidal(p, x):
    y = x.copy()
    y[..., 0::2] += np.sin(angles(range(3), 4))
    y[..., 1::2] += np.cos(angles(range(3), 4))
    return y


def rotated(x, steps=None):
    half, steps = x.shape[-1] // 2, steps or range(x.shape[-2])
    turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angles(steps, 2 * half))
    return join(turned.real, turned.imag)


def grouped_attention(p, x):
    weights = np.concatenate([p.q_proj_weight, p.k_proj_weight, p.v_proj_weight])
    *queries, key, value = np.split(x @ weights.T + p.in_proj_bias, 4, axis=-1)
    scores = [np.exp(rotated(query) @ rotated(key).mT / np.sqrt(2)) for query in queries]
    return dense(p.out_proj, join(*(s / s.sum(-1, keepdims=True) @ value for s in scores)))


def backwards(p, x):
    hidden, outputs, p = np.zeros((2, 2)), [], p.cell
    for step in (2, 1, 0):
        hidden = np.tanh(x[:, step] @ p.weight_ih.T + hidden @ p.weight_hh.T)
        outputs.insert(0, hidden)
    return np.stack(outputs, axis=1)


@dataclass(frozen=True)
class LeakyCell(nn.RecurrentCell):
    inner: nn.Layer

    def init_params(self, rng):
        return {"leak": 0.5}

    def initial_carry(self, x, params):
        return np.zeros_like(x)

    def step(self, x, carry, params, state):
        y, inner = self.inner(x, params.inner, state["inner"])
        carry = params.leak * carry - y
        return -carry, carry, {"inner": inner}


CASES = {
    "scale": (nn.Scale((3, 1), np.tanh), lambda p, x: np.tanh(x * p.weight + p.bias)),
    "identity": (nn.Identity(), lambda p, x: x),
    "bilinear in one input": (
        nn.Bilinear(4, 4, 2, np.sin, bias=False),
        lambda p, x: np.sin(np.einsum("nti,kij,ntj->ntk", x, p.weight, x)),
    ),
    "parallel sum of three": (
        nn.Parallel(np.add, SQUARE, np.sin, nn.Identity()),
        lambda p, x: dense(p.layer_0, x) + np.sin(x) + x,
    ),
    "branch into parallel": (
        nn.Chain(nn.Branch(np.cos, SQUARE), nn.Parallel(join, a=SQUARE, b=np.exp)),
        lambda p, x: join(dense(p.layer_1.a, np.cos(x)), np.exp(dense(p.layer_0.layer_1, x))),
    ),
    "parallel into a layer": (
        nn.Parallel(nn.Bilinear(4, 4, 1, bias=False), np.sin, np.cos),
        lambda p, x: np.einsum("nti,kij,ntj->ntk", np.sin(x), p.connection.weight, np.cos(x)),
    ),
    "skip": (nn.SkipConnection(SQUARE), lambda p, x: dense(p.layer, x) + x),
    "skip joined": (nn.SkipConnection(np.sin, join), lambda p, x: join(np.sin(x), x)),
    "maxout": (
        nn.Maxout(SQUARE, SQUARE, np.sin),
        lambda p, x: np.max([dense(p.layer_0, x), dense(p.layer_1, x), np.sin(x)], axis=0),
    ),
    "pairwise fusion": (
        nn.Chain(lambda x: (x, 2 * x, 3 * x), nn.PairwiseFusion(np.subtract, SQUARE, np.sin)),
        lambda p, x: np.sin(dense(p.layer_1.layer_0, x) - 2 * x) - 3 * x,
    ),
    "repeated": (nn.Repeated(SQUARE, 2), lambda p, x: dense(p.layer, dense(p.layer, x))),
    "repeated with its input": (
        nn.Repeated(nn.Parallel(np.add, np.sin, nn.Identity()), 2, input_injection=True),
        lambda p, x: np.sin(np.sin(x) + x) + x,
    ),
    "sinusoidal": (nn.SinusoidalPositionEmbedding(4), sinusoidal),
    "rotary": (nn.RotaryPositionEmbedding(4), lambda p, x: rotated(x)),
    "rotary interleaved at given positions": (
        nn.Chain(lambda x: (x, [7, 0, 9]), nn.RotaryPositionEmbedding(4, interleaved=True)),
        lambda p, x: rotated(x[..., [0, 2, 1, 3]], [7, 0, 9])[..., [0, 2, 1, 3]],
    ),
    "grouped rotary attention": (
        nn.MultiHeadAttention(4, 2, kv_heads=1, position=nn.RotaryPositionEmbedding(2)),
        grouped_attention,
    ),
    "reversed recurrence": (
        nn.Recurrence(nn.RNNCell(4, 2, bias=False), True, reverse=True),
        backwards,
    ),
    "a user's cell reversed": (
        nn.Recurrence(LeakyCell(SQUARE), reverse=True),
        lambda p, x: sum(p.cell.leak**t * dense(p.cell.inner, x[:, t]) for t in range(3)),
    ),
    "a user's cell": (
        nn.Recurrence(LeakyCell(SQUARE)),
        lambda p, x: sum(p.cell.leak ** (2 - t) * dense(p.cell.inner, x[:, t]) for t in range(3)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_output_and_gradients(name):
    model, formula = CASES[name]
    (params, state), x = randomized(model), normal(2, 3, 4)

    def output(params, x):
        return model(x, params, state)[0]

    assert_allclose(output(params, x), formula(params, x), atol=1e-12)
    assert_allclose(x, normal(2, 3, 4), rtol=0)
    lg.testing.check_grads(output, (params, x), order=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", CASES)
def test_compiled_gives_the_same(name, dtype):
    model, _ = CASES[name]
    (params, state), x = randomized(model, dtype), normal(2, 3, 4, dtype=dtype)
    eager = lg.value_and_grad(lambda p, x: np.mean(model(x, p, state)[0] ** 2), (0, 1))
    compiled = lg.jit(eager, strict=True)
    compiled(params * 0.5, x + 1)
    assert compiled(params, x)[0].dtype == dtype
    assert_trees_close(compiled(params, x), eager(params, x), 500 * np.finfo(dtype).eps)


@pytest.mark.parametrize("cell", [nn.RNNCell(4, 2), nn.LSTMCell(4, 2), nn.GRUCell(4, 2)])
def test_a_sequence_can_be_fed_whole_in_pieces_or_by_steps(cell):
    whole, stepwise = nn.Recurrence(cell, True, return_carry=True), nn.StatefulRecurrentCell(cell)
    (params, state), x = randomized(whole), normal(3, 5, 4)
    (expected, last), _ = whole(x, params, state)
    (first, carry), _ = whole(x[:, :2], params, state)
    (second, carry), _ = whole((x[:, 2:], carry), params, state)
    assert_trees_close((np.concatenate([first, second], axis=1), carry), (expected, last))
    state = lg.setup(stepwise)[1]
    for step in range(5):
        y, state = stepwise(x[:, step], params, state)
        assert_allclose(y, expected[:, step])
        y[...] = np.nan
    assert_allclose(stepwise(x[:, 0], params, {**state, "carry": None})[0], expected[:, 0])


def test_a_cells_state_advances_at_every_step():
    model = nn.Recurrence(LeakyCell(nn.Chain(nn.BatchNorm(4), nn.Dropout(0.5))), True)
    (params, state), x = randomized(model), normal(6, 3, 4)
    carry, cell_state, expected = None, state["cell"], []
    for step in range(3):
        (y, carry), cell_state = model.cell((x[:, step], carry), params.cell, cell_state)
        expected.append(y)
    for run in (model, lg.jit(model)):
        y, after = run(x, params, state)
        assert_trees_close((y, after), (np.stack(expected, axis=1), {"cell": cell_state}))
        assert after["cell"]["inner"]["layer_1"]["training"] is True


def test_weight_norm_starts_as_the_plain_layer_and_reaches_into_children():
    plain = nn.Recurrence(nn.GRUCell(4, 2))
    normed, x = nn.WeightNorm(plain, ["cell.weight_hh"]), normal(2, 3, 4)
    params, state = lg.setup(normed, dtype=np.float64)
    assert params.layer.cell.weight_hh_g.shape == (6, 1)
    assert_allclose(normed(x, params, state)[0], plain(x, *lg.setup(plain, dtype=np.float64))[0])


def test_attention_returns_its_weights():
    model = nn.MultiHeadAttention(4, 2, causal=True, return_weights=True)
    (y, weights), _ = model(normal(5, 3, 4), *randomized(model))
    assert (y.shape, weights.shape) == ((5, 3, 4), (5, 2, 3, 3))
    assert_allclose(weights.sum(axis=-1), 1)
    assert not np.triu(weights, 1).any()
