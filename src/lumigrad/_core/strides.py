"""Arithmetic on strides, counted in elements."""

import itertools
import math

from .types import Shape


def row_major_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= size
    return tuple(strides[::-1])


def is_row_major(shape: Shape, strides: Shape) -> bool:
    step = 1
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if size != 1 and stride != step:
            return 0 in shape
        step *= size
    return True


def reshape_groups(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """Pairs of runs of axes that hold the same elements. Axes of length one are left out, and the
    shapes must not be empty."""
    sources = [axis for axis, size in enumerate(old) if size != 1][::-1]
    targets = [axis for axis, size in enumerate(new) if size != 1][::-1]
    groups = []
    while sources:
        source, target = [sources.pop()], [targets.pop()]
        while gap := math.prod(old[i] for i in source) - math.prod(new[i] for i in target):
            if gap < 0:
                source.append(sources.pop())
            else:
                target.append(targets.pop())
        groups.append((source, target))
    return groups


def reshaped_strides(old: Shape, strides: Shape, new: Shape) -> Shape | None:
    """The strides that show the same memory in the shape `new`, if there are any."""
    if is_row_major(old, strides):
        return row_major_strides(new)
    result = [0] * len(new)
    for source, target in reshape_groups(old, new):
        for outer, inner in itertools.pairwise(source):
            if strides[outer] != strides[inner] * old[inner]:
                return None
        step = strides[source[-1]]
        for axis in reversed(target):
            result[axis] = step
            step *= new[axis]
    return tuple(result)
