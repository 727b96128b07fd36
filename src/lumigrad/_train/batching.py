"""How `fit` cuts its data into batches, inside a recording or in Python."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .. import _primitives as P
from .._core import INT64, Value, trees
from .._core.typing import Tree
from .._numpy_api import unwrap, wrap_array
from .._tape import Buffers
from .reports import ReportHeader
from .rows import has_rows
from .shuffling import shuffled
from .step import BoundObjective, Stepper
from .transitions import Result, reported_step
from .variables import Variables

LOG_SIZE = 8192  # float64 elements, for the reports of the steps of one native call
_ORDER_CHUNK = 1 << 16  # rows of an epoch's order that Python computes at a time


@dataclass(frozen=True)
class BatchPlan:
    """An epoch's batches: `regular` ones of `size` rows, then one of `last` rows unless it is 0."""

    rows: int
    size: int
    regular: int
    last: int

    @staticmethod
    def of(rows: int, size: int, drop_last: bool = False) -> BatchPlan:
        regular, last = divmod(rows, size)
        if drop_last:
            last = 0
        elif last == 1 and regular:
            # Batch norm cannot train on a single row.
            regular, last = regular - 1, size + 1
        if last and not regular:
            return BatchPlan(rows, last, 1, 0)
        return BatchPlan(rows, size, regular, last)

    @property
    def count(self) -> int:
        return self.regular + bool(self.last)

    def ranges(self) -> Iterator[tuple[int, int]]:
        for number in range(self.count):
            start = number * self.size
            yield start, start + (self.size if number < self.regular else self.last)


def batch_rows(
    plan: BatchPlan, seed: np.ndarray | None, epoch: int
) -> Iterator[slice | np.ndarray]:
    """The rows of each batch of an epoch, in the order that `FitStep` takes too."""
    first, order = 0, np.zeros(0, INT64)
    for start, stop in plan.ranges():
        if seed is None:
            yield slice(start, stop)
            continue
        if stop > first + len(order):
            positions = np.arange(start, min(stop + _ORDER_CHUNK, plan.rows), dtype=INT64)
            first, order = start, shuffled(positions, plan.rows, seed, np.asarray(epoch, INT64))
        yield order[start - first : stop - first]


class Cursor(NamedTuple):
    """The arrays with which a recording finds its batch and keeps its reports."""

    number: Value  # of the next batch in its epoch
    epoch: Value  # the steps attempted before this epoch, which with `seed` decide its order
    done: Value  # the steps taken in this native call
    log: Value  # their reports, one after another
    seed: Value


@dataclass(frozen=True)
class FitStep:
    """The transition for one step of `fit`. In place of a batch it gets a Cursor's Buffers, the
    whole data, and the rows to use or None. It picks its own batch and moves the cursor on, so that
    native code can repeat it.

    It gives the report's header, and the report itself only if that is too long for the log.
    """

    plan: BatchPlan | None  # None takes the data whole
    shuffle: bool
    is_last: bool  # whether it takes the batch of another size that ends an epoch
    transposed: tuple[bool, ...]  # the leaves in Fortran order, which are passed as transposes

    def __call__(
        self,
        stepper: Stepper,
        bound: BoundObjective,
        current: Variables,
        given: tuple[Buffers[None], Tree, np.ndarray | None],
    ) -> Result[tuple[ReportHeader, np.ndarray | None]]:
        buffers, data, subset = given
        cursor = Cursor(*buffers.values)
        leaves, structure = trees.flatten(data)
        leaves = [x.T if flag else x for x, flag in zip(leaves, self.transposed, strict=True)]
        if self.plan is not None:
            is_first, following = P.equal(cursor.number, 0), P.add(cursor.number, 1)
            if self.shuffle:
                attempted_steps = P.add(*current.counts.values)
                cursor = cursor._replace(epoch=P.select(is_first, attempted_steps, cursor.epoch))
            rows = self._rows(self.plan, cursor)
            if subset is not None:
                rows = P.gather(unwrap(subset), [rows])
            leaves = [wrap_array(P.gather(unwrap(x), [rows])) if has_rows(x) else x for x in leaves]
            number = P.select(P.less(following, self.plan.count), following, 0)
            cursor = cursor._replace(number=number)
        updated, (header, report) = reported_step(
            stepper, bound, current, structure.unflatten(leaves)
        )
        if header.width <= LOG_SIZE:
            start = P.broadcast_to(P.multiply(cursor.done, header.width), report.shape)
            places = P.add(start, np.arange(header.width, dtype=INT64))
            cursor = cursor._replace(log=P.scatter("set", cursor.log, unwrap(report), [places]))
        buffers.assign(None, cursor._replace(done=P.add(cursor.done, 1)))
        return updated, (header, None if header.width <= LOG_SIZE else report)

    def __str__(self) -> str:
        if self.plan is None:
            return "fit with one batch"
        size = self.plan.last if self.is_last else self.plan.size
        return f"fit with {'a last batch' if self.is_last else 'batches'} of {size} rows"

    def _rows(self, plan: BatchPlan, cursor: Cursor) -> Value:
        size = plan.last if self.is_last else plan.size
        start = P.broadcast_to(P.multiply(cursor.number, plan.size), (size,))
        rows = P.add(start, np.arange(size, dtype=INT64))
        return shuffled(rows, plan.rows, cursor.seed, cursor.epoch) if self.shuffle else rows
