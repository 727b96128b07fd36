"""Turns what users have (arrays, memory maps, data frames) into trees of numeric arrays."""

from __future__ import annotations

import decimal
import itertools
import mmap
import numbers
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._core import FLOAT64, trees
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._core.tracebacks import warn
from .._numpy_api import Traced, TracedArray
from ..nn import Padded
from . import frames

if TYPE_CHECKING:
    import narwhals.stable.v2 as nw

NUMERIC_KINDS = "biufc"
SCAN_ELEMENTS = 1 << 18
# More arrays of one kind than this in a list are taken for samples, and not for a model's inputs.
MOST_ALIKE_INPUTS = 8


class Reading(NamedTuple):
    """What reading a data frame depends on."""

    dtype: np.dtype = FLOAT64  # to which floating data will be cast
    columns: frames.ColumnNames | None = None


UNTRAINED = Reading()


def leaf_names(structure: trees.Structure, root: str) -> list[str]:
    """How a user would spell each leaf, such as data[0] or batch['x']."""
    if structure.kind is None:
        return [root]
    names = []
    for name, child in structure.named_children():
        is_item = issubclass(structure.kind, dict) or isinstance(name, int)
        part = f"[{name!r}]" if is_item else f".{name}" if name else ""
        names += leaf_names(child, root + part)
    return names


def flatten_data(
    tree: Any, root: str, reading: Reading = UNTRAINED
) -> tuple[list[Any], trees.Structure]:
    """The leaves of `tree`, with everything array-like as a numeric ndarray. Arrays that are
    already numeric are not copied."""
    leaves, structure = trees.flatten(tree)
    if not all(type(leaf) is np.ndarray and leaf.dtype.kind in NUMERIC_KINDS for leaf in leaves):
        placed = zip(leaves, leaf_names(structure, ""), strict=True)
        leaves = [_converted(leaf, root, place, reading) for leaf, place in placed]
    return leaves, structure


def flatten_rows(
    tree: Any, root: str, reading: Reading = UNTRAINED
) -> tuple[list[Any], trees.Structure]:
    """Like `flatten_data`, for data that is cut into batches. A list or tuple with an item for
    each row of the arrays, such as a list of labels, is one of the arrays."""
    lengths = {leaf.shape[0] for leaf in trees.leaves(tree) if getattr(leaf, "shape", ())}

    def is_column(node: Any) -> bool:
        return (
            type(node) in (list, tuple)
            and len(node) in lengths
            and all(map(np.isscalar, found := trees.leaves(node)))
            and bool(found)
        )

    leaves, structure = trees.flatten(tree, is_column)
    named = zip(leaves, leaf_names(structure, root), strict=True)
    arrays = [_stacked(leaf, name) if is_column(leaf) else leaf for leaf, name in named]
    leaves, structure = flatten_data(structure.unflatten(arrays), root, reading)
    lengths = {len(leaf) for leaf in leaves if has_rows(leaf)}
    _check_lists(structure.unflatten(leaves), root, lengths)
    return leaves, structure


def _check_lists(tree: object, name: str, lengths: set[int]) -> None:
    """Speak up about a list that seems to have an item for each sample. It is a tree like any
    other, so each of its items would be cut by rows. `lengths` are those of all the arrays."""
    items, structure = trees.flatten(tree, lambda node: node is not tree)
    if structure.kind is None:
        return
    if type(tree) in (list, tuple) and len(items) > 1 and _are_alike(items):
        own = {len(leaf) for leaf in trees.leaves(items) if has_rows(leaf)}
        count, is_list = len(items), type(tree) is list
        is_samples = (
            count in lengths - own
            or (count > MOST_ALIKE_INPUTS and (is_list or count > max(own)))
            or (is_list and count > 2 and (len(own) > 1 or count > max(own)))
        )
        found = f"{name} is a {type(tree).__name__} of {count} items"
        if is_samples and len(own) > 1:
            raise ShapeError(
                f"{found} whose lengths run from {min(own)} to {max(own)}. If each is a sample, "
                "pad them to one length, as nn.Padded.from_list does. If each is a batch, pass "
                "them as batches=."
            )
        if is_samples:
            advice = "If each is a sample, join them with np.stack."
            if len(lengths) > 1:
                raise ShapeError(f"{found}, whose lengths differ from the other arrays'. {advice}")
            warn(f"{found}, and each batch gets some rows of every one. {advice}")
            return
    for item, item_name in zip(items, leaf_names(structure, name), strict=True):
        _check_lists(item, item_name, lengths)


def _are_alike(items: list[object]) -> bool:
    """Whether all items hold arrays, which differ from item to item only in their length."""
    forms = {
        tuple((leaf.shape[1:], leaf.dtype.kind) if has_rows(leaf) else None for leaf in leaves)
        for leaves in map(trees.leaves, items)
    }
    return len(forms) == 1 and any(forms.pop())


def _stacked(column: Any, name: str) -> np.ndarray:
    try:
        return np.array(column)
    except ValueError:
        raise ShapeError(
            f"the rows of {name} differ in length. Pad them to one length, as nn.Padded.from_list "
            "does."
        ) from None


def is_array_like(item: Any) -> bool:
    return hasattr(type(item), "__array__") and not isinstance(item, np.generic | Traced)


def has_rows(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | TracedArray) and leaf.ndim > 0


def _converted(leaf: Any, root: str, place: str, reading: Reading) -> Any:
    name = root + place
    found = frames.read(leaf, name)
    if isinstance(found, frames.Frame):
        return _frame(found, root, place, reading)
    if found is not None:
        column = _column(found, f"column {found.name!r} ({name})" if found.name else name)
        order = reading.columns and root == "x" and reading.columns.order_of_row(found)
        return column[order] if order else column
    if hasattr(leaf, "toarray") and hasattr(leaf, "nnz"):
        raise ArgumentTypeError(
            f"{name} is a sparse matrix. Call .toarray() on it, or on each batch of a stream."
        )
    if not is_array_like(leaf):
        return leaf
    if isinstance(leaf, np.ndarray) and np.any(getattr(leaf, "mask", False)):
        raise _missing(name, int(np.argwhere(np.atleast_1d(leaf.mask))[0, 0]))  # type: ignore[attr-defined]
    return _numeric(np.asarray(leaf), name)


def _frame(frame: frames.Frame, root: str, place: str, reading: Reading) -> np.ndarray:
    # Reading a wide frame column by column is slow, and clean floats need no closer look.
    is_plain = all(dtype.is_float() for dtype in frame.table.schema.values())
    array = frame.table.to_numpy() if is_plain and frame.names else None
    if array is None or array.dtype.kind != "f" or np.isnan(array).any():
        array = _by_columns(frame, root + place, reading.dtype)
    order = reading.columns and reading.columns.order(frame.names, root, place)
    return np.array(array[:, order] if order else array, order="C")


def _by_columns(frame: frames.Frame, name: str, dtype: np.dtype) -> np.ndarray:
    labels = [f"column {label!r} of {name}" for label in frame.names]
    columns = list(map(_column, map(frame.table.get_column, frame.table.columns), labels))
    if not columns:
        return np.empty((len(frame.table), 0))
    is_floating = np.result_type(*{column.dtype for column in columns}).kind == "f"
    for column, label in zip(columns, labels, strict=True):
        if column.ndim > 1:
            raise ShapeError(f"{label} holds arrays. Pass it apart from the frame.")
        if is_floating and column.dtype.kind in "iu":
            _require_exact(column, dtype, label)
    return np.stack(columns, axis=1)


def _require_exact(column: np.ndarray, dtype: np.dtype, name: str) -> None:
    """Integers beside floats become floats, which would merge neighbouring IDs."""
    with np.errstate(invalid="ignore"):
        rounded = np.flatnonzero(
            column.astype(np.finfo(dtype).dtype).astype(column.dtype) != column
        )
    if rounded.size:
        raise ArgumentError(
            f"{name} holds the integer {column[rounded[0]]}, which {dtype} would round, as the "
            "other columns are floats. Pass IDs as an array of their own. If rounding does no "
            "harm, cast the column to float."
        )


def _column(column: nw.Series, name: str) -> np.ndarray:
    if column.null_count():
        raise _missing(name, int(column.is_null().to_numpy().argmax()))
    if column.dtype.is_temporal():
        raise _not_numbers(name, None, f"dates or times ({type(column.dtype).__name__.lower()})")
    array = _numeric(column.to_numpy(), name)
    if array.dtype.kind == "f" and (absent := np.argwhere(np.isnan(array))).size:
        raise _missing(name, int(absent[0, 0]))  # only pandas counts NaN as null
    return array


def _numeric(array: np.ndarray, name: str) -> np.ndarray:
    if array.dtype.kind in NUMERIC_KINDS:
        return array
    if array.dtype == object:
        for position, item in enumerate(array.flat):
            if item is None:
                raise _missing(name, position * len(np.atleast_1d(array)) // array.size)
            if isinstance(item, np.ndarray | list):
                raise NotNumericError(
                    f"{name} holds a sequence in each row. Pad them to one length if they differ, "
                    "and join them with np.stack."
                )
            if not isinstance(item, numbers.Real | np.bool_ | decimal.Decimal):
                raise _not_numbers(name, item, type(item).__name__)
        converted = np.array(array.tolist())
        return converted.astype(np.float64) if converted.dtype == object else converted
    raise _not_numbers(name, array.flat[0] if array.size else "", str(array.dtype))


class NotNumericError(ArgumentTypeError, ArgumentError):
    """Data holds text or other things that are not numbers."""


def _not_numbers(name: str, example: Any, kind: str) -> Exception:
    found = f"text such as {str(example)!r}" if isinstance(example, str | bytes) else kind
    return NotNumericError(
        f"{name} must hold numbers, but holds {found}. Encode it as numbers, or leave it out."
    )


def _missing(name: str, row: int) -> Exception:
    return ArgumentError(
        f"{name} has missing values, first in row {row}. Fill them in, or drop those rows."
    )


def count_rows(leaves: list[Any], structure: trees.Structure, root: str) -> int:
    """The one leading length of the arrays among `leaves`."""
    if unequal := find_unequal_lengths(leaves, structure, root):
        raise ShapeError(
            f"with a batch_size, the arrays need one leading length. {unequal} Let the objective "
            "close over whatever is not split into batches."
        )
    for leaf in filter(has_rows, leaves):
        return len(leaf)
    raise ArgumentError(
        f"with a batch_size, {root} must hold arrays to take rows from, but it has none. "
        "Convert lists with np.asarray."
    )


def find_unequal_lengths(leaves: list[Any], structure: trees.Structure, root: str) -> str | None:
    """A sentence that names two arrays of different lengths, if there are any."""
    named = zip(leaf_names(structure, root), leaves, strict=True)
    lengths = [(name, len(leaf)) for name, leaf in named if has_rows(leaf)]
    for (first, rows), (second, other) in itertools.pairwise(lengths):
        if rows != other:
            return f"{first} has {rows} rows and {second} has {other}."
    return None


def is_mapped(array: Any) -> bool:
    """Whether the array is a view of a memory map, and so may be larger than memory."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, mmap.mmap)


def find_nonfinite(leaves: list[Any], structure: trees.Structure, root: str) -> str | None:
    """A sentence that names the first array with a NaN or an infinity, if there is one. The padding
    of sequences may hold anything."""
    nodes, _ = trees.flatten(structure.unflatten(leaves), lambda node: isinstance(node, Padded))
    lengths = {id(node.values): node.lengths for node in nodes if isinstance(node, Padded)}
    for name, leaf in zip(leaf_names(structure, root), leaves, strict=True):
        if has_rows(leaf) and leaf.dtype.kind in "fc" and leaf.size:
            stride = max(1, SCAN_ELEMENTS * len(leaf) // leaf.size)
            for start in range(0, len(leaf), stride):
                found = np.argwhere(~np.isfinite(np.asarray(leaf[start : start + stride])))
                if id(leaf) in lengths:
                    found = found[found[:, 1] < np.asarray(lengths[id(leaf)])[start + found[:, 0]]]
                if len(found):
                    row = start + found[0, 0]
                    return f"{name} has missing (NaN) or infinite values, first in row {row}."
    return None
