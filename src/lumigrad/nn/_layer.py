"""The layer contract, and how a model's parameters and state follow from its fields."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType
from typing import Literal, Protocol, TypeAlias

import numpy as np

from .._components import ComponentArray
from .._core import trees
from .._core.errors import ArgumentTypeError
from .._core.options import attributes
from .._core.tracebacks import shorten_traceback
from .._core.typing import Function, Params, State, Tree
from ._entries import child_entry, with_child_entry
from ._paths import add_layer_path, running, this_thread
from ._state_changes import active_state_changes
from ._summary import summary

# The layers among a layer's fields, nested as their entries in the parameters and the state are.
_ChildTree: TypeAlias = "dict[str, Layer | _ChildTree]"
_InitMethod: TypeAlias = Literal["init_params", "init_state"]


class _Printer(Protocol):
    """The printer that IPython gives to `_repr_pretty_`."""

    def text(self, text: str, /) -> None: ...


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

    def __init_subclass__(cls, **options: object) -> None:
        """Wrap the subclass's own methods, so that errors name the layer, in users' layers too."""
        super().__init_subclass__(**options)
        for name in ("__call__", "init_params", "init_state"):
            if isinstance(method := vars(cls).get(name), FunctionType):
                setattr(cls, name, _tracked(method))

    def init_params(self, rng: np.random.Generator) -> dict[str, Tree]:
        """The initial parameters by name. Children that it leaves out are added by `setup`."""
        with running(self):
            return _with_children({}, _child_tree(self), "init_params", rng)

    def init_state(self, rng: np.random.Generator) -> State:
        """The initial state by name. Children that it leaves out are added by `setup`."""
        with running(self):
            return _with_children({}, _child_tree(self), "init_state", rng)

    def __call__(self, x: Tree, params: Params, state: State) -> tuple[Tree, State]:
        """The output for the input `x`, and the new state."""
        raise ArgumentTypeError(
            f"{type(self).__name__} cannot be called. Give it a method "
            "__call__(self, x, params, state) that returns (y, state)."
        )

    def _named_children(self) -> Iterator[tuple[str, Layer]]:
        """Each direct child, with the dotted path of its entry."""
        return _flattened(_child_tree(self))

    def _members(self) -> dict[str, Tree]:
        """The values to search for children, by the names of their entries: by default, all
        attributes. Containers that name their children otherwise override this.
        """
        return attributes(self)

    def _with_members(self, members: Mapping[str, Tree]) -> Layer:
        """A copy in which some of `_members` are replaced."""
        return layer_with_attributes(type(self), attributes(self) | dict(members))

    def __str__(self) -> str:
        return summary(self, initial_entries(self, "init_params", np.random.default_rng(0)))

    def _repr_pretty_(self, printer: _Printer, cycle: bool) -> None:
        printer.text(str(self))


trees.register(Layer, None)


def _tracked(method: Function) -> Function:
    """Wrap a layer's method: its errors get the layer's path, and a new state is reported."""

    @functools.wraps(method)
    def wrapper(self: Layer, /, *args: object, **options: object) -> object:
        state = args[2] if len(args) > 2 else options.get("state")
        # This is `with running(self)` written out, since a context manager would slow eager calls.
        calls = this_thread.calls
        calls.append((self, state, None))
        try:
            result = method(self, *args, **options)
        except Exception as error:
            add_layer_path(error)
            shorten_traceback(error)
            raise
        finally:
            calls.pop()
        has_new_state = type(result) is tuple and len(result) == 2 and result[1] is not state
        if has_new_state and (changes := active_state_changes()) is not None:
            changes.note(state, result[1], has_children=bool(_child_tree(self)))
        return result

    return wrapper


def call_child(
    name: str, layer: Function, x: Tree, params: Params, state: State
) -> tuple[Tree, State]:
    """Call a child on its part of the parent's `params` and `state`. Returns its output and the
    parent's new state."""
    before, own_params = child_entry(state, name), child_entry(params, name)
    calls = this_thread.calls
    calls.append((layer, before, name))  # type: ignore[arg-type]  # containers hold only layers
    try:
        result = layer(x, own_params, before)
    finally:
        calls.pop()
    if not isinstance(result, tuple) or len(result) != 2:
        raise ArgumentTypeError(
            f"the child {name} ({type(layer).__name__}) must return a pair (y, state), "
            f"got {type(result).__name__}."
        )
    y, after = result
    return y, state if after is before else with_child_entry(state, name, after)


def layer_with_attributes(kind: type[Layer], values: Mapping[str, Tree]) -> Layer:
    """A layer with these attributes, made without running its constructor."""
    layer = object.__new__(kind)
    for name, value in values.items():
        object.__setattr__(layer, name, value)
    return layer


def _layers_in(member: object) -> _ChildTree:
    """The layers in a collection, as nested dicts. It is empty if there are none."""
    if isinstance(member, tuple | list):
        member = dict(enumerate(member))
    if not isinstance(member, dict):
        return {}
    found = {
        str(name): item if isinstance(item, Layer) else _layers_in(item)
        for name, item in member.items()
    }
    return {name: item for name, item in found.items() if isinstance(item, Layer) or item}


def _child_tree(layer: Layer) -> _ChildTree:
    return _layers_in(layer._members())


def holds_layers(member: object) -> bool:
    return isinstance(member, Layer) or bool(_layers_in(member))


def _flattened(tree: _ChildTree, prefix: str = "") -> Iterator[tuple[str, Layer]]:
    for name, item in tree.items():
        if isinstance(item, Layer):
            yield prefix + name, item
        else:
            yield from _flattened(item, f"{prefix}{name}.")


def map_children(layer: Layer, function: Callable[[Layer], Layer]) -> Layer:
    """A copy of `layer` with `function(child)` in the place of each direct child."""

    def replace(member: Tree) -> Tree:
        if isinstance(member, Layer):
            return function(member)
        if not holds_layers(member):
            return member
        if isinstance(member, dict):
            return {name: replace(item) for name, item in member.items()}
        return trees.same_sequence(member, map(replace, member))

    return layer._with_members({name: replace(item) for name, item in layer._members().items()})


def initial_entries(layer: Layer, method: _InitMethod, rng: np.random.Generator) -> dict[str, Tree]:
    """What `layer`'s init_params or init_state gives, and an entry for each child left out."""
    own = getattr(layer, method)(rng)
    if isinstance(own, ComponentArray):
        own = own.to_dict()
    if not isinstance(own, Mapping | None):
        raise ArgumentTypeError(
            f"{type(layer).__name__}.{method} must return a dict of entries by name, "
            f"got {type(own).__name__}."
        )
    with running(layer):
        return _with_children(dict(own or {}), _child_tree(layer), method, rng)


def _with_children(
    own: dict[str, Tree], tree: _ChildTree, method: _InitMethod, rng: np.random.Generator
) -> dict[str, Tree]:
    """`own`, and the initial entries of each child in `tree` that it lacks."""

    def entry_for(item: Layer | _ChildTree) -> dict[str, Tree]:
        if isinstance(item, Layer):
            return initial_entries(item, method, rng)
        return _with_children({}, item, method, rng)

    return own | {name: entry_for(item) for name, item in tree.items() if name not in own}
