"""Functions of a whole model: replacing its layers, and finding its output's shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from .._core import FLOAT32, INT64, ArrayType, Value, trace, trees
from .._core.errors import ArgumentTypeError, TraceError
from .._core.options import checked_count
from .._core.typing import Tree
from .._numpy_api import wrap_array
from ._containers import LayerLike, as_layer
from ._embedding import Embedding
from ._layer import Layer, map_children
from ._setup import setup, testmode


def _require_layer(what: str, model: object) -> None:
    if not isinstance(model, Layer):
        raise ArgumentTypeError(
            f"{what}: expected an instance of nn.Layer for model, got {model!r}."
        )


def map_layers(f: Callable[[Layer], LayerLike], model: Layer) -> Layer:
    """Replace the layers of a model, at any depth.

    Args:
        f: Maps a layer to its replacement, or to itself to keep it. Children come before their
            container, and `model` itself is last.
        model: A layer.

    Returns:
        A copy of `model` with `f(layer)` in the place of each layer. Names stay as they are.

    Example:
        >>> model = nn.Chain(nn.Dense(2, 2), nn.Dropout(0.5))
        >>> nn.map_layers(lambda x: nn.Identity() if isinstance(x, nn.Dropout) else x, model)[1]
        Identity()
    """
    _require_layer("map_layers(f, model)", model)
    result = f(map_children(model, lambda child: map_layers(f, child)))
    return as_layer(result, model, "what the f of map_layers returns for it")


def output_shape(model: Layer, input_shape: Sequence[int] | Sequence[Sequence[int]]) -> Tree:
    """Find the shape of a model's output.

    The model is traced in test mode, so a large input costs nothing.

    Args:
        model: A layer.
        input_shape: The input's shape, batch axis included. A tuple of shapes stands for a tuple of
            inputs.

    Returns:
        The output's shape, or several shapes for several outputs.

    Example:
        >>> nn.output_shape(nn.Chain(nn.Conv(3, 8, (5, 5)), nn.MaxPool(2)), (1, 3, 32, 32))
        (1, 8, 14, 14)
    """
    _require_layer("output_shape(model, input_shape)", model)
    if not isinstance(input_shape, tuple | list):
        raise ArgumentTypeError(f"output_shape: expected a tuple of sizes, got {input_shape!r}.")
    # Layers with parameters cast their input, so integers serve a model's other inputs as well.
    dtype = INT64 if _has_embedding(model) else FLOAT32
    shapes, structure = trees.flatten(input_shape, _is_shape)
    types = [
        ArrayType(tuple(checked_count("output_shape: each size", n, 0) for n in shape), dtype)
        for shape in shapes
    ]
    params, state = setup(model)
    found = []

    def run(*values: Value) -> list[Value]:
        y, _ = model(structure.unflatten(map(wrap_array, values)), params, testmode(state))
        found.append(trees.map_leaves(np.shape, y))
        return []

    try:
        trace(run, types)
    except TraceError:  # The model needs real values, to branch on or for code that is not traced.
        with np.errstate(all="ignore"):
            run(*[np.zeros(*like) for like in types])
    return found[0]


def _is_shape(node: object) -> bool:
    return not isinstance(node, tuple | list) or not all(isinstance(x, tuple | list) for x in node)


def _has_embedding(layer: Layer) -> bool:
    return isinstance(layer, Embedding) or any(
        _has_embedding(c) for _, c in layer._named_children()
    )
