"""The estimators: scikit-learn's conventions, and the defaults."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_regressor
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    _check_sample_weight,
    check_array,
    check_is_fitted,
    check_X_y,
    validate_data,
)

from .. import losses, nn, ops, optim
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._core.options import checked_count
from ..optim._optimizer import check_optimizer
from ._columns import (
    AS_FLOATS,
    Imputer,
    LogScale,
    RateScale,
    StandardScale,
    TailScale,
    category_encoder,
)
from ._training import ROWS_PER_PREDICTION, Loss, Table, TrainingConfig, best_epochs, train

VALIDATION_SHARE = 0.15
LEARNING_RATE = 0.01
DROPOUT = 0.2
# The weight decay is this over the number of rows: like a prior, it counts for less with more data.
# A regressor needs less, since it also stops early.
CLASSIFIER_DECAY, REGRESSOR_DECAY = 150, 50
MIN_STEPS, MIN_EPOCHS = 560, 40  # of epochs="auto"


class _Net(BaseEstimator):
    def __init__(
        self,
        hidden: int | Sequence[int] = (64, 64),
        *,
        model: Callable[[int, int], nn.Layer] | None = None,
        loss: Loss | None = None,
        optimizer: optim.Optimizer | None = None,
        epochs: int | str = "auto",
        batch_size: int | str | None = "auto",
        early_stopping: bool | str = "auto",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.hidden = hidden
        self.model = model
        self.loss = loss
        self.optimizer = optimizer
        self.epochs = epochs
        self.batch_size = batch_size
        self.early_stopping = early_stopping
        self.random_state = random_state

    def _read(self, X: ArrayLike, y: ArrayLike, **checks: bool) -> tuple[np.ndarray, np.ndarray]:
        """The features as float64, with a column for each category, and the targets."""
        self._encoder = category_encoder(X)
        if self._encoder is None:
            return validate_data(self, X, y, **AS_FLOATS, **checks)
        validate_data(self, X, y, skip_check_array=True)
        return check_X_y(self._encoder.transform(X), y, **AS_FLOATS, estimator=self, **checks)

    def _features(self, X: ArrayLike) -> np.ndarray:
        if self._encoder is None:
            return validate_data(self, X, reset=False, **AS_FLOATS)
        validate_data(self, X, reset=False, skip_check_array=True)
        encoded = self._encoder.transform(X)
        return check_array(encoded, **AS_FLOATS, estimator=self, input_name="X")

    def _train(
        self,
        table: Table,
        outputs: int,
        loss: Loss | None,
        default_loss: Loss,
        strata: np.ndarray | None = None,
    ) -> None:
        imputer = Imputer(table.x)
        table = table._replace(x=imputer.transform(table.x))
        name, (rows, inputs) = type(self).__name__, table.x.shape
        loss = default_loss if loss is None else loss
        if not callable(loss):
            raise ArgumentTypeError(
                f"{name}: loss must be a function such as losses.{default_loss.__name__}, got "
                f"{loss!r}."
            )
        optimizer = self.optimizer
        if optimizer is None:
            decay = REGRESSOR_DECAY if is_regressor(self) else CLASSIFIER_DECAY
            optimizer = optim.AdamW(LEARNING_RATE, weight_decay=min(decay / rows, 1))
        check_optimizer(optimizer, f"{name}: optimizer")
        config = TrainingConfig(self._network(inputs, outputs), loss, optimizer)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        size = self._batch_size(rows)
        epochs = self._epochs(math.ceil(rows / size))
        held_out = self._held_out(np.zeros(rows, int) if strata is None else strata, rng)
        scales = self._scales(table)
        scale = scales[0]
        if held_out.any():
            trials = {
                each: best_epochs(config, _scaled(table, each), held_out, epochs, size, rng)
                for each in scales
            }
            scale = min(trials, key=lambda each: trials[each].loss)
            epochs = trials[scale].epochs
        fit_state = train(config, _scaled(table, scale), epochs, size, rng)
        self.model_, self.params_, self.state_ = config.model, fit_state.average, fit_state.state
        self.n_iter_, self._imputer, self._scale = epochs, imputer, scale

    def _scales(self, table: Table) -> list[StandardScale | TailScale]:
        """The ways to scale the features. Held-out rows choose one, or else the first is used."""
        shortened = TailScale(table.x, table.weights)
        if is_regressor(self) and shortened.tailed.size:
            # A target may well grow in proportion to a column with a long tail.
            return [StandardScale(table.x, table.weights), shortened]
        return [shortened]

    def _hidden(self, inputs: int, outputs: int) -> list[nn.Layer]:
        if is_regressor(self):
            return [nn.Dense(inputs, outputs, ops.silu)]
        return [nn.Dense(inputs, outputs, ops.relu), nn.Dropout(DROPOUT)]

    def _network(self, inputs: int, outputs: int) -> nn.Layer:
        name = type(self).__name__
        if self.model is None:
            widths = np.ravel(np.array(self.hidden, object))
            sizes = [inputs, *[checked_count(f"{name}: each of hidden", n, 1) for n in widths]]
            layers = [part for pair in itertools.pairwise(sizes) for part in self._hidden(*pair)]
            return nn.Chain(*layers, nn.Dense(sizes[-1], outputs))
        model = None
        if callable(self.model) and not isinstance(self.model, nn.Layer):
            model = self.model(inputs, outputs)
        if not isinstance(model, nn.Layer):
            raise ArgumentTypeError(
                f"{name}: model must be a function of the numbers of inputs and outputs that gives "
                f"a layer, such as `lambda inputs, outputs: nn.Dense(inputs, outputs)`, got "
                f"{self.model!r}."
            )
        params, state = nn.setup(model, 0)
        output, _ = model(np.zeros((2, inputs), np.float32), params, nn.testmode(state))
        if np.shape(output) != (2, outputs):
            raise ShapeError(
                f"{name}: the model must give (rows, {outputs}) for (rows, {inputs}), but for 2 "
                f"rows it gives {np.shape(output)}."
            )
        return model

    def _batch_size(self, rows: int) -> int:
        if self.batch_size is None:
            return rows
        if self.batch_size == "auto":
            return 32 if rows < 10_000 else 256
        what = f'{type(self).__name__}: batch_size, if not "auto" or None,'
        size = checked_count(what, self.batch_size, 1)
        # The cap is a power of two, so that folds of nearly equal size share one recording.
        return min(size, 1 << rows.bit_length())

    def _epochs(self, batches: int) -> int:
        if self.epochs == "auto":
            return max(MIN_EPOCHS, math.ceil(MIN_STEPS / batches))
        return checked_count(f'{type(self).__name__}: epochs, if not "auto",', self.epochs, 1)

    def _held_out(self, strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A mask of the validation rows: a share of each stratum, rounded down so that training
        keeps a row of each.
        """
        # A classifier's held-out loss rises long before its accuracy stops improving.
        stops = is_regressor(self) if self.early_stopping == "auto" else self.early_stopping
        if not isinstance(stops, bool | np.bool_):
            raise ArgumentTypeError(
                f'{type(self).__name__}: early_stopping must be True, False or "auto", got '
                f"{self.early_stopping!r}."
            )
        held_out = np.zeros(len(strata), bool)
        if stops:
            for stratum in np.unique(strata):
                rows = rng.permutation(np.flatnonzero(strata == stratum))
                held_out[rows[: int(VALIDATION_SHARE * len(rows))]] = True
        return held_out

    def _outputs(self, X: ArrayLike) -> np.ndarray:
        """The model's outputs. It runs eagerly, since each number of rows would need a recording,
        and in float64, so that rounding does not make a row's result depend on its batch."""
        check_is_fitted(self, "params_")
        x = self._imputer.transform(self._features(X))
        params, state = self.params_.astype(np.float64), nn.testmode(self.state_)
        parts = np.split(x, range(ROWS_PER_PREDICTION, len(x), ROWS_PER_PREDICTION))
        outputs = [self.model_(self._scale.transform(part), params, state)[0] for part in parts]
        return np.concatenate(outputs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "params_")


def _target_scaling(loss: Loss | None) -> tuple[type[StandardScale], Loss | None]:
    """The way to scale a regressor's targets that suits `loss`, and the loss to train with."""
    function, options = loss, {}
    if isinstance(loss, functools.partial):
        function, options = loss.func, loss.keywords
    if function is losses.poisson and options.get("log_input", True):
        return RateScale, loss
    if function is losses.msle:
        # The scale takes the logarithms, so no prediction can leave their domain.
        return LogScale, functools.partial(losses.mse, **options)
    return StandardScale, loss


def _scaled(table: Table, scale: StandardScale | TailScale) -> Table:
    return table._replace(x=scale.transform(table.x).astype(np.float32))


def _weighted(x: np.ndarray, y: np.ndarray, sample_weight: ArrayLike | None) -> Table:
    """The rows whose weight is not zero."""
    weights = _check_sample_weight(sample_weight, x, dtype=np.float64, ensure_non_negative=True)
    if not (kept := weights > 0).any():
        raise ArgumentError("every sample weight is zero, so there is nothing to train on.")
    return Table(x, y, weights) if kept.all() else Table(x[kept], y[kept], weights[kept])


class NetRegressor(RegressorMixin, _Net):
    """A neural network for regression. It standardises the features and the targets itself, fills
    in missing features, and one-hot encodes a data frame's text and categorical columns.

    Args:
        hidden: The widths of the hidden layers, which have SiLU activations.
        model: In their place, a function of `(inputs, outputs)`, two numbers, that gives a layer.
        loss: `loss(prediction, target)` on standardised targets of shape (rows, outputs). By
            default `losses.mse`. With `losses.poisson` the targets are counts, and the model gives
            the log of their rate. With `losses.msle` it learns the standardised `log(1 + y)`.
        optimizer: Any of `lumigrad.optim`. By default AdamW, whose decay falls as the rows grow.
        epochs: The most passes over the rows. "auto" is 40, or enough for 560 steps.
        batch_size: "auto" is 32, or 256 from 10,000 rows on. None takes all rows.
        early_stopping: Whether to find the best number of epochs on 15% of the rows first. The
            model is then trained on all of them. "auto" means True.
        random_state: A seed, for the first weights and the order of the rows.

    Attributes:
        model_: The layer, which takes encoded and standardised features.
        params_: Its parameters, a mean over the last steps.
        state_: Its state.
        n_iter_: The number of epochs that it was trained for.

    Example:
        >>> from lumigrad.sklearn import NetRegressor
        >>> x = np.linspace(0, 3000, 200)[:, None]
        >>> y = 50 * np.sin(x[:, 0] / 1000)
        >>> bool(NetRegressor(random_state=0).fit(x, y).score(x, y) > 0.98)
        True
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train from new weights.

        Args:
            X: The features, of shape (rows, features): an array or a data frame.
            y: The targets, of shape (rows,) or (rows, outputs).
            sample_weight: A weight of 0 or more for each row.

        Returns:
            The estimator itself.
        """
        x, given = self._read(X, y, multi_output=True, y_numeric=True)
        table = _weighted(x, given.astype(np.float64).reshape(len(x), -1), sample_weight)
        scaling, loss = _target_scaling(self.loss)
        scale = scaling(table.y, table.weights)
        targets = scale.transform(table.y).astype(np.float32)
        self._train(table._replace(y=targets), targets.shape[1], loss, losses.mse)
        self._target_scale, self._target_shape = scale, given.shape[1:]
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """A prediction for each row of `X`, in the shape and the units of the targets."""
        outputs = self._outputs(X)
        return self._target_scale.inverse_transform(outputs).reshape(-1, *self._target_shape)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class NetClassifier(ClassifierMixin, _Net):
    """A neural network for classification. It standardises the features itself, fills in missing
    ones, and one-hot encodes a data frame's text and categorical columns.

    Args:
        hidden: The widths of the hidden layers, which have ReLU activations and dropout.
        model: In their place, a function of `(inputs, outputs)`, two numbers, that gives a layer.
            It has an output for each class.
        loss: `loss(logits, labels)`, with logits of shape (rows, classes) and each label as its
            position in `classes_`. By default `losses.cross_entropy`.
        optimizer: Any of `lumigrad.optim`. By default AdamW, whose decay falls as the rows grow.
        epochs: The most passes over the rows. "auto" is 40, or enough for 560 steps.
        batch_size: "auto" is 32, or 256 from 10,000 rows on. None takes all rows.
        early_stopping: Whether to find the best number of epochs on 15% of each class first. The
            model is then trained on all rows. "auto" means False.
        random_state: A seed, for the first weights, the order of the rows and dropout.

    Attributes:
        classes_: The distinct labels, sorted.
        model_: The layer, which takes encoded and standardised features.
        params_: Its parameters, a mean over the last steps.
        state_: Its state.
        n_iter_: The number of epochs that it was trained for.

    Example:
        >>> from lumigrad.sklearn import NetClassifier
        >>> x = np.arange(100.0)[:, None]
        >>> net = NetClassifier(random_state=0).fit(x, np.where(x[:, 0] < 50, "low", "high"))
        >>> net.predict([[10], [90]]).tolist()
        ['low', 'high']
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train from new weights.

        Args:
            X: The features, of shape (rows, features): an array or a data frame.
            y: A label of any kind for each row.
            sample_weight: A weight of 0 or more for each row.

        Returns:
            The estimator itself.
        """
        x, given = self._read(X, y)
        check_classification_targets(given)
        classes, labels = np.unique(given, return_inverse=True)
        if len(classes) < 2:
            raise ArgumentError(f"NetClassifier: y has only one class, {classes[0]}.")
        table = _weighted(x, labels, sample_weight)
        self._train(table, len(classes), self.loss, losses.cross_entropy, table.y)
        self.classes_ = classes
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Probabilities for the rows of `X`, of shape (rows, classes), ordered as `classes_`."""
        return special.softmax(self._outputs(X), axis=1)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The likeliest label of each row of `X`."""
        likeliest = self._outputs(X).argmax(axis=1)
        return self.classes_[likeliest]
