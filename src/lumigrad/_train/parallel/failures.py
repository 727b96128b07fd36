"""How an exception on one rank is told to the others, and how Ctrl-C is held back."""

from __future__ import annotations

import contextlib
import functools
import signal
import threading
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

from ..._core import errors
from ..._files import FileError

LONGEST_TEXT = 700  # bytes, so that a notice fits the fixed part of a message


class RankError(errors.LumigradError, RuntimeError):
    """Another rank failed, exited or made a different call."""


# The classes that an exception keeps on other ranks, so that one `except` clause serves all.
_KINDS: tuple[type[Exception], ...] = (
    *(errors.TraceError, errors.ShapeError, errors.ArgumentError, errors.ArgumentTypeError),
    *(errors.BoundsError, errors.NonFiniteError, FileError, ValueError, TypeError, IndexError),
    *(KeyError, ZeroDivisionError, FloatingPointError, ArithmeticError, AssertionError),
    *(MemoryError, FileNotFoundError, PermissionError, OSError),
)


class Notice(NamedTuple):
    """Why a rank is not taking part."""

    text: str
    kind: int | None = None  # in _KINDS
    interrupted: bool = False

    @staticmethod
    def of(error: BaseException) -> Notice:
        text = f"raised {type(error).__name__}: {error}".encode(errors="replace")[:LONGEST_TEXT]
        kind = next((_KINDS.index(base) for base in type(error).__mro__ if base in _KINDS), None)
        return Notice(text.decode(errors="ignore"), kind, isinstance(error, KeyboardInterrupt))

    def error(self, what: str, rank: int) -> BaseException:
        if self.interrupted:
            return KeyboardInterrupt(f"{what}: rank {rank} was interrupted.")
        return _error_class(self.kind)(f"{what}: rank {rank} {self.text}")


@functools.cache
def _error_class(kind: int | None) -> type[RankError]:
    return RankError if kind is None else type("RankError", (RankError, _KINDS[kind]), {})


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Put Ctrl-C off until the block ends. A second one gets through, in case a rank is stuck."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    frames: list[FrameType | None] = []

    def hold(number: int, frame: FrameType | None) -> None:
        frames.append(frame)
        if len(frames) > 1:
            raise KeyboardInterrupt

    previous = signal.getsignal(signal.SIGINT)
    if not callable(previous):  # then it raises nothing in Python
        yield
        return
    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
    if frames:
        previous(signal.SIGINT, frames[0])
