"""Tokens: hashable descriptions of what a value holds now, equal when the contents are."""

from __future__ import annotations

import array
import ctypes
import datetime
import decimal
import enum
import fractions
import hashlib
import io
import mmap
import pathlib
import pickle
import struct
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._components import Axes
from .._core import trees

# Bytes. A larger captured array is read where it lies, and not copied into the recording.
LARGE = 1 << 20
_LONGEST_TOKEN = 4096  # bytes


@dataclass(frozen=True)
class Keyed:
    """Wraps an immutable argument, so that a tape tells it from others by `key` alone."""

    key: Hashable
    item: Any = field(compare=False)


trees.register(Keyed, None)

_VALUES = (
    *(type(None), bool, int, str, bytes, range, type(Ellipsis), np.dtype, Axes, Keyed),
    *(fractions.Fraction, decimal.Decimal, pathlib.PurePath, datetime.date, datetime.timedelta),
)
_PLAIN = frozenset({type(None), bool, int, str})
BYTE_BUFFERS = (bytearray, array.array, memoryview, ctypes.Array)


class ByIdentity:
    """The token of an object that is compared by identity. It keeps the object alive, so that no
    other can take its id."""

    __slots__ = ("target",)

    def __init__(self, target: object) -> None:
        self.target = target

    def __hash__(self) -> int:
        return id(self.target)

    def __eq__(self, other: object) -> bool:
        return type(other) is ByIdentity and other.target is self.target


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


def array_token(values: np.ndarray) -> tuple[Hashable, ...]:
    data = values.tobytes() if values.nbytes <= _LONGEST_TOKEN else digest(values)
    return values.shape, values.dtype, data


def digest(values: np.ndarray) -> bytes:
    """Reads a piece at a time, since a memory map may not fit in memory."""
    total = hashlib.sha256()
    for piece in np.nditer(values, ["external_loop", "buffered"], order="C", buffersize=1 << 16):
        total.update(np.asarray(piece).tobytes())
    return total.digest()


def is_immutable(values: object) -> bool:
    """Whether the array is read-only, and so is whatever it is a view of."""
    while isinstance(values, np.ndarray | memoryview):
        if isinstance(values, np.ndarray) and values.flags.writeable:
            return False
        values = values.base if isinstance(values, np.ndarray) else values.obj
    return values is None or (isinstance(values, bytes | mmap.mmap) and memoryview(values).readonly)


def sample_of(values: np.ndarray) -> bytes:
    """A few elements of a read-only array, which is too large to compare on every call. They catch
    an owner that made it writeable, refilled it and made it read-only again."""
    return values.flat[:: max(values.size // 16, 1) | 1].tobytes()


def pickled(value: object) -> bytes | None:
    """The token of an object whose attributes hide its state. None if it cannot be pickled."""
    pickler = pickle.Pickler(stream := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    pickler.fast = True  # no memo, which would make the bytes depend on objects' identities
    try:
        pickler.dump(value)
    except Exception:
        return None
    return stream.getvalue()
