"""The "cond" primitive: `bind(predicate, *operands, if_true=, if_false=)` runs one graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .. import _primitives as P
from .._autodiff import jvp_values, transpose_graph, will_transpose
from .._autodiff.batching import batch_values, repeated, with_batch_where
from .._autodiff.lists import cut, either, pick, place, present
from .._autodiff.sparse_parts import SparseParts
from .._core import (
    BOOL,
    ArrayType,
    Graph,
    Primitive,
    Results,
    Tangents,
    Tracer,
    Value,
    Variable,
    trace,
    zeros,
)
from .._core.errors import GraphError
from .._primitives.host import bind_every_time
from .._primitives.rules import batch_size
from .dependence import cond_dependence
from .masking import any_member, run_where, select_members
from .residuals import plan_residuals, split_derivative, with_outputs

BranchFunction = Callable[[], Sequence[Value]]


def cond_values(predicate: Value, if_true: BranchFunction, if_false: BranchFunction) -> list[Value]:
    """The results of one of two functions, which reach their operands by closure."""
    if not isinstance(predicate, Tracer):
        return list(if_true() if predicate else if_false())
    traced = [trace(branch, []) for branch in (if_true, if_false)]
    operands = list(dict.fromkeys(value for _, captured in traced for value in captured))
    graphs = []
    for graph, captured in traced:
        own = dict(zip(captured, graph.inputs, strict=True))
        inputs = tuple(own.get(value) or Variable(value.shape, value.dtype) for value in operands)
        graphs.append(Graph(inputs, graph.nodes, graph.outputs))
    params = {"if_true": graphs[0], "if_false": graphs[1]}
    return bind_every_time(cond_p, [predicate, *operands], params)


def _either_branch(predicate: Value, run: Callable[[Any], Any], *sides: Any) -> list[Value]:
    """`run` on the first of two `sides` if `predicate` holds, and else on the second."""
    return cond_values(predicate, *[partial(run, side) for side in sides])


def _infer(
    predicate: ArrayType, *operands: ArrayType, if_true: Graph, if_false: Graph
) -> list[ArrayType]:
    if (
        predicate != ((), BOOL)
        or not list(operands) == if_true.input_types == if_false.input_types
        or if_true.output_types != if_false.output_types
    ):
        raise GraphError(f"cond: the operands and branches do not fit:\n{if_true}\n{if_false}")
    return if_true.output_types


def _jvp(
    _: Primitive, primals: list[Value], tangents: Tangents, *, if_true: Graph, if_false: Graph
) -> tuple[Results, Results]:
    (predicate, *operands), tangents = primals, tangents[1:]
    if not isinstance(predicate, Tracer):
        return jvp_values(if_true if predicate else if_false, operands, tangents)
    splits = [split_derivative(graph, present(tangents)) for graph in (if_true, if_false)]
    live = either(splits[0].live, splits[1].live)
    types = if_true.output_types

    def dense(out_tangents: Sequence[Value | None]) -> list[Value]:
        return pick(map(P.instantiate, out_tangents, types), live)

    if not will_transpose(tangents):

        def together(graph: Graph) -> list[Value]:
            outputs, out_tangents = jvp_values(graph, operands, tangents)
            return [*outputs, *dense(out_tangents)]

        outputs, out_tangents = cut(
            _either_branch(predicate, together, if_true, if_false), len(types)
        )
        return outputs, place(out_tangents, live)

    plans = [plan_residuals(s, (), [*s.primal.inputs, *s.primal.outputs]) for s in splits]

    # Each branch returns its own residuals, and zeros in place of the other's.
    def primal(side: int) -> list[Value]:
        graph = with_outputs(splits[side].primal, plans[side].stored)
        outputs, stored = cut(graph(*splits[side].captured, *operands), len(types))
        blank = [zeros(variable) for variable in plans[1 - side].stored]
        return [*outputs, *blank, *stored] if side else [*outputs, *stored, *blank]

    outputs, *kept = cut(_either_branch(predicate, primal, 0, 1), len(types), len(plans[0].stored))

    def linear(side: int) -> list[Value]:
        split, plan = splits[side], plans[side]
        variables = [*split.primal.outputs, *split.primal.inputs]
        known = dict(zip(variables, [*outputs, *split.captured, *operands], strict=True))
        residuals = plan.restore(*[known[variable] for variable in plan.at_hand], *kept[side])
        out_tangents = split.linear(*residuals, *pick(tangents, present(tangents)))
        return dense(place(out_tangents, split.live))

    return outputs, place(_either_branch(predicate, linear, 0, 1), live)


def _transpose(
    cotangents: Tangents, predicate: Value, *operands: Value, if_true: Graph, if_false: Graph
) -> list[Value | None]:
    if not isinstance(predicate, Tracer):
        return [None, *transpose_graph(if_true if predicate else if_false, operands, cotangents)]
    # An operand that neither branch gives a cotangent gets none, not a zero.
    reached = [False] * len(operands)

    def is_small(position: int, size: int) -> bool:
        return 4 * size <= math.prod(operands[position].shape)

    graphs, sparse = (if_true, if_false), (SparseParts(is_small), SparseParts(is_small))

    def transposed(side: int) -> list[Value]:
        results = transpose_graph(graphs[side], operands, cotangents, sparse=sparse[side])
        reached[:] = either(reached, present(results))
        # The parts of the other branch add zero at position zero.
        own, blank = sparse[side].values, list(map(zeros, sparse[1 - side].values))
        dense = pick(map(P.instantiate, results, operands), reached)
        return [*dense, *blank, *own] if side else [*dense, *own, *blank]

    # Both branches must give the same outputs, so the first needs to know those of the second.
    trace(partial(transposed, 1), [])
    outputs = _either_branch(predicate, transposed, 0, 1)
    dense, *parts = cut(outputs, sum(reached), len(sparse[0].values))
    return [
        None,
        *sparse[1].added_to(sparse[0].added_to(place(dense, reached), parts[0]), parts[1]),
    ]


def _batch(
    _: Primitive, values: list[Value], batched: list[bool], *, if_true: Graph, if_false: Graph
) -> tuple[Results, Results]:
    size = batch_size(values, batched)
    (predicate, *operands), flags = values, batched[1:]
    types = if_true.output_types
    if batched[0]:

        def where(mask: Value, graph: Graph) -> list[Value]:
            return cond_values(
                any_member(mask),
                lambda: run_where(graph, mask, operands, flags),
                lambda: [repeated(zeros(like), size) for like in types],
            )

        pairs = zip(where(predicate, if_true), where(P.invert(predicate), if_false), strict=True)
        return [select_members(predicate, *pair) for pair in pairs], [True] * len(types)

    # A result keeps no batch axis if neither branch gives it one: it may be a predicate or a size.
    wanted = [False] * len(types)

    def run(graph: Graph) -> list[Value]:
        outputs, has_axis = batch_values(graph, operands, flags)
        wanted[:] = either(wanted, has_axis)
        return with_batch_where(outputs, has_axis, wanted, size)

    trace(partial(run, if_false), [])  # so that `wanted` is complete when `if_true` is traced
    return _either_branch(predicate, run, if_true, if_false), wanted


cond_p = Primitive(
    "cond",
    evaluate=lambda predicate, *operands, if_true, if_false: (if_true if predicate else if_false)(
        *operands
    ),
    infer=_infer,
    jvp=_jvp,
    transpose=_transpose,
    batch=_batch,
    dependence=cond_dependence,
    multiple_results=True,
)
