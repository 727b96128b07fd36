"""What `fit` returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.errors import LumigradError

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
