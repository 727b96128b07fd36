"""Comparable, hashable stand-ins for the present contents of arrays and other mutable values."""

from __future__ import annotations

import array
import datetime
import decimal
import enum
import fractions
import pathlib
import struct
from collections.abc import Hashable
from typing import Any

import numpy as np

from .._components import Axes

# A larger captured array is read where it lies on each call, and only a sample of it is compared.
LARGEST_SNAPSHOT = 4 << 20
_SAMPLE_SIZE = 128

_VALUES = (
    *(type(None), bool, int, str, bytes, range, type(Ellipsis), np.dtype, Axes),
    *(fractions.Fraction, decimal.Decimal, pathlib.PurePath, datetime.date, datetime.timedelta),
)
_PLAIN = frozenset({type(None), bool, int, str})
BUFFERS = (bytearray, array.array, memoryview)


class Same:
    """Equal only to another `Same` of the very same object, which it keeps alive."""

    __slots__ = ("target",)

    def __init__(self, target: Any) -> None:
        self.target = target

    def __hash__(self) -> int:
        return id(self.target)

    def __eq__(self, other: object) -> bool:
        return type(other) is Same and other.target is self.target


def constant_token(value: Any) -> Hashable | None:
    """A token for an immutable value, or None. 1, 1.0 and True differ, as do 0.0 and -0.0."""
    kind: Any = type(value)
    if kind in _PLAIN:
        return kind, value
    if kind is float or kind is complex:
        return kind, struct.pack("dd", value.real, value.imag)
    if isinstance(value, enum.Enum):
        return None
    if isinstance(value, np.generic) and not isinstance(value, np.void):
        return value.dtype, value.tobytes()
    return (kind, value) if isinstance(value, _VALUES) else None


def sample(values: np.ndarray) -> bytes:
    """Elements spread over the whole array, which any bulk edit is likely to change."""
    step = max(values.size // _SAMPLE_SIZE, 1) | 1
    return values.flat[::step].tobytes()


def table_contents(table: Any) -> Hashable:
    """The contents of a third party's array-like object, such as a pandas frame or series."""
    named = (
        table.items() if hasattr(table, "columns") and hasattr(table, "items") else [("", table)]
    )
    columns = []
    for name, column in named:
        try:
            values = np.asarray(column)
        except (TypeError, ValueError, RuntimeError):  # it lives on a device, or is not dense
            return None
        if values.dtype.hasobject:
            data: Hashable = repr(values.tolist())
        else:
            data = values.tobytes() if values.nbytes <= LARGEST_SNAPSHOT else sample(values)
        columns.append((name, values.shape, values.dtype, data))
    return tuple(columns)
