"""Choosing some entries of a flat vector, or of a matrix over it, by their paths."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np

from .._core import Value
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .axes import Axes, Span
from .packing import as_numeric_array

Paths = str | Sequence[str]


def is_path_list(key: object) -> bool:
    return type(key) is list and bool(key) and all(isinstance(path, str) for path in key)


def selected(axes: Axes, paths: Sequence[str]) -> tuple[Axes, list[slice]]:
    """The layout of the entries at `paths`, in that order, and where `axes` has its elements.
    Tied entries stay tied."""
    entries = [(path, axes.find(path)) for path in paths]
    places: dict[Span, Span] = {}
    size = 0
    for _, entry in entries:
        spans = [entry] if isinstance(entry, Span) else sorted(span for _, span in entry.spans())
        for span in spans:
            if span not in places:
                places[span] = Span.at(size, span.shape)
                size = places[span].stop
    layout = _nested(entries).moved(places.__getitem__).packed
    return layout, [slice(span.start, span.stop) for span in places]


def _nested(entries: Sequence[tuple[str, Span | Axes]]) -> Axes:
    """The layout with these entries at these dotted paths."""
    groups: dict[str, list[tuple[str, Span | Axes]]] = {}
    for path, entry in entries:
        name, _, rest = path.partition(".")
        groups.setdefault(name, []).append((rest, entry))
    for name, members in groups.items():
        if len(members) > 1 and not all(rest for rest, _ in members):
            raise ArgumentError(f"the paths name {name!r}, or a part of it, twice.")
    return Axes(
        (name, _nested(members) if members[0][0] else members[0][1])
        for name, members in groups.items()
    )


def taken(array: Value, ranges: Sequence[slice]) -> Value:
    """A copy of these ranges of the last axis."""
    return np.concatenate([array[..., part] for part in ranges or [slice(0)]], axis=-1)


def block(axes: Axes, matrix: Value, rows: Paths, columns: Paths | None = None) -> Value:
    """A copy of the part of `matrix` with the rows and columns of these entries, each given as a
    path or a list of paths. `columns` defaults to `rows`."""
    matrix = as_numeric_array(matrix, "block: the matrix")
    if matrix.shape[-2:] != (axes.size, axes.size):
        raise ShapeError(
            f"block: expected a matrix over the flat vector, of shape {(axes.size, axes.size)}, "
            f"got {matrix.shape}."
        )
    for paths in (rows if columns is None else columns, rows):
        listed = list(paths) if isinstance(paths, list | tuple) else [cast(str, paths)]
        if not is_path_list(listed):
            raise ArgumentTypeError(f"block: expected a path or a list of paths, got {paths!r}.")
        matrix = np.swapaxes(taken(matrix, selected(axes, listed)[1]), -1, -2)
    return matrix
