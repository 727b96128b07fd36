"""np.pad, and the sliding windows that usually follow it."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _primitives as P
from .._core import Shape, Value
from .._core.errors import ArgumentError, ShapeError
from .._core.typing import Array, ArrayLike, Axis, Function, Operand
from .axes import Integers, as_shape, integers, one_axis
from .convert import as_array, converted, real_value, unwrap, view_of, wrap, wrap_array, wrap_view
from .dispatch import implements
from .errors import NoRule

_STATISTICS: dict[str, Function] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}
_COPYING = ("edge", "wrap", "reflect", "symmetric")
# Up to this many slices fuse better than a gather.
_FEW_RUNS = 5


def _pairs(item: Operand, ndim: int) -> Array:
    """A (before, after) pair for each axis."""
    return np.broadcast_to(item, (ndim, 2))


@implements(np.pad)
def _pad(
    array: ArrayLike,
    pad_width: ArrayLike,
    mode: Operand = "constant",
    *,
    constant_values: Operand = 0,
    end_values: ArrayLike = 0,
    stat_length: ArrayLike | None = None,
    reflect_type: str = "even",
) -> Array:
    x = unwrap(array)
    ndim, given = len(x.shape), real_value(pad_width, "the widths of np.pad")
    if isinstance(given, dict):
        by_axis = {one_axis(axis, ndim): width for axis, width in given.items()}
        given = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(ndim)]
    widths: list[Any] = [as_shape(pair) for pair in _pairs(given, ndim)]
    if mode == "empty" or (mode == "constant" and type(constant_values) in (int, float)):
        return wrap_array(P.pad(x, widths, constant_values) if ndim else x)
    if mode not in ("constant", "linear_ramp", *_COPYING, *_STATISTICS):
        raise NoRule(f"with the mode {mode!r}")
    for axis, pair in enumerate(widths):
        if not any(pair):
            continue
        if mode != "constant" and x.shape[axis] == 0:
            raise ShapeError(f"np.pad: the empty axis {axis} cannot be extended by {mode!r}.")
        if mode in _COPYING and reflect_type == "even":
            x = _take_constant(x, np.pad(np.arange(x.shape[axis]), pair, mode), axis)
        elif mode in _COPYING:
            x = _oddly_reflected(x, pair, mode, axis)
        else:
            option = {"constant": constant_values, "linear_ramp": end_values}.get(mode, stat_length)
            options = _pairs(option if mode in _STATISTICS else as_array(option), ndim)[axis]
            sides = [_side(x, axis, end, pair[end], mode, options[end]) for end in (0, 1)]
            x = P.concatenate([sides[0], x, sides[1]], axis)
    return wrap_array(x)


def _side(x: Value, axis: int, end: int, width: int, mode: str, option: Operand) -> Value:
    """What goes before (`end` 0) or after (`end` 1) the array along `axis`."""
    lines = np.moveaxis(wrap(x), axis, 0)[:: -1 if end else 1]
    if mode == "constant":
        side = option
    elif mode == "linear_ramp":
        side = np.linspace(option, lines[0], width, endpoint=False, dtype=x.dtype)
        side = side[:: -1 if end else 1]
    else:
        side = _STATISTICS[mode](lines[:option], axis=0)
        side = side if x.dtype.kind in "fc" else np.round(side)
    filled = P.broadcast_to(converted(side, x.dtype), (width, *lines.shape[1:]))
    return P.move_axis(filled, 0, axis)


def _oddly_reflected(x: Value, widths: Shape, mode: Operand, axis: int) -> Value:
    """Padding with `reflect_type="odd"`. Each new element is its mirror image, perhaps negated,
    plus multiples of the first and last elements. NumPy gives those three factors when it pads
    masks of the interior and of each end."""
    size = x.shape[axis]
    places = np.arange(size)
    masks = [(places > 0) & (places < size - 1), places == 0, (places > 0) & (places == size - 1)]
    sources = [
        _take_constant(x, np.pad(places, widths, mode), axis),
        *(P.take_range(x, axis, end, end + 1) for end in (0, size - 1)),
    ]
    shape, terms = sources[0].shape, []
    for mask, source in zip(masks, sources, strict=True):
        factors = np.pad(mask.astype(int), widths, mode, reflect_type="odd")
        factors = P.broadcast(factors.astype(x.dtype), shape, P.without(range(len(shape)), [axis]))
        # A NaN times zero would spread to elements that do not depend on it.
        terms.append(
            P.multiply(P.select(P.equal(factors, 0), 0, P.broadcast_to(source, shape)), factors)
        )
    return functools.reduce(P.add, terms)


def _take_constant(x: Value, sources: np.ndarray, axis: int) -> Value:
    """np.take at constant positions, as slices and repeats if a few of them will do."""
    runs: list[tuple[int, int, int]] = []
    start = 0
    while start < len(sources) and len(runs) < _FEW_RUNS:
        steps = np.diff(sources[start:])
        step = int(steps[0]) if len(steps) else 1
        count = 1 + int(np.argmax(np.append(steps != step, True)))
        runs.append((int(sources[start]), step, count))
        start += count
    if start < len(sources):
        return unwrap(np.take(wrap(x), sources, axis))

    def piece(first: int, step: int, count: int) -> Value:
        if step:
            return P.take_range(x, axis, first, first + step * count, step)
        shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
        return P.broadcast_to(P.take_range(x, axis, first, first + 1), shape)

    return P.concatenate([piece(*run) for run in runs], axis)


@dataclass(frozen=True)
class _SlidingWindows:
    """Windows along one axis, whose elements get a new last axis."""

    axis: int
    size: int

    def read(self, parent: Value) -> Value:
        windows = P.unfold(P.move_axis(parent, self.axis, -1), P.Window((self.size,), (1,), (1,)))
        return P.move_axis(windows, -2, self.axis)


@implements(np.lib.stride_tricks.sliding_window_view)
def _sliding_window_view(
    x: Operand, window_shape: Integers, axis: Axis = None, *, subok: bool = False
) -> Array:
    view, sizes = view_of(x), integers(window_shape)
    ndim = len(view.shape)
    axes = range(ndim) if axis is None else [one_axis(item, ndim) for item in integers(axis)]
    if len(axes) != len(sizes):
        raise ArgumentError(f"sliding_window_view: {len(axes)} axes, but the window is {sizes}.")
    for along, size in zip(axes, sizes, strict=True):
        shape = list(view.shape)
        if not 0 < size <= shape[along]:
            raise ShapeError(f"sliding_window_view: the window {sizes} does not fit {x.shape}.")
        shape[along] -= size - 1
        strides = (*view.strides, view.strides[along])
        view = view.derived(_SlidingWindows(along, size), (*shape, size), strides)
    return wrap_view(view)
