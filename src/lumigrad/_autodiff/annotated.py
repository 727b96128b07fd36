"""The annotated arguments of one `autodiff` call: checked, and sorted into buffers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _primitives as P
from .._core import ArrayType, Value, concrete, trees, type_of
from .._core.errors import ArgumentError, ArgumentTypeError, mismatch_error
from .._core.typing import Operand, Tree
from .._numpy_api import TracedArray, View, assign, is_numeric, is_weak
from .activities import Active, BatchDuplicated, Const, Duplicated
from .boundary import Kind, Layout, extract_differentiable, value_of
from .buffers import (
    ArgumentBuffer,
    connected,
    footprints_of,
    is_writeable,
    overlapping_pairs,
    places_of,
)

# An array of the caller's, and what to store in it.
Write = tuple[Operand, Value]


# By an entry's position for its array, and by that and a direction for a shadow.
_Footprints = dict[int | tuple[int, int], np.ndarray]


def _has_memory(leaf: Tree) -> bool:
    return isinstance(leaf, TracedArray) or (
        isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biufc"
    )


@dataclass
class _Leaf:
    """One leaf of an argument."""

    leaf: Tree
    name: str
    is_active: bool
    shadows: list[Tree]  # one for each direction, or one for all, if it is duplicated
    buffer: int | None = None  # the number of its buffer, if it has one
    member: int = 0  # its place among that buffer's arrays

    @property
    def has_derivative(self) -> bool:
        return self.is_active or bool(self.shadows)


class AnnotatedArguments:
    """The leaves of the arguments, grouped into buffers so that arrays that overlap share one.

    A direction is one set of seeds. There is one, or with `BatchDuplicated` one for each shadow.
    """

    def __init__(self, args: Sequence[Tree], forward: bool, what: str) -> None:
        self.what = what
        self.entries: list[_Leaf] = []
        self.actives: list[Layout] = []
        self.width = _batch_width(args, what)  # None without BatchDuplicated
        # If Duplicated and BatchDuplicated are mixed, the single shadow seeds every direction. Its
        # own result comes from one extra direction, seeded by it and the sum of the batched seeds.
        self._mixed = (self.width or 1) > 1 and any(isinstance(arg, Duplicated) for arg in args)
        self.directions = (self.width or 1) + self._mixed
        self._forward = forward
        self._structure = trees.Structure(
            tuple, None, tuple([self._add(arg, position) for position, arg in enumerate(args)])
        )
        self.buffers: list[ArgumentBuffer] = []
        self.members: list[list[_Leaf]] = []
        # For each direction, the pairs of entries whose shadows overlap just as their arrays do.
        self._mirrored: list[list[tuple[int, int]]] = [[] for _ in range(self.directions)]
        self._shared_actives: set[int] = set()
        self._sort_into_buffers()
        self.wanted = [any(entry.has_derivative for entry in group) for group in self.members]

    def _add(self, arg: Tree, position: int) -> trees.Structure:
        name = f"{self.what}: argument {position}"
        if not isinstance(arg, Const | Active | Duplicated | BatchDuplicated):
            raise ArgumentTypeError(
                f"{name} is a plain {type(arg).__name__}. Wrap it in lg.Const, lg.Active, "
                "lg.Duplicated or lg.BatchDuplicated."
            )
        if isinstance(arg, Active) and self._forward:
            raise ArgumentTypeError(
                f"{name} is Active, which has no tangent to start from in forward mode. "
                "Use lg.Duplicated(value, tangent) or lg.Const(value)."
            )
        leaves, structure = trees.flatten(arg.value)
        names = [f"{name}, at {path!r}" if path else name for path in structure.paths()]
        columns = []
        if not isinstance(arg, Const):
            layout = extract_differentiable(arg.value, name)[1]
            if isinstance(arg, Active):
                self.actives.append(layout)
            else:
                for shadow in [arg.shadow] if isinstance(arg, Duplicated) else arg.shadows:
                    columns.append(trees.flatten_like(structure, shadow, f"{name}: the shadow"))
                    for triple in zip(columns[-1], layout.types, names, strict=True):
                        self._check_shadow(*triple)
        for index, leaf in enumerate(leaves):
            shadows = [column[index] for column in columns]
            self.entries.append(_Leaf(leaf, names[index], isinstance(arg, Active), shadows))
        return structure

    def _check_shadow(self, shadow: Tree, like: ArrayType, name: str) -> None:
        if not _has_memory(shadow):
            if not (self._forward and not like.shape and is_numeric(shadow)):
                raise ArgumentTypeError(
                    f"{name}: expected an array as the shadow, got {type(shadow).__name__}. "
                    "Use np.zeros_like(value), or lg.Active for a number."
                )
            if is_weak(shadow):
                return
        elif not is_writeable(shadow):
            raise ArgumentError(f"{name}: the shadow is read-only. Pass a writable array.")
        if type_of(shadow) != like:
            raise mismatch_error(
                type_of(shadow),
                like,
                f"{name}: expected a shadow of {like} (shape {like.shape}), got "
                f"{type_of(shadow)} (shape {shadow.shape}). Use np.zeros_like(value).",
            )

    def _sort_into_buffers(self) -> None:
        entries = self.entries
        held = [i for i, entry in enumerate(entries) if _has_memory(entry.leaf)]
        shadows = [
            (i, direction)
            for i, entry in enumerate(entries)
            for direction, shadow in enumerate(entry.shadows)
            if _has_memory(shadow)
        ]
        found = footprints_of(
            [
                *(entries[i].leaf for i in held),
                *(entries[i].shadows[direction] for i, direction in shadows),
            ]
        )
        owners: list[Any] = [*held, *shadows]
        footprints = dict(zip(owners, found, strict=True))
        linked = []
        for first, second in [(owners[a], owners[b]) for a, b in overlapping_pairs(found)]:
            if isinstance(first, tuple):
                self._accept_shared_shadows(first, second, footprints)
            elif isinstance(second, tuple):
                raise ArgumentError(
                    f"{entries[second[0]].name}: the shadow overlaps an array that is passed as "
                    "a value. Give it memory of its own, such as np.zeros_like(value)."
                )
            elif entries[first].is_active or entries[second].is_active:
                # An Active argument is a variable of its own, as an argument of lg.grad is.
                self._shared_actives.update((first, second))
            else:
                linked.append((first, second))
        for pair in linked:
            if self._forward and all(entries[i].shadows for i in pair):
                self._require_mirrored(pair)
        for group in connected(len(entries), linked):
            self._add_buffer(group, footprints)

    def _accept_shared_shadows(
        self, first: tuple[int, int], second: tuple[int, int], footprints: _Footprints
    ) -> None:
        """Allow two shadows to overlap if their arrays overlap in the same way, and else raise."""
        (one, direction), (other, other_direction) = first, second
        count = len(self.entries[one].shadows)
        alike = direction == other_direction and count == len(self.entries[other].shadows)
        if alike and one in footprints and other in footprints:
            arrays, shadows = (
                [footprints[one], footprints[other]],
                [footprints[first], footprints[second]],
            )
            if np.shares_memory(arrays[0], arrays[1]) and (
                places_of(arrays, self.what) == places_of(shadows, self.what)
                or all(len(set(places_of(both, self.what)[1])) == 1 for both in (arrays, shadows))
            ):
                for each in range(self.directions) if count == 1 else [direction]:
                    self._mirrored[each].append((one, other))
                return
        raise ArgumentError(
            f"{self.entries[other].name}: the shadow overlaps another shadow, but their arrays do "
            "not overlap in the same way. Give each shadow memory of its own."
        )

    def _require_mirrored(self, pair: tuple[int, int]) -> None:
        if not all(pair in pairs for pairs in self._mirrored[: self.width or 1]):
            raise ArgumentError(
                f"{self.entries[pair[1]].name} overlaps another duplicated array, so in forward "
                "mode their shadows must overlap in the same way. Use views of one shadow."
            )

    def _add_buffer(self, group: list[int], footprints: _Footprints) -> None:
        members = [self.entries[i] for i in group]
        arrays = [entry.leaf for entry in members]
        if group[0] not in footprints:
            if not members[0].has_derivative:
                return
            arrays = [Kind.ARRAY.wrap(value_of(arrays[0], self.what))]
        for member, entry in enumerate(members):
            entry.buffer, entry.member = len(self.buffers), member
        self.buffers.append(
            ArgumentBuffer(arrays, [footprints[i] for i in group if i in footprints], self.what)
        )
        self.members.append(members)

    def traced(self, values: Sequence[Value]) -> tuple[tuple[Tree, ...], list[Tree]]:
        """The function's arguments over new buffers that hold `values`, and their cells."""
        views = self._views(values)
        leaves = []
        for entry in self.entries:
            leaf = entry.leaf
            if entry.buffer is not None:
                view = views[entry.buffer][entry.member]
                if _has_memory(leaf):
                    leaf = TracedArray(view._replace(writeable=is_writeable(leaf)), view.dtype)
                else:
                    leaf = Kind.of(leaf).wrap(view.read())
            leaves.append(leaf)
        return self._structure.unflatten(leaves), [group[0].cell for group in views]

    def _views(self, values: Sequence[Value | None]) -> list[list[View]]:
        pairs = zip(self.buffers, values, strict=True)
        return [buffer.views(P.instantiate(value, buffer.type)) for buffer, value in pairs]

    def seeds(self, direction: int) -> list[Value | None]:
        """For each buffer, what the shadows hold now. Memory that two shadows share counts once."""
        seeds: list[Value | None] = [None] * len(self.buffers)
        summed = self._mixed and direction == self.width
        for source in range(direction) if summed else [direction]:
            for group in connected(len(self.entries), self._mirrored[source]):
                members = [self.entries[i] for i in group]
                index, count = members[0].buffer, len(members[0].shadows)
                if index is None or not count or (summed and source >= count):
                    continue
                buffer = self.buffers[index]
                parts = {
                    entry.member: P.cast(
                        value_of(entry.shadows[source % count], self.what), buffer.type.dtype
                    )
                    for entry in members
                }
                seeds[index] = P.add_tangents(seeds[index], buffer.join(parts))
        return seeds

    def array_writes(self, finals: Sequence[Value], written: Sequence[bool]) -> list[Write]:
        """The writes that give the caller's arrays the `finals` of the buffers that were
        `written`."""
        views = self._views(finals)
        writes = []
        for position, entry in enumerate(self.entries):
            if entry.buffer is not None and written[entry.buffer] and is_writeable(entry.leaf):
                if position in self._shared_actives:
                    raise ArgumentError(
                        f"{entry.name} was written to, and shares memory with another argument "
                        "where one of them is Active. Pass a copy, or use lg.Duplicated."
                    )
                writes.append((entry.leaf, views[entry.buffer][entry.member].read()))
        return writes

    def shadow_writes(self, derivatives: Sequence[Value | None], direction: int) -> list[Write]:
        """The writes that store one direction's derivative of each buffer in the shadows."""
        views = self._views(derivatives)
        count = 1 if self._mixed and direction == self.width else self.width or 1
        return [
            (shadow, views[entry.buffer][entry.member].read())
            for entry in self.entries
            if entry.buffer is not None
            and len(entry.shadows) == count
            and _has_memory(shadow := entry.shadows[direction % count])
        ]

    def active_derivatives(self, derivatives: Sequence[Value | None]) -> list[Tree]:
        rest = (derivatives[e.buffer] for e in self.entries if e.is_active and e.buffer is not None)
        return [
            layout.rebuild_derivatives([next(rest) for _ in layout.types])
            for layout in self.actives
        ]

    def commit(self, writes: Sequence[Write]) -> None:
        """Make all the writes, or none."""
        use = f"{self.what}: writing a traced result into a plain array"
        ready = [
            (target, value if isinstance(target, TracedArray) else concrete(value, use))
            for target, value in writes
        ]
        for target, value in ready:
            assign(target, Kind.ARRAY.wrap(value) if isinstance(target, TracedArray) else value)


def _batch_width(args: Sequence[Tree], what: str) -> int | None:
    batches = [arg.shadows for arg in args if isinstance(arg, BatchDuplicated)]
    if not batches:
        return None
    if not all(isinstance(b, tuple | list) or (_has_memory(b) and b.shape) for b in batches):
        raise ArgumentTypeError(
            f"{what}: BatchDuplicated takes a tuple or list of shadows, or an array whose rows are "
            "the shadows."
        )
    widths = {len(batch) for batch in batches}
    if len(widths) > 1 or 0 in widths:
        raise ArgumentError(
            f"{what}: every BatchDuplicated needs the same number of shadows, at least one, "
            f"got {sorted(widths)}. Use lg.Duplicated for one that serves them all."
        )
    return widths.pop()
