"""Turns what users have (arrays, memory maps, data frames) into trees of numeric arrays."""

from __future__ import annotations

import decimal
import mmap
import numbers
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._core import FLOAT64, complex_dtype, is_differentiable, trees
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._core.typing import Tree
from .._numpy_api import Traced
from .._tape.buffers import canonical
from . import frames

if TYPE_CHECKING:
    import narwhals.stable.v2 as nw

NUMERIC_KINDS = "biufc"


class FrameOptions(NamedTuple):
    """What a data frame's conversion to an array depends on."""

    dtype: np.dtype = FLOAT64  # to which floating data will be cast
    columns: frames.ColumnNames | None = None  # those of training, to match by name


DEFAULT_FRAME_OPTIONS = FrameOptions()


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
    tree: Tree, root: str, frame_options: FrameOptions = DEFAULT_FRAME_OPTIONS
) -> tuple[list[Tree], trees.Structure]:
    """The leaves of `tree`, with everything array-like as a numeric ndarray. Arrays that are
    already numeric are not copied."""
    leaves, structure = trees.flatten(tree)
    if not all(type(leaf) is np.ndarray and leaf.dtype.kind in NUMERIC_KINDS for leaf in leaves):
        placed = zip(leaves, leaf_names(structure, ""), strict=True)
        leaves = [_converted(leaf, root, place, frame_options) for leaf, place in placed]
    return leaves, structure


def is_array_like(item: object) -> bool:
    return hasattr(type(item), "__array__") and not isinstance(item, np.generic | Traced)


def _converted(leaf: Tree, root: str, place: str, frame_options: FrameOptions) -> Tree:
    """One leaf as a numeric array, if it is array-like. `root + place` is its name, as `x` and
    `[0]`."""
    name = root + place
    found = frames.read(leaf, name)
    if isinstance(found, frames.Frame):
        return _frame(found, root, place, frame_options)
    if found is not None:
        column = _column(found, f"column {found.name!r} ({name})" if found.name else name)
        order = frame_options.columns and root == "x" and frame_options.columns.order_of_row(found)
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


def _frame(frame: frames.Frame, root: str, place: str, frame_options: FrameOptions) -> np.ndarray:
    # Reading a wide frame column by column is slow, and clean floats need no closer look.
    is_plain = all(dtype.is_float() for dtype in frame.table.schema.values())
    array = frame.table.to_numpy() if is_plain and frame.names else None
    if array is None or array.dtype.kind != "f" or np.isnan(array).any():
        array = _by_columns(frame, root + place, frame_options.dtype)
    order = frame_options.columns and frame_options.columns.order(frame.names, root, place)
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


def _not_numbers(name: str, example: object, kind: str) -> Exception:
    found, fix = kind, "Encode it as numbers, or leave it out."
    if isinstance(example, str | bytes):
        found = f"text such as {str(example)!r}"
        fix = (
            "Encode it as numbers: features with pd.get_dummies(frame), and class labels with "
            "`classes, labels = np.unique(y, return_inverse=True)`."
        )
    return NotNumericError(f"{name} must hold numbers, but holds {found}. {fix}")


def _missing(name: str, row: int) -> Exception:
    return ArgumentError(
        f"{name} has missing values, first in row {row}. Fill them in, or drop those rows."
    )


def is_mapped(array: object) -> bool:
    """Whether the array is a view of a memory map, and so may be larger than memory."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, mmap.mmap)


def as_arrays(tree: object, what: str, frame_options: FrameOptions = DEFAULT_FRAME_OPTIONS) -> Tree:
    """A user's data, with everything array-like as an array in a dtype that executors take."""
    leaves, structure = flatten_data(tree, what, frame_options)
    return structure.unflatten(map(_portable, leaves))


def _portable(leaf: Tree) -> object:
    if not hasattr(leaf, "astype"):
        return leaf
    dtype = portable_dtype(leaf.dtype)
    return leaf if leaf.dtype == dtype else leaf.astype(dtype)


def portable_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype that executors take for `dtype`. Floats in other precisions become doubles."""
    if dtype.kind not in "fc" or is_differentiable(canonical(dtype)):
        return canonical(dtype)
    return FLOAT64 if dtype.kind == "f" else complex_dtype(FLOAT64)
