"""Reverse mode on values: record the linear part of the JVP, then transpose it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import _primitives as P
from .._core import (
    Graph,
    Linear,
    Node,
    Value,
    ValueFunction,
    Variable,
    is_tracing,
)
from .._core.errors import TraceError
from .cotangents import Cotangent, CotangentPart, conjugated
from .forward import jvp_values
from .linear_builder import LinearBuilder
from .reads import elements_read
from .sparse_parts import SparseParts, through_view


class Linearization(NamedTuple):
    """`graph(*residuals, *input tangents)` gives the tangents of the outputs that are `live`."""

    outputs: list[Value]
    live: list[bool]
    graph: Graph
    residuals: list[Value]

    def pull_back(self, cotangents: Sequence[Value | None]) -> list[Value | None]:
        """From a cotangent for each output to one for each differentiated input. Complex ones
        are gradients, dL/dx + i dL/dy, and transposition works on their conjugates."""
        unknown = [Linear(v.shape, v.dtype) for v in self.graph.inputs[len(self.residuals) :]]
        seeds = [c for c, live in zip(cotangents, self.live, strict=True) if live]
        results = transpose_graph(self.graph, [*self.residuals, *unknown], conjugated(seeds))
        return conjugated(results[len(self.residuals) :])


def linearize(
    function: ValueFunction, primals: Sequence[Value], wanted: Sequence[bool] | None = None
) -> Linearization:
    """Run `function`, and record its derivative by the `wanted` arguments (by default all)."""
    with LinearBuilder() as builder:
        flags = [True] * len(primals) if wanted is None else wanted
        seeds = [builder.new_input(p) if f else None for p, f in zip(primals, flags, strict=True)]
        outputs, tangents = jvp_values(function, primals, seeds)
        live = [builder.owns(tangent) for tangent in tangents]
        return Linearization(outputs, live, *builder.finish(list(filter(builder.owns, tangents))))


def transpose_graph(
    graph: Graph,
    operands: Sequence[Value],
    cotangents: Sequence[Value | None],
    totals: Sequence[Value | None] | None = None,
    sparse: SparseParts | None = None,
) -> list[Value | None]:
    """Run a linear graph backward, from the `cotangents` of its outputs to those of its inputs.

    `operands` has a `Linear` for each input whose cotangent is wanted, and the value of every
    other. Each result is added to its entry of `totals`, and lacks the parts that `sparse` takes.
    """
    known: dict[Variable, Value] = dict(zip(graph.inputs, operands, strict=True))
    sums: dict[Variable, Cotangent] = {}

    def read(variables: Sequence[Variable]) -> list[Value]:
        return [known.get(variable, variable.constant) for variable in variables]

    def give(variables: Sequence[Variable], parts: Sequence[CotangentPart]) -> None:
        for variable, part in zip(variables, parts, strict=True):
            if part is not None and type(known.get(variable)) is Linear:
                if variable not in sums:
                    sums[variable] = Cotangent(variable)
                sums[variable].add(part)

    def take(variables: Sequence[Variable]) -> list[Value | None]:
        return [sums.pop(v).dense() if v in sums else None for v in variables]

    with np.errstate(all="ignore"):
        linear_nodes = []
        for node in graph.nodes:
            values = read(node.inputs)
            if any(type(value) is Linear for value in values):
                linear_nodes.append(node)
                known.update((v, Linear(v.shape, v.dtype)) for v in node.outputs)
            else:
                known.update(zip(node.outputs, node.apply(values), strict=True))
        if not is_tracing():
            linear_nodes = _with_transposes_in_products(linear_nodes)
        if totals is not None:
            give(graph.inputs, totals)
        give(graph.outputs, cotangents)
        masks = elements_read(linear_nodes, sums.keys(), read)
        for node in reversed(linear_nodes):
            if sparse is not None and node.primitive.view and node.outputs[0] in sums:
                give(node.inputs, [through_view(node, sums[node.outputs[0]]) or None])
            incoming = take(node.outputs)
            if all(cotangent is None for cotangent in incoming):
                continue
            primitive = node.primitive
            if primitive.transpose is None:
                raise TraceError(
                    f"a derivative rule applied {primitive.name} to a tangent. Reverse mode "
                    "needs rules that are linear in their tangents."
                )
            cotangent = incoming if primitive.multiple_results else incoming[0]
            params = {"read": masks[node]} if node in masks else node.params
            give(node.inputs, primitive.transpose(cotangent, *read(node.inputs), **params))
        if sparse is not None:
            sparse.take([sums.get(variable) for variable in graph.inputs])
        return take(graph.inputs)


def _with_transposes_in_products(nodes: list[Node]) -> list[Node]:
    """Fold each transposed operand of a product into the product's labels. NumPy then writes the
    gradient of `x @ w.T` in w's order, where reordering it would take longer than computing it."""
    transposes = {node.outputs[0]: node for node in nodes if node.primitive is P.transpose_p}
    result = []
    for node in nodes:
        if node.primitive is P.contract_p:
            inputs, labels = list(node.inputs), list(node.params["labels"])
            for side in (0, 1):
                while (source := transposes.get(inputs[side])) is not None:
                    order = P.inverse_order(source.params["order"])
                    inputs[side] = source.inputs[0]
                    labels[side] = tuple([labels[side][axis] for axis in order])
            node = Node(P.contract_p, tuple(inputs), node.outputs, {"labels": P.Labels(*labels)})
        result.append(node)
    return result
