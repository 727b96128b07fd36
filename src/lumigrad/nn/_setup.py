"""Making a model's parameters and state, and switching between training and test mode."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from .._components import ComponentArray
from .._core import FLOAT32, FLOAT64, complex_dtype, trees
from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.typing import DTypeLike, Operand, Seed, State, Tree, TreeT
from .._numpy_api import TracedArray, is_numeric
from ..init._initializers import generator
from ._layer import Layer, initial_entries


def setup(
    model: Layer, rng: Seed = 0, dtype: DTypeLike = np.float32
) -> tuple[ComponentArray, State]:
    """Make the initial parameters and state of a model.

    Args:
        model: A layer.
        rng: A seed or a NumPy generator.
        dtype: float32 or float64. The parameters and all floating state have it, or its complex
            form if the layers make them complex.

    Returns:
        `(params, state)`: a `ComponentArray`, and a dict in training mode.

    Example:
        >>> model = nn.Dense(3, 2)
        >>> params, state = lg.setup(model, rng=0)
        >>> y, state = model(np.ones((5, 3), np.float32), params, state)
        >>> params.weight.shape, y.shape
        ((2, 3), (5, 2))
    """
    if not isinstance(model, Layer):
        raise ArgumentTypeError(
            f"setup: expected an instance of nn.Layer, got {model!r}. "
            "nn.Chain joins several layers, and wraps plain functions."
        )
    if dtype is None or dtype not in (FLOAT32, FLOAT64):
        raise ArgumentTypeError(f"setup: dtype must be float32 or float64, got {dtype!r}.")
    floating: np.dtype = np.dtype(dtype)
    rng = generator(rng, "setup")

    def dtype_for(leaf: Operand) -> np.dtype:
        return complex_dtype(floating) if np.iscomplexobj(leaf) else floating

    def parameter_leaf(leaf: Operand) -> Tree:
        # ComponentArray refuses what is not a number.
        return np.asarray(leaf, dtype_for(leaf)) if is_numeric(leaf) else leaf

    def state_leaf(leaf: Operand) -> Tree:
        if isinstance(leaf, np.ndarray):
            return leaf.astype(dtype_for(leaf) if leaf.dtype.kind in "fc" else leaf.dtype)
        return floating.type(leaf) if isinstance(leaf, float | np.floating) else leaf

    params = ComponentArray(
        trees.map_leaves(parameter_leaf, initial_entries(model, "init_params", rng))
    )
    state = trees.map_leaves(state_leaf, initial_entries(model, "init_state", rng))
    return params.astype(dtype_for(params)), trainmode(state)


def testmode(state: TreeT, only: str | Iterable[str] | None = None) -> TreeT:
    """Switch a state to test mode, in which dropout is off and running statistics are used.

    Args:
        state: A model's state.
        only: A dotted path, or several, under which to switch. By default, everywhere.

    Returns:
        A copy of `state` with those "training" entries false.

    Example:
        >>> params, state = lg.setup(nn.Dropout(0.5))
        >>> lg.testmode(state)["training"]
        False
    """
    return _switch(state, False, only, "testmode")


def trainmode(state: TreeT, only: str | Iterable[str] | None = None) -> TreeT:
    """Switch a state to training mode, in which `setup` makes it.

    Args:
        state: A model's state.
        only: A dotted path, or several, under which to switch. By default, everywhere.

    Returns:
        A copy of `state` with those "training" entries true.

    Example:
        >>> params, state = lg.setup(nn.Dropout(0.5))
        >>> lg.trainmode(lg.testmode(state))["training"]
        True
    """
    return _switch(state, True, only, "trainmode")


# Keeps pytest from collecting it in a user's test module that imports it by name.
vars(testmode)["__test__"] = False


def _switch(state: Tree, training: bool, only: str | Iterable[str] | None, what: str) -> Tree:
    if isinstance(state, Layer):
        raise ArgumentTypeError(
            f"{what}: expected a model's state, got the model. Write state = lg.{what}(state)."
        )
    chosen = list(only) if isinstance(only, Iterable) and not isinstance(only, str) else [only]
    if only is not None and not all(isinstance(path, str) for path in chosen):
        raise ArgumentTypeError(f"{what}: only must be a dotted path or several, got {only!r}.")
    seen: list[str] = []

    def visit(node: Tree, path: str, selected: bool) -> Tree:
        seen.append(path)
        selected = selected or path in chosen
        container = trees.container_of(type(node))
        if container is None:
            if selected and path.rpartition(".")[2] == "training":
                return training
            return node.copy() if isinstance(node, np.ndarray | TracedArray) else node
        parts, extra = container.split(node)
        items = list(parts)
        names = container.names(type(node), extra, len(items))
        copies = [
            visit(item, f"{path}.{name}" if path else str(name), selected)
            for name, item in zip(names, items, strict=True)
        ]
        return container.join(type(node), extra, copies)

    switched = visit(state, "", only is None)
    for path in chosen:
        if path is not None and path not in seen:
            parent = path
            while parent not in seen:
                parent = parent.rpartition(".")[0]
            known = [other for other in seen if other and other.rpartition(".")[0] == parent]
            raise ArgumentError(f"{what}: the state has no entry {path!r}. It has {known}.")
    return switched
