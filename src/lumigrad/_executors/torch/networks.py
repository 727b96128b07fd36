"""Convolution, max pooling and batch norm. PyTorch hands these to cuDNN or its counterpart."""

import torch
from torch import Tensor

from ..._core import Node
from ..._primitives.convolution import Sliding
from ..accelerator.evaluation import Lowering, simple
from ..accelerator.preparing import KERNEL
from .arrays import view
from .dtypes import dense_copy
from .run import TorchRun

aten = torch.ops.aten


def has_kernel(node: Node) -> bool:
    name, sliding = node.primitive.name, node.params.get("sliding")
    if name + KERNEL not in LOWERINGS or (sliding and not 1 <= len(sliding.lengths) <= 3):
        return False
    return _pooling_fits(sliding) if sliding and name.startswith("max_pool") else True


def _split_padding(sliding: Sliding) -> tuple[list[int], list[tuple[int, int]]]:
    """The padding that PyTorch's kernel can add itself, which is equal at both ends of an axis, and
    the rest."""
    both = [min(pair) for pair in sliding.padding]
    return both, [(a - n, b - n) for (a, b), n in zip(sliding.padding, both, strict=True)]


def _padded(x: Tensor, sliding: Sliding) -> Tensor:
    widths = [width for pair in reversed(_split_padding(sliding)[1]) for width in pair]
    return aten.constant_pad_nd(x, widths) if any(widths) else x


def _geometry(sliding: Sliding, groups: int) -> tuple[object, ...]:
    _, stride, dilation = sliding.window
    return stride, _split_padding(sliding)[0], dilation, False, [0] * len(stride), groups


def _convolution(x: Tensor, weight: Tensor, *, sliding: Sliding, groups: int) -> Tensor:
    return aten.convolution(_padded(x, sliding), weight, None, *_geometry(sliding, groups))


def _convolution_input(run: TorchRun, node: Node, weight: Tensor, output: Tensor) -> Tensor:
    sliding, shape = node.params["sliding"], node.outputs[0].shape
    rest = [(0, 0), (0, 0), *_split_padding(sliding)[1]]
    pairs = list(zip(shape, rest, strict=True))
    # The kernel reads only the shape of the operand whose gradient it gives.
    like = output.new_empty([size + sum(pair) for size, pair in pairs])
    geometry = _geometry(sliding, node.params["groups"])
    result = aten.convolution_backward(output, like, weight, None, *geometry, [True, False, False])
    return view(result[0], tuple(range(before, before + size) for size, (before, _) in pairs))


def _convolution_weight(run: TorchRun, node: Node, x: Tensor, output: Tensor) -> Tensor:
    sliding = node.params["sliding"]
    like, x = output.new_empty(node.outputs[0].shape), _padded(x, sliding)
    geometry = _geometry(sliding, node.params["groups"])
    return aten.convolution_backward(output, x, like, None, *geometry, [False, True, False])[1]


def _pooling_fits(sliding: Sliding) -> bool:
    """Whether PyTorch's pooling can do this padding: equal at both ends, and at most half a window.
    A dilated window must have none, since it might see only padding."""
    window = sliding.window
    even = sliding._replace(padding=tuple((before, before) for before, _ in sliding.padding))
    axes = zip(sliding.padding, window.size, window.dilation, strict=True)
    return even.counts == sliding.counts and all(
        2 * before <= size and (dilation == 1 or not before) for (before, _), size, dilation in axes
    )


class _Pooling:
    """Runs PyTorch's 2-D or 3-D max pooling on `x`, and keeps the indices of the maxima for the
    derivatives."""

    def __init__(self, x: Tensor, sliding: Sliding) -> None:
        self._ones = (1,) * (len(sliding.lengths) == 1)
        size, stride, dilation = (self._ones + field for field in sliding.window)
        padding = (0,) * len(self._ones) + tuple(before for before, _ in sliding.padding)
        self._options = (size, stride, padding, dilation, False)
        self._name = f"max_pool{len(size)}d_with_indices"
        self._x = self._as_images(x, sliding.lengths)
        self.shape = (*x.shape[: x.dim() - len(sliding.lengths)], *sliding.counts)
        self.maxima, self.indices = getattr(aten, self._name)(self._x, *self._options)

    def _as_images(self, x: Tensor, lengths: tuple[int, ...]) -> Tensor:
        channels = x.shape[-len(lengths) - 1] if x.dim() > len(lengths) else 1
        return x.reshape(-1, channels, *self._ones, *lengths)

    def select(self, tangent: Tensor) -> Tensor:
        flat = tangent.reshape(self._x.shape).flatten(2)
        return torch.gather(flat, 2, self.indices.flatten(2)).reshape(self.shape)

    def spread(self, cotangent: Tensor) -> Tensor:
        backward = getattr(aten, f"{self._name}_backward")
        return backward(cotangent.reshape(self.maxima.shape), self._x, *self._options, self.indices)


def _max_pool(x: Tensor, *, sliding: Sliding) -> Tensor:
    pooling = _Pooling(x, sliding)
    return pooling.maxima.reshape(pooling.shape)


def _dense(x: Tensor) -> Tensor:
    return x if x.is_contiguous() else dense_copy(x)


def _standardize(x: Tensor, *, eps: float) -> list[Tensor]:
    channels, count = x.shape[1], x.shape[0] * x.shape[2]
    # With a momentum of 1, the running statistics become those of this batch. Backends differ in
    # what else they save.
    ones, zeros = x.new_ones(channels), x.new_zeros(channels)
    kernel = aten._batch_norm_with_update_functional
    y, *_, mean, variance = kernel(_dense(x), ones, zeros, zeros, zeros, 1.0, eps)
    return [y, mean, variance * ((count - 1) / count)]


def _standardize_tangent(y: Tensor, scale: Tensor, t: Tensor) -> Tensor:
    # The backward kernel, for an input that is already standard and a weight of `scale`.
    statistics = y.new_zeros(y.shape[1]), y.new_ones(y.shape[1])
    operands = (_dense(t), _dense(y), _dense(scale), *statistics, *statistics)
    reserve = y.new_empty(0, dtype=torch.uint8)
    return aten.batch_norm_backward(*operands, True, 0.0, [True, False, False], reserve)[0]


_KERNELS = {
    "convolution": simple(_convolution),
    "convolution_input": _convolution_input,
    "convolution_weight": _convolution_weight,
    "max_pool": simple(_max_pool),
    "max_pool_select": simple(lambda x, t, *, sliding: _Pooling(x, sliding).select(t)),
    "max_pool_spread": simple(
        lambda x, c, *, sliding: _Pooling(x, sliding).spread(c).reshape(x.shape)
    ),
    "standardize": simple(_standardize),
    "standardize_tangent": simple(_standardize_tangent),
}
LOWERINGS: dict[str, Lowering] = {name + KERNEL: lower for name, lower in _KERNELS.items()}
