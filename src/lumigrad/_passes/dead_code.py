"""Dead code elimination that also reaches into loops and branches."""

from __future__ import annotations

from .._control import cond_p, scan_p
from .._core import Graph, Node, Variable
from .scans import Scan


def eliminate_dead_code(graph: Graph) -> Graph:
    """Like `Graph.pruned`, but it also drops the unused results of loops and branches, and a loop's
    unused operands."""
    needed = set(graph.outputs)
    kept = []
    for node in reversed(graph.nodes):
        if needed.isdisjoint(node.outputs) and not node.has_effect:
            continue
        if node.primitive is scan_p:
            node = _pruned_scan(Scan.of(node), needed).node()
        elif node.primitive is cond_p:
            live = [i for i, variable in enumerate(node.outputs) if variable in needed]
            branches = {
                name: eliminate_dead_code(
                    Graph(body.inputs, body.nodes, tuple(body.outputs[i] for i in live))
                )
                for name, body in node.params.items()
            }
            node = Node(node.primitive, node.inputs, tuple(node.outputs[i] for i in live), branches)
        kept.append(node)
        needed.update(node.inputs)
    return Graph(graph.inputs, tuple(reversed(kept)), graph.outputs)


def _pruned_scan(scan: Scan, needed: set[Variable]) -> Scan:
    """The loop without the results that are not `needed`. A carry stays if anything that stays
    reads it, which takes a fixed point to find."""
    scan.rows_out = [pair for pair in scan.rows_out if pair[0] in needed]
    live = {i for i, (outer, _) in enumerate(scan.carried_out) if outer in needed}
    if scan.params["conditional"]:
        live.add(0)
    while True:
        pairs = [scan.carried_out[i] for i in sorted(live)] + scan.rows_out
        body = eliminate_dead_code(Graph((), tuple(scan.nodes), tuple(inner for _, inner in pairs)))
        read = {variable for node in body.nodes for variable in node.inputs}.union(body.outputs)
        feeding = {i for i, (_, inner) in enumerate(scan.carried_in) if inner in read}
        if feeding <= live:
            break
        live |= feeding
    scan.nodes = list(body.nodes)
    scan.carried_in = [scan.carried_in[i] for i in sorted(live)]
    scan.carried_out = [scan.carried_out[i] for i in sorted(live)]
    scan.consts = [pair for pair in scan.consts if pair[1] in read]
    scan.rows_in = [pair for pair in scan.rows_in if pair[1] in read]
    return scan
