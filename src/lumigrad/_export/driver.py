"""The entry point of an object file: a program's steps as direct calls of its kernels.

Inside Python, a runtime runs a program from a table of instructions. That table holds this
process's addresses, so it cannot be exported. The kernels can, since they find each operand as an
offset from a base address in the frame, a small array of 64-bit slots. The driver builds such a
frame in the caller's scratch memory, which is laid out as:

    padding for alignment | arena (intermediate arrays) | frame | the kernels' workspace

Constants lie in one read-only block, whose address is in the slot that they count from.
"""

from __future__ import annotations

from collections.abc import Sequence

from .._executors.native import frame as F
from .._executors.native.ir import I8, I32, I64, POINTER, VOID, Function, Operand, constant
from .._executors.native.kernels import Kernel
from .._executors.native.linker import function_attributes
from .._executors.native.memory import ALIGNMENT, Buffer, Ref
from .._executors.native.program import Program
from .._executors.native.runtime.code import RuntimeFunction, word
from .._executors.native.steps import BranchStep, Check, Launch, LoopStep, Step
from .._executors.native.table import address
from .._executors.native.target import Target
from .recording import failure_text

# Private names have a dot, so that none is a C identifier.
_CONSTANTS = Operand(POINTER, "@lumigrad.constants")


def scratch_bytes(program: Program) -> int:
    """With room to align the caller's memory."""
    return program.arena_bytes + program.scratch_bytes + ALIGNMENT


class Driver:
    """`int entry(arguments..., scratch)`. It returns 0, or n if `failures[n - 1]` happened."""

    def __init__(self, program: Program, arguments: int, target: Target) -> None:
        self.failures: list[str] = []
        self._target = target
        self._kernels: dict[tuple[type, Kernel], tuple[str, Function]] = {}
        self._operands: list[int] = []
        self._constants = bytearray()
        self._places: dict[Buffer, int] = {}
        self._code = f = RuntimeFunction(I32, [POINTER] * (arguments + 1))
        *arrays, scratch = f.parameters
        gap = f.binary("and", f.subtract(0, f.convert("ptrtoint", scratch, I64)), ALIGNMENT - 1)
        arena = f.offset(scratch, gap)
        # The planner leaves room for a frame at the start of a thread's private memory.
        self._frame = frame = f.offset(arena, program.arena_bytes)
        f.put(frame, F.ZERO, _CONSTANTS)
        f.put(frame, F.ARENA, arena)
        f.put(frame, F.SCRATCH, frame)
        f.put(frame, F.SCRATCH_BYTES, program.scratch_bytes)
        for slot, array in enumerate(arrays, F.FIRST_ARGUMENT):
            f.put(frame, slot, array)
        self._write(program.steps)
        f.finish(constant(I32, 0))

    def module_text(self, name: str) -> str:
        """The IR of the whole object, in which only the entry point is visible."""
        attributes, kernels = function_attributes(self._target), self._kernels.values()
        functions = [self._code, *(function for _, function in kernels)]
        data = self._constants or bytes(1)
        escaped = "\\" + data.hex("\\")
        words = ", ".join(f"i64 {number}" for number in self._operands)
        return "\n".join(
            [
                f'target triple = "{self._target.triple}"',
                *sorted({line for function in functions for line in function.declarations}),
                f'{_CONSTANTS.text} = internal constant [{len(data)} x i8] c"{escaped}", '
                f"align {ALIGNMENT}",
                f"@lumigrad.operands = internal constant [{len(self._operands)} x i64] [{words}]",
                *(
                    function.text(own, attributes).replace("define", "define internal", 1)
                    for own, function in kernels
                ),
                self._code.text(name, attributes),
            ]
        )

    def _address(self, ref: Ref) -> list[int]:
        slot, offset = address(ref)
        buffer = ref.buffer
        if buffer.data is None:
            return [slot, offset]
        if buffer not in self._places:
            self._places[buffer] = len(self._constants)
            self._constants += buffer.data.tobytes() + bytes(-buffer.data.size % ALIGNMENT)
        return [slot, offset - buffer.offset + self._places[buffer]]

    def _pointer(self, ref: Ref) -> Operand:
        slot, offset = self._address(ref)
        return self._code.offset(self._code.get(self._frame, slot, POINTER), offset)

    def _is_false(self, ref: Ref) -> Operand:
        return self._code.is_zero(self._code.load(I8, self._pointer(ref)))

    def _write(self, steps: Sequence[Step]) -> None:
        f = self._code
        for step in steps:
            if isinstance(step, Launch):
                self._launch(step)
            elif isinstance(step, Check):
                self._fail_if(self._is_false(step.refs[0]), failure_text(step.failure))
            elif isinstance(step, BranchStep):
                is_false = self._is_false(step.refs[0])
                with f.when(is_false):
                    self._write(step.if_false)
                with f.when(f.binary("xor", is_false, True)):
                    self._write(step.if_true)
            else:
                assert isinstance(step, LoopStep)
                self._loop(step)

    def _fail_if(self, condition: Operand, text: str) -> None:
        if text not in self.failures:
            self.failures.append(text)
        with self._code.when(condition):
            self._code.leave(constant(I32, 1 + self.failures.index(text)))

    def _launch(self, step: Launch) -> None:
        f, key = self._code, (type(step.kernel), step.kernel)
        if key not in self._kernels:
            name = f"lumigrad.kernel.{len(self._kernels)}"
            self._kernels[key] = name, step.kernel.emit(self._target)
        operands = f.at(Operand(POINTER, "@lumigrad.operands"), len(self._operands))
        self._operands += [number for ref in step.refs for number in self._address(ref)]
        kernel = Operand(POINTER, f"@{self._kernels[key][0]}")
        f.call(VOID, kernel, self._frame, operands, *map(word, (0, step.items, 0, 0)))

    def _loop(self, loop: LoopStep) -> None:
        f, frame, allowed = self._code, self._frame, word(loop.length)
        if loop.count:
            allowed = f.intrinsic("smin", allowed, f.get(self._pointer(loop.count)))
        f.put(frame, loop.counters, 0)
        with f.repeat() as done:
            taken = f.get(frame, loop.counters)
            f.leave_if(f.compare("sge", taken, allowed), done)
            if loop.proceed:
                f.leave_if(self._is_false(loop.proceed), done)
            following = f.add(taken, 1)
            f.put(frame, loop.counters, following)
            position = f.subtract(allowed, following) if loop.reverse else taken
            for row, stack in loop.rows:
                assert row.slot is not None
                distance = f.multiply(position, stack.strides[0] * stack.dtype.itemsize)
                f.put(frame, row.slot, f.offset(self._pointer(stack), distance))
            self._write(loop.body)
        if loop.taken:
            f.put(self._pointer(loop.taken), 0, f.get(frame, loop.counters))
