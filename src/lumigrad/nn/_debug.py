"""Finding the layer in which NaN or infinity first appears."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from .. import _primitives as P
from .._core import Value, is_differentiable, is_tracing, trees
from .._core.errors import ArgumentTypeError, NonFiniteError
from .._core.options import attributes
from .._core.typing import Operand, Params, State, Tree
from .._numpy_api import Traced, unwrap, wrap_like
from .._primitives.gradient_check import all_finite, check_gradient
from ..ops._padded import Padded, zero_padding
from ._layer import Layer, layer_with_attributes, map_children
from ._paths import running_layer


def debug(model: Layer) -> Layer:
    """Make a model raise `NonFiniteError` at the first layer whose output or gradient is not
    finite.

    Args:
        model: A layer.

    Returns:
        A model that takes the same parameters and state, gives the same results, and works when
        compiled.

    Example:
        >>> model = nn.Chain(first=nn.Dense(2, 2), second=lambda x: x + np.inf)
        >>> try:
        ...     nn.debug(model)(np.ones((1, 2)), *lg.setup(model))
        ... except lg.NonFiniteError as error:
        ...     print("second" in str(error))
        True
    """
    if not isinstance(model, Layer):
        raise ArgumentTypeError(f"debug: expected an instance of nn.Layer, got {model!r}.")
    if isinstance(model, _Checked):
        return model
    return _checked(type(model), attributes(map_children(model, debug)))


def _checked(kind: type, values: dict[str, Tree]) -> Layer:
    return layer_with_attributes(_checked_class(kind), values)


@functools.cache
def _checked_class(kind: type[Layer]) -> type[Layer]:
    # A subclass, not a wrapper, so that containers can still index it and read its fields.
    return type(kind.__name__, (_Checked, kind), {"__qualname__": kind.__qualname__})


class _Checked(Layer):
    """A mixin whose `__call__` checks the one that comes next in the method resolution order."""

    def __call__(
        self, x: Tree, params: Params, state: State, *args: object, **options: object
    ) -> tuple[Tree, State]:
        where = running_layer()
        message = "the gradient of its {} is not finite, although that of its output is."
        y, state = super().__call__(
            _check_gradients(x, where, message.format("input")),
            _check_gradients(params, where, message.format("parameters")),
            state,
            *args,
            **options,
        )
        P.check(_is_finite(y), _BadOutput(where), _is_finite(x), _is_finite(params))
        message = (
            "the gradient that reaches its output is not finite. Look at what uses the output."
        )
        return _check_gradients(y, where, message), state

    def __reduce__(self) -> tuple[object, ...]:
        return _checked, (type(self).__bases__[1], attributes(self))


@dataclass(frozen=True)
class _BadOutput:
    """Makes the error for an output that is not finite, when the check of it fails."""

    where: str

    def __call__(self, input_is_finite: bool, params_are_finite: bool) -> Exception:
        if not input_is_finite:
            cause = "and neither is its input"
        elif not params_are_finite:
            cause = "and neither are its parameters"
        else:
            cause = "although its input and parameters are"
        return NonFiniteError(f"{self.where}: its output is not finite, {cause}.")


def _is_floating(leaf: Operand) -> bool:
    is_array = isinstance(leaf, Traced | np.ndarray | np.generic)
    return is_array and is_differentiable(leaf.dtype) and leaf.size > 0


def _is_finite(tree: Tree) -> Value:
    found, _ = trees.flatten(tree, lambda node: isinstance(node, Padded))
    leaves = [zero_padding(x.values, x.mask) if isinstance(x, Padded) else x for x in found]
    parts = [all_finite(unwrap(leaf)) for leaf in leaves if _is_floating(leaf)]
    return functools.reduce(P.bitwise_and, parts, np.True_)


def _check_gradients(tree: Tree, where: str, message: str) -> Tree:
    """`tree`, whose arrays raise in the backward pass if their gradient is not finite."""
    if not is_tracing():
        return tree
    escaped = where.replace("{", "{{").replace("}", "}}")
    failure = P.Failure(NonFiniteError, f"{escaped}: {message}")

    def check(leaf: Operand) -> Tree:
        if not isinstance(leaf, Traced) or not _is_floating(leaf):
            return leaf
        return wrap_like(check_gradient(leaf.value, failure), leaf)

    return trees.map_leaves(check, tree)
