"""Each rank's rows, and what it reports about them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ... import _primitives as P
from ..._core import device_of, trees
from ..._core.typing import Tree
from ..._numpy_api import unwrap, wrap_like
from ..data import FrameOptions, flatten_data, is_array_like
from ..reports import StatShapes, report_fields
from ..rows import has_rows, take_rows

# Batch norm cannot train on a single row, so a small batch goes to fewer ranks.
FEWEST_ROWS = 2


class Shard(NamedTuple):
    """A rank's part of a batch."""

    batch: Tree
    rows: int  # its weight in the means over ranks


class RankReport(NamedTuple):
    """A rank's report of a step, as `reports` defines it, and the rows that it had."""

    rows: int
    stat_shapes: StatShapes
    data: bytes

    @property
    def vector(self) -> np.ndarray:
        return np.frombuffer(self.data)

    @property
    def loss(self) -> float:
        return float(self.vector[1])

    def stats(self) -> dict[str, np.ndarray]:
        fields, vector = report_fields(self.stat_shapes), self.vector
        return {name: vector[place].reshape(shape) for name, shape, place in fields if name}


def as_shard(batch: Tree) -> Shard:
    """A batch that is this rank's own. Its rows are the commonest leading length of its arrays."""
    arrays = [leaf for leaf in trees.leaves(batch) if has_rows(leaf) or _is_table(leaf)]
    lengths = [len(array) for array in arrays if not _is_key(array)] or [1]
    alike = lengths.count(lengths[0]) == len(lengths)
    return Shard(batch, lengths[0] if alike else Counter(lengths).most_common(1)[0][0])


def _is_table(leaf: Tree) -> bool:
    return is_array_like(leaf) and np.ndim(leaf) > 0


def _is_key(array: Tree) -> bool:
    return np.shape(array) == (2,) and getattr(array, "dtype", None) == np.uint32


def rows_of_rank(rows: int, rank: int, size: int) -> slice:
    """A rank's part of `rows` rows."""
    ranks_used = max(1, min(size, rows // FEWEST_ROWS))
    each, extra = divmod(rows, ranks_used)
    return slice(*[min(n * each + min(n, extra), rows) for n in (rank, rank + 1)])


def shard_of(
    batch: Tree, rank: int, size: int, what: str, frame_options: FrameOptions
) -> tuple[Shard, int]:
    """A rank's part of a batch that all ranks have, and the rows of the whole. Without one
    leading length there is no cut that keeps the loss, so then each rank takes all of it."""
    leaves, structure = flatten_data(batch, what, frame_options)
    lengths = [len(leaf) for leaf in leaves if has_rows(leaf)]
    if len(set(lengths)) != 1:
        rows = next(filter(None, lengths), 1)
        return Shard(structure.unflatten(leaves), rows), rows
    part = rows_of_rank(lengths[0], rank, size)
    return Shard(structure.unflatten(take_rows(leaves, part)), part.stop - part.start), lengths[0]


def mean_loss(reports: Sequence[RankReport]) -> float:
    total = sum([report.rows for report in reports])
    return sum([report.rows / total * report.loss for report in reports])


def mean_stats(reports: Sequence[RankReport]) -> dict[str, np.ndarray]:
    """The stats that all ranks have in one shape, except those with an entry for each row."""
    total = sum([report.rows for report in reports])
    pairs = [(report.rows, report.stats()) for report in reports]
    means: dict[str, Tree] = {}
    for name, first in pairs[0][1].items():
        alike = all(name in stats and stats[name].shape == first.shape for _, stats in pairs)
        by_row = all(first.shape[:1] == (rows,) for rows, _ in pairs)
        if alike and not by_row:
            means[name] = sum([rows / total * stats[name] for rows, stats in pairs])
    return means


def with_means(stats: Tree, means: dict[str, np.ndarray]) -> Tree:
    """`stats` with its floating leaves replaced by their means over the ranks."""
    leaves, structure = trees.flatten(stats)
    for place, path in enumerate(structure.paths()):
        leaf, name = leaves[place], path or "value"
        mean = means.get(name)
        if f"{name}.real" in means and f"{name}.imag" in means:  # as a complex leaf is reported
            mean = means[f"{name}.real"] + 1j * means[f"{name}.imag"]
        if mean is not None and (own := unwrap(leaf)).dtype.kind in "fc":
            leaves[place] = wrap_like(P.transfer(np.asarray(mean, own.dtype), device_of(own)), leaf)
    return structure.unflatten(leaves)
