"""PyTorch's own state dicts fill the matching layers with no renaming."""

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn as tnn

import lumigrad as lg
from lumigrad import nn, ops

X = np.random.default_rng(0).normal(size=(2, 6, 4)).astype(np.float32)


def outputs(module, x):
    return module(x)[0]


class Tagger(tnn.Module):
    def __init__(self):
        super().__init__()
        self.words = tnn.Embedding(2, 4)
        self.reader = tnn.GRU(4, 3, batch_first=True)
        self.head = tnn.Linear(3, 2)

    def forward(self, x):
        return self.head(outputs(self.reader, self.words((x[..., 0] > 0).long()))[:, -1])


def unrolled(cell, x):
    carry = None
    for step in x.unbind(1):
        carry = cell(step, carry)
    return carry[0]


def call(module, x):
    return module(x)


CASES = {
    "lstm": (tnn.LSTM(4, 3, batch_first=True), outputs, nn.Recurrence(nn.LSTMCell(4, 3), True)),
    "cell in a recurrence": (
        tnn.LSTMCell(4, 3),
        unrolled,
        nn.Recurrence(nn.LSTMCell(4, 3)),
    ),
    "stacked and bidirectional": (
        tnn.LSTM(4, 3, 2, batch_first=True, bidirectional=True),
        outputs,
        nn.Chain(nn.Bidirectional(nn.LSTMCell(4, 3)), nn.Bidirectional(nn.LSTMCell(6, 3))),
    ),
    "named children": (
        Tagger(),
        call,
        nn.Chain(
            tokens=lambda x: (x[..., 0] > 0).astype(int),
            words=nn.Embedding(2, 4),
            reader=nn.Recurrence(nn.GRUCell(4, 3)),
            head=nn.Dense(3, 2),
        ),
    ),
    "attention": (
        tnn.MultiheadAttention(4, 2, batch_first=True),
        lambda module, x: module(x, x, x)[0],
        nn.MultiHeadAttention(4, 2),
    ),
    "convolution and norms": (
        tnn.Sequential(
            tnn.utils.parametrizations.weight_norm(tnn.Conv1d(6, 4, 2)),
            tnn.Sequential(tnn.BatchNorm1d(4), tnn.ReLU(), tnn.GroupNorm(2, 4)),
        ),
        call,
        nn.Chain(
            nn.WeightNorm(nn.Conv(6, 4, (2,))),
            nn.Chain(nn.BatchNorm(4), ops.relu, nn.GroupNorm(2, 4)),
        ),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_outputs_agree(name, tmp_path):
    module, run, model = CASES[name]
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for tensor in module.state_dict().values():
            tensor.copy_(0.5 * torch.rand(tensor.shape, generator=generator) + 0.01)
        expected = run(module.eval(), torch.tensor(X)).numpy()
    safetensors.torch.save_file(module.state_dict(), tmp_path / "file")
    params, state = lg.load_weights(tmp_path / "file", *lg.setup(model))
    np.testing.assert_allclose(model(X, params, lg.testmode(state))[0], expected, atol=1e-4)
