"""TrainState: a model, its optimiser, and everything that training advances."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from .. import _devices
from .._autodiff.boundary import pack_differentiable
from .._core import FLOAT64, is_tracing, trees
from .._core.errors import ArgumentError, ArgumentTypeError, LumigradError
from .._core.options import checked_count
from .._files import Document, Path, write_document
from .._numpy_api import is_resident
from ..optim import Optimizer
from ..optim._hyperparameters import adjusted
from . import prediction, programs
from .checkpoints import Checkpoint, outline
from .engine import Engine
from .fitting import Callback, Fit
from .freezing import checked_paths, frozen_ranges
from .history import History
from .objectives import Objective
from .optimizers import kind_of, numbers_of, without_numbers
from .packing import Packed, floating_dtype, pack
from .parallel import ParallelEngine, ParallelFit, from_first_rank, join, together
from .step import IntoShadow, Method, Variables, by_linearization

# The executor that replays each backend's steps.
EXECUTORS = {"compiled": "native", "eager": None, "inplace": None}


class TrainState:
    """Trains `params` with `optimizer`. It owns copies of what it is given.

    An objective is `objective(model, params, state, batch) -> (loss, new_state, stats)`, and
    `model` (which may be None) and `state` (any tree) are only handed on to it. A step is atomic:
    after an error or Ctrl-C, everything is as it was after the last whole step.

    backend: "compiled" replays each step as one native call; "eager" records it anew each time;
        "inplace" does so with `lg.autodiff` into one reused shadow.
    frozen: dotted paths of parameters that stay as they are.
    device: where everything is kept and computed. By default, where `params` are.
    comm: an mpi4py communicator, whose ranks then train one model on their parts of the data.
    nonfinite: a NaN or infinite loss or gradient raises, or with "skip" drops that step.
    """

    # What a compiled function that captures a TrainState watches. See `_read`.
    __lumigrad_watch__ = ("_model", "_observed")

    def __init__(
        self,
        model: Any,
        params: Any,
        state: Any,
        optimizer: Optimizer,
        *,
        backend: str = "compiled",
        frozen: str | Iterable[str] = (),
        device: Any = None,
        comm: Any = None,
        nonfinite: str = "raise",
    ) -> None:
        ranks = self._ranks = join(comm)
        with together(ranks):
            _require_choice("backend", backend, tuple(EXECUTORS))
            _require_choice("nonfinite", nonfinite, ("raise", "skip"))
            place = _chosen_device(device, params)
            if not isinstance(optimizer, Optimizer):
                raise ArgumentTypeError(
                    f"TrainState: optimizer must be an instance of optim.Optimizer, such as "
                    f"optim.Adam(), got {optimizer!r}."
                )
            packed, dtype = _packed_params(params, place)
            variables = Variables(
                packed,
                pack(state, "state"),
                pack(optimizer.init(packed.tree()), f"{type(optimizer).__name__}.init"),
                _counts(0, 0),
                numbers_of(optimizer),
            )
            self._model, self._backend = model, backend
            self._observed: Engine | None = None
            self._frozen = checked_paths(frozen)
            method = Method(
                model,
                without_numbers(optimizer),
                frozen_ranges(packed.layout, self._frozen),
                nonfinite == "skip",
                dtype,
                IntoShadow(packed.values) if backend == "inplace" else by_linearization,
                _devices.level_of(place),
            )
            self._engine = (
                Engine(method, variables, EXECUTORS[backend])
                if ranks is None
                else ParallelEngine(
                    method, from_first_rank(ranks, method, variables), EXECUTORS[backend], ranks
                )
            )
        # A checkpoint holds what has happened since construction, so these are kept apart.
        self._first_optimizer = self._optimizer = optimizer
        self._adjusted: dict[str, Any] = {}
        self._frozen_was_set = False
        self._first_outlines = {"state": outline(self.state), "opt_state": outline(self.opt_state)}

    def train_step(self, objective: Objective, batch: Any = None) -> tuple[Any, Any]:
        """Take one step. Gives the loss before the update, and the stats."""
        return self._engine.call(programs.train_step, objective, batch)

    def compute_gradients(self, objective: Objective, batch: Any = None) -> tuple[Any, Any, Any]:
        """The first half of a step, which advances `state`. Gives `(grads, loss, stats)`."""
        return self._engine.call(programs.compute_gradients, objective, batch)

    def apply_gradients(self, grads: Any) -> None:
        """The second half of a step, which advances `params`, `opt_state` and `step`."""
        self._engine.call(programs.apply_gradients, None, grads, "grads")

    def fit(
        self,
        objective: Objective,
        data: Any = None,
        *,
        epochs: int,
        batch_size: int | None = None,
        batches: Iterable[Any] | None = None,
        shuffle: bool = True,
        drop_last: bool = False,
        rng: Any = 0,
        validation: Any = None,
        callbacks: Iterable[Callback] = (),
        progress: bool = True,
    ) -> History:
        """Train for `epochs` passes over `data`, or over the re-iterable `batches`.

        With no `batch_size`, `data` is any tree and is passed whole: one step an epoch. Otherwise
        its arrays are cut by rows, in an order that depends on `rng` and `step`. `validation` has
        `data`'s form and runs in test mode. `callback(ts, history)` runs after each epoch, and
        stops the run by returning True.
        """
        with together(self._ranks):
            epochs = checked_count("fit: epochs", epochs, 0)
            fit = (Fit if self._ranks is None else ParallelFit)(self._engine, objective, batch_size)
            if batches is None:
                fit.use_data(data, shuffle, drop_last, rng)
            elif data is None:
                fit.use_stream(batches)
            else:
                raise ArgumentError("fit: give either data or batches=, not both.")
            if validation is not None:
                fit.use_validation(validation, streams=batches is not None)
            return fit.run(self, epochs, callbacks or (), progress)

    def predict(self, x: Any, batch_size: int | None = None) -> Any:
        """The model's output in test mode, compiled, for `batch_size` rows at a time."""
        if is_tracing():
            return prediction.predict(self.model, x, self.params, self.state, batch_size)
        run = functools.partial(self._engine.call, programs.predict, None, what="x")
        return prediction.in_batches(run, x, batch_size)

    @property
    def model(self) -> Any:
        """The model that is handed to the objective."""
        return self._model

    @property
    def optimizer(self) -> Optimizer:
        """The optimiser, with what `adjust` has changed."""
        self._read()
        return self._optimizer

    @property
    def device(self) -> _devices.Device:
        """Where the parameters and the optimiser's state are kept."""
        return _devices.Device(self._engine.device)

    @property
    def backend(self) -> str:
        """How steps run: "compiled", "eager" or "inplace"."""
        return self._backend

    @property
    def params(self) -> Any:
        """A read-only copy. Assigning replaces the parameters, and keeps everything else."""
        return self._read().params.snapshot()

    @params.setter
    def params(self, params: Any) -> None:
        now = self._engine.variables
        fitted = programs.fitted(params, now.params.layout, "TrainState.params")
        self._engine.replace(now._replace(params=fitted))

    @property
    def state(self) -> Any:
        """A read-only copy. Assigning replaces the state, and keeps everything else."""
        return self._read().state.snapshot()

    @state.setter
    def state(self, state: Any) -> None:
        self._engine.replace(self._engine.variables._replace(state=pack(state, "state")))

    @property
    def opt_state(self) -> Any:
        """A read-only copy of the optimiser's state."""
        return self._read().opt_state.snapshot()

    @property
    def step(self) -> int:
        """The number of updates so far."""
        return int(np.asarray(self._read().counts.values[0]))

    @property
    def skipped(self) -> int:
        """The number of steps that `nonfinite="skip"` has dropped."""
        return int(np.asarray(self._read().counts.values[1]))

    @property
    def frozen(self) -> tuple[str, ...]:
        """The dotted paths whose parameters stay bit-identical. Assignable."""
        self._read()
        return self._frozen

    @frozen.setter
    def frozen(self, paths: str | Iterable[str]) -> None:
        checked = checked_paths(paths)
        self._engine.replace(self._engine.variables, self._method_for(checked, self._optimizer))
        self._frozen, self._frozen_was_set = checked, True

    def adjust(self, **hyperparameters: Any) -> None:
        """Change hyperparameters, such as `lr`, inside chains too, with no new recording."""
        optimizer = adjusted(self._optimizer, hyperparameters)
        variables = self._engine.variables._replace(hyperparameters=numbers_of(optimizer))
        is_new_rule = any(map(callable, hyperparameters.values()))
        method = self._method_for(self._frozen, optimizer) if is_new_rule else None
        self._engine.replace(variables, method)
        self._optimizer, self._adjusted = optimizer, self._adjusted | hyperparameters

    def _method_for(self, frozen: tuple[str, ...], optimizer: Optimizer) -> Method:
        ranges = frozen_ranges(self._engine.variables.params.layout, frozen)
        rule = without_numbers(optimizer)
        return dataclasses.replace(self._engine.method, frozen=ranges, optimizer=rule)

    @property
    def recordings(self) -> int:
        """How many times a step, a half of one or a validation pass has been recorded."""
        return self._engine.steps.recordings

    def explain(self, **options: Any) -> str:
        """Why each recording was made, its kernels and memory, and what is not native code."""
        if not self._engine.compiled:
            return f"The {self._backend!r} backend keeps no recordings: the objective runs eagerly."
        return self._engine.steps.explain(**options)

    def save(self, path: Path) -> None:
        """Write a checkpoint, atomically. `lg.load` reads it as a dict of its four parts."""
        if self._ranks is None:
            self._write(path)
        else:
            self._ranks.on_first("save", functools.partial(self._write, path))

    def _write(self, path: Path) -> None:
        parts = {
            "params": self.params,
            "state": self.state,
            "opt_state": self.opt_state,
            "step": self.step,
        }
        numbers = {name: v for name, v in self._adjusted.items() if not callable(v)}
        notes = {
            "skipped": self.skipped,
            "optimizer": kind_of(self._optimizer),
            # As Python's numbers, which add no tensors to the file.
            "adjusted": trees.map_leaves(float, numbers),
            "frozen": self._frozen if self._frozen_was_set else None,
            "first": self._first_outlines,
        }
        write_document(path, Document(parts, notes))

    def restore(self, path: Path) -> None:
        """Go on from a checkpoint, bit for bit. If the file does not fit, nothing changes.

        What the constructor was given comes from this TrainState, and what `adjust` or an
        assignment to `frozen` changed before `save` comes from the file.
        """
        with together(self._ranks):
            if self._ranks is not None:
                self._ranks.exchange("restore")  # rank 0 may still be writing
            self._restore(path)

    def _restore(self, path: Path) -> None:
        checkpoint, now = Checkpoint(path), self._engine.variables
        notes = checkpoint.notes
        params = checkpoint.params(now.params)
        state = checkpoint.state("state", now.state, self._first_outlines)
        checkpoint.require_optimizer(self._optimizer)
        opt_state = checkpoint.state("opt_state", now.opt_state, self._first_outlines)
        schedules = {name: v for name, v in self._adjusted.items() if callable(v)}
        try:
            optimizer = adjusted(adjusted(self._first_optimizer, schedules), notes["adjusted"])
            frozen = self._frozen if notes["frozen"] is None else checked_paths(notes["frozen"])
            method = self._method_for(frozen, optimizer)
        except LumigradError as error:
            raise checkpoint.refusal("optimiser", str(error).rstrip(".")) from None
        counts = _counts(checkpoint.parts["step"], notes["skipped"])
        variables = Variables(params, state, opt_state, counts, numbers_of(optimizer))
        if isinstance(self._engine, ParallelEngine):
            self._engine.require_one_checkpoint(variables, method)
        self._engine.replace(variables, method)
        self._optimizer, self._adjusted = optimizer, schedules | notes["adjusted"]
        self._frozen = frozen
        self._frozen_was_set |= notes["frozen"] is not None

    def _read(self) -> Variables:
        """The variables, for a user to see. A tape that bakes them in must be recorded again after
        each step, but one that merely holds this object, as a trainer's method does, need not."""
        if is_tracing():
            self._observed = self._engine
        return self._engine.variables

    def __getstate__(self) -> dict[str, Any]:
        """Everything but the communicator and the tapes, which are recorded again on first use."""
        parts = [part.snapshot() for part in self._engine.variables]
        return vars(self) | {
            "_engine": (self._engine.method, parts),
            "_observed": None,
            "_ranks": None,
        }

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        method, parts = attributes["_engine"]
        variables = Variables(*[pack(part, "TrainState") for part in parts])
        self._engine = Engine(method, variables, EXECUTORS[self._backend])

    def __repr__(self) -> str:
        size = sum(value.size for value in self._engine.variables.params.values)
        return (
            f"TrainState(step={self.step}, parameters={size}, optimizer={self._optimizer!r}, "
            f"backend={self._backend!r})"
        )


def _require_choice(name: str, given: Any, choices: tuple[str | None, ...]) -> None:
    if not isinstance(given, str | None) or given not in choices:
        listed = " or ".join(map(repr, choices))
        raise ArgumentError(f"TrainState: {name} must be {listed}, got {given!r}.")


def _chosen_device(device: Any, params: Any) -> _devices.Device:
    if device is not None:
        return _devices.device(device)
    return _devices.get_device([leaf for leaf in trees.leaves(params) if is_resident(leaf)])


def _packed_params(params: Any, device: _devices.Device) -> tuple[Packed, Any]:
    """The parameters and the dtype of batches, which Python's floats among them adopt."""
    dtype = floating_dtype(trees.leaves(params)) or FLOAT64
    params = trees.map_leaves(
        lambda leaf: dtype.type(leaf) if type(leaf) is float else leaf, params
    )
    return Packed(*pack_differentiable(device(params), "TrainState: params")), dtype


def _counts(step: int, skipped: int) -> Packed:
    return pack((step, skipped), "the step")
