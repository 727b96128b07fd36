"""Which elements of the parameters a set of dotted paths and patterns covers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from .._autodiff.boundary import Layout
from .._components import Axes
from .._components.axes import UnknownEntryError
from .._core import trees
from .._core.errors import ArgumentError, ArgumentTypeError
from ..optim._entries import Entries

# For each of the parameters' values, the frozen (start, stop) ranges of its flat elements.
Ranges = tuple[tuple[tuple[int, int], ...], ...]


def checked_paths(paths: object) -> tuple[str, ...]:
    if paths is None:
        return ()
    listed = (
        tuple(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else (paths,)
    )
    if not all(isinstance(path, str) for path in listed):
        raise ArgumentTypeError(
            f"frozen: expected dotted paths such as ['layer_0', '*.bias'], got {paths!r}."
        )
    return listed


def entries_of(layout: Layout) -> Entries:
    return Entries(layout.structure, [like.shape for like in layout.types])


def frozen_ranges(layout: Layout, paths: tuple[str, ...]) -> Ranges:
    found: list[set[tuple[int, int]]] = [set() for _ in layout.types]
    for path in paths:
        if not set(path).isdisjoint("*?["):
            for entry in entries_of(layout).matching(path, "frozen"):
                found[entry.position].add(entry.span[:2])
            continue
        for position, ranges in _covered(layout.structure, path.split("."), 0, 0):
            whole = ((0, layout.types[position].size),)
            found[position].update(whole if ranges is None else ranges)
    return tuple(tuple(sorted(ranges)) for ranges in found)


def _covered(
    structure: trees.Structure, names: list[str], depth: int, first: int
) -> Iterator[tuple[int, Iterable[tuple[int, int]] | None]]:
    """The position of each value under the path, and its ranges, or None for all of it."""
    if depth == len(names):
        yield from ((first + offset, None) for offset in range(len(structure.paths())))
        return
    if isinstance(structure.extra, Axes):
        try:
            ranges = structure.extra.ranges(".".join(names[depth:]))
        except UnknownEntryError as error:
            raise UnknownEntryError(f"frozen: {error}") from None
        yield first, ranges
        return
    for name, child in structure.named_children():
        parts = str(name).split(".")
        if names[depth : depth + len(parts)] == parts:
            yield from _covered(child, names, depth + len(parts), first)
            return
        first += len(child.paths())
    known = ", ".join(str(name) for name, _ in structure.named_children()) or "no entries"
    owner = repr(".".join(names[:depth])) if depth else "the top level"
    raise ArgumentError(f"frozen: the parameters have no {'.'.join(names)!r}: {owner} has {known}.")
