"""Compiles a program's kernels, and writes its steps as the runtime's table of instructions."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._core.errors import GraphError
from .frame import MOST_THREADS, Opcode
from .kernels import Kernel
from .launches import PARALLEL_CYCLES
from .linker import Library, load
from .memory import Ref
from .program import Program
from .steps import Branch, Check, HostCall, Launch, Loop, Step, estimated_cycles, walk
from .target import Target


@dataclass(eq=False)
class Code:
    """One compiled kernel. Its library is freed once no program holds any kernel of it."""

    address: int
    library: Library


_compiled: weakref.WeakValueDictionary[tuple[Target, type, Kernel], Code] = (
    weakref.WeakValueDictionary()
)


def compile_kernels(steps: Sequence[Step], target: Target) -> dict[Launch, Code]:
    launches: dict[tuple[Target, type, Kernel], list[Launch]] = {}
    for step in walk(steps):
        if isinstance(step, Launch):
            launches.setdefault((target, type(step.kernel), step.kernel), []).append(step)
    found = {key: code for key in launches if (code := _compiled.get(key))}
    if missing := [key for key in launches if key not in found]:
        library = load([kernel.emit(target) for _, _, kernel in missing], target)
        for key, address in zip(missing, library.addresses, strict=True):
            found[key] = _compiled[key] = Code(address, library)
    return {step: found[key] for key, alike in launches.items() for step in alike}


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


class Table:
    def __init__(self, program: Program, code: dict[Launch, Code], blocks: int) -> None:
        """`blocks` is the runtime's kernel for parallel loops."""
        self.code = code
        self._blocks, self._slots = blocks, program.slots
        self._words: list[int] = []
        self.steps: dict[int, Step] = {}  # by the word at which their instruction starts
        self.most_threads = 1
        self._write(program.steps, False)
        self._add(Opcode.END)
        self.words = np.array(self._words, np.int64)
        del self._words

    def _add(self, opcode: Opcode, *fields: int) -> int:
        start = len(self._words)
        self._words += (opcode, 2 + len(fields), *fields)
        return start

    def _call(self, function: int, items: int, cycles: float, *operands: int) -> int:
        """Each thread gets enough work to repay its waking."""
        threads = max(min(items, int(2 * cycles / PARALLEL_CYCLES), MOST_THREADS), 1)
        self.most_threads = max(self.most_threads, threads)
        opcode = Opcode.SHARE if threads > 1 else Opcode.CALL
        return self._add(opcode, function, items, threads, *operands)

    def _land(self, start: int, field: int) -> None:
        """Make a jump of the instruction at `start` come here."""
        self._words[start + 2 + field] = len(self._words) - start

    def _write(self, steps: Sequence[Step], in_parallel: bool) -> None:
        for step in steps:
            if isinstance(step, Launch):
                items = math.prod(step.kernel.counts[: step.kernel.shared])
                cycles = 0 if in_parallel else step.cycles
                operands = [word for ref in step.refs for word in address(ref)]
                self.steps[self._call(self.code[step].address, items, cycles, *operands)] = step
            elif isinstance(step, Check):
                self.steps[self._add(Opcode.REQUIRE, *address(step.refs[0]))] = step
            elif isinstance(step, HostCall):
                self.steps[self._add(Opcode.HOST)] = step
            elif isinstance(step, Branch):
                test = self._add(Opcode.UNLESS, 0, *address(step.refs[0]))
                self._write(step.if_true, in_parallel)
                skip = self._add(Opcode.JUMP, 0)
                self._land(test, 0)
                self._write(step.if_false, in_parallel)
                self._land(skip, 0)
            elif step.parallel:
                cycles = estimated_cycles([step])
                start = self._call(self._blocks, step.length, cycles, self._slots, step.counters)
                self._write_body(step, True)
                self._add(Opcode.END)
                self._words[start + 1] = len(self._words) - start
            else:
                self._add(Opcode.START, step.counters, step.length, *address(step.count))
                ends = (*address(step.proceed), *address(step.taken))
                head = self._add(Opcode.NEXT, step.counters, 0, step.reverse, *ends)
                self._write_body(step, in_parallel)
                self._add(Opcode.JUMP, head - len(self._words))
                self._land(head, 1)

    def _write_body(self, loop: Loop, in_parallel: bool) -> None:
        for row, stack in loop.rows:
            assert row.slot is not None
            size = stack.strides[0] * stack.dtype.itemsize
            self._add(Opcode.POINT, row.slot, *address(stack), loop.counters, size)
        self._write(loop.body, in_parallel)
