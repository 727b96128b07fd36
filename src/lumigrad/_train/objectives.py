"""Ready-made objectives, and the check on what any objective returns."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from .._autodiff import stop_gradient
from .._core import FLOAT32, FLOAT64, trees
from .._core.errors import ArgumentTypeError, ShapeError
from .._core.tracebacks import warn
from .._core.typing import Array, ArrayLike, Function, Params, Tree
from .._numpy_api import is_numeric, unwrap
from ..nn import Layer
from ..nn._state_changes import StateChanges

# (model, params, state, batch, *args) -> (loss, state, stats)
Objective = Callable[..., tuple[ArrayLike, Tree, Tree]]
# (x, params, state) -> (y, state), as a layer is
Model = Callable[[Tree, Params, Tree], tuple[Tree, Tree]]
SIGNATURE = "objective(model, params, state, batch)"


@dataclass(frozen=True)
class Supervised:
    """The objective for `(x, y)` batches. A class, so that it can be compared and pickled."""

    loss: Function
    metrics: tuple[tuple[str, Callable[..., object]], ...] = ()

    def __call__(
        self, model: Model, params: Params, state: Tree, batch: Tree, *args: object
    ) -> tuple[Array, Tree, dict[str, Tree]]:
        if not isinstance(batch, tuple | list) or len(batch) != 2:
            raise ArgumentTypeError(
                f"supervised: a batch must be a pair (x, y), got {describe(batch)}. "
                f"For other batches, write your own {SIGNATURE}."
            )
        prediction, state = apply_model(model, batch[0], params, state)
        # A metric needs no derivative, and may use functions that have none.
        stats = {name: metric(stop_gradient(prediction), batch[1]) for name, metric in self.metrics}
        return self.loss(prediction, batch[1], *args), state, stats


def supervised(
    loss: Callable[..., ArrayLike], metrics: Mapping[str, Callable[..., object]] | None = None
) -> Supervised:
    """The objective for `(x, y)` batches, which applies the model to `x`.

    Args:
        loss: Called as `loss(prediction, y, *args)`.
        metrics: Each `metric(prediction, y)` becomes the stat of that name. It is compiled into
            the step, and an epoch's value is the mean over its batches, weighted by rows.

    Example:
        >>> model = nn.Dense(2, 3)
        >>> objective = lg.supervised(losses.cross_entropy, metrics={"accuracy": losses.accuracy})
        >>> ts = lg.TrainState(model, *lg.setup(model, 0), optim.Adam(0.5))
        >>> ts.fit(objective, (np.eye(2), np.array([2, 0])), epochs=9).stats["accuracy"][-1]
        1.0
    """
    if not callable(loss):
        raise ArgumentTypeError(
            f"supervised: expected a function such as losses.mse, got {describe(loss)}."
        )
    named = {} if metrics is None else metrics
    if not isinstance(named, Mapping) or not all(
        isinstance(name, str) and callable(metric) for name, metric in named.items()
    ):
        raise ArgumentTypeError(
            'supervised: metrics must map names to functions, as {"accuracy": losses.accuracy} '
            f"does, got {metrics!r}."
        )
    return Supervised(loss, tuple(named.items()))


def apply_model(model: object, x: Tree, params: Params, state: Tree) -> tuple[Tree, Tree]:
    if not callable(model):
        raise ArgumentTypeError(
            f"this needs a model to call as model(x, params, state), but the model is {model!r}."
        )
    result = model(x, params, state)
    if not isinstance(result, tuple) or len(result) != 2:
        raise ArgumentTypeError(f"a model must return (output, state), got {describe(result)}.")
    return result


def call_objective(objective: Objective, *arguments: Tree) -> tuple[Tree, Tree, Tree]:
    """`objective(*arguments)`, which must be a scalar loss, a state and stats."""
    if not callable(objective):
        raise ArgumentTypeError(
            f"expected a function {SIGNATURE} as the first argument, got {describe(objective)}. "
            "lg.supervised(losses.mse) makes one."
        )
    try:
        result = objective(*arguments)
    except TypeError as error:
        if _accepts(objective, arguments):
            raise
        signature = SIGNATURE.replace(")", ", *args)") if len(arguments) > 4 else SIGNATURE
        raise ArgumentTypeError(
            f"an objective is called as {signature}, but {error}. "
            "lg.supervised makes an objective from a loss such as losses.mse."
        ) from None
    if not isinstance(result, tuple | list) or len(result) != 3:
        raise ArgumentTypeError(
            f"the objective must return (loss, state, stats), got {describe(result)}. "
            "With no stats, write `return loss, state, {}`."
        )
    loss, state, stats = result
    if not is_numeric(loss):
        raise ArgumentTypeError(
            f"the objective must return (loss, state, stats), but its loss is {describe(loss)}."
        )
    _require_model_state(arguments[0], arguments[2], state, stats)
    value = unwrap(loss)
    if value.shape:
        raise ShapeError(
            f"the objective's loss must be a scalar, got the shape {value.shape}. "
            "Reduce it with np.mean or np.sum."
        )
    # A branch such as `return 0, ...` gives an integer, and has a zero gradient.
    if value.dtype.kind not in "iu" and value.dtype not in (FLOAT32, FLOAT64):
        raise ArgumentTypeError(
            f"the objective's loss must be float32 or float64, got {value.dtype}."
        )
    return loss, state, stats


class StateCheck:
    """Calls a TrainState's objectives, and warns once if one drops the model's new state."""

    has_warned = False

    def call(self, objective: Objective, *arguments: object) -> tuple[object, object, object]:
        if self.has_warned:
            return call_objective(objective, *arguments)
        with StateChanges(arguments[2]) as changes:
            result = call_objective(objective, *arguments)
        if changes.are_dropped_from(result[1]):
            warn(
                "the objective returns the state that it was given, so batch norm learns no "
                "statistics and dropout repeats its mask. Write `pred, state = model(x, params, "
                "state)` and return that state. To hold the layers still, give the model "
                "lg.testmode(state)."
            )
            self.has_warned = True
        return result


def _require_model_state(model: Tree, given: Tree, state: Tree, stats: Tree) -> None:
    """Refuse a result that would drop a layer's state, or take the stats for it."""

    def continues(tree: Tree) -> bool:
        return isinstance(tree, dict) and not given.keys().isdisjoint(tree)

    if not isinstance(model, Layer) or not isinstance(given, dict) or continues(state):
        return
    if continues(stats) and given.keys() == stats.keys():
        raise ArgumentTypeError(
            "the objective must return (loss, state, stats), but the model's state came last. "
            "Swap the last two."
        )
    if trees.leaves(given):
        raise ArgumentTypeError(
            f"the objective must return (loss, state, stats), but its state, {describe(state)}, "
            f"has none of the model's entries {list(given)}, which would be lost. Return the state "
            "from `pred, state = model(x, params, state)`."
        )


def _accepts(function: Function, arguments: tuple[Tree, ...]) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    except ValueError:  # it has no signature to judge by
        pass
    return True


def describe(item: object) -> str:
    if is_numeric(item):
        shape = getattr(item, "shape", ())
        return f"an array of shape {shape}" if shape else "one number"
    if isinstance(item, tuple | list):
        return f"a {type(item).__name__} of {len(item)}"
    return "None" if item is None else f"a {type(item).__name__}"
