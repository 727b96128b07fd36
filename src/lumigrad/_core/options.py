"""Reading and checking the options of layers, optimisers and calls."""

import dataclasses
import numbers
from typing import Any

from .errors import ArgumentError, ArgumentTypeError


def attributes(owner: object) -> dict[str, Any]:
    """An object's dataclass fields in their order, and then its other attributes."""
    fields = dataclasses.fields(owner) if dataclasses.is_dataclass(owner) else ()
    return {field.name: getattr(owner, field.name, None) for field in fields} | vars(owner)


def checked_count(name: str, value: object, least: int) -> int:
    """`value` as an int. `name` begins the error message, as in "fit: epochs"."""
    wanted = f"{name} must be an integer of at least {least}"
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise ArgumentTypeError(f"{wanted}, got {value!r}.")
    if int(value) < least:
        raise ArgumentError(f"{wanted}, got {value}.")
    return int(value)
