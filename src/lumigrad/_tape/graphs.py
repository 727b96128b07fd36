"""Comparing recorded graphs, estimating their work, and compiling each of them once."""

from __future__ import annotations

import math
import weakref
from collections.abc import Collection, Hashable, Mapping

from .. import _executors  # noqa: F401  (registers them)
from .. import _primitives as P
from .._core import Executable, Graph, Node, Variable, compact, compile_graph, type_of
from .._executors.accelerator import Placement, compile_placed
from .contents import array_token, constant_token

# A longer graph is seldom recorded twice, and making its key would slow its first call.
_MOST_NODES_SHARED = 5000


def graph_key(
    graph: Graph, ignores_closures: bool = False, unknown: Collection[int] = ()
) -> Hashable:
    """A key that is equal for graphs that compute the same.

    A node's parameters may hold closures, which are new objects in every recording.
    `ignores_closures` compares only the types of those. The constants whose ids are in `unknown`
    are not compared.
    """
    numbers = {variable: number for number, variable in enumerate(graph.inputs)}

    def name(variable: Variable) -> Hashable:
        if variable.constant is None or id(variable.constant) in unknown:
            return numbers.setdefault(variable, len(numbers))
        return variable.shape, array_token(compact(variable.constant))

    def parameter(value: object) -> Hashable:
        if isinstance(value, Graph):
            return graph_key(value, ignores_closures)
        if isinstance(value, tuple):
            return tuple(map(parameter, value))
        return constant_token(value) or (type(value) if ignores_closures else value)

    def describe(node: Node) -> Hashable:
        parameters = map(parameter, node.params.items())
        return node.primitive, *parameters, *map(name, (*node.inputs, *node.outputs))

    nodes = tuple(map(describe, graph.nodes))
    return tuple(graph.input_types), nodes, tuple(map(name, graph.outputs))


def work_of(graph: Graph) -> int:
    """Roughly how many elements one run of the graph reads or writes."""
    total = 0
    for node in graph.nodes:
        bodies = [value for value in node.params.values() if isinstance(value, Graph)]
        if bodies:
            total += node.params.get("length", 1) * sum(map(work_of, bodies))
        elif not node.primitive.view:
            touched = node.outputs if node.primitive is P.gather_p else node.inputs + node.outputs
            total += max([math.prod(variable.shape) for variable in touched], default=0)
    return total


class SharedExecutable:
    """An entry of the cache below. Recordings hold it, and it leaves the cache with the last of
    them."""

    def __init__(self, key: Hashable, executable: Executable) -> None:
        self.key, self.executable = key, executable


# By the key's hash, since a key may hold the user's objects and must not keep them alive.
_compiled: weakref.WeakValueDictionary[int, SharedExecutable] = weakref.WeakValueDictionary()


def compile_once(
    graph: Graph, updates: Mapping[int, int], placement: Placement | None
) -> SharedExecutable:
    """The executable for a graph, shared with any equal graph that is still in use. A new recording
    often has an old graph, as when only a large captured array was edited."""
    is_short = len(graph.nodes) <= _MOST_NODES_SHARED
    key = (graph_key(graph), *updates.items(), placement) if is_short else object()
    number = hash(key)
    found = _compiled.get(number)
    if found is None or found.key != key:
        if placement is None:
            executable = compile_graph(graph, "native", updates)
        else:
            executable = compile_placed(graph, updates, placement)
        found = _compiled[number] = SharedExecutable(key, executable)
    return found


def listed_types(values: Collection[Variable], most: int = 6) -> str:
    shown = [str(type_of(value)) for value in values][:most]
    return f"({', '.join(shown)}{', ...' * (len(values) > most)})"
