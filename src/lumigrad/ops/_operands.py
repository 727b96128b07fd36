"""From a caller's arguments to checked values, and small operations on those."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _primitives as P
from .._core import FLOAT64, Shape, Tracer, Value
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._numpy_api import is_weak, unwrap
from .._numpy_api.foreign import as_data
from .._numpy_api.promotion import promoted_to

# A decorator. Both sides of a `select` are computed, and the unused one may overflow.
quiet = np.errstate(all="ignore")


def real(what: str, item: Any) -> Value:
    if type(item) is tuple and len(item) == 2 and isinstance(item[1], dict):
        raise ArgumentTypeError(
            f"{what}: expected an array, got a layer's pair (y, state). "
            "Write y, state = model(x, params, state), and pass y."
        )
    value = unwrap(as_data(item), what)
    if value.dtype.kind == "c":
        raise ArgumentTypeError(
            f"{what}: expected real numbers, got {value.dtype}. Pass the real and imaginary "
            "parts separately."
        )
    return value


def floating(what: str, *required: Any, optional: Sequence[Any] = ()) -> list[Value]:
    """The items in their common dtype, or in float64 if that is an integer. An optional item that
    is None stays None."""
    items = [*required, *optional]
    values = [real(what, item) for item in required]
    values += [None if item is None else real(what, item) for item in optional]
    strong = [
        value.dtype
        for item, value in zip(items, values, strict=True)
        if value is not None and not is_weak(item)
    ]
    dtype = np.result_type(*strong, 0.0) if strong else FLOAT64
    return [None if value is None else promoted_to(value, dtype) for value in values]


def integers(what: str, name: str, item: Any) -> Value:
    value = unwrap(item, what)
    if value.dtype.kind not in "iu" and 0 not in value.shape:
        raise ArgumentTypeError(
            f"{what}: expected integers for {name}, got {value.dtype}. Use .astype(int) if they "
            "are whole numbers, or np.flatnonzero for a mask."
        )
    return value


def scalar(what: str, name: str, item: Any) -> Value:
    """A numeric option, which may be traced, in float64."""
    value = real(f"{what}: {name}", item)
    if value.shape:
        raise ShapeError(f"{what}: expected one number for {name}, got shape {value.shape}.")
    return P.cast(value, FLOAT64)


def require(what: str, name: str, value: Value, holds: Value, expected: str) -> None:
    """Raise unless `holds`, now or whenever compiled code gets there."""
    P.check(holds, P.Failure(ArgumentError, f"{what}: {name} must be {expected}, got {{}}."), value)


def rate(what: str, name: str, item: Any) -> Value:
    value = scalar(what, name, item)
    inside = P.bitwise_and(P.less_equal(0, value), P.less_equal(value, 1))
    require(what, name, value, inside, "in [0, 1]")
    return value


def positive(what: str, name: str, item: Any) -> Value:
    value = scalar(what, name, item)
    require(what, name, value, P.less(0, value), "positive")
    return value


def non_negative(what: str, name: str, item: Any) -> Value:
    value = scalar(what, name, item)
    require(what, name, value, P.less_equal(0, value), "zero or more")
    return value


def is_constant(value: Value, number: float) -> bool:
    """Whether a scalar is `number` on every run, so that work can be left out."""
    return not isinstance(value, Tracer) and bool(value == number)


def spread(value: Value, like: Value) -> Value:
    """`value` in the shape and dtype of `like`."""
    return P.broadcast_to(P.cast(value, like.dtype), like.shape)


def spread_along(value: Value, shape: Shape, axes: Sequence[int]) -> Value:
    """`value`, whose axes are the `axes` of `shape`, repeated along the others."""
    return P.broadcast(value, shape, P.without(range(len(shape)), axes))


def broadcast_option(what: str, name: str, item: Any, like: Value) -> Value:
    """An array option in the dtype of `like`, broadcast to its shape as NumPy would."""
    value = real(f"{what}: {name}", item)
    sizes = zip(value.shape[::-1], like.shape[::-1], strict=False)
    if len(value.shape) > len(like.shape) or any(own not in (1, wanted) for own, wanted in sizes):
        raise ShapeError(
            f"{what}: {name} of shape {value.shape} does not broadcast to {like.shape}."
        )
    return spread(value, like)


def scaled(x: Value, factor: Value) -> Value:
    return x if is_constant(factor, 1) else P.multiply(x, spread(factor, x))


def mean(x: Value, axes: Sequence[int]) -> Value:
    count = math.prod(x.shape[axis] for axis in axes)
    return P.divide(P.reduce_sum(x, axes), count) if axes else x


def with_kept_axes(reduced: Value, shape: Shape, axes: Sequence[int]) -> Value:
    return P.reshape(reduced, [1 if axis in axes else size for axis, size in enumerate(shape)])


def whole_number(what: str, name: str, item: Any, least: int | None = 1) -> int:
    try:
        number = operator.index(item)
    except TypeError:
        raise ArgumentTypeError(f"{what}: expected an integer for {name}, got {item!r}.") from None
    if least is not None and number < least:
        raise ArgumentError(f"{what}: {name} must be at least {least}, got {number}.")
    return number


def is_sequence(item: Any) -> bool:
    return isinstance(item, tuple | list | range) or getattr(item, "ndim", 0) > 0


def as_tuple(item: Any) -> tuple[Any, ...]:
    return tuple(item) if is_sequence(item) else (item,)


def one_axis(what: str, axis: Any, shape: Shape) -> int:
    number = whole_number(what, "axis", axis, None)
    if not -len(shape) <= number < len(shape):
        raise ShapeError(f"{what}: axis {number} is out of range for shape {shape}.")
    return number % len(shape)


def some_axes(what: str, axes: Any, shape: Shape) -> Shape:
    """Ascending axes from a number or several; None means all."""
    if axes is None:
        return tuple(range(len(shape)))
    numbers = sorted(one_axis(what, axis, shape) for axis in as_tuple(axes))
    if len(set(numbers)) < len(numbers):
        raise ArgumentError(f"{what}: {axes} names an axis twice.")
    return tuple(numbers)


def expect_shape(what: str, name: str, value: Value | None, shape: Shape) -> None:
    if value is not None and value.shape != shape:
        raise ShapeError(f"{what}: expected {name} of shape {shape}, got {value.shape}.")
