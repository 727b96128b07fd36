"""Running a model in test mode."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._core import FLOAT64, is_tracing, trees
from .._core.errors import ShapeError
from .._core.options import checked_count
from .._core.typing import Array, FilePath, Params, Tree
from .._export import export
from .._numpy_api import Traced, is_numeric, is_resident
from .._tape import Tape
from ..nn import testmode
from . import frames
from .data import DEFAULT_FRAME_OPTIONS, FrameOptions, as_arrays
from .frames import ColumnNames
from .objectives import Model, apply_model
from .packing import cast_floats, floating_dtype, pack
from .rows import count_rows, flatten_rows, take_rows


def predict(
    model: Model, x: Tree, params: Params, state: Tree, batch_size: int | None = None
) -> Array:
    """Run a model in test mode, compiled.

    Args:
        model: A layer, or a function `model(x, params, state)` that gives `(y, state)`.
        x: The input, of shape (N, ...), or a tree of such arrays. Floating arrays are cast to the
            parameters' dtype.
        params: The model's parameters.
        state: The model's state, in either mode. It is not changed.
        batch_size: Run this many rows at a time, and join the outputs. By default, all at once.

    Returns:
        The model's output alone, without a state.

    Example:
        >>> model = nn.Dense(3, 2)
        >>> params, state = lg.setup(model)
        >>> lg.predict(model, np.ones((5, 3)), params, state).shape
        (5, 2)
    """
    return predict_by_name(model, x, params, state, batch_size, None)


def predict_by_name(
    model: object,
    x: object,
    params: object,
    state: object,
    batch_size: int | None,
    columns: ColumnNames | None,
) -> Tree:
    """`predict`, with the columns of a data frame matched to those of training."""
    call = _in_test_mode if is_tracing() else _tape
    frame_options = DEFAULT_FRAME_OPTIONS
    if type(x) is not np.ndarray:
        frame_options = FrameOptions(floating_dtype(trees.leaves(params)) or FLOAT64, columns)

    def run(batch: object) -> object:
        is_plain = type(batch) is np.ndarray and batch.dtype.char in "fd"
        return call(
            model, batch if is_plain else as_arrays(batch, "x", frame_options), params, state
        )

    return in_batches(run, x, batch_size, frame_options)


def _in_test_mode(model: Tree, x: Tree, params: Tree, state: Tree) -> Tree:
    dtype = floating_dtype(trees.leaves(params))
    if dtype is not None:
        x = cast_floats(pack(x, "x"), dtype).tree()
    # The model gets copies, since a compiled function passes on writes to its arguments.
    return apply_model(model, x, pack(params, "params").tree(), testmode(state))[0]


def export_model(
    model: object,
    x: object,
    params: object,
    state: object,
    frame_options: FrameOptions,
    path: FilePath,
    cpu: str | None,
) -> None:
    """Write what `predict` computes, for inputs like `x` in the parameters' dtype. The file takes a
    frame's columns in the order of `x`, and itself puts them in the order of training."""
    dtype, x = floating_dtype(trees.leaves(params)) or FLOAT64, _as_one_array(x)
    orders = [_column_order(leaf, frame_options) for leaf in trees.leaves(x)]
    arrays = as_arrays(x, "example", frame_options._replace(columns=None))
    example = cast_floats(pack(arrays, "x"), dtype).tree()

    def predicted(x: object) -> object:
        leaves, structure = trees.flatten(x)
        pairs = zip(leaves, orders, strict=True)
        x = structure.unflatten([leaf[..., order] if order else leaf for leaf, order in pairs])
        return _in_test_mode(model, x, params, state)

    export(predicted, (example,), path, cpu=cpu)


def _column_order(leaf: object, options: FrameOptions) -> list[int] | None:
    found = frames.read(leaf, "example")
    if found is None or options.columns is None:
        return None
    if isinstance(found, frames.Frame):
        return options.columns.order(found.names, "x", "")
    return options.columns.order_of_row(found)


def _as_one_array(x: object) -> object:
    """Nested lists of numbers are an array, and not a tree of scalars."""
    is_nested = type(x) is list and all(type(leaf) in (int, float) for leaf in trees.leaves(x))
    return np.asarray(x) if is_nested else x


# One eager prediction takes far less time than compiling, so only the first shape is free.
_tape = Tape(_in_test_mode, "predict", static=1, free_shapes=1)


def in_batches(
    run: Callable[[Tree], Tree], x: Tree, batch_size: int | None, frame_options: FrameOptions
) -> Tree:
    """`run(x)`, or the joined results of `run` on `batch_size` rows at a time."""
    x = _as_one_array(x)
    if batch_size is None:
        return run(x)
    size = checked_count("predict: batch_size", batch_size, 1)
    leaves, structure = flatten_rows(x, "x", frame_options)
    if any(isinstance(leaf, Traced) and not is_resident(leaf) for leaf in leaves):
        return run(x)
    starts = range(0, max(count_rows(leaves, structure, "x"), 1), size)
    parts = [run(structure.unflatten(take_rows(leaves, slice(s, s + size)))) for s in starts]
    return trees.map_leaves(_joined, *parts) if len(parts) > 1 else parts[0]


def _joined(*parts: Tree) -> Tree:
    if not is_numeric(parts[0]):
        return parts[0]
    shapes = [np.shape(part) for part in parts]
    if not shapes[0] or len({shape[1:] for shape in shapes}) > 1:
        raise ShapeError(
            f"predict: with a batch_size, the outputs are joined along their first axis, but they "
            f"have the shapes {shapes[0]} and {shapes[-1]}. Leave out batch_size."
        )
    return np.concatenate(parts)
