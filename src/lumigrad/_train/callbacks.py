"""Callbacks for `fit`."""

from __future__ import annotations

import math
import numbers
from typing import TYPE_CHECKING, Any, NamedTuple

from .._core.errors import ArgumentError
from .history import History

if TYPE_CHECKING:
    from .train_state import TrainState


class EpochStart(NamedTuple):
    step: int
    params: object
    state: object


def note_epoch_start(ts: TrainState, history: History) -> None:
    """Keep the weights with which an epoch begins. If no callback took the last ones, none wants
    them, and copying stops."""
    if "_start" not in vars(history):
        vars(history)["_start"] = EpochStart(ts.step, ts.params, ts.state)


def take_epoch_start(history: History) -> EpochStart | None:
    return vars(history).pop("_start", None)


class EarlyStopping:
    """Stops `fit` once the loss has not improved for `patience` epochs in a row.

    It follows the validation loss if there is one, and otherwise the training loss. A loss
    improves if it is more than `min_delta` below the best so far. With `restore_best`, `fit` ends
    with the parameters and state of the best epoch, whether it stopped early or not. Each `fit`
    starts afresh; afterwards `best_epoch` (from 0) and `best_loss` describe it.

    A step's loss is measured before its update. So if an epoch is one step and there is no
    validation, the weights that gave `best_loss` are those with which that epoch began. The mean
    over several batches belongs to no one set of weights, and those at the epoch's end are kept.
    """

    def __init__(self, patience: int, restore_best: bool = True, *, min_delta: float = 0) -> None:
        if not isinstance(patience, numbers.Integral) or patience < 0:
            raise ArgumentError(
                f"EarlyStopping: patience must be a number of epochs, 0 or more, got {patience!r}."
            )
        if not isinstance(min_delta, numbers.Real) or not min_delta >= 0:
            raise ArgumentError(f"EarlyStopping: min_delta must be 0 or more, got {min_delta!r}.")
        self.patience: int = int(patience)
        self.restore_best: bool = restore_best
        self.min_delta: float = float(min_delta)
        self._start(None)

    def _start(self, history: History | None) -> None:
        self._history = history
        self._best: tuple[Any, Any] | None = None
        self.best_epoch = -1
        self.best_loss = math.inf

    def __call__(self, ts: TrainState, history: History) -> bool:
        if history is not self._history:
            self._start(history)
        losses = history.val_loss or history.loss
        epoch = len(losses) - 1
        start = take_epoch_start(history) if self.restore_best else None
        if losses[-1] < self.best_loss - self.min_delta:
            self.best_epoch, self.best_loss = epoch, losses[-1]
            if self.restore_best:
                source = start if start and ts.step == start.step + 1 else ts
                self._best = (source.params, source.state)
            return False
        if epoch - self.best_epoch < self.patience:
            return False
        self._restore(ts)  # now too, for the callbacks that follow
        return True

    def on_fit_end(self, ts: TrainState, history: History) -> None:
        """Put the best epoch's parameters and state back, if `restore_best` is set."""
        if history is self._history:
            self._restore(ts)
            self._best = None

    def _restore(self, ts: TrainState) -> None:
        if self._best is not None:
            ts.params, ts.state = self._best
