"""`fit` when every rank has all the data, and takes its part of each batch."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from ..._core.typing import Tree
from ..dataset import Dataset
from ..epochs import PythonEpochs
from ..fitting import Fit
from ..rows import take_rows
from .engine import ParallelEngine
from .shards import Shard, rows_of_rank, shard_of


class ParallelEpochs(PythonEpochs):
    """Its source gives this rank's shard of each batch, with the rows of the whole batch."""

    _engine: ParallelEngine

    def _step(self, batch: tuple[Shard, int]) -> None:
        shard, rows = batch
        what = f"fit (epoch {self._epoch + 1}, a batch of {rows} rows)"
        with self._engine.lock:
            outcome = self._engine.step(what, self._bound, shard)
        for report in outcome.reports:
            vector = report.vector if outcome.is_taken else np.zeros_like(report.vector)
            self._means.add(report.stat_shapes, vector, 1, self._epoch, report.rows)


class ParallelFit(Fit):
    _engine: ParallelEngine

    def _use_dataset(self, data: Dataset, seed: np.ndarray | None) -> None:
        engine, plan = self._engine, data.plan
        rank, size = engine.ranks.rank, engine.ranks.size
        # Rank 0 chooses the order, since `rng` may be a generator that each rank seeded itself.
        what = f"fit (data of {plan.rows if plan else 'any'} rows)"
        seed = engine.ranks.allgather(what, seed)[0]

        def batches() -> Iterable[tuple[Shard, int]]:
            for rows in data.rows(seed, engine.variables.attempted_steps):
                rows = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
                own = rows[rows_of_rank(len(rows), rank, size)]
                batch = data.structure.unflatten(take_rows(data.leaves, own))
                yield Shard(batch, len(own)), len(rows)

        def whole() -> Iterable[tuple[Shard, int]]:
            return [self._shard(data.structure.unflatten(data.leaves), "data")]

        self._epochs = ParallelEpochs(engine, self._bound, batches if plan else whole, self.history)

    def _use_source(self, source: Callable[[], Iterable[Tree]]) -> None:
        def shards() -> Iterable[tuple[Shard, int]]:
            return (self._shard(batch, "batch") for batch in source())

        self._epochs = ParallelEpochs(self._engine, self._bound, shards, self.history)

    def _shard(self, batch: Tree, name: str) -> tuple[Shard, int]:
        ranks = self._engine.ranks
        return shard_of(batch, ranks.rank, ranks.size, name, self._engine.frame_options)

    def _validate_batch(self, batch: Tree, epoch: int) -> None:
        shard, rows = self._shard(batch, self._validation_name)
        what = f"{self._what} (epoch {epoch}, validation on {rows} rows)"
        for report in self._engine.validate(what, self._bound, shard):
            self._validation_means.add(report.stat_shapes, report.vector, 1, epoch - 1, report.rows)
