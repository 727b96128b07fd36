"""How `fit` cuts its data into batches, inside a recording or on the host."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import _primitives as P
from .._autodiff.boundary import Layout
from .._core import INT64, Value
from .data import has_rows
from .objectives import Objective
from .packing import Packed, retyped
from .programs import Result, reported_step
from .shuffling import shuffled
from .step import Method, Variables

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
    """The buffers with which a recording finds its batch and keeps its reports."""

    number: Any  # of the next batch in its epoch
    done: Any  # steps of this native call
    log: Any
    seed: Any


_NUMBER, _DONE, _LOG = map(Cursor._fields.index, ("number", "done", "log"))


@dataclass(frozen=True)
class LoopStep:
    """The program for one step of `fit`. It is given a Cursor and the whole data, and moves the
    cursor on, so that it can be repeated without coming back to Python."""

    split: Split | None  # None takes the data whole
    shuffle: bool
    is_last: bool  # whether it takes the batch of another size that ends an epoch
    transposed: tuple[bool, ...]  # the arrays in Fortran order, which are passed as transposes

    def __call__(
        self, method: Method, objective: Objective, now: Variables, given: Packed
    ) -> Result:
        count = len(Cursor._fields)
        cursor = Cursor(*given.values[:count])
        values = [
            P.transpose(value, range(value.ndim)[::-1]) if flag else value
            for value, flag in zip(given.values[count:], self.transposed, strict=True)
        ]
        carried = {}
        if self.split is not None:
            rows = self._rows(self.split, cursor, now)
            values = [P.gather(value, [rows]) if value.shape else value for value in values]
            if not self.is_last:
                following = P.add(cursor.number, 1)
                carried[_NUMBER] = P.select(P.less(following, self.split.count), following, 0)
        layout = given.layout
        data = Layout(layout.structure.children[1], layout.slots[count:], ())
        then, returned, _ = reported_step(
            method, objective, now, Packed(values, retyped(data, values))
        )
        (report,) = returned.values
        (width,) = report.shape
        if not self.is_last and width <= LOG_SIZE:
            start = P.broadcast_to(P.multiply(cursor.done, width), report.shape)
            places = P.add(start, np.arange(width, dtype=INT64))
            carried[_DONE] = P.add(cursor.done, 1)
            carried[_LOG] = P.scatter("set", cursor.log, report, [places])
        return Result(then, returned, carried)

    def __str__(self) -> str:
        if self.split is None:
            return "fit with one batch"
        size = self.split.last if self.is_last else self.split.size
        return f"fit with {'a last batch' if self.is_last else 'batches'} of {size} rows"

    def _rows(self, split: Split, cursor: Cursor, now: Variables) -> Value:
        size = split.last if self.is_last else split.size
        start = P.broadcast_to(P.multiply(cursor.number, split.size), (size,))
        positions = P.add(start, np.arange(size, dtype=INT64))
        if not self.shuffle:
            return positions
        # An epoch is known by the number of steps, taken or skipped, that came before it.
        epoch = P.subtract(P.add(*now.counts.values), cursor.number)
        return shuffled(positions, split.rows, cursor.seed, epoch)
