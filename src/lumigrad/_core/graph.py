"""A typed graph of primitives, with its printer, checker and evaluator."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .errors import GraphError
from .levels import PrimitiveParams, Value
from .primitive import Primitive
from .types import ArrayType, Shape, compact, type_of


class Variable:
    """A value in a graph. `constant` holds its array if that is known."""

    __slots__ = ("constant", "dtype", "shape")

    def __init__(self, shape: Shape, dtype: np.dtype, constant: np.ndarray | None = None) -> None:
        self.shape = shape
        self.dtype = dtype
        self.constant = constant

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __repr__(self) -> str:
        return f"Variable({type_of(self)})"


@dataclass(eq=False, slots=True)
class Node:
    """One application of a primitive."""

    primitive: Primitive
    inputs: tuple[Variable, ...]
    outputs: tuple[Variable, ...]
    params: PrimitiveParams

    @property
    def has_effect(self) -> bool:
        return self.primitive.has_effect(self.params)

    @property
    def bodies(self) -> dict[str, Graph]:
        """The graphs among its parameters, such as a loop's body, by the parameters' names."""
        return {name: param for name, param in self.params.items() if isinstance(param, Graph)}

    def with_bodies(self, transform: Callable[[Graph], Graph]) -> Node:
        """The node with each body transformed. It is this very node if no body changes."""
        bodies = {name: transform(body) for name, body in self.bodies.items()}
        if all(body is self.params[name] for name, body in bodies.items()):
            return self
        return Node(self.primitive, self.inputs, self.outputs, self.params | bodies)

    def apply(self, values: Sequence[Value]) -> Sequence[Value]:
        """Bind the primitive to `values`; the results always come as a sequence."""
        result = self.primitive.bind(*values, **self.params)
        return result if self.primitive.multiple_results else (result,)


@dataclass(eq=False, frozen=True)
class Graph:
    """Nodes in an order in which they can run. A graph is closed: constants aside, it reads only
    its inputs."""

    inputs: tuple[Variable, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Variable, ...]

    @cached_property
    def has_effect(self) -> bool:
        return any(node.has_effect for node in self.nodes)

    @property
    def input_types(self) -> list[ArrayType]:
        return [type_of(variable) for variable in self.inputs]

    @property
    def output_types(self) -> list[ArrayType]:
        return [type_of(variable) for variable in self.outputs]

    @cached_property
    def last_uses(self) -> list[list[Variable]]:
        """For each node, the variables that nothing reads after it, and that can then be freed."""
        seen = set(self.outputs)
        dying = []
        for node in reversed(self.nodes):
            dying.append([v for v in set(node.inputs) if v not in seen and v.constant is None])
            seen.update(node.inputs)
        return dying[::-1]

    def __call__(self, *values: Value) -> list[Value]:
        """Run through `bind`: in NumPy on arrays, and under any transformation on tracers."""
        known = dict(zip(self.inputs, values, strict=True))
        for node, dying in zip(self.nodes, self.last_uses, strict=True):
            results = node.apply([known.get(v, v.constant) for v in node.inputs])
            known.update(zip(node.outputs, results, strict=True))
            for variable in dying:
                del known[variable]
        return [known.get(v, v.constant) for v in self.outputs]

    def producers(self) -> dict[Variable, Node]:
        """The node that defines each variable. Inputs and constants have none."""
        return {variable: node for node in self.nodes for variable in node.outputs}

    def pruned(self) -> Graph:
        """The graph without the nodes that no output or effect needs."""
        needed = set(self.outputs)
        kept = []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs) or node.has_effect:
                kept.append(node)
                needed.update(node.inputs)
        return Graph(self.inputs, tuple(reversed(kept)), self.outputs)

    def walk(self) -> Iterator[Node]:
        """Every node, those of nested graphs included."""
        for node in self.nodes:
            yield node
            for param in node.params.values():
                if isinstance(param, Graph):
                    yield from param.walk()

    def check(self) -> None:
        """Raise GraphError unless each variable is defined once, before use, with its type."""
        defined = set(self.inputs)

        def require(variables: Sequence[Variable], reader: str) -> None:
            if any(v.constant is None and v not in defined for v in variables):
                raise GraphError(f"{reader} reads an undefined variable in\n{self}")

        for node in self.nodes:
            name = node.primitive.name
            require(node.inputs, name)
            inferred = node.primitive.infer(*map(type_of, node.inputs), **node.params)
            expected = list(inferred) if node.primitive.multiple_results else [inferred]
            if expected != [type_of(v) for v in node.outputs]:
                raise GraphError(f"{name} should give {', '.join(map(str, expected))} in\n{self}")
            if not defined.isdisjoint(node.outputs):
                raise GraphError(f"{name} defines a variable again in\n{self}")
            defined.update(node.outputs)
            for body in node.bodies.values():
                body.check()
        require(self.outputs, "the result")

    def __str__(self) -> str:
        names: dict[Variable, str] = {}

        def name(variable: Variable) -> str:
            if variable.constant is None:
                return names.setdefault(variable, f"v{len(names)}")
            data = compact(variable.constant)
            return str(data.item()) if data.size == 1 else f"<{type_of(variable)}>"

        def declare(variables: Sequence[Variable]) -> str:
            return ", ".join(f"{name(v)}: {type_of(v)}" for v in variables)

        lines = [f"graph({declare(self.inputs)})"]
        for node in self.nodes:
            arguments = [name(v) for v in node.inputs]
            arguments += [f"{key}={param}" for key, param in node.params.items()]
            call = f"{node.primitive.name}({', '.join(arguments)})".replace("\n", "\n    ")
            lines.append(f"  {declare(node.outputs)} = {call}" if node.outputs else f"  {call}")
        lines.append(f"  return {', '.join(map(name, self.outputs))}")
        return "\n".join(lines)
