"""The calls that a TrainState can make, each as a pure function that a tape can record."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np

from .. import _primitives as P
from .._autodiff.boundary import Layout
from .._components import Axes, ComponentArray
from .._core import Value, full, trees
from .._core.errors import ShapeError
from .._core.typing import Float, Params, Tree
from .._numpy_api import wrap, wrap_array
from ..nn import testmode
from .objectives import apply_model
from .packing import Packed, pack
from .reports import ReportHeader, make_report
from .step import BoundObjective, Evaluation, Stepper
from .variables import Variables

Returned = TypeVar("Returned")
Result = tuple[Variables, Returned]  # the variables afterwards, and what the caller gets
Transition = Callable[[Stepper, BoundObjective, Variables, Tree], Result[Returned]]


def train_step(
    stepper: Stepper, bound: BoundObjective, current: Variables, batch: object
) -> Result[tuple[Float, Tree]]:
    updated, evaluation, _ = stepper.step(bound, current, stepper.batch(batch))
    return updated, (wrap(evaluation.loss), evaluation.stats.tree())


def compute_gradients(
    stepper: Stepper, bound: BoundObjective, current: Variables, batch: object
) -> Result[tuple[Params, Float, Tree]]:
    gradient, (loss, state, stats) = stepper.gradient(bound, current, stepper.batch(batch))
    gradient = [P.transfer(part, stepper.device) for part in gradient]  # even a constant one
    updated = stepper.advance(current, state, None, stepper.finite(current, gradient, loss))
    if stepper.skips_nonfinite:
        # Only the gradient can tell the second half that the loss was not finite.
        gradient = [
            P.select(P.broadcast_to(P.is_finite(loss), part.shape), part, math.nan)
            for part in gradient
        ]
    return updated, (current.params.layout.rebuild(gradient), wrap(loss), stats.tree())


def apply_gradients(
    stepper: Stepper, _: BoundObjective, current: Variables, grads: object
) -> Result[None]:
    placed = stepper.placed(grads, "grads").tree()
    gradient = in_layout(placed, current.params.layout, "apply_gradients: grads").values
    return stepper.advance(
        current, current.state, gradient, stepper.finite(current, gradient)
    ), None


def reported_step(
    stepper: Stepper, bound: BoundObjective, current: Variables, batch: object
) -> Result[tuple[ReportHeader, np.ndarray]]:
    """A step of `fit`."""
    packed = stepper.batch(batch)
    updated, evaluation, finite = stepper.step(bound, current, packed)
    return updated, _reported(evaluation, finite, packed)


def validate(
    stepper: Stepper, bound: BoundObjective, current: Variables, batch: object
) -> Result[tuple[ReportHeader, np.ndarray]]:
    packed = stepper.batch(batch, "validation")
    return current, _reported(
        stepper.evaluate(bound, current, packed), full((), True, bool), packed
    )


def predict(stepper: Stepper, _: BoundObjective, current: Variables, x: object) -> Result[object]:
    inputs, state = stepper.batch(x, "x").tree(), testmode(current.state.tree())
    output = apply_model(stepper.model, inputs, current.params.tree(), state)[0]
    return current, pack(output, "the model's output").tree()


def in_layout(tree: Params, layout: Layout, what: str) -> Packed:
    """`tree` in the parameters' layout and dtypes."""
    if layout.structure.kind is ComponentArray and isinstance(tree, Mapping):
        tree = ComponentArray(tree)
    structure = trees.flatten(tree)[1]
    expected, given = layout.structure.extra, structure.extra
    if isinstance(expected, Axes) and isinstance(given, Axes) and given is not expected:
        raise ShapeError(f"{what}: expected the layout {expected}, got {given}.")
    return Packed(layout.match(tree, what), layout)


def _reported(
    evaluation: Evaluation, is_taken: Value, batch: Packed
) -> tuple[ReportHeader, np.ndarray]:
    vector, stat_shapes = make_report(is_taken, evaluation.loss, evaluation.stats)
    rows = next((value.shape[0] for value in batch.values if value.shape), 0) or 1
    # Histories are kept on the CPU.
    return ReportHeader(stat_shapes, vector.shape[0], rows), wrap_array(P.transfer(vector, None))
