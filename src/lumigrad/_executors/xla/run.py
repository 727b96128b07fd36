"""Traces a graph into JAX: its checks, its control flow, and the whole table of lowerings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np
from jax import lax

from ... import _primitives as P
from ..._core import Graph, Node, Variable, compact
from ..accelerator.evaluation import Lowering, Run, scan_parts
from . import arrays, elementwise, linalg, networks

# The number of the first node that failed, or 0, and each check's details by its number.
Verdict = tuple[Any, dict[int, list[Any]]]


def can_fail(node: Node) -> bool:
    return node.primitive.effect


class XlaRun(Run):
    def __init__(self, graph: Graph) -> None:
        self.table = LOWERINGS
        self._failing = list(dict.fromkeys(filter(can_fail, graph.walk())))
        self._numbers = {node: number for number, node in enumerate(self._failing, start=1)}
        self._raised: BaseException | None = None
        self.verdict: Verdict = (None, {})

    def constant(self, variable: Variable) -> Any:
        assert variable.constant is not None
        return jnp.broadcast_to(np.array(compact(variable.constant)), variable.shape)

    def trace(self, graph: Graph, arrays: Sequence[Any]) -> tuple[list[Any], Any, Any]:
        outputs, verdict = self.within((jnp.zeros((), np.int32), {}), graph, arrays)
        return outputs, *verdict

    def within(self, verdict: Verdict, graph: Graph, arrays: Sequence[Any]) -> tuple[Any, Verdict]:
        """The outputs of a graph that starts from `verdict`, and the verdict after it."""
        outer, self.verdict = self.verdict, verdict
        outputs = self.evaluate(graph, arrays)
        verdict, self.verdict = self.verdict, outer
        return outputs, verdict

    def with_room(self, *graphs: Graph) -> Verdict:
        """The verdict with details for the checks of these graphs, since the type of what a loop
        or a branch carries cannot change."""
        blanks = {
            self._numbers[node]: [jnp.zeros(v.shape, v.dtype) for v in _details_of(node)]
            for graph in graphs
            for node in filter(can_fail, graph.walk())
        }
        return self.verdict[0], blanks | self.verdict[1]

    def defer(self, holds: Any, node: Node, details: Sequence[Any]) -> list[Any]:
        (status, known), number = self.verdict, self._numbers[node]
        fails = (status == 0) & ~holds
        if number in known:
            details = [jnp.where(fails, *pair) for pair in zip(details, known[number], strict=True)]
        self.verdict = jnp.where(fails, np.int32(number), status), known | {number: list(details)}
        return []

    def failure(self, number: int, details: dict[int, list[Any]]) -> BaseException:
        node = self._failing[number - 1]
        if node.primitive.name != "host_call":
            return node.params["failure"](*[np.array(detail)[()] for detail in details[number]])
        error, self._raised = self._raised, None
        assert error is not None
        return error

    def host_call(self, node: Node, *operands: Any) -> list[Any]:
        """Arrays cross as bytes: on the thread that calls back, JAX would narrow them."""
        sizes = [np.prod(v.shape, dtype=int) * v.dtype.itemsize for v in node.outputs]

        def call(status: Any, *blocks: Any) -> list[np.ndarray]:
            if not status:
                pairs = zip(blocks, node.inputs, strict=True)
                given = [np.array(block).view(v.dtype).reshape(v.shape) for block, v in pairs]
                try:
                    results = node.primitive.evaluate(*given, **node.params)
                except BaseException as error:  # raised again once the program has returned
                    self._raised = error
                else:
                    flat = [np.array(result, order="C").reshape(-1) for result in results]
                    return [np.asarray(True), *[result.view(np.uint8) for result in flat]]
            return [np.asarray(False), *[np.zeros(size, np.uint8) for size in sizes]]

        types = [jax.ShapeDtypeStruct((), bool)]
        types += [jax.ShapeDtypeStruct((size,), np.uint8) for size in sizes]
        blocks = [operand.reshape(-1).view(np.uint8) for operand in operands]
        succeeded, *results = jax.experimental.io_callback(call, types, self.verdict[0], *blocks)
        self.defer(succeeded, node, ())
        pairs = zip(results, node.outputs, strict=True)
        return [block.view(v.dtype).reshape(v.shape) for block, v in pairs]


def _details_of(node: Node) -> Sequence[Variable]:
    return node.inputs[1:] if node.primitive is P.check_p else ()


def _scan(run: XlaRun, node: Node, count: Any, *operands: Any) -> list[Any]:
    body, length = node.params["body"], node.params["length"]
    consts, carry, xs = scan_parts(node, operands)
    ys = [jnp.zeros(y.shape, y.dtype) for y in node.outputs[1 + len(carry) :]]
    count, steps = jnp.clip(count, 0, length), jnp.zeros((), np.int64)

    def goes_on(state: Any) -> Any:
        steps, carry, _, verdict = state
        more = (steps < count) & (verdict[0] == 0)
        return more & carry[0] if node.params["conditional"] else more

    def step(state: Any) -> Any:
        steps, carry, ys, verdict = state
        row = count - 1 - steps if node.params["reverse"] else steps
        rows = [lax.dynamic_index_in_dim(x, row, keepdims=False) for x in xs]
        results, verdict = run.within(verdict, body, [*consts, *carry, *rows])
        pairs = zip(ys, results[len(carry) :], strict=True)
        ys = [lax.dynamic_update_index_in_dim(y, result, row, 0) for y, result in pairs]
        return steps + 1, results[: len(carry)], ys, verdict

    run.verdict = run.with_room(body)
    if length:
        steps, carry, ys, run.verdict = lax.while_loop(
            goes_on, step, (steps, carry, ys, run.verdict)
        )
    return [steps, *carry, *ys]


def _cond(run: XlaRun, node: Node, predicate: Any, *operands: Any) -> list[Any]:
    if_true, if_false = node.params["if_true"], node.params["if_false"]
    outputs, run.verdict = lax.cond(
        predicate,
        lambda verdict: run.within(verdict, if_true, operands),
        lambda verdict: run.within(verdict, if_false, operands),
        run.with_room(if_true, if_false),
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
