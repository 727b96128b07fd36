"""`fit`: its arguments, and what happens between epochs."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable
from typing import Protocol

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
from .._core.typing import Function, Seed, Tree
from ..init._initializers import generator
from .callbacks import EarlyStopping
from .data import is_array_like
from .dataset import Dataset
from .engine import Engine
from .epochs import NativeEpochs, PythonEpochs, can_gather_from
from .history import History
from .objectives import Objective, describe
from .progress import Progress
from .reports import EpochMeans
from .rows import find_nonfinite, find_unequal_lengths, has_rows
from .step import BoundObjective
from .train_variables import TrainVariables
from .transitions import validate


class Epochs(Protocol):
    def run_until(self, epochs: int, progress: Progress) -> None: ...

    def flush(self) -> None:
        """After an error or Ctrl-C, put every epoch that has ended into the history."""


def _is_stream(item: Tree) -> bool:
    """Whether `item` gives batches, and is not itself a tree of data."""
    is_tree = trees.container_of(type(item)) is not None or is_array_like(item) or has_rows(item)
    return isinstance(item, Iterable) and not is_tree and not isinstance(item, str | bytes)


def _form_of(tree: Tree) -> list[str]:
    """The paths of its leaves, in which lists and tuples do not differ."""
    return sorted(trees.flatten(tree)[1].paths())


class Fit:
    """One call of `fit` or `evaluate`, whose arguments are checked before any step is taken."""

    def __init__(
        self, engine: Engine, what: str, objective: Objective, args: object, batch_size: int | None
    ) -> None:
        if not isinstance(args, tuple | list):
            raise ArgumentTypeError(
                f"{what}: args must be a tuple, got {describe(args)}. Write args=(value,)."
            )
        self._engine, self._what = engine, what
        self._bound = BoundObjective(objective, tuple(args))
        self._batch_size = (
            None if batch_size is None else checked_count(f"{what}: batch_size", batch_size, 1)
        )
        self.history = History()
        self._data: Dataset | None = None
        self._validation: Callable[[], Iterable[Tree]] | None = None
        self._validation_name = "validation" if what == "fit" else "data"
        self._validation_means = EpochMeans(self.history.val_loss, self.history.val_stats)
        self._epochs: Epochs

    def use_data(
        self, tree: Tree, validation: object, shuffle: bool, drop_last: bool, rng: Seed | None
    ) -> None:
        if _is_stream(tree) and not isinstance(tree, set | frozenset | range):
            raise ArgumentTypeError(
                f"fit: data must be a tree of arrays, got {describe(tree)}. "
                "Pass a stream of batches as batches=."
            )
        data = Dataset(tree, "data", self._batch_size, drop_last, self._engine.frame_options)
        source = generator(rng, "fit")
        if isinstance(validation, numbers.Real) and any(map(has_rows, data.leaves)):
            # Rank 0 chooses, since `rng` may be a generator that each rank seeded itself.
            choice = self._engine.ranks.allgather("fit (holding out rows)", source.integers(2**63))
            data, held_out = data.divided(float(validation), choice[0], drop_last)
            self._validation = held_out.batches
        elif validation is not None:
            # A list of several inputs, as `[x, y]` is, has the structure of the data itself.
            form = _form_of(tree)
            is_batches = (
                isinstance(validation, list)
                and _form_of(validation) != form
                and all(_form_of(item) == form for item in validation)
            )
            self._use_validation(validation, streams=is_batches)
        seed = source.integers(2**32, size=2, dtype=np.uint32) if shuffle and data.plan else None
        self._data = data
        self._use_dataset(data, seed)

    def _use_dataset(self, data: Dataset, seed: np.ndarray | None) -> None:
        engine = self._engine
        gathers = all(can_gather_from(leaf, engine.device is not None) for leaf in data.leaves)
        if engine.compiled and (data.plan is None or gathers):
            self._epochs = NativeEpochs(engine, self._bound, data, seed, self.history)
        else:
            self._use_source(lambda: data.batches(seed, engine.variables.attempted_steps))

    def use_stream(self, batches: Tree, validation: object) -> None:
        if not isinstance(batches, Iterable) and not hasattr(batches, "__getitem__"):
            raise ArgumentTypeError(
                f"fit: batches must be an iterable of batches, got {describe(batches)}. Give a "
                "list, or an object whose __iter__ starts an epoch."
            )
        if self._batch_size is not None:
            raise ArgumentError("fit: batches= is already cut up, so leave out batch_size.")
        if isinstance(validation, numbers.Real):
            raise ArgumentError(
                "fit: a share of the rows cannot be held out of batches=. Give the validation "
                "data itself."
            )
        self._use_source(lambda: batches)
        if validation is not None:
            self._use_validation(validation, streams=True)

    def _use_source(self, source: Callable[[], Iterable[Tree]]) -> None:
        self._epochs = PythonEpochs(self._engine, self._bound, source, self.history)

    def _use_validation(self, validation: Tree, streams: bool) -> None:
        is_batch_list = streams and isinstance(validation, list) and _are_batches(validation)
        if is_batch_list or _is_stream(validation):
            self._validation = lambda: validation
        else:
            frame_options = self._engine.frame_options
            data = Dataset(
                validation, self._validation_name, self._batch_size, False, frame_options
            )
            self._validation = data.batches

    def evaluate(self, data: object) -> tuple[float, dict[str, Tree]]:
        self._use_validation(data, streams=self._batch_size is None)
        assert self._validation is not None
        self._validate(self._validation(), 1)
        return self.history.val_loss[0], self.history.val_stats[0]

    def run(
        self,
        ts: TrainVariables,
        epochs: int,
        callbacks: Iterable[Function] | Function,
        wants_progress: bool,
    ) -> History:
        callbacks = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
        for callback in callbacks:
            if not callable(callback):
                raise ArgumentTypeError(
                    f"fit: a callback is a function callback(ts, history), got {callback!r}."
                )
        history = self.history
        # With nothing to do between epochs, native code runs through all of them.
        needs_pauses = bool(callbacks or self._validation)
        paused = self._on_any_rank(f"fit (for {epochs} epochs)", needs_pauses)
        pauses = range(1, epochs + 1) if paused else [epochs]
        with Progress(epochs, history, wants_progress and not self._engine.ranks.rank) as progress:
            try:
                for epoch in pauses:
                    for callback in callbacks:
                        if isinstance(callback, EarlyStopping) and self._validation is None:
                            callback._before_epoch(ts)
                    self._finish_epoch(epoch, progress)
                    with progress.making_room():
                        # Each callback sees each epoch, even one after which another stops.
                        verdicts = [callback(ts, history) for callback in callbacks]
                    stops = any(verdict is True or verdict is np.True_ for verdict in verdicts)
                    if self._on_any_rank("fit (after an epoch)", stops):
                        break
            except BaseException:
                self._flush()
                raise
        for callback in callbacks:
            if hasattr(callback, "on_fit_end"):
                callback.on_fit_end(ts, history)
        self._engine.ranks.allgather("the end of fit")
        return history

    def _finish_epoch(self, epoch: int, progress: Progress) -> None:
        self._train_until(epoch, progress)
        if self._validation is not None:
            try:
                self._validate(self._validation(), epoch)
            except Exception as error:
                _add_context(error, f"Raised in the validation after epoch {epoch}.")
                raise
        progress.show()

    def _flush(self) -> None:
        """Leave the history with the epochs that have finished, their validation included."""
        self._epochs.flush()
        history = self.history
        if self._validation is not None:
            curves = [*history.stats.values(), *history.val_stats.values()]
            for curve in (history.loss, history.val_loss, *curves):
                del curve[self._validation_means.closed :]

    def _on_any_rank(self, what: str, holds: bool) -> bool:
        return any(self._engine.ranks.allgather(what, holds))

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
            step = f"step {self._engine.variables.step}"
            if not str(error).startswith(step):
                _add_context(error, f"Raised at {step} of fit.")
            raise

    def _validate(self, batches: Iterable[Tree], epoch: int) -> None:
        steps = self._validation_means.steps
        for batch in batches:
            self._validate_batch(batch, epoch)
        if self._validation_means.steps == steps:
            when = f" in epoch {epoch}" if self._what == "fit" else ""
            raise ArgumentError(
                f"{self._what}: {self._validation_name} gave nothing{when}, so it is empty. Give "
                "arrays, or an object whose __iter__ starts again."
            )
        self._validation_means.close(epoch)

    def _validate_batch(self, batch: Tree, epoch: int) -> None:
        objective, args = self._bound
        header, report = self._engine.call(validate, objective, args, batch, self._validation_name)
        self._validation_means.add(header.stat_shapes, report, 1, epoch - 1, header.rows)


def _add_context(error: Exception, sentence: str) -> None:
    """Append a sentence to one of our own errors. A user's error keeps its arguments, and gets a
    note."""
    if isinstance(error, LumigradError) and error.args == (str(error),):
        error.args = (f"{str(error).removesuffix('.')}. {sentence}",)
    else:
        error.add_note(sentence)


def _are_batches(items: list[Tree]) -> bool:
    """Whether a list holds batches such as (x, y), and is not itself one such as [x, y]."""
    return all(isinstance(item, tuple | list | dict) for item in items)
