"""Iterations for nonlinear equations, on values. Nothing here is differentiated."""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

import numpy as np

from .. import _primitives as P
from .._autodiff.lists import cut
from .._control import LoopError, ScanOptions, scan_values
from .._core import FLOAT64, INT64, Graph, Value, full, zeros
from .._core.errors import NonFiniteError
from .derivatives import solver, square_jacobian
from .ode_adaptive import DERIVATIVE_STEPS
from .states import (
    State,
    all_finite,
    all_of,
    choose,
    flattened,
    largest,
    unflattened,
)
from .trials import without_raising

_MOST_HALVINGS = 60
_HISTORY = 8  # the earlier steps that Anderson's method combines


class Settings(NamedTuple):
    name: str  # of the function that the user called
    max_steps: int
    is_derivative: bool = False


class _Equations(NamedTuple):
    """`graph(*consts, *x)` as a function from one vector to another."""

    graph: Graph
    consts: State
    like: State

    def at_start(self, name: str) -> Value:
        """A failure here is raised, since there is no shorter step to try."""
        value = flattened(self.graph(*self.consts, *self.like))
        message = f"{name}: f is not finite at x0. Start elsewhere, or check the arguments for NaN."
        P.check(all_finite([value]), P.Failure(NonFiniteError, message))
        return value

    def without_raising(self, x: Value) -> tuple[Value, Value]:
        """Whether the value is usable, and the value."""
        is_valid, parts = without_raising(self.graph, *self.consts, *unflattened(x, self.like))
        return all_of(is_valid, all_finite([x, *parts])), flattened(parts)

    @property
    def precision(self) -> float:
        return max(float(np.finfo(x.dtype).eps) for x in self.like)


def newton(graph: Graph, settings: Settings, tol: Value, consts: State, x0: State) -> list[Value]:
    """A root of `graph(*consts, *x)`. A step is halved until the next Newton step, with the same
    Jacobian, would be shorter. Unlike a test of the residuals, this is blind to their scales."""
    f = _Equations(graph, consts, x0)
    # After a step this small, quadratic convergence leaves only rounding.
    tol = P.select(P.equal(tol, 0), f.precision**0.75, P.maximum(tol, 4 * f.precision))

    def iteration(carry: list[Value], _: list[Value]) -> list[Value]:
        _going, _converged, x, residuals, travelled = carry
        jacobian = square_jacobian(graph, consts, unflattened(x, x0))
        solve = solver(jacobian)
        step = solve(residuals)
        # A relative test cannot pass for a root at zero, so the distance travelled sets a floor.
        scale = P.add(P.absolute(x), P.multiply(travelled, f.precision**0.5))

        def within(share: Value) -> Value:
            return P.all_true(
                P.less_equal(P.absolute(step), P.multiply(P.broadcast_like(share, x), scale))
            )

        def halve(carry: list[Value], _: list[Value]) -> list[Value]:
            share = P.multiply(carry[1], 0.5)
            trial = P.subtract(x, P.multiply(P.broadcast_like(share, x), step))
            is_valid, value = f.without_raising(trial)
            limit = P.multiply(P.subtract(1, P.multiply(share, 0.25)), largest([step]))
            better = all_of(is_valid, P.less(largest([solve(value)]), limit))
            return [P.invert(better), share, trial, value]

        is_regular, is_exact = all_finite([jacobian, step]), P.all_true(P.equal(residuals, 0))
        is_last = all_of(is_regular, within(tol))
        searches = all_of(is_regular, P.invert(is_last))
        start = [searches, full((), 2, FLOAT64), P.subtract(x, step), residuals]
        loop = ScanOptions(_MOST_HALVINGS, conditional=True)
        failed, share, trial, value = scan_values(halve, start, [], loop).carry
        # Near a root, only rounding in f keeps a whole step from being better.
        is_noise = P.bitwise_or(
            within(full((), f.precision**0.5, FLOAT64)), _is_rounding(f, jacobian, x, residuals)
        )
        is_noise = all_of(is_regular, P.less(share, 1), is_noise)
        converged = reduce(P.bitwise_or, [is_exact, is_last, is_noise])
        moves = all_of(is_regular, P.invert(failed), P.invert(is_noise))
        new_x, residuals = choose(moves, [trial, value], [x, residuals])
        travelled = P.maximum(travelled, P.minimum(P.absolute(P.subtract(new_x, x)), 1))
        return [all_of(moves, P.invert(converged)), converged, new_x, residuals, travelled]

    x = flattened(x0)
    start = [np.True_, np.False_, x, f.at_start(settings.name), zeros(x)]
    loop = ScanOptions(settings.max_steps, conditional=True)
    going, converged, x, residuals, _ = scan_values(iteration, start, [], loop).carry
    stuck = (
        "lg.root: found no root. Newton's method is stuck at a residual of {:.3g}, where the "
        "Jacobian is singular or no step helps. There may be no root; otherwise start nearer to it."
    )
    spent = (
        f"lg.root: found no root in max_steps={settings.max_steps} steps, and the residual is "
        "{:.3g}. There may be no root; otherwise start nearer to it, or raise max_steps or tol."
    )
    P.check(P.bitwise_or(converged, going), P.Failure(LoopError, stuck), largest([residuals]))
    P.check(converged, P.Failure(LoopError, spent), largest([residuals]))
    return unflattened(x, x0)


def _is_rounding(f: _Equations, jacobian: Value, x: Value, residuals: Value) -> Value:
    """Whether rounding x could alone cause these residuals."""
    effect = P.contract(P.absolute(jacobian), P.absolute(x), "ij", "j", "i")
    return P.all_true(P.less_equal(P.absolute(residuals), P.multiply(effect, 8 * f.precision)))


def anderson(graph: Graph, settings: Settings, tol: Value, consts: State, x0: State) -> list[Value]:
    """A fixed point of `graph(*consts, *x)`. Each trial is the combination of the latest values of
    f whose residual would be least if f were linear."""
    f = _Equations(graph, consts, x0)
    default = 1e-12 if f.precision < 1e-12 else 2e-6
    tol = P.select(P.equal(tol, 0), default, P.maximum(tol, 4 * f.precision))
    x, value = flattened(x0), f.at_start(settings.name)
    depth = max(min(_HISTORY, *x.shape), 1)
    # A relative test cannot pass for a fixed point at zero, so the first values set a floor.
    floors = [
        P.multiply(P.minimum(largest(pair), 1), f.precision**0.5)
        for pair in zip(x0, unflattened(value, x0), strict=True)
    ]

    # If x runs off to infinity, any residual is small beside it. So the residual, and the rounding
    # error of x, must also be small beside the first residual.
    most = P.maximum(
        P.multiply(largest([P.subtract(value, x)]), 0.01),
        P.multiply(largest([x, value]), P.multiply(tol, 4)),
    )

    def has_converged(residual: Value, value: Value) -> Value:
        parts = zip(unflattened(residual, x0), unflattened(value, x0), floors, strict=True)
        small = [
            P.less_equal(largest([r]), P.multiply(tol, P.maximum(largest([v]), floor)))
            for r, v, floor in parts
        ]
        size = P.maximum(largest([residual]), P.multiply(largest([value]), f.precision))
        return all_of(P.less_equal(size, most), *small)

    def iteration(carry: list[Value], _: list[Value]) -> list[Value]:
        (_going, count, share), (x, value, of_values, of_residuals) = cut(carry, 3)
        residual = P.subtract(value, x)
        weights = _least_squares(of_residuals, residual)
        goal = P.subtract(value, P.contract(weights, of_values, "i", "ij", "j"))
        trial = P.add(x, P.multiply(P.broadcast_like(share, x), P.subtract(goal, x)))
        is_valid, new_value = f.without_raising(trial)
        new_residual = P.subtract(new_value, trial)
        size = largest([P.subtract(new_residual, residual)])
        unit = P.broadcast_like(P.select(P.less(0, size), size, np.inf), x)
        row = [P.remainder(count, depth)]
        remembered = [
            P.scatter("set", table, P.divide(P.subtract(after, before), unit), row)
            for table, after, before in (
                (of_values, new_value, value),
                (of_residuals, new_residual, residual),
            )
        ]
        # After a failure the history is dropped, and each further one halves the plain step.
        retry = [x, value, zeros(of_values), zeros(of_residuals)]
        kept = choose(is_valid, [trial, new_value, *remembered], retry)
        going = P.invert(all_of(is_valid, has_converged(new_residual, new_value)))
        return [going, P.add(count, 1), P.select(is_valid, 1, P.multiply(share, 0.5)), *kept]

    history = full((depth, *x.shape), 0, x.dtype)
    going = P.invert(has_converged(P.subtract(value, x), value))
    start = [going, full((), 0, INT64), full((), 1, FLOAT64), x, value, history, history]
    limit = min(settings.max_steps * (DERIVATIVE_STEPS if settings.is_derivative else 1), 2**62)
    going, _, _, x, value, *_ = scan_values(
        iteration, start, [], ScanOptions(limit, conditional=True)
    ).carry
    if settings.is_derivative:
        message = (
            f"lg.fixed_point: the derivative did not converge in {DERIVATIVE_STEPS} times "
            f"max_steps={settings.max_steps} steps, and still moves by {{:.3g}}. The fixed point "
            "may not be isolated. Raise max_steps or tol, or use lg.root."
        )
    else:
        message = (
            f"lg.fixed_point: did not converge in max_steps={settings.max_steps} steps, and f "
            "still moves x by {:.3g} where x is as large as {:.3g}. There may be no fixed point; "
            "otherwise raise max_steps or tol, or use lg.root."
        )
    sizes = largest([P.subtract(value, x)]), largest([x])
    P.check(P.invert(going), P.Failure(LoopError, message), *sizes)
    return unflattened(value, x0)


def _least_squares(rows: Value, target: Value) -> Value:
    """The weights with which the rows, each of size 1 or 0, come nearest to the target."""
    wide, identity = P.cast(rows, FLOAT64), np.eye(rows.shape[0])
    gram = P.contract(wide, wide, "ik", "jk", "ij")
    # The ridge keeps rows that are nearly dependent, or still empty, from taking large weights.
    ridge = max(float(np.finfo(rows.dtype).eps) ** 1.5, 1e-13)
    gram = P.add(gram, P.multiply(P.add(gram, 1), ridge * identity))
    right = P.contract(wide, P.cast(target, FLOAT64), "ik", "k", "i")
    return P.cast(solver(gram)(right), rows.dtype)
