"""The order of a new array's axes in memory. It decides whether a reshape is a view or a copy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .._core import Shape
from .._core.strides import row_major_strides
from .._core.typing import Operand
from .array import TracedArray


def is_reordered(item: object) -> bool:
    """Whether `item` is an array with several axes that is not in C order."""
    if type(item) is TracedArray:
        view = item.cell_view
        return len(view.shape) > 1 and not view.contiguous
    return type(item) is np.ndarray and item.ndim > 1 and not item.flags.c_contiguous


def _model(item: Operand) -> np.ndarray:
    """An array with the strides of `item`, which is never read."""
    if type(item) is TracedArray:
        return as_strided(np.empty(1, np.int8), item.shape, item.cell_view.strides, writeable=False)
    return item


def axes_by_stride(strides: Shape) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def in_order_of(array: TracedArray, strides: Shape) -> TracedArray:
    """Give the new `array` dense strides, with its axes in the order that `strides` has."""
    axes = axes_by_stride(strides)
    dense = dict(zip(axes, row_major_strides(tuple([array.shape[a] for a in axes])), strict=True))
    array.cell_view = array.cell_view._replace(
        strides=tuple([dense[axis] for axis in sorted(axes)])
    )
    return array


def uneven_strides(item: object) -> Shape | None:
    """The strides in elements, if `item` is an aligned array that is not in C order."""
    if type(item) is TracedArray:
        return None if item.cell_view.contiguous else item.cell_view.strides
    if not isinstance(item, np.ndarray) or item.flags.c_contiguous or not item.flags.aligned:
        return None
    return tuple([step // item.itemsize for step in item.strides])


def with_strides(array: Operand, strides: Shape | None) -> Operand:
    """Give the new `array` the `uneven_strides` of the array that it stands for."""
    if type(array) is TracedArray:
        array.cell_view = array.cell_view.strided(strides)
    return array


def ordered(array: Operand, order: str | None, original: Operand = None) -> Operand:
    """The new `array`, in the `order` that NumPy gives a copy of `original`."""
    if type(array) is not TracedArray or array.ndim < 2:
        return array
    follows = order in ("K", "A", None) and is_reordered(original) and original.ndim == array.ndim
    if order == "F" or (follows and _model(original).flags.f_contiguous):
        return in_order_of(array, tuple(range(array.ndim)))
    return in_order_of(array, _model(original).strides) if follows and order != "A" else array


def ordered_as_result(array: Operand, operands: Sequence[Operand]) -> Operand:
    """The new `array`, in the order that NumPy gives an elementwise function of `operands`."""
    if type(array) is not TracedArray or not array.size:
        return array
    models = [_model(item) for item in operands if type(item) in (TracedArray, np.ndarray)]
    corners = [model[(slice(2),) * model.ndim] for model in models if model.ndim]
    kinds: Any = [*[None] * len(corners), np.int8]
    strides = np.nditer([*corners, None], ["refs_ok"], op_dtypes=kinds).operands[-1].strides
    return in_order_of(array, strides) if len(strides) == array.ndim else array
