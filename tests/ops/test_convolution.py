import itertools
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import lumigrad as lg
from lumigrad import ops
from tests.ops.helpers import (
    Case,
    both_backends,
    both_dtypes,
    compare,
    draw,
    replayed,
    summed_gradient,
    torch_padded,
)


def torch_conv(x, w, bias=None, *, padding, flip, **options):
    rank = x.ndim - 2
    w = w.flip(tuple(range(2, 2 + rank))) if flip else w
    return getattr(F, f"conv{rank}d")(torch_padded(x, padding), w, bias, **options)


def random_convolution(seed, depthwise=False):
    rng = np.random.default_rng(seed)
    rank = seed % 3 + 1
    batch, groups, inputs, outputs = draw(rng, 1, 3, 4)
    inputs = 1 if depthwise else inputs
    kernel, stride, dilation = draw(rng, 1, 3, rank), draw(rng, 1, 3, rank), draw(rng, 1, 2, rank)
    lengths = (np.array(kernel) - 1) * dilation + draw(rng, 1, 24 // rank**2, rank)
    padding = tuple(draw(rng, 0, 2, 2) for _ in range(rank))
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    shapes = (
        (batch, groups * inputs, *lengths),
        (groups * outputs, inputs, *kernel),
        groups * outputs,
    )
    return [rng.normal(size=shape) for shape in shapes], options | {"flip": seed % 2 == 1}


@both_dtypes
def test_conv_matches_pytorch(dtype):
    cases = [
        Case(partial(ops.conv, **options), partial(torch_conv, **options), arrays, options)
        for arrays, options in map(random_convolution, range(30))
    ]
    compare(cases, dtype, compiled=6)


@both_dtypes
def test_depthwise_conv_matches_pytorch(dtype):
    cases = []
    for seed in range(9):
        arrays, options = random_convolution(seed, depthwise=True)
        theirs = partial(torch_conv, **options)
        del options["groups"]
        cases.append(Case(partial(ops.depthwise_conv, **options), theirs, arrays, options))
    compare(cases, dtype, compiled=3)


@both_dtypes
def test_conv_transpose_matches_pytorch(dtype):
    def case(seed):
        rng = np.random.default_rng(seed)
        rank = seed % 3 + 1
        batch, groups, inputs, outputs = draw(rng, 1, 3, 4)
        kernel, stride, dilation = (draw(rng, 1, 3, rank) for _ in range(3))
        options = {"stride": stride, "dilation": dilation, "groups": groups}
        options["padding"] = draw(rng, 0, 1, rank)
        options["output_padding"] = tuple(rng.integers(np.maximum(stride, dilation)).tolist())
        x = rng.normal(size=(batch, groups * inputs, *draw(rng, 3, 5, rank)))
        arrays = (
            x,
            rng.normal(size=(x.shape[1], outputs, *kernel)),
            rng.normal(size=groups * outputs),
        )
        theirs = partial(getattr(F, f"conv_transpose{rank}d"), **options)
        return Case(partial(ops.conv_transpose, **options), theirs, arrays, options)

    compare(map(case, range(24)), dtype, compiled=3)


@both_dtypes
def test_gradient_kernels_match_pytorch(dtype):
    def cases(seed):
        (x, w, _), options = random_convolution(seed)
        dy = np.random.default_rng(seed).normal(size=ops.conv(x, w, **options).shape)

        def theirs(position, other, dy):
            unknown = torch.zeros((x, w)[position].shape, dtype=dy.dtype, requires_grad=True)
            y = torch_conv(*((other, unknown) if position else (unknown, other)), **options)
            return torch.autograd.grad(y, unknown, dy, create_graph=True)[0]

        by_weight = partial(ops.conv_grad_weight, weight_shape=w.shape, **options)
        by_input = partial(ops.conv_grad_input, input_shape=x.shape, **options)
        yield Case(lambda w, dy: by_input(dy, w), partial(theirs, 0), [w, dy], options)
        yield Case(by_weight, partial(theirs, 1), [x, dy], options)

    compare(itertools.chain(*map(cases, range(40, 49))), dtype)


@both_dtypes
def test_unfold_and_fold_match_pytorch(dtype):
    def cases(seed):
        rng = np.random.default_rng(seed)
        window, x = draw(rng, 1, 3, 2), rng.normal(size=(2, 3, *draw(rng, 5, 8, 2)))
        options = {name: draw(rng, 1, 2, 2) for name in ("stride", "padding", "dilation")}
        columns = rng.normal(size=ops.unfold(x, window, **options).shape)
        ours, theirs = {"window": window, **options}, {"kernel_size": window, **options}
        yield Case(partial(ops.unfold, **ours), partial(F.unfold, **theirs), [x])
        ours["size"] = theirs["output_size"] = x.shape[2:]
        yield Case(partial(ops.fold, **ours), partial(F.fold, **theirs), [columns])

    compare(itertools.chain(*map(cases, range(5))), dtype, compiled=2)


@pytest.mark.parametrize(
    ("length", "kernel", "stride", "dilation", "pair"),
    [(5, 2, 1, 1, (0, 1)), (6, 3, 2, 1, (0, 1)), (7, 3, 2, 2, (2, 2)), (6, 1, 3, 1, (0, 0))],
)
def test_same_padding_puts_the_extra_last(length, kernel, stride, dilation, pair):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(2, 1, length)), rng.normal(size=(1, 1, kernel))
    options = {"stride": stride, "dilation": dilation}
    y = ops.conv(x, w, padding="same", **options)
    assert y.shape[2] == -(-length // stride)
    padded = np.pad(x, [(0, 0), (0, 0), pair])
    np.testing.assert_allclose(y, ops.conv(padded, w, padding="valid", **options))
    back = ops.conv_transpose(y, w, padding="same", **options)
    shape = (2, 1, y.shape[2] * stride)
    np.testing.assert_allclose(back, ops.conv_grad_input(y, w, shape, padding="same", **options))


@pytest.mark.parametrize("in_axes", [(0, None), (None, 0), (0, 0)])
def test_each_convolution_batches_like_a_loop(in_axes):
    rng = np.random.default_rng(0)
    options = {"stride": 2, "padding": ((1, 0), 1), "groups": 2}
    x, w, y = (3, 4, 5, 4), (6, 2, 2, 3), (3, 6, 3, 2)
    for function, shapes in [
        (partial(ops.conv, **options), (x, w)),
        (partial(ops.conv_grad_input, input_shape=x, **options), (y, w)),
        (partial(ops.conv_grad_weight, weight_shape=w, **options), (x, y)),
    ]:
        stacks = [rng.normal(size=(5, *shape)) for shape in shapes]
        given = [s if axis == 0 else s[0] for s, axis in zip(stacks, in_axes, strict=True)]
        rows = [np.broadcast_to(g, s.shape) for g, s in zip(given, stacks, strict=True)]
        expected = list(map(function, *rows))
        np.testing.assert_allclose(lg.vmap(function, in_axes)(*given), expected, atol=1e-12)


def test_higher_derivatives_in_both_modes():
    arrays, options = random_convolution(1)
    lg.testing.check_grads(lambda *arrays: np.tanh(ops.conv(*arrays, **options) / 4), arrays)


@both_backends
def test_layouts_and_empty_batches(run):
    (x, w, _), options = random_convolution(4)
    function = run(summed_gradient(lambda x, w: ops.conv(x, w, **options) ** 2, 1))
    odd = np.asfortranarray(x)[:, :, ::-1], np.broadcast_to(w[:1], w.shape)
    expected = function(*map(np.ascontiguousarray, odd))
    np.testing.assert_allclose(function(*odd), expected, rtol=1e-12)
    np.testing.assert_array_equal(replayed(function, x[:0], w), np.zeros_like(w))


@both_backends
@pytest.mark.parametrize("groups", [1, 2])
def test_alpha_and_beta(run, groups):
    dy, w = np.arange(6.0 * groups).reshape(1, groups, 2, 3), np.ones((groups, 1, 1, 1))

    @run
    def accumulate(out, alpha, beta):
        ops.conv_grad_input(dy, w, dy.shape, groups=groups, out=out, alpha=alpha, beta=beta)

    for beta in (-2.0, -1.0, 0.0, 0.5, 1.0, 2.0):
        out = np.full(dy.shape, 7.0 if beta else np.nan)
        accumulate(out, 3.0, beta)
        np.testing.assert_array_equal(out, 3 * dy + 7 * beta)
    assert getattr(accumulate, "recordings", 1) == 1


@both_backends
def test_grouped_strided_gradients(run):
    x = np.array([[1.0, 2, 3], [4, 5, 6]]) * np.array([1, 10])[:, None, None]
    w = np.array([2.0, 3]).reshape(2, 1, 1)
    gradient = summed_gradient(partial(ops.conv, groups=2, stride=2), (0, 1))
    by_input, by_weight = replayed(run(gradient), x, w)
    assert by_weight.ravel().tolist() == [44, 110]
    assert by_input.tolist() == [[[2, 0, 2], [3, 0, 3]]] * 2
