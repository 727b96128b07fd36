"""Orders a graph so that writes to part of an updated input can be made in place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from ... import _primitives as P
from ..._core import Graph, Node, Variable


def partial_updates_last(graph: Graph, updated: Collection[Variable]) -> Graph:
    """Move the last partial writes to the end of the graph. Such a write needs a copy of the whole
    array if anything reads the old array after it. If its operands are views of the `updated`
    inputs, they are copied out beforehand."""
    uses = Counter(variable for node in graph.nodes for variable in node.inputs)
    last: dict[Node, None] = {}
    for node in reversed(graph.nodes):
        writes = node.primitive.overwrites
        if (writes or node.primitive.view) and not uses[node.outputs[0]]:
            last[node] = None
            uses[node.inputs[0]] -= 1
    if all(node.primitive.view for node in last):
        return graph
    aliases = set(updated)
    early, late = [], []
    for node in graph.nodes:
        if node.primitive.view and node.inputs[0] in aliases:
            aliases.add(node.outputs[0])
        if node not in last:
            early.append(node)
            continue
        target, *operands = node.inputs
        for position, operand in enumerate(operands):
            if operand in aliases and 2 * operand.size < target.size:
                early.append(_copy(operand))
                operands[position] = early[-1].outputs[0]
        late.append(Node(node.primitive, (target, *operands), node.outputs, node.params))
    return Graph(graph.inputs, (*early, *late), graph.outputs)


def _copy(variable: Variable) -> Node:
    params = {"shape": variable.shape, "regions": (tuple(map(range, variable.shape)),)}
    return Node(P.assemble_p, (variable,), (Variable(variable.shape, variable.dtype),), params)
