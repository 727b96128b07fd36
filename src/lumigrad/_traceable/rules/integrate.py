"""`scipy.integrate`: the integrals of samples and of functions."""

from itertools import pairwise

import numpy as np
import scipy.integrate

from ..._autodiff import stop_gradient, vmap
from ..._core import Value
from ..._core.diagnosis import Untraceable
from ..._core.errors import ArgumentError, ShapeError, TraceError
from ..._core.substituted import SUBSTITUTED
from ..._core.typing import Function, Operand
from ..._numpy_api import as_array
from ..._numpy_api.convert import real_value
from .arguments import as_arguments, unsupported
from .branches import on_constants
from .initial_values import odeint, solve_ivp  # noqa: F401

__all__ = SUBSTITUTED["scipy.integrate"]

# `quad` takes each panel's integral from the first Gauss rule, and its error from the second.
_FINE, _COARSE = (np.polynomial.legendre.leggauss(count) for count in (20, 11))
# Enough that a smooth integrand seldom needs more, since each new division costs a recording.
_FIRST_PANELS = 7
# Enough for a kink, but not for a jump, whose movement the derivative would miss.
_MOST_HALVINGS, _MOST_PANELS = 14, 1024


def _samples(name: str, y: Value, x: Value, dx: Value, axis: int) -> tuple[Value, Value]:
    """The values, and the widths of the intervals between them, along the last axis."""
    y = np.moveaxis(as_array(y), axis, -1)
    if x is None:
        return y, dx * np.ones(max(y.shape[-1] - 1, 0), np.result_type(y.real.dtype, 1.0))
    x = as_array(x)
    x = x if x.ndim == 1 else np.moveaxis(x, axis, -1)
    if x.ndim not in (1, y.ndim) or x.shape[-1] != y.shape[-1]:
        raise ShapeError(f"{name}: x has to be a vector as long as y's axis, or have y's shape.")
    return y, np.diff(x)


def trapezoid(y: Value, x: Value = None, dx: Value = 1.0, axis: int = -1) -> Value:
    return np.trapezoid(as_array(y), None if x is None else as_array(x), dx, axis)


def cumulative_trapezoid(
    y: Value, x: Value = None, dx: Value = 1.0, axis: int = -1, initial: Value = None
) -> Value:
    if initial is not None and initial != 0:
        raise ArgumentError(f"cumulative_trapezoid: initial must be None or 0, got {initial}.")
    y, widths = _samples("cumulative_trapezoid", y, x, dx, axis)
    totals = np.cumsum(widths * (y[..., 1:] + y[..., :-1]) / 2, axis=-1)
    if initial is not None:
        totals = np.pad(totals, [(0, 0)] * (y.ndim - 1) + [(1, 0)])
    return np.moveaxis(totals, -1, axis)


def _ratio(top: Value, bottom: Value) -> Value:
    """An interval of no width has no weight."""
    return np.where(bottom == 0, 0, top / np.where(bottom == 0, 1, bottom))


def simpson(y: Value, x: Value = None, *, dx: Value = 1.0, axis: int = -1) -> Value:
    """A parabola through each pair of intervals. One left over takes the last three points'."""
    y, widths = _samples("simpson", y, x, dx, axis)
    count = widths.shape[-1]
    if count == 1:
        return widths[..., 0] * (y[..., 0] + y[..., 1]) / 2
    paired = count - count % 2
    left, right = widths[..., 0:paired:2], widths[..., 1:paired:2]
    span = left + right
    heights = (
        y[..., 0:paired:2] * (2 - _ratio(right, left))
        + y[..., 1:paired:2] * span * _ratio(span, left * right)
        + y[..., 2 : paired + 1 : 2] * (2 - _ratio(left, right))
    )
    total = np.sum(span / 6 * heights, axis=-1)
    if paired == count:
        return total
    left, right = widths[..., -2], widths[..., -1]
    last = (
        y[..., -1] * _ratio(2 * right + 3 * left, left + right)
        + y[..., -2] * _ratio(right + 3 * left, left)
        - y[..., -3] * _ratio(right**2, left * (left + right))
    )
    return total + right / 6 * last


def quad(func: Function, a: Value, b: Value, args: Operand = (), **options: Operand) -> Value:
    args = as_arguments(args)
    if (plain := on_constants(scipy.integrate.quad, func, a, b, args, **options)) is not None:
        return plain
    for name in sorted(options.keys() - {"epsabs", "epsrel", "limit", "points"}):
        if options[name]:
            raise unsupported("scipy.integrate.quad", f"{name}=")
    ends = [a, b]
    if options.get("points") is not None:
        inner = np.clip(np.sort(as_array(options["points"])), np.minimum(a, b), np.maximum(a, b))
        ends[1:1] = inner if a < b else inner[::-1]
    tolerances = options.get("epsabs", 1.49e-8), options.get("epsrel", 1.49e-8)
    parts = [
        _integral(lambda x: func(x, *args), start, end, *tolerances)
        for start, end in pairwise(ends)
    ]
    return tuple(map(sum, zip(*parts, strict=True)))


def _spread(u: Value, a: Value, b: Value) -> tuple[Value, Value]:
    """Maps the unit interval onto the range, and gives that map's slope too."""
    if np.isinf(a) and np.isinf(b):
        sign = (np.sign(b) - np.sign(a)) / 2
        return sign * (1 / (1 - u) - 1 / u), sign * (1 / (1 - u) ** 2 + 1 / u**2)
    if np.isinf(a):
        x, slope = _spread(u, b, a)
        return x, -slope
    # A slope of zero at a finite end takes away a singularity such as that of 1 / sqrt(x).
    if np.isinf(b):
        return a + np.sign(b) * u**2 / (1 - u), np.sign(b) * u * (2 - u) / (1 - u) ** 2
    return a + (b - a) * u**2 * (3 - 2 * u), (b - a) * 6 * u * (1 - u)


def _heights(f: Function, x: Value) -> Value:
    try:
        return as_array(vmap(f)(x))
    except TraceError:  # it branches in Python, and so needs one point at a time
        return as_array([f(point) for point in x])


def _integral(f: Function, a: Value, b: Value, atol: float, rtol: float) -> tuple[Value, Value]:
    """The integral and its error. Panels are halved until each has its share of the tolerance."""
    width = 1 / _FIRST_PANELS
    starts, nodes = np.arange(_FIRST_PANELS) * width, np.r_[_FINE[0], _COARSE[0]]
    total: Value = 0.0
    error: Value = 0.0
    for _ in range(_MOST_HALVINGS):
        x, slope = _spread(np.add.outer(starts, width * (nodes + 1) / 2).ravel(), a, b)
        heights = _heights(f, x).reshape(x.shape) * slope
        heights = heights.reshape(len(starts), -1) * (width / 2)
        areas = heights[:, : len(_FINE[1])] @ _FINE[1]
        errors = stop_gradient(abs(areas - heights[:, len(_FINE[1]) :] @ _COARSE[1]))
        allowed = np.maximum(atol, rtol * abs(total + areas.sum())) / _FIRST_PANELS
        is_rough = np.array(real_value(errors > allowed, "the panels of scipy.integrate.quad"))
        total, error = total + areas[~is_rough].sum(), error + errors[~is_rough].sum()
        if not is_rough.any():
            return total, error
        width /= 2
        starts = np.r_[starts[is_rough], starts[is_rough] + width]
        if len(starts) > _MOST_PANELS:
            break
    raise Untraceable(
        "scipy.integrate.quad did not converge on traced values",
        "If the integrand has a jump or a singularity, name its place in points=.",
    )
