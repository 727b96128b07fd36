"""The functions of `scipy.special` that are no ufuncs."""

from typing import Any

import numpy as np

from ... import _primitives as P
from ..._autodiff import stop_gradient
from ..._core import Value
from ..._numpy_api import unwrap, wrap
from ..._numpy_api.convert import real_value
from ..substitutes import lacks
from .arguments import inexact

__all__ = ["log_softmax", "logsumexp", "polygamma", "softmax"]


def _peak(x: Value, axis: Any) -> Value:
    peak = stop_gradient(np.max(x, axis, keepdims=True, initial=-np.inf))
    return np.where(np.isfinite(peak), peak, 0)


def logsumexp(
    a: Value, axis: Any = None, b: Value = None, keepdims: bool = False, return_sign: bool = False
) -> Value:
    a, *weights = map(np.atleast_1d, inexact(a) if b is None else inexact(a, b))
    if a.dtype.kind == "c":
        raise lacks("scipy.special.logsumexp", "complex numbers")
    counted = np.where(weights[0] == 0, -np.inf, a) if weights else a
    peak = _peak(counted, axis)
    terms = np.exp(a - peak)
    if weights:  # a term of weight zero counts for nothing, even if it is infinite
        terms = weights[0] * np.exp(np.where((weights[0] == 0) & ~np.isfinite(terms), 0, a - peak))
    total = np.sum(terms, axis, keepdims=keepdims)
    # A sum of nothing but zeros, such as an unreachable state's, must not spread NaN backwards.
    is_empty = total == 0
    size = np.where(is_empty, 1, abs(total) if return_sign else total)
    result = np.where(is_empty, -np.inf, np.log(size) + peak.reshape(total.shape))[()]
    return (result, np.sign(total)) if return_sign else result


def softmax(x: Value, axis: Any = None) -> Value:
    (x,) = inexact(x)
    terms = np.exp(x - _peak(x, axis))
    return terms / np.sum(terms, axis, keepdims=True)


def log_softmax(x: Value, axis: Any = None) -> Value:
    (x,) = inexact(x)
    shifted = x - _peak(x, axis)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


def polygamma(n: Value, x: Value) -> Value:
    orders, (x,) = np.asarray(real_value(n, "the order of polygamma")), inexact(x)
    if np.any(orders < 0) or np.any(orders % 1):
        raise lacks("scipy.special.polygamma", "a negative or fractional n")
    result = np.zeros(orders.shape)
    for order in np.unique(orders):
        result = np.where(orders == order, wrap(P.polygamma(unwrap(x), order=int(order))), result)
    return result
