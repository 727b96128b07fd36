"""The kernel that runs a sequential routine, such as a factorisation, on each array of a stack."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...._core import Shape
from ..ir import Function, Operand
from ..target import Target
from .access import ActiveLanes, Emitter, OperandLayout

Index = int | Operand
# A loop with known bounds and up to this many iterations is unrolled.
_MOST_UNROLLED = 4


class StridedArray:
    """One array of a stack. Reading or assigning an element emits a load or a store."""

    def __init__(
        self, code: RoutineEmitter, pointer: Operand, dtype: np.dtype, strides: Shape
    ) -> None:
        self.code, self.pointer, self.dtype, self.strides = code, pointer, dtype, strides

    def address(self, *indices: Index) -> Operand:
        f, pointer, fixed = self.code.function, self.pointer, 0
        for index, stride in zip(indices, self.strides, strict=False):
            if isinstance(index, int):
                fixed += index * stride
            elif stride:
                pointer = f.offset(pointer, f.multiply(index, stride * self.dtype.itemsize))
        return f.offset(pointer, fixed * self.dtype.itemsize)

    def starting_at(self, *indices: Index) -> StridedArray:
        return StridedArray(self.code, self.address(*indices), self.dtype, self.strides)

    def transposed(self) -> StridedArray:
        return StridedArray(self.code, self.pointer, self.dtype, self.strides[::-1])

    def reversed(self, *sizes: int) -> StridedArray:
        """With the leading axes, which have `sizes`, running backwards."""
        strides = (*[-s for s in self.strides[: len(sizes)]], *self.strides[len(sizes) :])
        return StridedArray(self.code, self.address(*[n - 1 for n in sizes]), self.dtype, strides)

    def load(self, indices: Sequence[Index], lanes: int = 1) -> Operand:
        """Neighbours along the last axis."""
        stride = self.strides[-1] if lanes > 1 else 0
        return self.code.load(self.address(*indices), self.dtype, stride, ActiveLanes(lanes, lanes))

    def store(self, indices: Sequence[Index], value: Operand) -> None:
        lanes = value.type.lanes
        stride = self.strides[-1] if lanes > 1 else 0
        self.code.store(
            value, self.address(*indices), self.dtype, stride, ActiveLanes(lanes, lanes)
        )

    def __getitem__(self, indices: Index | tuple[Index, ...]) -> Operand:
        return self.load([indices] if isinstance(indices, Index) else indices)

    def __setitem__(self, indices: Index | tuple[Index, ...], value: Operand) -> None:
        self.store([indices] if isinstance(indices, Index) else indices, value)


class RoutineEmitter(Emitter):
    """The emitter that a routine writes its code with."""

    lanes: int
    tile: Operand  # which of the tiles of one array this work item is

    def plus(self, index: Index, amount: int) -> Index:
        return index + amount if isinstance(index, int) else self.function.add(index, amount)

    def range(
        self, start: Index, stop: Index, carried: list[Operand] | None = None
    ) -> Iterator[Index]:
        """Emit a loop, which may be empty, as the body of a Python `for`. The body may replace the
        items of `carried`."""
        f, values = self.function, [] if carried is None else carried
        if isinstance(start, int) and isinstance(stop, int):
            if stop - start <= _MOST_UNROLLED:
                yield from range(start, stop)
            else:
                yield from self._loop(start, stop, values)
            return
        with f.when(f.compare("slt", start, stop), values):
            yield from self._loop(start, stop, values)

    def _loop(self, start: Index, stop: Index, values: list[Operand]) -> Iterator[Index]:
        with self.function.loop(start, stop, carried=values) as loop:
            values[:] = loop.carried
            yield loop.index
            loop.carried = list(values)
        values[:] = loop.carried

    def local(self, dtype: np.dtype, size: int, strides: Shape = (1,)) -> StridedArray:
        """`size` elements on the stack."""
        return StridedArray(self, self.function.stack(size * dtype.itemsize), dtype, strides)


class RoutineKernel(NamedTuple):
    """Calls `routine(code, *views, *options)` to write the work on one array of each operand.

    `shape` is the stack's, of `rank` axes, and then sizes for reports. An operand's strides are
    those of the stack and then its own. Threads may share the `tiles` of one array.
    """

    routine: Callable[..., None]
    options: tuple[int | bool, ...]
    shape: Shape
    rank: int
    tiles: int
    lanes: int
    shared: int
    operands: tuple[OperandLayout, ...]

    @property
    def counts(self) -> list[int]:
        return [*self.shape[: self.rank], self.tiles]

    def emit(self, target: Target) -> Function:
        code = RoutineEmitter(target, self.operands)
        with code.nest(self.counts, self.shared) as indices:
            pointers, code.tile, code.lanes = code.pointers, indices[-1], self.lanes
            for axis, index in enumerate(indices[:-1]):
                pointers = code.advance(pointers, axis, index)
            views = [
                StridedArray(code, pointer, dtype, strides[self.rank :])
                for pointer, (dtype, strides) in zip(pointers, self.operands, strict=True)
            ]
            self.routine(code, *views, *self.options)
        code.function.finish()
        return code.function
