"""The two ways of running epochs: looping in native code, and feeding batches from Python."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .._core import INT64
from .._core.errors import ArgumentError
from .._numpy_api import wrap_array
from .._tape import Buffers
from .._tape.buffers import owned_copy
from .batching import LOG_SIZE, Cursor, LoopStep
from .data import is_mapped
from .dataset import Dataset
from .engine import Engine
from .history import History, Tally
from .packing import as_arrays, portable_dtype
from .programs import Header, reported_step
from .progress import Progress
from .step import Problem

# How long native code runs before other threads get their turn and the progress bar is redrawn.
SECONDS_A_CALL = 0.05
FASTEST_GROWTH = 16


class FedEpochs:
    """Takes each batch from `source()`, which gives an epoch's batches."""

    def __init__(
        self,
        engine: Engine,
        problem: Problem,
        source: Callable[[], Iterable[Any]],
        history: History,
    ) -> None:
        self._engine = engine
        self._problem = problem
        self._source = source
        self._tally = Tally(history.loss, history.stats)
        self._epoch = 0

    def run_until(self, epochs: int, progress: Progress) -> None:
        while self._epoch < epochs:
            header = None
            for batch in self._source():
                header, report = self._engine.call(reported_step, *self._problem, batch)
                self._tally.add(header.columns, report, 1, self._epoch, header.rows)
                progress.show()
            if header is None:
                raise empty_epoch(self._epoch + 1)
            self._epoch += 1
            self._tally.close(self._epoch)

    def settle(self) -> None:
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
        problem: Problem,
        data: Dataset,
        seed: np.ndarray | None,
        history: History,
    ) -> None:
        self._engine = engine
        self._problem = problem
        split, self._subset = data.split, data.subset
        self._per_epoch = split.count if split else 1
        self._regular = split.regular if split and split.last else None
        self._tally = Tally(history.loss, history.stats, self._per_epoch)
        zero, words = np.zeros((), INT64), np.zeros(2, np.uint32) if seed is None else seed
        cursor = Cursor(zero, zero, zero, np.zeros(LOG_SIZE), words)
        self._cursor = Buffers(None, list(map(owned_copy, cursor)))
        leaves, self._structure = data.leaves, data.structure
        dtype = engine.method.dtype if split is None else None
        self._leaves = [_dense(leaf, dtype) for leaf in leaves]
        pairs = zip(self._leaves, leaves, strict=True)
        self._copies = [(copy, original) for copy, original in pairs if copy is not original]
        self._data = self._placed()
        transposed = tuple(map(self._is_transposed, self._leaves))
        self._programs = [
            LoopStep(split, seed is not None, last, transposed) for last in (False, True)
        ]
        # The first step and the Header of a native loop whose reports are not yet in the tally.
        self._unlogged: tuple[int, Header] | None = None
        self._stride = 2  # the steps that fit in one native call

    @property
    def _steps(self) -> int:
        return self._tally.steps

    def _is_transposed(self, leaf: object) -> bool:
        return isinstance(leaf, np.ndarray) and leaf.flags.fnc and self._engine.device is None

    def _placed(self) -> object:
        """The data as a LoopStep takes it. It is moved to a device once, and not at each step."""
        leaves = as_arrays([x.T if self._is_transposed(x) else x for x in self._leaves], "data")
        if (device := self._engine.device) is not None:
            leaves = [
                wrap_array(device.receive(x)) if isinstance(x, np.ndarray) else x for x in leaves
            ]
        return self._structure.unflatten(leaves)

    def run_until(self, epochs: int, progress: Progress) -> None:
        if self._steps and (self._copies or self._engine.device is not None):
            # A callback may have edited the data in place, to draw new points for example.
            for copy, original in self._copies:
                copy[...] = original
            self._data = self._placed()
        end = epochs * self._per_epoch
        summed = time.perf_counter()
        while self._steps < end:
            number = self._steps % self._per_epoch
            stop = end if self._regular is None else self._steps - number + self._regular
            planned = (end - self._steps) // (self._per_epoch if number == self._regular else 1)
            with self._engine.lock:
                self._run(number, max(stop - self._steps, 1), planned)
            if (now := time.perf_counter()) - summed > SECONDS_A_CALL:
                self._tally.close(self._steps // self._per_epoch)
                progress.show(self._steps % self._per_epoch / self._per_epoch)
                summed = now
        self._tally.close(epochs)

    def _run(self, number: int, most: int, planned: int) -> None:
        """Take from 1 to `most` steps from batch `number` on."""
        engine, cursor = self._engine, Cursor(*self._cursor.values)
        cursor.number[()], cursor.done[()] = number, 0
        given = (self._cursor, self._data, self._subset)
        call = (self._programs[number == self._regular], *self._problem, given)
        loop = engine.loop(*call)
        if loop is not None:
            header, report = loop.result
            self._unlogged, started = (self._steps, header), time.perf_counter()
            loop.run(min(most, self._stride, LOG_SIZE // header.width))
            fitting = SECONDS_A_CALL * int(cursor.done) / max(time.perf_counter() - started, 1e-7)
            self._stride = max(1, int(min(fitting, FASTEST_GROWTH * self._stride)))
        if not cursor.done:
            self._unlogged = None
            header, report = engine.run(*call, max(planned, 1))
        self._log(header, report)

    def _log(self, header: Header, report: np.ndarray | None) -> None:
        cursor = Cursor(*self._cursor.values)
        count = int(cursor.done)
        reports = cursor.log[: count * header.width].copy() if report is None else report
        self._tally.add(header.columns, reports, count, self._steps, header.rows)

    def settle(self) -> None:
        if (
            self._unlogged
            and self._unlogged[0] == self._steps
            and Cursor(*self._cursor.values).done
        ):
            self._log(self._unlogged[1], None)
        self._tally.close(self._steps // self._per_epoch)


def _dense(leaf: Any, dtype: np.dtype | None) -> Any:
    """The leaf in a form that an executable reads without copying it on each call. Given `dtype`,
    floating arrays are cast to it once, and not at each step. A memory map is left as it is."""
    if not isinstance(leaf, np.ndarray) or is_mapped(leaf):
        return leaf
    # Rows are quickest to gather in C order, which is worth one copy.
    if dtype is None or leaf.dtype.kind != "f":
        dtype = portable_dtype(leaf.dtype)
    return np.require(leaf, dtype, ["C_CONTIGUOUS", "ALIGNED"])
