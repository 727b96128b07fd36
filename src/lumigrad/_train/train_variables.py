"""What a TrainState holds: reading it, changing it between steps, and checkpoints."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from .. import _devices
from .._core import is_tracing
from .._core.errors import LumigradError
from .._core.typing import FilePath, Generic, Params, Tree
from .._files import Document, write_document
from ..optim import Optimizer
from . import programs
from .checkpoints import AVERAGE, Checkpoint, cohort_notes
from .cohorts import Partition
from .engine import Engine
from .freezing import checked_paths, frozen_ranges
from .history import History
from .optimizers import kind_of, numbers_of, without_numbers
from .packing import Packed, pack
from .step import Method
from .tuning import Tuning, current_rates
from .updates import Rule
from .variables import Variables

if TYPE_CHECKING:
    import typing_extensions

    # The default lets users annotate with a plain `TrainState`. Python 3.11 has no defaults.
    ParamsT = typing_extensions.TypeVar("ParamsT", default=Params)
else:
    ParamsT = TypeVar("ParamsT")


class NoAverageError(LumigradError, AttributeError):
    """The moving average was asked for, and none is kept."""


class TrainVariables(Generic[ParamsT]):
    """The base of `TrainState`, with all that takes no step. `TrainState` sets its attributes."""

    # What a compiled function that captures a TrainState watches. See `_reading`.
    __lumigrad_watch__ = ("_model", "_observed")

    _model: object
    _backend: str
    _engine: Engine
    _observed: Engine | None
    _frozen: tuple[str, ...]
    _frozen_was_set: bool
    _tuning: Tuning
    _history: History
    _first_outlines: dict[str, dict[str, str]]

    @property
    def model(self) -> Tree:
        """The model that is handed to the objective."""
        return self._model

    @property
    def optimizer(self) -> Optimizer:
        """The optimiser, with what `adjust` has changed."""
        with self._reading():
            return self._tuning.present

    @property
    def lr(self) -> Tree:
        """The learning rate of the next step, under a schedule too. With `optim.groups` it is a
        dict by pattern, and for an optimiser that has no `lr` it is None."""
        with self._reading() as now:
            return current_rates(self._tuning.present, now.opt_state.view(), self.step)

    @property
    def history(self) -> History:
        """That of the latest `fit`. After an error or Ctrl-C it has the epochs that finished."""
        return self._history

    @property
    def device(self) -> _devices.Device:
        """Where the parameters and the optimiser's state are kept."""
        return _devices.Device(self._engine.device)

    @property
    def backend(self) -> str:
        """How steps run: "compiled", "eager" or "inplace"."""
        return self._backend

    @property
    def params(self) -> ParamsT:
        """A read-only copy. Assigning replaces the parameters, and keeps everything else."""
        with self._reading() as now:
            return now.params.snapshot()

    @params.setter
    def params(self, params: Params) -> None:
        with self._reading() as now:
            fitted = programs.fitted(params, now.params.layout, "TrainState.params")
            self._engine.replace(now._replace(params=fitted))

    @property
    def averaged_params(self) -> ParamsT:
        """A read-only copy of the moving average, which starts at the first parameters."""
        if self._engine.method.decay is None:
            raise NoAverageError("no average is kept. Build the TrainState with average=0.999.")
        with self._reading() as now:
            return now.average.snapshot()

    @property
    def state(self) -> Tree:
        """A read-only copy. Assigning replaces the state, and keeps everything else."""
        with self._reading() as now:
            return now.state.snapshot()

    @state.setter
    def state(self, state: Tree) -> None:
        with self._reading() as now:
            self._engine.replace(now._replace(state=pack(state, "state")))

    @property
    def opt_state(self) -> Tree:
        """A read-only copy of the optimiser's state."""
        with self._reading() as now:
            return now.opt_state.snapshot()

    @property
    def step(self) -> int:
        """The number of updates so far."""
        with self._reading() as now:
            return int(np.asarray(now.counts.values[0]))

    @property
    def skipped(self) -> int:
        """The number of steps that `nonfinite="skip"` has dropped."""
        with self._reading() as now:
            return int(np.asarray(now.counts.values[1]))

    @property
    def frozen(self) -> tuple[str, ...]:
        """The dotted paths whose parameters and optimiser state stand still. Assignable."""
        with self._reading():
            return self._frozen

    @frozen.setter
    def frozen(self, paths: str | Iterable[str]) -> None:
        checked = checked_paths(paths)
        with self._reading() as now:
            self._engine.replace(*self._frozen_at(checked, self._engine.method.rule, now))
            self._frozen, self._frozen_was_set = checked, True

    def _frozen_at(
        self, paths: tuple[str, ...], rule: Rule, now: Variables
    ) -> tuple[Variables, Method]:
        partition, now = rule.partition.freezing(frozen_ranges(now.params.layout, paths), now)
        return now, dataclasses.replace(self._engine.method, rule=Rule(rule.optimizer, partition))

    def adjust(self, group: str | None = None, /, **hyperparameters: object) -> None:
        """Change hyperparameters, inside chains too, with no new recording.

        Args:
            group: The pattern of one of `optim.groups`, to change that group alone.
            **hyperparameters: New values for the optimiser's fields, such as `lr`.

        Example:
            >>> ts = lg.TrainState(None, 2.0, None, optim.SGD(0.25))
            >>> ts.adjust(lr=0.125)
            >>> ts.lr
            0.125
        """
        self._tune(lambda tuning: tuning.adjusted(group, hyperparameters))

    def _tune(self, change: Callable[[Tuning], Tuning]) -> None:
        with self._reading() as now:
            tuning, method = change(self._tuning), self._engine.method
            if tuning.schedules is not self._tuning.schedules:  # a schedule is part of the rule
                rule = dataclasses.replace(method.rule, optimizer=without_numbers(tuning.present))
                method = dataclasses.replace(method, rule=rule)
            self._engine.replace(now._replace(hyperparameters=numbers_of(tuning.present)), method)
            self._tuning = tuning

    @property
    def recordings(self) -> int:
        """How many times a step, a half of one or a validation pass has been recorded."""
        return self._engine.steps.recordings

    def explain(self, **options: bool) -> str:
        """Why each recording was made, its kernels and memory, and what is not native code."""
        if not self._engine.compiled:
            return f"The {self._backend!r} backend keeps no recordings: the objective runs eagerly."
        return self._engine.steps.explain(**options)

    def save(self, path: FilePath) -> None:
        """Write a checkpoint, atomically. `lg.load` reads it as a dict of its parts.

        Args:
            path: The file to write.

        Example:
            >>> ts = lg.TrainState(None, 2.0, None, optim.SGD(0.25))
            >>> ts.save("run.safetensors")
            >>> list(lg.load("run.safetensors"))
            ['params', 'state', 'opt_state', 'step']
        """
        self._engine.ranks.on_first("save", lambda: write_document(path, self._checkpoint()))

    def _checkpoint(self) -> Document:
        with self._reading() as now:
            parts = {
                "params": self.params,
                "state": self.state,
                "opt_state": self.opt_state,
                "step": self.step,
            }
            if self._engine.method.decay is not None:
                parts[AVERAGE] = self.averaged_params
            notes = {
                "skipped": self.skipped,
                "optimizer": kind_of(self.optimizer),
                **self._tuning.notes(),
                "frozen": self._frozen if self._frozen_was_set else None,
                "cohorts": cohort_notes(self._engine.method.rule.partition, now),
                "first": self._first_outlines,
                "columns": list(self._engine.columns.known),
            }
        return Document(parts, notes)

    def restore(self, path: FilePath) -> None:
        """Go on from a checkpoint, bit for bit. If the file does not fit, nothing changes.

        What the constructor was given comes from this TrainState, and what `adjust` or an
        assignment to `frozen` changed before `save` comes from the file.

        Args:
            path: A file that `save` wrote.

        Example:
            >>> ts = lg.TrainState(None, 2.0, None, optim.SGD(0.25))
            >>> ts.save("run.safetensors")
            >>> ts.params = 5.0
            >>> ts.restore("run.safetensors")
            >>> print(ts.params)
            2.0
        """
        with self._engine.ranks.together():
            self._engine.ranks.exchange("restore")  # rank 0 may still be writing
            checkpoint = Checkpoint(path)
            with self._reading() as now:
                self._restore(checkpoint, now)

    def _restore(self, checkpoint: Checkpoint, now: Variables) -> None:
        notes = checkpoint.notes
        params = checkpoint.params(now.params)
        state = checkpoint.state("state", now.state, self._first_outlines)
        checkpoint.require_optimizer(self.optimizer)
        opt_state = checkpoint.state("opt_state", now.opt_state, self._first_outlines)
        has_average = self._engine.method.decay is not None
        average = checkpoint.params(now.params, AVERAGE) if has_average else now.average
        try:
            tuning = self._tuning.restored(notes)
            frozen = self._frozen if notes["frozen"] is None else checked_paths(notes["frozen"])
            ranges = frozen_ranges(params.layout, frozen)
        except LumigradError as error:
            raise checkpoint.refusal("optimiser", str(error).rstrip(".")) from None
        optimizer, columns = tuning.present, checkpoint.columns()
        counts = packed_counts(checkpoint.parts["step"], notes["skipped"])
        cohorts, own = checkpoint.cohorts(params, optimizer, ranges)
        variables = Variables(params, state, opt_state, counts, numbers_of(optimizer), own, average)
        rule = Rule(without_numbers(optimizer), Partition(cohorts=cohorts))
        variables, method = self._frozen_at(frozen, rule, variables)
        self._engine.require_one_checkpoint(variables, method)
        self._engine.replace(variables, method)
        self._tuning, self._frozen = tuning, frozen
        if columns is not None:
            self._engine.columns.known = columns
        self._frozen_was_set |= notes["frozen"] is not None

    @contextlib.contextmanager
    def _reading(self) -> Iterator[Variables]:
        """The variables, which no other thread changes meanwhile.

        A tape that bakes them in must be recorded again after each step, but one that merely holds
        this object, as a trainer's method does, need not.
        """
        if is_tracing():
            self._observed = self._engine
        with self._engine.lock:
            yield self._engine.variables

    def __getstate__(self) -> dict[str, Any]:
        """Everything but the communicator and the tapes, which are recorded again on first use."""
        with self._reading() as now:
            engine = (
                self._engine.method,
                [part.snapshot() for part in now],
                self._engine.columns.known,
            )
            return vars(self) | {"_engine": engine, "_observed": None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        method, parts, columns = attributes["_engine"]
        variables = Variables(*[pack(part, "TrainState") for part in parts])
        self._engine = Engine(method, variables, self._backend == "compiled")
        self._engine.columns.known = list(columns)


def packed_counts(step: int, skipped: int) -> Packed:
    return pack((step, skipped), "the step")
