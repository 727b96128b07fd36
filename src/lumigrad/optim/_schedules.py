"""Learning rates as functions of the step, which may be traced or an array of steps."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ._checks import check_count, check_numbers, check_rate
from ._optimizer import Rate


def _half_cosine(start: float, end: float, progress: Any) -> Any:
    return end + (start - end) * (1 + np.cos(np.pi * np.clip(progress, 0.0, 1.0))) / 2


@dataclass(frozen=True)
class StepDecay:
    """`lr`, multiplied by `gamma` after every `step_size` steps."""

    lr: float
    step_size: int
    gamma: float = 0.1

    def __post_init__(self) -> None:
        check_numbers(self, "lr", "gamma")
        check_count(self, "step_size")

    def __call__(self, step: Any) -> Any:
        return self.lr * self.gamma ** (step // self.step_size)


@dataclass(frozen=True)
class ExponentialDecay:
    """`lr * gamma ** (step / steps)`: a smooth fall by `gamma` over every `steps` steps."""

    lr: float
    gamma: float
    steps: int = 1

    def __post_init__(self) -> None:
        check_numbers(self, "lr", "gamma")
        check_count(self, "steps")

    def __call__(self, step: Any) -> Any:
        return self.lr * self.gamma ** (step / self.steps)


@dataclass(frozen=True)
class CosineDecay:
    """Half a cosine from `lr` to `final` over `steps` steps, and `final` from then on."""

    lr: float
    steps: int
    final: float = 0.0

    def __post_init__(self) -> None:
        check_numbers(self, "lr", "final")
        check_count(self, "steps")

    def __call__(self, step: Any) -> Any:
        return _half_cosine(self.lr, self.final, step / self.steps)


@dataclass(frozen=True)
class Warmup:
    """A straight line from `start` to `lr` over `steps` steps.

    If `lr` is a schedule, the line ends at its first value, and it then runs from its step 0.
    """

    lr: Rate
    steps: int
    start: float = 0.0

    def __post_init__(self) -> None:
        check_rate(self)
        check_numbers(self, "start")
        check_count(self, "steps", least=0)

    def __call__(self, step: Any) -> Any:
        target = self.lr(np.maximum(step - self.steps, 0)) if callable(self.lr) else self.lr
        remaining = np.maximum(self.steps - step, 0) / np.maximum(self.steps, 1)
        return target + (self.start - target) * remaining


@dataclass(frozen=True)
class OneCycle:
    """Rises from `max_lr / div_factor` to `max_lr` over the fraction `pct_start` of the steps, and
    falls to `final_div_factor` times below its start, where it stays. Both are half cosines."""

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

    def __call__(self, step: Any) -> Any:
        start = self.max_lr / self.div_factor
        peak, last = self.pct_start * self.total_steps - 1, self.total_steps - 1
        # Either phase may have no length.
        rising = _half_cosine(start, self.max_lr, step / np.maximum(peak, 1e-9))
        progress = (step - peak) / np.maximum(last - peak, 1e-9)
        falling = _half_cosine(self.max_lr, start / self.final_div_factor, progress)
        return np.where(step < peak, rising, falling)[()]
