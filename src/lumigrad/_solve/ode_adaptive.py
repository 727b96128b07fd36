"""Adaptive steps, for any method that estimates its own error. Nothing here is differentiated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .. import _primitives as P
from .._autodiff.lists import cut
from .._control import LoopError, ScanOptions, scan_values
from .._core import FLOAT64, INT64, Graph, Value, full, trace
from .ode_methods import VectorField, first_rows, stored
from .states import (
    State,
    added,
    all_finite,
    all_of,
    choose,
    root_mean_square,
    scaled,
)
from .trials import without_raising

# A derivative may need many more steps than the solution, which at rest needs almost none.
DERIVATIVE_STEPS = 16


class Method(NamedTuple):
    # From (f, t, later, y, slope) to the state at `later`, the slope there, and the state's error.
    step: Callable[[VectorField, Value, Value, State, State], tuple[State, State, State]]
    order: int  # the error estimate grows as the step to this power
    advice: str  # for when the steps run out
    is_stiff: bool = False


class Control(NamedTuple):
    rtol: Value
    atol: Value
    first_step: Value  # read only if the system `has_first_step`
    longest_step: Value

    def tolerance(self, before: Value, after: Value, atol: Value | None = None) -> Value:
        """The error allowed in each element of an array, over a step from `before` to `after`."""
        limits = np.finfo(before.dtype)
        # No step size gives less than the state's own rounding error.
        rtol = P.broadcast_like(P.maximum(self.rtol, 4 * float(limits.eps)), before)
        atol = P.broadcast_like(self.atol, before) if atol is None else atol
        size = P.maximum(P.absolute(before), P.absolute(after))
        return P.add(P.maximum(atol, float(limits.tiny)), P.multiply(rtol, size))

    def norm(self, errors: State, before: State, after: State) -> Value:
        """The root mean square of the errors, each over its tolerance."""
        return root_mean_square(list(map(P.divide, errors, map(self.tolerance, before, after))))


class Problem(NamedTuple):
    """The values of an initial value problem. The same structure also holds their tangents."""

    control: Control
    times: Value
    consts: list[Value]
    y0: list[Value]

    def flat(self) -> list[Value]:
        return [*self.control, self.times, *self.consts, *self.y0]


class System(NamedTuple):
    """The static part of a problem: its equations, and the method that solves them."""

    field: Graph  # (*consts, t, *y) -> slope
    step: Graph  # (*consts, t, later, *y, *slope) -> what the method's step gives
    method: Method
    max_steps: int
    has_first_step: bool
    name: str  # of the function that the user called
    is_derivative: bool = False

    @staticmethod
    def of(field: Graph, method: Method, max_steps: int, has_first_step: bool, name: str) -> System:
        parts = len(field.outputs)
        consts, (time,), y = cut(field.input_types, len(field.inputs) - parts - 1, 1)

        def step(*values: Value) -> list[Value]:
            fixed, (t, later), y, slope = cut(values, len(consts), 2, parts)
            results = method.step(VectorField(field, fixed), t, later, y, slope)
            return [part for state in results for part in state]

        graph, _ = trace(step, [*consts, time, time, *y, *y])
        return System(field, graph, method, max_steps, has_first_step, name)

    @property
    def parts(self) -> int:
        """The number of arrays in the state."""
        return len(self.field.outputs)

    @property
    def step_limit(self) -> int:
        return min(self.max_steps * (DERIVATIVE_STEPS if self.is_derivative else 1), 2**62)

    def problem(self, values: Sequence[Value]) -> Problem:
        """The inverse of `Problem.flat`."""
        consts = len(self.field.inputs) - self.parts - 1
        control, (times,), fixed, y0 = cut(values, len(Control._fields), 1, consts)
        return Problem(Control(*control), times, fixed, y0)

    def advance(self, consts: State, t: Value, later: Value, y: State) -> tuple[State, State]:
        """The state after one step, and its error. It computes the first slope itself."""
        results = self.step(*consts, t, later, *y, *self.field(*consts, t, *y))
        new_y, _, error = cut(results, self.parts, self.parts)
        return new_y, error

    def accept_step(self, error: Value, is_valid: Value) -> tuple[Value, Value]:
        """Whether a step with this error norm is accepted, and by what factor the next grows."""
        error = P.select(all_of(is_valid, P.is_finite(error)), error, np.inf)
        ideal = P.multiply(P.power(error, -1 / self.method.order), 0.9)
        return P.less_equal(error, 1), P.minimum(P.maximum(ideal, 0.2), 10)

    def require_done(self, done: Value, t: Value, size: Value, end: Value) -> None:
        if self.is_derivative:
            stalled = (
                "the derivative's step size vanished at t={}. The derivative blows up there, or "
                "that of f is not finite, as for np.sqrt at 0."
            )
            spent = (
                f"the derivative reached only t={{}} of {{}} in {DERIVATIVE_STEPS} times "
                f"max_steps={self.max_steps} steps."
            )
        else:
            stalled = (
                "the step size vanished at t={}. The solution blows up there, or f fails or is "
                "not finite."
            )
            spent = f"reached only t={{}} of {{}} in max_steps={self.max_steps} steps."
        spent += f" Raise max_steps or loosen rtol and atol. {self.method.advice}"
        failures = [P.Failure(LoopError, f"{self.name}: {text}") for text in (stalled, spent)]
        P.check(P.bitwise_or(done, moves(t, size)), failures[0], t)
        P.check(done, failures[1], t, end)


class Position(NamedTuple):
    """How far a solve has come."""

    t: Value
    size: Value  # of the next trial step
    spent: Value  # the steps that count towards the limit
    y: State
    slope: State

    @staticmethod
    def at_start(system: System, problem: Problem) -> Position:
        control, times, consts, y0 = problem
        begin, end = P.take_row(times, 0), P.take_row(times, times.shape[0] - 1)
        f = VectorField(system.field, consts)
        slope, size = f(begin, y0), control.first_step
        if not system.has_first_step:
            span = P.subtract(end, begin)
            size = _first_step(f, begin, y0, slope, span, control, system.method.order)
        return Position(begin, size, full((), 0, FLOAT64), y0, slope)

    @staticmethod
    def of(values: Sequence[Value]) -> Position:
        (t, size, spent), y, slope = cut(values, 3, (len(values) - 3) // 2)
        return Position(t, size, spent, y, slope)

    def flat(self) -> list[Value]:
        return [self.t, self.size, self.spent, *self.y, *self.slope]

    def may_go_on(self, system: System) -> Value:
        return all_of(P.less(self.spent, system.step_limit), moves(self.t, self.size))

    def try_step(self, system: System, problem: Problem, target: Value) -> tuple[Position, Value]:
        """The position after one trial towards `target`, and whether it has arrived."""
        t, size, spent, y, slope = self
        control, offset = problem.control, P.subtract(target, t)
        size, gap = P.minimum(size, control.longest_step), P.absolute(offset)
        # Stretching a step by 1% can save a tiny last one. It must still keep to `longest_step`.
        longest = P.minimum(P.multiply(size, 1.01), P.multiply(control.longest_step, 1 + 1e-9))
        reaches = P.less_equal(gap, longest)
        length = P.select(reaches, gap, size)
        later = P.select(reaches, target, P.add(t, P.multiply(P.sign(offset), size)))
        is_valid, results = without_raising(system.step, *problem.consts, t, later, *y, *slope)
        new_y, new_slope, errors = cut(results, len(y), len(y))
        is_valid = all_of(is_valid, all_finite([*new_y, *new_slope]))
        accepted, growth = system.accept_step(control.norm(errors, y, new_y), is_valid)
        arrives = all_of(accepted, reaches)
        # A step that is cut short to hit the target counts as a fraction of one towards the limit,
        # and does not make the next step smaller.
        spent = P.add(spent, P.select(arrives, P.minimum(P.divide(length, size), 1), 1))
        size = P.maximum(P.multiply(length, growth), P.select(arrives, size, 0))
        y, slope = choose(accepted, new_y, y), choose(accepted, new_slope, slope)
        return Position(P.select(accepted, later, t), size, spent, y, slope), arrives


class Schedule(NamedTuple):
    """The trials of a solve, from which its states can be computed again. Only the first `count`
    entries of the vectors are ever written or read."""

    count: Value
    ends: Value  # the time after each trial, which a rejected one leaves as it was
    arrivals: Value  # the position among the output times at which it arrived, or else 0


def most_trials(system: System, problem: Problem) -> int:
    return system.step_limit + problem.times.shape[0] - 1


def integrate(system: System, problem: Problem, room: int = 0) -> list[Value]:
    """The solution at the problem's times. With `room` for at least `most_trials`, the parts of a
    Schedule of that length follow."""
    times, parts = problem.times, system.parts
    (count,) = times.shape

    def trial(carry: list[Value], _: list[Value]) -> list[Value]:
        (_going, index), rows, position = cut(carry, 2, parts)
        now, arrives = Position.of(position).try_step(system, problem, P.gather(times, [index]))
        following = P.add(index, P.cast(arrives, INT64))
        going = all_of(P.less(following, count), now.may_go_on(system))
        record = [now.t, P.select(arrives, index, 0)] if room else []
        return [going, following, *stored(rows, now.y, index), *now.flat(), *record]

    start = [np.True_, full((), 1, INT64), *first_rows(problem.y0, times)]
    start += Position.at_start(system, problem).flat()
    loop = ScanOptions(room or most_trials(system, problem), conditional=True)
    trials, carry, records = scan_values(trial, start, [], loop)
    (_, index), rows, position = cut(carry, 2, parts)
    last = Position.of(position)
    system.require_done(P.equal(index, count), last.t, last.size, P.take_row(times, count - 1))
    return [*rows, trials, *records] if room else rows


def moves(t: Value, size: Value) -> Value:
    """Whether a step of this size changes t by more than rounding."""
    return P.less(P.add(P.multiply(P.absolute(t), 4e-16), 1e-200), size)


def _first_step(
    f: VectorField, t: Value, y: State, slope: State, span: Value, control: Control, order: int
) -> Value:
    """Hairer, Nørsett and Wanner's estimate, from the sizes of y and its first two derivatives."""
    magnitude, speed = control.norm(y, y, y), control.norm(slope, y, y)
    extent = P.select(P.equal(span, 0), 1, P.absolute(span))
    fallback = P.maximum(P.multiply(extent, 1e-6), P.multiply(P.absolute(t), 1e-14))

    def usable(size: Value) -> Value:
        return P.select(all_of(P.is_finite(size), moves(t, size)), size, fallback)

    probe = P.minimum(usable(P.multiply(P.divide(magnitude, speed), 0.01)), extent)
    h = P.multiply(P.sign(span), probe)
    # If f fails here, the estimate is poor, and the step control corrects it.
    _, ahead = without_raising(f.graph, *f.consts, P.add(t, h), *added(y, scaled(h, slope)))
    bend = P.divide(control.norm(list(map(P.subtract, ahead, slope)), y, y), probe)
    estimate = P.power(P.divide(0.01, P.maximum(speed, bend)), 1 / order)
    return usable(P.minimum(P.multiply(probe, 100), estimate))
