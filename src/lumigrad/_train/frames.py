"""Data frames of pandas, polars and Arrow: their columns, and matching those by name."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .._core.errors import ArgumentTypeError
from .._core.tracebacks import warn

if TYPE_CHECKING:
    import narwhals.stable.v2 as nw

Names = tuple[str, ...]
_MOST_NAMES_SHOWN = 6
_LIBRARIES = ("pandas", "polars", "pyarrow", "narwhals", "modin", "cudf")


class Frame(NamedTuple):
    names: Names
    table: nw.DataFrame[Any]  # whose own names may be stand-ins


def read(item: object, name: str) -> Frame | nw.Series | None:
    """A frame or a single column, whichever library it is from. None for anything else."""
    if not any(kind.__module__.startswith(_LIBRARIES) for kind in type(item).__mro__):
        return None
    import narwhals.stable.v2 as nw

    names, native = _for_narwhals(item)
    found = nw.from_native(native, allow_series=True, pass_through=True)
    if isinstance(found, nw.LazyFrame):
        raise ArgumentTypeError(f"{name} is a lazy frame. Call .collect() on it.")
    if isinstance(found, nw.DataFrame):
        names = found.columns if names is None else names
        return Frame(tuple(map(str, names)), found)
    return found if isinstance(found, nw.Series) else None


def _for_narwhals(item: object) -> tuple[Sequence[object] | None, object]:
    """`item` in a form that narwhals takes, and its columns' names if they had to be replaced:
    narwhals refuses a name that occurs twice, and knows only frames and series."""
    pandas, arrow = sys.modules.get("pandas"), sys.modules.get("pyarrow")
    if pandas and isinstance(item, pandas.DataFrame):
        return item.columns, item.set_axis(range(item.shape[1]), axis=1)
    if pandas and isinstance(item, pandas.Index | pandas.api.extensions.ExtensionArray):
        return None, pandas.Series(item)
    if arrow and isinstance(item, arrow.Table | arrow.RecordBatch):
        return item.column_names, arrow.table(item.columns, [*map(str, range(item.num_columns))])
    if arrow and isinstance(item, arrow.Array):
        return None, arrow.chunked_array([item])
    return None, item


class ColumnNames:
    """The names of the columns that a TrainState was trained on, for each frame in a batch.

    A frame is known by its place in the batch, such as "[0]". In `predict` it has another place,
    so any frame with the same set of names is matched.
    """

    def __init__(self, known: Sequence[tuple[str, Names]] = ()) -> None:
        self.known = list(known)
        self._warned: set[frozenset[str]] = set()

    def order(self, names: Names, root: str, place: str) -> list[int] | None:
        """The positions of a frame's columns in the order of training, if that is another."""
        if root == "x":  # the second of a pair is the target, which `predict` is not given
            expected = [old for where, old in self.known if not where.startswith("[1]")]
        else:
            expected = [old for where, old in self.known if where == place]
        if names in expected:
            return None
        if order := _matched(names, expected + [old for _, old in self.known]):
            return order
        if expected and frozenset(names) not in self._warned:
            warn(_mismatch(root + place, names, expected[0]))
            self._warned.add(frozenset(names))
        if root in ("data", "batch"):
            self.known.append((place, names))
        return None

    def order_of_row(self, series: nw.Series) -> list[int] | None:
        """Likewise for one row of a pandas frame, whose index holds the columns' names."""
        import narwhals.stable.v2 as nw

        index = nw.maybe_get_index(series)
        if index is None or index.dtype.kind in "iu":  # numbers count the rows of a column
            return None
        candidates = [old for _, old in self.known if len(old) == len(index)]
        return _matched(tuple(map(str, index)), candidates) if candidates else None


def _matched(names: Names, candidates: Sequence[Names]) -> list[int] | None:
    positions = {name: position for position, name in enumerate(names)}
    for old in candidates:
        if len(old) == len(names) == len(positions) and set(old) == positions.keys():
            return [positions[name] for name in old]
    return None


def _mismatch(name: str, names: Names, expected: Names) -> str:
    differences = [
        f"{verb} {_listed([item for item in first if item not in second])}"
        for verb, first, second in (("lacks", expected, names), ("adds", names, expected))
        if set(first) - set(second)
    ]
    return (
        f"{name} does not have the columns of training: it "
        f"{' and '.join(differences) or 'repeats a name'}. Its columns are taken by position. "
        f"Select or rename them to {_listed(expected)}, or pass a NumPy array."
    )


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(map(repr, names[:_MOST_NAMES_SHOWN]))
    return f"[{shown}, ...]" if len(names) > _MOST_NAMES_SHOWN else f"[{shown}]"
