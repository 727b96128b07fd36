"""Noticing that layers advanced their state and that their caller dropped the result."""

from __future__ import annotations

import threading
from typing import Self

from .._core import trees
from .._numpy_api import is_numeric


class _Innermost(threading.local):
    changes: StateChanges | None = None


_innermost = _Innermost()


class StateChanges:
    """A context that collects which arrays of `state` the layers called inside it replace."""

    def __init__(self, state: object) -> None:
        self._given = trees.leaves(state)
        self._replaced: set[int] = set()  # by identity
        self._advanced = False

    def __enter__(self) -> Self:
        self._outer, _innermost.changes = _innermost.changes, self
        return self

    def __exit__(self, *exception: object) -> None:
        _innermost.changes = self._outer

    def note(self, before: object, after: object, has_children: bool) -> None:
        """Record that a layer was given the state `before`, and returned `after`."""
        kept = set(map(id, trees.leaves(after)))
        replaced = {id(leaf) for leaf in trees.leaves(before) if is_numeric(leaf)} - kept
        self._replaced |= replaced.intersection(map(id, self._given))
        # Only a childless layer proves a real change: one that runs its children in a `scan`
        # returns new arrays even if their values are the same.
        self._advanced |= bool(replaced) and not has_children

    def are_dropped_from(self, state: object) -> bool:
        """Whether `state` still holds everything that the layers replaced."""
        stale = self._replaced
        return self._advanced and bool(stale) and stale <= set(map(id, trees.leaves(state)))


def active_state_changes() -> StateChanges | None:
    """The innermost `StateChanges` that this thread has entered, for layers to report to."""
    return _innermost.changes
