"""Reduces a failing case to a few nodes that fail in the same way."""

from dataclasses import replace

import numpy as np

from lumigrad._core import Graph

from .harness import Planted, check


def failure_of(case):
    try:
        check(case)
    except Exception as error:
        return error
    return None


def _tidied(case, graph, inputs, updates):
    graph = graph.pruned()
    read = {v for node in graph.nodes for v in node.inputs}.union(graph.outputs)
    kept = [i for i, v in enumerate(graph.inputs) if v in read or i in updates.values()]
    return replace(
        case,
        graph=replace(graph, inputs=tuple(graph.inputs[i] for i in kept)),
        inputs=[inputs[i] for i in kept],
        updates={output: kept.index(target) for output, target in updates.items()},
    )


def _without_output(case, position):
    outputs = case.graph.outputs[:position] + case.graph.outputs[position + 1 :]
    updates = {i - (i > position): to for i, to in case.updates.items() if i != position}
    case = replace(case, exact=case.exact - (position < case.exact))
    return _tidied(case, replace(case.graph, outputs=outputs), case.inputs, updates)


def _without_node(case, node):
    """The node's results become inputs."""
    graph = case.graph
    try:
        with np.errstate(all="ignore"):
            values = replace(graph, outputs=node.outputs).pruned()(*case.inputs)
    except Planted:
        values = [np.zeros(v.shape, v.dtype) for v in node.outputs]
    nodes = tuple(other for other in graph.nodes if other is not node)
    graph = Graph(graph.inputs + node.outputs, nodes, graph.outputs)
    return _tidied(case, graph, [*case.inputs, *map(np.array, values)], case.updates)


def shrink(case):
    kind = type(failure_of(case))

    def better(candidate):
        return candidate if type(failure_of(candidate)) is kind else case

    case = better(replace(case, repeat=1))
    for position in reversed(range(len(case.graph.outputs))):
        case = better(_without_output(case, position))
    for node in reversed(case.graph.nodes):
        if node in case.graph.nodes:
            case = better(_without_node(case, node))
    return case
