"""From a caller's arguments to checked, unwrapped values.

For error messages, `what` names the public function and `name` its argument.
"""

import operator
from collections.abc import Sequence

import numpy as np

from .. import _primitives as P
from .._core import FLOAT64, Shape, Value
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._core.typing import Operand
from .._numpy_api import is_weak, unwrap
from .._numpy_api.foreign import as_data
from .._numpy_api.promotion import promoted_to
from ._arithmetic import broadcasts_to


def as_real(what: str, item: object) -> Value:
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


def as_floating(what: str, *required: Operand, optional: Sequence[object] = ()) -> list[Value]:
    """The items in their common dtype, or in float64 if that is an integer. An optional item that
    is None stays None. As in NumPy, Python numbers do not widen the result."""
    items = [*required, *optional]
    values = [as_real(what, item) for item in required]
    values += [None if item is None else as_real(what, item) for item in optional]
    strong = [
        value.dtype
        for item, value in zip(items, values, strict=True)
        if value is not None and not is_weak(item)
    ]
    dtype = np.result_type(*strong, 0.0) if strong else FLOAT64
    return [None if value is None else promoted_to(value, dtype) for value in values]


def as_integers(what: str, name: str, item: object) -> Value:
    value = unwrap(item, what)
    if value.dtype.kind not in "iu" and 0 not in value.shape:
        raise ArgumentTypeError(
            f"{what}: expected integers for {name}, got {value.dtype}. Use .astype(int) if they "
            "are whole numbers, or np.flatnonzero for a mask."
        )
    return value


def as_scalar(what: str, name: str, item: object) -> Value:
    """A numeric option, which may be traced, in float64."""
    value = as_real(f"{what}: {name}", item)
    if value.shape:
        raise ShapeError(f"{what}: expected one number for {name}, got shape {value.shape}.")
    return P.cast(value, FLOAT64)


def require(what: str, name: str, value: Value, holds: Value, expected: str) -> None:
    """Raise unless `holds`. If that is traced, the check runs in each call of the compiled code."""
    P.check(holds, P.Failure(ArgumentError, f"{what}: {name} must be {expected}, got {{}}."), value)


def as_fraction(what: str, name: str, item: object) -> Value:
    """A numeric option from 0 to 1."""
    value = as_scalar(what, name, item)
    inside = P.bitwise_and(P.less_equal(0, value), P.less_equal(value, 1))
    require(what, name, value, inside, "in [0, 1]")
    return value


def as_positive(what: str, name: str, item: object) -> Value:
    value = as_scalar(what, name, item)
    require(what, name, value, P.less(0, value), "positive")
    return value


def as_non_negative(what: str, name: str, item: object) -> Value:
    value = as_scalar(what, name, item)
    require(what, name, value, P.less_equal(0, value), "zero or more")
    return value


def as_nonzero(what: str, name: str, item: object) -> Value:
    value = as_scalar(what, name, item)
    require(what, name, value, P.not_equal(value, 0), "other than zero")
    return value


def broadcast_option(what: str, name: str, item: object, like: Value) -> Value:
    """An array option in the dtype of `like`, broadcast to its shape as NumPy would."""
    value = as_real(f"{what}: {name}", item)
    if not broadcasts_to(value.shape, like.shape):
        raise ShapeError(
            f"{what}: {name} of shape {value.shape} does not broadcast to {like.shape}."
        )
    return P.broadcast_like(value, like)


def as_int(what: str, name: str, item: Operand, least: int | None = 1) -> int:
    try:
        number = operator.index(item)
    except TypeError:
        raise ArgumentTypeError(f"{what}: expected an integer for {name}, got {item!r}.") from None
    if least is not None and number < least:
        raise ArgumentError(f"{what}: {name} must be at least {least}, got {number}.")
    return number


def is_sequence(item: Operand) -> bool:
    return isinstance(item, tuple | list | range) or getattr(item, "ndim", 0) > 0


def as_tuple(item: Operand) -> tuple[Operand, ...]:
    return tuple(item) if is_sequence(item) else (item,)


def normalize_axis(what: str, axis: int, shape: Shape) -> int:
    number = as_int(what, "axis", axis, None)
    if not -len(shape) <= number < len(shape):
        raise ShapeError(f"{what}: axis {number} is out of range for shape {shape}.")
    return number % len(shape)


def normalize_axes(what: str, axes: Operand, shape: Shape) -> Shape:
    """Ascending axes from a number or several; None means all."""
    if axes is None:
        return tuple(range(len(shape)))
    numbers = sorted(normalize_axis(what, axis, shape) for axis in as_tuple(axes))
    if len(set(numbers)) < len(numbers):
        raise ArgumentError(f"{what}: {axes} names an axis twice.")
    return tuple(numbers)


def expect_shape(what: str, name: str, value: Value | None, shape: Shape) -> None:
    if value is not None and value.shape != shape:
        raise ShapeError(f"{what}: expected {name} of shape {shape}, got {value.shape}.")
