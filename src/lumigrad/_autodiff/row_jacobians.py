"""Jacobians of results whose rows are computed independently, at the cost of `vmap(grad)`.

A pass for each element would carry a cotangent that is zero in every row but one. Instead one pass
carries all rows at once, back to where a shared value, such as a weight, is spread over the rows.
There the usual sum over rows is left out, which gives that value a cotangent for each row.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import _primitives as P
from .._core import ArrayType, Graph, Linear, Node, Value, Variable, full, type_of
from .batching import batch_all
from .lists import place
from .reverse import Linearization, transpose_graph

_FEWEST_PASSES = 16  # below this, a pass for each element costs little


class _RowStructure(NamedTuple):
    """How a variable is computed, row by row along its `axis`."""

    axis: int
    nodes: list[Node]  # those that keep the rows apart
    # The nodes that spread a shared value over the rows, each with its result's row axis.
    spreads: list[tuple[Node, int]]


def jacobian_by_rows(
    linear: Linearization, outputs: Sequence[ArrayType], passes: int
) -> list[list[Value]] | None:
    """The Jacobian, as a block for each input for each of the leading `outputs`. None unless this
    way takes far less work than the usual one, which needs `passes` passes over the whole graph."""
    if passes < _FEWEST_PASSES:
        return None
    graph = _LinearGraph(linear)
    variables = place(linear.graph.outputs, linear.live)[: len(outputs)]
    work = sum(graph.work(variable) for variable in variables if variable is not None)
    if 4 * work >= passes * _work(linear.graph.nodes):
        return None
    blocks = []
    for variable, y in zip(variables, outputs, strict=True):
        flat = graph.blocks(variable, full(y.shape, 1, y.dtype))
        blocks.append([P.reshape(block, y.shape + block.shape[1:]) for block in flat])
    return blocks


def _work(nodes: Sequence[Node]) -> int:
    return sum(variable.size for node in nodes for variable in node.outputs)


class _LinearGraph:
    """A linear graph with its residuals, from which the Jacobian's blocks are computed."""

    def __init__(self, linear: Linearization) -> None:
        count = len(linear.residuals)
        self.nodes, self.inputs = linear.graph.nodes, linear.graph.inputs[count:]
        self.known = dict(zip(linear.graph.inputs, linear.residuals, strict=False))
        self.producers = linear.graph.producers()

    def work(self, variable: Variable) -> int:
        """What `blocks` costs, in elements computed."""
        if not self._is_linear(variable):
            return 0
        if (sources := self._sources(variable)) is not None:
            return sum(map(self.work, sources))
        rows = self._rows(variable)
        passes = math.prod(variable.shape) // (variable.shape[rows.axis] if rows else 1)
        return passes * _work(self._leading_to([variable]))

    def blocks(self, variable: Variable | None, weights: Value) -> list[Value]:
        """For each input, the gradients of the variable's elements times their `weights`, stacked
        along one axis."""
        size = math.prod(weights.shape)
        if variable is None or not size or not self._is_linear(variable):
            return [full((size, *x.shape), 0, x.dtype) for x in self.inputs]
        sources = self._sources(variable)
        if sources is None:
            return self._by_passes(variable, weights)
        node = self.producers[variable]
        if node.primitive is P.assemble_p:
            regions, width = node.params["regions"], math.prod(variable.shape[1:])
            parts = map(self.blocks, sources, [P.take_region(weights, r) for r in regions])
            runs = [range(r[0].start * width, r[0].stop * width) for r in regions]
            return [
                P.assemble((size, *x.shape), [(run, *P.whole(x.shape)) for run in runs], column)
                for x, column in zip(self.inputs, zip(*parts, strict=True), strict=True)
            ]
        return self.blocks(sources[0], *self._pull_back([node], sources, [variable], [weights]))

    def _is_linear(self, variable: Variable) -> bool:
        return variable.constant is None and variable not in self.known

    def _sources(self, variable: Variable) -> list[Variable] | None:
        """The variables whose elements, in order and perhaps scaled, make up this one. Residuals of
        several kinds are often joined like that, and each kind has its own rows."""
        node = self.producers.get(variable)
        if node is None:
            return None
        if node.primitive is P.assemble_p and variable.shape:
            others = tuple(P.whole(variable.shape)[1:])
            is_runs = all(r[0].step == 1 and tuple(r[1:]) == others for r in node.params["regions"])
            return list(node.inputs) if is_runs else None
        linear = list(filter(self._is_linear, node.inputs))
        keeps_order = node.primitive is P.reshape_p or node.primitive.elementwise
        return linear if keeps_order and len(linear) == 1 else None

    def _rows(self, result: Variable) -> _RowStructure | None:
        """None unless the rows along the result's longest axis are independent."""
        if max(result.shape, default=0) < 2:
            return None
        rows = _RowStructure(int(np.argmax(result.shape)), [], [])
        axes, shared = {result: rows.axis}, []
        for node in reversed(self._leading_to([result])):
            if axes.keys().isdisjoint(node.outputs):
                continue
            primitive, output = node.primitive, node.outputs[0]
            if primitive.labels is None or primitive.multiple_results:
                return None
            shapes = [variable.shape for variable in node.inputs]
            *of_inputs, of_output = primitive.labels(shapes, output.shape, **node.params)
            label = of_output[axes[output]]
            if label is None:
                return None
            for variable, own in zip(node.inputs, of_inputs, strict=True):
                if not self._is_linear(variable):
                    continue
                if label in own:
                    axis = list(own).index(label)
                    if axes.setdefault(variable, axis) != axis:
                        return None
                elif primitive in (P.broadcast_p, P.contract_p):
                    shared.append(variable)
                    rows.spreads.append((node, axes[output]))
                else:
                    return None
            if not rows.spreads or rows.spreads[-1][0] is not node:
                rows.nodes.append(node)
        # A value cannot be both one row's own and shared between rows.
        behind = [v for node in self._leading_to(shared) for v in node.outputs]
        if not axes.keys().isdisjoint([*self.inputs, *behind]):
            return None
        rows.nodes.reverse()
        return rows

    def _by_passes(self, variable: Variable, weights: Value) -> list[Value]:
        """A pass for each element of a row, or of the whole if its rows are not independent."""
        shape, rows = variable.shape, self._rows(variable)
        within = P.without(shape, [rows.axis]) if rows else shape
        count = math.prod(within)

        def one_pass(chosen: Value) -> list[Value]:
            if rows is None:
                seed = P.select(chosen, weights, 0)
                return self._pull_back(
                    self._leading_to([variable]), self.inputs, [variable], [seed]
                )
            seed = P.select(P.broadcast(chosen, shape, [rows.axis]), weights, 0)
            return self._for_each_row(variable, rows, seed)

        basis = np.eye(count, dtype=bool).reshape(count, *within)
        stacks = one_pass(basis[0]) if count == 1 else batch_all(one_pass, [basis], [True], count)
        blocks = []
        for stack, x in zip(stacks, self.inputs, strict=True):
            if rows is not None:
                stack = P.reshape(stack, (*within, shape[rows.axis], *x.shape))
                stack = P.move_axis(stack, len(within), rows.axis)
            blocks.append(P.reshape(stack, (math.prod(shape), *x.shape)))
        return blocks

    def _for_each_row(self, variable: Variable, rows: _RowStructure, seed: Value) -> list[Value]:
        """The inputs' cotangents from each row of the seed, stacked."""
        spread = [node.outputs[0] for node, _ in rows.spreads]
        cotangents = self._pull_back(rows.nodes, spread, [variable], [seed])
        shared, stacks = [], []
        for (node, axis), cotangent in zip(rows.spreads, cotangents, strict=True):
            side = int(not self._is_linear(node.inputs[0]))
            shared.append(node.inputs[side])
            if node.primitive is P.broadcast_p:
                others = [i + (i < axis) for i in node.params["axes"] if i != axis]
                stacks.append(P.reduce_sum(P.move_axis(cotangent, axis, 0), others))
            else:
                labels, factor = node.params["labels"], node.inputs[1 - side]
                kept = (labels.result[axis], *labels[side])
                value = self.known.get(factor, factor.constant)
                stacks.append(P.contract(cotangent, value, labels.result, labels[1 - side], kept))
        nodes = self._leading_to(shared)
        return batch_all(
            lambda *seeds: self._pull_back(nodes, self.inputs, shared, seeds),
            stacks,
            [True] * len(stacks),
            variable.shape[rows.axis],
        )

    def _leading_to(self, variables: Sequence[Variable]) -> list[Node]:
        needed, nodes = set(variables), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                nodes.append(node)
                needed.update(node.inputs)
        return nodes[::-1]

    def _pull_back(
        self,
        nodes: Sequence[Node],
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        seeds: Sequence[Value],
    ) -> list[Value]:
        """The cotangents of `inputs`, through `nodes`, from those of `outputs`."""
        graph = Graph((*self.known, *inputs), tuple(nodes), tuple(outputs))
        unknown = [Linear(*type_of(variable)) for variable in inputs]
        results = transpose_graph(graph, [*self.known.values(), *unknown], seeds)
        return list(map(P.instantiate, results[len(self.known) :], inputs))
