"""The loaded runtime and its worker threads, which start when a program first has use for them."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable

import numpy as np

from . import frame as F
from .linker import Library, begin_loading
from .loader import find_function
from .memory import aligned_bytes
from .runtime import runtime_functions
from .target import current_target

_WORD, _ADDRESS = ctypes.c_int64, ctypes.c_void_p
_FASTCALL = 0x80
_ROUTINES = {F.DRIVE: "drive", F.POLL: "poll", F.RUN: "run", F.SHARE: "share", F.WORK: "work"}
_SYSTEM_FUNCTIONS = (
    {F.YIELD: "SwitchToThread", F.TIME: "_timespec64_get"}
    if sys.platform == "win32"
    else {F.YIELD: "sched_yield", F.TIME: "timespec_get"}
)
_current_core = ctypes.PYFUNCTYPE(ctypes.c_int)(find_function("sched_getcpu") or 0)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", _ADDRESS),
        ("flags", ctypes.c_int),
        ("documentation", ctypes.c_char_p),
    )


class Pool:
    def __init__(self, names: Iterable[str], library: Library) -> None:
        self._kept: list[object] = [library]
        code = dict(zip(names, library.addresses, strict=True))
        self.enter = self._built_in(b"enter", code["enter"])
        self.resume = self._built_in(b"resume", code["resume"])
        self.blocks, self.pieces = code["blocks"], code["pieces"]
        # CFUNCTYPE releases the GIL for the length of the call.
        self._worker = ctypes.CFUNCTYPE(None, _ADDRESS, _WORD)(code["worker"])
        self._clock = ctypes.CFUNCTYPE(_WORD)(code["clock"])
        self._started_at = (self._clock(), time.perf_counter())
        words = F.FIRST_MAILBOX + F.MAILBOX_WORDS * F.MOST_THREADS
        self._words = aligned_bytes(8 * words).view(np.int64)
        self.address = self._words.ctypes.data
        self._functions = {place: code[name] for place, name in _ROUTINES.items()} | {
            place: find_function(name) or 0 for place, name in _SYSTEM_FUNCTIONS.items()
        }
        self.reset()
        # Workers may still be spinning in this code while the interpreter shuts down.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def _built_in(self, name: bytes, address: int) -> Callable[..., int]:
        """Wrap generated code as a Python built-in function. Unlike a ctypes function, it converts
        no argument, and it can raise."""
        self._kept.append(definition := _MethodDefinition(name, address, _FASTCALL))
        signature = ctypes.PYFUNCTYPE(ctypes.py_object, _ADDRESS, _ADDRESS, _ADDRESS)
        create = signature(("PyCFunction_NewEx", ctypes.pythonapi))
        return create(ctypes.addressof(definition), None, None)

    def reset(self) -> None:
        """Forget all workers. After a fork, only the forking thread is left."""
        self._words[:] = 0
        self._words[list(self._functions)] = list(self._functions.values())
        self._words.view(np.uint64)[F.MAIN_THREAD] = threading.main_thread().ident or 0
        self._size = 1
        self._workers: list[int] = []  # the system's numbers for their threads
        self._callers_core = -1
        self._asleep: dict[int, threading.Lock] = {}
        self._lock = threading.Lock()

    def ticks_a_second(self) -> float:
        """The rate of the counter that profiles read."""
        ticks, seconds = self._started_at
        return (self._clock() - ticks) / (time.perf_counter() - seconds)

    def wake(self, threads: int) -> None:
        """Have `threads - 1` workers looking for work."""
        if threads != self._size:
            self._resize(threads)
        if sys.platform == "linux" and (core := _current_core()) != self._callers_core:
            self._keep_workers_off(core)
        if self._asleep:
            for thread in range(1, threads):
                if alarm := self._asleep.pop(thread, None):
                    alarm.release()

    def _keep_workers_off(self, core: int) -> None:
        """In a virtual machine, Linux often puts a worker on the caller's core, and leaves it there
        for seconds while another core idles."""
        self._callers_core = core
        if sys.platform == "linux" and (others := os.sched_getaffinity(0) - {core}):
            with contextlib.suppress(OSError):  # a sandbox may forbid it
                for worker in self._workers:
                    os.sched_setaffinity(worker, others)

    def _resize(self, threads: int) -> None:
        with self._lock:
            self._words[F.SIZE] = self._size = threads
            for thread in range(len(self._workers) + 1, threads):
                worker = threading.Thread(
                    None, self._serve, f"lumigrad-{thread}", (thread,), daemon=True
                )
                try:
                    worker.start()
                except RuntimeError:
                    return  # The system has no more threads; the others do this one's share.
                assert worker.native_id is not None
                self._workers.append(worker.native_id)
                self._callers_core = -1

    def _serve(self, thread: int) -> None:
        alarm = threading.Lock()
        alarm.acquire()
        while True:
            self._worker(self.address, thread)
            # A program may have begun while this thread was waiting for the GIL.
            if not self._words[F.ACTIVE] or thread >= self._size:
                self._asleep[thread] = alarm
                alarm.acquire()


_pools: list[Pool] = []


def prepare_pool() -> Callable[[], Pool]:
    """`shared_pool`, with its code compiled meanwhile if this is the first use."""
    if _pools:
        return shared_pool
    target = current_target()
    functions = runtime_functions(target)
    loaded = begin_loading(list(functions.values()), target)

    def finish() -> Pool:
        # Two threads may each make one, but both go on to use the first.
        _pools.append(Pool(functions, loaded()))
        return _pools[0]

    return finish


def shared_pool() -> Pool:
    return _pools[0] if _pools else prepare_pool()()


def _after_fork() -> None:
    for pool in _pools:
        pool.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
