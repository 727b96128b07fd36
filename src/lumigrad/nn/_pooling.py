"""Pooling over the spatial axes of inputs `(N, channels, *spatial)`.

A window, stride or size is one number for all those axes, or a tuple with one for each.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

from .. import ops
from ._inputs import as_array, check_number, check_steps, freeze
from ._layer import Layer


@dataclass(frozen=True)
class MaxPool(Layer):
    """The maximum of each window. `stride` defaults to the window."""

    window: Any
    _: KW_ONLY
    stride: Any = None
    padding: Any = 0
    dilation: Any = 1
    ceil_mode: bool = False

    def __post_init__(self) -> None:
        check_steps(self, "window", "stride", "dilation")
        freeze(self, "padding")

    def __call__(self, x: Any, params: Any, state: Any) -> tuple[Any, Any]:
        y = ops.max_pool(
            as_array(x),
            self.window,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
            ceil_mode=self.ceil_mode,
        )
        return y, state


@dataclass(frozen=True)
class MeanPool(Layer):
    """The mean of each window. `stride` defaults to the window."""

    window: Any
    _: KW_ONLY
    stride: Any = None
    padding: Any = 0
    ceil_mode: bool = False
    count_include_pad: bool = True

    def __post_init__(self) -> None:
        check_steps(self, "window", "stride")
        freeze(self, "padding")

    def __call__(self, x: Any, params: Any, state: Any) -> tuple[Any, Any]:
        y = ops.mean_pool(
            as_array(x),
            self.window,
            stride=self.stride,
            padding=self.padding,
            ceil_mode=self.ceil_mode,
            count_include_pad=self.count_include_pad,
        )
        return y, state


@dataclass(frozen=True)
class LPPool(Layer):
    """`sum(x ** p) ** (1 / p)` over each window. `stride` defaults to the window."""

    p: float
    window: Any
    _: KW_ONLY
    stride: Any = None

    def __post_init__(self) -> None:
        check_number(self, "p")
        check_steps(self, "window", "stride")

    def __call__(self, x: Any, params: Any, state: Any) -> tuple[Any, Any]:
        return ops.lp_pool(as_array(x), self.p, self.window, stride=self.stride), state


@dataclass(frozen=True)
class GlobalMaxPool(Layer):
    """The maximum of each channel. Without `keepdims`, the output is `(N, channels)`."""

    _: KW_ONLY
    keepdims: bool = True

    def __call__(self, x: Any, params: Any, state: Any) -> tuple[Any, Any]:
        return ops.global_max_pool(as_array(x), keepdims=self.keepdims), state


@dataclass(frozen=True)
class GlobalMeanPool(Layer):
    """The mean of each channel. Without `keepdims`, the output is `(N, channels)`."""

    _: KW_ONLY
    keepdims: bool = True

    def __call__(self, x: Any, params: Any, state: Any) -> tuple[Any, Any]:
        return ops.global_mean_pool(as_array(x), keepdims=self.keepdims), state


@dataclass(frozen=True)
class GlobalLPPool(Layer):
    """`LPPool` over each whole channel. Without `keepdims`, the output is `(N, channels)`."""

    p: float
    _: KW_ONLY
    keepdims: bool = True

    def __post_init__(self) -> None:
        check_number(self, "p")

    def __call__(self, x: Any, params: Any, state: Any) -> tuple[Any, Any]:
        return ops.global_lp_pool(as_array(x), self.p, keepdims=self.keepdims), state


@dataclass(frozen=True)
class AdaptiveMaxPool(Layer):
    """`MaxPool` with the windows that give an output of `size`."""

    size: Any

    def __post_init__(self) -> None:
        check_steps(self, "size")

    def __call__(self, x: Any, params: Any, state: Any) -> tuple[Any, Any]:
        return ops.adaptive_max_pool(as_array(x), self.size), state


@dataclass(frozen=True)
class AdaptiveMeanPool(Layer):
    """`MeanPool` with the windows that give an output of `size`."""

    size: Any

    def __post_init__(self) -> None:
        check_steps(self, "size")

    def __call__(self, x: Any, params: Any, state: Any) -> tuple[Any, Any]:
        return ops.adaptive_mean_pool(as_array(x), self.size), state


@dataclass(frozen=True)
class AdaptiveLPPool(Layer):
    """`LPPool` with the windows that give an output of `size`."""

    p: float
    size: Any

    def __post_init__(self) -> None:
        check_number(self, "p")
        check_steps(self, "size")

    def __call__(self, x: Any, params: Any, state: Any) -> tuple[Any, Any]:
        return ops.adaptive_lp_pool(as_array(x), self.p, self.size), state
