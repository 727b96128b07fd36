"""Optimisers that follow the gradient or its sign."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

import numpy as np

from .._core.errors import ArgumentError
from .._core.typing import Array, Params, Tree, TreeT
from .._numpy_api import Traced
from ._checks import check_betas, check_numbers, check_pair, check_rate
from ._elementwise import (
    add_weight_decay,
    make_buffers,
    map_elementwise,
    moving_average,
    state_entry,
)
from ._optimizer import Optimizer, Rate, Step, rate_at
from ._scalars import select_scalar, weak_scalar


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

    def init(self, params: Params) -> Tree:
        # The buffer exists without momentum too, since that may be adjusted.
        return make_buffers(params, "momentum_buffer") | {"started": np.zeros((), np.int64)}

    def update(
        self, grads: TreeT, opt_state: Tree, params: Params, step: Step
    ) -> tuple[TreeT, Tree]:
        lr, momentum = rate_at(self.lr, step), weak_scalar(self.momentum)
        moving, started = momentum != 0, state_entry(self, opt_state, "started")
        # The first gradient that enters the buffer is not dampened.
        share = select_scalar(started * momentum != 0, 1 - weak_scalar(self.dampening), 1.0)

        def update_leaf(gradient: Array, parameter: Array, velocity: Array) -> tuple[Array, ...]:
            gradient = add_weight_decay(gradient, parameter, self.weight_decay)
            new = momentum * velocity + share * gradient
            direction = gradient + momentum * new if self.nesterov else new
            return -lr * direction, np.where(moving, new, velocity)

        updates, new = map_elementwise(
            self, update_leaf, grads, params, opt_state, "momentum_buffer"
        )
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

    def init(self, params: Params) -> Tree:
        return make_buffers(params, "exp_avg")

    def update(
        self, grads: TreeT, opt_state: Tree, params: Params, step: Step
    ) -> tuple[TreeT, Tree]:
        lr = rate_at(self.lr, step)

        def update_leaf(gradient: Array, parameter: Array, mean: Array) -> tuple[Array, ...]:
            direction = np.sign(moving_average(mean, gradient, self.betas[0]))
            update = -lr * add_weight_decay(direction, parameter, self.weight_decay)
            return update, moving_average(mean, gradient, self.betas[1])

        return map_elementwise(self, update_leaf, grads, params, opt_state, "exp_avg")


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

    def init(self, params: Params) -> Tree:
        return make_buffers(params, "prev", "step_size")

    def update(
        self, grads: TreeT, opt_state: Tree, params: Params, step: Step
    ) -> tuple[TreeT, Tree]:
        lr = rate_at(self.lr, step)
        shrink, grow, least, most = map(weak_scalar, (*self.etas, *self.step_sizes))

        def update_leaf(
            gradient: Array, parameter: Array, previous: Array, size: Array
        ) -> tuple[Array, ...]:
            agreement = gradient * previous
            size = np.where(step == 0, lr, size)
            size = np.where(
                agreement > 0, grow * size, np.where(agreement < 0, shrink * size, size)
            )
            size = np.clip(size, least, most)
            gradient = np.where(agreement < 0, 0, gradient)
            return -np.sign(gradient) * size, gradient, size

        return map_elementwise(self, update_leaf, grads, params, opt_state, "prev", "step_size")
