"""Which arguments are one object or share memory. That matters only to a function that writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._autodiff.buffers import StridedPart, connected, footprints_of, overlapping_pairs, places_of
from .._core import Value, full
from .._core.errors import ArgumentError
from .._core.typing import Operand
from .._numpy_api import View
from .refusal import Unrecordable


class Overlap(NamedTuple):
    """Array arguments that lie in one block of memory of `size` elements, with each one's place in
    it. `places` is empty if they do not share whole elements of one dtype."""

    positions: tuple[int, ...]
    size: int = 0
    places: tuple[StridedPart, ...] = ()

    def views(self, inputs: Sequence[Value]) -> list[View]:
        """Views of one cell that overlap likewise, and start with the values of `inputs`."""
        if not self.places:
            raise Unrecordable(
                "it writes to arguments that share memory but not a dtype", "Pass a copy of one."
            )
        if len(set(self.places)) == 1:
            return [View.of(inputs[0])] * len(inputs)
        memory = View.of(full((self.size,), 0, inputs[0].dtype))
        for place, value in zip(self.places, inputs, strict=True):
            place.view(memory).write(value)
        unwritten = View.of(memory.read())
        return [place.view(unwritten) for place in self.places]


class Sharing(NamedTuple):
    """Which of a call's arguments are aliases of each other, or read-only. The integers are
    positions."""

    repeats: tuple[tuple[int, int], ...] = ()  # a node, and the first that is the same object
    overlaps: tuple[Overlap, ...] = ()
    read_only: tuple[int, ...] = ()


SEPARATE = Sharing()


def sharing_of(
    values: Sequence[Operand], arrays: Sequence[int], editable: Sequence[int]
) -> Sharing:
    """How the nodes at the positions `arrays` and `editable` are related in this call."""
    first: dict[int, int] = {}
    repeats = [
        (position, earlier)
        for position in (*arrays, *editable)
        if (earlier := first.setdefault(id(values[position]), position)) != position
    ]
    read_only = [position for position in arrays if not values[position].flags.writeable]
    # A device array has no `base`, and may always be a view.
    views = any(getattr(values[position], "base", True) is not None for position in arrays)
    if not (repeats or read_only or views):
        return SEPARATE
    footprints = dict(
        zip(arrays, footprints_of([values[position] for position in arrays]), strict=True)
    )
    groups = connected(len(arrays), overlapping_pairs(list(footprints.values())))
    overlaps = [
        _overlap(footprints, tuple([arrays[member] for member in group]))
        for group in groups
        if len(group) > 1
    ]
    return Sharing(tuple(repeats), tuple(overlaps), tuple(read_only))


def _overlap(footprints: dict[int, Any], positions: tuple[int, ...]) -> Overlap:
    try:
        size, places = places_of([footprints[position] for position in positions], "jit")
    except ArgumentError:
        return Overlap(positions)
    return Overlap(positions, size, tuple(places))
