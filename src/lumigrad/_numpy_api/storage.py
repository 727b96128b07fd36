"""Mutable arrays and their views, built on immutable values.

A user's array is a `View` of a `Cell`. A write rebinds the cell, so rules and passes never see
mutation, and every view of the cell sees the write.

A view gets its elements in two stages. Its `path` of steps, such as a reshape or a broadcast, leads
from the cell's value to the view's base. Its `slicing` then takes a region of that base and orders
the axes. Slices and transposes only change the slicing, so `x.T[2][1:]` is still one slice of `x`.
"""

from __future__ import annotations

import math
import threading
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from .. import _primitives as P
from .._core import DeviceValue, Level, Shape, Value, active, common_device, concrete, device_of
from .._core.errors import ArgumentError, TraceError
from .._core.strides import is_row_major, reshaped_strides, row_major_strides
from .pending import PendingWrites


class ViewStep(Protocol):
    """One step of a view's path. It also has `write(parent, value)`, which gives the new parent,
    unless its views are read-only. One that changes the dtype has `dtype`."""

    def read(self, parent: Value, /) -> Value: ...


ViewPath = tuple[ViewStep, ...]

# A region is small, and writes to it are deferred, if this many of it fit in the base.
_SMALL = 4


class _OrderUses(threading.local):
    """Counts the operations whose result may depend on an array's order in memory. If a recording
    leaves the count unchanged, it also serves arguments that have other strides."""

    count = 0


order_uses = _OrderUses()


class Borrower:
    """A body that may write to cells made outside it, as that of `lg.checkpoint` may."""

    def borrow(self, cell: Cell, owner: Level | None) -> bool:
        """Whether it takes over `cell` from the body `owner`. It must call `take_back` later."""
        raise NotImplementedError


class Cell:
    """The current value of one buffer."""

    __slots__ = (
        "_base",
        "_body",
        "_device",
        "_path",
        "_pending",
        "_value",
        "dtype",
        "flattened",
        "version",
    )

    def __init__(self, value: Value) -> None:
        self.dtype = value.dtype
        self.version = 0  # counts writes
        self.flattened = False  # whether its strides decided between a view and a copy
        self._body = active.body  # the control-flow body that made it, and alone may write to it
        # A device array that was made outside every transformation stays where it is.
        self._device = value.level if type(value) is DeviceValue and not active.levels else None
        self._set(value)

    def _set(self, value: Value) -> None:
        self._value = value
        # The path that was used last, the base that it leads to, and deferred writes to that base.
        self._path: ViewPath = ()
        self._base = value
        self._pending: PendingWrites | None = None

    def read(self) -> Value:
        if self._pending is None:
            return self._value
        base = self._pending.read(P.whole(self._base.shape))
        value = written_back(self._value, self._path, base)
        # A value made inside a control-flow body must not outlive it.
        if active.body is self._body:
            self._set(value)
        return value

    def write(self, value: Value) -> None:
        self._set(self._checked_write(value))

    def take_back(self, value: Value) -> None:
        """Hold `value` in the running body, now that a Borrower has finished."""
        self._body = active.body
        self._set(value)

    def read_region(self, path: ViewPath, region: P.Region) -> Value:
        if path == self._path:
            if self._pending is None:
                return P.take_region(self._base, region)
            if _is_small(region, self._base.shape):
                return self._pending.read(region)
        return P.take_region(self._base_of(path), region)

    def write_region(self, path: ViewPath, region: P.Region, value: Value) -> None:
        value = self._checked_write(value)
        if 0 in value.shape:
            return
        if path != self._path:
            self._base_of(path)
        if not _is_small(region, self._base.shape):
            base = P.update_region(self._base_of(path), value, region)
            self._set(written_back(self._value, path, base))
            return
        # Applying the writes now and then bounds the memory that they hold.
        if self._pending is None or self._pending.size > 2 * math.prod(self._base.shape):
            self._pending = PendingWrites(self._base_of(path))
        self._pending.write(region, value)

    def _base_of(self, path: ViewPath) -> Value:
        """The base that `path` leads to, with every deferred write applied."""
        value = self.read()
        if path == self._path and self._pending is None:
            return self._base
        for step in path:
            value = step.read(value)
        if active.body is self._body:
            self._path, self._base = path, value
        return value

    def _checked_write(self, value: Value) -> Value:
        """Check that the running code may write here, count the write, and give the value to
        store."""
        body = active.body
        if body is not self._body and isinstance(body, Borrower) and body.borrow(self, self._body):
            self._body = body
        if body is not self._body:
            raise TraceError(
                "the body of lg.scan, lg.cond or lg.while_loop wrote to an array made outside it. "
                "Pass the array in the carry or the arguments and return it, or write to a copy."
            )
        if self._device is not None:
            common_device([self._device, device_of(value)], "assignment")
            if type(value) is not DeviceValue:
                value = self._device.receive(
                    concrete(value, "assignment into an outer device array")
                )
        self.version += 1
        if self.flattened:
            order_uses.count += 1
        return value


def _is_small(region: P.Region, shape: Shape) -> bool:
    return _SMALL * math.prod(map(len, region)) <= math.prod(shape)


def written_back(value: Value, path: ViewPath, base: Value) -> Value:
    """A cell's `value`, after the base that `path` leads to has been replaced by `base`."""
    if not path:
        return base
    first: Any = path[0]  # a writable view's steps all have `write`
    rest = path[1:]
    return first.write(value, written_back(first.read(value), rest, base) if rest else base)


class Slicing(NamedTuple):
    """A region of a view's base. `axes` has the base's axis for each of the view's, or None for a
    new one of length one. The base's other axes have one position in the region."""

    region: P.Region
    axes: tuple[int | None, ...]

    @staticmethod
    def whole(shape: Shape) -> Slicing:
        return Slicing(P.whole(shape), tuple(range(len(shape))))

    def _order(self) -> list[int] | None:
        shown = [axis for axis in self.axes if axis is not None]
        if shown == sorted(shown):
            return None
        return [*P.without(range(len(self.region)), shown), *shown]

    def arrange(self, part: Value) -> Value:
        """From the region's shape to the view's."""
        order = self._order()
        shape = [1 if axis is None else part.shape[axis] for axis in self.axes]
        return P.reshape(part if order is None else P.transpose(part, order), shape)

    def restore(self, value: Value) -> Value:
        """From the view's shape back to the region's."""
        order, shape = self._order(), P.region_shape(self.region)
        if order is None:
            return P.reshape(value, shape)
        return P.transpose(P.reshape(value, [shape[i] for i in order]), P.inverse_order(order))

    def read(self, parent: Value) -> Value:
        return self.arrange(P.take_region(parent, self.region))

    def write(self, parent: Value, value: Value) -> Value:
        return P.update_region(parent, self.restore(value), self.region)


@dataclass(frozen=True)
class _ReshapeStep:
    shape: Shape

    def read(self, parent: Value) -> Value:
        return P.reshape(parent, self.shape)

    def write(self, parent: Value, value: Value) -> Value:
        return P.reshape(value, parent.shape)


@dataclass(frozen=True)
class _BroadcastStep:
    shape: Shape

    def read(self, parent: Value) -> Value:
        return P.broadcast_to(parent, self.shape)


def _within(outer: range, inner: range) -> range:
    """`outer[inner]`"""
    count = len(inner)
    start = outer[inner.start] if count else 0
    step = outer.step * inner.step if count > 1 else 1
    return range(start, start + count * step, step)


class View(NamedTuple):
    """Which elements of a cell an array shows. `offset` and `strides` are those that NumPy would
    have, in elements. They decide where NumPy's behaviour depends on memory, as in a reshape."""

    cell: Cell
    path: ViewPath
    slicing: Slicing | None  # None shows the base as it is
    shape: Shape
    offset: int
    strides: Shape
    writeable: bool = True

    @staticmethod
    def of(value: Value) -> View:
        """A new buffer that holds `value`."""
        return View(Cell(value), (), None, value.shape, 0, row_major_strides(value.shape))

    @property
    def dtype(self) -> np.dtype:
        for step in reversed(self.path):
            if hasattr(step, "dtype"):
                return step.dtype
        return self.cell.dtype

    @property
    def contiguous(self) -> bool:
        return is_row_major(self.shape, self.strides)

    def strided(self, strides: Shape | None) -> View:
        """This view of a new buffer, with the `strides` of the plain array that it stands for. None
        leaves it in C order."""
        if strides is None:
            return self
        offset = sum((1 - n) * min(step, 0) for n, step in zip(self.shape, strides, strict=True))
        return self._replace(offset=offset, strides=strides)

    def read(self) -> Value:
        if self.slicing is not None:
            return self.slicing.arrange(self.cell.read_region(self.path, self.slicing.region))
        if self.path:
            return self.cell.read_region(self.path, P.whole(self.shape))
        return self.cell.read()

    def write(self, value: Value) -> None:
        """Store `value`, which has this view's shape and dtype."""
        if not self.writeable:
            raise ArgumentError("assignment destination is read-only. Write to a copy instead.")
        if self.slicing is not None:
            self.cell.write_region(self.path, self.slicing.region, self.slicing.restore(value))
        elif self.path:
            self.cell.write_region(self.path, P.whole(self.shape), value)
        else:
            self.cell.write(value)

    def _with_slicing(self, slicing: Slicing, shape: Shape, offset: int, strides: Shape) -> View:
        return View(self.cell, self.path, slicing, shape, offset, strides, self.writeable)

    def derived(self, step: ViewStep, shape: Shape, strides: Shape) -> View:
        """The view that `step` gives when it is applied to what this view shows."""
        path = (*self.path, step) if self.slicing is None else (*self.path, self.slicing, step)
        writeable = self.writeable and hasattr(step, "write")
        return View(self.cell, path, None, shape, self.offset, strides, writeable)

    def sliced(self, region: P.Region) -> View:
        slicing = self.slicing or Slicing.whole(self.shape)
        composed, offset, strides = list(slicing.region), self.offset, []
        for axis, positions, stride in zip(slicing.axes, region, self.strides, strict=True):
            if axis is not None:
                composed[axis] = _within(composed[axis], positions)
            elif not positions:
                return self.derived(_ReshapeStep(self.shape), self.shape, self.strides).sliced(
                    region
                )
            offset += positions.start * stride
            strides.append(positions.step * stride)
        slicing = Slicing(tuple(composed), slicing.axes)
        return self._with_slicing(slicing, P.region_shape(region), offset, tuple(strides))

    def transposed(self, order: Shape) -> View:
        slicing = self.slicing or Slicing.whole(self.shape)
        return self._with_slicing(
            Slicing(slicing.region, tuple([slicing.axes[axis] for axis in order])),
            tuple([self.shape[axis] for axis in order]),
            self.offset,
            tuple([self.strides[axis] for axis in order]),
        )

    def reshaped(self, shape: Shape) -> View:
        """A view where NumPy would give one, and otherwise a copy."""
        if shape == self.shape:
            return self
        kept = [axis for axis, size in enumerate(self.shape) if size != 1]
        if [self.shape[axis] for axis in kept] == [size for size in shape if size != 1]:
            slicing, remaining = self.slicing or Slicing.whole(self.shape), iter(kept)
            old = [None if size == 1 else next(remaining) for size in shape]
            axes = tuple([None if axis is None else slicing.axes[axis] for axis in old])
            same = tuple([1 if axis is None else self.strides[axis] for axis in old])
            return self._with_slicing(Slicing(slicing.region, axes), shape, self.offset, same)
        self.cell.flattened |= len(kept) > 1
        strides = reshaped_strides(self.shape, self.strides, shape)
        if strides is None:
            copy = View.of(P.reshape(self.read(), shape))
            copy.cell.flattened = True
            return copy
        return self.derived(_ReshapeStep(shape), shape, strides)

    def broadcast(self, shape: Shape) -> View:
        extra = len(shape) - len(self.shape)
        kept = zip(self.strides, self.shape, shape[extra:], strict=True)
        strides = (0,) * extra + tuple(stride if old == new else 0 for stride, old, new in kept)
        return self.derived(_BroadcastStep(shape), shape, strides)
