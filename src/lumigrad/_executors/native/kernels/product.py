"""The register-tiled kernel for every contraction, with elementwise work fused into its stores."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...._core import FLOAT32, Shape
from ..ir import Function, Operand, constant, register_type
from ..target import Target
from .access import ActiveLanes, Emitter, OperandLayout, exchange, lanes_for, pieces
from .formula import Evaluator, Formula, VectorWork
from .packing import TAG_BYTES, Packer, Panel
from .symbols import is_symbol, tile_count

# A longer epilogue runs as a loop over the tile, which keeps the code short and quick to compile.
_MOST_UNROLLED_INSTRUCTIONS = 120
# A float32 sum of a million terms in one accumulator can be wrong by a hundredth.
_MOST_NARROW_TERMS = 4096


def summed_runs(summed: Sequence[int], width: int, dtype: np.dtype) -> Shape:
    """For each summed axis, how many of its positions go into one partial sum before that is added
    to the total, or 0 if no partial sums are needed. An accumulator takes `width` positions of the
    last axis at once."""
    runs = []
    for axis, extent in enumerate(summed):
        inner = math.prod(summed[axis + 1 :])
        terms = math.ceil(inner / width)
        run = max(_MOST_NARROW_TERMS // terms, 1) * (width if axis == len(summed) - 1 else 1)
        runs.append(run if dtype == FLOAT32 and extent > run else 0)
    return tuple(runs)


class _Accumulator(NamedTuple):
    """One vector of a tile. `offsets` are the bytes from the tile's start to what it reads of each
    factor."""

    offsets: tuple[Operand | int, ...]
    lanes: ActiveLanes


class Tile(NamedTuple):
    """The accumulators along each of the result's last three axes."""

    layers: int
    rows: int
    columns: int


class ProductKernel(NamedTuple):
    """`shape` is the result's `kept` axes, at least three, and then the summed ones. Operands 0
    and 1 are the factors.

    Vectors lie along the result's last axis; or, with `dot`, along the last summed axis, and each
    accumulator is then summed across its lanes.
    """

    shape: Shape
    kept: int
    dot: bool
    lanes: int
    tile: Tile
    # Cache blocking: this many tiles of rows go through all columns before the next ones start.
    block: int
    runs: Shape  # as `summed_runs` gives them
    panels: tuple[Panel, ...]
    shared: int
    operands: tuple[OperandLayout, ...]
    formula: Formula
    # Whether the loop over the tiles of columns is the outermost.
    columns_first: bool = False

    @property
    def steps(self) -> list[int]:
        """How far one tile reaches along each kept axis."""
        layers, rows, columns = self.tile
        return [*[1] * (self.kept - 3), layers, rows, columns * (1 if self.dot else self.lanes)]

    @property
    def tile_counts(self) -> list[int]:
        return [tile_count(size, step) for size, step in zip(self.shape, self.steps, strict=False)]

    @property
    def counts(self) -> list[int]:
        *outer, layers, rows, columns = self.tile_counts
        counts = [*outer, tile_count(rows, self.block), layers, self.block]
        counts.insert(0 if self.columns_first else -1, columns)
        return counts

    @property
    def panel_sizes(self) -> list[int]:
        line = math.prod(self.shape[self.kept :]) * self.operands[0].dtype.itemsize
        return [TAG_BYTES + math.ceil(panel.width * line / 64) * 64 for panel in self.panels]

    @property
    def panel_bytes(self) -> int:
        return sum(self.panel_sizes)

    def emit(self, target: Target) -> Function:
        return _ProductWriter(self, target).write()


class _ProductWriter:
    def __init__(self, kernel: ProductKernel, target: Target) -> None:
        self.kernel = kernel
        self.emitter = Emitter(target, kernel.operands)
        self.f = self.emitter.function
        self.dtype = kernel.operands[0].dtype
        self.kind = register_type(self.dtype, kernel.lanes)
        self.layer, self.row, self.column = range(kernel.kept - 3, kernel.kept)
        self.vector = len(kernel.shape) - 1 if kernel.dot else self.column
        self.stored_lanes = (
            lanes_for(kernel.tile.columns, kernel.lanes) if kernel.dot else kernel.lanes
        )
        self.evaluator = Evaluator(self.emitter, kernel.formula, self.column, self.stored_lanes)
        ends = itertools.accumulate(kernel.panel_sizes)
        self.packers = [
            Packer(
                self.emitter,
                panel,
                kernel.shape,
                kernel.kept,
                kernel.lanes,
                self.emitter.scratch(end),
            )
            for panel, end in zip(kernel.panels, ends, strict=True)
        ]
        # The factors as the sums see them, which is in their panels if they have any.
        self.factors = list(kernel.operands[:2])
        for packer in self.packers:
            self.factors[packer.panel.side] = OperandLayout(self.dtype, packer.strides)

    def write(self) -> Function:
        kernel, f = self.kernel, self.f
        with self.emitter.nest(kernel.counts, kernel.shared) as indices:
            column = indices.pop(0 if kernel.columns_first else -2)
            *outer, block, layer, within = indices
            row = f.multiply_add(block, self.emitter.word(kernel.block), within)
            with f.when(f.compare("slt", row, self.emitter.word(kernel.tile_counts[self.row]))):
                self._tile([*outer, layer, row, column], block, within)
        f.finish()
        return f

    def _tile(self, indices: list[Operand], block: Operand, within: Operand) -> None:
        kernel, emitter, f = self.kernel, self.emitter, self.f
        pointers = emitter.pointers
        for axis, (index, step) in enumerate(zip(indices, kernel.steps, strict=True)):
            pointers = emitter.advance(pointers, axis, index, step)
        factors = pointers[:2]
        for packer in self.packers:
            side, axis, _ = packer.panel
            if axis == self.column:
                packer.pack(factors[side], indices[axis])
                factors[side] = packer.start
            else:
                distance = f.multiply(within, kernel.tile.rows * self.dtype.itemsize)
                packer.pack(f.offset(factors[side], f.subtract(0, distance)), block)
                factors[side] = f.offset(packer.start, distance)
        across = (indices[self.column], kernel.shape[self.column])
        for rows in self._lengths(indices, self.row):
            heights = self._positions(rows, kernel.tile.rows)
            if kernel.dot:
                for columns in self._lengths(indices, self.column):
                    self._dot_tile(pointers, rows, heights, columns)
                continue
            for vectors in emitter.vector_tiles(*across, kernel.lanes, kernel.tile.columns):
                self._store(pointers, rows, vectors, self._vector_sums(factors, heights, vectors))

    def _lengths(self, indices: list[Operand], axis: int) -> Iterable[Operand | int]:
        """Each length that the tile may have along `axis`, inside a branch for it."""
        extent, size = self.kernel.shape[axis], self.kernel.steps[axis]
        if not is_symbol(extent):
            return self.emitter.tiles(indices[axis], extent, size)
        return [1 if size == 1 else self.emitter.remaining(indices[axis], extent, size)]

    def _positions(self, length: Operand | int, size: int) -> list[Operand | int]:
        """A tile whose length is known only at run time computes its last position again for those
        that it lacks, and stores nothing for them."""
        if isinstance(length, int):
            return list(range(length))
        last = self.f.subtract(length, 1)
        return [0, *(self.f.intrinsic("smin", last, i) for i in range(1, size))]

    def _advance(
        self, factors: list[Operand], axis: int, index: Operand | int, step: int = 1
    ) -> list[Operand]:
        return self.emitter.advance(factors, axis, index, step, self.factors)

    def _vector_sums(
        self, factors: list[Operand], heights: list[Operand | int], vectors: list[ActiveLanes]
    ) -> list[Operand]:
        """A mask would cost a register, or on some processors a load for each lane. So a last
        vector that is not full begins early, and its sums are moved into place afterwards."""
        starts = [(i * lanes.width, lanes) for i, lanes in enumerate(vectors)]
        start, (width, active, _) = starts[-1]
        extent = self.kernel.shape[self.column]
        if active == width or self.emitter.target.has_masks or extent < width:
            return self._sum(factors, heights, starts)
        # A panel is padded to whole vectors.
        is_packed = any(panel.axis == self.column for panel in self.kernel.panels)
        overlap = 0 if is_packed else width - active
        totals = self._sum(
            factors, heights, [*starts[:-1], (start - overlap, ActiveLanes(width, width))]
        )
        order = [(lane + overlap) % width for lane in range(width)]
        last = slice(len(vectors) - 1, None, len(vectors))
        totals[last] = [self.f.shuffle(total, total, order) for total in totals[last]]
        return totals

    def _dot_tile(
        self,
        pointers: list[Operand],
        rows: Operand | int,
        heights: list[Operand | int],
        columns: Operand | int,
    ) -> None:
        places = self._positions(columns, self.kernel.tile.columns)
        totals = self._sum(pointers, heights, [(place, ActiveLanes(1, 1)) for place in places])
        each = len(places)
        sums = [self._across_lanes(totals[i : i + each]) for i in range(0, len(totals), each)]
        if isinstance(columns, int):
            self._store(pointers, rows, [ActiveLanes(self.stored_lanes, columns)], sums)
        else:
            self._store(pointers, rows, self.emitter.masked(columns, self.stored_lanes), sums)

    def _across_lanes(self, totals: list[Operand]) -> Operand:
        """A vector whose lane i is the sum of all lanes of totals[i]. Neighbours are added
        first, and so on outwards, so the order is the same for any tile."""
        f, count = self.f, self.stored_lanes
        blank = constant(self.kind, 0)
        distance = 1
        while distance < count:
            pairs = itertools.zip_longest(totals[::2], totals[1::2], fillvalue=blank)
            totals = [f.add(*exchange(f, first, second, distance)) for first, second in pairs]
            distance *= 2
        (total,) = totals
        while distance < (width := total.type.lanes):
            total = f.add(total, f.shuffle(total, total, [i ^ distance for i in range(width)]))
            distance *= 2
        return total if count == width else f.shuffle(total, total, range(count))

    def _sum(
        self,
        pointers: list[Operand],
        rows: Sequence[Operand | int],
        columns: Sequence[tuple[Operand | int, ActiveLanes]],
    ) -> list[Operand]:
        """The accumulators, by row, then layer, then column."""
        f, word = self.f, self.emitter.word

        @functools.cache
        def offset(terms: tuple[tuple[Operand | int, int], ...]) -> Operand | int:
            total = word(sum(i * stride for i, stride in terms if isinstance(i, int)))
            for i, stride in terms:
                if not isinstance(i, int):
                    total = f.multiply_add(i, word(stride), total)
            return total

        def offsets(*positions: Operand | int) -> Iterator[Operand | int]:
            for _, strides in self.factors:
                pairs = zip(positions, strides[self.layer :], strict=False)
                yield offset(tuple([(i, step * self.dtype.itemsize) for i, step in pairs if step]))

        accumulators = [
            _Accumulator(tuple(offsets(layer, row, column)), lanes)
            for row in rows
            for layer in range(self.kernel.tile.layers)
            for column, lanes in columns
        ]
        zeros = [constant(self.kind, 0)] * len(accumulators)
        return self._sweep(self.kernel.kept, pointers[:2], accumulators, zeros)

    def _sweep(
        self,
        axis: int,
        factors: list[Operand],
        accumulators: list[_Accumulator],
        totals: list[Operand],
    ) -> list[Operand]:
        """The summed axes from `axis` on."""
        f, kernel = self.f, self.kernel
        extent = self.emitter.word(kernel.shape[axis])
        run = self.emitter.word(kernel.runs[axis - kernel.kept])
        if not run:
            return self._run(axis, extent, factors, accumulators, totals)
        with f.loop(0, extent, run, carried=totals) as loop:
            length = f.intrinsic("smin", f.subtract(extent, loop.index), run)
            zeros = [constant(self.kind, 0)] * len(totals)
            parts = self._run(
                axis, length, self._advance(factors, axis, loop.index), accumulators, zeros
            )
            loop.carried = list(map(f.add, loop.carried, parts))
        return loop.carried

    def _run(
        self,
        axis: int,
        length: Operand | int,
        factors: list[Operand],
        accumulators: list[_Accumulator],
        totals: list[Operand],
    ) -> list[Operand]:
        """The first `length` positions of `axis`, and the axes inside it."""
        f, kernel = self.f, self.kernel
        width = kernel.lanes if kernel.dot else 1

        def repeat(
            count: Operand | int,
            step: int,
            add: Callable[[list[Operand], list[Operand]], list[Operand]],
        ) -> list[Operand]:
            with f.loop(0, count, carried=totals) as loop:
                loop.carried = add(self._advance(factors, axis, loop.index, step), loop.carried)
            return loop.carried

        def steps(base: list[Operand], totals: list[Operand], extent: int) -> list[Operand]:
            for i, lanes in enumerate(pieces(extent, width)):
                totals = self._step(
                    self._advance(base, axis, i * width), accumulators, lanes, totals
                )
            return totals

        if axis < len(kernel.shape) - 1:
            return repeat(
                length, 1, lambda base, sums: self._sweep(axis + 1, base, accumulators, sums)
            )
        if isinstance(length, int):
            count = math.ceil(length / width)
            size = width * (
                count if count * len(accumulators) <= 64 else max(16 // len(accumulators), 1)
            )
            whole, rest = divmod(length, size)
            if whole:
                totals = repeat(whole, size, functools.partial(steps, extent=size))
            return steps(self._advance(factors, axis, whole * size), totals, rest)
        one_step = functools.partial(steps, extent=width)
        if width == 1:
            return repeat(length, 1, one_step)
        vectors, spare = f.binary("udiv", length, width), f.binary("urem", length, width)
        totals = list(totals)
        with f.when(f.compare("sgt", vectors, 0), totals):
            totals[:] = repeat(vectors, width, one_step)
        with f.when(f.compare("sgt", spare, 0), totals):
            (lanes,) = self.emitter.masked(spare, width)
            totals[:] = self._step(
                self._advance(factors, axis, vectors, width), accumulators, lanes, totals
            )
        return totals

    def _step(
        self,
        factors: list[Operand],
        accumulators: list[_Accumulator],
        summed: ActiveLanes,
        totals: list[Operand],
    ) -> list[Operand]:
        loaded: dict[tuple, Operand] = {}

        def factor(side: int, accumulator: _Accumulator) -> Operand:
            offset, stride = accumulator.offsets[side], self.factors[side].strides[self.vector]
            lanes = summed if self.kernel.dot else accumulator.lanes
            key = (side, offset, lanes if stride else None)
            if key not in loaded:
                pointer = self.f.offset(factors[side], offset)
                loaded[key] = self.emitter.load(pointer, self.dtype, stride, lanes)
            return loaded[key]

        return [
            self.f.multiply_add(factor(0, accumulator), factor(1, accumulator), total)
            for accumulator, total in zip(accumulators, totals, strict=True)
        ]

    def _store(
        self,
        pointers: list[Operand],
        rows: Operand | int,
        vectors: list[ActiveLanes],
        totals: list[Operand],
    ) -> None:
        emitter, f = self.emitter, self.f
        kind = totals[0].type
        size, each = kind.lanes * kind.bits // 8, self.kernel.tile.layers * len(vectors)

        def store_rows(first: Operand | int, values: list[Operand]) -> None:
            places: list[VectorWork] = []
            top = emitter.advance(pointers, self.row, first)
            for row, layer in np.ndindex(len(values) // each, self.kernel.tile.layers):
                line = emitter.advance(emitter.advance(top, self.row, row), self.layer, layer)
                for column, lanes in enumerate(vectors):
                    here = emitter.advance(line, self.column, column * lanes.width)
                    places.append(VectorWork(here, lanes, values[len(places)]))
            self.evaluator.run(places)

        formula = self.kernel.formula
        is_short = formula.cost * len(totals) <= _MOST_UNROLLED_INSTRUCTIONS
        group = max(formula.interleaved // each, 1) if isinstance(rows, int) else 1
        if isinstance(rows, int) and (rows <= group or is_short):
            store_rows(0, totals[: rows * each])
            return
        spill = f.stack(size * len(totals))
        for i, total in enumerate(totals):
            f.store(total, f.offset(spill, i * size))

        def store_spilled(first: Operand | int, count: int) -> None:
            line = f.offset(
                spill,
                f.multiply(first, each * size)
                if isinstance(first, Operand)
                else first * each * size,
            )
            store_rows(first, [f.load(kind, f.offset(line, i * size)) for i in range(count * each)])

        with f.loop(0, rows // group if isinstance(rows, int) else rows) as loop:
            store_spilled(f.multiply(loop.index, group), group)
        if isinstance(rows, int) and (rest := rows % group):
            store_spilled(rows - rest, rest)
