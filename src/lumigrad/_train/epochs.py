"""The two ways of running epochs: looping in native code, and feeding batches from Python."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .._core import INT64, trees
from .._core.errors import ArgumentError
from .batching import LOG_SIZE, Cursor, LoopStep, Split
from .data import is_mapped
from .engine import Engine, Job
from .history import History, Tally
from .objectives import Objective
from .packing import aligned_copy, pack_data, portable_dtype, retyped
from .programs import Header, reported_step
from .progress import Progress

# How long native code runs before Python can see Ctrl-C and redraw the progress bar.
SECONDS_A_CALL = 0.05
FASTEST_GROWTH = 16


class FedEpochs:
    """Takes each batch from `source()`, which gives an epoch's batches."""

    def __init__(
        self,
        engine: Engine,
        objective: Objective,
        source: Callable[[], Iterable[Any]],
        history: History,
    ) -> None:
        self._engine = engine
        self._objective = objective
        self._source = source
        self._tally = Tally(history.loss, history.stats)
        self._epoch = 0

    def run_until(self, epochs: int, progress: Progress) -> None:
        while self._epoch < epochs:
            header = None
            for batch in self._source():
                report, header = self._engine.call(reported_step, self._objective, batch)
                self._tally.add(header.columns, report, 1, self._epoch, header.rows)
                progress.show()
            if header is None:
                raise empty_epoch(self._epoch + 1)
            self._epoch += 1
            self._tally.close(self._epoch)


def empty_epoch(epoch: int) -> Exception:
    return ArgumentError(
        f"fit: batches gave nothing in epoch {epoch}, so the epoch is empty. A generator is used "
        "up after one pass: give a list, or an object whose __iter__ starts again."
    )


def can_gather_from(leaf: Any, on_device: bool) -> bool:
    """Whether native code can take rows from the leaf, as it is or after a copy that fits."""
    if not isinstance(leaf, np.ndarray) or not is_mapped(leaf):
        return True
    dense = leaf.flags.c_contiguous or leaf.flags.f_contiguous
    return (
        not on_device and dense and leaf.flags.aligned and leaf.dtype == portable_dtype(leaf.dtype)
    )


class NativeEpochs:
    """Repeats a LoopStep, across the ends of epochs too. With no `split`, an epoch is one step."""

    def __init__(
        self,
        engine: Engine,
        objective: Objective,
        data: tuple[list[Any], trees.Structure],
        split: Split | None,
        seed: np.ndarray | None,
        history: History,
    ) -> None:
        self._engine = engine
        self._objective = objective
        self._per_epoch = split.count if split else 1
        self._regular = split.regular if split and split.last else None
        self._tally = Tally(history.loss, history.stats, self._per_epoch)
        self._cursor = Cursor(
            np.zeros((), INT64),
            np.zeros((), INT64),
            aligned_copy(np.zeros(LOG_SIZE)),
            np.zeros(2, np.uint32) if seed is None else seed,
        )
        leaves, structure = data
        dtype = engine.method.dtype if split is None else None
        dense = [_dense(leaf, dtype) for leaf in leaves]
        self._copies = [pair for pair in zip(dense, leaves, strict=True) if pair[0] is not pair[1]]
        self._data = structure.unflatten(dense)
        given = pack_data((tuple(self._cursor), self._data), "data")
        arrays = engine.placed(given.values[len(self._cursor) :], "data")
        transposed = tuple(isinstance(a, np.ndarray) and a.flags.fnc for a in arrays)
        arrays = [
            array.T if flag else array for array, flag in zip(arrays, transposed, strict=True)
        ]
        self._values = [*self._cursor, *arrays]
        self._layout = retyped(given.layout, self._values)
        self._programs = [
            LoopStep(split, seed is not None, last, transposed) for last in (False, True)
        ]
        self._jobs: dict[bool, Job] = {}
        self._steps = 0
        self._stride = 2  # the steps that fit in one native call

    def run_until(self, epochs: int, progress: Progress) -> None:
        if self._steps:
            # A callback may have edited the data in place, to draw new points for example.
            for copy, original in self._copies:
                copy[...] = original
            if self._engine.device is not None:
                del self._values[len(self._cursor) :]
                self._values += self._engine.placed(pack_data(self._data, "data").values, "data")
        end = epochs * self._per_epoch
        summed = time.perf_counter()
        while self._steps < end:
            number = self._steps % self._per_epoch
            stop = end if self._regular is None else self._steps - number + self._regular
            now = self._run(number, max(stop - self._steps, 1))
            if now - summed > SECONDS_A_CALL:
                self._tally.close(self._steps // self._per_epoch)
                progress.show(self._steps % self._per_epoch / self._per_epoch)
                summed = now
        self._tally.close(epochs)

    def _run(self, number: int, most: int) -> float:
        """Take from 1 to `most` steps from batch `number` on, and give the time afterwards."""
        job, cursor = self._job(number == self._regular), self._cursor
        cursor.number[()], cursor.done[()] = number, 0
        if most > 1 and job.recording is not None:
            header = job.build([cursor.log])[1]  # the header is the same for any report
            count = min(most, self._stride, LOG_SIZE // header.width)
            started = time.perf_counter()
            # A guard may stop it early, and then the cursor tells how far it came.
            if count > 1 and (job.repeat(self._values, count) or cursor.done):
                now, count = time.perf_counter(), int(cursor.done)
                fitting = SECONDS_A_CALL * count / max(now - started, 1e-7)
                self._stride = max(1, int(min(fitting, FASTEST_GROWTH * self._stride)))
                self._keep(cursor.log[: count * header.width].copy(), header, count)
                return now
        started = time.perf_counter()
        report, header = job.run(self._values)
        self._keep(report, header, 1)
        now = time.perf_counter()
        if now - started < SECONDS_A_CALL / 2:
            self._stride = max(self._stride, 2)
        return now

    def _job(self, is_last: bool) -> Job:
        job = self._jobs.get(is_last)
        if job is None or job.schema is not self._engine.store.schema:
            job = self._engine.job(self._programs[is_last], self._objective, self._layout)
            self._jobs[is_last] = job
        return job

    def _keep(self, reports: np.ndarray, header: Header, count: int) -> None:
        self._tally.add(header.columns, reports, count, self._steps, header.rows)
        self._steps += count


def _dense(leaf: Any, dtype: np.dtype | None) -> Any:
    """The leaf in a form that an executable reads without copying it on each call. Given `dtype`,
    floating arrays are cast to it once, and not at each step. A memory map is left as it is."""
    if not isinstance(leaf, np.ndarray) or is_mapped(leaf):
        return leaf
    # Rows are quickest to gather in C order, which is worth one copy.
    if dtype is None or leaf.dtype.kind != "f":
        dtype = portable_dtype(leaf.dtype)
    return np.require(leaf, dtype, ["C_CONTIGUOUS", "ALIGNED"])
