"""Arguments that name axes and shapes. Traced integers among them become guards."""

import operator
from collections.abc import Sequence
from typing import SupportsIndex, TypeAlias

from .._core import Shape
from .._core.errors import ArgumentError, ShapeError
from .._core.typing import Operand
from .errors import AxisError

# One integer or several, any of which may be traced.
Integers: TypeAlias = SupportsIndex | Sequence[SupportsIndex]


def integers(items: Operand) -> Shape:
    """One integer or a sequence of them, as a tuple."""
    if isinstance(items, list | tuple | range) or getattr(items, "ndim", 0) > 0:
        return tuple([operator.index(item) for item in items])
    return (operator.index(items),)


def as_shape(shape: Integers) -> Shape:
    sizes = integers(shape)
    if any(size < 0 for size in sizes):
        raise ShapeError(f"negative dimensions are not allowed, got the shape {sizes}.")
    return sizes


def one_axis(axis: SupportsIndex, ndim: int) -> int:
    """The axis counted from the front. One that is out of range raises."""
    axis = operator.index(axis)
    if not -ndim <= axis < ndim:
        raise AxisError(f"axis {axis} is out of bounds for array of dimension {ndim}")
    return axis % ndim


def many_axes(axes: Integers | None, ndim: int) -> Shape:
    """Distinct axes counted from the front, in the order given. None means all of them."""
    if axes is None:
        return tuple(range(ndim))
    result = tuple([one_axis(axis, ndim) for axis in integers(axes)])
    if len(set(result)) != len(result):
        raise ArgumentError(f"repeated axis in {axes}. Name each axis once.")
    return result


def reduced_axes(axes: Integers | None, ndim: int) -> Shape:
    """In ascending order. NumPy lets a scalar be reduced along its first or last axis."""
    if ndim == 0 and type(axes) is int and axes in (0, -1):
        return ()
    return tuple(sorted(many_axes(axes, ndim)))


def kept_shape(shape: Shape, axes: Shape) -> Shape:
    """The shape of a reduction with keepdims."""
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])
