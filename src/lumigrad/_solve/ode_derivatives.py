"""An adaptive solve whose derivatives, of every order, meet the tolerances too.

Steps that suit the solution may be far too long for its derivative: a state at rest allows any
step. So forward mode solves again, for the state and its tangent together, and reverse mode has
the adjoint pass. Each has a derivative in terms of the two, which gives the higher orders.
"""

from __future__ import annotations

from .. import _primitives as P
from .._autodiff import jvp_values, linearize
from .._autodiff.batching import batch_all
from .._autodiff.linear_builder import will_transpose
from .._autodiff.lists import cut, pick, place, present
from .._core import Graph, Tangents, Value, ValueFunction, trace
from .derivatives import (
    JVPRule,
    at_unit_scale,
    has_forward_mode,
    linear_call,
    push_forward,
    with_jvp,
)
from .ode_adaptive import Problem, Schedule, System, integrate
from .ode_adjoint import pull_back, windows
from .ode_phase import corrected_tangent_step
from .plain_calls import compiled_if_eager
from .states import State, added, largest


def solve(system: System, problem: Problem, scheduled: bool = False) -> list[Value]:
    """The solution at the problem's times, and then, if `scheduled`, the parts of its Schedule."""
    number, length = windows(system, problem) if scheduled else (0, 0)

    def rule(primals: list[Value], tangents: Tangents) -> tuple[list[Value], Tangents]:
        at, moved = system.problem(primals), system.problem(tangents)
        rows, schedule = cut(solve(system, at, scheduled or will_transpose(tangents)), system.parts)
        if moved.times is None:
            slopes = _propagate(system, at, schedule, rows, moved.consts, moved.y0)
        else:
            # Delaying an output time moves its row along the slope. Delaying the start time is the
            # same as moving y0 against the slope.
            shifts = _shifts(system, at, rows, moved.times)
            seeds = map(P.add_tangents, moved.y0, [P.negative(P.take_row(x, 0)) for x in shifts])
            slopes = added(_propagate(system, at, schedule, rows, moved.consts, [*seeds]), shifts)
        extras = schedule if scheduled else []
        return [*rows, *extras], [*slopes, *[None] * len(extras)]

    return solver_call(
        system,
        lambda *values: integrate(system, system.problem(values), number * length),
        rule,
        problem.flat(),
    )


def solver_call(
    system: System, run: ValueFunction, rule: JVPRule, operands: list[Value]
) -> list[Value]:
    """`run(*operands)` with the derivative `rule`. A stiff step is thousands of small operations,
    which take longer to run in NumPy than to compile, so it is always compiled."""
    return with_jvp(compiled_if_eager(run) if system.method.is_stiff else run, rule, operands)


def _shifts(system: System, problem: Problem, rows: State, delays: Value) -> list[Value]:
    """How far each row moves when its time is delayed."""
    flags = [*[False] * len(problem.consts), *[True] * (1 + len(rows))]
    slopes = batch_all(system.field, [*problem.consts, problem.times, *rows], flags, *delays.shape)
    return [
        P.multiply(x, P.broadcast(P.cast(delays, x.dtype), x.shape, range(1, len(x.shape))))
        for x in slopes
    ]


def _propagate(
    system: System,
    problem: Problem,
    schedule: list[Value],
    rows: State,
    of_consts: Tangents,
    of_y0: Tangents,
) -> list[Value]:
    """The tangents of the rows."""
    seeds, count = [*of_consts, *of_y0], len(problem.flat())
    wanted = present(seeds)

    def forward(point: list[Value], tangents: list[Value]) -> list[Value]:
        return _tangent_solve(system, system.problem(point[:count]), place(tangents, wanted))

    def backward(point: list[Value], cotangents: list[Value]) -> list[Value]:
        return _adjoint_solve(system, wanted, [*point, *cotangents])

    point, reverse_only = [*problem.flat(), *schedule], not has_forward_mode(system.field)
    return linear_call(forward, backward, point, pick(seeds, wanted), rows, reverse_only)


def _tangent_solve(system: System, problem: Problem, seeds: Tangents) -> list[Value]:
    of_consts, of_y0 = cut(seeds, len(problem.consts))
    wanted = present(of_consts)
    moving = [*pick(problem.consts, wanted), *problem.y0]
    tangents = [*pick(of_consts, wanted), *map(P.instantiate, of_y0, problem.y0)]
    # A tangent's size is measured relative to its value, where that is above 1.
    size = largest(
        P.divide(t, P.maximum(P.absolute(x), 1)) for t, x in zip(tangents, moving, strict=True)
    )
    joint = system._replace(
        field=_with_tangents(system.field, wanted, 1, system.parts),
        step=_with_tangents(system.step, wanted, 2, system.parts),
        is_derivative=True,
    )

    if system.method.is_stiff:
        joint = joint._replace(step=corrected_tangent_step(system, joint))

    def run(units: list[Value]) -> list[Value]:
        of_consts, of_y0 = cut(units, sum(wanted))
        together = problem._replace(consts=problem.consts + of_consts, y0=problem.y0 + of_y0)
        return solve(joint, together)[system.parts :]

    return at_unit_scale(run, tangents, size)


def _with_tangents(graph: Graph, wanted: list[bool], times: int, parts: int) -> Graph:
    """The JVP of a graph from (*consts, *times, *states) to states. In the new graph, tangents
    follow the `wanted` consts, and follow each state among the inputs and the outputs."""

    def runs(items: list[Value], length: int) -> list[list[Value]]:
        return [items[start : start + length] for start in range(0, len(items), length)]

    def joint(*values: Value) -> list[Value]:
        consts, of_consts, when, states = cut(values, len(wanted), sum(wanted), times)
        primals, tangents = [*consts, *when], [*place(of_consts, wanted), *[None] * times]
        for state in runs(states, 2 * parts):
            primals += state[:parts]
            tangents += state[parts:]
        outputs, slopes = push_forward(graph, primals, tangents)
        pairs = zip(runs(outputs, parts), runs(slopes, parts), strict=True)
        return [x for state, slope in pairs for x in (*state, *slope)]

    consts, when, states = cut(graph.input_types, len(wanted), times)
    doubled = [like for state in runs(states, parts) for like in 2 * state]
    return trace(joint, [*consts, *pick(consts, wanted), *when, *doubled])[0]


def _adjoint_solve(system: System, wanted: list[bool], operands: list[Value]) -> list[Value]:
    """The cotangents of the `wanted` consts and parts of y0. The operands are the problem's
    values, its schedule, and the cotangents of its rows."""
    counts = len(operands) - len(Schedule._fields) - system.parts, len(Schedule._fields)
    of_consts, of_y0 = cut(wanted, len(wanted) - system.parts)
    flags = [*[False] * (counts[0] - len(wanted)), *wanted]

    def run(*operands: Value) -> list[Value]:
        values, schedule, of_rows = cut(operands, *counts)
        problem = system.problem(values)
        cotangents = at_unit_scale(
            lambda units: pull_back(system, problem, of_consts, Schedule(*schedule), units),
            of_rows,
            largest(of_rows),
        )
        return pick(cotangents, [*[True] * sum(of_consts), *of_y0])

    def rule(primals: list[Value], tangents: Tangents) -> tuple[list[Value], Tangents]:
        values, _, of_rows = cut(primals, *counts)
        moved, _, moved_rows = cut(tangents, *counts)
        results = _adjoint_solve(system, wanted, primals)
        given = present([*moved, *moved_rows])

        def forward(point: list[Value], seeds: list[Value]) -> list[Value]:
            direction, of_values = cut(place(seeds, given), len(values))
            return _second_order(system, point, direction, flags, of_values)[0]

        def backward(point: list[Value], seeds: list[Value]) -> list[Value]:
            # The Hessian is symmetric, so this is the same product with the roles exchanged.
            blank: Tangents = [None] * system.parts
            curvature, slopes = _second_order(
                system, point, place(seeds, flags), present(moved), blank
            )
            return [*curvature, *pick(slopes, present(moved_rows))]

        seeds = pick([*moved, *moved_rows], given)
        return results, [*linear_call(forward, backward, [*values, *of_rows], seeds, results)]

    return solver_call(system, run, rule, operands)


def _second_order(
    system: System, point: list[Value], direction: Tangents, wanted: list[bool], of_rows: Tangents
) -> tuple[list[Value], list[Value]]:
    """The `point` is a problem's values and a weight for each element of the solution. Gives the
    gradient, by the `wanted` values, of `weights . slopes + of_rows . rows`, where the slopes are
    the derivative of the rows in that direction. Also gives the slopes."""
    values, weights = cut(point, len(direction))

    def rows_and_slopes(*at: Value) -> list[Value]:
        rows, slopes = jvp_values(lambda *x: solve(system, system.problem(x)), at, direction)
        return [*rows, *map(P.instantiate, slopes, rows)]

    linear = linearize(rows_and_slopes, values, wanted)
    gradient = map(P.instantiate, linear.pull_back([*of_rows, *weights]), pick(values, wanted))
    return list(gradient), linear.outputs[system.parts :]
