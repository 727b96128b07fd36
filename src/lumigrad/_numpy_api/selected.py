"""The view `x[i]` for a traced integer `i`.

NumPy gives a view, so `x[i][j] = y` writes to `x`. A `Slicing` cannot hold a traced position, so
the view has a cell of its own, which reads from `x` and writes back to it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable

from .. import _primitives as P
from .._core import Shape, Value, active
from .storage import Cell, View, ViewPath, written_back


class SelectedCell(Cell):
    """A cell that mirrors part of another array. `fetch` reads that part and `store` writes it. The
    result of `stamp` changes whenever the array may have changed. `origin` is the array's view and
    the index."""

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

    def _base_of(self, path: ViewPath) -> Value:
        value = self.read()
        for step in path:
            value = step.read(value)
        return value

    def read_region(self, path: ViewPath, region: P.Region) -> Value:
        return P.take_region(self._base_of(path), region)

    def write_region(self, path: ViewPath, region: P.Region, value: Value) -> None:
        if 0 not in value.shape:
            base = P.update_region(self._base_of(path), value, region)
            self.write(written_back(self.read(), path, base))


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
