"""What users mean by a mask given to a recurrence, and by indexing a tuple's parameters."""

from dataclasses import dataclass

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import losses, nn, optim
from tests.ops.helpers import both_backends
from tests.train.helpers import on_every_backend

X = np.random.default_rng(0).normal(size=(2, 4, 3)).astype(np.float32)
LENGTHS = np.array([4, 2])
MASK = np.arange(4) < LENGTHS[:, None]


def applied(model, x, run=lambda f: f):
    params, state = lg.setup(model, 0)
    return run(lambda x: model(x, params, state)[0])(x)


@both_backends
@pytest.mark.parametrize("cell", [nn.RNNCell, nn.GRUCell, nn.LSTMCell])
@pytest.mark.parametrize("hidden", [4, 5])
def test_a_mask_is_not_taken_for_the_carry(cell, hidden, run):
    for mask in (MASK, MASK.tolist()):
        with pytest.raises(TypeError, match="take no mask"):
            applied(nn.Recurrence(cell(3, hidden)), (X, mask), run)
    with pytest.raises(TypeError, match="takes no mask"):
        applied(nn.Bidirectional(cell(3, hidden)), (X, MASK), run)


@both_backends
@pytest.mark.parametrize("dtype", [int, np.float32])
def test_a_mask_of_numbers_warns(run, dtype):
    with pytest.warns(UserWarning, match="looks like a mask"):
        applied(nn.Recurrence(nn.GRUCell(3, 4)), (X, MASK.astype(dtype)), run)


@both_backends
@pytest.mark.filterwarnings("error")
def test_a_carry_of_a_masks_shape_is_quiet(run):
    for carry in (0.0 * MASK, 0.5 * MASK):
        assert applied(nn.Recurrence(nn.GRUCell(3, 4)), (X, carry), run).shape == MASK.shape


def test_the_advice_on_padding_works():
    y = applied(nn.Recurrence(nn.GRUCell(3, 4), return_sequence=True), X)
    alone = applied(nn.Recurrence(nn.GRUCell(3, 4)), X[1:, :2])
    np.testing.assert_allclose(y[np.arange(len(y)), LENGTHS - 1][1:], alone, rtol=1e-5)


@dataclass(frozen=True)
class Stack(nn.Layer):
    layers: tuple

    def __call__(self, x, params, state):
        for layer, own in zip(self.layers[:-1], params.layers[:-1], strict=True):
            x = layer(x, own, {})[0] if isinstance(layer, nn.Layer) else layer(x)
        return self.layers[-1](x, params.layers[-1], {})[0], state


LAYERS = (nn.Dense(3, 5), np.tanh, nn.Dense(5, 2))


def test_numbers_index_a_tuples_children():
    params, _ = lg.setup(Stack(LAYERS), 0)
    layers = params.layers
    assert np.shares_memory(layers[0].weight, params["layers.0.weight"])
    assert [group.size for group in layers] == [20, 0, 12]
    assert (len(layers), layers[np.int64(2)].size, layers[:].shape) == (3, 12, (32,))
    layers[2] = 0.5
    assert params.data[20:].tolist() == [0.5] * 12
    assert params[20] == 0.5
    with pytest.raises(IndexError, match="no entry 3"):
        layers[3]


@on_every_backend
def test_a_layer_that_indexes_its_children_trains_as_a_chain_does(backend):
    batch, trained = (X[0], X[1, :, :2]), []
    for model in (Stack(LAYERS), nn.Chain(*LAYERS)):
        ts = lg.TrainState(model, *lg.setup(model, 0), optim.SGD(0.1), backend=backend)
        ts.fit(lg.supervised(losses.mse), batch, epochs=3)
        trained.append(ts.params.data)
    np.testing.assert_allclose(*trained, rtol=1e-5)
