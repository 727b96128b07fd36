"""Reverse mode on values: record the linear part of the JVP, then transpose it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _primitives as P
from .._core import Graph, GraphBuilder, GraphTracer, Linear, Node, Value, Variable, is_tracing
from .._core.errors import TraceError
from .batching import BatchTracer
from .cotangents import Cotangent, conjugated
from .forward import JVPTracer, ValueFunction, jvp_values
from .reads import elements_read
from .sparse_parts import SparseParts, through_view


class LinearBuilder(GraphBuilder):
    """Records what happens to tangents, while primals are computed as usual."""

    # Large constants here are activations, which are not worth comparing.
    shared_constant_size = 64

    def concrete(self, tracer: GraphTracer, use: str) -> np.ndarray:
        raise TraceError(
            f"{use}: a derivative rule asked for the value of a tangent. A rule must be linear "
            "in its tangents, and may branch only on primal values."
        )


def will_transpose(tangents: Sequence[Value | None]) -> bool:
    """Whether these tangents belong to reverse mode. A JVP rule must then keep the work on them
    apart from the work on primals."""
    for tangent in tangents:
        while isinstance(tangent, BatchTracer | JVPTracer):
            tangent = tangent.lanes if isinstance(tangent, BatchTracer) else tangent.primal
        if isinstance(tangent, GraphTracer) and isinstance(tangent.level, LinearBuilder):
            return True
    return False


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
    operands: Sequence[Any],
    cotangents: Sequence[Value | None],
    totals: Sequence[Value | None] | None = None,
    sparse: SparseParts | None = None,
) -> list[Value | None]:
    """The cotangents of the inputs given as `Linear`, each added to its entry of `totals`. They
    lack the parts that `sparse` takes."""
    known: dict[Variable, Any] = dict(zip(graph.inputs, operands, strict=True))
    gathered: dict[Variable, Cotangent] = {}

    def read(variables: Sequence[Variable]) -> list[Any]:
        return [known.get(variable, variable.constant) for variable in variables]

    def give(variables: Sequence[Variable], parts: Sequence[Any]) -> None:
        for variable, part in zip(variables, parts, strict=True):
            if part is not None and type(known.get(variable)) is Linear:
                if variable not in gathered:
                    gathered[variable] = Cotangent(variable)
                gathered[variable].add(part)

    def take(variables: Sequence[Variable]) -> list[Value | None]:
        return [gathered.pop(v).dense() if v in gathered else None for v in variables]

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
        masks = elements_read(linear_nodes, gathered.keys(), read)
        for node in reversed(linear_nodes):
            if sparse is not None and node.primitive.view and node.outputs[0] in gathered:
                give(node.inputs, [through_view(node, gathered[node.outputs[0]]) or None])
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
            sparse.take([gathered.get(variable) for variable in graph.inputs])
        return take(graph.inputs)


def _with_transposes_in_products(nodes: list[Node]) -> list[Node]:
    """Let each product read what its operand is a transpose of. NumPy then writes the gradient of
    `x @ w.T` in w's order, where reordering it would take longer than computing it."""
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
