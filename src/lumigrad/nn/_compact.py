"""Layers written as one function, whose parameters and state are threaded for it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import FunctionType
from typing import NoReturn

import numpy as np

from .._components import ComponentArray
from .._components.axes import checked_name
from .._core import active, trees
from .._core.errors import ArgumentTypeError, TraceError
from .._core.origins import importable_name
from .._core.typing import Function, Params, State, Tree
from .._numpy_api import is_numeric
from ._entries import child_entry, is_same_state, own_entry
from ._inputs import unpack_tuple
from ._layer import Layer, call_child, holds_layers, initial_entries


def compact(**members: object) -> Callable[[Function], Layer]:
    """A decorator that makes a layer of a function `f(m, x)`, in which `m` holds the `members`.

    `f(m, a, b)` takes the input `(a, b)`, and `m.name(a, b)` passes one.

    Args:
        **members: A layer among them is called as `m.name(x)`, and its parameters and state are
            threaded for you. An array is a parameter's first value. Lists, tuples and dicts may
            hold either, and anything else is a constant.

    Returns:
        The decorator. Its layer's parameters have the members' names, in their order.

    Example:
        >>> @nn.compact(first=nn.Dense(4, 8), blocks=[nn.Dense(8, 8)] * 2, gain=np.ones(8))
        ... def net(m, x):
        ...     x = m.first(x)
        ...     for block in m.blocks:
        ...         x = x + block(x)
        ...     return x * m.gain
        >>> params, state = lg.setup(net, rng=0)
        >>> params.keys(), net(np.ones((3, 4)), params, state)[0].shape
        (['first', 'blocks', 'gain'], (3, 8))
    """
    wrapped = {checked_name(name): _with_parameters(item, name) for name, item in members.items()}

    def decorate(function: Function) -> Layer:
        layer = Compact(function, wrapped, _count_inputs(function))
        is_global = isinstance(function, FunctionType) and "<" not in function.__qualname__
        if is_global and importable_name(function) is None:
            # Pickle finds a function by its qualified name, but the decorator is about to bind that
            # name to the layer. So point it at `layer.function`.
            function.__qualname__ = f"{function.__qualname__.removesuffix('.function')}.function"
        return layer

    return decorate


def _count_inputs(function: Function) -> int:
    wanted = f"compact: expected a function f(m, x) of the members and the input, got {function!r}"
    if not callable(function) or isinstance(function, Layer | type):
        raise ArgumentTypeError(f"{wanted}.")
    signature = inspect.signature(function)
    required = sum(
        p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        for p in signature.parameters.values()
    )
    count = max(required - 1, 1)
    try:
        signature.bind(*[None] * (1 + count))
    except TypeError:
        raise ArgumentTypeError(f"{wanted}, whose parameters are {signature}.") from None
    return count


class _Parameter:
    """A copy of a parameter's first value."""

    # Only `setup` reads the value, so a compiled call need not watch it.
    __lumigrad_watch__ = ()

    def __init__(self, value: np.ndarray | ComponentArray) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Parameter) and np.array_equal(self.value, other.value)

    def __repr__(self) -> str:
        return f"parameter of shape {self.value.shape}"


def _items(member: object) -> dict[object, object]:
    """A collection's items by key or position. Anything else has none."""
    if isinstance(member, list | tuple):
        return dict(enumerate(member))
    return member if isinstance(member, dict) else {}


def _with_items(member: Tree, items: Mapping[object, object]) -> Tree:
    if isinstance(member, dict):
        return dict(items)
    return trees.same_sequence(member, items.values())


def _has_parameters(member: object) -> bool:
    """Whether a member is or holds a layer or an array, and so has an entry in the parameters."""
    items = _items(member).values()
    return isinstance(member, Layer | _Parameter) or any(map(_has_parameters, items))


def _with_parameters(member: object, path: str) -> object:
    """`member`, with a `_Parameter` for each array."""
    if isinstance(member, type) and issubclass(member, Layer):
        raise ArgumentTypeError(
            f"compact: {path} is a class. Make an instance: {member.__name__}(...)."
        )
    if inspect.isgenerator(member) or isinstance(member, map | zip):
        raise ArgumentTypeError(f"compact: {path} can be read only once. Make a list of it.")
    if isinstance(member, ComponentArray):
        return _Parameter(member.copy())
    if hasattr(type(member), "__array__") and not isinstance(member, np.generic):
        if not is_numeric(value := np.asarray(member).copy()):
            raise ArgumentTypeError(f"compact: {path} is an array of {value.dtype}, not numbers.")
        return _Parameter(value)
    items = {key: _with_parameters(item, f"{path}.{key}") for key, item in _items(member).items()}
    if not any(map(_has_parameters, items.values())):
        return member
    for key in items:
        checked_name(str(key))
    return _with_items(member, items)


def _is_parameter_list(member: object) -> bool:
    """Whether it is a list that holds arrays and nothing else. Its entry in the parameters is then
    a list too, while that of any other collection is keyed by name."""
    return isinstance(member, list | tuple) and all(
        _has_parameters(item) and not holds_layers(item) for item in member
    )


def _initial_params(member: object, rng: np.random.Generator) -> Tree:
    if isinstance(member, Layer):
        return initial_entries(member, "init_params", rng)
    if isinstance(member, _Parameter):
        return member.value.copy()
    found = {
        str(key): _initial_params(item, rng)
        for key, item in _items(member).items()
        if _has_parameters(item)
    }
    return list(found.values()) if _is_parameter_list(member) else found


@dataclass(frozen=True, repr=False)
class Compact(Layer):
    """What `compact` makes."""

    function: Function
    members: Mapping[str, object] = field(repr=False, hash=False)
    input_count: int = field(repr=False)

    def _members(self) -> dict[str, object]:
        return dict(self.members)

    def _with_members(self, members: Mapping[str, object]) -> Layer:
        return super()._with_members({"members": {**self.members, **members}})

    def init_params(self, rng: np.random.Generator) -> dict[str, Tree]:
        return _initial_params(self._members(), rng)

    def __call__(self, x: Tree, params: Params, state: State) -> tuple[Tree, State]:
        count = self.input_count
        inputs = (x,) if count == 1 else unpack_tuple(x, (count,), f"of {count} items")
        call = _Call(params, state)
        members = {name: call.bind(item, name, params, name) for name, item in self.members.items()}
        try:
            y = self.function(_Members(members), *inputs)
        finally:
            call.depth = -1
        if any(isinstance(leaf, _BoundLayer) for leaf in trees.leaves(y)):
            raise ArgumentTypeError("the function returned a layer. Call it, as in m.name(x).")
        return y, call.state

    def __getattr__(self, name: str) -> Tree:
        members = vars(self).get("members", {})
        if name not in members:
            raise AttributeError(f"{type(self).__name__} has no attribute or member {name!r}")
        return members[name]

    def __repr__(self) -> str:
        name = getattr(self.function, "__name__", self.function)
        return f"Compact({name}{''.join(f', {k}={v!r}' for k, v in self.members.items())})"


class _Call:
    """One call of a compact layer: its parameters, and its state so far."""

    def __init__(self, params: Params, state: State) -> None:
        self.params, self.state = params, state
        # How many transformations were running when the call began, or -1 once it has ended. A
        # state made at a greater depth holds their tracers, so it cannot be kept.
        self.depth = len(active.levels)

    def bind(self, member: object, path: str, group: Tree, key: Tree) -> object:
        """What the function sees of `member`, whose parameters are `group[key]`."""
        if isinstance(member, Layer):
            return _BoundLayer(self, path, member)
        if isinstance(member, _Parameter):
            return own_entry(group, key)
        if not _has_parameters(member):
            return member
        by_position = _is_parameter_list(member)
        own = child_entry(group, key) if holds_layers(member) else own_entry(group, key)
        items = {
            name: self.bind(item, f"{path}.{name}", own, name if by_position else str(name))
            for name, item in _items(member).items()
        }
        return _with_items(member, items)

    def run(self, path: str, layer: Layer, x: Tree) -> Tree:
        y, state = call_child(path, layer, x, self.params, self.state)
        if len(active.levels) <= self.depth:
            self.state = state
        elif not is_same_state(state, self.state):
            raise TraceError(
                f"{path} changed its state inside a loop, branch or transformation, or after the "
                "compact function returned, and the change would be lost. Call it outside or from "
                f"a Python loop, or hold it still with lg.testmode(state, only=...)."
            )
        return y


class _BoundLayer:
    """A layer with its parameters and state, as a function of its input."""

    def __init__(self, call: _Call, path: str, layer: Layer) -> None:
        self._call, self._path, self.layer = call, path, layer

    @property
    def params(self) -> Tree:
        return child_entry(self._call.params, self._path)

    def __call__(self, x: Tree, *others: Tree) -> Tree:
        return self._call.run(self._path, self.layer, (x, *others) if others else x)

    def __repr__(self) -> str:
        return f"m.{self._path}"


class _Members:
    """The `m` of a compact function."""

    def __init__(self, members: Mapping[str, object]) -> None:
        vars(self).update(members)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"there is no member {name!r}: nn.compact was given {', '.join(vars(self)) or 'none'}."
        )

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(
            f"cannot set m.{name}: nothing that is stored there would outlast the call. Return "
            "the value, or subclass nn.Layer to keep it in the state."
        )
