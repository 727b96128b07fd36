"""Where recordings are kept, and how the one that fits a call is found."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

from .recorder import GuardFailure
from .recording import Key, Recording

Accepts = Callable[[Recording], bool]


class Cache:
    """Recordings by key. Beyond its capacity, the least recently used goes, with its code."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._order: OrderedDict[Recording, None] = OrderedDict()
        self._by_key: dict[Key, tuple[Recording, ...]] = {}
        self._lock = threading.Lock()

    def __contains__(self, recording: Recording) -> bool:
        return recording in self._order

    def get(self, key: Key) -> tuple[Recording, ...]:
        return self._by_key.get(key, ())

    def touch(self, recording: Recording) -> None:
        with self._lock:
            self._remove(recording)
            self._order[recording] = None
            self._by_key[recording.key] = (recording, *self.get(recording.key))
            if len(self._order) > self._capacity:
                self._remove(next(iter(self._order)))

    def _remove(self, recording: Recording) -> None:
        self._order.pop(recording, None)
        others = tuple([other for other in self.get(recording.key) if other is not recording])
        if others:
            self._by_key[recording.key] = others
        else:
            self._by_key.pop(recording.key, None)

    def all(self) -> list[Recording]:
        with self._lock:
            return list(self._order)


class Search:
    """A walk down the tree of recordings: each failed guard says which branch to try next."""

    def __init__(self, inputs: Sequence[Any], accepts: Accepts | None) -> None:
        self._inputs, self._accepts = inputs, accepts
        self._path: list[bytes] = []
        self._tried: set[Recording] = set()
        self.last_guard: str | None = None

    def among(self, recordings: Sequence[Recording]) -> tuple[list[Any], Recording] | None:
        for recording in recordings:
            if recording in self._tried or recording.path[: len(self._path)] != self._path:
                continue
            self._tried.add(recording)
            if self._accepts is None or self._accepts(recording):
                try:
                    return recording.run(self._inputs), recording
                except GuardFailure as failure:
                    self._path = [*recording.path[: failure.position], failure.actual.tobytes()]
                    self.last_guard = recording.guards[failure.position].use
        return None
