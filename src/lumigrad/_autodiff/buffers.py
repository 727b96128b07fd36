"""The memory behind arrays that a function may write to, and which of them share it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .. import _primitives as P
from .._core import INT64, ArrayType, Shape, Value, zeros
from .._core.errors import ArgumentError
from .._core.strides import is_row_major
from .._core.typing import Operand
from .._numpy_api import TracedArray, View, uneven_strides
from .._numpy_api.storage import Cell
from .boundary import value_of


def is_writeable(array: Operand) -> bool:
    return array.cell_view.writeable if isinstance(array, TracedArray) else array.flags.writeable


def footprints_of(arrays: Sequence[Operand]) -> list[np.ndarray]:
    """For each array, its footprint: a plain array that overlaps the other footprints exactly as
    the arrays overlap. A plain array is its own, and a traced array's holds no data."""
    ends: dict[Cell, int] = {}
    for view in [array.cell_view for array in arrays if isinstance(array, TracedArray)]:
        reach = sum(
            max((n - 1) * step, 0) for n, step in zip(view.shape, view.strides, strict=True)
        )
        ends[view.cell] = max(ends.get(view.cell, 1), view.offset + reach + 1)
    memory = {cell: np.empty(2 * end, np.int8) for cell, end in ends.items()}

    def footprint(array: Operand) -> np.ndarray:
        if not isinstance(array, TracedArray):
            return array
        view = array.cell_view
        if 0 in view.shape:
            return np.empty(view.shape, np.int8)
        width = 1 + (view.dtype.kind == "c")  # a complex array overlaps the views of its parts
        strides = [width * step for step in view.strides]
        return np.ndarray(view.shape, f"i{width}", memory[view.cell], width * view.offset, strides)

    return [footprint(array) for array in arrays]


def overlapping_pairs(footprints: Sequence[np.ndarray]) -> list[tuple[int, int]]:
    """The positions of each two footprints that share an element, the lower one first."""
    spans = sorted((*byte_bounds(x), position) for position, x in enumerate(footprints) if x.size)
    pairs = []
    open_spans: list[tuple[int, int]] = []
    for start, end, position in spans:
        open_spans = [(stop, other) for stop, other in open_spans if stop > start]
        for _, other in open_spans:
            if np.shares_memory(footprints[position], footprints[other]):
                pairs.append((min(position, other), max(position, other)))
        open_spans.append((end, position))
    return pairs


def connected(count: int, pairs: Sequence[tuple[int, int]]) -> list[list[int]]:
    """The numbers below `count`, in the groups that `pairs` link."""
    groups = {position: [position] for position in range(count)}
    for first, second in pairs:
        if groups[first] is not groups[second]:
            merged = sorted(groups[first] + groups[second])
            groups.update(dict.fromkeys(merged, merged))
    return [group for position, group in groups.items() if group[0] == position]


class StridedPart(NamedTuple):
    """Where an array lies in a flat buffer, in elements."""

    shape: Shape
    offset: int
    strides: Shape

    def view(self, whole: View) -> View:
        if is_row_major(self.shape, self.strides):
            run = range(self.offset, self.offset + math.prod(self.shape))
            return whole.sliced((run,)).reshaped(self.shape)
        return whole.derived(self, self.shape, self.strides)._replace(offset=self.offset)

    def _addresses(self) -> np.ndarray:
        return self.offset + np.tensordot(self.strides, np.indices(self.shape, INT64), 1)

    def read(self, parent: Value) -> Value:
        return P.gather(parent, [self._addresses()])

    def write(self, parent: Value, value: Value) -> Value:
        return P.scatter("set", parent, value, [self._addresses()])


def places_of(footprints: Sequence[np.ndarray], what: str) -> tuple[int, list[StridedPart]]:
    """The size of one buffer that holds all these overlapping footprints, and their places."""
    bounds = [byte_bounds(x) for x in footprints]
    start, width = min(low for low, _ in bounds), footprints[0].itemsize
    places = []
    for x in footprints:
        offset = x.__array_interface__["data"][0] - start
        strides = [step if n > 1 else 0 for n, step in zip(x.shape, x.strides, strict=True)]
        if x.dtype != footprints[0].dtype or math.gcd(offset, *strides) % width:
            raise ArgumentError(
                f"{what}: arrays that overlap must have one dtype and whole elements in common, "
                f"got {footprints[0].dtype} and {x.dtype}. Pass a copy of one."
            )
        places.append(StridedPart(x.shape, offset // width, tuple(s // width for s in strides)))
    return (max(high for _, high in bounds) - start) // width, places


class ArgumentBuffer:
    """One array, or several that overlap, as one immutable value and a view for each."""

    def __init__(
        self, arrays: Sequence[Operand], footprints: Sequence[np.ndarray], what: str
    ) -> None:
        self.type = ArrayType(arrays[0].shape, arrays[0].dtype.newbyteorder("="))
        self._places = None
        self._footprints = footprints
        if len(arrays) > 1:
            size, self._places = places_of(footprints, what)
            self.type = ArrayType((size,), self.type.dtype)
        self.value = self.join({i: value_of(array, what) for i, array in enumerate(arrays)})

    def views(self, value: Value) -> list[View]:
        """The arrays' views of a new buffer that holds `value`."""
        if self._places is None:
            strides = uneven_strides(self._footprints[0]) if self._footprints else None
            return [View.of(value).strided(strides)]
        whole = View.of(value)
        return [place.view(whole) for place in self._places]

    def join(self, parts: dict[int, Value]) -> Value:
        """The buffer's value when the arrays at these positions hold these values, and the rest
        of it is zero."""
        if self._places is None:
            return parts[0]
        views = self.views(zeros(self.type))
        for position, part in parts.items():
            views[position].write(part)
        return views[0].cell.read()
