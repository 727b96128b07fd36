"""Which nodes treat the rows of a batch independently, and the same nodes on fewer rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from .. import _primitives as P
from .._control import scan_p
from .._core import Graph, Node, PrimitiveParams, Variable, compact
from .axes import AxisClass, AxisClasses, axis_labels
from .scans import Scan

_Item = TypeVar("_Item")
# Linear primitives: applying one to each block's partial sums and adding the results gives its
# result for all rows.
_ADDITIVE = (P.add, P.subtract, P.negative, P.reshape_p, P.transpose_p, P.assemble_p)


class BatchAxes(NamedTuple):
    """For a node that treats a batch's rows independently, the batch's axis in each input and
    output. None means that it has no such axis."""

    batch: AxisClass
    inputs: list[int | None]
    outputs: list[int | None]
    # For each output without the batch, how the results for separate rows combine.
    operations: list[str]
    body: dict[Node, BatchAxes] | None = None  # for a loop, its nodes that have the batch


def is_broadcast_constant(variable: Variable, axis: int) -> bool:
    """Whether `variable` is a constant that is broadcast along `axis`."""
    return isinstance(variable.constant, np.ndarray) and variable.constant.strides[axis] == 0


def _axes(variable: Variable, classes: AxisClasses, batch: AxisClass) -> list[int]:
    sizes = enumerate(variable.shape if variable.constant is None else ())
    return [i for i, size in sizes if size == batch.size and classes.of(variable, i) is batch]


def batch_axes(node: Node, classes: AxisClasses, batch: AxisClass) -> BatchAxes | None:
    """Where the node has `batch`. None if it does not have it, or mixes its rows."""
    if node.primitive is scan_p:
        return _batch_axes_of_scan(node, classes, batch)
    labels = axis_labels(node)
    if labels is None or node.primitive is P.scatter_p:
        return None
    pairs = zip((*node.inputs, *node.outputs), labels, strict=True)
    found = {own[axis] for variable, own in pairs for axis in _axes(variable, classes, batch)}
    if len(found) != 1 or None in found:
        return None
    (label,) = found
    *inputs, output = [list(own).index(label) if label in own else None for own in labels]
    return BatchAxes(batch, inputs, [output], [node.primitive.reduces or "add"])


def _batch_axes_of_scan(node: Node, classes: AxisClasses, batch: AxisClass) -> BatchAxes | None:
    """A loop treats rows independently if every node of its body does, and if the body uses sums
    over rows only to accumulate them."""
    scan, body = Scan.of(node), node.params["body"]
    # The batch must not be the axis that the loop iterates over.
    if any(0 in _axes(stack, classes, batch) for stack, _ in scan.rows_in + scan.rows_out):
        return None
    # If the loop may stop early, each block would copy whole stacks, with all the rows that no step
    # visits.
    if (scan.rows_in or scan.rows_out) and not scan.runs_every_step:
        return None
    inner: dict[Node, BatchAxes] = {}
    for step in body.nodes:
        if any(_axes(v, classes, batch) for v in (*step.inputs, *step.outputs)):
            rows = batch_axes(step, classes, batch)
            if rows is None or not all(map(_can_shrink, step.inputs, rows.inputs)):
                return None
            inner[step] = rows
    sums = _sums_over_rows(scan, inner)
    if sums is None or node.has_effect or not inner:
        return None

    def axis(variable: Variable) -> int | None:
        found = _axes(variable, classes, batch)
        return found[0] if len(found) == 1 else -1 if found else None

    outputs = [axis(outer) for outer in node.outputs]
    inputs = [None, *map(axis, body.inputs)]
    if -1 in inputs or -1 in outputs:
        return None
    first_row = len(inputs) - len(scan.rows_in)
    inputs[first_row:] = [None if i is None else i + 1 for i in inputs[first_row:]]
    for outer, result, position in zip(node.outputs[1:], body.outputs, outputs[1:], strict=True):
        own = position and position - (len(outer.shape) - len(result.shape))
        if not _can_shrink(result, own):
            return None
    # A result that is not a sum is the same for every block, so the maximum over blocks gives it
    # back.
    operations = ["add" if result in sums else "maximum" for result in (None, *body.outputs)]
    return BatchAxes(batch, inputs, outputs, operations, inner)


def _can_shrink(variable: Variable, axis: int | None) -> bool:
    """Whether an operand can be had for fewer rows. A constant inside a body cannot, unless its
    rows are all the same."""
    return axis is None or variable.constant is None or is_broadcast_constant(variable, axis)


def _sums_over_rows(scan: Scan, inner: dict[Node, BatchAxes]) -> set[Variable] | None:
    """The body's variables that are sums over rows. None if any is used in a way that is not
    linear, or is accumulated from a start that is not zero."""
    sums: set[Variable] = set()
    for step, rows in inner.items():
        for variable, axis, operation in zip(
            step.outputs, rows.outputs, rows.operations, strict=True
        ):
            if axis is None and operation == "add":
                sums.add(variable)
            elif axis is None and rows.body is None:
                return None
    carries = list(zip(scan.carried_in, scan.carried_out, strict=True))
    count = -1
    while count != len(sums):
        count = len(sums)
        for step in scan.nodes:
            if not sums.isdisjoint(step.inputs):
                sums.update(step.outputs)
        sums.update(carried for (_, carried), (_, result) in carries if result in sums)
    for step in scan.nodes:
        if not sums.isdisjoint(step.inputs) and (step in inner or not _is_linear(step, sums)):
            return None
    for (start, carried), _ in carries:
        if carried in sums and (start.constant is None or compact(start.constant).any()):
            return None
    return sums


def _is_linear(step: Node, sums: set[Variable]) -> bool:
    if step.primitive in (P.multiply, P.divide):  # as in a mean
        return step.inputs[1].constant is not None and step.outputs[0].dtype.kind == "f"
    return step.primitive in _ADDITIVE and sums.issuperset(step.inputs)


def resized_params(node: Node, rows: BatchAxes, size: int) -> PrimitiveParams:
    """The node's parameters for a batch of `size` rows."""
    if rows.body is not None:
        return node.params | {"body": _resized_body(node, rows, size)}
    (axis,) = rows.outputs
    return node.params if axis is None else resized(node.params, axis, size)


def resized(params: PrimitiveParams, axis: int, size: int) -> PrimitiveParams:
    """The parameters for a result that has this `size` along `axis`."""
    params = dict(params)
    if "shape" in params:
        params["shape"] = _replaced(params["shape"], axis, size)
    if "region" in params:
        params["region"] = _replaced(params["region"], axis, range(size))
    if "regions" in params:
        params["regions"] = tuple(_replaced(r, axis, range(size)) for r in params["regions"])
    return params


def _replaced(items: Sequence[_Item], axis: int, item: _Item) -> tuple[_Item, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


def _resized_body(node: Node, rows: BatchAxes, size: int) -> Graph:
    body: Graph = node.params["body"]
    copies: dict[Variable, Variable] = {}

    def copy(variable: Variable, axis: int | None) -> Variable:
        shape = variable.shape if axis is None else _replaced(variable.shape, axis, size)
        if variable.constant is not None:
            data = variable.constant
            if axis is not None:
                data = P.take_range(data, axis, 0, size)
            return Variable(shape, variable.dtype, data)
        return copies.setdefault(variable, Variable(shape, variable.dtype))

    def copy_ends(
        inner: Sequence[Variable], outer: Sequence[Variable], axes: Sequence[int | None]
    ) -> tuple[Variable, ...]:
        triples = zip(inner, outer[1:], axes[1:], strict=True)
        return tuple(copy(v, i and i - len(o.shape) + len(v.shape)) for v, o, i in triples)

    inputs, nodes = copy_ends(body.inputs, node.inputs, rows.inputs), []
    for step in body.nodes:
        own = (rows.body or {}).get(step)
        reads = tuple(map(copy, step.inputs, own.inputs if own else [None] * len(step.inputs)))
        writes = tuple(map(copy, step.outputs, own.outputs if own else [None] * len(step.outputs)))
        params = resized_params(step, own, size) if own else step.params
        nodes.append(Node(step.primitive, reads, writes, params))
    return Graph(inputs, tuple(nodes), copy_ends(body.outputs, node.outputs, rows.outputs))
