"""Chooses how a product runs: the axis in the lanes, the register tile, the order of the loops, and
which factors are packed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import lru_cache

from ... import _primitives as P
from .kernels import Formula, Panel, ProductKernel, Tile, lanes_for, summed_runs
from .launches import Axis, by_distance, launch, merged, operand_layouts
from .memory import Ref
from .steps import Launch
from .target import Target

# The cycles to transpose one vector's worth of an array.
TRANSPOSE_CYCLES = 6
_SHORT_SUM = 8
_FIRST_CACHE_BYTES = 48 << 10
_CACHED_BYTES = 256 << 10
_MOST_PACKED_LINE = 32 << 10


def vector_label(
    labels: P.Labels,
    sizes: dict[int, int],
    lanes: int,
    load_cycles: Callable[[int, int], float],
    store_cycles: Callable[[int], float],
) -> int | None:
    """The label whose axis is cheapest in the lanes. `load_cycles(side, axis)` is the cost of
    making a factor contiguous along an axis, and `store_cycles(axis)` the cost on the result's
    side."""
    total = math.prod(sizes.values())
    results = math.prod(sizes[label] for label in labels.result)
    summed_axes = sum(size > 1 for label, size in sizes.items() if label not in labels.result)

    def longest(side: int, but: int) -> list[int]:
        own = set(labels[side]) - set(labels[1 - side]) - {but}
        return [*sorted((sizes[label] for label in own), reverse=True), 1, 1]

    def cycles(label: int) -> float:
        sides = [side for side in (0, 1) if label in labels[side]]
        cost = sum(load_cycles(side, labels[side].index(label)) for side in sides)
        vectors = math.ceil(sizes[label] / lanes)
        share = vectors / sizes[label]
        (wide, *_), (tall, taller, *_) = longest(sides[0], label), longest(1 - sides[0], label)
        if label in labels.result:
            rate = _rate(min(wide * vectors, 4), tall * taller) if len(sides) == 1 else 1
            return (
                cost + (total * rate + results) * share + store_cycles(labels.result.index(label))
            )
        # Dot products load both factors as vectors, which hurts once neither stays in cache.
        smaller = min(math.prod(sizes[n] for n in own) for own in labels[:2]) * 64 // lanes
        slowest = 0.55 if smaller <= 32 << 10 else 0.7 if smaller <= _CACHED_BYTES else 1
        # Each result is summed across the lanes. Over a window, it also takes several short loops.
        finishing = 2.2 if summed_axes == 1 else 4.2
        return cost + total * share * max(_rate(wide, tall), slowest) + finishing * results

    costs = {label: cycles(label) for label, size in sizes.items() if size > 1}
    return min((n for n in costs if costs[n] < math.inf), key=costs.__getitem__, default=None)


def _rate(width: int, height: int) -> float:
    """The cycles for each multiplication in a tile of at most these sides."""
    width, height = min(width, 8), min(height, 12)
    return max(0.5, 0.8 * (width + height) / (width * height), min(4 / (width * height), 1))


def product_launch(
    target: Target,
    labels: P.Labels,
    vector: int | None,
    refs: Sequence[Ref],
    formula: Formula,
    name: str,
) -> Launch:
    """`refs` are the two factors, then the formula's operands, of the result's shape."""
    sizes = P.contraction.label_sizes(refs[0], refs[1], labels)
    owners = [labels.left, labels.right, *[labels.result] * (len(refs) - 2)]
    strides = [
        dict(zip(own, ref.strides, strict=True)) for own, ref in zip(owners, refs, strict=True)
    ]
    axes = {n: Axis(size, tuple([own.get(n, 0) for own in strides])) for n, size in sizes.items()}
    blank = Axis(1, (0,) * len(refs))
    dot = vector is not None and vector not in labels.result
    kept = by_distance([axes[n] for n in labels.result if n != vector])
    summed = by_distance([axes[n] for n in sizes if n not in labels.result and n != vector])
    if vector is not None:
        (summed if dot else kept).append(axes[vector])
    kept, summed = merged(kept), merged(summed) or [blank]
    if dot:
        # Stores go along the columns, so those are the result's closest elements.
        kept.sort(key=lambda axis: -abs(axis.strides[formula.stores[0].operand]))
    column = kept.pop() if kept else blank
    # The factor that changes along the columns is loaded as vectors, which the rows all reuse.
    # In a depthwise convolution both change, and only one of them has such rows.
    sides = [side for side in (0, 1) if column.strides[side]] or [1]
    side = next((s for s in sides if any(not axis.strides[s] for axis in kept)), sides[0])
    row = _take(kept, lambda axis: not axis.strides[side]) or _take(kept, bool) or blank
    if not dot and summed[-1].size < _SHORT_SUM:
        # A short loop is written out. If it slides along the rows of a tile, they load the same
        # elements, which LLVM would keep until it ran out of registers.
        step = row.strides[1 - side]
        apart = _take(summed, lambda axis: axis.strides[1 - side] != step)
        summed.append(apart or _take(summed, bool) or blank)
    # A third side of the tile: more vectors if there are any, or else more rows.
    layer = _take(kept, lambda axis: not axis.strides[1 - side])
    stacked = layer is None and row.size < 8
    layer = layer or _take(kept, lambda axis: stacked and not axis.strides[side]) or blank
    dtype = refs[0].dtype
    lanes = lanes_for((summed[-1] if dot else column).size, target.lanes(dtype))
    depth = math.prod(axis.size for axis in summed)
    steps = depth // summed[-1].size * math.ceil(summed[-1].size / lanes) if dot else depth
    columns = column.size if dot else math.ceil(column.size / lanes)
    spare = target.registers - (1 if target.has_fma else 2)
    if steps <= 8 and formula.cost >= 16:
        # The formula's constants would push the accumulators of so short a sum out to memory.
        spare -= 7
    tile, cycles = _best_tile(
        layer.size,
        row.size,
        columns,
        min(steps, 256),
        spare,
        lanes if dot else 0,
        not row.strides[side],
        stacked,
    )
    ordered = [*kept, layer, row, column, *summed]
    kernel = ProductKernel(
        shape=tuple([axis.size for axis in ordered]),
        kept=len(kept) + 3,
        dot=dot,
        lanes=lanes,
        tile=tile,
        block=math.ceil(row.size / tile.rows),
        runs=summed_runs([axis.size for axis in summed], lanes if dot else 1, dtype),
        panels=(),
        shared=0,
        operands=operand_layouts(refs, ordered),
        formula=formula,
    )
    kernel = _for_caches(kernel, side, refs[side])
    results = math.prod(sizes[n] for n in labels.result)
    cycles *= math.prod(axis.size for axis in kept) * max(steps / 256, 1)
    cycles += results / lanes * formula.cost / 2
    return launch(kernel, refs, name, cycles, 2 * results * depth)


def _for_caches(kernel: ProductKernel, side: int, vectors: Ref) -> ProductKernel:
    """Order the loops, and pack what would be slow to read in place. `side` is the factor that is
    loaded as vectors."""
    layer, row, column = range(kernel.kept - 3, kernel.kept)
    size = vectors.dtype.itemsize
    line = math.prod(kernel.shape[kernel.kept :]) * size
    rows, columns = kernel.shape[row], kernel.shape[column] * kernel.shape[layer]
    wide, tall = kernel.operands[side].strides, kernel.operands[1 - side].strides
    width = kernel.steps[column]
    plain = not (kernel.dot or wide[row] or tall[column]) and kernel.tile.layers == 1
    if plain and len(kernel.shape) == kernel.kept + 1 and 16 * size <= line <= _MOST_PACKED_LINE:
        panels = []
        step = abs(wide[-1]) * size
        in_arena = vectors.buffer.slot is None
        aligned = in_arena and vectors.offset * size % 64 == step % 64 == 0
        is_awkward = not aligned or step % 512 == 0 or step > 1024
        # The vectors of a long sum come from the second cache, which is slow to follow strides.
        is_long = line * width > _FIRST_CACHE_BYTES and step > width * size
        if wide[column] == 1 and (
            (is_awkward and rows >= 64) or (is_long and rows >= 10 * kernel.tile.rows)
        ):
            panels.append(Panel(side, column, width))
        if (
            tall[row] == 1
            and abs(tall[-1]) * size >= 1024
            and columns >= 8 * kernel.lanes
            and line >= 512
        ):
            whole = math.lcm(kernel.tile.rows, kernel.lanes)
            height = whole * max(min(_CACHED_BYTES // line, 256, rows + whole - 1) // whole, 1)
            panels.append(Panel(1 - side, row, height))
            kernel = kernel._replace(block=height // kernel.tile.rows)
        if panels:
            return kernel._replace(panels=tuple(panels))
    if packed := _packed_for_windows(kernel, side):
        return packed
    # Whichever factor is swept again for each tile of the other should stay in cache.
    # A short sum is bound by its stores, which then go along whole rows.
    # Whole rows also suit the prefetcher, and cost nothing if the vectors stay in the first cache.
    is_small = 3 * columns * line <= _FIRST_CACHE_BYTES
    if is_small or (columns * line <= _CACHED_BYTES and (rows > columns or line < 16 * size)):
        return kernel._replace(block=1)
    return kernel


def _packed_for_windows(kernel: ProductKernel, side: int) -> ProductKernel | None:
    """A convolution sums over several axes, and reuses its vectors along several more. With many
    channels, those vectors lie too far apart to stay in cache unless they are packed."""
    layer, row, column = range(kernel.kept - 3, kernel.kept)
    dtype, wide = kernel.operands[side]
    summed, width = kernel.shape[kernel.kept :], kernel.steps[column]
    line, step = math.prod(summed) * dtype.itemsize, abs(wide[-1]) * dtype.itemsize
    if (
        kernel.dot
        or len(summed) == 1
        or wide[column] != 1
        or wide[row]
        or (wide[layer] and kernel.tile.layers > 1)
        or kernel.operands[1 - side].strides[column]
        or not (step % 256 == 0 or step > 1024)
        or line * kernel.shape[column] < _FIRST_CACHE_BYTES
        or line > _MOST_PACKED_LINE
    ):
        return None
    # A panel serves the innermost loops that do not move it.
    outside = itertools.takewhile(lambda axis: not wide[axis], range(layer, -1, -1))
    reuse = math.prod(kernel.shape[axis] for axis in outside)
    # Updates of one place from several tiles keep their order, as they must in the general form.
    adds = any(store.operation for store in kernel.formula.stores)
    if adds or reuse * kernel.shape[row] < 32:
        return None
    return kernel._replace(panels=(Panel(side, column, width),), columns_first=reuse > 1)


def _take(axes: list[Axis], suits: Callable[[Axis], bool]) -> Axis | None:
    """Remove the longest of `axes` that `suits`, and return it."""
    best = max((axis for axis in reversed(axes) if suits(axis)), key=lambda a: a.size, default=None)
    if best is not None:
        axes.remove(best)
    return best


@lru_cache(maxsize=4096)
def _best_tile(
    layers: int,
    rows: int,
    columns: int,
    steps: int,
    registers: int,
    dot_lanes: int,
    reuses: bool,
    stacked: bool,
) -> tuple[Tile, float]:
    """The tile, and its cycles on a core with two multipliers, two loads and a latency of four."""

    def one_tile(height: int, width: int) -> float:
        cells = height * width
        loads = height + (width if reuses else cells)
        # Whole vectors often come from the second cache, at half the rate of broadcasts.
        step = max(cells / 2, loads / 2, 4) + 0.25 * width + 0.15 * height
        return steps * step + cells * (2.5 if dot_lanes else 1) + 4 * height * bool(dot_lanes) + 12

    def cycles(tile: Tile) -> float:
        heights, widths = _cuts(rows, tile.rows), _cuts(columns, tile.columns)
        tall, wide = (tile.layers, 1) if stacked else (1, tile.layers)
        total = sum(m * n * one_tile(h * tall, w * wide) for h, m in heights for w, n in widths)
        # Each further shape of tile is another copy of the code to compile.
        return total * layers / tile.layers * (1 + 0.03 * (len(heights) * len(widths) - 1))

    tiles = [
        Tile(depth, height, width)
        for width in range(1, min(columns, dot_lanes or 8) + 1)
        for depth in range(1, 8 // width + 1 if width == columns or stacked else 2)
        if layers % depth == 0
        for height in range(1, min(rows, 12) + 1)
        if (height * depth + (1 if stacked else depth * (height > 1))) * width <= registers
    ] or [Tile(1, 1, 1)]
    best = min(tiles, key=cycles)
    return best, cycles(best)


def _cuts(extent: int, size: int) -> list[tuple[int, int]]:
    """The (length, count) of each kind of tile along an axis."""
    whole, rest = divmod(extent, size)
    return [(size, whole), (rest, 1)] if rest else [(size, whole)]
