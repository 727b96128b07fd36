"""NumPy's conversions and constructors that never ask a traced value for its own rule."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from ..._core import FLOAT64, Value
from ..._core.errors import ShapeError
from ..._core.typing import DTypeLike, Operand
from ..._numpy_api import as_array, dispatch, wrap
from ..._numpy_api.convert import converted, real_value
from ..matrices import TracedMatrix
from ..memory import Strided
from ..proxies import TracedObject, is_traced
from .arguments import require_finite, unsupported

_SCALAR_TYPES = ("float16", "float32", "float64", "double", "single", "complex64", "complex128")
_CONVERSIONS = ("array", "asarray", "asanyarray", "ascontiguousarray")
__all__ = [
    *_SCALAR_TYPES,
    *_CONVERSIONS,
    "as_strided",
    "asarray_chkfinite",
    "arange",
    "asfortranarray",
    "asmatrix",
    "broadcast",
    "concatenator",
    "fromiter",
    "item",
    "matrix",
    "mgrid",
    "ndarray",
    "ndenumerate",
    "poly",
    "poly1d",
    "require",
    "tolist",
    "vectorize__call__",
]


def _scalar_type(kind: type) -> Callable[[Operand], Operand]:
    def rule(x: Value) -> Value:
        array = as_array(x).astype(kind, copy=False)
        return array if array.ndim else array[()]

    return rule


def _conversion(function: Callable[..., Value]) -> Callable[..., Value]:
    def rule(*args: Operand, like: Operand = None, **options: Operand) -> Value:
        if np.dtype(args[1] if len(args) > 1 else options.get("dtype")) == object:
            return function(*args, **options)
        args = tuple([x.view(np.ndarray) if type(x) is np.matrix else x for x in args])
        flat = [x.__lumigrad_array__() if hasattr(x, "__lumigrad_array__") else x for x in args]
        return dispatch.call(function, flat, options)

    return rule


globals().update({name: _scalar_type(getattr(np, name)) for name in _SCALAR_TYPES})
globals().update({name: _conversion(getattr(np, name)) for name in _CONVERSIONS})


def matrix(data: Value, dtype: DTypeLike | None = None, copy: bool = True) -> TracedMatrix:
    array = np.atleast_2d(as_array(data))
    if array.ndim > 2:
        raise ShapeError(f"np.matrix: expected at most two axes, got the shape {array.shape}.")
    return TracedMatrix(array.astype(dtype or array.dtype, copy=copy))


def asmatrix(data: Value, dtype: DTypeLike | None = None) -> TracedMatrix:
    return matrix(data, dtype, copy=False)


def asfortranarray(a: Value, dtype: DTypeLike | None = None) -> Value:
    return np.atleast_1d(dispatch.call(np.asarray, (a, dtype, "F"), {}))


def asarray_chkfinite(a: Value, dtype: DTypeLike | None = None, order: Operand = None) -> Value:
    array = dispatch.call(np.asarray, (as_array(a), dtype, order), {})
    require_finite("np.asarray_chkfinite", array)
    return array


def require(
    a: Value, dtype: DTypeLike | None = None, requirements: Iterable[str] | None = None
) -> Value:
    flags = {flag.upper()[0] for flag in requirements or ()}
    order = "F" if "F" in flags else "C" if "C" in flags else "A"
    array = dispatch.call(np.asarray, (as_array(a), dtype, order), {})
    is_lacking = ("O" in flags and array.base is not None) or (
        "W" in flags and not array.flags.writeable
    )
    return array.copy(order) if is_lacking else array


def fromiter(iter: Iterable[Value], dtype: DTypeLike, count: int = -1) -> Value:
    items = list(iter if count < 0 else islice(iter, count))
    if not is_traced(items) or len(items) < count:
        return np.fromiter(items, dtype, count)
    return as_array(items).astype(np.dtype(dtype).base)


def ndenumerate(arr: Value) -> Iterator[tuple[tuple[int, ...], Any]]:
    array = as_array(arr)
    return ((index, array[index]) for index in np.ndindex(array.shape))


class broadcast(TracedObject):
    stands_for = np.broadcast

    def __init__(self, *arrays: Value) -> None:
        arrays = np.broadcast_arrays(*map(as_array, arrays))
        self.shape, self.size, self.ndim = arrays[0].shape, arrays[0].size, arrays[0].ndim
        self.nd, self.numiter = self.ndim, len(arrays)
        self._rows = (tuple([x[index] for x in arrays]) for index in np.ndindex(self.shape))

    def __iter__(self) -> Iterator[tuple[Value, ...]]:
        return self._rows


def poly(seq_of_zeros: Value) -> Value:
    roots = np.atleast_1d(as_array(seq_of_zeros))
    roots = np.linalg.eigvals(roots) if roots.ndim == 2 else roots + 0.0
    coefficients = as_array(np.ones(1, roots.dtype))
    for root in roots:
        coefficients = np.pad(coefficients, (0, 1)) - root * np.pad(coefficients, (1, 0))
    if roots.dtype.kind == "c":  # NumPy's result is real if the roots come in conjugate pairs
        copies, mirrored = (np.sum(roots[:, None] == other, 1) for other in (roots, roots.conj()))
        if np.all(copies == mirrored):
            return coefficients.real
    return coefficients


class poly1d(TracedObject):
    """A polynomial with traced coefficients. Leading zeros stay, since they have derivatives."""

    __array_ufunc__ = None

    def __init__(self, c_or_r: Value) -> None:
        self.c = self.coef = self.coeffs = self.coefficients = np.atleast_1d(as_array(c_or_r))

    def __call__(self, val: Value) -> Value:
        return np.polyval(self.c, val)

    def deriv(self, m: int = 1) -> "poly1d":
        return poly1d(np.polyder(self.c, m) if m < len(self.c) else 0 * self.c[0])

    def integ(self, m: int = 1) -> "poly1d":
        return poly1d(np.polyint(self.c, m))

    r = roots = property(lambda self: np.roots(self.c))

    def _refuse(self, *args: Operand) -> Value:
        raise unsupported("np.poly1d", "arithmetic, indexing or conversion")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _refuse
    __neg__ = __pow__ = __getitem__ = __array__ = _refuse


def as_strided(
    x: Value,
    shape: Operand = None,
    strides: Operand = None,
    subok: bool = False,
    writeable: bool = True,
) -> Value:
    x = as_array(x)
    shape = real_value(tuple(x.shape if shape is None else shape), "the shape in as_strided")
    steps = np.array(real_value(x.strides if strides is None else strides, "strides")) / x.itemsize
    reaches = steps * (np.array(shape) - 1)
    is_contiguous = x.flags.c_contiguous or x.flags.f_contiguous
    if not is_contiguous or np.any(steps % 1) or reaches.min() < 0 or reaches.sum() >= x.size:
        raise unsupported("as_strided", "a view that is not inside a contiguous array")
    order = "C" if x.flags.c_contiguous else "F"
    view = Strided(order, 0, shape, tuple(map(int, steps)))(x)
    return view if writeable else np.broadcast_to(view, shape)


def ndarray(shape: Operand, dtype: DTypeLike = float, order: Operand = None) -> Value:
    return np.zeros(real_value(shape, "the shape of np.ndarray"), dtype, order or "C")


def arange(
    start: Value, stop: Value = None, step: Value = 1, dtype: DTypeLike | None = None
) -> Value:
    if stop is None:
        start, stop = 0, start
    working = np.result_type(*[as_array(end).dtype for end in (start, stop, step)])
    if working.kind != "f" or np.dtype(dtype or working).kind != "f":
        return np.arange(*real_value((start, stop, step), "np.arange"), dtype=dtype)
    # Only the number of steps is fixed by a guard. The values follow the ends and the step.
    count = max(int(np.ceil((stop - start) / step)), 0)
    return (start + step * np.arange(count, dtype=working)).astype(dtype or working)


def tolist(array: Value) -> Value:
    if array.dtype.kind not in "fc":  # an integer or a boolean has no derivative to lose
        return real_value(array, "x.item() or x.tolist()")
    if array.shape:
        return [tolist(row) for row in array]
    return wrap(converted(array, np.result_type(array.dtype, FLOAT64)), weak=True)


def item(array: Value, *index: Operand) -> Value:
    if not index and array.size != 1:
        raise ShapeError(f"x.item(): expected one element, got the shape {array.shape}.")
    (position, *rest), array = index or (0,), as_array(array)
    is_flat = not rest and not isinstance(position, tuple)
    return tolist(array.reshape(-1)[position] if is_flat else array[index if rest else position])


def mgrid(grid: Any, key: Operand) -> Value:
    return grid[real_value(key, "np.mgrid")]


def concatenator(joiner: Any, key: Operand) -> Value:
    """`np.r_[...]` and `np.c_[...]`."""
    items = list(key) if isinstance(key, tuple) else [key]
    axis, least_axes, last_axis = joiner.axis, joiner.ndmin, joiner.trans1d
    if isinstance(items[0], str):
        directive = items.pop(0)
        if directive in ("r", "c"):
            raise unsupported("np.r_", f"the matrix directive {directive!r}")
        given = [int(number) for number in directive.split(",")]
        axis, least_axes, last_axis = given + [axis, least_axes, last_axis][len(given) :]
    items = [np.r_[item] if isinstance(item, slice) else item for item in items]
    dtype = np.result_type(*[as_array(x) if isinstance(x, list | tuple) else x for x in items])
    parts = []
    for item in map(as_array, items):
        added = max(least_axes - item.ndim, 0)
        # The item's own axes start at `first`, and axes of length one go around them.
        first = min(last_axis + added + 1 if last_axis < 0 else last_axis, added)
        parts.append(item.reshape((1,) * first + item.shape + (1,) * (added - first)))
    return np.concatenate([part.astype(dtype) for part in parts], axis)


def vectorize__call__(vectorized: Any, /, *args: Operand, **options: Operand) -> Value:
    """A Python loop over the elements, as NumPy's own is."""
    function = vectorized.pyfunc
    given: dict[Any, Value] = dict([*enumerate(args), *options.items()])
    arrays = {key: item for key, item in given.items() if key not in vectorized.excluded}
    if not callable(function) or not arrays or 0 in map(np.size, arrays.values()):
        return np.vectorize.__call__.__wrapped__(vectorized, *args, **options)  # type: ignore[attr-defined]
    arrays = {key: as_array(x) if is_traced(x) else np.asarray(x) for key, x in arrays.items()}
    ranks = _core_ranks(vectorized.signature, len(arrays))
    cuts = {key: x.ndim - rank for (key, x), rank in zip(arrays.items(), ranks, strict=True)}
    shape = np.broadcast_shapes(*[x.shape[: cuts[key]] for key, x in arrays.items()])
    arrays = {key: np.broadcast_to(x, shape + x.shape[cuts[key] :]) for key, x in arrays.items()}
    results = []
    for index in np.ndindex(shape):
        row = given | {key: _element(x, index, vectorized) for key, x in arrays.items()}
        results.append(function(*[row.pop(place) for place in range(len(args))], **row))
    several = isinstance(results[0], tuple)
    outputs = []
    for place, column in enumerate(zip(*results, strict=True) if several else [results]):
        convert = as_array if is_traced(column) else np.asarray
        stacked = convert(list(column))
        dtype = vectorized.otypes[place] if vectorized.otypes else convert(column[0]).dtype
        outputs.append(stacked.astype(dtype).reshape(shape + stacked.shape[1:]))
    return tuple(outputs) if several else outputs[0]


def _element(array: Value, index: tuple[int, ...], vectorized: Any) -> Value:
    is_number = type(array) is np.ndarray and vectorized.signature is None
    return array.item(index) if is_number else array[index]


def _core_ranks(signature: str | None, count: int) -> list[int]:
    if signature is None:
        return [0] * count
    inputs = signature.replace(" ", "").partition("->")[0]
    return [len(axes.split(",")) if axes else 0 for axes in inputs[1:-1].split("),(")]
