"""Small writes to a buffer that have not been applied yet.

Applying each write would copy the buffer, forward and backward, and make a Python loop over
elements, rows or columns quadratic. Here a write or a read costs only its own size.
"""

from __future__ import annotations

import math

import numpy as np

from .. import _primitives as P
from .._core import INT64, Value
from .._primitives.regions import as_slices

# Up to this many writes are applied one after another.
_FEW = 8


class PendingWrites:
    """A base value, and the writes to its regions in their order."""

    def __init__(self, base: Value) -> None:
        self.size = 0  # the elements that are held
        self._base = base
        self._writes: list[tuple[P.Region, Value]] = []
        # For each element the number of its last write, counted from one.
        self._last_writers = np.zeros(base.shape, np.int32)

    def write(self, region: P.Region, value: Value) -> None:
        self._writes.append((region, value))
        self._last_writers[as_slices(region)] = len(self._writes)
        self.size += math.prod(value.shape)

    def read(self, region: P.Region) -> Value:
        writers = self._last_writers[as_slices(region)]
        numbers = [writers.item()] if writers.size == 1 else np.unique(writers).tolist()
        overlaps = [self._overlap(region, number) for number in numbers if number]
        if len(overlaps) == len(numbers) == 1:
            return overlaps[0][1]
        written = np.count_nonzero(writers)
        disjoint = written == sum(math.prod(piece.shape) for _, piece in overlaps)
        if overlaps and disjoint and written == writers.size:
            return P.assemble(writers.shape, *zip(*overlaps, strict=True))
        result = P.take_region(self._base, region)
        if len(overlaps) <= _FEW:
            for place, piece in overlaps:
                result = P.update_region(result, piece, place)
            return result
        if disjoint:
            pieces = P.assemble(writers.shape, *zip(*overlaps, strict=True))
            return P.select(writers > 0, pieces, result)
        return _last_writes(result, overlaps)

    def _overlap(self, region: P.Region, number: int) -> tuple[P.Region, Value]:
        """Where in `region` a write falls, and that part of it."""
        written, value = self._writes[number - 1]
        if written == region:
            return P.whole(value.shape), value
        places, parts = zip(*map(_intersection, region, written), strict=True)
        return places, P.take_region(value, parts)


def _intersection(first: range, second: range) -> tuple[range, range]:
    """The positions in each range of the numbers in both, of which there are some."""
    if first.step == second.step == 1:
        start, stop = max(first.start, second.start), min(first.stop, second.stop)
        return (
            range(start - first.start, stop - first.start),
            range(start - second.start, stop - second.start),
        )
    shorter, longer = sorted((first, second), key=len)
    shared = sorted((number for number in shorter if number in longer), key=first.index)

    def positions(within: range) -> range:
        start = within.index(shared[0])
        step = within.index(shared[1]) - start if len(shared) > 1 else 1
        return range(start, start + step * len(shared), step)

    return positions(first), positions(second)


def _last_writes(base: Value, overlaps: list[tuple[P.Region, Value]]) -> Value:
    """`base` after many writes that overlap each other, as one gather."""
    end = math.prod(base.shape)
    sources = np.arange(end, dtype=INT64).reshape(base.shape)
    pool = [P.reshape(base, (end,))]
    for place, piece in overlaps:
        size = math.prod(piece.shape)
        sources[as_slices(place)] = np.arange(end, end + size).reshape(piece.shape)
        pool.append(P.reshape(piece, (size,)))
        end += size
    return P.gather(P.concatenate(pool, 0), [sources])
