"""What a TrainState holds: reading it, changing it between steps, and checkpoints."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from .. import _devices
from .._core import is_tracing
from .._core.errors import LumigradError
from .._core.tracebacks import warn
from .._core.typing import FilePath, Params, Tree
from .._files import Document
from ..optim import Optimizer
from . import transitions
from .checkpoints import (
    AVERAGE,
    COUNT_GROUPS,
    Checkpoint,
    count_group_notes,
    split_count_groups,
    write_checkpoint,
)
from .count_groups import Partition, untrained_group
from .engine import Engine
from .freezing import checked_paths, frozen_ranges
from .history import History
from .optimizers import kind_of, packed_hyperparameters, without_numbers
from .packing import pack
from .step import Method, Stepper
from .tuning import Tuning, current_rates, warn_of_idle_rates
from .updates import UpdateRule
from .variables import Variables, packed_counts

if TYPE_CHECKING:
    import typing_extensions

    # The default lets users annotate with a plain `TrainState`. Python 3.11 has no defaults.
    ParamsT = typing_extensions.TypeVar("ParamsT", default=Params)
else:
    ParamsT = TypeVar("ParamsT")


class NoAverageError(LumigradError, AttributeError):
    """The moving average was asked for, and none is kept."""


class TrainVariables(Generic[ParamsT]):
    """The base of `TrainState`, with every method that takes no step. `TrainState` sets its
    attributes."""

    # What a compiled function that captures a TrainState watches. See `_locked_variables`.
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
        with self._locked_variables():
            return self._tuning.present

    @property
    def lr(self) -> Tree:
        """The learning rate of the next step, under a schedule too. With `optim.groups` it is a
        dict by pattern, and for an optimiser that has no `lr` it is None."""
        with self._locked_variables() as current:
            return current_rates(self._tuning.present, current.opt_state.view(), self.step)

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
        with self._locked_variables() as current:
            return current.params.snapshot()

    @params.setter
    def params(self, params: Params) -> None:
        with self._locked_variables() as current:
            packed = transitions.in_layout(params, current.params.layout, "TrainState.params")
            self._engine.replace(current._replace(params=packed))

    @property
    def averaged_params(self) -> ParamsT:
        """A read-only copy of the moving average, which starts at the first parameters."""
        if self._engine.stepper.decay is None:
            raise NoAverageError("no average is kept. Build the TrainState with average=0.999.")
        with self._locked_variables() as current:
            return current.average.snapshot()

    @property
    def state(self) -> Tree:
        """A read-only copy. Assigning replaces the state, and keeps everything else."""
        with self._locked_variables() as current:
            return current.state.snapshot()

    @state.setter
    def state(self, state: Tree) -> None:
        with self._locked_variables() as current:
            self._engine.replace(current._replace(state=pack(state, "state")))

    @property
    def opt_state(self) -> Tree:
        """A read-only copy of the optimiser's state."""
        with self._locked_variables() as current:
            return current.opt_state.snapshot()

    @property
    def step(self) -> int:
        """The number of updates so far."""
        with self._locked_variables() as current:
            return current.step

    @property
    def skipped(self) -> int:
        """The number of steps that `nonfinite="skip"` has dropped."""
        with self._locked_variables() as current:
            return int(np.asarray(current.counts.values[1]))

    @property
    def frozen(self) -> tuple[str, ...]:
        """The dotted paths whose parameters and optimiser state stand still. Assignable."""
        with self._locked_variables():
            return self._frozen

    @frozen.setter
    def frozen(self, paths: str | Iterable[str]) -> None:
        checked = checked_paths(paths)
        with self._locked_variables() as current:
            self._engine.replace(*self._frozen_at(checked, self._engine.stepper.rule, current))
            self._frozen, self._frozen_was_set = checked, True

    def _frozen_at(
        self, paths: tuple[str, ...], rule: UpdateRule, current: Variables
    ) -> tuple[Variables, Stepper]:
        partition, current = rule.partition.with_frozen(
            frozen_ranges(current.params.layout, paths), current
        )
        return current, dataclasses.replace(
            self._engine.stepper, rule=UpdateRule(rule.optimizer, partition)
        )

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
        with self._locked_variables() as current:
            tuning, stepper = change(self._tuning), self._engine.stepper
            if current.step:
                warn_of_idle_rates(self._tuning.present, tuning.present)
            if tuning.schedules is not self._tuning.schedules:  # a schedule is part of the rule
                rule = dataclasses.replace(stepper.rule, optimizer=without_numbers(tuning.present))
                stepper = dataclasses.replace(stepper, rule=rule)
            self._engine.replace(
                current._replace(hyperparameters=packed_hyperparameters(tuning.present)), stepper
            )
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
        self._engine.ranks.on_root("save", lambda: write_checkpoint(path, self._checkpoint()))

    def _checkpoint(self) -> Document:
        with self._locked_variables() as current:
            parts = {
                "params": self.params,
                "state": self.state,
                "opt_state": self.opt_state,
                "step": self.step,
            }
            if self._engine.stepper.decay is not None:
                parts[AVERAGE] = self.averaged_params
            notes = {
                "skipped": self.skipped,
                "optimizer": kind_of(self.optimizer),
                **self._tuning.notes(),
                "frozen": self._frozen if self._frozen_was_set else None,
                COUNT_GROUPS: count_group_notes(self._engine.stepper.rule.partition, current),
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
        with self._engine.ranks.sharing_errors():
            self._engine.ranks.allgather("restore")  # rank 0 may still be writing
            checkpoint = Checkpoint(path)
            with self._locked_variables() as current:
                self._restore(checkpoint, current)

    def _restore(self, checkpoint: Checkpoint, current: Variables) -> None:
        notes = checkpoint.notes
        params = checkpoint.params(current.params)
        state = checkpoint.state("state", current.state, self._first_outlines)
        checkpoint.require_optimizer(self.optimizer)
        opt_state = checkpoint.state("opt_state", current.opt_state, self._first_outlines)
        has_average = self._engine.stepper.decay is not None
        average = checkpoint.params(current.params, AVERAGE) if has_average else current.average
        try:
            tuning = self._tuning.restored(notes)
            frozen = self._frozen if notes["frozen"] is None else checked_paths(notes["frozen"])
            ranges = frozen_ranges(params.layout, frozen)
        except LumigradError as error:
            raise checkpoint.refusal("optimiser", str(error).rstrip(".")) from None
        optimizer, columns = tuning.present, checkpoint.columns()
        counts = packed_counts(checkpoint.parts["step"], notes["skipped"])
        count_groups, own = checkpoint.count_groups(params, optimizer, ranges)
        variables = Variables(
            params, state, opt_state, counts, packed_hyperparameters(optimizer), own, average
        )
        rule = UpdateRule(without_numbers(optimizer), Partition(count_groups=count_groups))
        variables, stepper = self._frozen_at(frozen, rule, variables)
        self._engine.require_one_checkpoint(variables, stepper)
        self._engine.replace(variables, stepper)
        self._tuning, self._frozen = tuning, frozen
        if columns is not None:
            self._engine.columns.known = columns
        self._frozen_was_set |= notes["frozen"] is not None

    @contextlib.contextmanager
    def _locked_variables(self) -> Iterator[Variables]:
        """The variables, which no other thread changes meanwhile.

        A compiled function that reads them makes them constants, and has to be recorded again after
        each step. One that only holds this object, as a trainer's method does, need not. So a
        tape's watch follows `_observed`, which becomes the engine only after a read under a trace.
        """
        if is_tracing():
            self._observed = self._engine
        with self._engine.lock:
            yield self._engine.variables

    def __getstate__(self) -> dict[str, Any]:
        """Everything but the communicator and the tapes, which are recorded again on first use."""
        with self._locked_variables() as current:
            engine = (
                self._engine.stepper,
                [part.snapshot() for part in current],
                self._engine.columns.known,
            )
            return vars(self) | {"_engine": engine, "_observed": None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        if isinstance(attributes["_engine"][0], Method):
            stepper, variables, columns = *self._from_first_release(*attributes["_engine"]), []
        else:
            stepper, parts, columns = attributes["_engine"]
            variables = Variables(*[pack(part, "TrainState") for part in parts])
        self._engine = Engine(stepper, variables, self._backend == "compiled")
        self._engine.columns.known = list(columns)

    def _from_first_release(self, method: Method, parts: list[Tree]) -> tuple[Stepper, Variables]:
        """Bring the attributes of an older pickle up to date, and give the engine's two parts."""
        old, own = vars(method), vars(self)
        first, adjusted = own.pop("_first_optimizer"), own.pop("_adjusted")
        del own["_optimizer"], own["_ranks"]
        self._tuning, self._history = Tuning(first, first).adjusted(None, adjusted), History()
        optimizer = self._tuning.present
        params, state, opt_state, counts = (pack(part, "TrainState") for part in parts[:4])
        notes = untrained_group(optimizer, params, opt_state.tree(), old["frozen"])
        ranges, groups = split_count_groups(notes)
        numbers, no_average = packed_hyperparameters(optimizer), pack(None, "average")
        variables = Variables(params, state, opt_state, counts, numbers, groups, no_average)
        partition, variables = Partition(count_groups=ranges).with_frozen(old["frozen"], variables)
        rule = UpdateRule(without_numbers(optimizer), partition)
        settings = [old[name] for name in ("skips", "dtype", "differentiate", "device")]
        return Stepper(old["model"], rule, *settings), variables


def _allow_hiding(name: str) -> None:
    """Let an assignment hide a property that the first release lacked, since programs written for
    it may keep a value of their own under that name."""
    original = vars(TrainVariables)[name]

    def read(ts: TrainVariables) -> Tree:
        return vars(ts)[name] if name in vars(ts) else original.fget(ts)

    def hide(ts: TrainVariables, value: object) -> None:
        if name not in vars(ts):
            advice = "To change the rate, call ts.adjust(lr=...). " if name == "lr" else ""
            warn(
                f"assigning to ts.{name} hides TrainState's own {name}, and has no effect on "
                f"training. {advice}Keep a value of your own under another name."
            )
        vars(ts)[name] = value

    setattr(TrainVariables, name, property(functools.wraps(original.fget)(read), hide))


for _name in ("lr", "history", "averaged_params"):
    _allow_hiding(_name)
