"""Training on a table, with recordings that do not depend on its number of rows.

A search fits many models to folds of different sizes, and a TrainState would record each fit anew.
Here one tape serves the whole process. It takes a block of batches of one size, and the optimiser's
numbers as arguments, so only another network, loss or kind of optimiser costs a recording.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from .._autodiff import value_and_grad
from .._control import while_loop
from .._core import trees
from .._core.errors import NonFiniteError
from .._core.typing import Array, Operand, Tree
from .._tape import Tape
from .._train.objectives import apply_model
from .._train.optimizers import call_update, without_numbers
from ..nn import Layer, setup, testmode
from ..optim import Optimizer
from ..optim._hyperparameters import hyperparameters, with_hyperparameters

Loss: TypeAlias = Callable[[Array, Array], Operand]

ROWS_PER_PREDICTION = 4096
MAX_BATCHES_PER_BLOCK = 64
MAX_ELEMENTS_PER_BLOCK = 1 << 18
# The result is a running mean of the weights, mostly over the last 1 / AVERAGING of the steps. Like
# a decaying learning rate it removes the noise of minibatches, but it needs no planned last step.
AVERAGING = 8
# Early stopping waits for this multiple of the best epoch, and for this many checks without a gain.
PATIENCE_FACTOR, PATIENCE_CHECKS = 2, 5


class Table(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray  # all positive


@dataclass(frozen=True)
class TrainingConfig:
    model: Layer
    loss: Loss
    optimizer: Optimizer


class FitState(NamedTuple):
    """All that training has changed, after `step` steps."""

    params: Tree
    state: Tree
    opt_state: Tree
    average: Tree
    step: np.int64


class Best(NamedTuple):
    epochs: int
    loss: float  # on the held-out rows


# The number of the batch, the fit's state, and the sum of the losses.
_Loop: TypeAlias = tuple[Operand, FitState, Operand]


def _train_on_block(
    config: TrainingConfig,
    numbers: tuple[float, ...],
    fit_state: FitState,
    x: Array,
    y: Array,
    count: np.int64,
) -> tuple[FitState, Array]:
    """Take a step on each of the first `count` batches. Also gives the sum of their losses."""
    optimizer = with_hyperparameters(config.optimizer, numbers)

    def step(loop: _Loop) -> _Loop:
        number, fit_state, total = loop

        def loss_of(params: Tree) -> tuple[Array, Tree]:
            prediction, state = apply_model(config.model, x[number], params, fit_state.state)
            return config.loss(prediction, y[number]), state

        (loss, state), grads = value_and_grad(loss_of, has_aux=True)(fit_state.params)
        updates, opt_state = call_update(
            optimizer, grads, fit_state.opt_state, fit_state.params, fit_state.step
        )
        params = trees.map_leaves(np.add, fit_state.params, updates)
        share = (AVERAGING / (fit_state.step + AVERAGING)).astype(np.float32)
        average = trees.map_leaves(
            lambda old, new: old + share * (new - old), fit_state.average, params
        )
        return (
            number + 1,
            FitState(params, state, opt_state, average, fit_state.step + 1),
            total + loss,
        )

    start = (np.int64(0), fit_state, np.float64(0))
    return while_loop(lambda loop: loop[0] < count, step, start, len(x))[1:]


_training = Tape(_train_on_block, "a scikit-learn fit", static=1)
_MANY_CALLS = 100  # tells the tape that a new shape is worth compiling at first sight


class _Batches:
    """Some rows of a table, in batches of one size.

    Each epoch draws whole batches by systematic sampling: a row is drawn in proportion to its
    weight, rounded up or down. So sample weights work with any loss and any layer.
    """

    def __init__(self, table: Table, rows: np.ndarray, size: int) -> None:
        self._table, self._rows, self._size = table, rows, size
        self.per_epoch = math.ceil(len(rows) / size)
        ends = np.cumsum(table.weights[rows])
        self._ends = ends[:-1] * (self.per_epoch * size / ends[-1])
        fitting = MAX_ELEMENTS_PER_BLOCK // (size * table.x.shape[1])
        self.per_block = min(max(fitting, 1), MAX_BATCHES_PER_BLOCK)

    def epochs(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The row numbers for `count` epochs, in the shape (batches, batch size)."""
        draws = np.arange(self.per_epoch * self._size) + rng.random((count, 1))
        rows = self._rows[np.searchsorted(self._ends, draws, side="right")]
        return rng.permuted(rows, axis=1).reshape(-1, self._size)

    def blocks(self, batches: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.int64]]:
        """Each block's features and targets, and its number of real batches. The rest is filler."""
        for start in range(0, len(batches), self.per_block):
            block = batches[start : start + self.per_block]
            rows = np.resize(block, (self.per_block, self._size))
            yield self._table.x.take(rows, 0), self._table.y.take(rows, 0), np.int64(len(block))


def _failure(
    config: TrainingConfig, params: Tree, state: Tree, x: Array, y: Array, epoch: int
) -> NonFiniteError:
    """The error for a block that ended in NaN or infinity. `params` are the untrained ones: if
    they fail on it too, the learning rate is not to blame."""
    with np.errstate(all="ignore"):
        predictions = [config.model(batch, params, state)[0] for batch in x]
        untrained_losses = list(map(config.loss, predictions, y))
    if np.isfinite(untrained_losses).all():
        return NonFiniteError(
            f"training diverged by epoch {epoch}: the loss or a weight is not finite. Lower the "
            "optimiser's learning rate, or check the loss."
        )
    return NonFiniteError(
        "the loss is not finite even before training. It must accept outputs of either sign, and "
        "a regressor gives it standardised targets, some of which are negative."
    )


def _train_in_rounds(
    config: TrainingConfig, batches: _Batches, epochs: int, rng: np.random.Generator
) -> Iterator[tuple[int, FitState]]:
    """Train from new weights, and yield the epochs done and the state after each round. A round is
    as many whole epochs as fit in one block, and at least one."""
    params, state = setup(config.model, rng)
    fit_state = FitState(params, state, config.optimizer.init(params), params.copy(), np.int64(0))
    numbers = tuple(hyperparameters(config.optimizer).values())
    static_config = TrainingConfig(config.model, config.loss, without_numbers(config.optimizer))
    epochs_per_round = max(batches.per_block // batches.per_epoch, 1)
    for start in range(0, epochs, epochs_per_round):
        done = min(start + epochs_per_round, epochs)
        for block in batches.blocks(batches.epochs(done - start, rng)):
            fit_state, loss = _training(
                static_config, numbers, fit_state, *block, planned=_MANY_CALLS
            )
            if not (np.isfinite(loss) and np.isfinite(fit_state.average.data).all()):
                raise _failure(config, params, state, *block[:2], done)
        yield done, fit_state


def train(
    config: TrainingConfig, table: Table, epochs: int, batch_size: int, rng: np.random.Generator
) -> FitState:
    batches = _Batches(table, np.arange(len(table.x)), batch_size)
    return deque(_train_in_rounds(config, batches, epochs, rng), maxlen=1)[0][1]


def best_epochs(
    config: TrainingConfig,
    table: Table,
    held_out: np.ndarray,
    most: int,
    batch_size: int,
    rng: np.random.Generator,
) -> Best:
    """How long to train: until the loss on the rows that the mask `held_out` marks is least."""
    training, validation = (
        _Batches(table, np.flatnonzero(rows), batch_size) for rows in (~held_out, held_out)
    )
    # The same rows in every call, so that losses can be compared.
    rows = validation.epochs(1, np.random.default_rng(0)).ravel()
    parts = np.array_split(rows, math.ceil(len(rows) / ROWS_PER_PREDICTION))
    best, least, waited = most, math.inf, 0
    for done, fit_state in _train_in_rounds(config, training, most, rng):
        # In NumPy, since compiling would take longer than all the checks of a small table.
        state = testmode(fit_state.state)
        loss = sum(
            config.loss(config.model(table.x[part], fit_state.average, state)[0], table.y[part])
            for part in parts
        )
        best, least, waited = (done, loss, 0) if loss < least else (best, least, waited + 1)
        if waited >= PATIENCE_CHECKS and done >= PATIENCE_FACTOR * best:
            break
    return Best(best, least)
