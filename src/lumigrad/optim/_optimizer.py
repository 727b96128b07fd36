"""The optimiser contract, and how to look inside an optimiser that holds others."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from .._core.errors import ArgumentTypeError
from .._core.typing import Array, Operand, Params, Scalar, Tree
from ._scalars import weak_scalar

# A function from the step to a rate. It may declare the step as an int or as an array.
Schedule: TypeAlias = Callable[[Operand], Scalar]
Rate: TypeAlias = float | Schedule
# The number of a step, which is traced in compiled code.
Step: TypeAlias = int | np.integer | Array


class Optimizer:
    """A rule that turns gradients into updates. Subclass it as a frozen dataclass.

    Its methods are plain NumPy on trees, and are compiled into the training step. There `step`
    and the numeric fields are traced, which is how `TrainState.adjust` needs no new recording.

    Example:
        >>> from dataclasses import dataclass
        >>> @dataclass(frozen=True)
        ... class SignDescent(optim.Optimizer):
        ...     lr: float
        ...
        ...     def update(self, grads, opt_state, params, step):
        ...         return lg.tree.map(lambda g: -self.lr * np.sign(g), grads), opt_state
        >>> ts = lg.TrainState(None, np.ones(2), None, SignDescent(0.5))
        >>> ts.apply_gradients(np.array([3.0, -4.0]))
        >>> print(ts.params)
        [0.5 1.5]
    """

    def init(self, params: Params) -> Tree:
        """Make the optimiser's first state.

        Args:
            params: The parameters: an array or a tree of them.

        Returns:
            Any tree of arrays.
        """
        return ()

    def update(
        self, grads: Tree, opt_state: Tree, params: Params, step: Operand
    ) -> tuple[Tree, Tree]:
        """Turn one step's gradients into updates.

        Args:
            grads: The gradients, with the structure and shapes of `params`.
            opt_state: What `init` or the last `update` gave.
            params: The parameters before the step.
            step: The number of the step, from 0.

        Returns:
            `(updates, opt_state)`. The updates are to be added to `params`.
        """
        raise ArgumentTypeError(
            f"{type(self).__name__} has no rule. Give it a method "
            "update(self, grads, opt_state, params, step) that returns (updates, opt_state)."
        )


def check_optimizer(item: object, what: str) -> None:
    if not isinstance(item, Optimizer):
        raise ArgumentTypeError(
            f"{what}: expected an instance of optim.Optimizer, such as optim.Adam(), got {item!r}."
        )


def links_of(optimizer: Optimizer) -> list[Optimizer]:
    """The optimisers that this one holds directly, such as the links of a chain."""
    attributes = vars(optimizer).values()
    groups = [value if isinstance(value, tuple | list) else [value] for value in attributes]
    return [item for group in groups for item in group if isinstance(item, Optimizer)]


def parts_of(optimizer: Optimizer) -> Iterator[Optimizer]:
    """The optimiser and all that it holds, at any depth."""
    yield optimizer
    for link in links_of(optimizer):
        yield from parts_of(link)


def is_ours(item: object) -> bool:
    """Whether its class is defined in this package, and not by a user."""
    return type(item).__module__.startswith(f"{__package__}.")


def is_built_in(optimizer: Optimizer) -> bool:
    """Whether it holds only this package's optimisers, which never write into their arguments."""
    return all(map(is_ours, parts_of(optimizer)))


def rate_at(lr: Rate, step: Step) -> float:
    """The learning rate at a step, as a `weak_scalar`."""
    if not callable(lr):
        return weak_scalar(lr)
    rate = lr(step)
    if not isinstance(rate, numbers.Real) and getattr(rate, "shape", None) != ():
        raise ArgumentTypeError(f"a schedule must return one number, and {lr!r} gave {rate!r}.")
    return weak_scalar(rate)
