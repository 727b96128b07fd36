"""Cutting and merging the flat lists that rules work on."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from .._core import Value

Item = TypeVar("Item")


def cut(items: Sequence[Item], *counts: int) -> list[list[Item]]:
    """Runs of these lengths, and then the rest."""
    runs, start = [], 0
    for count in counts:
        runs.append(list(items[start : start + count]))
        start += count
    return [*runs, list(items[start:])]


def pick(items: Iterable[object], flags: Iterable[bool]) -> list[Value]:
    """The items whose flag is true."""
    return [item for item, flag in zip(items, flags, strict=True) if flag]


def place(
    items: Iterable[Value], flags: Iterable[bool], others: Iterable[Value] = ()
) -> list[Value]:
    """The inverse of `pick`. Unflagged places take `others` in turn, or else None."""
    rest, gaps = iter(items), iter(others)
    return [next(rest) if flag else next(gaps, None) for flag in flags]


def present(items: Iterable[object]) -> list[bool]:
    """Which items are not None."""
    return [item is not None for item in items]


def either(first: Iterable[bool], second: Iterable[bool]) -> list[bool]:
    """The flags that are true in one list or the other."""
    return [a or b for a, b in zip(first, second, strict=True)]


def negated(flags: Iterable[bool]) -> list[bool]:
    return [not flag for flag in flags]
