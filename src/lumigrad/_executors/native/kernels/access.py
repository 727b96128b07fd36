"""How a kernel reaches memory: its signature, its loops, and loads and stores of any stride."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np

from ...._core import Shape
from ..frame import SCRATCH, SCRATCH_BYTES
from ..ir import (
    I32,
    I64,
    POINTER,
    VOID,
    Function,
    Operand,
    Type,
    constant,
    constant_vector,
    register_type,
)
from ..target import Target
from .symbols import Symbol, is_symbol

# (frame, operands, first work item, end of the work items, the thread's number, and how many
# times this thread has called the kernel already in the same launch)
SIGNATURE = (POINTER, POINTER, I64, I64, I64, I64)


class OperandLayout(NamedTuple):
    """One operand of a kernel, with a stride in elements for each axis of the kernel."""

    dtype: np.dtype
    strides: Shape


class ActiveLanes(NamedTuple):
    """Which of a vector's `width` lanes are in use: those in `mask`, or else the first `active`."""

    width: int
    active: int
    mask: Operand | None = None

    @property
    def is_full(self) -> bool:
        return self.mask is None and self.active == self.width

    @property
    def predicate(self) -> Operand:
        return self.mask or constant_vector("i1", [i < self.active for i in range(self.width)])


def lanes_for(extent: int, most: int) -> int:
    """The narrowest vector that holds `extent` elements, up to `most` lanes."""
    return min(most, 1 << (extent - 1).bit_length())


def pieces(extent: int, lanes: int) -> list[ActiveLanes]:
    return [ActiveLanes(lanes, min(lanes, extent - start)) for start in range(0, extent, lanes)]


class Emitter:
    """Writes a kernel's function: its loops, and its vector loads and stores."""

    def __init__(self, target: Target, operands: Sequence[OperandLayout]) -> None:
        self.target = target
        self.operands = operands
        self.function = f = Function(VOID, SIGNATURE)
        frame, table, self.begin, self.end, _, self.earlier_calls = f.parameters
        # Each operand is a slot of the frame, which holds an address, and an offset from that.
        self.pointers = []
        self._symbols: dict[Symbol, Operand] = {}
        for i in range(len(operands)):
            slot, offset = (f.load(I64, f.offset(table, 16 * i + 8 * half)) for half in (0, 1))
            self.pointers.append(f.offset(f.load(POINTER, f.offset(frame, slot, "i64")), offset))

    def word(self, size: int | Symbol) -> Operand | int:
        """`size` as an instruction's operand. A Symbol is loaded or computed once, on entry, from
        the numbers that follow the launch's operands in the table."""
        if not isinstance(size, Symbol):
            return size
        if size not in self._symbols:
            f = self.function
            with f.at_entry():
                if size.opcode is None:
                    place = f.offset(f.parameters[1], 2 * len(self.operands) + size.left, "i64")
                    self._symbols[size] = f.load(I64, place)
                else:
                    pair = self.word(size.left), self.word(size.right)
                    self._symbols[size] = f.binary(size.opcode, *pair)
        return self._symbols[size]

    def in_lanes(self, size: int, lanes: int) -> Operand:
        word = self.word(size)
        if isinstance(word, int):
            return constant(Type("i64", lanes), word)
        return self.function.splat(word, lanes)

    def steps(self, stride: int, lanes: int) -> Operand:
        """A vector of each lane's distance from the first, in elements."""
        if is_symbol(stride):
            ramp = constant_vector("i64", range(lanes))
            return self.function.multiply(ramp, self.in_lanes(stride, lanes))
        element = "i32" if abs(stride) * lanes < 2**28 else "i64"
        return constant_vector(element, [lane * stride for lane in range(lanes)])

    def scratch(self, size: int) -> Operand:
        """The last `size` bytes of the running thread's private memory."""
        f = self.function
        frame, *_, thread, _ = f.parameters
        each = f.load(I64, f.offset(frame, SCRATCH_BYTES, "i64"))
        start = f.load(POINTER, f.offset(frame, SCRATCH, "i64"))
        return f.offset(start, f.subtract(f.multiply(f.add(thread, 1), each), size))

    def prefetch(self, pointer: Operand) -> None:
        """A hint, which never faults, wherever it points."""
        read, keep, data = (constant(I32, number) for number in (0, 3, 1))
        self.function.call(VOID, "llvm.prefetch.p0", pointer, read, keep, data)

    def advance(
        self,
        pointers: Sequence[Operand],
        axis: int,
        index: Operand | int,
        step: int = 1,
        operands: Sequence[OperandLayout] = (),
    ) -> list[Operand]:
        """The addresses `index * step` positions further along `axis`."""
        f = self.function
        if isinstance(index, Operand) and not index.text.startswith("%"):
            index = int(index.text)
        distances: dict[int, Operand | int] = {0: 0}
        moved = []
        for pointer, (dtype, strides) in zip(pointers, operands or self.operands, strict=True):
            size = strides[axis] * dtype.itemsize * step
            if size not in distances:
                distances[size] = (
                    self.word(index * size)
                    if isinstance(index, int)
                    else f.binary("mul nsw", index, self.word(size))
                )
            moved.append(f.offset(pointer, distances[size]))
        return moved

    @contextmanager
    def nest(self, counts: Sequence[int], shared: int) -> Iterator[list[Operand]]:
        """Nested loops. The first `shared` are one loop over the call's work items."""
        f = self.function
        if any(map(is_symbol, counts)):
            assert shared == len(counts)
            with self._general_nest(counts) as positions:
                yield positions
            return
        with ExitStack() as stack:
            indices: list[Operand] = []
            if shared:
                rest = stack.enter_context(f.loop(self.begin, self.end)).index
                for count in counts[shared - 1 : 0 : -1]:
                    quotient = f.binary("udiv", rest, count)
                    index = f.subtract(rest, f.multiply(quotient, count))
                    indices.insert(0, index if count > 1 else constant(I64, 0))
                    rest = quotient
                indices.insert(0, rest)
            indices += [stack.enter_context(f.loop(0, count)).index for count in counts[shared:]]
            yield indices

    @contextmanager
    def _general_nest(self, counts: Sequence[int]) -> Iterator[list[Operand]]:
        """`nest`, for counts that are known only at run time. Division by those is slow, so only
        the first work item's indices are found that way. After that they are incremented, with
        carries."""
        f = self.function
        *outer, length = [self.word(count) for count in counts if count != 1]
        first = []
        start: Operand | int = 0
        if outer:
            line = f.binary("udiv", self.begin, length)
            start = f.multiply(line, length)
            for count in outer[:0:-1]:
                first.append(f.binary("urem", line, count))
                line = f.binary("udiv", line, count)
            first.append(line)
        stop, step = (self.end, length) if outer else (1, 1)
        with f.loop(start, stop, step, first[::-1]) as lines:
            begin = f.intrinsic("smax", f.subtract(self.begin, lines.index), 0)
            with f.loop(
                begin, f.intrinsic("smin", f.subtract(self.end, lines.index), length)
            ) as loop:
                moving = iter([*lines.carried, loop.index])
                yield [constant(I64, 0) if count == 1 else next(moving) for count in counts]
            carry = constant(I64, 1)
            for axis in reversed(range(len(outer))):
                index = f.add(lines.carried[axis], carry)
                wraps = f.compare("eq", index, outer[axis])
                lines.carried[axis] = f.select(wraps, 0, index)
                carry = f.convert("zext", wraps, I64)

    def remaining(self, index: Operand, extent: int, size: int) -> Operand:
        """The length of tile `index`, of those of `size` that cover `extent`."""
        f = self.function
        return f.intrinsic("smin", f.subtract(self.word(extent), f.multiply(index, size)), size)

    def masked(self, length: Operand, lanes: int, vectors: int = 1) -> list[ActiveLanes]:
        """`vectors` vectors, of which the first `length` lanes in all are active."""
        f = self.function
        limit = f.splat(f.convert("trunc", length, I32), lanes)
        ramps = [constant_vector("i32", range(i * lanes, (i + 1) * lanes)) for i in range(vectors)]
        return [ActiveLanes(lanes, lanes, f.compare("slt", ramp, limit)) for ramp in ramps]

    def whether_whole(self, length: Operand, size: int) -> Iterator[bool]:
        """Yields True inside a branch for a tile of the full `size`, and False inside a branch for
        a shorter one. Where masks cost nothing, it yields only False, with no branch."""
        if self.target.has_masks:
            yield False
            return
        for predicate in ("eq", "ne"):
            with self.function.when(self.function.compare(predicate, length, size)):
                yield predicate == "eq"

    def tiles(self, index: Operand, extent: int, size: int) -> Iterator[int]:
        """Yields each length that tile `index` may have, inside a branch for that length."""
        whole, rest = divmod(extent, size)
        if not (whole and rest):
            yield rest or size
            return
        for predicate, length in (("slt", size), ("eq", rest)):
            with self.function.when(self.function.compare(predicate, index, whole)):
                yield length

    def vector_tiles(
        self, index: Operand, extent: int, lanes: int, vectors: int
    ) -> Iterator[list[ActiveLanes]]:
        """Like `tiles`, for tiles of several vectors."""
        f = self.function
        if is_symbol(extent):
            length = self.remaining(index, extent, lanes * vectors)
            for is_whole in self.whether_whole(length, lanes * vectors):
                yield (
                    pieces(lanes * vectors, lanes)
                    if is_whole
                    else self.masked(length, lanes, vectors)
                )
            return
        whole, rest = divmod(extent, lanes * vectors)
        if self.target.has_masks and whole and math.ceil(rest / lanes) == vectors and lanes >= 8:
            # Masks are free here, and save a second copy of the tile's code.
            bits = Type(f"i{lanes}")
            last = constant(bits, (1 << (rest - 1) % lanes + 1) - 1)
            mask = f.select(f.compare("slt", index, whole), -1, last)
            mask = f.convert("bitcast", mask, Type("i1", lanes))
            yield [*pieces(lanes * (vectors - 1), lanes), ActiveLanes(lanes, lanes, mask)]
        else:
            yield from (pieces(n, lanes) for n in self.tiles(index, extent, lanes * vectors))

    def load(self, pointer: Operand, dtype: np.dtype, stride: int, lanes: ActiveLanes) -> Operand:
        """Inactive lanes read no memory, and hold zero unless the stride is zero."""
        f = self.function
        kind = _memory_type(dtype, lanes.width)
        if stride == 0 or lanes.width == 1:
            return f.splat(
                self._from_memory(f.load(Type(kind.element), pointer), dtype), lanes.width
            )
        if stride == 1:
            value = (
                f.load(kind, pointer)
                if lanes.is_full
                else self._masked("load", kind, pointer, lanes.predicate)
            )
        elif stride == -1 and lanes.is_full:
            value = f.load(kind, f.offset(pointer, 1 - lanes.width, kind.element))
            value = f.shuffle(value, value, range(lanes.width)[::-1])
        elif stride in (2, 3, 4) and lanes.is_full and dtype.itemsize >= 4:
            value = self._every_few(pointer, kind, stride)
        else:
            return self.gather(pointer, self.steps(stride, lanes.width), dtype, lanes)
        return self._from_memory(value, dtype)

    def _every_few(self, pointer: Operand, kind: Type, stride: int) -> Operand:
        """A load with a small stride, by whole vectors and shuffles, which beat a gather. The last
        vector ends on the last element, so nothing beyond it is read.

        Vectors that overlap by one element mostly hold the wanted ones in different lanes. Cheap
        blends then collect those, and one permutation puts them in order."""
        f, count = self.function, kind.lanes
        value = constant(kind, 0)
        collected: list[int] = []  # the lane of each element so far
        for start in range(0, stride * (count - 1), count - 1):
            order = list(range(count))
            for lane in range(len(collected) * stride - start, count, stride):
                free = [i for i in range(count) if i not in collected]
                collected.append(lane if lane in free else free[0])
                order[collected[-1]] = count + lane
            value = f.shuffle(value, f.load(kind, f.offset(pointer, start, kind.element)), order)
        return f.shuffle(value, value, collected)

    def gather(
        self, pointer: Operand, offsets: Operand, dtype: np.dtype, lanes: ActiveLanes
    ) -> Operand:
        kind = _memory_type(dtype, lanes.width)
        addresses = self.function.offset(pointer, offsets, kind.element)
        return self._from_memory(self._masked("gather", kind, addresses, lanes.predicate), dtype)

    def store(
        self, value: Operand, pointer: Operand, dtype: np.dtype, stride: int, lanes: ActiveLanes
    ) -> None:
        f = self.function
        kind = _memory_type(dtype, lanes.width)
        value = f.convert("zext", value, kind)
        if lanes.width == 1 or (stride == 1 and lanes.is_full):
            f.store(value, pointer)
            return
        if stride == 1 and lanes.mask is None and not self.target.has_masks:
            self._store_in_pieces(value, pointer, lanes.active)
            return
        name = "store"
        if stride != 1:
            name, pointer = (
                "scatter",
                f.offset(pointer, self.steps(stride, lanes.width), kind.element),
            )
        name = f"llvm.masked.{name}.{kind.suffix}.{pointer.type.suffix}"
        f.call(VOID, name, value, pointer, constant(I32, dtype.itemsize), lanes.predicate)

    def _store_in_pieces(self, value: Operand, pointer: Operand, count: int) -> None:
        """The first lanes, as narrower vectors. AVX's masked store takes AMD's cores 12 cycles."""
        f, start = self.function, 0
        while start < count:
            width = 1 << (count - start).bit_length() - 1
            piece = f.shuffle(value, value, range(start, start + width))
            f.store(piece, f.offset(pointer, start, value.type.element))
            start += width

    def _masked(self, name: str, kind: Type, pointer: Operand, mask: Operand) -> Operand:
        name = f"llvm.masked.{name}.{kind.suffix}.{pointer.type.suffix}"
        alignment = constant(I32, kind.bits // 8)
        return self.function.call(kind, name, pointer, alignment, mask, constant(kind, 0))

    def _from_memory(self, value: Operand, dtype: np.dtype) -> Operand:
        return self.function.compare("ne", value, 0) if dtype.kind == "b" else value


def _memory_type(dtype: np.dtype, lanes: int) -> Type:
    return Type("i8", lanes) if dtype.kind == "b" else register_type(dtype, lanes)


def exchange(
    f: Function, first: Operand, second: Operand, distance: int
) -> tuple[Operand, Operand]:
    """One stage of a transposition: runs of `distance` lanes swap across the diagonal."""
    count = first.type.lanes
    low = [count + lane - distance if lane & distance else lane for lane in range(count)]
    high = [count + lane if lane & distance else lane + distance for lane in range(count)]
    return f.shuffle(first, second, low), f.shuffle(first, second, high)
