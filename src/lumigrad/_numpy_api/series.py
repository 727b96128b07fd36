"""Arithmetic between traced values and a pandas Series, as in `np.mean((X @ w - frame.y) ** 2)`.

NumPy's answer there is a Series, whose reductions skip NaN and whose `std` divides by n - 1. Only
elementwise work on one index, indexing and the common reductions are modelled. All else is
refused.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from .. import _primitives as P
from .._core import concrete
from .._core.diagnosis import Untraceable
from .._core.typing import Function, Operand
from .array import Traced, TracedArray
from .convert import as_array, assign, wrap
from .foreign import CONVERTING

# pandas has its own results for a division by zero in these.
_UNLIKE_NUMPY = (np.floor_divide, np.remainder, np.divmod)
_REDUCTIONS = ("sum", "prod", "mean", "min", "max", "std", "var")
# NumPy's functions that call a Series' method of the same name.
_METHODS = ("clip", "cumsum")
# What a Series lacks, or has with the meaning that it has for an array.
_AS_FOR_ARRAYS = {"shape", "dtype", "ndim", "size", "flags", "strides", "view"}
_AS_FOR_ARRAYS |= {"cell_view", "value", "weak"}  # our own attributes


def _refuse(use: str) -> NoReturn:
    raise Untraceable(
        f"{use} cannot be traced on a pandas.Series, which does not compute as a plain array does",
        "Convert it with x.to_numpy().",
    )


def is_series(item: object) -> bool:
    """Whoever holds a Series has imported pandas, so it is never imported here."""
    return type(item) in (TracedSeries, getattr(sys.modules.get("pandas"), "Series", None))


def _bare(item: Operand) -> Operand:
    """`item`, with its values in place of each Series."""
    if type(item) in (list, tuple):
        return type(item)(map(_bare, item))
    if type(item) is TracedSeries:
        return TracedArray(item.cell_view, item.dtype)
    if is_series(item) and not (isinstance(item.dtype, np.dtype) and item.dtype.kind in "biuf"):
        _refuse(f"the dtype {item.dtype}")
    return np.asarray(item) if is_series(item) else item


def _constant_where(missing: Operand, item: Operand, dtype: np.dtype) -> Operand:
    """`item`, with no derivative where the result is `missing`. Reductions skip those elements,
    but their zero cotangent times a slope of NaN would still spoil the gradient."""
    if not isinstance(item, Traced) or item.dtype.kind != "f":
        return item
    return np.where(missing, wrap(P.stop_gradient(item.value)), item).astype(dtype)


def apply_to_series(ufunc: np.ufunc, inputs: Sequence[Operand]) -> Operand:
    """`ufunc(*inputs)`, where some inputs are Series."""
    index, *others = [item.index for item in inputs if is_series(item)]
    if not all(map(index.equals, others)):
        _refuse("aligning two indexes")
    if ufunc in _UNLIKE_NUMPY or ufunc.nout > 1:
        _refuse(f"np.{ufunc.__name__}")
    result = ufunc(*map(_bare, inputs))
    if ufunc is np.matmul:
        return result
    if result.shape != (len(index),):
        _refuse(f"broadcasting to the shape {result.shape}")
    if result.dtype.kind == "f":
        missing = np.isnan(result)
        result = ufunc(*[_constant_where(missing, _bare(item), result.dtype) for item in inputs])
    return TracedSeries(as_array(result), index)


def update_with_series(ufunc: np.ufunc, target: TracedArray, other: object) -> TracedSeries:
    """`target += other` and the like, which writes to `target` and gives a Series that views it."""
    result = apply_to_series(ufunc, (target, other))
    if not np.can_cast(result.dtype, target.dtype, "same_kind") or result.shape != target.shape:
        _refuse("changing the dtype or shape in place")
    assign(target, result)
    return TracedSeries(target, result.index)


class _Selector:
    """`series[key]`, `series.loc[key]` or `series.iloc[key]`. pandas itself finds the positions."""

    def __init__(self, series: TracedSeries, accessor: str | None = None) -> None:
        self._values = _bare(series)
        positions = sys.modules["pandas"].Series(np.arange(series.size), series.index)
        self._positions = getattr(positions, accessor) if accessor else positions

    def __getitem__(self, key: object) -> Traced:
        if callable(key):
            _refuse("indexing by a function")
        if isinstance(key, Traced):
            known = concrete(key.value, "an index into a pandas.Series")[()]
            key = sys.modules["pandas"].Series(known, key.index) if is_series(key) else known
        chosen = self._positions[key]
        if not is_series(chosen):
            return self._values[int(chosen)]
        return TracedSeries(self._values[chosen.to_numpy()], chosen.index)

    def __setitem__(self, key: object, source: object) -> NoReturn:
        _refuse("assigning by index")


def _reduction(name: str) -> Callable[..., Traced]:
    def method(self: TracedSeries, axis: int | None = None, **options: object) -> Traced:
        ddof = {"ddof": options.pop("ddof", 1)} if name in ("std", "var") else {}
        if options:
            _refuse(f"{name} with {', '.join(options)}")
        return getattr(np, f"nan{name}")(_bare(self), axis, **ddof)

    return method


class TracedSeries(NDArrayOperatorsMixin, TracedArray):
    """Stands for a Series. Layers, losses and transformations take it for its values."""

    __slots__ = ("index",)
    __class__ = property(type)

    def __init__(self, values: TracedArray, index: object) -> None:
        super().__init__(values.cell_view, values.dtype)
        self.index = index

    def __getattribute__(self, name: str) -> Any:
        inherited = name not in vars(TracedSeries) and hasattr(TracedArray, name)
        if inherited and name not in _AS_FOR_ARRAYS and not name.startswith("_"):
            _refuse(f"x.{name}")
        return super().__getattribute__(name)

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and hasattr(sys.modules["pandas"].Series, name):
            _refuse(f"x.{name}")
        raise AttributeError(name)

    def __getitem__(self, key: object) -> Traced:
        return _Selector(self)[key]

    def __setitem__(self, _: object, source: object) -> NoReturn:
        _refuse("assigning by index")

    def __contains__(self, _: object) -> NoReturn:
        _refuse("`in`")

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Operand, **options: Operand
    ) -> Operand:
        in_place = [target is self for target in options.get("out", ())] == [True]
        if method != "__call__" or len(options) > in_place:
            _refuse(f"this form of np.{ufunc.__name__}")
        result = apply_to_series(ufunc, inputs)
        if not in_place:
            return result
        if result.dtype != self.dtype:
            _refuse("changing the dtype in place")
        assign(self, result)
        return self

    def __array_function__(
        self,
        function: Function,
        types: Collection[type],
        args: Sequence[Operand],
        kwargs: dict[str, Operand],
    ) -> Operand:
        name = function.__name__
        if name in _REDUCTIONS and 0 < len(args) <= 2 and args[0] is self:
            defaults = {"ddof": 0} if name in ("std", "var") else {}
            return getattr(self, name)(*args[1:], **defaults | kwargs)
        if name in _METHODS and args and args[0] is self and not kwargs:
            return getattr(self, name)(*args[1:])
        if name not in CONVERTING:
            _refuse(f"np.{name}")

        return function(*map(_bare, args), **{key: _bare(item) for key, item in kwargs.items()})

    def to_numpy(self) -> TracedArray:
        return _bare(self).copy()

    def abs(self) -> TracedSeries:
        return apply_to_series(np.absolute, [self])

    def copy(self) -> TracedSeries:
        return TracedSeries(self.to_numpy(), self.index)

    def astype(self, dtype: DTypeLike) -> TracedSeries:
        if np.dtype(dtype).kind != "f":  # pandas raises for a NaN that no integer can hold
            _refuse(f"x.astype({np.dtype(dtype)})")
        return TracedSeries(_bare(self).astype(dtype), self.index)

    def dot(self, other: object) -> Traced:
        return apply_to_series(np.matmul, [self, other])

    def cumsum(self, axis: int | None = None) -> TracedSeries:
        values = _bare(self)
        totals = np.nancumsum(values, axis)
        if self.dtype.kind == "f":
            totals = np.where(np.isnan(values), values, totals)
        return TracedSeries(as_array(totals), self.index)

    def clip(self, lower: float | None = None, upper: float | None = None) -> TracedSeries:
        bounds = [bound for bound in (lower, upper) if bound is not None]
        if self.dtype.kind != "f" or not all(type(bound) in (int, float) for bound in bounds):
            _refuse("this form of clip")
        if np.isnan(bounds).any() or bounds != sorted(bounds):  # pandas drops or swaps these
            _refuse("clip with such bounds")
        return TracedSeries(_bare(self).clip(lower, upper), self.index)

    values = property(to_numpy)
    loc = property(lambda self: _Selector(self, "loc"))
    iloc = property(lambda self: _Selector(self, "iloc"))
    sum, prod, mean, min, max, std, var = map(_reduction, _REDUCTIONS)
