"""lg.odeint and lg.odeint_event: initial value problems over users' trees."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypedDict, Unpack, overload

import numpy as np

from .. import _primitives as P
from .._autodiff.batching import repeated
from .._autodiff.boundary import Kind, extract_values, is_array
from .._autodiff.calls import require_callable
from .._autodiff.lists import cut
from .._components import ComponentArray
from .._control import step_count
from .._core import FLOAT64, ArrayType, Graph, Value, device_of, is_tracing, trace, trees, type_of
from .._core.draws import with_draw_warning
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._core.typing import Array, ArrayLike, Float, Function, Nested, Scalar, Tree, TreeT
from .._numpy_api import is_numeric, unwrap, wrap
from .arguments import Unknowns, real_number, real_operands
from .ode_adaptive import Control, Method, Problem, System
from .ode_derivatives import solve
from .ode_events import solve_to_event
from .ode_jumps import with_jump_warning
from .ode_methods import VectorField, fixed_steps, rk4_step, tsit5_step
from .ode_stiff import rodas_step
from .plain_calls import is_eager, run_compiled, with_constants_as_consts

_METHODS = {
    "tsit5": Method(
        tsit5_step, 5, "If the problem is stiff, use method='stiff'. Its solution may also blow up."
    ),
    "stiff": Method(rodas_step, 4, "The solution may also blow up.", is_stiff=True),
    "rk4": Method(rk4_step, 4, "With rk4, raise dt."),
}


class _Settings(NamedTuple):
    name: str  # of the function that the user called
    method: str
    max_steps: int
    has_dt: bool
    has_event: bool  # then it is the last result of the traced function


class _Options(TypedDict, total=False):
    """The keywords of `odeint`, for its overloads."""

    method: str
    rtol: Scalar
    atol: Scalar
    dt: Scalar | None
    max_dt: Scalar | None
    max_steps: int


@overload
def odeint(
    f: Function, y0: Nested, ts: ArrayLike, *args: Tree, **options: Unpack[_Options]
) -> Tree: ...
@overload
def odeint(
    f: Function, y0: ComponentArray, ts: ArrayLike, *args: Tree, **options: Unpack[_Options]
) -> dict[str, Tree]: ...
@overload
def odeint(
    f: Function, y0: ArrayLike, ts: ArrayLike, *args: Tree, **options: Unpack[_Options]
) -> Array: ...
def odeint(
    f: Function,
    y0: Tree,
    ts: ArrayLike,
    *args: Tree,
    method: str = "tsit5",
    rtol: Scalar = 1e-6,
    atol: Scalar = 1e-8,
    dt: Scalar | None = None,
    max_dt: Scalar | None = None,
    max_steps: int = 4096,
) -> Tree:
    """Solve `dy/dt = f(t, y, *args)` from `y0` at `ts[0]`. Raises if the end cannot be reached.

    Args:
        f: Gives the slope, in the form of `y0`. It is traced, like the body of `lg.scan`.
        y0: A real or complex array, or any tree of them.
        ts: A vector of times that rises or falls.
        *args: Further arguments of `f`.
        method: "tsit5" is adaptive and explicit, "stiff" adaptive and L-stable. "rk4" cuts each
            interval of `ts` into equal steps no longer than `dt`, or takes one step an interval.
        rtol: Bounds each adaptive step's relative error, in the solution and in its derivatives.
        atol: Bounds its absolute error likewise.
        dt: The first trial step of an adaptive method.
        max_dt: The longest step of an adaptive method.
        max_steps: The most steps, rejected ones included.

    Returns:
        `y` at each of `ts`, time first. A ComponentArray comes back as a dict of its entries.

    Example:
        >>> ys = lg.odeint(lambda t, y, rate: -rate * y, 1.0, np.array([0.0, 1.0]), 2.0)
        >>> ys.round(4)
        array([1.    , 0.1353])
    """
    name = "lg.odeint"
    settings, control = _options(name, method, rtol, atol, dt, max_dt, max_steps, has_event=False)
    state = Unknowns(y0, f"{name}: y0")
    rows = _run(
        _trace_field(name, f, None, state, args), settings, control, _times(ts), state.values
    )
    leaves, structure = trees.flatten(state.rebuild(rows), lambda x: isinstance(x, ComponentArray))
    return structure.unflatten(
        [x.to_dict() if isinstance(x, ComponentArray) else x for x in leaves]
    )


def odeint_event(
    f: Function,
    event: Function,
    y0: TreeT,
    t0: Scalar,
    t1: Scalar,
    *args: Tree,
    method: str = "tsit5",
    rtol: Scalar = 1e-6,
    atol: Scalar = 1e-8,
    dt: Scalar | None = None,
    max_dt: Scalar | None = None,
    max_steps: int = 4096,
) -> tuple[Float, TreeT]:
    """Solve `dy/dt = f(t, y, *args)` from `y0` at `t0`, until `event` first changes sign.

    Args:
        f: Gives the slope, as for `lg.odeint`.
        event: `event(t, y, *args)` gives one real number. A zero at `t0` does not count.
        y0: The state at `t0`: a real or complex array, or any tree of them.
        t0: The time at which to start.
        t1: Where to stop if no event comes.
        *args: Further arguments of both `f` and `event`.

    The other arguments are those of `lg.odeint`, but "rk4" needs a `dt`.

    Returns:
        The time at which it stopped, which is exactly `t1` without an event, and the state there,
        in the form of `y0`. Both are differentiable.

    Example:
        >>> fall = lambda t, y: np.array([y[1], -9.81])
        >>> t, y = lg.odeint_event(fall, lambda t, y: y[0], np.array([10.0, 0.0]), 0.0, 5.0)
        >>> print(f"{t:.4f} s, {y[1]:.3f} m/s")
        1.4278 s, -14.007 m/s
    """
    name = "lg.odeint_event"
    require_callable(event, name)
    settings, control = _options(name, method, rtol, atol, dt, max_dt, max_steps, has_event=True)
    state = Unknowns(y0, f"{name}: y0")
    times = P.stack([real_number(t0, f"{name}: t0"), real_number(t1, f"{name}: t1")])
    t, *y = _run(_trace_field(name, f, event, state, args), settings, control, times, state.values)
    return wrap(t), state.rebuild(y)


def _options(
    name: str,
    method: str,
    rtol: Scalar,
    atol: Scalar,
    dt: Scalar | None,
    max_dt: Scalar | None,
    max_steps: int,
    has_event: bool,
) -> tuple[_Settings, Control]:
    if method not in list(_METHODS):
        raise ArgumentError(
            f"{name}: expected the method 'tsit5', 'stiff' or 'rk4', got {method!r}."
        )
    if method == "rk4":
        if max_dt is not None:
            raise ArgumentError(f"{name}: max_dt is for the adaptive methods. Give rk4 a dt.")
        if has_event and dt is None:
            raise ArgumentError(f"{name}: rk4 needs a dt.")
        max_dt = dt
    numbers = {
        "rtol": rtol,
        "atol": atol,
        "dt": 1.0 if dt is None else dt,
        "max_dt": np.inf if max_dt is None else max_dt,
    }
    control = [P.stop_gradient(real_number(x, f"{name}: {key}")) for key, x in numbers.items()]
    limit = step_count(max_steps, f"{name}: max_steps")
    return _Settings(name, method, limit, dt is not None, has_event), Control(*control)


def _times(ts: ArrayLike) -> Value:
    times = unwrap(ts, "lg.odeint: ts")
    if len(times.shape) != 1 or times.shape == (0,) or times.dtype.kind not in "iuf":
        raise ShapeError(
            "lg.odeint: ts is a vector of real times that starts with y0's, got "
            f"{type_of(times)}. For the end state alone, pass [t0, t1] and take the last row."
        )
    return P.cast(times, FLOAT64)


def _trace_field(
    name: str,
    f: Function,
    event: Function | None,
    state: Unknowns,
    args: Sequence[object],
) -> VectorField:
    require_callable(f, name)
    extras, arguments = extract_values(args, f"{name}: args", is_array)

    def slope(t: Value, *y: Value) -> list[Value]:
        def call(function: Function) -> object:
            # The time is in the state's precision, so that float32 stays float32.
            time = Kind.SCALAR.wrap(P.cast(t, state.precision))
            return with_draw_warning(function, name)(
                time, state.rebuild(y), *arguments.rebuild(extras)
            )

        slopes = state.match(call(f), f"{name}: f's result, which must have the form of y0")
        return slopes if event is None else [*slopes, _event_value(call(event))]

    return VectorField(*trace(slope, [ArrayType((), FLOAT64), *state.values]))


def _event_value(result: object) -> Value:
    what = "lg.odeint_event: event's result"
    value = unwrap(result, what) if is_numeric(result) else None
    if value is None or value.dtype.kind not in "if" or any(size != 1 for size in value.shape):
        found = type(result).__name__ if value is None else type_of(value)
        raise ArgumentTypeError(
            f"{what}: expected one real number that changes sign, got {found}. Write y[0] - 1 for "
            "y[0] > 1, and join several events of one sign with np.min."
        )
    return P.cast(P.reshape(value, ()), FLOAT64)


def _run(
    field: VectorField, settings: _Settings, control: Control, times: Value, y0: list[Value]
) -> list[Value]:
    consts, times, y0 = with_jump_warning(settings.name, *field, times, y0)
    field, operands = VectorField(*real_operands(field.graph, consts)), [*control, times, *y0]
    if not (is_tracing() or field.consts or any(map(device_of, operands))):
        return run_compiled(_solve, field.graph, settings, operands)
    if _METHODS[settings.method].is_stiff and is_eager():
        field = with_constants_as_consts(field)
    return _solve(field, settings, operands)


def _solve(field: VectorField, settings: _Settings, operands: list[Value]) -> list[Value]:
    numbers, (times,), y0 = cut(operands, len(Control._fields), 1)
    problem = Problem(Control(*numbers), times, field.consts, y0)

    def part(outputs: slice) -> Graph:
        return Graph(field.graph.inputs, field.graph.nodes, field.graph.outputs[outputs]).pruned()

    with np.errstate(all="ignore"):
        _check(settings, problem)
        if times.shape == (1,):
            return [repeated(y, 1) for y in y0]
        if settings.method == "rk4" and not settings.has_event:
            dt = problem.control.first_step if settings.has_dt else None
            return fixed_steps(field, y0, times, dt, settings.max_steps)
        method, slopes = _METHODS[settings.method], part(slice(len(y0)))
        system = System.of(slopes, method, settings.max_steps, settings.has_dt, settings.name)
        if settings.has_event:
            return solve_to_event(system, part(slice(len(y0), None)), problem)[1:]
        return solve(system, problem)


def _check(settings: _Settings, problem: Problem) -> None:
    def require(holds: Value, message: str, *details: Value) -> None:
        P.check(holds, P.Failure(ArgumentError, f"{settings.name}: {message}"), *details)

    (rtol, atol, dt, max_dt), times = problem.control, problem.times
    (count,) = times.shape
    before, after = P.take_range(times, 0, 0, count - 1), P.take_range(times, 0, 1, count)
    rising, falling, finite = (
        P.reduce_min(holds, [0])
        for holds in (P.less_equal(before, after), P.less_equal(after, before), P.is_finite(times))
    )
    require(
        P.bitwise_and(finite, P.bitwise_or(rising, falling)),
        "t0 and t1 must be finite."
        if settings.has_event
        else "ts must be finite, and either never fall or never rise. Sort it.",
    )
    total = P.add(rtol, atol)
    positive = P.bitwise_and(P.less_equal(0, P.minimum(rtol, atol)), P.less(0, total))
    require(
        P.bitwise_and(positive, P.is_finite(total)),
        "expected finite tolerances from 0 up, not both 0, got rtol={} and atol={}.",
        rtol,
        atol,
    )
    for name, step in (("dt", dt), ("max_dt", max_dt)):
        require(
            P.less(0, step), f"expected {name} > 0, got {{}}. The times give the direction.", step
        )
