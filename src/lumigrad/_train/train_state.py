"""TrainState: a model, its optimiser, and everything that training advances."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from .. import _devices
from .._core import is_tracing
from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.options import checked_count
from .._core.tracebacks import shorten_traceback
from .._core.typing import Array, FilePath, Float, Params, Seed, Tree
from ..optim import Optimizer
from ..optim._checks import checked_number
from . import prediction, transitions
from .checkpoints import outline
from .count_groups import Partition
from .freezing import checked_paths, frozen_ranges
from .history import History
from .objectives import Objective
from .optimizers import packed_hyperparameters, without_numbers
from .packing import chosen_device, pack, packed_params
from .parallel import join, new_engine, new_fit
from .step import IntoShadow, Stepper, by_linearization
from .train_variables import ParamsT, TrainVariables
from .tuning import Tuning
from .updates import UpdateRule
from .variables import Variables, packed_counts

if TYPE_CHECKING:
    from mpi4py.MPI import Comm

Callback = Callable[["TrainState", History], object]

BACKENDS = ("compiled", "eager", "inplace")


class TrainState(TrainVariables[ParamsT]):
    """Trains `params` with `optimizer`. It owns copies of what it is given.

    An objective is a function `objective(model, params, state, batch)` that returns
    `(loss, new_state, stats)`. `lg.supervised` makes one from a loss.

    A step is atomic: after an error or Ctrl-C, everything is as it was after the last whole step,
    and other threads that read, save or step it see whole steps only.

    Args:
        model: What is handed on to the objective, such as a layer. It may be None.
        params: The first parameters: a `ComponentArray`, an array, a number or a tree of them.
        state: Any tree, which is handed on to the objective and replaced by what that returns.
        optimizer: An `optim.Optimizer`, such as `optim.Adam()`.
        backend: "compiled" replays each step as one native call; "eager" records it anew each time;
            "inplace" does so with `lg.autodiff` into one reused shadow.
        frozen: Dotted paths, or patterns such as `"*.bias"`, of parameters that stay as they are.
        device: Where everything is kept and computed. By default, where `params` are.
        comm: An mpi4py communicator, whose ranks then train one model on their parts of the data.
        nonfinite: A NaN or infinite loss or gradient raises, or with "skip" drops that step.
        average: The decay, such as 0.999, of a moving average that is kept as `averaged_params`.

    Example:
        >>> model, x = nn.Dense(1, 1), np.array([[-1.0], [1.0]])
        >>> ts = lg.TrainState(model, *lg.setup(model), optim.SGD(0.25))
        >>> history = ts.fit(lg.supervised(losses.mse), (x, 2 * x + 1), epochs=50, progress=False)
        >>> print(ts.predict(np.array([[3.0]])).round(2))
        [[7.]]
    """

    def __init__(
        self,
        model: object,
        params: ParamsT,
        state: Tree,
        optimizer: Optimizer,
        *,
        backend: str = "compiled",
        frozen: str | Iterable[str] = (),
        device: str | _devices.Device | None = None,
        comm: Comm | None = None,
        nonfinite: str = "raise",
        average: float | None = None,
    ) -> None:
        ranks = join(comm)
        with ranks.sharing_errors():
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
                packed_hyperparameters(optimizer),
                pack((), "count_groups"),
                pack(None, "average") if decay is None else packed,
            )
            self._model, self._backend = model, backend
            self._observed = None
            self._frozen = checked_paths(frozen)
            ranges = frozen_ranges(packed.layout, self._frozen)
            partition, variables = Partition().with_frozen(ranges, variables)
            stepper = Stepper(
                model,
                UpdateRule(without_numbers(optimizer), partition),
                nonfinite == "skip",
                dtype,
                IntoShadow(packed.values) if backend == "inplace" else by_linearization,
                _devices.level_of(place),
                decay,
            )
            self._engine = new_engine(stepper, variables, backend == "compiled", ranks)
        self._tuning = Tuning(optimizer, optimizer)
        self._history = History()
        self._frozen_was_set = False
        self._first_outlines = {"state": outline(self.state), "opt_state": outline(self.opt_state)}

    def train_step(
        self, objective: Objective, batch: Tree = None, *args: object
    ) -> tuple[Float, Tree]:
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
            return self._engine.call(transitions.train_step, objective, args, batch)
        except Exception as error:
            self._forget_untrained_columns()
            shorten_traceback(error)
            raise

    def compute_gradients(
        self, objective: Objective, batch: Tree = None, *args: object
    ) -> tuple[ParamsT, Float, Tree]:
        """Take the first half of a step. It advances `state`, and leaves the parameters.

        Args:
            objective: Called as `objective(model, params, state, batch, *args)`.
            batch: Any tree, as for `train_step`.
            *args: Values that change between steps, as for `train_step`.

        Returns:
            `(grads, loss, stats)`, where `grads` has the structure and shapes of `params`.

        Example:
            >>> ts = lg.TrainState(None, 2.0, None, optim.SGD(0.25))
            >>> objective = lambda model, w, state, batch: (w**2, state, {})
            >>> grads, loss, stats = ts.compute_gradients(objective)
            >>> ts.apply_gradients(grads)
            >>> print(grads, loss, ts.params)
            4.0 4.0 1.0
        """
        try:
            return self._engine.call(transitions.compute_gradients, objective, args, batch)
        except Exception as error:
            self._forget_untrained_columns()
            shorten_traceback(error)
            raise

    def apply_gradients(self, grads: Params) -> None:
        """Take the second half of a step, which advances `params`, `opt_state` and `step`.

        Args:
            grads: Gradients with the structure and shapes of `params`, as `compute_gradients` gives
                them.
        """
        try:
            self._engine.call(transitions.apply_gradients, None, (), grads, "grads")
        except Exception as error:
            shorten_traceback(error)
            raise

    def fit(
        self,
        objective: Objective,
        data: Tree = None,
        *,
        epochs: int,
        batch_size: int | None = None,
        batches: Iterable[Tree] | None = None,
        shuffle: bool = True,
        drop_last: bool = False,
        rng: Seed | None = 0,
        validation: Tree = None,
        callbacks: Iterable[Callback] = (),
        progress: bool = True,
        args: tuple[object, ...] = (),
    ) -> History:
        """Train for a number of passes over the data.

        Args:
            objective: Called as `objective(model, params, state, batch, *args)`.
            data: Any tree, such as `(x, y)`.
            epochs: The number of passes.
            batch_size: Cut the arrays of `data` into batches of this many rows. Without it, `data`
                is passed whole: one step an epoch.
            batches: In place of `data`, an iterable of batches that can be iterated once an epoch.
            shuffle: With a `batch_size`, take the rows in an order that depends on `rng` and
                `step`.
            drop_last: Leave out a last batch that has fewer than `batch_size` rows.
            rng: A seed or a NumPy generator.
            validation: Data that the objective is run on after each epoch, in test mode. It has the
                form of `data`, or is batches of that form, or the share of its rows that `rng`
                picks and holds out.
            callbacks: Each is called as `callback(ts, history)` after each epoch, and stops the run
                by returning True.
            progress: Whether to show the progress.
            args: What the objective gets after each batch, whole.

        Returns:
            The `History` of the losses and stats by epoch.

        Example:
            >>> model, x = nn.Dense(1, 1), np.linspace(-1, 1, 20)[:, None]
            >>> ts = lg.TrainState(model, *lg.setup(model), optim.Adam(0.01))
            >>> objective = lg.supervised(losses.mse)
            >>> history = ts.fit(objective, (x, 2 * x), epochs=3, batch_size=5, progress=False)
            >>> len(history.loss), ts.step
            (3, 12)
        """
        with self._engine.ranks.sharing_errors(), contextlib.ExitStack() as cleanup:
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
        data: Tree,
        *,
        batch_size: int | None = None,
        args: tuple[object, ...] = (),
    ) -> tuple[float, dict[str, Tree]]:
        """What validation computes: the objective in test mode. It changes nothing.

        Args:
            objective: Called as `objective(model, params, state, batch, *args)`.
            data: A tree that is cut into batches as in `fit`, or an iterable of batches.
            batch_size: The rows in a batch. Without it, a tree is passed whole.
            args: What the objective gets after each batch, whole.

        Returns:
            The loss, and the numeric stats by dotted name, as means weighted by rows.

        Example:
            >>> ts = lg.TrainState(lambda x, w, state: (w * x, state), 2.0, None, optim.SGD())
            >>> ts.evaluate(lg.supervised(losses.mse), (np.ones(4), np.zeros(4)), batch_size=2)
            (4.0, {})
        """
        with self._engine.ranks.sharing_errors(), contextlib.ExitStack() as cleanup:
            cleanup.callback(self._forget_untrained_columns)
            return new_fit(self._engine, "evaluate", objective, args, batch_size).evaluate(data)

    def _forget_untrained_columns(self) -> None:
        """After a first attempt that failed, the user may well come back with other columns."""
        if not is_tracing() and not self.step:
            self._engine.columns.known.clear()

    def predict(self, x: Tree, batch_size: int | None = None) -> Array:
        """Run the model in test mode, compiled, with the present parameters and state.

        Args:
            x: The input, of shape (N, ...), or a tree of such arrays. The columns of a data frame
                are matched by name to those of training.
            batch_size: Run this many rows at a time, and join the outputs. By default, all at once.

        Returns:
            The model's output alone, without a state.

        Example:
            >>> model = nn.Dense(3, 2)
            >>> lg.TrainState(model, *lg.setup(model), optim.Adam()).predict(np.ones((5, 3))).shape
            (5, 2)
        """
        engine = self._engine
        try:
            if is_tracing():
                return prediction.predict_by_name(
                    self.model, x, self.params, self.state, batch_size, engine.columns
                )
            with engine.lock:
                return prediction.in_batches(engine.predict, x, batch_size, engine.frame_options)
        except Exception as error:
            shorten_traceback(error)
            raise

    def export(self, example: Tree, path: FilePath, *, cpu: str | None = None) -> None:
        """Write the model in test mode, with its present parameters, as `lg.export` does.

        `example` is an input as `predict` takes it; its floats become the parameters' dtype.
        `path` ends in `.onnx` or `.o`, and `cpu` names the processor for the latter.
        """

        def write() -> None:
            with self._locked_variables():
                params, state = _devices.cpu_device()((self.params, self.state))
            frame_options = self._engine.frame_options
            prediction.export_model(self.model, example, params, state, frame_options, path, cpu)

        self._engine.ranks.on_root("export", write)

    def __repr__(self) -> str:
        size = sum(value.size for value in self._engine.variables.params.values)
        return (
            f"TrainState(step={self.step}, parameters={size}, optimizer={self.optimizer!r}, "
            f"backend={self._backend!r})"
        )


def _require_choice(name: str, given: object, choices: tuple[str | None, ...]) -> None:
    if not isinstance(given, str | None) or given not in choices:
        listed = " or ".join(map(repr, choices))
        raise ArgumentError(f"TrainState: {name} must be {listed}, got {given!r}.")
