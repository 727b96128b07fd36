"""Encodes a program's steps as the runtime's table of instructions. `frame.Opcode` gives their
format."""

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
    """The slot and the byte offset of an operand. Raises if it reaches outside its buffer."""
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
    """The most threads for which each has enough work to outweigh waking it."""
    return max(min(items, int(2 * cycles / PARALLEL_CYCLES), MOST_THREADS), 1)


class InstructionTable:
    """The instructions as an array of `words`. Only a JUMP polls for signals, so a jump to the next
    instruction is inserted wherever enough work has been done."""

    def __init__(
        self, program: Program, kernel_calls: dict[Launch, KernelCall], pool: Pool
    ) -> None:
        self.kernel_calls = kernel_calls
        self._pool, self._slots = pool, program.slots
        self._words: list[int] = []
        self.steps: dict[int, Step] = {}  # by the word at which their instruction starts
        self.most_threads = 1
        self._unpolled = 0.0  # cycles that no instruction counts towards a poll yet
        # A call with repeats polls here, between them, even if the program has no other poll.
        first = self._add(Opcode.JUMP, 0, 0)
        self._patch_jump(first, 0)
        self._polls = True
        self._write(program.steps[: program.interruptible], False)
        self._polls = False
        self._write(program.steps[program.interruptible :], False)
        self._words[first + 3] = self._take_unpolled()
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

    def _take_unpolled(self) -> int:
        """The cycles of work since the last jump, for the next jump to count. This resets them."""
        cycles, self._unpolled = self._unpolled, 0
        return int(min(cycles + STEP_CYCLES, POLL_CYCLES))

    def _add_poll(self) -> None:
        if self._polls:
            self._patch_jump(self._add(Opcode.JUMP, 0, self._take_unpolled()), 0)

    def _patch_jump(self, start: int, field: int) -> None:
        """Point the jump in that `field` of the instruction at `start` to the next instruction to
        be written."""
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
        skip = self._add(Opcode.JUMP, 0, self._polls * self._take_unpolled())
        self._patch_jump(test, 0)
        self._unpolled = before
        self._write(branch.if_false, in_parallel)
        self._patch_jump(skip, 0)

    def _parallel_loop(self, loop: LoopStep) -> None:
        blocks, threads = (
            self._pool.blocks,
            _threads(loop.length, estimated_cycles([loop])),
        )
        start = self._call(blocks, loop.length, threads, self._polls, self._slots, loop.counters)
        self._write_body(loop, True)
        self._add_poll()
        self._add(Opcode.END)
        self._words[start + 1] = len(self._words) - start
        # A signal only cuts the loop short. The poll that this forces after it is what ends the
        # call.
        self._unpolled = POLL_CYCLES

    def _serial_loop(self, loop: LoopStep, in_parallel: bool) -> None:
        before, self._unpolled = self._unpolled, 0
        self._add(Opcode.START, loop.counters, loop.length, *address(loop.count))
        ends = (*address(loop.proceed), *address(loop.taken))
        head = self._add(Opcode.NEXT, loop.counters, 0, loop.reverse, *ends)
        self._write_body(loop, in_parallel)
        self._add(Opcode.JUMP, head - len(self._words), self._polls * self._take_unpolled())
        self._patch_jump(head, 1)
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
                self._add_poll()

    def _write_body(self, loop: LoopStep, in_parallel: bool) -> None:
        for row, stack in loop.rows:
            assert row.slot is not None
            size = stack.strides[0] * stack.dtype.itemsize
            self._add(Opcode.POINT, row.slot, *address(stack), loop.counters, size)
        self._write(loop.body, in_parallel)
