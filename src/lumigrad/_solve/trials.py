"""Evaluates a trial step: a numerical failure inside it clears a flag, and does not raise."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import partial

import numpy as np

from .. import _primitives as P
from .._autodiff.lists import cut
from .._control import ScanOptions, cond_p, scan_p, scan_values
from .._control.branch import cond_values
from .._core import BOOL, ArrayType, Graph, Node, Value, trace, type_of
from .._core.errors import NUMERICAL_FAILURES
from .._primitives.host import host_call


def without_raising(
    function: Callable[..., Sequence[Value]], *operands: Value
) -> tuple[Value, list[Value]]:
    """Whether `function(*operands)` met no numerical failure, and its results, which otherwise
    mean nothing. Derivatives must be taken inside `function`, since custom rules are dropped."""
    graph, captured = trace(function, operands)
    is_valid, *results = _run(graph, np.True_, [*captured, *operands])
    return is_valid, results


def _run(graph: Graph, is_valid: Value, operands: Sequence[Value]) -> list[Value]:
    """The flag, and then the graph's results."""
    known = dict(zip(graph.inputs, operands, strict=True))
    for node in graph.nodes:
        values = [known.get(v, v.constant) for v in node.inputs]
        if node.has_effect:
            is_valid, *results = _run_effect(node, is_valid, values)
        else:
            results = list(node.apply(values))
        known.update(zip(node.outputs, results, strict=True))
    return [is_valid, *[known.get(v, v.constant) for v in graph.outputs]]


def _run_effect(node: Node, is_valid: Value, values: list[Value]) -> list[Value]:
    primitive, params = node.primitive, node.params
    if primitive is P.check_p:
        holds, *details = values
        if issubclass(getattr(params["failure"], "kind", Exception), NUMERICAL_FAILURES):
            return [P.bitwise_and(is_valid, holds)]
        # After a failure the values are garbage, which may upset any other check.
        P.check(P.bitwise_or(holds, P.invert(is_valid)), params["failure"], *details)
        return [is_valid]
    if primitive is cond_p:
        sides = [
            partial(_run, params[side], is_valid, values[1:]) for side in ("if_true", "if_false")
        ]
        return cond_values(values[0], *sides)
    if primitive is scan_p:
        return _run_loop(node, is_valid, values)
    if (expand := primitive.expand) is not None:

        def expansion(*operands: Value) -> Sequence[Value]:
            result = expand(*operands, **params)
            return result if primitive.multiple_results else [result]

        graph, captured = trace(expansion, values)
        return _run(graph, is_valid, [*captured, *values])
    types = [ArrayType((), BOOL), *map(type_of, node.outputs)]
    name = params.get("name", primitive.name)
    return host_call(partial(_evaluate_or_flag, node), [is_valid, *values], types, name)


def _run_loop(node: Node, is_valid: Value, values: list[Value]) -> list[Value]:
    params = node.params
    (count,), consts, start, xs = cut(values, 1, params["consts"], params["carries"])

    def step(carry: list[Value], x: list[Value]) -> list[Value]:
        flag, *results = _run(params["body"], carry[-1], [*consts, *carry[:-1], *x])
        after, y = cut(results, len(start))
        return [*after, flag, *y]

    loop = ScanOptions(**{field.name: params[field.name] for field in fields(ScanOptions)})
    steps, carry, ys = scan_values(step, [*start, is_valid], xs, loop, count)
    return [carry[-1], steps, *carry[:-1], *ys]


def _evaluate_or_flag(node: Node, is_valid: np.ndarray, *arrays: np.ndarray) -> list[Value]:
    """For an operation that runs in Python and raises by itself."""
    if is_valid:
        try:
            return [np.True_, *node.apply(arrays)]
        except NUMERICAL_FAILURES:
            pass
    return [np.False_, *[np.zeros(v.shape, v.dtype) for v in node.outputs]]
