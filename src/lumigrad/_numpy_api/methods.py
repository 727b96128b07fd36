"""The methods and attributes of ndarray, on traced objects. The classes at the end list them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from .. import _primitives as P
from .._core import concrete
from .._core.advice import to_python
from .._core.tracebacks import with_short_traceback
from .._core.typing import DTypeLike, Function, Operand
from . import indexing, resident
from .array import Traced, TracedArray, TracedScalar, adds_members
from .complex_views import interleaved_view
from .convert import assign, wrap, wrap_like
from .creation import astype
from .dispatch import array_function, call, on_real_values
from .errors import NoRule
from .ordering import ordered
from .storage import order_uses
from .ufunc_protocol import array_ufunc
from .ufunc_rules import NUMPY_RULES
from .ufuncs import apply


def _method(name: str, function: Function) -> Function:
    """`function` with a short traceback, and the name that Python's errors give ndarray's own."""
    function.__qualname__ = f"ndarray.{name}"
    return with_short_traceback(function)


def _like_function(function: Function) -> Function:
    """The method that does what one of NumPy's functions does."""
    return _method(function.__name__, lambda *args, **kwargs: call(function, args, kwargs))


def _on_real_value(name: str) -> Function:
    def method(self: Traced, *args: Operand, **kwargs: Operand) -> Operand:
        return getattr(concrete(self.value, to_python(name)), name)(*args, **kwargs)

    return _method(name, method)


def _reshape(self: Traced, *shape: Operand, **options: Operand) -> Operand:
    return call(np.reshape, (self, shape[0] if len(shape) == 1 else shape), options)


def _transpose(self: Traced, *axes: Operand) -> Operand:
    return call(np.transpose, (self, axes[0] if len(axes) == 1 else axes or None), {})


def _clip(self: Traced, min: Operand = None, max: Operand = None, out: Operand = None) -> Operand:
    return call(np.clip, (self, min, max), {"out": out})


def _astype(self: Traced, dtype: DTypeLike, *args: Operand, **options: Operand) -> Operand:
    try:
        return astype(self, dtype, *args, **options)
    except NoRule as reason:
        return on_real_values(
            lambda x: np.asarray(x, dtype)[()], [self], {}, f" {reason}", "astype"
        )


def _copy(self: Traced, *_: object, **options: Operand) -> Operand:
    return wrap_like(self.value, self)


def _kept_copy(self: Traced, *_: object) -> Operand:
    return ordered(_copy(self), "K", self)


def _conjugate(self: Traced, out: Operand = None, /) -> object:
    if out is not None:
        return np.conjugate(self, out)
    return ordered(wrap_like(P.conjugate(self.value), self), "K", self)


def _part(function: Function) -> property:
    return property(function, lambda self, source: assign(function(self), source))


def _in_place(function: Function) -> Callable[..., None]:
    return _method(
        function.__name__,
        lambda self, *args, **options: assign(self, function(self, *args, **options)),
    )


class _Flags(NamedTuple):
    c_contiguous: bool
    f_contiguous: bool
    writeable: bool

    def __getitem__(self, name: Operand) -> Operand:
        return getattr(self, name.lower())


class _FlatIterator:
    """`x.flat`"""

    def __init__(self, array: Operand) -> None:
        self._array = array

    def __len__(self) -> int:
        return self._array.size

    def __iter__(self) -> Iterator[Operand]:
        return (self._array[index] for index in np.ndindex(self._array.shape))

    def __getitem__(self, index: Operand) -> Operand:
        return self._array.reshape(-1)[index].copy()

    def __setitem__(self, index: Operand, source: Operand) -> None:
        flat = self._array.reshape(-1)
        if np.size(source) > 1:  # a short source is repeated
            source = np.resize(source, flat[index].shape)
        flat[index] = source
        if flat.cell_view.cell is not self._array.cell_view.cell:
            assign(self._array, flat.reshape(self._array.shape))

    def __lumigrad_array__(self) -> Operand:
        return self._array.flatten()


def _set_flat(self: TracedArray, source: Operand) -> None:
    _FlatIterator(self)[:] = source


def _new_view(self: TracedArray, dtype: DTypeLike | None = None) -> Operand:
    view = self.cell_view
    array = TracedArray(view, view.dtype)
    if dtype is None or dtype is np.ndarray or np.dtype(dtype) == array.dtype:
        return array
    if (interleaved := interleaved_view(view, np.dtype(dtype))) is not None:
        return TracedArray(interleaved, interleaved.dtype)
    reread = on_real_values(lambda x: x.view(dtype), [array], {}, f" as {np.dtype(dtype)}", "view")
    return np.broadcast_to(reread, reread.shape)  # a write would not reach `array`


def _strides(self: TracedArray) -> tuple[int, ...]:
    order_uses.count += 1
    return tuple(step * self.itemsize for step in self.cell_view.strides)


def _flags(self: TracedArray) -> _Flags:
    order_uses.count += 1
    return _Flags(self.cell_view.contiguous, self.T.cell_view.contiguous, self.cell_view.writeable)


def _ufunc_method(ufunc: np.ufunc) -> Function:
    return _method(ufunc.__name__, lambda *operands: apply(ufunc, *operands))


# On an array of objects, np.sin calls each element's `sin`, and so on for every ufunc.
for _name in NUMPY_RULES:
    setattr(Traced, _name, _ufunc_method(getattr(np, _name)))


@adds_members(Traced)
class _TracedMethods:
    # With these, pandas leaves `series * x` and `np.add(series, x)` to x.
    __pandas_priority__ = __array_priority__ = 10_000

    __array_function__ = with_short_traceback(array_function)
    __array_ufunc__ = with_short_traceback(array_ufunc)
    __array_namespace__ = _method("__array_namespace__", lambda self, api_version=None: np)
    __copy__ = __deepcopy__ = with_short_traceback(_kept_copy)
    __reduce_ex__ = with_short_traceback(resident.reduce_for_pickle)
    __dlpack__ = with_short_traceback(resident.to_dlpack)
    __dlpack_device__ = with_short_traceback(resident.dlpack_device)

    T = property(_transpose)
    device = property(resident.device_name)
    imag = _part(np.imag)
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.dtype.itemsize)
    real = _part(np.real)

    astype = _method("astype", _astype)
    clip = _method("clip", _clip)
    compress = _method(
        "compress",
        lambda self, condition, *args, **options: np.compress(condition, self, *args, **options),
    )
    conj = conjugate = _method("conjugate", _conjugate)
    copy = _method("copy", lambda self, order="C": ordered(_copy(self), order, self))
    flatten = _method("flatten", lambda self, order="C": self.ravel(order).copy())
    reshape = _method("reshape", _reshape)
    transpose = _method("transpose", _transpose)

    item = _on_real_value("item")
    tobytes = _on_real_value("tobytes")
    tolist = _on_real_value("tolist")

    all = _like_function(np.all)
    any = _like_function(np.any)
    argmax = _like_function(np.argmax)
    argmin = _like_function(np.argmin)
    argpartition = _like_function(np.argpartition)
    argsort = _like_function(np.argsort)
    choose = _like_function(np.choose)
    cumprod = _like_function(np.cumprod)
    cumsum = _like_function(np.cumsum)
    diagonal = _like_function(np.diagonal)
    dot = _like_function(np.dot)
    max = _like_function(np.max)
    mean = _like_function(np.mean)
    min = _like_function(np.min)
    nonzero = _like_function(np.nonzero)
    prod = _like_function(np.prod)
    put = _like_function(np.put)
    ravel = _like_function(np.ravel)
    repeat = _like_function(np.repeat)
    round = _like_function(np.round)
    searchsorted = _like_function(np.searchsorted)
    squeeze = _like_function(np.squeeze)
    std = _like_function(np.std)
    sum = _like_function(np.sum)
    swapaxes = _like_function(np.swapaxes)
    take = _like_function(np.take)
    trace = _like_function(np.trace)
    var = _like_function(np.var)


@adds_members(TracedArray)
class _ArrayMethods:
    __getitem__ = with_short_traceback(indexing.get_item)
    __setitem__ = with_short_traceback(indexing.set_item)
    __len__ = with_short_traceback(indexing.length)
    __iter__ = with_short_traceback(indexing.iterate)
    __contains__ = _method("__contains__", lambda self, item: bool(np.any(self == item)))

    flags = property(_flags)
    flat = property(_FlatIterator, _set_flat)
    mT = property(np.matrix_transpose)
    strides = property(_strides)

    fill = _method("fill", lambda self, value: assign(self, value, "x.fill"))
    partition = _in_place(np.partition)
    sort = _in_place(np.sort)
    view = _method("view", _new_view)


@adds_members(TracedScalar)
class _ScalarMethods:
    is_integer = _method("is_integer", lambda self: wrap((np.mod(self, 1) == 0).value, weak=True))
