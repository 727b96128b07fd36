"""Cotangents of indexed reads, on their way out of a loop, a branch or a checkpoint.

A body that reads `x[i]` would otherwise give a cotangent as large as `x` every time that it runs.
It gives the index and the one element instead, and the caller adds them all in one scatter.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from .. import _primitives as P
from .._core import INT64, Node, Value, full
from .._core.strides import row_major_strides
from .cotangents import Cotangent


def through_view(view: Node, cotangent: Cotangent) -> list[P.IndexedCotangent]:
    """Take the small indexed parts from the cotangent of a view's result, and give them with
    indices into the view's operand."""
    shape, source = view.outputs[0].shape, view.inputs[0].shape
    if view.primitive not in (P.slice_p, P.transpose_p, P.reshape_p) or not source:
        return []
    parts = []
    for leading, value in cotangent.take_indexed(
        lambda part: 0 < 16 * math.prod(part.value.shape) <= math.prod(shape)
    ):
        rest = range(len(leading[0].shape), len(value.shape))
        indices = [P.broadcast(index, value.shape, rest) for index in leading]
        indices += [P.positions(value.shape, axis) for axis in rest]
        if view.primitive is P.transpose_p:
            indices = [indices[axis] for axis in P.inverse_order(view.params["order"])]
        elif view.primitive is P.slice_p:
            pairs = zip(indices, view.params["region"], strict=True)
            indices = [P.add(P.multiply(index, own.step), own.start) for index, own in pairs]
        else:
            flat = full(value.shape, 0, INT64)
            for index, stride in zip(indices, row_major_strides(shape), strict=True):
                flat = P.add(flat, P.multiply(index, stride))
            axes = zip(row_major_strides(source), source, strict=True)
            indices = [P.remainder(P.floor_divide(flat, stride), size) for stride, size in axes]
        parts.append(P.IndexedCotangent(tuple(indices), value))
    return parts


class SparseParts:
    """Collects the indexed parts of a body's cotangents. `wanted(position, size)` says whether to
    take a part of `size` elements from the cotangent of the input at `position`."""

    def __init__(self, wanted: Callable[[int, int], bool]) -> None:
        self._wanted = wanted
        self._parts: list[tuple[int, P.IndexedCotangent]] = []

    def take(self, cotangents: Sequence[Cotangent | None]) -> None:
        def wanted(position: int, part: P.IndexedCotangent) -> bool:
            return self._wanted(position, math.prod(part.value.shape))

        self._parts = [
            (position, part)
            for position, cotangent in enumerate(cotangents)
            for part in (cotangent.take_indexed(partial(wanted, position)) if cotangent else ())
        ]

    @property
    def values(self) -> list[Value]:
        """The arrays that make up the parts, for the body to return."""
        return [value for _, part in self._parts for value in (part.value, *part.indices)]

    def added_to(self, cotangents: Sequence[Value | None], values: Sequence[Value]) -> list[Value]:
        """The inputs' cotangents with the parts put back. `values` are as the body returned them,
        or stacks of those."""
        results: list[Value] = list(cotangents)
        rest = iter(values)
        for position, part in self._parts:
            value, indices = next(rest), tuple(next(rest) for _ in part.indices)
            if type(results[position]) is not list:
                results[position] = [results[position]]
            results[position].append(P.IndexedCotangent(indices, value))
        return results
