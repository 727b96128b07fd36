"""Mutation over immutable values.

A user's array is a cell and a view path. A write rebinds the cell, so rules and passes never see
mutation, and every view of the cell sees the write.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .. import _primitives as P
from .._core import INT64, Shape, Value, active
from .._core.errors import ArgumentError, TraceError
from .._core.strides import is_row_major, reshaped_strides, row_major_strides


class Cell:
    """The current value of one buffer.

    Writes of single elements or whole rows wait in `_pending`, and reads of the same kind are
    answered from there. A Python loop over elements then never copies the buffer.
    """

    __slots__ = ("_block", "_body", "_pending", "_value", "dtype", "version")

    def __init__(self, value: Value) -> None:
        self._value = value
        self.dtype = value.dtype
        self._body = active.body
        self._pending: dict[int, Value] = {}  # by block number
        self._block = 0  # elements in each pending block
        self.version = 0  # counts writes

    def read(self) -> Value:
        if not self._pending:
            return self._value
        value = self._value
        blocks = P.stack([P.reshape(piece, (self._block,)) for piece in self._pending.values()])
        rows = P.reshape(value, (math.prod(value.shape) // self._block, self._block))
        numbers = list(self._pending)
        if numbers == list(range(numbers[0], numbers[0] + len(numbers))):
            region = P.along(rows.shape, 0, range(numbers[0], numbers[-1] + 1))
            rows = P.update_region(rows, blocks, region)
        else:
            rows = P.scatter("set", rows, blocks, [np.array(numbers, INT64)])
        value = P.reshape(rows, value.shape)
        # A value made inside a control-flow body must not outlive it.
        if active.body is self._body:
            self._value, self._pending = value, {}
        return value

    def write(self, value: Value) -> None:
        self._before_write()
        self._value, self._pending = value, {}

    def read_block(self, offset: int, shape: Shape) -> Value | None:
        """The contiguous elements from `offset`, if pending writes make that the cheap way."""
        size = math.prod(shape)
        if not self._pending or not 0 < size <= self._block:
            return None
        number, start = divmod(offset, self._block)
        if start + size > self._block:
            return None
        source = self._pending.get(number)
        if source is None:
            source, start = self._value, offset
        elif size == self._block:
            return P.reshape(source, shape)
        flat = P.reshape(source, (math.prod(source.shape),))
        return P.reshape(P.take_range(flat, 0, start, start + size), shape)

    def write_block(self, offset: int, value: Value) -> bool:
        """Hold back a write of contiguous elements, if they are one of several equal blocks."""
        size, total = math.prod(value.shape), math.prod(self._value.shape)
        if size == 0 or offset % size or total % size or total < 3 * size:
            return False
        self._before_write()
        if size != self._block:
            self.read()
            self._block = size
        self._pending[offset // size] = value
        return True

    def _before_write(self) -> None:
        if active.body is not self._body:
            raise TraceError(
                "the body of lg.scan, lg.cond or lg.while_loop wrote to an array made outside it. "
                "Pass the array in the carry or the arguments and return it, or write to a copy."
            )
        self.version += 1


class _Slice(NamedTuple):
    region: P.Region

    def read(self, parent: Value) -> Value:
        return P.take_region(parent, self.region)

    def write(self, parent: Value, value: Value) -> Value:
        return P.update_region(parent, value, self.region)


class _Transpose(NamedTuple):
    order: Shape

    def read(self, parent: Value) -> Value:
        return P.transpose(parent, self.order)

    def write(self, parent: Value, value: Value) -> Value:
        return P.transpose(value, P.inverse_order(self.order))


class _Reshape(NamedTuple):
    shape: Shape

    def read(self, parent: Value) -> Value:
        return P.reshape(parent, self.shape)

    def write(self, parent: Value, value: Value) -> Value:
        return P.reshape(value, parent.shape)


class _Broadcast(NamedTuple):
    shape: Shape

    def read(self, parent: Value) -> Value:
        return P.broadcast_to(parent, self.shape)

    def write(self, parent: Value, value: Value) -> Value:
        raise AssertionError("a broadcast view is read-only")


class View(NamedTuple):
    """A way into a cell. `offset` and `strides` are NumPy's, counted in elements."""

    cell: Cell
    path: tuple[_Slice | _Transpose | _Reshape | _Broadcast, ...]
    shape: Shape
    offset: int
    strides: Shape
    writeable: bool = True

    @staticmethod
    def of(value: Value) -> View:
        """A new buffer that holds `value`."""
        return View(Cell(value), (), value.shape, 0, row_major_strides(value.shape))

    @property
    def contiguous(self) -> bool:
        return is_row_major(self.shape, self.strides)

    def read(self) -> Value:
        if self.path and self.contiguous:
            value = self.cell.read_block(self.offset, self.shape)
            if value is not None:
                return value
        value = self.cell.read()
        for step in self.path:
            value = step.read(value)
        return value

    def write(self, value: Value) -> None:
        """Store `value`, which has this view's shape and dtype."""
        if not self.writeable:
            raise ArgumentError("assignment destination is read-only. Write to a copy instead.")
        if self.path and self.contiguous and self.cell.write_block(self.offset, value):
            return
        parents = [self.cell.read()] if self.path else []
        for step in self.path[:-1]:
            parents.append(step.read(parents[-1]))
        for step, parent in zip(reversed(self.path), reversed(parents), strict=True):
            value = step.write(parent, value)
        self.cell.write(value)

    def sliced(self, region: P.Region) -> View:
        pairs = list(zip(region, self.strides, strict=True))
        return self._replace(
            path=(*self.path, _Slice(region)),
            shape=P.region_shape(region),
            offset=self.offset + sum(r.start * stride for r, stride in pairs),
            strides=tuple([r.step * stride for r, stride in pairs]),
        )

    def transposed(self, order: Shape) -> View:
        return self._replace(
            path=(*self.path, _Transpose(order)),
            shape=tuple([self.shape[axis] for axis in order]),
            strides=tuple([self.strides[axis] for axis in order]),
        )

    def reshaped(self, shape: Shape) -> View:
        """A view where NumPy would give one, and otherwise a copy."""
        if shape == self.shape:
            return self
        strides = reshaped_strides(self.shape, self.strides, shape)
        if strides is None:
            return View.of(P.reshape(self.read(), shape))
        return self._replace(path=(*self.path, _Reshape(shape)), shape=shape, strides=strides)

    def broadcast(self, shape: Shape) -> View:
        extra = len(shape) - len(self.shape)
        kept = zip(self.strides, self.shape, shape[extra:], strict=True)
        return self._replace(
            path=(*self.path, _Broadcast(shape)),
            shape=shape,
            strides=(0,) * extra + tuple(stride if old == new else 0 for stride, old, new in kept),
            writeable=False,
        )
