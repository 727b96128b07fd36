"""Functions that read or write at given positions, or where a mask is set."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .. import _primitives as P
from .._core import INT64, Value
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._core.typing import Array, ArrayLike, Function, Operand
from .array import TracedOperand
from .axes import Integers, as_shape, one_axis
from .convert import (
    Casting,
    as_array,
    assign,
    broadcast_together,
    converted,
    dummy_like,
    fitted,
    is_weak,
    promote,
    unwrap,
    wrap,
)
from .dispatch import implements
from .indexing import checked
from .reductions import value_and_axis
from .ufuncs import as_mask


def _positions(indices: ArrayLike, size: int, mode: str, what: str, axis: int = 0) -> Value:
    index = unwrap(indices, what)
    if index.dtype.kind not in "biu" and 0 not in index.shape:
        raise ArgumentTypeError(f"{what}: expected integer indices, got {index.dtype}.")
    if mode not in ("raise", "wrap", "clip"):
        raise ArgumentError(f"{what}: mode must be 'raise', 'wrap' or 'clip', got {mode!r}.")
    index = P.cast(index, INT64)
    if mode == "raise" or size == 0:
        return checked(index, size, what, axis)
    return P.remainder(index, size) if mode == "wrap" else P.minimum(P.maximum(index, 0), size - 1)


@implements(np.take)
def _take(a: ArrayLike, indices: ArrayLike, axis: int | None = None, mode: str = "raise") -> Array:
    x, axis = value_and_axis(a, axis)
    index = _positions(indices, x.shape[axis], mode, "np.take", axis)
    taken, count = P.gather(P.move_axis(x, axis, 0), [index]), len(index.shape)
    order = (*range(count, count + axis), *range(count), *range(count + axis, len(taken.shape)))
    return wrap(P.transpose(taken, order))


def _index_along(
    shape: tuple[int, ...], indices: ArrayLike, axis: int, what: str
) -> tuple[Operand, ...]:
    if np.ndim(indices) != len(shape):
        raise ShapeError(
            f"{what}: indices of shape {np.shape(indices)} need as many axes as {shape} has."
        )
    grid = np.ix_(*map(np.arange, shape))
    return (*grid[:axis], indices, *grid[axis + 1 :])


@implements(np.take_along_axis)
def _take_along_axis(arr: Operand, indices: ArrayLike, axis: int | None = -1) -> Array:
    x, axis = value_and_axis(arr, axis)
    return wrap(x)[_index_along(x.shape, indices, axis, "np.take_along_axis")]


def _edit(target: Operand, index: object, source: ArrayLike, flat: bool, what: str) -> None:
    """target[index] = source, for a plain target too."""
    array = as_array(target)
    (array.flat if flat else array)[index] = source
    if array is not target:
        assign(target, array, what)


@implements(np.put_along_axis)
def _put_along_axis(arr: Operand, indices: Operand, values: ArrayLike, axis: int | None) -> None:
    what = "np.put_along_axis"
    if axis is not None:
        indices = _index_along(arr.shape, indices, one_axis(axis, arr.ndim), what)
    _edit(arr, indices, values, axis is None, what)


@implements(np.put)
def _put(a: Array, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> None:
    _edit(a, TracedOperand(_positions(ind, a.size, mode, "np.put")), v, True, "np.put")


@implements(np.putmask)
def _putmask(a: Array, mask: ArrayLike, values: ArrayLike) -> None:
    repeated = np.resize(as_array(values).astype(a.dtype), a.shape)
    assign(a, np.where(as_array(mask).reshape(a.shape), repeated, a), "np.putmask")


@implements(np.place)
def _place(arr: Array, mask: ArrayLike, vals: ArrayLike) -> None:
    turns = np.cumsum(as_array(mask).astype(bool)) - 1
    _putmask(arr, mask, np.take(as_array(vals), turns, mode="wrap"))


@implements(np.copyto)
def _copyto(
    dst: Array, src: ArrayLike, casting: Casting = "same_kind", where: ArrayLike = True
) -> None:
    source = np.result_type(dummy_like(src), dst.dtype) if is_weak(src) else unwrap(src).dtype
    if not np.can_cast(source, dst.dtype, casting):
        raise ArgumentTypeError(f"np.copyto: cannot cast {source} to {dst.dtype} as {casting!r}.")
    value = fitted(converted(src, dst.dtype), dst.shape, "np.copyto")
    if where is not True:
        mask = fitted(as_mask(where, "np.copyto"), dst.shape, "np.copyto")
        value = P.select(mask, value, unwrap(dst))
    assign(dst, TracedOperand(value), "np.copyto")


@implements(np.choose)
def _choose(a: ArrayLike, choices: Sequence[ArrayLike], mode: str = "raise") -> Array:
    options = promote(*choices)
    if mode == "raise":
        index = P.checked_index(unwrap(a), len(options), "np.choose", wrap=False)
    else:
        index = _positions(a, len(options), mode, "np.choose")
    index, result, *others = broadcast_together([index, *options], "np.choose")
    for number, option in enumerate(others, 1):
        result = P.select(P.equal(index, number), option, result)
    return wrap(result)


@implements(np.compress)
def _compress(condition: ArrayLike, a: ArrayLike, axis: int | None = None) -> Array:
    return _take(a, np.flatnonzero(as_array(condition).astype(bool)), axis)


implements(np.extract)(lambda condition, arr: _compress(condition, arr))


def _of_nonzero(function: Function) -> None:
    # Only which elements are zero matters, so that is all that gets guarded.
    def rule(a: ArrayLike) -> Operand:
        found = function(np.asarray(as_array(a).astype(bool)))
        return tuple(map(as_array, found)) if isinstance(found, tuple) else as_array(found)

    implements(function)(rule)


for _function in (np.nonzero, np.flatnonzero, np.argwhere):
    _of_nonzero(_function)


@implements(np.unravel_index)
def _unravel_index(indices: ArrayLike, shape: Integers) -> tuple[Array, ...]:
    sizes = as_shape(shape)
    index = P.checked_index(unwrap(indices), math.prod(sizes), "np.unravel_index", wrap=False)
    return tuple(
        wrap(P.remainder(P.floor_divide(index, math.prod(sizes[axis + 1 :])), size))
        for axis, size in enumerate(sizes)
    )


@implements(np.apply_along_axis)
def _apply_along_axis(
    func1d: Function, axis: int, arr: Array, *args: Operand, **kwargs: Operand
) -> Array:
    axis = one_axis(axis, arr.ndim)
    lines = np.moveaxis(arr, axis, -1)
    stack = lines.shape[:-1]
    results = np.stack([as_array(func1d(lines[at], *args, **kwargs)) for at in np.ndindex(stack)])
    own = range(results.ndim - 1)
    results = results.reshape(stack + results.shape[1:])
    return np.moveaxis(results, [len(stack) + i for i in own], [axis + i for i in own])
