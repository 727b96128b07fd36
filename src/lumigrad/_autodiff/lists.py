"""Cutting and merging the flat lists that rules work on."""

from collections.abc import Iterable, Sequence
from typing import Any


def cut(items: Sequence[Any], *counts: int) -> list[list[Any]]:
    """Runs of these lengths, and then the rest."""
    runs, start = [], 0
    for count in counts:
        runs.append(list(items[start : start + count]))
        start += count
    return [*runs, list(items[start:])]


def pick(items: Iterable[Any], flags: Iterable[bool]) -> list[Any]:
    return [item for item, flag in zip(items, flags, strict=True) if flag]


def place(items: Iterable[Any], flags: Iterable[bool], others: Iterable[Any] = ()) -> list[Any]:
    """The inverse of `pick`. Unflagged places take `others` in turn, or else None."""
    rest, gaps = iter(items), iter(others)
    return [next(rest) if flag else next(gaps, None) for flag in flags]


def present(items: Iterable[Any]) -> list[bool]:
    return [item is not None for item in items]


def either(first: Iterable[bool], second: Iterable[bool]) -> list[bool]:
    return [a or b for a, b in zip(first, second, strict=True)]


def negated(flags: Iterable[bool]) -> list[bool]:
    return [not flag for flag in flags]
