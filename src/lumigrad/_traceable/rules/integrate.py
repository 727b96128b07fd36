"""The rules of `scipy.integrate` that work on samples."""

import numpy as np

from ..._core import Value
from ..._core.errors import ArgumentError, ShapeError
from ..._numpy_api import as_array

__all__ = ["cumulative_trapezoid", "simpson", "trapezoid"]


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
