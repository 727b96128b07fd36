"""Pooling over the spatial axes of inputs `(N, channels, *spatial)`.

A window, stride or size is one number for all those axes, or a tuple with one for each.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from .. import ops
from .._core.typing import Array, ArrayLike, Params, State
from ..ops._geometry import PaddingLike, PerAxis
from ._fields import check_number, check_per_axis, lists_to_tuples
from ._inputs import as_array
from ._layer import Layer


@dataclass(frozen=True)
class MaxPool(Layer):
    """Takes the maximum of each window.

    It maps (N, C, *spatial) to (N, C, *pooled).

    Args:
        window: The size of a window: one number for all spatial axes, or a tuple with one for each.
        stride: The distance between windows, in the same form. By default, the window's size.
        padding: What is added at both ends of the spatial axes: a number, a tuple with a number or
            a `(before, after)` pair for each spatial axis, "valid" for none, or "same" for output
            lengths of `ceil(length / stride)`.
        dilation: The distance between the elements of a window, in the form of `stride`.
        ceil_mode: Keep a last, partial window.

    Example:
        >>> nn.MaxPool(2)(np.ones((1, 3, 8, 8)), {}, {})[0].shape
        (1, 3, 4, 4)
    """

    window: PerAxis
    _: KW_ONLY
    stride: PerAxis | None = None
    padding: PaddingLike = 0
    dilation: PerAxis = 1
    ceil_mode: bool = False

    def __post_init__(self) -> None:
        check_per_axis(self, "window", "stride", "dilation")
        lists_to_tuples(self, "padding")

    def __call__(self, x: ArrayLike, params: Params, state: State) -> tuple[Array, State]:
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
    """Takes the mean of each window.

    It maps (N, C, *spatial) to (N, C, *pooled).

    Args:
        window: The size of a window: one number for all spatial axes, or a tuple with one for each.
        stride: The distance between windows, in the same form. By default, the window's size.
        padding: What is added at both ends of the spatial axes: a number, a tuple with a number or
            a `(before, after)` pair for each spatial axis, "valid" for none, or "same" for output
            lengths of `ceil(length / stride)`.
        ceil_mode: Keep a last, partial window.
        count_include_pad: Count padding as zeros. Otherwise the mean is over the input's elements
            alone.

    Example:
        >>> nn.MeanPool((2, 4))(np.ones((1, 3, 8, 8)), {}, {})[0].shape
        (1, 3, 4, 2)
    """

    window: PerAxis
    _: KW_ONLY
    stride: PerAxis | None = None
    padding: PaddingLike = 0
    ceil_mode: bool = False
    count_include_pad: bool = True

    def __post_init__(self) -> None:
        check_per_axis(self, "window", "stride")
        lists_to_tuples(self, "padding")

    def __call__(self, x: ArrayLike, params: Params, state: State) -> tuple[Array, State]:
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
    """Takes `sum(x ** p) ** (1 / p)` over each window.

    It maps (N, C, *spatial) to (N, C, *pooled).

    Args:
        p: The exponent, above 0. Infinity gives the largest absolute value.
        window: The size of a window: one number for all spatial axes, or a tuple with one for each.
        stride: The distance between windows, in the same form. By default, the window's size.

    Example:
        >>> print(nn.LPPool(2, window=2)(np.array([[[3.0, 4.0]]]), {}, {})[0])
        [[[5.]]]
    """

    p: float
    window: PerAxis
    _: KW_ONLY
    stride: PerAxis | None = None

    def __post_init__(self) -> None:
        check_number(self, "p")
        check_per_axis(self, "window", "stride")

    def __call__(self, x: ArrayLike, params: Params, state: State) -> tuple[Array, State]:
        return ops.lp_pool(as_array(x), self.p, self.window, stride=self.stride), state


@dataclass(frozen=True)
class GlobalMaxPool(Layer):
    """Takes the maximum of each channel.

    It maps (N, C, *spatial) to (N, C, 1, ...), or without `keepdims`, to (N, C).

    Args:
        keepdims: Keep the spatial axes, with length 1.

    Example:
        >>> nn.GlobalMaxPool()(np.ones((1, 3, 8, 8)), {}, {})[0].shape
        (1, 3, 1, 1)
    """

    _: KW_ONLY
    keepdims: bool = True

    def __call__(self, x: ArrayLike, params: Params, state: State) -> tuple[Array, State]:
        return ops.global_max_pool(as_array(x), keepdims=self.keepdims), state


@dataclass(frozen=True)
class GlobalMeanPool(Layer):
    """Takes the mean of each channel.

    It maps (N, C, *spatial) to (N, C, 1, ...), or without `keepdims`, to (N, C).

    Args:
        keepdims: Keep the spatial axes, with length 1.

    Example:
        >>> nn.GlobalMeanPool(keepdims=False)(np.ones((1, 3, 8, 8)), {}, {})[0].shape
        (1, 3)
    """

    _: KW_ONLY
    keepdims: bool = True

    def __call__(self, x: ArrayLike, params: Params, state: State) -> tuple[Array, State]:
        return ops.global_mean_pool(as_array(x), keepdims=self.keepdims), state


@dataclass(frozen=True)
class GlobalLPPool(Layer):
    """Takes `sum(x ** p) ** (1 / p)` over each whole channel.

    It maps (N, C, *spatial) to (N, C, 1, ...), or without `keepdims`, to (N, C).

    Args:
        p: The exponent, above 0. Infinity gives the largest absolute value.
        keepdims: Keep the spatial axes, with length 1.

    Example:
        >>> nn.GlobalLPPool(2)(np.ones((1, 3, 8, 8)), {}, {})[0].shape
        (1, 3, 1, 1)
    """

    p: float
    _: KW_ONLY
    keepdims: bool = True

    def __post_init__(self) -> None:
        check_number(self, "p")

    def __call__(self, x: ArrayLike, params: Params, state: State) -> tuple[Array, State]:
        return ops.global_lp_pool(as_array(x), self.p, keepdims=self.keepdims), state


@dataclass(frozen=True)
class AdaptiveMaxPool(Layer):
    """`MaxPool` with the windows that give an output of `size`.

    It maps (N, C, *spatial) to (N, C, *size). The windows divide each axis as evenly as they can,
    and neighbours may overlap.

    Args:
        size: The output's spatial shape: one number for all spatial axes, or a tuple with one for
            each.

    Example:
        >>> nn.AdaptiveMaxPool(3)(np.ones((1, 3, 8, 8)), {}, {})[0].shape
        (1, 3, 3, 3)
    """

    size: PerAxis

    def __post_init__(self) -> None:
        check_per_axis(self, "size")

    def __call__(self, x: ArrayLike, params: Params, state: State) -> tuple[Array, State]:
        return ops.adaptive_max_pool(as_array(x), self.size), state


@dataclass(frozen=True)
class AdaptiveMeanPool(Layer):
    """`MeanPool` with the windows that give an output of `size`.

    It maps (N, C, *spatial) to (N, C, *size). The windows divide each axis as evenly as they can,
    and neighbours may overlap.

    Args:
        size: The output's spatial shape: one number for all spatial axes, or a tuple with one for
            each.

    Example:
        >>> nn.AdaptiveMeanPool((2, 5))(np.ones((1, 3, 8, 8)), {}, {})[0].shape
        (1, 3, 2, 5)
    """

    size: PerAxis

    def __post_init__(self) -> None:
        check_per_axis(self, "size")

    def __call__(self, x: ArrayLike, params: Params, state: State) -> tuple[Array, State]:
        return ops.adaptive_mean_pool(as_array(x), self.size), state


@dataclass(frozen=True)
class AdaptiveLPPool(Layer):
    """`LPPool` with the windows that give an output of `size`.

    It maps (N, C, *spatial) to (N, C, *size). The windows divide each axis as evenly as they can,
    and neighbours may overlap.

    Args:
        p: The exponent, above 0. Infinity gives the largest absolute value.
        size: The output's spatial shape: one number for all spatial axes, or a tuple with one for
            each.

    Example:
        >>> nn.AdaptiveLPPool(2, size=4)(np.ones((1, 3, 8, 8)), {}, {})[0].shape
        (1, 3, 4, 4)
    """

    p: float
    size: PerAxis

    def __post_init__(self) -> None:
        check_number(self, "p")
        check_per_axis(self, "size")

    def __call__(self, x: ArrayLike, params: Params, state: State) -> tuple[Array, State]:
        return ops.adaptive_lp_pool(as_array(x), self.p, self.size), state
