"""Explicit Runge-Kutta methods on values. Times are float64."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import _primitives as P
from .._autodiff.lists import cut
from .._control import LoopError, ScanOptions, scan_values
from .._core import FLOAT64, INT64, Graph, Tracer, Value, full, zeros
from .states import State, added, all_finite, combination, scaled


class VectorField(NamedTuple):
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


def _increment(h: Value, weights: Sequence[float], slopes: Sequence[State]) -> list[Value]:
    """h times the weighted sum of the slopes."""
    return scaled(h, combination(weights, slopes))


def _step(
    f: VectorField, tableau: Tableau, t: Value, y: State, h: Value, first: State
) -> tuple[list[Value], list[State]]:
    """The state after one step from the slope `first`, and the stages' slopes."""
    slopes = [first]
    for node, row in zip(tableau.nodes, tableau.rows, strict=True):
        stage = added(y, _increment(h, row, slopes))
        slopes.append(f(P.add(t, P.multiply(h, node)), stage))
    return added(y, _increment(h, tableau.weights, slopes)), slopes


def first_rows(y0: State, times: Value) -> list[Value]:
    """Room for the solution, with every row at the start."""
    return [P.broadcast(y, (*times.shape, *y.shape), [0]) for y in y0]


def stored(rows: State, y: State, index: Value) -> list[Value]:
    """Each step writes the row that it heads for, so the one that arrives there is the last."""
    return [P.scatter("set", table, part, [index]) for table, part in zip(rows, y, strict=True)]


def fixed_steps(
    f: VectorField, y0: State, times: Value, dt: Value | None, max_steps: int
) -> list[Value]:
    """RK4, with each interval of `times` cut into the fewest equal steps no longer than `dt`."""
    (count,) = times.shape
    starts = P.take_range(times, 0, 0, count - 1)
    widths = P.subtract(P.take_range(times, 0, 1, count), starts)

    def advance(t: Value, y: State, h: Value) -> list[Value]:
        return _step(f, RK4, t, y, h, f(t, y))[0]

    if dt is None:
        _, end, later = scan_values(
            lambda y, x: 2 * advance(x[0], y, x[1]), y0, [starts, widths], ScanOptions(count - 1)
        )
        P.check(all_finite(end), _BLEW_UP)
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
        return [*position, *y, *stored(rows, y, following)]

    start = [full((), 0, INT64), full((), 0, FLOAT64), *y0, *first_rows(y0, times)]
    if isinstance(total, Tracer):

        def step_and_test(carry: list[Value], _: list[Value]) -> list[Value]:
            after = step(carry[1:], [])
            return [P.less(after[0], count - 1), *after]

        loop = ScanOptions(limit, conditional=True)
        last = scan_values(step_and_test, [np.True_, *start], [], loop).carry[1:]
    else:
        last = scan_values(step, start, [], ScanOptions(int(total))).carry
    _, end, rows = cut(last, 2, len(y0))
    P.check(all_finite(end), _BLEW_UP)
    return rows


def tsit5_step(
    f: VectorField, t: Value, later: Value, y: State, slope: State
) -> tuple[State, State, State]:
    """The state at `later`, the slope there, and an estimate of the state's error."""
    h = P.subtract(later, t)
    new_y, slopes = _step(f, TSIT5, t, y, h, slope)
    new_slope = f(later, new_y)
    return new_y, new_slope, _increment(h, TSIT5_ERROR, [*slopes, new_slope])


def rk4_step(
    f: VectorField, t: Value, later: Value, y: State, slope: State
) -> tuple[State, State, State]:
    """Like `tsit5_step`, but the error is not estimated and counts as zero."""
    new_y, _ = _step(f, RK4, t, y, P.subtract(later, t), slope)
    return new_y, f(later, new_y), list(map(zeros, y))
