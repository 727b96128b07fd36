"""Writes a program's steps as the runtime's table of instructions."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..._core.errors import GraphError
from .compilation import KernelCall
from .frame import MOST_THREADS, POLL_CYCLES, Opcode
from .launches import LONG_CYCLES, PARALLEL_CYCLES
from .memory import Ref
from .pool import Pool
from .program import Program
from .steps import (
    STEP_CYCLES,
    BranchStep,
    Check,
    HostCall,
    Launch,
    LoopStep,
    Step,
    estimated_cycles,
)


def address(ref: Ref | None) -> list[int]:
    """The slot and the offset of an operand, which is proven to lie inside its buffer."""
    if ref is None:
        return [-1, 0]
    buffer, itemsize = ref.buffer, ref.dtype.itemsize
    if buffer.size is not None and 0 not in ref.shape:
        low, high = ref.extent
        if low < 0 or (high + 1) * itemsize > buffer.size:
            raise GraphError(f"an operand of shape {ref.shape} reaches outside its buffer")
    assert buffer.slot is not None
    return [buffer.slot, buffer.offset + ref.offset * itemsize]


def _threads(items: int, cycles: float) -> int:
    """Each thread gets enough work to repay its waking."""
    return max(min(items, int(2 * cycles / PARALLEL_CYCLES), MOST_THREADS), 1)


class InstructionTable:
    def __init__(
        self, program: Program, kernel_calls: dict[Launch, KernelCall], pool: Pool
    ) -> None:
        self.kernel_calls = kernel_calls
        self._pool, self._slots = pool, program.slots
        self._words: list[int] = []
        self.steps: dict[int, Step] = {}  # by the word at which their instruction starts
        self.most_threads = 1
        self._unpolled = 0.0  # cycles that no instruction counts towards a poll yet
        # Repeats can be interrupted here, if nowhere else.
        first = self._add(Opcode.JUMP, 0, 0)
        self._land(first, 0)
        self._polls = True
        self._write(program.steps[: program.interruptible], False)
        self._polls = False
        self._write(program.steps[program.interruptible :], False)
        self._words[first + 3] = self._counted()
        self._add(Opcode.END)
        self.words = np.array(self._words, np.int64)
        del self._words

    def _add(self, opcode: Opcode, *fields: int) -> int:
        start = len(self._words)
        self._words += (opcode, 2 + len(fields), *fields)
        return start

    def _call(self, function: int, items: int, threads: int, polls: bool, *operands: int) -> int:
        self.most_threads = max(self.most_threads, threads)
        opcode = Opcode.SHARE if threads > 1 else Opcode.CALL
        return self._add(opcode, function, items, threads, polls, *operands)

    def _counted(self) -> int:
        """The cycles for a jump to count towards the next poll."""
        cycles, self._unpolled = self._unpolled, 0
        return int(min(cycles + STEP_CYCLES, POLL_CYCLES))

    def _count(self) -> None:
        if self._polls:
            self._land(self._add(Opcode.JUMP, 0, self._counted()), 0)

    def _land(self, start: int, field: int) -> None:
        """Make a jump of the instruction at `start` come here."""
        self._words[start + 2 + field] = len(self._words) - start

    def _launch(self, step: Launch, in_parallel: bool) -> None:
        code, items, numbers = self.kernel_calls[step]
        function, operands = code.address, [word for ref in step.refs for word in address(ref)]
        operands += numbers
        threads = 1 if in_parallel or step.in_order else _threads(items, step.cycles)
        polls = self._polls and step.cycles >= LONG_CYCLES
        if polls:
            operands[:0] = function, math.ceil(items * POLL_CYCLES / step.cycles)
            function = self._pool.pieces
        self.steps[self._call(function, items, threads, polls, *operands)] = step
        self._unpolled += step.cycles + STEP_CYCLES

    def _branch(self, branch: BranchStep, in_parallel: bool) -> None:
        before = self._unpolled
        test = self._add(Opcode.UNLESS, 0, *address(branch.refs[0]))
        self._write(branch.if_true, in_parallel)
        skip = self._add(Opcode.JUMP, 0, self._polls * self._counted())
        self._land(test, 0)
        self._unpolled = before
        self._write(branch.if_false, in_parallel)
        self._land(skip, 0)

    def _parallel_loop(self, loop: LoopStep) -> None:
        blocks, threads = (
            self._pool.blocks,
            _threads(loop.length, estimated_cycles([loop])),
        )
        start = self._call(blocks, loop.length, threads, self._polls, self._slots, loop.counters)
        self._write_body(loop, True)
        self._count()
        self._add(Opcode.END)
        self._words[start + 1] = len(self._words) - start
        # If the loop was cut short, the poll that follows is what ends the call.
        self._unpolled = POLL_CYCLES

    def _serial_loop(self, loop: LoopStep, in_parallel: bool) -> None:
        before, self._unpolled = self._unpolled, 0
        self._add(Opcode.START, loop.counters, loop.length, *address(loop.count))
        ends = (*address(loop.proceed), *address(loop.taken))
        head = self._add(Opcode.NEXT, loop.counters, 0, loop.reverse, *ends)
        self._write_body(loop, in_parallel)
        self._add(Opcode.JUMP, head - len(self._words), self._polls * self._counted())
        self._land(head, 1)
        self._unpolled = before

    def _write(self, steps: Sequence[Step], in_parallel: bool) -> None:
        for step in steps:
            if isinstance(step, Launch):
                self._launch(step, in_parallel)
            elif isinstance(step, Check):
                self.steps[self._add(Opcode.REQUIRE, *address(step.refs[0]))] = step
            elif isinstance(step, HostCall):
                self.steps[self._add(Opcode.HOST)] = step
            elif isinstance(step, BranchStep):
                self._branch(step, in_parallel)
            elif step.parallel:
                self._parallel_loop(step)
            else:
                self._serial_loop(step, in_parallel)
            if self._unpolled >= POLL_CYCLES:
                self._count()

    def _write_body(self, loop: LoopStep, in_parallel: bool) -> None:
        for row, stack in loop.rows:
            assert row.slot is not None
            size = stack.strides[0] * stack.dtype.itemsize
            self._add(Opcode.POINT, row.slot, *address(stack), loop.counters, size)
        self._write(loop.body, in_parallel)
