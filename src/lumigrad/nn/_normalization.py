"""Layers that standardise their input, and then scale and shift it."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

import numpy as np

from .. import ops
from .._core.errors import ShapeError
from .._core.typing import Array, ArrayLike, Operand, Params, ShapeLike, State, Tree
from ._entries import own_entry
from ._fields import (
    check_divides,
    check_functions,
    check_number,
    check_shape,
    check_sizes,
    set_field,
)
from ._inputs import Activation, activate, as_array
from ._layer import Layer
from ._stepwise import stepwise


def _scale_and_shift(shape: ShapeLike, weight: bool, bias: bool) -> dict[str, Tree]:
    scale = {"weight": np.ones(shape)} if weight else {}
    return scale | ({"bias": np.zeros(shape)} if bias else {})


def _operands(
    x: Operand, params: Params, weight: bool, bias: bool
) -> tuple[Array, Array | None, Array | None]:
    """The input in the parameters' dtype, and the weight and bias or None for each."""
    if not weight:
        return as_array(x), None, None
    scale = own_entry(params, "weight")
    return as_array(x, scale.dtype), scale, own_entry(params, "bias") if bias else None


def _check_channels(x: Array, channels: int) -> None:
    if x.shape[1:2] != (channels,):
        raise ShapeError(
            f"expected an input of shape (N, {channels}, ...), got {x.shape}. "
            "The batch comes first, and then the channels."
        )


@dataclass(frozen=True)
class _RunningStatsNorm(Layer):
    channels: int
    activation: Activation = None
    _: KW_ONLY
    momentum: float = 0.1
    eps: float = 1e-5
    affine: bool = True
    track_running_stats: bool = True

    def __post_init__(self) -> None:
        check_sizes(self, "channels")
        check_functions(self, "activation")
        check_number(self, "momentum", high=1)
        check_number(self, "eps")

    def init_params(self, rng: np.random.Generator) -> dict[str, Tree]:
        return _scale_and_shift(self.channels, self.affine, self.affine)

    def init_state(self, rng: np.random.Generator) -> State:
        if not self.track_running_stats:
            return {}
        mean, variance = np.zeros(self.channels), np.ones(self.channels)
        return {"running_mean": mean, "running_var": variance, "training": True}

    def _normalize(self, *operands: Operand, **options: Operand) -> tuple[Array, Tree, Tree]:
        raise NotImplementedError

    def __call__(self, x: ArrayLike, params: Params, state: State) -> tuple[Array, State]:
        x, weight, bias = _operands(x, params, self.affine, self.affine)
        _check_channels(x, self.channels)
        mean, variance, training = None, None, True
        if self.track_running_stats:
            mean, variance = own_entry(state, "running_mean"), own_entry(state, "running_var")
            training = bool(own_entry(state, "training"))
        y, mean, variance = self._normalize(
            x, weight, bias, mean, variance, training=training, momentum=self.momentum, eps=self.eps
        )
        if self.track_running_stats and training:
            state = {**state, "running_mean": mean, "running_var": variance}
        return activate(self.activation, y), state


@dataclass(frozen=True)
class BatchNorm(_RunningStatsNorm):
    """Standardises each channel of `(N, channels, *spatial)` over the batch and spatial axes.

    Training mode uses the batch's statistics and updates the running ones, which test mode uses.
    The output has the input's shape.

    Args:
        channels: The length of the input's axis 1.
        activation: A function that is applied to the result, such as `ops.relu`.
        momentum: The share of the latest batch in the running statistics.
        eps: Added to the variance before its root is taken.
        affine: Scale and shift the result by the parameters `weight` and `bias`, of shape
            (channels,).
        track_running_stats: Keep `running_mean` and `running_var` in the state, for test mode.
            Otherwise both modes use the input's own statistics.

    Example:
        >>> layer = nn.BatchNorm(1)
        >>> y, state = layer(np.array([[1.0], [3.0]]), *lg.setup(layer))
        >>> print(y.ravel().round(3), state["running_mean"].round(3))
        [-1.  1.] [0.2]
    """

    def _normalize(self, *operands: Operand, **options: Operand) -> tuple[Array, Tree, Tree]:
        return ops.batch_norm(*operands, **options)


@dataclass(frozen=True)
class InstanceNorm(_RunningStatsNorm):
    """Standardises each channel of each sample over the spatial axes.

    The input and the output have the shape (N, channels, *spatial).

    Args:
        channels: The length of the input's axis 1.
        activation: A function that is applied to the result, such as `ops.relu`.
        momentum: The share of the latest batch in the running statistics.
        eps: Added to the variance before its root is taken.
        affine: Scale and shift the result by the parameters `weight` and `bias`, of shape
            (channels,).
        track_running_stats: Keep `running_mean` and `running_var` in the state, for test mode.
            Otherwise both modes use the input's own statistics.

    Example:
        >>> layer = nn.InstanceNorm(1)
        >>> print(layer(np.array([[[1.0, 3.0]]]), *lg.setup(layer))[0].round(3))
        [[[-1.  1.]]]
    """

    _: KW_ONLY
    affine: bool = False
    track_running_stats: bool = False

    def _normalize(self, *operands: Operand, **options: Operand) -> tuple[Array, Tree, Tree]:
        result: Tree = ops.instance_norm(*operands, **options)
        return result if self.track_running_stats else (result, None, None)


@dataclass(frozen=True)
class GroupNorm(Layer):
    """Standardises each sample over each of `groups` runs of channels and the spatial axes.

    The input and the output have the shape (N, channels, *spatial). PyTorch's order,
    `GroupNorm(groups, channels)`, works too: the larger size is the channels.

    Args:
        channels: The length of the input's axis 1.
        groups: The number of groups, which divides `channels`.
        activation: A function that is applied to the result, such as `ops.relu`.
        eps: Added to the variance before its root is taken.
        affine: Scale and shift the result by the parameters `weight` and `bias`, of shape
            (channels,).

    Example:
        >>> layer = nn.GroupNorm(4, 2)
        >>> print(layer(np.array([[1.0, 3.0, 10.0, 30.0]]), *lg.setup(layer))[0].round(3))
        [[-1.  1. -1.  1.]]
    """

    channels: int
    groups: int
    activation: Activation = None
    _: KW_ONLY
    eps: float = 1e-5
    affine: bool = True

    def __post_init__(self) -> None:
        check_sizes(self, "channels", "groups")
        if self.groups % self.channels == 0:
            groups, channels = self.channels, self.groups
            set_field(self, "channels", channels)
            set_field(self, "groups", groups)
        check_divides(self, "groups", "channels")
        check_functions(self, "activation")
        check_number(self, "eps")

    def init_params(self, rng: np.random.Generator) -> dict[str, Tree]:
        return _scale_and_shift(self.channels, self.affine, self.affine)

    def __call__(self, x: ArrayLike, params: Params, state: State) -> tuple[Array, State]:
        x, weight, bias = _operands(x, params, self.affine, self.affine)
        _check_channels(x, self.channels)
        y = ops.group_norm(x, self.groups, weight, bias, self.eps)
        return activate(self.activation, y), state


@dataclass(frozen=True)
class LayerNorm(Layer):
    """Standardises over the last axes, whose sizes are `shape`.

    The input and the output have the shape (..., *shape).

    Args:
        shape: The sizes of the last axes: a number or a tuple.
        activation: A function that is applied to the result, such as `ops.relu`.
        eps: Added to the variance before its root is taken.
        affine: Scale the result by the parameter `weight`, of `shape`.
        bias: With `affine`, also add the parameter `bias`, of `shape`.

    Example:
        >>> layer = nn.LayerNorm(2)
        >>> print(layer(np.array([[1.0, 3.0]]), *lg.setup(layer))[0].round(3))
        [[-1.  1.]]
    """

    shape: ShapeLike
    activation: Activation = None
    _: KW_ONLY
    eps: float = 1e-5
    affine: bool = True
    bias: bool = True

    def __post_init__(self) -> None:
        check_shape(self, "shape")
        check_functions(self, "activation")
        check_number(self, "eps")

    def init_params(self, rng: np.random.Generator) -> dict[str, Tree]:
        return _scale_and_shift(self.shape, self.affine, self.affine and self.bias)

    @stepwise(feature_axes=lambda layer: len(layer.shape))
    def __call__(self, x: ArrayLike, params: Params, state: State) -> tuple[Array, State]:
        x, weight, bias = _operands(x, params, self.affine, self.bias)
        y = ops.layer_norm(x, self.shape, weight, bias, self.eps)
        return activate(self.activation, y), state


@dataclass(frozen=True)
class RMSNorm(Layer):
    """Divides by the root mean square over the last axes, whose sizes are `shape`.

    The input and the output have the shape (..., *shape).

    Args:
        shape: The sizes of the last axes: a number or a tuple.
        activation: A function that is applied to the result, such as `ops.relu`.
        eps: Added to the mean square before its root is taken. By default, the dtype's precision.
        affine: Scale the result by the parameter `weight`, of `shape`.

    Example:
        >>> layer = nn.RMSNorm(2)
        >>> print(layer(np.array([[1.0, 7.0]]), *lg.setup(layer))[0].round(3))
        [[0.2 1.4]]
    """

    shape: ShapeLike
    activation: Activation = None
    _: KW_ONLY
    eps: float | None = None
    affine: bool = True

    def __post_init__(self) -> None:
        check_shape(self, "shape")
        check_functions(self, "activation")
        if self.eps is not None:
            check_number(self, "eps")

    def init_params(self, rng: np.random.Generator) -> dict[str, Tree]:
        return _scale_and_shift(self.shape, self.affine, False)

    @stepwise(feature_axes=lambda layer: len(layer.shape))
    def __call__(self, x: ArrayLike, params: Params, state: State) -> tuple[Array, State]:
        x, weight, _ = _operands(x, params, self.affine, False)
        return activate(self.activation, ops.rms_norm(x, self.shape, weight, self.eps)), state
