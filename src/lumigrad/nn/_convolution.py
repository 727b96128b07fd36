"""Convolutions over inputs `(N, channels, *spatial)`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from .. import ops
from .._core import Shape
from .._core.errors import ArgumentTypeError
from .._core.typing import Array, ArrayLike, Params, State, Tree
from ..init import Initializer
from ..ops._geometry import PaddingLike, PerAxis
from ._entries import own_entry
from ._fields import (
    check_divides,
    check_functions,
    check_per_axis,
    check_shape,
    check_sizes,
    lists_to_tuples,
)
from ._inputs import Activation, activate, as_array, check_spatial, initialize
from ._layer import Layer


@dataclass(frozen=True)
class _Convolution(Layer):
    in_channels: int
    out_channels: int
    kernel: Sequence[int]
    activation: Activation = None
    _: KW_ONLY
    stride: PerAxis = 1
    padding: PaddingLike = 0
    dilation: PerAxis = 1
    groups: int = 1
    bias: bool = True
    init_weight: Initializer | None = None
    init_bias: Initializer | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, tuple | list) or not 1 <= len(self.kernel) <= 3:
            raise ArgumentTypeError(
                f"{type(self).__name__}: kernel must be a tuple with a size for each of 1 to 3 "
                f"spatial axes, such as (3,) or (3, 3), got {self.kernel!r}."
            )
        check_sizes(self, "in_channels", "out_channels", "groups")
        check_divides(self, "groups", "in_channels", "out_channels")
        check_shape(self, "kernel")
        check_per_axis(self, "stride", "dilation")
        lists_to_tuples(self, "padding")
        check_functions(self, "activation", "init_weight", "init_bias")

    def _weight_shape(self) -> Shape:
        raise NotImplementedError

    def init_params(self, rng: np.random.Generator) -> dict[str, Tree]:
        shape = self._weight_shape()
        fan_in = math.prod(shape[1:])
        params = {"weight": initialize(self.init_weight, rng, shape, fan_in)}
        if self.bias:
            params["bias"] = initialize(self.init_bias, rng, (self.out_channels,), fan_in)
        return params

    def _apply(
        self, operation: Callable[..., Array], x: ArrayLike, params: Params, **options: PerAxis
    ) -> Array:
        weight = own_entry(params, "weight")
        x = as_array(x, weight.dtype)
        check_spatial(x, self.in_channels, len(self.kernel))
        y = operation(
            x,
            weight,
            own_entry(params, "bias") if self.bias else None,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
            groups=self.groups,
            **options,
        )
        return activate(self.activation, y)


@dataclass(frozen=True)
class Conv(_Convolution):
    """A convolution in 1 to 3 dimensions: `activation(ops.conv(x, weight, bias))`.

    It maps (N, in_channels, *spatial) to (N, out_channels, *new_spatial). Its parameters are
    `weight`, of shape `(out_channels, in_channels / groups, *kernel)`, and `bias`, of shape
    (out_channels,).

    Args:
        in_channels: The length of the input's axis 1.
        out_channels: The length of the output's axis 1.
        kernel: A tuple with a size for each of 1 to 3 spatial axes, such as `(3,)` or `(3, 3)`.
        activation: A function that is applied to the result, such as `ops.relu`.
        stride: The distance between windows: one number for all spatial axes, or a tuple with one
            for each.
        padding: The zeros that are added at both ends of the spatial axes: a number, a tuple with a
            number or a `(before, after)` pair for each spatial axis, "valid" for none, or "same"
            for output lengths of `ceil(length / stride)`.
        dilation: The distance between the elements of a window, in the form of `stride`.
        groups: The number of groups into which input and output channels are cut. Each output group
            sees only its own input group. With `in_channels` groups it is depthwise.
        bias: Whether to add a learned bias.
        init_weight: A function `(rng, shape)` for the first weights, such as those of `lg.init`. By
            default they are uniform within `±1 / sqrt(weight[0].size)`.
        init_bias: The same for the bias.

    Example:
        >>> layer = nn.Conv(3, 16, (3, 3), ops.relu, padding="same")
        >>> layer(np.ones((2, 3, 8, 8)), *lg.setup(layer))[0].shape
        (2, 16, 8, 8)
    """

    def _weight_shape(self) -> Shape:
        return (self.out_channels, self.in_channels // self.groups, *self.kernel)

    def __call__(self, x: ArrayLike, params: Params, state: State) -> tuple[Array, State]:
        return self._apply(ops.conv, x, params), state


@dataclass(frozen=True)
class ConvTranspose(_Convolution):
    """A transposed convolution: `activation(ops.conv_transpose(x, weight, bias))`.

    It maps (N, in_channels, *spatial) to (N, out_channels, *new_spatial), and a stride enlarges the
    spatial axes. Its parameters are `weight`, of shape
    `(in_channels, out_channels / groups, *kernel)`, and `bias`, of shape (out_channels,).

    Args:
        in_channels: The length of the input's axis 1.
        out_channels: The length of the output's axis 1.
        kernel: A tuple with a size for each of 1 to 3 spatial axes, such as `(3,)` or `(3, 3)`.
        activation: A function that is applied to the result, such as `ops.relu`.
        stride: The distance between windows: one number for all spatial axes, or a tuple with one
            for each.
        padding: What is cropped from both ends of the result's spatial axes: a number, or a tuple
            with a number or a `(before, after)` pair for each. "same" makes each length
            `length * stride`.
        dilation: The distance between the elements of a window, in the form of `stride`.
        groups: The number of groups into which input and output channels are cut. Each output group
            sees only its own input group.
        bias: Whether to add a learned bias.
        init_weight: A function `(rng, shape)` for the first weights, such as those of `lg.init`. By
            default they are uniform within `±1 / sqrt(weight[0].size)`.
        init_bias: The same for the bias.
        output_padding: What is added at the end of each of the result's spatial axes. It must be
            less than the stride or the dilation.

    Example:
        >>> layer = nn.ConvTranspose(4, 3, (2, 2), stride=2)
        >>> layer(np.ones((2, 4, 8, 8)), *lg.setup(layer))[0].shape
        (2, 3, 16, 16)
    """

    _: KW_ONLY
    output_padding: PerAxis = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_per_axis(self, "output_padding", least=0)

    def _weight_shape(self) -> Shape:
        return (self.in_channels, self.out_channels // self.groups, *self.kernel)

    def __call__(self, x: ArrayLike, params: Params, state: State) -> tuple[Array, State]:
        return self._apply(ops.conv_transpose, x, params, output_padding=self.output_padding), state
