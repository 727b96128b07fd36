"""Chains of optimisers, and the links that prepare gradients for them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from .. import _primitives as P
from .._core import trees
from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.typing import Array, Operand, Params, Tree, TreeT
from .._numpy_api import is_numeric, unwrap, wrap
from ._checks import check_count, check_numbers
from ._elementwise import (
    add_weight_decay,
    make_buffers,
    map_elementwise,
    on_real_and_imaginary,
    state_entry,
)
from ._groups import Groups
from ._optimizer import Optimizer, Step, check_optimizer, parts_of
from ._scalars import float64_scalar, weak_scalar


class _GradientTransformation(Optimizer):
    """Changes gradients without turning them into a descent step."""


@dataclass(frozen=True)
class ClipNorm(_GradientTransformation):
    """Scales all gradients together so that their joint Euclidean norm is at most `max_norm`.

    It goes before an optimiser in a `chain`.

    Args:
        max_norm: The greatest norm, above 0.

    Example:
        >>> rule, w = optim.chain(optim.ClipNorm(1.0), optim.SGD(1.0)), np.ones(2)
        >>> updates, opt_state = rule.update(np.array([3.0, -4.0]), rule.init(w), w, step=0)
        >>> print(updates.round(3))
        [-0.6  0.8]
    """

    max_norm: float

    def __post_init__(self) -> None:
        check_numbers(self, "max_norm", ends="(]")

    def update(
        self, grads: TreeT, opt_state: Tree, params: Params, step: Step
    ) -> tuple[TreeT, Tree]:
        # The squares of exploding float32 gradients, which are what it is for, overflow.
        values = map(unwrap, trees.leaves(grads))
        widened = [wrap(P.cast(x, np.promote_types(x.dtype, np.float64))) for x in values]
        norm = np.sqrt(sum(np.sum((leaf * np.conj(leaf)).real) for leaf in widened))
        factor = weak_scalar(np.minimum(weak_scalar(self.max_norm) / (norm + 1e-6), 1.0))
        return trees.map_leaves(lambda leaf: factor * leaf, grads), opt_state


@dataclass(frozen=True)
class ClipValue(_GradientTransformation):
    """Limits each element, or each part of a complex one, to `[-max_value, max_value]`.

    Before an optimiser in a `chain` it limits the gradients, and after one, the updates.

    Args:
        max_value: The greatest size, above 0.

    Example:
        >>> rule, w = optim.chain(optim.ClipValue(3.5), optim.SGD(1.0)), np.ones(2)
        >>> updates, opt_state = rule.update(np.array([3.0, -4.0]), rule.init(w), w, step=0)
        >>> print(updates.round(3))
        [-3.   3.5]
    """

    max_value: float

    def __post_init__(self) -> None:
        check_numbers(self, "max_value", ends="(]")

    def update(
        self, grads: TreeT, opt_state: Tree, params: Params, step: Step
    ) -> tuple[TreeT, Tree]:
        limit = weak_scalar(self.max_value)

        def clipped(leaf: Array) -> Array:
            return on_real_and_imaginary(lambda part: [np.clip(part, -limit, limit)], leaf)[0]

        return trees.map_leaves(clipped, grads), opt_state


@dataclass(frozen=True)
class WeightDecay(_GradientTransformation):
    """Adds `weight_decay * params` to the gradient, as an L2 penalty on the loss would.

    Placed after a chain's optimiser, it takes that much off the parameters directly.

    Args:
        weight_decay: The multiple of the parameters, 0 or more.

    Example:
        >>> rule, w = optim.chain(optim.WeightDecay(0.5), optim.SGD(1.0)), np.ones(2)
        >>> updates, opt_state = rule.update(np.array([3.0, -4.0]), rule.init(w), w, step=0)
        >>> print(updates.round(3))
        [-3.5  3.5]
    """

    weight_decay: float

    def __post_init__(self) -> None:
        check_numbers(self, "weight_decay")

    def update(
        self, grads: TreeT, opt_state: Tree, params: Params, step: Step
    ) -> tuple[TreeT, Tree]:
        def update_leaf(gradient: Array, parameter: Array) -> tuple[Array, ...]:
            return (add_weight_decay(gradient, parameter, self.weight_decay),)

        return map_elementwise(self, update_leaf, grads, params)[0], opt_state


@dataclass(frozen=True)
class SignDecay(_GradientTransformation):
    """Adds `sign_decay * sign(params)` to the gradient, as an L1 penalty on the loss would.

    Placed after a chain's optimiser, it takes that much off the parameters directly.

    Args:
        sign_decay: The weight of the penalty, 0 or more.

    Example:
        >>> lasso, w = optim.chain(optim.SignDecay(0.5), optim.SGD(1.0)), np.array([2.0, -3.0])
        >>> lasso.update(np.zeros(2), lasso.init(w), w, 0)[0]
        array([-0.5,  0.5])
    """

    sign_decay: float = 1e-3

    def __post_init__(self) -> None:
        check_numbers(self, "sign_decay")

    def update(
        self, grads: TreeT, opt_state: Tree, params: Params, step: Step
    ) -> tuple[TreeT, Tree]:
        def update_leaf(gradient: Array, parameter: Array) -> tuple[Array]:
            return (add_weight_decay(gradient, np.sign(parameter), self.sign_decay),)

        return map_elementwise(self, update_leaf, grads, params)[0], opt_state


@dataclass(frozen=True)
class Accumulate(Optimizer):
    """Runs `optimizer` once in `every` steps, on the mean of their gradients.

    In between, the parameters and the optimiser's state and step count stand still.

    Args:
        every: The number of steps whose gradients make one update.
        optimizer: The optimiser to run. In a `chain`, leave it out: it is the links that follow.

    Example:
        >>> rule, w = optim.Accumulate(2, optim.SGD(1.0)), np.ones(1)
        >>> first, opt_state = rule.update(np.array([1.0]), rule.init(w), w, step=0)
        >>> second, opt_state = rule.update(np.array([3.0]), opt_state, w, step=1)
        >>> print(w + first, w + second)
        [1.] [-1.]
    """

    every: int
    optimizer: Optimizer | None = None

    def __post_init__(self) -> None:
        check_count(self, "every")
        if self.optimizer is not None:
            check_optimizer(self.optimizer, "Accumulate")

    def _inner(self) -> Optimizer:
        if self.optimizer is None:
            raise ArgumentError(
                "Accumulate: no optimiser follows it. Write Accumulate(n, optim.Adam()) or "
                "optim.chain(Accumulate(n), optim.Adam())."
            )
        return self.optimizer

    def init(self, params: Params) -> Tree:
        counts = {"pending": np.zeros((), np.int64), "step": np.zeros((), np.int64)}
        return make_buffers(params, "sum") | counts | {"inner": self._inner().init(params)}

    def update(
        self, grads: TreeT, opt_state: Tree, params: Params, step: Step
    ) -> tuple[TreeT, Tree]:
        pending, inner_step = state_entry(self, opt_state, "pending") + 1, opt_state["step"][()]
        due, share = pending >= self.every, weak_scalar(1 / float64_scalar(pending))

        def update_leaf(gradient: Array, parameter: Array, total: Array) -> tuple[Array, ...]:
            total = total + gradient
            return share * total, np.where(due, 0, total)

        def if_due(new: Operand, old: Operand) -> Operand:
            return np.where(due, new, old) if is_numeric(new) and new is not old else new

        means, new_buffers = map_elementwise(self, update_leaf, grads, params, opt_state, "sum")
        updates, inner = self._inner().update(means, opt_state["inner"], params, inner_step)
        updates = trees.map_leaves(lambda update: if_due(update, -0.0), updates)
        return updates, new_buffers | {
            "pending": np.where(due, 0, pending),
            "step": if_due(inner_step + 1, inner_step),
            "inner": trees.map_leaves(if_due, inner, opt_state["inner"]),
        }


@dataclass(frozen=True)
class Chain(Optimizer):
    """What `chain` returns. Its state is the tuple of its links' states."""

    links: tuple[Optimizer, ...]

    def init(self, params: Params) -> Tree:
        return tuple(link.init(params) for link in self.links)

    def update(
        self, grads: TreeT, opt_state: Tree, params: Params, step: Step
    ) -> tuple[TreeT, Tree]:
        if not isinstance(opt_state, tuple | list) or len(opt_state) != len(self.links):
            raise ArgumentTypeError(
                f"chain: expected a state for each of {len(self.links)} links, as init(params) "
                f"makes, got {trees.flatten(opt_state)[1]}."
            )
        optimizers = [i for i, link in enumerate(self.links) if _takes_steps(link)]
        states = []
        for position, (link, state) in enumerate(zip(self.links, opt_state, strict=True)):
            given = params
            is_clip = isinstance(link, ClipNorm | ClipValue)
            if position > max(optimizers, default=math.inf) and not is_clip:
                # After the last optimiser the values are updates, whose sign is the opposite of a
                # gradient's. A decay must then subtract its multiple of the parameters.
                given = trees.map_leaves(np.negative, params)
            grads, state = link.update(grads, state, given, step)
            states.append(state)
        return grads, tuple(states)


def _takes_steps(link: Optimizer) -> bool:
    """Whether it turns gradients into updates, and does not only transform them."""
    return not all(
        isinstance(part, _GradientTransformation | Chain | Groups) for part in parts_of(link)
    )


def chain(*links: Optimizer) -> Optimizer:
    """Join optimisers so that each one's updates are the next one's gradients.

    Args:
        *links: One or more optimisers, or links such as `ClipNorm`, in the order in which they act.

    Returns:
        An optimiser, whose state is the tuple of its links' states.

    Example:
        >>> rule, w = optim.chain(optim.ClipNorm(1.0), optim.Adam(0.1)), np.ones(2)
        >>> updates, opt_state = rule.update(np.array([3.0, -4.0]), rule.init(w), w, step=0)
        >>> print(updates.round(3))
        [-0.1  0.1]
    """
    if not links:
        raise ArgumentError("chain: expected at least one optimiser, got none.")
    flat: list[Optimizer] = []
    for link in links:
        check_optimizer(link, "chain")
        flat += link.links if isinstance(link, Chain) else [link]
    for position, link in enumerate(flat[:-1]):
        if isinstance(link, Accumulate) and link.optimizer is None:
            rest = chain(*flat[position + 1 :])
            return Chain((*flat[:position], replace(link, optimizer=rest)))
    return Chain(tuple(flat))
