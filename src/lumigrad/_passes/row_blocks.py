"""Runs row-independent regions a block of rows at a time.

A block goes through the forward and the backward pass while its activations are in cache, and
blocks are where threads split. Their number depends on shapes alone, so partial sums, and with
them all results, are the same at any thread count.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .. import _primitives as P
from .._core import Graph, Node, Value, Variable, full
from .axes import REDUCTIONS, VIEWS, AxisClass, AxisClasses, axis_labels, product_sizes
from .layout import lane_use
from .loops import plain_scan
from .simplify import Simplifier

_BLOCK_BYTES = 512 << 10
_MOST_ROWS = 256
_MOST_PARTS = 64
_PARTIAL_BYTES = 16 << 20
# In multiply-adds. Less than this stays on one thread and in cache as it is.
_LEAST_WORK = 1_500_000
_COMBINERS = {name: primitive for primitive, name in REDUCTIONS.items()}


class _Rows(NamedTuple):
    """Where a node's inputs and output have the batch. A node that reduces it has no `output`."""

    batch: AxisClass
    inputs: list[int | None]
    output: int | None


@dataclass(eq=False)
class _Region:
    batch: AxisClass
    nodes: list[Node] = field(default_factory=list)


def block_rows(graph: Graph, vector_bytes: int) -> Graph:
    classes = AxisClasses(graph)
    batches = [batch for batch in classes.batches() if batch.size >= vector_bytes // 4]
    return _Blocker(graph, classes, batches, vector_bytes).run() if batches else graph


def _size(variable: Variable) -> int:
    return math.prod(variable.shape)


def _bytes(variable: Variable) -> int:
    return _size(variable) * variable.dtype.itemsize


def _rows_of(node: Node, classes: AxisClasses, batch: AxisClass) -> _Rows | None:
    labels = axis_labels(node)
    if labels is None or node.primitive is P.scatter_p:
        return None
    found = {
        own[axis]
        for variable, own in zip((*node.inputs, *node.outputs), labels, strict=True)
        for axis, size in enumerate(variable.shape)
        if size == batch.size and variable.constant is None and classes.of(variable, axis) is batch
    }
    if len(found) != 1 or None in found:
        return None
    (label,) = found
    *inputs, output = [list(own).index(label) if label in own else None for own in labels]
    return _Rows(batch, inputs, output)


class _Blocker:
    def __init__(self, graph: Graph, classes: AxisClasses, batches: list[AxisClass], width: int):
        self.graph = graph
        self.vector_bytes = width
        self.rows: dict[Node, _Rows] = {}
        for node in graph.nodes:
            for batch in batches:
                if rows := _rows_of(node, classes, batch):
                    self.rows[node] = rows
                    break
        self._leave_out_light_reductions()
        # Views cost nothing, so each region that needs one makes its own.
        self.floating = {n.outputs[0]: n for n in self.rows if n.primitive in VIEWS}
        self.known: dict[Variable, Value] = {}

    def _leave_out_light_reductions(self) -> None:
        """A count of labels or a sum of weights is done beforehand. As part of the first region,
        it would put whatever needs it, such as the whole backward pass, in a second."""
        light = set(self.graph.inputs)
        for node in self.graph.nodes:
            rows = self.rows.get(node)
            if all(v in light or v.constant is not None for v in node.inputs) and (
                rows is None or _size(node.outputs[0]) <= rows.batch.size
            ):
                light.update(node.outputs)
        needed: set[Variable] = set()
        for node in reversed(self.graph.nodes):
            rows = self.rows.get(node)
            reduces = rows and rows.output is None and _size(node.inputs[0]) == rows.batch.size
            if (reduces and node.outputs[0] in light) or not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                if node.primitive not in VIEWS:
                    self.rows.pop(node, None)

    def _stages(self) -> list[Node | _Region]:
        """Regions run at odd times and all other nodes at even times, each as early as it can."""
        ready: dict[Variable, tuple[int, AxisClass | None]] = {}
        regions: dict[tuple[int, AxisClass], _Region] = {}
        timed: list[tuple[int, Node | _Region]] = []
        last_effect = 0
        for node in self.graph.nodes:
            rows = self.rows.get(node)
            states = [ready.get(variable, (0, None)) for variable in node.inputs]
            if rows and node.primitive in VIEWS:
                ready[node.outputs[0]] = states[0]
            elif rows:
                time = 1 | max(
                    time if batch is rows.batch and axis is not None else time + time % 2
                    for (time, batch), axis in zip(states, rows.inputs, strict=True)
                )
                if (time, rows.batch) not in regions:
                    regions[time, rows.batch] = _Region(rows.batch)
                    timed.append((time, regions[time, rows.batch]))
                regions[time, rows.batch].nodes.append(node)
                ready[node.outputs[0]] = (time, None if rows.output is None else rows.batch)
            else:
                time = max((time + time % 2 for time, _ in states), default=0)
                if node.has_effect:
                    time = last_effect = max(time, last_effect)
                timed.append((time, node))
                ready.update(dict.fromkeys(node.outputs, (time, None)))
        return [stage for _, stage in sorted(timed, key=lambda pair: pair[0])]

    def _source(self, variable: Variable) -> Variable:
        while variable in self.floating:
            variable = self.floating[variable].inputs[0]
        return variable

    def run(self) -> Graph:
        stages = self._stages()
        regions = [stage for stage in stages if isinstance(stage, _Region)]
        splits = {region: self._split(region) for region in regions}
        if not any(splits.values()):
            return self.graph
        homes = {n.outputs[0]: region for region in regions for n in region.nodes}
        exported = set(map(self._source, self.graph.outputs))
        for stage in stages:
            for node in stage.nodes if isinstance(stage, _Region) else [stage]:
                sources = map(self._source, node.inputs)
                exported.update(v for v in sources if homes.get(v) is not stage)
        with Simplifier() as builder:
            self.known = {v: builder.new_input(v) for v in self.graph.inputs}
            for stage in stages:
                if isinstance(stage, _Region) and (split := splits[stage]):
                    outputs = [n for n in stage.nodes if n.outputs[0] in exported]
                    self._run_blocks(stage, outputs, *split)
                    continue
                for node in stage.nodes if isinstance(stage, _Region) else [stage]:
                    results = node.apply([self._value(v) for v in node.inputs])
                    self.known.update(zip(node.outputs, results, strict=True))
            return builder.finish([self._value(v) for v in self.graph.outputs])[0]

    def _value(self, variable: Variable) -> Value:
        if variable not in self.known and (view := self.floating.get(variable)):
            self.known[variable] = view.apply([self._value(view.inputs[0])])[0]
        return self.known.get(variable, variable.constant)

    def _split(self, region: _Region) -> tuple[int, int, int] | None:
        """(parts, blocks in a part, rows in a block), or None if blocks would not pay."""
        count = region.batch.size
        work = activations = shared = partials = kernels = 0
        itemsize = 8
        for node in region.nodes:
            rows, result = self.rows[node], node.outputs[0]
            is_product = node.primitive is P.contract_p
            kernels += not node.primitive.elementwise
            if is_product:
                work += math.prod(product_sizes(node).values())
                itemsize = min(itemsize, result.dtype.itemsize)
                for variable, axis in zip(node.inputs, rows.inputs, strict=True):
                    if axis is None:
                        shared += _bytes(variable)
                    else:
                        activations += min(_bytes(variable), _bytes(self._source(variable))) // 2
            else:
                work += 2 * _size(node.inputs[0] if node.primitive in REDUCTIONS else result)
            if rows.output is None:
                partials += _bytes(result)
            elif not is_product:
                # Most elementwise results never leave the registers.
                activations += _bytes(result) // 4
        if work < _LEAST_WORK or kernels < 2:
            return None
        lanes = self.vector_bytes // max(itemsize, 4)
        per_row = max(activations // count, 1)
        # Each block reads every weight and writes every partial sum, which its rows must repay.
        least = max(lanes, (shared // 2 + partials) // per_row)
        wanted = max(least, min(_BLOCK_BYTES // per_row, _MOST_ROWS, count // 4))
        if 2 * least > count:
            return None
        most_parts = max(2, min(_MOST_PARTS, _PARTIAL_BYTES // max(partials, 1)))

        def split(rows: int) -> tuple[int, int, int]:
            blocks = count // rows
            fewest = math.ceil(blocks / most_parts)
            each = min(range(fewest, 2 * fewest + 1), key=lambda n: blocks % n)
            return blocks // each, each, rows

        def penalty(choice: tuple[int, int, int]) -> float:
            parts, _, rows = choice
            left = count - math.prod(choice)
            # Leftover rows need kernels of their own, and run on one thread.
            leftover = 0.1 + 2 * left / count if left else 0
            uneven = parts % 2 / parts
            return (
                1 / lane_use(rows, lanes) + 0.1 * abs(math.log2(rows / wanted)) + leftover + uneven
            )

        sizes_to_try = range(max(lanes, wanted // 2), min(2 * wanted, count // 2) + 1)
        return min(map(split, sizes_to_try), key=penalty)

    def _run_blocks(
        self, region: _Region, outputs: list[Node], parts: int, each: int, rows: int
    ) -> None:
        count, blocked = region.batch.size, parts * each * rows
        leading = (parts, each) if each > 1 else (parts,)
        sliced = self._row_inputs(region)
        axes = [self.rows[node].output for node in outputs]
        operations = [REDUCTIONS.get(node.primitive, "add") for node in outputs]

        def evaluate(size: int, pieces: Sequence[Value]) -> list[Value]:
            return self._evaluate(region, outputs, size, dict(zip(sliced, pieces, strict=True)))

        def part(_: Any, pieces: Sequence[Value]) -> tuple[list[Value], list[Value]]:
            if each == 1:
                return [], evaluate(rows, pieces)
            return [], _fold_blocks(
                lambda p: evaluate(rows, p), pieces, each, outputs, axes, operations
            )

        stacks = [_stacked(self._value(v), axis, leading, rows) for v, axis in sliced]
        _, results = plain_scan(part, [], stacks, parts)
        results = [
            _COMBINERS[operation].bind(result, axes=(0,))
            if axis is None
            else _unstacked(result, axis, len(leading))
            for result, axis, operation in zip(results, axes, operations, strict=True)
        ]
        if blocked < count:
            rest = [P.take_range(self._value(v), axis, blocked, count) for v, axis in sliced]
            results = [
                getattr(P, operation)(*pair) if axis is None else P.concatenate(pair, axis)
                for *pair, axis, operation in zip(
                    results, evaluate(count - blocked, rest), axes, operations, strict=True
                )
            ]
        self.known.update(zip((node.outputs[0] for node in outputs), results, strict=True))

    def _row_inputs(self, region: _Region) -> list[tuple[Variable, int]]:
        """The variables from outside that each block takes its rows of. This also computes what
        all blocks share, which has to happen outside their loop."""
        inside = {node.outputs[0] for node in region.nodes}
        found: dict[tuple[Variable, int], None] = {}
        for node in region.nodes:
            for variable, axis in zip(node.inputs, self.rows[node].inputs, strict=True):
                while axis is not None and (view := self._own_view(variable, region)):
                    variable, axis = view.inputs[0], self.rows[view].inputs[0]
                if variable not in inside:
                    self._value(variable)
                    if axis is not None and not _repeats(variable, axis):
                        found[variable, axis] = None
        return list(found)

    def _own_view(self, variable: Variable, region: _Region) -> Node | None:
        view = self.floating.get(variable)
        return view if view and self.rows[view].batch is region.batch else None

    def _evaluate(
        self, region: _Region, outputs: list[Node], size: int, pieces: dict[Any, Value]
    ) -> list[Value]:
        """The region on `size` rows. `pieces` holds values by (variable, row axis)."""

        def read(variable: Variable, axis: int | None) -> Value:
            if axis is None:
                return self._value(variable)
            if _repeats(variable, axis):
                return P.take_range(variable.constant, axis, 0, size)
            if (variable, axis) not in pieces:
                run(self.floating[variable])
            return pieces[variable, axis]

        def run(node: Node) -> None:
            rows = self.rows[node]
            values = [read(*pair) for pair in zip(node.inputs, rows.inputs, strict=True)]
            params = node.params if rows.output is None else _resized(node, rows.output, size)
            pieces[node.outputs[0], rows.output] = node.primitive.bind(*values, **params)

        for node in region.nodes:
            run(node)
        return [pieces[node.outputs[0], self.rows[node].output] for node in outputs]


def _repeats(variable: Variable, axis: int) -> bool:
    return isinstance(variable.constant, np.ndarray) and variable.constant.strides[axis] == 0


def _resized(node: Node, axis: int, size: int) -> dict[str, Any]:
    def swap(items: Sequence[Any], item: Any) -> tuple[Any, ...]:
        return (*items[:axis], item, *items[axis + 1 :])

    params = dict(node.params)
    if "shape" in params:
        params["shape"] = swap(params["shape"], size)
    if "region" in params:
        params["region"] = swap(params["region"], range(size))
    if "regions" in params:
        params["regions"] = tuple(swap(region, range(size)) for region in params["regions"])
    return params


def _stacked(value: Value, axis: int, leading: tuple[int, ...], rows: int) -> Value:
    """`value` cut into blocks of rows, which the new `leading` axes count."""
    value = P.take_range(value, axis, 0, math.prod(leading) * rows)
    value = P.reshape(value, (*value.shape[:axis], *leading, rows, *value.shape[axis + 1 :]))
    moved = range(axis, axis + len(leading))
    return P.transpose(value, (*moved, *P.without(range(len(value.shape)), moved)))


def _unstacked(value: Value, axis: int, depth: int) -> Value:
    own = range(depth, len(value.shape))
    value = P.transpose(value, (*own[:axis], *range(depth), *own[axis:]))
    shape, end = value.shape, axis + depth + 1
    return P.reshape(value, (*shape[:axis], math.prod(shape[axis:end]), *shape[end:]))


def _fold_blocks(
    evaluate: Callable[[Sequence[Value]], list[Value]],
    stacks: Sequence[Value],
    length: int,
    outputs: list[Node],
    axes: list[int | None],
    operations: list[str],
) -> list[Value]:
    """One part: its blocks in turn, with reductions totalled and other results stacked."""
    reduced = [i for i, axis in enumerate(axes) if axis is None]

    def step(totals: Sequence[Value], pieces: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        results = evaluate(pieces)
        pairs = zip(reduced, totals, strict=True)
        totals = [getattr(P, operations[i])(total, results[i]) for i, total in pairs]
        return totals, list(P.without(results, reduced))

    starts = []
    for i in reduced:
        like = outputs[i].outputs[0]
        starts.append(full(like.shape, P.reduction_identity(operations[i], like.dtype), like.dtype))
    totals, stacked = map(iter, plain_scan(step, starts, stacks, length))
    return [next(totals if axis is None else stacked) for axis in axes]
