"""Checks on the fields of optimisers and schedules. A traced number passes as it is."""

from __future__ import annotations

import math
import numbers
from typing import Protocol

import numpy as np

from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.options import checked_count
from .._core.typing import Operand
from .._numpy_api import Traced


class _HasRate(Protocol):
    @property
    def lr(self) -> object: ...


def checked_number(
    owner: object,
    name: str,
    value: object,
    low: float = 0,
    high: float = math.inf,
    ends: str = "[)",
) -> Operand:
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


def check_rate(owner: _HasRate) -> None:
    """The field `lr` must be a number or a schedule."""
    if not callable(owner.lr) or isinstance(owner.lr, type):
        check_numbers(owner, "lr")


def check_count(owner: object, name: str, least: int = 1) -> None:
    value = getattr(owner, name)
    if not isinstance(value, Traced):
        count = checked_count(f"{type(owner).__name__}: {name}", value, least)
        object.__setattr__(owner, name, count)
