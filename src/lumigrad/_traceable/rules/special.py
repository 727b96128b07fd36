"""The functions of `scipy.special` that have no primitive."""

import numpy as np
from scipy import special

from ... import _primitives as P
from ..._autodiff import stop_gradient
from ..._core import Value
from ..._core.substituted import SUBSTITUTED
from ..._core.typing import Axis
from ..._numpy_api import as_array, unwrap, wrap
from ..._numpy_api.convert import real_value
from .arguments import inexact, unsupported

__all__ = SUBSTITUTED["scipy.special"]


def _peak(x: Value, axis: Axis) -> Value:
    peak = stop_gradient(np.max(x, axis, keepdims=True, initial=-np.inf))
    return np.where(np.isfinite(peak), peak, 0)


def logsumexp(
    a: Value, axis: Axis = None, b: Value = None, keepdims: bool = False, return_sign: bool = False
) -> Value:
    a, *weights = map(np.atleast_1d, inexact(a) if b is None else inexact(a, b))
    if a.dtype.kind == "c":
        raise unsupported("scipy.special.logsumexp", "complex numbers")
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


def softmax(x: Value, axis: Axis = None) -> Value:
    (x,) = inexact(x)
    terms = np.exp(x - _peak(x, axis))
    return terms / np.sum(terms, axis, keepdims=True)


def log_softmax(x: Value, axis: Axis = None) -> Value:
    (x,) = inexact(x)
    shifted = x - _peak(x, axis)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


def polygamma(n: Value, x: Value) -> Value:
    orders, (x,) = np.asarray(real_value(n, "the order of polygamma")), inexact(x)
    if np.any(orders < 0) or np.any(orders % 1):
        raise unsupported("scipy.special.polygamma", "a negative or fractional n")
    result = np.zeros(orders.shape)
    for order in np.unique(orders):
        result = np.where(orders == order, wrap(P.polygamma(unwrap(x), order=int(order))), result)
    return result


def _real_argument(name: str, z: Value) -> Value:
    (z,) = inexact(z)
    if z.dtype.kind == "c":
        raise unsupported(f"scipy.special.{name}", "complex numbers")
    return z


def hankel1(v: Value, z: Value) -> Value:
    # On the negative axis, H1(v, -x) = -exp(-i pi v) H2(v, x).
    v, z = as_array(v), _real_argument("hankel1", z)
    value = special.jv(v, abs(z)) + 1j * special.yv(v, abs(z))
    return np.where(z < 0, -np.exp(-1j * np.pi * v) * np.conj(value), value)[()]


def hankel2(v: Value, z: Value) -> Value:
    # On the negative axis, H2(v, -x) = exp(i pi v) H1(v, x) + 2 cos(pi v) H2(v, x).
    v, z = as_array(v), _real_argument("hankel2", z)
    first = hankel1(v, abs(z))
    continued = np.exp(1j * np.pi * v) * first + 2 * np.cos(np.pi * v) * np.conj(first)
    return np.where(z < 0, continued, np.conj(first))[()]


def _spherical(cylindrical: np.ufunc, n: Value, z: Value, parity: Value) -> Value:
    value = np.sqrt(np.pi / 2 / abs(z)) * cylindrical(n + 0.5, abs(z))
    return np.where((z < 0) & (parity % 2 == 1), -value, value)


def spherical_jn(n: Value, z: Value, derivative: bool = False) -> Value:
    n, z = as_array(n), _real_argument("spherical_jn", z)
    if derivative:
        lower, higher = spherical_jn(abs(n - 1), z), spherical_jn(n + 1, z)
        return (n * lower - (n + 1) * higher) / (2 * n + 1)
    # Near zero the quotient is 0 / 0, and the power series takes over.
    small = abs(z) < 1e-3
    near = np.where(small, z, 0)
    terms = 1 - near**2 / (4 * n + 6) * (1 - near**2 / (8 * n + 20))
    series = np.sqrt(np.pi) / 2 * (near / 2) ** n / special.gamma(n + 1.5) * terms
    value = np.where(small, series, _spherical(special.jv, n, np.where(small, 1, z), n))
    return np.where(n < 0, np.nan, value)[()]


def spherical_yn(n: Value, z: Value, derivative: bool = False) -> Value:
    n, z = as_array(n), _real_argument("spherical_yn", z)
    if derivative:
        return n / z * spherical_yn(n, z) - spherical_yn(n + 1, z)
    return np.where(n < 0, np.nan, _spherical(special.yv, n, z, n + 1))[()]


def eval_legendre(n: Value, x: Value) -> Value:
    degrees, (x,) = np.asarray(real_value(n, "the degree of eval_legendre")), inexact(x)
    if np.any(degrees < 0) or np.any(degrees % 1):
        raise unsupported("scipy.special.eval_legendre", "a negative or fractional n")
    previous, current = np.ones_like(x), x
    result = np.where(degrees == 0, previous, current)
    for k in range(1, int(degrees.max(initial=0))):
        previous, current = current, ((2 * k + 1) * x * current - k * previous) / (k + 1)
        result = np.where(degrees == k + 1, current, result)
    return result[()]
