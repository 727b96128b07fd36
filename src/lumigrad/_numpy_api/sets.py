"""Distinct values, membership and histograms."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _primitives as P
from .._core import FLOAT64, INT64, Value, full
from .._core.errors import ArgumentError, ShapeError
from .._primitives.accumulation import accumulator
from .axes import one_axis
from .convert import as_array, common_dtype, converted, unwrap, wrap
from .dispatch import implements
from .errors import NoRule

# Up to this many candidates, comparing with each is quicker than a search.
_FEW_CANDIDATES = 16


def _real_array(item: ArrayLike) -> np.ndarray:
    array = as_array(item)
    if array.dtype.kind == "c":
        raise NoRule("of complex numbers")
    return array


def _require(holds: ArrayLike, message: str) -> None:
    P.check(unwrap(np.all(holds)), P.Failure(ArgumentError, message))


@implements(np.unique)
def _unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> np.ndarray | tuple[np.ndarray, ...]:
    """Only the number of distinct values is guarded. A derivative goes to the first of equals."""
    x = _real_array(ar)
    if x.size == 0:
        options: list[Any] = [return_index, return_inverse, return_counts, axis]
        empty = np.unique(np.zeros(x.shape, x.dtype), *options)
        return tuple(map(as_array, empty)) if isinstance(empty, tuple) else as_array(empty)
    items = x.ravel() if axis is None else np.moveaxis(x, one_axis(axis, x.ndim), 0)
    rows = wrap(P.stop_gradient(unwrap(items))).reshape(len(items), -1)
    order = np.argsort(rows[:, -1])
    for column in reversed(range(rows.shape[1] - 1)):
        order = order[np.argsort(rows[order, column])]
    later, earlier = rows[order[1:]], rows[order[:-1]]
    differs = later != earlier
    if equal_nan and items.ndim == 1:
        differs &= ~np.isnan(earlier)
    is_first = np.pad(differs.any(1), (1, 0), constant_values=1)
    starts = np.argsort(~is_first)[: operator.index(np.count_nonzero(is_first))]
    firsts = order[starts]
    results = [items[firsts] if axis is None else np.take(x, firsts, axis)]
    if return_index:
        results.append(firsts)
    if return_inverse:
        inverse = np.zeros_like(order)
        inverse[order] = np.cumsum(is_first) - 1
        results.append(inverse.reshape(x.shape) if axis is None else inverse)
    if return_counts:
        results.append(np.diff(starts, append=len(items)))
    return results[0] if len(results) == 1 else tuple(results)


@implements(np.isin)
def _isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> Value:
    if isinstance(test_elements, set | frozenset):
        raise NoRule("of a set, which NumPy takes for one object (pass a list)")
    x, candidates = _real_array(element), _real_array(test_elements).ravel()
    # Sorting int64 beside uint64 would round both.
    rounds = common_dtype(x, candidates) == FLOAT64 and {x.dtype.kind, candidates.dtype.kind} == {
        *"iu"
    }
    if len(candidates) <= _FEW_CANDIDATES or rounds:
        found = (x[..., None] == candidates).any(-1)
    else:
        table = np.sort(candidates)
        found = np.take(table, np.searchsorted(table, x), mode="clip") == x
    return as_array(~found if invert else found)


def _even_edges(x: np.ndarray, count: int, limits: tuple[float, float] | None) -> np.ndarray:
    if count < 1:
        raise ArgumentError(f"np.histogram: expected at least one bin, got {count}.")
    low, high = limits if limits is not None else (x.min(), x.max()) if x.size else (0, 1)
    _require(np.isfinite(low) & np.isfinite(high), "np.histogram: the range must be finite.")
    _require(np.less_equal(low, high), "np.histogram: the range must not be descending.")
    dtype = common_dtype(low, high, x)
    dtype = dtype if dtype.kind == "f" else FLOAT64
    working = common_dtype(low, high, 1.0)
    low, high = (wrap(converted(end, working)) for end in (low, high))
    margin = (low == high).astype(working) / 2
    edges = np.linspace(low - margin, high + margin, count + 1, dtype=dtype)
    _require(edges[:-1] < edges[1:], f"np.histogram: the range is too narrow for {count} bins.")
    return edges


@implements(np.histogram)
def _histogram(
    a: ArrayLike,
    bins: int | str | ArrayLike = 10,
    range: tuple[float, float] | None = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    x = _real_array(a)
    if isinstance(bins, str):
        raise NoRule(f"with bins={bins!r}")
    amounts = full(x.shape, 1, INT64) if weights is None else unwrap(weights)
    if amounts.shape != x.shape:
        raise ShapeError(f"np.histogram: {x.shape} samples, but weights of shape {amounts.shape}.")
    x = x.astype(np.uint8).ravel() if x.dtype == bool else x.ravel()
    edges = _real_array(bins)
    if edges.ndim == 0:
        edges = _even_edges(x, operator.index(bins), range)  # type: ignore[arg-type]
    elif edges.ndim == 1:
        _require(~(edges[:-1] > edges[1:]), "np.histogram: the bins must increase.")
    else:
        raise ShapeError(f"np.histogram: expected a vector of edges, got shape {edges.shape}.")
    # What lies outside goes to a further bin at either end. The last real bin includes its edge.
    places = np.searchsorted(edges, x, "right") - (x == edges[-1])
    wide = P.reshape(P.cast(amounts, accumulator(amounts.dtype, x.size)), x.shape)
    totals = P.scatter("add", full((len(edges) + 1,), 0, wide.dtype), wide, [unwrap(places)])
    counts = wrap(P.cast(totals, amounts.dtype))[1:-1].copy()
    if density:
        counts = counts / np.diff(edges).astype(FLOAT64) / counts.sum()
    return counts, edges
