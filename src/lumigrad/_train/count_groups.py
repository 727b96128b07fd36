"""Which parameters are frozen, and how many updates each has had.

A frozen parameter's optimiser state stands still, so it falls behind in its count of updates, which
rules such as Adam's bias correction depend on. Parameters that were always frozen at the same times
form a *count group*. Each group has its own count, and its own copy of whatever optimiser state is
not laid out like the parameters, such as NAdam's product of momenta.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .. import _primitives as P
from .._autodiff.boundary import Layout
from .._core import Value, trees
from .._core.typing import Operand, Tree
from .._numpy_api import is_numeric, unwrap
from ..optim import Optimizer
from ..optim._entries import ByEntry
from .freezing import Ranges
from .packing import Packed, pack
from .variables import Variables

# A group's count of updates, and its own optimiser state by path.
GroupState = tuple[Operand, dict[str, object]]


class Piece(NamedTuple):
    """A run of elements in one of the parameters' values, which are all frozen or trained alike."""

    position: int
    start: int
    stop: int
    group: int | None  # its count group, or None if it has never been frozen
    is_frozen: bool

    def of(self, values: Sequence[Value]) -> Value:
        value = values[self.position]
        is_whole = self.stop - self.start == value.size
        return value if is_whole else P.take_range(value, 0, self.start, self.stop)

    def put(self, values: list[Value], new: Value) -> None:
        old, region = values[self.position], [range(self.start, self.stop)]
        values[self.position] = new if new.size == old.size else P.update_region(old, new, region)


@dataclass(frozen=True)
class Partition:
    """Which of the parameters' elements are frozen now, and which are in each count group."""

    frozen: Ranges = ()
    count_groups: tuple[Ranges, ...] = ()

    def pieces(self, layout: Layout) -> Iterator[Piece]:
        for position, like in enumerate(layout.types):
            every = (self.frozen, *self.count_groups)
            sets = [ranges[position] if ranges else () for ranges in every]
            ends = {0, like.size}.union(*itertools.chain(*sets))
            for start, stop in itertools.pairwise(sorted(ends)):
                is_frozen, *inside = [any(a <= start < b for a, b in ranges) for ranges in sets]
                group = inside.index(True) if any(inside) else None
                yield Piece(position, start, stop, group, is_frozen)

    def trained(self, layout: Layout) -> list[Piece]:
        return [piece for piece in self.pieces(layout) if not piece.is_frozen]

    def with_frozen(self, frozen: Ranges, current: Variables) -> tuple[Partition, Variables]:
        """The partition and the variables once `frozen` is what is frozen. A group that is now only
        partly frozen becomes two, and newly frozen elements form a new one."""
        layout = current.params.layout
        groups: dict[tuple[int | None, bool], list[Piece]] = {}
        for piece in Partition(frozen, self.count_groups).pieces(layout):
            if piece.is_frozen or piece.group is not None:
                groups.setdefault((piece.group, piece.is_frozen), []).append(piece)
        own = current.count_groups.view()
        others = SplitState.of(current.opt_state.view(), current.params).others
        first = current.counts.view()[0], others
        states = tuple([first if group is None else own[group] for group, _ in groups])
        ranges = tuple([_ranges_of(pieces, layout) for pieces in groups.values()])
        updated = current._replace(count_groups=pack(states, "count_groups"))
        return Partition(frozen, ranges), updated


def _ranges_of(pieces: Sequence[Piece], layout: Layout) -> Ranges:
    return tuple(
        tuple([(piece.start, piece.stop) for piece in pieces if piece.position == position])
        for position in range(len(layout.types))
    )


def untrained_group(
    optimizer: Optimizer, params: Packed, opt_state: object, frozen: Ranges
) -> list[tuple[Ranges, object]]:
    """For a file that has no count groups: the frozen pieces whose optimiser state is still the
    initial one, as one group with a count of zero."""
    first, current = (SplitState.of(s, params) for s in (optimizer.init(params.tree()), opt_state))
    pairs = [
        (values, current.moments[path])
        for path, values in first.moments.items()
        if path in current.moments
    ]
    pieces = [
        piece
        for piece in Partition(frozen).pieces(params.layout)
        if piece.is_frozen and all(np.array_equal(*map(piece.of, pair)) for pair in pairs)
    ]
    return [(_ranges_of(pieces, params.layout), (0, first.others))] if pieces and pairs else []


class SplitState(NamedTuple):
    """An optimiser's state, by path. `moments` are the parts that are laid out like the parameters,
    `by_entry` those that are kept under the entries' names, and `others` the rest."""

    moments: dict[str, list[Value]]
    by_entry: dict[str, ByEntry]
    others: dict[str, object]
    structure: trees.Structure

    @staticmethod
    def of(opt_state: object, params: Packed) -> SplitState:
        def is_moment(node: object) -> bool:
            leaves, structure = trees.flatten(node)
            return structure == params.layout.structure and all(
                is_numeric(leaf)
                and np.shape(leaf) == like.shape
                and unwrap(leaf).dtype.kind in "fc"
                for leaf, like in zip(leaves, params.layout.types, strict=True)
            )

        leaves, structure = trees.flatten(opt_state, lambda x: type(x) is ByEntry or is_moment(x))
        named = dict(zip(structure.paths(), leaves, strict=True))
        moments = {path: pack(part, path).values for path, part in named.items() if is_moment(part)}
        rest = {path: part for path, part in named.items() if path not in moments}
        by_entry = {path: part for path, part in rest.items() if type(part) is ByEntry}
        others = {path: part for path, part in rest.items() if path not in by_entry}
        return SplitState(moments, by_entry, others, structure)

    def tree(self, as_argument: Callable[[list[Value]], object]) -> Tree:
        named = pack(self.others | self.by_entry, "the optimiser's state").tree()
        named |= {path: as_argument(values) for path, values in self.moments.items()}
        return self.structure.unflatten([named[path] for path in self.structure.paths()])
