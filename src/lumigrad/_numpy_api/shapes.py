"""Functions that give another view of an array: reshaping, transposing, flipping, broadcasting."""

from __future__ import annotations

import math

import numpy as np

from .. import _primitives as P
from .._core import Shape
from .._core.errors import ArgumentError, ShapeError
from .._core.typing import Array, ArrayLike, Axis, Function, Operand
from .array import Traced
from .axes import Integers, as_shape, integers, many_axes, one_axis
from .convert import as_array, common_shape, dummy_like, view_of, wrap_view
from .dispatch import implements
from .ordering import axes_by_stride
from .storage import View, order_uses


def _resolved(shape: Operand, old: Shape) -> Shape:
    wanted, size = integers(shape), math.prod(old)
    known = math.prod(n for n in wanted if n >= 0)
    unknown = sum(n < 0 for n in wanted)
    if unknown > 1 or ((known == 0 or size % known) if unknown else known != size):
        raise ShapeError(f"np.reshape: cannot reshape an array of shape {old} into {wanted}.")
    return tuple([size // known if n < 0 else n for n in wanted])


def _reversed(view: View) -> View:
    return view.transposed(tuple(range(len(view.shape)))[::-1])


def _in_order(view: View, order: str | None) -> tuple[View, bool]:
    """The view whose C order is `order`, and whether that took reversing the axes."""
    if order not in (None, "C", "F", "A", "K"):
        raise ArgumentError(f"order must be one of 'C', 'F', 'A' or 'K', got {order!r}.")
    if order in ("A", "K"):
        order_uses.count += 1
    if order == "K":
        return view.transposed(tuple(axes_by_stride(view.strides))), False
    if order == "F" or (order == "A" and not view.contiguous and _reversed(view).contiguous):
        return _reversed(view), True
    return view, False


@implements(np.reshape)
def _reshape(
    a: ArrayLike,
    shape: Integers | None = None,
    order: str = "C",
    *,
    newshape: Integers | None = None,
    copy: bool | None = None,
) -> Array:
    view = view_of(a)
    shape = _resolved(newshape if shape is None else shape, view.shape)
    view, backwards = _in_order(view, order)
    result = (View.of(view.read()) if copy else view).reshaped(shape[::-1] if backwards else shape)
    if copy is False:
        order_uses.count += 1
        if result.cell is not view.cell:
            raise ArgumentError(f"np.reshape: the shape {shape} needs a copy, but copy=False.")
    return wrap_view(_reversed(result) if backwards else result, a)


@implements(np.ravel)
def _ravel(a: ArrayLike, order: str = "C") -> Array:
    view, _ = _in_order(view_of(a), order)
    view.cell.flattened = True
    view = view if view.contiguous else View.of(view.read())
    return wrap_view(view.reshaped((math.prod(view.shape),)))


@implements(np.transpose)
def _transpose(a: ArrayLike, axes: Integers | None = None) -> Array:
    view = view_of(a)
    if axes is None:
        return wrap_view(_reversed(view), a)
    order = many_axes(axes, len(view.shape))
    if len(order) != len(view.shape):
        raise ShapeError(f"np.transpose: axes {axes} do not match an array of shape {view.shape}.")
    return wrap_view(view.transposed(order), a)


@implements(np.swapaxes)
def _swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array:
    order = list(range(np.ndim(a)))
    first, second = one_axis(axis1, len(order)), one_axis(axis2, len(order))
    order[first], order[second] = second, first
    return _transpose(a, order)


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def _matrix_transpose(x: ArrayLike) -> Array:
    return _swapaxes(x, -1, -2)


@implements(np.moveaxis)
def _moveaxis(a: ArrayLike, source: Integers, destination: Integers) -> Array:
    ndim = np.ndim(a)
    source, destination = many_axes(source, ndim), many_axes(destination, ndim)
    if len(source) != len(destination):
        raise ArgumentError(f"np.moveaxis: {source} and {destination} differ in length.")
    placed, rest = dict(zip(destination, source, strict=True)), iter(P.without(range(ndim), source))
    return _transpose(a, [placed[axis] if axis in placed else next(rest) for axis in range(ndim)])


@implements(np.rollaxis)
def _rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    axis = one_axis(axis, a.ndim)
    start = one_axis(start, a.ndim) if start != a.ndim else start
    return _moveaxis(a, axis, start - (axis < start))


@implements(np.squeeze)
def _squeeze(a: ArrayLike, axis: Axis = None) -> Array:
    view = view_of(a)
    units = [i for i, size in enumerate(view.shape) if size == 1]
    if not view.shape and axis in (0, -1):  # NumPy allows these of an array with no axes
        axis = None
    axes = units if axis is None else many_axes(axis, len(view.shape))
    if not set(axes) <= set(units):
        raise ShapeError(f"np.squeeze: axis {axis} of shape {view.shape} does not have length 1.")
    return wrap_view(view.reshaped(P.without(view.shape, axes)), a)


@implements(np.expand_dims)
def _expand_dims(a: ArrayLike, axis: int | None) -> Array:
    view = view_of(a)
    ndim = len(view.shape) + len(integers(axis))
    axes, sizes = many_axes(axis, ndim), iter(view.shape)
    return wrap_view(view.reshaped(tuple([1 if i in axes else next(sizes) for i in range(ndim)])))


def _at_least(function: Function) -> None:
    def rule(*arrays: ArrayLike) -> Operand:
        results = [as_array(a).reshape(function(dummy_like(a)).shape) for a in arrays]
        return results[0] if len(results) == 1 else tuple(results)

    implements(function)(rule)


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    _at_least(_function)


@implements(np.flip)
def _flip(m: ArrayLike, axis: Axis = None) -> Array:
    array = as_array(m)
    axes = many_axes(axis, array.ndim)
    return array[tuple(slice(None, None, -1 if i in axes else 1) for i in range(array.ndim))]


implements(np.flipud)(lambda m: _flip(m, 0))
implements(np.fliplr)(lambda m: _flip(m, 1))


@implements(np.rot90)
def _rot90(m: Array, k: int = 1, axes: Axis = (0, 1)) -> Array:
    first, second = many_axes(axes, m.ndim)
    flipped = [(), (second,), (first, second), (first,)][k % 4]
    return _swapaxes(_flip(m, flipped), first, second if k % 2 else first)


@implements(np.broadcast_to)
def _broadcast_to(array: ArrayLike, shape: Integers, subok: bool = False) -> Array:
    view, shape = view_of(array), as_shape(shape)
    if common_shape([view.shape, shape], "np.broadcast_to") != shape:
        raise ShapeError(f"np.broadcast_to: cannot broadcast shape {view.shape} to {shape}.")
    return wrap_view(view.broadcast(shape))


@implements(np.broadcast_arrays)
def _broadcast_arrays(*args: Operand, subok: bool = False) -> tuple[Array, ...]:
    arrays = [as_array(item) for item in args]
    shape = common_shape([array.shape for array in arrays], "np.broadcast_arrays")
    return tuple(a if a.shape == shape else _broadcast_to(a, shape) for a in arrays)


@implements(np.shares_memory, np.may_share_memory)
def _shares_memory(a: ArrayLike, b: ArrayLike, max_work: object = None) -> bool:
    first, second = view_of(a), view_of(b)
    order_uses.count += 1
    return first.cell is second.cell and np.intersect1d(_offsets(first), _offsets(second)).size > 0


def _offsets(view: View) -> Operand:
    """Counted in real numbers, since a view may show the parts of a complex array."""
    grid = np.indices(view.shape, sparse=True)
    offsets = view.offset + sum(at * stride for at, stride in zip(grid, view.strides, strict=True))
    return np.add.outer(2 * offsets, [0, 1]) if view.dtype.kind == "c" else offsets


def _from_type_alone(function: Function) -> None:
    def rule(*args: Operand, **kwargs: Operand) -> Array:
        return function(*[dummy_like(x) if isinstance(x, Traced) else x for x in args], **kwargs)

    implements(function)(rule)


for _query in (
    *(np.shape, np.ndim, np.size, np.result_type, np.can_cast, np.common_type),
    *(np.iscomplexobj, np.isrealobj),
    *(np.diag_indices_from, np.tril_indices_from, np.triu_indices_from),
):
    _from_type_alone(_query)
