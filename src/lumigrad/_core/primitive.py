"""The record that defines an operation, and `bind`, which applies one."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .levels import Tracer, Value, active, escaped_error
from .types import Shape

Rule = Callable[..., Any]
# A label for each axis of a value. None is an axis whose positions a primitive mixes or moves.
AxisLabels = Sequence[Hashable]

PRIMITIVES: dict[str, Primitive] = {}


class Linear(NamedTuple):
    """Stands for an operand whose cotangent a transpose rule has to give."""

    shape: Shape
    dtype: np.dtype


@dataclass(eq=False, repr=False, slots=True)
class Primitive:
    """Everything about one operation. Its keyword parameters must be hashable.

    evaluate(*arrays, **params): the NumPy result, which is the oracle for every executor.
    infer(*types, **params): the result's ArrayType.
    jvp(primitive, primals, tangents, **params): (result, tangent). None is a zero tangent.
    batch(primitive, values, batched, **params): the result. The batch axis is always first;
        `batched` says which values have one. With multiple results: (results, batched).
    transpose(cotangent, *operands, **params): a cotangent or None for each operand, where the
        primitive is linear in the operands given as `Linear`.
    expand(*values, **params): the same result from simpler primitives, for executors that have
        no kernel for this one.
    stage(builder, values, params): replaces the recording of one node in a graph.
    labels(operands, result, **params): from their shapes, AxisLabels for each operand and then the
        one result. Positions along axes with one label are independent, and the primitive sums, or
        `reduces`, over a label that the result lacks. The compiler may then cut such an axis into
        blocks. Without this rule it cuts none.
    reach(marks, operands, shapes, **params): for each result, what its elements depend on (see
        `_primitives/reach.py`). Without this rule the other fields decide, and failing those,
        every element depends on every other.
    """

    name: str
    evaluate: Rule
    infer: Rule
    jvp: Rule
    batch: Rule
    transpose: Rule | None = None
    expand: Rule | None = None
    stage: Rule | None = None
    labels: Rule | None = None
    reach: Rule | None = None
    multiple_results: bool = False
    # It may raise or be observed, so it is never dropped, merged or moved past another effect.
    effect: bool = False
    elementwise: bool = False
    commutative: bool = False
    # Its result shows the elements of its one operand through other strides, and costs nothing.
    view: bool = False
    # For a reduction over `axes`: "add", "multiply", "maximum" or "minimum".
    reduces: str | None = None

    def __post_init__(self) -> None:
        PRIMITIVES[self.name] = self

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)

    def bind(self, *values: Value, **params: Any) -> Any:
        """Apply the primitive at the highest level among `values`."""
        top = None
        for value in values:
            if isinstance(value, Tracer):
                level = value.level
                if level.finished:
                    raise escaped_error(self.name)
                if top is None or level.rank > top.rank:
                    top = level
        body = active.body
        if body is not None:
            if top is None:
                top = body if self.has_effect(params) else None
            elif top.rank < body.rank:
                top = body
        if top is None:
            return self.evaluate(*values, **params)
        return top.process(self, values, params)

    def has_effect(self, params: dict[str, Any]) -> bool:
        """Whether this primitive, or a graph among its parameters, has an effect."""
        if self.effect or not self.multiple_results:
            return self.effect
        return any(getattr(param, "has_effect", False) for param in params.values())


def _named(name: str) -> Primitive:
    return PRIMITIVES[name]
