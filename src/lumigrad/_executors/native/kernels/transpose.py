"""The copy between arrays whose contiguous axes differ, a square of vectors at a time."""

from collections.abc import Iterator
from typing import NamedTuple

from ...._core import Shape
from ..ir import Function, Operand, Type, constant, register_type
from ..target import Target
from .access import ActiveLanes, Emitter, OperandLayout, exchange
from .symbols import is_symbol, tile_count


class TransposeKernel(NamedTuple):
    """The source is contiguous along the last axis of `shape`, the result along the one before."""

    shape: Shape
    lanes: int
    shared: int
    operands: tuple[OperandLayout, ...]

    @property
    def counts(self) -> list[int]:
        return [*self.shape[:-2], *(tile_count(size, self.lanes) for size in self.shape[-2:])]

    def emit(self, target: Target) -> Function:
        emitter = Emitter(target, self.operands)
        f, lanes = emitter.function, self.lanes
        down, across = len(self.shape) - 2, len(self.shape) - 1
        (dtype, reading), (_, writing) = self.operands
        blank = constant(register_type(dtype, lanes), 0)
        with emitter.nest(self.counts, self.shared) as indices:
            pointers = emitter.pointers
            for axis, index in enumerate(indices):
                pointers = emitter.advance(pointers, axis, index, lanes if axis >= down else 1)
            for loads, stores in self._squares(emitter, indices[down], indices[across]):
                rows, (source, result) = [blank] * lanes, pointers
                for i, real in enumerate(loads):
                    rows[i] = emitter.load(source, dtype, 1, real)
                    source = f.offset(source, emitter.word(reading[down] * dtype.itemsize))
                distance = lanes
                while distance := distance // 2:
                    for i in (i for i in range(lanes) if not i & distance):
                        j = i + distance
                        rows[i], rows[j] = exchange(f, rows[i], rows[j], distance)
                for row, real in zip(rows, stores, strict=False):
                    emitter.store(row, result, dtype, 1, real)
                    result = f.offset(result, emitter.word(writing[across] * dtype.itemsize))
        f.finish()
        return f

    def _squares(
        self, emitter: Emitter, down: Operand, across: Operand
    ) -> Iterator[tuple[list[ActiveLanes], list[ActiveLanes]]]:
        """The vectors to load and those to store, inside a branch for each kind of square."""
        f, lanes, (*_, tall, wide) = emitter.function, self.lanes, self.shape
        if not is_symbol(tall):
            for height in emitter.tiles(down, tall, lanes):
                for width in emitter.tiles(across, wide, lanes):
                    yield [ActiveLanes(lanes, width)] * height, [ActiveLanes(lanes, height)] * width
            return

        def vectors(count: Operand, length: Operand) -> list[ActiveLanes]:
            bits = f.convert("trunc", f.subtract(f.binary("shl", 1, length), 1), Type(f"i{lanes}"))
            masks = [f.select(f.compare("sgt", count, i), bits, 0) for i in range(lanes)]
            return [
                ActiveLanes(lanes, lanes, f.convert("bitcast", m, Type("i1", lanes))) for m in masks
            ]

        rows, columns = emitter.remaining(down, tall, lanes), emitter.remaining(across, wide, lanes)
        whole = [ActiveLanes(lanes, lanes)] * lanes
        for is_whole in emitter.whether_whole(f.intrinsic("smin", rows, columns), lanes):
            yield (whole, whole) if is_whole else (vectors(rows, columns), vectors(columns, rows))
