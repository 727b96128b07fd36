"""Counter-based random bits: Threefry-2x32 with 20 rounds (Salmon et al., 2011)."""

from collections.abc import Callable

import numpy as np

from .._core import Value
from .elementwise import define_elementwise

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA


def _rotate_by_shifts(word: Value, distance: int) -> Value:
    return (word << distance) | (word >> (32 - distance))


def threefry(
    first_key: Value,
    second_key: Value,
    low: Value,
    high: Value,
    rotate: Callable[[Value, int], Value] = _rotate_by_shifts,
) -> Value:
    """The cipher on any kind of 32-bit words that have `^`, and a `+` that wraps around: NumPy's
    arrays, traced arrays or an executor's own. `rotate` turns a word's bits to the left."""
    keys = [first_key, second_key, first_key ^ second_key ^ _KEY_PARITY]
    left, right = low + keys[0], high + keys[1]
    for group in range(1, 6):
        for distance in _ROTATIONS[(group - 1) % 2]:
            left += right
            right = rotate(right, distance) ^ left
        left += keys[group % 3]
        right += keys[(group + 1) % 3] + group
    return left ^ right


def _evaluate(*words: np.ndarray) -> np.ndarray:
    # With an axis, NumPy wraps around silently; its scalars would warn.
    first_key, second_key, low, high = map(np.atleast_1d, words)
    return threefry(first_key, second_key, low, high).reshape(words[0].shape)


# (first key word, second key word, low counter word, high counter word), all uint32. The result
# is the exclusive or of the cipher's two words.
random_bits = define_elementwise("random_bits", _evaluate)
