"""Builds the launches of elementwise, reducing and copying kernels, with loops that suit their
operands' strides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..._core import ArrayType, Shape
from .kernels import (
    CumulativeKernel,
    Formula,
    Kernel,
    LoopKernel,
    OperandLayout,
    ProductKernel,
    StoreOp,
    Term,
    TransposeKernel,
    has_long_sums,
    lanes_for,
    widest_tile,
)
from .memory import Ref, allocate
from .steps import Launch
from .target import Target

# A shorter kernel runs on one thread. Waking others and moving data between their caches would cost
# more than they save.
PARALLEL_CYCLES = 20_000
# A longer kernel runs in pieces, between which it can be interrupted.
LONG_CYCLES = 1 << 25
_WORK_ITEMS = 256
# For axes shorter than this, strided loads and stores beat the transposing kernel.
TRANSPOSE_WIDTH = 5


class Axis(NamedTuple):
    size: int
    strides: Shape  # one for each operand


def axes_of(shape: Shape, refs: Sequence[Ref]) -> list[Axis]:
    return [Axis(size, tuple([ref.strides[i] for ref in refs])) for i, size in enumerate(shape)]


def merged(axes: Sequence[Axis]) -> list[Axis]:
    """`axes`, outermost first, with neighbours merged into one where that suits every operand's
    strides."""
    result: list[Axis] = []
    for axis in axes:
        if axis.size == 1:
            continue
        if result and all(
            outer == inner * axis.size
            for outer, inner in zip(result[-1].strides, axis.strides, strict=True)
        ):
            axis = Axis(result.pop().size * axis.size, axis.strides)
        result.append(axis)
    return result


def by_distance(axes: Sequence[Axis], operands: Sequence[int] = ()) -> list[Axis]:
    """The axes in the order of their strides, the longest first. If some `operands` are given, only
    their strides count."""
    return sorted(
        axes, key=lambda a: -max(abs(a.strides[i]) for i in operands or range(len(a.strides)))
    )


def _largest_operands(axes: Sequence[Axis], count: int) -> list[int]:
    """Those of `count` operands that have the most elements, if broadcast axes are not counted."""
    sizes = [math.prod(axis.size for axis in axes if axis.strides[i]) for i in range(count)]
    return [i for i, size in enumerate(sizes) if size == max(sizes)]


def operand_layouts(refs: Sequence[Ref], axes: Sequence[Axis]) -> tuple[OperandLayout, ...]:
    return tuple(
        [OperandLayout(r.dtype, tuple([a.strides[i] for a in axes])) for i, r in enumerate(refs)]
    )


def launch(kernel: Kernel, refs: Sequence[Ref], name: str, cycles: float, flops: int = 0) -> Launch:
    """A launch whose outer loops are work items, if it is long enough to share or to interrupt."""
    stores = kernel.formula.stores if isinstance(kernel, LoopKernel | ProductKernel) else ()
    in_order = any(
        store.indices or not (store.reduces or refs[store.operand].is_injective) for store in stores
    )
    if cycles >= (LONG_CYCLES if in_order else PARALLEL_CYCLES):
        counts, shared = kernel.counts, 0
        items = max(_WORK_ITEMS, cycles / LONG_CYCLES)
        while shared < len(counts) and math.prod(counts[:shared]) < items:
            shared += 1
        kernel = kernel._replace(shared=shared)
    return Launch(kernel, refs, name, cycles, flops, in_order)


def loop_launches(
    target: Target,
    shape: Shape,
    reduced: Shape,
    vector: int | None,
    refs: Sequence[Ref],
    formula: Formula,
    name: str,
) -> list[Launch]:
    """Every ref has `shape`; those that are reduced into have zero strides along `reduced`.
    Without a `vector` axis, the kernel is scalar and visits the axes in their order."""
    axes = axes_of(shape, refs)
    kept, summed = (
        [axis for i, axis in enumerate(axes) if (i in reduced) == flag and i != vector]
        for flag in (False, True)
    )
    in_order = any(store.indices for store in formula.stores)
    if not in_order:
        kept, summed = by_distance(kept, _largest_operands(axes, len(refs))), by_distance(summed)
    blank = Axis(1, (0,) * len(refs))
    across = vector in reduced
    if vector is not None:
        (summed if across else kept).append(axes[vector])
    kept, summed = merged(kept), merged(summed)
    if vector is None or shape[vector] == 1:
        kept, across = [*kept, blank], False
    extent = (summed if across else kept)[-1].size
    lanes, unroll = widest_tile(formula, bool(summed), target)
    lanes, cost = lanes_for(extent, lanes), formula.cost
    # Across the lanes, vector i goes to accumulator i % unroll, however short the axis is.
    unroll = max(min(unroll, math.ceil(extent / lanes) if across else extent // lanes), 1)
    if formula.is_indexed and not summed and cost <= 24 and extent <= 8 * lanes:
        # With a whole row in one tile, its address is worked out only once.
        unroll = math.ceil(extent / lanes)
    accumulators = lanes * unroll if across else 1
    ordered = kept + summed
    kernel = LoopKernel(
        shape=tuple([axis.size for axis in ordered]),
        kept=len(kept),
        vector=(len(ordered) if across else len(kept)) - 1,
        lanes=lanes,
        unroll=unroll,
        long_sums=has_long_sums(tuple([axis.size for axis in summed]), accumulators),
        shared=0,
        operands=operand_layouts(refs, ordered),
        formula=formula,
    )
    vectors = math.prod(shape) / extent * math.ceil(extent / lanes)
    cycles = vectors * (cost / 2 + len(refs))
    if (
        summed
        and cycles >= PARALLEL_CYCLES
        and math.prod(kernel.counts) < 8
        and summed[0].size >= 64 * lanes * unroll
    ):
        return _in_parts(target, kernel, refs, name, cycles)
    return [launch(kernel, refs, name, cycles)]


def _in_parts(
    target: Target, kernel: LoopKernel, refs: Sequence[Ref], name: str, cycles: float
) -> list[Launch]:
    """Split a long reduction with few results into partial reductions that threads can share, and
    one more to combine them. Their number depends only on the shape."""
    axis, tile = kernel.kept, kernel.lanes * kernel.unroll
    length = max(kernel.shape[axis] // max(64, int(cycles / LONG_CYCLES)) // tile, 1) * tile
    parts, rest = divmod(kernel.shape[axis], length)
    reductions = {store.operand: store for store in kernel.formula.stores if store.reduces}
    kept, inner = kernel.shape[:axis], kernel.shape[axis + 1 :]
    finals = [
        ref.viewed(kernel.shape, access.strides)
        for ref, access in zip(refs, kernel.operands, strict=True)
    ]
    partials = {
        i: allocate(ArrayType((parts + bool(rest), *kept), refs[i].dtype)) for i in reductions
    }
    launches = []
    for first, count, size in [(0, parts, length), *([(parts, 1, rest)] if rest else [])]:
        shape = (count, *kept, size, *inner)
        pieces = []
        for i, ref in enumerate(finals):
            if i in partials:
                strides = (*partials[i].strides, *[0] * (1 + len(inner)))
                pieces.append(partials[i].viewed(shape, strides, first * strides[0]))
            else:
                step = ref.strides[axis] * length
                pieces.append(ref.viewed(shape, (step, *ref.strides), first * step))
        part = kernel._replace(
            shape=shape,
            kept=axis + 1,
            vector=kernel.vector + 1,
            long_sums=has_long_sums((size, *inner), tile if kernel.vector >= axis else 1),
            operands=operand_layouts(pieces, axes_of(shape, pieces)),
        )
        launches.append(launch(part, pieces, name, cycles * count * size / kernel.shape[axis]))
    for i, partial in partials.items():
        result = finals[i].viewed(partial.shape, (0, *finals[i].strides[:axis]))
        formula = Formula(
            (Term("load", partial.dtype, (), 0),), (StoreOp(0, 1, reductions[i].operation, True),)
        )
        launches += loop_launches(
            target, partial.shape, (0,), partial.unit_axis, [partial, result], formula, name
        )
    return launches


def copy_launches(
    target: Target, source: Ref, result: Ref, operation: str | None = None
) -> list[Launch]:
    """result = source, or with an `operation`, result = operation(result, source)."""
    if operation is None:
        source, result = _with_merged_axes(source, result)
    refs, shape = [source, result], result.shape
    reading, writing = source.unit_axis, result.unit_axis
    if reading is not None and writing is not None and not source.is_contiguous_along(writing):
        wide = min(shape[reading], shape[writing]) >= TRANSPOSE_WIDTH
        if wide and reading != writing and operation is None and source.dtype.itemsize >= 4:
            return [_transposition(target, source, result, writing, reading)]
    longest = max(range(len(shape)), key=shape.__getitem__, default=None)
    choices = [axis for axis in (writing, reading) if axis is not None]
    vector = next(
        (i for i in choices if source.is_contiguous_along(i) and result.is_contiguous_along(i)),
        None,
    )
    if vector is None:
        vector = max(choices, key=lambda axis: min(shape[axis], 16), default=longest)
    formula = Formula((Term("load", source.dtype, (), 0),), (StoreOp(0, 1, operation),))
    return loop_launches(target, shape, (), vector, refs, formula, operation or "copy")


def _with_merged_axes(*refs: Ref) -> list[Ref]:
    """Axes that are too short to transpose, such as a window's, may be long enough together."""
    axes = axes_of(refs[0].shape, refs)
    axes = merged(sorted(axes, key=lambda axis: -abs(axis.strides[0])))
    shape = tuple([axis.size for axis in axes])
    return [ref.viewed(shape, [axis.strides[i] for axis in axes]) for i, ref in enumerate(refs)]


def _transposition(target: Target, source: Ref, result: Ref, down: int, across: int) -> Launch:
    refs = [source, result]
    axes = axes_of(result.shape, refs)
    others = by_distance([axis for i, axis in enumerate(axes) if i not in (down, across)])
    line = axes[across]
    ordered = [*others, axes[down], line]
    lanes = lanes_for(min(line.size, axes[down].size), target.lanes(source.dtype))
    kernel = TransposeKernel(
        tuple([axis.size for axis in ordered]), lanes, 0, operand_layouts(refs, ordered)
    )
    return launch(kernel, refs, "transpose", 6 * result.size / lanes)


def cumulative_launch(
    target: Target, source: Ref, result: Ref, axis: int, operation: str
) -> Launch:
    refs, vector = [source, result], result.unit_axis
    axes = axes_of(result.shape, refs)
    others = [a for i, a in enumerate(axes) if i not in (axis, vector)]
    across = axes[vector] if vector is not None and vector != axis else Axis(1, (0, 0))
    ordered = [*merged(by_distance(others)), across, axes[axis]]
    lanes = lanes_for(across.size, target.vector_bytes // max(source.dtype.itemsize, 4))
    kernel = CumulativeKernel(
        tuple([a.size for a in ordered]), lanes, 0, operand_layouts(refs, ordered), operation
    )
    return launch(kernel, refs, f"cumulative {operation}", 4 * result.size / lanes)
