"""Making arrays: after another one, with `like=`, or as a copy in some dtype."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import SupportsIndex

import numpy as np

from .. import _primitives as P
from .._core import full, is_supported
from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.typing import Array, ArrayLike, DTypeLike, Function, Operand
from .array import TracedArray, TracedOperand, TracedScalar
from .axes import Integers, as_shape
from .convert import (
    Casting,
    as_array,
    common_dtype,
    converted,
    dummy_like,
    fitted,
    real_value,
    unwrap,
    wrap,
    wrap_array,
)
from .dispatch import implements
from .errors import NoRule
from .ordering import ordered


def _checked_dtype(dtype: DTypeLike | None) -> np.dtype:
    dtype = np.dtype(dtype)
    if not is_supported(dtype) or not dtype.isnative:
        raise NoRule(f"in {dtype}")
    return dtype


@implements(np.full)
def _full(
    shape: Integers,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: object = None,
) -> Array:
    value = unwrap(fill_value) if dtype is None else converted(fill_value, _checked_dtype(dtype))
    return ordered(wrap_array(fitted(value, as_shape(shape), "np.full")), order)


@implements(np.full_like)
def _full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: Integers | None = None,
    *,
    device: object = None,
) -> Array:
    model = np.asarray(dummy_like(a))
    filled = _full(model.shape if shape is None else shape, fill_value, dtype or model.dtype)
    return ordered(filled, order, a)


def _filled(number: int) -> Function:
    def rule(
        shape: Operand, dtype: DTypeLike | None = None, order: str = "C", *, device: object = None
    ) -> Array:
        return ordered(wrap_array(full(as_shape(shape), number, _checked_dtype(dtype))), order)

    return rule


def _filled_like(number: int) -> Function:
    def rule(
        a: ArrayLike,
        dtype: DTypeLike | None = None,
        order: str = "K",
        subok: bool = True,
        shape: Integers | None = None,
        *,
        device: object = None,
    ) -> Array:
        model = np.asarray(dummy_like(a))
        filled = _filled(number)(model.shape if shape is None else shape, dtype or model.dtype)
        return ordered(filled, order, a)

    return rule


implements(np.zeros, np.empty)(_filled(0))
implements(np.ones)(_filled(1))
implements(np.zeros_like, np.empty_like)(_filled_like(0))
implements(np.ones_like)(_filled_like(1))


def _constant(function: Callable[..., np.ndarray]) -> None:
    def rule(*args: Operand, **kwargs: Operand) -> Array:
        what = f"an argument of np.{function.__name__}"
        options = {name: real_value(item, what) for name, item in kwargs.items()}
        return wrap_array(function(*real_value(args, what), **options))

    implements(function)(rule)


for _function in (np.arange, np.eye, np.identity, np.tri):
    _constant(_function)


@implements(np.array)
def _array(
    object: Operand,
    dtype: DTypeLike | None = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Operand:
    value = unwrap(object) if dtype is None else converted(object, _checked_dtype(dtype))
    shared = not copy and isinstance(object, TracedArray) and object.dtype == value.dtype
    if shared and order in ("C", "F"):
        shared = object.flags[f"{order}_contiguous"]
    array = object if shared else ordered(wrap_array(value), order, object)
    return array.reshape((1,) * (ndmin - array.ndim) + array.shape) if ndmin else array


@implements(np.asarray, np.asanyarray)
def _asarray(
    a: ArrayLike,
    dtype: DTypeLike | None = None,
    order: str | None = None,
    *,
    copy: bool | None = None,
) -> Array:
    return _array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray)
def _ascontiguousarray(a: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    return _array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.copy)
def _copy(a: ArrayLike, order: str = "K", subok: bool = False) -> Array:
    return ordered(wrap_array(unwrap(a)), order, a)


@implements(np.astype)
def astype(
    x: Operand,
    dtype: DTypeLike,
    order: str = "K",
    casting: Casting = "unsafe",
    subok: bool = True,
    copy: bool = True,
    device: object = None,
) -> Array:
    if not np.can_cast(x.dtype, dtype, casting):
        raise ArgumentTypeError(f"astype: cannot cast {x.dtype} to {np.dtype(dtype)} as {casting}.")
    if not copy and x.dtype == dtype:
        return x
    value = converted(TracedOperand(x.value), _checked_dtype(dtype))
    return wrap(value) if isinstance(x, TracedScalar) else ordered(wrap_array(value), order, x)


@implements(np.linspace)
def _linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: SupportsIndex = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: object = None,
) -> Operand:
    count = operator.index(num)
    if count < 0:
        raise ArgumentError(
            f"np.linspace: the number of samples must not be negative, got {count}."
        )
    working = common_dtype(start, stop, 1.0)
    start, stop = (as_array(wrap(converted(end, working))) for end in (start, stop))
    span, intervals = stop - start, count - 1 if endpoint else count
    step = span / intervals if intervals > 0 else np.nan
    steps = np.arange(count, dtype=working).reshape(count, *[1] * span.ndim)
    samples = steps * (step if intervals > 0 else span) + start
    if endpoint and count > 1:
        samples[-1] = stop
    samples = np.moveaxis(samples, 0, axis)
    if dtype is not None:
        samples = (np.floor(samples) if np.dtype(dtype).kind in "iu" else samples).astype(dtype)
    return (samples, step) if retstep else samples


@implements(np.logspace)
def _logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: SupportsIndex = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Array:
    if np.ndim(base):
        start, stop, base = np.broadcast_arrays(as_array(start), stop, base)
    samples = np.moveaxis(np.power(base, _linspace(start, stop, num, endpoint)), 0, axis)
    return samples.astype(dtype or samples.dtype)


@implements(np.geomspace)
def _geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: SupportsIndex = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Array:
    start, stop = as_array(start), as_array(stop)
    working = np.result_type(start, stop, np.dtype(dtype))
    start, stop = start.astype(working), stop.astype(working)
    failure = P.Failure(ArgumentError, "np.geomspace: a geometric sequence cannot include zero.")
    P.check(unwrap(np.all((start != 0) & (stop != 0))), failure)
    sign = np.sign(start)
    samples = sign * _logspace(np.log10(start / sign), np.log10(stop / sign), num, endpoint)
    samples[:1] = start
    if endpoint and len(samples) > 1:
        samples[-1] = np.where(np.isnan(start), start, stop)
    return np.moveaxis(samples, 0, axis).astype(dtype or working)
