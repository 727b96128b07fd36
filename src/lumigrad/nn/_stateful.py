"""A model together with its parameters and state, as a plain function."""

from __future__ import annotations

from collections.abc import Callable

from .._core import GraphBuilder, Level, active
from .._core.errors import ArgumentTypeError, TraceError
from .._core.typing import Params, Tree
from ._entries import is_same_state


class Stateful:
    """A model with its parameters and state, as a plain function of the input.

    `f(x)` runs `model` on `params`, returns its output, and keeps the new state in `f.state`.
    `f(x, params)` uses other parameters.

    Inside a transformation or solver that began after `f` was made, the state stands still: every
    call there sees the same function, dropout mask and all.

    Args:
        model: A layer, or a function `model(x, params, state)` that gives `(y, state)`.
        params: The model's parameters.
        state: The model's state.

    Example:
        >>> model = nn.Dense(3, 2)
        >>> f = nn.Stateful(model, *lg.setup(model))
        >>> f(np.ones((5, 3))).shape
        (5, 2)
    """

    def __init__(
        self, model: Callable[[Tree, Params, Tree], tuple[Tree, Tree]], params: Params, state: Tree
    ) -> None:
        if not callable(model):
            raise ArgumentTypeError(
                f"Stateful: expected a model first, got {type(model).__name__}."
            )
        self.model, self.params, self.state = model, params, state
        # A state made inside a later transformation holds its tracers, so it cannot be kept.
        self._depth = len(active.levels)

    def __call__(self, x: Tree, params: Params = None) -> Tree:
        y, state = self.model(x, self.params if params is None else params, self.state)
        if len(active.levels) <= self._depth:
            self.state = state
        elif _is_compiling(active.levels[-1]) and not is_same_state(state, self.state):
            raise TraceError(
                "Stateful: the model changed its state, which a compiled function cannot store in "
                "an object from outside. Pass lg.testmode(state), or make the Stateful inside the "
                "function and return its .state."
            )
        return y

    def __repr__(self) -> str:
        return f"Stateful({self.model!r})"


def _is_compiling(level: Level) -> bool:
    return isinstance(level, GraphBuilder) and not level.is_body
