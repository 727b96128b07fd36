"""SpectralConv against the same layer written with PyTorch's Fourier transforms."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import lumigrad as lg
from lumigrad import nn
from tests.inputs import normal


def in_pytorch(x, weight, modes):
    axes = tuple(range(2, x.ndim))
    spectrum = torch.fft.rfftn(x, dim=axes)
    kept = (..., *np.ix_(*[np.r_[:m, -m:0] for m in modes[:-1]], np.arange(modes[-1])))
    result = spectrum.new_zeros(len(x), len(weight), *spectrum.shape[2:])
    result[kept] = torch.einsum("ni...,oi...->no...", spectrum[kept], weight)
    return torch.fft.irfftn(result, x.shape[2:], axes)


@pytest.mark.parametrize(
    ("modes", "grid"),
    [((3,), (16,)), ((5,), (8,)), ((4,), (7,)), ((2, 3), (4, 9)), ((1, 2, 3), (5, 6, 4))],
)
def test_values_and_gradients(modes, grid):
    layer = nn.SpectralConv(2, 3, modes)
    params, state = lg.setup(layer, dtype=np.float64)
    x = normal(4, 2, *grid).astype(np.float64)
    tensors = [torch.tensor(a, requires_grad=True) for a in (x, *params.to_dict().values())]
    expected = in_pytorch(tensors[0], torch.complex(*tensors[1:]), modes)
    expected.sin().sum().backward()
    assert_allclose(layer(x, params, state)[0], expected.detach(), atol=1e-12)
    gradient = lg.grad(lambda x, params: np.sin(layer(x, params, state)[0]).sum(), (0, 1))
    for run in (gradient, lg.jit(gradient, strict=True)):
        by_x, by_params = run(x, params)
        for ours, theirs in zip((by_x, *by_params.to_dict().values()), tensors, strict=True):
            assert_allclose(ours, theirs.grad, atol=1e-11)


def test_one_set_of_parameters_serves_every_resolution():
    layer = nn.SpectralConv(1, 2, 4, np.tanh)
    params, state = lg.setup(layer)
    fine = np.cos(2 * np.pi * np.arange(48) / 48 + 1)[None, None] ** 3
    coarse, _ = layer(fine[..., ::3], params, state)
    assert coarse.dtype == np.float32
    assert_allclose(coarse, layer(fine, params, state)[0][..., ::3], atol=1e-6)


def test_errors():
    layer = nn.SpectralConv(2, 3, (4, 4))
    params, state = lg.setup(layer)
    with pytest.raises(ValueError, match=r"\(N, 2, H, W\)"):
        layer(np.ones((1, 8, 8, 2)), params, state)
    with pytest.raises(ValueError, match=r"at least \(8, 6\)"):
        layer(np.ones((1, 2, 7, 8)), params, state)
    with pytest.raises(TypeError, match="1 to 3"):
        nn.SpectralConv(2, 3, (4, 4, 4, 4))
