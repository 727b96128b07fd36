"""Arithmetic between traced values and a pandas Series, as in `np.mean((X @ w - frame.y) ** 2)`.

NumPy's answer there is a Series, whose reductions skip NaN and whose `std` divides by n - 1. Only
elementwise work on one index and the common reductions are modelled. All else is refused.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .._core.diagnosis import Untraceable
from .array import Traced, TracedArray
from .convert import as_array, assign
from .foreign import CONVERTING

# pandas has its own results for a division by zero in these.
_UNLIKE_NUMPY = (np.floor_divide, np.remainder, np.divmod)
_REDUCTIONS = ("sum", "prod", "mean", "min", "max", "std", "var")
# What a Series lacks, or has with the meaning that it has for an array.
_AS_FOR_ARRAYS = {"view", "value", "weak", "shape", "dtype", "ndim", "size", "flags", "strides"}


def _refuse(use: str) -> NoReturn:
    raise Untraceable(
        f"{use} cannot be traced on a pandas.Series, which does not compute as a plain array does",
        "Convert it with x.to_numpy().",
    )


def is_series(item: object) -> bool:
    """Whoever holds a Series has imported pandas, so it is never imported here."""
    return type(item) in (TracedSeries, getattr(sys.modules.get("pandas"), "Series", None))


def _bare(item: Any) -> Any:
    """`item`, with its values in place of each Series."""
    if type(item) in (list, tuple):
        return type(item)(map(_bare, item))
    if type(item) is TracedSeries:
        return TracedArray(item.view, item.dtype)
    if is_series(item) and not (isinstance(item.dtype, np.dtype) and item.dtype.kind in "biuf"):
        _refuse(f"the dtype {item.dtype}")
    return np.asarray(item) if is_series(item) else item


def apply_to_series(ufunc: np.ufunc, inputs: Sequence[Any]) -> Any:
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
    return TracedSeries(as_array(result), index)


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

    def __init__(self, values: TracedArray, index: Any) -> None:
        super().__init__(values.view, values.dtype)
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

    def __getitem__(self, _: object) -> NoReturn:
        _refuse("indexing")

    def __setitem__(self, _: object, source: object) -> NoReturn:
        _refuse("indexing")

    def __contains__(self, _: object) -> NoReturn:
        _refuse("`in`")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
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
        self, function: Callable[..., Any], types: Collection[type], args: Any, kwargs: Any
    ) -> Any:
        name = function.__name__
        if name in _REDUCTIONS and 0 < len(args) <= 2 and args[0] is self:
            defaults = {"ddof": 0} if name in ("std", "var") else {}
            return getattr(self, name)(*args[1:], **defaults | kwargs)
        if name not in CONVERTING:
            _refuse(f"np.{name}")

        return function(*map(_bare, args), **{key: _bare(item) for key, item in kwargs.items()})

    def to_numpy(self) -> TracedArray:
        return _bare(self).copy()

    def abs(self) -> TracedSeries:
        return apply_to_series(np.absolute, [self])

    values = property(to_numpy)
    sum, prod, mean, min, max, std, var = map(_reduction, _REDUCTIONS)
