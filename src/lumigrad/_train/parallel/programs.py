"""The two halves of a parallel step, between which the ranks add up their gradients."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ... import _primitives as P
from ..._autodiff.boundary import Kind, Layout
from ..._core import Value, full, type_of
from ..history import Columns
from ..objectives import Objective
from ..packing import Packed, builder, cast_floats, pack
from ..programs import Result, joined, single
from ..step import Method, Variables
from .sharing import SharedState, with_own_keys, with_shared_keys


class Manifest:
    """What is known of a rank's contribution when it is recorded. A tree's leaf."""

    def __init__(self, state: Layout, columns: Columns, loss_dtype: np.dtype) -> None:
        self.shared = SharedState(state)
        self.build_state = builder(state)
        self.columns = columns
        self.loss_dtype = loss_dtype


@dataclass(frozen=True)
class Contribute:
    """Gives (flat gradient, report, the new state's values, stats, Manifest); changes nothing."""

    rank: int

    def __call__(
        self, method: Method, objective: Objective, now: Variables, batch: Packed
    ) -> Result:
        own = with_own_keys(now.state, self.rank)
        gradient, evaluation = method.gradient(
            objective, now._replace(state=own), cast_floats(batch, method.dtype)
        )
        state = with_shared_keys(evaluation.state, own, now.state)
        report, columns = evaluation.report(full((), True, bool))
        manifest = Manifest(state.layout, columns, evaluation.loss.dtype)
        parts = [
            single(flattened(gradient, method.dtype), Kind.ARRAY),
            single(report, Kind.ARRAY),
            joined(*[single(value, Kind.ARRAY) for value in state.values]),
            evaluation.stats,
            pack(manifest, "a report"),
        ]
        return Result(now, joined(*parts))

    def __str__(self) -> str:
        return "this rank's gradient"


@dataclass(frozen=True)
class Commit:
    """Takes (flat gradient, loss, state) as all ranks have them. Gives whether the step counts."""

    updates: bool  # if not, only the state advances

    def __call__(self, method: Method, _: None, now: Variables, given: Packed) -> Result:
        flat, loss, *values = given.values
        layout = given.layout
        types = tuple(map(type_of, values))
        state = Packed(values, Layout(layout.structure.children[2], layout.slots[2:], types))
        gradient = unflattened(flat, now.params.layout)
        finite = method.finite(now, gradient, loss)
        then = now._replace(state=state)
        if self.updates:
            then = method.update(then, gradient)
        then = method.accepted(finite, now, then, count=self.updates)
        return Result(then, single(finite, Kind.SCALAR))

    def __str__(self) -> str:
        return "the shared update" if self.updates else "the shared state"


def flattened(parts: list[Value], dtype: np.dtype) -> Value:
    pieces = [P.reshape(P.cast(part, dtype), (math.prod(part.shape),)) for part in parts]
    return P.concatenate(pieces, 0) if pieces else np.zeros(0, dtype)


def unflattened(flat: Value, layout: Layout) -> list[Value]:
    parts, stop = [], 0
    for like in layout.types:
        start, stop = stop, stop + like.size
        parts.append(P.cast(P.reshape(P.take_range(flat, 0, start, stop), like.shape), like.dtype))
    return parts
