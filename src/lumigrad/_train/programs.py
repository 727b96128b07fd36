"""The calls that a TrainState can make, each as one function that can be recorded."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .. import _primitives as P
from .._autodiff.boundary import Kind, Layout
from .._components import Axes, ComponentArray
from .._core import Value, full, trees, type_of
from .._core.errors import ShapeError
from ..nn import testmode
from .history import Columns
from .objectives import Objective, apply_model
from .packing import Packed, cast_floats, pack
from .step import Evaluation, Method, Variables


class Result(NamedTuple):
    variables: Variables
    returned: Packed  # the tree that the caller gets
    # New contents for some of the values passed in, by position. They serve native loops alone.
    carried: Mapping[int, Value] = {}


class Header:
    """What is known of a report when it is recorded. A tree's leaf."""

    def __init__(self, columns: Columns, width: int, rows: int) -> None:
        self.columns = columns
        self.width = width
        self.rows = rows


# Programs are hashable, since they are part of a recording's key.
Program = Callable[[Method, Any, Variables, Packed], Result]


def train_step(method: Method, objective: Objective, now: Variables, batch: Packed) -> Result:
    then, evaluation, _ = method.step(objective, now, cast_floats(batch, method.dtype))
    return Result(then, joined(single(evaluation.loss, Kind.SCALAR), evaluation.stats))


def compute_gradients(
    method: Method, objective: Objective, now: Variables, batch: Packed
) -> Result:
    batch = cast_floats(batch, method.dtype)
    gradient, (loss, state, stats) = method.gradient(objective, now, batch)
    gradient = [P.transfer(part, method.device) for part in gradient]  # even a constant one
    finite = method.finite(now, gradient, loss)
    then = method.accepted(finite, now, now._replace(state=state), count=False)
    if method.skips:
        # Only the gradient can tell the second half that the loss was not finite.
        gradient = [
            P.select(P.broadcast_to(P.is_finite(loss), part.shape), part, math.nan)
            for part in gradient
        ]
    return Result(
        then, joined(Packed(gradient, now.params.layout), single(loss, Kind.SCALAR), stats)
    )


def apply_gradients(method: Method, _: None, now: Variables, grads: Packed) -> Result:
    gradient = fitted(grads.tree(), now.params.layout, "apply_gradients: grads").values
    finite = method.finite(now, gradient)
    then = method.accepted(finite, now, method.update(now, gradient), count=True)
    return Result(then, pack(None, "nothing"))


def reported_step(method: Method, objective: Objective, now: Variables, batch: Packed) -> Result:
    then, evaluation, finite = method.step(objective, now, cast_floats(batch, method.dtype))
    return Result(then, _reported(evaluation, finite, batch))


def validate(method: Method, objective: Objective, now: Variables, batch: Packed) -> Result:
    evaluation = method.evaluate(objective, now, cast_floats(batch, method.dtype))
    return Result(now, _reported(evaluation, full((), True, bool), batch))


def predict(method: Method, _: None, now: Variables, x: Packed) -> Result:
    inputs, state = cast_floats(x, method.dtype).tree(), testmode(now.state.tree())
    output = apply_model(method.model, inputs, now.params.tree(), state)[0]
    return Result(now, pack(output, "the model's output"))


def fitted(tree: Any, layout: Layout, what: str) -> Packed:
    """`tree` in the parameters' layout and dtypes."""
    if layout.structure.kind is ComponentArray and isinstance(tree, Mapping):
        tree = ComponentArray(tree)
    structure = trees.flatten(tree)[1]
    expected, given = layout.structure.extra, structure.extra
    if isinstance(expected, Axes) and isinstance(given, Axes) and given is not expected:
        raise ShapeError(f"{what}: expected the layout {expected}, got {given}.")
    return Packed(layout.match(tree, what), layout)


def single(value: Value, kind: Kind) -> Packed:
    return Packed([value], Layout(trees.LEAF, (kind,), (type_of(value),)))


def joined(*parts: Packed) -> Packed:
    layouts = [part.layout for part in parts]
    layout = Layout(
        trees.Structure(tuple, None, tuple(layout.structure for layout in layouts)),
        tuple(slot for layout in layouts for slot in layout.slots),
        tuple(like for layout in layouts for like in layout.types),
    )
    return Packed([value for part in parts for value in part.values], layout)


def _reported(evaluation: Evaluation, counts: Value, batch: Packed) -> Packed:
    """The pair of a batch's report and its Header."""
    vector, columns = evaluation.report(counts)
    vector = P.transfer(vector, None)  # histories are kept on the CPU
    rows = next((value.shape[0] for value in batch.values if value.shape), 0) or 1
    array = single(vector, Kind.ARRAY)
    return joined(array, pack(Header(columns, vector.shape[0], rows), "a report"))
