import numpy as np
import pytest
import safetensors.numpy

import lumigrad as lg
from lumigrad import nn

MODEL = nn.Chain(nn.Dense(2, 3), np.tanh, nn.Dense(3, 3))
TENSORS = {
    "0.weight": np.full((3, 2), 1.0),
    "0.bias": np.full(3, 2.0),
    "2.weight": np.full((3, 3), 3.0),
    "2.bias": np.full(3, 4.0),
}


def loaded(tmp_path, tensors, params=None, **options):
    safetensors.numpy.save_file(tensors, tmp_path / "file")
    initial, state = lg.setup(MODEL, 0)
    params = initial if params is None else params
    return lg.load_weights(tmp_path / "file", params, state, **options)[0]


def test_a_pytorch_model_gives_the_same_output(tmp_path):
    import safetensors.torch
    import torch

    peer = torch.nn.Sequential(
        torch.nn.Linear(4, 5), torch.nn.BatchNorm1d(5), torch.nn.Dropout(), torch.nn.Linear(5, 2)
    )
    x = torch.randn(9, 4)
    peer(x)
    safetensors.torch.save_file(peer.state_dict(), tmp_path / "file")
    model = nn.Chain(nn.Dense(4, 5), nn.BatchNorm(5), nn.Dropout(0.5), nn.Dense(5, 2))
    params, state = lg.setup(model, 0)
    before = params.copy()
    filled = lg.load_weights(tmp_path / "file", params, state)
    expected = peer.eval()(x).detach().numpy()
    np.testing.assert_allclose(lg.predict(model, x.numpy(), *filled), expected, atol=1e-6)
    assert np.array_equal(params, before) and not state["layer_1"]["running_mean"].any()


def test_every_problem_is_listed(tmp_path):
    tensors = {"0.weight": np.ones((2, 3)), "0.bias": np.ones(3), "head.bias": np.ones(1)}
    pattern = r"missing: layer_2.weight, layer_2.bias; extra: head.bias; misshapen: 0.weight"
    with pytest.raises(ValueError, match=pattern):
        loaded(tmp_path, tensors)


@pytest.mark.parametrize("rename", [{"net": ""}, {"net.": ""}, lambda name: name[4:]])
def test_rename(tmp_path, rename):
    params = loaded(tmp_path, {f"net.{k}": v for k, v in TENSORS.items()}, rename=rename)
    assert params.dtype == np.float32
    np.testing.assert_array_equal(params.data, np.repeat([1, 2, 3, 4], [6, 3, 9, 3]))


@pytest.mark.parametrize("skip", ["2", ["layer_2"], ("2.weight", "layer_2.bias")])
def test_skip(tmp_path, skip):
    params = loaded(tmp_path, {**TENSORS, "2.weight": np.ones((7, 3))}, skip=skip)
    np.testing.assert_array_equal(params.layer_2.data, lg.setup(MODEL, 0)[0].layer_2.data)
    np.testing.assert_array_equal(params.layer_0.bias, 2)


def test_tied_entries_need_one_value(tmp_path):
    tied = lg.setup(MODEL, 0)[0].tie("layer_0.bias", "layer_2.bias")
    once = {name: tensor for name, tensor in TENSORS.items() if name != "0.bias"}
    np.testing.assert_array_equal(loaded(tmp_path, once, tied).layer_0.bias, 4)
    with pytest.raises(ValueError, match="differ"):
        loaded(tmp_path, TENSORS, tied)


def test_rename_must_be_a_mapping_or_a_function(tmp_path):
    with pytest.raises(TypeError, match="rename must be a dict"):
        loaded(tmp_path, TENSORS, rename=[("0", "1")])
