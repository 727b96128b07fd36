"""Convolutions over inputs `(N, channels, *spatial)`."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .. import ops
from .._core import Shape
from .._core.errors import ArgumentTypeError, ShapeError
from ..init import Initializer
from ._inputs import (
    Activation,
    activate,
    as_array,
    check_divides,
    check_functions,
    check_shape,
    check_sizes,
    check_steps,
    draw,
    entry,
    freeze,
)
from ._layer import Layer


@dataclass(frozen=True)
class _Convolution(Layer):
    in_channels: int
    out_channels: int
    kernel: tuple[int, ...]
    activation: Activation = None
    _: KW_ONLY
    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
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
        check_steps(self, "stride", "dilation")
        freeze(self, "padding")
        check_functions(self, "activation", "init_weight", "init_bias")

    def _weight_shape(self) -> Shape:
        raise NotImplementedError

    def init_params(self, rng: np.random.Generator) -> dict[str, Any]:
        shape = self._weight_shape()
        fan_in = math.prod(shape[1:])
        params = {"weight": draw(self.init_weight, rng, shape, fan_in)}
        if self.bias:
            params["bias"] = draw(self.init_bias, rng, (self.out_channels,), fan_in)
        return params

    def _apply(self, operation: Any, x: Any, params: Any, **options: Any) -> Any:
        weight = entry(params, "weight")
        x = as_array(x, weight.dtype)
        if x.ndim != weight.ndim or x.shape[1] != self.in_channels:
            axes = ", ".join(["D", "H", "W"][-len(self.kernel) :])
            raise ShapeError(
                f"expected an input of shape (N, {self.in_channels}, {axes}), got {x.shape}. "
                "The batch comes first, and then the channels."
            )
        y = operation(
            x,
            weight,
            entry(params, "bias") if self.bias else None,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
            groups=self.groups,
            **options,
        )
        return activate(self.activation, y)


@dataclass(frozen=True)
class Conv(_Convolution):
    """`activation(ops.conv(x, weight, bias))`, over as many spatial axes as `kernel` has sizes.

    With `groups` equal to `in_channels` it is depthwise.
    """

    def _weight_shape(self) -> Shape:
        return (self.out_channels, self.in_channels // self.groups, *self.kernel)

    def __call__(self, x: Any, params: Any, state: Any) -> tuple[Any, Any]:
        return self._apply(ops.conv, x, params), state


@dataclass(frozen=True)
class ConvTranspose(_Convolution):
    """`activation(ops.conv_transpose(x, weight, bias))`."""

    _: KW_ONLY
    output_padding: Any = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_steps(self, "output_padding", least=0)

    def _weight_shape(self) -> Shape:
        return (self.in_channels, self.out_channels // self.groups, *self.kernel)

    def __call__(self, x: Any, params: Any, state: Any) -> tuple[Any, Any]:
        return self._apply(ops.conv_transpose, x, params, output_padding=self.output_padding), state
