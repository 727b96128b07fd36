"""Whether a region is worth running in blocks of rows, and how many rows a block has."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .. import _primitives as P
from .._control import scan_p
from .._core import Graph, Node, Variable
from .axes import product_sizes
from .convolutions import Convolution, batch_lanes_pay, lane_use
from .rows import BatchAxes

_BLOCK_BYTES = 640 << 10
_MOST_ROWS = 256
_MOST_PARTS = 64
_PARTIAL_BYTES = 16 << 20
# In multiply-adds. A region with less work fits in cache and is too short for threads.
_LEAST_WORK = 1_500_000
# Columns in the lanes need transposed weights, which cost about this factor.
_COLUMN_BIAS = 1.1
# A batch too small for blocks of whole vectors is halved, unless that multiplies its work by this.
_MOST_COLUMN_WASTE = 1.6
_FEWEST_ROWS = 3
_LONG_PART = 20_000_000  # multiply-adds


class Blocking(NamedTuple):
    """How a batch is divided. Threads share the `parts`. Each part is `blocks` blocks, which run in
    order, and each block has `rows` rows."""

    parts: int
    blocks: int
    rows: int


def _is_field(shape: Sequence[int], lanes: int) -> bool:
    """Whether one row of this shape, such as a function on a grid, fills many whole tiles."""
    return len(shape) > 1 and math.prod(shape) >= 32 * lanes and lane_use(shape[-1], lanes) >= 0.6


@dataclass
class _Cost:
    """Estimates for a region over the whole batch: `work` in multiply-adds, and `activations`,
    `weights` and `partials` (the sums over rows) in bytes."""

    vector_bytes: int
    work: int = 0
    matrix_work: int = 0  # in products of matrices, as opposed to convolutions
    column_work: float = 0  # the same, with the lanes that would idle along their columns
    field_work: int = 0  # in products whose rows are fields
    recurrent_work: int = 0  # in a loop's products whose rows are vectors
    kernels: int = 0
    activations: int = 0
    weights: int = 0
    partials: int = 0
    itemsize: int = 8

    def add(
        self, nodes: Mapping[Node, BatchAxes], source: Callable[[Variable], Variable], times: int
    ) -> None:
        for node, rows in nodes.items():
            if node.primitive.view:
                continue
            self.kernels += not node.primitive.elementwise
            for result, axis in zip(node.outputs, rows.outputs, strict=True):
                if axis is None:
                    self.partials += result.nbytes * (times == 1)
                elif node.primitive is not P.contract_p:
                    # Most elementwise results never leave the registers.
                    self.activations += result.nbytes // (4 if node.primitive.elementwise else 1)
            if rows.body is not None:
                self.add(rows.body, source, times * node.params["length"])
            elif node.primitive is P.contract_p:
                self._add_product(node, rows, source, times)
            else:
                looped = node.inputs[0] if node.primitive.reduces else node.outputs[0]
                self.work += 2 * times * math.prod(looped.shape)

    def _add_product(
        self, node: Node, rows: BatchAxes, source: Callable[[Variable], Variable], times: int
    ) -> None:
        work = times * math.prod(product_sizes(node).values())
        self.work += work
        (result,) = node.outputs
        self.itemsize = min(self.itemsize, result.dtype.itemsize)
        lanes = self.vector_bytes // max(result.dtype.itemsize, 4)
        pairs = zip((*node.inputs, result), (*rows.inputs, *rows.outputs), strict=True)
        single = [P.without(v.shape, [axis]) for v, axis in pairs if axis is not None]
        if all(_is_field(shape, lanes) for shape in single):
            self.field_work += work
        elif times > 1 and all(len(shape) <= 1 for shape in single):
            self.recurrent_work += work
        if max(len(v.shape) for v in node.inputs) <= 3:
            # A weight's gradient may have either axis in the lanes.
            columns = result.shape if rows.outputs == [None] else result.shape[-1:]
            use = max((min(lane_use(n, lanes), n / (2 * lanes)) for n in columns), default=1)
            self.matrix_work += work
            self.column_work += work / use if work else 0
        for variable, axis in zip(node.inputs, rows.inputs, strict=True):
            if axis is None:
                self.weights += variable.nbytes
            else:
                self.activations += min(variable.nbytes, source(variable).nbytes) // 2


def is_light(graph: Graph) -> bool:
    """Whether the whole graph has too little work for blocks, so that no regions need be looked
    for."""
    return _most_work(graph) < _LEAST_WORK


def _most_work(graph: Graph) -> int:
    work = 0
    for node in graph.nodes:
        if node.primitive is P.contract_p:
            work += math.prod(product_sizes(node).values())
        elif node.primitive is scan_p:
            work += node.params["length"] * _most_work(node.params["body"])
        elif not node.primitive.view and node.outputs:
            work += 2 * math.prod(
                (node.inputs if node.primitive.reduces else node.outputs)[0].shape
            )
    return work


def _few_rows(count: int, least: int, work: int) -> Blocking | None:
    """Halves of a small batch, or more parts where each is still long. Each has `least` rows."""
    if count < 2 * least:
        return None
    if count % 2:
        # One block and the rows that it leaves are independent, so a fork runs them side by side.
        return Blocking(1, 1, count // 2 + 1)
    most = min(count // (least + 1), work // _LONG_PART)
    parts = max((n for n in range(2, most + 1, 2) if count % n == 0), default=2)
    return Blocking(parts, 1, count // parts)


def choose_blocking(
    nodes: Mapping[Node, BatchAxes],
    count: int,
    source: Callable[[Variable], Variable],
    convolving: Mapping[Node, Convolution],
    vector_bytes: int,
) -> Blocking | None:
    """How to divide `count` rows, or None if blocks would not pay. `source` gives the variable
    behind a view. The choice must not depend on the number of threads, or results would."""
    cost = _Cost(vector_bytes)
    cost.add(nodes, source, 1)
    if cost.work < _LEAST_WORK or cost.kernels < 2:
        return None
    lanes = vector_bytes // max(cost.itemsize, 4)
    # A product's register tile should be two vectors wide, or each multiplication needs its own
    # load.
    has_matrices = 2 * cost.matrix_work > cost.work
    narrowest = lanes * (2 if has_matrices else 1)
    # With the columns in the lanes instead, a block may have any number of rows.
    column_waste = _COLUMN_BIAS * cost.column_work / cost.matrix_work if has_matrices else math.inf
    found = [convolving[node] for node in nodes if node in convolving]
    image_work = sum(math.prod(product_sizes(convolution.node).values()) for convolution in found)
    per_row = max(cost.activations // count, 1)
    # Each block reads every weight and writes every partial sum. It needs enough rows to outweigh
    # that.
    per_block = cost.weights // 2 + cost.partials
    break_even = per_block // per_row
    # A recurrent layer reads all its weights in each step, so its rows are best kept together.
    has_fields = 2 * cost.field_work > cost.work > 8 * cost.recurrent_work
    if 2 * image_work > cost.work:
        if not batch_lanes_pay(found, vector_bytes):
            narrowest = lanes = 1
    elif has_fields and narrowest * per_row > 4 * _BLOCK_BYTES:
        # A vector of such rows is far beyond the cache, and each can fill the lanes by itself.
        narrowest, lanes = max(min(2 * per_block // per_row, count // 2), 1), 1
    elif count < 4 * narrowest and column_waste < _MOST_COLUMN_WASTE:
        return _few_rows(count, max(break_even, _FEWEST_ROWS), cost.work)
    least = max(narrowest, break_even)
    if 2 * least > count:
        return None
    wanted = max(least, min(_BLOCK_BYTES // per_row, _MOST_ROWS, count // 4))
    most_parts = max(2, min(_MOST_PARTS, _PARTIAL_BYTES // max(cost.partials, 1)))

    def blocking_with(rows: int) -> Blocking:
        total = count // rows
        fewest = math.ceil(total / most_parts)
        blocks = min(range(fewest, 2 * fewest + 1), key=lambda n: total % n)
        return Blocking(total // blocks, blocks, rows)

    def penalty(choice: Blocking) -> float:
        left = count - math.prod(choice)
        # Leftover rows need kernels of their own, and run on one thread.
        leftover = 0.1 + 2 * left / count if left else 0
        # Leftover rows that do not fill a vector get another layout, and so cannot share the
        # blocks' general kernels.
        leftover += 0.3 * (0 < left < lanes)
        distance = 0.1 * abs(math.log2(choice.rows / wanted))
        waste = min(1 / lane_use(choice.rows, lanes), column_waste)
        return waste + distance + leftover + choice.parts % 2 / choice.parts

    sizes = range(max(narrowest, wanted // 2), min(2 * wanted + 1, count // 2) + 1)
    return min(map(blocking_with, sizes), key=penalty)
