"""Densities and distribution functions of `scipy.stats`, and `linregress`.

As in SciPy, a point outside the support has no density, and parameters that are out of range
give NaN.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.special
import scipy.stats

from ..._autodiff import stop_gradient
from ..._core import Value
from ..._core.errors import ShapeError
from ..._core.substituted import DISTRIBUTION_METHODS
from ..._core.typing import Operand
from ..._numpy_api import as_array
from ..proxies import TracedObject
from .arguments import inexact, require, unsupported
from .distributions import FAMILIES, LOG_ROOT_TWO_PI, Family, Formula
from .linalg import solve_triangular

__all__ = [
    *DISTRIBUTION_METHODS,
    "linregress",
    "multivariate_normal_freeze",
    "multivariate_normal_frozen_logpdf",
    "multivariate_normal_frozen_pdf",
    "multivariate_normal_logpdf",
    "multivariate_normal_pdf",
]

_FAMILY_OF = {type(getattr(scipy.stats, name)): family for name, family in FAMILIES.items()}


def _evaluate(
    method: str, distribution: Any, x: Value, *args: Operand, **options: Operand
) -> Value:
    family = _FAMILY_OF.get(type(distribution))
    if family is None:
        raise unsupported(f"scipy.stats.{distribution.name}.{method}", "this distribution")
    shapes, loc, scale = distribution._parse_args(*args, **options)
    x, loc, scale, *shapes = [as_array(item).astype(float) for item in (x, loc, scale, *shapes)]
    is_discrete = isinstance(distribution, scipy.stats.rv_discrete)
    lowest, highest = family.lowest, family.highest(*shapes)
    if not method.endswith(("pdf", "pmf")) and not getattr(family, method.removeprefix("log")):
        raise unsupported(f"scipy.stats.{distribution.name}.{method}", "this distribution")
    if method in ("ppf", "isf"):
        return np.where(scale > 0, loc + scale * _quantile(method, family, x, shapes), np.nan)[()]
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


def _quantile(method: str, family: Family, q: Value, shapes: list[Value]) -> Value:
    ends = family.lowest, family.highest(*shapes)
    first, last = ends if method == "ppf" else ends[::-1]
    inside = (q > 0) & (q < 1)
    edges = np.where(q == 0, first, np.where(q == 1, last, np.nan))
    result = np.where(inside, getattr(family, method)(np.where(inside, q, 0.5), *shapes), edges)
    return np.where(family.are_valid(*shapes), result, np.nan)


def _method(name: str) -> Formula:
    def rule(distribution: Any, *args: Operand, **options: Operand) -> Value:
        for point in ("x", "k", "q"):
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
                raise unsupported(
                    "multivariate_normal", "allow_singular and a singular cov"
                ) from None
            raise

    def logpdf(self, x: Value) -> Value:
        x = as_array(x)
        x = x[:, None] if x.ndim == 1 and self.dim == 1 else np.atleast_1d(x)
        offsets = (x - self.mean).reshape(-1, self.dim)
        whitened = solve_triangular(self._factor, offsets.T, lower=True, check_finite=False)
        scale = np.sum(np.log(np.diagonal(self._factor))) + self.dim * LOG_ROOT_TWO_PI
        return np.squeeze((-0.5 * np.sum(whitened**2, axis=0) - scale).reshape(x.shape[:-1]))[()]

    def pdf(self, x: Value) -> Value:
        return np.exp(self.logpdf(x))

    def entropy(self) -> Value:
        return np.sum(np.log(np.diagonal(self._factor))) + self.dim * (LOG_ROOT_TWO_PI + 0.5)

    def __getattr__(self, name: str) -> Value:
        if name in ("cdf", "logcdf", "rvs", "marginal"):
            raise unsupported("multivariate_normal", f"the method {name}")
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


@dataclass
class _Regression(TracedObject):
    slope: Value
    intercept: Value
    rvalue: Value
    pvalue: Value
    stderr: Value
    intercept_stderr: Value

    def __getitem__(self, index: int | slice) -> Value:
        """SciPy's result unpacks to five."""
        return (self.slope, self.intercept, self.rvalue, self.pvalue, self.stderr)[index]


def linregress(x: Value, y: Value) -> _Regression:
    x, y = inexact(x, y)
    if x.ndim != 1 or x.shape != y.shape or len(x) < 3:
        raise unsupported("scipy.stats.linregress", "anything but two vectors of 3 or more points")
    require(np.ptp(x) != 0, "linregress: all x values are identical")
    across, up, freedom = x - x.mean(), y - y.mean(), len(x) - 2
    slope = across @ up / (across @ across)
    rvalue = np.clip(slope * np.sqrt(across @ across / (up @ up)), -1, 1)
    stderr = np.sqrt(np.sum((up - slope * across) ** 2) / (freedom * across @ across))
    pvalue = scipy.special.betainc(freedom / 2, 0.5, 1 - rvalue**2)
    intercept = y.mean() - slope * x.mean()
    return _Regression(slope, intercept, rvalue, pvalue, stderr, stderr * np.sqrt(np.mean(x**2)))
