"""Turns what users have (arrays, memory maps, pandas objects) into trees of numeric arrays."""

from __future__ import annotations

import itertools
import mmap
import numbers
import sys
from typing import Any

import numpy as np

from .._core import trees
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._numpy_api import Traced, TracedArray

NUMERIC_KINDS = "biuf"
SCAN_ELEMENTS = 1 << 18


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


def flatten_data(tree: Any, root: str) -> tuple[list[Any], trees.Structure]:
    """The leaves of `tree`, with everything array-like as a numeric ndarray. Arrays that are
    already numeric are not copied."""
    leaves, structure = trees.flatten(tree)
    if not all(type(leaf) is np.ndarray and leaf.dtype.kind in NUMERIC_KINDS for leaf in leaves):
        leaves = list(map(_converted, leaves, leaf_names(structure, root)))
    return leaves, structure


def flatten_rows(tree: Any, root: str) -> tuple[list[Any], trees.Structure]:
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
    return flatten_data(structure.unflatten(arrays), root)


def _stacked(column: Any, name: str) -> np.ndarray:
    try:
        return np.array(column)
    except ValueError:
        raise ShapeError(f"the rows of {name} differ in length. Pad them to one length.") from None


def is_array_like(item: Any) -> bool:
    return hasattr(type(item), "__array__") and not isinstance(item, np.generic | Traced)


def has_rows(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | TracedArray) and leaf.ndim > 0


def _converted(leaf: Any, name: str) -> Any:
    pandas = sys.modules.get("pandas")  # whoever has a frame has imported it
    if pandas is not None:
        if isinstance(leaf, pandas.DataFrame):
            return _frame(leaf, name)
        if isinstance(leaf, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray):
            label = getattr(leaf, "name", None)
            return _column(leaf, name if label is None else f"column {label!r} ({name})")
    if hasattr(leaf, "toarray") and hasattr(leaf, "nnz"):
        raise ArgumentTypeError(
            f"{name} is a sparse matrix. Call .toarray() on it, or on each batch of a stream."
        )
    if not is_array_like(leaf):
        return leaf
    if isinstance(leaf, np.ndarray) and np.any(getattr(leaf, "mask", False)):
        raise _missing(name, int(np.argwhere(np.atleast_1d(leaf.mask))[0, 0]))  # type: ignore[attr-defined]
    return _numeric(np.asarray(leaf), name)


def _frame(frame: Any, name: str) -> np.ndarray:
    columns = [_column(series, f"column {label!r} of {name}") for label, series in frame.items()]
    return np.stack(columns, axis=1) if columns else np.empty(frame.shape)


def _column(column: Any, name: str) -> np.ndarray:
    absent = np.asarray(column.isna())
    if absent.any():
        raise _missing(name, int(absent.argmax()))
    return _numeric(column.to_numpy(getattr(column.dtype, "numpy_dtype", None)), name)


def _numeric(array: np.ndarray, name: str) -> np.ndarray:
    if array.dtype.kind in NUMERIC_KINDS + "c":
        return array
    if array.dtype == object:
        for position, item in enumerate(array.flat):
            if item is None:
                raise _missing(name, position * len(np.atleast_1d(array)) // array.size)
            if not isinstance(item, numbers.Real | np.bool_):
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
    """A sentence that names the first array with a NaN or an infinity, if there is one."""
    for name, leaf in zip(leaf_names(structure, root), leaves, strict=True):
        if has_rows(leaf) and leaf.dtype.kind == "f" and leaf.size:
            stride = max(1, SCAN_ELEMENTS * len(leaf) // leaf.size)
            for start in range(0, len(leaf), stride):
                found = np.argwhere(~np.isfinite(np.asarray(leaf[start : start + stride])))
                if len(found):
                    row = start + found[0, 0]
                    return f"{name} has missing (NaN) or infinite values, first in row {row}."
    return None
