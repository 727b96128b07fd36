"""The record that defines an operation, the forms of its rules, and `bind`, which applies it.

Every rule also gets the primitive's parameters, as keywords. They must be hashable.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from .levels import PrimitiveParams, Results, Tracer, Value, active, escaped_error
from .types import Shape

# The tangent or cotangent of each of several values. None is zero.
Tangents: TypeAlias = Sequence[Value | None]
# A label for each axis of a value. None is an axis whose positions a primitive mixes or moves.
AxisLabels: TypeAlias = Sequence[Hashable]

# Every primitive, by name. Making one adds it.
PRIMITIVES: dict[str, Primitive] = {}


class Linear(NamedTuple):
    """Stands for an operand whose cotangent a transpose rule has to give."""

    shape: Shape
    dtype: np.dtype


# `(*operands, **params)` gives the results: in NumPy for `evaluate`, in primitives for `expand`.
ValueRule: TypeAlias = Callable[..., Results]
# `(*types, **params)` gives the result's ArrayType, or a list of them for multiple results. It
# raises GraphError if the operands do not fit.
TypeRule: TypeAlias = Callable[..., Any]
# `(builder, values, params)` gives the results, in place of a GraphBuilder's adding one node.
StageRule: TypeAlias = Callable[..., Results]

# In these protocols, `*args: Any, **params: Any` lets each rule name its own parameters.


class JVPRule(Protocol):
    """Gives the result and its tangent, or a list of each for multiple results. At least one of
    the operands' `tangents` is not None."""

    def __call__(
        self,
        primitive: Primitive,
        primals: list[Value],
        tangents: list[Value | None],
        /,
        *args: Any,
        **params: Any,
    ) -> tuple[Results, Results]: ...


class BatchRule(Protocol):
    """Gives the result for a whole batch. `batched` says which values have the batch axis, which
    is always the first. With multiple results it gives them, and which of them have that axis."""

    def __call__(
        self,
        primitive: Primitive,
        values: list[Value],
        batched: list[bool],
        /,
        *args: Any,
        **params: Any,
    ) -> Results: ...


class TransposeRule(Protocol):
    """Gives a cotangent or None for each operand. The operands in which the primitive is being
    transposed come as `Linear`, and the others as values."""

    def __call__(self, cotangent: Results, /, *operands: Any, **params: Any) -> Tangents: ...


class LabelsRule(Protocol):
    """From their shapes, gives labels as in einsum for each operand and then for the one result.

    Positions along the axes with one label are independent of each other, so the compiler may cut
    such an axis into blocks. The primitive sums, or `reduces`, over a label that the result lacks.
    """

    def __call__(
        self, operands: Sequence[Shape], result: Shape, /, *args: Any, **params: Any
    ) -> list[AxisLabels]: ...


class DependenceRule(Protocol):
    """From the operands' marks, gives those of each result, which has its entry of `shapes`.
    `_primitives/dependence.py` explains marks."""

    def __call__(
        self,
        marks: Sequence[np.ndarray],
        operands: Sequence[Value],
        shapes: Sequence[Shape],
        /,
        *args: Any,
        **params: Any,
    ) -> Sequence[np.ndarray]: ...


@dataclass(eq=False, repr=False, slots=True)
class Primitive:
    """Everything about one operation. Each default is safe, and at worst costs speed."""

    name: str
    # The result in NumPy, which every executor must match.
    evaluate: ValueRule
    infer: TypeRule
    jvp: JVPRule
    batch: BatchRule
    # Needed if a JVP rule applies this primitive to a tangent.
    transpose: TransposeRule | None = None
    # The same result from simpler primitives. Native code always uses it, even if the primitive has
    # a lowering. Devices and ONNX keep a few such primitives whole (`accelerator/preparing`).
    expand: ValueRule | None = None
    # What a graph records for this primitive, if that is not simply one node.
    stage: StageRule | None = None
    # Without it, the compiler cuts no axis into blocks.
    labels: LabelsRule | None = None
    # Which operand elements each result element depends on, for `lg.derivative`. Without it the
    # other fields decide, and failing those, each element depends on all others.
    dependence: DependenceRule | None = None
    multiple_results: bool = False
    # It may raise or be observed, so it is never dropped, merged or moved past another effect.
    effect: bool = False
    # Its operands have the result's shape, and a fused kernel may compute it element by element.
    elementwise: bool = False
    # Each element of its result comes from the same position in the operands. Implied by
    # `elementwise`.
    keeps_positions: bool = False
    commutative: bool = False
    # Its result shows the elements of its one operand through other strides, and costs nothing.
    view: bool = False
    # It picks and places its operands' elements, and never scales them. Implied by `view`.
    moves_elements: bool = False
    # Repeating it costs less than storing its result and reading that back. Implied by `view`.
    cheap: bool = False
    # Its result is its first operand with some elements changed, so it can run in place.
    overwrites: bool = False
    # It treats the real and the imaginary parts of complex values alike and separately, provided
    # that its parameter `operation`, if it has one, is "add" or "set".
    by_parts: bool = False
    # For a reduction over `axes`: "add", "multiply", "maximum" or "minimum".
    reduces: str | None = None

    def __post_init__(self) -> None:
        self.keeps_positions |= self.elementwise
        self.moves_elements |= self.view
        self.cheap |= self.view
        PRIMITIVES[self.name] = self

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Callable[[str], Primitive], tuple[str]]:
        return _named, (self.name,)

    def bind(self, *values: Value, **params: object) -> Results:
        """Apply the primitive at the highest level among `values`, or in NumPy if none is traced.

        Inside a control-flow body, effects and work on outer tracers go to the body, so that they
        run only when it does.
        """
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

    def has_effect(self, params: PrimitiveParams) -> bool:
        """Whether this primitive, or a graph among its parameters, has an effect."""
        if self.effect or not self.multiple_results:
            return self.effect
        return any(getattr(param, "has_effect", False) for param in params.values())


def _named(name: str) -> Primitive:
    return PRIMITIVES[name]
