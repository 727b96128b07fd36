"""Gather, scatter and one-hot encoding, all with checked indices."""

import numpy as np

from .. import _primitives as P
from .._core import INT64, Shape, Value, concrete, full
from .._core.errors import ArgumentError, ArgumentTypeError, BoundsError, ShapeError
from .._core.typing import Array, ArrayLike, DTypeLike, Operand
from .._numpy_api import is_weak, unwrap, wrap
from ._arithmetic import broadcast_along, ignore_float_errors
from ._operands import as_int, as_integers, as_real, normalize_axis
from ._results import as_result, check_out

# The operation that combines the values bound for one slot.
_COMBINED_BY = {
    "add": "add",
    "sub": "add",
    "mean": "add",
    "mul": "multiply",
    "div": "multiply",
    "max": "maximum",
    "min": "minimum",
}


class LabelError(BoundsError, ArgumentError):
    """A label names no class. It is a bad index and a bad value alike."""


def check_labels(what: str, labels: Value, classes: int) -> None:
    if 0 in labels.shape:
        return
    labels, axes = P.cast(labels, INT64), range(len(labels.shape))
    lowest, highest = P.reduce_min(labels, axes), P.reduce_max(labels, axes)
    too_low = P.less(lowest, 0)
    message = (
        f"{what}: label {{}} is out of range for {classes} classes. Labels run from 0 to "
        f"{classes - 1}."
    )
    inside = P.bitwise_and(P.invert(too_low), P.less(highest, classes))
    P.check(inside, P.Failure(LabelError, message), P.select(too_low, lowest, highest))


def matches_label(labels: Value, shape: Shape, axis: int) -> Value:
    """Where the position along the new `axis` of `shape` is the label, which is in range."""
    # 32 bits fill a vector's lanes as float32 does.
    dtype = np.int32 if shape[axis] <= np.iinfo(np.int32).max else INT64
    return P.equal(
        P.positions(shape, axis, dtype), P.broadcast(P.cast(labels, dtype), shape, [axis])
    )


@ignore_float_errors
def one_hot(
    labels: ArrayLike, classes: int, *, axis: int = -1, dtype: DTypeLike = np.float32
) -> Array:
    """Encode labels as ones at their positions along a new axis, and zeros elsewhere.

    Args:
        labels: Integers from 0 to `classes - 1`, of any shape.
        classes: The length of the new axis.
        axis: Where the new axis goes.
        dtype: The result's dtype, real or boolean.

    Returns:
        An array of the shape of `labels` with the new axis.

    Example:
        >>> print(ops.one_hot(np.array([2, 0]), 3))
        [[0. 0. 1.]
         [1. 0. 0.]]
    """
    if np.dtype(dtype).kind not in "biuf":
        raise ArgumentTypeError(
            f"one_hot: expected a real or boolean dtype, got {np.dtype(dtype)}."
        )
    labels = as_integers("one_hot", "labels", labels)
    classes = as_int("one_hot", "classes", classes)
    axis = normalize_axis("one_hot", axis, (*labels.shape, classes))
    check_labels("one_hot", labels, classes)
    shape = (*labels.shape[:axis], classes, *labels.shape[axis:])
    return wrap(P.cast(matches_label(labels, shape, axis), dtype))


@ignore_float_errors
def gather(src: ArrayLike, index: ArrayLike, *, out: Array | None = None) -> Array:
    """Take rows: `src[index]` along axis 0.

    Compiled code replays it for any index, even if `src` is a plain array.

    Args:
        src: An array of shape (rows, ...).
        index: Integers, of any shape. One that is out of range raises an error.
        out: An array to write the result into, which is then returned.

    Returns:
        An array of shape `index.shape + src.shape[1:]`.

    Example:
        >>> print(ops.gather(np.array([10, 20, 30]), np.array([2, 2, 0])))
        [30 30 10]
    """
    src, index = unwrap(src, "gather"), as_integers("gather", "index", index)
    if not src.shape:
        raise ShapeError("gather: expected src with at least one axis, got a scalar.")
    return as_result("gather", P.gather(src, [P.checked_index(index, src.shape[0], "gather")]), out)


def _updates(op: str, src: Operand, index: Value, out: Operand) -> Value:
    """`src` with one row for each index, in the dtype of the result."""
    value = as_real("scatter", src)
    has_out = hasattr(out, "dtype") and getattr(out, "shape", ()) != ()
    if not value.shape:
        value = P.broadcast_to(value, (*index.shape, *(out.shape[1:] if has_out else ())))
    if value.shape[: len(index.shape)] != index.shape:
        raise ShapeError(
            f"scatter: expected the shape of src to start with the index's, {index.shape}, "
            f"got {value.shape}."
        )
    kinds = [value.dtype.type(0).item() if is_weak(src) else value.dtype]
    if has_out and out.dtype.kind in "biuf":
        kinds.append(out.dtype)
    if op in ("div", "mean"):
        kinds.append(0.0)
    elif op not in ("max", "min"):
        kinds.append(0)  # booleans are counted
    return P.cast(value, np.result_type(*kinds))


def _output_length(index: Value, size: Operand, out: Array | None) -> int:
    if size is not None:
        return as_int("scatter", "size", size, 0)
    if out is not None:
        return next(iter(getattr(out, "shape", ())), 0)
    if 0 in index.shape:
        return 0
    highest = P.reduce_max(index, range(len(index.shape)))
    return max(int(concrete(highest, "scatter without size= or out=")) + 1, 0)


def _counts(index: Value, shape: Shape, dtype: np.dtype) -> Value:
    counts = P.scatter("add", full(shape[:1], 0, INT64), full(index.shape, 1, INT64), [index])
    return broadcast_along(P.cast(counts, dtype), shape, [0])


def _scattered(op: str, start: Value | None, updates: Value, index: Value, shape: Shape) -> Value:
    operation, dtype = _COMBINED_BY[op], updates.dtype
    identity = full(shape, P.reduction_identity(operation, dtype), dtype)
    if op == "mean":
        total = P.scatter(operation, identity, updates, [index])
        means = P.divide(total, P.maximum(_counts(index, shape, dtype), 1))
        return means if start is None else P.add(start, means)
    if op in ("sub", "div"):
        updates = P.negative(updates) if op == "sub" else P.divide(1, updates)
    if start is not None or op not in ("max", "min"):
        return P.scatter(operation, identity if start is None else start, updates, [index])
    extremes = P.scatter(operation, identity, updates, [index])
    return P.select(P.equal(_counts(index, shape, INT64), 0), 0, extremes)


@ignore_float_errors
def scatter(
    op: str, src: ArrayLike, index: ArrayLike, *, size: int | None = None, out: Array | None = None
) -> Array:
    """Combine each row of `src` into the slot that `index` names, along axis 0.

    Args:
        op: "add", "sub", "mul", "div", "max", "min" or "mean".
        src: An array of shape (*index.shape, ...), or a scalar for all rows.
        index: The slot of each row, as integers.
        size: The number of slots. By default, the length of `out`, or up to the largest index.
        out: An array into whose contents the rows are combined; "mean" adds their mean to it.
            Without it, an empty slot holds 1 for "mul" and "div", and otherwise 0.

    Returns:
        An array of shape (size, ...), which is `out` if that is given.

    Example:
        >>> print(ops.scatter("add", np.array([1.0, 2.0, 4.0]), np.array([0, 2, 0]), size=4))
        [5. 0. 2. 0.]
    """
    if not isinstance(op, str) or op not in _COMBINED_BY:
        raise ArgumentError(
            f"scatter: expected one of {', '.join(_COMBINED_BY)} for op, got {op!r}."
        )
    index = as_integers("scatter", "index", index)
    updates = _updates(op, src, index, out)
    shape = (_output_length(index, size, out), *updates.shape[len(index.shape) :])
    start = None
    if out is not None:
        check_out("scatter", out, shape, updates.dtype)
        start = P.cast(unwrap(out), updates.dtype)
    index = P.checked_index(index, shape[0], "scatter")
    return as_result("scatter", _scattered(op, start, updates, index, shape), out)
