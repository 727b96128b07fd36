"""Optimisers that follow the gradient or its sign."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .._core.errors import ArgumentError
from .._numpy_api import Traced
from ._checks import check_betas, check_numbers, check_pair, check_rate
from ._elementwise import apply_rule, average, buffers, decayed, state_entry
from ._optimizer import Optimizer, Rate, choose, rate_at, scalar


@dataclass(frozen=True)
class SGD(Optimizer):
    """Gradient descent, with optional classical or Nesterov momentum.

    Args:
        lr: The learning rate, or a schedule: a function from the step to a rate.
        momentum: The share of the velocity that is kept from step to step.
        dampening: With momentum, gradients after the first enter the velocity times
            `1 - dampening`.
        weight_decay: The multiple of the parameters that is added to the gradient.
        nesterov: Step along the gradient plus `momentum` times the new velocity.

    Example:
        >>> rule, w = optim.SGD(0.1, momentum=0.9), np.ones(2)
        >>> updates, opt_state = rule.update(np.array([3.0, -4.0]), rule.init(w), w, step=0)
        >>> print(updates.round(3))
        [-0.3  0.4]
    """

    lr: Rate = 1e-3
    momentum: float = 0.0
    _: KW_ONLY
    dampening: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        check_rate(self)
        check_numbers(self, "momentum", "weight_decay")
        check_numbers(self, "dampening", high=1, ends="[]")

    def init(self, params: Any) -> Any:
        # The buffer exists without momentum too, since that may be adjusted.
        return buffers(params, "momentum_buffer") | {"started": np.zeros((), np.int64)}

    def update(self, grads: Any, opt_state: Any, params: Any, step: Any) -> tuple[Any, Any]:
        lr, momentum = rate_at(self.lr, step), scalar(self.momentum)
        moving, started = momentum != 0, state_entry(self, opt_state, "started")
        # The first gradient that enters the buffer is not dampened.
        share = choose(started * momentum != 0, 1 - scalar(self.dampening), 1.0)

        def rule(gradient: Any, parameter: Any, velocity: Any) -> Any:
            gradient = decayed(gradient, parameter, self.weight_decay)
            new = momentum * velocity + share * gradient
            direction = gradient + momentum * new if self.nesterov else new
            return -lr * direction, np.where(moving, new, velocity)

        updates, new = apply_rule(self, rule, grads, params, opt_state, "momentum_buffer")
        return updates, new | {"started": np.where(moving, 1, started)}


@dataclass(frozen=True)
class Lion(Optimizer):
    """Steps by the sign of a blend of gradient and momentum. Weight decay is decoupled.

    Args:
        lr: The learning rate, or a schedule: a function from the step to a rate.
        betas: The momentum's share in the blend that gives the step, and its own decay rate.
        weight_decay: Parameters shrink by the share `lr * weight_decay` a step.

    Example:
        >>> rule, w = optim.Lion(0.1), np.ones(2)
        >>> updates, opt_state = rule.update(np.array([3.0, -4.0]), rule.init(w), w, step=0)
        >>> print(updates.round(3))
        [-0.1  0.1]
    """

    lr: Rate = 1e-4
    betas: tuple[float, float] = (0.9, 0.99)
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        check_rate(self)
        check_betas(self)
        check_numbers(self, "weight_decay")

    def init(self, params: Any) -> Any:
        return buffers(params, "exp_avg")

    def update(self, grads: Any, opt_state: Any, params: Any, step: Any) -> tuple[Any, Any]:
        lr = rate_at(self.lr, step)

        def rule(gradient: Any, parameter: Any, mean: Any) -> Any:
            direction = np.sign(average(mean, gradient, self.betas[0]))
            update = -lr * decayed(direction, parameter, self.weight_decay)
            return update, average(mean, gradient, self.betas[1])

        return apply_rule(self, rule, grads, params, opt_state, "exp_avg")


@dataclass(frozen=True)
class Rprop(Optimizer):
    """Resilient backpropagation, for full batches.

    Each parameter has a step size that grows while its gradient keeps its sign.

    Args:
        lr: The first step size. It has no later effect.
        etas: The factors for a step size when the gradient changes its sign, and when it keeps it.
        step_sizes: The least and the greatest step size.

    Example:
        >>> rule, w = optim.Rprop(0.1), np.ones(2)
        >>> updates, opt_state = rule.update(np.array([3.0, -4.0]), rule.init(w), w, step=0)
        >>> print(updates.round(3))
        [-0.1  0.1]
    """

    lr: Rate = 1e-2
    etas: tuple[float, float] = (0.5, 1.2)
    step_sizes: tuple[float, float] = (1e-6, 50.0)

    def __post_init__(self) -> None:
        check_rate(self)
        check_pair(self, "etas", (0, 1, "()"), (1, np.inf, "()"))
        check_pair(self, "step_sizes", (0, np.inf, "[)"), (0, np.inf, "(]"))
        least, most = self.step_sizes
        if not isinstance(most - least, Traced) and least > most:
            raise ArgumentError(f"Rprop: step_sizes must be (least, most), got {self.step_sizes}.")

    def init(self, params: Any) -> Any:
        return buffers(params, "prev", "step_size")

    def update(self, grads: Any, opt_state: Any, params: Any, step: Any) -> tuple[Any, Any]:
        lr = rate_at(self.lr, step)
        shrink, grow, least, most = map(scalar, (*self.etas, *self.step_sizes))

        def rule(gradient: Any, parameter: Any, previous: Any, size: Any) -> Any:
            agreement = gradient * previous
            size = np.where(step == 0, lr, size)
            size = np.where(
                agreement > 0, grow * size, np.where(agreement < 0, shrink * size, size)
            )
            size = np.clip(size, least, most)
            gradient = np.where(agreement < 0, 0, gradient)
            return -np.sign(gradient) * size, gradient, size

        return apply_rule(self, rule, grads, params, opt_state, "prev", "step_size")
