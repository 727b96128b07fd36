"""Launches of kernels that run a routine on each array of a stack."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ..._core import ArrayType, Shape
from .kernels import OperandLayout, RoutineKernel
from .launches import axes_of, launch, merged
from .memory import Ref, allocate
from .steps import Launch


def routine_launch(
    routine: Callable[..., None],
    stack: Shape,
    refs: Sequence[Ref],
    options: Sequence[int | bool],
    sizes: Shape,
    cycles: float,
    tiles: int = 1,
    lanes: int = 1,
) -> Launch:
    """Each ref's shape begins with `stack`. `sizes` and `cycles` are those of one array."""
    axes = merged(axes_of(stack, refs))
    operands = tuple(
        OperandLayout(ref.dtype, (*[axis.strides[i] for axis in axes], *ref.strides[len(stack) :]))
        for i, ref in enumerate(refs)
    )
    shape = (*[axis.size for axis in axes], *sizes)
    kernel = RoutineKernel(routine, tuple(options), shape, len(axes), tiles, lanes, 0, operands)
    return launch(kernel, refs, routine.__name__, cycles * math.prod(stack))


def for_all(ref: Ref, stack: Shape) -> Ref:
    """`ref` broadcast over the leading axes `stack`."""
    return ref.broadcast((*stack, *ref.shape), range(len(stack)))


def work_array(like: ArrayType, stack: Shape) -> Ref:
    """A work array that all arrays of a stack reuse. Their launch must then be `in_order`."""
    return for_all(allocate(like), stack)
