"""Mutation over immutable values.

A user's array is a view of a cell. A write rebinds the cell, so rules and passes never see
mutation, and every view of the cell sees the write.

A view is a window on a frame. The frame is the cell's value, reshaped or broadcast if the view
was; slicing and transposing only move the window. So `x.T[2][1:]` is still one slice of `x`.
"""

from __future__ import annotations

import math
import threading
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import _primitives as P
from .._core import DeviceValue, Level, Shape, Value, active, common_device, concrete, device_of
from .._core.errors import ArgumentError, TraceError
from .._core.strides import is_row_major, reshaped_strides, row_major_strides
from .pending import PendingWrites

# Steps from a cell's value. Each has `read(parent)`, and `write(parent, value)` unless its views
# are read-only. One that changes the dtype has `dtype`.
Frame = tuple[Any, ...]

# A region is small, and its writes wait, if this many of it fit in the frame.
_SMALL = 4


class _OrderUses(threading.local):
    """Counts the times that an array's order in memory may have shown in a result."""

    count = 0


order_uses = _OrderUses()


class Borrower:
    """A body that may write to cells made outside it."""

    def borrow(self, cell: Cell, owner: Level | None) -> bool:
        """Whether it takes over `cell` from the body `owner`. It must call `take_back` later."""
        raise NotImplementedError


class Cell:
    """The current value of one buffer."""

    __slots__ = (
        "_body",
        "_frame",
        "_framed",
        "_home",
        "_pending",
        "_value",
        "dtype",
        "flattened",
        "version",
    )

    def __init__(self, value: Value) -> None:
        self.dtype = value.dtype
        self.version = 0  # counts writes
        self.flattened = False  # whether strides decided if another array is a view of it
        self._body = active.body
        # A device array that was made outside every transformation stays where it is.
        self._home = value.level if type(value) is DeviceValue and not active.levels else None
        self._set(value)

    def _set(self, value: Value) -> None:
        self._value = value
        # The frame that was used last, the value in it, and small writes to it.
        self._frame: Frame = ()
        self._framed = value
        self._pending: PendingWrites | None = None

    def read(self) -> Value:
        if self._pending is None:
            return self._value
        framed = self._pending.read(P.whole(self._framed.shape))
        value = written_back(self._value, self._frame, framed)
        # A value made inside a control-flow body must not outlive it.
        if active.body is self._body:
            self._set(value)
        return value

    def write(self, value: Value) -> None:
        self._set(self._admitted(value))

    def take_back(self, value: Value) -> None:
        """Hold `value` in the running body, now that a Borrower has finished."""
        self._body = active.body
        self._set(value)

    def read_region(self, frame: Frame, region: P.Region) -> Value:
        if frame == self._frame:
            if self._pending is None:
                return P.take_region(self._framed, region)
            if _is_small(region, self._framed.shape):
                return self._pending.read(region)
        return P.take_region(self._enter(frame), region)

    def write_region(self, frame: Frame, region: P.Region, value: Value) -> None:
        value = self._admitted(value)
        if 0 in value.shape:
            return
        if frame != self._frame:
            self._enter(frame)
        if not _is_small(region, self._framed.shape):
            framed = P.update_region(self._enter(frame), value, region)
            self._set(written_back(self._value, frame, framed))
            return
        # Applying the writes now and then bounds the memory that they hold.
        if self._pending is None or self._pending.size > 2 * math.prod(self._framed.shape):
            self._pending = PendingWrites(self._enter(frame))
        self._pending.write(region, value)

    def _enter(self, frame: Frame) -> Value:
        """The value in `frame`, with every write applied."""
        value = self.read()
        if frame == self._frame and self._pending is None:
            return self._framed
        for step in frame:
            value = step.read(value)
        if active.body is self._body:
            self._frame, self._framed = frame, value
        return value

    def _admitted(self, value: Value) -> Value:
        """Count a write of `value`, and give what to store."""
        body = active.body
        if body is not self._body and isinstance(body, Borrower) and body.borrow(self, self._body):
            self._body = body
        if body is not self._body:
            raise TraceError(
                "the body of lg.scan, lg.cond or lg.while_loop wrote to an array made outside it. "
                "Pass the array in the carry or the arguments and return it, or write to a copy."
            )
        if self._home is not None:
            common_device([self._home, device_of(value)], "assignment")
            if type(value) is not DeviceValue:
                value = self._home.receive(concrete(value, "assignment into an outer device array"))
        self.version += 1
        if self.flattened:
            order_uses.count += 1
        return value


def _is_small(region: P.Region, shape: Shape) -> bool:
    return _SMALL * math.prod(map(len, region)) <= math.prod(shape)


def written_back(value: Value, frame: Frame, framed: Value) -> Value:
    if not frame:
        return framed
    first, rest = frame[0], frame[1:]
    return first.write(value, written_back(first.read(value), rest, framed) if rest else framed)


class Window(NamedTuple):
    """A region of a frame. `axes` has the frame's axis for each of the view's, or None for a new
    one of length one. The frame's other axes have one position in the region."""

    region: P.Region
    axes: tuple[int | None, ...]

    @staticmethod
    def whole(shape: Shape) -> Window:
        return Window(P.whole(shape), tuple(range(len(shape))))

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
        order, shape = self._order(), P.region_shape(self.region)
        if order is None:
            return P.reshape(value, shape)
        return P.transpose(P.reshape(value, [shape[i] for i in order]), P.inverse_order(order))

    def read(self, parent: Value) -> Value:
        return self.arrange(P.take_region(parent, self.region))

    def write(self, parent: Value, value: Value) -> Value:
        return P.update_region(parent, self.restore(value), self.region)


@dataclass(frozen=True)
class _Reshape:
    shape: Shape

    def read(self, parent: Value) -> Value:
        return P.reshape(parent, self.shape)

    def write(self, parent: Value, value: Value) -> Value:
        return P.reshape(value, parent.shape)


@dataclass(frozen=True)
class _Broadcast:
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
    """A way into a cell. `offset` and `strides` are NumPy's, counted in elements."""

    cell: Cell
    frame: Frame
    window: Window | None  # None shows the frame as it is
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
        for step in reversed(self.frame):
            if hasattr(step, "dtype"):
                return step.dtype
        return self.cell.dtype

    @property
    def contiguous(self) -> bool:
        return is_row_major(self.shape, self.strides)

    def strided(self, strides: Shape | None) -> View:
        """This view of a new buffer, as the stand-in for an array with `strides`. They decide
        whether a reshape is a view or a copy. None leaves it in C order."""
        if strides is None:
            return self
        offset = sum((1 - n) * min(step, 0) for n, step in zip(self.shape, strides, strict=True))
        return self._replace(offset=offset, strides=strides)

    def read(self) -> Value:
        if self.window is not None:
            return self.window.arrange(self.cell.read_region(self.frame, self.window.region))
        if self.frame:
            return self.cell.read_region(self.frame, P.whole(self.shape))
        return self.cell.read()

    def write(self, value: Value) -> None:
        """Store `value`, which has this view's shape and dtype."""
        if not self.writeable:
            raise ArgumentError("assignment destination is read-only. Write to a copy instead.")
        if self.window is not None:
            self.cell.write_region(self.frame, self.window.region, self.window.restore(value))
        elif self.frame:
            self.cell.write_region(self.frame, P.whole(self.shape), value)
        else:
            self.cell.write(value)

    def _through(self, window: Window, shape: Shape, offset: int, strides: Shape) -> View:
        return View(self.cell, self.frame, window, shape, offset, strides, self.writeable)

    def derived(self, step: Any, shape: Shape, strides: Shape) -> View:
        """The view of a new frame: `step` applied to what this view shows."""
        frame = (*self.frame, step) if self.window is None else (*self.frame, self.window, step)
        writeable = self.writeable and hasattr(step, "write")
        return View(self.cell, frame, None, shape, self.offset, strides, writeable)

    def sliced(self, region: P.Region) -> View:
        window = self.window or Window.whole(self.shape)
        composed, offset, strides = list(window.region), self.offset, []
        for axis, positions, stride in zip(window.axes, region, self.strides, strict=True):
            if axis is not None:
                composed[axis] = _within(composed[axis], positions)
            elif not positions:
                return self.derived(_Reshape(self.shape), self.shape, self.strides).sliced(region)
            offset += positions.start * stride
            strides.append(positions.step * stride)
        window = Window(tuple(composed), window.axes)
        return self._through(window, P.region_shape(region), offset, tuple(strides))

    def transposed(self, order: Shape) -> View:
        window = self.window or Window.whole(self.shape)
        return self._through(
            Window(window.region, tuple([window.axes[axis] for axis in order])),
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
            window, remaining = self.window or Window.whole(self.shape), iter(kept)
            old = [None if size == 1 else next(remaining) for size in shape]
            axes = tuple([None if axis is None else window.axes[axis] for axis in old])
            same = tuple([1 if axis is None else self.strides[axis] for axis in old])
            return self._through(Window(window.region, axes), shape, self.offset, same)
        self.cell.flattened |= len(kept) > 1
        strides = reshaped_strides(self.shape, self.strides, shape)
        if strides is None:
            copy = View.of(P.reshape(self.read(), shape))
            copy.cell.flattened = True
            return copy
        return self.derived(_Reshape(shape), shape, strides)

    def broadcast(self, shape: Shape) -> View:
        extra = len(shape) - len(self.shape)
        kept = zip(self.strides, self.shape, shape[extra:], strict=True)
        strides = (0,) * extra + tuple(stride if old == new else 0 for stride, old, new in kept)
        return self.derived(_Broadcast(shape), shape, strides)
