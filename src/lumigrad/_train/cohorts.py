"""Updating around frozen parameters, whose optimiser state stands still.

Parameters that have been frozen have had fewer updates than the others. Those that were always
frozen together form a *cohort*. It has its own count, and its own copy of whatever optimiser state
is not laid out like the parameters, such as NAdam's product of momenta.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import _primitives as P
from .._autodiff.boundary import Layout
from .._core import Value, concrete, trees, zeros
from .._numpy_api import is_numeric, unwrap, wrap_array
from ..optim import Optimizer
from ..optim._entries import ByEntry
from ..optim._hyperparameters import with_schedules
from ..optim._optimizer import is_built_in
from .freezing import Ranges, entries_of
from .optimizers import call_update, goes_by_entry
from .packing import Packed, choose, chosen, pack
from .variables import Variables


class Piece(NamedTuple):
    """A run of elements in one of the parameters' values."""

    position: int
    start: int
    stop: int
    cohort: int | None  # None for what has never been frozen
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
    """The elements that are frozen now, and those of each cohort."""

    frozen: Ranges = ()
    cohorts: tuple[Ranges, ...] = ()

    def pieces(self, layout: Layout) -> Iterator[Piece]:
        for position, like in enumerate(layout.types):
            sets = [ranges[position] if ranges else () for ranges in (self.frozen, *self.cohorts)]
            ends = {0, like.size}.union(*itertools.chain(*sets))
            for start, stop in itertools.pairwise(sorted(ends)):
                is_frozen, *inside = [any(a <= start < b for a, b in ranges) for ranges in sets]
                cohort = inside.index(True) if any(inside) else None
                yield Piece(position, start, stop, cohort, is_frozen)

    def trained(self, layout: Layout) -> list[Piece]:
        return [piece for piece in self.pieces(layout) if not piece.is_frozen]

    def freezing(self, frozen: Ranges, now: Variables) -> tuple[Partition, Variables]:
        """With other ranges frozen. A cohort that they cut through becomes two."""
        layout = now.params.layout
        groups: dict[tuple[int | None, bool], list[Piece]] = {}
        for piece in Partition(frozen, self.cohorts).pieces(layout):
            if piece.is_frozen or piece.cohort is not None:
                groups.setdefault((piece.cohort, piece.is_frozen), []).append(piece)
        own = now.cohorts.view()
        first = now.counts.view()[0], _SplitState.of(now.opt_state.view(), now.params).others
        states = tuple([first if cohort is None else own[cohort] for cohort, _ in groups])
        cohorts = tuple([_ranges_of(pieces, layout) for pieces in groups.values()])
        return Partition(frozen, cohorts), now._replace(cohorts=pack(states, "cohorts"))


def _ranges_of(pieces: Sequence[Piece], layout: Layout) -> Ranges:
    return tuple(
        tuple([(piece.start, piece.stop) for piece in pieces if piece.position == position])
        for position in range(len(layout.types))
    )


def untrained_cohort(
    optimizer: Optimizer, params: Packed, opt_state: object, frozen: Ranges
) -> list[tuple[Ranges, object]]:
    """The frozen pieces whose state is still the first, as a cohort with a count of zero."""
    first, now = (_SplitState.of(s, params) for s in (optimizer.init(params.tree()), opt_state))
    pairs = [(values, now.alike[path]) for path, values in first.alike.items() if path in now.alike]
    pieces = [
        piece
        for piece in Partition(frozen).pieces(params.layout)
        if piece.is_frozen and all(np.array_equal(*map(piece.of, pair)) for pair in pairs)
    ]
    return [(_ranges_of(pieces, params.layout), (0, first.others))] if pieces and pairs else []


class _SplitState(NamedTuple):
    """An optimiser's state by path: the values of each part like the parameters, the parts that
    are kept by entry, and the rest."""

    alike: dict[str, list[Value]]
    by_entry: dict[str, ByEntry]
    others: dict[str, object]
    structure: trees.Structure

    @staticmethod
    def of(opt_state: object, params: Packed) -> _SplitState:
        def is_alike(node: object) -> bool:
            leaves, structure = trees.flatten(node)
            return structure == params.layout.structure and all(
                is_numeric(leaf)
                and np.shape(leaf) == like.shape
                and unwrap(leaf).dtype.kind in "fc"
                for leaf, like in zip(leaves, params.layout.types, strict=True)
            )

        leaves, structure = trees.flatten(opt_state, lambda x: type(x) is ByEntry or is_alike(x))
        named = dict(zip(structure.paths(), leaves, strict=True))
        alike = {path: pack(part, path).values for path, part in named.items() if is_alike(part)}
        rest = {path: part for path, part in named.items() if path not in alike}
        by_entry = {path: part for path, part in rest.items() if type(part) is ByEntry}
        others = {path: part for path, part in rest.items() if path not in by_entry}
        return _SplitState(alike, by_entry, others, structure)

    def tree(self, show: Callable[[list[Value]], object]) -> Any:
        named = pack(self.others | self.by_entry, "the optimiser's state").tree()
        named |= {path: show(values) for path, values in self.alike.items()}
        return self.structure.unflatten([named[path] for path in self.structure.paths()])


def update_cohorts(
    optimizer: Optimizer, pieces: list[Piece], now: Variables, gradient: list[Value], finite: Value
) -> Variables:
    """Run the optimiser for each cohort with its own count, and keep its part of the result.

    Each run sees all the `pieces` that are trained, so that a clipped norm is the joint one;
    compiled code drops what is not kept. Our elementwise rules get those pieces alone. Other rules
    may look at names and shapes, so they get whole trees, with a zero gradient for what is frozen.
    """
    layout, in_pieces = now.params.layout, is_built_in(optimizer)
    trained: dict[str, Piece] = {}
    if goes_by_entry(optimizer):
        # With a piece for each entry, compiled code can drop all work on the frozen ones.
        trained = _by_entry(pieces, layout)
        pieces, in_pieces = list(trained.values()), False

    def show(values: list[Value]) -> object:
        return [wrap_array(p.of(values)) for p in pieces] if in_pieces else layout.rebuild(values)

    def keep(cohort: int | None, values: list[Value], shown: list[Value], add: bool) -> None:
        for number, piece in enumerate(pieces):
            if piece.cohort == cohort:
                old, new = piece.of(values), shown[number] if in_pieces else piece.of(shown)
                written.append(
                    (values, piece, chosen(finite, P.add(old, new) if add else new, old))
                )

    if not in_pieces:
        gradient = [_zero_outside(pieces, gradient, place) for place in range(len(gradient))]
    like = pack(show(now.params.values), "params")
    before = _SplitState.of(now.opt_state.tree(), now.params)
    params, alike = list(now.params.values), {path: [*v] for path, v in before.alike.items()}
    by_entry = {path: ByEntry(parts) for path, parts in before.by_entry.items()}
    own: dict[int | None, tuple[Any, dict[str, object]]] = dict(enumerate(now.cohorts.tree()))
    own[None] = now.counts.tree()[0], before.others
    written: list[tuple[list[Value], Piece, Value]] = []
    rules = _sharing_rates(optimizer)
    for cohort in dict.fromkeys([None, *(piece.cohort for piece in pieces)]):
        count, others = own[cohort]
        state = before._replace(others=before.others | others).tree(show)
        updates, state = call_update(next(rules), show(gradient), state, like.tree(), count)
        after = _SplitState.of(state, like)
        keep(cohort, params, like.layout.match(updates, "the optimiser's updates"), add=True)
        for path, values in after.alike.items():  # a user's rule may have made one in this step
            keep(cohort, alike.setdefault(path, values), values, add=False)
        for path, parts in after.by_entry.items():
            for name in filter(lambda name: name in trained, parts):
                if trained[name].cohort == cohort:
                    pair = [pack(part[name], "state") for part in (parts, before.by_entry[path])]
                    by_entry[path][name] = choose(finite, *pair).tree()
        own[cohort] = count + 1, after.others
    if after.structure != before.structure and not concrete(finite, "skipping a step"):
        return now
    for values, piece, new in written:
        piece.put(values, new)
    others = choose(finite, pack(own.pop(None)[1], "state"), pack(before.others, "state")).tree()
    opt_state = _SplitState(alike, by_entry, others, after.structure).tree(layout.rebuild)
    return now._replace(
        params=Packed(params, layout),
        opt_state=pack(opt_state, "state"),
        cohorts=choose(finite, pack(tuple(own.values()), "cohorts"), now.cohorts),
    )


def _by_entry(pieces: Sequence[Piece], layout: Layout) -> dict[str, Piece]:
    """The pieces, cut into the entries that they hold."""
    return {
        entry.name: piece._replace(start=entry.span.start, stop=entry.span.stop)
        for entry in entries_of(layout).all
        for piece in pieces
        if piece.position == entry.position
        and piece.start <= entry.span.start < entry.span.stop <= piece.stop
    }


def _zero_outside(pieces: Sequence[Piece], values: Sequence[Value], position: int) -> Value:
    value, own = values[position], [piece for piece in pieces if piece.position == position]
    if sum([piece.stop - piece.start for piece in own]) == value.size:
        return value
    regions = [(range(piece.start, piece.stop),) for piece in own]
    return P.assemble(value.shape, regions, [p.of(values) for p in own]) if own else zeros(value)


def _sharing_rates(optimizer: Optimizer) -> Iterator[Optimizer]:
    """The optimiser, and then copies whose schedules repeat the rates that it used. Schedules thus
    follow the whole run's step, and not a cohort's count."""
    rates: list[object] = []

    def note(schedule: Callable[[object], object], step: object) -> object:
        rates.append(schedule(step))
        return rates[-1]

    yield with_schedules(optimizer, note)
    noted = itertools.cycle(rates)
    yield from itertools.repeat(with_schedules(optimizer, lambda schedule, step: next(noted)))
