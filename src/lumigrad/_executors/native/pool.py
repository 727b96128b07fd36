"""The loaded runtime and its worker threads, which start when a program first has use for them."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
import time

import numpy as np

from . import frame as F
from .linker import load
from .memory import aligned_bytes
from .runtime import runtime_functions
from .target import current_target

_WORD, _ADDRESS = ctypes.c_int64, ctypes.c_void_p


class Pool:
    def __init__(self) -> None:
        target = current_target()
        functions = runtime_functions(target)
        self._library = load(list(functions.values()), target)
        code = dict(zip(functions, self._library.addresses, strict=True))
        # CFUNCTYPE releases the GIL for the length of the call.
        self.enter = ctypes.CFUNCTYPE(_WORD, _ADDRESS, ctypes.py_object, _WORD)(code["enter"])
        self.resume = ctypes.CFUNCTYPE(_WORD, _ADDRESS, _ADDRESS)(code["resume"])
        self.blocks = code["blocks"]
        self._worker = ctypes.CFUNCTYPE(None, _ADDRESS, _WORD)(code["worker"])
        self._clock = ctypes.CFUNCTYPE(_WORD)(code["clock"])
        self._started_at = (self._clock(), time.perf_counter())
        words = F.FIRST_SEAT + F.SEAT_WORDS * F.MOST_THREADS
        self._words = aligned_bytes(8 * words).view(np.int64)
        self.address = self._words.ctypes.data
        self._fixed = {
            F.RUN: code["run"],
            F.SHARE: code["share"],
            F.WORK: code["work"],
            F.YIELD: _yield_address(),
        }
        self.reset()
        # Workers may still be spinning in this code while the interpreter shuts down.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def reset(self) -> None:
        """Forget all workers. After a fork, only the forking thread is left."""
        self._words[:] = 0
        self._words[list(self._fixed)] = list(self._fixed.values())
        self._size = 1
        self._started = 1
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
        if self._asleep:
            for seat in range(1, threads):
                if alarm := self._asleep.pop(seat, None):
                    alarm.release()

    def _resize(self, threads: int) -> None:
        with self._lock:
            self._words[F.SIZE] = self._size = threads
            for seat in range(self._started, threads):
                worker = threading.Thread(
                    None, self._serve, f"lumigrad-{seat}", (seat,), daemon=True
                )
                try:
                    worker.start()
                except RuntimeError:
                    return  # The system has no more threads; the others do this one's share.
                self._started = seat + 1

    def _serve(self, seat: int) -> None:
        alarm = threading.Lock()
        alarm.acquire()
        while True:
            self._worker(self.address, seat)
            # A program may have begun while this thread was waiting for the GIL.
            if not self._words[F.ACTIVE] or seat >= self._size:
                self._asleep[seat] = alarm
                alarm.acquire()


def _yield_address() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, _ADDRESS).value or 0


_pools: list[Pool] = []


def shared_pool() -> Pool:
    # Two threads may each make one, but both go on to use the first.
    if not _pools:
        _pools.append(Pool())
    return _pools[0]


def _after_fork() -> None:
    for pool in _pools:
        pool.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
