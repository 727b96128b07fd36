"""Finds the runs of nodes that a Python loop left on a tape: one step after another, all alike."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from .. import _primitives as P
from .numbering import NumberedGraph

# A step may read what was made this many steps before, as multistep methods do.
_MOST_LAG = 6
_LEAST_STEPS = _MOST_LAG + 2
# Unrolled code fuses across steps, so it stays unless all runs have this many steps or nodes.
_ENOUGH_STEPS = 200
_ENOUGH_NODES = 2000
# Compiling a loop costs about as much as compiling this many more nodes than its body has.
_LOOP_OVERHEAD = 30
# A stack of more bytes than this is not copied, and one of more than that has few unread rows.
_LARGE = 1 << 16
_HUGE = 1 << 20
_MOST_PERIODS = 12


class Repetition(NamedTuple):
    """`steps` times `period` nodes of a listing, from the position `start`."""

    start: int
    period: int
    steps: int

    @property
    def end(self) -> int:
        return self.start + self.period * self.steps

    def part(self, first: int, stop: int) -> Repetition:
        return Repetition(self.start + first * self.period, self.period, stop - first)

    def results(self, numbered: NumberedGraph) -> np.ndarray:
        """The numbers of the variables that it defines, a row for each step."""
        first, stop = numbered.first_result[[self.start, self.end]]
        return np.arange(first, stop).reshape(self.steps, -1)

    def operands(self, numbered: NumberedGraph) -> np.ndarray:
        """The numbers of the variables that it reads, a row for each step."""
        first, stop = numbered.first_operand[[self.start, self.end]]
        return numbered.operands[first:stop].reshape(self.steps, -1)


def find_runs(numbered: NumberedGraph) -> list[Repetition]:
    """Runs that can become loops, in order. Each operand of a step comes either from before the
    run, or from the same place in the same step or in one of the last few."""
    runs = _fitted(numbered, sorted(_best_runs(numbered)))
    steps, nodes = sum(run.steps for run in runs), sum(run.end - run.start for run in runs)
    return runs if steps >= _ENOUGH_STEPS or nodes >= _ENOUGH_NODES else []


def _best_runs(numbered: NumberedGraph) -> Iterator[Repetition]:
    """Runs that do not overlap, chosen greedily by the number of nodes that they save."""
    taken = np.zeros(len(numbered.nodes), bool)
    waiting: list[tuple[int, Repetition, bool]] = []

    def offer(runs: Iterable[Repetition], checked: bool) -> None:
        for run in _long(runs):
            heapq.heappush(waiting, (run.period * (2 - run.steps), run, checked))

    for period in _likely_periods(numbered.kinds):
        offer(_alike(numbered.kinds, period), checked=False)
    while waiting:
        _, run, checked = heapq.heappop(waiting)
        blocked = taken[run.start : run.end].reshape(run.steps, -1).any(axis=1)
        if blocked.any():
            offer(
                [run.part(*ends) for ends in _stretches(np.logical_not(blocked)).tolist()],
                checked=False,
            )
        elif checked:
            taken[run.start : run.end] = True
            yield run
        else:
            for part in _regular_parts(numbered, run):
                offer(_without_sparse_uses(numbered, part), checked=True)


def _likely_periods(kinds: np.ndarray) -> list[int]:
    """The commonest distances between a stretch of kinds and its next occurrence. Steps may
    alternate in their wiring alone, so small multiples count too."""
    periods: set[int] = set()
    stretches = kinds
    for width in (1, 2, 4, 8, 16, 32):
        if width in (1, 4, 32):
            order = np.argsort(stretches, kind="stable")
            gaps = np.diff(order)[np.diff(stretches[order]) == 0]
            distances, counts = np.unique(gaps, return_counts=True)
            scores = distances * counts * (counts >= _LEAST_STEPS - 1)
            scores[distances * _LEAST_STEPS > len(kinds)] = 0
            likeliest = np.argsort(-scores, kind="stable")[:_MOST_PERIODS]
            periods.update(distances[likeliest[scores[likeliest] > 0]].tolist())
        stretches = stretches[:-width] * (1_000_003 + 2 * width) + stretches[width:]  # a hash
    return sorted({period * times for period in periods for times in (1, 2, 3, 4)})


def _stretches(flags: np.ndarray) -> np.ndarray:
    """The start and the end of each stretch of true flags."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def _long(runs: Iterable[Repetition]) -> list[Repetition]:
    return [
        run
        for run in runs
        if run.steps >= _LEAST_STEPS and run.period * (run.steps - 2) > _LOOP_OVERHEAD
    ]


def _alike(kinds: np.ndarray, period: int) -> list[Repetition]:
    """The runs in which kinds repeat."""
    bounds = _stretches(kinds[period:] == kinds[:-period])
    bounds = bounds[bounds[:, 1] - bounds[:, 0] >= (_LEAST_STEPS - 1) * period]
    return [
        Repetition(start, period, (stop - start) // period + 1) for start, stop in bounds.tolist()
    ]


class _Wiring(NamedTuple):
    """How a run's middle step is connected. `offsets` has each step's operands, counted from that
    step's first result, and `inner` flags those that a recent step makes."""

    offsets: np.ndarray
    inner: np.ndarray
    width: int  # the results of a step

    @staticmethod
    def of(numbered: NumberedGraph, run: Repetition) -> _Wiring:
        first, second = numbered.first_result[[run.start, run.start + run.period]]
        width, middle = int(second - first), run.steps // 2
        operands = run.operands(numbered)
        offsets = operands - (first + width * np.arange(run.steps))[:, None]
        steady = (offsets[middle] == offsets[middle + 1]) & (operands[middle] >= 0)
        return _Wiring(offsets, steady & (offsets[middle] >= -_MOST_LAG * width), width)

    @property
    def usual(self) -> np.ndarray:
        return self.offsets[len(self.offsets) // 2, self.inner]


def _regular_parts(numbered: NumberedGraph, whole: Repetition) -> Iterator[Repetition]:
    """The parts of a run whose steps are also wired alike."""
    waiting = [whole]
    while waiting:
        run = waiting.pop()
        wiring = _Wiring.of(numbered, run)
        if not wiring.width:
            continue
        bounds = _stretches((wiring.offsets[:, wiring.inner] == wiring.usual).all(axis=1))
        first, stop = bounds[np.searchsorted(bounds[:, 1], run.steps // 2, "right")].tolist()
        # All else that it reads has to exist when it starts.
        latest = run.operands(numbered)[first:stop, ~wiring.inner].max(initial=-1)
        first = max(first, int(latest - numbered.first_result[run.start]) // wiring.width + 1)
        if _long([part := run.part(first, stop)]):
            yield _narrowest(numbered, part)
            waiting += _long([run.part(0, first), run.part(stop, run.steps)])


def _narrowest(numbered: NumberedGraph, run: Repetition) -> Repetition:
    """The run, starting at that place in a step where the fewest bytes are carried over."""
    wiring, period = _Wiring.of(numbered, run), run.period
    step = slice(run.start, run.start + period + 1)
    readers = np.repeat(np.arange(period), np.diff(numbered.first_operand[step]))[wiring.inner]
    makers = np.repeat(np.arange(period), np.diff(numbered.first_result[step]))
    lags, results = np.divmod(wiring.usual, wiring.width)
    last = makers.copy()
    np.maximum.at(last, results, readers - lags * period)
    # Each carry costs a copy, however small it is. A product loses its epilogue too.
    products = [numbered.nodes[run.start + maker].primitive is P.contract_p for maker in makers]
    costs = (numbered.sizes(run.part(0, 1).results(numbered)[0]) + 256) * np.where(products, 2, 1)
    changes = np.zeros((_MOST_LAG + 2) * period, np.int64)
    np.add.at(changes, makers + 1, costs)
    np.subtract.at(changes, last + 1, costs)
    shift = int(changes.cumsum().reshape(-1, period).sum(axis=0).argmin())
    if shift == 0 or run.steps == _LEAST_STEPS:
        return run
    return Repetition(run.start + shift, period, run.steps - 1)


def _without_sparse_uses(numbered: NumberedGraph, run: Repetition) -> list[Repetition]:
    """A loop keeps a result for all of its steps or for none. So the few steps of which a large
    result is read later, such as snapshots, stay outside. If they come at regular intervals, one
    interval may be a step instead."""
    wiring, results = _Wiring.of(numbered, run), run.results(numbered)
    used = numbered.last_use[results] >= run.end
    for offset in wiring.usual[wiring.usual < 0].tolist():  # the last carries are at hand
        lag, result = divmod(offset, wiring.width)
        used[lag:, result] = False
    sparse = (4 * used.sum(axis=0) < run.steps) & (numbered.sizes(results[0]) * run.steps > _HUGE)
    outside = used[:, sparse].any(axis=1)
    parts = [run.part(*ends) for ends in _stretches(~outside).tolist()]
    interval = int(np.gcd.reduce(np.diff(np.flatnonzero(outside[:-1]))))
    if interval > 1 and _long(
        [longer := Repetition(run.start, run.period * interval, run.steps // interval)]
    ):
        parts += _without_sparse_uses(numbered, longer)
    return parts


def _fitted(numbered: NumberedGraph, runs: list[Repetition]) -> list[Repetition]:
    """Cut each run so that every large operand comes from the stack of one earlier loop, and drop
    those that would spend their time on copies."""
    owners = np.full(len(numbered.variables) + 1, -1)  # each variable's run, if it has one
    is_output = np.zeros(len(owners), bool)
    is_output[numbered.outputs] = True
    fitted: list[Repetition] = []
    for run in runs:
        operands = run.operands(numbered)[:, ~_Wiring.of(numbered, run).inner]
        varying = np.unique(operands[:, (operands != operands[0]).any(axis=0)], axis=1)
        large = numbered.sizes(varying[0]) * run.steps > _LARGE
        cuts = np.flatnonzero(np.diff(owners[varying[:, large]], axis=0).any(axis=1)) + 1
        for first, stop in itertools.pairwise([0, *cuts.tolist(), run.steps]):
            if not _long([part := run.part(first, stop)]):
                continue
            results, loose = part.results(numbered), owners[varying[first:stop]] < 0
            copies = loose.sum() + is_output[results].sum()
            if 4 * copies <= part.end - part.start and not loose[:, large].any():
                owners[results] = len(fitted)
                fitted.append(part)
    return fitted
