"""Layers that drop random elements in training, and pass their input on in test mode."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

import numpy as np

from .. import ops, random
from .._core.errors import ShapeError
from .._core.typing import Array, Axis, Key, Params, State, Tree
from ._entries import own_entry
from ._fields import check_number, lists_to_tuples
from ._inputs import as_array
from ._layer import Layer
from ._stepwise import stepwise


def random_state(rng: np.random.Generator) -> State:
    return {"key": random.key(int(rng.integers(2**63))), "training": True}


def next_key(state: State) -> tuple[Key, State]:
    """A key to use now, and the state with another for the next call."""
    keys = random.split(own_entry(state, "key"))
    return keys[1], {**state, "key": keys[0]}


@dataclass(frozen=True)
class _DropoutBase(Layer):
    p: float = 0.5

    def __post_init__(self) -> None:
        check_number(self, "p", high=1)

    def init_state(self, rng: np.random.Generator) -> State:
        return random_state(rng)

    def _drop(self, key: Key, x: Array) -> Array:
        raise NotImplementedError

    @stepwise(feature_axes=0)
    def __call__(self, x: Tree, params: Params, state: State) -> tuple[Array, State]:
        if not own_entry(state, "training") or self.p == 0:
            return x, state
        key, state = next_key(state)
        return self._drop(key, as_array(x)), state


@dataclass(frozen=True)
class Dropout(_DropoutBase):
    """In training, zeroes each element with probability `p`, and divides the rest by `1 - p`.

    The output has the input's shape, and in test mode it is the input. The state holds a random
    key, so pass the returned state to the next call to get a new mask.

    Args:
        p: The probability that an element is dropped.
        axes: The axes along which the mask varies, by default all. It is shared along the rest, so
            `axes=(0, 1)` drops whole channels.

    Example:
        >>> layer = nn.Dropout(0.5)
        >>> params, state = lg.setup(layer)
        >>> y, state = layer(np.ones(100), params, state)
        >>> print(np.unique(y), layer(np.ones(3), params, lg.testmode(state))[0])
        [0. 2.] [1. 1. 1.]
    """

    _: KW_ONLY
    axes: Axis | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        lists_to_tuples(self, "axes")

    def _drop(self, key: Key, x: Array) -> Array:
        return ops.dropout(key, x, self.p, axes=self.axes)


@dataclass(frozen=True)
class AlphaDropout(Dropout):
    """Dropout that keeps a mean of 0 and a variance of 1, for networks with `ops.selu`.

    The output has the input's shape, and in test mode it is the input. The state holds a random
    key, so pass the returned state to the next call to get a new mask.

    Args:
        p: The probability that an element is dropped.
        axes: The axes along which the mask varies, by default all. It is shared along the rest, so
            `axes=(0, 1)` drops whole channels.

    Example:
        >>> model = nn.Chain(nn.Dense(4, 8, ops.selu), nn.AlphaDropout(0.1))
        >>> model(np.ones((5, 4)), *lg.setup(model))[0].shape
        (5, 8)
    """

    def _drop(self, key: Key, x: Array) -> Array:
        return ops.alpha_dropout(key, x, self.p, axes=self.axes)


@dataclass(frozen=True)
class VariationalDropout(_DropoutBase):
    """Dropout on sequences `(N, T, features)` with one mask for all steps of each.

    The output has the input's shape, and in test mode it is the input. The state holds a random
    key, so pass the returned state to the next call to get a new mask.

    Args:
        p: The probability that an element is dropped.

    Example:
        >>> layer = nn.VariationalDropout(0.5)
        >>> y, state = layer(np.ones((2, 5, 8)), *lg.setup(layer))
        >>> np.array_equal(y[:, 0], y[:, 4])
        True
    """

    def _drop(self, key: Key, x: Array) -> Array:
        if x.ndim < 3:
            raise ShapeError(
                f"expected sequences of shape (N, T, features), got {x.shape}. "
                "Without a time axis, use nn.Dropout."
            )
        return ops.dropout(key, x, self.p, axes=(0, *range(2, x.ndim)))
