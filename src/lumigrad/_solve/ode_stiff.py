"""Rodas4, an L-stable Rosenbrock method of order 4 (Hairer and Wanner, "Solving Ordinary
Differential Equations II", section VI.4).

Each stage solves a linear system with one matrix, so there is no Newton iteration to fail, and a
step is plain code that can be differentiated.
"""

from __future__ import annotations

import numpy as np

from .. import _primitives as P
from .._autodiff import linearize
from .._autodiff.lists import cut
from .._core import FLOAT64, Value, full
from .derivatives import push_forward, solver, square_jacobian
from .ode_methods import VectorField
from .states import (
    State,
    added,
    combination,
    flattened,
    largest,
    scaled,
    unflattened,
)

_GAMMA = 0.25
# For each stage after the first: its time within the step, and the weights of the earlier stages
# in its state and on its right-hand side. The last stage is the error estimate.
# fmt: off
_NODES = (0.386, 0.21, 0.63, 1.0, 1.0)
_FIFTH = (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950)
_STATES = (
    (1.544,),
    (0.9466785280815826, 0.2557011698983284),
    (3.314825187068521, 2.896124015972201, 0.9986419139977817),
    _FIFTH,
    (*_FIFTH, 1.0),
)
_COUPLINGS = (
    (-5.6688,),
    (-2.430093356833875, -0.2063599157091915),
    (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.70890893206160),
    (8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136,
     -6.058818238834054),
)
_DRIFTS = (0.25, -0.1043, 0.1035, -0.0362, 0.0, 0.0)  # the weights of df/dt, in every stage
# fmt: on


def rodas_step(
    f: VectorField, t: Value, later: Value, y: State, slope: State
) -> tuple[State, State, State]:
    """The state at `later`, the slope there, and an estimate of the state's error."""
    start, h = flattened(y), P.subtract(later, t)
    seeds = [*[None] * len(f.consts), full((), 1, FLOAT64), *[None] * len(y)]
    drift = flattened(push_forward(f.graph, [*f.consts, t, *y], seeds)[1])
    drift = P.finite_or_zero(drift)
    solve = solver(_implicit_matrix(f, t, y, P.multiply(h, _GAMMA)))

    def times_h(vector: Value) -> Value:
        return P.multiply(P.broadcast_like(h, vector), vector)

    stages: list[list[Value]] = []

    def add_stage(rate: State, coupling: tuple[float, ...]) -> None:
        forcing = flattened(rate)
        if weight := _DRIFTS[len(stages)]:
            forcing = P.add(forcing, P.multiply(times_h(drift), weight))
        right = combination((1.0, *coupling), [[times_h(forcing)], *stages])[0]
        stages.append([solve(P.multiply(right, _GAMMA))])

    add_stage(slope, ())
    for node, weights, coupling in zip(_NODES, _STATES, _COUPLINGS, strict=True):
        state = P.add(start, combination(weights, stages)[0])
        when = later if node == 1 else P.add(t, P.multiply(h, node))
        add_stage(f(when, unflattened(state, y)), coupling)
    (error,) = stages[-1]
    new_y = unflattened(P.add(state, error), y)
    return new_y, f(later, new_y), unflattened(error, y)


def damped_errors(
    f: VectorField,
    t: Value,
    y: State,
    lengths: tuple[Value, Value],
    elapsed: Value,
    wanted: list[bool],
    errors: State,
) -> list[Value]:
    """The part that matters of the errors in a step's cotangents, those of the `wanted` consts and
    then of `y`. The step starts `elapsed` after the solve did. The `lengths` are its own and that
    of the solution's step that it lies in.

    A long step's derivative is poor along the fast modes, but those have died out of any
    perturbation that reaches it. So the errors are pulled back through one implicit Euler step,
    which damps such modes no more than the time before has done.
    """
    span, whole = (
        P.multiply(P.select(P.less(P.absolute(elapsed), P.absolute(h)), elapsed, h), _GAMMA)
        for h in lengths
    )
    of_consts, of_y = cut(errors, sum(wanted))
    damped = solver(P.transpose(_implicit_matrix(f, t, y, span), (1, 0)))(flattened(of_y))
    linear = linearize(lambda *consts: f.graph(*consts, t, *y), f.consts, wanted)
    passed_on = list(map(P.instantiate, linear.pull_back(unflattened(damped, y)), of_consts))
    # An element that decays by itself is damped twice more, over the solution's step. Further Euler
    # steps would do that too, but they would also hide a fast oscillation, which does not die out.
    decay = P.square(P.maximum(_diagonal(_implicit_matrix(f, t, y, whole)), 1))
    return [*added(of_consts, scaled(span, passed_on)), *unflattened(P.divide(damped, decay), y)]


def resolves_every_mode(f: VectorField, t: Value, y: State, h: Value) -> Value:
    """Whether a step of `h` is short even for the fastest decay, judged by df/dy's diagonal."""
    diagonal = _diagonal(square_jacobian(f.graph, [*f.consts, t], y))
    return P.less(P.multiply(P.absolute(h), largest([diagonal])), 3)


def _implicit_matrix(f: VectorField, t: Value, y: State, span: Value) -> Value:
    """I - span * df/dy"""
    # Where f has no finite derivative, as np.sqrt at 0, the error estimate still limits a step.
    jacobian = P.finite_or_zero(square_jacobian(f.graph, [*f.consts, t], y))
    identity = np.eye(jacobian.shape[0], dtype=jacobian.dtype)
    return P.subtract(identity, P.multiply(P.broadcast_like(span, jacobian), jacobian))


def _diagonal(matrix: Value) -> Value:
    return P.reduce_sum(P.select(np.eye(matrix.shape[0], dtype=bool), matrix, 0), [1])
