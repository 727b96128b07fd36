"""What each step of `fit` reports, and the means of those reports by epoch.

A *report* is a float64 vector: 1 if the step was taken or 0 if it was skipped, then the loss, and
then each numeric stat, flattened. Native code can therefore log it without returning to Python.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .. import _primitives as P
from .._autodiff.boundary import Static
from .._core import FLOAT64, Shape, Value
from .._core.typing import Operand
from .history import Stats
from .packing import Packed

StatShapes = tuple[tuple[str, Shape], ...]  # the name and the shape of each stat in a report
_Reports = tuple[np.ndarray, int, int, int]  # the last four arguments of `EpochMeans.add`
_LOSS = None  # its name among the stats
_MOST_PENDING = 4096


class ReportHeader:
    """What is known of a report when it is recorded. It is no tuple, so that a replay returns it
    as one constant."""

    __lumigrad_watch__ = ()

    def __init__(self, stat_shapes: StatShapes, width: int, rows: int) -> None:
        self.stat_shapes = stat_shapes
        self.width = width  # the vector's length
        self.rows = rows  # of the batch, which is the report's weight in a mean


def make_report(is_taken: Value, loss: Value, stats: Packed) -> tuple[Value, StatShapes]:
    """A complex stat is reported as two real ones, and one that is no number is left out."""
    values = iter(stats.values)
    named = {}
    for path, slot in zip(stats.layout.structure.paths(), stats.layout.slots, strict=True):
        if isinstance(slot, Static) and type(slot.leaf) is not bool:
            continue
        name = path or "value"
        value = np.asarray(slot.leaf) if isinstance(slot, Static) else next(values)
        if value.dtype.kind in "biuf":
            named[name] = value
        elif value.dtype.kind == "c":
            named[f"{name}.real"], named[f"{name}.imag"] = P.real(value), P.imag(value)
    pieces = [
        P.reshape(P.cast(value, FLOAT64), (math.prod(value.shape),))
        for value in (is_taken, loss, *named.values())
    ]
    return P.concatenate(pieces, 0), tuple((name, value.shape) for name, value in named.items())


def report_fields(stat_shapes: StatShapes) -> Iterator[tuple[str | None, Shape, slice]]:
    """The name, shape and place in a report of the loss, and then of each stat."""
    stop = 1
    for name, shape in ((_LOSS, ()), *stat_shapes):
        start, stop = stop, stop + math.prod(shape)
        yield name, shape, slice(start, stop)


class EpochMeans:
    """Turns the reports of steps into means by epoch, and appends those to `loss` and `stats`.

    Reports are added one by one in order, so the means have the same bits however the steps were
    grouped into native calls. Ctrl-C may come anywhere. So each method works on copies and ends
    with one assignment, and repeating it overwrites whatever it had appended.
    """

    def __init__(self, loss: list[float], stats: Stats, steps_per_epoch: int = 1) -> None:
        self._loss = loss
        self._stats = stats
        self._steps_per_epoch = steps_per_epoch
        self.steps = 0  # how many reports were added
        self.closed = 0  # how many epochs have their means
        self._pending: list[tuple[StatShapes, _Reports]] = []
        # A row for each open epoch: the sum of its reports, weighted by rows.
        self._totals: dict[StatShapes, np.ndarray] = {}

    def add(
        self, stat_shapes: StatShapes, reports: np.ndarray, count: int, first: int, rows: int
    ) -> None:
        """Take the reports of `count` steps of `rows` rows each, from step number `first`."""
        item = stat_shapes, (reports, count, first, rows)
        # An append, but in one statement with the count, so that Ctrl-C cannot come between them.
        self._pending[len(self._pending) :], self.steps = [item], self.steps + count
        if len(self._pending) > _MOST_PENDING:
            self._totals, self._pending = self._summed(0), []

    def close(self, epochs: int) -> None:
        """Append the means of the epochs that have ended, up to a total of `epochs`."""
        count = epochs - self.closed
        if count == 0:
            return
        left = self._summed(count)
        by_name: dict[str | None, list[_Sums]] = defaultdict(list)
        for stat_shapes, totals in left.items():
            for name, shape, place in report_fields(stat_shapes):
                by_name[name].append(_Sums(shape, totals[:count, place], totals[:count, :1]))
            left[stat_shapes] = totals[count:]
        with np.errstate(all="ignore"):
            for name, parts in by_name.items():
                if name is not _LOSS and name not in self._stats:
                    self._stats[name] = [math.nan] * self.closed
                (self._loss if name is _LOSS else self._stats[name])[self.closed :] = _stat_means(
                    parts
                )
        self._totals, self._pending, self.closed = left, [], epochs

    def _summed(self, epochs: int) -> dict[StatShapes, np.ndarray]:
        """The totals with the pending reports added in. Each has at least `epochs` rows."""
        grouped: dict[StatShapes, list[_Reports]] = {
            stat_shapes: [] for stat_shapes in self._totals
        }
        for stat_shapes, item in self._pending:
            grouped.setdefault(stat_shapes, []).append(item)
        summed = {}
        for stat_shapes, pending in grouped.items():
            width = 2 + sum([math.prod(shape) for _, shape in stat_shapes])
            places = self._epochs_of(pending) if pending else np.zeros(1, int)
            before = self._totals.get(stat_shapes, ())
            totals = summed[stat_shapes] = np.zeros(
                (max(epochs, len(before), places[-1] + 1), width)
            )
            if len(before):
                totals[: len(before)] = before
            if pending:
                pieces, counts, _, rows = zip(*pending, strict=True)
                reports = np.concatenate(pieces).reshape(-1, width)
                reports[reports[:, 0] == 0] = 0  # a skipped step may hold NaN
                with np.errstate(all="ignore"):
                    reports *= np.array(rows).repeat(counts)[:, None]
                    cells = places[:, None] * width + np.arange(width)
                    np.add.at(totals.ravel(), cells.ravel(), reports.ravel())
        return summed

    def _epochs_of(self, pending: list[_Reports]) -> np.ndarray:
        """The open epoch that each report belongs to, counted from 0."""
        steps = np.concatenate([np.arange(first, first + count) for _, count, first, _ in pending])
        return steps // self._steps_per_epoch - self.closed


class _Sums(NamedTuple):
    """A stat in the steps where it has one shape. Each array has a row for each epoch."""

    shape: Shape
    sums: np.ndarray
    weights: np.ndarray


def _stat_means(parts: list[_Sums]) -> list[Operand]:
    """A stat's mean in each epoch. One whose shape varies is averaged over its elements too."""
    shape, sums, weights = parts[0]
    for other in parts[1:]:
        if other.shape != shape:
            shape, sums = (), _element_means(sums)
        sums = sums + (other.sums if shape else _element_means(other.sums))
        weights = weights + other.weights
    means = (sums / weights).reshape(len(sums), *shape)
    return list(means) if shape else means.tolist()


def _element_means(sums: np.ndarray) -> np.ndarray:
    return sums.sum(axis=1, keepdims=True) / max(sums.shape[1], 1)
