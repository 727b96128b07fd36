"""Runs a solver as native code when it is called outside any transformation.

The user's function is traced on every call, and all the numbers that it used become inputs. So a
result is never stale, and a sweep over a captured parameter compiles once.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from .. import _primitives as P
from .._autodiff.batching import BatchLevel, batch_all
from .._core import (
    Graph,
    Node,
    Tracer,
    Value,
    ValueFunction,
    Variable,
    active,
    active_tape,
    compact,
    trace,
)
from .._numpy_api import unwrap, wrap_array
from .._primitives.host import untraced
from .._primitives.rules import batch_size
from .._tape import Keyed, Tape, graph_key
from .ode_methods import VectorField

# From the right-hand side, the hashable settings and the operands to the solution.
Solver = Callable[[VectorField, Any, list[Value]], list[Value]]


def run_compiled(
    solver: Solver, graph: Graph, settings: Hashable, operands: list[Value]
) -> list[Value]:
    """`solver` on plain operands, for a right-hand side that captured nothing traced."""
    lifted, constants = _without_constants(graph)
    problem = Keyed((solver, settings, graph_key(lifted)), (solver, settings, lifted))
    return _tape(problem, [compact(x) for x in constants], [np.asarray(x) for x in operands])


def is_eager() -> bool:
    """Whether operations are evaluated at once, and not recorded for later."""
    return active.body is None and active_tape() is None


def compiled_if_eager(function: ValueFunction) -> ValueFunction:
    """`function`, made to run as native code where it would otherwise run in NumPy, also under
    `vmap`. It is traced on every call, and must not be differentiated."""

    def run(*values: Value) -> Sequence[Value]:
        levels = [x.level for x in values if isinstance(x, Tracer)]
        top = max(levels, key=lambda level: level.rank, default=None)
        if is_eager() and isinstance(top, BatchLevel):
            lanes, flags = top.split(values)
            size = batch_size(lanes, flags)
            results = compiled_if_eager(lambda *x: batch_all(function, x, flags, size))(*lanes)
            return [top.pair(x, True) for x in results]
        if levels or not is_eager():
            return function(*values)
        with untraced():
            return run_compiled(_apply, trace(function, values)[0], None, list(values))

    return run


def _apply(field: VectorField, _: None, operands: list[Value]) -> list[Value]:
    return field.graph(*field.consts, *operands)


def with_constants_as_consts(field: VectorField) -> VectorField:
    """The same function in a form whose graph does not depend on its numbers."""
    graph, constants = _without_constants(field.graph)
    return VectorField(graph, [*constants, *field.consts])


def _solve(problem: Keyed, constants: list[object], operands: list[object]) -> list[object]:
    solver, settings, graph = problem.item
    pairs = zip(constants, graph.inputs, strict=False)
    field = VectorField(graph, [P.broadcast_to(unwrap(x), variable.shape) for x, variable in pairs])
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
