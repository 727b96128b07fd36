"""Callbacks for `fit`."""

from __future__ import annotations

import math
import numbers
from typing import TYPE_CHECKING, Any

from .._core.errors import ArgumentError
from .history import History

if TYPE_CHECKING:
    from .train_state import TrainState


class EarlyStopping:
    """Stops `fit` once the loss has not improved for `patience` epochs in a row.

    It follows the validation loss if there is one, and otherwise the training loss. A loss
    improves if it is more than `min_delta` below the best so far. With `restore_best`, `fit` ends
    with the parameters and state of the best epoch, whether it stopped early or not. Each `fit`
    starts afresh; afterwards `best_epoch` (from 0) and `best_loss` describe it.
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
        if losses[-1] < self.best_loss - self.min_delta:
            self.best_epoch, self.best_loss = epoch, losses[-1]
            if self.restore_best:
                self._best = (ts.params, ts.state)
            return False
        if epoch - self.best_epoch < self.patience:
            return False
        self.on_fit_end(ts, history)
        return True

    def on_fit_end(self, ts: TrainState, history: History) -> None:
        """Put the best epoch's parameters and state back, if `restore_best` is set."""
        if self._best is not None and history is self._history:
            ts.params, ts.state = self._best
            self._best = None
