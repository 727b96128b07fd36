"""Optimisers that divide the gradient by the root of its accumulated square."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

import numpy as np

from .._core.typing import Array, Params, Tree, TreeT
from ._checks import check_numbers, check_rate
from ._elementwise import add_weight_decay, make_buffers, map_elementwise, moving_average
from ._optimizer import Optimizer, Rate, Step, rate_at
from ._scalars import float64_scalar, weak_scalar


@dataclass(frozen=True)
class Adagrad(Optimizer):
    """Divides the gradient by the root of the sum of all its squares so far.

    Args:
        lr: The learning rate, or a schedule: a function from the step to a rate.
        lr_decay: The rate is divided by `1 + step * lr_decay`.
        weight_decay: The multiple of the parameters that is added to the gradient.
        initial_accumulator_value: What the sum starts from.
        eps: Added to the divisor, to keep it from zero.

    Example:
        >>> rule, w = optim.Adagrad(0.1), np.ones(2)
        >>> updates, opt_state = rule.update(np.array([3.0, -4.0]), rule.init(w), w, step=0)
        >>> print(updates.round(3))
        [-0.1  0.1]
    """

    lr: Rate = 1e-2
    _: KW_ONLY
    lr_decay: float = 0.0
    weight_decay: float = 0.0
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10

    def __post_init__(self) -> None:
        check_rate(self)
        check_numbers(self, "lr_decay", "weight_decay", "initial_accumulator_value", "eps")

    def init(self, params: Params) -> Tree:
        return make_buffers(params, "sum", fill=self.initial_accumulator_value)

    def update(
        self, grads: TreeT, opt_state: Tree, params: Params, step: Step
    ) -> tuple[TreeT, Tree]:
        step_size = weak_scalar(
            -rate_at(self.lr, step) / (1 + float64_scalar(step) * self.lr_decay)
        )
        eps = weak_scalar(self.eps)

        def update_leaf(gradient: Array, parameter: Array, total: Array) -> tuple[Array, ...]:
            gradient = add_weight_decay(gradient, parameter, self.weight_decay)
            total = total + gradient * gradient
            return step_size * (gradient / (np.sqrt(total) + eps)), total

        return map_elementwise(self, update_leaf, grads, params, opt_state, "sum")


@dataclass(frozen=True)
class Adadelta(Optimizer):
    """Scales the gradient by the ratio of recent steps' size to recent gradients' size.

    Args:
        lr: The learning rate, or a schedule: a function from the step to a rate.
        rho: The decay rate of the moving averages of squared gradients and of squared steps.
        eps: Added to both averages under their roots. It sets the size of the first steps.
        weight_decay: The multiple of the parameters that is added to the gradient.

    Example:
        >>> rule, w = optim.Adadelta(), np.ones(2)
        >>> updates, opt_state = rule.update(np.array([3.0, -4.0]), rule.init(w), w, step=0)
        >>> print(updates.round(3))
        [-0.003  0.003]
    """

    lr: Rate = 1.0
    rho: float = 0.9
    eps: float = 1e-6
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        check_rate(self)
        check_numbers(self, "rho", high=1, ends="[]")
        check_numbers(self, "eps", "weight_decay")

    def init(self, params: Params) -> Tree:
        return make_buffers(params, "square_avg", "acc_delta")

    def update(
        self, grads: TreeT, opt_state: Tree, params: Params, step: Step
    ) -> tuple[TreeT, Tree]:
        lr, eps = rate_at(self.lr, step), weak_scalar(self.eps)

        def update_leaf(
            gradient: Array, parameter: Array, square: Array, past_steps: Array
        ) -> tuple[Array, ...]:
            gradient = add_weight_decay(gradient, parameter, self.weight_decay)
            square = moving_average(square, gradient * gradient, self.rho)
            delta = np.sqrt((past_steps + eps) / (square + eps)) * gradient
            return -lr * delta, square, moving_average(past_steps, delta * delta, self.rho)

        return map_elementwise(
            self, update_leaf, grads, params, opt_state, "square_avg", "acc_delta"
        )


@dataclass(frozen=True)
class RMSprop(Optimizer):
    """Divides the gradient by the root of a moving average of its square.

    Args:
        lr: The learning rate, or a schedule: a function from the step to a rate.
        alpha: The decay rate of the moving average.
        eps: Added to the divisor, to keep it from zero.
        weight_decay: The multiple of the parameters that is added to the gradient.
        momentum: The share of the last step's direction that is added to the next.
        centered: Divide by the root of the gradient's variance instead.

    Example:
        >>> rule, w = optim.RMSprop(0.01), np.ones(2)
        >>> updates, opt_state = rule.update(np.array([3.0, -4.0]), rule.init(w), w, step=0)
        >>> print(updates.round(3))
        [-0.1  0.1]
    """

    lr: Rate = 1e-2
    alpha: float = 0.99
    eps: float = 1e-8
    weight_decay: float = 0.0
    momentum: float = 0.0
    centered: bool = False

    def __post_init__(self) -> None:
        check_rate(self)
        check_numbers(self, "alpha", high=1, ends="[]")
        check_numbers(self, "eps", "weight_decay", "momentum")

    def _buffer_names(self) -> tuple[str, ...]:
        return ("square_avg", "momentum_buffer") + (("grad_avg",) if self.centered else ())

    def init(self, params: Params) -> Tree:
        return make_buffers(params, *self._buffer_names())

    def update(
        self, grads: TreeT, opt_state: Tree, params: Params, step: Step
    ) -> tuple[TreeT, Tree]:
        lr = rate_at(self.lr, step)
        eps, momentum = weak_scalar(self.eps), weak_scalar(self.momentum)

        def update_leaf(
            gradient: Array, parameter: Array, square: Array, velocity: Array, *means: Array
        ) -> tuple[Array, ...]:
            gradient = add_weight_decay(gradient, parameter, self.weight_decay)
            variance = square = moving_average(square, gradient * gradient, self.alpha)
            if self.centered:
                means = (moving_average(means[0], gradient, self.alpha),)
                # Under a steady gradient, rounding can take the difference below zero.
                variance = np.maximum(square - means[0] * means[0], 0)
            new = momentum * velocity + gradient / (np.sqrt(variance) + eps)
            return -lr * new, square, np.where(momentum != 0, new, velocity), *means

        return map_elementwise(self, update_leaf, grads, params, opt_state, *self._buffer_names())
