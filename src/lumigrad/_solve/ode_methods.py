"""Runge-Kutta integration on values. A state is a list of arrays, and times are float64."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import _primitives as P
from .._autodiff.lists import cut
from .._control import Loop, LoopError, scan_values
from .._core import FLOAT64, INT64, Graph, Tracer, Value, full
from .._primitives.gradient_check import all_finite

State = Sequence[Value]


class Field(NamedTuple):
    """The right-hand side: `graph(*consts, t, *y)`."""

    graph: Graph
    consts: list[Value]

    def __call__(self, t: Value, y: State) -> State:
        return self.graph(*self.consts, t, *y)


class Tableau(NamedTuple):
    nodes: tuple[float, ...]  # of the stages after the first
    rows: tuple[tuple[float, ...], ...]
    weights: tuple[float, ...]


RK4 = Tableau((0.5, 0.5, 1.0), ((0.5,), (0, 0.5), (0, 0, 1.0)), (1 / 6, 1 / 3, 1 / 3, 1 / 6))

# Tsitouras, "Runge-Kutta pairs of order 5(4) satisfying only the first column simplifying
# assumption", 2011. The error weights include a seventh stage, the slope at the step's end.
# fmt: off
TSIT5 = Tableau(
    (0.161, 0.327, 0.9, 0.9800255409045097, 1.0),
    (
        (0.161,),
        (-0.008480655492356989, 0.335480655492357),
        (2.8971530571054935, -6.359448489975075, 4.3622954328695815),
        (5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525),
        (5.86145544294642, -12.92096931784711, 8.159367898576159, -0.071584973281401,
         -0.028269050394068383),
    ),
    (0.09646076681806523, 0.01, 0.4798896504144996, 1.379008574103742, -3.290069515436081,
     2.324710524099774),
)
TSIT5_ERROR = (
    -0.00178001105222577714, -0.0008164344596567469, 0.007880878010261995, -0.1447110071732629,
    0.5823571654525552, -0.45808210592918697, 0.015151515151515152,
)
# fmt: on

_TOO_MANY_FIXED = P.Failure(
    LoopError,
    "lg.odeint: rk4 needs {:.0f} steps at this dt, more than max_steps={}. Raise max_steps or dt.",
)
_BLEW_UP = P.Failure(
    LoopError,
    "lg.odeint: the rk4 solution is not finite. Use a smaller dt or method='tsit5', and check "
    "that y0 and f's results are finite.",
)
_TOO_MANY = P.Failure(
    LoopError,
    "lg.odeint: reached only t={} of {} in max_steps={} steps. Raise max_steps or loosen rtol and "
    "atol. The problem may be stiff, or its solution may blow up.",
)
_STALLED = P.Failure(
    LoopError,
    "lg.odeint: the step size vanished at t={}. The solution blows up there, or f is not finite.",
)


def _increment(h: Value, weights: Sequence[float], slopes: Sequence[State]) -> list[Value]:
    """h times the weighted sum of the slopes."""

    def one(*ks: Value) -> Value:
        terms = [P.multiply(k, weight) for k, weight in zip(ks, weights, strict=True) if weight]
        total = functools.reduce(P.add, terms)
        return P.multiply(P.broadcast_to(P.cast(h, total.dtype), total.shape), total)

    return list(map(one, *slopes))


def _step(
    f: Field, tableau: Tableau, t: Value, y: State, h: Value, first: State
) -> tuple[list[Value], list[State]]:
    """The state after one step from the slope `first`, and the stages' slopes."""
    slopes = [first]
    for node, row in zip(tableau.nodes, tableau.rows, strict=True):
        stage = list(map(P.add, y, _increment(h, row, slopes)))
        slopes.append(f(P.add(t, P.multiply(h, node)), stage))
    return list(map(P.add, y, _increment(h, tableau.weights, slopes))), slopes


def _first_rows(y0: State, times: Value) -> list[Value]:
    """Room for the solution, with every row at the start."""
    return [P.broadcast(y, (*times.shape, *y.shape), [0]) for y in y0]


def _stored(rows: State, y: State, index: Value) -> list[Value]:
    """Each step writes the row that it heads for, so the one that arrives there is the last."""
    return [P.scatter("set", table, part, [index]) for table, part in zip(rows, y, strict=True)]


def _choose(condition: Value, chosen: State, otherwise: State) -> list[Value]:
    pairs = zip(chosen, otherwise, strict=True)
    return [P.select(P.broadcast_to(condition, a.shape), a, b) for a, b in pairs]


def _all_finite(y: State) -> Value:
    return functools.reduce(P.bitwise_and, [all_finite(part) for part in y])


def fixed_steps(f: Field, y0: State, times: Value, dt: Value | None, max_steps: int) -> list[Value]:
    """RK4, with each interval of `times` cut into the fewest equal steps no longer than `dt`."""
    (count,) = times.shape
    starts = P.take_range(times, 0, 0, count - 1)
    widths = P.subtract(P.take_range(times, 0, 1, count), starts)

    def advance(t: Value, y: State, h: Value) -> list[Value]:
        return _step(f, RK4, t, y, h, f(t, y))[0]

    if dt is None:
        _, end, later = scan_values(
            lambda y, x: 2 * advance(x[0], y, x[1]), y0, [starts, widths], Loop(count - 1)
        )
        P.check(_all_finite(end), _BLEW_UP)
        pairs = zip(y0, later, strict=True)
        return [P.concatenate([P.reshape(y, (1, *y.shape)), rest], 0) for y, rest in pairs]

    # The slack keeps rounding in the times from adding a step.
    ratios = P.divide(P.absolute(widths), P.broadcast_to(dt, widths.shape))
    parts = P.maximum(P.ceil(P.subtract(ratios, 1e-3)), 1)
    total, limit = P.reduce_sum(parts, [0]), max(max_steps, count - 1)
    P.check(P.less_equal(total, limit), _TOO_MANY_FIXED, total, np.int64(max_steps))
    sizes = P.divide(widths, parts)

    def step(carry: list[Value], _: list[Value]) -> list[Value]:
        (interval, taken), y, rows = cut(carry, 2, len(y0))
        start, h, needed = (P.gather(table, [interval]) for table in (starts, sizes, parts))
        y = advance(P.add(start, P.multiply(h, taken)), y, h)
        following, taken = P.add(interval, 1), P.add(taken, 1)
        arrived = P.less_equal(needed, taken)
        position = P.select(arrived, following, interval), P.select(arrived, 0, taken)
        return [*position, *y, *_stored(rows, y, following)]

    start = [full((), 0, INT64), full((), 0, FLOAT64), *y0, *_first_rows(y0, times)]
    loop = Loop(limit if isinstance(total, Tracer) else int(total))
    _, end, rows = cut(scan_values(step, start, [], loop, P.cast(total, INT64)).carry, 2, len(y0))
    P.check(_all_finite(end), _BLEW_UP)
    return rows


class Control(NamedTuple):
    rtol: Value
    atol: Value
    first_step: Value | None
    max_steps: int

    def norm(self, errors: State, y: State, other: State) -> Value:
        """The root mean square of the errors, each over its tolerance."""
        total = full((), 0, FLOAT64)
        for error, one, two in zip(errors, y, other, strict=True):
            limits = np.finfo(error.dtype)
            # No step size gives less than the state's own rounding error.
            floors = ((self.rtol, 4 * float(limits.eps)), (self.atol, float(limits.tiny)))
            rtol, atol = (
                P.broadcast_to(P.cast(P.maximum(*pair), error.dtype), error.shape)
                for pair in floors
            )
            scale = P.add(atol, P.multiply(rtol, P.maximum(P.absolute(one), P.absolute(two))))
            ratio = P.cast(P.divide(error, scale), FLOAT64)
            total = P.add(total, P.reduce_sum(P.square(ratio), range(len(ratio.shape))))
        return P.sqrt(P.divide(total, max(sum(math.prod(error.shape) for error in errors), 1)))


def adaptive_steps(
    f: Field, y0: State, times: Value, control: Control, differentiable: bool
) -> list[Value]:
    """Tsit5. The steps are chosen without derivatives and then, to be `differentiable`, taken
    again. A rejected trial, which may be NaN, so never meets a derivative."""
    held = Field(f.graph, list(map(P.stop_gradient, f.consts)))
    loop = Loop(control.max_steps + times.shape[0] - 1, conditional=True)
    rows, count, schedule = _search(
        held, list(map(P.stop_gradient, y0)), P.stop_gradient(times), control, loop, differentiable
    )
    if not differentiable:
        return rows

    def step(carry: list[Value], planned: list[Value]) -> list[Value]:
        (t, index), y, rows = cut(carry, 2, len(y0))
        size, arrives = planned
        target = P.gather(times, [index])
        h = P.select(arrives, P.subtract(target, t), size)
        y = _step(f, TSIT5, t, y, h, f(t, y))[0]
        position = P.select(arrives, target, P.add(t, h)), P.add(index, P.cast(arrives, INT64))
        return [*position, *y, *_stored(rows, y, index)]

    start = [P.take_row(times, 0), full((), 1, INT64), *y0, *_first_rows(y0, times)]
    return scan_values(step, start, schedule, Loop(loop.length), count).carry[-len(y0) :]


def _search(
    f: Field, y0: State, times: Value, control: Control, loop: Loop, plan_only: bool
) -> tuple[list[Value], Value, list[Value]]:
    """The solution, or else the schedule: for each trial its signed size, which is zero if it was
    rejected, and whether it arrived at an output time. Also the number of trials."""
    (count,) = times.shape
    begin, end = P.take_row(times, 0), P.take_row(times, count - 1)
    direction = P.sign(P.subtract(end, begin))

    def trial(carry: list[Value], _: list[Value]) -> list[Value]:
        (_going, t, size, spent, index), y, slope, rows = cut(carry, 5, len(y0), len(y0))
        target = P.gather(times, [index])
        gap = P.absolute(P.subtract(target, t))
        reaches = P.less_equal(gap, P.multiply(size, 1.01))
        length = P.select(reaches, gap, size)
        h = P.multiply(direction, length)
        later = P.select(reaches, target, P.add(t, h))
        new_y, slopes = _step(f, TSIT5, t, y, h, slope)
        new_slope = f(later, new_y)
        error = control.norm(_increment(h, TSIT5_ERROR, [*slopes, new_slope]), y, new_y)
        error = P.select(P.bitwise_and(_all_finite(new_y), P.is_finite(error)), error, np.inf)
        accepted = P.less_equal(error, 1)
        arrives = P.bitwise_and(accepted, reaches)
        factor = P.minimum(P.maximum(P.multiply(P.power(error, -0.2), 0.9), 0.2), 10)
        # A step cut short by an output time counts in proportion, and does not shrink the next.
        spent = P.add(spent, P.select(arrives, P.minimum(P.divide(length, size), 1), 1))
        size = P.maximum(P.multiply(length, factor), P.select(arrives, size, 0))
        t, following = P.select(accepted, later, t), P.add(index, P.cast(arrives, INT64))
        y, slope = _choose(accepted, new_y, y), _choose(accepted, new_slope, slope)
        going = P.bitwise_and(P.less(following, count), P.less(spent, control.max_steps))
        state = [P.bitwise_and(going, _moves(t, size)), t, size, spent, following, *y, *slope]
        extra = [P.select(accepted, h, 0), arrives] if plan_only else _stored(rows, y, index)
        return [*state, *extra]

    slope = f(begin, y0)
    size = control.first_step
    if size is None:
        size = _first_step(f, begin, y0, slope, P.subtract(end, begin), control)
    start = [np.True_, begin, size, full((), 0, FLOAT64), full((), 1, INT64), *y0, *slope]
    outcome = scan_values(trial, start + ([] if plan_only else _first_rows(y0, times)), [], loop)
    (_, t, size, _, index), _, rows = cut(outcome.carry, 5, 2 * len(y0))
    done = P.equal(index, count)
    P.check(P.bitwise_or(done, _moves(t, size)), _STALLED, t)
    P.check(done, _TOO_MANY, t, end, np.int64(control.max_steps))
    return rows, outcome.steps, outcome.ys


def _moves(t: Value, size: Value) -> Value:
    """Whether a step of this size changes t by more than rounding."""
    return P.less(P.add(P.multiply(P.absolute(t), 4e-16), 1e-200), size)


def _first_step(f: Field, t: Value, y: State, slope: State, span: Value, control: Control) -> Value:
    """Hairer, Nørsett and Wanner's estimate, from the sizes of y and its first two derivatives."""
    magnitude, speed = control.norm(y, y, y), control.norm(slope, y, y)
    extent = P.select(P.equal(span, 0), 1, P.absolute(span))
    fallback = P.maximum(P.multiply(extent, 1e-6), P.multiply(P.absolute(t), 1e-14))

    def usable(size: Value) -> Value:
        return P.select(P.bitwise_and(P.is_finite(size), _moves(t, size)), size, fallback)

    probe = P.minimum(usable(P.multiply(P.divide(magnitude, speed), 0.01)), extent)
    h = P.multiply(P.sign(span), probe)
    ahead = f(P.add(t, h), list(map(P.add, y, _increment(h, [1.0], [slope]))))
    bend = P.divide(control.norm(list(map(P.subtract, ahead, slope)), y, y), probe)
    estimate = P.power(P.divide(0.01, P.maximum(speed, bend)), 0.2)
    return usable(P.minimum(P.multiply(probe, 100), estimate))
