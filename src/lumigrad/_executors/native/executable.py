"""Calls a compiled program from Python: its memory, its arguments, its host calls and its
recompilation."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence

import numpy as np
from numpy import empty  # looking it up in the module costs every call a little

from ..._core import Executable, Graph
from ..._core.errors import ArgumentError, GraphError
from ..threads import get_num_threads
from . import frame as F
from .compilation import KernelCall, compile_kernels, varying_family
from .pool import prepare_pool
from .program import build_program
from .report import describe, describe_profile
from .steps import Check, HostCall, Launch
from .table import InstructionTable
from .target import current_target
from .thread_choice import ThreadChoice
from .workspace import Workspace, free_list_for

_CONTIGUOUS, _ALIGNED, _WRITEABLE = 0x1, 0x100, 0x400
_HOST_INSTRUCTION_BYTES = 16  # an opcode and a length


class NativeExecutable(Executable):
    def __init__(self, graph: Graph, updates: Mapping[int, int]) -> None:
        super().__init__(graph, updates)
        self.target = current_target()
        prepared_pool = prepare_pool()
        self.program = program = build_program(graph, updates, self.target)
        returned = [v for position, v in enumerate(graph.outputs) if position not in updates]
        # Going through the string gives the spelling of each dtype that NumPy's own arrays have.
        self._types = [(v.shape, np.dtype(v.dtype.str)) for v in (*graph.inputs, *returned)]
        self._returned = self._types[len(graph.inputs) :]
        self._updated = set(updates.values())
        words = [0, 0, len(self._types), id(np.ndarray)]
        for position, (shape, dtype) in enumerate(self._types):
            flags = _CONTIGUOUS | _ALIGNED | _WRITEABLE * (position in self._updated)
            spelling = f"{dtype.kind}{dtype.char}{dtype.byteorder}".encode()
            words += (int.from_bytes(spelling, "little"), flags, len(shape), *shape)
        self._header = np.array(words, np.int64)
        self._address = self._header.ctypes.data
        self.free_list = free_list_for(program)
        self._family = varying_family(graph)
        # All tables so far, by address. Another thread may still be running an earlier one.
        self._tables: dict[int, InstructionTable] = {}
        # The number of calls that will have been made when the header's CALLS_LEFT reaches zero.
        self._calls = 0
        kernels = compile_kernels(program.steps, self.target, self._family, 1)
        self.pool = prepared_pool()
        self._enter = self.pool.enter
        self._thread_choice = ThreadChoice()
        self._write_table(*kernels, made=0)

    def _recompile(self, repeat: int) -> None:
        """Choose kernels that suit the calls so far and `repeat` more."""
        made = self._calls - int(self._header[F.CALLS_LEFT])
        kernels = compile_kernels(self.program.steps, self.target, self._family, made + repeat)
        self._write_table(*kernels, made=made)

    def _write_table(self, kernel_calls: dict[Launch, KernelCall], hot: float, made: int) -> None:
        table = InstructionTable(self.program, kernel_calls, self.pool)
        self.table = self._tables[table.words.ctypes.data] = table
        self._most_threads = table.most_threads
        self._calls = made - 1 if math.isinf(hot) else math.ceil(hot)
        self._header[: F.CALLS_LEFT + 1] = table.words.ctypes.data, self._calls - made

    def __reduce__(self) -> tuple[object, ...]:
        return NativeExecutable, (self.graph, self.updates)

    def __call__(
        self, inputs: Sequence[np.ndarray], repeat: int = 1, threads: int = 0
    ) -> list[np.ndarray]:
        """Run on so many `threads`, or by default on as many as prove to be fastest."""
        if not threads:
            if self._most_threads > 1 and get_num_threads() > 1:
                return self._call_timed(inputs, repeat)
            threads = 1
        idle = self.free_list.idle
        try:
            workspace = idle.pop()
        except IndexError:
            workspace = Workspace(self.free_list.sizes, threads)
        if workspace.threads != threads:
            workspace = workspace.for_threads(self.free_list.sizes, threads)
        # Before Python 3.12, a comprehension is one more call.
        outputs = []
        for shape, dtype in self._returned:
            outputs.append(empty(shape, dtype))
        try:
            if status := self._enter(workspace.address, self._address, (*inputs, *outputs), repeat):
                self._continue_call(workspace, status, inputs, outputs, repeat)
        finally:
            idle.append(workspace)
        return outputs

    def _call_timed(self, inputs: Sequence[np.ndarray], repeat: int) -> list[np.ndarray]:
        """Run the repeats with threads or without, as the choice says, and tell it their time."""
        choice = self._thread_choice
        while True:
            calls, began = max(min(repeat, choice.calls_left), 1), time.perf_counter()
            threads = min(get_num_threads(), self._most_threads) if choice.uses_threads else 1
            if threads > 1:
                self.pool.wake(threads)
            outputs = self(inputs, calls, threads)
            choice.record(calls, time.perf_counter() - began)
            if (repeat := repeat - calls) <= 0:
                return outputs

    def _continue_call(
        self,
        workspace: Workspace,
        status: int,
        inputs: Sequence[np.ndarray],
        outputs: list[np.ndarray],
        repeat: int,
    ) -> None:
        """Continue a call that did not finish in native code. It may need recompiling, copies of
        inputs that have an unsuitable layout, or Python's help with a check or a host call."""
        if status == F.HOT:
            status = self._start(workspace, (*inputs, *outputs), repeat)
        if status != F.MISMATCH:
            self._serve_requests(workspace, status)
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
        try:
            status = self._start(workspace, (*arrays, *outputs), repeat)
            if status == F.MISMATCH:
                raise GraphError(f"NumPy {np.__version__} lays out its arrays in an unknown way.")
            self._serve_requests(workspace, status)
        finally:
            copied = [i for i in self._updated if not np.may_share_memory(inputs[i], arrays[i])]
            # One call into C, which an interrupt cannot split.
            list(map(np.copyto, [inputs[i] for i in copied], [arrays[i] for i in copied]))

    def _start(self, workspace: Workspace, arrays: tuple[object, ...], repeat: int) -> int:
        """Start the program, after recompiling it if it asks for that. Gives its status."""
        while (status := self._enter(workspace.address, self._address, arrays, repeat)) == F.HOT:
            self._recompile(repeat)
        return status

    def _serve_requests(self, workspace: Workspace, status: int) -> None:
        """Raise the failed check or make the host call that stopped the program, and resume it
        until it finishes."""
        start = int(workspace.frame[F.TABLE])
        while status != F.FINISHED:
            step = self._tables[start].steps[(status - start) // 8]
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

    def profile(self, inputs: Sequence[np.ndarray]) -> str:
        # The table must not change while it is timed, so all its kernels are made exact first.
        self._family = None
        self._recompile(1)
        workspace = Workspace(self.free_list.sizes, 1)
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
            self._continue_call(workspace, F.MISMATCH, copies, outputs, 1)
            total += (seconds := time.perf_counter() - began)
            if seconds < best:
                best, best_ticks = seconds, ticks.copy()
            if total > 0.3:
                break
        return describe_profile(self.table, best_ticks, self.pool.ticks_a_second())
