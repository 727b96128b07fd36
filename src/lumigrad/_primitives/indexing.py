"""Gather and scatter: reading and writing at positions that are computed.

Both take one int64 index array for each leading axis of the operand, all of one shape. They never
fail: an index out of range is clamped. `checked_index` is what raises.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._core import (
    INT64,
    ArrayType,
    Linear,
    Primitive,
    Shape,
    Tangents,
    Tracer,
    Value,
    compact,
    concrete,
    full,
    zeros,
)
from .._core.errors import BoundsError, GraphError, TraceError
from .._core.primitive import AxisLabels
from .checks import Failure, check
from .dependence import MARK, Marks, largest, varies
from .elementwise import (
    add,
    add_tangents,
    bitwise_and,
    cast,
    divide,
    equal,
    less,
    less_equal,
    minimum,
    multiply,
    select,
)
from .reductions import attains, positions, reduce_max, reduce_min
from .rules import from_tangent, instantiate
from .shapes import broadcast, labelled, move_axis, with_batch


class IndexedCotangent(NamedTuple):
    """A cotangent that is zero but for `value`, added at `indices`."""

    indices: tuple[Value, ...]
    value: Value


@dataclass(frozen=True)
class _OutOfBounds(Failure):
    size: int

    def text(self, *details: Value) -> str:
        lowest, highest = details
        return super().text(highest if highest >= self.size else lowest)


def checked_index(index: Value, size: int, what: str, axis: int = 0, wrap: bool = True) -> Value:
    """`index` as int64 in [0, size). With `wrap`, a negative index counts from the end."""
    if index.dtype == np.uint64:
        index = minimum(index, np.iinfo(INT64).max)
    index = cast(index, INT64)
    if 0 in index.shape:
        return index
    axes = range(len(index.shape))
    lowest, highest = reduce_min(index, axes), reduce_max(index, axes)
    inside = bitwise_and(less_equal(-size if wrap else 0, lowest), less(highest, size))
    message = f"{what}: index {{}} is out of bounds for axis {axis} with size {size}"
    check(inside, _OutOfBounds(BoundsError, message, size), lowest, highest)
    return select(less(index, 0), add(index, size), index) if wrap else index


def gather(x: Value, indices: Sequence[Value]) -> Value:
    """x[indices[0], indices[1], ...]"""
    return gather_p.bind(x, *indices)


def _clamped(shape: Shape, indices: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    return tuple(np.minimum(np.maximum(i, 0), n - 1) for i, n in zip(indices, shape, strict=False))


def _gather_evaluate(x: np.ndarray, *indices: np.ndarray) -> np.ndarray:
    if x.size == 0:
        return np.zeros(indices[0].shape + x.shape[len(indices) :], x.dtype)
    return x[_clamped(x.shape, indices)]


def _gather_type(x: ArrayType, *indices: ArrayType) -> ArrayType:
    if len(indices) > x.ndim or any(index != (indices[0].shape, INT64) for index in indices):
        raise GraphError(f"gather: {x} cannot be indexed by {', '.join(map(str, indices))}")
    return ArrayType(indices[0].shape + x.shape[len(indices) :], x.dtype)


def _gather_batch(_: Primitive, values: Sequence[Value], batched: Sequence[bool]) -> Value:
    x, *indices = values
    if not any(batched[1:]):
        return move_axis(gather(move_axis(x, 0, len(indices)), indices), len(indices[0].shape), 0)
    indices = with_batch(indices, batched[1:])
    return gather(x, [positions(indices[0].shape, 0), *indices] if batched[0] else indices)


def _gather_labels(operands: Sequence[Shape], result: Shape) -> list[AxisLabels]:
    count, rank, own = len(operands) - 1, len(operands[1]), range(len(result))
    return [[*[None] * count, *own[rank:]], *[own[:rank]] * count, own]


def _known(index: Value, matters: bool) -> np.ndarray | None:
    """An index's real value, or None. Asking for a traced one adds a guard under `jit`, so that is
    done only if it `matters`."""
    if isinstance(index, np.ndarray | np.generic):
        return np.asarray(index)
    if isinstance(index, Tracer) and matters:
        with contextlib.suppress(TraceError):
            return concrete(index, "lg.derivative: an index of rows")
    return None


def _gather_dependence(marks: Sequence[Marks], operands: Sequence[Value], _: object) -> list[Marks]:
    source, indices = marks[0], []
    for axis, index in enumerate(operands[1:]):
        known = _known(index, varies(source, axis))
        if known is None:
            source = np.broadcast_to(largest(source, [axis]), source.shape)
        indices.append(np.zeros(index.shape, np.int64) if known is None else known)
    return [_gather_evaluate(source, *indices)]


gather_p = Primitive(
    "gather",
    evaluate=_gather_evaluate,
    infer=_gather_type,
    jvp=from_tangent(lambda result, primals, tangents: gather(tangents[0], primals[1:])),
    transpose=lambda c, x, *indices: [IndexedCotangent(indices, c), *[None] * len(indices)],
    batch=_gather_batch,
    labels=_gather_labels,
    dependence=_gather_dependence,
    moves_elements=True,
    cheap=True,
    by_parts=True,
)


def scatter(operation: str, x: Value, updates: Value, indices: Sequence[Value]) -> Value:
    """`x` with `updates` combined into x[indices], in order, by "set" (the last one stays), "add",
    "multiply", "maximum" or "minimum"."""
    return scatter_p.bind(x, updates, *indices, operation=operation)


def _scatter_evaluate(
    x: np.ndarray, updates: np.ndarray, *indices: np.ndarray, operation: str
) -> np.ndarray:
    result = np.array(x, order="C")
    if result.size == 0:
        return result
    where = _clamped(x.shape, indices)
    if operation == "set":
        # Flat, contiguous indices are visited in order.
        flat = tuple(np.ravel(index) for index in where)
        result[flat] = updates.reshape(flat[0].shape + x.shape[len(flat) :])
    else:
        getattr(np, operation).at(result, where, updates)
    return result


def _scatter_type(
    x: ArrayType, updates: ArrayType, *indices: ArrayType, operation: str
) -> ArrayType:
    if _gather_type(x, *indices) != updates:
        raise GraphError(f"scatter: {updates} does not fit {x} at {indices[0]}")
    return x


def _scatter_tangent(
    result: Value, primals: Sequence[Value], tangents: Tangents, *, operation: str
) -> Value:
    x, updates, *indices = primals
    x_tangent, updates_tangent = instantiate(tangents[0], x), instantiate(tangents[1], updates)
    if operation == "add" and tangents[1] is None:
        return x_tangent
    if operation in ("set", "add"):
        return scatter(operation, x_tangent, updates_tangent, indices)
    if operation == "multiply":
        return _product_tangent(x, updates, indices, tangents[0], tangents[1])
    kept, chosen = attains(x, result), attains(updates, gather(result, indices))
    total = scatter("add", select(kept, x_tangent, 0), select(chosen, updates_tangent, 0), indices)
    return divide(total, scatter("add", cast(kept, x.dtype), cast(chosen, x.dtype), indices))


def _order(shape: Shape) -> np.ndarray:
    """The number of each position, in C order."""
    return np.arange(np.prod(shape, dtype=int), dtype=INT64).reshape(shape)


def _spread(mask: Value, shape: Shape) -> Value:
    return broadcast(mask, shape, range(len(mask.shape), len(shape)))


def _product_tangent(
    x: Value, updates: Value, indices: Sequence[Value], x_tangent: Value, tangent: Value
) -> Value:
    """The tangent of a scatter that multiplies. A slot is an element of `x`, and its factors are
    the updates that land on it."""
    ones = full(x.shape, 1, x.dtype)
    by_x = None
    if x_tangent is not None:
        by_x = multiply(x_tangent, scatter("multiply", ones, updates, indices))
    if tangent is None:
        return by_x
    # Dividing the product by a factor gives the product of the others unless that factor is zero.
    # So zero factors are multiplied separately. That gives exact derivatives of every order if a
    # slot has up to two of them, and up to the second order if it has more.
    is_zero = equal(updates, 0)
    order = _spread(_order(indices[0].shape), updates.shape)
    never = np.iinfo(INT64).max
    first = scatter("minimum", full(x.shape, never, INT64), select(is_zero, order, never), indices)
    is_first = equal(order, gather(first, indices))
    rest = scatter("multiply", x, select(is_first, 1, updates), indices)
    aside = scatter("multiply", ones, select(is_first, updates, 1), indices)
    nonzero_rest = scatter("multiply", x, select(is_zero, 1, updates), indices)
    later_zero = bitwise_and(is_zero, less(gather(first, indices), order))
    others = select(
        is_zero,
        select(
            later_zero,
            _without_later_zero(updates, later_zero, indices, aside, nonzero_rest),
            gather(rest, indices),
        ),
        divide(gather(multiply(rest, aside), indices), select(is_zero, 1, updates)),
    )
    return add_tangents(by_x, scatter("add", zeros(x), multiply(tangent, others), indices))


def _without_later_zero(
    updates: Value, later: Value, indices: Sequence[Value], aside: Value, rest: Value
) -> Value:
    """The product of a slot's other factors, for a zero that is not the slot's first. It is zero,
    and has a slope only where the slot has exactly two zeros."""
    counts = scatter("add", zeros(rest), cast(later, rest.dtype), indices)
    return gather(select(equal(counts, 1), multiply(aside, rest), 0), indices)


def _scatter_transpose(
    cotangent: Value, x: Value, updates: Value, *indices: Value, operation: str
) -> Tangents:
    of_x = of_updates = None
    # The read comes first, so that an executor can then clear the slots in place.
    if isinstance(updates, Linear):
        of_updates = gather(cotangent, indices)
        order = _order(indices[0].shape)
        if operation == "set" and order.size > 1:
            # Of several writes to one slot, only the last reaches the result.
            last = scatter("set", full(x.shape[: len(indices)], 0, INT64), order, indices)
            stays = _spread(equal(gather(last, indices), order), updates.shape)
            of_updates = select(stays, of_updates, 0)
    if isinstance(x, Linear):
        of_x = cotangent
        if operation == "set":
            of_x = scatter("set", cotangent, zeros(updates), indices)
    return [of_x, of_updates, *[None] * len(indices)]


def _scatter_batch(
    _: Primitive, values: list[Value], batched: Sequence[bool], *, operation: str
) -> Value:
    x, updates, *indices = with_batch(values, batched)
    if any(batched[2:]):
        return scatter(operation, x, updates, [positions(indices[0].shape, 0), *indices])
    indices = values[2:]
    x, updates = move_axis(x, 0, len(indices)), move_axis(updates, 0, len(indices[0].shape))
    return move_axis(scatter(operation, x, updates, indices), len(indices), 0)


def _scatter_labels(
    operands: Sequence[Shape], result: Shape, *, operation: str
) -> list[AxisLabels]:
    count, rank = len(operands) - 2, len(operands[2])
    trailing = range(count, len(result))
    table = labelled(result, trailing)
    return [table, [*[None] * rank, *trailing], *[[None] * rank] * count, table]


def _scatter_dependence(
    marks: Sequence[Marks], operands: Sequence[Value], _: object, *, operation: str
) -> list[Marks]:
    target, updates = marks[:2]
    known = [_known(index, i == 0 and index.shape != ()) for i, index in enumerate(operands[2:])]
    # What lands at an unknown position may land anywhere along that axis.
    shape = [
        1 if axis < len(known) and known[axis] is None else n for axis, n in enumerate(target.shape)
    ]
    indices = [np.zeros(operands[2].shape, np.int64) if index is None else index for index in known]
    landed = _scatter_evaluate(np.zeros(shape, MARK), updates, *indices, operation="maximum")
    return [np.maximum(compact(target), landed)]


scatter_p = Primitive(
    "scatter",
    evaluate=_scatter_evaluate,
    infer=_scatter_type,
    jvp=from_tangent(_scatter_tangent),
    transpose=_scatter_transpose,
    batch=_scatter_batch,
    labels=_scatter_labels,
    dependence=_scatter_dependence,
    overwrites=True,
    by_parts=True,
)
