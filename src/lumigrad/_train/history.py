"""What `fit` reports by epoch, and the sums behind it."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._core import Shape
from .._core.errors import LumigradError

# The name and shape of each stat in a step's report. A report is a float64 vector: whether the
# step counts (1 or 0), its loss, and then each stat flattened.
Columns = tuple[tuple[str, Shape], ...]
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
    """Means by epoch, weighted by rows. `val_loss` and `val_stats` stay empty with no validation.

    `stats["accuracy"][-1]` is the last epoch's mean of that stat; nested names are dotted.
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

    def plot(self, ax: Any = None) -> Any:
        """Draw the losses against the epoch, and return the Matplotlib axes."""
        if ax is None:
            try:
                from matplotlib import pyplot
            except ImportError:
                raise MissingPackageError(
                    "History.plot needs Matplotlib: pip install 'lumigrad[plot]'."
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
    """Turns the reports of steps into means by epoch, many epochs at a time."""

    def __init__(self, loss: list[float], stats: Stats, steps_per_epoch: int = 1) -> None:
        self._loss = loss
        self._stats = stats
        self._steps_per_epoch = steps_per_epoch
        self._closed = 0
        self._pending: dict[Columns, list[tuple[np.ndarray, int, int, int]]] = defaultdict(list)
        # By name and shape, for each open epoch: the weighted sum of each element, then the weight.
        self._totals: dict[tuple[str | None, Shape], np.ndarray] = {}

    def add(self, columns: Columns, reports: np.ndarray, count: int, first: int, rows: int) -> None:
        """Take the reports of `count` steps of `rows` rows each, from step number `first`."""
        pending = self._pending[columns]
        pending.append((reports, count, first, rows))
        if len(pending) > _MOST_PENDING:
            self._sum_pending()

    def close(self, epochs: int) -> None:
        """Append the means of the epochs that have ended, up to a total of `epochs`."""
        self._sum_pending()
        count = epochs - self._closed
        if count == 0:
            return
        by_name: dict[str | None, list[tuple[Shape, np.ndarray]]] = defaultdict(list)
        for (name, shape), totals in list(self._totals.items()):
            totals = _lengthened(totals, count)
            by_name[name].append((shape, totals[:count]))
            self._totals[name, shape] = totals[count:].copy()
        for name, parts in by_name.items():
            if name is not _LOSS and name not in self._stats:
                self._stats[name] = [math.nan] * self._closed
            (self._loss if name is _LOSS else self._stats[name]).extend(_means(parts))
        self._closed = epochs

    def _sum_pending(self) -> None:
        for columns, pending in self._pending.items():
            pieces, counts, firsts, rows = zip(*pending, strict=True)
            reports = np.concatenate(pieces).reshape(sum(counts), -1)
            offsets = np.subtract(firsts, np.cumsum(counts) - counts)
            steps = np.repeat(offsets, counts) + np.arange(len(reports))
            epochs = steps // self._steps_per_epoch - self._closed
            weights = reports[:, :1] * np.repeat(rows, counts)[:, None]
            starts = np.flatnonzero(np.diff(epochs, prepend=-1))
            with np.errstate(all="ignore"):
                weighted = np.where(weights > 0, reports * weights, 0)
                sums = np.add.reduceat(weighted, starts)
                column = 1
                for name, shape in ((_LOSS, ()), *columns):
                    size = math.prod(shape)
                    totals = self._totals.get((name, shape), np.zeros((0, size + 1)))
                    totals = self._totals[name, shape] = _lengthened(totals, epochs[-1] + 1)
                    totals[epochs[starts]] += sums[:, [*range(column, column + size), 0]]
                    column += size
        self._pending.clear()


def _lengthened(totals: np.ndarray, length: int) -> np.ndarray:
    if len(totals) >= length:
        return totals
    return np.concatenate([totals, np.zeros((length - len(totals), totals.shape[1]))])


def _means(parts: list[tuple[Shape, np.ndarray]]) -> list[Any]:
    """A stat's mean in each epoch. One whose shape varies is averaged over its elements too."""
    with np.errstate(all="ignore"):
        shape, totals = parts[0]
        if len(parts) == 1 and shape:
            return list((totals[:, :-1] / totals[:, -1:]).reshape(len(totals), *shape))
        sums = sum(part[:, :-1].sum(axis=1) / max(part.shape[1] - 1, 1) for _, part in parts)
        return np.divide(sums, sum(part[:, -1] for _, part in parts)).tolist()
