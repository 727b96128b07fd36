"""lg.odeint: initial value problems over users' trees."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .. import _primitives as P
from .._autodiff import JVPLevel
from .._autodiff.batching import repeated
from .._autodiff.boundary import Kind, Layout, is_array, pack
from .._autodiff.calls import require_callable
from .._autodiff.lists import cut
from .._components import ComponentArray
from .._control import hoisted, step_count
from .._core import (
    FLOAT64,
    ArrayType,
    Value,
    active,
    device_of,
    is_differentiable,
    is_tracing,
    trace,
    trees,
    type_of,
)
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._numpy_api import is_numeric, unwrap
from .ode_cache import run_compiled
from .ode_methods import Control, Field, adaptive_steps, fixed_steps

_NAME = "lg.odeint"
_BAD_TIMES = P.Failure(
    ArgumentError, f"{_NAME}: ts must be finite, and either never fall or never rise. Sort it."
)
_BAD_TOLERANCES = P.Failure(
    ArgumentError,
    f"{_NAME}: expected finite tolerances from 0 up, not both 0, got rtol={{}} and atol={{}}.",
)
_BAD_STEP = P.Failure(
    ArgumentError, f"{_NAME}: expected dt > 0, got {{}}. The direction comes from ts."
)


class _Settings(NamedTuple):
    method: str
    max_steps: int
    has_dt: bool
    differentiable: bool


def odeint(
    f: Callable[..., Any],
    y0: Any,
    ts: Any,
    *args: Any,
    method: str = "tsit5",
    rtol: float = 1e-6,
    atol: float = 1e-8,
    dt: float | None = None,
    max_steps: int = 4096,
) -> Any:
    """Solve `dy/dt = f(t, y, *args)` from the tree `y0` at `ts[0]`; gives `y` at `ts`, time first.

    "tsit5" adapts its steps to `rtol` and `atol`, starting from `dt` if given. "rk4" cuts each
    interval of `ts` into equal steps no longer than `dt`, or takes one step an interval. A
    ComponentArray comes back as a dict of its entries. Raises if the end cannot be reached.
    """
    require_callable(f, _NAME)
    if method not in ("tsit5", "rk4"):
        raise ArgumentError(f"{_NAME}: expected the method 'tsit5' or 'rk4', got {method!r}.")
    limit = step_count(max_steps, f"{_NAME}: max_steps")
    settings = _Settings(method, limit, dt is not None, _may_differentiate())
    state, layout = _initial_state(y0)
    numbers = {"rtol": rtol, "atol": atol, "dt": 1.0 if dt is None else dt}
    operands = [_times(ts), *[_number(*item) for item in numbers.items()], *state]
    field = _trace_field(f, layout, args)
    if not (is_tracing() or field.consts or any(map(device_of, operands))):
        rows = run_compiled(_solve, field.graph, settings, operands)
    else:
        rows = _solve(field, settings, operands)
    leaves, structure = trees.flatten(layout.unpack(rows), lambda x: isinstance(x, ComponentArray))
    return structure.unflatten(
        [x.to_dict() if isinstance(x, ComponentArray) else x for x in leaves]
    )


def _initial_state(y0: Any) -> tuple[list[Value], Layout]:
    values, layout = pack(y0, f"{_NAME}: y0", lambda leaf: True)
    if not values:
        raise ArgumentError(f"{_NAME}: y0 holds no array or number.")
    state = [P.cast(x, FLOAT64) if x.dtype.kind in "biu" else x for x in values]
    for position, value in enumerate(state):
        if not is_differentiable(value.dtype):
            raise ArgumentTypeError(
                f"{layout.name(position, f'{_NAME}: y0')}: expected float32 or float64, got "
                f"{value.dtype}. Keep the real and imaginary parts of a complex state apart."
            )
    return state, replace(layout.strong(), types=tuple(map(type_of, state)))


def _times(ts: Any) -> Value:
    times = unwrap(ts, f"{_NAME}: ts")
    if len(times.shape) != 1 or times.shape == (0,) or times.dtype.kind not in "iuf":
        raise ShapeError(
            f"{_NAME}: ts is a vector of real times that starts with y0's, got {type_of(times)}. "
            "For the end state alone, pass [t0, t1] and take the last row."
        )
    return P.cast(times, FLOAT64)


def _number(name: str, item: Any) -> Value:
    value = unwrap(item, f"{_NAME}: {name}")
    if value.shape or value.dtype.kind not in "iuf":
        raise ArgumentTypeError(f"{_NAME}: {name} is one real number, got {type_of(value)}.")
    return P.stop_gradient(P.cast(value, FLOAT64))


def _trace_field(f: Callable[..., Any], layout: Layout, args: tuple[Any, ...]) -> Field:
    what = f"{_NAME}: f's result, which must have the form of y0"
    extras, arguments = pack(args, f"{_NAME}: args", is_array)
    # f gets the time in the state's precision, so that float32 stays float32.
    precision = np.result_type(*[like.dtype for like in layout.types])
    is_sequence = layout.structure.kind in (list, tuple)
    is_list_of_numbers = is_sequence and set(layout.slots) == {Kind.SCALAR}

    def slope(t: Value, *y: Value) -> list[Value]:
        time = Kind.SCALAR.wrap(P.cast(t, precision))
        result = f(time, layout.unpack(y), *arguments.unpack(extras))
        if is_list_of_numbers and is_numeric(result) and np.ndim(result) == 1:
            result = list(result)
        return layout.match(result, what)

    graph, consts = trace(slope, [ArrayType((), FLOAT64), *layout.types])
    return Field(*hoisted(graph, consts, always_runs=True))


def _solve(field: Field, settings: _Settings, operands: list[Value]) -> list[Value]:
    (times, rtol, atol, dt), y0 = cut(operands, 4)
    (count,) = times.shape
    with np.errstate(all="ignore"):
        _check(times, rtol, atol, dt)
        if count == 1:
            return [repeated(y, 1) for y in y0]
        step = dt if settings.has_dt else None
        if settings.method == "rk4":
            return fixed_steps(field, y0, times, step, settings.max_steps)
        control = Control(rtol, atol, step, settings.max_steps)
        return adaptive_steps(field, y0, times, control, settings.differentiable)


def _may_differentiate() -> bool:
    """A control-flow body is differentiated after it has been traced."""
    return active.body is not None or any(isinstance(level, JVPLevel) for level in active.levels)


def _check(times: Value, rtol: Value, atol: Value, dt: Value) -> None:
    (count,) = times.shape
    before, after = P.take_range(times, 0, 0, count - 1), P.take_range(times, 0, 1, count)
    rising, falling, finite = (
        P.reduce_min(holds, [0])
        for holds in (P.less_equal(before, after), P.less_equal(after, before), P.is_finite(times))
    )
    P.check(P.bitwise_and(finite, P.bitwise_or(rising, falling)), _BAD_TIMES)
    total = P.add(rtol, atol)
    positive = P.bitwise_and(P.less_equal(0, P.minimum(rtol, atol)), P.less(0, total))
    P.check(P.bitwise_and(positive, P.is_finite(total)), _BAD_TOLERANCES, rtol, atol)
    P.check(P.less(0, dt), _BAD_STEP, dt)
