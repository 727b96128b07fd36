"""Runs a compiled program: its memory, its arguments, and its returns to Python."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._core import Executable, Graph
from ..._core.errors import ArgumentError, GraphError, OutOfMemoryError
from ..threads import get_num_threads
from . import frame as F
from .memory import Ref, aligned_bytes
from .pool import shared_pool
from .program import build_program
from .report import describe, describe_profile
from .steps import Check, HostCall
from .table import Table, address, compile_kernels
from .target import current_target

_CONTIGUOUS, _ALIGNED, _WRITEABLE = 0x1, 0x100, 0x400
_HOST_INSTRUCTION_BYTES = 16  # an opcode and a length
MOST_ARENA_BYTES = 1 << 40


class _Workspace:
    """The frame and the memory of one call at a time."""

    __slots__ = ("address", "frame", "memory", "threads")

    def __init__(self, owner: NativeExecutable, threads: int) -> None:
        program = owner.program
        size = program.arena_bytes + threads * program.scratch_bytes
        try:
            if size > MOST_ARENA_BYTES:
                raise MemoryError
            self.memory = aligned_bytes(size)
        except MemoryError:
            raise OutOfMemoryError(
                f"a compiled function needs {size / 2**30:,.1f} GiB for its intermediate arrays, "
                "which is more than there is. Use a smaller batch."
            ) from None
        self.threads = threads
        self.frame = frame = np.zeros(program.slots, np.int64)
        self.address = ctypes.c_void_p(frame.ctypes.data)
        frame[F.ARENA] = self.memory.ctypes.data
        frame[F.SCRATCH] = frame[F.ARENA] + program.arena_bytes
        frame[F.SCRATCH_BYTES] = program.scratch_bytes
        frame[F.TABLE] = owner.table.words.ctypes.data
        frame[F.BINDINGS] = owner.bindings.ctypes.data
        frame[F.POOL] = owner.pool.address
        frame[F.THREADS] = threads

    def view(self, ref: Ref) -> np.ndarray:
        """An array over memory that is only valid during this call."""
        if 0 in ref.shape:
            return np.empty(ref.shape, ref.dtype)
        slot, offset = address(ref)
        (low, high), size = ref.extent, ref.dtype.itemsize
        before = (ref.offset - low) * size
        start = int(self.frame[slot]) + offset - before
        memory: Any = (ctypes.c_char * ((high - low + 1) * size)).from_address(start)
        return np.ndarray(ref.shape, ref.dtype, memory, before, [s * size for s in ref.strides])


class NativeExecutable(Executable):
    def __init__(self, graph: Graph, updates: Mapping[int, int]) -> None:
        super().__init__(graph, updates)
        self.target = current_target()
        self.pool = shared_pool()
        self.program = program = build_program(graph, updates, self.target)
        code = compile_kernels(program.steps, self.target)
        self.table = Table(program, code, self.pool.blocks)
        returned = [v for position, v in enumerate(graph.outputs) if position not in updates]
        # Going through the string gives the spelling of each dtype that NumPy's own arrays have.
        self._types = [(v.shape, np.dtype(v.dtype.str)) for v in (*graph.inputs, *returned)]
        self._returned = self._types[len(graph.inputs) :]
        self._updated = set(updates.values())
        words = [len(self._types), id(np.ndarray)]
        for position, (shape, dtype) in enumerate(self._types):
            flags = _CONTIGUOUS | _ALIGNED | _WRITEABLE * (position in self._updated)
            spelling = f"{dtype.kind}{dtype.char}{dtype.byteorder}".encode()
            words += (int.from_bytes(spelling, "little"), flags, len(shape), *shape)
        self.bindings = np.array(words, np.int64)
        self._idle: list[_Workspace] = []
        self._enter = self.pool.enter
        self._most_threads = self.table.most_threads

    def __reduce__(self) -> tuple[Any, ...]:
        return NativeExecutable, (self.graph, self.updates)

    def __call__(self, inputs: Sequence[Any], repeat: int = 1) -> list[Any]:
        threads = 1
        if self._most_threads > 1:
            threads = min(get_num_threads(), self._most_threads)
            self.pool.wake(threads)
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = _Workspace(self, threads)
        if workspace.threads != threads:
            workspace = _Workspace(self, threads)
        outputs = [np.empty(shape, dtype) for shape, dtype in self._returned]
        try:
            if status := self._enter(workspace.address, (*inputs, *outputs), repeat):
                self._go_on(workspace, status, inputs, outputs, repeat)
        finally:
            self._idle.append(workspace)
        return outputs

    def _go_on(
        self,
        workspace: _Workspace,
        status: int,
        inputs: Sequence[Any],
        outputs: list[Any],
        repeat: int,
    ) -> None:
        if status != F.MISMATCH:
            self._serve(workspace, status)
            return
        self.check_inputs(inputs)
        arrays = []
        for position, (given, (_, dtype)) in enumerate(zip(inputs, self._types, strict=False)):
            array = np.asarray(given)
            writeable = isinstance(given, np.ndarray) and array.flags.writeable
            if position in self._updated and not writeable:
                raise ArgumentError(f"input {position} is updated in place, but is read-only.")
            if not (array.flags.c_contiguous and array.flags.aligned):
                array = array.copy()
            arrays.append(array if array.dtype is dtype else array.view(dtype))
        status = self._enter(workspace.address, (*arrays, *outputs), repeat)
        if status == F.MISMATCH:
            raise GraphError(f"NumPy {np.__version__} lays out its arrays in an unknown way.")
        try:
            self._serve(workspace, status)
        finally:
            copied = [i for i in self._updated if not np.may_share_memory(inputs[i], arrays[i])]
            # One call into C, which an interrupt cannot split.
            list(map(np.copyto, [inputs[i] for i in copied], [arrays[i] for i in copied]))

    def _serve(self, workspace: _Workspace, status: int) -> None:
        """Do what the program came back for, until it finishes."""
        start = int(workspace.frame[F.TABLE])
        while status != F.FINISHED:
            step = self.table.steps[(status - start) // 8]
            arrays = [workspace.view(ref) for ref in step.refs]
            if isinstance(step, Check):
                raise step.failure(*(detail.copy()[()] for detail in arrays[1:]))
            assert isinstance(step, HostCall)
            count = len(arrays) - step.results
            # Copies, since a traceback may keep them long after the arena has gone.
            with np.errstate(all="ignore"):
                results = step.function(*(array.copy() for array in arrays[:count]))
            for array, result in zip(arrays[count:], results, strict=True):
                array[...] = result
            if workspace.threads > 1:
                self.pool.wake(workspace.threads)
            status = self.pool.resume(workspace.address, status + _HOST_INSTRUCTION_BYTES)

    def describe(self) -> str:
        return describe(self.program, self.table, self.target)

    def profile(self, inputs: Sequence[Any]) -> str:
        workspace = _Workspace(self, 1)
        ticks = np.zeros_like(self.table.words)
        workspace.frame[F.TICKS] = ticks.ctypes.data - self.table.words.ctypes.data
        outputs = [np.empty(shape, dtype) for shape, dtype in self._returned]
        best, best_ticks, total = float("inf"), ticks, 0.0
        for _ in range(200):
            copies = [
                np.array(x, order="C") if i in self._updated else x for i, x in enumerate(inputs)
            ]
            ticks[:] = 0
            began = time.perf_counter()
            self._go_on(workspace, F.MISMATCH, copies, outputs, 1)
            total += (seconds := time.perf_counter() - began)
            if seconds < best:
                best, best_ticks = seconds, ticks.copy()
            if total > 0.3:
                break
        return describe_profile(self.table, best_ticks, self.pool.ticks_a_second())
