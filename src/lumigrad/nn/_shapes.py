"""Layers that change an input's shape and have no parameters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from .. import _primitives as P
from .. import ops
from .._core import Tracer
from .._core.errors import ArgumentError, ArgumentTypeError, BoundsError, ShapeError
from .._core.typing import Array, ArrayLike, Operand, Params, ShapeLike, State, Tree
from .._numpy_api import unwrap, wrap_array
from ..ops._geometry import PerAxis
from ..ops._operands import as_int, as_tuple, normalize_axis
from ..ops._padded import Padded, checked_lengths, padded_like
from ._fields import check_per_axis, check_shape, check_sizes, lists_to_tuples, set_field
from ._inputs import as_array
from ._layer import Layer
from ._paths import running_layer


def _reshape_rows(x: Operand, shape: tuple[int, ...]) -> Array:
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

    def __call__(self, x: Tree, params: Params, state: State) -> tuple[Tree, State]:
        return x, state


@dataclass(frozen=True)
class Flatten(Layer):
    """Joins all axes after the batch into one.

    Example:
        >>> nn.Flatten()(np.ones((1, 3, 8, 8)), {}, {})[0].shape
        (1, 192)
    """

    def __call__(self, x: ArrayLike, params: Params, state: State) -> tuple[Array, State]:
        return _reshape_rows(x, (-1,)), state


@dataclass(frozen=True)
class Reshape(Layer):
    """Gives each row of the batch a new shape.

    Args:
        shape: The shape of a row, without the batch axis. One size may be -1, to take what is left.

    Example:
        >>> nn.Reshape((3, -1))(np.ones((1, 3, 8, 8)), {}, {})[0].shape
        (1, 3, 64)
    """

    shape: ShapeLike

    def __post_init__(self) -> None:
        check_shape(self, "shape", least=-1)
        sizes = as_tuple(self.shape)
        if 0 in sizes or sizes.count(-1) > 1:
            raise ArgumentError(
                f"Reshape: expected positive sizes and at most one -1, got {self.shape}."
            )

    def __call__(self, x: ArrayLike, params: Params, state: State) -> tuple[Array, State]:
        return _reshape_rows(x, as_tuple(self.shape)), state


@dataclass(frozen=True)
class SelectDim(Layer):
    """Takes some positions along one axis.

    On the time axis of a `Padded`, a negative integer counts from each row's own end.

    Args:
        axis: The axis, where 0 is the batch.
        index: An integer, which drops the axis, or a slice or several integers, which keep it.

    Example:
        >>> nn.SelectDim(1, -1)(np.array([[1, 2, 3], [4, 5, 6]]), {}, {})[0].tolist()
        [3, 6]
    """

    axis: int
    index: int | slice | Sequence[int]

    def __post_init__(self) -> None:
        set_field(self, "axis", as_int("SelectDim", "axis", self.axis, None))
        if not isinstance(self.index, slice):
            numbers = [as_int("SelectDim", "index", i, None) for i in np.ravel(self.index)]
            set_field(self, "index", tuple(numbers) if np.ndim(self.index) else numbers[0])

    def __hash__(self) -> int:
        return hash((self.axis, repr(self.index)))  # Slices have no hash before Python 3.12.

    def __call__(self, x: Operand, params: Params, state: State) -> tuple[Tree, State]:
        array = as_array(x.values if isinstance(x, Padded) else x)
        axis = normalize_axis("the input", self.axis, array.shape)
        if isinstance(x, Padded) and axis < 2:
            return self._step_of_each(x, axis), state
        index = list(self.index) if isinstance(self.index, Sequence) else self.index
        y = array[(slice(None),) * axis + (index,)]
        return padded_like(x, y, x.mask) if isinstance(x, Padded) else y, state

    def _step_of_each(self, x: Padded, axis: int) -> Operand:
        if axis == 0 or not isinstance(self.index, int):
            raise ArgumentTypeError(
                f"of a Padded, it can take features or one step, got the index {self.index} on "
                f"axis {axis}."
            )
        lengths = checked_lengths(x)
        steps = P.add(lengths if self.index < 0 else np.zeros(len(x), np.int64), self.index)
        inside = P.bitwise_and(P.less_equal(0, steps), P.less(steps, lengths))
        # Compiled code runs the check when no layer is running, so the message holds the path.
        where = f"{running_layer()}: " if isinstance(lengths, Tracer) else ""
        message = f"{where}a sequence of length {{}} has no step {self.index}."
        P.check(P.all_true(inside), P.Failure(BoundsError, message), P.reduce_min(lengths, [0]))
        return wrap_array(P.gather(unwrap(x.values), [np.arange(len(x)), steps]))


@dataclass(frozen=True)
class ReverseSequence(Layer):
    """Reverses one axis. Each row of a `Padded` is reversed within its own length.

    Args:
        axis: By default, the time axis of (N, T, ...), or the only axis of a vector.

    Example:
        >>> batch = nn.Padded.from_list([[1, 2, 3], [4, 5]])
        >>> nn.ReverseSequence()(batch, {}, {})[0].values.tolist()
        [[3, 2, 1], [5, 4, 0]]
    """

    axis: int | None = None

    def __post_init__(self) -> None:
        if self.axis is not None:
            set_field(self, "axis", as_int("ReverseSequence", "axis", self.axis, None))

    def __call__(self, x: Operand, params: Params, state: State) -> tuple[Tree, State]:
        array = as_array(x.values if isinstance(x, Padded) else x)
        default = 0 if array.ndim == 1 else 1
        axis = normalize_axis("the input", default if self.axis is None else self.axis, array.shape)
        if not isinstance(x, Padded):
            return np.flip(array, axis), state
        if axis == 0:
            return x[::-1], state
        if axis > 1:
            return padded_like(x, np.flip(array, axis), x.mask), state
        rows, steps = np.indices(x.shape[:2])
        mirrored = np.maximum(wrap_array(checked_lengths(x))[:, None] - 1 - steps, 0)
        y = wrap_array(P.gather(unwrap(array), [rows, unwrap(mirrored)]))
        return padded_like(x, y, x.mask), state


@dataclass(frozen=True)
class Upsample(Layer):
    """Resizes the spatial axes of (N, C, *spatial) by `scale`, or to `size`.

    Args:
        scale: The factor for the lengths, which are rounded down: one number for all spatial axes,
            or a tuple with one for each.
        size: The new spatial shape, in the same form. Give either this or `scale`.
        mode: "nearest" or "linear".
        align_corners: With "linear", keep the centres of the corner elements in place. Otherwise
            their outer edges are kept.

    Example:
        >>> nn.Upsample(2)(np.ones((1, 3, 8, 8)), {}, {})[0].shape
        (1, 3, 16, 16)
    """

    scale: float | Sequence[float] | None = None
    _: KW_ONLY
    size: PerAxis | None = None
    mode: str = "nearest"
    align_corners: bool = False

    def __post_init__(self) -> None:
        if (self.scale is None) == (self.size is None):
            raise ArgumentError(
                f"Upsample: give either scale or size, got scale={self.scale} and size={self.size}."
            )
        lists_to_tuples(self, "scale")
        check_per_axis(self, "size")

    def __call__(self, x: ArrayLike, params: Params, state: State) -> tuple[Array, State]:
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
    """Moves channels into the spatial axes, each of which grows by `factor`.

    With `r` for `factor`, it maps images `(N, C * r * r, H, W)` to `(N, C, H * r, W * r)`.

    Args:
        factor: By how many times each spatial axis grows.

    Example:
        >>> nn.PixelShuffle(2)(np.ones((1, 12, 8, 8)), {}, {})[0].shape
        (1, 3, 16, 16)
    """

    factor: int

    def __post_init__(self) -> None:
        check_sizes(self, "factor")

    def __call__(self, x: ArrayLike, params: Params, state: State) -> tuple[Array, State]:
        return ops.pixel_shuffle(as_array(x), self.factor), state
