"""Finds the last point at which a signal may stop a program that updates its inputs.

The updates are written after that point, so they are all made or none is. An earlier point lets
more of them be written in place, but leaves Ctrl-C waiting for longer.
"""

from __future__ import annotations

import math
from collections.abc import Collection

from ... import _primitives as P
from ..._core import Node, Variable
from ..._passes import KernelSchedule, product_sizes

# In operations: some tenths of a second, at the speed of memory.
_MOST_UNINTERRUPTED_WORK = 1 << 30


def _work(node: Node) -> int:
    """Roughly, the node's arithmetic operations."""
    if node.primitive is P.contract_p:
        return math.prod(product_sizes(node).values())
    # A write to part of an array costs only that part.
    in_place = node.primitive.overwrites
    looped = (
        node.inputs if node.primitive.reduces else node.inputs[1:] if in_place else node.outputs
    )
    own = sum(variable.size for variable in looped)
    return own + sum(_work(inner) for body in node.bodies.values() for inner in body.nodes)


def last_interruptible_group(schedule: KernelSchedule, late: Collection[Variable]) -> int:
    """The position of the group after which nothing can fail, and the remaining work is too short
    to need interrupting. `late` are the updates."""
    work, updates = 0, set(map(schedule.source, late))
    for group in reversed(schedule.groups[schedule.last_failure + 1 :]):
        # An elementwise update is not counted. Making it interruptible would take a copy, which is
        # as slow as the update.
        if all(n.primitive.elementwise for n in group.nodes) and updates & {*group.outputs}:
            continue
        work += sum(map(_work, group.nodes))
        if work > _MOST_UNINTERRUPTED_WORK:
            return group.position
    return schedule.last_failure
