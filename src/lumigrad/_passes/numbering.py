"""Encodes a graph as arrays of integers, so that NumPy can search it for repetition."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from .. import _primitives as P
from .._core import Graph, Node, Variable, compact

# In a longer chain of views, one is numbered as an ordinary node. That bounds the time to follow a
# chain.
_MOST_VIEWS = 16


class NumberedGraph:
    """A graph's nodes other than views, as arrays of integers. A view counts as part of the operand
    that reads through it, since it costs nothing and may have been recorded anywhere.

    Each node has a *kind*. Two nodes have the same kind if they differ only in which variables and
    constants they read, in where their operands' slices start, and in what a check raises.

    Variables are numbered in the order of their definition. A view has its source's number, and a
    constant has -1.
    """

    def __init__(self, graph: Graph) -> None:
        self.nodes: list[Node] = []
        self.views: dict[Variable, Node] = {}
        self.variables = list(graph.inputs)
        self.numbers = {variable: number for number, variable in enumerate(graph.inputs)}
        kinds, operands = self._read(graph)
        self.kinds = np.array(kinds, np.int64)
        self.operands = np.array(operands, np.int64)
        # Where each node's operands and results start, with one more entry for the end.
        self.first_operand = np.cumsum([0, *[len(node.inputs) for node in self.nodes]])
        self.first_result = np.cumsum([len(graph.inputs), *[len(n.outputs) for n in self.nodes]])
        self.outputs = np.array([self.numbers.get(v, -1) for v in graph.outputs], np.int64)
        # The position of each variable's last reader. An extra entry at index -1 serves all
        # constants.
        self.last_use = np.full(len(self.variables) + 1, -1)
        readers = np.repeat(np.arange(len(self.nodes)), np.diff(self.first_operand))
        np.maximum.at(self.last_use, self.operands, readers)
        self.last_use[self.outputs] = len(self.nodes)

    def _read(self, graph: Graph) -> tuple[list[int], list[int]]:
        """Each node's kind, and the numbers of all operands in order. The loop is kept lean, since
        it runs for every node of a long tape."""
        numbers, variables = self.numbers, self.variables
        codes: dict[Hashable, int] = {}
        # A variable's form is a number for its source's type together with the chain of views from
        # there.
        forms: dict[Variable, int] = {}
        depths: dict[int, int] = {}
        kinds: list[int] = []
        operands: list[int] = []

        def code(key: Hashable) -> int:
            return codes.setdefault(key, len(codes) + 1)

        def plain_form(variable: Variable) -> int:
            forms[variable] = code((variable.shape, variable.dtype, variable.constant is None))
            return forms[variable]

        for node in graph.nodes:
            primitive = node.primitive
            reads = [forms.get(variable) or plain_form(variable) for variable in node.inputs]
            if primitive.view and (depth := depths.get(reads[0], 0)) < _MOST_VIEWS:
                (result,) = node.outputs
                if primitive is P.slice_p:
                    form = code((reads[0], result.shape, *[r.step for r in node.params["region"]]))
                else:
                    form = code((primitive, reads[0], *node.params.values()))
                forms[result], depths[form], self.views[result] = form, depth + 1, node
                numbers[result] = numbers.get(node.inputs[0], -1)
                continue
            params = _comparable(node) if primitive.multiple_results else node.params.values()
            kinds.append(code((primitive, *reads, *params)))
            self.nodes.append(node)
            operands += [numbers.get(variable, -1) for variable in node.inputs]
            for result in node.outputs:
                numbers[result] = len(variables)
                variables.append(result)
        return kinds, operands

    def sizes(self, numbers: np.ndarray) -> np.ndarray:
        """The bytes of these variables."""
        return np.array([self.variables[number].nbytes for number in numbers], np.int64)


def _comparable(node: Node) -> list[Hashable]:
    """The parameters that count towards the kind of a node with several results."""
    if node.primitive is P.check_p:
        return []
    return [_structure(p) if isinstance(p, Graph) else p for p in node.params.values()]


def _structure(graph: Graph) -> Hashable:
    """A key that is equal for graphs that compute the same, such as the bodies that were traced at
    two steps of a loop."""
    numbers = {variable: number for number, variable in enumerate(graph.inputs)}

    def name(variable: Variable) -> Hashable:
        if variable.constant is None:
            return numbers.setdefault(variable, len(numbers))
        data = compact(variable.constant)
        return variable.shape, variable.dtype, data.shape, data.tobytes()

    nodes = [
        (
            node.primitive,
            *map(name, (*node.inputs, *node.outputs)),
            *[_structure(p) if isinstance(p, Graph) else p for p in node.params.values()],
        )
        for node in graph.nodes
    ]
    return *graph.input_types, *nodes, *map(name, graph.outputs)
