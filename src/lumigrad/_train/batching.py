"""How `fit` cuts its data into batches, inside a recording or on the host."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import _primitives as P
from .._core import INT64, Value, trees
from .._numpy_api import unwrap, wrap_array
from .._tape import Buffers
from .data import has_rows
from .programs import Header, Result, reported_step
from .shuffling import shuffled
from .step import Method, Problem
from .variables import Variables

# The float64 elements that one native call has for the reports of its steps.
LOG_SIZE = 8192
ORDER_CHUNK = 1 << 16


@dataclass(frozen=True)
class Split:
    """An epoch's batches: `regular` ones of `size` rows, then one of `last` rows unless it is 0."""

    rows: int
    size: int
    regular: int
    last: int

    @staticmethod
    def of(rows: int, size: int, drop_last: bool = False) -> Split:
        regular, last = divmod(rows, size)
        if drop_last:
            last = 0
        elif last == 1 and regular:
            # Batch norm cannot train on a single row.
            regular, last = regular - 1, size + 1
        if last and not regular:
            return Split(rows, last, 1, 0)
        return Split(rows, size, regular, last)

    @property
    def count(self) -> int:
        return self.regular + bool(self.last)

    def ranges(self) -> Iterator[tuple[int, int]]:
        for number in range(self.count):
            start = number * self.size
            yield start, start + (self.size if number < self.regular else self.last)


def take_rows(leaves: list[Any], rows: Any) -> list[Any]:
    return [leaf[rows] if has_rows(leaf) else leaf for leaf in leaves]


def host_rows(split: Split, seed: np.ndarray | None, epoch: int) -> Iterator[slice | np.ndarray]:
    """The rows of each batch of an epoch, in the order that `LoopStep` takes too."""
    first, order = 0, np.zeros(0, INT64)
    for start, stop in split.ranges():
        if seed is None:
            yield slice(start, stop)
            continue
        if stop > first + len(order):
            positions = np.arange(start, min(stop + ORDER_CHUNK, split.rows), dtype=INT64)
            first, order = start, shuffled(positions, split.rows, seed, np.asarray(epoch, INT64))
        yield order[start - first : stop - first]


class Cursor(NamedTuple):
    """The arrays with which a recording finds its batch and keeps its reports."""

    number: Value  # of the next batch in its epoch
    epoch: Value  # which is known by the number of steps, taken or skipped, that came before it
    done: Value  # steps of this native call
    log: Value
    seed: Value


@dataclass(frozen=True)
class LoopStep:
    """The program for one step of `fit`. It is given a Cursor's Buffers, the whole data, and the
    numbers of the rows to use or None. It moves the cursor on, so that it can be repeated without
    coming back to Python.

    It gives the report's Header, and the report itself only if the log cannot hold it.
    """

    split: Split | None  # None takes the data whole
    shuffle: bool
    is_last: bool  # whether it takes the batch of another size that ends an epoch
    transposed: tuple[bool, ...]  # the leaves in Fortran order, which are passed as transposes

    def __call__(
        self,
        method: Method,
        problem: Problem,
        now: Variables,
        given: tuple[Buffers[None], Any, Any],
    ) -> Result[tuple[Header, np.ndarray | None]]:
        buffers, data, subset = given
        cursor = Cursor(*buffers.values)
        leaves, structure = trees.flatten(data)
        leaves = [x.T if flag else x for x, flag in zip(leaves, self.transposed, strict=True)]
        if self.split is not None:
            is_first, following = P.equal(cursor.number, 0), P.add(cursor.number, 1)
            if self.shuffle:
                attempts = P.add(*now.counts.values)
                cursor = cursor._replace(epoch=P.select(is_first, attempts, cursor.epoch))
            rows = self._rows(self.split, cursor)
            if subset is not None:
                rows = P.gather(unwrap(subset), [rows])
            leaves = [wrap_array(P.gather(unwrap(x), [rows])) if has_rows(x) else x for x in leaves]
            number = P.select(P.less(following, self.split.count), following, 0)
            cursor = cursor._replace(number=number)
        then, (header, report) = reported_step(method, problem, now, structure.unflatten(leaves))
        if header.width <= LOG_SIZE:
            start = P.broadcast_to(P.multiply(cursor.done, header.width), report.shape)
            places = P.add(start, np.arange(header.width, dtype=INT64))
            cursor = cursor._replace(log=P.scatter("set", cursor.log, unwrap(report), [places]))
        buffers.assign(None, cursor._replace(done=P.add(cursor.done, 1)))
        return then, (header, None if header.width <= LOG_SIZE else report)

    def __str__(self) -> str:
        if self.split is None:
            return "fit with one batch"
        size = self.split.last if self.is_last else self.split.size
        return f"fit with {'a last batch' if self.is_last else 'batches'} of {size} rows"

    def _rows(self, split: Split, cursor: Cursor) -> Value:
        size = split.last if self.is_last else split.size
        start = P.broadcast_to(P.multiply(cursor.number, split.size), (size,))
        rows = P.add(start, np.arange(size, dtype=INT64))
        return shuffled(rows, split.rows, cursor.seed, cursor.epoch) if self.shuffle else rows
