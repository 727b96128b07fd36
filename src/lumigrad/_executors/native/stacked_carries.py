"""Stores a loop's carry inside the stack of its values, if the loop makes such a stack anyway. Each
step then reads one row and writes the next, and copies nothing."""

from __future__ import annotations

from typing import NamedTuple

from ... import _primitives as P
from ..._core import ArrayType, Variable
from ..._passes import Scan
from .memory import Ref, allocate
from .scope import LoweringScope


class StackedCarry(NamedTuple):
    """A carry before a step and after it: its variable in the body, and the stack of its values.
    The two stacks overlap, one row apart."""

    before: tuple[Variable, Ref]
    after: tuple[Variable, Ref]


def take_stacked_carries(scope: LoweringScope, scan: Scan) -> list[StackedCarry]:
    """Remove such carries and their stacks from `scan`, and define their results in `scope`."""
    if not scan.runs_every_step or not scan.params["length"]:
        return []
    # Only elementwise results gain. Other primitives update a carry in place, or would need the
    # copy anyway.
    computed = {node.outputs[0] for node in scan.nodes if node.primitive.elementwise}
    stacks = {inner: outer for outer, inner in scan.rows_out if outer not in scope.placements}
    stacked, taken, kept = [], set(), []
    for position, (start, carried) in enumerate(scan.carried_in):
        final, result = scan.carried_out[position]
        own = [stacks.get(carried), stacks.get(result)]
        stack = own[0] or own[1]
        if stack is None or result not in computed:
            kept.append(position)
            continue
        computed.remove(result)  # a second carry of the same result stays as it is
        length, inner = stack.shape[0], scope.context.lane_axes.get(stack)
        like = ArrayType((length + 1, *result.shape), result.dtype)
        rows = allocate(like, inner or None, scope.target.vector_bytes)
        parts = [rows.sliced(P.along(like.shape, 0, range(i, i + length))) for i in (0, 1)]
        ends = [
            rows.viewed(result.shape, rows.strides[1:], i * rows.strides[0]) for i in (0, length)
        ]
        if scan.params["reverse"]:
            parts, ends = parts[::-1], ends[::-1]
        scope.copy(scope.ref(start), ends[0])
        scope.define(final, ends[1])
        for variable, part in zip(own, parts, strict=True):
            if variable is not None:
                scope.define(variable, part)
                taken.add(variable)
        stacked.append(StackedCarry((carried, parts[0]), (result, parts[1])))
    scan.carried_in = [scan.carried_in[position] for position in kept]
    scan.carried_out = [scan.carried_out[position] for position in kept]
    scan.rows_out = [pair for pair in scan.rows_out if pair[0] not in taken]
    return stacked
