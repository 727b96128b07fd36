"""Reads and writes many equally shaped regions of an array at once, as the rows of a stack. Rolled
loops need this for slices that move with the step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import _primitives as P
from .._core import INT64, Value


def progression(numbers: Sequence[int]) -> range | None:
    """The numbers as a range, if they are one."""
    step = numbers[1] - numbers[0] if len(numbers) > 1 else 1
    if step == 0:
        return None
    candidate = range(numbers[0], numbers[0] + step * len(numbers), step)
    return candidate if list(candidate) == list(numbers) else None


def take_rows(stack: Value, rows: Sequence[int]) -> Value:
    if (regular := progression(rows)) is not None:
        return P.take_region(stack, P.along(stack.shape, 0, regular))
    return P.gather(stack, [np.array(rows, INT64)])


class Regions(NamedTuple):
    """Regions that differ only in where they start."""

    first: P.Region
    count: int  # type: ignore[assignment]
    starts: dict[int, list[int]]  # for each axis along which they move

    @staticmethod
    def of(regions: Sequence[P.Region]) -> Regions:
        first = regions[0]
        if not all(first) or regions.count(first) == len(regions):
            return Regions(first, len(regions), {})
        starts = {axis: [region[axis].start for region in regions] for axis in range(len(first))}
        moving = {axis: own for axis, own in starts.items() if len(set(own)) > 1}
        return Regions(first, len(regions), moving)

    @property
    def even_spacing(self) -> tuple[int, range] | None:
        """The axis and the starts, if the regions are evenly spaced along a single axis."""
        if len(self.starts) != 1:
            return None
        ((axis, starts),) = self.starts.items()
        regular, own = progression(starts), self.first[axis]
        return None if regular is None or (own.step < 0 and len(own) > 1) else (axis, regular)

    def _replaced(self, ranges: dict[int, range]) -> P.Region:
        return tuple(ranges.get(axis, own) for axis, own in enumerate(self.first))

    def view(self, source: Value) -> Value:
        """The regions of `source` as a stack, without a copy. They must be evenly spaced."""
        assert self.even_spacing is not None
        axis, starts = self.even_spacing
        own, last = self.first[axis], len(self.first) - 1
        dilation = own.step if len(own) > 1 else 1
        span = range(min(starts), max(starts) + (len(own) - 1) * dilation + 1)
        source = P.move_axis(P.take_region(source, self._replaced({axis: span})), axis, last)
        windows = P.unfold(source, P.Window((len(own),), (abs(starts.step),), (dilation,)))
        stack = P.move_axis(P.move_axis(windows, last, 0), last + 1, axis + 1)
        return P.flip(stack, [0] if starts.step < 0 else [])

    def indices(self) -> list[np.ndarray]:
        """For each axis along which the regions move, an index array with a row for each region."""
        ranges = [self.first[axis] for axis in self.starts]
        grids = np.meshgrid(*[np.arange(len(r)) * r.step for r in ranges], indexing="ij")
        pairs = zip(self.starts.values(), grids, strict=True)
        return [np.add.outer(starts, grid).astype(INT64) for starts, grid in pairs]

    @property
    def _order(self) -> tuple[int, ...]:
        return (*self.starts, *P.without(range(len(self.first)), list(self.starts)))

    def _envelope(self, shape: Sequence[int]) -> P.Region:
        """The region that spans the moving axes whole, and the others as these regions do."""
        return self._replaced({axis: range(shape[axis]) for axis in self.starts})

    def gather(self, source: Value, indices: Sequence[Value]) -> Value:
        """One of the regions of `source`, from its row of `indices`."""
        envelope = P.transpose(P.take_region(source, self._envelope(source.shape)), self._order)
        return P.transpose(P.gather(envelope, indices), P.inverse_order(self._order))

    def joined(self, stack: Value) -> tuple[P.Region, Value] | None:
        """If the regions together form one region: that region, and the stack reshaped to fill
        it."""
        if self.even_spacing is None:
            return None
        axis, starts = self.even_spacing
        own = self.first[axis]
        if starts.step < 0:
            starts, stack = starts[::-1], P.flip(stack, [0])
        if len(own) > 1:
            if starts.step != len(own) * own.step:
                return None
            starts = range(starts.start, starts.start + self.count * starts.step, own.step)
        region = self._replaced({axis: starts})
        return region, P.reshape(P.move_axis(stack, 0, axis), P.region_shape(region))

    def scatter(self, operation: str, target: Value, stack: Value) -> Value:
        """`target`, with each row of the stack set or added in its region."""
        region, order = self._envelope(target.shape), self._order
        envelope = P.transpose(P.take_region(target, region), order)
        rows = P.transpose(stack, (0, *[axis + 1 for axis in order]))
        envelope = P.scatter(operation, envelope, rows, self.indices())
        return P.update_region(target, P.transpose(envelope, P.inverse_order(order)), region)
