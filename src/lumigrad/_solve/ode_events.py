"""An adaptive solve that stops where a function of the state first changes sign."""

from __future__ import annotations

import numpy as np

from .. import _primitives as P
from .._autodiff import jvp_values
from .._autodiff.lists import cut
from .._control import ScanOptions, scan_values
from .._core import FLOAT64, INT64, Graph, Tangents, Value, full
from .._core.errors import NonFiniteError
from .derivatives import push_forward
from .ode_adaptive import Position, Problem, System, most_trials
from .ode_derivatives import solve, solver_call
from .states import State, added, all_of, choose, scaled

_NOT_A_NUMBER = P.Failure(NonFiniteError, "lg.odeint_event: event gave NaN at t={}.")
# One refinement in four halves the bracket, so this many always reach the precision of float64.
_MOST_REFINEMENTS = 256


def solve_to_event(system: System, event: Graph, problem: Problem) -> list[Value]:
    """Whether `event(*consts, t, *y)` changed sign between the problem's two times, the time at
    which the solve stopped, and the state there."""

    def rule(primals: list[Value], tangents: Tangents) -> tuple[list[Value], Tangents]:
        at, moved = system.problem(primals), system.problem(tangents)
        found, t, *y = solve_to_event(system, event, at)
        # First differentiate with the stopping time fixed. Then move that time so that the event's
        # value stays zero, by the implicit function theorem.
        held = at._replace(times=P.stack([P.take_row(at.times, 0), t]))
        delays = None if moved.times is None else P.multiply(moved.times, np.array([1.0, 0.0]))
        _, rows = jvp_values(
            lambda *values: solve(system, system.problem(values)),
            held.flat(),
            moved._replace(times=delays).flat(),
        )
        of_y = [P.take_row(x, 1) for x in rows]
        point = [*at.consts, t, *y]
        slope = system.field(*point)
        along = [*[None] * len(at.consts), full((), 1, FLOAT64), *slope]
        (rate,) = push_forward(event, point, along)[1]
        (change,) = push_forward(event, point, [*moved.consts, None, *of_y])[1]
        of_end = 0 if moved.times is None else P.take_row(moved.times, 1)
        of_t = P.select(found, P.divide(change, P.select(found, P.negative(rate), 1)), of_end)
        return [found, t, *y], [None, of_t, *added(of_y, scaled(of_t, slope))]

    return solver_call(
        system, lambda *x: _search(system, event, system.problem(x)), rule, problem.flat()
    )


def _search(system: System, event: Graph, problem: Problem) -> list[Value]:
    control, times, consts, y0 = problem
    begin, end = P.take_row(times, 0), P.take_row(times, 1)

    def level(t: Value, y: State) -> Value:
        (value,) = event(*consts, t, *y)
        P.check(P.invert(P.is_nan(value)), _NOT_A_NUMBER, t)
        return value

    start = Position.at_start(system, problem)
    least = P.maximum(P.multiply(P.absolute(P.subtract(end, begin)), 1e-3), 1e-100)
    least = P.maximum(P.minimum(start.size, least), P.multiply(P.absolute(begin), 1e-14))

    def trial(carry: list[Value], _: list[Value]) -> list[Value]:
        (_going, _found, _done, value, horizon, *_), position = cut(carry, 7)
        before = Position.of(position)
        # A smooth solution allows steps that would jump over two sign changes. So a step goes no
        # further than twice the way to the next zero at the present rate, within bounds that are
        # shares of the time so far. Those keep the number of extra steps small.
        elapsed = P.absolute(P.subtract(before.t, begin))
        cautious = P.minimum(P.maximum(horizon, P.divide(elapsed, 32)), P.divide(elapsed, 4))
        longest = P.minimum(control.longest_step, P.maximum(cautious, least))
        limited = problem._replace(control=control._replace(longest_step=longest))
        after, arrives = before.try_step(system, limited, end)
        new_value = level(after.t, after.y)
        # A value of zero at the start is no event: the sign is the first that it takes.
        found = all_of(P.not_equal(value, 0), P.not_equal(P.sign(new_value), P.sign(value)))
        fall = P.subtract(P.absolute(value), P.absolute(new_value))
        h = P.absolute(P.subtract(after.t, before.t))
        ahead = P.divide(P.multiply(P.multiply(h, 2), P.absolute(new_value)), fall)
        horizon = P.select(P.less(0, h), P.select(P.less(0, fall), ahead, np.inf), horizon)
        done = P.bitwise_or(found, arrives)
        kept = choose(found, [value, *before.flat()], [new_value, *after.flat()])
        going = all_of(P.invert(done), after.may_go_on(system))
        return [going, found, done, kept[0], horizon, after.t, new_value, *kept[1:]]

    first, infinity = level(begin, y0), full((), np.inf, FLOAT64)
    carry = [np.True_, np.False_, np.False_, first, infinity, begin, first, *start.flat()]
    loop = ScanOptions(most_trials(system, problem), conditional=True)
    (_, found, done, value, _, far, far_value), position = cut(
        scan_values(trial, carry, [], loop).carry, 7
    )
    last = Position.of(position)
    system.require_done(done, last.t, last.size, end)

    precision = max(float(np.finfo(part.dtype).eps) for part in y0)
    resolution = P.add(
        P.multiply(P.maximum(P.absolute(last.t), P.absolute(far)), 3e-16),
        P.multiply(P.absolute(P.subtract(far, last.t)), precision / 8),
    )

    def refine(carry: list[Value], _: list[Value]) -> list[Value]:
        """The Illinois method. The near end keeps the first sign, or is a zero."""
        (_going, count, was_near, near, near_value, far, far_value), y = cut(carry, 7)
        width = P.subtract(far, near)
        share = P.divide(near_value, P.subtract(near_value, far_value))
        usable = all_of(P.is_finite(share), P.not_equal(P.remainder(count, 4), 3))
        margin = P.minimum(P.divide(resolution, P.absolute(width)), 0.5)
        share = P.minimum(P.maximum(P.select(usable, share, 0.5), margin), P.subtract(1, margin))
        t = P.add(near, P.multiply(share, width))
        new_y = system.advance(consts, last.t, t, last.y)[0]
        new_value = level(t, new_y)
        is_near = P.not_equal(P.sign(new_value), P.negative(P.sign(value)))
        weight = P.select(P.equal(is_near, was_near), full((), 0.5, FLOAT64), 1)
        near, near_value, far, far_value, *y = choose(
            is_near,
            [t, new_value, far, P.multiply(far_value, weight), *new_y],
            [near, P.multiply(near_value, weight), t, new_value, *y],
        )
        wide = P.less(resolution, P.absolute(P.subtract(far, near)))
        going = all_of(wide, P.not_equal(new_value, 0))
        return [going, P.add(count, 1), is_near, near, near_value, far, far_value, *y]

    carry = [found, full((), 0, INT64), np.True_, last.t, value, far, far_value, *last.y]
    loop = ScanOptions(_MOST_REFINEMENTS, conditional=True)
    (_, _, _, t, _, _, _), y = cut(scan_values(refine, carry, [], loop).carry, 7)
    return [found, t, *y]
