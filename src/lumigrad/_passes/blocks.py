"""Cuts arrays into blocks for a loop, and puts the blocks' results together."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .. import _primitives as P
from .._core import Value, Variable, full
from .scans import plain_scan

_REDUCERS = {
    p.reduces: p for p in (P.reduce_sum_p, P.reduce_product_p, P.reduce_max_p, P.reduce_min_p)
}


class BlockResult(NamedTuple):
    """A result of work that runs in blocks. The blocks' values are concatenated along `axis`, or if
    that is None, combined by `operation`."""

    variable: Variable
    axis: int | None
    operation: str


def stacked(value: Value, axis: int, leading: tuple[int, ...], rows: int) -> Value:
    """`value` cut along `axis` into blocks of `rows` rows. New leading axes, of the sizes
    `leading`, index the blocks. Rows that are left over are dropped."""
    value = P.take_range(value, axis, 0, math.prod(leading) * rows)
    value = P.reshape(value, (*value.shape[:axis], *leading, rows, *value.shape[axis + 1 :]))
    moved = range(axis, axis + len(leading))
    return P.transpose(value, (*moved, *P.without(range(len(value.shape)), moved)))


def unstacked(value: Value, axis: int, depth: int) -> Value:
    """The inverse of `stacked`, for `depth` leading axes."""
    own = range(depth, len(value.shape))
    value = P.transpose(value, (*own[:axis], *range(depth), *own[axis:]))
    shape, end = value.shape, axis + depth + 1
    return P.reshape(value, (*shape[:axis], math.prod(shape[axis:end]), *shape[end:]))


def scan_blocks(
    evaluate: Callable[[Sequence[Value]], list[Value]],
    stacks: Sequence[Value],
    length: int,
    results: list[BlockResult],
) -> list[Value]:
    """Record a loop that calls `evaluate` on each of the `length` blocks in `stacks`. Results that
    are reductions are accumulated in its carries, and the others are stacked, as are any values
    beyond the `results`."""
    reduced = {i: result for i, result in enumerate(results) if result.axis is None}

    def step(totals: Sequence[Value], pieces: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        values = evaluate(pieces)
        pairs = zip(reduced.items(), totals, strict=True)
        totals = [getattr(P, result.operation)(total, values[i]) for (i, result), total in pairs]
        return totals, list(P.without(values, list(reduced)))

    starts = [
        full(like.shape, P.reduction_identity(operation, like.dtype), like.dtype)
        for like, _, operation in reduced.values()
    ]
    totals, rows = map(iter, plain_scan(step, starts, stacks, length))
    return [next(totals if result.axis is None else rows) for result in results] + list(rows)


def total_of(parts: Value, result: BlockResult, depth: int) -> Value:
    """The whole result, from a stack of the parts' results. If those are concatenated, `depth`
    leading axes index their blocks."""
    if result.axis is None:
        return _REDUCERS[result.operation].bind(parts, axes=(0,))
    return unstacked(parts, result.axis, depth)


def joined(first: Value, second: Value, result: BlockResult) -> Value:
    """The result for two consecutive ranges of rows, from the result for each."""
    if result.axis is None:
        return getattr(P, result.operation)(first, second)
    return P.concatenate((first, second), result.axis)
