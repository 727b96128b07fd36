"""`load_weights` from mappings and from our own files."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lumigrad as lg
from lumigrad import losses, nn, optim

MODEL = nn.Chain(nn.Dense(3, 4), nn.BatchNorm(4), nn.Dropout(), head=nn.Dense(4, 2))
X = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def trained():
    ts = lg.TrainState(MODEL, *lg.setup(MODEL, rng=1), optim.Adam(0.1), backend="eager")
    ts.train_step(lg.supervised(losses.mse), (X, X[:, :2]))
    return ts


def output(params, state):
    return MODEL(X, params, lg.testmode(state))[0]


WRITERS = {
    "checkpoint": lambda ts, path: ts.save(path),
    "dict": lambda ts, path: lg.save(path, {"params": ts.params, "state": ts.state}),
    "pair": lambda ts, path: lg.save(path, (ts.params, ts.state)),
}


@pytest.mark.parametrize("form", WRITERS)
def test_our_own_files(form, trained, tmp_path):
    WRITERS[form](trained, path := tmp_path / "file")
    loaded = lg.load_weights(path, *lg.setup(MODEL, rng=2))
    assert_array_equal(output(*loaded), output(trained.params, trained.state))

    other = nn.Chain(nn.Dense(3, 4), nn.BatchNorm(4), nn.Dropout(), last=nn.Dense(4, 2))
    fresh = lg.setup(other, rng=2)
    assert_array_equal(lg.load_weights(path, *fresh, rename={"head": "last"})[0], trained.params)
    params, _ = lg.load_weights(path, *fresh, skip=["head", "last"])
    assert_array_equal(params.last, fresh[0].last)
    assert_array_equal(params.layer_0, trained.params.layer_0)
    with pytest.raises(ValueError, match=r"missing: last.weight.*extra: \w+.head.weight"):
        lg.load_weights(path, *fresh)


def test_sections_may_be_renamed_away(trained, tmp_path):
    WRITERS["dict"](trained, path := tmp_path / "file")
    loaded = lg.load_weights(path, *lg.setup(MODEL), rename={"params": "", "state": ""})
    assert_array_equal(output(*loaded), output(trained.params, trained.state))


def test_parameters_alone_and_nested_mappings(tmp_path):
    model = nn.Chain(nn.Dense(3, 2))
    params, state = lg.setup(model, rng=1)
    lg.save(tmp_path / "file", params)
    nested = {"0": {"weight": params.layer_0.weight, "bias": params.layer_0.bias}}
    for source in (tmp_path / "file", params, nested):
        loaded, _ = lg.load_weights(source, lg.setup(model, rng=2)[0], state)
        assert_array_equal(loaded, params)
        assert not np.shares_memory(loaded.layer_0.weight, params.layer_0.weight)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_torch_state_dict(dtype):
    import torch

    peer = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    peer(torch.tensor(X))
    weights = peer.to(getattr(torch, dtype)).state_dict(keep_vars=True)
    model = nn.Chain(nn.Dense(3, 4), nn.BatchNorm(4))
    params, state = lg.load_weights(weights, *lg.setup(model))
    expected = peer.float().eval()(torch.tensor(X)).detach()
    assert_allclose(model(X, params, lg.testmode(state))[0], expected, atol=1e-5)


def test_mistakes():
    fresh = lg.setup(nn.Dense(1, 1))
    with pytest.raises(TypeError, match="state_dict"):
        lg.load_weights(object(), *fresh)
    with pytest.raises(TypeError, match="array of numbers at 'weight'"):
        lg.load_weights({"weight": object()}, *fresh)
    with pytest.raises(ValueError, match=r"the mapping does not fit.*missing: bias"):
        lg.load_weights({"weight": np.ones((1, 1))}, *fresh)
