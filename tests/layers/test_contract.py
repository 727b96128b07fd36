"""Setting up, modes, containers and printing."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lumigrad as lg
from lumigrad import init, nn, ops
from tests.inputs import normal
from tests.layers.helpers import assert_trees_close


@dataclass(frozen=True)
class NoisyGain(nn.Layer):
    size: int

    def init_params(self, rng):
        return {"gain": np.ones(self.size)}

    def init_state(self, rng):
        return {"key": lg.random.key(rng.integers(2**31)), "training": True}

    def __call__(self, x, params, state):
        if state["training"]:
            key, use = lg.random.split(state["key"])
            x, state = x + lg.random.normal(use, x.shape, x.dtype), {**state, "key": key}
        return x * params.gain, state


@dataclass(frozen=True)
class Tower(nn.Layer):
    stem: nn.Layer
    blocks: tuple
    activation: object = np.tanh

    def init_params(self, rng):
        return {"scale": 2}

    def init_state(self, rng):
        return {"level": 0.5, "calls": 0, "seen": np.zeros(2, int)}

    def __call__(self, x, params, state):
        x, stem = self.stem(x, params.stem, state["stem"])
        blocks = {}
        for i, block in enumerate(self.blocks):
            x, blocks[str(i)] = block(x, params.blocks[str(i)], state["blocks"][str(i)])
        return params.scale * self.activation(x), {**state, "stem": stem, "blocks": blocks}


SHARED = nn.Dense(3, 3)
TOWER = Tower(
    nn.Chain(nn.Dense(2, 3), nn.BatchNorm(3)), (SHARED, NoisyGain(3), SHARED, nn.Dropout())
)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_parameters_and_state_mirror_the_fields(dtype):
    params, state = lg.setup(TOWER, rng=0, dtype=dtype)
    assert params.keys() == ["scale", "stem", "blocks"]
    assert params.blocks.keys() == list(state["blocks"]) == ["0", "1", "2", "3"]
    assert len(params.blocks["3"]) == 0
    assert state["stem"]["layer_0"] == {}
    assert not np.array_equal(params["blocks.0.weight"], params["blocks.2.weight"])
    floating = params, state["level"], state["stem"]["layer_1"]["running_var"]
    assert {item.dtype for item in floating} == {np.dtype(dtype)}
    assert (type(state["calls"]), state["seen"].dtype) == (int, int)
    for x in (normal(4, 2), np.arange(8).reshape(4, 2), [[1, 2], [3, 4.5]]):
        assert TOWER(x, params, state)[0].dtype == dtype


def test_the_seed_decides_everything():
    first = lg.setup(TOWER, rng=3)
    assert_trees_close(lg.setup(TOWER, np.random.default_rng(3)), first, 0)
    assert_trees_close(lg.setup(TOWER, 3, np.float64), first, 1e-7)
    assert not np.array_equal(lg.setup(TOWER, rng=4)[0], first[0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_model_without_parameters_has_an_empty_vector(dtype):
    params, state = lg.setup(nn.Chain(nn.Flatten(), nn.Chain()), dtype=dtype)
    assert (params.shape, params.dtype, state) == ((0,), dtype, {"layer_0": {}, "layer_1": {}})


def test_a_container_may_initialise_a_child_itself():
    @dataclass(frozen=True)
    class Silent(nn.Layer):
        body: nn.Layer

        def init_params(self, rng):
            params = super().init_params(rng)
            params["body"]["layer_0"]["weight"] *= 0
            return params

    params, _ = lg.setup(Silent(nn.Chain(SHARED)))
    assert not params.body.layer_0.weight.any()
    assert params.body.layer_0.bias.all()


def test_initialisers_are_used():
    layer = nn.Dense(
        3, 3, init_weight=init.identity, init_bias=lambda rng, shape: np.full(shape, 2)
    )
    assert_array_equal(layer(np.float32([[1, 2, 3]]), *lg.setup(layer))[0], [[3, 4, 5]])


def test_modes_are_switched_in_copies():
    def flags(state):
        holders = state["stem"]["layer_1"], state["blocks"]["1"], state["blocks"]["3"]
        return [holder["training"] for holder in holders]

    _, state = lg.setup(TOWER)
    testing = lg.testmode(state)
    assert flags(testing) == [False, False, False]
    assert flags(lg.testmode(state, only="stem")) == [False, True, True]
    assert flags(lg.trainmode(testing, only=["stem.layer_1", "blocks.3"])) == [True, False, True]
    testing["stem"]["layer_1"]["running_mean"] += 1
    assert flags(state) == [True, True, True]
    assert not state["stem"]["layer_1"]["running_mean"].any()
    assert lg.testmode((None, [{"training": True}])) == (None, [{"training": False}])
    with pytest.raises(ValueError, match=r"no entry 'blocks.7'.*'blocks.3'"):
        lg.testmode(state, only="blocks.7")


def test_a_call_changes_none_of_its_arguments():
    x, (params, state) = normal(4, 2), lg.setup(TOWER)
    TOWER(x, params, state)
    assert_trees_close((x, params, state), (normal(4, 2), *lg.setup(TOWER)), 0)


def test_a_chain_is_indexed_by_position_name_and_slice():
    model = nn.Chain(nn.Dense(2, 3), ops.relu, head=SHARED)
    (params, state), x = lg.setup(model), normal(4, 2)
    assert model[-1] is model["head"] is model.head is list(model)[2] is SHARED
    assert len(model) == 3
    hidden, state = model[:2](x, params, state)
    assert_array_equal(model[2:](hidden, params, state)[0], model(x, params, state)[0])
    for index in (3, "tail"):
        with pytest.raises(IndexError, match="'layer_0', 'layer_1', 'head'"):
            model[index]


def test_nested_dicts_serve_as_parameters_and_empty_entries_may_be_left_out():
    model = nn.Chain(np.sin, nn.Dense(1, 1))
    params = {"layer_1": {"weight": np.full((1, 1), 2.0), "bias": np.ones(1)}}
    y, state = model(np.ones((1, 1)), params, None)
    assert_allclose(y, 2 * np.sin(1) + 1)
    assert state is None


def test_an_empty_batch_passes_through():
    model = nn.Chain(nn.Reshape((2, -1)), nn.Flatten(), nn.Dense(6, 2))
    assert model(np.zeros((0, 3, 2)), *lg.setup(model))[0].shape == (0, 2)


def test_models_are_frozen_values():
    model = nn.Parallel(np.add, TOWER, nn.Conv(1, 1, [2], padding=[[0, 1]]), np.sin)
    restored = pickle.loads(pickle.dumps(model))
    assert restored == model != nn.Parallel(np.multiply, *model)
    assert hash(restored) == hash(model)
    assert nn.Chain(SHARED) != nn.Maxout(SHARED)
    for name in ("layers", "other"):
        with pytest.raises(AttributeError):
            setattr(model, name, ())


def test_printing_shows_the_tree_and_counts():
    model = nn.Chain(nn.Dense(784, 3, ops.relu), Tower(nn.Dropout(0.1), (NoisyGain(1),)))
    assert str(model).splitlines() == [
        "Chain(                                     # 2,357 parameters",
        "  layer_0: Dense(784, 3, activation=relu)  # 2,355 parameters",
        "  layer_1: Tower(                          # 2 parameters",
        "    stem: Dropout(p=0.1)",
        "    blocks.0: NoisyGain(1)                 # 1 parameter",
        "  )",
        ")",
    ]


@pytest.mark.parametrize(
    "model",
    [
        nn.Dropout(0.5),
        nn.AlphaDropout(0.5),
        nn.VariationalDropout(0.5),
        nn.MultiHeadAttention(8, 2, dropout=0.5),
    ],
    ids=lambda model: type(model).__name__,
)
def test_masks_follow_the_state(model):
    (params, state), x = lg.setup(model), normal(4, 3, 8, dtype=np.float32)
    first, advanced = model(x, params, state)
    second, _ = model(x, params, advanced)
    assert not np.allclose(first, second)
    compiled = lg.jit(model, strict=True)
    assert_trees_close(compiled(x, params, state), (first, advanced), 1e-5)
    assert_trees_close(compiled(x, params, advanced)[0], second, 1e-5)
    still, after = compiled(x, params, lg.testmode(state))
    assert_array_equal(after["key"], state["key"])
    assert_allclose(still, model(x, params, lg.testmode(advanced))[0], atol=1e-5)


def test_dropout_rates_and_shared_masks():
    def dropped(layer, x):
        return layer(x, *lg.setup(layer))[0]

    ones = np.ones((100, 5, 40))
    assert set(np.unique(dropped(nn.Dropout(0.2), ones))) == {0, 1.25}
    assert np.mean(dropped(nn.Dropout(0.2), ones) == 0) == pytest.approx(0.2, abs=0.02)
    assert not dropped(nn.Dropout(1), ones).any()
    assert dropped(nn.Dropout(0), ones).all()
    for layer, shared in ((nn.VariationalDropout(0.5), 1), (nn.Dropout(0.5, axes=(0, 1)), 2)):
        varies = [np.ptp(dropped(layer, ones), axis=axis).any() for axis in range(3)]
        assert varies == [axis != shared for axis in range(3)]
    alpha = dropped(nn.AlphaDropout(0.3), normal(200, 100))
    assert (alpha.mean(), alpha.std()) == pytest.approx((0, 1), abs=0.03)


def test_two_dropout_layers_draw_different_masks():
    model = nn.Branch(*[nn.Dropout(0.5)] * 2)
    (first, second), _ = model(np.ones(64), *lg.setup(model))
    assert not np.array_equal(first, second)


def test_batch_norm_updates_its_statistics_once_under_a_gradient():
    model = nn.BatchNorm(1)
    params, state = lg.setup(model)

    def loss(params):
        y, after = model(np.array([[1.0], [3.0]]), params, state)
        return np.sum(y**2), after

    _, after = lg.grad(loss, has_aux=True)(params)
    assert_allclose([after["running_mean"], after["running_var"]], [[0.2], [1.1]], rtol=1e-6)


def test_stateful_keeps_the_state_between_plain_calls():
    model, x = nn.Dropout(0.5), np.ones(64)
    params, state = lg.setup(model)
    function = nn.Stateful(model, params, state)
    for _ in range(2):
        expected, state = model(x, params, state)
        assert_array_equal(function(x), expected)
    # One mask for every call inside a transformation, and nothing traced is left behind.
    assert not lg.grad(lambda x: np.sum(function(x) - function(x)))(x).any()
    assert_trees_close(function.state, state, 0)
    with pytest.raises(lg.TraceError, match="testmode"):
        lg.jit(function, strict=True)(x)


def test_stateful_serves_derivatives_inside_an_objective():
    model, x = nn.Dense(1, 1, np.square, bias=False), np.ones((1, 1))
    params, state = lg.setup(model, dtype=np.float64)
    params.weight = 3

    def loss(params):
        return np.sum(lg.derivative(nn.Stateful(model, params, state), x, 0))

    for gradient in (lg.grad(loss), lg.jit(lg.grad(loss), strict=True)):
        assert_allclose(gradient(params).weight, 12)
    assert_allclose(nn.Stateful(model, params, state)(x, 2 * params), 36)


@pytest.mark.parametrize("affine", [False, True])
def test_statistics_keep_their_dtype_and_do_not_narrow_the_input(affine):
    model = nn.BatchNorm(2, affine=affine)
    params, state = lg.setup(model)
    y, state = model(normal(3, 2), params.astype(np.float64), state)
    assert (y.dtype, state["running_var"].dtype) == (np.float64, np.float32)
