"""Where recordings are kept, and how the one that fits a call is found."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._core import Value
from .recorder import Guard, GuardFailure
from .recording import Key, Recording
from .watch import Watch

MOST_KEYS = 512  # for each function
MOST_PATHS = 256  # for each key
# The bytes of large captured arrays that a function's older keys may keep alive.
MOST_IDLE_BYTES = 1 << 29


class Found(NamedTuple):
    recording: Recording
    outputs: list[Value]


class NotFound(NamedTuple):
    """Where a search ended: the hash of the guards' values on this call's path, and the guard that
    failed last."""

    prefix: int = 0
    guard: Guard | None = None


class Branches:
    """The recordings of one key, which differ in the values of their guards.

    They are indexed by *prefix*: the hash of the values of their first n guards, for every n.
    """

    __slots__ = ("_by_prefix", "latest", "refused")

    def __init__(self) -> None:
        self.latest: Recording | None = None
        self.refused: set[int] = set()  # prefixes after which the function cannot be recorded
        self._by_prefix: dict[int, tuple[Recording, ...]] = {}

    @property
    def recordings(self) -> tuple[Recording, ...]:
        return self._by_prefix.get(0, ())

    def add(self, recording: Recording) -> None:
        # A guard on a float may never have the same outcome twice, so old paths have to go.
        if len(self.recordings) >= MOST_PATHS:
            self._by_prefix = {}
        for prefix in recording.prefixes:
            self._by_prefix[prefix] = (recording, *self._by_prefix.get(prefix, ()))
        self.latest = recording

    def search(
        self, nodes: Sequence[object], inputs: Sequence[Value], watch: Watch
    ) -> Found | NotFound:
        """Run recordings until one passes. Each failed guard says which to try next."""
        tried: list[Recording] = []
        reached = NotFound()
        candidates = (self.latest, *self.recordings) if self.latest else ()
        while recording := next(
            (r for r in candidates if r not in tried and r.accepts(nodes, watch)), None
        ):
            try:
                outputs = recording.run(inputs)
            except GuardFailure as failure:
                tried.append(recording)
                prefix = hash((recording.prefixes[failure.position], failure.actual.tobytes()))
                reached = NotFound(prefix, recording.guards[failure.position])
                candidates = self._by_prefix.get(prefix, ())
            else:
                self.latest = recording
                return Found(recording, outputs)
        return reached


class Store:
    """Branches by key. Beyond its capacity the least recently used go, with their code."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._branches: OrderedDict[Key, Branches] = OrderedDict()
        self._large: dict[Key, dict[int, int]] = {}  # the bytes of captured arrays, by id
        self._lock = threading.Lock()

    def get(self, key: Key) -> Branches:
        """The branches for `key`, or empty ones, which are not stored until `put`."""
        return self._branches.get(key) or Branches()

    def put(self, key: Key, branches: Branches, large: Sequence[np.ndarray] = ()) -> bool:
        """Store `branches`, and say whether that evicted any others. `large` lists the captured
        arrays that the key keeps alive."""
        with self._lock:
            self._branches[key] = branches
            self._branches.move_to_end(key)
            count = len(self._branches)
            if count > self._capacity:
                self._large.pop(self._branches.popitem(last=False)[0], None)
            if large:
                self._release_arrays(key, {id(array): array.nbytes for array in large})
            return len(self._branches) < count

    def _release_arrays(self, key: Key, in_use: dict[int, int]) -> None:
        """Evict the keys whose large arrays exceed MOST_IDLE_BYTES. A program that loads one shard
        of its data after another must not keep them all."""
        self._large.pop(key, None)
        kept, spare = dict(in_use), MOST_IDLE_BYTES
        for other, sizes in reversed(list(self._large.items())):
            extra = sum([size for number, size in sizes.items() if number not in kept])
            if extra > spare:
                del self._large[other], self._branches[other]
            else:
                kept, spare = kept | sizes, spare - extra
        self._large[key] = in_use


# Recent recordings of all functions. An equal function that is made later, such as the next lambda
# of a loop, finds them here.
shared = Store(32)
