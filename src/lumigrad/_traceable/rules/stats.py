"""Densities and distribution functions of `scipy.stats`.

As in SciPy, a point outside the support has no density, and parameters that are out of range
give NaN.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import scipy.stats
from scipy import special

from ..._autodiff import stop_gradient
from ..._core import Value
from ..._core.errors import ShapeError
from ..._core.substituted import DISTRIBUTION_METHODS
from ..._numpy_api import as_array
from ..substitutes import lacks
from .linalg import solve_triangular

__all__ = [
    *DISTRIBUTION_METHODS,
    "multivariate_normal_freeze",
    "multivariate_normal_frozen_logpdf",
    "multivariate_normal_frozen_pdf",
    "multivariate_normal_logpdf",
    "multivariate_normal_pdf",
]

Formula = Callable[..., Value]
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def _are_positive(*shapes: Value) -> Value:
    return reduce(np.logical_and, [shape > 0 for shape in shapes], True)


class _Family(NamedTuple):
    """The formulas take a standardised point inside the support, then the shape parameters."""

    log_density: Formula
    cdf: Formula
    sf: Formula
    lowest: float = -math.inf
    highest: Formula = lambda *shapes: math.inf
    are_valid: Formula = _are_positive
    logcdf: Formula | None = None
    logsf: Formula | None = None


def _t_log_density(z: Value, df: Value) -> Value:
    finite = np.where(np.isinf(df), 1.0, df)
    scale = 0.5 * np.log(finite) + special.betaln(0.5, finite / 2)
    student = -(finite + 1) / 2 * np.log1p(z * z / finite) - scale
    return np.where(np.isinf(df), -0.5 * z * z - _LOG_ROOT_TWO_PI, student)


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
    density = -0.5 * (logarithm / s) ** 2 - logarithm - np.log(s) - _LOG_ROOT_TWO_PI
    return np.where(z == 0, -np.inf, density)


def _binomial_log_mass(k: Value, n: Value, p: Value) -> Value:
    ways = -np.log1p(n) - special.betaln(k + 1, n - k + 1)
    return ways + special.xlogy(k, p) + special.xlog1py(n - k, -p)


def _is_probability(p: Value) -> Value:
    return (p >= 0) & (p <= 1)


_FAMILIES = {
    "norm": _Family(
        lambda z: -0.5 * z * z - _LOG_ROOT_TWO_PI,
        special.ndtr,
        lambda z: special.ndtr(-z),
        logcdf=special.log_ndtr,
        logsf=lambda z: special.log_ndtr(-z),
    ),
    "lognorm": _Family(
        _lognorm_log_density,
        lambda z, s: special.ndtr(np.log(z) / s),
        lambda z, s: special.ndtr(-np.log(z) / s),
        lowest=0,
        logcdf=lambda z, s: special.log_ndtr(np.log(z) / s),
        logsf=lambda z, s: special.log_ndtr(-np.log(z) / s),
    ),
    "t": _Family(_t_log_density, _t_cdf, lambda z, df: _t_cdf(-z, df)),
    "gamma": _Family(
        lambda z, a: special.xlogy(a - 1, z) - z - special.gammaln(a),
        lambda z, a: special.gammainc(a, z),
        lambda z, a: special.gammaincc(a, z),
        lowest=0,
    ),
    "beta": _Family(
        lambda z, a, b: special.xlogy(a - 1, z) + special.xlog1py(b - 1, -z) - special.betaln(a, b),
        lambda z, a, b: special.betainc(a, b, z),
        lambda z, a, b: special.betainc(b, a, 1 - z),
        lowest=0,
        highest=lambda a, b: 1,
    ),
    "expon": _Family(
        np.negative, lambda z: -np.expm1(-z), lambda z: np.exp(-z), lowest=0, logsf=np.negative
    ),
    "uniform": _Family(lambda z: 0 * z, np.positive, lambda z: 1 - z, 0, lambda: 1),
    "poisson": _Family(
        lambda k, mu: special.xlogy(k, mu) - special.gammaln(k + 1) - mu,
        lambda k, mu: special.gammaincc(k + 1, mu),
        lambda k, mu: special.gammainc(k + 1, mu),
        lowest=0,
        are_valid=lambda mu: mu >= 0,
    ),
    "bernoulli": _Family(
        lambda k, p: special.xlogy(k, p) + special.xlog1py(1 - k, -p),
        lambda k, p: 1 - p,
        lambda k, p: p,
        0,
        lambda p: 1,
        _is_probability,
    ),
    "binom": _Family(
        _binomial_log_mass,
        lambda k, n, p: special.betainc(n - k, k + 1, 1 - p),
        lambda k, n, p: special.betainc(k + 1, n - k, p),
        0,
        lambda n, p: n,
        lambda n, p: (n >= 0) & (np.floor(n) == n) & _is_probability(p),
    ),
}
_FAMILY_OF = {type(getattr(scipy.stats, name)): family for name, family in _FAMILIES.items()}


def _evaluate(method: str, distribution: Any, x: Value, *args: Any, **options: Any) -> Value:
    family = _FAMILY_OF.get(type(distribution))
    if family is None:
        raise lacks(f"scipy.stats.{distribution.name}.{method}", "this distribution")
    shapes, loc, scale = distribution._parse_args(*args, **options)
    x, loc, scale, *shapes = [as_array(item).astype(float) for item in (x, loc, scale, *shapes)]
    is_discrete = isinstance(distribution, scipy.stats.rv_discrete)
    lowest, highest = family.lowest, family.highest(*shapes)
    # An infinite x, as the bound of a censored value, must not make the gradient NaN.
    z = np.where(np.isinf(x), x, (np.where(np.isinf(x), 0, x) - loc) / scale)
    valid = family.are_valid(*shapes) & (scale > 0) & ~np.isnan(z)
    # A formula is given a harmless point where its result is not used, or its gradient would
    # still be NaN.
    harmless = 0.0 if is_discrete else 0.5
    if method.endswith(("pdf", "pmf")):
        inside = (z >= lowest) & (z <= highest) & np.isfinite(z)
        inside = inside & (np.floor(z) == z) if is_discrete else inside
        if lowest == 0:  # the density may vanish at an end of the support
            point, *fixed = stop_gradient([np.where(inside, z, harmless), *shapes])
            inside = inside & (family.log_density(point, *fixed) != -np.inf)
        logarithm = family.log_density(np.where(inside, z, harmless), *shapes) - np.log(scale)
        result = np.where(inside, logarithm, -np.inf)
        result = result if method.startswith("log") else np.exp(result)
    else:
        z = np.floor(z) if is_discrete else z
        below, above = z < lowest if is_discrete else z <= lowest, z >= highest
        z = np.where(below | above, harmless, z)
        plain = method.removeprefix("log")
        formula = getattr(family, method) or (lambda *xs: np.log(getattr(family, plain)(*xs)))
        ends = (0.0, 1.0) if method == plain else (-np.inf, 0.0)
        first, last = ends if plain == "cdf" else ends[::-1]
        result = np.where(below, first, np.where(above, last, formula(z, *shapes)))
    return np.where(valid, result, np.nan)[()]


def _method(name: str) -> Formula:
    def rule(distribution: Any, *args: Any, **options: Any) -> Value:
        for point in ("x", "k"):
            args = (options.pop(point), *args) if point in options else args
        return _evaluate(name, distribution, *args, **options)

    return rule


globals().update({name: _method(name) for name in DISTRIBUTION_METHODS})


class _MultivariateNormal:
    """A frozen `multivariate_normal` whose parameters may be traced."""

    def __init__(self, mean: Value, cov: Value, allow_singular: bool) -> None:
        cov = as_array(cov.covariance if isinstance(cov, scipy.stats.Covariance) else cov)
        self.dim = int(np.size(as_array(mean))) if mean is not None else (cov.shape or (1,))[0]
        self.mean = as_array(np.zeros(self.dim) if mean is None else mean).reshape(-1)
        self.cov = (cov if cov.ndim > 1 else cov * np.eye(self.dim)).astype(float)
        if self.cov.shape != (self.dim, self.dim):
            raise ShapeError(
                f"multivariate_normal: a mean of length {self.dim} does not go with a covariance "
                f"of shape {cov.shape}."
            )
        try:
            self._factor = np.linalg.cholesky(self.cov)
        except np.linalg.LinAlgError:
            if allow_singular:
                raise lacks("multivariate_normal", "allow_singular and a singular cov") from None
            raise

    def logpdf(self, x: Value) -> Value:
        x = as_array(x)
        x = x[:, None] if x.ndim == 1 and self.dim == 1 else np.atleast_1d(x)
        offsets = (x - self.mean).reshape(-1, self.dim)
        whitened = solve_triangular(self._factor, offsets.T, lower=True, check_finite=False)
        scale = np.sum(np.log(np.diagonal(self._factor))) + self.dim * _LOG_ROOT_TWO_PI
        return np.squeeze((-0.5 * np.sum(whitened**2, axis=0) - scale).reshape(x.shape[:-1]))[()]

    def pdf(self, x: Value) -> Value:
        return np.exp(self.logpdf(x))

    def entropy(self) -> Value:
        return np.sum(np.log(np.diagonal(self._factor))) + self.dim * (_LOG_ROOT_TWO_PI + 0.5)

    def __getattr__(self, name: str) -> Value:
        if name in ("cdf", "logcdf", "rvs", "marginal"):
            raise lacks("multivariate_normal", f"the method {name}")
        raise AttributeError(name)


def multivariate_normal_freeze(
    _: object, mean: Value = None, cov: Value = 1, allow_singular: bool = False, seed: object = None
) -> Value:
    return _MultivariateNormal(mean, cov, allow_singular)


def multivariate_normal_logpdf(
    _: object, x: Value, mean: Value = None, cov: Value = 1, allow_singular: bool = False
) -> Value:
    return _MultivariateNormal(mean, cov, allow_singular).logpdf(x)


def multivariate_normal_pdf(
    _: object, x: Value, mean: Value = None, cov: Value = 1, allow_singular: bool = False
) -> Value:
    return _MultivariateNormal(mean, cov, allow_singular).pdf(x)


def multivariate_normal_frozen_logpdf(frozen: Any, x: Value) -> Value:
    return _MultivariateNormal(frozen.mean, frozen.cov, frozen.allow_singular).logpdf(x)


def multivariate_normal_frozen_pdf(frozen: Any, x: Value) -> Value:
    return np.exp(multivariate_normal_frozen_logpdf(frozen, x))
