"""`numpy.polynomial`: sums over its bases, and a fit."""

from collections.abc import Callable

import numpy as np

from ..._core import Value
from ..._numpy_api import as_array
from .arguments import unsupported

__all__ = ["chebval", "legval", "polyfit", "polyval"]


def _series(name: str, following: Callable[..., Value]) -> Callable[..., Value]:
    """`following(n, x, current, previous)` is basis function n + 1, from those before it."""

    def rule(x: Value, c: Value, tensor: bool = True) -> Value:
        x, c = as_array(x), np.atleast_1d(as_array(c))
        if not len(c):
            raise unsupported(name, "no coefficients")
        c = c.reshape(c.shape + (1,) * x.ndim) if tensor else c
        previous, current, total = 1.0, x, c[0] + 0.0 * x
        for n in range(1, len(c)):
            total = total + c[n] * current
            previous, current = current, following(n, x, current, previous)
        return total

    return rule


polyval = _series("polyval", lambda n, x, current, previous: x * current)
chebval = _series("chebval", lambda n, x, current, previous: 2 * x * current - previous)
legval = _series(
    "legval",
    lambda n, x, current, previous: ((2 * n + 1) * x * current - n * previous) / (n + 1),
)


def polyfit(x: Value, y: Value, deg: int, *, w: Value = None) -> Value:
    if np.ndim(deg):
        raise unsupported("np.polynomial.polynomial.polyfit", "a list for deg")
    return np.polyfit(as_array(x), as_array(y), deg, w=w)[::-1]
