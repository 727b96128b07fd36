"""The optimiser contract, and the scalars that all optimisers share."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from .. import _primitives as P
from .._core import FLOAT64
from .._core.errors import ArgumentTypeError
from .._numpy_api import Traced, TracedScalar

Rate: TypeAlias = float | Callable[[Any], Any]
Step: TypeAlias = int | Traced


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

    def init(self, params: Any) -> Any:
        """Make the optimiser's first state.

        Args:
            params: The parameters: an array or a tree of them.

        Returns:
            Any tree of arrays.
        """
        return ()

    def update(self, grads: Any, opt_state: Any, params: Any, step: Any) -> tuple[Any, Any]:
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
    """The optimisers that this one holds."""
    attributes = vars(optimizer).values()
    groups = [value if isinstance(value, tuple | list) else [value] for value in attributes]
    return [item for group in groups for item in group if isinstance(item, Optimizer)]


def parts_of(optimizer: Optimizer) -> Iterator[Optimizer]:
    """The optimiser and all that it holds, at any depth."""
    yield optimizer
    for link in links_of(optimizer):
        yield from parts_of(link)


def is_ours(item: object) -> bool:
    return type(item).__module__.startswith(f"{__package__}.")


def is_built_in(optimizer: Optimizer) -> bool:
    """Whether it is made of our rules alone, which never write into their arguments."""
    return all(map(is_ours, parts_of(optimizer)))


def scalar(number: Any) -> Any:
    """`number` as a Python float, traced or not: 64 bits wide, yet it never widens an array."""
    if isinstance(number, Traced):
        return TracedScalar(wide(number).value, weak=True)
    return float(number)


def wide(number: Any) -> Any:
    """`number` as a NumPy float64, traced or not. Powers and quotients are worked out in these,
    since those of Python floats would compile to checks for Python's exceptions."""
    if isinstance(number, Traced):
        return TracedScalar(P.cast(number.value, FLOAT64))
    return np.float64(number)


def choose(condition: Any, if_true: Any, if_false: Any) -> Any:
    """One of two scalars, without a branch that would need a recording for each side."""
    return scalar(np.where(condition, if_true, if_false))


def rate_at(lr: Rate, step: Any) -> Any:
    if not callable(lr):
        return scalar(lr)
    rate = lr(step)
    if not isinstance(rate, numbers.Real) and getattr(rate, "shape", None) != ():
        raise ArgumentTypeError(f"a schedule must return one number, and {lr!r} gave {rate!r}.")
    return scalar(rate)


def is_known_zero(number: Any) -> bool:
    """Whether a term can be left out. A traced zero cannot: it may be adjusted later."""
    return not isinstance(number, Traced) and number == 0
