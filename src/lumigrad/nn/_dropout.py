"""Layers that drop random elements in training, and pass their input on in test mode."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .. import ops, random
from .._core.errors import ShapeError
from ._inputs import as_array, check_number, entry, freeze
from ._layer import Layer
from ._stepwise import stepwise


def random_state(rng: np.random.Generator) -> dict[str, Any]:
    return {"key": random.key(int(rng.integers(2**63))), "training": True}


def next_key(state: Any) -> tuple[Any, dict[str, Any]]:
    """A key to use now, and the state with another for the next call."""
    keys = random.split(entry(state, "key"))
    return keys[1], {**state, "key": keys[0]}


@dataclass(frozen=True)
class _Dropping(Layer):
    p: float = 0.5

    def __post_init__(self) -> None:
        check_number(self, "p", high=1)

    def init_state(self, rng: np.random.Generator) -> dict[str, Any]:
        return random_state(rng)

    def _drop(self, key: Any, x: Any) -> Any:
        raise NotImplementedError

    @stepwise(feature_axes=0)
    def __call__(self, x: Any, params: Any, state: Any) -> tuple[Any, Any]:
        if not entry(state, "training") or self.p == 0:
            return x, state
        key, state = next_key(state)
        return self._drop(key, as_array(x)), state


@dataclass(frozen=True)
class Dropout(_Dropping):
    """Zeroes each element with probability `p`, and divides the rest by `1 - p`.

    The mask varies along `axes`, by default all: `axes=(0, 1)` drops whole channels.
    """

    _: KW_ONLY
    axes: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        freeze(self, "axes")

    def _drop(self, key: Any, x: Any) -> Any:
        return ops.dropout(key, x, self.p, axes=self.axes)


@dataclass(frozen=True)
class AlphaDropout(Dropout):
    """Dropout that keeps a mean of 0 and a variance of 1, for networks with `ops.selu`."""

    def _drop(self, key: Any, x: Any) -> Any:
        return ops.alpha_dropout(key, x, self.p, axes=self.axes)


@dataclass(frozen=True)
class VariationalDropout(_Dropping):
    """Dropout on sequences `(N, T, features)` with one mask for all steps of each."""

    def _drop(self, key: Any, x: Any) -> Any:
        if x.ndim < 3:
            raise ShapeError(
                f"expected sequences of shape (N, T, features), got {x.shape}. "
                "Without a time axis, use nn.Dropout."
            )
        return ops.dropout(key, x, self.p, axes=(0, *range(2, x.ndim)))
