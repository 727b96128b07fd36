"""TrainState: a model, its optimiser, and everything that training advances."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import Any

from .. import _devices
from .._core import is_tracing
from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.options import checked_count
from .._core.tracebacks import shorten_traceback
from .._files import Path
from ..optim import Optimizer
from ..optim._checks import checked_number
from . import prediction, programs
from .checkpoints import outline
from .cohorts import Partition
from .fitting import Callback
from .freezing import checked_paths, frozen_ranges
from .history import History
from .objectives import Objective
from .optimizers import numbers_of, without_numbers
from .packing import chosen_device, pack, packed_params
from .parallel import join, new_engine, new_fit
from .step import IntoShadow, Method, by_linearization
from .train_variables import TrainVariables, packed_counts
from .tuning import Tuning
from .updates import Rule
from .variables import Variables

BACKENDS = ("compiled", "eager", "inplace")


class TrainState(TrainVariables):
    """Trains `params` with `optimizer`. It owns copies of what it is given.

    An objective is `objective(model, params, state, batch) -> (loss, new_state, stats)`, and
    `model` (which may be None) and `state` (any tree) are only handed on to it. A step is atomic:
    after an error or Ctrl-C, everything is as it was after the last whole step, and other threads
    that read, save or step it see whole steps only.

    backend: "compiled" replays each step as one native call; "eager" records it anew each time;
        "inplace" does so with `lg.autodiff` into one reused shadow.
    frozen: dotted paths, or patterns such as "*.bias", of parameters that stay as they are.
    device: where everything is kept and computed. By default, where `params` are.
    comm: an mpi4py communicator, whose ranks then train one model on their parts of the data.
    nonfinite: a NaN or infinite loss or gradient raises, or with "skip" drops that step.
    average: the decay, such as 0.999, of a moving average that is kept as `averaged_params`.
    """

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
        average: float | None = None,
    ) -> None:
        ranks = join(comm)
        with ranks.together():
            _require_choice("backend", backend, BACKENDS)
            _require_choice("nonfinite", nonfinite, ("raise", "skip"))
            decay = None if average is None else checked_number(self, "average", average, high=1)
            place = chosen_device(device, params)
            if not isinstance(optimizer, Optimizer):
                raise ArgumentTypeError(
                    f"TrainState: optimizer must be an instance of optim.Optimizer, such as "
                    f"optim.Adam(), got {optimizer!r}."
                )
            packed, dtype = packed_params(params, place)
            variables = Variables(
                packed,
                pack(state, "state"),
                pack(optimizer.init(packed.tree()), f"{type(optimizer).__name__}.init"),
                packed_counts(0, 0),
                numbers_of(optimizer),
                pack((), "cohorts"),
                pack(None, "average") if decay is None else packed,
            )
            self._model, self._backend = model, backend
            self._observed = None
            self._frozen = checked_paths(frozen)
            ranges = frozen_ranges(packed.layout, self._frozen)
            partition, variables = Partition().freezing(ranges, variables)
            method = Method(
                model,
                Rule(without_numbers(optimizer), partition),
                nonfinite == "skip",
                dtype,
                IntoShadow(packed.values) if backend == "inplace" else by_linearization,
                _devices.level_of(place),
                decay,
            )
            self._engine = new_engine(method, variables, backend == "compiled", ranks)
        self._tuning = Tuning(optimizer, optimizer)
        self._history = History()
        self._frozen_was_set = False
        self._first_outlines = {"state": outline(self.state), "opt_state": outline(self.opt_state)}

    def train_step(self, objective: Objective, batch: Any = None, *args: object) -> tuple[Any, Any]:
        """Take one step.

        Args:
            objective: Called as `objective(model, params, state, batch, *args)`.
            batch: Any tree. Its floating arrays are cast to the parameters' dtype.
            *args: Values that change between steps, such as an annealed weight or a teacher's
                parameters. New values cost no recording, as those of captured variables do.

        Returns:
            The loss before the update, and the objective's stats.

        Example:
            >>> def objective(model, params, state, x, weight):
            ...     return weight * np.sum((params - x) ** 2), state, {}
            >>> ts = lg.TrainState(None, np.zeros(2), None, optim.SGD(0.25))
            >>> [float(ts.train_step(objective, np.ones(2), w)[0]) for w in (1.0, 2.0)]
            [2.0, 1.0]
        """
        try:
            return self._engine.call(programs.train_step, objective, args, batch)
        except Exception as error:
            self._forget_untrained_columns()
            shorten_traceback(error)
            raise

    def compute_gradients(
        self, objective: Objective, batch: Any = None, *args: object
    ) -> tuple[Any, Any, Any]:
        """The first half of `train_step`, with the same arguments. It advances `state`, and gives
        `(grads, loss, stats)`."""
        try:
            return self._engine.call(programs.compute_gradients, objective, args, batch)
        except Exception as error:
            self._forget_untrained_columns()
            shorten_traceback(error)
            raise

    def apply_gradients(self, grads: Any) -> None:
        """The second half of a step, which advances `params`, `opt_state` and `step`."""
        try:
            self._engine.call(programs.apply_gradients, None, (), grads, "grads")
        except Exception as error:
            shorten_traceback(error)
            raise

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
        args: tuple[object, ...] = (),
    ) -> History:
        """Train for `epochs` passes over `data`, or over the re-iterable `batches`.

        With no `batch_size`, `data` is any tree and is passed whole: one step an epoch. Otherwise
        its arrays are cut by rows, in an order that depends on `rng` and `step`. `validation` runs
        in test mode. It has `data`'s form, or is the share of its rows that `rng` picks and holds
        out. `callback(ts, history)` runs after each epoch, and stops the run by returning True.
        The objective gets `args` after each batch, whole.
        """
        with self._engine.ranks.together(), contextlib.ExitStack() as cleanup:
            cleanup.callback(self._forget_untrained_columns)
            epochs = checked_count("fit: epochs", epochs, 0)
            fit = new_fit(self._engine, "fit", objective, args, batch_size)
            if batches is None:
                fit.use_data(data, validation, shuffle, drop_last, rng)
            elif data is None:
                fit.use_stream(batches, validation)
            else:
                raise ArgumentError("fit: give either data or batches=, not both.")
            self._history = fit.history
            return fit.run(self, epochs, callbacks or (), progress)

    def evaluate(
        self,
        objective: Objective,
        data: object,
        *,
        batch_size: int | None = None,
        args: tuple[object, ...] = (),
    ) -> tuple[float, dict[str, Any]]:
        """What validation computes: the objective in test mode. It changes nothing.

        Args:
            data: A tree that is cut into batches as in `fit`, or an iterable of batches.

        Returns:
            The loss, and the numeric stats by dotted name, as means weighted by rows.

        Example:
            >>> ts = lg.TrainState(lambda x, w, state: (w * x, state), 2.0, None, optim.SGD())
            >>> ts.evaluate(lg.supervised(losses.mse), (np.ones(4), np.zeros(4)), batch_size=2)
            (4.0, {})
        """
        with self._engine.ranks.together(), contextlib.ExitStack() as cleanup:
            cleanup.callback(self._forget_untrained_columns)
            return new_fit(self._engine, "evaluate", objective, args, batch_size).evaluate(data)

    def _forget_untrained_columns(self) -> None:
        """After a first attempt that failed, the user may well come back with other columns."""
        if not is_tracing() and not self.step:
            self._engine.columns.known.clear()

    def predict(self, x: Any, batch_size: int | None = None) -> Any:
        """The model's output in test mode, compiled, for `batch_size` rows at a time. The columns
        of a data frame are matched by name to those of training."""
        engine = self._engine
        try:
            if is_tracing():
                return prediction.predict_by_name(
                    self.model, x, self.params, self.state, batch_size, engine.columns
                )
            with engine.lock:
                return prediction.in_batches(engine.predict, x, batch_size, engine.reading)
        except Exception as error:
            shorten_traceback(error)
            raise

    def export(self, example: object, path: Path, *, cpu: str | None = None) -> None:
        """Write the model in test mode, with its present parameters, as `lg.export` does.

        `example` is an input as `predict` takes it; its floats become the parameters' dtype.
        `path` ends in `.onnx` or `.o`, and `cpu` names the processor for the latter.
        """

        def write() -> None:
            with self._reading():
                params, state = _devices.cpu_device()((self.params, self.state))
            reading = self._engine.reading
            prediction.export_model(self.model, example, params, state, reading, path, cpu)

        self._engine.ranks.on_first("export", write)

    def __repr__(self) -> str:
        size = sum(value.size for value in self._engine.variables.params.values)
        return (
            f"TrainState(step={self.step}, parameters={size}, optimizer={self.optimizer!r}, "
            f"backend={self._backend!r})"
        )


def _require_choice(name: str, given: Any, choices: tuple[str | None, ...]) -> None:
    if not isinstance(given, str | None) or given not in choices:
        listed = " or ".join(map(repr, choices))
        raise ArgumentError(f"TrainState: {name} must be {listed}, got {given!r}.")
