"""A keyed permutation of row numbers, which gives any batch's rows without storing an order."""

from __future__ import annotations

import numpy as np

from .. import _primitives as P
from .._core import INT64, Value

ROUNDS = 8
# Odd, so that multiplying by it is a bijection modulo any power of two.
MULTIPLIER = 0x9E3779B5


def shuffled(positions: Value, rows: int, seed: Value, epoch: Value) -> Value:
    """The rows at `positions` in the order of range(rows) that `seed` (two uint32 words) and the
    int64 scalar `epoch` choose.

    A round pairs each row with its reflection about a random point, and swaps each pair or not.
    It then scrambles the bits of the rows below the largest power of two that fits, which is over
    half of them. Both moves are bijections.
    """
    if rows < 2:
        return positions
    word = np.uint32 if rows < 2**31 else np.uint64
    keys = P.cast(_round_keys(seed, epoch), word)
    pivots = P.remainder(keys, rows)

    def pick(table: Value, index: int) -> Value:
        return P.broadcast_to(P.take_range(table, 0, index, index + 1), positions.shape)

    bits = rows.bit_length() - 1
    mask = (1 << bits) - 1
    row = P.cast(positions, word)
    for number in range(ROUNDS):
        key = pick(keys, ROUNDS + number)
        partner = P.subtract(P.add(pick(pivots, number), rows), row)
        partner = P.select(P.less(partner, rows), partner, P.subtract(partner, rows))
        coin = P.multiply(P.bitwise_xor(P.maximum(row, partner), key), MULTIPLIER)
        row = P.select(P.equal(P.bitwise_and(coin, 1 << 31), 0), partner, row)
        mixed = P.bitwise_and(P.multiply(P.add(row, key), MULTIPLIER), mask)
        mixed = P.bitwise_xor(mixed, P.right_shift(mixed, (bits + 1) // 2))
        row = P.select(P.less_equal(row, mask), mixed, row)
    return P.cast(row, INT64)


def _round_keys(seed: Value, epoch: Value) -> Value:
    numbers = np.arange(2 * ROUNDS, dtype=np.uint32)
    words = [P.take_range(seed, 0, 0, 1), P.take_range(seed, 0, 1, 2), P.cast(epoch, np.uint32)]
    return P.random_bits(*[P.broadcast_to(word, numbers.shape) for word in words], numbers)
