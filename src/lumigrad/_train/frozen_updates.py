"""The optimiser's update when some parameters are frozen, or have been; see `count_groups`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

from .. import _primitives as P
from .._autodiff.boundary import Layout
from .._core import Value, concrete, zeros
from .._core.typing import Tree
from .._numpy_api import wrap_array
from ..optim import Optimizer
from ..optim._entries import ByEntry
from ..optim._hyperparameters import with_schedules
from ..optim._optimizer import is_built_in
from .count_groups import GroupState, Partition, Piece, SplitState
from .freezing import entries_of
from .optimizers import call_update, goes_by_entry
from .packing import Packed, pack, select_packed, select_value
from .variables import Variables


def update_around_frozen(
    optimizer: Optimizer,
    partition: Partition,
    current: Variables,
    gradient: list[Value],
    finite: Value,
) -> Variables:
    """Run the optimiser once for each count group, and keep that group's part of each result.

    Every run sees all that is trained, so that a clipped norm is the joint one. Compilation drops
    the work whose results are not kept.
    """
    layout = current.params.layout
    trained = _Trained(optimizer, partition, layout)
    gradient = trained.masked(gradient)
    like = pack(trained.as_argument(current.params.values), "params")
    before = SplitState.of(current.opt_state.tree(), current.params)
    params = list(current.params.values)
    moments = {path: list(values) for path, values in before.moments.items()}
    by_entry = {path: ByEntry(parts) for path, parts in before.by_entry.items()}
    states: dict[int | None, GroupState] = dict(enumerate(current.count_groups.tree()))
    states[None] = current.counts.tree()[0], before.others
    writes: list[tuple[list[Value], Piece, Value]] = []  # which wait until all runs have read
    rules = _sharing_rates(optimizer)
    for group in dict.fromkeys([None, *(piece.group for piece in trained.pieces)]):
        count, others = states[group]
        state = before._replace(others=before.others | others).tree(trained.as_argument)
        grads = trained.as_argument(gradient)
        updates, state = call_update(next(rules), grads, state, like.tree(), count)
        after = SplitState.of(state, like)
        changes = like.layout.match(updates, "the optimiser's updates")
        for piece, change in trained.results_of(group, changes):
            writes.append((params, piece, P.add(piece.of(params), change)))
        for path, values in after.moments.items():
            moment = moments.setdefault(path, values)  # a user's rule may add one in any step
            writes += [(moment, *pair) for pair in trained.results_of(group, values)]
        for path, parts in after.by_entry.items():
            for name in parts:
                if name in trained.entries and trained.entries[name].group == group:
                    old = before.by_entry[path][name]
                    by_entry[path][name] = _select_tree(finite, parts[name], old)
        states[group] = count + 1, after.others
    if after.structure != before.structure and not concrete(finite, "skipping a step"):
        return current
    selected = [select_value(finite, new, piece.of(values)) for values, piece, new in writes]
    for (values, piece, _), new in zip(writes, selected, strict=True):
        piece.put(values, new)
    others = _select_tree(finite, states.pop(None)[1], before.others)
    opt_state = SplitState(moments, by_entry, others, after.structure).tree(layout.rebuild)
    groups = pack(tuple(states.values()), "count_groups")
    return current._replace(
        params=Packed(params, layout),
        opt_state=pack(opt_state, "state"),
        count_groups=select_packed(finite, groups, current.count_groups),
    )


def _select_tree(finite: Value, new: Tree, old: Tree) -> Tree:
    return select_packed(finite, pack(new, "state"), pack(old, "state")).tree()


class _Trained:
    """The pieces that are trained, and the form in which an optimiser gets them.

    Our elementwise rules get a list of those pieces alone. Other rules may look at names and
    shapes, so they get whole trees, with a zero gradient for what is frozen.
    """

    def __init__(self, optimizer: Optimizer, partition: Partition, layout: Layout) -> None:
        self.pieces = partition.trained(layout)
        self.entries: dict[str, Piece] = {}
        self._layout, self._as_list = layout, is_built_in(optimizer)
        if goes_by_entry(optimizer):
            # With a piece for each entry, compilation can drop all work on the frozen ones.
            self.entries = _by_entry(self.pieces, layout)
            self.pieces, self._as_list = list(self.entries.values()), False

    def masked(self, gradient: list[Value]) -> list[Value]:
        if self._as_list:
            return gradient
        return [_zero_outside(self.pieces, gradient, place) for place in range(len(gradient))]

    def as_argument(self, values: list[Value]) -> Tree:
        """Values like the parameters', in the form that the optimiser gets."""
        if self._as_list:
            return [wrap_array(piece.of(values)) for piece in self.pieces]
        return self._layout.rebuild(values)

    def results_of(self, group: int | None, results: list[Value]) -> Iterator[tuple[Piece, Value]]:
        """Each piece of a group, with its part of values that came back in that form."""
        for number, piece in enumerate(self.pieces):
            if piece.group == group:
                yield piece, results[number] if self._as_list else piece.of(results)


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
    """The optimiser, and then copies whose schedules repeat the rates that it used. A schedule
    therefore follows the step of the whole run, and not a group's count."""
    rates: list[object] = []

    def note(schedule: Callable[[object], object], step: object) -> object:
        rates.append(schedule(step))
        return rates[-1]

    yield with_schedules(optimizer, note)
    noted = itertools.cycle(rates)
    yield from itertools.repeat(with_schedules(optimizer, lambda schedule, step: next(noted)))
