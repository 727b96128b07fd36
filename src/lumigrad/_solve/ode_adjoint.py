"""Reverse mode through an adaptive solve, with its own control of the gradient's error.

The pass goes back over the solution's steps. Pulling the cotangent back through a step moves the
gradient, and pulling it back through the step's error estimate gives that move's error. Where this
is too large, the step is crossed in shorter ones. A state in between comes from one step from the
state before, which is more accurate than the longer step that was accepted.

Stages are never kept. States are computed again from the schedule, a window of steps at a time.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from .. import _primitives as P
from .._autodiff import linearize
from .._autodiff.lists import cut, pick
from .._control import ScanOptions, scan_values
from .._control.branch import cond_values
from .._core import FLOAT64, INT64, Value, full, zeros
from .ode_adaptive import Control, Problem, Schedule, System, most_trials, moves
from .ode_methods import VectorField
from .ode_phase import corrected_cotangent
from .ode_stiff import damped_errors
from .states import (
    State,
    added,
    all_finite,
    all_of,
    choose,
    dot,
    largest,
    root_mean_square,
)
from .trials import without_raising

_WINDOW_BYTES = 16 << 20
# The solution's steps only just meet the tolerance, and cutting one in two triples its cost. So an
# uncut step may exceed it by this factor. The estimate, of the lower order, overstates the error.
_ALLOWANCE = 4
# In an array this large some gradient is always near zero, and its relative error would decide the
# step. Such an array is judged by its root mean square.
_MANY_WEIGHTS = 32


def windows(system: System, problem: Problem) -> tuple[int, int]:
    """How many windows hold the longest possible solve, and the steps in each."""
    trials = most_trials(system, problem)
    state_bytes = sum(math.prod(y.shape) * y.dtype.itemsize for y in problem.y0)
    length = min(trials, max(_WINDOW_BYTES // max(state_bytes, 1), math.isqrt(trials)))
    return -(-trials // length), length


class _BackwardPosition(NamedTuple):
    """How far back the pass has come."""

    t: Value
    size: Value  # of the next trial step
    spent: Value
    cotangents: list[Value]  # of the wanted consts, so far, and then of the state at `t`

    @staticmethod
    def of(values: Sequence[Value]) -> _BackwardPosition:
        (t, size, spent), cotangents = cut(values, 3)
        return _BackwardPosition(t, size, spent, cotangents)

    def flat(self) -> list[Value]:
        return [self.t, self.size, self.spent, *self.cotangents]


def pull_back(
    system: System, problem: Problem, wanted: list[bool], schedule: Schedule, of_rows: State
) -> list[Value]:
    """The cotangents of the `wanted` consts and of all y0, from those of the solution's rows, of
    which the largest is about 1."""
    number, length = windows(system, problem)
    system = system._replace(is_derivative=True)
    _, times, consts, y0 = problem
    begin, end = P.take_row(times, 0), P.take_row(times, times.shape[0] - 1)

    def step_back(carry: list[Value], trial: list[Value]) -> list[Value]:
        sweep, (arrival, t, *y) = _BackwardPosition.of(carry), trial
        totals, of_y = cut(sweep.cotangents, sum(wanted))
        row = [P.gather(table, [arrival]) for table in of_rows]
        of_y = choose(P.less(0, arrival), added(of_y, row), of_y)
        sweep = _back_over_step(
            system, problem, wanted, sweep._replace(cotangents=totals + of_y), t, y
        )
        system.require_done(P.equal(sweep.t, t), sweep.t, sweep.size, begin)
        return sweep.flat()

    def replay(state: list[Value], count: Value, ends: Value) -> tuple[list[Value], list[Value]]:
        """From (t, *y), the same after `count` trials, and before each of them."""

        def step(state: list[Value], later: list[Value]) -> list[Value]:
            t, *y = state
            return [*later, *system.advance(consts, t, later[0], y)[0], *state]

        return scan_values(step, state, [ends], ScanOptions(ends.shape[0]), count)[1:]

    def window_back(carry: list[Value], window: list[Value]) -> list[Value]:
        count, ends, arrivals, *first = window
        trials = [arrivals, *replay(first, count, ends)[1]]
        loop = ScanOptions(ends.shape[0], reverse=True, backward=True)
        return scan_values(step_back, carry, trials, loop, count).carry

    cotangents = list(map(zeros, [*pick(consts, wanted), *y0]))
    carry = _BackwardPosition(
        end, full((), np.inf, FLOAT64), full((), 0, FLOAT64), cotangents
    ).flat()
    if number == 1:
        carry = window_back(carry, [*schedule, begin, *y0])
    else:
        ends, arrivals = (P.reshape(x, (number, length)) for x in schedule[1:])
        left = P.subtract(P.broadcast_to(schedule.count, (number,)), np.arange(number) * length)
        used = P.floor_divide(P.add(schedule.count, length - 1), length)

        def window_ahead(state: list[Value], window: list[Value]) -> list[Value]:
            # Nothing starts where the last window ends, so that one is not run here.
            count = P.select(P.less(length, window[0]), full((), length, INT64), 0)
            return [*replay(state, count, window[1])[0], *state]

        firsts = scan_values(window_ahead, [begin, *y0], [left, ends], ScanOptions(number), used).ys
        rows = [P.minimum(left, length), ends, arrivals, *firsts]
        carry = scan_values(window_back, carry, rows, ScanOptions(number, reverse=True), used).carry
    totals, of_y0 = cut(_BackwardPosition.of(carry).cotangents, sum(wanted))
    return [*totals, *added(of_y0, [P.take_row(table, 0) for table in of_rows])]


def _back_over_step(
    system: System,
    problem: Problem,
    wanted: list[bool],
    sweep: _BackwardPosition,
    t: Value,
    y: State,
) -> _BackwardPosition:
    """Go back to `t`, where a step of the solution started from `y`."""
    control, _, consts, _ = problem

    def trial(carry: list[Value], _: list[Value]) -> list[Value]:
        later, size, spent, before = _BackwardPosition.of(carry[1:])
        offset = P.subtract(later, t)
        pieces = P.maximum(P.ceil(P.divide(P.absolute(offset), P.multiply(size, 1.1))), 1)
        whole, h = P.equal(pieces, 1), P.divide(offset, pieces)
        earlier = P.select(whole, t, P.subtract(later, h))
        totals, of_y = cut(before, sum(wanted))

        piece = _Piece(t, y, sweep.t, earlier, later)
        is_valid, results = without_raising(
            lambda: _pull_back_piece(system, problem, wanted, piece, of_y)
        )
        gains, of_y, errors = cut(results, len(totals), len(y))
        after = [*added(totals, gains), *of_y]
        atols = [*map(partial(_absolute_tolerance, control), pick(consts, wanted), after)]
        atols += [P.broadcast_like(control.atol, x) for x in y]
        norms = map(partial(_error_norm, control), errors, before, after, atols)
        error = reduce(P.maximum, norms)
        error = P.select(all_of(whole, P.equal(later, sweep.t)), P.divide(error, _ALLOWANCE), error)
        accepted, growth = system.accept_step(error, all_of(is_valid, all_finite(after)))
        arrives = all_of(accepted, whole)
        # A step that was cut short at `t` does not make the next smaller, unless it nearly failed.
        kept = P.select(all_of(arrives, P.less(2, growth)), size, 0)
        size = P.maximum(P.multiply(P.absolute(h), growth), kept)
        spent = P.add(spent, P.cast(P.invert(arrives), FLOAT64))
        now = _BackwardPosition(
            P.select(accepted, earlier, later), size, spent, choose(accepted, after, before)
        )
        going = all_of(P.not_equal(now.t, t), P.less(spent, system.step_limit), moves(now.t, size))
        return [going, *now.flat()]

    start = [P.not_equal(sweep.t, t), *sweep.flat()]
    loop = ScanOptions(system.step_limit + 1, conditional=True)
    return _BackwardPosition.of(scan_values(trial, start, [], loop).carry[1:])


class _Piece(NamedTuple):
    """The span from `earlier` to `later` of the solution's step from `y` at `t` to `end`."""

    t: Value
    y: State
    end: Value
    earlier: Value
    later: Value


def _pull_back_piece(
    system: System, problem: Problem, wanted: list[bool], piece: _Piece, seeds: State
) -> list[Value]:
    """From the cotangents of the state at the piece's end, those of the `wanted` consts and of the
    state at its start, and then their errors."""
    (t, y, end, earlier, later), consts = piece, problem.consts
    is_first, is_stiff = P.equal(earlier, t), system.method.is_stiff
    start = cond_values(is_first, lambda: y, lambda: system.advance(consts, t, earlier, y)[0])

    def step(*values: Value) -> list[Value]:
        fixed, state, (delay,) = cut(values, len(consts), len(y))
        new_y, errors = system.advance(fixed, P.add(earlier, delay), P.add(later, delay), state)
        return [*new_y, *errors]

    inputs, flags = [*consts, *start, full((), 0, FLOAT64)], [*wanted, *[True] * len(y), is_stiff]
    linear, blank = linearize(step, inputs, flags), [None] * len(y)
    changes, errors = (
        list(map(P.instantiate, linear.pull_back(cotangents), pick(inputs, flags)))
        for cotangents in ([*seeds, *blank], [*blank, *seeds])
    )
    if not is_stiff:
        return [*changes, *errors]
    f = VectorField(system.field, consts)
    # The seeds belong to this state, from which the piece's own result differs by a tolerance.
    reached = cond_values(
        is_first, lambda: linear.outputs[: len(y)], lambda: system.advance(consts, t, later, y)[0]
    )
    of_consts, of_y, (of_times,) = cut(changes, sum(wanted), len(y))
    of_delay = P.subtract(dot(seeds, f(later, reached)), of_times)
    h, whole = P.subtract(later, earlier), P.subtract(end, t)
    of_y = corrected_cotangent(f, earlier, start, whole, of_y, of_delay, problem.control.rtol)
    elapsed = P.subtract(earlier, P.take_row(problem.times, 0))
    errors = damped_errors(f, earlier, start, (h, whole), elapsed, wanted, errors[:-1])
    return [*of_consts, *of_y, *errors]


def _error_norm(control: Control, error: Value, before: Value, after: Value, atol: Value) -> Value:
    # An element that is a sum of large terms cannot be more exact than they are.
    floor = P.multiply(largest([after]), float(np.finfo(after.dtype).eps))
    tolerance = control.tolerance(before, after, P.add(atol, P.broadcast_like(floor, after)))
    return root_mean_square([P.divide(error, tolerance)])


def _absolute_tolerance(control: Control, const: Value, gradient: Value) -> Value:
    # A large parameter has a small derivative, so the tolerance shrinks in proportion.
    atol = P.divide(P.broadcast_like(control.atol, const), P.maximum(P.absolute(const), 1))
    if math.prod(const.shape) < _MANY_WEIGHTS:
        return atol
    return P.add(
        atol, P.broadcast_like(P.multiply(control.rtol, root_mean_square([gradient])), const)
    )
