"""Noticing that layers advanced their state and that their caller dropped the result."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Self, TypeVar, cast

from .._core import trees
from .._numpy_api import is_numeric

Function = TypeVar("Function", bound=Callable[..., object])


class _Listening(threading.local):
    to: StateChanges | None = None


_listening = _Listening()


class StateChanges:
    """A context in which layers are called on parts of `state`."""

    def __init__(self, state: object) -> None:
        self._given = trees.leaves(state)
        self._replaced: set[int] = set()  # by identity
        self._advanced = False

    def __enter__(self) -> Self:
        self._outer, _listening.to = _listening.to, self
        return self

    def __exit__(self, *exception: object) -> None:
        _listening.to = self._outer

    def note(self, before: object, after: object, has_children: bool) -> None:
        kept = set(map(id, trees.leaves(after)))
        replaced = {id(leaf) for leaf in trees.leaves(before) if is_numeric(leaf)} - kept
        self._replaced |= replaced.intersection(map(id, self._given))
        # A layer that loops over its children gives back new arrays even if they have not changed.
        self._advanced |= bool(replaced) and not has_children

    def are_dropped_from(self, state: object) -> bool:
        """Whether `state` still holds everything that the layers replaced."""
        stale = self._replaced
        return self._advanced and bool(stale) and stale <= set(map(id, trees.leaves(state)))


def reports_state(call: Function, children_of: Callable[..., object]) -> Function:
    """A layer's `__call__`, which tells the present `StateChanges` of a new state."""

    @functools.wraps(call)
    def wrapper(*args: object, **options: object) -> object:
        result = call(*args, **options)
        if _listening.to is not None and type(result) is tuple and len(result) == 2:
            before = args[3] if len(args) > 3 else options.get("state")
            if result[1] is not before:
                _listening.to.note(before, result[1], bool(children_of(args[0])))
        return result

    return cast(Function, wrapper)
