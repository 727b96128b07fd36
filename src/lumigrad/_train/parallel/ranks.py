"""Communication among ranks, in such a way that none is left waiting for one that has failed.

Every collective call starts with an `allgather` of one fixed-size slot from each rank. A rank that
raises or exits sends a Notice in its slot, so the others get that in whichever call they make next.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import math
import os
import pickle
import socket
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..._core.errors import ArgumentTypeError
from ..._core.typing import ResultT, Tree
from ..._executors.threads import allowed_cpus, share_cpus
from ..engine import OneProcess
from .failures import Notice, RankError, uninterrupted

SLOT = 1024  # bytes of each rank's message that travel at once; a longer one takes a second round
_LENGTH = 8  # bytes
SPIN_SECONDS = 0.02  # after which a waiting rank sleeps between looks
NOTICE_SECONDS = 0.5  # that a failing rank stays to pass on other ranks' messages
_EXITED = Notice("has exited. Every rank must make the same calls on a TrainState.")

MPIObject = Any  # a communicator, a request or the module itself; mpi4py is optional

_joined: list[Ranks] = []
_give_way = getattr(os, "sched_yield", lambda: time.sleep(0))


def _mpi() -> MPIObject:
    return sys.modules.get("mpi4py.MPI")  # whoever has a communicator has imported it


def join(comm: MPIObject) -> OneProcess:
    """The ranks of `comm`, which may be None. The first call for each is collective."""
    if comm is None:
        return OneProcess()
    if _mpi() is None or not isinstance(comm, _mpi().Intracomm) or not comm:
        raise ArgumentTypeError(
            f"TrainState: comm must be an mpi4py communicator such as MPI.COMM_WORLD, got "
            f"{comm!r}. Install mpi4py with: pip install mpi4py."
        )
    ranks = comm.Get_attr(_attribute())
    if ranks is None:
        # A copy keeps our messages apart from the user's.
        ranks = Ranks(comm.Dup())
        comm.Set_attr(_attribute(), ranks)
        _joined.append(ranks)
        ranks.share_machine()
    return ranks


@functools.cache
def _attribute() -> int:
    """The key under which a communicator keeps its Ranks."""
    atexit.register(_leave, os.getpid())
    return _mpi().Comm.Create_keyval()


def _leave(process: int) -> None:
    """At exit, answer every `allgather` with a notice until all ranks are leaving."""
    if os.getpid() != process or _mpi().Is_finalized():
        return
    leaving = {ranks: ranks.post(_EXITED) for ranks in _joined}
    while leaving:
        for ranks, (request, slots, _) in list(leaving.items()):
            if request.Test():
                del leaving[ranks]
                if any(notice != _EXITED for notice in map(_notice_in, ranks.split(slots))):
                    leaving[ranks] = ranks.post(_EXITED)
        time.sleep(0.001)
    for ranks in _joined:
        ranks.drain()


def _wait(test: Callable[[], ResultT], seconds: float = math.inf) -> ResultT:
    """MPI's own waiting spins, which starves the awaited rank when there are too few cores."""
    start = time.monotonic()
    while not (found := test()) and (waited := time.monotonic() - start) < seconds:
        if waited < SPIN_SECONDS:
            _give_way()
        else:
            time.sleep(min(waited / 100, 0.01))
    return found


def _length(slot: memoryview) -> int:
    return int.from_bytes(slot[:_LENGTH], "little")


def _notice_in(slot: memoryview) -> Notice | None:
    """A length of zero marks a notice."""
    return None if _length(slot) else Notice(*pickle.loads(slot[_LENGTH:]))


class Ranks(OneProcess):
    """One communicator, shared by all TrainStates that were given it."""

    def __init__(self, comm: MPIObject) -> None:
        self._comm = comm
        self.rank = comm.Get_rank()
        self.size: int = comm.Get_size()
        self.train_states = 0  # how many have been made, which numbers them in messages
        self._rounds = 0  # how many allgathers this rank has started
        self._shared_error: BaseException | None = None  # one that needs no notice
        self._unfinished: list[tuple[MPIObject, ...]] = []  # requests, and the memory they use

    def share_machine(self) -> None:
        """Divide the CPUs among the ranks that may run on the same ones."""
        host, cpus = socket.gethostname(), allowed_cpus()
        places = self.allgather("TrainState", (host, cpus))
        share_cpus(sum(other == host and not cpus.isdisjoint(theirs) for other, theirs in places))

    def post(self, message: bytes | Notice) -> tuple[MPIObject, bytearray, bytes]:
        """Start an allgather. Gives its request, the slots that it fills, and the slot sent."""
        length = 0 if isinstance(message, Notice) else len(message)
        data = pickle.dumps(tuple(message)) if isinstance(message, Notice) else message
        slot = (length.to_bytes(_LENGTH, "little") + data[: SLOT - _LENGTH]).ljust(SLOT)
        slots = bytearray(SLOT * self.size)
        self._rounds += 1
        self._unfinished = [posted for posted in self._unfinished if not posted[0].Test()]
        self._unfinished.append((self._comm.Iallgather(slot, slots), slots, slot))
        return self._unfinished[-1]

    def split(self, slots: bytearray) -> list[memoryview]:
        view = memoryview(slots)
        return [view[start : start + SLOT] for start in range(0, len(slots), SLOT)]

    def allgather(self, what: str, item: Tree = None) -> list[Tree]:
        """Every rank's `item`. Raises on all if one has failed or is doing other than `what`."""
        with uninterrupted():
            return self.allgather_uninterrupted(what, item)

    def allgather_uninterrupted(self, what: str, item: Tree = None) -> list[Tree]:
        """`allgather`, for a caller that is already `uninterrupted`."""
        message = pickle.dumps((what, item), pickle.HIGHEST_PROTOCOL)
        request, received, _ = self.post(message)
        _wait(request.Test)
        slots = self.split(received)
        lengths = list(map(_length, slots))
        for rank, slot in enumerate(slots):
            if not lengths[rank] and (notice := _notice_in(slot)):
                raise self.raised_by_all(notice.error(what, rank))
        parts = [slot[_LENGTH:] for slot in slots]
        if max(lengths) > SLOT - _LENGTH:
            whole = memoryview(bytearray(sum(lengths)))
            self._complete(self._comm.Iallgatherv(message, (whole, lengths)))
            parts = [whole[sum(lengths[:rank]) :] for rank in range(self.size)]
        calls, items = zip(*map(pickle.loads, parts), strict=True)
        for rank, call in enumerate(calls):
            if call != calls[0]:
                raise self.raised_by_all(
                    RankError(
                        f"rank 0 is in {calls[0]}, but rank {rank} is in {call}. Every rank must "
                        "make the same calls, and in fit have the same data and options."
                    )
                )
        return list(items)

    def _complete(self, request: MPIObject) -> None:
        self._unfinished.append((request,))
        _wait(request.Test)

    def allreduce(self, array: np.ndarray) -> None:
        """Replace `array` by its sum over the ranks. This must follow an allgather."""
        self._complete(self._comm.Iallreduce(_mpi().IN_PLACE, array))

    def broadcast(self, array: np.ndarray) -> None:
        """Overwrite `array` with rank 0's. This must follow an allgather."""
        self._complete(self._comm.Ibcast(array.reshape(-1).view(np.uint8)))

    def raised_by_all(self, error: BaseException) -> BaseException:
        """Mark an error that every rank is raising, so that it needs no notice."""
        self._shared_error = error
        return error

    @contextlib.contextmanager
    def sharing_errors(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if error is not self._shared_error:
                request = self.post(Notice.of(self.raised_by_all(error)))[0]
                _wait(request.Test, NOTICE_SECONDS)
            raise
        self._shared_error = None

    def on_root(self, what: str, action: Callable[[], None]) -> None:
        """Run `action` on rank 0, while the others wait for its outcome. Rank 0 waits for nobody,
        so it may also be the only one to call this."""
        if self.rank:
            rounds = -1
            while rounds < self._rounds:  # older ones are from calls by rank 0 alone
                rounds, notice = _wait(lambda: self._comm.improbe(0)).recv()
            if notice is not None:
                raise self.raised_by_all(Notice(*notice).error(what, 0))
            return
        outcome = None
        try:
            action()
        except BaseException as error:
            outcome = tuple(Notice.of(error))
            raise
        finally:
            for rank in range(1, self.size):
                self._unfinished.append((self._comm.isend((self._rounds, outcome), rank),))

    def drain(self) -> None:
        """Receive what nobody asked for, since MPI may not end with messages on their way."""
        while message := self._comm.improbe(0):
            message.recv()
