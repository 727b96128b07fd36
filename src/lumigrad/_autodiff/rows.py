"""Finds which rows of an input each element of a tangent depends on.

It follows the program while that is traced, and adds nothing to it. A value's `Span` is two arrays
of marks (see `_primitives/dependence.py`), which give each element the last and the first row that
it depends on. The last is counted from the start and the first from the end, both from one, so that
either combines by taking the maximum. Zero means no row.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .. import _primitives as P
from .._core import (
    DeviceLevel,
    Graph,
    Level,
    Primitive,
    PrimitiveParams,
    Results,
    Shape,
    Tracer,
    Typed,
    Value,
    Variable,
    compact,
    concrete,
    device_of,
    full,
    is_differentiable,
    peek,
    trace,
)
from .._primitives.dependence import MARK, Marks, by_labels, by_leading_axes, merged

Span = tuple[Marks, Marks]


class RowTracer(Tracer):
    __slots__ = ("span", "value")

    def __init__(self, level: RowLevel, value: Value, span: Span) -> None:
        self.level = level
        self.value = value
        self.span = span
        self.shape = value.shape
        self.dtype = value.dtype

    @property
    def device(self) -> DeviceLevel | None:
        return device_of(self.value)

    def concrete(self, use: str) -> np.ndarray:
        return concrete(self.value, use)

    def peek(self) -> np.ndarray | None:
        return peek(self.value)


class RowLevel(Level):
    def track(self, value: Value) -> Value:
        """`value`, with each row depending on itself."""
        return RowTracer(self, value, _own_rows(value.shape))

    def release(self, value: Value) -> Value:
        return value.value if type(value) is RowTracer and value.level is self else value

    def mixes_rows(self, value: Value) -> bool:
        """Whether a row of `value` depends on another row of the tracked input."""
        if not self.owns(value):
            return False
        pairs = zip(value.span, _own_rows(value.shape), strict=True)
        return any(np.any(compact(marks) > compact(own)) for marks, own in pairs)

    def process(
        self, primitive: Primitive, values: Sequence[Value], params: PrimitiveParams
    ) -> Results:
        operands = [self.release(value) for value in values]
        result = primitive.bind(*operands, **params)
        results = result if primitive.multiple_results else [result]
        spans = [value.span if self.owns(value) else (_blank(value),) * 2 for value in values]
        sides = [
            _follow(primitive, side, operands, results, params) for side in zip(*spans, strict=True)
        ]
        tracked = [
            RowTracer(self, value, (last, first)) if compact(last).any() else value
            for value, last, first in zip(results, *sides, strict=True)
        ]
        return tracked if primitive.multiple_results else tracked[0]


def _own_rows(shape: Shape) -> Span:
    counting = np.arange(1, shape[0] + 1, dtype=MARK).reshape(-1, *[1] * (len(shape) - 1))
    return np.broadcast_to(counting, shape), np.broadcast_to(counting[::-1], shape)


def _blank(like: Typed) -> Marks:
    return full(like.shape, 0, MARK)


def _follow(
    primitive: Primitive,
    marks: Sequence[Marks],
    operands: Sequence[Value],
    results: Sequence[Value],
    params: PrimitiveParams,
) -> list[Marks]:
    """The results' marks. An operand is a value, or a variable if it is unknown."""
    if not any(is_differentiable(x.dtype) for x in results) or primitive is P.stop_gradient:
        return list(map(_blank, results))
    shapes = [x.shape for x in results]
    if primitive.dependence is not None:
        found = primitive.dependence(marks, operands, shapes, **params)
    elif primitive.elementwise:
        found = [merged(marks, shapes[0])]
    elif primitive.view:
        found = [primitive.evaluate(*marks, **params)]
    elif primitive.expand is not None:
        found = _expanded(primitive, marks, operands, params)
    elif primitive.labels is not None:
        labels = primitive.labels([part.shape for part in marks], shapes[0], **params)
        found = [by_labels(marks, labels, shapes[0])]
    else:
        found = [by_leading_axes(marks, shape, 0) for shape in shapes]
    pairs = zip(found, results, strict=True)
    return [
        np.broadcast_to(part, x.shape) if is_differentiable(x.dtype) else _blank(x)
        for part, x in pairs
    ]


def marks_through(graph: Graph, marks: Sequence[Marks]) -> list[Marks]:
    """The marks of a graph's outputs, from those of its inputs."""
    known = dict(zip(graph.inputs, marks, strict=True))

    def read(variables: Sequence[Variable]) -> list[Marks]:
        return [known[v] if v in known else _blank(v) for v in variables]

    for node in graph.nodes:
        inputs = read(node.inputs)
        if any(compact(part).any() for part in inputs):
            operands = [v if v.constant is None else v.constant for v in node.inputs]
            found = _follow(node.primitive, inputs, operands, node.outputs, node.params)
            known.update(zip(node.outputs, found, strict=True))
    return read(graph.outputs)


def _expanded(
    primitive: Primitive, marks: Sequence[Marks], operands: Sequence[Value], params: PrimitiveParams
) -> list[Marks]:
    def expansion(*inputs: Value) -> Sequence[Value]:
        assert primitive.expand is not None
        outputs = primitive.expand(*inputs, **params)
        return outputs if primitive.multiple_results else [outputs]

    graph, captured = trace(expansion, operands)
    return marks_through(graph, [*map(_blank, captured), *marks])
