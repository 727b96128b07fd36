"""The memory that calls work in. Programs of about the same size share it, so a function that is
compiled for hundreds of shapes keeps only a few arenas, and those are likely to be in cache."""

from __future__ import annotations

import ctypes
import weakref
from typing import NamedTuple

import numpy as np

from ..._core.errors import OutOfMemoryError
from . import frame as F
from .memory import Ref, aligned_bytes
from .pool import shared_pool
from .program import Program
from .table import address

MOST_ARENA_BYTES = 1 << 40
_LARGE_BYTES = 64 << 20


class Sizes(NamedTuple):
    slots: int
    arena_bytes: int
    scratch_bytes: int  # for each thread

    @classmethod
    def of(cls, program: Program) -> Sizes:
        return cls(program.slots, program.arena_bytes, program.scratch_bytes)


class Workspace:
    """A frame, an arena and the threads' scratch memory, which one call uses at a time."""

    __slots__ = ("address", "frame", "memory", "most_threads", "threads")

    def __init__(self, sizes: Sizes, threads: int) -> None:
        size = sizes.arena_bytes + threads * sizes.scratch_bytes
        try:
            if size > MOST_ARENA_BYTES:
                raise MemoryError
            self.memory = aligned_bytes(size)
        except MemoryError:
            raise OutOfMemoryError(
                f"a compiled function needs {size / 2**30:,.1f} GiB for its intermediate arrays, "
                "which is more than there is. Use a smaller batch."
            ) from None
        self.threads = self.most_threads = threads
        self.frame = frame = np.zeros(sizes.slots, np.int64)
        self.address = frame[F.CALL] = frame.ctypes.data
        frame[F.ARENA] = self.memory.ctypes.data
        frame[F.SCRATCH] = frame[F.ARENA] + sizes.arena_bytes
        frame[F.SCRATCH_BYTES] = sizes.scratch_bytes
        frame[F.POOL] = shared_pool().address
        frame[F.THREADS] = threads

    def for_threads(self, sizes: Sizes, threads: int) -> Workspace:
        if threads > self.most_threads:
            return Workspace(sizes, threads)
        self.threads = self.frame[F.THREADS] = threads
        return self

    def view(self, ref: Ref) -> np.ndarray:
        """An array over memory that is only valid during this call."""
        if 0 in ref.shape:
            return np.empty(ref.shape, ref.dtype)
        slot, offset = address(ref)
        (low, high), size = ref.extent, ref.dtype.itemsize
        before = (ref.offset - low) * size
        start = int(self.frame[slot]) + offset - before
        strides = [stride * size for stride in ref.strides]
        memory = (ctypes.c_char * ((high - low + 1) * size)).from_address(start)
        return np.ndarray(ref.shape, ref.dtype, memoryview(memory), before, strides)


class FreeList:
    """The idle workspaces of one size. They are freed with the last program that uses that size."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self.idle: list[Workspace] = []


_free_lists: weakref.WeakValueDictionary[Sizes, FreeList] = weakref.WeakValueDictionary()


def free_list_for(program: Program) -> FreeList:
    sizes = Sizes(*map(_rounded_up, Sizes.of(program)))
    return _free_lists.setdefault(sizes, FreeList(sizes))


def _rounded_up(size: int) -> int:
    """`size` rounded up to a power of two. A large size, for which twice the memory may not be
    there, goes in steps of an eighth of one."""
    step = 1 << (max(size, 256) - 1).bit_length()
    step //= 8 if size > _LARGE_BYTES else 1
    return max(-(-size // step), 1) * step
