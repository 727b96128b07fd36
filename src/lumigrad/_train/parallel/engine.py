"""Steps that all ranks take together.

A rank computes its gradient and changes nothing. One all-gather then tells each how many rows the
others had and whether they failed. One all-reduce adds up the weighted gradients, and all apply the
same update to the same numbers.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..._core import is_tracing
from ..._core.errors import ArgumentError
from ..._core.typing import Tree
from ..._devices import Device, cpu_device
from .. import transitions
from ..engine import Engine
from ..objectives import Objective
from ..packing import Packed
from ..step import BoundObjective, Stepper
from ..transitions import Transition
from ..variables import Variables
from .failures import uninterrupted
from .ranks import Ranks
from .shards import RankReport, Shard, as_shard, mean_loss, mean_stats, with_means
from .sharing import PRIVATE, checksum, from_root, merged, require_alike, settings_of
from .transitions import (
    GradientInfo,
    LocalGradient,
    SharedUpdate,
    flat_dtype,
    flattened,
    unflattened,
)

_UPDATE, _ADVANCE = SharedUpdate(updates=True), SharedUpdate(updates=False)


class StepOutcome(NamedTuple):
    """What a rank knows after a step."""

    gradient: np.ndarray  # flat
    loss: np.floating
    is_taken: bool
    reports: list[RankReport]  # of the ranks that had rows
    stats: Tree  # this rank's own


class _Message(NamedTuple):
    """What a rank tells the others in a step, besides its gradient."""

    report: RankReport
    loss_dtype: str
    state: list[bytes]  # its versions of the shared values
    state_signature: int
    may_differ: bool


class ParallelEngine(Engine):
    ranks: Ranks

    def __init__(
        self, stepper: Stepper, variables: Variables, compiled: bool, ranks: Ranks
    ) -> None:
        super().__init__(stepper, from_root(ranks, stepper, variables), compiled)
        self.ranks = ranks
        ranks.train_states += 1
        self._name = f" of TrainState {ranks.train_states}" if ranks.train_states > 1 else ""
        self._local_gradient = LocalGradient(ranks.rank)
        self._may_differ = False  # from the other ranks, after a change made alone or half a step

    def replace(self, variables: Variables, stepper: Stepper | None = None) -> None:
        self._may_differ = True
        super().replace(variables, stepper)

    def call(
        self,
        transition: Transition[Tree],
        objective: Objective | None,
        args: tuple[object, ...],
        batch: object,
        what: str = "batch",
    ) -> Tree:
        if is_tracing():
            return super().call(transition, objective, args, batch, what)
        with self.lock, self.ranks.sharing_errors():
            if objective is None:
                return self._apply(batch)
            updates, shard = transition is transitions.train_step, as_shard(batch)
            name = "train_step" if updates else "compute_gradients"
            gradient, loss, _, reports, stats = self.step(
                name, BoundObjective(objective, args), shard, updates
            )
            if reports[0].stat_shapes:
                means = mean_stats(reports)
                stats = with_means(stats, means) if shard.rows else means
            if updates:
                return loss, stats
            if not np.isfinite(loss):  # only the gradient can tell the second half
                gradient[:] = np.nan
            return self._tree_of(gradient), loss, stats

    def step(
        self, what: str, bound: BoundObjective, shard: Shard, updates: bool = True
    ) -> StepOutcome:
        """One step on all ranks. The caller must be inside `ranks.sharing_errors`."""
        what += self._name
        gradient, vector, state, stats, info = self._compute_locally(bound, shard)
        mine = _Message(
            RankReport(shard.rows, info.stat_shapes, vector.tobytes()),
            info.loss_dtype.char,
            [state[place].tobytes() for place in info.shared.places],
            info.shared.signature,
            self._may_differ,
        )
        with uninterrupted(), np.errstate(all="ignore"):
            messages: list[_Message] = self.ranks.allgather_uninterrupted(what, mine)
            if any(message.may_differ for message in messages):
                self._require_in_step(what)
            if len({message.state_signature for message in messages}) > 1:
                self._refuse_states(what, info)
            messages = [message for message in messages if message.report.rows]
            if not messages:
                raise self.ranks.raised_by_all(
                    ArgumentError(f"{what}: every rank's batch is empty.")
                )
            reports = [message.report for message in messages]
            total = sum([report.rows for report in reports])
            gradient *= shard.rows / total
            self.ranks.allreduce(gradient)
            self._may_differ = True
            weights, state = [report.rows / total for report in reports], list(state)
            for number, place in enumerate(info.shared.places):
                versions = [message.state[number] for message in messages]
                state[place] = merged(versions, weights, state[place])
            loss = np.dtype(messages[0].loss_dtype).type(mean_loss(reports))
            given = (gradient, loss, Packed(state, info.state).view())
            is_taken = super().call(_UPDATE if updates else _ADVANCE, None, (), given, "the state")
            self._may_differ = False
        return StepOutcome(gradient, loss, bool(is_taken), reports, stats)

    def _compute_locally(self, bound: BoundObjective, shard: Shard) -> tuple[Tree, ...]:
        """What LocalGradient gives, on the CPU. A rank with no rows has a zero gradient."""
        if shard.rows:
            *arrays, stats, info = super().call(self._local_gradient, *bound, shard.batch)
            # Ranks exchange plain arrays, so MPI need not know about devices.
            return (*(cpu_device()(arrays) if self.device else arrays), stats, info)
        current, dtype = self.variables, self.stepper.dtype
        layout = current.params.layout
        gradient = np.zeros(sum(like.size for like in layout.types), flat_dtype(layout))
        state = [np.array(value) for value in current.state.values]
        return gradient, np.zeros(0), state, {}, GradientInfo(current.state.layout, (), dtype)

    def validate(self, what: str, bound: BoundObjective, shard: Shard) -> list[RankReport]:
        """The reports of all ranks that have rows."""
        mine = None
        if shard.rows:
            header, vector = super().call(transitions.validate, *bound, shard.batch, "validation")
            mine = (shard.rows, header.stat_shapes, cpu_device()(vector).tobytes())
        return [RankReport(*item) for item in self.ranks.allgather(what + self._name, mine) if item]

    def _apply(self, grads: Tree) -> None:
        """Gradients from `compute_gradients` are shared already. Any others are averaged."""
        what = f"apply_gradients{self._name}"
        parts = transitions.in_layout(grads, self.variables.params.layout, "apply_gradients: grads")
        with uninterrupted(), np.errstate(all="ignore"):
            everyone = self.ranks.allgather_uninterrupted(
                what, (checksum(parts.values), self._may_differ)
            )
            sums, may_differ = zip(*everyone, strict=True)
            if any(may_differ):
                self._require_in_step(what)
            if len(set(sums)) > 1:
                flat = np.asarray(flattened(*parts)) / self.ranks.size
                self.ranks.allreduce(flat)
                grads = self._tree_of(flat)
            self._may_differ = True
            super().call(transitions.apply_gradients, None, (), grads, "grads")
            self._may_differ = False

    def _tree_of(self, flat: np.ndarray) -> Tree:
        layout = self.variables.params.layout
        tree = Packed(unflattened(flat, layout), layout).view()
        return Device(self.device)(tree) if self.device else tree

    def require_one_checkpoint(self, variables: Variables, stepper: Stepper) -> None:
        with uninterrupted():
            self._require_same("restore", variables, stepper, "Restore one file on every rank.")

    def _require_same(self, what: str, variables: Variables, stepper: Stepper, fix: str) -> None:
        """Raise on every rank unless all would go on alike from these."""
        facts = {
            "the step": variables.step,
            **settings_of(stepper, variables),
            "the parameters' checksum": checksum(variables.params.values),
            "the optimiser state's checksum": checksum(variables.opt_state.values),
        }
        require_alike(self.ranks, what, facts, fix)

    def _require_in_step(self, what: str) -> None:
        fix = "Assign, adjust and freeze alike on every rank, or restore a checkpoint on all."
        self._require_same(what, self.variables, self.stepper, fix)
        self._may_differ = False

    def _refuse_states(self, what: str, info: GradientInfo) -> None:
        outline = info.shared.outline
        fix = (
            f"Keep state that belongs to a rank's own rows under the name {PRIVATE!r}, and give "
            "every rank rows in a step that changes the state's structure."
        )
        require_alike(self.ranks, what, {**outline, "the order of the state": list(outline)}, fix)
