"""Scan nodes in a form that passes can edit, and a way to record new ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .._control import ScanOptions, scan_p
from .._control.loop import scan_params
from .._core import INT64, Graph, Node, PrimitiveParams, Value, Variable
from .simplify import Simplifier


@dataclass
class Scan:
    """A scan node's parts, in lists that a pass can edit. Each pair is a variable outside the loop
    and its counterpart in the body.

    `count` is the operand that limits the number of steps, and `steps` the result that says how
    many ran. `rows_in` and `rows_out` pair a stack with its row.
    """

    count: Variable
    steps: Variable
    consts: list[tuple[Variable, Variable]]
    carried_in: list[tuple[Variable, Variable]]
    carried_out: list[tuple[Variable, Variable]]
    rows_in: list[tuple[Variable, Variable]]
    rows_out: list[tuple[Variable, Variable]]
    nodes: list[Node]
    params: PrimitiveParams

    @staticmethod
    def of(node: Node) -> Scan:
        body, consts, carries = (node.params[name] for name in ("body", "consts", "carries"))
        inputs = list(zip(node.inputs[1:], body.inputs, strict=True))
        outputs = list(zip(node.outputs[1:], body.outputs, strict=True))
        return Scan(
            node.inputs[0],
            node.outputs[0],
            inputs[:consts],
            inputs[consts : consts + carries],
            outputs[:carries],
            inputs[consts + carries :],
            outputs[carries:],
            list(body.nodes),
            node.params,
        )

    @property
    def runs_every_step(self) -> bool:
        count = self.count.constant
        return (
            count is not None and count >= self.params["length"] and not self.params["conditional"]
        )

    def body(self) -> Graph:
        inputs = tuple(inner for _, inner in self.consts + self.carried_in + self.rows_in)
        outputs = tuple(inner for _, inner in self.carried_out + self.rows_out)
        return Graph(inputs, tuple(self.nodes), outputs)

    def node(self) -> Node:
        inputs = [outer for outer, _ in self.consts + self.carried_in + self.rows_in]
        outputs = [outer for outer, _ in self.carried_out + self.rows_out]
        shape = {"body": self.body(), "consts": len(self.consts), "carries": len(self.carried_in)}
        return Node(scan_p, (self.count, *inputs), (self.steps, *outputs), self.params | shape)


def plain_scan(
    step: Callable[[Sequence[Value], Sequence[Value]], tuple[list[Value], list[Value]]],
    carry: Sequence[Value],
    rows: Sequence[Value],
    length: int,
) -> tuple[list[Value], list[Value]]:
    """Record a scan of `step(carry, row) -> (carry, row of results)` over all `length` rows. Gives
    the final carry and the stacked results."""
    with Simplifier() as builder:
        carried = [builder.new_input(value) for value in carry]
        row = [builder.new_input(Variable(value.shape[1:], value.dtype)) for value in rows]
        carried_out, row_out = step(carried, row)
        body, consts = builder.finish([*carried_out, *row_out])
    _, *results = scan_p.bind(
        np.array(length, INT64),
        *consts,
        *carry,
        *rows,
        **scan_params(body, len(consts), len(carry), ScanOptions(length)),
    )
    return results[: len(carry)], results[len(carry) :]
