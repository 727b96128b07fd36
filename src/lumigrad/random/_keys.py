"""Keys, and the 32-bit words that a key gives."""

import math
import operator
from enum import IntEnum

import numpy as np

from .. import _primitives as P
from .._core import INT64, Shape, Value, full, type_of
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._core.typing import Array, Key, Operand
from .._numpy_api import unwrap, wrap

UINT32 = np.dtype(np.uint32)
_WORD = 2**32 - 1


class Stream(IntEnum):
    """The high word of the generator's counter. Each use of a key has its own, so that their
    random bits are independent.
    """

    SPLIT = 0
    FIRST = 1  # a draw takes up to four words for each element, one from each of these
    SECOND = 2
    THIRD = 3
    FOURTH = 4
    FOLD = 2**31  # and everything above


def key(seed: int | np.integer | Array) -> Key:
    """Make the key for a seed. Draws are functions of a key, so they work in compiled code.

    Args:
        seed: An integer that fits in 64 bits.

    Returns:
        A uint32 array of shape (2,).

    Example:
        >>> key = lg.random.key(0)
        >>> print(lg.random.normal(key) == lg.random.normal(key))
        True
    """
    return wrap(P.stack(_high_and_low_words(seed, "lg.random.key")))


def split(key: Key, n: int = 2) -> Key:
    """Make independent keys from one.

    Args:
        key: A key, of shape (2,).
        n: How many to make.

    Returns:
        The keys, as the rows of an array of shape (n, 2).

    Example:
        >>> first, second = lg.random.split(lg.random.key(0))
        >>> print(lg.random.normal(first) == lg.random.normal(second))
        False
    """
    what = "lg.random.split"
    return wrap(random_words(key_value(key, what), as_shape((n, 2), what), Stream.SPLIT))


def fold_in(key: Key, number: int | np.integer | Array) -> Key:
    """Make the key that belongs to `key` and an integer.

    Args:
        key: A key, of shape (2,).
        number: One integer, such as a step or a row number. It may be traced.

    Returns:
        A key, of shape (2,).

    Example:
        >>> key = lg.random.key(0)
        >>> len({float(lg.random.normal(lg.random.fold_in(key, step))) for step in range(3)})
        3
    """
    what = "lg.random.fold_in"
    high, low = (P.broadcast_to(half, (2,)) for half in _high_and_low_words(number, what))
    # The number is the counter. Its high word moves up a bit, to make room for which of the new
    # key's two words this is.
    streams = np.array([Stream.FOLD, Stream.FOLD + 1], UINT32)
    return wrap(_threefry(key_value(key, what), low, P.bitwise_or(P.left_shift(high, 1), streams)))


def _high_and_low_words(number: Operand, what: str) -> list[Value]:
    if type(number) is int:
        if not -(2**63) <= number < 2**64:
            raise ArgumentError(f"{what}: expected an integer that fits in 64 bits, got {number}.")
        number = np.uint64(number % 2**64)
    value = unwrap(number, what)
    if value.shape or value.dtype.kind not in "iu":
        raise ArgumentTypeError(f"{what}: expected one integer, got {type_of(value)}.")
    value = P.cast(value, INT64)
    return [P.cast(P.bitwise_and(x, _WORD), UINT32) for x in (P.right_shift(value, 32), value)]


def key_value(key: object, what: str) -> Value:
    if isinstance(key, np.random.Generator | np.random.RandomState):
        found = type(key).__name__
    else:
        value = unwrap(key, what)
        if value.shape == (2,) and value.dtype.kind in "iu":
            return P.cast(value, UINT32)
        found = str(type_of(value))
    raise ArgumentTypeError(
        f"{what}: expected a key, which is uint32[2], got {found}. Make one with "
        "lg.random.key(seed), or take one row of lg.random.split(key)."
    )


def as_shape(shape: Operand, what: str) -> Shape:
    try:
        sizes = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else [shape]))
    except TypeError as error:
        raise ArgumentTypeError(f"{what}: expected integer sizes, got {shape!r}.") from error
    if min(sizes, default=0) < 0 or math.prod(sizes) > _WORD:
        raise ShapeError(
            f"{what}: expected sizes that are not negative, with fewer than 2**32 elements in "
            f"all, got {sizes}."
        )
    return sizes


def random_words(key: Value, shape: Shape, stream: Stream) -> Value:
    """One random uint32 for each element."""
    return random_words_at(key, np.arange(math.prod(shape), dtype=UINT32).reshape(shape), stream)


def random_words_at(key: Value, positions: Value, stream: Stream) -> Value:
    """The elements of `random_words` that have these flat positions."""
    return _threefry(key, positions, full(positions.shape, stream, UINT32))


def _threefry(key: Value, low: Value, high: Value) -> Value:
    halves = [P.take_row(key, i) for i in range(2)]
    return P.random_bits(*[P.broadcast_to(half, low.shape) for half in halves], low, high)
