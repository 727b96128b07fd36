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
from typing import NamedTuple

import numpy as np

from .._autodiff import value_and_grad
from .._control import while_loop
from .._core import trees
from .._core.errors import NonFiniteError
from .._tape import Tape
from .._train.objectives import apply_model
from .._train.optimizers import call_update, without_numbers
from ..nn import Layer, setup, testmode
from ..optim import Optimizer
from ..optim._entries import Array, Tree
from ..optim._hyperparameters import hyperparameters, with_hyperparameters

Loss = Callable[[Array, Array], Array]

ROWS_A_PREDICTION = 4096
MOST_BATCHES_A_BLOCK = 64
MOST_ELEMENTS_A_BLOCK = 1 << 18
# The result is a mean of the weights, mostly over the last 1 / AVERAGING of the steps. That takes
# out the noise of minibatches as a falling rate would, wherever training stops.
AVERAGING = 8
# Training goes on to this multiple of the best epoch so far, and for at least so many checks.
PATIENCE_FACTOR, PATIENCE_CHECKS = 2, 5


class Table(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray  # all positive


@dataclass(frozen=True)
class Recipe:
    model: Layer
    loss: Loss
    optimizer: Optimizer


class Run(NamedTuple):
    params: Tree
    state: Tree
    opt_state: Tree
    average: Tree
    step: Array


class Best(NamedTuple):
    epochs: int
    loss: float  # on the held-out rows


def _train_on_block(
    recipe: Recipe, numbers: tuple[float, ...], run: Run, x: Array, y: Array, count: Array
) -> tuple[Run, Array]:
    """Take a step on each of the first `count` batches. Also gives the sum of their losses."""
    optimizer = with_hyperparameters(recipe.optimizer, numbers)

    def step(loop: tuple[Array, Run, Array]) -> tuple[Array, Run, Array]:
        number, run, total = loop

        def loss_of(params: Tree) -> tuple[Array, Tree]:
            prediction, state = apply_model(recipe.model, x[number], params, run.state)
            return recipe.loss(prediction, y[number]), state

        (loss, state), grads = value_and_grad(loss_of, has_aux=True)(run.params)
        updates, opt_state = call_update(optimizer, grads, run.opt_state, run.params, run.step)
        params = trees.map_leaves(np.add, run.params, updates)
        share = (AVERAGING / (run.step + AVERAGING)).astype(np.float32)
        average = trees.map_leaves(lambda old, new: old + share * (new - old), run.average, params)
        return number + 1, Run(params, state, opt_state, average, run.step + 1), total + loss

    start = (np.int64(0), run, np.float64(0))
    return while_loop(lambda loop: loop[0] < count, step, start, len(x))[1:]


_training = Tape(_train_on_block, "a scikit-learn fit", static=1)
_MANY_CALLS = 100  # tells the tape that a new shape is worth compiling at first sight


class _Batches:
    """Some rows of a table, in batches of one size.

    Each epoch draws whole batches by systematic sampling: a row comes as often as its share of the
    weights says, rounded up or down. So any loss and any layer honours the weights.
    """

    def __init__(self, table: Table, rows: np.ndarray, size: int) -> None:
        self._table, self._rows, self._size = table, rows, size
        self.per_epoch = math.ceil(len(rows) / size)
        ends = np.cumsum(table.weights[rows])
        self._ends = ends[:-1] * (self.per_epoch * size / ends[-1])
        fitting = MOST_ELEMENTS_A_BLOCK // (size * table.x.shape[1])
        self.per_block = min(max(fitting, 1), MOST_BATCHES_A_BLOCK)

    def epochs(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The rows of `count` epochs, one batch a line."""
        draws = np.arange(self.per_epoch * self._size) + rng.random((count, 1))
        rows = self._rows[np.searchsorted(self._ends, draws, side="right")]
        return rng.permuted(rows, axis=1).reshape(-1, self._size)

    def blocks(self, batches: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.int64]]:
        """The features, the targets, and how many of the block's batches count."""
        for start in range(0, len(batches), self.per_block):
            block = batches[start : start + self.per_block]
            rows = np.resize(block, (self.per_block, self._size))
            yield self._table.x.take(rows, 0), self._table.y.take(rows, 0), np.int64(len(block))


def _failure(
    recipe: Recipe, params: Tree, state: Tree, x: Array, y: Array, epoch: int
) -> NonFiniteError:
    """The error for a block that ended in NaN or infinity. `params` are the untrained ones: if
    they fail on it too, the learning rate is not to blame."""
    with np.errstate(all="ignore"):
        predictions = [recipe.model(batch, params, state)[0] for batch in x]
        untrained_losses = list(map(recipe.loss, predictions, y))
    if np.isfinite(untrained_losses).all():
        return NonFiniteError(
            f"training diverged by epoch {epoch}: the loss or a weight is not finite. Lower the "
            "optimiser's learning rate, or check the loss."
        )
    return NonFiniteError(
        "the loss is not finite even before training. It must accept outputs of either sign, and "
        "a regressor gives it standardised targets, some of which are negative."
    )


def _stretches(
    recipe: Recipe, batches: _Batches, epochs: int, rng: np.random.Generator
) -> Iterator[tuple[int, Run]]:
    """Train from new weights. Gives the epochs done and the run so far, after as many whole epochs
    as fit in a block, or else after each."""
    params, state = setup(recipe.model, rng)
    run = Run(params, state, recipe.optimizer.init(params), params.copy(), np.int64(0))
    numbers = tuple(hyperparameters(recipe.optimizer).values())
    rule = Recipe(recipe.model, recipe.loss, without_numbers(recipe.optimizer))
    stretch = max(batches.per_block // batches.per_epoch, 1)
    for start in range(0, epochs, stretch):
        done = min(start + stretch, epochs)
        for block in batches.blocks(batches.epochs(done - start, rng)):
            run, loss = _training(rule, numbers, run, *block, planned=_MANY_CALLS)
            if not (np.isfinite(loss) and np.isfinite(run.average.data).all()):
                raise _failure(recipe, params, state, *block[:2], done)
        yield done, run


def train(
    recipe: Recipe, table: Table, epochs: int, batch_size: int, rng: np.random.Generator
) -> Run:
    batches = _Batches(table, np.arange(len(table.x)), batch_size)
    return deque(_stretches(recipe, batches, epochs, rng), maxlen=1)[0][1]


def best_epochs(
    recipe: Recipe,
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
    parts = np.array_split(rows, math.ceil(len(rows) / ROWS_A_PREDICTION))
    best, least, waited = most, math.inf, 0
    for done, run in _stretches(recipe, training, most, rng):
        # In NumPy, since compiling would take longer than all the checks of a small table.
        state = testmode(run.state)
        loss = sum(
            recipe.loss(recipe.model(table.x[part], run.average, state)[0], table.y[part])
            for part in parts
        )
        best, least, waited = (done, loss, 0) if loss < least else (best, least, waited + 1)
        if waited >= PATIENCE_CHECKS and done >= PATIENCE_FACTOR * best:
            break
    return Best(best, least)
