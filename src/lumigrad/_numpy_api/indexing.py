"""Reading and writing with basic, integer-array and boolean indices.

The basic part of an index gives a view. What is left is a gather or a scatter on that view.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .. import _primitives as P
from .._core import BOOL, INT64, Shape, Tracer, Value, concrete
from .._core.errors import ArgumentTypeError, BoundsError
from .._core.typing import Operand
from .array import Traced, TracedArray, TracedOperand, TracedScalar
from .convert import converted, fitted, unwrap, wrap
from .errors import NUMPY_ERRORS, raise_as_ours
from .result_order import ordered_as_numpy
from .selected import SelectedCell, selected
from .storage import View
from .ufunc_reductions import primitive_operation
from .ufuncs import apply

# One entry of an index: None, Ellipsis, a slice, an int, or a boolean or integer value.
IndexEntry: TypeAlias = Any

_BASIC = (int, np.integer, slice, type(None), type(...))
_MASK_USE = "indexing with a boolean mask, whose result has no fixed shape (use np.where),"


class _Selection(NamedTuple):
    """`view[indices]`, with the indices' axes then moved to `position`."""

    view: View
    indices: tuple[Value, ...] = ()
    position: int = 0
    # Whether NumPy gives a scalar if no axes are left.
    element: bool = False

    @property
    def gathered_shape(self) -> Shape:
        return self.indices[0].shape + self.view.shape[len(self.indices) :]

    @property
    def order(self) -> Shape:
        """The transposition from what is gathered to the result."""
        count, ndim = len(self.indices[0].shape), len(self.gathered_shape)
        before = count + self.position
        return (*range(count, before), *range(count), *range(before, ndim))

    def updates(self, value: Value, what: str) -> Value:
        """The right-hand side of an assignment, laid out as what is gathered."""
        shape, order = self.gathered_shape, self.order
        value = fitted(value, tuple([shape[axis] for axis in order]), what)
        return P.transpose(value, P.inverse_order(order))


def _entry(item: object) -> IndexEntry:
    """One entry of the index that a user gave, checked and converted."""
    if type(item) in (int, slice) or item is None or item is Ellipsis:
        return item
    if not isinstance(item, Traced | np.ndarray | np.generic | list | tuple | range | float | bool):
        if hasattr(item, "__index__") and not hasattr(item, "__array__"):
            return operator.index(item)
        if not hasattr(item, "__array__"):
            raise _invalid(type(item).__name__)
    value = unwrap(item, "an index")
    if isinstance(item, list | tuple | range) and 0 in value.shape:
        return P.cast(value, INT64)
    if value.dtype.kind not in "biu":
        raise _invalid(str(value.dtype))
    known = isinstance(item, np.generic | TracedScalar) and not isinstance(value, Tracer)
    return int(value) if known and value.dtype != BOOL else value


def _invalid(got: str) -> BoundsError:
    return BoundsError(
        "only integers, slices, ellipsis, None and integer or boolean arrays are valid indices, "
        f"got {got}."
    )


def _is_array(entry: IndexEntry) -> bool:
    return hasattr(entry, "dtype")


def _width(entry: IndexEntry) -> int:
    """How many of the array's axes an entry uses up."""
    if entry is None or entry is Ellipsis:
        return 0
    return len(entry.shape) if _is_array(entry) and entry.dtype == BOOL else 1


def _entries(index: object, shape: Shape) -> list[IndexEntry]:
    entries = [_entry(item) for item in index] if isinstance(index, tuple) else [_entry(index)]
    used = sum(map(_width, entries))
    if used > len(shape):
        raise BoundsError(f"too many indices: the array has shape {shape}, but {used} were given.")
    if sum(entry is Ellipsis for entry in entries) > 1:
        raise BoundsError("an index can only have a single ellipsis ('...').")
    return entries


def _basic_view(
    view: View, entries: list[IndexEntry]
) -> tuple[View, list[tuple[IndexEntry, int, int]]]:
    """The view that the basic entries give, and each other entry with its first axis in that view
    and in the original."""
    region: list[range] = []
    shape: list[int] = []
    arrays = []
    for entry in entries:
        axis = len(region)
        if type(entry) is int:
            size = view.shape[axis]
            if not -size <= entry < size:
                raise BoundsError(
                    f"index {entry} is out of bounds for axis {axis} with size {size}"
                )
            region.append(range(entry % size, entry % size + 1))
        elif type(entry) is slice:
            try:
                region.append(range(view.shape[axis])[entry])
            except NUMPY_ERRORS as error:
                raise_as_ours(error, f"indexing with {entry}")
            shape.append(len(region[-1]))
        elif entry is None:
            shape.append(1)
        else:
            width = len(view.shape) - sum(map(_width, entries)) if entry is ... else _width(entry)
            sizes = view.shape[axis : axis + width]
            if entry is not Ellipsis:
                if entry.dtype == BOOL and entry.shape != sizes:
                    raise BoundsError(
                        f"a boolean index of shape {entry.shape} does not match the array of "
                        f"shape {view.shape} from axis {axis}."
                    )
                arrays.append((entry, len(shape), axis))
            region += map(range, sizes)
            shape += sizes if sizes or entry is Ellipsis else (1,)
    rest = view.shape[len(region) :]
    return view.sliced((*region, *map(range, rest))).reshaped((*shape, *rest)), arrays


def checked(index: Value, size: int, what: str, axis: int = 0) -> Value:
    """P.checked_index, which for a constant index leaves nothing to check later."""
    if isinstance(index, Tracer) or not index.size or index.min() < -size or index.max() >= size:
        return P.checked_index(index, size, what, axis)
    index = index.astype(INT64, copy=False)
    return np.where(index < 0, index + size, index)


def _select(view: View, entries: list[IndexEntry]) -> _Selection:
    view, arrays = _basic_view(view, entries)
    element = not view.shape and all(entry is not Ellipsis for entry in entries)
    if not arrays:
        return _Selection(view, element=element)
    axes: list[int] = []
    indices = []
    for entry, start, original in arrays:
        if entry.dtype == BOOL:
            found = np.nonzero(np.atleast_1d(concrete(entry, _MASK_USE)))
            axes += range(start, start + len(found))
            indices += [index.astype(INT64, copy=False) for index in found]
        else:
            axes.append(start)
            indices.append(checked(entry, view.shape[start], "indexing", original))
    try:
        shape = np.broadcast_shapes(*[index.shape for index in indices])
    except ValueError:
        shapes = " ".join(str(index.shape) for index in indices)
        raise BoundsError(
            f"index arrays of shapes {shapes} cannot be broadcast together."
        ) from None
    # Among array indices, integers count as arrays too. If they stand together, their axes stay.
    places = [i for i, entry in enumerate(entries) if type(entry) is int or _is_array(entry)]
    together = places[-1] - places[0] == len(places) - 1
    return _Selection(
        view.transposed((*axes, *P.without(range(len(view.shape)), axes))),
        tuple([P.broadcast_to(index, shape) for index in indices]),
        axes[0] if together else 0,
        element=True,
    )


def is_basic(index: object) -> bool:
    """Whether NumPy gives a view for the index that this one stands for."""
    return all(
        item.dtype.kind in "iu"
        if type(item) is TracedScalar
        else isinstance(item, _BASIC) and type(item) is not bool
        for item in (index if isinstance(index, tuple) else [index])
    )


def _is_selection(source: Operand, view: View, index: object) -> bool:
    """Whether `source` is the view that `view[index]` gave, for an index with a traced integer."""
    if type(source) is not TracedArray or type(source.cell_view.cell) is not SelectedCell:
        return False
    parent, given = source.cell_view.cell.origin or (None, None)
    is_whole = source.cell_view.slicing is None and not source.cell_view.path
    return is_whole and view.writeable and given is index and parent == view


def get_item(self: TracedArray, index: object) -> Operand:
    selection = _select(self.cell_view, _entries(index, self.shape))
    if selection.indices and selection.gathered_shape and is_basic(index):
        view = selected(selection.view, selection.indices, (self.cell_view, index))
        return TracedArray(view, self.dtype)
    if selection.indices:
        gathered = P.gather(selection.view.read(), selection.indices)
        result = wrap(P.transpose(gathered, selection.order))
        return ordered_as_numpy(result, operator.getitem, (self, index), {}, selection.position > 0)
    if selection.element:
        return wrap(selection.view.read())
    return TracedArray(selection.view, self.dtype)


def set_item(self: TracedArray, index: object, source: Operand) -> None:
    if _is_selection(source, self.cell_view, index):
        return  # `u[i] += d` has written through the view already
    entries = _entries(index, self.shape)
    if isinstance(source, TracedArray) and not any(map(_is_array, entries)):
        # `u[i:j] += d` ends by assigning the view to itself.
        view = _select(self.cell_view, entries).view
        if view.writeable and view == source.cell_view:
            return
    value = converted(source, self.dtype, "assignment")
    if _fill_masked(self.cell_view, entries, value):
        return
    selection = _select(self.cell_view, entries)
    view = selection.view
    if selection.indices:
        updates = selection.updates(value, "assignment")
        view.write(P.scatter("set", view.read(), updates, selection.indices))
    else:
        view.write(fitted(value, view.shape, "assignment"))


def _fill_masked(view: View, entries: list[IndexEntry], value: Value) -> bool:
    """Write through one mask, if `value` is the same for all that it selects. Nothing then depends
    on how many those are."""
    masks = [entry for entry in entries if _is_array(entry)]
    if len(masks) != 1 or masks[0].dtype != BOOL or not masks[0].shape:
        return False
    view, ((mask, start, _),) = _basic_view(view, entries)
    stop = start + len(mask.shape)
    trailing = 0 if any(type(entry) is int for entry in entries) else len(view.shape) - stop
    if math.prod(value.shape[: max(len(value.shape) - trailing, 0)]) != 1:
        return False
    others = [axis for axis in range(len(view.shape)) if not start <= axis < stop]
    filled = fitted(value, view.shape, "assignment")
    view.write(P.select(P.broadcast(mask, view.shape, others), filled, view.read()))
    return True


def combine_at(ufunc: np.ufunc, target: TracedArray, index: object, *operands: Operand) -> None:
    """`ufunc.at`: an index that is repeated takes effect each time."""
    what = f"np.{ufunc.__name__}.at"
    selection = _select(target.cell_view, _entries(index, target.shape))
    view, indices = selection.view, selection.indices
    current, values = view.read(), [unwrap(operand, what) for operand in operands]
    if not indices:
        result = apply(
            ufunc,
            TracedOperand(current),
            *[TracedOperand(fitted(v, view.shape, what)) for v in values],
        )
        view.write(P.cast(unwrap(result), target.dtype))
        return
    values = [selection.updates(value, what) for value in values]
    operation = primitive_operation(np.add if ufunc is np.subtract else ufunc, target.dtype)
    if operation is not None and np.can_cast(values[0].dtype, target.dtype, "same_kind"):
        updates = P.cast(values[0], target.dtype)
        updates = (
            unwrap(apply(np.negative, TracedOperand(updates))) if ufunc is np.subtract else updates
        )
        view.write(P.scatter(operation, current, updates, indices))
        return
    count = math.prod(indices[0].shape)
    places = [concrete(index, f"the index of {what}").ravel() for index in indices]
    values = [P.reshape(v, (count, *view.shape[len(indices) :])) for v in values]
    for visits in _rounds_of_visits(np.ravel_multi_index(places, view.shape[: len(indices)])):
        slots = [place[visits] for place in places]
        inputs = [P.gather(current, slots), *[P.gather(value, [visits]) for value in values]]
        result = P.cast(unwrap(apply(ufunc, *map(TracedOperand, inputs))), target.dtype)
        current = P.scatter("set", current, result, slots)
    view.write(current)


def _rounds_of_visits(slots: np.ndarray) -> Iterator[np.ndarray]:
    """Split the positions in `slots` into rounds in which no slot occurs twice: each slot's first
    occurrence, then its second, and so on."""
    waiting = np.arange(slots.size, dtype=INT64)
    while waiting.size:
        first = np.unique(slots[waiting], return_index=True)[1]
        yield waiting[first]
        waiting = np.delete(waiting, first)


def length(self: TracedArray) -> int:
    if not self.shape:
        raise ArgumentTypeError("an array with no axes has no length and cannot be iterated over.")
    return self.shape[0]


def iterate(self: TracedArray) -> Iterator[Operand]:
    return (get_item(self, position) for position in range(length(self)))
