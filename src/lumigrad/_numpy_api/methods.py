"""The methods and attributes of ndarray, on traced objects."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from .. import _primitives as P
from .._core import concrete
from .._core.advice import to_python
from .._core.tracebacks import with_short_traceback
from . import indexing, resident
from .array import Traced, TracedArray, TracedScalar
from .complex_views import interleaved_view
from .convert import assign, wrap, wrap_like
from .creation import astype
from .dispatch import array_function, call, on_real_values
from .errors import NoRule
from .ordering import ordered
from .storage import View, order_uses
from .ufunc_protocol import array_ufunc
from .ufunc_rules import NUMPY_RULES
from .ufuncs import apply

_LIKE_FUNCTIONS = (
    "all any argmax argmin argpartition argsort choose cumprod cumsum diagonal dot max mean min "
    "nonzero prod put ravel repeat round searchsorted squeeze std sum swapaxes take trace var"
)


def _like_function(name: str) -> Callable[..., Any]:
    function = getattr(np, name)
    return lambda *args, **kwargs: call(function, args, kwargs)


def _on_real_value(name: str) -> Callable[..., Any]:
    def method(self: Traced, *args: Any, **kwargs: Any) -> Any:
        return getattr(concrete(self.value, to_python(name)), name)(*args, **kwargs)

    return method


def _reshape(self: Traced, *shape: Any, **options: Any) -> Any:
    return call(np.reshape, (self, shape[0] if len(shape) == 1 else shape), options)


def _transpose(self: Traced, *axes: Any) -> Any:
    return call(np.transpose, (self, axes[0] if len(axes) == 1 else axes or None), {})


def _clip(self: Traced, min: Any = None, max: Any = None, out: Any = None) -> Any:
    return call(np.clip, (self, min, max), {"out": out})


def _astype(self: Traced, dtype: Any, *args: Any, **options: Any) -> Any:
    try:
        return astype(self, dtype, *args, **options)
    except NoRule as reason:
        return on_real_values(
            lambda x: np.asarray(x, dtype)[()], [self], {}, f" {reason}", "astype"
        )


def _copy(self: Traced, *_: Any, **options: Any) -> Any:
    return wrap_like(self.value, self)


def _kept_copy(self: Traced, *_: Any) -> Any:
    return ordered(_copy(self), "K", self)


def _conjugate(self: Traced) -> object:
    return ordered(wrap_like(P.conjugate(self.value), self), "K", self)


def _part(function: Callable[..., Any]) -> property:
    return property(function, lambda self, source: assign(function(self), source))


def _in_place(function: Callable[..., Any]) -> Callable[..., None]:
    return lambda self, *args, **options: assign(self, function(self, *args, **options))


class _Flags(NamedTuple):
    c_contiguous: bool
    f_contiguous: bool
    writeable: bool

    def __getitem__(self, name: Any) -> Any:
        return getattr(self, name.lower())


class _Flat:
    """`x.flat`"""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __len__(self) -> int:
        return self._array.size

    def __iter__(self) -> Iterator[Any]:
        return (self._array[index] for index in np.ndindex(self._array.shape))

    def __getitem__(self, index: Any) -> Any:
        return self._array.reshape(-1)[index].copy()

    def __setitem__(self, index: Any, source: Any) -> None:
        flat = self._array.reshape(-1)
        if np.size(source) > 1:  # a short source is repeated
            source = np.resize(source, flat[index].shape)
        flat[index] = source
        if flat.view.cell is not self._array.view.cell:
            assign(self._array, flat.reshape(self._array.shape))

    def __lumigrad_array__(self) -> Any:
        return self._array.flatten()


def _set_flat(self: TracedArray, source: Any) -> None:
    _Flat(self)[:] = source


def _new_view(view: View, dtype: Any = None) -> Any:
    """`x.view(...)`. The attribute `view` is also the array's way into its cell."""
    array = TracedArray(view, view.dtype)
    if dtype is None or dtype is np.ndarray or np.dtype(dtype) == array.dtype:
        return array
    if (interleaved := interleaved_view(view, np.dtype(dtype))) is not None:
        return TracedArray(interleaved, interleaved.dtype)
    reread = on_real_values(lambda x: x.view(dtype), [array], {}, f" as {np.dtype(dtype)}", "view")
    return np.broadcast_to(reread, reread.shape)  # a write would not reach `array`


def _strides(self: TracedArray) -> tuple[int, ...]:
    order_uses.count += 1
    return tuple(step * self.itemsize for step in self.view.strides)


def _flags(self: TracedArray) -> _Flags:
    order_uses.count += 1
    return _Flags(self.view.contiguous, self.T.view.contiguous, self.view.writeable)


def _ufunc_method(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda *operands: apply(ufunc, *operands)


def attach() -> None:
    # With these, pandas leaves `series * x` and `np.add(series, x)` to x.
    Traced.__pandas_priority__ = Traced.__array_priority__ = 10_000  # type: ignore[attr-defined]
    common: dict[str, Any] = {
        **{name: _like_function(name) for name in _LIKE_FUNCTIONS.split()},
        **{name: _on_real_value(name) for name in ("item", "tolist", "tobytes")},
        "__array_function__": array_function,
        "__array_ufunc__": array_ufunc,
        "__copy__": _kept_copy,
        "__deepcopy__": _kept_copy,
        "__reduce_ex__": resident.reduce_for_pickle,
        "__dlpack__": resident.to_dlpack,
        "__dlpack_device__": resident.dlpack_device,
        "device": property(resident.device_name),
        "__array_namespace__": lambda self, api_version=None: np,
        "astype": _astype,
        "clip": _clip,
        "compress": lambda self, condition, *args, **options: np.compress(
            condition, self, *args, **options
        ),
        "conj": _conjugate,
        "conjugate": _conjugate,
        "copy": lambda self, order="C": ordered(_copy(self), order, self),
        "flatten": lambda self, order="C": self.ravel(order).copy(),
        "reshape": _reshape,
        "transpose": _transpose,
        "T": property(_transpose),
        "real": _part(np.real),
        "imag": _part(np.imag),
        "itemsize": property(lambda self: self.dtype.itemsize),
        "nbytes": property(lambda self: self.size * self.dtype.itemsize),
    }
    arrays = {
        "__getitem__": indexing.get_item,
        "__setitem__": indexing.set_item,
        "__len__": indexing.length,
        "__iter__": indexing.iterate,
        "__contains__": lambda self, item: bool(np.any(self == item)),
        "fill": lambda self, value: assign(self, value, "x.fill"),
        "partition": _in_place(np.partition),
        "sort": _in_place(np.sort),
        "flat": property(_Flat, _set_flat),
        "flags": property(_flags),
        "mT": property(np.matrix_transpose),
        "strides": property(_strides),
    }
    # On an array of objects, np.sin calls each element's `sin`.
    common = {name: _ufunc_method(getattr(np, name)) for name in NUMPY_RULES} | common
    scalars = {"is_integer": lambda self: wrap((np.mod(self, 1) == 0).value, weak=True)}
    for kind, members in ((TracedScalar, scalars), (Traced, common), (TracedArray, arrays)):
        for name, member in members.items():
            if isinstance(member, FunctionType):
                if not name.startswith("_"):
                    member.__qualname__ = f"ndarray.{name}"  # as errors about arguments name it
                member = with_short_traceback(member)
            setattr(kind, name, member)
    _new_view.__qualname__ = "ndarray.view"
    View.__call__ = _new_view  # type: ignore[method-assign]
