"""Steps that all ranks take together.

A rank computes its gradient and changes nothing. One exchange then tells each how many rows the
others had and whether they failed, one all-reduce adds up the weighted gradients, and all apply
the same update to the same numbers.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..._core import is_tracing
from ..._core.errors import ArgumentError
from ..._devices import Device, cpu_device
from .. import programs
from ..engine import Engine
from ..objectives import Objective
from ..packing import Packed
from ..programs import Program
from ..step import Method, Problem
from ..variables import Variables
from .failures import uninterrupted
from .programs import Commit, Contribute, Manifest, flat_dtype, flattened, unflattened
from .ranks import Ranks
from .shards import Report, Shard, as_shard, mean_loss, mean_stats, with_means
from .sharing import PRIVATE, checksum, from_first_rank, merged, require_alike, settings_of

_UPDATE, _ADVANCE = Commit(updates=True), Commit(updates=False)


class StepOutcome(NamedTuple):
    """What a rank knows after a step."""

    gradient: np.ndarray  # flat
    loss: Any
    counts: bool
    reports: list[Report]  # of the ranks that had rows
    stats: Any  # this rank's own


class ParallelEngine(Engine):
    ranks: Ranks

    def __init__(self, method: Method, variables: Variables, compiled: bool, ranks: Ranks) -> None:
        super().__init__(method, from_first_rank(ranks, method, variables), compiled)
        self.ranks = ranks
        ranks.members += 1
        self._name = f" of TrainState {ranks.members}" if ranks.members > 1 else ""
        self._contribute = Contribute(ranks.rank)
        self._in_doubt = False  # whether this rank may have parted from the others

    def replace(self, variables: Variables, method: Method | None = None) -> None:
        self._in_doubt = True
        super().replace(variables, method)

    def call(
        self,
        program: Program[Any],
        objective: Objective | None,
        args: tuple[object, ...],
        batch: object,
        what: str = "batch",
    ) -> Any:
        if is_tracing():
            return super().call(program, objective, args, batch, what)
        with self.lock, self.ranks.together():
            if objective is None:
                return self._apply(batch)
            updates, shard = program is programs.train_step, as_shard(batch)
            name = "train_step" if updates else "compute_gradients"
            gradient, loss, _, reports, stats = self.step(
                name, Problem(objective, args), shard, updates
            )
            if reports[0].columns:
                means = mean_stats(reports)
                stats = with_means(stats, means) if shard.rows else means
            if updates:
                return loss, stats
            if not np.isfinite(loss):  # only the gradient can tell the second half
                gradient[:] = np.nan
            return self._tree_of(gradient), loss, stats

    def step(self, what: str, problem: Problem, shard: Shard, updates: bool = True) -> StepOutcome:
        """One step on all ranks. The caller must be `together` with them."""
        what += self._name
        gradient, vector, state, stats, manifest = self._contribution(problem, shard)
        places = manifest.shared.places
        report = (shard.rows, manifest.columns, vector.tobytes())
        data = [state[place].tobytes() for place in places]
        mine = (report, manifest.loss_dtype.char, data, manifest.shared.signature, self._in_doubt)
        with uninterrupted(), np.errstate(all="ignore"):
            everyone = self.ranks.held_exchange(what, mine)
            *_, signatures, doubts = zip(*everyone, strict=True)
            if any(doubts):
                self._require_in_step(what)
            if len(set(signatures)) > 1:
                self._refuse_states(what, manifest)
            givers = [item for item in everyone if item[0][0]]
            if not givers:
                raise self.ranks.everywhere(ArgumentError(f"{what}: every rank's batch is empty."))
            reports = [Report(*item[0]) for item in givers]
            total = sum([report.rows for report in reports])
            gradient *= shard.rows / total
            self.ranks.add_up(gradient)
            self._in_doubt = True
            weights, state = [report.rows / total for report in reports], list(state)
            for place, *versions in zip(places, *[item[2] for item in givers], strict=True):
                state[place] = merged(versions, weights, state[place])
            loss = np.dtype(givers[0][1]).type(mean_loss(reports))
            given = (gradient, loss, Packed(state, manifest.state).view())
            counts = super().call(_UPDATE if updates else _ADVANCE, None, (), given, "the state")
            self._in_doubt = False
        return StepOutcome(gradient, loss, bool(counts), reports, stats)

    def _contribution(self, problem: Problem, shard: Shard) -> tuple[Any, ...]:
        if shard.rows:
            *arrays, stats, manifest = super().call(self._contribute, *problem, shard.batch)
            # Ranks exchange plain arrays, so MPI need not know about devices.
            return (*(cpu_device()(arrays) if self.device else arrays), stats, manifest)
        now, dtype = self.variables, self.method.dtype
        layout = now.params.layout
        gradient = np.zeros(sum(like.size for like in layout.types), flat_dtype(layout))
        state = [np.array(value) for value in now.state.values]
        return gradient, np.zeros(0), state, {}, Manifest(now.state.layout, (), dtype)

    def validate(self, what: str, problem: Problem, shard: Shard) -> list[Report]:
        """The reports of all ranks that have rows."""
        mine = None
        if shard.rows:
            header, vector = super().call(programs.validate, *problem, shard.batch, "validation")
            mine = (shard.rows, header.columns, cpu_device()(vector).tobytes())
        return [Report(*item) for item in self.ranks.exchange(what + self._name, mine) if item]

    def _apply(self, grads: Any) -> None:
        """Gradients from `compute_gradients` are shared already. Any others are averaged."""
        what = f"apply_gradients{self._name}"
        parts = programs.fitted(grads, self.variables.params.layout, "apply_gradients: grads")
        with uninterrupted(), np.errstate(all="ignore"):
            everyone = self.ranks.held_exchange(what, (checksum(parts.values), self._in_doubt))
            sums, doubts = zip(*everyone, strict=True)
            if any(doubts):
                self._require_in_step(what)
            if len(set(sums)) > 1:
                flat = np.asarray(flattened(*parts)) / self.ranks.size
                self.ranks.add_up(flat)
                grads = self._tree_of(flat)
            self._in_doubt = True
            super().call(programs.apply_gradients, None, (), grads, "grads")
            self._in_doubt = False

    def _tree_of(self, flat: np.ndarray) -> Any:
        layout = self.variables.params.layout
        tree = Packed(unflattened(flat, layout), layout).view()
        return Device(self.device)(tree) if self.device else tree

    def require_one_checkpoint(self, variables: Variables, method: Method) -> None:
        with uninterrupted():
            self._require_same("restore", variables, method, "Restore one file on every rank.")

    def _require_same(self, what: str, variables: Variables, method: Method, fix: str) -> None:
        """Raise on every rank unless all would go on alike from these."""
        facts = {
            "the step": int(np.asarray(variables.counts.values[0])),
            **settings_of(method, variables),
            "the parameters' checksum": checksum(variables.params.values),
            "the optimiser state's checksum": checksum(variables.opt_state.values),
        }
        require_alike(self.ranks, what, facts, fix)

    def _require_in_step(self, what: str) -> None:
        fix = "Assign, adjust and freeze alike on every rank, or restore a checkpoint on all."
        self._require_same(what, self.variables, self.method, fix)
        self._in_doubt = False

    def _refuse_states(self, what: str, manifest: Manifest) -> None:
        outline = manifest.shared.outline
        fix = (
            f"Keep state that belongs to a rank's own rows under the name {PRIVATE!r}, and give "
            "every rank rows in a step that changes the state's structure."
        )
        require_alike(self.ranks, what, {**outline, "the order of the state": list(outline)}, fix)
