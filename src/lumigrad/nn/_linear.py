"""Layers that are linear in their input."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .._core.errors import ShapeError
from ..init import Initializer, ones, zeros
from ._inputs import (
    Activation,
    activate,
    as_array,
    check_functions,
    check_shape,
    check_sizes,
    draw,
    entry,
    features,
    several,
)
from ._layer import Layer
from ._stepwise import stepwise


@dataclass(frozen=True)
class Dense(Layer):
    """`activation(x @ weight.T + bias)` over the last axis."""

    in_features: int
    out_features: int
    activation: Activation = None
    _: KW_ONLY
    bias: bool = True
    init_weight: Initializer | None = None
    init_bias: Initializer | None = None

    def __post_init__(self) -> None:
        check_sizes(self, "in_features", "out_features", least=0)
        check_functions(self, "activation", "init_weight", "init_bias")

    def init_params(self, rng: np.random.Generator) -> dict[str, Any]:
        fan_in = self.in_features
        params = {"weight": draw(self.init_weight, rng, (self.out_features, fan_in), fan_in)}
        if self.bias:
            params["bias"] = draw(self.init_bias, rng, (self.out_features,), fan_in)
        return params

    @stepwise(feature_axes=1)
    def __call__(self, x: Any, params: Any, state: Any) -> tuple[Any, Any]:
        weight = entry(params, "weight")
        y = features(x, self.in_features, weight.dtype) @ weight.T
        return activate(self.activation, y + entry(params, "bias") if self.bias else y), state


@dataclass(frozen=True)
class Bilinear(Layer):
    """`y[k] = activation(x1 @ weight[k] @ x2 + bias[k])` for an input `(x1, x2)`.

    A lone array serves as both.
    """

    in1_features: int
    in2_features: int
    out_features: int
    activation: Activation = None
    _: KW_ONLY
    bias: bool = True
    init_weight: Initializer | None = None
    init_bias: Initializer | None = None

    def __post_init__(self) -> None:
        check_sizes(self, "in1_features", "in2_features", "out_features")
        check_functions(self, "activation", "init_weight", "init_bias")

    def init_params(self, rng: np.random.Generator) -> dict[str, Any]:
        shape = (self.out_features, self.in1_features, self.in2_features)
        params = {"weight": draw(self.init_weight, rng, shape, self.in1_features)}
        if self.bias:
            params["bias"] = draw(self.init_bias, rng, shape[:1], self.in1_features)
        return params

    @stepwise(feature_axes=1)
    def __call__(self, x: Any, params: Any, state: Any) -> tuple[Any, Any]:
        weight = entry(params, "weight")
        left, right = several(x, (2,), "(x1, x2)") if isinstance(x, tuple) else (x, x)
        left = features(left, self.in1_features, weight.dtype)
        right = features(right, self.in2_features, weight.dtype)
        if left.shape[:-1] != right.shape[:-1]:
            raise ShapeError(f"only the last axes may differ, got {left.shape} and {right.shape}.")
        y = np.sum(np.tensordot(left, weight, (-1, 1)) * right[..., None, :], axis=-1)
        return activate(self.activation, y + entry(params, "bias") if self.bias else y), state


@dataclass(frozen=True)
class Scale(Layer):
    """`activation(x * weight + bias)`, with parameters of `shape` against the last axes.

    It starts as the identity. A size of 1 in `shape` shares a parameter along that axis.
    """

    shape: Any
    activation: Activation = None
    _: KW_ONLY
    bias: bool = True
    init_weight: Initializer | None = None
    init_bias: Initializer | None = None

    def __post_init__(self) -> None:
        check_shape(self, "shape")
        check_functions(self, "activation", "init_weight", "init_bias")

    def init_params(self, rng: np.random.Generator) -> dict[str, Any]:
        params = {"weight": draw(self.init_weight or ones, rng, self.shape)}
        if self.bias:
            params["bias"] = draw(self.init_bias or zeros, rng, self.shape)
        return params

    @stepwise(feature_axes=lambda layer: len(layer.shape))
    def __call__(self, x: Any, params: Any, state: Any) -> tuple[Any, Any]:
        weight = entry(params, "weight")
        x = as_array(x, weight.dtype)
        sizes = zip(self.shape[::-1], x.shape[::-1], strict=False)
        if x.ndim < len(self.shape) or any(own not in (1, given) for own, given in sizes):
            raise ShapeError(f"expected an input whose last axes are {self.shape}, got {x.shape}.")
        y = x * weight
        return activate(self.activation, y + entry(params, "bias") if self.bias else y), state
