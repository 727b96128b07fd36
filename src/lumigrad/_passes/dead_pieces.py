"""Drops the pieces of an assembled array that nothing reads, such as frozen entries' gradients."""

from __future__ import annotations

from collections import defaultdict

from .. import _primitives as P
from .._core import Graph, Node, Variable, zeros

_MOST_COMPARISONS = 1 << 18


def eliminate_dead_pieces(graph: Graph) -> Graph:
    slices = defaultdict(set)
    read_whole = set(graph.outputs)
    for node in graph.nodes:
        if node.primitive is P.slice_p:
            slices[node.inputs[0]].add(node.params["region"])
        else:
            read_whole.update(node.inputs)
    nodes, replacements = [], {}
    for node in graph.nodes:
        if node.primitive is P.assemble_p and node.outputs[0] not in read_whole:
            output = node.outputs[0]
            replacements[output] = _parts(node, slices[output])
            node = _narrowed(node, slices[output])
        elif node.primitive is P.slice_p and (parts := replacements.get(node.inputs[0])):
            (output,) = node.outputs
            nothing = Variable(output.shape, output.dtype, zeros(output)), P.whole(output.shape)
            pieces, regions = zip(*parts[node.params["region"]] or [nothing], strict=True)
            params = {"shape": output.shape, "regions": regions}
            node = Node(P.assemble_p, pieces, node.outputs, params)
        nodes.append(node)
    is_same = tuple(nodes) == graph.nodes
    return graph if is_same else Graph(graph.inputs, tuple(nodes), graph.outputs).pruned()


def _parts(node: Node, reads: set[P.Region]) -> dict[P.Region, list[tuple[Variable, P.Region]]]:
    """The pieces of each range that is read from a vector, placed within that range. Empty unless
    the ranges leave some of the vector out, and no piece is cut or read twice."""
    regions = node.params["regions"]
    if len(regions) * len(reads) > _MOST_COMPARISONS or any(
        len(region) != 1 or region[0].step != 1 for region in (*regions, *reads)
    ):
        return {}
    parts: dict[P.Region, list[tuple[Variable, P.Region]]] = {read: [] for read in reads}
    for piece, (span,) in zip(node.inputs, regions, strict=True):
        meeting = [read for (read,) in reads if _may_meet(span, read)]
        if len(meeting) > 1 or any(span[0] not in r or span[-1] not in r for r in meeting):
            return {}
        for read in meeting:
            parts[read,].append((piece, (range(span.start - read.start, span.stop - read.start),)))
    skips_some = sum([len(read) for (read,) in reads]) < node.outputs[0].shape[0]
    return parts if skips_some else {}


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
