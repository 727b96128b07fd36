"""The layer contract, and how a model's parameters and state follow from its fields."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from types import FunctionType
from typing import Any

import numpy as np

from .._components import ComponentArray
from .._core import trees
from .._core.errors import ArgumentTypeError
from .._core.options import attributes
from ._state_changes import reports_state


class Layer:
    """A frozen description of a function `(x, params, state) -> (y, state)`. It holds no arrays.

    Subclass it as a frozen dataclass. Fields that hold layers, or tuples, lists or dicts of
    them, are children, and have an entry under their name in the parameters and in the state.

    Example:
        >>> from dataclasses import dataclass
        >>> @dataclass(frozen=True)
        ... class Shift(nn.Layer):
        ...     size: int
        ...
        ...     def init_params(self, rng):
        ...         return {"offset": np.ones(self.size)}
        ...
        ...     def __call__(self, x, params, state):
        ...         return x + params.offset, state
        >>> layer = Shift(2)
        >>> print(layer(np.zeros(2), *lg.setup(layer))[0])
        [1. 1.]
    """

    def __init_subclass__(cls, **options: Any) -> None:
        from ._paths import names_errors  # It is written in terms of this class.

        super().__init_subclass__(**options)
        call = vars(cls).get("__call__")
        if isinstance(call, FunctionType):
            cls.__call__ = names_errors(reports_state(call, _child_tree))  # type: ignore[method-assign]

    def init_params(self, rng: np.random.Generator) -> dict[str, Any]:
        """The initial parameters by name. Children that it leaves out are added by `setup`."""
        return _with_children({}, _child_tree(self), "init_params", rng)

    def init_state(self, rng: np.random.Generator) -> dict[str, Any]:
        """The initial state by name. Children that it leaves out are added by `setup`."""
        return _with_children({}, _child_tree(self), "init_state", rng)

    def __call__(self, x: Any, params: Any, state: Any) -> tuple[Any, Any]:
        raise ArgumentTypeError(
            f"{type(self).__name__} cannot be called. Give it a method "
            "__call__(self, x, params, state) that returns (y, state)."
        )

    def _members(self) -> dict[str, Any]:
        """The values among which the children are, by the names of their entries."""
        return attributes(self)

    def _with_members(self, members: Mapping[str, Any]) -> Layer:
        """A copy in which some of `_members` are replaced."""
        return rebuilt(type(self), attributes(self) | dict(members))

    def __str__(self) -> str:
        from ._summary import summary  # It is written in terms of this class.

        return summary(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


trees.register(Layer, None)


def rebuilt(kind: type[Layer], values: Mapping[str, Any]) -> Layer:
    """A layer with these attributes, made without running its constructor."""
    layer = object.__new__(kind)
    for name, value in values.items():
        object.__setattr__(layer, name, value)
    return layer


def _layers_in(member: Any) -> Layer | dict[str, Any]:
    """A layer, or the layers in a collection as nested dicts; empty if there are none."""
    if isinstance(member, Layer):
        return member
    if isinstance(member, tuple | list):
        member = dict(enumerate(member))
    if not isinstance(member, dict):
        return {}
    found = {str(name): _layers_in(item) for name, item in member.items()}
    return {name: item for name, item in found.items() if isinstance(item, Layer) or item}


def _child_tree(layer: Layer) -> Any:
    return _layers_in(layer._members())


def holds_layers(member: Any) -> bool:
    return isinstance(member, Layer) or bool(_layers_in(member))


def children(layer: Layer) -> Iterator[tuple[str, Layer]]:
    """Each direct child with the dotted path of its entry."""

    def walk(tree: dict[str, Any], prefix: str) -> Iterator[tuple[str, Layer]]:
        for name, item in tree.items():
            if isinstance(item, Layer):
                yield prefix + name, item
            else:
                yield from walk(item, f"{prefix}{name}.")

    return walk(_child_tree(layer), "")


def map_children(layer: Layer, function: Callable[[Layer], Layer]) -> Layer:
    """A copy of `layer` with `function(child)` in the place of each direct child."""

    def replace(member: Any) -> Any:
        if isinstance(member, Layer):
            return function(member)
        if not holds_layers(member):
            return member
        if isinstance(member, dict):
            return {name: replace(item) for name, item in member.items()}
        return getattr(member, "_make", type(member))(map(replace, member))

    return layer._with_members({name: replace(item) for name, item in layer._members().items()})


def initial(layer: Layer, method: str, rng: np.random.Generator) -> dict[str, Any]:
    """What `layer`'s init_params or init_state gives, and an entry for each child left out."""
    own = getattr(layer, method)(rng)
    if isinstance(own, ComponentArray):
        own = own.to_dict()
    if not isinstance(own, Mapping | None):
        raise ArgumentTypeError(
            f"{type(layer).__name__}.{method} must return a dict of entries by name, "
            f"got {type(own).__name__}."
        )
    return _with_children(dict(own or {}), _child_tree(layer), method, rng)


def _with_children(
    own: dict[str, Any], tree: dict[str, Any], method: str, rng: np.random.Generator
) -> dict[str, Any]:
    def entry_for(item: Layer | dict[str, Any]) -> dict[str, Any]:
        if isinstance(item, Layer):
            return initial(item, method, rng)
        return _with_children({}, item, method, rng)

    return own | {name: entry_for(item) for name, item in tree.items() if name not in own}
