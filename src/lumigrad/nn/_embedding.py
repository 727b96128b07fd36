"""Embeddings of tokens and of positions."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

import numpy as np

from .. import _primitives as P
from .._autodiff import stop_gradient
from .._core import FLOAT64, Tracer, is_differentiable
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._core.typing import Array, Params, State, Tree
from .._numpy_api import unwrap, wrap_array
from ..init import Initializer, normal
from ..ops._arithmetic import broadcasts_to
from ._entries import own_entry
from ._fields import check_functions, check_number, check_sizes
from ._inputs import as_array, as_features, initialize, unpack_tuple
from ._layer import Layer
from ._paths import running_layer
from ._stepwise import stepwise


@dataclass(frozen=True)
class Embedding(Layer):
    """Looks integers up in a learned table.

    It maps integers in `[0, count)`, of any shape, to that shape with a last axis of `size`. Its
    parameter is `weight`, of shape (count, size).

    Args:
        count: The number of rows, such as the size of a vocabulary.
        size: The number of features in a row.
        padding_index: A row that starts at zero and gets no gradient.
        init_weight: A function `(rng, shape)` for the first table. By default it is standard
            normal.

    Example:
        >>> layer = nn.Embedding(100, 8)
        >>> layer(np.array([[4, 7, 99]]), *lg.setup(layer))[0].shape
        (1, 3, 8)
    """

    count: int
    size: int
    _: KW_ONLY
    padding_index: int | None = None
    init_weight: Initializer | None = None

    def __post_init__(self) -> None:
        check_sizes(self, "count", "size")
        check_functions(self, "init_weight")
        if self.padding_index is not None:
            check_sizes(self, "padding_index", least=-self.count)
            if self.padding_index >= self.count:
                raise ArgumentError(
                    f"Embedding: padding_index must be < {self.count}, got {self.padding_index}."
                )

    def init_params(self, rng: np.random.Generator) -> dict[str, Tree]:
        weight = initialize(self.init_weight or normal, rng, (self.count, self.size))
        if self.padding_index is not None:
            weight[self.padding_index] = 0
        return {"weight": weight}

    @stepwise(feature_axes=0)
    def __call__(self, x: Tree, params: Params, state: State) -> tuple[Array, State]:
        weight, index = own_entry(params, "weight"), unwrap(x, "the input")
        if index.dtype.kind not in "iu":
            raise ArgumentTypeError(
                f"expected integer indices, got {index.dtype}. Convert them with x.astype(int)."
            )
        # Compiled code runs the check when no layer is running, so the message holds the path.
        what = running_layer() if isinstance(index, Tracer) else "lookup"
        index = P.checked_index(index, weight.shape[0], what, wrap=False)
        y = wrap_array(P.gather(unwrap(weight), [index]))
        if self.padding_index is not None:
            padding = wrap_array(index)[..., None] == self.padding_index % self.count
            y = np.where(padding, stop_gradient(y), y)
        return y, state


@dataclass(frozen=True)
class _PositionEmbedding(Layer):
    size: int
    _: KW_ONLY
    base: float = 10_000.0

    def __post_init__(self) -> None:
        check_sizes(self, "size")
        check_number(self, "base", low=1)
        if self.size % 2:
            raise ArgumentError(f"{type(self).__name__}: size must be even, got {self.size}.")

    def _sines_and_cosines(self, given: Tree) -> tuple[Array, Array, Array]:
        """The input, and the sines and cosines `(..., T, size / 2)` of its positions."""
        pair = isinstance(given, tuple)
        x, positions = unpack_tuple(given, (2,), "(x, positions)") if pair else (given, None)
        x = as_array(x)
        x = as_features(x, self.size, x.dtype if is_differentiable(x.dtype) else FLOAT64)
        if x.ndim < 2:
            raise ShapeError(f"expected an input of shape (..., T, {self.size}), got {x.shape}.")
        positions = np.arange(x.shape[-2]) if positions is None else as_array(positions)
        if positions.ndim == 2 and x.ndim == 4:
            positions = positions[:, None]  # The same for all heads.
        if not positions.ndim or not broadcasts_to(positions.shape, x.shape[:-1]):
            raise ShapeError(
                f"expected positions of shape (T,) or (N, T) for an input of shape {x.shape}, "
                f"got {positions.shape}."
            )
        # In 64 bits, since float32 would lose the phase of late positions.
        angles = positions[..., None] * self.base ** (-np.arange(0, self.size, 2) / self.size)
        return x, np.sin(angles).astype(x.dtype), np.cos(angles).astype(x.dtype)


def _interleave(even: Array, odd: Array) -> Array:
    return np.stack([even, odd], axis=-1).reshape(*even.shape[:-1], 2 * even.shape[-1])


@dataclass(frozen=True)
class SinusoidalPositionEmbedding(_PositionEmbedding):
    """Adds `sin(t / base ** (2 i / size))` to feature `2 i` of step `t`, the cosine to the next.

    The input has the shape (..., T, size), or is a pair of that and the positions `t`, of shape
    (T,) or (N, T). The output has the same shape. There are no parameters.

    Args:
        size: The length of the input's last axis, which is even.
        base: Sets the slowest frequency, about `1 / base` radians a step.

    Example:
        >>> print(nn.SinusoidalPositionEmbedding(2)(np.zeros((2, 2)), {}, {})[0].round(2))
        [[0.   1.  ]
         [0.84 0.54]]
    """

    @stepwise(feature_axes=1)
    def __call__(self, x: Tree, params: Params, state: State) -> tuple[Array, State]:
        x, sines, cosines = self._sines_and_cosines(x)
        return x + _interleave(sines, cosines), state


@dataclass(frozen=True)
class RotaryPositionEmbedding(_PositionEmbedding):
    """Rotates pair `i` of the features at step `t` by the angle `t / base ** (2 i / size)`.

    The input has the shape (..., T, size), or is a pair of that and the positions `t`, of shape
    (T,) or (N, T). The output has the same shape. There are no parameters.

    Args:
        size: The length of the input's last axis, which is even.
        base: Sets the slowest frequency, about `1 / base` radians a step.
        interleaved: Pair the features `2 i` and `2 i + 1`. Otherwise pair `i` and `i + size / 2`.

    Example:
        >>> x = np.array([[1.0, 0.0], [1.0, 0.0]])
        >>> print(nn.RotaryPositionEmbedding(2)(x, {}, {})[0].round(2))
        [[1.   0.  ]
         [0.54 0.84]]
    """

    _: KW_ONLY
    interleaved: bool = False

    @stepwise(feature_axes=1)
    def __call__(self, x: Tree, params: Params, state: State) -> tuple[Array, State]:
        x, sines, cosines = self._sines_and_cosines(x)
        half = self.size // 2
        a, b = (x[..., ::2], x[..., 1::2]) if self.interleaved else (x[..., :half], x[..., half:])
        rotated = a * cosines - b * sines, a * sines + b * cosines
        y = _interleave(*rotated) if self.interleaved else np.concatenate(rotated, axis=-1)
        return y, state
