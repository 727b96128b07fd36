"""The optimiser contract, and the scalars and checks that all optimisers share."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .. import _primitives as P
from .._core import FLOAT64
from .._core.errors import ArgumentError, ArgumentTypeError
from .._numpy_api import Traced, TracedScalar

Rate: TypeAlias = float | Callable[[Any], Any]


class Optimizer:
    """A rule that turns gradients into updates. Subclass it as a frozen dataclass.

    Its methods are plain NumPy on trees, and are compiled into the training step. There `step`
    and the numeric fields are traced, which is how `TrainState.adjust` needs no new recording.
    """

    def init(self, params: Any) -> Any:
        """The first state: any tree of arrays."""
        return ()

    def update(self, grads: Any, opt_state: Any, params: Any, step: Any) -> tuple[Any, Any]:
        """`(updates, opt_state)`. The updates are added to `params`; `step` counts from 0."""
        raise ArgumentTypeError(
            f"{type(self).__name__} has no rule. Give it a method "
            "update(self, grads, opt_state, params, step) that returns (updates, opt_state)."
        )


def scalar(number: Any) -> Any:
    """`number` as a Python float, traced or not: 64 bits wide, yet it never widens an array."""
    return (
        TracedScalar(wide(number).value, weak=True) if isinstance(number, Traced) else float(number)
    )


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


def checked_number(
    owner: object, name: str, value: Any, low: float = 0, high: float = math.inf, ends: str = "[)"
) -> Any:
    """`value` as a float, if it lies in the interval whose brackets are `ends`."""
    if isinstance(value, Traced) and not value.shape:
        return value
    if isinstance(value, np.ndarray) and not value.shape:
        value = value[()]
    wanted = f"{type(owner).__name__}: {name} must be a number in {ends[0]}{low}, {high}{ends[1]}"
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ArgumentTypeError(f"{wanted}, got {value!r}.")
    number = float(value)
    above = number >= low if ends[0] == "[" else number > low
    below = number <= high if ends[1] == "]" else number < high
    if not (above and below):
        raise ArgumentError(f"{wanted}, got {value}.")
    return number


def check_numbers(
    owner: object, *names: str, low: float = 0, high: float = math.inf, ends: str = "[)"
) -> None:
    for name in names:
        number = checked_number(owner, name, getattr(owner, name), low, high, ends)
        object.__setattr__(owner, name, number)


def check_pair(
    owner: object, name: str, first: tuple[float, float, str], second: tuple[float, float, str]
) -> None:
    """The field must be two numbers, each in an interval `(low, high, ends)`."""
    pair = getattr(owner, name)
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise ArgumentTypeError(f"{type(owner).__name__}: {name} must be a pair, got {pair!r}.")
    checked = (
        checked_number(owner, f"{name}[0]", pair[0], *first),
        checked_number(owner, f"{name}[1]", pair[1], *second),
    )
    object.__setattr__(owner, name, checked)


def check_betas(owner: object) -> None:
    check_pair(owner, "betas", (0, 1, "[)"), (0, 1, "[)"))


def check_rate(owner: Any) -> None:
    if not callable(owner.lr) or isinstance(owner.lr, type):
        check_numbers(owner, "lr")


def check_count(owner: object, name: str, least: int = 1) -> None:
    value = getattr(owner, name)
    if isinstance(value, Traced):
        return
    wanted = f"{type(owner).__name__}: {name} must be an integer of at least {least}"
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise ArgumentTypeError(f"{wanted}, got {value!r}.")
    if int(value) < least:
        raise ArgumentError(f"{wanted}, got {value}.")
    object.__setattr__(owner, name, int(value))
