"""What built-in layers share: checking and casting inputs, initial weights, and activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from .._core import Shape
from .._core.errors import ArgumentTypeError, ShapeError
from .._core.typing import Array, Operand, Tree
from .._numpy_api import TracedArray, unwrap, wrap_array
from .._numpy_api.foreign import as_data
from ..init import Initializer, uniform

Activation: TypeAlias = Callable[[Array], Operand] | None


def initialize(
    initializer: Initializer | None, rng: np.random.Generator, shape: Shape, fan_in: int = 1
) -> Array:
    """What `initializer` gives, or without one, PyTorch's uniform within 1 / sqrt(fan_in)."""
    if initializer is None:
        bound = 1 / math.sqrt(fan_in) if fan_in else 0.0
        return uniform(rng, shape, low=-bound, high=bound)
    values = np.array(initializer(rng, shape))
    if values.shape != shape:
        raise ShapeError(f"the initialiser was asked for shape {shape}, and gave {values.shape}.")
    return values


def as_array(x: Operand, dtype: np.dtype | None = None) -> Operand:
    """An input as a plain or traced array, cast to `dtype` if one is given."""
    if type(x) not in (np.ndarray, TracedArray) or x.dtype.kind not in "biuf":
        x = wrap_array(unwrap(as_data(x), "the input"))
        if x.dtype.kind == "c":
            raise ArgumentTypeError(f"expected a real input, got {x.dtype}.")
    return x if dtype is None or x.dtype == dtype else x.astype(dtype)


def as_features(x: Operand, size: int, dtype: np.dtype) -> Operand:
    """An input whose last axis has `size` features, cast to `dtype`."""
    x = as_array(x, dtype)
    if x.shape[-1:] != (size,):
        fix = "x[:, None] makes a column" if size == 1 and x.ndim == 1 else "the batch comes first"
        raise ShapeError(
            f"expected an input of shape (..., {size}), got {x.shape}. "
            f"Match the layer's size to the last axis; {fix}."
        )
    return x


def check_spatial(x: Array, channels: int, rank: int) -> None:
    """Raise unless `x` has the shape (N, channels, *spatial), with `rank` spatial axes."""
    if len(x.shape) != 2 + rank or x.shape[1] != channels:
        axes = ", ".join(["D", "H", "W"][-rank:])
        raise ShapeError(
            f"expected an input of shape (N, {channels}, {axes}), got {x.shape}. "
            "The batch comes first, and then the channels."
        )


def unpack_tuple(x: Tree, counts: tuple[int, ...], form: str) -> tuple[Tree, ...]:
    """The parts of an input that must be a tuple of one of the given lengths."""
    if isinstance(x, tuple | list) and len(x) in counts:
        return tuple(x)
    came = f"{len(x)} items" if isinstance(x, tuple | list) else type(x).__name__
    raise ArgumentTypeError(f"expected the input as a tuple {form}, got {came}.")


def activate(activation: Activation, y: Array) -> Array:
    return y if activation is None else activation(y)
