"""The primitives behind custom derivative rules, on values.

"custom_call" is a function with its rules. It is recorded as a node only in a control-flow body,
which may be differentiated later; elsewhere the function just runs. "custom_tangent" stands for its
derivative in a linear graph, and transposing that calls the user's backward rule.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from .. import _primitives as P
from .._core import (
    ArrayType,
    Graph,
    GraphBuilder,
    Linear,
    Primitive,
    PrimitiveParams,
    Results,
    Tangents,
    Value,
    ValueFunction,
    is_differentiable,
    trace,
    type_of,
)
from .._primitives.rules import batch_size
from .batching import batch_all, batch_values, with_batch_where
from .closures import closure_error
from .cotangents import CotangentPart, conjugated, densified
from .forward import NoForwardMode
from .linear_builder import will_transpose
from .lists import cut, pick, place, present

# From the residuals and each output's cotangent to each operand's, which may be None or sparse.
# Complex ones are gradients, as `pull_back` takes and gives them.
Backward = Callable[[list[Value], list[Value]], Sequence[CotangentPart]]


class CustomRules(NamedTuple):
    name: str
    jvp: Callable[[list[Value], Tangents], tuple[list[Value], Tangents]] | None
    # From the operands to the outputs, the residuals and the backward function.
    vjp: Callable[[list[Value]], tuple[list[Value], list[Value], Backward]] | None


def custom_call(
    function: ValueFunction, rules: CustomRules, operands: Sequence[Value]
) -> list[Value]:
    return custom_call_p.bind(*operands, function=function, rules=rules, closed=0)


def _run(*values: Value, function: ValueFunction, rules: CustomRules, closed: int) -> list[Value]:
    """The first `closed` operands are the function's closure, which the rules do not get."""
    return list(function(*values))


def _stage(builder: GraphBuilder, values: Sequence[Value], params: PrimitiveParams) -> list[Value]:
    if not builder.is_body:
        return _run(*values, **params)
    if isinstance(params["function"], Graph):
        return builder.add_node(custom_call_p, values, params)
    graph, captured = trace(params["function"], values)
    rules = params["rules"]
    if any(value.level.is_body or value.level.rank > builder.rank for value in captured):
        # These values will be gone by the time that a rule could run.
        rules = CustomRules(rules.name, _refuse_closure, None)
    closed = len(captured) + params["closed"]
    return custom_call_p.bind(*captured, *values, function=graph, rules=rules, closed=closed)


def _refuse_closure(*_: object) -> NoReturn:
    raise closure_error()


def _no_forward_mode(*_: object, name: str, **params: object) -> NoReturn:
    raise NoForwardMode(
        f"{name}: a custom_vjp function has no forward mode. Use lg.grad, lg.vjp or "
        "mode='reverse', or give the rule with lg.custom_jvp."
    )


def _jvp(
    _: Primitive,
    primals: list[Value],
    tangents: Tangents,
    *,
    function: ValueFunction,
    rules: CustomRules,
    closed: int,
) -> tuple[Results, Results]:
    if any(present(tangents[:closed])):
        raise closure_error()
    primals, tangents = primals[closed:], tangents[closed:]
    if rules.vjp is None or not will_transpose(tangents):
        if rules.jvp is None:
            _no_forward_mode(name=rules.name)
        return rules.jvp(primals, tangents)
    outputs, residuals, backward = rules.vjp(primals)
    out_tangents = custom_tangent_p.bind(
        *residuals,
        *pick(tangents, present(tangents)),
        backward=backward,
        live=tuple(present(tangents)),
        types=tuple(map(type_of, outputs)),
        name=rules.name,
    )
    return outputs, [
        tangent if is_differentiable(tangent.dtype) else None for tangent in out_tangents
    ]


def _batch(
    _: Primitive,
    values: list[Value],
    batched: list[bool],
    *,
    function: ValueFunction,
    rules: CustomRules,
    closed: int,
) -> tuple[Results, Results]:
    size, flags = batch_size(values, batched), batched[closed:]

    def jvp(primals: list[Value], tangents: Tangents) -> tuple[list[Value], Tangents]:
        given = present(tangents)
        live: list[bool] = []

        def one_member(*inputs: Value) -> list[Value]:
            assert rules.jvp is not None
            operands, seeds = cut(inputs, len(primals))
            outputs, out_tangents = rules.jvp(operands, place(seeds, given))
            live.extend(present(out_tangents))
            return [*outputs, *pick(out_tangents, live)]

        inputs = [*primals, *pick(tangents, given)]
        results = batch_all(one_member, inputs, [*flags, *pick(flags, given)], size)
        outputs, out_tangents = cut(results, len(live))
        return outputs, place(out_tangents, live)

    def vjp(primals: list[Value]) -> tuple[list[Value], list[Value], Backward]:
        found: list[Any] = []

        def one_member(*inputs: Value) -> list[Value]:
            assert rules.vjp is not None
            outputs, residuals, backward = rules.vjp(list(inputs))
            found.extend([len(outputs), backward, list(map(type_of, inputs))])
            return [*outputs, *residuals]

        results, has_axis = batch_values(one_member, primals, flags)
        count, backward, types = found
        outputs = with_batch_where(results[:count], has_axis[:count], [True] * count, size)
        return outputs, results[count:], _batched(backward, has_axis[count:], types, flags, size)

    batched_rules = CustomRules(rules.name, jvp if rules.jvp else None, vjp if rules.vjp else None)
    if any(batched[:closed]):
        batched_rules = CustomRules(rules.name, _refuse_closure, None)
    outputs = custom_call_p.bind(
        *values,
        function=lambda *inputs: batch_all(function, inputs, batched, size),
        rules=batched_rules,
        closed=closed,
    )
    return outputs, [True] * len(outputs)


def _batched(
    backward: Backward, kept: list[bool], types: Sequence[ArrayType], flags: list[bool], size: int
) -> Backward:
    def one_member(*inputs: Value) -> list[Value]:
        return list(map(densified, backward(*cut(inputs, len(kept))), types))

    def all_members(residuals: list[Value], cotangents: list[Value]) -> list[Value]:
        results = batch_all(
            one_member, [*residuals, *cotangents], [*kept, *[True] * len(cotangents)], size
        )
        return [x if flag else P.reduce_sum(x, [0]) for x, flag in zip(results, flags, strict=True)]

    return all_members


custom_call_p = Primitive(
    "custom_call",
    evaluate=_run,
    infer=lambda *types, function, rules, closed: function.output_types,
    jvp=_jvp,
    batch=_batch,
    expand=_run,
    stage=_stage,
    multiple_results=True,
)


def _transpose(
    cotangents: Tangents,
    *operands: Value,
    backward: Backward,
    live: tuple[bool, ...],
    types: Sequence[ArrayType],
    name: str,
) -> Tangents:
    residuals, tangents = cut(operands, len(operands) - sum(live))
    seeds = conjugated(map(P.instantiate, cotangents, types))
    parts = conjugated(pick(backward(residuals, seeds), live))
    pairs = zip(parts, tangents, strict=True)
    return [*[None] * len(residuals), *[x if isinstance(t, Linear) else None for x, t in pairs]]


custom_tangent_p = Primitive(
    "custom_tangent",
    evaluate=_no_forward_mode,
    infer=lambda *operands, backward, live, types, name: list(types),
    jvp=_no_forward_mode,
    batch=_no_forward_mode,
    transpose=_transpose,
    multiple_results=True,
)
