"""Which elements of a tangent a linear graph reads, whatever it multiplies them by."""

from collections.abc import Callable, Collection, Sequence

from .. import _primitives as P
from .._core import Linear, Node, Value, Variable, full
from .._primitives.linalg import undefined_if_read_p
from .cotangents import Cotangent

# With the views, the primitives that only pick elements of their operands.
_PICKING = {P.assemble_p, P.update_p, P.gather_p, P.select_p, undefined_if_read_p}


def undefined_reads(
    nodes: Sequence[Node],
    outputs: Collection[Variable],
    operands_of: Callable[[Sequence[Variable]], list[Value]],
) -> dict[Node, Value]:
    """For each `undefined_if_read` among the linear `nodes`, the masked elements that reach one of
    the `outputs`. Ones are carried back through the nodes that pick; any other node reads all."""
    if not any(node.primitive is undefined_if_read_p for node in nodes):
        return {}
    followed: set[Variable] = set()
    for node in nodes:
        picks = node.primitive.view or node.primitive in _PICKING
        if node.primitive is undefined_if_read_p or (picks and followed.intersection(node.inputs)):
            followed.update(node.outputs)
    counts = {variable: Cotangent(variable) for variable in followed}

    def ones(variable: Variable) -> Value:
        return full(variable.shape, 1, variable.dtype)

    for variable in followed.intersection(outputs):
        counts[variable].add(ones(variable))
    needed, masks = set(outputs), {}
    for node in reversed(nodes):
        if needed.isdisjoint(node.outputs):
            continue
        needed.update(node.inputs)
        operands = operands_of(node.inputs)
        parts = list(map(ones, node.inputs))
        if node.outputs[0] in followed:
            count = P.instantiate(counts[node.outputs[0]].dense(), node.outputs[0])
            if node.primitive is undefined_if_read_p:
                masks[node] = P.bitwise_and(operands[1], P.not_equal(count, 0))
            assert node.primitive.transpose is not None
            parts = node.primitive.transpose(count, *operands, **node.params)
        for variable, operand, part in zip(node.inputs, operands, parts, strict=True):
            if variable in followed and type(operand) is Linear and part is not None:
                counts[variable].add(part)
    return masks
