"""Moves work out of loops: dead code, invariants, and products that can be done for all steps at
once."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from .. import _primitives as P
from .._control import scan_p
from .._core import INT64, Graph, Node, PrimitiveParams, Variable, zeros
from .dead_code import eliminate_dead_code
from .scans import Scan

# A product over all steps needs stacks of its operands. They may take up to this much memory.
_MOST_STACKED_BYTES = 32 << 20


def trim_loops(graph: Graph) -> Graph:
    """The graph with less work inside its loops."""
    if not any(node.primitive.multiple_results and node.outputs for node in graph.nodes):
        return graph
    return eliminate_dead_code(_hoisted(eliminate_dead_code(graph), {}))


def _hoisted(graph: Graph, renamed: dict[Variable, Variable]) -> Graph:
    """The graph with work moved out of each loop, innermost first. `renamed` collects the step
    counts that turn out to be constants."""
    nodes: list[Node] = []
    for node in graph.nodes:
        if renamed:
            inputs = tuple(renamed.get(variable, variable) for variable in node.inputs)
            node = Node(node.primitive, inputs, node.outputs, node.params)
        if node.primitive is not scan_p:
            nodes.append(node)
            continue
        scan = Scan.of(node)
        scan.nodes = list(_hoisted(scan.body(), {}).nodes)
        nodes += _take_invariants(scan)
        afterwards = []
        if scan.runs_every_step:
            steps = np.array(scan.params["length"], INT64)
            renamed[scan.steps] = Variable((), INT64, steps)
            if steps > 1:
                afterwards = _take_accumulated_products(scan) + _take_output_products(scan)
                nodes += _take_input_products(scan)
        nodes += [scan.node(), *afterwards]
    return Graph(graph.inputs, tuple(nodes), graph.outputs)


def _take_invariants(scan: Scan) -> list[Node]:
    """Remove the loop-invariant nodes from the body, and return them rewritten to run before the
    loop."""
    outside = {inner: outer for outer, inner in scan.consts}
    before, kept = [], []
    for node in scan.nodes:
        if node.has_effect or any(v not in outside and v.constant is None for v in node.inputs):
            kept.append(node)
            continue
        outputs = tuple(Variable(v.shape, v.dtype) for v in node.outputs)
        inputs = tuple(outside.get(v, v) for v in node.inputs)
        before.append(Node(node.primitive, inputs, outputs, node.params))
        outside.update(zip(node.outputs, outputs, strict=True))
        if node.primitive.view:
            kept.append(node)
        else:
            scan.consts += zip(outputs, node.outputs, strict=True)
    scan.nodes = kept
    return before


def _stack_of(scan: Scan, row: Variable) -> Variable:
    return Variable((scan.params["length"], *row.shape), row.dtype)


def _fits_stacked(scan: Scan, rows: Sequence[Variable]) -> bool:
    size = sum(row.nbytes for row in rows)
    return size * scan.params["length"] <= _MOST_STACKED_BYTES


def _over_time(labels: P.Labels, *flags: bool) -> PrimitiveParams:
    """A product's parameters with a new leading axis for the steps. `flags` say whether the left
    factor, the right factor and the result have it."""
    time = max(labels.left + labels.right) + 1
    parts = [(time, *part) if flag else part for part, flag in zip(labels, flags, strict=True)]
    return {"labels": P.Labels(*parts)}


def _take_input_products(scan: Scan) -> list[Node]:
    """Remove the products that read only input rows and constants from the body, and return them as
    products over all steps, to run before the loop."""
    consts = {inner: outer for outer, inner in scan.consts}
    rows = {inner: outer for outer, inner in scan.rows_in}
    before, kept = [], []
    for node in scan.nodes:
        flags = [variable in rows for variable in node.inputs]
        if (
            node.primitive is P.contract_p
            and any(flags)
            and all(variable in rows or variable in consts for variable in node.inputs)
            and _fits_stacked(scan, node.outputs)
        ):
            stack = _stack_of(scan, node.outputs[0])
            inputs = tuple(rows.get(variable) or consts[variable] for variable in node.inputs)
            params = _over_time(node.params["labels"], *flags, True)
            before.append(Node(P.contract_p, inputs, (stack,), params))
            scan.rows_in.append((stack, node.outputs[0]))
        else:
            kept.append(node)
    scan.nodes = kept
    return before


def _take_output_products(scan: Scan) -> list[Node]:
    """Remove the products with a constant that only give an output row, such as the gradient of a
    recurrent layer's input. Returns them as products over all steps, to run after the loop."""
    consts = {inner: outer for outer, inner in scan.consts}
    stacks = {inner: outer for outer, inner in scan.rows_in + scan.rows_out}
    producers = {variable: node for node in scan.nodes for variable in node.outputs}
    uses = Counter(variable for node in scan.nodes for variable in node.inputs)
    uses.update(inner for _, inner in scan.carried_out + scan.rows_out)
    after = []
    for stack, result in list(scan.rows_out):
        product = producers.get(result)
        if not product or product.primitive is not P.contract_p or uses[result] > 1:
            continue
        flags = [variable not in consts for variable in product.inputs]
        weights, row = product.inputs[:: -1 if flags[0] else 1]
        # With many rows in each step, the weights are already reused enough.
        if sum(flags) != 1 or row.size >= weights.size:
            continue
        if row not in stacks:
            if (row in producers and not _is_dense(producers[row])) or not _fits_stacked(
                scan, [row]
            ):
                continue
            stacks[row] = _stack_of(scan, row)
            scan.rows_out.append((stacks[row], row))
        inputs = tuple(consts.get(variable) or stacks[variable] for variable in product.inputs)
        params = _over_time(product.params["labels"], *flags, True)
        after.append(Node(P.contract_p, inputs, (stack,), params))
        scan.rows_out.remove((stack, result))
    return after


def _take_accumulated_products(scan: Scan) -> list[Node]:
    """Remove the carries that only accumulate a product, such as a weight's gradient. Returns nodes
    that compute each as one product over all steps, to run after the loop."""
    producers = {variable: node for node in scan.nodes for variable in node.outputs}
    uses = Counter(variable for node in scan.nodes for variable in node.inputs)
    uses.update(inner for _, inner in scan.carried_out + scan.rows_out)
    stacks = {inner: outer for outer, inner in scan.rows_in + scan.rows_out}
    after = []
    for position in reversed(range(len(scan.carried_in))):
        (start, carried), (final, total) = scan.carried_in[position], scan.carried_out[position]
        adder = producers.get(total)
        if not adder or adder.primitive is not P.add or carried not in adder.inputs:
            continue
        term = adder.inputs[adder.inputs[0] is carried]
        product = producers.get(term)
        if not product or product.primitive is not P.contract_p:
            continue
        if (uses[carried], uses[total], uses[term]) != (1, 1, 1):
            continue
        unstacked = [v for v in product.inputs if v not in stacks]
        dense = all(v not in producers or _is_dense(producers[v]) for v in unstacked)
        if not dense or not _fits_stacked(scan, unstacked):
            continue
        for operand in product.inputs:
            if operand not in stacks:
                stacks[operand] = _stack_of(scan, operand)
                scan.rows_out.append((stacks[operand], operand))
        summed = Variable(final.shape, final.dtype)
        params = _over_time(product.params["labels"], True, True, False)
        after.append(
            Node(P.contract_p, tuple(stacks[v] for v in product.inputs), (summed,), params)
        )
        after.append(Node(P.add, (start, summed), (final,), {}))
        del scan.carried_in[position], scan.carried_out[position]
    return after


def with_totals_from_zero(node: Node) -> list[Node]:
    """The loop with its accumulators starting at zero, followed by nodes that add their real
    initial values. Row blocking needs this form, since each block would otherwise add the initial
    value again. Only loops with a product are changed."""
    scan, after = Scan.of(node), []
    if not any(step.primitive is P.contract_p for step in scan.nodes):
        return [node]
    readers: dict[Variable, list[Node | None]] = defaultdict(list)
    for step in scan.nodes:
        for variable in step.inputs:
            readers[variable].append(step)
    for _, inner in scan.carried_out + scan.rows_out:
        readers[inner].append(None)
    for position, (start, carried) in enumerate(scan.carried_in):
        final, total = scan.carried_out[position]
        link = carried
        while len(readers[link]) == 1 and (adder := readers[link][0]) and adder.primitive is P.add:
            link = adder.outputs[0]
        if link is total and link is not carried and readers[link] == [None]:
            summed = Variable(final.shape, final.dtype)
            scan.carried_in[position] = Variable(start.shape, start.dtype, zeros(start)), carried
            scan.carried_out[position] = summed, total
            after.append(Node(P.add, (start, summed), (final,), {}))
    return [scan.node(), *after]


def _is_dense(node: Node) -> bool:
    """Whether the node's result takes no more memory as a row of a stack than it does now. A
    broadcast or a sliding window would be expanded."""
    return node.primitive not in (P.unfold_p, P.broadcast_p)
