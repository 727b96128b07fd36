"""lg.root and lg.fixed_point: nonlinear equations, differentiated implicitly."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .. import _primitives as P
from .._autodiff import linearize
from .._autodiff.boundary import extract_values, is_array
from .._autodiff.calls import require_callable
from .._autodiff.lists import cut
from .._control import LoopError, step_count
from .._core import Graph, Tangents, Value, device_of, is_tracing, trace
from .._core.draws import with_draw_warning
from .._core.errors import ArgumentError
from .._core.typing import Function, Scalar, Tree, TreeT
from .arguments import Unknowns, real_number, real_operands
from .derivatives import (
    at_unit_scale,
    has_forward_mode,
    linear_call,
    push_forward,
    solver,
    square_jacobian,
    with_jvp,
)
from .ode_methods import VectorField
from .plain_calls import run_compiled
from .root_methods import Settings, anderson, newton
from .states import State, added, all_finite, all_of, flattened, largest, unflattened

_SINGULAR = P.Failure(
    LoopError,
    "lg.root: the Jacobian is singular or not finite at the root, so the root has no derivative.",
)


def root(
    f: Function, x0: TreeT, *args: Tree, tol: Scalar | None = None, max_steps: int = 100
) -> TreeT:
    """Solve `f(x, *args) = 0` from `x0` by a damped Newton method. Raises if it finds no root.

    Args:
        f: Gives its residuals in the form of `x0`. It is traced, like the body of `lg.scan`.
        x0: The start: a real or complex array, or any tree of them.
        *args: Further arguments of `f`.
        tol: It stops once Newton's step is below this share of each element. By default the root
            is as exact as its dtype allows.
        max_steps: The most Newton steps.

    Returns:
        The root, in the form of `x0`. Its derivatives, by the arguments and by whatever `f` closes
        over, come from the implicit function theorem.

    Example:
        >>> cube_root = lambda a: lg.root(lambda x: x**3 - a, 1.0)
        >>> print(*np.round(lg.value_and_grad(cube_root)(8.0), 6))
        2.0 0.083333
    """
    return _call("lg.root", f, x0, args, tol, max_steps)


def fixed_point(
    f: Function, x0: TreeT, *args: Tree, tol: Scalar | None = None, max_steps: int = 100
) -> TreeT:
    """Solve `x = f(x, *args)` from `x0` by iteration with Anderson's acceleration, which forms no
    Jacobian. Raises if it does not converge.

    Args:
        f: Gives the next `x`, in the form of `x0`. It is traced, like the body of `lg.scan`.
        x0: The start: a real or complex array, or any tree of them.
        *args: Further arguments of `f`.
        tol: It stops once `f` moves no element by more than this share of its array's largest.
            By default that is 1e-12, or 2e-6 in float32.
        max_steps: The most evaluations of `f`.

    Returns:
        The fixed point, in the form of `x0`. Its derivatives, by the arguments and by whatever `f`
        closes over, come from the implicit function theorem, by the same iteration.

    Example:
        >>> print(f"{lg.fixed_point(np.cos, 1.0):.6f}")
        0.739085
    """
    return _call("lg.fixed_point", f, x0, args, tol, max_steps)


def _call(
    name: str,
    f: Function,
    x0: object,
    args: Sequence[object],
    tol: Scalar | None,
    max_steps: int,
) -> Tree:
    require_callable(f, name)
    settings = Settings(name, step_count(max_steps, f"{name}: max_steps"))
    unknowns = Unknowns(x0, f"{name}: x0")
    extras, arguments = extract_values(args, f"{name}: args", is_array)

    def traced(*x: Value) -> list[Value]:
        result = with_draw_warning(f, name)(unknowns.rebuild(x), *arguments.rebuild(extras))
        return unknowns.match(result, f"{name}: f's result, which must have the form of x0")

    graph, consts = real_operands(*trace(traced, unknowns.values))
    tolerance = real_number(0.0 if tol is None else tol, f"{name}: tol")
    operands = [P.stop_gradient(x) for x in (tolerance, *unknowns.values)]
    if is_tracing() or consts or any(map(device_of, operands)):
        return unknowns.rebuild(_solve(VectorField(graph, consts), settings, operands))
    return unknowns.rebuild(run_compiled(_solve, graph, settings, operands))


def _solve(f: VectorField, settings: Settings, operands: list[Value]) -> list[Value]:
    tol, *x0 = operands
    failure = P.Failure(ArgumentError, f"{settings.name}: expected 0 <= tol < 1, got {{}}.")
    with np.errstate(all="ignore"):
        P.check(P.bitwise_and(P.less_equal(0, tol), P.less(tol, 1)), failure, tol)
        implicit = _root if settings.name == "lg.root" else _fixed_point
        return implicit(f.graph, settings, [tol, *f.consts, *x0])


class _Operands(NamedTuple):
    tol: Value
    consts: list[Value]
    x: list[Value]

    @staticmethod
    def of(graph: Graph, values: Sequence[Value]) -> _Operands:
        (tol,), consts, x = cut(values, 1, len(graph.inputs) - len(graph.outputs))
        return _Operands(tol, consts, x)


def _direct_change(graph: Graph, consts: State, x: State, tangents: Tangents) -> list[Value]:
    """How `graph(*consts, *x)` changes with its consts alone."""
    return push_forward(graph, [*consts, *x], [*tangents, *[None] * len(x)])[1]


def _is_simple(graph: Graph, consts: State, x: State, solve: Callable[[Value], Value]) -> Value:
    """Whether the Jacobian, which `solve` inverts at x, is regular at the root itself. Newton's
    method stops just short of a multiple root, where the Jacobian is small but not singular. There,
    one more step changes it by half or more. At a simple root it changes nothing."""
    consts, x = ([*map(P.stop_gradient, values)] for values in (consts, x))
    step = P.stop_gradient(solve(flattened(graph(*consts, *x))))
    # Away from the root, so as not to cross a kink there.
    away = unflattened(step, x)
    _, slopes = push_forward(graph, [*consts, *added(x, away)], [*[None] * len(consts), *away])
    drift = largest([P.subtract(solve(flattened(slopes)), step)])
    return all_of(all_finite([step]), P.invert(P.less(P.multiply(largest([step]), 0.4), drift)))


def _root(graph: Graph, settings: Settings, operands: list[Value]) -> list[Value]:
    def rule(primals: list[Value], tangents: Tangents) -> tuple[list[Value], Tangents]:
        x, consts = _root(graph, settings, primals), _Operands.of(graph, primals).consts
        solve = solver(square_jacobian(graph, consts, x))
        P.check(_is_simple(graph, consts, x, solve), _SINGULAR)
        change = _direct_change(graph, consts, x, _Operands.of(graph, tangents).consts)
        return x, [*unflattened(P.negative(solve(flattened(change))), x)]

    return with_jvp(lambda *x: newton(graph, settings, *_Operands.of(graph, x)), rule, operands)


def _fixed_point(graph: Graph, settings: Settings, operands: list[Value]) -> list[Value]:
    def linear_solve(transposed: bool) -> Callable[[list[Value], list[Value]], list[Value]]:
        """Solves v = J v + b, where J is f's Jacobian by x, or its transpose."""

        def solve(point: list[Value], b: list[Value]) -> list[Value]:
            tol, consts, x = _Operands.of(graph, point)

            def run(units: list[Value]) -> list[Value]:
                def step(*v: Value) -> list[Value]:
                    if not transposed:
                        seeds = [*[None] * len(consts), *v]
                        return added(push_forward(graph, [*consts, *x], seeds)[1], units)
                    pulled = linearize(lambda *at: graph(*consts, *at), x).pull_back(v)
                    return added(list(map(P.instantiate, pulled, v)), units)

                linear, fixed = real_operands(*trace(step, units))
                inner = settings._replace(is_derivative=True)
                return _fixed_point(linear, inner, [tol, *fixed, *map(P.stop_gradient, units)])

            return at_unit_scale(run, b, largest(b))

        return solve

    def rule(primals: list[Value], tangents: Tangents) -> tuple[list[Value], Tangents]:
        x, (tol, consts, _) = _fixed_point(graph, settings, primals), _Operands.of(graph, primals)
        change = _direct_change(graph, consts, x, _Operands.of(graph, tangents).consts)
        forward, backward, point = linear_solve(False), linear_solve(True), [tol, *consts, *x]
        return x, [*linear_call(forward, backward, point, change, x, not has_forward_mode(graph))]

    return with_jvp(lambda *x: anderson(graph, settings, *_Operands.of(graph, x)), rule, operands)
