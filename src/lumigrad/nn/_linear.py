"""Layers that are linear in their input."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

import numpy as np

from .._core.errors import ShapeError
from .._core.typing import Array, Params, ShapeLike, State, Tree
from ..init import Initializer, ones, zeros
from ..ops._arithmetic import broadcasts_to
from ..ops._operands import as_tuple
from ._entries import own_entry
from ._fields import check_functions, check_shape, check_sizes
from ._inputs import Activation, activate, as_array, as_features, initialize, unpack_tuple
from ._layer import Layer
from ._stepwise import stepwise


@dataclass(frozen=True)
class Dense(Layer):
    """A fully connected layer: `activation(x @ weight.T + bias)`.

    It maps (..., in_features) to (..., out_features). Its parameters are `weight`, of shape
    (out_features, in_features), and `bias`, of shape (out_features,).

    Args:
        in_features: The length of the input's last axis.
        out_features: The length of the output's last axis.
        activation: A function that is applied to the result, such as `ops.relu`.
        bias: Whether to add a learned bias.
        init_weight: A function `(rng, shape)` for the first weights, such as those of `lg.init`. By
            default they are uniform within `±1 / sqrt(in_features)`.
        init_bias: The same for the bias.

    Example:
        >>> layer = nn.Dense(3, 2, ops.relu)
        >>> params, state = lg.setup(layer)
        >>> y, state = layer(np.ones((5, 3)), params, state)
        >>> y.shape
        (5, 2)
    """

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

    def init_params(self, rng: np.random.Generator) -> dict[str, Tree]:
        fan_in = self.in_features
        params = {"weight": initialize(self.init_weight, rng, (self.out_features, fan_in), fan_in)}
        if self.bias:
            params["bias"] = initialize(self.init_bias, rng, (self.out_features,), fan_in)
        return params

    @stepwise(feature_axes=1)
    def __call__(self, x: Tree, params: Params, state: State) -> tuple[Array, State]:
        weight = own_entry(params, "weight")
        y = as_features(x, self.in_features, weight.dtype) @ weight.T
        return activate(self.activation, y + own_entry(params, "bias") if self.bias else y), state


@dataclass(frozen=True)
class Bilinear(Layer):
    """`y[k] = activation(x1 @ weight[k] @ x2 + bias[k])` for an input `(x1, x2)`.

    It maps a pair of shapes (..., in1_features) and (..., in2_features) to (..., out_features). A
    lone array serves as both. Its parameters are `weight`, of shape (out_features, in1_features,
    in2_features), and `bias`, of shape (out_features,).

    Args:
        in1_features: The length of the last axis of `x1`.
        in2_features: The length of the last axis of `x2`.
        out_features: The length of the output's last axis.
        activation: A function that is applied to the result, such as `ops.relu`.
        bias: Whether to add a learned bias.
        init_weight: A function `(rng, shape)` for the first weights, such as those of `lg.init`. By
            default they are uniform within `±1 / sqrt(in1_features)`.
        init_bias: The same for the bias.

    Example:
        >>> layer = nn.Bilinear(3, 4, 2)
        >>> layer((np.ones((5, 3)), np.ones((5, 4))), *lg.setup(layer))[0].shape
        (5, 2)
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

    def init_params(self, rng: np.random.Generator) -> dict[str, Tree]:
        shape = (self.out_features, self.in1_features, self.in2_features)
        params = {"weight": initialize(self.init_weight, rng, shape, self.in1_features)}
        if self.bias:
            params["bias"] = initialize(self.init_bias, rng, shape[:1], self.in1_features)
        return params

    @stepwise(feature_axes=1)
    def __call__(self, x: Tree, params: Params, state: State) -> tuple[Array, State]:
        weight = own_entry(params, "weight")
        left, right = unpack_tuple(x, (2,), "(x1, x2)") if isinstance(x, tuple) else (x, x)
        left = as_features(left, self.in1_features, weight.dtype)
        right = as_features(right, self.in2_features, weight.dtype)
        if left.shape[:-1] != right.shape[:-1]:
            raise ShapeError(f"only the last axes may differ, got {left.shape} and {right.shape}.")
        y = np.sum(np.tensordot(left, weight, (-1, 1)) * right[..., None, :], axis=-1)
        return activate(self.activation, y + own_entry(params, "bias") if self.bias else y), state


@dataclass(frozen=True)
class Scale(Layer):
    """Scales and shifts each element: `activation(x * weight + bias)`.

    It starts as the identity. The output has the input's shape.

    Args:
        shape: The shape of `weight` and `bias`, which lie against the input's last axes. A size of
            1 shares a parameter along that axis.
        activation: A function that is applied to the result, such as `ops.relu`.
        bias: Whether to add a learned bias.
        init_weight: A function `(rng, shape)` for the first weights. By default they are ones.
        init_bias: The same for the bias, which by default is zeros.

    Example:
        >>> layer = nn.Scale(2)
        >>> print(layer(np.array([[3.0, 4.0]]), *lg.setup(layer))[0])
        [[3. 4.]]
    """

    shape: ShapeLike
    activation: Activation = None
    _: KW_ONLY
    bias: bool = True
    init_weight: Initializer | None = None
    init_bias: Initializer | None = None

    def __post_init__(self) -> None:
        check_shape(self, "shape")
        check_functions(self, "activation", "init_weight", "init_bias")

    def init_params(self, rng: np.random.Generator) -> dict[str, Tree]:
        shape = as_tuple(self.shape)
        params = {"weight": initialize(self.init_weight or ones, rng, shape)}
        if self.bias:
            params["bias"] = initialize(self.init_bias or zeros, rng, shape)
        return params

    @stepwise(feature_axes=lambda layer: len(layer.shape))
    def __call__(self, x: Tree, params: Params, state: State) -> tuple[Array, State]:
        weight = own_entry(params, "weight")
        x = as_array(x, weight.dtype)
        if not broadcasts_to(as_tuple(self.shape), x.shape):
            raise ShapeError(f"expected an input whose last axes are {self.shape}, got {x.shape}.")
        y = x * weight
        return activate(self.activation, y + own_entry(params, "bias") if self.bias else y), state
