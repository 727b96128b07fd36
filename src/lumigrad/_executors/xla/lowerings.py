"""The table of all XLA lowerings, and those of control flow."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._core import Node
from ..accelerator.evaluation import Lowering, scan_parts
from . import arrays, elementwise, linalg, networks
from .run import CheckStatus, XlaRun

# The steps taken, the carries, the stacked results, and the checks so far.
_LoopState = tuple[Array, list[Array], list[Array], CheckStatus]


def _scan(run: XlaRun, node: Node, count: Array, *operands: Array) -> list[Array]:
    body, length = node.params["body"], node.params["length"]
    consts, carry, xs = scan_parts(node, operands)
    ys = [jnp.zeros(y.shape, y.dtype) for y in node.outputs[1 + len(carry) :]]
    count, steps = jnp.clip(count, 0, length), jnp.zeros((), np.int64)

    def goes_on(state: _LoopState) -> Array:
        steps, carry, _, checks = state
        more = (steps < count) & (checks.first_failure == 0)
        return more & carry[0] if node.params["conditional"] else more

    def step(state: _LoopState) -> _LoopState:
        steps, carry, ys, checks = state
        row = count - 1 - steps if node.params["reverse"] else steps
        rows = [lax.dynamic_index_in_dim(x, row, keepdims=False) for x in xs]
        results, checks = run.within(checks, body, [*consts, *carry, *rows])
        pairs = zip(ys, results[len(carry) :], strict=True)
        ys = [lax.dynamic_update_index_in_dim(y, result, row, 0) for y, result in pairs]
        return steps + 1, results[: len(carry)], ys, checks

    run.checks = run.with_slots_for(body)
    if length:
        steps, carry, ys, run.checks = lax.while_loop(goes_on, step, (steps, carry, ys, run.checks))
    return [steps, *carry, *ys]


def _cond(run: XlaRun, node: Node, predicate: Array, *operands: Array) -> list[Array]:
    if_true, if_false = node.params["if_true"], node.params["if_false"]
    outputs, run.checks = lax.cond(
        predicate,
        lambda checks: run.within(checks, if_true, operands),
        lambda checks: run.within(checks, if_false, operands),
        run.with_slots_for(if_true, if_false),
    )
    return outputs


LOWERINGS: dict[str, Lowering] = {
    **elementwise.LOWERINGS,
    **arrays.LOWERINGS,
    **linalg.LOWERINGS,
    **networks.LOWERINGS,
    "check": lambda run, node, holds, *details: run.defer(holds, node, details),
    "barrier": lambda run, node, *operands: lax.optimization_barrier(operands),
    "scan": _scan,
    "cond": _cond,
    "host_call": XlaRun.host_call,
}
