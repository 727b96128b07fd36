"""Lowerings that move, reduce, index and multiply whole arrays. None writes to an operand."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ... import _primitives as P
from ..._core import Node, Shape
from ..._primitives.contraction import label_sizes
from ..._primitives.regions import coverage
from ..accelerator.evaluation import Lowering, as_concatenation, ascending, simple
from .dtypes import comparable, converted, dense_copy
from .run import TorchRun

aten = torch.ops.aten


def _broadcast(x: Tensor, *, shape: Shape, axes: Shape) -> Tensor:
    return x.reshape([1 if axis in axes else n for axis, n in enumerate(shape)]).expand(shape)


def view(x: Tensor, region: P.Region) -> Tensor:
    """A view of a region of `x`. The region's steps must be positive."""
    for axis, positions in enumerate(region):
        if len(positions) != x.shape[axis]:
            x = aten.slice.Tensor(x, axis, positions.start, positions.stop, positions.step)
    return x


def _flipped(x: Tensor, axes: Sequence[int]) -> Tensor:
    return torch.flip(x, axes) if axes else x


def _slice(x: Tensor, *, region: P.Region) -> Tensor:
    region, axes = ascending(region)
    return _flipped(view(x, region), axes)


def _update(x: Tensor, update: Tensor, *, region: P.Region) -> Tensor:
    result, (region, axes) = dense_copy(x), ascending(region)
    aten.copy_(view(result, region), _flipped(update, axes))
    return result


def _assemble(*pieces: Tensor, shape: Shape, regions: tuple[P.Region, ...]) -> Tensor:
    if tiling := as_concatenation(shape, regions):
        return torch.cat([pieces[place] for place in tiling[1]], tiling[0])
    result = pieces[0].new_zeros(shape)
    combine = aten.copy_ if coverage(shape, regions)[0] else aten.add_
    for piece, (region, axes) in zip(pieces, map(ascending, regions), strict=True):
        combine(view(result, region), _flipped(piece, axes))
    return result


def _unfold(x: Tensor, *, window: P.Window) -> Tensor:
    return x.as_strided(window.shape(tuple(x.shape)), window.strides(x.stride()))


def _fold(run: TorchRun, node: Node, x: Tensor) -> Tensor:
    window = node.params["window"]
    shape, first = node.outputs[0].shape, x.dim() - 2 * len(window.size)
    for place in reversed(range(len(window.size))):
        size, stride, dilation = (field[place] for field in window)
        axis = first + place
        total = x.new_zeros((*x.shape[:axis], shape[axis], *x.shape[axis + 1 : -1]))
        for offset in range(size):
            start = offset * dilation
            stop = start + (x.shape[axis] - 1) * stride + 1
            aten.slice.Tensor(total, axis, start, stop, stride).add_(x.select(-1, offset))
        x = total
    return x


def _extreme(function: Callable[..., Tensor]) -> Lowering:
    def lower(run: TorchRun, node: Node, x: Tensor) -> Tensor:
        dtype = node.inputs[0].dtype
        return comparable(function(comparable(x, dtype), node.params["axes"]), dtype)

    return lower


def _sum(x: Tensor, *, axes: Shape) -> Tensor:
    return converted(torch.sum(x, axes), x.dtype)


def _product(x: Tensor, *, axes: Shape) -> Tensor:
    for axis in reversed(axes):
        x = converted(torch.prod(x, axis), x.dtype)
    return x


def _cumulative(run: TorchRun, node: Node, x: Tensor) -> Tensor:
    operation, axis, dtype = node.params["operation"], node.params["axis"], node.inputs[0].dtype
    if operation in ("add", "multiply"):
        return converted((torch.cumsum if operation == "add" else torch.cumprod)(x, axis), x.dtype)
    function = torch.cummax if operation == "maximum" else torch.cummin
    return comparable(function(comparable(x, dtype), axis)[0], dtype)


def _argsort(run: TorchRun, node: Node, x: Tensor) -> Tensor:
    keys = (
        converted(x, torch.uint8) if x.dtype == torch.bool else comparable(x, node.inputs[0].dtype)
    )
    return torch.argsort(keys, dim=node.params["axis"], stable=True)


def _contract(run: TorchRun, node: Node, left: Tensor, right: Tensor) -> Tensor:
    labels = node.params["labels"]
    sizes = label_sizes(node.inputs[0], node.inputs[1], labels)
    shared, rows, columns, summed = labels.by_role()

    def matrices(x: Tensor, own: Sequence[int], *groups: list[int]) -> Tensor:
        order = [own.index(label) for group in groups for label in group]
        shape = [math.prod(sizes[label] for label in group) for group in groups]
        return x.permute(order).reshape(shape if shared else shape[1:])

    first = matrices(left, labels.left, shared, rows, summed)
    second = matrices(right, labels.right, shared, summed, columns)
    if rows and columns and labels.result.index(columns[0]) < labels.result.index(rows[0]):
        first, second, rows, columns = second.mT, first.mT, columns, rows
    if left.is_floating_point() or left.is_complex():
        product = (torch.bmm if shared else torch.mm)(first, second)
    else:  # GPUs multiply only floating matrices
        product = _sum(first.unsqueeze(-1) * second.unsqueeze(-3), axes=(-2,))
    order = shared + rows + columns
    product = product.reshape([sizes[label] for label in order])
    return product.permute([order.index(label) for label in labels.result])


def _rows(x: Tensor, indices: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """`x` with its indexed axes flattened into one, and the clamped indices as a vector of
    positions along that axis."""
    flat = torch.clamp(indices[0], 0, x.shape[0] - 1)
    for axis, index in enumerate(indices[1:], start=1):
        flat = flat * x.shape[axis] + torch.clamp(index, 0, x.shape[axis] - 1)
    return x.flatten(0, len(indices) - 1), flat.reshape(-1)


def _gather(run: TorchRun, node: Node, x: Tensor, *indices: Tensor) -> Tensor:
    rows, positions = _rows(x, indices)
    return torch.index_select(rows, 0, positions).reshape(node.outputs[0].shape)


_REDUCERS = {"multiply": "prod", "maximum": "amax", "minimum": "amin"}


def _scatter(run: TorchRun, node: Node, x: Tensor, updates: Tensor, *indices: Tensor) -> Tensor:
    operation, dtype = node.params["operation"], node.inputs[0].dtype
    rows, positions = _rows(x, indices)
    count = positions.shape[0]
    updates = updates.reshape(count, *rows.shape[1:])
    if operation == "set":
        # A device writes in any order. So all writes to one element are given the value of the
        # last, which is the one that NumPy keeps.
        order = torch.arange(count, device=x.device)
        last = torch.scatter_reduce(order.new_zeros(rows.shape[0]), 0, positions, order, "amax")
        winners = torch.index_select(updates, 0, torch.index_select(last, 0, positions))
        return torch.index_copy(rows, 0, positions, winners).reshape(x.shape)
    if x.dtype == torch.bool:
        rows, updates = converted(rows, torch.int32), converted(updates, torch.int32)
    if operation == "add":
        return converted(torch.index_add(rows, 0, positions, updates), x.dtype).reshape(x.shape)
    spread = positions.reshape(count, *[1] * (updates.dim() - 1)).expand(updates.shape)
    key = (lambda y: y) if operation == "multiply" else (lambda y: comparable(y, dtype))
    result = key(torch.scatter_reduce(key(rows), 0, spread, key(updates), _REDUCERS[operation]))
    return converted(result, x.dtype).reshape(x.shape)


def _fft(x: Tensor, *, transform: str, axis: int, length: int, norm: str) -> Tensor:
    return getattr(torch.fft, transform)(x, length, axis, norm)


LOWERINGS: dict[str, Lowering] = {
    "reshape": simple(lambda x, *, shape: x.reshape(shape)),
    "transpose": simple(lambda x, *, order: x.permute(order)),
    "broadcast": simple(_broadcast),
    "slice": simple(_slice),
    "update": simple(_update),
    "assemble": simple(_assemble),
    "unfold": simple(_unfold),
    "fold": _fold,
    "reduce_sum": simple(_sum),
    "reduce_product": simple(_product),
    "reduce_max": _extreme(torch.amax),
    "reduce_min": _extreme(torch.amin),
    "cumulative": _cumulative,
    "argsort": _argsort,
    "real": simple(torch.real),
    "imag": simple(torch.imag),
    "complex": simple(torch.complex),
    "conjugate": simple(torch.conj_physical),
    "fft": simple(_fft),
    "contract": _contract,
    "gather": _gather,
    "scatter": _scatter,
}
