"""Which rows of an input each element of a tangent depends on.

This follows the structure of the program while it is traced, and adds nothing to it. A value's
`Span` is two arrays of marks: for each element, one more than the last row that reaches it, and
the same for the first row, counted from the end. Zero means no row. Dependencies then combine by
taking the maximum, and broadcast axes keep the arrays small.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _primitives as P
from .._core import (
    DeviceLevel,
    Graph,
    Level,
    Primitive,
    Shape,
    Tracer,
    Value,
    compact,
    concrete,
    device_of,
    full,
    is_differentiable,
    peek,
    trace,
)
from .._core.errors import TraceError
from .._primitives.regions import as_slices
from .lists import cut

Marks = np.ndarray
Span = tuple[Marks, Marks]
_MARK = np.dtype(np.int32)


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

    def process(self, primitive: Primitive, values: Sequence[Value], params: dict[str, Any]) -> Any:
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
    counting = np.arange(1, shape[0] + 1, dtype=_MARK).reshape(-1, *[1] * (len(shape) - 1))
    return np.broadcast_to(counting, shape), np.broadcast_to(counting[::-1], shape)


def _blank(like: Any) -> Marks:
    return full(like.shape, 0, _MARK)


def _merged(parts: Sequence[Marks], shape: Shape) -> Marks:
    return np.broadcast_to(functools.reduce(np.maximum, map(compact, parts)), shape)


def _over(marks: Marks, axes: Sequence[int], keepdims: bool = True) -> Marks:
    return np.asarray(compact(marks).max(tuple(axes), initial=0, keepdims=keepdims))


def _follow(
    primitive: Primitive, marks: Sequence[Marks], operands: Any, results: Any, params: Any
) -> list[Marks]:
    """The results' marks. An operand is a value, or a variable if it is unknown."""
    if not any(is_differentiable(x.dtype) for x in results) or primitive is P.stop_gradient:
        return list(map(_blank, results))
    if primitive.name in _RULES:
        found = _RULES[primitive.name](marks, operands, **params)
    elif primitive.elementwise:
        found = _merged(marks, results[0].shape)
    elif primitive in _MOVES:
        found = primitive.evaluate(*marks, **params)
    elif primitive.expand is not None:
        found = _expanded(primitive, marks, operands, params)
    else:
        # Stacks of matrices and opaque functions. Inside the latter nothing can be seen.
        leading = 1 if primitive.name == "host_call" else marks[0].ndim - 2
        return [_by_leading_axes(marks, result.shape, leading) for result in results]
    pairs = zip(found if primitive.multiple_results else [found], results, strict=True)
    return [
        np.broadcast_to(part, x.shape) if is_differentiable(x.dtype) else _blank(x)
        for part, x in pairs
    ]


def _through(graph: Graph, marks: Sequence[Marks]) -> list[Marks]:
    known = dict(zip(graph.inputs, marks, strict=True))

    def read(variables: Any) -> list[Marks]:
        return [known[v] if v in known else _blank(v) for v in variables]

    for node in graph.nodes:
        inputs = read(node.inputs)
        if any(compact(part).any() for part in inputs):
            operands = [v if v.constant is None else v.constant for v in node.inputs]
            found = _follow(node.primitive, inputs, operands, node.outputs, node.params)
            known.update(zip(node.outputs, found, strict=True))
    return read(graph.outputs)


def _expanded(primitive: Primitive, marks: Any, operands: Any, params: Any) -> Any:
    def expansion(*inputs: Value) -> Sequence[Value]:
        assert primitive.expand is not None
        outputs = primitive.expand(*inputs, **params)
        return outputs if primitive.multiple_results else [outputs]

    graph, captured = trace(expansion, operands)
    found = _through(graph, [*map(_blank, captured), *marks])
    return found if primitive.multiple_results else found[0]


def _by_leading_axes(marks: Sequence[Marks], shape: Shape, leading: int) -> Marks:
    parts = []
    for part in marks:
        kept = leading if part.shape[:leading] == shape[:leading] else 0
        folded = _over(part, range(min(kept, part.ndim), part.ndim), keepdims=False)
        parts.append(folded.reshape(folded.shape + (1,) * (len(shape) - folded.ndim)))
    return _merged(parts, shape)


def _reduce(marks: Any, _: Any, *, axes: Shape) -> Marks:
    return _over(marks[0], axes, keepdims=False)


def _contract(marks: Any, _: Any, *, labels: P.Labels) -> Marks:
    parts = []
    for part, own in zip(marks, labels, strict=False):
        kept = [label for label in own if label in labels.result]
        folded = _over(part, [i for i, label in enumerate(own) if label not in kept], False)
        folded = folded.transpose([kept.index(n) for n in labels.result if n in kept])
        parts.append(folded[tuple(slice(None) if n in kept else None for n in labels.result)])
    return np.maximum(*parts)


def _assemble(marks: Any, _: Any, *, shape: Shape, regions: Any) -> Marks:
    result = np.zeros(shape, _MARK)
    for part, region in zip(marks, regions, strict=True):
        result[as_slices(region)] = np.maximum(result[as_slices(region)], part)
    return result


def _fold(marks: Any, _: Any, *, window: P.Window, lengths: Shape) -> Marks:
    leading = marks[0].ndim - 2 * len(lengths)
    folded = _over(marks[0], range(leading, marks[0].ndim), keepdims=False)
    return folded.reshape(folded.shape + (1,) * len(lengths))


def _known(index: Any, matters: bool) -> np.ndarray | None:
    """An index's value. Under `jit` it is asked for, and so guarded, only if it matters."""
    if isinstance(index, np.ndarray | np.generic):
        return np.asarray(index)
    if isinstance(index, Tracer) and matters:
        with contextlib.suppress(TraceError):
            return concrete(index, "lg.derivative: an index of rows")
    return None


def _varies(marks: Marks, axis: int) -> bool:
    return bool(np.any(compact(marks) != _over(marks, [axis])))


def _gather(marks: Any, operands: Any) -> Marks:
    source, indices = marks[0], []
    for axis, index in enumerate(operands[1:]):
        known = _known(index, _varies(source, axis))
        if known is None:
            source = np.broadcast_to(_over(source, [axis]), source.shape)
        indices.append(np.zeros(index.shape, np.int64) if known is None else known)
    return P.gather_p.evaluate(source, *indices)


def _scatter(marks: Any, operands: Any, *, operation: str) -> Marks:
    target, updates = marks[:2]
    pairs = list(enumerate(operands[2:]))
    known = [_known(index, axis == 0 and index.shape != ()) for axis, index in pairs]
    # What lands at an unknown position may land anywhere along that axis.
    shape = [
        1 if axis < len(known) and known[axis] is None else n for axis, n in enumerate(target.shape)
    ]
    indices = [np.zeros(operands[2].shape, np.int64) if index is None else index for index in known]
    landed = P.scatter_p.evaluate(np.zeros(shape, _MARK), updates, *indices, operation="maximum")
    return np.maximum(compact(target), landed)


def _cond(marks: Any, _: Any, *, if_true: Graph, if_false: Graph) -> list[Marks]:
    pairs = zip(_through(if_true, marks[1:]), _through(if_false, marks[1:]), strict=True)
    return [_merged(pair, pair[0].shape) for pair in pairs]


def _scan(
    marks: Any, _: Any, *, body: Graph, consts: int, carries: int, **loop: Any
) -> list[Marks]:
    fixed, carry, xs = cut(marks[1:], consts, carries)

    def step(carry: list[Marks], x: Sequence[Marks]) -> tuple[list[Marks], list[Marks], bool]:
        """A loop may stop at any step, so the carry keeps what it had."""
        after, y = cut(_through(body, [*fixed, *carry, *x]), carries)
        grew = any(np.any(compact(a) > compact(b)) for a, b in zip(after, carry, strict=True))
        return [_merged(pair, pair[0].shape) for pair in zip(after, carry, strict=True)], y, grew

    if any(_varies(x, 0) for x in xs):  # the loop runs over the rows
        ys = [np.zeros((loop["length"], *y.shape), _MARK) for y in body.outputs[carries:]]
        for row in range(loop["length"])[:: -1 if loop["reverse"] else 1]:
            carry, parts, _grew = step(carry, [np.asarray(x[row]) for x in xs])
            for y, part in zip(ys, parts, strict=True):
                y[row] = part
        return [marks[0], *carry, *ys]
    any_row = [np.broadcast_to(_over(x, [0], keepdims=False), x.shape[1:]) for x in xs]
    grew = True
    while grew:
        carry, ys, grew = step(carry, any_row)
    return [marks[0], *carry, *ys]


_MOVES = {P.reshape_p, P.transpose_p, P.broadcast_p, P.slice_p, P.update_p, P.unfold_p}
_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("reduce_sum", "reduce_max", "reduce_min", "reduce_product"), _reduce),
    "cumulative": lambda marks, _, *, operation, axis: np.maximum.accumulate(
        compact(marks[0]), axis
    ),
    "solve": lambda marks, _: np.maximum(_over(marks[0], (-2, -1)), _over(marks[1], [-2])),
    "contract": _contract,
    "assemble": _assemble,
    "fold": _fold,
    "gather": _gather,
    "scatter": _scatter,
    "cond": _cond,
    "scan": _scan,
}
