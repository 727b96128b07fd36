"""SelectDim, ReverseSequence, learned carries, map_layers and output_shape."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lumigrad as lg
from lumigrad import nn
from tests.inputs import normal
from tests.layers.helpers import assert_trees_close, randomized

X = normal(2, 5, 3)


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (nn.SelectDim(1, -1), X[:, -1]),
        (nn.SelectDim(-1, slice(1, None)), X[..., 1:]),
        (nn.SelectDim(1, [4, 0]), X[:, [4, 0]]),
        (nn.ReverseSequence(), X[:, ::-1]),
        (nn.ReverseSequence(-1), X[..., ::-1]),
    ],
    ids=repr,
)
def test_selecting_and_reversing(layer, expected):
    assert_array_equal(layer(X, {}, {})[0], expected)
    assert_array_equal(lg.predict(layer, X, {}, {}), expected)


@pytest.mark.parametrize("kind", [nn.RNNCell, nn.GRUCell, nn.LSTMCell])
def test_a_learned_carry_is_a_given_carry(kind):
    model = nn.Recurrence(kind(3, 4, learn_initial_carry=True))
    assert not lg.setup(model)[0].cell.initial_hidden.any()
    params, state = randomized(model)

    def given(params):
        carry = np.tile(params.cell.initial_hidden, (2, 1))
        if kind is nn.LSTMCell:
            carry = carry, np.tile(params.cell.initial_memory, (2, 1))
        return nn.Recurrence(kind(3, 4))((X, carry), params, state)[0].sum()

    found = lg.value_and_grad(lambda params: model(X, params, state)[0].sum())(params)
    assert_trees_close(found, lg.value_and_grad(given)(params))
    assert found[1].cell.initial_hidden.all()


def test_map_layers_reaches_every_layer_once_and_keeps_names():
    inner = nn.compact(drops=[nn.Dropout(0.5)], gain=np.ones(3))(lambda m, x: m.drops[0](x))
    model, seen = nn.Chain(a=nn.Dense(3, 3), b=nn.SkipConnection(inner)), []

    def calmer(layer):
        seen.append(type(layer).__name__)
        return dataclasses.replace(layer, p=0.0) if isinstance(layer, nn.Dropout) else layer

    changed = nn.map_layers(calmer, model)
    assert seen == ["Dense", "Dropout", "Compact", "SkipConnection", "Chain"]
    assert (changed.b.layer.drops[0].p, model.b.layer.drops[0].p) == (0, 0.5)
    params, state = lg.setup(model)
    assert_array_equal(changed(X, params, state)[0], model(X, params, lg.testmode(state))[0])
    with pytest.raises(TypeError, match=r"map_layers.*got None"):
        nn.map_layers(lambda layer: None, model)


def test_output_shape():
    images = nn.Chain(nn.Conv(3, 8, (3, 3), stride=2), nn.BatchNorm(8), nn.Flatten())
    assert nn.output_shape(images, (10**6, 3, 201, 201)) == (10**6, 80_000)
    words = nn.Chain(nn.Embedding(9, 4), nn.Recurrence(nn.LSTMCell(4, 5), return_carry=True))
    assert nn.output_shape(words, [2, 7]) == ((2, 5), ((2, 5), (2, 5)))
    assert nn.output_shape(nn.Bilinear(2, 3, 4), ((1, 2), (1, 3))) == (1, 4)
    assert nn.output_shape(nn.Lambda(lambda x: x if x.sum() > 0 else x.T), (2, 3)) == (3, 2)
    with pytest.raises(ValueError, match=r"layer_0 \(Conv\)"):
        nn.output_shape(images, (1, 4, 9, 9))
    with pytest.raises(TypeError, match="each size"):
        nn.output_shape(images, (None, 3, 9, 9))
