"""Local rewrites that remove work without changing any result beyond rounding."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from .. import _primitives as P
from .._core import (
    Graph,
    GraphTracer,
    Node,
    Primitive,
    PrimitiveParams,
    Results,
    Shape,
    Value,
    Variable,
    active,
    compact,
    full,
    type_of,
)
from . import linalg
from .dead_pieces import eliminate_dead_pieces
from .definitions import MatchingBuilder

# For a primitive, a function of its operands and parameters that gives a cheaper form, or None.
Rules = Mapping[Primitive, Callable[..., Value | None]]


class Simplifier(MatchingBuilder):
    """A builder that expands and rewrites each primitive as it is bound. Other passes record
    through it too, so their output is already simplified."""

    def __init__(self, rules: Rules | None = None) -> None:
        super().__init__()
        self._rules = rules or {}

    def process(
        self, primitive: Primitive, values: Sequence[Value], params: PrimitiveParams
    ) -> Results:
        rule = self._rules.get(primitive)
        if rule is not None and (result := rule(*values, **params)) is not None:
            return result
        rule = linalg.RULES.get(primitive)
        if rule is not None and (result := rule(self, primitive, *values, **params)) is not None:
            return result
        if primitive.expand is not None:
            return primitive.expand(*values, **params)
        if primitive is P.check_p and isinstance(values[0], np.ndarray | np.generic) and values[0]:
            return []
        if primitive.multiple_results:
            return self.define(primitive, values, params)
        rule = _elementwise if primitive.elementwise else _RULES.get(primitive)
        result = _with_empty(primitive, values, params)
        if result is None and rule is not None:
            result = rule(self, primitive, *values, **params)
        if result is None:
            result = self.define(primitive, values, params)
            if 0 in result.shape:
                return np.zeros(result.shape, result.dtype)
        return result


def reapply(node: Node, values: Sequence[Value]) -> Sequence[Value]:
    """Like `Node.apply`, but a loop or a branch is recorded even if all its operands are constants,
    instead of being run at compile time."""
    if node.primitive.multiple_results and active.body is not None:
        return active.body.process(node.primitive, values, node.params)
    return node.apply(values)


def simplify(graph: Graph, rules: Rules | None = None) -> Graph:
    """The graph with its composite primitives expanded and the local rewrites applied. `rules` are
    tried before the built-in ones."""
    graph = eliminate_dead_pieces(graph)
    uses = Counter(variable for node in graph.nodes for variable in node.inputs)
    uses.update(graph.outputs)
    with Simplifier(rules) as builder:
        known: dict[Variable, Value] = {v: builder.new_input(v) for v in graph.inputs}
        sole_use = set()
        for node in graph.nodes:
            values = [known.get(v, v.constant) for v in node.inputs]
            product = node.primitive is P.transpose_p and node.inputs[0] in sole_use
            if product and (definition := builder.made_by(values[0], P.contract_p)):
                left, right, result = definition.params["labels"]
                order = [result[axis] for axis in node.params["order"]]
                first, second = definition.values
                results = [P.contract(first, second, left, right, order)]
            elif node.primitive.multiple_results:
                params = node.with_bodies(lambda body: simplify(body, rules)).params
                results = builder.process(node.primitive, values, params)
            else:
                results = list(node.apply(values))
                if node.primitive is P.contract_p and uses[node.outputs[0]] == 1:
                    sole_use.add(node.outputs[0])
            known.update(zip(node.outputs, results, strict=True))
        return builder.finish([known.get(v, v.constant) for v in graph.outputs])[0]


def _with_empty(primitive: Primitive, values: Sequence[Value], params: PrimitiveParams) -> Value:
    """The result of a primitive that has an empty operand, so that kernels never meet one."""
    if primitive.effect or not any(0 in value.shape for value in values):
        return None
    if primitive.overwrites:
        return values[0]
    kept = [i for i, value in enumerate(values) if 0 not in value.shape]
    if primitive is P.assemble_p and kept:
        regions = [params["regions"][i] for i in kept]
        return P.assemble(params["shape"], regions, [values[i] for i in kept])
    if primitive in (P.assemble_p, P.contract_p, P.gather_p, P.fold_p):
        shape, dtype = primitive.infer(*map(type_of, values), **params)
        return full(shape, 0, dtype)
    if not kept:
        return primitive.evaluate(*[np.zeros(v.shape, v.dtype) for v in values], **params)
    return None


def _is_one(value: Value) -> bool:
    if type(value) is GraphTracer:
        return False
    data = compact(np.asarray(value))
    return data.size == 1 and data.item() == 1


def _elementwise(
    builder: Simplifier, primitive: Primitive, *values: Value, **params: object
) -> Value:
    """Drops multiplications by one, and computes once along axes where all operands are
    broadcast."""
    if primitive in (P.multiply, P.divide) and _is_one(values[1]):
        return values[0]
    if primitive is P.multiply and _is_one(values[0]):
        return values[1]
    shape = values[0].shape
    if shape and (axes := sorted(set.intersection(*map(builder.repeated_axes, values)))):
        smaller = [builder.squeezed(value, axes) for value in values]
        return P.broadcast(primitive.bind(*smaller, **params), shape, axes)
    return None


def _reshape(builder: Simplifier, _: Primitive, x: Value, *, shape: Shape) -> Value:
    inner = builder.made_by(x, P.reshape_p)
    return P.reshape(inner.values[0], shape) if inner else None


def _transpose(builder: Simplifier, _: Primitive, x: Value, *, order: Shape) -> Value:
    inner = builder.made_by(x, P.transpose_p)
    if inner is None:
        return None
    return P.transpose(inner.values[0], [inner.params["order"][i] for i in order])


def _broadcast(builder: Simplifier, _: Primitive, x: Value, *, shape: Shape, axes: Shape) -> Value:
    inner = builder.made_by(x, P.broadcast_p)
    if inner is None:
        return None
    own = P.without(range(len(shape)), axes)
    return P.broadcast(
        inner.values[0], shape, sorted([*axes, *(own[i] for i in inner.params["axes"])])
    )


def _slice(builder: Simplifier, _: Primitive, x: Value, *, region: P.Region) -> Value:
    if inner := builder.made_by(x, P.slice_p):
        pairs = zip(inner.params["region"], P.regions.as_slices(region), strict=True)
        return P.take_region(inner.values[0], [outer[part] for outer, part in pairs])
    if (inner := builder.made_by(x, P.update_p)) and inner.params["region"] == region:
        return inner.values[1]
    # Searching a long list for each of its pieces would be quadratic.
    if (inner := builder.made_by(x, P.assemble_p)) and len(inner.values) <= 64:
        regions = inner.params["regions"]
        if region in regions and P.regions.coverage(x.shape, regions)[0]:
            return inner.values[regions.index(region)]
    return None


def _contract(builder: Simplifier, primitive: Primitive, *pair: Value, labels: P.Labels) -> Value:
    """Folds transpositions and broadcasts into a product. One that reuses no element becomes a
    multiplication and a sum."""
    operands, parts = list(pair), [list(part) for part in labels]
    for side, operand in enumerate(pair):
        if inner := builder.made_by(operand, P.transpose_p):
            operands[side] = inner.values[0]
            parts[side] = [labels[side][axis] for axis in P.inverse_order(inner.params["order"])]
            return P.contract(operands[0], operands[1], *parts)
        # Broadcast rows, such as the seeds of a derivative, are multiplied only once.
        own = [i for i in builder.repeated_axes(operand) if labels[side][i] not in labels[1 - side]]
        if own := sorted(axis for axis in own if operand.shape[axis] > 1):
            axes = sorted(labels.result.index(labels[side][axis]) for axis in own)
            operands[side] = builder.squeezed(operand, own)
            parts[side] = list(P.without(parts[side], own))
            parts[2] = list(P.without(parts[2], axes))
            shape = primitive.infer(*map(type_of, pair), labels=labels).shape
            return P.broadcast(P.contract(operands[0], operands[1], *parts), shape, axes)
    summed = [label for label in labels.left if label not in labels.result]
    if summed and set(labels.left) != set(labels.right):
        return None
    # An outer product, or a dot product of arrays of the same shape. Register tiles would gain
    # nothing, and the elementwise form fuses with its neighbours.
    sizes = P.contraction.label_sizes(pair[0], pair[1], labels)
    order = [*labels.result, *summed]

    def spread(operand: Value, own: Sequence[int]) -> Value:
        operand = P.transpose(operand, [own.index(label) for label in order if label in own])
        missing = [axis for axis, label in enumerate(order) if label not in own]
        return P.broadcast(operand, [sizes[label] for label in order], missing)

    product = P.multiply(spread(pair[0], labels.left), spread(pair[1], labels.right))
    return P.reduce_sum(product, range(len(labels.result), len(order)))


_RULES: dict[Primitive, Callable[..., Value]] = {
    P.reshape_p: _reshape,
    P.transpose_p: _transpose,
    P.broadcast_p: _broadcast,
    P.slice_p: _slice,
    P.contract_p: _contract,
}
