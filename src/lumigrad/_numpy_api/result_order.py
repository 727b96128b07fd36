"""Finds the order in memory of a function's result by running NumPy's own on dummy arrays.

NumPy's choice follows from how each function happens to be written, so no short rule gives it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from .._core import peek
from .._core.typing import Function, Operand
from .array import Traced, TracedArray
from .errors import NUMPY_ERRORS
from .ordering import axes_by_stride, in_order_of
from .storage import View

# These can give another order than C's even if every operand is in C order.
_MAY_REORDER = {np.einsum, np.cross, np.argwhere, np.delete, np.linspace, np.logspace, np.geomspace}
# The rules of these have the order right already, and dummies would be slow or make NumPy warn.
_ALREADY_ORDERED = {np.reshape, np.array, np.asarray, np.copy, np.dot, np.tensordot}
_ALREADY_ORDERED |= {np.cov, np.corrcoef, np.polyfit}
# Longer axes are cut to this length, so that a run on dummies takes microseconds at any size.
_SHORT = 4


def ordered_as_numpy(
    result: Operand,
    function: Function,
    args: Sequence[Operand],
    options: dict[str, Operand],
    always: bool = False,
) -> Operand:
    """`result`, with its new arrays in the order that `function(*args, **options)` gives them."""
    arrays = [item for item in _items(result) if _has_order(item)]
    if not arrays or function in _ALREADY_ORDERED:
        return result
    operands = list(_items([args, list(options.values())]))
    if not (always or function in _MAY_REORDER or any(map(_is_permuted, operands))):
        return result
    cells = [item.cell_view.cell for item in operands if type(item) is TracedArray]
    new = {
        id(array)
        for array in arrays
        if array.cell_view.cell not in cells and array.cell_view.writeable
    }
    # A user's function must not see the dummies.
    if not new or any(callable(item) and not isinstance(item, type) for item in operands):
        return result
    # Other arguments, such as an index, may rely on the lengths. Then the dummies need full size.
    for limit in (_SHORT, None):
        models = _items(_run_on_dummies(function, args, options, limit))
        pairs = [pair for pair in zip(_items(result), models, strict=False) if id(pair[0]) in new]
        if pairs and all(_long_axes(array) == _long_axes(model) for array, model in pairs):
            for array, model in pairs:
                array.cell_view = View.of(array.value)
                in_order_of(array, model.strides)
            break
    return result


def _has_order(item: object) -> bool:
    return type(item) is TracedArray and sum([size > 1 for size in item.shape]) > 1


def _long_axes(array: Operand) -> list[bool]:
    return [size > 1 for size in getattr(array, "shape", ())]


def _items(nest: object) -> Iterator[Operand]:
    if isinstance(nest, list | tuple):
        for part in nest:
            yield from _items(part)
    else:
        yield nest


def _strides(array: Operand) -> tuple[int, ...]:
    return array.cell_view.strides if type(array) is TracedArray else array.strides


def _is_permuted(item: Operand) -> bool:
    if type(item) not in (TracedArray, np.ndarray) or item.ndim < 2:
        return False
    axes = [axis for axis in axes_by_stride(_strides(item)) if item.shape[axis] > 1]
    return axes != sorted(axes)


def _run_on_dummies(
    function: Function, args: Sequence[Operand], options: dict[str, Operand], limit: int | None
) -> Operand:
    """NumPy's result on dummies with axes of at most `limit`, or None if it refuses them."""
    with contextlib.suppress(*NUMPY_ERRORS, ArithmeticError), np.errstate(all="ignore"):
        named = {name: _dummy(item, limit) for name, item in options.items()}
        return function(*_dummy(tuple(args), limit), **named)
    return None


def _dummy(item: Operand, limit: int | None) -> Operand:
    if type(item) in (list, tuple):
        return type(item)(_dummy(part, limit) for part in item)
    if type(item) in (TracedArray, np.ndarray) and item.ndim:
        strides = _strides(item)
        shape = [min(size, limit or size) for size in item.shape]
        # Broadcast axes stay so, since they have no say in the order.
        stored = [size if step else min(size, 1) for size, step in zip(shape, strides, strict=True)]
        axes = axes_by_stride(strides)
        # Zero is a valid index, and ones are a mask that selects something.
        filled = np.full([stored[axis] for axis in axes], item.dtype.kind not in "iu", item.dtype)
        return np.broadcast_to(filled.transpose(np.argsort(axes)), shape)
    if isinstance(item, Traced):  # perhaps an axis, so its value counts
        known = peek(item.value) if item.dtype.kind in "iu" else None
        return np.ones(item.shape, item.dtype)[()] if known is None else known[()]
    return _dummy(item.__lumigrad_array__(), limit) if hasattr(item, "__lumigrad_array__") else item
