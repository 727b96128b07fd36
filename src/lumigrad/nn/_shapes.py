"""Layers that change an input's shape and have no parameters."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

from .. import ops
from .._core.errors import ArgumentError, ShapeError
from ._inputs import as_array, check_shape, check_sizes, check_steps, freeze
from ._layer import Layer


def _reshape_rows(x: Any, shape: tuple[int, ...]) -> Any:
    # Worked out here because NumPy cannot infer a size when the batch is empty.
    x = as_array(x)
    if not x.ndim:
        raise ShapeError("expected an input whose first axis is the batch, got a scalar.")
    row, known = math.prod(x.shape[1:]), abs(math.prod(shape))
    sizes = tuple(row // known if size == -1 else size for size in shape)
    if math.prod(sizes) != row:
        raise ShapeError(
            f"cannot give the shape {shape} to each row of an input of shape {x.shape}. "
            "Leave the batch axis out of the layer's shape."
        )
    return x.reshape(x.shape[:1] + sizes)


@dataclass(frozen=True)
class Identity(Layer):
    """Returns its input."""

    def __call__(self, x: Any, params: Any, state: Any) -> tuple[Any, Any]:
        return x, state


@dataclass(frozen=True)
class Flatten(Layer):
    """Joins all axes after the batch into one."""

    def __call__(self, x: Any, params: Any, state: Any) -> tuple[Any, Any]:
        return _reshape_rows(x, (-1,)), state


@dataclass(frozen=True)
class Reshape(Layer):
    """Gives each row of the batch `shape`, in which one size may be -1."""

    shape: Any

    def __post_init__(self) -> None:
        check_shape(self, "shape", least=-1)
        if 0 in self.shape or self.shape.count(-1) > 1:
            raise ArgumentError(
                f"Reshape: expected positive sizes and at most one -1, got {self.shape}."
            )

    def __call__(self, x: Any, params: Any, state: Any) -> tuple[Any, Any]:
        return _reshape_rows(x, self.shape), state


@dataclass(frozen=True)
class Upsample(Layer):
    """Resizes the spatial axes by `scale` or to `size`. `mode` is "nearest" or "linear"."""

    scale: Any = None
    _: KW_ONLY
    size: Any = None
    mode: str = "nearest"
    align_corners: bool = False

    def __post_init__(self) -> None:
        if (self.scale is None) == (self.size is None):
            raise ArgumentError(
                f"Upsample: give either scale or size, got scale={self.scale} and size={self.size}."
            )
        freeze(self, "scale")
        check_steps(self, "size")

    def __call__(self, x: Any, params: Any, state: Any) -> tuple[Any, Any]:
        y = ops.upsample(
            as_array(x),
            self.scale,
            size=self.size,
            mode=self.mode,
            align_corners=self.align_corners,
        )
        return y, state


@dataclass(frozen=True)
class PixelShuffle(Layer):
    """Moves channels into the spatial axes, each of which grows by `factor`."""

    factor: int

    def __post_init__(self) -> None:
        check_sizes(self, "factor")

    def __call__(self, x: Any, params: Any, state: Any) -> tuple[Any, Any]:
        return ops.pixel_shuffle(as_array(x), self.factor), state
