"""`fit`: its arguments, and what happens between epochs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from .._core import trees
from .._core.errors import (
    ArgumentError,
    ArgumentTypeError,
    LumigradError,
    NonFiniteError,
    ShapeError,
)
from .._core.options import checked_count
from ..init._initializers import generator
from .batching import Split, host_rows, take_rows
from .callbacks import note_epoch_start, take_epoch_start
from .data import (
    Reading,
    count_rows,
    find_nonfinite,
    find_unequal_lengths,
    flatten_data,
    flatten_rows,
    has_rows,
    is_array_like,
)
from .engine import Engine
from .epochs import FedEpochs, NativeEpochs, can_gather_from
from .history import History, Tally
from .objectives import describe
from .programs import validate
from .progress import Progress
from .step import Problem

if TYPE_CHECKING:
    from .train_state import TrainState

Callback = Callable[["TrainState", History], Any]


class Epochs(Protocol):
    def run_until(self, epochs: int, progress: Progress) -> None: ...


class Dataset:
    """A tree of arrays, and how it is cut into batches. With no `batch_size` it stays whole."""

    def __init__(
        self, tree: Any, name: str, batch_size: int | None, drop_last: bool, reading: Reading
    ) -> None:
        flatten = flatten_data if batch_size is None else flatten_rows
        self.leaves, self.structure = flatten(tree, name, reading)
        self.split = None
        if batch_size is None:
            lengths = {len(leaf) for leaf in self.leaves if has_rows(leaf)}
            if lengths == {0}:
                raise ArgumentError(f"fit: {name} is empty: its arrays have no rows.")
            return
        rows = count_rows(self.leaves, self.structure, name)
        self.split = Split.of(rows, batch_size, drop_last)
        if not self.split.count:
            fix = " Lower batch_size, or leave out drop_last." if rows else ""
            raise ArgumentError(
                f"fit: an epoch would be empty: {name} has {rows} rows, which make no batch of "
                f"{batch_size}.{fix}"
            )

    def batches(self, seed: np.ndarray | None = None, epoch: int = 0) -> Iterable[Any]:
        if self.split is None:
            return [self.structure.unflatten(self.leaves)]
        batches = host_rows(self.split, seed, epoch)
        return (self.structure.unflatten(take_rows(self.leaves, rows)) for rows in batches)


def _is_stream(item: Any) -> bool:
    """Whether `item` gives batches, and is not itself a tree of data."""
    is_tree = trees.container_of(type(item)) is not None or is_array_like(item) or has_rows(item)
    return isinstance(item, Iterable) and not is_tree and not isinstance(item, str | bytes)


class Fit:
    """One call of `fit`, whose arguments are checked before any step is taken."""

    def __init__(self, engine: Engine, problem: Problem, batch_size: int | None) -> None:
        self._engine = engine
        self._problem = problem
        self._batch_size = (
            None if batch_size is None else checked_count("fit: batch_size", batch_size, 1)
        )
        self._history = History()
        self._data: Dataset | None = None
        self._validation: Callable[[], Iterable[Any]] | None = None
        self._validation_tally = Tally(self._history.val_loss, self._history.val_stats)
        self._epochs: Epochs

    def use_data(self, tree: Any, shuffle: bool, drop_last: bool, rng: Any) -> None:
        if _is_stream(tree) and not isinstance(tree, set | frozenset | range):
            raise ArgumentTypeError(
                f"fit: data must be a tree of arrays, got {describe(tree)}. "
                "Pass a stream of batches as batches=."
            )
        data = self._data = Dataset(tree, "data", self._batch_size, drop_last, self._engine.reading)
        source = generator(rng, "fit")
        seed = source.integers(2**32, size=2, dtype=np.uint32) if shuffle and data.split else None
        self._use_dataset(data, seed)

    def _use_dataset(self, data: Dataset, seed: np.ndarray | None) -> None:
        engine = self._engine
        gathers = all(can_gather_from(leaf, engine.device is not None) for leaf in data.leaves)
        if engine.compiled and (data.split is None or gathers):
            parts = (data.leaves, data.structure)
            self._epochs = NativeEpochs(
                engine, self._problem, parts, data.split, seed, self._history
            )
        else:
            self._feed(lambda: data.batches(seed, engine.variables.attempts))

    def use_stream(self, batches: Any) -> None:
        if not isinstance(batches, Iterable) and not hasattr(batches, "__getitem__"):
            raise ArgumentTypeError(
                f"fit: batches must be an iterable of batches, got {describe(batches)}. Give a "
                "list, or an object whose __iter__ starts an epoch."
            )
        if self._batch_size is not None:
            raise ArgumentError("fit: batches= is already cut up, so leave out batch_size.")
        self._feed(lambda: batches)

    def _feed(self, source: Callable[[], Iterable[Any]]) -> None:
        self._epochs = FedEpochs(self._engine, self._problem, source, self._history)

    def use_validation(self, validation: Any, streams: bool) -> None:
        is_batch_list = streams and isinstance(validation, list) and _are_batches(validation)
        if is_batch_list or _is_stream(validation):
            self._validation = lambda: validation
        else:
            reading = self._engine.reading
            data = Dataset(validation, "validation", self._batch_size, False, reading)
            self._validation = data.batches

    def run(self, ts: TrainState, epochs: int, callbacks: Any, wants_progress: bool) -> History:
        callbacks = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
        for callback in callbacks:
            if not callable(callback):
                raise ArgumentTypeError(
                    f"fit: a callback is a function callback(ts, history), got {callback!r}."
                )
        history = self._history
        needs_pauses = bool(callbacks or self._validation)
        paused = self._on_any_rank(f"fit (for {epochs} epochs)", needs_pauses)
        pauses = range(1, epochs + 1) if paused else [epochs]
        with Progress(epochs, history, wants_progress and not self._engine.ranks.rank) as progress:
            for epoch in pauses:
                if callbacks and self._validation is None:
                    note_epoch_start(ts, history)
                self._train_until(epoch, progress)
                if self._validation is not None:
                    try:
                        self._validate(self._validation(), epoch)
                    except Exception as error:
                        _add_context(error, f"Raised in the validation after epoch {epoch}.")
                        raise
                progress.show()
                # Each callback sees each epoch, even one after which another stops the run.
                verdicts = [callback(ts, history) for callback in callbacks]
                stops = any(verdict is True or verdict is np.True_ for verdict in verdicts)
                if self._on_any_rank("fit (after an epoch)", stops):
                    break
        take_epoch_start(history)
        for callback in callbacks:
            if hasattr(callback, "on_fit_end"):
                callback.on_fit_end(ts, history)
        self._engine.ranks.exchange("the end of fit")
        return history

    def _on_any_rank(self, what: str, holds: bool) -> bool:
        return any(self._engine.ranks.exchange(what, holds))

    def _train_until(self, epochs: int, progress: Progress) -> None:
        try:
            self._epochs.run_until(epochs, progress)
        except Exception as error:
            # An objective may mask NaN, and whole data may have any lengths, so these are
            # mentioned only after a failure.
            if self._data and isinstance(error, NonFiniteError | ShapeError):
                find = find_nonfinite if isinstance(error, NonFiniteError) else find_unequal_lengths
                if cause := find(self._data.leaves, self._data.structure, "data"):
                    _add_context(error, cause)
            step = f"step {int(np.asarray(self._engine.variables.counts.values[0]))}"
            if not str(error).startswith(step):
                _add_context(error, f"Raised at {step} of fit.")
            raise

    def _validate(self, batches: Iterable[Any], epoch: int) -> None:
        header = None
        for batch in batches:
            header, report = self._engine.call(validate, *self._problem, batch, "validation")
            self._validation_tally.add(header.columns, report, 1, epoch - 1, header.rows)
        if header is None:
            raise empty_validation(epoch)
        self._validation_tally.close(epoch)


def _add_context(error: Exception, sentence: str) -> None:
    """Our own messages get longer. The arguments of a user's error stay as they were raised."""
    if isinstance(error, LumigradError) and error.args == (str(error),):
        error.args = (f"{str(error).removesuffix('.')}. {sentence}",)
    else:
        error.add_note(sentence)


def empty_validation(epoch: int) -> Exception:
    return ArgumentError(
        f"fit: validation gave nothing in epoch {epoch}, so it is empty. Give arrays, or an object "
        "whose __iter__ starts again."
    )


def _are_batches(items: list[Any]) -> bool:
    """Whether a list holds batches such as (x, y), and is not itself one such as [x, y]."""
    return all(isinstance(item, tuple | list | dict) for item in items)
