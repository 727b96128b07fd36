"""Finds the repetitions that an unrolled Python loop leaves in a graph.

Candidates are stretches in which the nodes' kinds are periodic. Each is then cut down to the steps
that also read their operands from the same relative positions.
"""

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
# Unrolled code fuses across steps, so nothing is rolled unless all repetitions together have this
# many steps or nodes.
_ENOUGH_STEPS = 200
_ENOUGH_NODES = 2000
# Compiling a loop costs about as much as compiling this many more nodes than its body has.
_LOOP_OVERHEAD = 30
# In bytes. A stack above _LARGE is never assembled by copying, and one above _HUGE is not kept for
# the sake of a few rows.
_LARGE = 1 << 16
_HUGE = 1 << 20
_MOST_PERIODS = 12


class Repetition(NamedTuple):
    """Consecutive nodes of a NumberedGraph: `steps` steps of `period` nodes each, from the position
    `start`."""

    start: int
    period: int
    steps: int

    @property
    def end(self) -> int:
        return self.start + self.period * self.steps

    def part(self, first: int, stop: int) -> Repetition:
        """The steps from `first` up to `stop`."""
        return Repetition(self.start + first * self.period, self.period, stop - first)

    def results(self, numbered: NumberedGraph) -> np.ndarray:
        """The numbers of the variables that it defines, a row for each step."""
        first, stop = numbered.first_result[[self.start, self.end]]
        return np.arange(first, stop).reshape(self.steps, -1)

    def operands(self, numbered: NumberedGraph) -> np.ndarray:
        """The numbers of the variables that it reads, a row for each step."""
        first, stop = numbered.first_operand[[self.start, self.end]]
        return numbered.operands[first:stop].reshape(self.steps, -1)


def find_repetitions(numbered: NumberedGraph) -> list[Repetition]:
    """The repetitions that should become loops, in order. Each operand of a step comes either from
    before the repetition, or from a fixed position in the same step or in one of the last few."""
    repetitions = _without_costly_stacks(numbered, sorted(_best_repetitions(numbered)))
    steps, nodes = (
        sum(repetition.steps for repetition in repetitions),
        sum(repetition.end - repetition.start for repetition in repetitions),
    )
    return repetitions if steps >= _ENOUGH_STEPS or nodes >= _ENOUGH_NODES else []


def _best_repetitions(numbered: NumberedGraph) -> Iterator[Repetition]:
    """Repetitions that do not overlap, chosen greedily by the number of nodes that they save. A
    candidate is checked only when it reaches the top of the heap, and what is left of it is pushed
    again."""
    taken = np.zeros(len(numbered.nodes), bool)
    pending: list[tuple[int, Repetition, bool]] = []

    def push(repetitions: Iterable[Repetition], checked: bool) -> None:
        for repetition in _long_enough(repetitions):
            heapq.heappush(
                pending, (repetition.period * (2 - repetition.steps), repetition, checked)
            )

    for period in _likely_periods(numbered.kinds):
        push(_periodic(numbered.kinds, period), checked=False)
    while pending:
        _, repetition, checked = heapq.heappop(pending)
        blocked = taken[repetition.start : repetition.end].reshape(repetition.steps, -1).any(axis=1)
        if blocked.any():
            push(
                [repetition.part(*ends) for ends in _stretches(np.logical_not(blocked)).tolist()],
                checked=False,
            )
        elif checked:
            taken[repetition.start : repetition.end] = True
            yield repetition
        else:
            for part in _regular_parts(numbered, repetition):
                push(_without_sparse_uses(numbered, part), checked=True)


def _likely_periods(kinds: np.ndarray) -> list[int]:
    """The commonest distances between equal sequences of 1, 4 or 32 kinds. Their small multiples
    are included, since steps of the same kinds may alternate in what they read."""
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


def _long_enough(repetitions: Iterable[Repetition]) -> list[Repetition]:
    """Those repetitions that are long enough to be worth a loop."""
    return [
        repetition
        for repetition in repetitions
        if repetition.steps >= _LEAST_STEPS
        and repetition.period * (repetition.steps - 2) > _LOOP_OVERHEAD
    ]


def _periodic(kinds: np.ndarray, period: int) -> list[Repetition]:
    """The repetitions in which the nodes' kinds have this period."""
    bounds = _stretches(kinds[period:] == kinds[:-period])
    bounds = bounds[bounds[:, 1] - bounds[:, 0] >= (_LEAST_STEPS - 1) * period]
    return [
        Repetition(start, period, (stop - start) // period + 1) for start, stop in bounds.tolist()
    ]


class _OperandOffsets(NamedTuple):
    """Where the steps of a repetition get their operands.

    `offsets` has a row for each step: the numbers of its operands, relative to its first result.
    `inner` flags the operands that come from the same or a recent step, as judged at the middle
    step.
    """

    offsets: np.ndarray
    inner: np.ndarray
    width: int  # the results of a step

    @staticmethod
    def of(numbered: NumberedGraph, repetition: Repetition) -> _OperandOffsets:
        first, second = numbered.first_result[
            [repetition.start, repetition.start + repetition.period]
        ]
        width, middle = int(second - first), repetition.steps // 2
        operands = repetition.operands(numbered)
        offsets = operands - (first + width * np.arange(repetition.steps))[:, None]
        steady = (offsets[middle] == offsets[middle + 1]) & (operands[middle] >= 0)
        return _OperandOffsets(offsets, steady & (offsets[middle] >= -_MOST_LAG * width), width)

    @property
    def of_inner(self) -> np.ndarray:
        """The middle step's offsets of the inner operands."""
        return self.offsets[len(self.offsets) // 2, self.inner]


def _regular_parts(numbered: NumberedGraph, whole: Repetition) -> Iterator[Repetition]:
    """The parts of a repetition whose steps all have the same offsets for their inner operands."""
    pending = [whole]
    while pending:
        repetition = pending.pop()
        pattern = _OperandOffsets.of(numbered, repetition)
        if not pattern.width:
            continue
        bounds = _stretches((pattern.offsets[:, pattern.inner] == pattern.of_inner).all(axis=1))
        first, stop = bounds[np.searchsorted(bounds[:, 1], repetition.steps // 2, "right")].tolist()
        # The other operands have to be defined before the loop starts.
        latest = repetition.operands(numbered)[first:stop, ~pattern.inner].max(initial=-1)
        first = max(
            first, int(latest - numbered.first_result[repetition.start]) // pattern.width + 1
        )
        if _long_enough([part := repetition.part(first, stop)]):
            yield _with_fewest_carries(numbered, part)
            pending += _long_enough(
                [repetition.part(0, first), repetition.part(stop, repetition.steps)]
            )


def _with_fewest_carries(numbered: NumberedGraph, repetition: Repetition) -> Repetition:
    """The repetition with its step boundary moved to where the fewest bytes are carried across."""
    pattern, period = _OperandOffsets.of(numbered, repetition), repetition.period
    step = slice(repetition.start, repetition.start + period + 1)
    readers = np.repeat(np.arange(period), np.diff(numbered.first_operand[step]))[pattern.inner]
    producers = np.repeat(np.arange(period), np.diff(numbered.first_result[step]))
    lags, results = np.divmod(pattern.of_inner, pattern.width)
    last = producers.copy()
    np.maximum.at(last, results, readers - lags * period)
    # Each carry costs a copy, however small it is. A product that is carried also cannot fuse with
    # its readers.
    products = [
        numbered.nodes[repetition.start + maker].primitive is P.contract_p for maker in producers
    ]
    costs = (numbered.sizes(repetition.part(0, 1).results(numbered)[0]) + 256) * np.where(
        products, 2, 1
    )
    changes = np.zeros((_MOST_LAG + 2) * period, np.int64)
    np.add.at(changes, producers + 1, costs)
    np.subtract.at(changes, last + 1, costs)
    shift = int(changes.cumsum().reshape(-1, period).sum(axis=0).argmin())
    if shift == 0 or repetition.steps == _LEAST_STEPS:
        return repetition
    return Repetition(repetition.start + shift, period, repetition.steps - 1)


def _without_sparse_uses(numbered: NumberedGraph, repetition: Repetition) -> list[Repetition]:
    """The repetition without the few steps whose large results are read later, such as snapshots. A
    loop stacks a result for all of its steps or for none, so those steps stay outside it. If they
    come at regular intervals, a repetition with one interval as its step is a candidate too."""
    pattern, results = _OperandOffsets.of(numbered, repetition), repetition.results(numbered)
    used = numbered.last_use[results] >= repetition.end
    for offset in pattern.of_inner[
        pattern.of_inner < 0
    ].tolist():  # the final carries need no stack
        lag, result = divmod(offset, pattern.width)
        used[lag:, result] = False
    sparse = (4 * used.sum(axis=0) < repetition.steps) & (
        numbered.sizes(results[0]) * repetition.steps > _HUGE
    )
    outside = used[:, sparse].any(axis=1)
    parts = [repetition.part(*ends) for ends in _stretches(~outside).tolist()]
    interval = int(np.gcd.reduce(np.diff(np.flatnonzero(outside[:-1]))))
    if interval > 1 and _long_enough(
        [
            longer := Repetition(
                repetition.start, repetition.period * interval, repetition.steps // interval
            )
        ]
    ):
        parts += _without_sparse_uses(numbered, longer)
    return parts


def _without_costly_stacks(
    numbered: NumberedGraph, repetitions: list[Repetition]
) -> list[Repetition]:
    """Cut each repetition so that every large operand comes from the stack of a single earlier
    loop. Drop those whose stacks would take too many copies to build or to take apart."""
    owners = np.full(len(numbered.variables) + 1, -1)  # each variable's run, if it has one
    is_output = np.zeros(len(owners), bool)
    is_output[numbered.outputs] = True
    fitted: list[Repetition] = []
    for repetition in repetitions:
        operands = repetition.operands(numbered)[:, ~_OperandOffsets.of(numbered, repetition).inner]
        varying = np.unique(operands[:, (operands != operands[0]).any(axis=0)], axis=1)
        large = numbered.sizes(varying[0]) * repetition.steps > _LARGE
        cuts = np.flatnonzero(np.diff(owners[varying[:, large]], axis=0).any(axis=1)) + 1
        for first, stop in itertools.pairwise([0, *cuts.tolist(), repetition.steps]):
            if not _long_enough([part := repetition.part(first, stop)]):
                continue
            results, loose = part.results(numbered), owners[varying[first:stop]] < 0
            copies = loose.sum() + is_output[results].sum()
            if 4 * copies <= part.end - part.start and not loose[:, large].any():
                owners[results] = len(fitted)
                fitted.append(part)
    return fitted
