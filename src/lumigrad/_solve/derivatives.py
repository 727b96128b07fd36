"""Derivatives that a solver computes by solving another problem, in forward and reverse mode."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _primitives as P
from .._autodiff import NoForwardMode, jvp_values, linearize
from .._autodiff.batching import batch_all
from .._autodiff.custom_call import (
    CustomRules,
    Tangents,
    custom_call,
    custom_call_p,
    custom_tangent_p,
)
from .._autodiff.linear_builder import LinearBuilder, will_transpose
from .._autodiff.lists import cut, pick, present
from .._core import (
    FLOAT64,
    ArrayType,
    DeviceValue,
    Graph,
    GraphBuilder,
    Linear,
    Primitive,
    Tracer,
    Value,
    ValueFunction,
    type_of,
    zeros,
)
from .._primitives import linalg
from .._primitives.rules import batch_size
from .states import State, choose, flattened, unflattened

# `map(point, vectors)`, which is linear in the tangents or cotangents `vectors`.
LinearMap = Callable[[list[Value], list[Value]], Sequence[Value]]
JVPRule = Callable[[list[Value], Tangents], tuple[list[Value], Tangents]]


def with_jvp(function: ValueFunction, rule: JVPRule, operands: Sequence[Value]) -> list[Value]:
    """`function(*operands)`, whose JVP is `rule(operands, tangents)`."""
    if all(isinstance(x, DeviceValue) or not isinstance(x, Tracer) for x in operands):
        return list(function(*operands))
    return custom_call(function, CustomRules("solver", rule, None), operands)


def linear_call(
    forward: LinearMap,
    backward: LinearMap,
    point: list[Value],
    tangents: list[Value],
    results: Sequence[Value],
    reverse_only: bool = False,
) -> list[Value]:
    """`forward(point, tangents)`, a linear map to values like `results`. Reverse mode calls its
    transpose, `backward`, instead. `reverse_only` makes lg.jacobian choose that mode."""
    if not will_transpose(tangents):
        return list(forward(point, tangents))
    params = {"backward": backward, "types": tuple(map(type_of, results))}
    if reverse_only:
        live = (True,) * len(tangents)
        return custom_tangent_p.bind(*point, *tangents, live=live, name="solver", **params)
    return linear_call_p.bind(*point, *tangents, forward=forward, fixed=len(point), **params)


def at_unit_scale(
    solver: Callable[[list[Value]], list[Value]], seeds: list[Value], size: Value
) -> list[Value]:
    """`solver(seeds)` for a linear solver. The seeds are divided by their `size` first, and the
    results multiplied by it, so that the solver's absolute tolerance means the same at any size.
    Seeds that are not finite give NaN, as they do in other derivatives."""
    finite = P.is_finite(size)
    unit = P.select(P.less(0, size), size, 1)

    def rescaled(operation: Callable[[Value, Value], Value], x: Value, factor: Value) -> Value:
        wide = P.cast(x, FLOAT64)  # the factor may be beyond the range of float32
        return P.cast(operation(wide, P.broadcast_like(factor, wide)), x.dtype)

    units = choose(finite, [rescaled(P.divide, x, unit) for x in seeds], list(map(zeros, seeds)))
    return [rescaled(P.multiply, x, P.select(finite, unit, math.nan)) for x in solver(units)]


def has_forward_mode(graph: Graph) -> bool:
    return all(n.params["rules"].jvp for n in graph.walk() if n.primitive is custom_call_p)


def push_forward(
    graph: Graph, primals: Sequence[Value], tangents: Sequence[Value | None]
) -> tuple[list[Value], list[Value]]:
    """The graph's results and their tangents, also where it has only reverse rules."""
    try:
        outputs, slopes = jvp_values(graph, primals, tangents)
    except NoForwardMode:
        # The pullback is linear, so its own pullback is the derivative that we want.
        first = linearize(graph, primals, present(tangents))
        seeds = pick(tangents, present(tangents))
        second = linearize(
            lambda *cotangents: list(map(P.instantiate, first.pull_back(cotangents), seeds)),
            list(map(zeros, first.outputs)),
        )
        outputs, slopes = first.outputs, second.pull_back(seeds)
    return outputs, list(map(P.instantiate, slopes, outputs))


def square_jacobian(graph: Graph, fixed: Sequence[Value], x: State) -> Value:
    """The matrix of derivatives of `graph(*fixed, *x)`, whose results are like `x`, by `x`."""
    vector = flattened(x)
    basis = np.eye(*vector.shape, dtype=vector.dtype)

    def column(unit: Value) -> list[Value]:
        seeds = [*[None] * len(fixed), *unflattened(unit, x)]
        return [flattened(push_forward(graph, [*fixed, *x], seeds)[1])]

    return P.transpose(batch_all(column, [basis], [True], len(basis))[0], (1, 0))


def solver(matrix: Value) -> Callable[[Value], Value]:
    """The function from a vector b to x in `matrix @ x = b`. A singular matrix gives inf or NaN."""
    solve = linalg.solver(matrix, name="")
    return lambda b: P.reshape(solve(P.reshape(b, (*b.shape, 1))), b.shape)


def _run(*values: Value, forward: LinearMap, fixed: int, **_: object) -> list[Value]:
    return list(forward(*cut(values, fixed)))


def _stage(builder: GraphBuilder, values: Sequence[Value], params: dict[str, Any]) -> list[Value]:
    if builder.is_body or isinstance(builder, LinearBuilder):  # these may be transposed later
        return builder.add_node(linear_call_p, values, params)
    return _run(*values, **params)


def _jvp(
    _: Primitive, primals: list[Value], tangents: Tangents, **params: Any
) -> tuple[list[Value], Tangents]:
    return jvp_values(lambda *values: _run(*values, **params), primals, tangents)


def _transpose(
    cotangents: Tangents,
    *operands: Value,
    backward: LinearMap,
    fixed: int,
    types: Sequence[ArrayType],
    **_: object,
) -> Tangents:
    point, tangents = cut(operands, fixed)
    pairs = zip(backward(point, list(map(P.instantiate, cotangents, types))), tangents, strict=True)
    return [*[None] * fixed, *[x if isinstance(t, Linear) else None for x, t in pairs]]


def _batch(
    _: Primitive,
    values: list[Value],
    batched: list[bool],
    *,
    forward: LinearMap,
    backward: LinearMap,
    fixed: int,
    types: Sequence[ArrayType],
) -> tuple[list[Value], list[bool]]:
    size = batch_size(values, batched)
    of_point, of_tangents = cut(batched, fixed)

    def each_lane(function: LinearMap, operands: list[Value], flags: list[bool]) -> list[Value]:
        return batch_all(lambda *x: function(*cut(x, fixed)), operands, of_point + flags, size)

    def summed(point: list[Value], cotangents: list[Value]) -> list[Value]:
        parts = each_lane(backward, point + cotangents, [True] * len(cotangents))
        pairs = zip(parts, of_tangents, strict=True)
        return [x if flag else P.reduce_sum(x, [0]) for x, flag in pairs]

    results = linear_call_p.bind(
        *values,
        forward=lambda point, tangents: each_lane(forward, point + tangents, of_tangents),
        backward=summed,
        fixed=fixed,
        types=tuple(ArrayType((size, *like.shape), like.dtype) for like in types),
    )
    return results, [True] * len(results)


linear_call_p = Primitive(
    "linear_call",
    evaluate=_run,
    infer=lambda *operands, types, **params: list(types),
    jvp=_jvp,
    batch=_batch,
    transpose=_transpose,
    expand=_run,
    stage=_stage,
    multiple_results=True,
)
