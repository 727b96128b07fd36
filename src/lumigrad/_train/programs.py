"""The calls that a TrainState can make, each as one function that can be recorded."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from .. import _primitives as P
from .._autodiff.boundary import Layout
from .._components import Axes, ComponentArray
from .._core import Value, full, trees
from .._core.errors import ShapeError
from .._core.typing import Float, Params, Tree
from .._numpy_api import wrap, wrap_array
from ..nn import testmode
from .history import Columns
from .objectives import apply_model
from .packing import Packed, pack
from .step import Evaluation, Method, Problem
from .variables import Variables

Returned = TypeVar("Returned")
Result = tuple[Variables, Returned]  # the variables afterwards, and what the caller gets
Program = Callable[[Method, Problem, Variables, Any], Result[Returned]]


class Header:
    """What is known of a report when it is recorded. A tree's leaf."""

    __lumigrad_watch__ = ()

    def __init__(self, columns: Columns, width: int, rows: int) -> None:
        self.columns = columns
        self.width = width
        self.rows = rows


def train_step(
    method: Method, problem: Problem, now: Variables, batch: object
) -> Result[tuple[Float, Tree]]:
    then, evaluation, _ = method.step(problem, now, method.batch(batch))
    return then, (wrap(evaluation.loss), evaluation.stats.tree())


def compute_gradients(
    method: Method, problem: Problem, now: Variables, batch: object
) -> Result[tuple[Params, Float, Tree]]:
    gradient, (loss, state, stats) = method.gradient(problem, now, method.batch(batch))
    gradient = [P.transfer(part, method.device) for part in gradient]  # even a constant one
    then = method.advance(now, state, None, method.finite(now, gradient, loss))
    if method.skips:
        # Only the gradient can tell the second half that the loss was not finite.
        gradient = [
            P.select(P.broadcast_to(P.is_finite(loss), part.shape), part, math.nan)
            for part in gradient
        ]
    return then, (now.params.layout.rebuild(gradient), wrap(loss), stats.tree())


def apply_gradients(method: Method, _: Problem, now: Variables, grads: object) -> Result[None]:
    placed = method.placed(grads, "grads").tree()
    gradient = fitted(placed, now.params.layout, "apply_gradients: grads").values
    return method.advance(now, now.state, gradient, method.finite(now, gradient)), None


def reported_step(
    method: Method, problem: Problem, now: Variables, batch: object
) -> Result[tuple[Header, np.ndarray]]:
    packed = method.batch(batch)
    then, evaluation, finite = method.step(problem, now, packed)
    return then, _reported(evaluation, finite, packed)


def validate(
    method: Method, problem: Problem, now: Variables, batch: object
) -> Result[tuple[Header, np.ndarray]]:
    packed = method.batch(batch, "validation")
    return now, _reported(method.evaluate(problem, now, packed), full((), True, bool), packed)


def predict(method: Method, _: Problem, now: Variables, x: object) -> Result[object]:
    inputs, state = method.batch(x, "x").tree(), testmode(now.state.tree())
    output = apply_model(method.model, inputs, now.params.tree(), state)[0]
    return now, pack(output, "the model's output").tree()


def fitted(tree: Any, layout: Layout, what: str) -> Packed:
    """`tree` in the parameters' layout and dtypes."""
    if layout.structure.kind is ComponentArray and isinstance(tree, Mapping):
        tree = ComponentArray(tree)
    structure = trees.flatten(tree)[1]
    expected, given = layout.structure.extra, structure.extra
    if isinstance(expected, Axes) and isinstance(given, Axes) and given is not expected:
        raise ShapeError(f"{what}: expected the layout {expected}, got {given}.")
    return Packed(layout.match(tree, what), layout)


def _reported(evaluation: Evaluation, counts: Value, batch: Packed) -> tuple[Header, np.ndarray]:
    vector, columns = evaluation.report(counts)
    rows = next((value.shape[0] for value in batch.values if value.shape), 0) or 1
    # Histories are kept on the CPU.
    return Header(columns, vector.shape[0], rows), wrap_array(P.transfer(vector, None))
