"""The copy between arrays whose contiguous axes differ, a square of vectors at a time."""

import math
from typing import NamedTuple

from ...._core import Shape
from ..ir import Function, constant, register_type
from ..target import Target
from .access import Access, Emitter, Lanes, exchange


class TransposeKernel(NamedTuple):
    """The source is contiguous along the last axis of `shape`, the result along the one before."""

    shape: Shape
    lanes: int
    shared: int
    operands: tuple[Access, ...]

    @property
    def counts(self) -> list[int]:
        return [*self.shape[:-2], *(math.ceil(size / self.lanes) for size in self.shape[-2:])]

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
            source, result = pointers
            for height in emitter.tiles(indices[down], self.shape[down], lanes):
                for width in emitter.tiles(indices[across], self.shape[across], lanes):
                    rows = [blank] * lanes
                    for i in range(height):
                        row = f.offset(source, i * reading[down] * dtype.itemsize)
                        rows[i] = emitter.load(row, dtype, 1, Lanes(lanes, width))
                    distance = lanes
                    while distance := distance // 2:
                        for i in (i for i in range(lanes) if not i & distance):
                            j = i + distance
                            rows[i], rows[j] = exchange(f, rows[i], rows[j], distance)
                    for i in range(width):
                        row = f.offset(result, i * writing[across] * dtype.itemsize)
                        emitter.store(rows[i], row, dtype, 1, Lanes(lanes, height))
        f.finish()
        return f
