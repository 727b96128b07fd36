"""Reading the options that say how a window slides."""

from typing import Any

from .. import _primitives as P
from .._core import Shape, Value
from .._core.errors import ArgumentError, ShapeError
from .._primitives.convolution import Padding, Sliding
from ._operands import as_tuple, is_sequence, whole_number


def spatial_lengths(what: str, shape: Shape) -> Shape:
    if len(shape) < 3 or 0 in shape[2:]:
        raise ShapeError(
            f"{what}: expected an input of shape (N, C, *spatial) with spatial axes that are not "
            f"empty, got {shape}. Add any missing batch or channel axis."
        )
    return shape[2:]


def each_axis(what: str, name: str, item: Any, rank: int) -> tuple[Any, ...]:
    items = tuple(item) if is_sequence(item) else (item,) * rank
    if len(items) != rank:
        raise ShapeError(
            f"{what}: the input has {rank} spatial axes after (N, C), so {name} needs one entry "
            f"for each or a single number, got {item!r}."
        )
    return items


def per_axis(what: str, name: str, item: Any, rank: int, least: int = 1) -> Shape:
    return tuple(whole_number(what, name, n, least) for n in each_axis(what, name, item, rank))


def read_window(what: str, rank: int, size: Any, stride: Any, dilation: Any) -> P.Window:
    return P.Window(
        per_axis(what, "the window", size, rank),
        per_axis(what, "stride", stride, rank),
        per_axis(what, "dilation", dilation, rank),
    )


def spans(window: P.Window) -> Shape:
    """How far the window reaches along each axis."""
    return tuple(d * (k - 1) + 1 for k, d in zip(window.size, window.dilation, strict=True))


def is_same(padding: Any) -> bool:
    return isinstance(padding, str) and padding == "same"


def read_padding(what: str, padding: Any, lengths: Shape, window: P.Window) -> Padding:
    if is_same(padding):
        totals = [
            max((length - 1) // stride * stride + span - length, 0)
            for length, stride, span in zip(lengths, window.stride, spans(window), strict=True)
        ]
        return tuple((total // 2, total - total // 2) for total in totals)
    if isinstance(padding, str) and padding == "valid":
        padding = 0
    entries = [as_tuple(entry) for entry in each_axis(what, "padding", padding, len(lengths))]
    if isinstance(padding, str) or any(len(entry) not in (1, 2) for entry in entries):
        raise ArgumentError(
            f'{what}: expected "valid", "same", numbers or (before, after) pairs for padding, '
            f"got {padding!r}."
        )
    return tuple(
        (whole_number(what, "padding", entry[0], 0), whole_number(what, "padding", entry[-1], 0))
        for entry in entries
    )


def read_sliding(what: str, lengths: Shape, window: P.Window, padding: Any) -> Sliding:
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


def taken(x: Value, axis: int, index: Any) -> Value:
    """np.take(x, index, axis) for a constant index in range."""
    rows = P.gather(P.move_axis(x, axis, 0), [index])
    new, old = range(index.ndim), range(index.ndim, len(rows.shape))
    return P.transpose(rows, [*old[:axis], *new, *old[axis:]])
