"""Lowerings that move, reduce, index and multiply whole arrays."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from ... import _primitives as P
from ..._core import BOOL, FLOAT32, INT64, Node, Shape
from ..._executors.accelerator.evaluation import as_concatenation, ascending
from ..._executors.accelerator.preparing import KERNEL
from .builder import Builder, Tensor
from .elementwise import Lowering


def stays_whole(node: Node) -> bool:
    """Whether a convolution or a pooling can be one operator. ONNX Runtime has those for float32
    images of up to three axes. The rest are expanded into simpler primitives."""
    if node.primitive.name + KERNEL not in LOWERINGS or node.outputs[0].dtype != FLOAT32:
        return False
    sliding = node.params["sliding"]
    if len(node.outputs[0].shape) != 2 + len(sliding.lengths) or len(sliding.lengths) > 3:
        return False
    if node.primitive.name == "convolution_input":
        return all(0 <= n < s for n, s in zip(_unreached(node), sliding.window.stride, strict=True))
    widths = zip(sliding.padding, sliding.window.size, strict=True)
    return node.primitive.name != "max_pool" or all(max(pair) < size for pair, size in widths)


def _unreached(node: Node) -> Shape:
    """How much of each padded axis lies beyond the last window."""
    sliding = node.params["sliding"]
    axes = zip(sliding.padded_lengths, sliding.counts, *sliding.window, strict=True)
    return tuple(
        n - (count - 1) * step - (size - 1) * gap - 1 for n, count, size, step, gap in axes
    )


def _geometry(node: Node) -> dict[str, object]:
    sliding = node.params["sliding"]
    size, stride, dilation = sliding.window
    pads = tuple(pair[side] for side in (0, 1) for pair in sliding.padding)
    groups = {"group": node.params["groups"]} if "groups" in node.params else {}
    return {"kernel_shape": size, "strides": stride, "dilations": dilation, "pads": pads, **groups}


def _convolution(b: Builder, node: Node, x: Tensor, weight: Tensor) -> Tensor:
    return b.op_with_results("Conv", [x, weight], [x.dtype], **_geometry(node))[0]


def _convolution_input(b: Builder, node: Node, weight: Tensor, y: Tensor) -> Tensor:
    geometry = _geometry(node) | {"output_padding": _unreached(node)}
    return b.op_with_results("ConvTranspose", [y, weight], [y.dtype], **geometry)[0]


def _is_nan(b: Builder, x: Tensor) -> Tensor:
    return b.op("IsNaN", x, dtype=BOOL)


def _nan_where(b: Builder, marks: Tensor, x: Tensor) -> Tensor:
    """ONNX leaves open whether a maximum sees NaN, so marks of it are reduced beside the data."""
    is_marked = b.op("Greater", marks, b.constant(0, marks.dtype), dtype=BOOL)
    return b.where(is_marked, b.constant(np.nan, x.dtype), x)


def _max_pool(b: Builder, node: Node, x: Tensor) -> Tensor:
    """ONNX Runtime also gives the least finite number for a window of minus infinity. So the marks
    are -1 for minus infinity, 1 for NaN, and 0 for the rest."""
    lowest, zero = b.constant(-np.inf, x.dtype), b.constant(0, x.dtype)
    flags = _is_nan(b, x), b.op("Equal", x, lowest, dtype=BOOL)
    marks, result = (
        b.op_with_results("MaxPool", [each], [x.dtype], **_geometry(node))[0]
        for each in (b.op("Sub", *(b.cast(flag, x.dtype) for flag in flags)), x)
    )
    return _nan_where(b, marks, b.where(b.op("Less", marks, zero, dtype=BOOL), lowest, result))


def _reduction(kind: str) -> Lowering:
    def lowering(b: Builder, node: Node, x: Tensor) -> Tensor:
        if not node.params["axes"]:
            return x
        x, axes = b.widened(x), b.constant(node.params["axes"])
        result = b.op(kind, x, axes, keepdims=0)
        if x.dtype.kind != "f" or kind in ("ReduceSum", "ReduceProd"):
            return result
        marks = b.op("ReduceMax", b.cast(_is_nan(b, x), FLOAT32), axes, keepdims=0)
        return _nan_where(b, marks, result)

    return lowering


def flipped(b: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    last, beyond = [-1] * len(axes), [np.iinfo(INT64).min] * len(axes)
    return b.op("Slice", x, *map(b.constant, (last, beyond, axes, last))) if axes else x


def _slice(b: Builder, node: Node, x: Tensor) -> Tensor:
    region, reversed_axes = ascending(node.params["region"])
    starts, stops, steps = ([getattr(r, end) for r in region] for end in ("start", "stop", "step"))
    part = b.op("Slice", x, *map(b.constant, (starts, stops, range(len(region)), steps)))
    return flipped(b, part, reversed_axes)


def _embedded(b: Builder, piece: Tensor, region: P.Region, shape: Shape) -> Tensor:
    """Zeros of `shape`, with `piece` in `region`."""
    if not shape:
        return piece
    region, reversed_axes = ascending(region)
    piece = flipped(b, piece, reversed_axes)
    steps = [r.step if len(r) > 1 else 1 for r in region]
    sizes = [len(r) * step for r, step in zip(region, steps, strict=True)]
    if max(steps) > 1:
        # Each element gets an axis of its own, on which zeros follow it.
        piece = b.reshape(piece, [size for r in region for size in (len(r), 1)])
        gaps = [width for step in steps for width in (0, step - 1)]
        piece = b.reshape(b.op("Pad", piece, b.constant([0] * len(gaps) + gaps)), sizes)
    after = [n - r.start - size for n, r, size in zip(shape, region, sizes, strict=True)]
    padded = b.op("Pad", piece, b.constant([r.start for r in region] + [max(n, 0) for n in after]))
    if min(after) >= 0:
        return padded
    return b.op("Slice", padded, b.constant([0] * len(shape)), b.constant(shape))


def _update(b: Builder, node: Node, x: Tensor, update: Tensor) -> Tensor:
    region, shape = node.params["region"], node.outputs[0].shape
    ones = b.expand(b.constant(1, FLOAT32), P.region_shape(region))
    inside = b.cast(_embedded(b, ones, region, shape), BOOL)
    return b.where(inside, _embedded(b, b.widened(update), region, shape), x)


def _assemble(b: Builder, node: Node, *pieces: Tensor) -> Tensor:
    shape, regions = node.params["shape"], node.params["regions"]
    if tiling := as_concatenation(shape, regions):
        return b.op("Concat", *[pieces[place] for place in tiling[1]], axis=tiling[0])
    pairs = zip(pieces, regions, strict=True)
    parts = [_embedded(b, b.widened(piece), region, shape) for piece, region in pairs]
    return functools.reduce(functools.partial(b.op, "Add"), parts)


def _unfold(b: Builder, node: Node, x: Tensor) -> Tensor:
    window, shape = node.params["window"], node.inputs[0].shape
    first = len(shape) - len(window.size)
    axes = zip(window.counts(shape[first:]), *window, strict=True)
    for i, (count, size, stride, dilation) in enumerate(axes):
        positions = np.add.outer(np.arange(count) * stride, np.arange(size) * dilation)
        x = b.op("Gather", x, b.constant(positions), axis=first + 2 * i)
    pairs = range(first, first + 2 * len(window.size))
    return b.transpose(x, [*range(first), *pairs[::2], *pairs[1::2]])


def _contract(b: Builder, node: Node, left: Tensor, right: Tensor) -> Tensor:
    """A `MatMul`, with each operand brought to the form (stack..., rows, columns)."""
    labels = node.params["labels"]
    sizes = P.contraction.label_sizes(node.inputs[0], node.inputs[1], labels)
    both = [label for label in labels.left if label in labels.right]
    stack = [label for label in both if label in labels.result]
    summed = [label for label in both if label not in labels.result]
    rows, columns = ([label for label in own if label not in both] for own in labels[:2])

    def matrices(x: Tensor, own: Shape, first: list[int], second: list[int]) -> Tensor:
        x = b.transpose(b.widened(x), [own.index(label) for label in stack + first + second])
        if len(first) == len(second) == 1:
            return x
        merged = [math.prod(sizes[label] for label in group) for group in (first, second)]
        return b.reshape(x, [*(sizes[label] for label in stack), *merged])

    pair = matrices(left, labels.left, rows, summed), matrices(right, labels.right, summed, columns)
    product, order = b.op("MatMul", *pair), stack + rows + columns
    if not len(rows) == len(columns) == 1:
        product = b.reshape(product, [sizes[label] for label in order])
    return b.transpose(product, [order.index(label) for label in labels.result])


def _flat_index(b: Builder, shape: Shape, indices: Sequence[Tensor]) -> Tensor:
    """Positions along the indexed axes taken as one, with each index clamped."""
    flat = None
    for index, size in zip(indices, shape, strict=False):
        index = b.op("Clip", index, b.constant(0), b.constant(size - 1))
        flat = b.op("Add", b.op("Mul", flat, b.constant(size)), index) if flat else index
    assert flat is not None
    return flat


def _gather(b: Builder, node: Node, x: Tensor, *indices: Tensor) -> Tensor:
    shape, count = node.inputs[0].shape, len(indices)
    if count > 1:
        x = b.reshape(x, [math.prod(shape[:count]), *shape[count:]])
    return b.op("Gather", x, _flat_index(b, shape, indices))


def _scatter(b: Builder, node: Node, x: Tensor, updates: Tensor, *indices: Tensor) -> Tensor:
    shape, count = node.inputs[0].shape, len(indices)
    writes, width = math.prod(node.inputs[2].shape), math.prod(shape[count:])
    index = b.expand(b.reshape(_flat_index(b, shape, indices), [writes, 1]), [writes, width])
    table = b.reshape(b.widened(x), [math.prod(shape[:count]), width])
    rows = b.reshape(b.widened(updates), [writes, width])
    operation = node.params["operation"]
    reduction = "none" if operation == "set" else operation[:3]
    result = b.op("ScatterElements", table, index, rows, reduction=reduction)
    if reduction in ("max", "min") and x.dtype.kind == "f":
        old, new = (b.cast(_is_nan(b, each), FLOAT32) for each in (table, rows))
        result = _nan_where(b, b.op("ScatterElements", old, index, new, reduction="max"), result)
    return b.reshape(result, shape)


def _argsort(b: Builder, node: Node, x: Tensor) -> Tensor:
    axis = node.params["axis"]
    count = b.constant([node.inputs[0].shape[axis]])

    def order_of(keys: Tensor) -> Tensor:
        """TopK is stable."""
        return b.op_with_results("TopK", [keys, count], [keys.dtype, INT64], axis=axis, largest=0)[
            1
        ]

    x = b.widened(x)
    if x.dtype.kind != "f":
        return order_of(x)
    # NaN has no order, so it sorts as infinity, and a second sort moves it to the end.
    missing = _is_nan(b, x)
    order = order_of(b.where(missing, b.constant(np.inf, x.dtype), x))
    last = order_of(b.op("GatherElements", b.cast(missing, INT64), order, axis=axis))
    return b.op("GatherElements", order, last, axis=axis)


LOWERINGS: dict[str, Lowering] = {
    "reshape": lambda b, node, x: b.reshape(x, node.params["shape"]),
    "transpose": lambda b, node, x: b.transpose(x, node.params["order"]),
    "slice": _slice,
    "update": _update,
    "assemble": _assemble,
    "unfold": _unfold,
    "reduce_sum": _reduction("ReduceSum"),
    "reduce_product": _reduction("ReduceProd"),
    "reduce_max": _reduction("ReduceMax"),
    "reduce_min": _reduction("ReduceMin"),
    # `composites` has replaced every other operation than the sum.
    "cumulative": lambda b, node, x: b.op("CumSum", b.widened(x), b.constant(node.params["axis"])),
    "argsort": _argsort,
    "contract": _contract,
    "gather": _gather,
    "scatter": _scatter,
    "convolution" + KERNEL: _convolution,
    "convolution_input" + KERNEL: _convolution_input,
    "max_pool" + KERNEL: _max_pool,
}
