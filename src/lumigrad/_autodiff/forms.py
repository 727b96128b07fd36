"""What a value with a tangent remembers about how it was computed.

The chain rule alone gives wrong derivatives where a root is zero. `squares.py` corrects them from a
value's `Form`, and `curvature.py` from its `Expansion`. In each, `age` counts the operations that
it has been passed through.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .._core import Primitive, Value


class Squares(NamedTuple):
    """The value is a sum of squares."""

    # Computes the same sum over the squares of the terms' tangents, which is zero only if no term
    # changes. None once that would keep too many values alive.
    squared_speed: Callable[[], Value] | None
    age: int = 0


class Root(NamedTuple):
    """The value is `abs`, `hypot`, a norm or a square root, with `scalings` applied to it."""

    # Computes the values whose squares sum to the root's square, or if `squared`, that square.
    parts: Callable[[], Sequence[Value]]
    squared: bool
    # Roots with the same source differ only in their `scalings`.
    source: Sequence[object]
    scalings: tuple[Callable[[Value], Value], ...] = ()
    age: int = 0

    def scaled(self, part: Value) -> Value:
        return functools.reduce(lambda value, step: step(value), self.scalings, part)


Form = Squares | Root


class Expansion(NamedTuple):
    """The value is an elementwise function of one root, with this first-order term at its zeros."""

    # The value's derivative by the root where that is zero, and zero elsewhere.
    slope: Value
    # The tangent of what is under the root.
    change: Value
    # Expansions with the same source are in the same root, element by element.
    source: tuple[Primitive, object]
    # Whether the value is a multiple of the root, and so is zero with it.
    vanishes: bool = True
    age: int = 0
    # The root grows as this power of a change in the input: 1/2 for `sqrt`, 1/3 for `cbrt`.
    order: float = 0.5

    def shares_root(self, other: Expansion | None) -> bool:
        return other is not None and all(
            ours is theirs for ours, theirs in zip(self.source, other.source, strict=True)
        )
