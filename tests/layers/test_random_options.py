"""The layers against PyTorch's, over seeded random shapes and options."""

import numpy as np
import pytest
import torch
from torch import nn as tnn

from lumigrad import nn, ops
from tests.layers.peers import Case, assert_matches, last_name, recurrent_name, weight_normed

SEEDS = range(4)


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def size(self, low=1, high=5):
        return int(self.rng.integers(low, high + 1))

    def sizes(self, count, low=1, high=5):
        return tuple(self.size(low, high) for _ in range(count))

    def flag(self):
        return bool(self.rng.integers(2))

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def width(self):
        """Below, at and just past a vector's length."""
        return self.pick(1, 2, 3, 7, 8, 17)

    def image(self, channels, least):
        return (self.size(1, 3), channels, *(size + self.size(0, 3) for size in least))


def of_rank(name, rank):
    return getattr(tnn, f"{name}{rank}d")


def dense(draw):
    inputs, outputs, bias = draw.width(), draw.width(), draw.flag()
    shape = (*draw.sizes(draw.size(0, 2)), inputs)
    return Case(nn.Dense(inputs, outputs, bias=bias), tnn.Linear(inputs, outputs, bias), [shape])


def bilinear(draw):
    sizes, bias, rows = draw.sizes(3), draw.flag(), draw.sizes(draw.size(1, 2))
    shapes = [(*rows, size) for size in sizes[:2]]
    return Case(nn.Bilinear(*sizes, bias=bias), tnn.Bilinear(*sizes, bias), shapes)


def embedding(draw):
    count, size = draw.size(), draw.width()
    padding = draw.pick(None, draw.size(-count, count - 1))
    tokens = draw.rng.integers(count, size=draw.sizes(draw.size(1, 3)))
    ours = nn.Chain(lambda x: tokens, nn.Embedding(count, size, padding_index=padding))
    theirs = tnn.Embedding(count, size, padding)
    return Case(ours, theirs, [(1,)], lambda m, x: m(torch.tensor(tokens)) + 0 * x, last_name)


def convolution(draw, transposed=False):
    rank, groups = draw.size(1, 3), draw.size(1, 3)
    inputs, outputs = (groups * size for size in draw.sizes(2, 1, 3))
    kernel, stride, dilation = (
        draw.sizes(rank, 1, 3),
        draw.sizes(rank, 1, 3),
        draw.sizes(rank, 1, 2),
    )
    spans = [d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True)]
    options = dict(stride=stride, dilation=dilation, groups=groups, bias=draw.flag())
    if transposed:
        options["padding"] = tuple(draw.size(0, (span - 1) // 2) for span in spans)
        options["output_padding"] = tuple(draw.size(0, step - 1) for step in stride)
    else:
        options["padding"] = draw.sizes(rank, 0, 2)
    name = "ConvTranspose" if transposed else "Conv"
    ours = getattr(nn, name)(inputs, outputs, kernel, **options)
    theirs = of_rank(name, rank)(inputs, outputs, kernel, **options)
    return Case(ours, theirs, [draw.image(inputs, [1] * rank if transposed else spans)])


def transposed_convolution(draw):
    return convolution(draw, transposed=True)


def pool(draw, ours, theirs, **options):
    rank = draw.size(1, 3)
    window = draw.sizes(rank, 1, 3)
    options["stride"] = draw.pick(None, draw.sizes(rank, 1, 3))
    options["padding"] = tuple(draw.size(0, size // 2) for size in window)
    options["ceil_mode"] = draw.flag()
    shape = draw.image(draw.size(), [2 * size for size in window])
    return Case(ours(window, **options), of_rank(theirs, rank)(window, **options), [shape])


def max_pool(draw):
    return pool(draw, nn.MaxPool, "MaxPool", dilation=draw.size(1, 2))


def mean_pool(draw):
    return pool(draw, nn.MeanPool, "AvgPool", count_include_pad=draw.flag())


def lp_pool(draw):
    rank, p = draw.size(1, 3), draw.pick(2, 4)
    window, stride = draw.size(1, 3), draw.pick(None, draw.size(1, 3))
    theirs = of_rank("LPPool", rank)(p, window, stride)
    return Case(nn.LPPool(p, window, stride=stride), theirs, [draw.image(2, [window] * rank)])


def adaptive_pool(draw):
    rank = draw.size(1, 3)
    size = draw.sizes(rank, 1, 4)
    ours, name = draw.pick((nn.AdaptiveMaxPool, "Max"), (nn.AdaptiveMeanPool, "Avg"))
    theirs = of_rank(f"Adaptive{name}Pool", rank)(size)
    return Case(ours(size), theirs, [draw.image(draw.size(), draw.sizes(rank))])


def upsample(draw):
    rank = draw.size(1, 3)
    mode = draw.pick("nearest", ("linear", "bilinear", "trilinear")[rank - 1])
    options = dict(mode=mode) | ({} if mode == "nearest" else dict(align_corners=draw.flag()))
    scale, size = draw.pick((draw.pick(1.5, 2, 3), None), (None, draw.sizes(rank, 1, 7)))
    ours, theirs = nn.Upsample(scale, size=size, **options), tnn.Upsample(size, scale, **options)
    return Case(ours, theirs, [draw.image(2, [1] * rank)])


def pixel_shuffle(draw):
    factor = draw.size(1, 3)
    shape = draw.image(factor**2 * draw.size(1, 2), (1, 1))
    return Case(nn.PixelShuffle(factor), tnn.PixelShuffle(factor), [shape])


def tracking_norm(draw, name, rank):
    channels = draw.width()
    options = dict(eps=draw.pick(1e-5, 0.1), momentum=draw.pick(0.1, 0.7, 1.0))
    options |= dict(affine=draw.flag(), track_running_stats=draw.flag())
    ours = getattr(nn, name)(channels, **options)
    theirs = of_rank(name, max(rank, 1))(channels, **options)
    shape = draw.image(channels, [4] * rank) if rank else (draw.size(5, 19), channels)
    return Case(ours, theirs, [shape], training=draw.size(0, 2) > 0)


def batch_norm(draw):
    return tracking_norm(draw, "BatchNorm", draw.size(0, 3))


def instance_norm(draw):
    return tracking_norm(draw, "InstanceNorm", draw.size(1, 3))


def group_norm(draw):
    groups, options = draw.size(1, 3), dict(eps=draw.pick(1e-5, 0.1), affine=draw.flag())
    channels = groups * draw.size(1, 3)
    ours = nn.GroupNorm(*draw.pick((channels, groups), (groups, channels)), **options)
    shape = draw.image(channels, [4] * draw.size(1, 2))
    return Case(ours, tnn.GroupNorm(groups, channels, **options), [shape])


def last_axes_norm(draw):
    shape, affine, eps = draw.sizes(draw.size(1, 2), 4, 9), draw.flag(), draw.pick(1e-5, 0.1)
    name, options = draw.pick(("LayerNorm", dict(bias=draw.flag())), ("RMSNorm", {}))
    ours = getattr(nn, name)(shape, eps=eps, affine=affine, **options)
    theirs = getattr(tnn, name)(shape, eps, affine, **options)
    return Case(ours, theirs, [(*draw.sizes(draw.size(0, 2)), *shape)])


def weight_norm(draw):
    case = convolution(draw)
    return weight_normed(case.ours, case.theirs, case.shapes[0], draw.pick(0, 1, None))


def recurrence(draw):
    inputs, hidden, bias = draw.size(), draw.width(), draw.flag()
    name, ours, theirs = draw.pick(
        ("LSTM", {}, {}),
        ("GRU", {}, {}),
        ("RNN", {}, {}),
        ("RNN", dict(activation=ops.relu), dict(nonlinearity="relu")),
    )
    cell = getattr(nn, f"{name}Cell")(inputs, hidden, bias=bias, **ours)
    both, whole = draw.flag(), draw.flag()
    module = getattr(tnn, name)(
        inputs, hidden, bias=bias, batch_first=True, bidirectional=both, **theirs
    )

    def run(module, x):
        outputs, last = module(x)
        return outputs if whole else torch.cat(list(last[0] if name == "LSTM" else last), -1)

    layer = (nn.Bidirectional if both else nn.Recurrence)(cell, return_sequence=whole)
    return Case(layer, module, [(*draw.sizes(2), inputs)], run, recurrent_name)


def attention(draw):
    heads, rows, bias, causal = draw.size(1, 3), draw.size(1, 3), draw.flag(), draw.flag()
    size, (queries, keys) = heads * draw.size(1, 4), draw.sizes(2)
    key_size, value_size = draw.pick((size, size), draw.sizes(2))
    ours = nn.MultiHeadAttention(
        size, heads, bias=bias, causal=causal, key_size=key_size, value_size=value_size
    )
    theirs = tnn.MultiheadAttention(
        size, heads, bias=bias, kdim=key_size, vdim=value_size, batch_first=True
    )
    hidden = torch.tensor(~np.tri(queries, keys, dtype=bool)) if causal else None
    shapes = [(rows, queries, size), (rows, keys, key_size), (rows, keys, value_size)]
    return Case(ours, theirs, shapes, lambda module, *inputs: module(*inputs, attn_mask=hidden)[0])


FAMILIES = [
    *(dense, bilinear, embedding, convolution, transposed_convolution, weight_norm),
    *(max_pool, mean_pool, lp_pool, adaptive_pool, upsample, pixel_shuffle),
    *(batch_norm, instance_norm, group_norm, last_axes_norm, recurrence, attention),
]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_it_matches_pytorch(family, seed):
    case = family(Draw([seed, *family.__name__.encode()]))
    for compiled in (False, True):
        assert_matches(case, (np.float32, np.float64)[seed % 2], compiled)
