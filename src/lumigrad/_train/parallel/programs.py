"""The two halves of a parallel step, between which the ranks add up their gradients."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import _primitives as P
from ..._autodiff.boundary import Layout
from ..._core import Value, full
from ..._numpy_api import wrap, wrap_array
from ..history import Columns
from ..programs import Result
from ..step import Method, Problem
from ..variables import Variables
from .sharing import SharedState, with_own_keys, with_shared_keys


class Manifest:
    """What is known of a rank's contribution when it is recorded. A tree's leaf."""

    __lumigrad_watch__ = ()

    def __init__(self, state: Layout, columns: Columns, loss_dtype: np.dtype) -> None:
        self.shared = SharedState(state)
        self.state = state
        self.columns = columns
        self.loss_dtype = loss_dtype


@dataclass(frozen=True)
class Contribute:
    """Gives (flat gradient, report, the new state's values, stats, Manifest); changes nothing."""

    rank: int

    def __call__(
        self, method: Method, problem: Problem, now: Variables, batch: object
    ) -> Result[tuple[Any, ...]]:
        own = with_own_keys(now.state, self.rank)
        gradient, evaluation = method.gradient(
            problem, now._replace(state=own), method.batch(batch)
        )
        state = with_shared_keys(evaluation.state, own, now.state)
        report, columns = evaluation.report(full((), True, bool))
        return now, (
            wrap_array(flattened(gradient, now.params.layout)),
            wrap_array(report),
            list(map(wrap_array, state.values)),
            evaluation.stats.tree(),
            Manifest(state.layout, columns, evaluation.loss.dtype),
        )

    def __str__(self) -> str:
        return "this rank's gradient"


@dataclass(frozen=True)
class Commit:
    """Takes (flat gradient, loss, state) as all ranks have them. Gives whether the step counts."""

    updates: bool  # if not, only the state advances

    def __call__(
        self, method: Method, _: Problem, now: Variables, given: tuple[object, object, object]
    ) -> Result[np.bool_]:
        flat, loss = method.placed(given[:2], "the gradient").values
        state, gradient = method.placed(given[2], "the state"), unflattened(flat, now.params.layout)
        finite = method.finite(now, gradient, loss)
        return method.advance(now, state, gradient if self.updates else None, finite), wrap(finite)

    def __str__(self) -> str:
        return "the shared update" if self.updates else "the shared state"


def flat_dtype(layout: Layout) -> np.dtype:
    return np.result_type(np.float32, *[like.dtype for like in layout.types])


def flattened(parts: list[Value], layout: Layout) -> Value:
    dtype = flat_dtype(layout)
    pieces = [P.reshape(P.cast(part, dtype), (math.prod(part.shape),)) for part in parts]
    return P.concatenate(pieces, 0) if pieces else np.zeros(0, dtype)


def unflattened(flat: Value, layout: Layout) -> list[Value]:
    parts, stop = [], 0
    for like in layout.types:
        start, stop = stop, stop + like.size
        parts.append(P.cast(P.reshape(P.take_range(flat, 0, start, stop), like.shape), like.dtype))
    return parts
