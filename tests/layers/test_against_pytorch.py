"""Each layer that PyTorch has, from the same weights: outputs, gradients and statistics."""

import numpy as np
import pytest
import torch
from torch import nn as tnn

import lumigrad as lg
from lumigrad import nn, ops
from tests.inputs import normal
from tests.layers.peers import Case, assert_matches, last_name, recurrent_name, weight_normed


def recurrent(ours, kind, pick, **options):
    theirs = kind(3, 4, batch_first=True, **options)
    return Case(ours, theirs, [(2, 5, 3)], lambda m, x: pick(*m(x)), recurrent_name)


def one_step(cell, take=lambda result: result[0]):
    return nn.Chain(cell=cell, take=take)


def attention(shapes, run, torch_options=None, **options):
    theirs = tnn.MultiheadAttention(6, 2, batch_first=True, **torch_options or {})
    return Case(nn.MultiHeadAttention(6, 2, **options), theirs, shapes, run)


def masked(mask):
    def run(module, x):
        given = torch.tensor(~mask) if mask.dtype == bool else torch.tensor(mask, dtype=x.dtype)
        given = given.repeat_interleave(2, 0) if mask.ndim == 3 else given
        return module(x, x, x, attn_mask=given)[0]

    ours = nn.Chain(lambda x: (x, x, x, mask), nn.MultiHeadAttention(6, 2))
    theirs = tnn.MultiheadAttention(6, 2, batch_first=True)
    return Case(ours, theirs, [(2, 4, 6)], run, lambda path: path.removeprefix("layer_1."))


torch.manual_seed(0)
TOKENS = np.array([[0, 4, 2], [2, 2, 1]])
CAUSAL = np.tri(4, dtype=bool)
CONVOLUTION = dict(stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2)
TRACKING = dict(affine=True, track_running_stats=True)
IMAGES = [(2, 4, 6, 5)]

CASES = {
    "dense": Case(nn.Dense(3, 4), tnn.Linear(3, 4), [(5, 3)]),
    "dense on sequences": Case(nn.Dense(3, 4, bias=False), tnn.Linear(3, 4, False), [(2, 5, 3)]),
    "dense on one row": Case(nn.Dense(3, 4), tnn.Linear(3, 4), [(3,)]),
    "bilinear": Case(nn.Bilinear(3, 2, 4), tnn.Bilinear(3, 2, 4), [(5, 2, 3), (5, 2, 2)]),
    "embedding": Case(
        nn.Chain(lambda x: TOKENS, nn.Embedding(5, 3, padding_index=-4)),
        tnn.Embedding(5, 3, padding_idx=-4),
        [(1,)],
        lambda module, x: module(torch.tensor(TOKENS)) + 0 * x,
        last_name,
    ),
    "conv 1d": Case(nn.Conv(2, 3, (3,), padding="same"), tnn.Conv1d(2, 3, 3, 1, 1), [(2, 2, 6)]),
    "conv 2d": Case(
        nn.Conv(4, 6, (3, 2), **CONVOLUTION), tnn.Conv2d(4, 6, (3, 2), **CONVOLUTION), IMAGES
    ),
    "conv 3d": Case(
        nn.Conv(1, 2, (2, 1, 2), bias=False),
        tnn.Conv3d(1, 2, (2, 1, 2), bias=False),
        [(2, 1, 3, 3, 3)],
    ),
    "conv transpose": Case(
        nn.ConvTranspose(4, 6, (3, 2), output_padding=(1, 0), **CONVOLUTION),
        tnn.ConvTranspose2d(4, 6, (3, 2), output_padding=(1, 0), **CONVOLUTION),
        IMAGES,
    ),
    "max pool": Case(
        nn.MaxPool((3, 2), stride=2, padding=1, dilation=(1, 2), ceil_mode=True),
        tnn.MaxPool2d((3, 2), 2, 1, (1, 2), ceil_mode=True),
        IMAGES,
    ),
    "mean pool": Case(
        nn.MeanPool(3, stride=2, padding=1, ceil_mode=True, count_include_pad=False),
        tnn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
        IMAGES,
    ),
    "lp pool": Case(nn.LPPool(2, 2, stride=1), tnn.LPPool2d(2, 2, 1), IMAGES),
    "global max pool": Case(nn.GlobalMaxPool(), tnn.AdaptiveMaxPool2d(1), IMAGES),
    "global mean pool": Case(
        nn.GlobalMeanPool(keepdims=False),
        tnn.Sequential(tnn.AdaptiveAvgPool2d(1), tnn.Flatten()),
        IMAGES,
    ),
    "global lp pool": Case(nn.GlobalLPPool(2), tnn.LPPool2d(2, (6, 5)), IMAGES),
    "adaptive max pool": Case(nn.AdaptiveMaxPool((4, 2)), tnn.AdaptiveMaxPool2d((4, 2)), IMAGES),
    "adaptive mean pool": Case(nn.AdaptiveMeanPool(3), tnn.AdaptiveAvgPool2d(3), IMAGES),
    "adaptive lp pool": Case(nn.AdaptiveLPPool(2, (3, 1)), tnn.LPPool2d(2, (2, 5)), IMAGES),
    "upsample": Case(nn.Upsample(2), tnn.Upsample(scale_factor=2), IMAGES),
    "upsample linear": Case(
        nn.Upsample(size=(7, 9), mode="linear", align_corners=True),
        tnn.Upsample((7, 9), mode="bilinear", align_corners=True),
        IMAGES,
    ),
    "pixel shuffle": Case(nn.PixelShuffle(2), tnn.PixelShuffle(2), IMAGES),
    "reshape": Case(nn.Reshape((-1, 3)), tnn.Unflatten(1, (-1, 3)), [(2, 6)]),
    "batch norm": Case(nn.BatchNorm(3), tnn.BatchNorm1d(3), [(5, 3)]),
    "batch norm 2d": Case(
        nn.BatchNorm(4, momentum=0.3, eps=0.1, affine=False),
        tnn.BatchNorm2d(4, 0.1, 0.3, affine=False),
        IMAGES,
    ),
    "batch norm in test mode": Case(nn.BatchNorm(4), tnn.BatchNorm2d(4), IMAGES, training=False),
    "batch norm untracked": Case(
        nn.BatchNorm(3, track_running_stats=False),
        tnn.BatchNorm1d(3, track_running_stats=False),
        [(5, 3)],
        training=False,
    ),
    "instance norm": Case(nn.InstanceNorm(4), tnn.InstanceNorm2d(4), IMAGES),
    "instance norm tracked": Case(
        nn.InstanceNorm(4, **TRACKING), tnn.InstanceNorm2d(4, **TRACKING), IMAGES
    ),
    "instance norm in test mode": Case(
        nn.InstanceNorm(4, **TRACKING), tnn.InstanceNorm2d(4, **TRACKING), IMAGES, training=False
    ),
    "group norm": Case(nn.GroupNorm(4, 2, eps=0.1), tnn.GroupNorm(2, 4, 0.1), IMAGES),
    "layer norm": Case(nn.LayerNorm((6, 5)), tnn.LayerNorm((6, 5)), IMAGES),
    "layer norm unbiased": Case(nn.LayerNorm(5, bias=False), tnn.LayerNorm(5, bias=False), IMAGES),
    "rms norm": Case(nn.RMSNorm(5), tnn.RMSNorm(5), IMAGES),
    "weight norm": weight_normed(nn.Conv(4, 3, (2, 2)), tnn.Conv2d(4, 3, 2), IMAGES[0], 0),
    "weight norm whole": weight_normed(nn.Dense(3, 4), tnn.Linear(3, 4), (5, 3), None),
    "rnn cell": Case(one_step(nn.RNNCell(3, 4)), tnn.RNNCell(3, 4), [(2, 3)], rename=last_name),
    "gru cell": Case(
        one_step(nn.GRUCell(3, 4)), tnn.GRUCell(3, 4), [(2, 3), (2, 4)], rename=last_name
    ),
    "lstm cell": Case(
        nn.Chain(
            lambda given: (given[0], given[1:]),
            one_step(nn.LSTMCell(3, 4), lambda result: np.stack(result[1])),
        ),
        tnn.LSTMCell(3, 4),
        [(2, 3), (2, 4), (2, 4)],
        lambda module, x, *carry: torch.stack(module(x, carry)),
        last_name,
    ),
    "lstm": recurrent(nn.Recurrence(nn.LSTMCell(3, 4)), tnn.LSTM, lambda ys, _: ys[:, -1]),
    "gru": recurrent(nn.Recurrence(nn.GRUCell(3, 4), True), tnn.GRU, lambda ys, _: ys),
    "relu rnn": recurrent(
        nn.Recurrence(nn.RNNCell(3, 4, ops.relu, bias=False), True),
        tnn.RNN,
        lambda ys, _: ys,
        nonlinearity="relu",
        bias=False,
    ),
    "bidirectional": recurrent(
        nn.Bidirectional(nn.LSTMCell(3, 4)), tnn.LSTM, lambda ys, _: ys, bidirectional=True
    ),
    "bidirectional ends": recurrent(
        nn.Bidirectional(nn.GRUCell(3, 4), return_sequence=False, merge=np.subtract),
        tnn.GRU,
        lambda _, last: last[0] - last[1],
        bidirectional=True,
    ),
    "self attention": attention([(2, 4, 6)], lambda m, x: m(x, x, x)[0]),
    "causal attention": attention(
        [(2, 4, 6)],
        lambda m, x: m(x, x, x, attn_mask=torch.tensor(~CAUSAL))[0],
        dict(bias=False),
        bias=False,
        causal=True,
    ),
    "attention to a memory": attention([(4, 6), (3, 6)], lambda m, q, k: m(q, k, k)[0]),
    "attention with other sizes": attention(
        [(2, 4, 6), (2, 3, 5), (2, 3, 2)],
        lambda m, *inputs: m(*inputs)[0],
        dict(kdim=5, vdim=2),
        key_size=5,
        value_size=2,
    ),
    "attention with a mask a sample": masked(np.stack([CAUSAL, CAUSAL.T])),
    "attention with a bias": masked(normal(4, 4)),
    "a small convolutional network": Case(
        nn.Chain(
            nn.Conv(4, 3, (3, 2), bias=False),
            nn.BatchNorm(3),
            ops.relu,
            nn.MaxPool((2, 2)),
            nn.Flatten(),
            nn.Dense(12, 2, np.tanh),
        ),
        tnn.Sequential(
            tnn.Conv2d(4, 3, (3, 2), bias=False),
            tnn.BatchNorm2d(3),
            tnn.ReLU(),
            tnn.MaxPool2d(2),
            tnn.Flatten(),
            tnn.Linear(12, 2),
            tnn.Tanh(),
        ),
        IMAGES,
    ),
}


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", CASES)
def test_it_matches_pytorch(name, dtype, compiled):
    assert_matches(CASES[name], dtype, compiled)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (nn.Dense(50, 400), tnn.Linear(50, 400)),
        (nn.Bilinear(10, 5, 400), tnn.Bilinear(10, 5, 400)),
        (nn.Conv(8, 400, (3, 2), groups=2), tnn.Conv2d(8, 400, (3, 2), groups=2)),
        (nn.ConvTranspose(8, 400, (3,), groups=2), tnn.ConvTranspose1d(8, 400, 3, groups=2)),
        (nn.Embedding(50, 40), tnn.Embedding(50, 40)),
        (nn.LSTMCell(10, 100), tnn.LSTMCell(10, 100)),
        (nn.BatchNorm(4), tnn.BatchNorm1d(4)),
        (nn.MultiHeadAttention(40, 2), tnn.MultiheadAttention(40, 2)),
        (nn.MultiHeadAttention(40, 2, key_size=20), tnn.MultiheadAttention(40, 2, kdim=20)),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_parameters_start_like_pytorchs(ours, theirs):
    params, _ = lg.setup(ours, rng=0)
    expected = {name: weight.detach().numpy() for name, weight in theirs.named_parameters()}
    assert [path for path, _ in params.axes.spans()] == list(expected)
    for name, weight in expected.items():
        assert params[name].shape == weight.shape
        sizes = [np.sqrt(np.mean(values**2)) for values in (params[name], weight)]
        assert sizes[0] == pytest.approx(sizes[1], rel=0.2)
