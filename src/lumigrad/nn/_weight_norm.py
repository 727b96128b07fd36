"""Weights that are learned as a length and a direction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from .._components import ComponentArray
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._core.typing import Array, Params, State, Tree
from ._entries import child_entry, own_entry
from ._fields import set_field
from ._layer import Layer, call_child, initial_entries


@dataclass(frozen=True)
class WeightNorm(Layer):
    """Runs `layer` with `weight = weight_g * weight_v / norm(weight_v)`.

    Args:
        layer: The layer, whose input and output stay as they are.
        names: The dotted paths of the parameters to treat so. Each is replaced by a length, with
            the suffix `_g`, and a direction, with the suffix `_v`.
        axis: There is a norm for each position along this axis, or with None, one for the whole
            weight.

    Example:
        >>> params, state = lg.setup(nn.WeightNorm(nn.Dense(3, 2)))
        >>> params.layer.weight_g.shape, params.layer.weight_v.shape
        ((2, 1), (2, 3))
    """

    layer: Layer
    names: str | Sequence[str] = ("weight",)
    _: KW_ONLY
    axis: int | None = 0

    def __post_init__(self) -> None:
        if not isinstance(self.layer, Layer):
            raise ArgumentTypeError(f"WeightNorm: expected a layer, got {self.layer!r}.")
        names = [self.names] if isinstance(self.names, str) else self.names
        set_field(self, "names", tuple(names))

    def _norm(self, weight: Array) -> Array:
        if self.axis is None:
            return np.sqrt(np.sum(weight * weight))
        if not -weight.ndim <= self.axis < weight.ndim:
            raise ShapeError(f"a weight of shape {weight.shape} has no axis {self.axis}.")
        others = tuple(axis for axis in range(weight.ndim) if axis != self.axis % weight.ndim)
        return np.sqrt(np.sum(weight * weight, axis=others, keepdims=True))

    def init_params(self, rng: np.random.Generator) -> dict[str, Tree]:
        params = initial_entries(self.layer, "init_params", rng)
        for path in self.names:
            group, name = _parent_and_name(params, path)
            if name not in group or isinstance(group[name], dict):
                raise ArgumentError(
                    f"the layer has no parameter {path!r}. Pass names= with some of "
                    f"{[path for path, _ in ComponentArray(params).axes.spans()]}."
                )
            weight = np.asarray(group.pop(name))
            length = self._norm(weight)
            if not np.all(length):
                raise ArgumentError(
                    f"{path!r} starts with a norm of 0, so it has no direction. "
                    "Give it another initialiser."
                )
            group |= {f"{name}_g": length, f"{name}_v": weight}
        return {"layer": params}

    def __call__(self, x: Tree, params: Params, state: State) -> tuple[Tree, State]:
        given = own_entry(params, "layer")
        plain = (given if isinstance(given, ComponentArray) else ComponentArray(given)).to_dict()
        for path in self.names:
            group, name = _parent_and_name(plain, path)
            length, direction = own_entry(group, f"{name}_g"), own_entry(group, f"{name}_v")
            del group[f"{name}_g"], group[f"{name}_v"]
            group[name] = direction * (length / self._norm(direction))
        return call_child("layer", self.layer, x, ComponentArray(layer=plain), state)


def _parent_and_name(params: dict[str, Tree], path: str) -> tuple[dict[str, Tree], str]:
    """The dict that holds the entry at `path`, and the entry's name there."""
    parent, _, name = path.rpartition(".")
    return child_entry(params, parent) if parent else params, name
