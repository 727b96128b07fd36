"""What the models are made of."""

import itertools
import math
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import NamedTuple

import numpy as np


class Library(NamedTuple):
    """The operations that libraries spell differently. Weights have PyTorch's shapes."""

    xp: ModuleType  # numpy, jax.numpy or torch
    relu: Callable
    gelu: Callable
    linear: Callable  # (x, weight, bias)
    layer_norm: Callable  # (x, gain, shift), over the last axis
    attention: Callable  # (query, key, value), each (N, heads, T, features); causal
    conv: Callable  # (x, weight, bias, dilation), padded so as to keep the size
    halve: Callable  # max-pooling of an image
    double: Callable  # nearest upsampling of an image
    spectral: Callable  # (x, real, imaginary), as nn.SpectralConv
    gru: Callable  # (x, *weights), giving every step's output
    take: Callable  # (rows, index)
    segment_sum: Callable  # (rows, index, count)
    scan: Callable
    solve_lower: Callable
    sort: Callable
    channel_axis: int = 1


class Model(NamedTuple):
    """`loss(library, weights, *data)` takes the weights as an iterator, in their order."""

    loss: Callable
    weights: list[np.ndarray]
    data: tuple[np.ndarray, ...]
    convolves: bool = False  # if so, a library may put the channels of weights and data last


def layer(rng: np.random.Generator, *shape: int) -> list[np.ndarray]:
    """A weight, whose outputs come first, and its bias."""
    bound = math.sqrt(3 / math.prod(shape[1:]))
    return [rng.uniform(-bound, bound, shape), rng.uniform(-0.1, 0.1, shape[0])]


def dense_layers(rng: np.random.Generator, *widths: int) -> list[np.ndarray]:
    return [array for a, b in itertools.pairwise(widths) for array in layer(rng, b, a)]


def dense(library: Library, weights: Iterator, x, *activations: Callable):
    """Dense layers, with these activations between them."""
    for activation in activations:
        x = activation(library.linear(x, next(weights), next(weights)))
    return library.linear(x, next(weights), next(weights))


def mse(prediction, target):
    return ((prediction - target) ** 2).mean()


def spectral_by_fft(xp: ModuleType, x, real, imaginary):
    """A spectral convolution in one or two dimensions, as it is usually written."""
    grid, axes, last = tuple(x.shape[2:]), tuple(range(2, x.ndim)), real.shape[-1]
    kept, count = xp.fft.rfftn(x, grid, axes)[..., :last], real.shape[2] // 2
    if len(axes) == 2:
        gap = xp.zeros_like(kept[:, :, count:-count])
        kept = xp.concatenate([kept[:, :, :count], kept[:, :, -count:]], 2)
    mixed = xp.einsum("ni...,oi...->no...", kept, real + 1j * imaginary)
    if len(axes) == 2:
        mixed = xp.concatenate([mixed[:, :, :count], gap, mixed[:, :, count:]], 2)
    return xp.fft.irfftn(mixed, grid, axes)
