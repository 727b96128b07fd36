"""The view `x[i]` for a traced integer `i`.

NumPy gives a view, so `x[i][j] = y` writes to `x`. No window can hold a traced position. The view
has a cell of its own instead, which reads from `x` and writes back to it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable

from .. import _primitives as P
from .._core import Shape, Value, active
from .storage import Cell, Frame, View, written_back


class SelectedCell(Cell):
    """`fetch` reads the part from its array, `store` writes it, and `stamp` changes whenever the
    array may have. `origin` tells the array and the index."""

    __slots__ = ("_fetch", "_seen", "_store", "origin", "stamp")

    def __init__(
        self,
        fetch: Callable[[], Value],
        store: Callable[[Value], None],
        stamp: Callable[[], Hashable],
        origin: tuple[View, object] | None = None,
    ) -> None:
        super().__init__(fetch())
        self._fetch, self._store, self.stamp, self.origin = fetch, store, stamp, origin
        self._seen = stamp()

    def view(self, strides: Shape, writeable: bool) -> View:
        shape = self._value.shape
        return View(self, (), None, shape, 0, strides, writeable).strided(strides)

    def read(self) -> Value:
        if (stamp := self.stamp()) == self._seen:
            return self._value
        value = self._fetch()
        if active.body is self._body:
            self._value, self._seen = value, stamp
        return value

    def write(self, value: Value) -> None:
        self._store(value)
        self.version += 1
        if active.body is self._body:
            self._value, self._seen = value, self.stamp()

    def _in_frame(self, frame: Frame) -> Value:
        value = self.read()
        for step in frame:
            value = step.read(value)
        return value

    def read_region(self, frame: Frame, region: P.Region) -> Value:
        return P.take_region(self._in_frame(frame), region)

    def write_region(self, frame: Frame, region: P.Region, value: Value) -> None:
        if 0 not in value.shape:
            framed = P.update_region(self._in_frame(frame), value, region)
            self.write(written_back(self.read(), frame, framed))


def selected(view: View, indices: tuple[Value, ...], origin: tuple[View, object]) -> View:
    """`view[indices]`, for indices that have no axes."""
    parent = view.cell
    cell = SelectedCell(
        lambda: P.gather(view.read(), indices),
        lambda value: view.write(P.scatter("set", view.read(), value, indices)),
        parent.stamp if isinstance(parent, SelectedCell) else lambda: parent.version,
        origin,
    )
    return cell.view(view.strides[len(indices) :], view.writeable)
