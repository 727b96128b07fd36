"""Keeps a stiff problem's derivatives accurate through sharp transitions.

When a parameter moves the time of a transition, the tangent there is the state's huge velocity
times that delay. An error of one tolerance in so large a tangent can outweigh all that is left of
it afterwards. But a delay's effect is known: a step takes the slope at its start to the slope at
its end. So a step's derivative is corrected to do exactly that.

Slopes near rest, or along modes that a step does not resolve, are mostly noise. So the correction
is kept only in resolved steps, and where it is about as small as their error. Being so small, it
needs no derivative of its own.
"""

from __future__ import annotations

import numpy as np

from .. import _primitives as P
from .._autodiff.lists import cut
from .._core import FLOAT64, Graph, Value, full, trace
from .derivatives import push_forward
from .ode_adaptive import System
from .ode_methods import VectorField
from .ode_stiff import resolves_every_mode
from .states import State, added, all_of, choose, dot, root_mean_square, scaled

_MOST_ERRORS = 30  # the largest correction, in multiples of the step's error


def corrected_tangent_step(system: System, joint: System) -> Graph:
    """The step of `joint`, whose state is that of `system` and then its tangent."""
    parts, own = system.parts, len(system.field.inputs) - system.parts - 1

    def step(*values: Value) -> list[Value]:
        consts, (t, later), y, tangent, slope, _ = cut(
            values, len(values) - 4 * parts - 2, 2, parts, parts, parts
        )
        new_y, moved, new_slope, _, errors = cut(joint.step(*values), *[parts] * 4)
        fixed, one = [None] * own, full((), 1, FLOAT64)
        bend = push_forward(system.field, [*consts[:own], t, *y], [*fixed, one, *slope])[1]
        carried = push_forward(
            system.step, [*consts[:own], t, later, *y, *slope], [*fixed, one, one, *slope, *bend]
        )[1][:parts]
        sizes = [
            P.maximum(P.add(P.absolute(a), P.absolute(b)), float(np.finfo(a.dtype).tiny))
            for a, b in zip(tangent, moved, strict=True)
        ]

        def relative(state: State) -> list[Value]:
            return list(map(P.divide, state, sizes))

        rate = relative(slope)
        delay = P.divide(dot(rate, relative(tangent)), dot(rate, rate))
        correction = scaled(delay, list(map(P.subtract, new_slope, carried)))
        limit = P.multiply(root_mean_square(relative(errors[parts:])), _MOST_ERRORS)
        is_small = P.less(root_mean_square(relative(correction)), limit)
        f, h = VectorField(system.field, consts[:own]), P.subtract(later, t)
        moved = _corrected(moved, correction, all_of(is_small, resolves_every_mode(f, t, y, h)))
        return [*new_y, *moved, *joint.field(*consts, later, *new_y, *moved), *errors]

    return trace(step, joint.step.input_types)[0]


def corrected_cotangent(
    f: VectorField, t: Value, y: State, h: Value, pulled: State, of_delay: Value, rtol: Value
) -> list[Value]:
    """`pulled`, the cotangent of a step's first state `y`, with the least relative change that
    makes its product with the slope there equal `of_delay`."""
    slope = f(t, y)
    weights = [
        P.multiply(P.absolute(x), P.sign(rate)) for x, rate in zip(pulled, slope, strict=True)
    ]
    share = P.divide(P.subtract(of_delay, dot(pulled, slope)), dot(weights, slope))
    is_small = P.less(P.absolute(share), P.multiply(rtol, _MOST_ERRORS))
    return _corrected(
        pulled, scaled(share, weights), all_of(is_small, resolves_every_mode(f, t, y, h))
    )


def _corrected(state: State, correction: State, is_small: Value) -> list[Value]:
    return choose(is_small, added(state, list(map(P.stop_gradient, correction))), state)
