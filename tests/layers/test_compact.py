"""nn.compact, against the same models written with containers or by hand."""

import copy
import pickle

import cloudpickle
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lumigrad as lg
from lumigrad import losses, nn, ops, optim
from tests.inputs import normal
from tests.layers.helpers import assert_trees_close, randomized


@nn.compact(
    first=nn.Dense(4, 8), norm=nn.BatchNorm(8), blocks=[nn.Dense(8, 8)] * 2, gain=np.full(8, 2.0)
)
def net(m, x):
    x = m.norm(m.first(x))
    for block in m.blocks:
        x = x + block(x)
    return x * m.gain


def by_hand(x, params, state):
    x = x @ params.first.weight.T + params.first.bias
    x, norm = nn.BatchNorm(8)(x, params.norm, state["norm"])
    for block in params.blocks:
        x = x + x @ block.weight.T + block.bias
    return x * params.gain, {**state, "norm": norm}


def gradient_of(model):
    def loss(params, x, state):
        y, state = model(x, params, state)
        return np.sum(np.sin(y)), (y, state)

    return lg.grad(loss, (0, 1), has_aux=True)


X = normal(5, 4)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-4), (np.float64, 1e-10)])
@pytest.mark.parametrize("mode", [lg.trainmode, lg.testmode])
def test_values_gradients_and_state(mode, dtype, tolerance):
    params, state = lg.setup(net, 0, dtype)
    assert params.keys() == ["first", "norm", "blocks", "gain"]
    assert params.gain.tolist() == [2] * 8
    assert not np.array_equal(params.blocks[0].weight, params.blocks[1].weight)
    arguments = params, X.astype(dtype), mode(state)
    compiled = lg.jit(gradient_of(net), strict=True)
    for function in (gradient_of(net), compiled, compiled):
        assert_trees_close(function(*arguments), gradient_of(by_hand)(*arguments), tolerance)
    assert not state["norm"]["running_mean"].any()


def test_collections_constants_and_nesting():
    first_value = np.arange(3.0)

    @nn.compact(
        shift=first_value,
        heads={"a": net, "more": [nn.Dense(8, 3), ops.relu, (nn.Dropout(0.5), np.array(4.0))]},
        powers=[np.array(1.0), np.array(2.0)],
        tables=[{"w": np.ones(3)}, {"w": np.full(3, 5.0)}],
        sizes=(3, 7),
        nothing=[],
    )
    def outer(m, x, scale):
        dense, activation, (dropout, gain) = m.heads["more"]
        y = dropout(activation(dense(m.heads["a"](x)))) * gain + m.shift
        return scale * y * m.powers[1] * m.tables[1]["w"] + m.sizes[1] + len(m.nothing)

    first_value[:] = 9
    params, state = lg.setup(outer, 0, np.float64)
    assert params.keys() == ["shift", "heads", "powers", "tables"]
    _, trained = outer((X, 3), params, state)
    assert trained["heads"]["a"]["norm"]["running_mean"].any()
    keys = [s["heads"]["more"]["2"]["0"]["key"] for s in (state, trained)]
    assert not np.array_equal(*keys)
    state = lg.testmode(trained)
    y = by_hand(X, params.heads.a, state["heads"]["a"])[0]
    y = np.maximum(y @ params["heads.more.0.weight"].T + params["heads.more.0.bias"], 0)
    expected = 30 * (4 * y + np.arange(3)) + 7
    for given in (params, params.to_dict()):
        assert_allclose(outer((X, 3), given, state)[0], expected)


def test_a_layer_called_twice_shares_parameters_and_advances_its_state_twice():
    inner = nn.Chain(nn.Dense(4, 4), nn.BatchNorm(4), nn.Dropout(0.3))
    twice = nn.compact(layer=inner)(lambda m, x: m.layer(m.layer(x)))
    params, state = randomized(twice)
    expected = gradient_of(nn.Repeated(inner, 2))(params, X, state)
    assert_trees_close(gradient_of(twice)(params, X, state), expected)


def test_several_arguments_are_a_tuple_and_parameters_can_be_read():
    @nn.compact(pair=nn.Bilinear(4, 4, 2, bias=False))
    def model(m, x):
        return m.pair(x, 2 * x) - np.einsum("ni,kij,nj->nk", x, m.pair.params.weight, 2 * x)

    assert_allclose(model(X, *randomized(model))[0], 0, atol=1e-12)


def looped(layer):
    @nn.compact(body=layer)
    def model(m, x):
        return lg.scan(lambda y, _: (m.body(y), None), x, length=3)[0]

    return model


@pytest.mark.parametrize("stateful", [nn.Dropout(0.5), nn.BatchNorm(4)])
def test_inside_a_loop_the_state_must_stand_still(stateful):
    body = nn.Chain(nn.Dense(4, 4, np.tanh), stateful)
    params, state = randomized(looped(body))
    with pytest.raises(lg.TraceError, match="body changed its state inside a loop"):
        looped(body)(X, params, state)
    state = lg.testmode(state)
    unrolled = nn.compact(body=body)(lambda m, x: m.body(m.body(m.body(x))))
    expected = gradient_of(unrolled)(params, X, state)
    assert_trees_close(lg.jit(gradient_of(looped(body)), strict=True)(params, X, state), expected)


def test_a_change_of_state_after_the_call_raises():
    late = nn.compact(drop=nn.Dropout())(lambda m, x: lambda: m.drop(x))
    with pytest.raises(lg.TraceError, match="after the compact function returned"):
        late(X, *lg.setup(late))[0]()


def test_under_other_transformations():
    params, state = randomized(net)
    state = lg.testmode(state)
    rows = lg.vmap(lambda row: net(row[None], params, state)[0][0])(X)
    assert_allclose(rows, by_hand(X, params, state)[0])

    @nn.compact(field=nn.Dense(4, 1, np.tanh))
    def slope(m, x):
        return lg.derivative(m.field, x, 0)

    params, state = randomized(slope)
    y = np.tanh(X @ params.field.weight.T + params.field.bias)
    assert_allclose(slope(X, params, state)[0], (1 - y**2) * params.field.weight[0, 0])


def test_errors_name_the_member():
    model = nn.Chain(np.tanh, nn.compact(parts={"a": [net]})(lambda m, x: m.parts["a"][0](x)))
    with pytest.raises(ValueError, match=r"^layer_1.parts.a.0.first \(Dense\): expected"):
        model(X[:, :3], *lg.setup(model))
    for function, error, text in [
        (lambda m, x: m.frist(x), AttributeError, "no member 'frist'.*given first"),
        (lambda m, x: setattr(m, "count", 1), AttributeError, "cannot set m.count"),
        (lambda m, x: m.first, TypeError, "returned a layer"),
        (lambda m, x, y: x, TypeError, "a tuple of 2 items"),
    ]:
        model = nn.compact(first=nn.Dense(4, 8))(function)
        with pytest.raises(error, match=text):
            model(X, *lg.setup(model))
    for members, function, text in [
        ({"a": [nn.Dense]}, lambda m, x: x, "a.0 is a class"),
        ({"a": (layer for layer in [net])}, lambda m, x: x, "Make a list"),
        ({"a": {"b.c": net}}, lambda m, x: x, "no dot"),
        ({}, lambda x: x, r"expected a function f\(m, x\)"),
    ]:
        with pytest.raises(TypeError, match=text):
            nn.compact(**members)(function)


def test_summary_and_debug():
    lines = [" ".join(line.split()) for line in str(net).splitlines()]
    assert lines[0] == "Compact(net # 208 parameters"
    assert lines[4] == "blocks.1: Dense(8, 8) # 72 parameters"
    assert net.first == nn.Dense(4, 8)
    params, state = lg.setup(net)
    params["blocks.1.bias"] = np.nan
    with pytest.raises(lg.NonFiniteError, match=r"^blocks.1 \(Dense\)"):
        nn.debug(net)(X, params, state)


def test_pickling():
    params, state = lg.setup(net)
    local = nn.compact(inner=net)(lambda m, x: m.inner(x))
    for model in (pickle.loads(pickle.dumps(net)), copy.deepcopy(net)):
        assert model == net and hash(model) == hash(net)
        assert_array_equal(model(X, *lg.setup(model))[0], net(X, params, state)[0])
    model = pickle.loads(cloudpickle.dumps(local))
    assert_array_equal(model(X, *lg.setup(model))[0], net(X, params, state)[0])


def test_training_with_frozen_members():
    trainer = lg.TrainState(net, *lg.setup(net), optim.Adam(), frozen=["blocks.0", "gain"])
    before = trainer.params.copy()
    trainer.fit(lg.supervised(losses.mse), (normal(16, 4), normal(16, 8)), epochs=2, batch_size=8)
    moved = trainer.params != before
    assert not moved.gain.any() and not moved.blocks[0].any() and moved.blocks[1].all()
    assert trainer.state["norm"]["running_mean"].any()


def test_compiled_calls_see_edits_to_what_the_function_captures():
    offset, settings, factor = np.zeros(4), {"power": 1}, 1.0

    @nn.compact(settings=settings, gain=np.ones(4))
    def model(m, x):
        return factor * m.gain * x ** m.settings["power"] + offset

    params, state = lg.setup(model, 0, np.float64)
    compiled = lg.jit(lambda x: model(x, params, state)[0], strict=True)

    def check():
        for _ in range(2):
            for y in (compiled(X), lg.predict(model, X, params, state)):
                assert_allclose(y, factor * X ** settings["power"] + offset)

    check()
    offset[1] = 3
    check()
    settings["power"] = 2
    check()
    factor = 5.0
    check()
