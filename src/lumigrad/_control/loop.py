"""The "scan" primitive, which is every loop.

    bind(count, *consts, *carry, *xs, body=, length=, consts=, carries=, reverse=, conditional=,
         padded=, backward=) -> [steps, *carry, *ys]

The body maps `(*consts, *carry, *x)` to `(*carry, *y)`. The loop visits the first `count` rows of
the xs and ys, last first if `reverse`. If `conditional`, it stops before any step at which the
first carry is false. Rows of the ys that it did not visit are zero if `padded`, else unspecified.
A `backward` loop is the transpose of another, so it carries cotangents.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .. import _primitives as P
from .._autodiff import jvp_values, transpose_graph, will_transpose
from .._autodiff.batching import batch_values, repeated, with_batch_where
from .._autodiff.lists import cut, either, negated, pick, place, present
from .._autodiff.sparse_parts import SparseParts
from .._core import (
    INT64,
    ArrayType,
    Graph,
    Linear,
    Primitive,
    Results,
    Tangents,
    Tracer,
    Typed,
    Value,
    full,
    trace,
    zeros,
)
from .._core.errors import GraphError
from .._core.typing import Function
from .._primitives.accumulation import accumulator
from .._primitives.host import bind_every_time
from .._primitives.rules import batch_size
from .dependence import scan_dependence
from .masking import any_member, run_where, select_members
from .recomputing import bind_checkpoint
from .residuals import plan_residuals, split_derivative, subgraph, with_outputs
from .segments import segment_length

# From the carry and a row of each x to the next carry and then a row of each y.
StepFunction = Callable[[list[Value], list[Value]], Sequence[Value]]


@dataclass(frozen=True)
class ScanOptions:
    """The parameters of a scan that are not about its body. The module's docstring explains
    them."""

    length: int
    reverse: bool = False
    conditional: bool = False
    padded: bool = False
    backward: bool = False


class ScanResult(NamedTuple):
    steps: Value
    carry: list[Value]
    ys: list[Value]


def row_type(stacked: Typed) -> ArrayType:
    return ArrayType(stacked.shape[1:], stacked.dtype)


def trace_step(
    step: StepFunction, carry: Sequence[Typed], xs: Sequence[Typed]
) -> tuple[Graph, list[Value]]:
    """The body that `step` gives, and the outer tracers that it read, which are its consts."""
    return trace(lambda *inputs: step(*cut(inputs, len(carry))), [*carry, *map(row_type, xs)])


def scan_params(body: Graph, consts: int, carries: int, loop: ScanOptions) -> dict[str, object]:
    return {"body": body, "consts": consts, "carries": carries, **asdict(loop)}


def bind_scan(
    body: Graph,
    consts: Sequence[Value],
    carry: Sequence[Value],
    xs: Sequence[Value],
    loop: ScanOptions,
    count: Value | None = None,
) -> ScanResult:
    """Run a traced `body` as a loop, for `count` steps or else for all of them."""
    count = full((), loop.length, INT64) if count is None else count
    params = scan_params(body, len(consts), len(carry), loop)
    steps, *results = bind_every_time(scan_p, [count, *consts, *carry, *xs], params)
    return ScanResult(steps, *cut(results, len(carry)))


def scan_values(
    step: StepFunction,
    carry: Sequence[Value],
    xs: Sequence[Value],
    loop: ScanOptions,
    count: Value | None = None,
) -> ScanResult:
    """Trace `step`, which reaches loop-invariant values by closure, and run it as a loop."""
    return bind_scan(*trace_step(step, carry, xs), carry, xs, loop, count)


class _ScanOperands(NamedTuple):
    """One item for each operand: a value, a tangent or a flag."""

    limit: Value  # for `count`
    consts: list[Value]
    carry: list[Value]
    xs: list[Value]


def _with_parsed_operands(rule: Function) -> Function:
    """Adapt `rule(body, loop, operands, annotations)` to the form of a JVP or batch rule."""

    def adapted(
        _: Primitive, *lists: Any, body: Graph, consts: int, carries: int, **loop: Any
    ) -> Results:
        parts = [_ScanOperands(items[0], *cut(items[1:], consts, carries)) for items in lists]
        return rule(body, ScanOptions(**loop), *parts)

    return adapted


def _evaluate(
    count: Value, *values: Value, body: Graph, consts: int, carries: int, **rest: Any
) -> list[Value]:
    loop = ScanOptions(**rest)
    fixed, carry, xs = cut(values, consts, carries)
    ys = [np.zeros((loop.length, *y.shape), y.dtype) for y in body.outputs[carries:]]
    rows = range(min(int(count), loop.length))
    steps = 0
    with np.errstate(all="ignore"):
        for row in reversed(rows) if loop.reverse else rows:
            if loop.conditional and not carry[0]:
                break
            carry, outputs = cut(body(*fixed, *carry, *[x[row] for x in xs]), carries)
            for y, output in zip(ys, outputs, strict=True):
                y[row] = output
            steps += 1
    return [np.int64(steps), *carry, *ys]


def _infer(
    count: ArrayType, *types: ArrayType, body: Graph, consts: int, carries: int, **rest: Any
) -> list[ArrayType]:
    length = rest["length"]
    fixed, carry, xs = cut(types, consts, carries)
    results, rows = cut(body.output_types, carries)
    if (
        count != ((), INT64)
        or [*fixed, *carry, *map(row_type, xs)] != body.input_types
        or results != carry
        or any(x.shape[:1] != (length,) for x in xs)
    ):
        raise GraphError(f"scan: {', '.join(map(str, types))} do not fit\n{body}")
    return [ArrayType((), INT64), *carry, *[ArrayType((length, *y.shape), y.dtype) for y in rows]]


def _jvp(
    body: Graph, loop: ScanOptions, primals: _ScanOperands, tangents: _ScanOperands
) -> tuple[Results, Results]:
    """In forward mode, one loop carries primals and tangents together. In reverse mode, a primal
    loop stacks the residuals, and a second, linear loop reads them. Only that one is transposed."""
    carries = len(primals.carry)
    # A carry with no tangent at the start may get one in the body, so repeat until none is added.
    carried = present(tangents.carry)
    while True:
        split = split_derivative(body, [*present(tangents.consts), *carried, *present(tangents.xs)])
        grown = either(carried, split.live[:carries])
        if grown == carried:
            break
        carried = grown
    live = [*carried, *split.live[carries:]]
    start = pick(map(P.instantiate, tangents.carry, primals.carry), carried)
    given_x_tangents = pick(tangents.xs, present(tangents.xs))

    def dense(out_tangents: Sequence[Value | None]) -> list[Value]:
        return pick(map(P.instantiate, out_tangents, body.outputs), live)

    if not will_transpose([*tangents.consts, *tangents.carry, *tangents.xs]):
        # Forward mode runs the tangents beside the primals, and stores nothing.
        def together(state: list[Value], rows: list[Value]) -> list[Value]:
            (carry, carry_tangents), (x, x_tangents) = (
                cut(state, carries),
                cut(rows, len(primals.xs)),
            )
            seeds = [*place(carry_tangents, carried), *place(x_tangents, present(tangents.xs))]
            outputs, out_tangents = jvp_values(
                body, [*primals.consts, *carry, *x], [*tangents.consts, *seeds]
            )
            (carry, y), (carry_tangents, y_tangents) = (
                cut(outputs, carries),
                cut(dense(out_tangents), len(start)),
            )
            return [*carry, *carry_tangents, *y, *y_tangents]

        both = scan_values(
            together,
            [*primals.carry, *start],
            [*primals.xs, *given_x_tangents],
            loop,
            primals.limit,
        )
        carry, carry_tangents = cut(both.carry, carries)
        ys, y_tangents = cut(both.ys, len(body.outputs) - carries)
        return [both.steps, *carry, *ys], [None, *place([*carry_tangents, *y_tangents], live)]

    consts = [*split.captured, *primals.consts]
    fixed, _, x_variables = cut(split.primal.inputs, len(consts), carries)
    row_variables = [*split.primal.outputs[carries:], *x_variables]
    plan = plan_residuals(split, fixed, row_variables)
    if loop.conditional and not row_variables:
        operands = [*primals.consts, *primals.carry]
        if (segment := segment_length(loop.length, plan.stored, operands)) < loop.length:
            in_segments = partial(_in_segments, body, loop.length, segment)
            return jvp_values(in_segments, operands, [*tangents.consts, *tangents.carry])
    forward = bind_scan(
        with_outputs(split.primal, plan.stored),
        consts,
        primals.carry,
        primals.xs,
        loop,
        primals.limit,
    )
    ys, stored = cut(forward.ys, len(body.outputs) - carries)
    stacks = dict(zip(row_variables, [*ys, *primals.xs], strict=True))
    sources = [*[stacks[variable] for variable in plan.at_hand], *stored]
    invariant = subgraph(split.primal, fixed, plan.invariant)(*consts)
    const_tangents = pick(tangents.consts, present(tangents.consts))

    def linear(carry_tangents: list[Value], rows: list[Value]) -> list[Value]:
        kept, x_tangents = cut(rows, len(sources))
        residuals = plan.restore(*invariant, *kept)
        out_tangents = split.linear(*residuals, *const_tangents, *carry_tangents, *x_tangents)
        return dense(place(out_tangents, split.live))

    count = forward.steps if loop.conditional else primals.limit
    out_tangents = scan_values(
        linear, start, [*sources, *given_x_tangents], replace(loop, conditional=False), count
    )
    return [forward.steps, *forward.carry, *ys], [
        None,
        *place([*out_tangents.carry, *out_tangents.ys], live),
    ]


def _in_segments(body: Graph, length: int, segment: int, *operands: Value) -> list[Value]:
    """The results of a conditional loop without rows, by a loop of checkpointed shorter ones."""
    consts, start = cut(operands, len(operands) - len(body.outputs))

    def step(counted: list[Value], _: list[Value]) -> list[Value]:
        (_going, taken), carry = cut(counted, 2)
        carry, taken = body(*consts, *carry), P.add(taken, 1)
        return [P.bitwise_and(carry[0], P.less(taken, length)), taken, *carry]

    def steps(counted: list[Value], _: list[Value]) -> list[Value]:
        inner = ScanOptions(segment, conditional=True)
        return bind_checkpoint(*trace(lambda: scan_values(step, counted, [], inner).carry, []))

    outer = ScanOptions(-(-length // segment), conditional=True)
    return scan_values(steps, [start[0], full((), 0, INT64), *start], [], outer).carry[1:]


def _linear_carries(
    body: Graph, consts: list[bool], carry: list[bool], xs: list[bool]
) -> list[bool]:
    """Which carries come to depend on the flagged inputs."""
    while True:
        reached = set(pick(body.inputs, [*consts, *carry, *xs]))
        for node in body.nodes:
            if not reached.isdisjoint(node.inputs):
                reached.update(node.outputs)
        grown = either(carry, [variable in reached for variable in body.outputs[: len(carry)]])
        if grown == carry:
            return carry
        carry = grown


def _transpose(
    cotangents: Tangents,
    count: Value,
    *operands: Value,
    body: Graph,
    consts: int,
    carries: int,
    **rest: Any,
) -> list[Value | None]:
    """A loop in the opposite direction, whose body is the transposed body.

    It carries the carries' cotangents and a running total for each const, and stacks the cotangents
    of the xs. Which of these are zero is known only from tracing it, so it is traced until that is
    stable.
    """
    loop = ScanOptions(**rest)
    fixed, carry, xs = cut(operands, consts, carries)
    flags = cut([isinstance(operand, Linear) for operand in operands], consts, carries)
    # Which consts, carries and xs the loop is linear in.
    summed, carried, linear_xs = flags[0], _linear_carries(body, *flags), flags[2]
    known_xs = pick(xs, negated(linear_xs))
    history: list[Value] = []
    if not all(carried):
        # A custom rule's loop may carry a counter or a condition. Run that part first.
        known = negated([*summed, *carried, *linear_xs])
        ends = pick(body.outputs[:carries], negated(carried))
        advance = subgraph(body, pick(body.inputs, known), ends)
        count, _, history = scan_values(
            lambda state, x: [*advance(*pick(fixed, negated(summed)), *state, *x), *state],
            pick(carry, negated(carried)),
            known_xs,
            loop,
            count,
        )
    of_carry, of_ys = cut(cotangents[1:], carries)
    unknown = [Linear(variable.shape, variable.dtype) for variable in body.inputs]
    _, unknown_carry, unknown_rows = cut(unknown, consts, carries)
    # A carry that no cotangent reaches, such as an error estimate, gets none. A cotangent of zero
    # would be multiplied by its derivative, which may be infinite.
    seeded = [linear and c is not None for linear, c in zip(carried, of_carry, strict=True)]
    reached: list[bool] = []  # for each operand, as found by the latest trace
    visits_all = not isinstance(count, Tracer) and count >= loop.length

    def worth_stacking(position: int, size: int) -> bool:
        # A const's gathered cotangents are stacked as indices and values, unless that stack would
        # be much larger than a dense total.
        room = 4 * math.prod(body.inputs[position].shape)
        return position < consts and size * loop.length <= room

    sparse = SparseParts(worth_stacking)

    def backward(state: list[Value], rows: list[Value]) -> list[Value]:
        seeds, totals = cut(state, sum(seeded))
        x, earlier, y_seeds = cut(rows, len(known_xs), len(history))
        results = transpose_graph(
            body,
            [
                *fixed,
                *place(pick(unknown_carry, carried), carried, earlier),
                *place(pick(unknown_rows, linear_xs), linear_xs, x),
            ],
            [*place(seeds, seeded), *place(y_seeds, present(of_ys))],
            [*map(_if_own_dtype, place(totals, summed), fixed), *[None] * (carries + len(xs))],
            sparse,
        )
        sums, seeds, x_seeds = cut(results, consts, carries)
        sums = list(map(_added_to_wider, sums, place(totals, summed), fixed))
        pairs = zip(sums, place(totals, summed), strict=True)
        reached[:] = [
            *[after is not before for after, before in pairs],
            *either(seeded, present(seeds)),
            *present(x_seeds),
        ]
        seeds = pick(map(P.instantiate, seeds, unknown_carry), seeded)
        return [*seeds, *pick(sums, summed), *pick(x_seeds, present(x_seeds)), *sparse.values]

    rows = [*known_xs, *history, *pick(of_ys, present(of_ys))]
    while True:
        start = pick(map(P.instantiate, of_carry, carry), seeded)
        start += [full(x.shape, 0, _total_dtype(x, loop)) for x in pick(fixed, summed)]
        graph, captured = trace_step(backward, start, rows)
        added, grown, stacked = cut(reached, consts, carries)
        if (added, grown) == (summed, seeded):
            break
        summed, seeded = (added if grown == seeded else summed), grown
    returning = ScanOptions(
        loop.length, reverse=not loop.reverse, padded=not visits_all, backward=True
    )
    outcome = bind_scan(graph, captured, start, rows, returning, count)
    seeds, totals = cut(outcome.carry, sum(seeded))
    x_seeds, parts = cut(outcome.ys, sum(stacked))
    totals = [P.cast(total, x.dtype) for total, x in zip(totals, pick(fixed, summed), strict=True)]
    totals = sparse.added_to(place(totals, summed), parts)
    return [None, *totals, *place(seeds, seeded), *place(x_seeds, stacked)]


def _total_dtype(like: Linear, loop: ScanOptions) -> np.dtype:
    """The dtype in which the backward loop sums a constant's cotangents. A wider one costs a pass
    over the total on each step, so it is kept for small constants in very long loops."""
    worth_it = not loop.conditional and math.prod(like.shape) <= 256
    return accumulator(like.dtype, loop.length // 16) if worth_it else like.dtype


def _if_own_dtype(total: Value | None, like: Linear) -> Value | None:
    """The running total, if the transposed body can add to it directly."""
    return total if total is not None and total.dtype == like.dtype else None


def _added_to_wider(part: Value | None, total: Value | None, like: Linear) -> Value | None:
    """The new running total. One in a wider dtype is added to here, outside the transposed body."""
    if total is None or total.dtype == like.dtype:
        return part
    return total if part is None else P.add(total, P.cast(part, total.dtype))


def _batch(
    body: Graph, loop: ScanOptions, values: _ScanOperands, batched: _ScanOperands
) -> tuple[Results, Results]:
    """The body is batched inside one loop. If the members may take different numbers of steps, the
    loop runs until all are done, and masks those that have finished."""
    size = batch_size(
        [values.limit, *values.consts, *values.carry, *values.xs],
        [batched.limit, *batched.consts, *batched.carry, *batched.xs],
    )
    carries = len(values.carry)
    xs = [_swap(x) if flag else x for x, flag in zip(values.xs, batched.xs, strict=True)]
    flags = list(batched.carry)  # of the body's outputs

    def step(carry: list[Value], x: list[Value]) -> list[Value]:
        outputs, has = batch_values(
            body, [*values.consts, *carry, *x], [*batched.consts, *flags[:carries], *batched.xs]
        )
        flags[:] = [*either(flags[:carries], has[:carries]), *has[carries:]]
        return with_batch_where(outputs, has, flags, size)

    while not (batched.limit or (loop.conditional and flags[0])):
        before = flags[:carries]
        carry = with_batch_where(values.carry, batched.carry, before, size)
        graph, captured = trace_step(step, carry, xs)
        if flags[:carries] == before:
            outcome = bind_scan(graph, captured, carry, xs, loop, values.limit)
            pairs = zip(outcome.ys, flags[carries:], strict=True)
            ys = [_swap(y) if flag else y for y, flag in pairs]
            return [outcome.steps, *outcome.carry, *ys], [False, *flags]
    carry = with_batch_where(values.carry, batched.carry, [True] * carries, size)
    outcome = _loop_with_masks(body, loop, values._replace(carry=carry, xs=xs), batched, size)
    results = [outcome.steps, *outcome.carry, *map(_swap, outcome.ys)]
    return results, [True] * len(results)


def _loop_with_masks(
    body: Graph, loop: ScanOptions, values: _ScanOperands, batched: _ScanOperands, size: int
) -> ScanResult:
    """Loop until the last member is done. Every carry has the batch axis."""
    flags = [*batched.consts, *[True] * len(values.carry), *batched.xs]

    def masked(mask: Value, carry: list[Value], x: list[Value]) -> tuple[list[Value], list[Value]]:
        outputs = run_where(body, mask, [*values.consts, *carry, *x], flags)
        after, y = cut(outputs, len(carry))
        if loop.padded:
            y = [select_members(mask, row, zeros(row)) for row in y]
        return [select_members(mask, *pair) for pair in zip(after, carry, strict=True)], y

    if loop.conditional:
        assert not batched.limit, "a conditional loop's count is its length"

        def while_any(state: list[Value], x: list[Value]) -> list[Value]:
            _, steps, *carry = state
            after, y = masked(carry[0], carry, x)
            return [any_member(after[0]), P.add(steps, P.cast(carry[0], INT64)), *after, *y]

        start = [any_member(values.carry[0]), full((size,), 0, INT64), *values.carry]
        _, (_, steps, *carry), ys = scan_values(while_any, start, values.xs, loop, values.limit)
        return ScanResult(steps, carry, ys)

    steps = P.minimum(P.maximum(values.limit, 0), loop.length)

    def up_to_count(carry: list[Value], x: list[Value]) -> list[Value]:
        after, y = masked(P.less(repeated(x[0], size), steps), carry, x[1:])
        return [*after, *y]

    xs = [np.arange(loop.length, dtype=INT64), *values.xs]
    outcome = scan_values(up_to_count, values.carry, xs, loop, P.reduce_max(steps, [0]))
    return outcome._replace(steps=steps)


def _swap(stacked: Value) -> Value:
    """Exchange the batch axis and the loop's."""
    return P.move_axis(stacked, 0, 1)


scan_p = Primitive(
    "scan",
    evaluate=_evaluate,
    infer=_infer,
    jvp=_with_parsed_operands(_jvp),
    transpose=_transpose,
    batch=_with_parsed_operands(_batch),
    dependence=scan_dependence,
    multiple_results=True,
)
