"""`fit` when every rank has all the data, and takes its part of each batch."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..batching import take_rows
from ..dataset import Dataset
from ..epochs import FedEpochs, empty_epoch
from ..fitting import Fit
from ..progress import Progress
from .engine import ParallelEngine
from .shards import Shard, bounds, cut


class SharedEpochs(FedEpochs):
    """Its source gives an epoch's shards, each with the rows of its whole batch."""

    _engine: ParallelEngine

    def run_until(self, epochs: int, progress: Progress) -> None:
        while self._epoch < epochs:
            outcome = None
            for shard, rows in self._source():
                what = f"fit (epoch {self._epoch + 1}, a batch of {rows} rows)"
                with self._engine.lock:
                    outcome = self._engine.step(what, self._problem, shard)
                for report in outcome.reports:
                    vector = report.vector if outcome.counts else np.zeros_like(report.vector)
                    self._tally.add(report.columns, vector, 1, self._epoch, report.rows)
                if progress.is_due():
                    self._tally.close(self._epoch)
                    progress.show()
            if outcome is None:
                raise empty_epoch(self._epoch + 1)
            self._epoch += 1
        self._tally.close(epochs)


class ParallelFit(Fit):
    _engine: ParallelEngine

    def _use_dataset(self, data: Dataset, seed: np.ndarray | None) -> None:
        engine, split = self._engine, data.split
        rank, size = engine.ranks.rank, engine.ranks.size
        # Rank 0 chooses the order, since `rng` may be a generator that each rank seeded itself.
        what = f"fit (data of {split.rows if split else 'any'} rows)"
        seed = engine.ranks.exchange(what, seed)[0]

        def batches() -> Iterable[tuple[Shard, int]]:
            for rows in data.rows(seed, engine.variables.attempts):
                rows = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
                own = rows[bounds(len(rows), rank, size)]
                batch = data.structure.unflatten(take_rows(data.leaves, own))
                yield Shard(batch, len(own)), len(rows)

        def whole() -> Iterable[tuple[Shard, int]]:
            return [cut(data.structure.unflatten(data.leaves), rank, size, "data", engine.reading)]

        self._epochs = SharedEpochs(
            engine, self._problem, batches if split else whole, self.history
        )

    def _feed(self, source: Callable[[], Iterable[Any]]) -> None:
        ranks, reading = self._engine.ranks, self._engine.reading

        def shards() -> Iterable[tuple[Shard, int]]:
            return (cut(batch, ranks.rank, ranks.size, "batch", reading) for batch in source())

        self._epochs = SharedEpochs(self._engine, self._problem, shards, self.history)

    def _validate(self, batches: Iterable[Any], epoch: int) -> None:
        ranks, name, reports = self._engine.ranks, self._validation_name, None
        for batch in batches:
            shard, rows = cut(batch, ranks.rank, ranks.size, name, self._engine.reading)
            what = f"{self._what} (epoch {epoch}, validation on {rows} rows)"
            reports = self._engine.validate(what, self._problem, shard)
            for rows, columns, data in reports:
                self._validation_tally.add(columns, np.frombuffer(data), 1, epoch - 1, rows)
        if reports is None:
            raise self._empty_validation(epoch)
        self._validation_tally.close(epoch)
