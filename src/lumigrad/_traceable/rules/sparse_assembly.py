"""A sparse matrix while its entries are set one by one."""

import numpy as np

from ..._core import Value
from ..._core.typing import Operand
from ..._numpy_api import as_array
from ..proxies import is_traced
from .sparse_solving import Pattern


class Cells(dict[tuple[Operand, Operand], Value]):
    """The entries by their row and column, so that a write does not copy all the others."""

    def __init__(self, pattern: Pattern, entries: Value) -> None:
        self._shape, self._dtype = pattern.shape, entries.dtype
        for row, column, entry in zip(pattern.rows, pattern.columns, entries, strict=True):
            self[row, column] = self[row, column] + entry if (row, column) in self else entry

    def store(self, rows: np.ndarray, columns: np.ndarray, source: Value) -> None:
        """A plain zero is no entry, so that clearing a row keeps the matrix sparse."""
        has_traced = is_traced(source)
        values = (as_array(source) if has_traced else np.asarray(source)).astype(self._dtype)
        # As in SciPy, a row or a column takes a vector of either orientation.
        fits = values.squeeze().shape == rows.squeeze().shape
        values = values.reshape(rows.shape) if fits else np.broadcast_to(values, rows.shape)
        for at in np.ndindex(rows.shape):
            if has_traced or values[at] != 0:
                self[rows[at], columns[at]] = values[at]
            else:
                self.pop((rows[at], columns[at]), None)

    def as_arrays(self) -> tuple[Pattern, Value]:
        pattern = Pattern.of(self._shape, *np.reshape(list(self), (-1, 2)).T)
        return pattern, as_array(list(self.values())).astype(self._dtype)


def places_of(shape: tuple[int, int], index: Operand) -> list[np.ndarray]:
    """The row and the column of each element that `index` selects."""
    grids = np.indices(shape, sparse=True)
    return [np.asarray(np.broadcast_to(grid, shape)[index]) for grid in grids]
