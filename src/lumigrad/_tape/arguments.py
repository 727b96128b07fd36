"""A call's arguments as a flat list of nodes, with the signature that keys their recordings."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from .._components import ComponentArray
from .._core import Value, trees
from .._core.levels import escaped_error
from .._numpy_api import Traced, TracedArray, is_resident
from .buffers import Buffers
from .contents import constant_token
from .equivalence import are_equivalent
from .source import Source
from .watch import Watch

_BUILT_IN = (tuple, list, dict, type(None), ComponentArray)
_INTEGERS = range(-(2**63), 2**63)


class Role(Enum):
    ARRAY = "array"
    SCALAR = "NumPy scalar"
    NUMBER = "Python number"
    CONSTANT = "constant"  # part of the signature
    OBJECT = "object"  # watched, like a captured value
    CONTAINER = "container"
    BUFFERS = "buffers"


class ArgumentNode(NamedTuple):
    role: Role
    kind: type
    detail: Hashable = None  # a constant's token, or what a container holds besides its children
    children: tuple[int, ...] = ()


class Arguments:
    """`values[i]` is the object that `nodes[i]` describes. The first is `args`, and each
    container comes before its children. The first `static` of `args` are taken as objects."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], static: int) -> None:
        self.values: list[Any] = [args, kwargs]
        self.inputs: list[Any] = []
        self.places: dict[int, int] = {}  # by node, that of its first input
        self.roots: list[Any] = []  # objects, and classes whose methods the function may call
        nodes: list[ArgumentNode] = []
        classes: dict[type, None] = {}
        depths = [0, 0]
        for position, value in enumerate(self.values):  # which grows on the way
            kind = type(value)
            is_static = 2 <= position < 2 + min(static, len(args))
            container = None if is_static else trees.container_of(kind)
            if container is None:
                nodes.append(self._object(value) if is_static else self._leaf(position, value))
                continue
            if depths[position] > trees.MAXIMUM_DEPTH:
                raise trees.too_deep_error("jit: an argument")
            children, extra = container.split(value)
            first = len(self.values)
            self.values += children
            depths += [depths[position] + 1] * (len(self.values) - first)
            nodes.append(
                ArgumentNode(Role.CONTAINER, kind, extra, tuple(range(first, len(self.values))))
            )
            if kind not in _BUILT_IN:
                classes[kind] = None
        self.nodes = tuple(nodes)
        self.roots += classes
        constants = [node.role is Role.CONSTANT for node in nodes]
        self.structure = tuple([n[:2] if c else n for n, c in zip(nodes, constants, strict=True)])
        self.constants = tuple([n.detail for n, c in zip(nodes, constants, strict=True) if c])

    @property
    def given_inputs(self) -> list[Value]:
        """The inputs that are not Buffers'."""
        places = self.places.items()
        return [self.inputs[n] for node, n in places if self.nodes[node].role is not Role.BUFFERS]

    def quick_types(self) -> Hashable:
        """The shapes and dtypes of the arrays, as `matcher` finds them."""
        arrays = [self.values[p] for p in self.places if self.nodes[p].role is Role.ARRAY]
        return tuple([part for array in arrays for part in (array.shape, array.dtype)])

    def _object(self, value: object) -> ArgumentNode:
        self.roots.append(value)
        return ArgumentNode(Role.OBJECT, object)

    def _leaf(self, position: int, value: Any) -> ArgumentNode:
        kind = type(value)
        if kind is Buffers:
            self.places[position] = len(self.inputs)
            self.inputs += value.values
            self.roots.append(value.layout)
            return ArgumentNode(Role.BUFFERS, kind)
        if kind in (np.ndarray, np.memmap) and value.dtype.kind in "biufc" and value.dtype.isnative:
            role, array = Role.ARRAY, value
        elif isinstance(value, np.generic) and value.dtype.kind in "biufc":
            role, array = Role.SCALAR, np.asarray(value)
        elif kind is float or (kind is int and value in _INTEGERS):
            role, array = Role.NUMBER, np.array(value, np.float64 if kind is float else np.int64)
        elif is_resident(value):
            role, array = Role.ARRAY if isinstance(value, TracedArray) else Role.SCALAR, value
        elif isinstance(value, Traced):
            raise escaped_error("jit")
        elif (token := constant_token(value)) is not None:
            return ArgumentNode(Role.CONSTANT, kind, token)
        else:
            return self._object(value)
        self.places[position] = len(self.inputs)
        self.inputs.append(array if isinstance(array, Traced) else np.asarray(array))
        return ArgumentNode(role, kind)

    def matcher(
        self, watch: Watch, only: Sequence[object], by_types: Mapping[Any, object]
    ) -> Callable[[tuple[Any, ...], dict[str, Any]], Any]:
        """A function of `args` and `kwargs`. If they are like these and `watch` sees no change, it
        gives their nodes, their inputs, and `only[0]` or else the item for their `quick_types`."""
        source, miss = Source("n0, n1"), "return None"
        inputs, types, watched = [], [], iter(watch.roots[1:])
        for position, (node, value) in enumerate(zip(self.nodes, self.values, strict=True)):
            name = f"n{position}"
            if node.role is Role.OBJECT:
                test = f"if {name} is not {{0}} and not {{1}}({{0}}, {name}): {miss}"
                source.add(test, next(watched), are_equivalent)
                continue
            if value is None or node.kind is bool:
                source.add(f"if {name} is not {{}}: {miss}", value)
                continue
            if position > 1:
                source.add(f"if type({name}) is not {{}}: {miss}", node.kind)
            if node.role is Role.CONTAINER:
                _write_split(source, name, node, miss)
            elif node.role is Role.BUFFERS:
                source.add(f"if {name}.layout is not {{}}: {miss}", next(watched))
                inputs.append(f"*{name}.values")
            elif node.kind is str:
                source.add(f"if {name} != {{}}: {miss}", value)
            elif node.role is Role.CONSTANT:
                source.add(f"if {{}}({name}) != {{}}: {miss}", constant_token, node.detail)
            elif node.kind is np.ndarray or issubclass(node.kind, Traced):
                inputs.append(name)
            else:  # an integer that is too large gets another dtype, which the executable refuses
                inputs.append(f"{source.constant(np.asarray)}({name})")
            if node.role is Role.ARRAY:
                types.append(f"{name}.shape, {name}.dtype, ")
        source.add(f"found = {{}}[0] or {{}}(({''.join(types)}))", only, by_types.get)
        nodes = names_of(range(len(self.nodes)))
        source.add("if not found or not {}(): return None", watch.unchanged)
        source.add(f"return ({nodes}), [{', '.join(inputs)}], found")
        return source.function()


def _write_split(source: Source, name: str, node: ArgumentNode, miss: str) -> None:
    if node.kind in (tuple, list):
        source.add(f"if len({name}) != {len(node.children)}: {miss}")
        children = name
    elif node.kind is dict and not node.children:
        source.add(f"if {name}: {miss}")
    elif node.kind is dict:
        source.add(f"if tuple({name}) != {{}}: {miss}", node.detail)
        children = f"{name}.values()"
    elif node.kind is ComponentArray:
        source.add(f"if {name}.axes is not {{}}: {miss}", node.detail)
        children = f"{name}.data,"
    else:
        source.add(f"children, extra = {{}}({name})", known_container(node.kind).split)
        source.add("children = tuple(children)")
        source.add(
            f"if extra != {{}} or len(children) != {len(node.children)}: {miss}", node.detail
        )
        children = "children"
    if node.children:
        source.add(f"{names_of(node.children)} = {children}")


def names_of(positions: Sequence[int]) -> str:
    return "".join(f"n{position}, " for position in positions)


def known_container(kind: type) -> trees.Container:
    container = trees.container_of(kind)
    assert container is not None
    return container


def is_editable(node: ArgumentNode) -> bool:
    """Whether the node is a list, a dict or a dataclass, whose children can be replaced."""
    fixed = issubclass(node.kind, tuple | ComponentArray) or node.kind is type(None)
    return node.role is Role.CONTAINER and not fixed
