"""Differences, integrals, interpolation, convolution and polynomials of sampled functions."""

from __future__ import annotations

import operator

import numpy as np

from .. import _primitives as P
from .._core import BOOL, FLOAT64
from .._core.errors import ArgumentError, ShapeError
from .._core.typing import Array, ArrayLike, Axis, Operand
from .axes import many_axes, one_axis
from .convert import as_array, common_dtype, is_weak, unwrap, wrap
from .dispatch import implements
from .errors import NoRule
from .products import contract, operands


def _part(x: Array, axis: int, start: int | None, stop: int | None) -> Array:
    return x[(*[slice(None)] * axis, slice(start, stop))]


@implements(np.diff)
def _diff(
    a: ArrayLike,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Array:
    x, n = as_array(a), operator.index(n)
    if n < 0:
        raise ArgumentError(f"np.diff: the order must not be negative, got {n}.")
    axis = one_axis(axis, x.ndim)
    if n and (prepend is not None or append is not None):
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        parts = [as_array(part) for part in (prepend, x, append) if part is not None]
        x = np.concatenate([p if p.ndim else np.broadcast_to(p, edge) for p in parts], axis)
    difference = np.not_equal if x.dtype == BOOL else np.subtract
    for _ in range(n):
        x = difference(_part(x, axis, 1, None), _part(x, axis, None, -1))
    return x


@implements(np.ediff1d)
def _ediff1d(
    ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None
) -> Array:
    steps = _diff(as_array(ary).ravel())
    parts = [as_array(part).ravel() for part in (to_begin, steps, to_end) if part is not None]
    return np.concatenate(parts, dtype=steps.dtype)


@implements(np.gradient)
def _gradient(f: ArrayLike, *varargs: ArrayLike, axis: Axis = None, edge_order: int = 1) -> Operand:
    y = as_array(f)
    y = y if y.dtype.kind in "fc" else y.astype(FLOAT64)
    axes, spacings = many_axes(axis, y.ndim), varargs or (1.0,)
    if len(spacings) == 1 and np.ndim(spacings[0]) == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise ArgumentError(
            f"np.gradient: expected a spacing for each of {len(axes)} axes and edge_order 1 or 2, "
            f"got {len(spacings)} and {edge_order}."
        )
    results = [
        _slopes(y, along, spacing, edge_order)
        for along, spacing in zip(axes, spacings, strict=True)
    ]
    return results[0] if len(results) == 1 else tuple(results)


def _slopes(y: Operand, axis: int, spacing: Operand, edge_order: int) -> Array:
    size = y.shape[axis]
    if size <= edge_order or np.shape(spacing) not in ((), (size,)):
        raise ShapeError(
            f"np.gradient: axis {axis} of {y.shape} needs more than {edge_order} samples, and one "
            f"spacing or a coordinate for each; got {np.shape(spacing)}."
        )

    def part(x: Operand, start: int | None, stop: int | None) -> Operand:
        return _part(x, axis, start, stop) if np.ndim(x) else x

    gaps = spacing if is_weak(spacing) else as_array(spacing)
    if np.ndim(gaps):
        gaps = np.diff(gaps * 1.0).reshape([-1 if i == axis else 1 for i in range(y.ndim)])
    secants = _diff(y, axis=axis) / gaps
    # Each slope is that of the parabola through three samples.
    before, after = part(gaps, None, -1), part(gaps, 1, None)
    early, late = before / (before + after), after / (before + after)
    if np.ndim(gaps):
        # Between even gaps the middle sample does not count, even if it is NaN.
        middle = part(y, 1, -1)
        middle = np.where((before == after) & ~np.isfinite(middle), 0, middle)
        inner = part(y, 2, None) * (early / after) - part(y, None, -2) * (late / before)
        inner = inner + middle * ((after - before) / before / after)
    else:
        inner = (part(y, 2, None) - part(y, None, -2)) / (2.0 * gaps)
    first, last = part(secants, None, 1), part(secants, -1, None)
    if edge_order == 2:
        first = first * (1 + part(early, None, 1)) - part(secants, 1, 2) * part(early, None, 1)
        last = last * (1 + part(late, -1, None)) - part(secants, -2, -1) * part(late, -1, None)
    return np.concatenate([first, inner, last], axis, dtype=y.dtype)


@implements(np.trapezoid)
def _trapezoid(y: Operand, x: Operand = None, dx: Operand = 1.0, axis: int = -1) -> Array:
    y = as_array(y)
    along = one_axis(axis, y.ndim)
    if x is not None and np.ndim(x) == 1:
        dx = _diff(x).reshape([len(x) - 1 if i == along else 1 for i in range(y.ndim)])
    elif x is not None:
        dx = _diff(x, axis=axis)
    return (dx * (_part(y, along, 1, None) + _part(y, along, None, -1)) / 2.0).sum(axis)


@implements(np.unwrap)
def _unwrap(
    p: ArrayLike, discont: Operand = None, axis: int = -1, *, period: Operand = 2 * np.pi
) -> Array:
    x = as_array(p)
    dtype = common_dtype(x, period)
    steps = _diff(wrap(P.stop_gradient(unwrap(x))), axis=axis)
    turns = np.sign(steps) * np.ceil(np.abs(steps) / period - 0.5)
    turns = np.where(np.abs(steps) < (period / 2 if discont is None else discont), 0, turns)
    widths = [(int(i == one_axis(axis, x.ndim)), 0) for i in range(x.ndim)]
    return (x - period * np.pad(np.cumsum(turns, axis), widths)).astype(dtype)


@implements(np.interp)
def _interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: Operand = None,
    right: Operand = None,
    period: Operand = None,
) -> Array:
    x, xp, fp = (as_array(item).astype(FLOAT64) for item in (x, xp, fp))
    if not x.size and xp.shape == fp.shape == (0,):  # NumPy 2.5 allows it
        return x
    if xp.ndim != 1 or xp.shape != fp.shape or not len(xp):
        raise ShapeError(
            f"np.interp: xp and fp must be vectors of one length, got {xp.shape} and {fp.shape}."
        )
    if period is not None:
        period, left, right = abs(period), None, None
        x, xp = x % period, xp % period
        order = np.argsort(xp)
        xp, fp = xp[order], fp[order]
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    segment = np.clip(np.searchsorted(xp, x, "right") - 1, 0, max(len(xp) - 2, 0))
    x0, x1, y0, y1 = (np.take(v, segment + i, mode="clip") for v in (xp, fp) for i in (0, 1))
    below, above, flat = x < xp[0], x > xp[-1], x0 == x1
    # The line is drawn from the end that `x` is at, or else from one that is finite.
    from_right = (x == x1) | flat | (x != x0) & (np.isinf(x0) | np.isinf(y0))
    start = np.where(from_right, x1, x0)
    stays = below | above | (x == start)
    # A sample is its own value, even beside one that is NaN or infinite.
    rise, width = y1 - y0, np.where(flat, 1.0, x1 - x0)
    level = flat | (stays | (y0 == y1)) & ~np.isfinite(rise / width)
    offset = np.where(below | above | np.isinf(x) | (len(xp) == 1), 0.0, x - start)
    y = np.where(from_right, y1, y0) + np.where(level, 0.0, rise) / width * offset
    y = np.where(below, fp[0] if left is None else left, y)
    return wrap(unwrap(np.where(above, fp[-1] if right is None else right, y)))


@implements(np.correlate)
def _correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> Array:
    signal, kernel = operands(np.atleast_1d(as_array(a)), np.atleast_1d(as_array(v)))
    if any(len(x.shape) != 1 or 0 in x.shape for x in (signal, kernel)):
        raise ShapeError(f"expected two vectors with elements, got {signal.shape}, {kernel.shape}.")
    if signal.shape < kernel.shape:
        return _correlate(v, a, mode)[::-1].conj().copy()
    (size,) = kernel.shape
    widths = {"valid": (0, 0), "same": (size // 2, (size - 1) // 2), "full": (size - 1, size - 1)}
    if mode not in widths:
        raise ArgumentError(f"mode must be 'valid', 'same' or 'full', got {mode!r}.")
    windows = P.unfold(P.pad(signal, [widths[mode]]), P.Window((size,), (1,), (1,)))
    if mode == "valid" or kernel.dtype.kind not in "fc":
        return wrap(contract(windows, P.conjugate(kernel), "ik", "k", "i"))
    # A NaN in the kernel spoils only the sums in which it meets the signal, and not the padding.
    missing = P.is_nan(kernel)
    sums = contract(windows, P.conjugate(P.select(missing, 0, kernel)), "ik", "k", "i")
    places = P.positions(kernel.shape, 0)
    first = P.reduce_min(P.select(missing, places, 2**62), [0])
    last = P.reduce_max(P.select(missing, places, -(2**62)), [0])
    starts = np.arange(sums.shape[0]) - widths[mode][0]  # of each window, in the signal
    spoilt = (starts + wrap(last) >= 0) & (starts + wrap(first) < signal.shape[0])
    return wrap(sums) * np.where(spoilt, np.nan, 1).astype(sums.dtype)


@implements(np.convolve)
def _convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> Array:
    a, v = np.atleast_1d(as_array(a), as_array(v))
    longer, shorter = (v, a) if len(v) > len(a) else (a, v)
    return _correlate(longer, shorter[::-1].conj(), mode)


@implements(np.polyval)
def _polyval(p: ArrayLike, x: ArrayLike) -> Array:
    coefficients, x = as_array(p), as_array(x)
    total = np.zeros_like(x)
    for position, coefficient in enumerate(coefficients):
        total = (total * x if position else total) + coefficient
    return total


@implements(np.polyder)
def _polyder(p: ArrayLike, m: int = 1) -> Array:
    coefficients = as_array(p)
    for _ in range(m):
        coefficients = coefficients[:-1] * np.arange(len(coefficients) - 1, 0, -1)
    return coefficients


@implements(np.polyint)
def _polyint(p: ArrayLike, m: int = 1) -> Array:
    coefficients = as_array(p)
    for _ in range(m):
        coefficients = np.append(coefficients / np.arange(len(coefficients), 0, -1), 0.0)
    return coefficients


def _aligned(*polynomials: ArrayLike) -> list[Array]:
    arrays = [np.atleast_1d(as_array(p)) for p in polynomials]
    return [np.pad(p, (max(map(len, arrays)) - len(p), 0)) for p in arrays]


@implements(np.polyadd)
def _polyadd(a1: ArrayLike, a2: ArrayLike) -> Array:
    return np.add(*_aligned(a1, a2))


@implements(np.polysub)
def _polysub(a1: ArrayLike, a2: ArrayLike) -> Array:
    return np.subtract(*_aligned(a1, a2))


@implements(np.polymul)
def _polymul(a1: ArrayLike, a2: ArrayLike) -> Array:
    return np.convolve(_of_full_degree(a1), _of_full_degree(a2))


def _of_full_degree(p: ArrayLike) -> Array:
    """NumPy drops leading zeros, which would drop their derivatives. Under `jit` it is a guard."""
    coefficients = np.atleast_1d(as_array(p))
    if coefficients.ndim != 1 or not len(coefficients) or coefficients[0] == 0:
        raise NoRule("of anything but a vector that starts with a nonzero coefficient")
    return coefficients


@implements(np.roots)
def _roots(p: ArrayLike) -> Array:
    """The eigenvalues of the companion matrix."""
    coefficients = _of_full_degree(p) + 0.0
    if len(coefficients) < 2:
        return as_array(np.zeros(0))
    top = -coefficients[1:] / coefficients[0]
    return np.linalg.eigvals(np.vstack([top, np.eye(len(top) - 1, len(top), dtype=top.dtype)]))


@implements(np.polyfit)
def _polyfit(x: ArrayLike, y: ArrayLike, deg: int, *, w: ArrayLike | None = None) -> Array:
    design = _vander(as_array(x) + 0.0, operator.index(deg) + 1)
    if w is not None:
        design, y = design * as_array(w)[:, None], (as_array(y).T * as_array(w)).T
    scales = np.linalg.norm(design, axis=0)  # columns of one length are better conditioned
    return (np.linalg.lstsq(design / scales, as_array(y) + 0.0)[0].T / scales).T


@implements(np.vander)
def _vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:
    x = as_array(x)
    if x.ndim != 1:
        raise ShapeError(f"np.vander: expected a vector, got shape {x.shape}.")
    count, x = len(x) if N is None else N, x.astype(np.promote_types(x.dtype, int))
    powers = np.ones_like(x, shape=(len(x), count))
    powers[:, 1:] = x[:, None]
    powers = np.cumprod(powers, axis=1)
    return powers if increasing else powers[:, ::-1].copy()
