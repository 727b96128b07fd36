"""Traces a graph into JAX. XLA cannot raise, so failed checks are carried along as values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np
from jax import Array

from ... import _primitives as P
from ..._core import Graph, Node, Variable, compact
from ..accelerator.evaluation import GraphRun, Lowering


class CheckStatus(NamedTuple):
    """What the checks and host calls so far have found. They are numbered from 1."""

    first_failure: Array  # its number, or 0 if none has failed
    details: dict[int, list[Array]]  # the values for each one's error message


def can_fail(node: Node) -> bool:
    return node.primitive.effect


class XlaRun(GraphRun):
    def __init__(self, table: Mapping[str, Lowering], graph: Graph) -> None:
        super().__init__(table)
        self._failing = list(dict.fromkeys(filter(can_fail, graph.walk())))
        self._numbers = {node: number for number, node in enumerate(self._failing, start=1)}
        self._raised: BaseException | None = None
        self.checks = CheckStatus(None, {})  # of the graph that is being traced

    def constant(self, variable: Variable) -> Array:
        assert variable.constant is not None
        return jnp.broadcast_to(np.array(compact(variable.constant)), variable.shape)

    def trace(self, graph: Graph, arrays: Sequence[Array]) -> tuple[list[Array], CheckStatus]:
        return self.within(CheckStatus(jnp.zeros((), np.int32), {}), graph, arrays)

    def within(
        self, checks: CheckStatus, graph: Graph, arrays: Sequence[Array]
    ) -> tuple[list[Array], CheckStatus]:
        """Trace `graph` with `checks` as the status before it. Gives its outputs and the status
        after it."""
        outer, self.checks = self.checks, checks
        outputs = self.evaluate(graph, arrays)
        checks, self.checks = self.checks, outer
        return outputs, checks

    def with_slots_for(self, *graphs: Graph) -> CheckStatus:
        """The status, with zeros for the details of each check in these graphs. JAX needs that,
        since what a loop or a branch carries cannot change its structure."""
        blanks = {
            self._numbers[node]: [jnp.zeros(v.shape, v.dtype) for v in _details_of(node)]
            for graph in graphs
            for node in filter(can_fail, graph.walk())
        }
        return CheckStatus(self.checks.first_failure, blanks | self.checks.details)

    def defer(self, holds: Array, node: Node, details: Sequence[Array]) -> list[Array]:
        """Trace a check. It changes the status only if it is the first to fail."""
        (status, known), number = self.checks, self._numbers[node]
        fails = (status == 0) & ~holds
        if number in known:
            details = [jnp.where(fails, *pair) for pair in zip(details, known[number], strict=True)]
        status = jnp.where(fails, np.int32(number), status)
        self.checks = CheckStatus(status, known | {number: list(details)})
        return []

    def failure(self, number: int, details: dict[int, list[Array]]) -> BaseException:
        """The exception to raise once the program has reported that node `number` failed."""
        node = self._failing[number - 1]
        if node.primitive is P.check_p:
            return node.params["failure"](*[np.array(detail)[()] for detail in details[number]])
        error, self._raised = self._raised, None
        assert error is not None
        return error

    def host_call(self, node: Node, *operands: Array) -> list[Array]:
        """Trace a call back to Python. Arrays are passed as bytes, since JAX would narrow 64-bit
        dtypes on the thread that calls back."""
        sizes = [np.prod(v.shape, dtype=int) * v.dtype.itemsize for v in node.outputs]

        def call(status: Array, *blocks: Array) -> list[np.ndarray]:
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
        succeeded, *results = jax.experimental.io_callback(
            call, types, self.checks.first_failure, *blocks
        )
        self.defer(succeeded, node, ())
        pairs = zip(results, node.outputs, strict=True)
        return [block.view(v.dtype).reshape(v.shape) for block, v in pairs]


def _details_of(node: Node) -> Sequence[Variable]:
    return node.inputs[1:] if node.primitive is P.check_p else ()
