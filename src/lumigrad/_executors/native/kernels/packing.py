"""Copies of a large product's factors that are contiguous, aligned and in cache.

Long strides defeat the prefetcher and crowd a few sets of the cache. Each thread packs just what
its next tiles read, into its own scratch memory, so nothing more goes to or from main memory.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ..ir import I64, Operand, constant
from .access import Emitter, Lanes

TAG_BYTES = 64


class Panel(NamedTuple):
    """`width` neighbouring positions along `axis` of factor `side`, for each summed position."""

    side: int
    axis: int
    width: int


class Packer:
    def __init__(
        self, emitter: Emitter, panel: Panel, shape: tuple[int, ...], lanes: int, start: Operand
    ) -> None:
        self.emitter, self.panel, self.shape, self.lanes = emitter, panel, shape, lanes
        f = emitter.function
        # The panel's first line says where it came from, which holds until the launch ends.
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
        """Have panel number `index`, which begins at `source`, at `self.start`."""
        emitter, f, (side, axis, width) = self.emitter, self.emitter.function, self.panel
        dtype, strides = emitter.operands[side]
        size = dtype.itemsize
        with self._unless_held(source):
            for vectors in emitter.vector_tiles(
                index, self.shape[axis], self.lanes, width // self.lanes
            ):
                with f.loop(0, self.shape[-1]) as loop:
                    line = f.offset(source, f.multiply(loop.index, strides[-1] * size))
                    packed = f.offset(self.start, f.multiply(loop.index, width * size))
                    for i, lanes in enumerate(vectors):
                        place = i * self.lanes * size
                        emitter.prefetch(f.offset(line, place + 8 * strides[-1] * size))
                        value = emitter.load(f.offset(line, place), dtype, 1, lanes)
                        emitter.store(
                            value, f.offset(packed, place), dtype, 1, Lanes(self.lanes, self.lanes)
                        )
