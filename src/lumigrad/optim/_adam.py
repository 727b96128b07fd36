"""Adam and its relatives.

Corrections that depend on the step alone are worked out as 64-bit scalars, outside the rule, so
that an element costs one square root and one division.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ._checks import check_betas, check_numbers, check_rate
from ._elementwise import apply_rule, average, buffers, decayed, state_entry
from ._entries import Array, Tree
from ._optimizer import Optimizer, Rate, Step, choose, rate_at, scalar, wide


@dataclass(frozen=True)
class _TwoMoments(Optimizer):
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

    def init(self, params: Any) -> Any:
        return buffers(params, *self._buffer_names())

    def _corrections(self, step: Any) -> tuple[Any, Any]:
        """The total weight that each moving average has after this step."""
        first, second = (1 - wide(beta) ** (wide(step) + 1) for beta in self.betas)
        return first, second

    def _moments(self, gradient: Any, mean: Any, square: Any) -> tuple[Any, Any]:
        beta1, beta2 = self.betas
        return average(mean, gradient, beta1), average(square, gradient * gradient, beta2)

    def _size_and_floor(self, lr: Any, step: Any) -> tuple[Any, Any]:
        """Scalars such that `size * mean / (sqrt(square) + floor)` is the corrected update."""
        first, second = self._corrections(step)
        root = np.sqrt(second)
        return scalar(-lr * root / first), scalar(self.eps * root)


@dataclass(frozen=True)
class Adam(_TwoMoments):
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

    def _decays(self, lr: Any) -> tuple[Any, Any]:
        """The multiples of the parameter that are added to the gradient and to the update."""
        return self.weight_decay, 0.0

    def update(self, grads: Any, opt_state: Any, params: Any, step: Any) -> tuple[Any, Any]:
        lr = rate_at(self.lr, step)
        size, floor = self._size_and_floor(lr, step)
        coupled, decoupled = self._decays(lr)

        def rule(gradient: Any, parameter: Any, mean: Any, square: Any, peak: Any = None) -> Any:
            held = self._moments(decayed(gradient, parameter, coupled), mean, square)
            new = [*held, np.maximum(peak, held[1])] if self.amsgrad else list(held)
            update = size * (new[0] / (np.sqrt(new[-1]) + floor))
            return decayed(update, parameter, decoupled), *new

        return apply_rule(self, rule, grads, params, opt_state, *self._buffer_names())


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

    def _decays(self, lr: Any) -> tuple[Any, Any]:
        return 0.0, -lr * scalar(self.weight_decay)


@dataclass(frozen=True)
class NAdam(_TwoMoments):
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

    def init(self, params: Any) -> Any:
        return super().init(params) | {"mu_product": np.ones(())}

    def update(self, grads: Any, opt_state: Any, params: Any, step: Any) -> tuple[Any, Any]:
        lr, root = rate_at(self.lr, step), np.sqrt(self._corrections(step)[1])
        beta, pace = scalar(self.betas[0]), scalar(self.momentum_decay)
        now, ahead = (beta * (1 - 0.5 * 0.96 ** ((wide(step) + n) * pace)) for n in (1, 2))
        product = scalar(state_entry(self, opt_state, "mu_product")) * now
        of_gradient = scalar(-lr * root * (1 - now) / (1 - product))
        of_mean = scalar(-lr * root * ahead / (1 - product * ahead))
        floor = scalar(self.eps * root)

        def rule(gradient: Any, parameter: Any, mean: Any, square: Any) -> Any:
            gradient = decayed(gradient, parameter, self.weight_decay)
            mean, square = self._moments(gradient, mean, square)
            update = (of_gradient * gradient + of_mean * mean) / (np.sqrt(square) + floor)
            return update, mean, square

        updates, new = apply_rule(self, rule, grads, params, opt_state, *self._buffer_names())
        return updates, new | {"mu_product": np.full_like(opt_state["mu_product"], product)}


@dataclass(frozen=True)
class RAdam(_TwoMoments):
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

    def update(self, grads: Any, opt_state: Any, params: Any, step: Any) -> tuple[Any, Any]:
        first, second = self._corrections(step)
        limit = 2 / (1 - wide(self.betas[1])) - 1
        length = limit - 2 * (scalar(step) + 1) * (1 - second) / second
        adaptive = length > 5
        # The side that is not chosen must stay finite too.
        length, limit = np.where(adaptive, length, 5.0), np.where(adaptive, limit, 5.0)
        variance = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
        rectifier = choose(adaptive, np.sqrt(variance * second), 1.0)
        size, eps = scalar(-rate_at(self.lr, step) * rectifier / first), scalar(self.eps)

        def rule(gradient: Any, parameter: Any, mean: Any, square: Any) -> Any:
            gradient = decayed(gradient, parameter, self.weight_decay)
            mean, square = self._moments(gradient, mean, square)
            return size * (mean / np.where(adaptive, np.sqrt(square) + eps, 1)), mean, square

        return apply_rule(self, rule, grads, params, opt_state, *self._buffer_names())


@dataclass(frozen=True)
class Adamax(_TwoMoments):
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

    def update(self, grads: Any, opt_state: Any, params: Any, step: Any) -> tuple[Any, Any]:
        size = scalar(-rate_at(self.lr, step) / self._corrections(step)[0])
        beta1, beta2, eps = map(scalar, (*self.betas, self.eps))

        def rule(gradient: Any, parameter: Any, mean: Any, peak: Any) -> Any:
            gradient = decayed(gradient, parameter, self.weight_decay)
            mean = average(mean, gradient, beta1)
            peak = np.maximum(beta2 * peak, np.abs(gradient) + eps)
            return size * (mean / peak), mean, peak

        return apply_rule(self, rule, grads, params, opt_state, *self._buffer_names())


@dataclass(frozen=True)
class AdaBelief(_TwoMoments):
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

    def update(self, grads: Any, opt_state: Any, params: Any, step: Any) -> tuple[Any, Any]:
        size, floor = self._size_and_floor(rate_at(self.lr, step), step)
        beta1, beta2, eps = map(scalar, (*self.betas, self.eps))

        def rule(gradient: Any, parameter: Any, mean: Any, spread: Any) -> Any:
            gradient = decayed(gradient, parameter, self.weight_decay)
            mean = average(mean, gradient, beta1)
            spread = average(spread, np.square(gradient - mean), beta2) + eps
            return size * (mean / (np.sqrt(spread) + floor)), mean, spread

        return apply_rule(self, rule, grads, params, opt_state, *self._buffer_names())


@dataclass(frozen=True)
class OAdam(_TwoMoments):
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

    def update(self, grads: Tree, opt_state: Tree, params: Tree, step: Step) -> tuple[Tree, Tree]:
        size, floor = self._size_and_floor(rate_at(self.lr, step), step)

        def rule(
            gradient: Array, parameter: Array, mean: Array, square: Array, previous: Array
        ) -> tuple[Array, ...]:
            gradient = decayed(gradient, parameter, self.weight_decay)
            mean, square = self._moments(gradient, mean, square)
            plain = size * (mean / (np.sqrt(square) + floor))
            return 2 * plain - previous, mean, square, plain

        return apply_rule(self, rule, grads, params, opt_state, *self._buffer_names())
