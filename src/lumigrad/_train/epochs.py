"""The two ways of running epochs: looping in native code, and feeding batches from Python."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable

import numpy as np

from .._core import INT64
from .._core.errors import ArgumentError
from .._core.typing import Tree
from .._numpy_api import wrap_array
from .._tape import Buffers
from .._tape.buffers import owned_copy
from .batching import LOG_SIZE, Cursor, FitStep
from .data import as_arrays, is_mapped, portable_dtype
from .dataset import Dataset
from .engine import Engine
from .history import History
from .progress import Progress
from .reports import EpochMeans, ReportHeader
from .step import BoundObjective
from .transitions import reported_step

# How long native code runs before other threads get their turn and the progress bar is redrawn.
SECONDS_A_CALL = 0.05
_FASTEST_GROWTH = 16  # of the number of steps, from one native call to the next


class PythonEpochs:
    """Takes each batch from `source()`, which gives an epoch's batches."""

    def __init__(
        self,
        engine: Engine,
        bound: BoundObjective,
        source: Callable[[], Iterable[Tree]],
        history: History,
    ) -> None:
        self._engine = engine
        self._bound = bound
        self._source = source
        self._means = EpochMeans(history.loss, history.stats)
        self._epoch = 0

    def run_until(self, epochs: int, progress: Progress) -> None:
        while self._epoch < epochs:
            steps = self._means.steps
            for batch in self._source():
                self._step(batch)
                if progress.is_due():
                    self.flush()
                    progress.show()
            if self._means.steps == steps:
                raise ArgumentError(
                    f"fit: batches gave nothing in epoch {self._epoch + 1}, so the epoch is empty. "
                    "A generator is used up after one pass: give a list, or an object whose "
                    "__iter__ starts again."
                )
            self._epoch += 1
        self.flush()

    def _step(self, batch: Tree) -> None:
        header, report = self._engine.call(reported_step, *self._bound, batch)
        self._means.add(header.stat_shapes, report, 1, self._epoch, header.rows)

    def flush(self) -> None:
        self._means.close(self._epoch)


def can_gather_from(leaf: Tree, on_device: bool) -> bool:
    """Whether native code can take rows from the leaf, as it is or after a copy that fits."""
    if not isinstance(leaf, np.ndarray) or not is_mapped(leaf):
        return True
    dense = leaf.flags.c_contiguous or leaf.flags.f_contiguous
    return (
        not on_device and dense and leaf.flags.aligned and leaf.dtype == portable_dtype(leaf.dtype)
    )


class NativeEpochs:
    """Repeats a FitStep in native code, across the ends of epochs too. For data that is not cut
    into batches, an epoch is one step."""

    def __init__(
        self,
        engine: Engine,
        bound: BoundObjective,
        data: Dataset,
        seed: np.ndarray | None,
        history: History,
    ) -> None:
        self._engine = engine
        self._bound = bound
        plan, self._subset = data.plan, data.subset
        self._per_epoch = plan.count if plan else 1
        # The number of the batch of another size, if an epoch ends with one.
        self._odd_batch = plan.regular if plan and plan.last else None
        self._means = EpochMeans(history.loss, history.stats, self._per_epoch)
        zero, words = np.zeros((), INT64), np.zeros(2, np.uint32) if seed is None else seed
        cursor = Cursor(zero, zero, zero, np.zeros(LOG_SIZE), words)
        self._cursor = Buffers(None, list(map(owned_copy, cursor)))
        leaves, self._structure = data.leaves, data.structure
        dtype = engine.stepper.dtype if plan is None else None
        self._leaves = [_dense(leaf, dtype) for leaf in leaves]
        pairs = zip(self._leaves, leaves, strict=True)
        self._copied_leaves = [(copy, original) for copy, original in pairs if copy is not original]
        self._data = self._placed()
        transposed = tuple(map(self._is_transposed, self._leaves))
        self._transitions = [
            FitStep(plan, seed is not None, last, transposed) for last in (False, True)
        ]
        # The first step and the header of the latest native loop, for `flush` after Ctrl-C.
        self._unlogged: tuple[int, ReportHeader] | None = None
        self._steps_a_call = 2  # adapted, so that a call takes about SECONDS_A_CALL

    @property
    def _steps(self) -> int:
        return self._means.steps

    def _is_transposed(self, leaf: object) -> bool:
        return isinstance(leaf, np.ndarray) and leaf.flags.fnc and self._engine.device is None

    def _placed(self) -> object:
        """The data as a FitStep takes it. It is moved to a device once, and not at each step."""
        leaves = as_arrays([x.T if self._is_transposed(x) else x for x in self._leaves], "data")
        if (device := self._engine.device) is not None:
            leaves = [
                wrap_array(device.receive(x)) if isinstance(x, np.ndarray) else x for x in leaves
            ]
        return self._structure.unflatten(leaves)

    def run_until(self, epochs: int, progress: Progress) -> None:
        if self._steps and (self._copied_leaves or self._engine.device is not None):
            # A callback may have edited the data in place, to draw new points for example.
            for copy, original in self._copied_leaves:
                copy[...] = original
            self._data = self._placed()
        end = epochs * self._per_epoch
        summed = time.perf_counter()
        while self._steps < end:
            number = self._steps % self._per_epoch
            stop = end if self._odd_batch is None else self._steps - number + self._odd_batch
            planned = (end - self._steps) // (self._per_epoch if number == self._odd_batch else 1)
            with self._engine.lock:
                self._run(number, max(stop - self._steps, 1), planned)
            if (current := time.perf_counter()) - summed > SECONDS_A_CALL:
                self._means.close(self._steps // self._per_epoch)
                progress.show(self._steps % self._per_epoch / self._per_epoch)
                summed = current
        self._means.close(epochs)

    def _run(self, number: int, most: int, planned: int) -> None:
        """Take from 1 to `most` steps from batch `number` on."""
        engine, cursor = self._engine, Cursor(*self._cursor.values)
        cursor.number[()], cursor.done[()] = number, 0
        given = (self._cursor, self._data, self._subset)
        call = (self._transitions[number == self._odd_batch], *self._bound, given)
        repeater = engine.repeater(*call)
        if repeater is not None:
            header, report = repeater.result
            self._unlogged, started = (self._steps, header), time.perf_counter()
            repeater.run(min(most, self._steps_a_call, LOG_SIZE // header.width))
            fitting = SECONDS_A_CALL * int(cursor.done) / max(time.perf_counter() - started, 1e-7)
            self._steps_a_call = max(1, int(min(fitting, _FASTEST_GROWTH * self._steps_a_call)))
        if not cursor.done:  # there is no recording yet, or it failed: an ordinary call sees to it
            self._unlogged = None
            header, report = engine.run(*call, max(planned, 1))
        self._log(header, report)

    def _log(self, header: ReportHeader, report: np.ndarray | None) -> None:
        cursor = Cursor(*self._cursor.values)
        count = int(cursor.done)
        reports = cursor.log[: count * header.width].copy() if report is None else report
        self._means.add(header.stat_shapes, reports, count, self._steps, header.rows)

    def flush(self) -> None:
        if (
            self._unlogged
            and self._unlogged[0] == self._steps
            and Cursor(*self._cursor.values).done
        ):
            self._log(self._unlogged[1], None)
        self._means.close(self._steps // self._per_epoch)


def _dense(leaf: Tree, dtype: np.dtype | None) -> Tree:
    """The leaf in a form that an executable reads without copying it on each call. Given `dtype`,
    floating arrays are cast to it once, and not at each step. A memory map is left as it is."""
    if not isinstance(leaf, np.ndarray) or is_mapped(leaf):
        return leaf
    # Rows are quickest to gather in C order, which is worth one copy.
    if dtype is None or leaf.dtype.kind != "f":
        dtype = portable_dtype(leaf.dtype)
    return np.require(leaf, dtype, ["C_CONTIGUOUS", "ALIGNED"])
