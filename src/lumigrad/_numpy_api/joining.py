"""Joining arrays, splitting them, and repeating them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from .. import _primitives as P
from .._core import Value
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._core.typing import Array, ArrayLike, Axis, DTypeLike, Operand
from .axes import Integers, as_shape, integers, one_axis
from .convert import (
    Casting,
    as_array,
    common_dtype,
    converted,
    real_value,
    unwrap,
    wrap,
    wrap_array,
)
from .dispatch import implements
from .promotion import promoted_to
from .reductions import value_and_axis


def _in_one_dtype(values: list[Value], dtype: DTypeLike | None, casting: Casting) -> list[Value]:
    if not values:
        raise ArgumentError("need at least one array to join.")
    dtypes = {value.dtype for value in values}
    dtype = np.result_type(*dtypes) if dtype is None else np.dtype(dtype)
    for own in dtypes:
        if not np.can_cast(own, dtype, casting):
            raise ArgumentTypeError(f"cannot cast {own} to {dtype} with casting rule {casting!r}.")
    return [promoted_to(value, dtype) for value in values]


def _shapes(values: list[Value]) -> str:
    return ", ".join(dict.fromkeys(str(value.shape) for value in values))


@implements(np.concatenate)
def concatenate(
    arrays: Sequence[ArrayLike],
    axis: int | None = 0,
    *,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> Array:
    if axis is None:
        dtype = dtype or common_dtype(*arrays)
        arrays, axis = [as_array(item).ravel() for item in arrays], 0
        casting = "unsafe"
    values = _in_one_dtype([unwrap(item) for item in arrays], dtype, casting)
    if not all(value.shape for value in values):
        raise ShapeError("np.concatenate: scalars cannot be concatenated. Use np.stack.")
    axis = one_axis(axis, len(values[0].shape))
    if len({(len(value.shape), P.without(value.shape, [axis])) for value in values}) > 1:
        raise ShapeError(
            f"np.concatenate: shapes must agree except along axis {axis}, got {_shapes(values)}."
        )
    return wrap(P.concatenate(values, axis))


@implements(np.stack)
def _stack(
    arrays: Sequence[ArrayLike],
    axis: int = 0,
    *,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> Array:
    values = _in_one_dtype([unwrap(item) for item in arrays], dtype, casting)
    if len({value.shape for value in values}) > 1:
        raise ShapeError(f"np.stack: all arrays must have one shape, got {_shapes(values)}.")
    return wrap(P.stack(values, one_axis(axis, len(values[0].shape) + 1)))


@implements(np.hstack)
def _hstack(tup: Sequence[ArrayLike], **options: Operand) -> Array:
    arrays = [np.atleast_1d(as_array(item)) for item in tup]
    return concatenate(arrays, 0 if arrays[0].ndim == 1 else 1, **options)


@implements(np.vstack)
def _vstack(tup: Sequence[ArrayLike], **options: Operand) -> Array:
    return concatenate([np.atleast_2d(as_array(item)) for item in tup], 0, **options)


@implements(np.dstack)
def _dstack(tup: Sequence[ArrayLike]) -> Array:
    return concatenate([np.atleast_3d(as_array(item)) for item in tup], 2)


@implements(np.column_stack)
def _column_stack(tup: Sequence[ArrayLike]) -> Array:
    arrays = [as_array(item) for item in tup]
    return concatenate([a.reshape(a.size, 1) if a.ndim < 2 else a for a in arrays], 1)


@implements(np.append)
def _append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    return concatenate([as_array(arr), as_array(values)], axis)


@implements(np.block)
def _block(arrays: Sequence[ArrayLike]) -> Array:
    def depths(item: object) -> set[int]:
        if not isinstance(item, list):
            return {0}
        return {depth + 1 for part in item for depth in depths(part)}

    def most_axes(item: Operand) -> int:
        return max(map(most_axes, item)) if isinstance(item, list) else np.ndim(item)

    def joined(item: object, axis: int) -> Array:
        if isinstance(item, list):
            return concatenate([joined(part, axis + 1) for part in item], axis)
        value = unwrap(item)
        return wrap_array(P.reshape(value, (1,) * (ndim - len(value.shape)) + value.shape))

    found = depths(arrays)
    if len(found) != 1:
        raise ShapeError(f"np.block: the lists are nested to different depths: {sorted(found)}.")
    depth = found.pop()
    ndim = max(depth, most_axes(arrays))
    return joined(arrays, -depth)


@implements(np.array_split)
def _array_split(ary: ArrayLike, indices_or_sections: ArrayLike, axis: int = 0) -> list[Array]:
    array = as_array(ary)
    axis, cuts = one_axis(axis, array.ndim), real_value(indices_or_sections, "where to split")
    if np.ndim(cuts) == 0:
        if cuts <= 0:
            raise ArgumentError(f"the number of sections must be positive, got {cuts}.")
        each, extra = divmod(array.shape[axis], int(cuts))
        cuts = [each * part + min(part, extra) for part in range(1, int(cuts))]
    bounds = itertools.pairwise([0, *integers(cuts), array.shape[axis]])
    return [array[(*[slice(None)] * axis, slice(*pair))] for pair in bounds]


@implements(np.split)
def _split(ary: ArrayLike, indices_or_sections: ArrayLike, axis: int = 0) -> list[Array]:
    parts = _array_split(ary, indices_or_sections, axis)
    if np.ndim(indices_or_sections) == 0 and parts[0].shape != parts[-1].shape:
        raise ShapeError(
            f"np.split: axis {axis} of shape {np.shape(ary)} has no equal division into "
            f"{len(parts)}. Use np.array_split."
        )
    return parts


implements(np.vsplit)(lambda ary, indices_or_sections: _split(ary, indices_or_sections, 0))
implements(np.dsplit)(lambda ary, indices_or_sections: _split(ary, indices_or_sections, 2))
implements(np.hsplit)(
    lambda ary, indices_or_sections: _split(ary, indices_or_sections, min(np.ndim(ary) - 1, 1))
)
implements("unstack")(lambda x, *, axis=0: tuple(np.moveaxis(x, axis, 0)))


@implements(np.tile)
def _tile(A: ArrayLike, reps: Integers) -> Array:
    x, counts = unwrap(A), as_shape(reps)
    ndim = max(len(x.shape), len(counts))
    shape, counts = ((1,) * (ndim - len(sizes)) + sizes for sizes in (x.shape, counts))
    pairs = list(zip(counts, shape, strict=True))
    apart = P.reshape(x, [n for size in shape for n in (1, size)])
    copies = P.broadcast_to(apart, [n for pair in pairs for n in pair])
    return wrap_array(P.reshape(copies, [count * size for count, size in pairs]))


@implements(np.repeat)
def _repeat(a: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> Array:
    x, axis = value_and_axis(a, axis)
    counts = as_shape(real_value(repeats, "the counts of np.repeat"))
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if len(counts) != 1:
        return np.take(wrap(x), np.repeat(np.arange(size), np.array(counts, int)), axis)
    copies = P.broadcast(x, (*before, size, counts[0], *after), [axis + 1])
    return wrap(P.reshape(copies, (*before, size * counts[0], *after)))


@implements(np.resize)
def _resize(a: ArrayLike, new_shape: Integers) -> Array:
    flat, shape = as_array(a).ravel(), as_shape(new_shape)
    if flat.size == 0:
        return np.zeros_like(flat, shape=shape)
    return _tile(flat, -(-math.prod(shape) // flat.size))[: math.prod(shape)].reshape(shape)


@implements(np.roll)
def _roll(a: ArrayLike, shift: Operand, axis: Axis = None) -> Array:
    x = unwrap(a)
    if axis is None:
        return _roll(as_array(a).ravel(), shift, 0).reshape(x.shape)
    shifts = list(shift) if np.ndim(shift) else [shift]
    axes = [one_axis(item, len(x.shape)) for item in integers(axis)]
    for number, position in np.broadcast(np.arange(len(shifts)), axes):
        x = _rolled(x, unwrap(shifts[number]), int(position))
    return wrap_array(x)


def _rolled(x: Value, shift: Value, axis: int) -> Value:
    size = x.shape[axis]
    if size == 0:
        return x
    if isinstance(shift, np.ndarray | np.generic):
        cut = -int(shift) % size
        parts = [P.take_range(x, axis, cut, size), P.take_range(x, axis, 0, cut)]
        return P.concatenate(parts, axis) if cut else x
    sources = (np.arange(size) - wrap(P.cast(shift, np.int64))) % size
    return P.move_axis(P.gather(P.move_axis(x, axis, 0), [unwrap(sources)]), 0, axis)


@implements(np.delete)
def _delete(arr: ArrayLike, obj: Operand, axis: int | None = None) -> Array:
    x, axis = value_and_axis(arr, axis)
    kept = np.delete(np.arange(x.shape[axis]), real_value(obj, "the positions to delete"))
    return np.take(wrap(x), kept, axis)


@implements(np.insert)
def _insert(arr: ArrayLike, obj: Operand, values: ArrayLike, axis: int | None = None) -> Array:
    x, axis = value_and_axis(arr, axis)
    new = converted(values, x.dtype)
    # NumPy lays out the elements' numbers, and we fetch them.
    count = math.prod(x.shape)
    numbers = np.insert(
        np.arange(count).reshape(x.shape),
        real_value(obj, "the positions of np.insert"),
        count + np.arange(math.prod(new.shape)).reshape(new.shape),
        axis,
    )
    return concatenate([wrap(x), wrap(new)], None)[numbers]


@implements(np.meshgrid)
def _meshgrid(
    *xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"np.meshgrid: indexing must be 'xy' or 'ij', got {indexing!r}.")
    axes = list(range(len(xi)))
    if indexing == "xy" and len(xi) > 1:
        axes[:2] = 1, 0
    grids: Operand = [
        as_array(x).reshape([np.size(x) if i == axis else 1 for i in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    ]
    grids = grids if sparse else np.broadcast_arrays(*grids)
    return tuple(grid.copy() if copy else grid for grid in grids)
