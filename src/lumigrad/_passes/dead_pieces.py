"""Drops the pieces of an assembled array that nothing reads, such as frozen entries' gradients."""

from __future__ import annotations

from collections import defaultdict

from .. import _primitives as P
from .._core import Graph, Node, Variable, zeros

_MOST_COMPARISONS = 1 << 18


def eliminate_dead_pieces(graph: Graph) -> Graph:
    """Where an `assemble` node is read only through slices, drop the pieces that no slice touches,
    and the work that made them."""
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
            replacements[output] = _pieces_by_read(node, slices[output])
            node = _without_unread_pieces(node, slices[output])
        elif node.primitive is P.slice_p and (parts := replacements.get(node.inputs[0])):
            (output,) = node.outputs
            nothing = Variable(output.shape, output.dtype, zeros(output)), P.whole(output.shape)
            pieces, regions = zip(*parts[node.params["region"]] or [nothing], strict=True)
            params = {"shape": output.shape, "regions": regions}
            node = Node(P.assemble_p, pieces, node.outputs, params)
        nodes.append(node)
    is_same = tuple(nodes) == graph.nodes
    return graph if is_same else Graph(graph.inputs, tuple(nodes), graph.outputs).pruned()


def _pieces_by_read(
    node: Node, reads: set[P.Region]
) -> dict[P.Region, list[tuple[Variable, P.Region]]]:
    """For each range that is read from an assembled vector, the pieces within it and their
    positions there, so that the range can be assembled alone. Empty if all of the vector is read,
    or if a piece is only partly inside a range or is in two."""
    regions = node.params["regions"]
    if len(regions) * len(reads) > _MOST_COMPARISONS or any(
        len(region) != 1 or region[0].step != 1 for region in (*regions, *reads)
    ):
        return {}
    parts: dict[P.Region, list[tuple[Variable, P.Region]]] = {read: [] for read in reads}
    for piece, (span,) in zip(node.inputs, regions, strict=True):
        overlapping = [read for (read,) in reads if _may_overlap(span, read)]
        if len(overlapping) > 1 or any(span[0] not in r or span[-1] not in r for r in overlapping):
            return {}
        for read in overlapping:
            parts[read,].append((piece, (range(span.start - read.start, span.stop - read.start),)))
    skips_some = sum([len(read) for (read,) in reads]) < node.outputs[0].shape[0]
    return parts if skips_some else {}


def _without_unread_pieces(node: Node, reads: set[P.Region]) -> Node:
    """The node without the pieces that lie outside all `reads`."""
    if len(node.inputs) * len(reads) > _MOST_COMPARISONS:
        return node
    kept = [
        (piece, region)
        for piece, region in zip(node.inputs, node.params["regions"], strict=True)
        if any(all(map(_may_overlap, region, read)) for read in reads)
    ]
    if len(kept) in (0, len(node.inputs)):  # an assemble takes its dtype from a piece
        return node
    pieces, regions = zip(*kept, strict=True)
    return Node(node.primitive, pieces, node.outputs, {**node.params, "regions": regions})


def _may_overlap(first: range, second: range) -> bool:
    """Whether the spans of two ranges overlap. Their steps are ignored."""
    if not first or not second:
        return False
    (low, high), (start, stop) = sorted((first[0], first[-1])), sorted((second[0], second[-1]))
    return low <= stop and start <= high
