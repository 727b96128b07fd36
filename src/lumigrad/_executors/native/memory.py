"""Buffers, and the strided views of them that kernels read and write."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from ... import _primitives as P
from ..._core import Node, Shape, Typed, compact, real_dtype
from ..._core.strides import reshaped_strides, row_major_strides

ALIGNMENT = 64
_FEW_LINES = 4


class Buffer:
    """Memory at `offset` bytes from the address in a slot of the frame. For an intermediate,
    `arena.plan` fills in the slot and the offset. A loop's current row has no `size`, since it is
    part of its stack's buffer. A constant has its memory in `data`."""

    __slots__ = ("data", "offset", "size", "slot")

    def __init__(self, size: int | None, slot: int | None = None, offset: int = 0) -> None:
        self.size = size
        self.slot = slot
        self.offset = offset
        self.data: np.ndarray | None = None


class Ref(NamedTuple):
    """A strided array in a buffer. `offset` and `strides` count elements."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape
    dtype: np.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def unit_axis(self) -> int | None:
        """The longest axis with a stride of 1, if there is one."""
        pairs = enumerate(zip(self.shape, self.strides, strict=True))
        return max(
            (i for i, (size, stride) in pairs if stride == 1 and size > 1),
            default=None,
            key=self.shape.__getitem__,
        )

    @property
    def extent(self) -> tuple[int, int]:
        """The first and the last element that it touches."""
        low = high = self.offset
        for size, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                low += stride * (size - 1)
            else:
                high += stride * (size - 1)
        return low, high

    @property
    def is_injective(self) -> bool:
        """Whether no two positions share an element. It may be false for interleaved strides where
        none do."""
        reach = 0
        for stride, size in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if size > 1 and stride <= reach:
                return False
            reach += stride * (size - 1)
        return True

    def is_contiguous_along(self, axis: int | None) -> bool:
        """Whether plain vector loads work along `axis`, which they do for a stride of 1 or 0."""
        return axis is None or self.strides[axis] in (0, 1)

    def viewed(self, shape: Shape, strides: Iterable[int], offset: int = 0) -> Ref:
        # A stride along one element means nothing; zero makes equal views compare equal.
        strides = tuple([0 if n == 1 else stride for n, stride in zip(shape, strides, strict=True)])
        return Ref(self.buffer, self.offset + offset, shape, strides, self.dtype)

    def sliced(self, region: P.Region) -> Ref:
        pairs = list(zip(region, self.strides, strict=True))
        offset = sum(r.start * stride for r, stride in pairs)
        return self.viewed(P.region_shape(region), [r.step * stride for r, stride in pairs], offset)

    def transposed(self, order: Shape) -> Ref:
        return self.viewed(tuple([self.shape[i] for i in order]), [self.strides[i] for i in order])

    def reshaped(self, shape: Shape) -> Ref | None:
        strides = reshaped_strides(self.shape, self.strides, shape)
        return None if strides is None else self.viewed(shape, strides)

    def broadcast(self, shape: Shape, axes: Collection[int]) -> Ref:
        own = iter(self.strides)
        return self.viewed(shape, [0 if i in axes else next(own) for i in range(len(shape))])

    def unfolded(self, window: P.Window) -> Ref:
        return self.viewed(window.shape(self.shape), window.strides(self.strides))

    def parts(self) -> list[Ref]:
        """The real and the imaginary parts of a complex array."""
        strides, dtype = tuple([2 * stride for stride in self.strides]), real_dtype(self.dtype)
        return [Ref(self.buffer, 2 * self.offset + i, self.shape, strides, dtype) for i in (0, 1)]

    def through(self, view: Node) -> Ref | None:
        """The result of applying a view node to this array, or None if that needs a copy."""
        primitive, params = view.primitive, view.params
        if primitive is P.reshape_p:
            return self.reshaped(params["shape"])
        if primitive is P.transpose_p:
            return self.transposed(params["order"])
        if primitive is P.slice_p:
            return self.sliced(params["region"])
        if primitive is P.broadcast_p:
            return self.broadcast(params["shape"], params["axes"])
        return self.unfolded(params["window"])


def whole_buffer(buffer: Buffer, like: Typed) -> Ref:
    return Ref(buffer, 0, (), (), like.dtype).viewed(like.shape, row_major_strides(like.shape))


def allocate(like: Typed, inner: int | None = None, vector_bytes: int = 0) -> Ref:
    """A new array in the arena. It is in C order, except that the axis `inner` is innermost and is
    padded to whole vectors."""
    shape, itemsize = like.shape, like.dtype.itemsize
    if inner is None or 0 in shape or all(size == 1 for size in shape[inner + 1 :]):
        return whole_buffer(Buffer(math.prod(shape) * itemsize), like)
    stride, lanes = shape[inner], max(vector_bytes // itemsize, 1)
    if stride > lanes:
        stride = math.ceil(stride / lanes) * lanes
    strides: list[int] = []
    for size in reversed(P.without(shape, [inner])):
        # Lines a large power of two apart would all compete for the same few sets of the cache.
        # A set holds a few, and padding those would only keep their axes from merging.
        if size > _FEW_LINES and stride * itemsize % 1024 == 0:
            stride += ALIGNMENT // itemsize
        strides.insert(0, stride)
        stride *= size
    strides.insert(inner, 1)
    return Ref(Buffer(stride * itemsize), 0, (), (), like.dtype).viewed(shape, strides)


def aligned_bytes(size: int) -> np.ndarray:
    raw = np.empty(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size]


def constant_ref(array: np.ndarray, slot: int, inner: int | None, vector_bytes: int) -> Ref:
    """A private copy of a constant, with the layout that `allocate` gives. `slot` must hold zero,
    so that the buffer's offset is its address."""
    data = compact(array)
    ref = allocate(data, inner, vector_bytes)
    buffer = ref.buffer
    buffer.data = aligned_bytes(buffer.size or 0)
    buffer.slot, buffer.offset = slot, buffer.data.ctypes.data
    strides = [stride * data.itemsize for stride in ref.strides]
    np.ndarray(data.shape, data.dtype, buffer.data, 0, strides)[...] = data
    return ref.viewed(array.shape, ref.strides)
