"""Loops whose number of steps is only known when they run.

Reverse mode reserves room for every step that such a loop may take. Where that is much, the loop
runs in checkpointed windows of steps, which takes one more forward pass and room for one window.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from .. import _primitives as P
from .._autodiff.batching import BatchTracer
from .._autodiff.forward import JVPTracer
from .._autodiff.lists import cut
from .._core import INT64, Graph, Value, full, trace
from .loop import Loop, bind_scan, scan_values
from .recomputing import bind_checkpoint

_WINDOW_BYTES = 64 << 20


def repeat_while(
    body: Graph, consts: Sequence[Value], start: Sequence[Value], max_steps: int
) -> list[Value]:
    """The last carry of `carry = body(*consts, *carry)`, which is repeated while the first carry is
    true, at most `max_steps` times."""
    results = [v for node in body.nodes if not node.primitive.view for v in node.outputs]
    step_bytes = sum(math.prod(v.shape) * v.dtype.itemsize for v in results)
    step_bytes *= max(map(_lanes, [*consts, *start]))
    length = max(_WINDOW_BYTES // max(step_bytes, 1), math.isqrt(max_steps))
    if length >= max_steps:
        return bind_scan(body, consts, start, [], Loop(max_steps, conditional=True)).carry

    def step(counted: list[Value], _: list[Value]) -> list[Value]:
        (_going, taken), carry = cut(counted, 2)
        carry, taken = body(*consts, *carry), P.add(taken, 1)
        return [P.bitwise_and(carry[0], P.less(taken, max_steps)), taken, *carry]

    def window(counted: list[Value], _: list[Value]) -> list[Value]:
        inner = Loop(length, conditional=True)
        return bind_checkpoint(*trace(lambda: scan_values(step, counted, [], inner).carry, []))

    outer = Loop(-(-max_steps // length), conditional=True)
    return scan_values(window, [start[0], full((), 0, INT64), *start], [], outer).carry[2:]


def _lanes(value: Value) -> int:
    """How many values this one stands for under lg.vmap."""
    if isinstance(value, BatchTracer):
        return value.lanes.shape[0] * _lanes(value.lanes)
    return _lanes(value.primal) if isinstance(value, JVPTracer) else 1
