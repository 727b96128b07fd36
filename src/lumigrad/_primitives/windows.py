"""Sliding windows over the trailing axes, and their transpose. Convolution and pooling reduce to
these, and the native executor reads and writes them in place, without copies."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._core import ArrayType, Primitive, Shape, Typed, Value
from .._core.errors import GraphError
from .._core.primitive import AxisLabels
from .rules import linear
from .shapes import labelled


class Window(NamedTuple):
    """One number in each field for each trailing axis."""

    size: Shape
    stride: Shape
    dilation: Shape

    def counts(self, lengths: Shape) -> Shape:
        """How many windows fit along axes of these lengths."""
        return tuple(
            max((length - dilation * (size - 1) - 1) // stride + 1, 0)
            for length, size, stride, dilation in zip(lengths, *self, strict=True)
        )

    def shape(self, shape: Shape) -> Shape:
        leading = len(shape) - len(self.size)
        return (*shape[:leading], *self.counts(shape[leading:]), *self.size)

    def strides(self, strides: Shape) -> Shape:
        leading = len(strides) - len(self.size)
        spatial = strides[leading:]
        between = [a * b for a, b in zip(spatial, self.stride, strict=True)]
        within = [a * b for a, b in zip(spatial, self.dilation, strict=True)]
        return (*strides[:leading], *between, *within)


def unfold(x: Value, window: Window) -> Value:
    """(..., *lengths) -> (..., *counts, *window.size)"""
    return unfold_p.bind(x, window=window)


def fold(x: Value, window: Window, lengths: Shape) -> Value:
    """(..., *counts, *window.size) -> (..., *lengths), adding where windows overlap."""
    return fold_p.bind(x, window=window, lengths=tuple(lengths))


def _unfold_evaluate(x: np.ndarray, *, window: Window, writeable: bool = False) -> np.ndarray:
    shape, strides = window.shape(x.shape), window.strides(x.strides)
    return np.lib.stride_tricks.as_strided(x, shape, strides, writeable=writeable)


def _unfold_type(x: ArrayType, *, window: Window) -> ArrayType:
    if any(number < 1 for field in window for number in field):
        raise GraphError(f"unfold: {window} is not positive")
    return ArrayType(window.shape(x.shape), x.dtype)


def _fold_type(x: Typed, *, window: Window, lengths: Shape) -> ArrayType:
    result = ArrayType((*x.shape[: len(x.shape) - 2 * len(lengths)], *lengths), x.dtype)
    if _unfold_type(result, window=window).shape != x.shape:
        raise GraphError(f"fold: {x.shape} does not come from {window} over {lengths}")
    return result


def _fold_evaluate(x: np.ndarray, *, window: Window, lengths: Shape) -> np.ndarray:
    result = np.zeros(*_fold_type(x, window=window, lengths=lengths))
    view = _unfold_evaluate(result, window=window, writeable=True)
    for offset in np.ndindex(*window.size):
        view[(..., *offset)] += x[(..., *offset)]
    return result


def _batch(
    primitive: Primitive, values: Sequence[Value], batched: Sequence[bool], **params: object
) -> Value:
    return primitive.bind(values[0], **params)


def _labels(
    operands: Sequence[Shape], result: Shape, *, window: Window, lengths: Shape = ()
) -> list[AxisLabels]:
    leading = range(min(len(operands[0]), len(result)) - len(window.size))
    return [labelled(operands[0], leading), labelled(result, leading)]


unfold_p = Primitive(
    "unfold",
    evaluate=_unfold_evaluate,
    infer=_unfold_type,
    jvp=linear,
    transpose=lambda c, x, *, window: [fold(c, window, x.shape[len(x.shape) - len(window.size) :])],
    batch=_batch,
    labels=_labels,
    view=True,
)
fold_p = Primitive(
    "fold",
    evaluate=_fold_evaluate,
    infer=_fold_type,
    jvp=linear,
    transpose=lambda c, x, *, window, lengths: [unfold(c, window)],
    batch=_batch,
    labels=_labels,
    by_parts=True,
)
