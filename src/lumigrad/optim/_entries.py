"""The named arrays of a tree of parameters, and the patterns that pick them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from .._components import Axes
from .._components.axes import Span
from .._core import Shape, trees
from .._core.errors import ArgumentError, ShapeError
from .._core.typing import Array, Tree

_MOST_NAMES_SHOWN = 8


class ByEntry(dict[str, Tree]):
    """Maps an entry's name to something that belongs to that entry alone. The class marks such
    a dict in an optimiser's state, so that training can leave a frozen entry's part unchanged."""


class Entry(NamedTuple):
    """A leaf of a tree, or a range of a ComponentArray's flat vector."""

    paths: tuple[str, ...]  # several if the array is shared (tied)
    position: int  # of its leaf among the tree's leaves
    span: Span

    @property
    def name(self) -> str:
        return self.paths[0]

    def matches(self, pattern: str) -> bool:
        """Whether the pattern fits one of its paths, or that of a group which holds it."""
        return any(
            start == pattern or fnmatchcase(start, pattern)
            for path in self.paths
            for start in itertools.accumulate(path.split("."), "{}.{}".format)
        )


def list_names(entries: Sequence[Entry]) -> str:
    names = [repr(entry.name) for entry in entries]
    more = len(names) - _MOST_NAMES_SHOWN
    return ", ".join(names[:_MOST_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def layouts_of(structure: trees.Structure, axes: Axes | None = None) -> Iterator[Axes | None]:
    """For each leaf, the layout of the ComponentArray whose flat vector it is, or else None."""
    if structure.kind is None:
        yield axes
    for child in structure.children:
        yield from layouts_of(child, structure.extra if isinstance(structure.extra, Axes) else None)


class Entries:
    """Splits trees of one structure and leaf shapes into their named arrays, and joins them."""

    def __init__(self, structure: trees.Structure, shapes: Sequence[Shape]) -> None:
        self._structure, self._shapes = structure, list(shapes)
        self._layouts = list(layouts_of(structure))
        self._by_leaf: list[list[Entry]] = []
        for position, (path, axes) in enumerate(zip(structure.paths(), self._layouts, strict=True)):
            paths: dict[Span, list[str]] = {}
            for name, span in axes.spans() if axes else [("", Span.at(0, shapes[position]))]:
                paths.setdefault(span, []).append(".".join(filter(None, (path, name))))
            self._by_leaf.append([Entry((*paths[span],), position, span) for span in sorted(paths)])
        self.all = [entry for entries in self._by_leaf for entry in entries]

    @staticmethod
    def of(params: Tree) -> Entries:
        leaves, structure = trees.flatten(params)
        entries = Entries(structure, list(map(np.shape, leaves)))
        names = [entry.name for entry in entries.all]
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise ArgumentError(f"two of the parameters have the path {twice!r}. Rename one.")
        return entries

    def matching(self, pattern: str, what: str) -> list[Entry]:
        """The entries that the pattern picks, of which there must be some."""
        found = [entry for entry in self.all if entry.matches(pattern)]
        if not found:
            raise ArgumentError(
                f"{what}: the pattern {pattern!r} matches none of the parameters, which are "
                f"{list_names(self.all) or 'empty'}."
            )
        return found

    def split(self, tree: Tree, what: str) -> ByEntry:
        """The tree's arrays by name, in their own shapes."""
        leaves = trees.flatten_like(self._structure, tree, what)
        for leaf, shape in zip(leaves, self._shapes, strict=True):
            if np.shape(leaf) != shape:
                raise ShapeError(f"{what}: expected the shape {shape}, got {np.shape(leaf)}.")

        def array(entry: Entry) -> Array:
            leaf, (start, stop, _) = leaves[entry.position], entry.span
            if self._layouts[entry.position] is None:
                return leaf
            return np.reshape(leaf[..., start:stop], self._shape_of(entry))

        return ByEntry({entry.name: array(entry) for entry in self.all})

    def join(self, arrays: Mapping[str, Array]) -> Tree:
        """The inverse of `split`."""

        def leaf(entries: list[Entry], axes: Axes | None, shape: Shape) -> Array:
            if axes is None:
                return arrays[entries[0].name]
            pieces = [
                np.reshape(arrays[entry.name], (*shape[:-1], math.prod(entry.span.shape)))
                for entry in entries
            ]
            return np.concatenate(pieces, axis=-1) if pieces else np.zeros(shape, np.float32)

        return self._structure.unflatten(map(leaf, self._by_leaf, self._layouts, self._shapes))

    def as_dict(self, entries: Sequence[Entry]) -> Entries:
        """The `Entries` of a `ByEntry` dict that holds only these entries' arrays."""
        structure = trees.flatten(ByEntry({entry.name: 0 for entry in entries}))[1]
        return Entries(structure, list(map(self._shape_of, entries)))

    def _shape_of(self, entry: Entry) -> Shape:
        """The entry's shape, after any leading axes that a stacked ComponentArray has."""
        shape = self._shapes[entry.position]
        return shape if self._layouts[entry.position] is None else (*shape[:-1], *entry.span.shape)

    def as_subtree(self, names: Collection[str]) -> Entries:
        """The `Entries` of this tree with only the named entries left: other leaves become None,
        and ComponentArrays get shorter.
        """
        rows = zip(self._by_leaf, self._shapes, strict=True)
        shapes: list[Shape] = []

        def narrowed(node: trees.Structure) -> trees.Structure:
            if node.kind is not None and not isinstance(node.extra, Axes):
                return node._replace(children=tuple(map(narrowed, node.children)))
            entries, shape = next(rows)
            spans = {entry.span for entry in entries if entry.name in names}
            if not spans:
                return trees.flatten(None)[1]
            if node.kind is not None:
                node = node._replace(extra=_restricted(node.extra, spans).packed)
                shape = (*shape[:-1], node.extra.size)
            shapes.append(shape)
            return node

        return Entries(narrowed(self._structure), shapes)


def _restricted(axes: Axes, spans: Collection[Span]) -> Axes:
    """The layout with only the entries at `spans`. They keep their offsets, so it has gaps."""
    inner = {
        n: e if isinstance(e, Span) else _restricted(e, spans) for n, e in axes.entries.items()
    }
    kept = [(n, e) for n, e in inner.items() if (e in spans if isinstance(e, Span) else e.entries)]
    return Axes(kept, axes.is_list and len(kept) == len(inner))
