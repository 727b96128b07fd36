"""The two halves of a parallel step, between which the ranks add up their gradients."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ... import _primitives as P
from ..._autodiff.boundary import Layout
from ..._core import Value, full
from ..._core.typing import Tree
from ..._numpy_api import wrap, wrap_array
from ..reports import StatShapes, make_report
from ..step import BoundObjective, Stepper
from ..transitions import Result
from ..variables import Variables
from .sharing import SharedState, with_own_keys, with_shared_keys


class GradientInfo:
    """What is known of a LocalGradient's results when it is recorded. It is no tuple, so that a
    replay returns it as one constant."""

    __lumigrad_watch__ = ()

    def __init__(self, state: Layout, stat_shapes: StatShapes, loss_dtype: np.dtype) -> None:
        self.shared = SharedState(state)
        self.state = state
        self.stat_shapes = stat_shapes
        self.loss_dtype = loss_dtype


@dataclass(frozen=True)
class LocalGradient:
    """The first half, which changes nothing. It gives the flat gradient, the report, the new
    state's values, the stats and a GradientInfo."""

    rank: int

    def __call__(
        self, stepper: Stepper, bound: BoundObjective, current: Variables, batch: object
    ) -> Result[tuple[Tree, ...]]:
        own = with_own_keys(current.state, self.rank)
        gradient, evaluation = stepper.gradient(
            bound, current._replace(state=own), stepper.batch(batch)
        )
        state = with_shared_keys(evaluation.state, own, current.state)
        report, stat_shapes = make_report(full((), True, bool), evaluation.loss, evaluation.stats)
        return current, (
            wrap_array(flattened(gradient, current.params.layout)),
            wrap_array(report),
            list(map(wrap_array, state.values)),
            evaluation.stats.tree(),
            GradientInfo(state.layout, stat_shapes, evaluation.loss.dtype),
        )

    def __str__(self) -> str:
        return "this rank's gradient"


@dataclass(frozen=True)
class SharedUpdate:
    """The second half. Its batch is the flat gradient, the loss and the state that all ranks agree
    on. It gives whether the step was taken."""

    updates: bool  # if not, only the state advances

    def __call__(
        self,
        stepper: Stepper,
        _: BoundObjective,
        current: Variables,
        given: tuple[object, object, object],
    ) -> Result[np.bool_]:
        flat, loss = stepper.placed(given[:2], "the gradient").values
        state, gradient = (
            stepper.placed(given[2], "the state"),
            unflattened(flat, current.params.layout),
        )
        finite = stepper.finite(current, gradient, loss)
        return stepper.advance(current, state, gradient if self.updates else None, finite), wrap(
            finite
        )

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
