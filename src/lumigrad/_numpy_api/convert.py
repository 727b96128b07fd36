"""Converts between what users hold and the immutable values that primitives take."""

from __future__ import annotations

from functools import lru_cache
from typing import Literal

import numpy as np

from .. import _primitives as P
from .._core import (
    INT64,
    Shape,
    Tracer,
    Value,
    active_tape,
    compact,
    concrete,
    full,
    is_tracing,
)
from .._core.advice import into_plain_array
from .._core.errors import ArgumentTypeError, ShapeError, TraceError
from .._core.origins import Origin, origin_of, package_of
from .._core.typing import Operand
from .array import Traced, TracedArray, TracedScalar
from .errors import RangeError
from .foreign import container_error, is_altered_subclass
from .promotion import promoted_to
from .storage import View

Casting = Literal["no", "equiv", "safe", "same_kind", "unsafe"]

PYTHON_NUMBERS = (bool, int, float, complex)
_IMMUTABLE = (*PYTHON_NUMBERS, np.generic)


def is_numeric(item: object) -> bool:
    """Whether a tree's leaf is an array or a number, traced or not."""
    if isinstance(item, np.ndarray | np.generic):
        return item.dtype.kind in "biufc" or holds_traced(item) or _lost_its_traced(item)
    return isinstance(item, Traced | int | float | complex)


def _lost_its_traced(item: np.ndarray | np.generic) -> bool:
    """Whether this is an array of objects that are all plain numbers, during tracing. It may be
    np.array([a, b]) of traced numbers, after np.clip or the like has replaced each by a
    constant."""
    numbers = (*PYTHON_NUMBERS, np.number)
    return item.dtype == object and is_tracing() and all(isinstance(x, numbers) for x in item.flat)


def is_weak(item: object) -> bool:
    """Whether `item` is a Python number or stands for one, and so takes the other operand's
    dtype."""
    return type(item) in PYTHON_NUMBERS or (isinstance(item, Traced) and item.weak)


def holds_traced(item: object) -> bool:
    if isinstance(item, np.ndarray):
        return item.dtype == object and any(map(holds_traced, item.flat))
    if isinstance(item, list | tuple):
        return any(map(holds_traced, item))
    return isinstance(item, Traced)


@lru_cache(maxsize=256)
def _is_users_container(kind: type) -> bool:
    is_users = origin_of(package_of(kind.__module__)) is Origin.USER
    return is_users and hasattr(kind, "__array__") and not issubclass(kind, np.ndarray)


def held_array(item: Operand) -> Operand:
    """What the `__array__` of a user's class gives, which NumPy would refuse if it is traced. Any
    other item is given back as it is."""
    kind: type = type(item)
    return item.__array__() if _is_users_container(kind) else item


def unwrap(item: object, what: str = "an operand") -> Value:
    """The present value of anything array-like. A Python number comes in 64 bits."""
    if isinstance(item, Traced):
        return item.value
    if hasattr(item, "__lumigrad_array__"):
        return unwrap(item.__lumigrad_array__(), what)
    kind: type = type(item)
    if is_altered_subclass(kind):
        raise container_error(item, what)
    if holds_traced(item):
        return _stacked(item, what)
    if (held := held_array(item)) is not item:
        return unwrap(held, what)
    array = np.asarray(item)
    if array.dtype == object and isinstance(item, np.ndarray):
        array = np.array(array.tolist())
    if array.dtype.kind not in "biufc":
        raise ArgumentTypeError(
            f"{what}: expected an array or a number, got {type(item).__name__} ({array.dtype})."
        )
    if not array.dtype.isnative:
        return array.astype(array.dtype.newbyteorder("="))
    return snapshot(array) if is_tracing() and not isinstance(item, _IMMUTABLE) else array


def snapshot(array: np.ndarray) -> Value:
    """A copy of a plain array, since its owner may write to it while a graph still needs it."""
    # A recording may prefer to read the array afresh on each replay.
    if (tape := active_tape()) is not None and (value := tape.capture(array)) is not None:
        return value
    data = compact(array)
    return array.copy("K") if data is array else np.broadcast_to(data.copy(), array.shape)


def _stacked(item: Operand, what: str) -> Value:
    if isinstance(item, np.ndarray) and item.ndim == 0:
        return unwrap(item.item(), what)
    parts = list(item)
    values = [unwrap(part, what) for part in parts]
    if len({value.shape for value in values}) > 1:
        shapes = ", ".join(str(value.shape) for value in values)
        raise ShapeError(f"{what}: the items of a sequence need one shape, got {shapes}.")
    dtype = np.result_type(*[value.dtype for value in values])
    return P.stack([promoted_to(value, dtype) for value in values])


def wrap(value: Value, weak: bool = False) -> Operand:
    """A result for the user: a scalar if it has no axes, and traced while anything is tracing."""
    if value.shape:
        return wrap_array(value)
    if isinstance(value, Tracer) or is_tracing():
        return TracedScalar(value, weak)
    return value.item() if weak else value[()]


def wrap_array(value: Value) -> Operand:
    """A new, writable array, even if it has no axes."""
    if isinstance(value, Tracer) or is_tracing():
        return TracedArray(View.of(value), value.dtype)
    return np.array(value, order="C")


def wrap_like(value: Value, original: Operand) -> Operand:
    """`value` as the same kind of thing as `original`: an array, a scalar or a Python number."""
    if isinstance(original, np.ndarray | TracedArray):
        return wrap_array(value)
    return wrap(value, is_weak(original) and value.dtype in PYTHON_NUMBERS)


def as_array(item: object) -> Operand:
    """np.asarray that keeps what is traced, and gives a traced array while anything is tracing."""
    if hasattr(item, "__lumigrad_array__"):
        item = item.__lumigrad_array__()
    return item if isinstance(item, TracedArray) else wrap_array(unwrap(item))


def view_of(item: object) -> View:
    """The view of a traced array, or of a new buffer that holds anything else."""
    return item.cell_view if isinstance(item, TracedArray) else View.of(unwrap(item))


def wrap_view(view: View, original: Operand = None) -> Operand:
    """The array that shows `view`; a scalar if it has no axes and `original` was one."""
    if not view.shape and isinstance(original, TracedScalar):
        return wrap(view.read())
    return TracedArray(view, view.dtype)


def dummy_like(item: object) -> Operand:
    """A value with the shape and dtype of `item`, which NumPy promotes and checks in the same
    way."""
    if isinstance(item, Traced):
        return item.dtype.type(0).item() if item.weak else full(item.shape, 0, item.dtype)
    if type(item) in PYTHON_NUMBERS:
        return item
    value = item if type(item) is np.ndarray and item.dtype != object else unwrap(item)
    return full(value.shape, 0, value.dtype)


def real_value(item: Operand, what: str) -> Operand:
    """An argument that decides a shape, as plain data. Under `jit` it is guarded."""
    if type(item) in (list, tuple):
        return type(item)(real_value(part, what) for part in item)
    return concrete(unwrap(item), what).tolist() if holds_traced(item) else item


def concrete_if_possible(value: Value, use: str) -> np.ndarray | None:
    """None where there is no one real value: in a control-flow body, or under `vmap`."""
    try:
        return concrete(value, use)
    except TraceError:
        return None


def converted(item: object, dtype: np.dtype, what: str = "an operand") -> Value:
    """`item`'s value in `dtype`. A Python integer has to fit."""
    if type(item) is complex and dtype.kind in "iuf":
        raise ArgumentTypeError(f"{what}: the Python complex {item} does not fit {dtype}.")
    if type(item) in PYTHON_NUMBERS:
        try:
            return np.array(item, dtype)
        except OverflowError as error:
            raise RangeError(f"{what}: {error}. Use a wider dtype.") from None
    value = unwrap(item, what)
    if value.dtype == dtype:
        return value
    if dtype.kind in "iu" and value.dtype == INT64 and is_weak(item):
        limits = np.iinfo(dtype)
        highest = min(limits.max, np.iinfo(INT64).max)
        fits = P.bitwise_and(P.less_equal(limits.min, value), P.less_equal(value, highest))
        message = f"{what}: Python integer {{}} out of bounds for {dtype}. Use a wider dtype."
        P.check(fits, P.Failure(RangeError, message), value)
    return promoted_to(value, dtype)


def common_dtype(*items: Operand) -> np.dtype:
    return np.result_type(*map(dummy_like, items))


def promote(*items: Operand) -> list[Value]:
    """The items' values in the dtype that NumPy would give their sum."""
    dtype = common_dtype(*items)
    return [converted(item, dtype) for item in items]


def common_shape(shapes: list[Shape], what: str) -> Shape:
    distinct = set(shapes) - {()}
    if len(distinct) < 2:
        return distinct.pop() if distinct else ()
    try:
        return np.broadcast_shapes(*distinct)
    except ValueError:
        listed = " ".join(map(str, shapes))
        raise ShapeError(
            f"{what}: operands could not be broadcast together with shapes {listed}."
        ) from None


def broadcast_together(values: list[Value], what: str) -> list[Value]:
    shape = common_shape([value.shape for value in values], what)
    return [P.broadcast_to(value, shape) for value in values]


def fitted(value: Value, shape: Shape, what: str) -> Value:
    """`value` broadcast as the right-hand side of an assignment is."""
    if value.shape == shape:
        return value
    extra = len(value.shape) - len(shape)
    own = value.shape[extra:] if extra > 0 and set(value.shape[:extra]) == {1} else value.shape
    if len(own) > len(shape) or any(
        size not in (1, wanted) for size, wanted in zip(own[::-1], shape[::-1], strict=False)
    ):
        raise ShapeError(f"{what}: could not broadcast shape {value.shape} into {shape}.")
    return P.broadcast_to(P.reshape(value, own), shape)


def assign(target: Operand, source: Operand, what: str = "assignment") -> None:
    """target[...] = source, for a plain or a traced target."""
    if hasattr(target, "__lumigrad_array__"):
        target = target.__lumigrad_array__()
    if not isinstance(target, TracedArray | np.ndarray):
        raise ArgumentTypeError(
            f"{what}: expected an array to write to, got {type(target).__name__}."
        )
    if target.dtype == object:
        value = fitted(unwrap(source, what), target.shape, what)
        for index in np.ndindex(target.shape):
            target[index] = wrap(
                P.reshape(P.take_region(value, [range(i, i + 1) for i in index]), ())
            )
        return
    value = fitted(converted(source, target.dtype, what), target.shape, what)
    if isinstance(target, TracedArray):
        target.cell_view.write(value)
    else:
        target[...] = concrete(value, into_plain_array(what))


def store_result(out: Operand, result: Operand, what: str) -> Operand:
    """A function's `out=`, which has to have the result's shape."""
    if getattr(out, "shape", result.shape) != result.shape:
        raise ShapeError(f"{what}: expected out= of shape {result.shape}, got {out.shape}.")
    assign(out, result, what)
    return out
