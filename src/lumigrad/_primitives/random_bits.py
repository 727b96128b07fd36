"""Counter-based random bits: Threefry-2x32 with 20 rounds (Salmon et al., 2011)."""

from collections.abc import Callable

import numpy as np

from .._core import Value
from .elementwise import define_elementwise

ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
KEY_PARITY = 0x1BD11BDA


def _evaluate(
    first_key: np.ndarray, second_key: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    # With an axis, NumPy wraps around silently; its scalars would warn.
    keys = [np.atleast_1d(first_key), np.atleast_1d(second_key)]
    keys.append(keys[0] ^ keys[1] ^ np.uint32(KEY_PARITY))
    left, right = low + keys[0], high + keys[1]
    for group in range(1, 6):
        for distance in ROTATIONS[(group - 1) % 2]:
            left += right
            right = ((right << distance) | (right >> (32 - distance))) ^ left
        left += keys[group % 3]
        right += keys[(group + 1) % 3] + np.uint32(group)
    return (left ^ right).reshape(low.shape)


def threefry(
    first_key: Value,
    second_key: Value,
    low: Value,
    high: Value,
    rotate: Callable[[Value, int], Value],
) -> Value:
    """The same cipher for executors, on their own 32-bit values. Those need `+` that wraps around
    and `^`, and `rotate` turns their bits to the left."""
    keys = [first_key, second_key, first_key ^ second_key ^ KEY_PARITY]
    left, right = low + keys[0], high + keys[1]
    for group in range(1, 6):
        for distance in ROTATIONS[(group - 1) % 2]:
            left = left + right
            right = rotate(right, distance) ^ left
        left = left + keys[group % 3]
        right = right + (keys[(group + 1) % 3] + group)
    return left ^ right


# (first key word, second key word, low counter word, high counter word), all uint32. The result
# is the exclusive or of the cipher's two words.
random_bits = define_elementwise("random_bits", _evaluate)
