"""`numpy.random`: draws that are proxies, and whose parameters may be traced."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from ..._core import Value
from ..._core.errors import ShapeError
from ..._core.substituted import SUBSTITUTED
from ..._core.typing import Operand
from ..._numpy_api import as_array
from ..._numpy_api.convert import real_value
from ..proxies import call, is_traced
from .arguments import require, unsupported

__all__ = SUBSTITUTED["numpy.random"]


def _size(size: Operand, *parameters: Value) -> Value:
    shape = np.broadcast_shapes(*[as_array(parameter).shape for parameter in parameters])
    return (shape or None) if size is None else real_value(size, "the size of a draw")


def _normal(source: Any, loc: Value = 0.0, scale: Value = 1.0, size: Operand = None) -> Value:
    require(np.logical_not(as_array(scale) < 0), "normal: scale < 0")
    return as_array(loc) + as_array(scale) * source.standard_normal(_size(size, loc, scale))


def _uniform(source: Any, low: Value = 0.0, high: Value = 1.0, size: Operand = None) -> Value:
    low, high = as_array(low), as_array(high)
    return low + (high - low) * source.random(_size(size, low, high))


def _exponential(source: Any, scale: Value = 1.0, size: Operand = None) -> Value:
    require(np.logical_not(as_array(scale) < 0), "exponential: scale < 0")
    return as_array(scale) * source.standard_exponential(_size(size, scale))


def _lognormal(source: Any, mean: Value = 0.0, sigma: Value = 1.0, size: Operand = None) -> Value:
    return np.exp(_normal(source, mean, sigma, size))


def _multivariate_normal(source: Any, mean: Value, cov: Value, size: Operand = None) -> Value:
    """It factors the covariance as NumPy does, so that a seed gives the same points."""
    mean = as_array(mean)
    if mean.ndim != 1 or as_array(cov).shape != mean.shape * 2:
        raise ShapeError("multivariate_normal: expected a vector and a square matrix of its size.")
    if not is_traced(cov):
        return mean + source.multivariate_normal(np.zeros(len(mean)), cov, _size(size))
    left, variances, right = np.linalg.svd(as_array(cov))
    rebuilt = (right.T * variances) @ right
    require(
        np.isclose(rebuilt, as_array(cov), 1e-8, 1e-8),
        "multivariate_normal: cov is not symmetric positive-semidefinite",
    )
    axes = left.T if isinstance(source, np.random.Generator) else right
    shape = () if size is None else np.ravel(_size(size))
    return mean + (source.standard_normal((*shape, len(mean))) * np.sqrt(variances)) @ axes


def _permutation(source: Any, x: Value, axis: int = 0) -> Value:
    x = as_array(x)
    if not x.ndim:
        return source.permutation(real_value(x, "the length of a permutation"))
    return np.take(x, source.permutation(x.shape[axis]), axis)


def _choice(
    source: Any, a: Value, size: Operand = None, replace: bool = True, p: Value = None
) -> Value:
    """Which items are drawn has no derivative, but the items keep theirs."""
    a, size = as_array(a), real_value(size, "the size of a draw")
    count = len(a) if a.ndim else real_value(a, "the number of choices")
    if not is_traced(p):
        chosen = source.choice(count, size, replace, p)
    elif replace:  # as NumPy draws them, so that a seed gives the same items
        p = as_array(p)
        totals = np.cumsum(p)
        tolerance = np.sqrt(np.finfo(totals.dtype).eps)
        if p.shape != (count,):
            raise ShapeError(f"choice: expected {count} probabilities, got the shape {p.shape}.")
        require((p >= 0) & (abs(totals[-1] - 1) <= tolerance), "choice: p are no probabilities")
        chosen = np.searchsorted(totals / totals[-1], as_array(source.random(size)), "right")
    else:
        raise unsupported("choice", "replace=False and traced probabilities")
    return a[chosen] if a.ndim else chosen


_TRACED_DRAWS: dict[str, Callable[..., Value]] = {
    "normal": _normal,
    "uniform": _uniform,
    "choice": _choice,
    "permutation": _permutation,
    "exponential": _exponential,
    "lognormal": _lognormal,
    "multivariate_normal": _multivariate_normal,
}
globals().update({name: partial(draw, np.random) for name, draw in _TRACED_DRAWS.items()})


def default_rng(seed: Operand = None) -> np.random.Generator:
    """A random generator whose draws are proxies."""
    made = np.random.default_rng(seed)
    return made if made is seed else _with_proxies(np.random.Generator)(made.bit_generator)


def RandomState(seed: Operand = None) -> np.random.RandomState:
    kind = _with_proxies(np.random.RandomState)
    if isinstance(seed, np.random.BitGenerator):
        return kind(seed)
    # Its own constructor draws entropy even if it has a seed, which a tape would take for a draw.
    made = kind(np.random.MT19937(0))
    made.seed(seed)
    return made


@cache
def _with_proxies(kind: type) -> type:
    def drawing(name: str) -> Callable[..., Value]:
        def method(self: Any, *args: Operand, **options: Operand) -> Value:
            if name in _TRACED_DRAWS and is_traced([args, list(options.values())]):
                return _TRACED_DRAWS[name](self, *args, **options)
            return call(getattr(kind, name).__get__(self), args, options)

        return method

    names = [name for name in vars(kind) if name[0] != "_" and callable(getattr(kind, name))]
    return type(kind.__name__, (kind,), {name: drawing(name) for name in names})
