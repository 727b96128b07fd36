"""The optimiser's half of a step, which leaves frozen parameters and their state untouched.

Parameters that have been frozen have had fewer updates than the others. Those that were always
frozen together form a *cohort*. It has its own count, and its own copy of whatever optimiser state
is not laid out like the parameters, such as NAdam's product of momenta.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .. import _primitives as P
from .._autodiff.boundary import Layout
from .._core import Tracer, Value, concrete, is_tracing, trees, zeros
from .._core.errors import ArgumentTypeError
from .._numpy_api import is_numeric, unwrap, wrap, wrap_array
from .._tape import Tape
from ..optim import Optimizer
from ..optim._hyperparameters import Overridable, with_hyperparameters, with_schedules
from .freezing import Ranges
from .objectives import describe
from .optimizers import is_built_in, is_self_contained
from .packing import Packed, pack, same_layout
from .variables import Variables

# From this many parameters on, an eager step compiles its update, in which NumPy would pass over
# them some twenty times. For fewer, compiling would take longer than a thousand steps gain.
FEWEST_COMPILED = 1 << 15


class Piece(NamedTuple):
    """A run of elements in one of the parameters' values."""

    position: int
    start: int
    stop: int
    cohort: int | None  # None for what has never been frozen

    def of(self, values: Sequence[Value]) -> Value:
        value = values[self.position]
        is_whole = self.stop - self.start == value.size
        return value if is_whole else P.take_range(value, 0, self.start, self.stop)

    def put(self, values: list[Value], new: Value) -> None:
        old, region = values[self.position], [range(self.start, self.stop)]
        values[self.position] = new if new.size == old.size else P.update_region(old, new, region)


@dataclass(frozen=True)
class Rule:
    """An optimiser, whose numbers are placeholders for the hyperparameters, and what it updates."""

    optimizer: Optimizer
    frozen: Ranges = ()
    cohorts: tuple[Ranges, ...] = ()

    def pieces(self, layout: Layout) -> list[Piece]:
        """What is trained."""
        return [piece for piece, is_frozen in self._cut(layout) if not is_frozen]

    def _cut(self, layout: Layout) -> Iterator[tuple[Piece, bool]]:
        for position, like in enumerate(layout.types):
            frozen, *cohorts = [r[position] if r else () for r in (self.frozen, *self.cohorts)]
            ends = {0, like.size}.union(*frozen, *itertools.chain(*cohorts))
            for start, stop in itertools.pairwise(sorted(ends)):
                inside = [any(a <= start < b for a, b in r) for r in (frozen, *cohorts)]
                cohort = next((n for n, flag in enumerate(inside[1:]) if flag), None)
                yield Piece(position, start, stop, cohort), inside[0]

    def freezing(self, frozen: Ranges, now: Variables) -> tuple[Rule, Variables]:
        """With other ranges frozen. A cohort that they cut through becomes two."""
        rule, layout = replace(self, frozen=frozen), now.params.layout
        groups: dict[tuple[int | None, bool], list[Piece]] = {}
        for piece, is_frozen in rule._cut(layout):
            if is_frozen or piece.cohort is not None:
                groups.setdefault((piece.cohort, is_frozen), []).append(piece)
        step, own = now.counts.view()[0], now.cohorts.view()
        first = step, _Mirror.of(now.opt_state.view(), now.params).others
        cohorts = tuple([_ranges_of(pieces, layout) for pieces in groups.values()])
        states = tuple([first if cohort is None else own[cohort] for cohort, _ in groups])
        return replace(rule, cohorts=cohorts), now._replace(cohorts=pack(states, "cohorts"))

    def update(self, now: Variables, gradient: list[Value], finite: Value) -> Variables:
        """New parameters and optimiser state. If a traced `finite` is false, they are the old."""
        is_plain = not is_tracing() and not any(isinstance(part, Tracer) for part in gradient)
        is_large = sum([part.size for part in gradient]) >= FEWEST_COMPILED
        # Only our own rules are compiled, so that no code of the user's is ever skipped.
        if not (is_plain and is_large and is_self_contained(self.optimizer)):
            return self._update(now, gradient, finite)
        parts = [part.view() for part in now._replace(state=pack(None, "state"))]
        new = _compiled_update(self, parts, list(map(np.asarray, gradient)))
        return now._replace(**{name: pack(tree, name) for name, tree in new.items()})

    def _update(self, now: Variables, gradient: list[Value], finite: Value) -> Variables:
        optimizer = with_hyperparameters(self.optimizer, now.hyperparameters.tree())
        # Copies would take a tenth of an eager step on a large model.
        tree = Packed.view if is_built_in(optimizer) and not is_tracing() else Packed.tree
        if self.cohorts:
            return _CohortUpdate(self, optimizer, tree, now, finite).run(gradient)
        params, step = now.params, wrap(now.counts.values[0], weak=True)
        grads = tree(Packed(gradient, params.layout))
        updates, opt_state = _checked(optimizer, grads, tree(now.opt_state), tree(params), step)
        changes = params.layout.match(updates, f"{type(optimizer).__name__}.update: the updates")
        new = Packed(list(map(P.add, params.values, changes)), params.layout)
        return now._replace(
            params=choose(finite, new, params),
            opt_state=choose(finite, pack(opt_state, "the optimiser's state"), now.opt_state),
        )


def _update_trees(rule: Rule, parts: list[object], gradient: list[object]) -> dict[str, object]:
    now = Variables(*[pack(part, "a step") for part in parts])
    then = rule._update(now, list(map(unwrap, gradient)), np.asarray(True))
    return {name: getattr(then, name).tree() for name in ("params", "opt_state", "cohorts")}


_compiled_update = Tape(_update_trees, "the optimiser's update", static=1)


def _checked(optimizer: Optimizer, *arguments: object) -> Sequence[Any]:
    result = optimizer.update(*arguments)
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise ArgumentTypeError(
            f"{type(optimizer).__name__}.update must return (updates, opt_state), got "
            f"{describe(result)}."
        )
    return result


def choose(finite: Value, new: Packed, old: Packed) -> Packed:
    """`new` if the step counts, and otherwise `old`."""
    if not (isinstance(finite, Tracer) and same_layout(new.layout, old.layout)):
        return new if concrete(finite, "skipping a step") else old
    return Packed(
        [_chosen(finite, *pair) for pair in zip(new.values, old.values, strict=True)], old.layout
    )


def _chosen(finite: Value, new: Value, old: Value) -> Value:
    if new is old or not isinstance(finite, Tracer):
        return new
    return P.select(P.broadcast_to(finite, new.shape), new, old)


class _Mirror(NamedTuple):
    """An optimiser's state by path: the parts that are like the parameters, and the others."""

    alike: dict[str, Any]
    others: dict[str, Any]
    structure: trees.Structure

    @staticmethod
    def of(opt_state: object, params: Packed) -> _Mirror:
        shapes = [like.shape for like in params.layout.types]

        def is_alike(node: object) -> bool:
            leaves, structure = trees.flatten(node)
            floating = [
                np.shape(x) for x in leaves if is_numeric(x) and unwrap(x).dtype.kind in "fc"
            ]
            return structure == params.layout.structure and floating == shapes

        return _Mirror.split(opt_state, is_alike)

    @staticmethod
    def split(opt_state: object, is_alike: Callable[[object], bool]) -> _Mirror:
        leaves, structure = trees.flatten(opt_state, is_alike)
        mirror = _Mirror({}, {}, structure)
        for path, leaf in zip(structure.paths(), leaves, strict=True):
            (mirror.alike if is_alike(leaf) else mirror.others)[path] = leaf
        return mirror

    def joined(self, **parts: object) -> Any:
        """The state, with `parts` in place of those that have their paths."""
        named = self.alike | self.others | parts
        return self.structure.unflatten([named[path] for path in self.structure.paths()])


class _CohortUpdate:
    """Runs the optimiser for each cohort with its own count, and keeps its part of the result.

    Each run sees all that is trained, so that a clipped norm is the joint one; compiled code drops
    what is not kept. Our own rules get the trained pieces alone, in a list. A user's rule may look
    entries up by name, so it gets whole trees, with a zero gradient for what is frozen.
    """

    def __init__(
        self,
        rule: Rule,
        optimizer: Optimizer,
        tree: Callable[[Packed], Any],
        now: Variables,
        finite: Value,
    ) -> None:
        self._optimizer, self._tree, self._now, self._finite = optimizer, tree, now, finite
        self._layout, self._pieces = now.params.layout, rule.pieces(now.params.layout)
        self._in_pieces = is_built_in(optimizer)
        self._before = _Mirror.of(tree(now.opt_state), now.params)
        self._params = list(now.params.values)
        self._alike = {path: pack(part, path).values for path, part in self._before.alike.items()}

    def run(self, gradient: list[Value]) -> Variables:
        now, rates = self._now, []
        trained = [zeros(part) for part in gradient]
        for piece in self._pieces:
            piece.put(trained, piece.of(gradient))
        gradient = gradient if self._in_pieces else trained

        # Schedules follow the whole run's step, so later cohorts reuse the rates of the first.
        def noting(schedule: Overridable) -> Callable[[object], object]:
            return lambda step: rates.append(schedule(step)) or rates[-1]

        first = with_schedules(self._optimizer, noting)
        after = self._step(first, gradient, None, now.counts.tree()[0], {})
        own = list(now.cohorts.tree())
        for cohort in sorted({piece.cohort for piece in self._pieces if piece.cohort is not None}):
            noted = itertools.cycle(rates)
            optimizer = with_schedules(
                self._optimizer, lambda _, noted=noted: lambda _: next(noted)
            )
            count, others = own[cohort]
            own[cohort] = count + 1, self._step(optimizer, gradient, cohort, count, others).others
        others = choose(
            self._finite, pack(after.others, "state"), pack(self._before.others, "state")
        )
        alike = {path: self._tree(Packed(v, self._layout)) for path, v in self._alike.items()}
        if after.structure != self._before.structure and not concrete(
            self._finite, "skipping a step"
        ):
            return now
        return now._replace(
            params=Packed(self._params, self._layout),
            opt_state=pack(after.joined(**alike, **others.tree()), "the optimiser's state"),
            cohorts=choose(self._finite, pack(tuple(own), "cohorts"), now.cohorts),
        )

    def _shown(self, values: list[Value]) -> object:
        if self._in_pieces:
            return [wrap_array(piece.of(values)) for piece in self._pieces]
        return self._layout.unpack(values)

    def _step(
        self,
        optimizer: Optimizer,
        gradient: list[Value],
        cohort: int | None,
        count: object,
        others: dict[str, object],
    ) -> _Mirror:
        """Update one cohort's pieces of the parameters, and of the state that is like them."""
        before = self._before
        alike = {path: self._shown(pack(part, path).values) for path, part in before.alike.items()}
        own = pack(before.others | others, "the optimiser's state").tree()
        arguments = self._shown(gradient), before.joined(**alike, **own)
        updates, opt_state = _checked(
            optimizer, *arguments, self._shown(self._now.params.values), count
        )
        if self._in_pieces:
            after = _Mirror.split(opt_state, lambda node: type(node) is list)
        else:
            after = _Mirror.of(opt_state, self._now.params)
        for piece, change in self._pieces_of(updates, cohort):
            old = piece.of(self._now.params.values)
            piece.put(self._params, _chosen(self._finite, P.add(old, change), old))
        for path, part in after.alike.items():
            if path not in self._alike:  # a user's rule has made it in this step
                self._alike[path] = pack(part, path).values
            for piece, new in self._pieces_of(part, cohort):
                old = piece.of(pack(before.alike.get(path, part), path).values)
                piece.put(self._alike[path], _chosen(self._finite, new, old))
        return after

    def _pieces_of(self, shown: Any, cohort: int | None) -> list[tuple[Piece, Value]]:
        if self._in_pieces:
            values = list(map(unwrap, shown))
        else:
            whole = self._layout.match(shown, f"{type(self._optimizer).__name__}.update")
            values = [piece.of(whole) for piece in self._pieces]
        return [pair for pair in zip(self._pieces, values, strict=True) if pair[0].cohort == cohort]


def _ranges_of(pieces: Sequence[Piece], layout: Layout) -> Ranges:
    return tuple(
        tuple([(piece.start, piece.stop) for piece in pieces if piece.position == position])
        for position in range(len(layout.types))
    )


def untrained_cohort(
    optimizer: Optimizer, params: Packed, opt_state: object, frozen: Ranges
) -> list[tuple[Ranges, object]]:
    """The frozen pieces whose state is still the first, as a cohort with a count of zero."""
    first, now = (_Mirror.of(s, params) for s in (optimizer.init(params.tree()), opt_state))
    pairs = [
        (pack(first.alike[p], p), pack(now.alike[p], p)) for p in first.alike if p in now.alike
    ]
    pieces = [
        piece
        for piece, is_frozen in Rule(optimizer, frozen)._cut(params.layout)
        if is_frozen
        and all(np.array_equal(piece.of(a.values), piece.of(b.values)) for a, b in pairs)
    ]
    return [(_ranges_of(pieces, params.layout), (0, first.others))] if pieces and pairs else []
