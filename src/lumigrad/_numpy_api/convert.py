"""Between what users hold and the immutable values that primitives take."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _primitives as P
from .._core import Tracer, Value, compact, concrete, is_tracing
from .._core.errors import ArgumentTypeError, ShapeError
from .array import Traced, TracedArray, TracedScalar
from .storage import View

PYTHON_NUMBERS = (bool, int, float)


def is_numeric(item: Any) -> bool:
    """Whether a tree's leaf is an array or a number, traced or not."""
    if isinstance(item, np.ndarray | np.generic):
        return item.dtype.kind in "biufc" or _holds_traced(item)
    return isinstance(item, Traced | int | float | complex)


def is_weak(item: Any) -> bool:
    return type(item) in PYTHON_NUMBERS or (isinstance(item, Traced) and item.weak)


def _holds_traced(item: Any) -> bool:
    if isinstance(item, np.ndarray):
        return item.dtype == object and any(map(_holds_traced, item.flat))
    if isinstance(item, list | tuple):
        return any(map(_holds_traced, item))
    return isinstance(item, Traced)


def unwrap(item: Any, what: str = "an operand") -> Value:
    """The present value of anything array-like. A Python number comes in 64 bits."""
    if isinstance(item, Traced):
        return item.value
    if hasattr(item, "__lumigrad_array__"):
        return unwrap(item.__lumigrad_array__(), what)
    if _holds_traced(item):
        return _stacked(item, what)
    array = np.asarray(item)
    if array.dtype.kind not in "biufc":
        raise ArgumentTypeError(
            f"{what}: expected an array or a number, got {type(item).__name__} ({array.dtype})."
        )
    if not array.dtype.isnative:
        return array.astype(array.dtype.newbyteorder("="))
    return snapshot(array) if is_tracing() and not isinstance(item, _IMMUTABLE) else array


_IMMUTABLE = (*PYTHON_NUMBERS, np.generic)


def snapshot(array: np.ndarray) -> Value:
    """A plain array as it is now. Its owner may write to it while a tape still needs it."""
    data = compact(array)
    return array.copy("K") if data is array else np.broadcast_to(data.copy(), array.shape)


def _stacked(item: Any, what: str) -> Value:
    if isinstance(item, np.ndarray) and item.ndim == 0:
        return unwrap(item.item(), what)
    parts = list(item)
    values = [unwrap(part, what) for part in parts]
    if len({value.shape for value in values}) > 1:
        shapes = ", ".join(str(value.shape) for value in values)
        raise ShapeError(f"{what}: the items of a sequence need one shape, got {shapes}.")
    dtype = np.result_type(*[value.dtype for value in values])
    return P.stack([P.cast(value, dtype) for value in values])


def wrap(value: Value, weak: bool = False) -> Any:
    """A result for the user: a scalar if it has no axes, and traced while anything is tracing."""
    if value.shape:
        return wrap_array(value)
    if isinstance(value, Tracer) or is_tracing():
        return TracedScalar(value, weak)
    return value.item() if weak else value[()]


def wrap_array(value: Value) -> Any:
    """A new, writable array, even if it has no axes."""
    if isinstance(value, Tracer) or is_tracing():
        return TracedArray(View.of(value), value.dtype)
    return np.array(value, order="C")


def wrap_like(value: Value, original: Any) -> Any:
    """`value` as the same kind of thing as `original`: an array, a scalar or a Python number."""
    if isinstance(original, np.ndarray | TracedArray):
        return wrap_array(value)
    return wrap(value, is_weak(original) and value.dtype.name in ("bool", "int64", "float64"))


def promote(*items: Any) -> list[Value]:
    """The items' values in the dtype that NumPy would give their sum."""
    values = [unwrap(item) for item in items]
    dtype = np.result_type(
        *[
            value.dtype.type(0).item() if is_weak(item) else value.dtype
            for item, value in zip(items, values, strict=True)
        ]
    )
    return [P.cast(value, dtype) for value in values]


def broadcast_together(values: list[Value], what: str) -> list[Value]:
    shapes = {value.shape for value in values}
    if len(shapes) == 1:
        return values
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " ".join(str(value.shape) for value in values)
        raise ShapeError(
            f"{what}: operands could not be broadcast together with shapes {listed}."
        ) from None
    return [P.broadcast_to(value, shape) for value in values]


def assign(target: Any, source: Any, what: str = "assignment") -> None:
    """target[...] = source, for a plain or a traced target."""
    value = unwrap(source, what)
    extra = len(value.shape) - len(target.shape)
    shape = value.shape[extra:] if extra > 0 and set(value.shape[:extra]) == {1} else value.shape
    if len(shape) > len(target.shape) or any(
        size not in (1, wanted)
        for size, wanted in zip(shape[::-1], target.shape[::-1], strict=False)
    ):
        raise ShapeError(f"{what}: could not broadcast shape {value.shape} into {target.shape}.")
    value = P.cast(P.reshape(value, shape), target.dtype)
    if isinstance(target, TracedArray):
        target.view.write(P.broadcast_to(value, target.shape))
    else:
        target[...] = concrete(value, f"{what} into a plain array")
