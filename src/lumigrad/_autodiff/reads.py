"""Which elements of a tangent a linear graph reads, whatever it multiplies them by."""

from collections.abc import Callable, Collection, Sequence

from .. import _primitives as P
from .._core import Linear, Node, Value, Variable, full
from .._primitives.linalg import undefined_if_read_p
from .cotangents import Cotangent


def elements_read(
    nodes: Sequence[Node],
    outputs: Collection[Variable],
    operands_of: Callable[[Sequence[Variable]], list[Value]],
) -> dict[Node, Value]:
    """For each `undefined_if_read` among the linear `nodes`, a mask of the elements of its first
    result that reach the `outputs`.

    This is a backward pass with counts in place of cotangents. A node that moves elements or keeps
    their positions passes the counts on to the elements that it read. Any other node reads all of
    its operands.
    """
    if not any(node.primitive is undefined_if_read_p for node in nodes):
        return {}
    followed: set[Variable] = set()
    for node in nodes:
        apart = node.primitive.moves_elements or node.primitive.keeps_positions
        if node.primitive is undefined_if_read_p or (apart and followed.intersection(node.inputs)):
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
            parts = [P.instantiate(counts[v].dense(), v) for v in node.outputs]
            if node.primitive is undefined_if_read_p:
                masks[node] = P.not_equal(parts[0], 0)
            elif node.primitive.moves_elements:
                assert node.primitive.transpose is not None
                parts = [*node.primitive.transpose(*parts, *operands, **node.params)]
            else:
                parts = [P.cast(P.real(parts[0]), variable.dtype) for variable in node.inputs]
        for variable, operand, part in zip(node.inputs, operands, parts, strict=False):
            if variable in followed and type(operand) is Linear and part is not None:
                counts[variable].add(part)
    return masks
