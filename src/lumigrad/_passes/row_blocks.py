"""Runs the work on a batch a block of rows at a time.

A *region* is a set of nodes that treat the rows of one batch independently, or sum over them. A
block goes through the region's forward and backward pass while its activations are in cache, and
threads share the blocks. The blocks depend only on shapes, so the partial sums, and with them all
results, are the same at any thread count.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from .. import _primitives as P
from .._core import Graph, Node, Value, Variable
from .axes import AxisClass, AxisClasses
from .block_sizes import Blocking, choose_blocking, is_light
from .blocks import BlockResult, joined, scan_blocks, stacked, total_of
from .convolutions import convolutions
from .rows import BatchAxes, batch_axes, is_broadcast_constant, resized_params
from .scans import plain_scan
from .simplify import Simplifier, reapply

_SHORT_AXIS = 6


@dataclass(eq=False)
class _RowRegion:
    batch: AxisClass
    nodes: dict[Node, BatchAxes] = field(default_factory=dict)


def block_rows(graph: Graph, vector_bytes: int) -> Graph:
    """The graph with each region that has enough work turned into a loop over blocks."""
    if is_light(graph):
        return graph
    classes = AxisClasses(graph)
    # A convolution's batch qualifies even if it is a single image.
    images = dict.fromkeys(
        classes.of(convolution.features, 0) for convolution in convolutions(classes.nodes)
    )
    batches = classes.batches(images)
    # Beside a likelier batch, a short axis such as that of x, y and z would only cut its regions.
    batches[1:] = [batch for batch in batches[1:] if batch in images or batch.size >= _SHORT_AXIS]
    return _Blocker(graph, classes, batches).run(vector_bytes) if batches else graph


class _Blocker:
    def __init__(self, graph: Graph, classes: AxisClasses, batches: list[AxisClass]) -> None:
        self.graph = graph
        self.rows: dict[Node, BatchAxes] = {}
        ranks = {batch: rank for rank, batch in enumerate(batches)}
        for node in graph.nodes:
            # A long tape has many batches, of which each node meets few.
            for batch in sorted(ranks.keys() & classes.among(node), key=ranks.__getitem__):
                if rows := batch_axes(node, classes, batch):
                    self.rows[node] = rows
                    break
        self._leave_out_light_reductions()
        # Views cost nothing, so each region that needs one makes its own.
        self.views = {n.outputs[0]: n for n in self.rows if n.primitive.view}
        self._sources: dict[Variable, Variable] = {}
        for variable, view in self.views.items():
            self._sources[variable] = self._source(view.inputs[0])
        self.known: dict[Variable, Value] = {}

    def _leave_out_light_reductions(self) -> None:
        """Keep cheap reductions of the inputs, such as a count of labels, out of the regions, so
        that they run beforehand. A sum over rows is complete only after its region. So whatever
        reads it, such as the whole backward pass, would otherwise need a second region."""
        light = set(self.graph.inputs)
        totals = set()
        for node in self.graph.nodes:
            rows = self.rows.get(node)
            sizes = [math.prod(v.shape) for v in (*node.inputs, *node.outputs)]
            if all(v in light or v.constant is not None for v in node.inputs) and (
                rows is None or max(sizes) <= rows.batch.size or node.primitive is P.gather_p
            ):
                light.update(node.outputs)
                if rows and rows.outputs == [None]:
                    totals.add(node)
        needed: set[Variable] = set()
        for node in reversed(self.graph.nodes):
            if node in totals or not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                if not node.primitive.view:
                    self.rows.pop(node, None)

    def _stages(self) -> list[Node | _RowRegion]:
        """The regions and the remaining nodes, in an order in which they can run.

        Each gets the earliest time at which its inputs are ready. Regions have odd times and other
        nodes even times. A node joins the region of its inputs if it reads them row by row, and
        otherwise waits for that region to end.
        """
        ready: dict[Variable, tuple[int, AxisClass | None]] = {}
        regions: dict[tuple[int, AxisClass], _RowRegion] = {}
        timed: list[tuple[int, Node | _RowRegion]] = []
        last_effect = 0
        for node in self.graph.nodes:
            rows = self.rows.get(node)
            states = [ready.get(variable, (0, None)) for variable in node.inputs]
            if rows and node.primitive.view:
                time, batch = states[0]
                flows = batch is rows.batch and rows.inputs[0] is not None
                ready[node.outputs[0]] = (time, batch if flows else None)
            elif rows:
                time = 1 | max(
                    time if batch is rows.batch and axis is not None else time + time % 2
                    for (time, batch), axis in zip(states, rows.inputs, strict=True)
                )
                if (time, rows.batch) not in regions:
                    regions[time, rows.batch] = _RowRegion(rows.batch)
                    timed.append((time, regions[time, rows.batch]))
                regions[time, rows.batch].nodes[node] = rows
                for variable, axis in zip(node.outputs, rows.outputs, strict=True):
                    ready[variable] = (time, None if axis is None else rows.batch)
            else:
                time = max((time + time % 2 for time, _ in states), default=0)
                if node.has_effect:
                    time = last_effect = max(time, last_effect)
                timed.append((time, node))
                ready.update(dict.fromkeys(node.outputs, (time, None)))
        return [stage for _, stage in sorted(timed, key=lambda pair: pair[0])]

    def _source(self, variable: Variable) -> Variable:
        return self._sources.get(variable, variable)

    def run(self, vector_bytes: int) -> Graph:
        stages = self._stages()
        regions = [stage for stage in stages if isinstance(stage, _RowRegion)]
        convolving = {
            convolution.node: convolution for convolution in convolutions(self.graph.nodes)
        }
        blockings = {
            r: choose_blocking(r.nodes, r.batch.size, self._source, convolving, vector_bytes)
            for r in regions
        }
        if not any(blockings.values()):
            return self.graph
        region_of = {v: region for region in regions for node in region.nodes for v in node.outputs}
        exported = set(map(self._source, self.graph.outputs))
        for stage in stages:
            for node in stage.nodes if isinstance(stage, _RowRegion) else [stage]:
                sources = map(self._source, node.inputs)
                exported.update(v for v in sources if region_of.get(v) is not stage)
        with Simplifier() as builder:
            self.known = {v: builder.new_input(v) for v in self.graph.inputs}
            for stage in stages:
                if isinstance(stage, _RowRegion) and (blocking := blockings[stage]):
                    results = [
                        BlockResult(*result)
                        for node, rows in stage.nodes.items()
                        for result in zip(node.outputs, rows.outputs, rows.operations, strict=True)
                        if result[0] in exported
                    ]
                    self._run_blocks(stage, results, blocking)
                    continue
                for node in stage.nodes if isinstance(stage, _RowRegion) else [stage]:
                    values = reapply(node, [self._value(v) for v in node.inputs])
                    self.known.update(zip(node.outputs, values, strict=True))
            return builder.finish([self._value(v) for v in self.graph.outputs])[0]

    def _value(self, variable: Variable) -> Value:
        if variable not in self.known and (view := self.views.get(variable)):
            self.known[variable] = view.apply([self._value(view.inputs[0])])[0]
        return self.known.get(variable, variable.constant)

    def _run_blocks(
        self, region: _RowRegion, results: list[BlockResult], blocking: Blocking
    ) -> None:
        """Record the loop over the region's blocks, and then the region once more for the leftover
        rows."""
        count, blocked = region.batch.size, math.prod(blocking)
        leading = blocking[:2] if blocking.blocks > 1 else blocking[:1]
        sliced = self._row_inputs(region)

        def evaluate(pieces: Sequence[Value], size: int = blocking.rows) -> list[Value]:
            known = self._evaluate(region, size, dict(zip(sliced, pieces, strict=True)))
            return [known[result[:2]] for result in results]

        def part(_: Sequence[Value], pieces: Sequence[Value]) -> tuple[list[Value], list[Value]]:
            if blocking.blocks == 1:
                return [], evaluate(pieces)
            return [], scan_blocks(evaluate, pieces, blocking.blocks, results)

        if blocked == blocking.rows:
            totals = evaluate([P.take_range(self._value(v), a, 0, blocked) for v, a in sliced])
        else:
            stacks = [stacked(self._value(v), a, leading, blocking.rows) for v, a in sliced]
            _, by_part = plain_scan(part, [], stacks, blocking.parts)
            pairs = zip(by_part, results, strict=True)
            totals = [total_of(value, result, len(leading)) for value, result in pairs]
        self.known.update(zip((result.variable for result in results), totals, strict=True))
        if blocked < count:
            rest = [P.take_range(self._value(v), axis, blocked, count) for v, axis in sliced]
            leftovers = evaluate(rest, count - blocked)
            for result, value in zip(results, leftovers, strict=True):
                self.known[result.variable] = joined(self.known[result.variable], value, result)

    def _row_inputs(self, region: _RowRegion) -> list[tuple[Variable, int]]:
        """The region's inputs that are cut into blocks, each with its batch axis. This also records
        the inputs that all blocks share, which has to happen outside their loop."""
        inside = {variable for node in region.nodes for variable in node.outputs}
        found: dict[tuple[Variable, int], None] = {}
        for node, rows in region.nodes.items():
            for variable, axis in zip(node.inputs, rows.inputs, strict=True):
                while axis is not None and (view := self._own_view(variable, region)):
                    variable, axis = view.inputs[0], self.rows[view].inputs[0]
                if variable not in inside:
                    self._value(variable)
                    if axis is not None and not is_broadcast_constant(variable, axis):
                        found[variable, axis] = None
        return list(found)

    def _own_view(self, variable: Variable, region: _RowRegion) -> Node | None:
        view = self.views.get(variable)
        return view if view and self.rows[view].batch is region.batch else None

    def _evaluate(
        self, region: _RowRegion, size: int, pieces: dict[tuple[Variable, int | None], Value]
    ) -> dict[tuple[Variable, int | None], Value]:
        """Record the region for `size` rows. `pieces` holds the values for those rows, keyed by
        variable and batch axis."""

        def read(variable: Variable, axis: int | None) -> Value:
            if axis is None:
                return self._value(variable)
            if is_broadcast_constant(variable, axis):
                return P.take_range(variable.constant, axis, 0, size)
            if (variable, axis) not in pieces:
                run(self.views[variable])
            return pieces[variable, axis]

        def run(node: Node) -> None:
            rows = self.rows[node]
            values = [read(*pair) for pair in zip(node.inputs, rows.inputs, strict=True)]
            resized = Node(node.primitive, (), (), resized_params(node, rows, size))
            keys = zip(node.outputs, rows.outputs, strict=True)
            pieces.update(zip(keys, reapply(resized, values), strict=True))

        for node in region.nodes:
            run(node)
        return pieces
