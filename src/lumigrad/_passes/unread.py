"""Drops the pieces of an assembled array that nothing reads, such as frozen entries' gradients."""

from __future__ import annotations

from collections import defaultdict

from .. import _primitives as P
from .._core import Graph, Node

_MOST_COMPARISONS = 1 << 18


def without_unread_pieces(graph: Graph) -> Graph:
    slices = defaultdict(set)
    read_whole = set(graph.outputs)
    for node in graph.nodes:
        if node.primitive is P.slice_p:
            slices[node.inputs[0]].add(node.params["region"])
        else:
            read_whole.update(node.inputs)
    nodes = tuple(
        _narrowed(node, slices[node.outputs[0]])
        if node.primitive is P.assemble_p and node.outputs[0] not in read_whole
        else node
        for node in graph.nodes
    )
    return graph if nodes == graph.nodes else Graph(graph.inputs, nodes, graph.outputs).pruned()


def _narrowed(node: Node, reads: set[P.Region]) -> Node:
    if len(node.inputs) * len(reads) > _MOST_COMPARISONS:
        return node
    kept = [
        (piece, region)
        for piece, region in zip(node.inputs, node.params["regions"], strict=True)
        if any(all(map(_may_meet, region, read)) for read in reads)
    ]
    if len(kept) in (0, len(node.inputs)):  # an assemble takes its dtype from a piece
        return node
    pieces, regions = zip(*kept, strict=True)
    return Node(node.primitive, pieces, node.outputs, {**node.params, "regions": regions})


def _may_meet(first: range, second: range) -> bool:
    if not first or not second:
        return False
    (low, high), (start, stop) = sorted((first[0], first[-1])), sorted((second[0], second[-1]))
    return low <= stop and start <= high
