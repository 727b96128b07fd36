"""The register-tiled kernel for every contraction, with elementwise work fused into its stores."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

from ...._core import FLOAT32, Shape
from ..ir import Function, Operand, constant, register_type
from ..target import Target
from .access import Access, Emitter, Lanes, exchange, lanes_for
from .formula import Evaluator, Formula
from .packing import TAG_BYTES, Packer, Panel

# A longer epilogue runs as a loop over the tile, which keeps the code short and quick to compile.
_MOST_UNROLLED_INSTRUCTIONS = 120
# A float32 sum of a million terms in one accumulator can be wrong by a hundredth.
_MOST_NARROW_TERMS = 4096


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
    block: int  # the tiles of rows that meet every column before the next ones do
    panels: tuple[Panel, ...]
    shared: int
    operands: tuple[Access, ...]
    formula: Formula

    @property
    def steps(self) -> list[int]:
        """How far one tile reaches along each kept axis."""
        layers, rows, columns = self.tile
        return [*[1] * (self.kept - 3), layers, rows, columns * (1 if self.dot else self.lanes)]

    @property
    def tile_counts(self) -> list[int]:
        return [math.ceil(size / step) for size, step in zip(self.shape, self.steps, strict=False)]

    @property
    def counts(self) -> list[int]:
        *outer, layers, rows, columns = self.tile_counts
        return [*outer, math.ceil(rows / self.block), layers, columns, self.block]

    @property
    def panel_sizes(self) -> list[int]:
        line = self.shape[-1] * self.operands[0].dtype.itemsize
        return [TAG_BYTES + math.ceil(panel.width * line / 64) * 64 for panel in self.panels]

    @property
    def panel_bytes(self) -> int:
        return sum(self.panel_sizes)

    def emit(self, target: Target) -> Function:
        return _Writer(self, target).write()


class _Writer:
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
            Packer(self.emitter, panel, kernel.shape, kernel.lanes, self.emitter.scratch(end))
            for panel, end in zip(kernel.panels, ends, strict=True)
        ]
        # The factors as the sums see them, which is in their panels if they have any.
        self.factors = list(kernel.operands[:2])
        for side, axis, width in kernel.panels:
            strides = [int(i == axis) for i in range(kernel.kept)]
            self.factors[side] = Access(self.dtype, (*strides, width))

    def write(self) -> Function:
        kernel, f = self.kernel, self.f
        with self.emitter.nest(kernel.counts, kernel.shared) as indices:
            *outer, block, layer, column, within = indices
            row = f.multiply_add(block, kernel.block, within)
            with f.when(f.compare("slt", row, kernel.tile_counts[self.row])):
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
        for rows in emitter.tiles(indices[self.row], kernel.shape[self.row], kernel.tile.rows):
            if kernel.dot:
                for columns in emitter.tiles(*across, kernel.tile.columns):
                    self._dot_tile(pointers, rows, columns)
            else:
                for vectors in emitter.vector_tiles(*across, kernel.lanes, kernel.tile.columns):
                    self._store(pointers, rows, vectors, self._sum(factors, rows, vectors))

    def _advance(
        self, factors: list[Operand], axis: int, index: Operand | int, step: int = 1
    ) -> list[Operand]:
        return self.emitter.advance(factors, axis, index, step, self.factors)

    def _dot_tile(self, pointers: list[Operand], rows: int, columns: int) -> None:
        totals = self._sum(pointers, rows, [Lanes(1, 1)] * columns)
        sums = [self._across_lanes(totals[i : i + columns]) for i in range(0, len(totals), columns)]
        self._store(pointers, rows, [Lanes(self.stored_lanes, columns)], sums)

    def _across_lanes(self, totals: list[Operand]) -> Operand:
        """A vector whose lane i is the sum of all lanes of totals[i]."""
        f, count = self.f, self.stored_lanes
        blank = constant(self.kind, 0)
        distance = 1
        while distance < count:
            pairs = itertools.zip_longest(totals[::2], totals[1::2], fillvalue=blank)
            totals = [f.add(*exchange(f, first, second, distance)) for first, second in pairs]
            distance *= 2
        (total,) = totals
        while (half := total.type.lanes // 2) >= count:
            low, high = (f.shuffle(total, total, range(start, start + half)) for start in (0, half))
            total = f.add(low, high)
        return total

    def _sum(self, pointers: list[Operand], rows: int, vectors: list[Lanes]) -> list[Operand]:
        """The accumulators, by row, then layer, then column."""
        kernel = self.kernel
        cells = [
            (row, layer, column * lanes.width, lanes)
            for row in range(rows)
            for layer in range(kernel.tile.layers)
            for column, lanes in enumerate(vectors)
        ]
        zeros = [constant(self.kind, 0)] * len(cells)
        return self._sweep(kernel.kept, pointers[:2], cells, zeros)

    def _accumulate(
        self, count: int, terms: int, totals: list[Operand], add: Callable[..., list[Operand]]
    ) -> list[Operand]:
        """`totals = add(index, totals)` for each index, which adds `terms` products to each."""
        f = self.f

        def run(start: Operand | int, stop: Operand | int, totals: list[Operand]) -> list[Operand]:
            with f.loop(start, stop, carried=totals) as loop:
                loop.carried = add(loop.index, loop.carried)
            return loop.carried

        length = max(_MOST_NARROW_TERMS // terms, 1)
        if self.dtype != FLOAT32 or count <= length:
            return run(0, count, totals)
        with f.loop(0, count, length, carried=totals) as loop:
            stop = f.intrinsic("smin", f.add(loop.index, length), count)
            parts = run(loop.index, stop, [constant(self.kind, 0)] * len(totals))
            loop.carried = list(map(f.add, loop.carried, parts))
        return loop.carried

    def _sweep(
        self, axis: int, factors: list[Operand], cells: list, totals: list[Operand]
    ) -> list[Operand]:
        """The summed axes from `axis` on."""
        kernel = self.kernel
        extent = kernel.shape[axis]
        width = kernel.lanes if kernel.dot else 1

        def inner_axes(index: Operand, totals: list[Operand]) -> list[Operand]:
            return self._sweep(axis + 1, self._advance(factors, axis, index), cells, totals)

        if axis < len(kernel.shape) - 1:
            terms = math.ceil(math.prod(kernel.shape[axis + 1 :]) / width)
            return self._accumulate(extent, terms, totals, inner_axes)
        steps = math.ceil(extent / width)
        unroll = steps if steps * len(cells) <= 64 else max(16 // len(cells), 1)
        whole = extent // (width * unroll)

        def run(base: list[Operand], first: int, last: int, totals: list[Operand]) -> list[Operand]:
            for i in range(first, last):
                lanes = Lanes(width, min(width, extent - i * width))
                totals = self._step(self._advance(base, axis, i * width), cells, lanes, totals)
            return totals

        def unrolled(index: Operand, totals: list[Operand]) -> list[Operand]:
            return run(self._advance(factors, axis, index, width * unroll), 0, unroll, totals)

        if whole:
            totals = self._accumulate(whole, unroll, totals, unrolled)
        return run(factors, whole * unroll, steps, totals)

    def _step(
        self, factors: list[Operand], cells: list, summed: Lanes, totals: list[Operand]
    ) -> list[Operand]:
        loaded: dict[tuple, Operand] = {}

        def factor(side: int, row: int, layer: int, column: int, lanes: Lanes) -> Operand:
            strides = self.factors[side].strides
            offset = (
                row * strides[self.row]
                + layer * strides[self.layer]
                + column * strides[self.column]
            )
            stride = strides[self.vector]
            lanes = summed if self.kernel.dot else lanes
            key = (side, offset, lanes if stride else None)
            if key not in loaded:
                pointer = self.f.offset(factors[side], offset * self.dtype.itemsize)
                loaded[key] = self.emitter.load(pointer, self.dtype, stride, lanes)
            return loaded[key]

        return [
            self.f.multiply_add(factor(0, *cell), factor(1, *cell), total)
            for cell, total in zip(cells, totals, strict=True)
        ]

    def _store(
        self, pointers: list[Operand], rows: int, vectors: list[Lanes], totals: list[Operand]
    ) -> None:
        emitter, f = self.emitter, self.f
        kind = totals[0].type
        size, each = kind.lanes * kind.bits // 8, len(totals) // rows

        def store_row(row: Operand | int, values: list[Operand]) -> None:
            start = emitter.advance(pointers, self.row, row)
            for layer in range(self.kernel.tile.layers):
                line = emitter.advance(start, self.layer, layer)
                for column, lanes in enumerate(vectors):
                    here = emitter.advance(line, self.column, column * lanes.width)
                    self.evaluator.run(here, lanes, values[layer * len(vectors) + column])

        if rows == 1 or self.kernel.formula.cost * len(totals) <= _MOST_UNROLLED_INSTRUCTIONS:
            for row in range(rows):
                store_row(row, totals[row * each : (row + 1) * each])
            return
        spill = f.stack(size * len(totals))
        for i, total in enumerate(totals):
            f.store(total, f.offset(spill, i * size))
        with f.loop(0, rows) as loop:
            line = f.offset(spill, f.multiply(loop.index, each * size))
            store_row(loop.index, [f.load(kind, f.offset(line, i * size)) for i in range(each)])
