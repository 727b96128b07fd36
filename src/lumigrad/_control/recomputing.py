"""The "checkpoint" primitive: `bind(*operands, body=)` runs a graph, and reverse mode keeps only
its operands.

Its tangent is another checkpoint, which computes the residuals again and then the tangents.
Transposing that one runs the primal work anew, behind a barrier.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .._autodiff import jvp_values, transpose_graph, will_transpose
from .._autodiff.batching import batch_values
from .._autodiff.lists import cut, pick, place, present
from .._autodiff.sparse_parts import SparseParts
from .._core import (
    DeviceValue,
    Graph,
    GraphBuilder,
    Node,
    Primitive,
    Tangents,
    Tracer,
    Value,
    trace,
)
from .._primitives.barrier import barrier
from .._primitives.host import bind_every_time, host_call_p
from .residuals import BodyDerivative, split_derivative


def bind_checkpoint(body: Graph, operands: Sequence[Value]) -> list[Value]:
    """Run `body` as a checkpoint, or directly if no transformation would notice the difference."""
    if not _calls_host(body) and not any(map(_is_transformed, operands)):
        return body(*operands)
    return bind_every_time(checkpoint_p, operands, {"body": body})


def _is_transformed(value: Value) -> bool:
    return isinstance(value, Tracer) and type(value) is not DeviceValue


def _calls_host(body: Graph) -> bool:
    """Whether the body has a host call. Every replay must make it, even on constant operands."""
    return body.has_effect and any(node.primitive is host_call_p for node in body.walk())


def _checkpointed(function: Callable[[], Sequence[Value]]) -> list[Value]:
    return bind_checkpoint(*trace(function, []))


def _run(*values: Value, body: Graph) -> list[Value]:
    return body(*values)


def _stage(builder: GraphBuilder, values: Sequence[Value], params: dict[str, Graph]) -> list[Value]:
    # Only a graph that may yet be differentiated needs the node. A tape never is, so it records
    # the body's own nodes, unless `bind_every_time` has to keep a host call among them.
    if builder.is_body or will_transpose(values) or _calls_host(params["body"]):
        return builder.add_node(checkpoint_p, values, params)
    return _run(*values, **params)


def _jvp(
    _: Primitive, primals: Sequence[Value], tangents: Tangents, *, body: Graph
) -> tuple[list[Value], Tangents]:
    if not will_transpose(tangents):
        # Forward mode stores nothing itself, but reverse mode may be applied to it.
        live: list[bool] = []

        def together() -> list[Value]:
            outputs, out_tangents = jvp_values(body, primals, tangents)
            live.extend(present(out_tangents))
            return [*outputs, *pick(out_tangents, live)]

        outputs, out_tangents = cut(_checkpointed(together), len(body.outputs))
        return outputs, place(out_tangents, live)
    derivative = split_derivative(body, present(tangents))
    outputs = bind_checkpoint(body, primals)
    if not any(derivative.live):
        return outputs, [None] * len(outputs)
    graph = _tangent_graph(derivative)
    # An operand that it does not read need not be kept.
    read = {variable for node in graph.nodes for variable in node.inputs}.union(graph.outputs)
    needed = [variable in read for variable in graph.inputs]
    operands = pick([*derivative.captured, *primals, *pick(tangents, present(tangents))], needed)
    graph = Graph(tuple(pick(graph.inputs, needed)), graph.nodes, graph.outputs)
    return outputs, place(checkpoint_p.bind(*operands, body=graph), derivative.live)


def _tangent_graph(derivative: BodyDerivative) -> Graph:
    """From the primal inputs and the tangents to the live tangents. Checks and host calls that no
    residual needs are not repeated."""
    needed, primal_nodes = set(derivative.residuals), []
    for node in reversed(derivative.primal.nodes):
        if not needed.isdisjoint(node.outputs):
            primal_nodes.append(node)
            needed.update(node.inputs)
    linear, count = derivative.linear, len(derivative.residuals)
    residuals = dict(zip(linear.inputs, derivative.residuals, strict=False))
    linear_nodes = [
        Node(n.primitive, tuple([residuals.get(v, v) for v in n.inputs]), n.outputs, n.params)
        for n in linear.nodes
    ]
    inputs = (*derivative.primal.inputs, *linear.inputs[count:])
    return Graph(inputs, (*reversed(primal_nodes), *linear_nodes), linear.outputs)


def _transpose(cotangents: Tangents, *operands: Value, body: Graph) -> Tangents:
    items = [*operands, *cotangents]
    # Constants stay outside, where the compiler can use them.
    behind = [_is_transformed(item) for item in items]
    if any(behind):
        others = [item for item, flag in zip(items, behind, strict=True) if not flag]
        items = place(barrier(pick(items, behind)), behind, others)
    sparse = SparseParts(lambda position, size: True)
    inputs, seeds = cut(items, len(operands))
    results = transpose_graph(body, inputs, seeds, sparse=sparse)
    return sparse.added_to(results, sparse.values)


def _batch(
    _: Primitive, values: Sequence[Value], batched: Sequence[bool], *, body: Graph
) -> tuple[list[Value], list[bool]]:
    has_axis: list[bool] = []

    def all_members() -> list[Value]:
        outputs, flags = batch_values(body, values, batched)
        has_axis.extend(flags)
        return outputs

    return _checkpointed(all_members), has_axis


checkpoint_p = Primitive(
    "checkpoint",
    evaluate=_run,
    infer=lambda *types, body: body.output_types,
    jvp=_jvp,
    transpose=_transpose,
    batch=_batch,
    expand=_run,
    stage=_stage,
    multiple_results=True,
)
