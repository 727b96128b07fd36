"""`scipy.spatial.distance`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._core import Value
from ..._core.errors import ShapeError
from ..._core.typing import Operand
from ..._numpy_api import as_array
from .arguments import require, stored, unsupported

__all__ = ["cdist", "pdist", "squareform"]


def _total(terms: Value, w: Value) -> Value:
    return np.sum(terms if w is None else terms * as_array(w), axis=-1)


def _sqeuclidean(u: Value, v: Value, w: Value = None) -> Value:
    return _total((u - v) ** 2, w)


def _euclidean(u: Value, v: Value, w: Value = None) -> Value:
    return np.sqrt(_sqeuclidean(u, v, w))


def _cityblock(u: Value, v: Value, w: Value = None) -> Value:
    return _total(abs(u - v), w)


def _braycurtis(u: Value, v: Value, w: Value = None) -> Value:
    return _cityblock(u, v, w) / _total(abs(u + v), w)


def _minkowski(u: Value, v: Value, p: Value = 2.0, w: Value = None) -> Value:
    if p == np.inf:
        return _chebyshev(u, v, w)
    total = _total(abs(u - v) ** p, w)
    return np.where(total == 0, 0, np.where(total == 0, 1, total) ** (1 / p))


def _chebyshev(u: Value, v: Value, w: Value = None) -> Value:
    return np.max(abs(u - v) if w is None else abs(u - v) * (as_array(w) > 0), axis=-1)


def _cosine(u: Value, v: Value, w: Value = None) -> Value:
    return 1 - _total(u * v, w) / np.sqrt(_total(u * u, w) * _total(v * v, w))


def _correlation(u: Value, v: Value, w: Value = None) -> Value:
    u, v = (x - np.average(x, -1, w, keepdims=True) for x in (u, v))
    return _cosine(u, v, w)


def _canberra(u: Value, v: Value, w: Value = None) -> Value:
    size = abs(u) + abs(v)
    return _total(abs(u - v) / np.where(size == 0, 1, size), w)


_METRICS: dict[str, Callable[..., Value]] = {
    "euclidean": _euclidean,
    "sqeuclidean": _sqeuclidean,
    "cityblock": _cityblock,
    "braycurtis": _braycurtis,
    "seuclidean": lambda u, v, V: np.sqrt(np.sum((u - v) ** 2 / as_array(V), axis=-1)),
    "mahalanobis": lambda u, v, VI: np.sqrt(np.sum((u - v) @ as_array(VI) * (u - v), axis=-1)),
    "minkowski": _minkowski,
    "chebyshev": _chebyshev,
    "cosine": _cosine,
    "correlation": _correlation,
    "canberra": _canberra,
}


def _points(name: str, *sets: Value) -> list[Value]:
    points = [as_array(x).astype(float) for x in sets]
    if any(x.ndim != 2 or x.shape[1] != points[0].shape[1] for x in points):
        shapes = " and ".join(str(x.shape) for x in points)
        raise ShapeError(f"{name}: expected matrices with one number of columns, got {shapes}.")
    return points


def _distances(
    name: str, u: Value, v: Value, points: list[Value], metric: Operand, options: Any
) -> Value:
    if callable(metric):
        u, v = np.broadcast_arrays(u, v)
        each = [metric(u[at], v[at], **options) for at in np.ndindex(u.shape[:-1])]
        return as_array(each).reshape(u.shape[:-1])
    metric = metric.lower()
    if metric not in _METRICS:
        raise unsupported(f"scipy.spatial.distance.{name}", f"metric={metric!r}")
    if metric == "seuclidean" and options.get("V") is None:
        options["V"] = np.var(np.vstack(points), axis=0, ddof=1)
    if metric == "mahalanobis" and options.get("VI") is None:
        options["VI"] = np.linalg.inv(np.atleast_2d(np.cov(np.vstack(points).T)))
    return _METRICS[metric](u, v, **options)


def cdist(
    XA: Value, XB: Value, metric: Operand = "euclidean", *, out: Value = None, **options: Operand
) -> Value:
    a, b = points = _points("cdist", XA, XB)
    return stored(_distances("cdist", a[:, None], b[None], points, metric, options), out)


def pdist(
    X: Value, metric: Operand = "euclidean", *, out: Value = None, **options: Operand
) -> Value:
    (x,) = points = _points("pdist", X)
    first, second = np.triu_indices(len(x), 1)
    return stored(_distances("pdist", x[first], x[second], points, metric, options), out)


def squareform(X: Value, force: str = "no", checks: bool = True) -> Value:
    x = as_array(X)
    ranks = {"tomatrix": (1,), "tovector": (2,)}.get(force.lower(), (1, 2))
    size = (1 + math.isqrt(1 + 8 * x.size)) // 2 if x.ndim == 1 else math.isqrt(x.size)
    first, second = np.triu_indices(size, 1)
    if x.ndim not in ranks or x.shape not in (first.shape, (size, size)):
        raise ShapeError(f"squareform: {x.shape} is not the shape of a set of distances.")
    if x.ndim == 2:
        if checks:
            require(x == x.T, "squareform: the matrix must be symmetric")
            require(np.diagonal(x) == 0, "squareform: the diagonal must be zero")
        return x[first, second]
    places = np.zeros((size, size), int)
    places[first, second] = places[second, first] = np.arange(1, len(first) + 1)
    return np.pad(x, (1, 0))[places]
