"""Runs a solver as native code when it is called outside any transformation.

The user's function is traced on every call, and all the numbers that it used become inputs. So a
result is never stale, and a sweep over a captured parameter compiles once.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from .. import _primitives as P
from .._core import Graph, Node, Value, Variable, compact
from .._numpy_api import unwrap, wrap_array
from .._tape import Keyed, Tape, graph_key
from .ode_methods import Field

# From the right-hand side, the hashable settings and the operands to the solution.
Solver = Callable[[Field, Any, list[Value]], list[Value]]


def run_compiled(
    solver: Solver, graph: Graph, settings: Hashable, operands: list[Value]
) -> list[Value]:
    """`solver` on plain operands, for a right-hand side that captured nothing traced."""
    lifted, constants = _without_constants(graph)
    problem = Keyed((solver, settings, graph_key(lifted)), (solver, settings, lifted))
    return _tape(problem, [compact(x) for x in constants], [np.asarray(x) for x in operands])


def _solve(problem: Keyed, constants: list[object], operands: list[object]) -> list[object]:
    solver, settings, graph = problem.item
    pairs = zip(constants, graph.inputs, strict=False)
    field = Field(graph, [P.broadcast_to(unwrap(x), variable.shape) for x, variable in pairs])
    return list(map(wrap_array, solver(field, settings, list(map(unwrap, operands)))))


# A solver's loops are so slow in NumPy that every shape is worth compiling.
_tape = Tape(_solve, "a solver", strict=True)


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
