"""Weighted means, covariances and counts."""

from __future__ import annotations

import operator

import numpy as np

from .. import _primitives as P
from .._core import FLOAT64, INT64, full
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._core.typing import Array, ArrayLike, Axis, DTypeLike, Operand
from .axes import many_axes
from .convert import as_array, unwrap, wrap
from .dispatch import implements
from .errors import DivisionError

_ZERO_WEIGHTS = P.Failure(DivisionError, "np.average: the weights sum to zero.")


@implements(np.average)
def _average(
    a: ArrayLike,
    axis: Axis = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Operand:
    x = as_array(a)
    if weights is None:
        mean = x.mean(axis, keepdims=keepdims)
        total = wrap(full(mean.shape, x.size / max(mean.size, 1), mean.dtype))
        return (mean, total) if returned else mean
    w = as_array(weights)
    dtype = np.result_type(x.dtype, w.dtype, *[FLOAT64] * (x.dtype.kind not in "fc"))
    if w.shape != x.shape:
        axes = many_axes(axis, x.ndim)
        if axis is None or w.shape != tuple(x.shape[i] for i in axes):
            raise ShapeError(
                f"np.average: weights of shape {w.shape} fit neither {x.shape} nor axis={axis}."
            )
        w = w.transpose(np.argsort(axes))
        w = w.reshape([size if i in axes else 1 for i, size in enumerate(x.shape)])
    total = w.sum(axis, dtype, keepdims=keepdims)
    P.check(unwrap(np.all(total != 0)), _ZERO_WEIGHTS)
    mean = (x.astype(dtype) * w).sum(axis, keepdims=keepdims) / total
    return (mean, wrap(P.broadcast_to(unwrap(total), mean.shape))) if returned else mean


@implements(np.cov)
def _cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: ArrayLike | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    parts = [as_array(item) for item in (m, y) if item is not None]
    if any(part.ndim > 2 for part in parts):
        raise ShapeError(f"np.cov: expected at most two axes, got {[p.shape for p in parts]}.")
    rows = [np.atleast_2d(part if rowvar else part.T) for part in parts]
    x = np.concatenate(rows).astype(dtype or np.result_type(*parts, FLOAT64))
    ddof = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        centred = weighted = x - x.mean(1, keepdims=True)
        freedom = x.shape[1] - ddof
    else:
        counts, trust = (
            1.0 if w is None else as_array(w).astype(FLOAT64) for w in (fweights, aweights)
        )
        weights: Operand = counts * trust
        centred = x - _average(x, 1, weights, keepdims=True)
        weighted = centred * weights
        freedom = weights.sum() - ddof * (weights * trust).sum() / weights.sum()
    return (centred @ weighted.T.conj() / np.maximum(freedom, 0).astype(x.dtype)).squeeze()


@implements(np.corrcoef)
def _corrcoef(
    x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, *, dtype: DTypeLike | None = None
) -> Array:
    covariance = _cov(x, y, rowvar, dtype=dtype)
    if covariance.ndim == 0:
        return covariance / covariance
    deviation = np.sqrt(np.diag(covariance).real)
    scaled = unwrap(covariance / deviation[:, None] / deviation)
    return wrap(P.by_parts(lambda part: P.minimum(P.maximum(part, -1), 1), scaled))


@implements(np.bincount)
def _bincount(x: ArrayLike, weights: ArrayLike | None = None, minlength: int = 0) -> Array:
    bins = as_array(x)
    if bins.ndim != 1 or bins.dtype.kind not in "biu":
        raise ArgumentTypeError(f"np.bincount: expected integers, got {bins.dtype}{bins.shape}.")
    amounts = full(bins.shape, 1, INT64) if weights is None else P.cast(unwrap(weights), FLOAT64)
    if amounts.shape != bins.shape:
        raise ShapeError(f"np.bincount: {bins.shape} bins, but weights of shape {amounts.shape}.")
    bins = bins.astype(INT64)
    failure = P.Failure(ArgumentError, "np.bincount: a bin's number must not be negative.")
    P.check(unwrap(np.all(bins >= 0)), failure)
    # The length is guarded, and stays the same while minlength covers every bin.
    size = operator.index(bins.max(initial=operator.index(minlength) - 1)) + 1
    return wrap(P.scatter("add", full((size,), 0, amounts.dtype), amounts, [unwrap(bins)]))
