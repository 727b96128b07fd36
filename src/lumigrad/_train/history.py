"""What `fit` reports by epoch, and the sums behind it."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._core import Shape
from .._core.errors import LumigradError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The name and shape of each stat in a step's report. A report is a float64 vector: whether the
# step counts (1 or 0), its loss, and then each stat flattened.
Columns = tuple[tuple[str, Shape], ...]
_Reports = tuple[np.ndarray, int, int, int]  # the last four arguments of `Tally.add`
_LOSS = None
_MOST_PENDING = 4096


class MissingPackageError(LumigradError, ImportError):
    """An optional dependency is not installed."""


class Stats(dict[Any, Any]):
    """For each stat's name, its means by epoch. An epoch's number gives all stats of that epoch."""

    def __missing__(self, key: Any) -> dict[str, Any]:
        if not isinstance(key, int | np.integer):
            raise KeyError(key)
        return {name: values[key] for name, values in self.items()}


@dataclass(repr=False)
class History:
    """What `TrainState.fit` returns: means by epoch, weighted by rows. Its length counts epochs.

    Attributes:
        loss: The training loss of each epoch.
        val_loss: The validation loss of each epoch. It stays empty with no validation.
        stats: For each of the objective's stats, its mean in each epoch, so `stats["accuracy"][-1]`
            is the last epoch's. Nested names are dotted.
        val_stats: The same for the validation data. It stays empty with no validation.

    Example:
        >>> ts = lg.TrainState(None, 2.0, None, optim.SGD(0.25))
        >>> objective = lambda model, w, state, batch: (w**2, state, {"w": w})
        >>> history = ts.fit(objective, epochs=3, progress=False)
        >>> history.loss, history.stats["w"]
        ([4.0, 1.0, 0.25], [2.0, 1.0, 0.5])
    """

    loss: list[float] = field(default_factory=list)
    val_loss: list[float] = field(default_factory=list)
    stats: Stats = field(default_factory=Stats)
    val_stats: Stats = field(default_factory=Stats)

    def __len__(self) -> int:
        return len(self.loss)

    def __repr__(self) -> str:
        last = "".join(f", {name}={values[-1]:.4g}" for name, values in self.curves().items())
        return f"History(epochs={len(self)}{last})"

    def curves(self) -> dict[str, list[float]]:
        """The losses and the scalar stats, by name."""
        named = {"loss": self.loss, "val_loss": self.val_loss}
        named |= {name: values for name, values in self.stats.items() if name not in named}
        named |= {f"val_{n}": v for n, v in self.val_stats.items() if f"val_{n}" not in named}
        return {name: v for name, v in named.items() if v and isinstance(v[-1], float)}

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the training and validation losses against the epoch.

        Args:
            ax: The Matplotlib axes to draw on. By default, those of a new figure.

        Returns:
            The axes.
        """
        if ax is None:
            try:
                from matplotlib import pyplot
            except ImportError:
                raise MissingPackageError(
                    "History.plot needs Matplotlib: pip install matplotlib"
                ) from None
            ax = pyplot.subplots()[1]
        for label, values in (("training", self.loss), ("validation", self.val_loss)):
            if values:
                marker = "o" if len(values) == 1 else None
                ax.plot(np.arange(1, len(values) + 1), values, label=label, marker=marker)
        losses = np.array(self.loss + self.val_loss)
        if losses.size:
            ax.legend()
            if losses.min() > 0 and losses.max() > 20 * losses.min():
                ax.set_yscale("log")
        ax.set(xlabel="epoch", ylabel="loss")
        return ax


class Tally:
    """Turns the reports of steps into means by epoch, many epochs at a time.

    Reports are added one by one in order, so the means have the same bits however the steps were
    grouped into native calls. Ctrl-C may come anywhere, so each method works on copies and ends
    with one assignment, and what it has written to the history before that can be written again.
    """

    def __init__(self, loss: list[float], stats: Stats, steps_per_epoch: int = 1) -> None:
        self._loss = loss
        self._stats = stats
        self._steps_per_epoch = steps_per_epoch
        self.steps = 0  # that were added
        self.closed = 0  # epochs
        self._pending: list[tuple[Columns, _Reports]] = []
        # A row for each open epoch: the sum of its reports, weighted by rows.
        self._totals: dict[Columns, np.ndarray] = {}

    def add(self, columns: Columns, reports: np.ndarray, count: int, first: int, rows: int) -> None:
        """Take the reports of `count` steps of `rows` rows each, from step number `first`."""
        item = columns, (reports, count, first, rows)
        self._pending[len(self._pending) :], self.steps = [item], self.steps + count
        if len(self._pending) > _MOST_PENDING:
            self._totals, self._pending = self._summed(0), []

    def close(self, epochs: int) -> None:
        """Append the means of the epochs that have ended, up to a total of `epochs`."""
        count = epochs - self.closed
        if count == 0:
            return
        left = self._summed(count)
        by_name: dict[str | None, list[_Sums]] = defaultdict(list)
        for columns, totals in left.items():
            stop = 1
            for name, shape in ((_LOSS, ()), *columns):
                start, stop = stop, stop + math.prod(shape)
                by_name[name].append(_Sums(shape, totals[:count, start:stop], totals[:count, :1]))
            left[columns] = totals[count:]
        with np.errstate(all="ignore"):
            for name, parts in by_name.items():
                if name is not _LOSS and name not in self._stats:
                    self._stats[name] = [math.nan] * self.closed
                (self._loss if name is _LOSS else self._stats[name])[self.closed :] = _means(parts)
        self._totals, self._pending, self.closed = left, [], epochs

    def _summed(self, epochs: int) -> dict[Columns, np.ndarray]:
        """The totals with the pending reports added in. Each has at least `epochs` rows."""
        grouped: dict[Columns, list[_Reports]] = {columns: [] for columns in self._totals}
        for columns, item in self._pending:
            grouped.setdefault(columns, []).append(item)
        summed = {}
        for columns, pending in grouped.items():
            width = 2 + sum([math.prod(shape) for _, shape in columns])
            places = self._epochs_of(pending) if pending else np.zeros(1, int)
            before = self._totals.get(columns, ())
            totals = summed[columns] = np.zeros((max(epochs, len(before), places[-1] + 1), width))
            if len(before):
                totals[: len(before)] = before
            if pending:
                pieces, counts, _, rows = zip(*pending, strict=True)
                reports = np.concatenate(pieces).reshape(-1, width)
                reports[reports[:, 0] == 0] = 0  # a skipped step may hold NaN
                with np.errstate(all="ignore"):
                    reports *= np.array(rows).repeat(counts)[:, None]
                    cells = places[:, None] * width + np.arange(width)
                    np.add.at(totals.ravel(), cells.ravel(), reports.ravel())
        return summed

    def _epochs_of(self, pending: list[_Reports]) -> np.ndarray:
        """The open epoch that each report belongs to, counted from 0."""
        steps = np.concatenate([np.arange(first, first + count) for _, count, first, _ in pending])
        return steps // self._steps_per_epoch - self.closed


class _Sums(NamedTuple):
    """A stat in the steps where it has one shape. Each array has a row for each epoch."""

    shape: Shape
    sums: np.ndarray
    weights: np.ndarray


def _means(parts: list[_Sums]) -> list[Any]:
    """A stat's mean in each epoch. One whose shape varies is averaged over its elements too."""
    shape, sums, weights = parts[0]
    for other in parts[1:]:
        if other.shape != shape:
            shape, sums = (), _element_means(sums)
        sums = sums + (other.sums if shape else _element_means(other.sums))
        weights = weights + other.weights
    means = (sums / weights).reshape(len(sums), *shape)
    return list(means) if shape else means.tolist()


def _element_means(sums: np.ndarray) -> np.ndarray:
    return sums.sum(axis=1, keepdims=True) / max(sums.shape[1], 1)
