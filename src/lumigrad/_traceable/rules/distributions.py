"""The formulas of the distributions of `scipy.stats`, in their standard forms."""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import special

from ..._core import Value

Formula = Callable[..., Value]
LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def _are_positive(*shapes: Value) -> Value:
    return reduce(np.logical_and, [shape > 0 for shape in shapes], True)


class Family(NamedTuple):
    """The formulas take a standardised point inside the support, then the shape parameters."""

    log_density: Formula
    cdf: Formula | None = None
    sf: Formula | None = None
    lowest: float = -math.inf
    highest: Formula = lambda *shapes: math.inf
    are_valid: Formula = _are_positive
    logcdf: Formula | None = None
    logsf: Formula | None = None
    ppf: Formula | None = None  # takes a probability strictly between 0 and 1
    isf: Formula | None = None


def _t_log_density(z: Value, df: Value) -> Value:
    finite = np.where(np.isinf(df), 1.0, df)
    scale = 0.5 * np.log(finite) + special.betaln(0.5, finite / 2)
    student = -(finite + 1) / 2 * np.log1p(z * z / finite) - scale
    return np.where(np.isinf(df), -0.5 * z * z - LOG_ROOT_TWO_PI, student)


def _t_cdf(z: Value, df: Value) -> Value:
    finite = np.where(np.isinf(df), 1.0, df)
    # The tail's formula has an infinite slope at the centre, where a series takes over.
    central = abs(z) < 1e-3
    far = np.where(central, 1.0, z)
    tail = 0.5 * special.betainc(finite / 2, 0.5, finite / (finite + far * far))
    near = 0.5 + np.exp(_t_log_density(0.0, finite)) * z * (1 - (finite + 1) / (6 * finite) * z * z)
    student = np.where(central, near, np.where(z < 0, tail, 1 - tail))
    return np.where(np.isinf(df), special.ndtr(z), student)


def _lognorm_log_density(z: Value, s: Value) -> Value:
    logarithm = np.log(np.where(z == 0, 1.0, z))
    density = -0.5 * (logarithm / s) ** 2 - logarithm - np.log(s) - LOG_ROOT_TWO_PI
    return np.where(z == 0, -np.inf, density)


def _binomial_log_mass(k: Value, n: Value, p: Value) -> Value:
    ways = -np.log1p(n) - special.betaln(k + 1, n - k + 1)
    return ways + special.xlogy(k, p) + special.xlog1py(n - k, -p)


def _negative_binomial_log_mass(k: Value, n: Value, p: Value) -> Value:
    ways = -np.log(n + k) - special.betaln(n, k + 1)
    return ways + n * np.log(p) + special.xlog1py(k, -p)


def _laplace_cdf(z: Value) -> Value:
    tail = 0.5 * np.exp(np.where(z < 0, z, -z))
    return np.where(z < 0, tail, 1 - tail)


def _is_probability(p: Value) -> Value:
    return (p >= 0) & (p <= 1)


FAMILIES = {
    "norm": Family(
        lambda z: -0.5 * z * z - LOG_ROOT_TWO_PI,
        special.ndtr,
        lambda z: special.ndtr(-z),
        logcdf=special.log_ndtr,
        logsf=lambda z: special.log_ndtr(-z),
        ppf=special.ndtri,
        isf=lambda q: -special.ndtri(q),
    ),
    "lognorm": Family(
        _lognorm_log_density,
        lambda z, s: special.ndtr(np.log(z) / s),
        lambda z, s: special.ndtr(-np.log(z) / s),
        lowest=0,
        logcdf=lambda z, s: special.log_ndtr(np.log(z) / s),
        logsf=lambda z, s: special.log_ndtr(-np.log(z) / s),
        ppf=lambda q, s: np.exp(s * special.ndtri(q)),
        isf=lambda q, s: np.exp(-s * special.ndtri(q)),
    ),
    "t": Family(_t_log_density, _t_cdf, lambda z, df: _t_cdf(-z, df)),
    "gamma": Family(
        lambda z, a: special.xlogy(a - 1, z) - z - special.gammaln(a),
        lambda z, a: special.gammainc(a, z),
        lambda z, a: special.gammaincc(a, z),
        lowest=0,
    ),
    "beta": Family(
        lambda z, a, b: special.xlogy(a - 1, z) + special.xlog1py(b - 1, -z) - special.betaln(a, b),
        lambda z, a, b: special.betainc(a, b, z),
        lambda z, a, b: special.betainc(b, a, 1 - z),
        lowest=0,
        highest=lambda a, b: 1,
    ),
    "expon": Family(
        np.negative,
        lambda z: -np.expm1(-z),
        lambda z: np.exp(-z),
        lowest=0,
        logsf=np.negative,
        ppf=lambda q: -np.log1p(-q),
        isf=lambda q: -np.log(q),
    ),
    "uniform": Family(
        lambda z: 0 * z,
        np.positive,
        lambda z: 1 - z,
        0,
        lambda: 1,
        ppf=np.positive,
        isf=lambda q: 1 - q,
    ),
    "halfnorm": Family(
        lambda z: math.log(2) - 0.5 * z * z - LOG_ROOT_TWO_PI,
        lambda z: special.erf(z / math.sqrt(2)),
        lambda z: 2 * special.ndtr(-z),
        lowest=0,
    ),
    "skewnorm": Family(
        lambda z, a: math.log(2) - 0.5 * z * z - LOG_ROOT_TWO_PI + special.log_ndtr(a * z),
        are_valid=np.isfinite,
    ),
    "cauchy": Family(
        lambda z: -np.log1p(z * z) - math.log(math.pi),
        lambda z: np.arctan2(1, -z) / math.pi,
        lambda z: np.arctan2(1, z) / math.pi,
    ),
    "halfcauchy": Family(
        lambda z: math.log(2 / math.pi) - np.log1p(z * z),
        lambda z: 2 / math.pi * np.arctan(z),
        lambda z: 2 / math.pi * np.arctan2(1, z),
        lowest=0,
    ),
    "laplace": Family(lambda z: -abs(z) - math.log(2), _laplace_cdf, lambda z: _laplace_cdf(-z)),
    "logistic": Family(
        lambda z: special.log_expit(z) + special.log_expit(-z),
        special.expit,
        lambda z: special.expit(-z),
        logcdf=special.log_expit,
        logsf=lambda z: special.log_expit(-z),
        ppf=special.logit,
        isf=lambda q: -special.logit(q),
    ),
    "gumbel_r": Family(
        lambda z: -z - np.exp(-z),
        lambda z: np.exp(-np.exp(-z)),
        lambda z: -np.expm1(-np.exp(-z)),
        logcdf=lambda z: -np.exp(-z),
        ppf=lambda q: -np.log(-np.log(q)),
        isf=lambda q: -np.log(-np.log1p(-q)),
    ),
    "weibull_min": Family(
        lambda z, c: np.log(c) + special.xlogy(c - 1, z) - z**c,
        lambda z, c: -np.expm1(-(z**c)),
        lambda z, c: np.exp(-(z**c)),
        lowest=0,
        logsf=lambda z, c: -(z**c),
        ppf=lambda q, c: (-np.log1p(-q)) ** (1 / c),
        isf=lambda q, c: (-np.log(q)) ** (1 / c),
    ),
    "rayleigh": Family(
        lambda z: np.log(z) - 0.5 * z * z,
        lambda z: -np.expm1(-0.5 * z * z),
        lambda z: np.exp(-0.5 * z * z),
        lowest=0,
        logsf=lambda z: -0.5 * z * z,
    ),
    "chi2": Family(
        lambda z, df: (
            special.xlogy(df / 2 - 1, z / 2) - z / 2 - special.gammaln(df / 2) - math.log(2)
        ),
        lambda z, df: special.gammainc(df / 2, z / 2),
        lambda z, df: special.gammaincc(df / 2, z / 2),
        lowest=0,
    ),
    "invgamma": Family(
        lambda z, a: np.where(z == 0, -np.inf, -(a + 1) * np.log(z) - 1 / z - special.gammaln(a)),
        lambda z, a: special.gammaincc(a, 1 / z),
        lambda z, a: special.gammainc(a, 1 / z),
        lowest=0,
    ),
    "nbinom": Family(
        _negative_binomial_log_mass,
        lambda k, n, p: special.betainc(n, k + 1, p),
        lambda k, n, p: special.betainc(k + 1, n, 1 - p),
        lowest=0,
        are_valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    ),
    "poisson": Family(
        lambda k, mu: special.xlogy(k, mu) - special.gammaln(k + 1) - mu,
        lambda k, mu: special.gammaincc(k + 1, mu),
        lambda k, mu: special.gammainc(k + 1, mu),
        lowest=0,
        are_valid=lambda mu: mu >= 0,
    ),
    "bernoulli": Family(
        lambda k, p: special.xlogy(k, p) + special.xlog1py(1 - k, -p),
        lambda k, p: 1 - p,
        lambda k, p: p,
        0,
        lambda p: 1,
        _is_probability,
    ),
    "binom": Family(
        _binomial_log_mass,
        lambda k, n, p: special.betainc(n - k, k + 1, 1 - p),
        lambda k, n, p: special.betainc(k + 1, n - k, p),
        0,
        lambda n, p: n,
        lambda n, p: (n >= 0) & (np.floor(n) == n) & _is_probability(p),
    ),
}
