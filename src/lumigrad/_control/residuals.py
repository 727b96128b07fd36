"""Splitting a body's derivative into a primal graph and a linear one, with little kept between."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from .._autodiff import linearize
from .._core import Graph, Value, Variable, trace


class BodyDerivative(NamedTuple):
    """`primal(*captured, *inputs)` gives the body's outputs. `linear(*residuals, *tangents)` gives
    the tangents of those that are `live`; the residuals are variables of `primal`."""

    primal: Graph
    captured: list[Value]
    residuals: tuple[Variable, ...]
    linear: Graph
    live: list[bool]


def split_derivative(body: Graph, wanted: Sequence[bool]) -> BodyDerivative:
    """Linearise `body` by its `wanted` inputs."""
    found = []

    def primal(*inputs: Value) -> list[Value]:
        found.append(linearize(body, inputs, wanted))
        return [*found[0].outputs, *found[0].residuals]

    graph, captured = trace(primal, body.input_types)
    count = len(body.outputs)
    primal_graph = Graph(graph.inputs, graph.nodes, graph.outputs[:count])
    return BodyDerivative(
        primal_graph, captured, graph.outputs[count:], found[0].graph, found[0].live
    )


class ResidualPlan(NamedTuple):
    """How to get the residuals back. `restore` computes them from variables of the primal graph:
    the `invariant` ones, then those `at_hand`, which are kept anyway, then the `stored` ones."""

    invariant: tuple[Variable, ...]
    at_hand: tuple[Variable, ...]
    stored: tuple[Variable, ...]
    restore: Graph


def plan_residuals(
    derivative: BodyDerivative, fixed: Collection[Variable], at_hand: Collection[Variable]
) -> ResidualPlan:
    """Choose what to store. `fixed` inputs are the same at every step, and variables `at_hand`
    are kept anyway."""
    graph, residuals = derivative.primal, set(derivative.residuals)
    invariant, free = set(fixed), set(at_hand)
    hoisted = set(fixed)
    stored = {v for v in graph.inputs if v in residuals and v not in invariant and v not in free}
    # What must be stored to have each variable; a variable that is absent needs itself.
    needs: dict[Variable, set[Variable]] = {v: set() for v in (*fixed, *at_hand)}
    for node in graph.nodes:
        inputs = [v for v in node.inputs if v.constant is None]
        if invariant.issuperset(inputs) and not node.has_effect:
            invariant.update(node.outputs)
            # A view is free inside the loop, and would be a copy as its operand.
            hoisted.update(() if node.primitive.view else node.outputs)
            needs.update((v, set()) for v in node.outputs)
        elif node.primitive.cheap and node.outputs[0] not in free:
            sources = set().union(*[needs.get(v, {v}) for v in inputs]) - stored
            if _bytes(sources) <= _bytes(node.outputs):
                needs[node.outputs[0]] = sources
        for variable in residuals.intersection(node.outputs):
            stored |= needs.get(variable, {variable})

    given = hoisted | free | stored
    nodes = [n for n in graph.nodes if given.isdisjoint(n.outputs) and not n.has_effect]
    needed = Graph((), tuple(nodes), derivative.residuals).pruned().nodes
    read = [*(v for node in needed for v in node.inputs), *derivative.residuals]
    used = [v for v in dict.fromkeys(read) if v in given and v.constant is None]
    groups = (
        tuple(v for v in used if v in hoisted),
        tuple(v for v in used if v in free and v not in hoisted),
        tuple(v for v in used if v in stored),
    )
    return ResidualPlan(*groups, Graph(sum(groups, ()), needed, derivative.residuals))


def subgraph(graph: Graph, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Graph:
    """The pure part of `graph` that leads from `inputs` to `outputs`."""
    nodes = tuple(node for node in graph.nodes if not node.has_effect)
    return Graph(tuple(inputs), nodes, tuple(outputs)).pruned()


def with_outputs(graph: Graph, extra: Sequence[Variable]) -> Graph:
    return Graph(graph.inputs, graph.nodes, (*graph.outputs, *extra)).pruned()


def _bytes(variables: Iterable[Variable]) -> int:
    return sum(v.nbytes for v in variables)
