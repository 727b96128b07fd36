"""A call's arguments as a flat list of nodes, with the signature that keys their recordings."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from enum import Enum
from typing import NamedTuple, TypeVar

import numpy as np

from .._components import ComponentArray
from .._core import Value, trees
from .._core.levels import escaped_error
from .._core.typing import Operand
from .._numpy_api import Traced, TracedArray, is_resident
from .buffers import Buffers
from .codegen import FunctionBuilder
from .contents import constant_token
from .equivalence import are_equivalent
from .watch import Watch

Item = TypeVar("Item")
# From a call's `args` and `kwargs`: None, or its values by node, its inputs and a cached item.
Matcher = Callable[
    [tuple[object, ...], dict[str, object]], tuple[Sequence[Operand], list[Value], Item] | None
]

_BUILT_IN = (tuple, list, dict, type(None), ComponentArray)
_INTEGERS = range(-(2**63), 2**63)


class Role(Enum):
    """How a recording treats one node of the arguments."""

    # These three are inputs of the graph, so new values need no new recording.
    ARRAY = "array"
    SCALAR = "NumPy scalar"
    NUMBER = "Python number"
    CONSTANT = "constant"  # a string, a flag or the like, whose value is part of the key
    OBJECT = "object"  # roots, like a captured value
    CONTAINER = "container"
    BUFFERS = "buffers"  # each of its arrays is an input


class ArgumentNode(NamedTuple):
    role: Role
    kind: type
    detail: Hashable = None  # a constant's token, or what a container holds besides its children
    children: tuple[int, ...] = ()


class Arguments:
    """The tree of a call's arguments, in breadth-first order.

    `values[i]` is the object that `nodes[i]` describes, and `i` is its *position*. Positions 0 and
    1 are `args` and `kwargs` themselves. The first `static` of `args` are roots as objects, even
    if they are trees or numbers.
    """

    def __init__(self, args: tuple[object, ...], kwargs: dict[str, object], static: int) -> None:
        self.values: list[Operand] = [args, kwargs]
        self.inputs: list[Value] = []
        self.first_input: dict[
            int, int
        ] = {}  # for each position that has inputs, an index in those
        self.roots: list[object] = []  # to watch: objects, and the classes of containers
        nodes: list[ArgumentNode] = []
        classes: dict[type, None] = {}
        depths = [0, 0]
        for position, value in enumerate(self.values):  # a queue: children are appended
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
        """The inputs that came from the user, and not from Buffers."""
        return [
            self.inputs[index]
            for position, index in self.first_input.items()
            if self.nodes[position].role is not Role.BUFFERS
        ]

    def array_types(self) -> Hashable:
        """The shapes and dtypes of the arrays, in the form in which `matcher` looks them up."""
        arrays = [self.values[p] for p in self.first_input if self.nodes[p].role is Role.ARRAY]
        return tuple([part for array in arrays for part in (array.shape, array.dtype)])

    def _object(self, value: object) -> ArgumentNode:
        self.roots.append(value)
        return ArgumentNode(Role.OBJECT, object)

    def _leaf(self, position: int, value: Operand) -> ArgumentNode:
        kind = type(value)
        if kind is Buffers:
            self.first_input[position] = len(self.inputs)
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
        self.first_input[position] = len(self.inputs)
        self.inputs.append(array if isinstance(array, Traced) else np.asarray(array))
        return ArgumentNode(role, kind)

    def matcher(
        self, watch: Watch, only: Sequence[Item | None], by_types: Mapping[Hashable, Item]
    ) -> Matcher[Item]:
        """Generate the test of whether a call is like this one: the same tree, constants and
        objects, with no change that `watch` sees. The item that it gives is `only[0]`, or if that
        is None, the one in `by_types` for the call's `array_types`."""
        code, miss = FunctionBuilder("n0, n1"), "return None"
        inputs, types, roots = [], [], iter(watch.roots[1:])
        for position, (node, value) in enumerate(zip(self.nodes, self.values, strict=True)):
            name = f"n{position}"
            if node.role is Role.OBJECT:
                test = f"if {name} is not {{0}} and not {{1}}({{0}}, {name}): {miss}"
                code.add(test, next(roots), are_equivalent)
                continue
            if value is None or node.kind is bool:
                code.add(f"if {name} is not {{}}: {miss}", value)
                continue
            if position > 1:
                code.add(f"if type({name}) is not {{}}: {miss}", node.kind)
            if node.role is Role.CONTAINER:
                _write_split(code, name, node, miss)
            elif node.role is Role.BUFFERS:
                code.add(f"if {name}.layout is not {{}}: {miss}", next(roots))
                inputs.append(f"*{name}.values")
            elif node.kind is str:
                code.add(f"if {name} != {{}}: {miss}", value)
            elif node.role is Role.CONSTANT:
                code.add(f"if {{}}({name}) != {{}}: {miss}", constant_token, node.detail)
            elif node.kind is np.ndarray or issubclass(node.kind, Traced):
                inputs.append(name)
            else:  # an integer that is too large gets another dtype, which the executable refuses
                inputs.append(f"{code.constant(np.asarray)}({name})")
            if node.role is Role.ARRAY:
                types.append(f"{name}.shape, {name}.dtype, ")
        code.add(f"found = {{}}[0] or {{}}(({''.join(types)}))", only, by_types.get)
        nodes = names_of(range(len(self.nodes)))
        code.add(f"if not found: {miss}")
        if watch.has_checks:
            code.add(f"if not {{}}(): {miss}", watch.unchanged)
        code.add(f"return ({nodes}), [{', '.join(inputs)}], found")
        return code.function()


def _write_split(code: FunctionBuilder, name: str, node: ArgumentNode, miss: str) -> None:
    """Add the lines that test a container, and unpack its children into their variables."""
    if node.kind in (tuple, list):
        code.add(f"if len({name}) != {len(node.children)}: {miss}")
        children = name
    elif node.kind is dict and not node.children:
        code.add(f"if {name}: {miss}")
    elif node.kind is dict:
        code.add(f"if tuple({name}) != {{}}: {miss}", node.detail)
        children = f"{name}.values()"
    elif node.kind is ComponentArray:
        code.add(f"if {name}.axes is not {{}}: {miss}", node.detail)
        children = f"{name}.data,"
    else:
        code.add(f"children, extra = {{}}({name})", known_container(node.kind).split)
        code.add("children = tuple(children)")
        code.add(f"if extra != {{}} or len(children) != {len(node.children)}: {miss}", node.detail)
        children = "children"
    if node.children:
        code.add(f"{names_of(node.children)} = {children}")


def names_of(positions: Sequence[int]) -> str:
    """The generated code's variables for these nodes, as the inside of a tuple."""
    return "".join(f"n{position}, " for position in positions)


def known_container(kind: type) -> trees.Container:
    container = trees.container_of(kind)
    assert container is not None
    return container


def is_editable(node: ArgumentNode) -> bool:
    """Whether the node is a list, a dict or a dataclass, whose children can be replaced."""
    fixed = issubclass(node.kind, tuple | ComponentArray) or node.kind is type(None)
    return node.role is Role.CONTAINER and not fixed
