"""Reading, replacing and assembling regions whose place is known when recording."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .._core import ArrayType, Linear, Primitive, Shape, Tangents, Value, full, zeros
from .._core.errors import GraphError
from .._core.primitive import AxisLabels
from .._core.typing import Scalar
from .dependence import MARK, Marks
from .rules import from_tangent, linear
from .shapes import labelled, reshape, with_batch

# The positions taken along each axis. Steps may be negative.
Region = tuple[range, ...]


class RegionCotangent(NamedTuple):
    """A cotangent that is zero outside one region."""

    region: Region
    value: Value


def whole(shape: Shape) -> Region:
    return tuple(map(range, shape))


def along(shape: Shape, axis: int, positions: range) -> Region:
    """The region with these `positions` along `axis`, and the whole of every other axis."""
    return (*whole(shape[:axis]), positions, *whole(shape[axis + 1 :]))


def region_shape(region: Region) -> Shape:
    return tuple(map(len, region))


def as_slices(region: Region) -> tuple[slice, ...]:
    return tuple(
        slice(r[0], r.stop if r.stop >= 0 else None, r.step) if r else slice(0) for r in region
    )


def _check_inside(name: str, region: Region, shape: Shape) -> None:
    if len(region) != len(shape) or any(
        r and not (0 <= r[0] < size and 0 <= r[-1] < size)
        for r, size in zip(region, shape, strict=True)
    ):
        raise GraphError(f"{name}: {region} is not inside {shape}")


def take_region(x: Value, region: Sequence[range]) -> Value:
    region = tuple(region)
    return x if region == whole(x.shape) else slice_p.bind(x, region=region)


def take_range(x: Value, axis: int, start: int, stop: int, step: int = 1) -> Value:
    return take_region(x, along(x.shape, axis, range(start, stop, step)))


def take_row(x: Value, position: int) -> Value:
    """x[position]"""
    return reshape(take_range(x, 0, position, position + 1), x.shape[1:])


def flip(x: Value, axes: Sequence[int]) -> Value:
    return take_region(x, [r[::-1] if i in axes else r for i, r in enumerate(whole(x.shape))])


def _slice_type(x: ArrayType, *, region: Region) -> ArrayType:
    _check_inside("slice", region, x.shape)
    return ArrayType(region_shape(region), x.dtype)


def _uncut(shape: Shape, regions: Sequence[Region], operands: int) -> list[AxisLabels]:
    """Labels for a primitive on `regions`. Only the axes that every region spans in full are
    independent."""
    axes = {i for i, size in enumerate(shape) if all(r[i] == range(size) for r in regions)}
    return [labelled(shape, axes)] * (operands + 1)


def _region_labels(operands: Sequence[Shape], result: Shape, *, region: Region) -> list[AxisLabels]:
    return _uncut(operands[0], [region], len(operands))


slice_p = Primitive(
    "slice",
    evaluate=lambda x, *, region: x[as_slices(region)],
    infer=_slice_type,
    jvp=linear,
    transpose=lambda cotangent, x, *, region: [RegionCotangent(region, cotangent)],
    batch=lambda _, values, batched, *, region: take_region(
        values[0], (range(values[0].shape[0]), *region)
    ),
    labels=_region_labels,
    view=True,
)


def update_region(x: Value, update: Value, region: Sequence[range]) -> Value:
    region = tuple(region)
    return update if region == whole(x.shape) else update_p.bind(x, update, region=region)


def _update_evaluate(x: np.ndarray, update: np.ndarray, *, region: Region) -> np.ndarray:
    result = np.array(x, order="C")
    result[as_slices(region)] = update
    return result


def _update_type(x: ArrayType, update: ArrayType, *, region: Region) -> ArrayType:
    if _slice_type(x, region=region) != update:
        raise GraphError(f"update: {update} does not fit {region} of {x}")
    return x


def _update_transpose(cotangent: Value, x: Value, update: Value, *, region: Region) -> list[Value]:
    # The read comes first, so that an executor can then clear the region in place.
    of_update = take_region(cotangent, region) if isinstance(update, Linear) else None
    of_x = update_region(cotangent, zeros(update), region) if isinstance(x, Linear) else None
    return [of_x, of_update]


def _update_batch(
    _: Primitive, values: Sequence[Value], batched: Sequence[bool], *, region: Region
) -> Value:
    x, update = with_batch(values, batched)
    return update_region(x, update, (range(x.shape[0]), *region))


update_p = Primitive(
    "update",
    evaluate=_update_evaluate,
    infer=_update_type,
    jvp=linear,
    transpose=_update_transpose,
    batch=_update_batch,
    labels=_region_labels,
    dependence=lambda marks, *_, region: [_update_evaluate(*marks, region=region)],
    moves_elements=True,
    overwrites=True,
    by_parts=True,
)


def assemble(shape: Shape, regions: Sequence[Region], pieces: Sequence[Value]) -> Value:
    """Zeros of `shape`, with each piece added into its region."""
    if len(pieces) == 1 and regions[0] == whole(shape):
        return pieces[0]
    return assemble_p.bind(*pieces, shape=tuple(shape), regions=tuple(regions))


def concatenate(pieces: Sequence[Value], axis: int) -> Value:
    first = pieces[0].shape
    regions, end = [], 0
    for piece in pieces:
        regions.append(along(first, axis, range(end, end + piece.shape[axis])))
        end += piece.shape[axis]
    return assemble((*first[:axis], end, *first[axis + 1 :]), regions, pieces)


def stack(pieces: Sequence[Value], axis: int = 0) -> Value:
    shape = pieces[0].shape
    return concatenate([reshape(p, (*shape[:axis], 1, *shape[axis:])) for p in pieces], axis)


def pad(x: Value, widths: Sequence[tuple[int, int]], fill: Scalar = 0) -> Value:
    """Put `(before, after)` copies of the number `fill` around each axis."""
    pairs = list(zip(x.shape, widths, strict=True))
    shape = tuple(before + size + after for size, (before, after) in pairs)
    region = tuple(range(before, before + size) for size, (before, _) in pairs)
    if fill == 0 and math.copysign(1, fill.real) > 0:
        return assemble(shape, [region], [x])
    return update_region(full(shape, fill, x.dtype), x, region)


@lru_cache(maxsize=256)
def coverage(shape: Shape, regions: tuple[Region, ...]) -> tuple[bool, bool]:
    """Whether the regions are disjoint, and whether they cover the shape."""
    differing = [axis for axis in range(len(shape)) if len({r[axis] for r in regions}) > 1]
    # Axes on which all regions agree cannot tell them apart, so they are left out.
    marks = np.zeros([shape[axis] for axis in differing], bool)
    marked = 0
    for region in regions:
        part = tuple(region[axis] for axis in differing)
        marks[as_slices(part)] = True
        marked += math.prod(region_shape(part))
    count = int(np.count_nonzero(marks))
    shared = math.prod(len(r) for axis, r in enumerate(regions[0]) if axis not in differing)
    return count == marked, count * shared == math.prod(shape)


def _assemble_evaluate(
    *pieces: np.ndarray, shape: Shape, regions: tuple[Region, ...]
) -> np.ndarray:
    disjoint, covering = coverage(shape, regions)
    result = (np.empty if disjoint and covering else np.zeros)(shape, pieces[0].dtype)
    for piece, region in zip(pieces, regions, strict=True):
        # Storing keeps the sign of a zero, which adding to zero would lose.
        if disjoint:
            result[as_slices(region)] = piece
        else:
            result[as_slices(region)] += piece
    return result


def _assemble_type(*pieces: ArrayType, shape: Shape, regions: tuple[Region, ...]) -> ArrayType:
    result = ArrayType(shape, pieces[0].dtype)
    for piece, region in zip(pieces, regions, strict=True):
        _update_type(result, piece, region=region)
    return result


def _assemble_tangent(
    _: Value,
    primals: Sequence[Value],
    tangents: Tangents,
    *,
    shape: Shape,
    regions: Sequence[Region],
) -> Value:
    live = [i for i, tangent in enumerate(tangents) if tangent is not None]
    return assemble(shape, [regions[i] for i in live], [tangents[i] for i in live])


def _assemble_batch(
    _: Primitive,
    values: Sequence[Value],
    batched: Sequence[bool],
    *,
    shape: Shape,
    regions: Sequence[Region],
) -> Value:
    pieces = with_batch(values, batched)
    size = pieces[0].shape[0]
    return assemble((size, *shape), [(range(size), *region) for region in regions], pieces)


def _assemble_dependence(
    marks: Sequence[Marks], *_: object, shape: Shape, regions: Sequence[Region]
) -> list[Marks]:
    result = np.zeros(shape, MARK)
    for part, region in zip(marks, regions, strict=True):
        result[as_slices(region)] = np.maximum(result[as_slices(region)], part)
    return [result]


assemble_p = Primitive(
    "assemble",
    evaluate=_assemble_evaluate,
    infer=_assemble_type,
    jvp=from_tangent(_assemble_tangent),
    transpose=lambda cotangent, *pieces, shape, regions: [
        take_region(cotangent, region) if isinstance(piece, Linear) else None
        for piece, region in zip(pieces, regions, strict=True)
    ],
    batch=_assemble_batch,
    labels=lambda operands, result, *, shape, regions: _uncut(shape, regions, len(operands)),
    dependence=_assemble_dependence,
    moves_elements=True,
    by_parts=True,
)
