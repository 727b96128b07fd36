"""Packs panels of a large product's factors: copies that are contiguous, aligned and in cache.

Long strides defeat the prefetcher and map to only a few cache sets. Each thread packs just what its
next tiles read, into its own scratch memory, so packing adds no traffic to main memory.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from ...._core import Shape
from ...._core.strides import row_major_strides
from ..ir import I64, Operand, constant
from .access import ActiveLanes, Emitter

TAG_BYTES = 64


class Panel(NamedTuple):
    """`width` neighbouring positions along `axis` of factor `side`, for each summed position."""

    side: int
    axis: int
    width: int


class Packer:
    def __init__(
        self, emitter: Emitter, panel: Panel, shape: Shape, kept: int, lanes: int, start: Operand
    ) -> None:
        """The axes of `shape` after the first `kept` are summed."""
        self.emitter, self.panel, self.shape, self.lanes = emitter, panel, shape, lanes
        self.summed = range(kept, len(shape))
        # The factor as it lies in the panel.
        self.strides = (
            *[int(axis == panel.axis) for axis in range(kept)],
            *[stride * panel.width for stride in row_major_strides(shape[kept:])],
        )
        f = emitter.function
        # A tag before the panel holds the address that it was packed from, so that it is not packed
        # twice. The tag is cleared at the start of each launch.
        self._held, self.start = start, f.offset(start, TAG_BYTES)
        with f.when(f.compare("eq", emitter.earlier_calls, 0)):
            f.store(constant(I64, 0), self._held)

    @contextmanager
    def _unless_held(self, source: Operand) -> Iterator[None]:
        f = self.emitter.function
        address = f.convert("ptrtoint", source, I64)
        with f.when(f.compare("ne", address, f.load(I64, self._held))):
            f.store(address, self._held)
            yield

    def pack(self, source: Operand, index: Operand) -> None:
        """Pack panel number `index`, which begins at `source`, to `self.start`, unless it is there
        already."""
        emitter, f, (side, axis, width) = self.emitter, self.emitter.function, self.panel
        dtype, strides = emitter.operands[side]
        size = dtype.itemsize
        with self._unless_held(source):
            for vectors in emitter.vector_tiles(
                index, self.shape[axis], self.lanes, width // self.lanes
            ):
                with ExitStack() as loops:
                    line, packed = source, self.start
                    for summed in self.summed:
                        position = loops.enter_context(f.loop(0, self.shape[summed])).index
                        line = f.offset(line, f.multiply(position, strides[summed] * size))
                        packed = f.offset(packed, f.multiply(position, self.strides[summed] * size))
                    for i, lanes in enumerate(vectors):
                        place = i * self.lanes * size
                        emitter.prefetch(f.offset(line, place + 8 * strides[-1] * size))
                        value = emitter.load(f.offset(line, place), dtype, 1, lanes)
                        emitter.store(
                            value,
                            f.offset(packed, place),
                            dtype,
                            1,
                            ActiveLanes(self.lanes, self.lanes),
                        )
