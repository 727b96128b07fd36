"""The layout of a flat vector: which names mean which ranges."""

from __future__ import annotations

import itertools
import math
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._core import Shape
from .._core.errors import ArgumentError, LumigradError, ShapeError
from .._core.typing import Tree


class UnknownEntryError(LumigradError, KeyError, ValueError):
    """A name or dotted path is not in the layout."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would quote the message


class EntryNameError(ArgumentError, TypeError):
    """A name is not a string, or is one that no entry can have."""


class Span(NamedTuple):
    """Where one array entry lies. Tied entries have equal spans."""

    start: int
    stop: int
    shape: Shape

    @staticmethod
    def at(start: int, shape: Shape) -> Span:
        return Span(start, start + math.prod(shape), shape)


_MOST_PLACES_A_GROUP = 8
_interned: weakref.WeakValueDictionary[Any, Axes] = weakref.WeakValueDictionary()
_interning = threading.Lock()


class Axes:
    """The layout of a `ComponentArray`: which names mean which ranges of its flat vector.

    Get one as `p.axes`. It is immutable and hashable. Equal layouts are one object, so comparing
    them is free.

    `entries` maps each name to a `Span`, or to the `Axes` of a group. The spans of a group count
    from the start of the whole vector, which is how a tie can cross groups.

    Example:
        >>> lg.ComponentArray(a=[1.0, 2.0], b=3.0).axes
        Axes(a: 0:2 (2,), b: 2:3 ())
    """

    entries: dict[str, Span | Axes]
    is_list: bool

    def __new__(cls, entries: Iterable[tuple[str, Span | Axes]], is_list: bool = False) -> Axes:
        key = (tuple(entries), is_list)
        axes = super().__new__(cls)
        axes.entries, axes.is_list = dict(key[0]), is_list
        with _interning:
            return _interned.setdefault(key, axes)

    def __reduce__(self) -> tuple[Any, ...]:
        return Axes, (tuple(self.entries.items()), self.is_list)

    def __repr__(self) -> str:
        parts = [f"{path}: {span.start}:{span.stop} {span.shape}" for path, span in self.spans()]
        return f"Axes({', '.join(parts)})"

    def spans(self) -> Iterator[tuple[str, Span]]:
        """The dotted path and span of each array entry, in insertion order."""
        for name, entry in self.entries.items():
            if isinstance(entry, Span):
                yield name, entry
            else:
                yield from ((f"{name}.{path}", span) for path, span in entry.spans())

    @cached_property
    def _distinct(self) -> list[Span]:
        return sorted({span for _, span in self.spans() if span.stop > span.start})

    @cached_property
    def size(self) -> int:
        """The number of elements. Tied entries count once."""
        return sum(span.stop - span.start for span in self._distinct)

    @cached_property
    def _numbered(self) -> Axes | None:
        """The groups as a list, if they are named "0", "1", ... as a layer's tuple of children
        is. A number that is left out, for an item that is no layer, gets an empty group."""
        if not self.entries or not all(
            name.isdecimal() and name == str(int(name)) and isinstance(entry, Axes)
            for name, entry in self.entries.items()
        ):
            return None
        count = max(map(int, self.entries)) + 1
        if count > _MOST_PLACES_A_GROUP * len(self.entries):  # names such as years
            return None
        names = map(str, range(count))
        return Axes([(name, self.entries.get(name, Axes(()))) for name in names], is_list=True)

    @cached_property
    def runs(self) -> tuple[tuple[int, int], ...]:
        """The fewest (start, stop) ranges that cover the entries, in ascending order."""
        runs: list[tuple[int, int]] = []
        for start, stop, _ in self._distinct:
            runs.append((runs.pop()[0] if runs and runs[-1][1] == start else start, stop))
        return tuple(runs)

    @cached_property
    def packed(self) -> Axes:
        """The layout over a vector that holds these entries and nothing else."""
        sizes = (span.stop - span.start for span in self._distinct)
        starts = dict(zip(self._distinct, itertools.accumulate(sizes, initial=0), strict=False))
        return self.moved(lambda span: Span.at(starts.get(span, 0), span.shape))

    def moved(self, move: Callable[[Span], Span]) -> Axes:
        """The same names, with `move` applied to each span."""
        entries = [
            (name, move(entry) if isinstance(entry, Span) else entry.moved(move))
            for name, entry in self.entries.items()
        ]
        return Axes(entries, self.is_list)

    def find(self, path: str) -> Span | Axes:
        """The entry at a dotted path. An unknown path raises."""
        entry: Span | Axes = self
        names = path.split(".")
        for depth, name in enumerate(names):
            known = entry.entries if isinstance(entry, Axes) else {}
            if name not in known:
                owner = repr(".".join(names[:depth])) if depth else "the ComponentArray"
                raise UnknownEntryError(
                    f"there is no entry {path!r}: {owner} has {', '.join(known) or 'no entries'}."
                )
            entry = known[name]
        return entry

    def ranges(self, path: str) -> tuple[tuple[int, int], ...]:
        """The (start, stop) ranges of the flat vector that the entry or group `path` covers."""
        entry = self.find(path)
        return ((entry.start, entry.stop),) if isinstance(entry, Span) else entry.runs

    def tied(self, first: str, second: str) -> Axes:
        """The layout, not yet packed, in which `second` and all that is tied to it mean `first`."""
        kept, dropped = self._spans_under(first), self._spans_under(second)
        shapes = [{path: span.shape for path, span in side.items()} for side in (kept, dropped)]
        if shapes[0] != shapes[1]:
            one, other = (side.get("", side) for side in shapes)
            raise ShapeError(
                f"tie: {first!r} and {second!r} need equal shapes, got {one} and {other}."
            )
        axes = self
        for path in kept:
            target, source = axes._spans_under(first)[path], axes._spans_under(second)[path]
            axes = axes._replaced(source, target)
        return axes

    def _replaced(self, old: Span, new: Span) -> Axes:
        return self.moved(lambda span: new if span == old else span)

    def _spans_under(self, path: str) -> dict[str, Span]:
        entry = self.find(path)
        return {"": entry} if isinstance(entry, Span) else dict(entry.spans())

    def labels(self) -> list[str]:
        """A name for each element of the flat vector. A tied range takes its first name."""
        paths = {span: path for path, span in reversed(list(self.spans()))}
        return [
            f"{paths[span]}[{','.join(map(str, index))}]" if index else paths[span]
            for span in self._distinct
            for index in np.ndindex(span.shape)
        ]

    def to_plain(self) -> dict[str, Any]:
        """The layout as dicts, lists, strings and integers, fit for JSON."""
        entries = [
            [name, {"start": entry.start, "shape": list(entry.shape)}]
            if isinstance(entry, Span)
            else [name, entry.to_plain()]
            for name, entry in self.entries.items()
        ]
        return {"entries": entries, "list": self.is_list}

    @staticmethod
    def from_plain(description: Tree) -> Axes:
        """The inverse of `to_plain`. Raises ArgumentError unless it describes a whole layout."""
        try:
            axes = _parse(description)
        except (TypeError, KeyError, ValueError, RecursionError) as error:
            raise ArgumentError(f"not the description of a layout: {error!r}.") from None
        if not isinstance(axes, Axes) or axes is not axes.packed:
            raise ArgumentError("not the description of a layout: entries overlap or leave gaps.")
        return axes


def _parse(description: Any) -> Span | Axes:
    if "entries" in description:
        entries = {checked_name(name): _parse(entry) for name, entry in description["entries"]}
        return Axes(entries.items(), bool(description["list"]))
    start, shape = description["start"], tuple(description["shape"])
    if not all(type(number) is int and number >= 0 for number in (start, *shape)):
        raise ValueError(f"bad start {start} or shape {shape}")
    return Span.at(start, shape)


def checked_name(name: Any) -> str:
    if not isinstance(name, str) or not name or "." in name:
        raise EntryNameError(
            f"ComponentArray: a name is a non-empty string with no dot, got {name!r}. "
            "Nest mappings to make a dotted path."
        )
    return str(name)
