"""Reading the options that say how a window slides."""

from collections.abc import Sequence
from typing import TypeAlias

from .. import _primitives as P
from .._core import Shape
from .._core.errors import ArgumentError, ShapeError
from .._core.typing import Operand
from .._primitives.convolution import Padding, Sliding
from ._operands import as_int, as_tuple, is_sequence

# One number for all spatial axes, or one for each.
PerAxis: TypeAlias = int | Sequence[int]
# That, or `(before, after)` pairs among the numbers, or "same" or "valid".
PaddingLike: TypeAlias = int | str | Sequence[int | Sequence[int]]


def spatial_lengths(what: str, shape: Shape) -> Shape:
    if len(shape) < 3 or 0 in shape[2:]:
        raise ShapeError(
            f"{what}: expected an input of shape (N, C, *spatial) with spatial axes that are not "
            f"empty, got {shape}. Add any missing batch or channel axis."
        )
    return shape[2:]


def per_axis(what: str, name: str, item: Operand, rank: int) -> tuple[Operand, ...]:
    items = tuple(item) if is_sequence(item) else (item,) * rank
    if len(items) != rank:
        raise ShapeError(
            f"{what}: the input has {rank} spatial axes after (N, C), so {name} needs one entry "
            f"for each or a single number, got {item!r}."
        )
    return items


def ints_per_axis(what: str, name: str, item: Operand, rank: int, least: int = 1) -> Shape:
    return tuple(as_int(what, name, n, least) for n in per_axis(what, name, item, rank))


def read_window(
    what: str, rank: int, size: Operand, stride: PerAxis, dilation: PerAxis
) -> P.Window:
    return P.Window(
        ints_per_axis(what, "the window", size, rank),
        ints_per_axis(what, "stride", stride, rank),
        ints_per_axis(what, "dilation", dilation, rank),
    )


def spans(window: P.Window) -> Shape:
    """How far the window reaches along each axis."""
    return tuple(d * (k - 1) + 1 for k, d in zip(window.size, window.dilation, strict=True))


def is_same(padding: PaddingLike) -> bool:
    return isinstance(padding, str) and padding == "same"


def read_padding(what: str, padding: PaddingLike, lengths: Shape, window: P.Window) -> Padding:
    if is_same(padding):
        totals = [
            max((length - 1) // stride * stride + span - length, 0)
            for length, stride, span in zip(lengths, window.stride, spans(window), strict=True)
        ]
        return tuple((total // 2, total - total // 2) for total in totals)
    if isinstance(padding, str) and padding == "valid":
        padding = 0
    entries = [as_tuple(entry) for entry in per_axis(what, "padding", padding, len(lengths))]
    if isinstance(padding, str) or any(len(entry) not in (1, 2) for entry in entries):
        raise ArgumentError(
            f'{what}: expected "valid", "same", numbers or (before, after) pairs for padding, '
            f"got {padding!r}."
        )
    return tuple(
        (as_int(what, "padding", entry[0], 0), as_int(what, "padding", entry[-1], 0))
        for entry in entries
    )


def read_sliding(what: str, lengths: Shape, window: P.Window, padding: PaddingLike) -> Sliding:
    return checked_sliding(
        what, Sliding(lengths, window, read_padding(what, padding, lengths, window))
    )


def checked_sliding(what: str, sliding: Sliding) -> Sliding:
    if 0 in sliding.counts:
        raise ShapeError(
            f"{what}: the kernel spans {spans(sliding.window)}, which is larger than the padded "
            f"input, {sliding.padded_lengths}. Use a smaller kernel or more padding."
        )
    return sliding
