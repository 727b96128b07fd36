"""Which arguments are one object or share memory. That matters only to a function that writes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .. import _primitives as P
from .._core import Shape, Value, full
from .._numpy_api import View
from .refusal import Unrecordable

_MOST_WORK = 100_000  # for NumPy's exact overlap test, which is exponential at worst


class Member(NamedTuple):
    """One of several overlapping arrays, placed in bytes from the lowest address among them."""

    position: int
    offset: int
    strides: Shape


class Sharing(NamedTuple):
    """Positions are those of the nodes."""

    repeats: tuple[tuple[int, int], ...] = ()  # a node, and the first that is the same object
    overlaps: tuple[tuple[Member, ...], ...] = ()
    read_only: tuple[int, ...] = ()


SEPARATE = Sharing()


def overlap(first: np.ndarray, second: np.ndarray) -> bool:
    try:
        return np.shares_memory(first, second, max_work=_MOST_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def sharing_of(values: Sequence[Any], arrays: Sequence[int], editable: Sequence[int]) -> Sharing:
    """How the nodes at the positions `arrays` and `editable` are related in this call."""
    first: dict[int, int] = {}
    repeats = [
        (p, q) for p in (*arrays, *editable) if (q := first.setdefault(id(values[p]), p)) != p
    ]
    read_only = [position for position in arrays if not values[position].flags.writeable]
    if not (repeats or read_only or any(values[p].base is not None for p in arrays)):
        return SEPARATE
    groups = {position: [position] for position in arrays}
    for one, other in itertools.combinations(arrays, 2):
        if groups[one] is not groups[other] and overlap(values[one], values[other]):
            groups |= dict.fromkeys(merged := sorted(groups[one] + groups[other]), merged)
    overlaps = []
    for position, group in groups.items():
        if len(group) > 1 and position == group[0]:
            lowest = min(byte_bounds(values[p])[0] for p in group)
            starts = [values[p].__array_interface__["data"][0] - lowest for p in group]
            members = [
                Member(p, at, values[p].strides) for p, at in zip(group, starts, strict=True)
            ]
            overlaps.append(tuple(members))
    return Sharing(tuple(repeats), tuple(overlaps), tuple(read_only))


def shared_views(members: Sequence[Member], inputs: Sequence[Value]) -> list[View]:
    """Views of one cell that overlap as `members` do, and start with the values of `inputs`."""
    dtype = inputs[0].dtype
    if (
        len({(m.offset, m.strides, x.shape, x.dtype) for m, x in zip(members, inputs, strict=True)})
        == 1
    ):
        return [View.of(inputs[0])] * len(members)
    size = dtype.itemsize
    if any(x.dtype != dtype for x in inputs) or any(
        step % size for member in members for step in (member.offset, *member.strides)
    ):
        raise Unrecordable(
            "it writes to arguments that share memory but not a dtype", "Pass a copy of one."
        )
    places = [
        _Strided(x.shape, member.offset // size, tuple([step // size for step in member.strides]))
        for member, x in zip(members, inputs, strict=True)
    ]
    memory = full((max(int(place.addresses().max()) for place in places) + 1,), 0, dtype)
    for place, x in zip(places, inputs, strict=True):
        memory = place.write(memory, x)
    whole = View.of(memory)
    return [whole.derived(p, p.shape, p.strides)._replace(offset=p.offset) for p in places]


class _Strided(NamedTuple):
    """A step from a flat buffer to any view of it."""

    shape: Shape
    offset: int
    strides: Shape

    def addresses(self) -> np.ndarray:
        steps = np.array(self.strides, np.int64)
        return self.offset + np.tensordot(steps, np.indices(self.shape), 1).ravel()

    def read(self, parent: Value) -> Value:
        return P.reshape(P.gather(parent, [self.addresses()]), self.shape)

    def write(self, parent: Value, value: Value) -> Value:
        addresses = self.addresses()
        return P.scatter("set", parent, P.reshape(value, addresses.shape), [addresses])
