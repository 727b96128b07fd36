"""The data of `fit` or `evaluate`, checked and ready to be cut into batches."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator

import numpy as np

from .._core.errors import ArgumentError, ShapeError
from .._core.typing import Tree
from .batching import BatchPlan, batch_rows
from .data import FrameOptions, flatten_data
from .rows import count_rows, find_unequal_lengths, flatten_rows, has_rows, take_rows


class Dataset:
    """A tree of arrays, and how it is cut into batches. With no `batch_size` it stays whole."""

    def __init__(
        self,
        tree: Tree,
        name: str,
        batch_size: int | None,
        drop_last: bool,
        frame_options: FrameOptions,
    ) -> None:
        flatten = flatten_data if batch_size is None else flatten_rows
        self.leaves, self.structure = flatten(tree, name, frame_options)
        self._name, self._batch_size = name, batch_size
        self.subset: np.ndarray | None = None  # the rows that are used, if not all
        self.plan: BatchPlan | None = None
        if batch_size is not None:
            self._cut(count_rows(self.leaves, self.structure, name), batch_size, drop_last)
        elif {len(leaf) for leaf in self.leaves if has_rows(leaf)} == {0}:
            raise ArgumentError(f"{name} is empty: its arrays have no rows.")

    def _cut(self, rows: int, batch_size: int, drop_last: bool) -> None:
        self.plan = BatchPlan.of(rows, batch_size, drop_last)
        if not self.plan.count:
            fix = " Lower batch_size, or leave out drop_last." if rows else ""
            raise ArgumentError(
                f"an epoch would be empty: {self._name} has {rows} rows, which make no batch of "
                f"{batch_size}.{fix}"
            )

    def divided(self, share: float, seed: int, drop_last: bool) -> tuple[Dataset, Dataset]:
        """The rows for training, and a random `share` of them for validation."""
        if unequal := find_unequal_lengths(self.leaves, self.structure, self._name):
            raise ShapeError(f"fit: to hold out rows, the arrays need one length. {unequal}")
        rows = count_rows(self.leaves, self.structure, self._name)
        held = round(share * rows) if 0 < share < 1 else 0
        if not 0 < held < rows:
            raise ArgumentError(
                f"fit: validation must be data, or a share between 0 and 1 that leaves some of the "
                f"{rows} rows on each side, got {share}."
            )
        order = np.random.default_rng(seed).permutation(rows)
        return self._of_rows(order[held:], drop_last), self._of_rows(order[:held], False)

    def _of_rows(self, rows: np.ndarray, drop_last: bool) -> Dataset:
        part = copy.copy(self)
        if self._batch_size is None:
            part.leaves = take_rows(self.leaves, np.sort(rows))
        else:  # Nothing is copied, since the arrays may be larger than memory.
            part.subset = np.sort(rows)
            part._cut(len(rows), self._batch_size, drop_last)
        return part

    def rows(self, seed: np.ndarray | None, epoch: int) -> Iterator[slice | np.ndarray]:
        """The rows of each batch of an epoch."""
        assert self.plan is not None
        for rows in batch_rows(self.plan, seed, epoch):
            yield rows if self.subset is None else self.subset[rows]

    def batches(self, seed: np.ndarray | None = None, epoch: int = 0) -> Iterable[Tree]:
        if self.plan is None:
            return [self.structure.unflatten(self.leaves)]
        parts = (take_rows(self.leaves, rows) for rows in self.rows(seed, epoch))
        return map(self.structure.unflatten, parts)
