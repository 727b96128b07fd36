"""Learning rates as functions of the step, which may be traced or an array of steps."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import TypeVar

import numpy as np

from .._core.typing import Array, Operand
from ._checks import check_count, check_numbers, check_rate
from ._optimizer import Rate

# A step gives a rate, and an array of steps an array of rates.
Steps = TypeVar("Steps", float, Array)


def _half_cosine(start: float, end: float, progress: Operand) -> Operand:
    return end + (start - end) * (1 + np.cos(np.pi * np.clip(progress, 0.0, 1.0))) / 2


@dataclass(frozen=True)
class StepDecay:
    """A schedule that multiplies the rate by `gamma` after every `step_size` steps.

    Args:
        lr: The rate at step 0.
        step_size: The number of steps, not epochs, between changes.
        gamma: The factor of each change.

    Example:
        >>> schedule = optim.StepDecay(1.0, 10, gamma=0.5)
        >>> print(schedule(np.array([0, 9, 10, 20])))
        [1.   1.   0.5  0.25]
    """

    lr: float
    step_size: int
    gamma: float = 0.1

    def __post_init__(self) -> None:
        check_numbers(self, "lr", "gamma")
        check_count(self, "step_size")

    def __call__(self, step: Steps) -> Steps:
        return self.lr * self.gamma ** (step // self.step_size)


@dataclass(frozen=True)
class ExponentialDecay:
    """A schedule that falls smoothly: `lr * gamma ** (step / steps)`.

    Args:
        lr: The rate at step 0.
        gamma: The factor by which the rate falls over every `steps` steps.
        steps: The number of steps that such a fall takes.

    Example:
        >>> schedule = optim.ExponentialDecay(1.0, 0.25, steps=10)
        >>> print(schedule(np.array([0, 5, 10])).round(3))
        [1.   0.5  0.25]
    """

    lr: float
    gamma: float
    steps: int = 1

    def __post_init__(self) -> None:
        check_numbers(self, "lr", "gamma")
        check_count(self, "steps")

    def __call__(self, step: Steps) -> Steps:
        return self.lr * self.gamma ** (step / self.steps)


@dataclass(frozen=True)
class CosineDecay:
    """A schedule that follows half a cosine from `lr` to `final`, and then stays there.

    Args:
        lr: The rate at step 0.
        steps: The number of steps that the fall takes.
        final: The rate from then on.

    Example:
        >>> schedule = optim.CosineDecay(1.0, 100)
        >>> print(schedule(np.array([0, 50, 100, 200])).round(3))
        [1.  0.5 0.  0. ]
        >>> optimizer = optim.Adam(schedule)
    """

    lr: float
    steps: int
    final: float = 0.0

    def __post_init__(self) -> None:
        check_numbers(self, "lr", "final")
        check_count(self, "steps")

    def __call__(self, step: Steps) -> Steps:
        return _half_cosine(self.lr, self.final, step / self.steps)


@dataclass(frozen=True)
class Warmup:
    """A schedule that follows a straight line from `start` to `lr`.

    Args:
        lr: The rate after the warm-up. If it is a schedule, the line ends at its first value, and
            it then runs from its step 0.
        steps: The number of steps that the line takes.
        start: The rate at step 0.

    Example:
        >>> schedule = optim.Warmup(optim.CosineDecay(1.0, 100), steps=10)
        >>> print(schedule(np.array([0, 5, 10, 60])).round(3))
        [0.  0.5 1.  0.5]
    """

    lr: Rate
    steps: int
    start: float = 0.0

    def __post_init__(self) -> None:
        check_rate(self)
        check_numbers(self, "start")
        check_count(self, "steps", least=0)

    def __call__(self, step: Steps) -> Steps:
        target = self.lr(np.maximum(step - self.steps, 0)) if callable(self.lr) else self.lr
        remaining = np.maximum(self.steps - step, 0) / np.maximum(self.steps, 1)
        return target + (self.start - target) * remaining


@dataclass(frozen=True)
class OneCycle:
    """A schedule that rises to `max_lr` and then falls far below its start, where it stays.

    Both phases are half cosines.

    Args:
        max_lr: The rate at the peak.
        total_steps: The number of steps of both phases together.
        pct_start: The fraction of the steps that the rise takes.
        div_factor: The rate starts at `max_lr / div_factor`.
        final_div_factor: The rate ends this many times below its start.

    Example:
        >>> schedule = optim.OneCycle(1.0, 100)
        >>> print(schedule(np.array([0, 29, 99])).round(3))
        [0.04 1.   0.  ]
    """

    max_lr: float
    total_steps: int
    _: KW_ONLY
    pct_start: float = 0.3
    div_factor: float = 25.0
    final_div_factor: float = 1e4

    def __post_init__(self) -> None:
        check_numbers(self, "max_lr")
        check_count(self, "total_steps")
        check_numbers(self, "pct_start", high=1, ends="[]")
        check_numbers(self, "div_factor", "final_div_factor", ends="()")

    def __call__(self, step: Steps) -> Steps:
        start = self.max_lr / self.div_factor
        peak, last = self.pct_start * self.total_steps - 1, self.total_steps - 1
        # Either phase may have no length.
        rising = _half_cosine(start, self.max_lr, step / np.maximum(peak, 1e-9))
        progress = (step - peak) / np.maximum(last - peak, 1e-9)
        falling = _half_cosine(self.max_lr, start / self.final_div_factor, progress)
        rate: Operand = np.where(step < peak, rising, falling)
        return rate[()]
