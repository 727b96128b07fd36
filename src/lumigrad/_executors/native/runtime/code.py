"""The IR builder that the runtime's functions are written with."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from .. import frame as F
from ..ir import I1, I64, POINTER, VOID, Function, Operand, Type, constant


class RuntimeFunction(Function):
    """A function that works on arrays of 64-bit words."""

    def at(self, base: Operand, index: Operand | int) -> Operand:
        return self.offset(base, index, "i64")

    def get(self, base: Operand, index: Operand | int = 0, kind: Type = I64) -> Operand:
        return self.load(kind, self.at(base, index))

    def put(self, base: Operand, index: Operand | int, value: Operand | int) -> None:
        self.store(word(value), self.at(base, index))

    def address(self, frame: Operand, words: Operand, index: int) -> Operand:
        """The address that is encoded as a slot and an offset at `words[index]`."""
        return self.offset(
            self.get(frame, self.get(words, index), POINTER), self.get(words, index + 1)
        )

    def acquire(self, pointer: Operand) -> Operand:
        return self.emit(I64, f"load atomic i64, {pointer} acquire, align 8")

    def release(self, pointer: Operand, value: int) -> None:
        self.emit(VOID, f"store atomic i64 {value}, {pointer} release, align 8")

    def increase(self, pointer: Operand, amount: Operand | int) -> Operand:
        """Atomic addition. Gives the old value."""
        return self.emit(I64, f"atomicrmw add {pointer}, {word(amount)} acq_rel")

    def swap(self, pointer: Operand, old: int, new: int) -> Operand:
        """Atomic compare-and-swap. Tells whether the word was `old`."""
        pair = self.emit(I64, f"cmpxchg {pointer}, i64 {old}, i64 {new} acq_rel acquire")
        return self.emit(I1, f"extractvalue {{ i64, i1 }} {pair.text}, 1")

    def is_zero(self, value: Operand) -> Operand:
        return self.compare("eq", value, 0)

    def variable(self, value: Operand | int) -> Operand:
        cell = self.stack(8)
        self.store(word(value), cell)
        return cell

    @contextmanager
    def repeat(self) -> Iterator[str]:
        """A loop without end. It yields the label after it."""
        head, end = self.fresh("repeat"), self.fresh("end")
        self.jump(head)
        self.begin(head)
        yield end
        self.jump(head)
        self.begin(end)

    def leave_if(self, condition: Operand, label: str) -> None:
        stay = self.fresh("stay")
        self.branch(condition, label, stay)
        self.begin(stay)

    def routine(self, frame: Operand, place: int) -> Operand:
        """The function whose address is word `place` of the pool."""
        return self.get(self.get(frame, F.POOL, POINTER), place, POINTER)

    def poll(self, frame: Operand) -> Operand:
        """Let Python handle its signals, if it is time to. Tells whether the call has to stop."""
        return self.compare("ne", self.call(I64, self.routine(frame, F.POLL), frame), 0)

    def is_stopped(self, frame: Operand) -> Operand:
        return self.compare("ne", self.acquire(self.at(frame, F.STOPPED)), 0)

    def call_whole(
        self, kernel: Operand, frame: Operand, operands: Operand, items: Operand
    ) -> None:
        self.call(VOID, kernel, frame, operands, word(0), items, word(0), word(0))

    def clock(self) -> Operand:
        return self.call(I64, "llvm.readcyclecounter")


def word(value: Operand | int) -> Operand:
    return value if isinstance(value, Operand) else constant(I64, value)
