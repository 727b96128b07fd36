"""Which elements of the parameters a set of dotted paths covers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .. import _primitives as P
from .._autodiff.boundary import Layout
from .._components import Axes
from .._components.axes import UnknownEntryError
from .._core import Value, trees, zeros
from .._core.errors import ArgumentError, ArgumentTypeError

# For each of the parameters' values, the frozen (start, stop) ranges of its flat elements.
Ranges = tuple[tuple[tuple[int, int], ...], ...]


def checked_paths(paths: Any) -> tuple[str, ...]:
    if paths is None:
        return ()
    listed = (
        tuple(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else (paths,)
    )
    if not all(isinstance(path, str) for path in listed):
        raise ArgumentTypeError(
            f"frozen: expected dotted paths such as ['layer_0.weight'], got {paths!r}."
        )
    return listed


def frozen_ranges(layout: Layout, paths: tuple[str, ...]) -> Ranges:
    found: list[set[tuple[int, int]]] = [set() for _ in layout.types]
    for path in paths:
        for position, ranges in _covered(layout.structure, path.split("."), 0, 0):
            whole = ((0, layout.types[position].size),)
            found[position].update(whole if ranges is None else ranges)
    return tuple(tuple(sorted(ranges)) for ranges in found)


def _covered(
    structure: trees.Structure, names: list[str], depth: int, first: int
) -> Iterator[tuple[int, Any]]:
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


def zeroed(ranges: tuple[tuple[int, int], ...], value: Value) -> Value:
    """`value` with zeros in `ranges`. It reads only the rest, so compiled code computes no more."""
    size = math.prod(value.shape)
    gaps, end = [], 0
    for start, stop in (*ranges, (size, size)):
        if start > end:
            gaps.append((range(end, start),))
        end = max(end, stop)
    if not gaps:
        return zeros(value)
    flat = P.reshape(value, (size,))
    pieces = [P.take_region(flat, gap) for gap in gaps]
    return P.reshape(P.assemble(flat.shape, gaps, pieces), value.shape)


def mask_of(ranges: tuple[tuple[int, int], ...], like: Any) -> np.ndarray:
    mask = np.zeros(like.shape, bool)
    for start, stop in ranges:
        mask.reshape(-1)[start:stop] = True
    return mask
