"""Helpers for the `dependence` rules, which say what each element of a result depends on.

`lg.derivative` uses them to check that a function keeps its rows apart (`_autodiff/rows.py`). It
gives each element of the input a positive integer, its mark. The mark of a result's element is the
largest mark among the elements that it depends on, and zero if there is none.

A value's marks are an array of its shape. They keep their broadcast axes, so they stay small, and a
rule may give any array that broadcasts to the result's shape.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from .._core import Shape, Value, compact
from .._core.primitive import AxisLabels

Marks = np.ndarray
MARK = np.dtype(np.int32)


def merged(parts: Sequence[Marks], shape: Shape) -> Marks:
    """The marks of a result whose elements depend on the same position in each part."""
    return np.broadcast_to(functools.reduce(np.maximum, map(compact, parts)), shape)


def largest(marks: Marks, axes: Sequence[int], keepdims: bool = True) -> Marks:
    return np.asarray(compact(marks).max(tuple(axes), initial=0, keepdims=keepdims))


def varies(marks: Marks, axis: int) -> bool:
    """Whether the marks differ along `axis`."""
    return bool(np.any(compact(marks) != largest(marks, [axis])))


def by_labels(marks: Sequence[Marks], labels: Sequence[AxisLabels], shape: Shape) -> Marks:
    """An element depends on all that share its positions along the result's labelled axes."""
    result = list(labels[-1])
    parts = []
    for part, own in zip(marks, labels, strict=False):
        kept = [label for label in own if label is not None and label in result]
        folded = largest(part, [i for i, label in enumerate(own) if label not in kept], False)
        folded = folded.transpose([kept.index(label) for label in result if label in kept])
        parts.append(folded[tuple(slice(None) if label in kept else None for label in result)])
    return merged(parts, shape)


def by_leading_axes(marks: Sequence[Marks], shape: Shape, leading: int) -> Marks:
    """An element depends on all that share its positions along the first `leading` axes."""
    parts = []
    for part in marks:
        kept = leading if part.shape[:leading] == shape[:leading] else 0
        folded = largest(part, range(min(kept, part.ndim), part.ndim), keepdims=False)
        parts.append(folded.reshape(folded.shape + (1,) * (len(shape) - folded.ndim)))
    return merged(parts, shape)


def by_matrix(
    marks: Sequence[Marks], operands: Sequence[Value], shapes: Sequence[Shape], **params: object
) -> list[Marks]:
    """The rule of a primitive that works on each matrix of a stack alone."""
    return [by_leading_axes(marks, shape, marks[0].ndim - 2) for shape in shapes]
