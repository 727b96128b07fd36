"""Compiled solvers for plain calls of odeint, kept by the structure of the right-hand side.

`f` is traced on every call, and all the numbers that it used become inputs. So a result is never
stale, and a sweep over a captured parameter compiles once.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import _executors  # noqa: F401 (registers the native executor)
from .. import _primitives as P
from .._autodiff.lists import cut
from .._core import (
    ArrayType,
    Executable,
    Graph,
    Node,
    Value,
    Variable,
    compact,
    compile_graph,
    trace,
    type_of,
)
from .ode_methods import Field

# From the right-hand side, the hashable settings and the operands to the solution.
Solver = Callable[[Field, Any, list[Value]], list[Value]]


def run_compiled(solver: Solver, graph: Graph, settings: Hashable, operands: list[Value]) -> Any:
    """`solver` on plain operands, for a right-hand side that captured nothing traced."""
    lifted, constants = _without_constants(graph)
    inputs = [np.array(x, order="C") for x in (*map(compact, constants), *operands)]
    rhs = _RightHandSide(_fingerprint(lifted), len(constants), lifted)
    return _compiled(solver, rhs, settings, tuple(map(type_of, inputs)))(inputs)


@dataclass(frozen=True)
class _RightHandSide:
    fingerprint: Hashable
    constants: int
    graph: Graph = field(compare=False)


@functools.lru_cache(maxsize=32)
def _compiled(
    solver: Solver, rhs: _RightHandSide, settings: Hashable, types: Sequence[ArrayType]
) -> Executable:
    def solve(*inputs: Value) -> list[Value]:
        constants, operands = cut(inputs, rhs.constants)
        consts = [
            P.broadcast_to(x, v.shape) for x, v in zip(constants, rhs.graph.inputs, strict=False)
        ]
        return solver(Field(rhs.graph, consts), settings, operands)

    return compile_graph(trace(solve, types)[0])


def _without_constants(graph: Graph) -> tuple[Graph, list[np.ndarray]]:
    """The graph with a leading input for each use of a floating constant, and those constants.
    Equal numbers are not merged, or the structure would depend on the values."""
    inputs: list[Variable] = []
    constants = []

    def lifted(variable: Variable) -> Variable:
        if variable.constant is None or variable.dtype.kind != "f":
            return variable
        constants.append(variable.constant)
        inputs.append(Variable(variable.shape, variable.dtype))
        return inputs[-1]

    nodes = [
        Node(n.primitive, tuple(map(lifted, n.inputs)), n.outputs, n.params) for n in graph.nodes
    ]
    outputs = tuple(map(lifted, graph.outputs))
    return Graph((*inputs, *graph.inputs), tuple(nodes), outputs), constants


def _fingerprint(graph: Graph) -> Hashable:
    numbers = {variable: number for number, variable in enumerate(graph.inputs)}

    def name(variable: Variable) -> Hashable:
        if variable.constant is None:
            return numbers.setdefault(variable, len(numbers))
        data = compact(variable.constant)
        return type_of(variable), data.shape, data.tobytes()

    def describe(node: Node) -> Hashable:
        params = [
            (k, _fingerprint(v) if isinstance(v, Graph) else v) for k, v in node.params.items()
        ]
        return node.primitive, *params, *map(name, (*node.inputs, *node.outputs))

    nodes = tuple(map(describe, graph.nodes))
    return tuple(graph.input_types), nodes, tuple(map(name, graph.outputs))
