"""The stable argsort, with NaN last. Neither routine branches on the data, so no order is slow.

Elements become signed integer keys in the same order. A short line is sorted by counting the keys
below each key, a vector at a time, and a long one by a radix sort.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ... import _primitives as P
from ..._core import ArrayType, Node
from .ir import I32, I64, Operand, Type, constant
from .kernels.routine import Index, RoutineEmitter, StridedArray
from .memory import allocate
from .routines import routine_launch
from .scope import LoweringScope

_MOST_COUNTED = 160
_VECTORS = 4  # that are compared with each key at once
_DIGITS = 256  # a byte at a time
_POSITION = np.dtype(np.int32)
LONGEST = np.iinfo(_POSITION).max


def _key_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"i{max(dtype.itemsize, 4)}")


def _key(code: RoutineEmitter, source: StridedArray, index: Index) -> Operand:
    f, x, kind = code.function, source[index], source.dtype.kind
    integer = Type(f"i{8 * _key_dtype(source.dtype).itemsize}")
    highest = (1 << integer.bits - 1) - 1
    if kind == "i":
        return f.convert("sext", x, integer)
    if kind != "f":
        return f.binary("xor", f.convert("zext", x, integer), highest + 1)
    # Adding zero makes the two zeros equal. The bits of negative floats are in reverse order.
    bits = f.convert("bitcast", f.add(x, 0), integer)
    reversal = f.binary("and", f.binary("ashr", bits, integer.bits - 1), highest)
    return f.select(f.compare("uno", x, x), highest, f.binary("xor", bits, reversal))


def _take_next(code: RoutineEmitter, counters: StridedArray, which: Operand) -> Operand:
    """Increment `counters[which]`, and give its old value."""
    f = code.function
    counters[which] = f.add(count := counters[which], 1)
    return f.convert("zext", count, I64)


def counting_sort(
    code: RoutineEmitter, source: StridedArray, order: StridedArray, size: int
) -> None:
    """Each element's rank is the number of smaller keys, plus the number of equal keys before
    it."""
    f, dtype = code.function, _key_dtype(source.dtype)
    vectors = min(_VECTORS, math.ceil(size / code.lanes))
    block = vectors * code.lanes
    padded = math.ceil(size / block) * block
    keys, ranks, ties = (code.local(each, padded) for each in (dtype, dtype, _POSITION))
    blank = constant(Type(f"i{8 * dtype.itemsize}", code.lanes), 0)
    for place in range(padded - block, padded, code.lanes):
        keys[place] = blank
    with f.loop(0, size) as loop:
        keys[loop.index], ties[loop.index] = _key(code, source, loop.index), constant(I32, 0)
    with f.loop(0, padded, block) as blocks:
        starts = [f.add(blocks.index, i * code.lanes) for i in range(vectors)]
        own = [keys.load([start], code.lanes) for start in starts]
        with f.loop(0, size, carried=[blank] * vectors) as others:
            other = f.splat(keys[others.index], code.lanes)
            others.carried = [
                f.subtract(count, f.convert("sext", f.compare("slt", other, key), blank.type))
                for count, key in zip(others.carried, own, strict=True)
            ]
        for start, count in zip(starts, others.carried, strict=True):
            ranks[start] = count
    with f.loop(0, size) as loop:
        rank = f.convert("zext", ranks[loop.index], I64)
        order[f.add(rank, _take_next(code, ties, rank))] = loop.index


def radix_sort(
    code: RoutineEmitter,
    source: StridedArray,
    order: StridedArray,
    keys: StridedArray,
    places: StridedArray,
    size: int,
) -> None:
    """`keys` and `places` each have two rows, between which the passes move the elements."""
    f, passes = code.function, keys.dtype.itemsize
    counts = code.local(_POSITION, passes * _DIGITS)

    def counter(key: Operand, number: Operand) -> Operand:
        """Where the count of one byte of `key` is."""
        shifted = f.binary("lshr", f.convert("zext", key, I64), f.multiply(number, 8))
        return f.multiply_add(number, _DIGITS, f.binary("and", shifted, _DIGITS - 1))

    with f.loop(0, passes * _DIGITS, 8) as loop:
        counts[loop.index] = constant(Type("i32", 8), 0)
    with f.loop(0, size) as loop:
        unsigned = f.binary("xor", _key(code, source, loop.index), 1 << 8 * passes - 1)
        keys[0, loop.index], places[0, loop.index] = unsigned, f.convert("trunc", loop.index, I32)
        for number in range(passes):
            _take_next(code, counts, counter(unsigned, constant(I64, number)))
    with f.loop(0, passes, carried=[constant(I64, 0)]) as rounds:
        (old,), new = rounds.carried, f.binary("xor", rounds.carried[0], 1)
        # A pass over a byte that all keys share is skipped.
        varies = f.compare("ne", counts[counter(keys[old, 0], rounds.index)], size)
        with f.when(varies):
            own = counts.starting_at(f.multiply(rounds.index, _DIGITS))
            with f.loop(0, _DIGITS, carried=[constant(I32, 0)]) as digits:
                count, own[digits.index] = own[digits.index], digits.carried[0]
                digits.carried = [f.add(digits.carried[0], count)]
            old_keys, old_places = keys.starting_at(old), places.starting_at(old)
            new_keys, new_places = keys.starting_at(new), places.starting_at(new)
            with f.loop(0, size) as loop:
                key = old_keys[0, loop.index]
                place = _take_next(code, counts, counter(key, rounds.index))
                new_keys[0, place], new_places[0, place] = key, old_places[0, loop.index]
        rounds.carried = [f.select(varies, new, old)]
    with f.loop(0, size) as loop:
        order[loop.index] = f.convert("zext", places[rounds.carried[0], loop.index], I64)


def lower_argsort(scope: LoweringScope, node: Node) -> None:
    (x,), (result,), axis = node.inputs, node.outputs, node.params["axis"]
    size, stack, dtype = x.shape[axis], P.without(x.shape, [axis]), _key_dtype(x.dtype)
    source, order = scope.ref(x), scope.destination(result)
    axes = (*P.without(range(len(x.shape)), [axis]), axis)
    refs, lanes = [ref.transposed(axes) for ref in (source, order)], scope.target.lanes(dtype)
    routine: Callable[..., None] = counting_sort
    cycles = size * (12 + size / lanes)
    if size > _MOST_COUNTED:
        routine, cycles, lanes = radix_sort, dtype.itemsize * (4 * size + _DIGITS), 1
        refs += [allocate(ArrayType((*stack, 2, size), each)) for each in (dtype, _POSITION)]
    scope.steps.append(routine_launch(routine, stack, refs, [size], (size,), cycles, lanes=lanes))
    scope.define(result, order)
