"""Checking and normalising the fields of a frozen layer, from its `__post_init__`."""

from __future__ import annotations

import math
import numbers

from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._core.options import checked_count
from ._layer import Layer


def set_field(layer: Layer, name: str, value: object) -> None:
    object.__setattr__(layer, name, value)


def _size(layer: Layer, name: str, value: object, least: int) -> int:
    return checked_count(f"{type(layer).__name__}: {name}", value, least)


def check_sizes(layer: Layer, *names: str, least: int = 1) -> None:
    for name in names:
        set_field(layer, name, _size(layer, name, getattr(layer, name), least))


def check_shape(layer: Layer, name: str, least: int = 1) -> None:
    """Make the field a tuple of sizes; a lone number is a tuple of one."""
    value = getattr(layer, name)
    sizes = value if isinstance(value, tuple | list) else [value]
    set_field(layer, name, tuple(_size(layer, f"each of {name}", size, least) for size in sizes))


def check_per_axis(layer: Layer, *names: str, least: int = 1) -> None:
    """Each field is None, one size for all spatial axes, or a size for each."""
    for name in names:
        if isinstance(getattr(layer, name), tuple | list):
            check_shape(layer, name, least)
        elif getattr(layer, name) is not None:
            check_sizes(layer, name, least=least)


def lists_to_tuples(layer: Layer, name: str) -> None:
    """Turn any lists in the field into tuples, so that the layer stays hashable."""

    def frozen(value: object) -> object:
        return tuple(map(frozen, value)) if isinstance(value, tuple | list) else value

    set_field(layer, name, frozen(getattr(layer, name)))


def check_number(layer: Layer, name: str, low: float = 0, high: float = math.inf) -> None:
    value = getattr(layer, name)
    limits = f"of at least {low}" if high == math.inf else f"in [{low}, {high}]"
    wanted = f"{type(layer).__name__}: {name} must be a number {limits}"
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ArgumentTypeError(f"{wanted}, got {value!r}.")
    if not low <= float(value) <= high:
        raise ArgumentError(f"{wanted}, got {value}.")
    set_field(layer, name, float(value))


def check_divides(layer: Layer, divisor: str, *names: str) -> None:
    for name in names:
        if getattr(layer, name) % getattr(layer, divisor):
            raise ShapeError(
                f"{type(layer).__name__}: {divisor} must divide {name}, got "
                f"{divisor}={getattr(layer, divisor)} and {name}={getattr(layer, name)}."
            )


def check_functions(layer: Layer, *names: str) -> None:
    """Each field must be None or a plain function."""
    for name in names:
        value = getattr(layer, name)
        if value is not None and (not callable(value) or isinstance(value, Layer | type)):
            example = "init.zeros" if name.startswith("init") else "np.tanh or ops.relu"
            raise ArgumentTypeError(
                f"{type(layer).__name__}: {name} must be a function such as {example}, "
                f"got {value!r}."
            )
