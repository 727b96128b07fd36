"""Chooses how a product runs: the axis in the lanes, the tile of registers, the order of loops."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

from ... import _primitives as P
from .kernels import Formula, ProductKernel, Tile, lanes_for
from .launches import Axis, accesses, by_distance, launch, merged
from .memory import Ref
from .steps import Launch
from .target import Target

# The cycles to turn one vector's worth of an array round.
TURN_CYCLES = 6
_CACHED_BYTES = 256 << 10


def vector_label(
    labels: P.Labels,
    sizes: dict[int, int],
    lanes: int,
    turning: Callable[[int, int], float],
    storing: Callable[[int], float],
) -> int | None:
    """The label whose axis is cheapest in the lanes. `turning(side, axis)` is the cycles to make
    a factor contiguous along an axis, and `storing(axis)` what it costs the result's users."""
    total = math.prod(sizes.values())
    results = math.prod(sizes[label] for label in labels.result)

    def cycles(label: int) -> float:
        vectors = math.ceil(sizes[label] / lanes) / sizes[label]
        sides = [side for side in (0, 1) if label in labels[side]]
        cost = sum(turning(side, labels[side].index(label)) for side in sides)
        # A loaded vector is used again only across axes of the result that its factor lacks.
        reuse = min(math.prod(sizes[n] for n in labels.result if n not in labels[s]) for s in sides)
        cost += total * vectors * (0.5 + 0.6 / min(reuse, 6) ** 2)
        if label in labels.result:
            return cost + results * vectors + storing(labels.result.index(label))
        return 1.1 * cost + 2.5 * results

    return min((label for label, size in sizes.items() if size > 1), key=cycles, default=None)


def product_launch(
    target: Target,
    labels: P.Labels,
    vector: int | None,
    refs: Sequence[Ref],
    formula: Formula,
    label: str,
) -> Launch:
    """`refs` are the two factors, and then the formula's operands, which have the result's shape."""
    sizes = P.contraction.label_sizes(refs[0], refs[1], labels)
    owners = [labels.left, labels.right, *[labels.result] * (len(refs) - 2)]
    axes = {
        name: Axis(
            size,
            tuple(
                [
                    r.strides[own.index(name)] if name in own else 0
                    for r, own in zip(refs, owners, strict=True)
                ]
            ),
        )
        for name, size in sizes.items()
    }
    blank = Axis(1, (0,) * len(refs))
    dot = vector is not None and vector not in labels.result
    kept = by_distance([axes[name] for name in labels.result if name != vector])
    summed = by_distance([axes[n] for n in sizes if n not in labels.result and n != vector])
    if vector is not None:
        (summed if dot else kept).append(axes[vector])
    kept, summed = merged(kept), merged(summed) or [blank]
    if dot:
        # Stores go along the columns, so those are the result's closest elements.
        kept.sort(key=lambda axis: -abs(axis.strides[formula.stores[0].operand]))
    column = kept.pop() if kept else blank
    # The factor that changes along the columns is loaded as vectors, which the rows all reuse.
    side = 0 if column.strides[0] else 1
    row = _take(kept, lambda axis: not axis.strides[side]) or _take(kept, bool) or blank
    layer = _take(kept, lambda axis: not axis.strides[1 - side]) or blank
    dtype = refs[0].dtype
    lanes = lanes_for((summed[-1] if dot else column).size, target.lanes(dtype))
    depth = math.prod(axis.size for axis in summed)
    steps = depth // summed[-1].size * math.ceil(summed[-1].size / lanes) if dot else depth
    columns = column.size if dot else math.ceil(column.size / lanes)
    spare = target.registers - (1 if target.has_fma else 2)
    tile, cycles = _best_tile(
        layer.size,
        row.size,
        columns,
        min(steps, 256),
        spare,
        lanes if dot else 0,
        not row.strides[side],
    )
    ordered = [*kept, layer, row, column, *summed]
    by_column, by_row = (depth * dtype.itemsize * n for n in (column.size * layer.size, row.size))
    kernel = ProductKernel(
        shape=tuple([axis.size for axis in ordered]),
        kept=len(kept) + 3,
        dot=dot,
        lanes=lanes,
        tile=tile,
        # Whichever factor is swept again for each tile of the other should stay in cache.
        rows_outside=by_column <= _CACHED_BYTES and by_row > by_column,
        shared=0,
        operands=accesses(refs, ordered),
        formula=formula,
    )
    results = math.prod(sizes[name] for name in labels.result)
    cycles *= math.prod(axis.size for axis in kept) * max(steps / 256, 1)
    cycles += results / lanes * formula.cost / 2
    return launch(kernel, refs, label, cycles, 2 * results * depth)


def _take(axes: list[Axis], suits: Callable[[Axis], bool]) -> Axis | None:
    """Remove the longest axis that suits."""
    best = max((axis for axis in reversed(axes) if suits(axis)), key=lambda a: a.size, default=None)
    if best is not None:
        axes.remove(best)
    return best


@lru_cache(maxsize=4096)
def _best_tile(
    layers: int, rows: int, columns: int, steps: int, registers: int, dot_lanes: int, reuses: bool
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
        total = sum(m * n * one_tile(h, w * tile.layers) for h, m in heights for w, n in widths)
        # Each further shape of tile is another copy of the code to compile.
        return total * layers / tile.layers * (1 + 0.03 * (len(heights) * len(widths) - 1))

    tiles = [
        Tile(depth, height, width)
        for width in range(1, min(columns, dot_lanes or 8) + 1)
        for depth in range(1, 8 // width + 1 if width == columns else 2)
        if layers % depth == 0
        for height in range(1, min(rows, 12) + 1)
        if (height + (height > 1)) * width * depth <= registers
    ] or [Tile(1, 1, 1)]
    best = min(tiles, key=cycles)
    return best, cycles(best)


def _cuts(extent: int, size: int) -> list[tuple[int, int]]:
    """The (length, count) of each kind of tile along an axis."""
    whole, rest = divmod(extent, size)
    return [(size, whole), (rest, 1)] if rest else [(size, whole)]
