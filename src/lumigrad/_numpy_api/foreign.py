"""Array types that NumPy treats differently from a plain array, and that cannot be traced.

A Series aligns by its index, skips NaN and has another `std`. A matrix multiplies with `*`. Reading
either as a plain array would give a finite wrong answer, so they are refused. The one
exception is the work on a Series that `series.py` reproduces.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable

import numpy as np

from .._core.diagnosis import Untraceable
from .._core.origins import package_of
from .array import Traced

# A subclass that defines nothing else of ndarray's still computes as one does.
_HARMLESS = {
    *("__module__", "__doc__", "__new__", "__init__", "__array_finalize__", "__array_priority__"),
    *("__repr__", "__str__", "__reduce__", "__setstate__", "__hash__", "__dict__"),
}
# These make a plain array of every argument, whatever its type, unless it is an ndarray already.
CONVERTING = {
    *("array", "asarray", "asanyarray", "full", "full_like", "copyto", "put", "place", "putmask"),
    *("concatenate", "stack", "hstack", "vstack", "column_stack", "append", "where", "select"),
    *("dot", "vdot", "inner", "outer", "tensordot", "einsum", "convolve", "correlate", "interp"),
    *("average", "cov", "corrcoef", "bincount", "histogram", "isin", "polyfit", "solve", "lstsq"),
    *("shape", "ndim", "size", "zeros_like", "ones_like", "empty_like", "norm", "median", "sort"),
    *("diff", "gradient", "trapezoid", "polyval", "nansum", "nanmean"),
    *("ravel", "copy", "atleast_1d", "atleast_2d", "expand_dims", "result_type", "iscomplexobj"),
}


@functools.lru_cache(maxsize=256)
def is_altered_subclass(kind: type) -> bool:
    """Whether this is a subclass of ndarray that redefines an operator, a method or a protocol."""
    if not issubclass(kind, np.ndarray) or kind in (np.memmap, np.recarray):
        return False
    bases = [base for base in kind.__mro__ if base not in (np.ndarray, object)]
    return any(
        hasattr(np.ndarray, name) for base in bases for name in vars(base).keys() - _HARMLESS
    )


@functools.lru_cache(maxsize=256)
def _is_other_container(kind: type) -> bool:
    """Whether NumPy gives its results in this type, which is not an ndarray."""
    if issubclass(kind, Traced):
        return hasattr(kind, "to_numpy")  # it stands for a Series
    if issubclass(kind, np.ndarray | np.generic) or hasattr(kind, "__lumigrad_array__"):
        return False
    return any(getattr(kind, name, None) for name in ("__array_ufunc__", "__array_wrap__"))


def container_error(item: object, what: str) -> Untraceable:
    """The error for an operand of such a type, with how to convert it."""
    kind = type(item)
    if isinstance(item, np.ma.MaskedArray):
        return Untraceable(
            f"{what} is a masked array, whose mask would be lost",
            "Use x.filled(value), or np.where(x.mask, ...) on x.data.",
        )
    fix = "x.to_numpy()" if hasattr(kind, "to_numpy") else "np.asarray(x)"
    name = f"{package_of(kind.__module__)}.{kind.__name__}"
    name = "pandas.Series" if isinstance(item, Traced) else name
    return Untraceable(
        f"{what} is a {name}, which does not compute as a plain array does",
        f"Convert it with {fix}" + (", and multiply with @." if kind is np.matrix else "."),
    )


def require_plain(operands: Iterable[object], name: str) -> None:
    """Raise if an operand of NumPy's function `name` would make the result another container."""
    for item in operands:
        kind: type = type(item)
        if _is_other_container(kind):
            raise container_error(item, f"an operand of np.{name}")


def require_plain_arguments(function: Callable[..., object], arguments: Iterable[object]) -> None:
    if function.__name__ not in CONVERTING:
        require_plain(arguments, function.__name__)


def as_data(item: object) -> object:
    """The input of a layer or a loss, for which only the numbers count. Sparse matrices give a
    np.matrix as their dense form."""
    return np.asarray(item) if type(item) is np.matrix else item
