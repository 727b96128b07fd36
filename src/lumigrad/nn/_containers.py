"""Layers that are made of other layers."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, SupportsIndex, TypeAlias, overload

import numpy as np

from .._core.errors import ArgumentError, ArgumentTypeError, BoundsError
from .._core.typing import Function, Operand, Params, State, Tree
from ..ops._padded import Padded
from ._fields import check_functions, check_sizes, set_field
from ._inputs import as_array, unpack_tuple
from ._layer import Layer, call_child

# A layer, or a plain function of the input. Once a container is built, it holds only layers.
LayerLike: TypeAlias = Layer | Callable[[Tree], Tree]
# Joins several values: a function of them all, a layer of their tuple, or None for that tuple.
Connection: TypeAlias = Layer | Function | None
_OPERATORS = (operator.add, operator.sub, operator.mul)


@dataclass(frozen=True)
class Lambda(Layer):
    """A plain function of the input, as a layer. Containers wrap functions in it themselves.

    Args:
        function: Maps the input to the output. It has no parameters or state.

    Example:
        >>> print(nn.Lambda(np.square)(np.array([2.0, 3.0]), {}, {})[0])
        [4. 9.]
    """

    function: Callable[[Tree], Tree]

    def __post_init__(self) -> None:
        check_functions(self, "function")

    def __call__(self, x: Tree, params: Params, state: State) -> tuple[Tree, State]:
        return self.function(x), state


def as_layer(item: object, owner: Layer, name: str) -> Layer:
    if isinstance(item, Layer):
        return item
    if callable(item) and not isinstance(item, type):
        return Lambda(item)
    fix = ""
    if isinstance(item, type):
        fix = f" Make an instance: {item.__name__}(...)."
    elif isinstance(item, list | tuple | Iterator):
        fix = " Unpack several with *."
    raise ArgumentTypeError(
        f"{type(owner).__name__}: {name} must be a layer or a function, got {item!r}.{fix}"
    )


@dataclass(frozen=True, init=False)
class _Group(Layer):
    """Children in order, named `layer_0`, `layer_1`, ... or by keyword."""

    layers: tuple[Layer, ...] = field(repr=False)
    names: tuple[str, ...] = field(repr=False)

    def __init__(self, /, *layers: LayerLike, **named: LayerLike) -> None:
        kind = type(self).__name__
        numbered = {f"layer_{position}": layer for position, layer in enumerate(layers)}
        for name in named:
            if name in numbered or "." in name or not name:
                raise ArgumentError(
                    f"{kind}: a child's name must be unique, not empty and without a dot, "
                    f"got {name!r}."
                )
        items = numbered | named
        if not items and not isinstance(self, Chain):
            raise ArgumentError(f"{kind}: expected at least one layer, got none.")
        set_field(self, "layers", tuple(as_layer(items[name], self, name) for name in items))
        set_field(self, "names", tuple(items))

    def _members(self) -> dict[str, Tree]:
        others = {k: v for k, v in super()._members().items() if k not in ("layers", "names")}
        return others | dict(self._named_layers())

    def _with_members(self, members: Mapping[str, Tree]) -> Layer:
        others = {name: value for name, value in members.items() if name not in self.names}
        layers = tuple(members.get(name, layer) for name, layer in self._named_layers())
        return super()._with_members(others | {"layers": layers})

    def _named_layers(self) -> Iterator[tuple[str, Layer]]:
        return zip(self.names, self.layers, strict=True)

    def _call_each(
        self, inputs: Sequence[Tree], params: Params, state: State
    ) -> tuple[Tree, State]:
        outputs = []
        for (name, layer), x in zip(self._named_layers(), inputs, strict=True):
            y, state = call_child(name, layer, x, params, state)
            outputs.append(y)
        return tuple(outputs), state

    def _one_input_each(self, x: Tree) -> Sequence[Tree]:
        count = len(self.layers)
        if isinstance(x, tuple):
            return unpack_tuple(x, (count,), f"of {count} items, one for each layer")
        return [x] * count

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self.layers)

    def __getitem__(self, index: SupportsIndex | str) -> Layer:
        """A child by position or name."""
        try:
            position = self.names.index(index) if isinstance(index, str) else operator.index(index)
            return self.layers[position]
        except (IndexError, ValueError):
            raise BoundsError(
                f"{type(self).__name__}: there is no child {index!r}. It has {list(self.names)}."
            ) from None

    def __getattr__(self, name: str) -> Any:
        """A child by name. Its class is known only at run time."""
        if name in vars(self).get("names", ()):
            return self[name]
        raise AttributeError(f"{type(self).__name__} has no attribute or child {name!r}")

    def __repr__(self) -> str:
        members = ", ".join(f"{name}={value!r}" for name, value in self._members().items())
        return f"{type(self).__name__}({members})"


@dataclass(frozen=True, init=False, repr=False)
class Chain(_Group):
    """Applies layers and plain functions in turn.

    A child is reached by position or name, as `model[0]` or `model.head`. A slice keeps its
    children's names, so it runs on the whole chain's parameters and state.

    Args:
        *layers: Layers or plain functions, which are named `layer_0`, `layer_1` and so on.
        **named: Further ones, named by their keywords. They come after `layers`.

    Example:
        >>> model = nn.Chain(nn.Dense(3, 8), np.tanh, head=nn.Dense(8, 1))
        >>> params, state = lg.setup(model)
        >>> model(np.ones((5, 3)), params, state)[0].shape, params.head.weight.shape
        ((5, 1), (1, 8))
        >>> model[:2](np.ones((5, 3)), params, state)[0].shape
        (5, 8)
    """

    @overload
    def __getitem__(self, index: SupportsIndex | str) -> Layer: ...
    @overload
    def __getitem__(self, index: slice) -> Chain: ...
    def __getitem__(self, index: SupportsIndex | str | slice) -> Layer:
        """A child by position or name, or a shorter chain for a slice."""
        if isinstance(index, slice):
            return Chain(**dict(list(self._named_layers())[index]))
        return super().__getitem__(index)

    def __call__(self, x: Tree, params: Params, state: State) -> tuple[Tree, State]:
        for name, layer in self._named_layers():
            x, state = call_child(name, layer, x, params, state)
        return x, state


@dataclass(frozen=True, init=False, repr=False)
class Branch(_Group):
    """Gives the same input to every layer, and returns the tuple of their outputs.

    Args:
        *layers: Layers or plain functions, which are named `layer_0`, `layer_1` and so on.
        **named: Further ones, named by their keywords. They come after `layers`.

    Example:
        >>> model = nn.Branch(nn.Dense(3, 2), nn.Dense(3, 4))
        >>> [y.shape for y in model(np.ones((5, 3)), *lg.setup(model))[0]]
        [(5, 2), (5, 4)]
    """

    def __call__(self, x: Tree, params: Params, state: State) -> tuple[Tree, State]:
        return self._call_each([x] * len(self), params, state)


@dataclass(frozen=True, init=False, repr=False)
class Maxout(_Group):
    """The elementwise maximum of the layers' outputs on the same input.

    Args:
        *layers: Layers or plain functions, which are named `layer_0`, `layer_1` and so on.
        **named: Further ones, named by their keywords. They come after `layers`.

    Example:
        >>> model = nn.Maxout(np.negative, np.square)
        >>> print(model(np.array([-0.5, 3.0]), *lg.setup(model))[0])
        [0.5 9. ]
    """

    def __call__(self, x: Tree, params: Params, state: State) -> tuple[Tree, State]:
        outputs, state = self._call_each([x] * len(self), params, state)
        return functools.reduce(np.maximum, outputs), state


def _connect(
    connection: Connection, values: Sequence[Tree], params: Params, state: State
) -> tuple[Tree, State]:
    """Join values by a function of them all, or by a layer whose input is their tuple."""
    if isinstance(connection, Layer):
        return call_child("connection", connection, tuple(values), params, state)
    if connection is None:
        return tuple(values), state
    # A third argument would be a ufunc's `out`, and be overwritten.
    if (isinstance(connection, np.ufunc) and connection.nin == 2) or connection in _OPERATORS:
        return functools.reduce(connection, values), state
    return connection(*values), state


def _check_connection(layer: _ConnectedGroup | SkipConnection) -> None:
    if not isinstance(layer.connection, Layer):
        check_functions(layer, "connection")
    if layer.connection in (np.concatenate, np.stack, np.hstack, sum):
        raise ArgumentTypeError(
            f"{type(layer).__name__}: connection gets the values as separate arguments, and "
            f"{layer.connection.__name__} takes one sequence. Use np.add, or "
            "lambda *ys: np.concatenate(ys, axis=-1)."
        )


@dataclass(frozen=True, init=False, repr=False)
class _ConnectedGroup(_Group):
    connection: Connection

    def __init__(self, /, connection: Connection, *layers: LayerLike, **named: LayerLike) -> None:
        super().__init__(*layers, **named)
        set_field(self, "connection", connection)
        _check_connection(self)


@dataclass(frozen=True, init=False, repr=False)
class Parallel(_ConnectedGroup):
    """Runs layers side by side, and joins them: `connection(layer_0(x), layer_1(x), ...)`.

    A tuple input gives each layer its own item.

    Args:
        connection: A function with an argument for each output, a layer that takes the tuple of
            outputs, or None for that tuple. A binary ufunc such as `np.add` joins any number.
        *layers: Layers or plain functions, which are named `layer_0`, `layer_1` and so on.
        **named: Further ones, named by their keywords. They come after `layers`.

    Example:
        >>> model = nn.Parallel(np.add, nn.Dense(3, 2), nn.Dense(4, 2))
        >>> model((np.ones((5, 3)), np.ones((5, 4))), *lg.setup(model))[0].shape
        (5, 2)
    """

    def __call__(self, x: Tree, params: Params, state: State) -> tuple[Tree, State]:
        outputs, state = self._call_each(self._one_input_each(x), params, state)
        return _connect(self.connection, outputs, params, state)


@dataclass(frozen=True, init=False, repr=False)
class PairwiseFusion(_ConnectedGroup):
    """From `y = x[0]`, does `y = connection(layer_i(y), x[i + 1])` for each layer in turn.

    The input is a tuple with one item more than there are layers, or one array for them all.

    Args:
        connection: Joins a layer's output with the next input. It is as for `Parallel`.
        *layers: Layers or plain functions, which are named `layer_0`, `layer_1` and so on.
        **named: Further ones, named by their keywords. They come after `layers`.

    Example:
        >>> model = nn.PairwiseFusion(np.add, np.square, np.negative)
        >>> print(model((3.0, 1.0, 100.0), *lg.setup(model))[0])  # -(3**2 + 1) + 100
        90.0
    """

    def __call__(self, x: Tree, params: Params, state: State) -> tuple[Tree, State]:
        count = len(self) + 1
        inputs = x if isinstance(x, tuple) else (x,) * count
        y, *others = unpack_tuple(inputs, (count,), f"of {count} items, one more than the layers")
        for (name, layer), other in zip(self._named_layers(), others, strict=True):
            y, state = call_child(name, layer, y, params, state)
            y, state = _connect(self.connection, (y, other), params, state)
        return y, state


def _cast(x: Operand, dtype: np.dtype) -> Operand:
    if isinstance(x, Padded):
        return x if x.dtype == dtype else Padded(x.values.astype(dtype), x.lengths)
    return as_array(x, dtype)


@dataclass(frozen=True)
class SkipConnection(Layer):
    """A residual block: `connection(layer(x), x)`, by default their sum.

    Args:
        layer: A layer or a plain function.
        connection: Joins the layer's output with its input. It is as for `Parallel`.

    Example:
        >>> model = nn.SkipConnection(nn.Dense(3, 3, np.tanh))
        >>> model(np.ones((5, 3)), *lg.setup(model))[0].shape
        (5, 3)
    """

    layer: LayerLike
    connection: Connection = np.add

    def __post_init__(self) -> None:
        set_field(self, "layer", as_layer(self.layer, self, "layer"))
        _check_connection(self)

    def __call__(self, x: Tree, params: Params, state: State) -> tuple[Tree, State]:
        y, state = call_child("layer", self.layer, x, params, state)
        # The layer may have cast a float64 input to float32, and adding `x` must not widen it back.
        if all(getattr(item, "dtype", None) in (np.float32, np.float64) for item in (x, y)):
            x = _cast(x, y.dtype)
        return _connect(self.connection, (y, x), params, state)


@dataclass(frozen=True)
class Repeated(Layer):
    """Applies one layer `repeats` times, with the same parameters each time.

    Args:
        layer: A layer or a plain function.
        repeats: How many times to apply it, 0 or more.
        input_injection: Make the layer's input the pair of its last output and the first input. The
            first time, it gets the input twice.

    Example:
        >>> model = nn.Repeated(np.square, 3)
        >>> print(model(2.0, *lg.setup(model))[0])
        256.0
    """

    layer: LayerLike
    repeats: int
    _: KW_ONLY
    input_injection: bool = False

    def __post_init__(self) -> None:
        set_field(self, "layer", as_layer(self.layer, self, "layer"))
        check_sizes(self, "repeats", least=0)

    def __call__(self, x: Tree, params: Params, state: State) -> tuple[Tree, State]:
        y = x
        for _ in range(self.repeats):
            given = (y, x) if self.input_injection else y
            y, state = call_child("layer", self.layer, given, params, state)
        return y, state
