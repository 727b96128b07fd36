"""`scipy.interpolate`: piecewise polynomials whose knots, values or points may be traced."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import scipy.interpolate

from ..._core import Value
from ..._core.errors import ArgumentError, ShapeError
from ..._numpy_api import as_array
from ..proxies import TracedObject, is_traced
from .arguments import inexact, require, unsupported
from .linalg import solve_banded

__all__ = [
    "CubicSpline",
    "RegularGridInterpolator",
    "evaluate_grid",
    "evaluate_interp1d",
    "evaluate_pieces",
    "interp1d",
    "splev",
    "splrep",
]

_NAMED_ENDS = {"natural": (2, 0.0), "clamped": (1, 0.0)}


def _interval(knots: Value, x: Value, side: Literal["left", "right"] = "right") -> Value:
    """Which interval holds each point. Points beyond the ends belong to the outermost ones."""
    return np.clip(np.searchsorted(as_array(knots), x, side) - 1, 0, len(knots) - 2)


def _trailing(x: Value, count: int) -> Value:
    return np.reshape(x, np.shape(x) + (1,) * count)


def _to_axis(result: Value, count: int, axis: int) -> Value:
    """The first `count` axes, which are the points', go where the knots' axis was."""
    return np.moveaxis(result, range(count), range(axis, axis + count))


def _samples(name: str, x: Value, y: Value, axis: int) -> tuple[Value, Value, int]:
    (x,), (y,) = inexact(x), inexact(y)
    if x.ndim != 1 or len(x) < 2 or not y.ndim or y.shape[axis] != len(x):
        raise ShapeError(f"{name}: x of shape {x.shape} does not go with y of shape {y.shape}.")
    return x, np.moveaxis(y, axis, 0), axis % y.ndim


class _Interpolator(TracedObject):
    def __getattr__(self, name: str) -> Value:
        if name.startswith("_") or name == "mask":
            raise AttributeError(name)
        raise unsupported(f"scipy.interpolate.{type(self).__name__}", f".{name}")


class PPoly(_Interpolator):
    """`c[k, i]` multiplies a power of `x - knots[i]`, the highest first, as in SciPy."""

    def __init__(self, c: Value, x: Value, extrapolate: bool | str, axis: int) -> None:
        self.c, self.x, self.extrapolate, self.axis = as_array(c), as_array(x), extrapolate, axis

    def derivative(self, nu: int = 1) -> "PPoly":
        if nu < 0:
            raise unsupported("a spline", "a negative nu")
        factors = [math.perm(power, nu) for power in range(len(self.c) - 1, nu - 1, -1)] or [0]
        c = self.c[: len(factors)] * _trailing(np.array(factors), self.c.ndim - 1)
        return PPoly(c, self.x, self.extrapolate, self.axis)

    def __call__(self, x: Value, nu: int = 0, extrapolate: bool | str | None = None) -> Value:
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        x, knots, extra = as_array(x), self.x, self.c.ndim - 2
        require(knots[0] < knots[-1], "a spline with traced values needs rising breakpoints")
        if extrapolate == "periodic":
            x = knots[0] + (x - knots[0]) % (knots[-1] - knots[0])
        interval = _interval(knots, x)
        offset = _trailing(x - knots[interval], extra)
        result: Value = 0.0
        for row in (self.derivative(nu) if nu else self).c:
            result = result * offset + row[interval]
        if not extrapolate:
            result = np.where(_trailing((x < knots[0]) | (x > knots[-1]), extra), np.nan, result)
        return _to_axis(as_array(result), x.ndim, self.axis)


def _end_equation(condition: Value, widths: Value, slopes: Value, sign: int) -> Value:
    """The factors of the slopes at the outer two knots, and the right-hand side. The intervals
    are counted from that end, which is the first if `sign` is 1."""
    if isinstance(condition, str) and condition == "not-a-knot":
        if len(widths) == 1:
            return 1.0, 0.0, slopes[0]
        near, far = widths[0], widths[1]
        right = ((3 * near + 2 * far) * far * slopes[0] + near**2 * slopes[1]) / (near + far)
        return far, near + far, right
    order, value = _NAMED_ENDS.get(condition, (0, 0)) if isinstance(condition, str) else condition
    if order not in (1, 2):
        raise unsupported("scipy.interpolate.CubicSpline", f"bc_type={condition!r}")
    value = as_array(value) + np.zeros(slopes.shape[1:])
    if order == 1:
        return 1.0, 0.0, value
    return 2.0, 1.0, 3 * slopes[0] - sign * value * widths[0] / 2


def CubicSpline(
    x: Value,
    y: Value,
    axis: int = 0,
    bc_type: Value = "not-a-knot",
    extrapolate: bool | str | None = None,
) -> PPoly:
    """A continuous curvature gives a tridiagonal system for the slopes at the knots."""
    x, y, axis = _samples("CubicSpline", x, y, axis)
    widths = np.diff(x)
    require(widths > 0, "CubicSpline: x must be strictly increasing")
    steps = _trailing(widths, y.ndim - 1)
    slopes = np.diff(y, axis=0) / steps
    ends = (bc_type, bc_type) if isinstance(bc_type, str) else tuple(bc_type)
    first = _end_equation(ends[0], widths, slopes, 1)
    last = _end_equation(ends[1], widths[::-1], slopes[::-1], -1)
    if len(x) == 3 and ends == ("not-a-knot",) * 2:  # both say the same, so take the parabola
        first, last = (1.0, 1.0, 2 * slopes[0]), (1.0, 1.0, 2 * slopes[1])
    bands = [
        np.hstack([0.0, first[1], widths[:-1]]),
        np.hstack([first[0], 2 * (widths[:-1] + widths[1:]), last[0]]),
        np.hstack([widths[1:], last[1], 0.0]),
    ]
    inner = 3 * (steps[1:] * slopes[:-1] + steps[:-1] * slopes[1:])
    right = np.concatenate([as_array(first[2])[None], inner, as_array(last[2])[None]])
    tangents = solve_banded((1, 1), bands, right.reshape(len(x), -1)).reshape(y.shape)
    excess = (tangents[:-1] + tangents[1:] - 2 * slopes) / steps
    c = [excess / steps, (slopes - tangents[:-1]) / steps - excess, tangents[:-1], y[:-1]]
    return PPoly(np.stack(c), x, True if extrapolate is None else extrapolate, axis)


def evaluate_pieces(plain: Value, x: Value, nu: int = 0, extrapolate: bool | None = None) -> Value:
    """One of SciPy's own, such as a CubicSpline or a PchipInterpolator, at traced points."""
    return PPoly(plain.c, plain.x, plain.extrapolate, plain.axis)(x, nu, extrapolate)


class _Representation(TracedObject):
    """What `splrep` gives, for `splev` alone."""

    def __init__(self, spline: PPoly) -> None:
        self.spline = spline

    def __getitem__(self, index: Value) -> Value:
        raise unsupported("scipy.interpolate.splrep", "a use of its knots or coefficients")


def splrep(x: Value, y: Value, *, k: int = 3, s: float | None = None) -> _Representation:
    """With no smoothing, FITPACK chooses the knots of the not-a-knot spline."""
    if k != 3 or s:
        raise unsupported("scipy.interpolate.splrep", "k= other than 3, or s= other than 0")
    return _Representation(CubicSpline(x, y))


def splev(x: Value, tck: Value, der: int = 0) -> Value:
    if type(tck) is _Representation:
        return tck.spline(x, der)
    if type(tck) not in (tuple, list) or is_traced(tck) or np.ndim(tck[1]) != 1:
        raise unsupported("scipy.interpolate.splev", "a tck that is not from splrep")
    pieces = scipy.interpolate.PPoly.from_spline(tuple(tck))
    inner = slice(tck[2], -tck[2] or None)  # the outer knots are repeated
    return PPoly(pieces.c[:, inner], pieces.x[inner], True, 0)(x, der)


class interp1d(_Interpolator):
    def __init__(
        self,
        x: Value,
        y: Value,
        kind: str | int = "linear",
        axis: int = -1,
        copy: bool = True,
        bounds_error: bool | None = None,
        fill_value: Value = np.nan,
        assume_sorted: bool = False,
    ) -> None:
        if kind not in ("linear", "slinear", 1, "cubic", 3):
            raise unsupported("scipy.interpolate.interp1d", f"kind={kind!r}")
        x, y, self.axis = _samples("interp1d", x, y, axis)
        order = np.arange(len(x)) if assume_sorted else np.argsort(x, kind="stable")
        self.x, self._y = x[order], y[order]
        self.y = np.moveaxis(self._y, 0, self.axis)
        self._spline = CubicSpline(self.x, self._y) if kind in ("cubic", 3) else None
        self._extrapolates = isinstance(fill_value, str) and fill_value == "extrapolate"
        if self._extrapolates and bounds_error:
            raise ArgumentError("interp1d: cannot extrapolate and raise at the same time.")
        self.bounds_error = not self._extrapolates if bounds_error is None else bounds_error
        self.fill_value = fill_value

    def __call__(self, x: Value) -> Value:
        x, knots, y = as_array(x), self.x, self._y
        below, above = (_trailing(side, y.ndim - 1) for side in (x < knots[0], x > knots[-1]))
        if self._spline is not None:
            result = self._spline(x)
        else:
            left = _interval(knots, x, "left")
            share = _trailing((x - knots[left]) / (knots[left + 1] - knots[left]), y.ndim - 1)
            result = y[left] + share * (y[left + 1] - y[left])
        if self.bounds_error:
            require(~(below | above), "interp1d: a value in x_new is outside the range of x")
        elif not self._extrapolates:
            fill = self.fill_value
            low, high = fill if isinstance(fill, tuple) and len(fill) == 2 else (fill, fill)
            result = np.where(below, as_array(low), np.where(above, as_array(high), result))
        return _to_axis(as_array(result), x.ndim, self.axis)


def evaluate_interp1d(plain: Value, x: Value) -> Value:
    kind = plain._spline.k if plain._kind == "spline" else plain._kind
    fill = plain.fill_value
    return interp1d(plain.x, plain.y, kind, plain.axis, False, plain.bounds_error, fill, True)(x)


class RegularGridInterpolator(_Interpolator):
    def __init__(
        self,
        points: Sequence[Value],
        values: Value,
        method: str = "linear",
        bounds_error: bool = True,
        fill_value: Value = np.nan,
    ) -> None:
        self.grid, (self.values,) = tuple([inexact(p)[0] for p in points]), inexact(values)
        self.method, self.bounds_error, self.fill_value = method, bounds_error, fill_value
        if self.values.shape[: len(self.grid)] != tuple(map(len, self.grid)):
            raise ShapeError(f"RegularGridInterpolator: the grid is not {self.values.shape}.")

    def __call__(self, xi: Value, method: str | None = None) -> Value:
        if (method := method or self.method) != "linear":
            raise unsupported("scipy.interpolate.RegularGridInterpolator", f"method={method!r}")
        rank = len(self.grid)
        if isinstance(xi, tuple) and len(xi) > 1:
            xi = np.stack(np.broadcast_arrays(*map(as_array, xi)), -1)
        xi = as_array(xi[0] if isinstance(xi, tuple) else xi)
        xi = xi.reshape(-1, rank) if xi.ndim < 2 else xi
        if xi.shape[-1] != rank:
            raise ShapeError(f"RegularGridInterpolator: {xi.shape} holds no points of {rank} axes.")
        extra, outside, sides = self.values.ndim - rank, np.False_, []
        for knots, x in zip(self.grid, np.moveaxis(xi, -1, 0), strict=True):
            direction = np.sign(knots[-1] - knots[0])  # a grid may also fall
            knots, x = knots * direction, x * direction
            outside = outside | (x < knots[0]) | (x > knots[-1])
            left = _interval(knots, x)
            share = _trailing((x - knots[left]) / (knots[left + 1] - knots[left]), extra)
            sides.append([(left, 1 - share), (left + 1, share)])
        result: Value = 0.0
        for corner in itertools.product(*sides):
            index, weights = zip(*corner, strict=True)
            result = result + math.prod(weights) * self.values[index]
        if self.bounds_error:
            require(~outside, "RegularGridInterpolator: one of the requested xi is out of bounds")
        elif self.fill_value is not None:
            result = np.where(_trailing(outside, extra), self.fill_value, result)
        return result


def evaluate_grid(plain: Value, xi: Value, method: str | None = None) -> Value:
    settings = plain.method, plain.bounds_error, plain.fill_value
    return RegularGridInterpolator(plain.grid, plain.values, *settings)(xi, method)
