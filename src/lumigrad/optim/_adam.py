"""Adam and its relatives.

Corrections that depend on the step alone are computed as 64-bit scalars, outside `update_leaf`, so
that an element costs one square root and one division.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

import numpy as np

from .._core.typing import Array, Operand, Params, Tree, TreeT
from ._checks import check_betas, check_numbers, check_rate
from ._elementwise import (
    add_weight_decay,
    make_buffers,
    map_elementwise,
    moving_average,
    state_entry,
)
from ._optimizer import Optimizer, Rate, Step, rate_at
from ._scalars import float64_scalar, select_scalar, weak_scalar


@dataclass(frozen=True)
class _AdamBase(Optimizer):
    lr: Rate = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        check_rate(self)
        check_betas(self)
        check_numbers(self, "eps", "weight_decay")

    def _buffer_names(self) -> tuple[str, ...]:
        return ("exp_avg", "exp_avg_sq")

    def init(self, params: Params) -> Tree:
        return make_buffers(params, *self._buffer_names())

    def _bias_corrections(self, step: Step) -> tuple[float, float]:
        """The total weight that each moving average has after this step."""
        first, second = (
            1 - float64_scalar(beta) ** (float64_scalar(step) + 1) for beta in self.betas
        )
        return first, second

    def _moments(self, gradient: Array, mean: Array, square: Array) -> tuple[Array, Array]:
        beta1, beta2 = self.betas
        mean = moving_average(mean, gradient, beta1)
        return mean, moving_average(square, gradient * gradient, beta2)

    def _step_size_and_eps(self, lr: float, step: Step) -> tuple[float, float]:
        """Scalars such that `step_size * mean / (sqrt(square) + eps)` is the corrected update."""
        first, second = self._bias_corrections(step)
        root = np.sqrt(second)
        return weak_scalar(-lr * root / first), weak_scalar(self.eps * root)


@dataclass(frozen=True)
class Adam(_AdamBase):
    """Steps by the gradient's moving average, over the root of that of its square.

    For weight decay that is not added to the gradient, use `AdamW`.

    Args:
        lr: The learning rate, or a schedule: a function from the step to a rate.
        betas: The decay rates of the moving averages of the gradient and of its square.
        eps: Added to the divisor, to keep it from zero.
        weight_decay: The multiple of the parameters that is added to the gradient.
        amsgrad: Divide by the root of the largest second moment so far. This is AMSGrad.

    Example:
        >>> rule, w = optim.Adam(0.1), np.ones(2)
        >>> updates, opt_state = rule.update(np.array([3.0, -4.0]), rule.init(w), w, step=0)
        >>> print(updates.round(3))
        [-0.1  0.1]
    """

    amsgrad: bool = False

    def _buffer_names(self) -> tuple[str, ...]:
        return super()._buffer_names() + (("max_exp_avg_sq",) if self.amsgrad else ())

    def _decays(self, lr: float) -> tuple[float, float]:
        """The multiples of the parameter that are added to the gradient and to the update."""
        return self.weight_decay, 0.0

    def update(
        self, grads: TreeT, opt_state: Tree, params: Params, step: Step
    ) -> tuple[TreeT, Tree]:
        lr = rate_at(self.lr, step)
        step_size, scaled_eps = self._step_size_and_eps(lr, step)
        coupled, decoupled = self._decays(lr)

        def update_leaf(
            gradient: Array, parameter: Array, mean: Array, square: Array, maximum: Operand = None
        ) -> tuple[Array, ...]:
            gradient = add_weight_decay(gradient, parameter, coupled)
            mean, square = self._moments(gradient, mean, square)
            second_moments = [square, np.maximum(maximum, square)] if self.amsgrad else [square]
            update = step_size * (mean / (np.sqrt(second_moments[-1]) + scaled_eps))
            return add_weight_decay(update, parameter, decoupled), mean, *second_moments

        return map_elementwise(self, update_leaf, grads, params, opt_state, *self._buffer_names())


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam with decoupled weight decay, which acts on the parameters and not on the gradient.

    Args:
        lr: The learning rate, or a schedule: a function from the step to a rate.
        betas: The decay rates of the moving averages of the gradient and of its square.
        eps: Added to the divisor, to keep it from zero.
        weight_decay: Parameters shrink by the share `lr * weight_decay` a step.
        amsgrad: Divide by the root of the largest second moment so far.

    Example:
        >>> rule, w = optim.AdamW(0.1, weight_decay=0.5), np.ones(2)
        >>> updates, opt_state = rule.update(np.array([3.0, -4.0]), rule.init(w), w, step=0)
        >>> print(updates.round(3))
        [-0.15  0.05]
    """

    weight_decay: float = 1e-2

    def _decays(self, lr: float) -> tuple[float, float]:
        return 0.0, -lr * weak_scalar(self.weight_decay)


@dataclass(frozen=True)
class NAdam(_AdamBase):
    """Adam with Nesterov momentum.

    Args:
        lr: The learning rate, or a schedule: a function from the step to a rate.
        betas: The decay rates of the moving averages of the gradient and of its square.
        eps: Added to the divisor, to keep it from zero.
        weight_decay: The multiple of the parameters that is added to the gradient.
        momentum_decay: The pace at which the momentum rises from half of `betas[0]` to all of it.

    Example:
        >>> rule, w = optim.NAdam(0.1), np.ones(2)
        >>> updates, opt_state = rule.update(np.array([3.0, -4.0]), rule.init(w), w, step=0)
        >>> print(updates.round(3))
        [-0.106  0.106]
    """

    lr: Rate = 2e-3
    _: KW_ONLY
    momentum_decay: float = 4e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        check_numbers(self, "momentum_decay")

    def init(self, params: Params) -> Tree:
        return super().init(params) | {"mu_product": np.ones(())}

    def update(
        self, grads: TreeT, opt_state: Tree, params: Params, step: Step
    ) -> tuple[TreeT, Tree]:
        lr, root = rate_at(self.lr, step), np.sqrt(self._bias_corrections(step)[1])
        beta, pace = weak_scalar(self.betas[0]), weak_scalar(self.momentum_decay)
        mu, next_mu = (
            beta * (1 - 0.5 * 0.96 ** ((float64_scalar(step) + n) * pace)) for n in (1, 2)
        )
        product = weak_scalar(state_entry(self, opt_state, "mu_product")) * mu
        gradient_factor = weak_scalar(-lr * root * (1 - mu) / (1 - product))
        mean_factor = weak_scalar(-lr * root * next_mu / (1 - product * next_mu))
        scaled_eps = weak_scalar(self.eps * root)

        def update_leaf(
            gradient: Array, parameter: Array, mean: Array, square: Array
        ) -> tuple[Array, ...]:
            gradient = add_weight_decay(gradient, parameter, self.weight_decay)
            mean, square = self._moments(gradient, mean, square)
            direction = gradient_factor * gradient + mean_factor * mean
            return direction / (np.sqrt(square) + scaled_eps), mean, square

        updates, new = map_elementwise(
            self, update_leaf, grads, params, opt_state, *self._buffer_names()
        )
        return updates, new | {"mu_product": np.full_like(opt_state["mu_product"], product)}


@dataclass(frozen=True)
class RAdam(_AdamBase):
    """Rectified Adam: plain momentum until the second moment has seen enough gradients.

    Args:
        lr: The learning rate, or a schedule: a function from the step to a rate.
        betas: The decay rates of the moving averages of the gradient and of its square.
        eps: Added to the divisor, to keep it from zero.
        weight_decay: The multiple of the parameters that is added to the gradient.

    Example:
        >>> rule, w = optim.RAdam(0.1), np.ones(2)
        >>> updates, opt_state = rule.update(np.array([3.0, -4.0]), rule.init(w), w, step=0)
        >>> print(updates.round(3))
        [-0.3  0.4]
    """

    def update(
        self, grads: TreeT, opt_state: Tree, params: Params, step: Step
    ) -> tuple[TreeT, Tree]:
        first, second = self._bias_corrections(step)
        limit = 2 / (1 - float64_scalar(self.betas[1])) - 1
        length = limit - 2 * (weak_scalar(step) + 1) * (1 - second) / second
        adaptive = length > 5
        # In the first steps the rectifier is unused, but it is computed and must not be NaN.
        length, limit = np.where(adaptive, length, 5.0), np.where(adaptive, limit, 5.0)
        variance = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
        rectifier = select_scalar(adaptive, np.sqrt(variance * second), 1.0)
        step_size = weak_scalar(-rate_at(self.lr, step) * rectifier / first)
        eps = weak_scalar(self.eps)

        def update_leaf(
            gradient: Array, parameter: Array, mean: Array, square: Array
        ) -> tuple[Array, ...]:
            gradient = add_weight_decay(gradient, parameter, self.weight_decay)
            mean, square = self._moments(gradient, mean, square)
            return step_size * (mean / np.where(adaptive, np.sqrt(square) + eps, 1)), mean, square

        return map_elementwise(self, update_leaf, grads, params, opt_state, *self._buffer_names())


@dataclass(frozen=True)
class Adamax(_AdamBase):
    """Adam with a decaying maximum of the gradient's size in place of the second moment.

    Args:
        lr: The learning rate, or a schedule: a function from the step to a rate.
        betas: The decay rates of the gradient's moving average and of the maximum of its size.
        eps: Added to the gradient's size, to keep the divisor from zero.
        weight_decay: The multiple of the parameters that is added to the gradient.

    Example:
        >>> rule, w = optim.Adamax(0.1), np.ones(2)
        >>> updates, opt_state = rule.update(np.array([3.0, -4.0]), rule.init(w), w, step=0)
        >>> print(updates.round(3))
        [-0.1  0.1]
    """

    lr: Rate = 2e-3

    def _buffer_names(self) -> tuple[str, ...]:
        return ("exp_avg", "exp_inf")

    def update(
        self, grads: TreeT, opt_state: Tree, params: Params, step: Step
    ) -> tuple[TreeT, Tree]:
        step_size = weak_scalar(-rate_at(self.lr, step) / self._bias_corrections(step)[0])
        beta1, beta2, eps = map(weak_scalar, (*self.betas, self.eps))

        def update_leaf(
            gradient: Array, parameter: Array, mean: Array, maximum: Array
        ) -> tuple[Array, ...]:
            gradient = add_weight_decay(gradient, parameter, self.weight_decay)
            mean = moving_average(mean, gradient, beta1)
            maximum = np.maximum(beta2 * maximum, np.abs(gradient) + eps)
            return step_size * (mean / maximum), mean, maximum

        return map_elementwise(self, update_leaf, grads, params, opt_state, *self._buffer_names())


@dataclass(frozen=True)
class AdaBelief(_AdamBase):
    """Adam with the gradient's spread about its mean in place of the second moment.

    Args:
        lr: The learning rate, or a schedule: a function from the step to a rate.
        betas: The decay rates of the moving averages of the gradient and of its squared deviation.
        eps: Added to the spread at each step and to the divisor, to keep that from zero.
        weight_decay: The multiple of the parameters that is added to the gradient.

    Example:
        >>> rule, w = optim.AdaBelief(0.1), np.ones(2)
        >>> updates, opt_state = rule.update(np.array([3.0, -4.0]), rule.init(w), w, step=0)
        >>> print(updates.round(3))
        [-0.111  0.111]
    """

    eps: float = 1e-16

    def _buffer_names(self) -> tuple[str, ...]:
        return ("exp_avg", "exp_avg_var")

    def update(
        self, grads: TreeT, opt_state: Tree, params: Params, step: Step
    ) -> tuple[TreeT, Tree]:
        step_size, scaled_eps = self._step_size_and_eps(rate_at(self.lr, step), step)
        beta1, beta2, eps = map(weak_scalar, (*self.betas, self.eps))

        def update_leaf(
            gradient: Array, parameter: Array, mean: Array, variance: Array
        ) -> tuple[Array, ...]:
            gradient = add_weight_decay(gradient, parameter, self.weight_decay)
            mean = moving_average(mean, gradient, beta1)
            variance = moving_average(variance, np.square(gradient - mean), beta2) + eps
            return step_size * (mean / (np.sqrt(variance) + scaled_eps)), mean, variance

        return map_elementwise(self, update_leaf, grads, params, opt_state, *self._buffer_names())


@dataclass(frozen=True)
class OAdam(_AdamBase):
    """Optimistic Adam, for adversarial games (Daskalakis et al., arXiv:1711.00141).

    It takes twice Adam's step, less Adam's step before.

    Args:
        lr: The learning rate, or a schedule: a function from the step to a rate.
        betas: The decay rates of the moving averages of the gradient and of its square.
        eps: Added to the divisor, to keep it from zero.
        weight_decay: The multiple of the parameters that is added to the gradient.

    Example:
        >>> oadam, w = optim.OAdam(0.1), np.ones(1)
        >>> oadam.update(w, oadam.init(w), w, 0)[0].round(6)
        array([-0.2])
    """

    betas: tuple[float, float] = (0.5, 0.9)

    def _buffer_names(self) -> tuple[str, ...]:
        return (*super()._buffer_names(), "prev")

    def update(
        self, grads: TreeT, opt_state: Tree, params: Params, step: Step
    ) -> tuple[TreeT, Tree]:
        step_size, scaled_eps = self._step_size_and_eps(rate_at(self.lr, step), step)

        def update_leaf(
            gradient: Array, parameter: Array, mean: Array, square: Array, previous: Array
        ) -> tuple[Array, ...]:
            gradient = add_weight_decay(gradient, parameter, self.weight_decay)
            mean, square = self._moments(gradient, mean, square)
            adam_step = step_size * (mean / (np.sqrt(square) + scaled_eps))
            return 2 * adam_step - previous, mean, square, adam_step

        return map_elementwise(self, update_leaf, grads, params, opt_state, *self._buffer_names())
