"""Callbacks for `fit`."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Callable
from typing import NamedTuple

from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.tracebacks import warn
from ..optim._checks import checked_number
from .history import History
from .packing import pack
from .train_variables import TrainVariables

_PLATEAU_THRESHOLD = 1e-4
_ACCURACY = re.compile(r"(?<![a-z])acc(uracy)?(?![a-z])", re.IGNORECASE)


class _Weights(NamedTuple):
    """Copies of what `EarlyStopping` puts back, as they were after `step` steps."""

    step: int
    params: object
    state: object
    average: object

    @staticmethod
    def of(ts: TrainVariables) -> _Weights:
        with ts._locked_variables() as current:
            return _Weights(ts.step, ts.params, ts.state, current.average.snapshot())

    def put_back(self, ts: TrainVariables) -> None:
        with ts._locked_variables() as current:
            params, state = pack(self.params, "params"), pack(self.state, "state")
            average = pack(self.average, "average")
            ts._engine.replace(current._replace(params=params, state=state, average=average))


class _Monitor:
    """Follows the loss or a stat through the epochs of one `fit`."""

    # The defaults serve an EarlyStopping that the first release pickled, which has none of these.
    # They are private because subclasses written for it may use these names for their own ends.
    _monitor: str | None = None
    _mode: str = "min"
    _assumes_min = False  # of a stat that might be a score

    def __init__(self, patience: int, monitor: str | None, mode: str | None) -> None:
        what = type(self).__name__
        if not isinstance(patience, numbers.Integral) or patience < 0:
            raise ArgumentError(
                f"{what}: patience must be a number of epochs, 0 or more, got {patience!r}."
            )
        if not isinstance(monitor, str | None):
            raise ArgumentTypeError(f"{what}: monitor must be the name of a stat, got {monitor!r}.")
        if mode not in ("min", "max", None):
            raise ArgumentError(f'{what}: mode must be "min" or "max", got {mode!r}.')
        self.patience: int = int(patience)
        is_accuracy = _ACCURACY.search(monitor or "")
        self._monitor, self._mode = monitor, mode or ("max" if is_accuracy else "min")
        self._assumes_min = not (mode or is_accuracy or monitor in (None, "loss", "val_loss"))
        self._start(None)

    @property
    def _sign(self) -> int:
        return 1 if self._mode == "min" else -1

    def __call__(self, ts: TrainVariables, history: History) -> bool | None:
        """Runs after each epoch. True stops `fit`."""
        raise NotImplementedError

    def _start(self, history: History | None) -> None:
        self._history = history
        self.best_epoch = -1
        self.best_loss = self._sign * math.inf

    def _improves(self, history: History, by: Callable[[float], float]) -> bool:
        """Whether the last epoch beats the best by more than `by(best)`. It is then the best."""
        if history is not self._history:
            self._start(history)
        curve = self._curve(history)
        margin = by(self.best_loss) if self.best_epoch >= 0 else 0
        if improves := self._sign * curve[-1] < self._sign * self.best_loss - margin:
            self.best_epoch, self.best_loss = len(curve) - 1, curve[-1]
        return improves

    def _doubt_mode(self, history: History) -> None:
        """Warn if a stat that was assumed to fall has only risen while the loss fell."""
        if not self._assumes_min or self.best_epoch != 0:
            return
        curve, losses = self._curve(history), history.val_loss or history.loss
        if curve[-1] > curve[0] and losses[-1] < losses[0]:
            warn(
                f"{type(self).__name__}: {self._monitor!r} rose while the loss fell, so the first "
                'epoch counts as the best. If higher is better, pass mode="max", and otherwise '
                'mode="min".'
            )

    def _curve(self, history: History) -> list[float]:
        losses = history.val_loss or history.loss
        stats = history.val_stats if history.val_loss else history.stats
        if self._monitor is None:
            return losses
        curves = {"loss": losses, **stats}
        if history.val_loss:  # as the progress bar names them
            curves = {f"val_{name}": curve for name, curve in curves.items()} | curves
        what = f"{type(self).__name__}: monitor={self._monitor!r}"
        if self._monitor not in curves:
            raise ArgumentError(
                f"{what} is not among the objective's stats, which are {list(stats)}. Return it "
                "in the stats, or give it to lg.supervised(loss, metrics=...)."
            )
        if not isinstance(curves[self._monitor][-1], float):
            raise ArgumentError(f"{what} is an array, and must be one number. Take its mean.")
        return curves[self._monitor]


class ReduceOnPlateau(_Monitor):
    """Lowers the learning rate when the loss has stopped improving, as PyTorch's
    `ReduceLROnPlateau` does. An epoch improves if it beats the best by 0.01%.

    Args:
        patience: How many epochs in a row may fail to improve. After one more the rate is lowered,
            and the count starts again. Each `fit` starts afresh.
        factor: What the rate is multiplied by: that of every group, and a schedule's too.
            `optim.Rprop` has no rate after its first step, and gives a warning.
        monitor: The name of a stat to follow in place of the loss. Either is of the validation
            data if there is any.
        mode: "min" if lower is better, or "max". By default it is "max" if the stat's name has
            "acc" or "accuracy" as a word, and otherwise "min".

    Example:
        >>> ts = lg.TrainState(None, 1.0, None, optim.SGD(0.5))
        >>> flat = lambda model, w, state, batch: (0 * w, state, {})
        >>> history = ts.fit(flat, epochs=4, callbacks=[lg.ReduceOnPlateau(2, 0.5)])
        >>> ts.lr
        0.25
    """

    def __init__(
        self,
        patience: int,
        factor: float = 0.1,
        *,
        monitor: str | None = None,
        mode: str | None = None,
    ) -> None:
        super().__init__(patience, monitor, mode)
        self.factor: float = checked_number(self, "factor", factor, high=1, ends="()")

    def _start(self, history: History | None) -> None:
        super()._start(history)
        self._waited = 0

    def __call__(self, ts: TrainVariables, history: History) -> None:
        improves = self._improves(history, lambda best: _PLATEAU_THRESHOLD * abs(best))
        self._waited = 0 if improves else self._waited + 1
        if self._waited > self.patience:
            self._doubt_mode(history)
            ts._tune(lambda tuning: tuning.scaled(self.factor))
            self._waited = 0


class EarlyStopping(_Monitor):
    """A callback that stops `fit` once the loss has stopped improving.

    It follows the validation loss if there is one, and otherwise the training loss. Each `fit`
    starts afresh. Afterwards `best_epoch` (from 0) and `best_loss`, the best value of what is
    followed, describe it.

    A step's loss is measured before its update. So if an epoch is one step and there is no
    validation, the weights that gave `best_loss` are those with which that epoch began. The mean
    over several batches belongs to no one set of weights, and those at the epoch's end are kept.

    Args:
        patience: Stop after this many epochs in a row that do not improve.
        restore_best: End `fit` with the parameters, state and moving average of the best epoch,
            whether it stopped early or not.
        min_delta: An epoch improves if it beats the best so far by more than this.
        monitor: The name of a stat of the same data to follow in place of the loss.
        mode: "min" if lower is better, or "max". By default it is "max" if the stat's name has
            "acc" or "accuracy" as a word, and otherwise "min".

    Example:
        >>> ts = lg.TrainState(None, 1.0, None, optim.SGD(0.5))
        >>> flat = lambda model, w, state, batch: (0 * w, state, {})
        >>> len(ts.fit(flat, epochs=100, callbacks=[lg.EarlyStopping(2)], progress=False))
        3
    """

    _epoch_start: _Weights | None = None

    def __init__(
        self,
        patience: int,
        restore_best: bool = True,
        *,
        min_delta: float = 0,
        monitor: str | None = None,
        mode: str | None = None,
    ) -> None:
        super().__init__(patience, monitor, mode)
        if not isinstance(min_delta, numbers.Real) or not min_delta >= 0:
            raise ArgumentError(f"EarlyStopping: min_delta must be 0 or more, got {min_delta!r}.")
        self.restore_best: bool = restore_best
        self.min_delta: float = float(min_delta)

    def _start(self, history: History | None) -> None:
        super()._start(history)
        self._best: _Weights | None = None

    def _before_epoch(self, ts: TrainVariables) -> None:
        """`fit` calls this if there is no validation. The training loss of a one-step epoch belongs
        to the weights that it starts with."""
        self._epoch_start = _Weights.of(ts) if self.restore_best else None

    def __call__(self, ts: TrainVariables, history: History) -> bool:
        start, self._epoch_start = self._epoch_start, None
        if self._improves(history, lambda best: self.min_delta):
            if self.restore_best:
                self._best = start if start and ts.step == start.step + 1 else _Weights.of(ts)
            return False
        if len(history.val_loss or history.loss) - 1 - self.best_epoch < self.patience:
            return False
        self._restore(ts)  # now too, for the callbacks that follow
        return True

    def on_fit_end(self, ts: TrainVariables, history: History) -> None:
        """Put the best epoch's parameters, state and average back, if `restore_best` is set."""
        if history is self._history:
            self._restore(ts)
            self._best = None
            self._doubt_mode(history)

    def _restore(self, ts: TrainVariables) -> None:
        if self._best is not None:
            self._best.put_back(ts)
