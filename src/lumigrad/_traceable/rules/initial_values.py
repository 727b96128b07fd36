"""SciPy's `odeint` and `solve_ivp`, by `lg.odeint`. With nothing traced they are SciPy's own."""

from __future__ import annotations

import numpy as np
import scipy.integrate
from scipy.optimize import OptimizeResult

from ..._core import Value
from ..._core.diagnosis import Untraceable
from ..._core.typing import Function, Operand
from ..._numpy_api import as_array
from ..._numpy_api.convert import real_value
from ..._solve import ode
from ..proxies import TracedObject, is_traced
from .arguments import require, require_choice, unsupported
from .branches import on_constants, recorded

_EXPLICIT, _IMPLICIT = ("RK45", "RK23", "DOP853"), ("Radau", "BDF")
# LSODA notices stiffness by itself. In its place goes the stiff method, if the Jacobian is small.
_LARGEST_IMPLICIT = 32
_MOST_STEPS = 100_000
_IVP = "scipy.integrate.solve_ivp"
_TIME = np.zeros(())
# These tune SciPy's steps, and change no more than its error.
_ODEINT_HINTS = {"Dfun", "col_deriv", "ml", "mu", "h0", "hmin", "mxstep", "mxordn", "mxords"}
_IVP_HINTS = {"jac", "jac_sparsity", "lband", "uband", "first_step", "min_step"}


class _Problem:
    """An equation and its start, as they were when SciPy's solver was called."""

    def __init__(
        self, name: str, f: Function, y0: Value, method: str, rtol: Value, atol: Value, step: Value
    ) -> None:
        require_choice(name, "method", method, (*_EXPLICIT, *_IMPLICIT, "LSODA"))
        y0 = np.atleast_1d(as_array(y0))
        self.y0 = y0.astype(np.result_type(y0, np.float64))
        self.slope = recorded(name, f, [_TIME, self.y0], self.y0)
        is_stiff = method in _IMPLICIT or (method == "LSODA" and y0.size <= _LARGEST_IMPLICIT)
        self.options: dict[str, Operand] = {
            "method": "stiff" if is_stiff else "tsit5",
            "rtol": np.minimum(np.min(rtol), 1e-6),
            "atol": np.minimum(np.min(atol), 1e-8),
            "max_dt": step,
            "max_steps": _MOST_STEPS,
        }

    def states(self, times: Value) -> Value:
        return ode.odeint(self.slope, self.y0, as_array(times), **self.options)

    def stop(self, event: Function, direction: float, start: Value, end: Value) -> Value:
        """The time of a terminal event, or `end` if none comes."""
        height = recorded(_IVP, event, [_TIME, self.y0], _TIME)
        time, _ = ode.odeint_event(self.slope, height, self.y0, start, end, **self.options)
        middle = (start + time) / 2
        side = np.sign(height(middle, self.states(np.append(start, middle))[1]))
        # Unlike lg.odeint_event, SciPy skips a zero of the wrong direction, and counts one at t0.
        starts_at_zero = height(as_array(start).astype(float), self.y0) == 0
        require(
            np.where(starts_at_zero, direction * side < 0, (direction * side <= 0) | (time == end)),
            f"{_IVP}: on traced values, the first zero of events= after the start must be the "
            "one that ends the solve. Check its direction, or start nearer to it",
        )
        return time


def odeint(func: Function, y0: Value, t: Value, args: Operand = (), **options: Operand) -> Value:
    def slope(time: Value, y: Value) -> Value:
        return func(time, y, *args) if options.get("tfirst") else func(y, time, *args)

    if (plain := on_constants(scipy.integrate.odeint, func, y0, t, args, **options)) is not None:
        return plain
    for name in sorted(options.keys() - {"tfirst", "rtol", "atol", "hmax", *_ODEINT_HINTS}):
        if options[name] is not None and np.any(options[name]):
            raise unsupported("scipy.integrate.odeint", f"{name}=")
    rtol, atol = (1.49e-8 if options.get(key) is None else options[key] for key in ("rtol", "atol"))
    step = options.get("hmax") or np.inf
    return _Problem("scipy.integrate.odeint", slope, y0, "LSODA", rtol, atol, step).states(t)


def _copy(y0: Value) -> np.ndarray:
    return np.array(y0, complex if np.iscomplexobj(y0) else float, ndmin=1)


def solve_ivp(
    fun: Function,
    t_span: Operand,
    y0: Value,
    method: str = "RK45",
    t_eval: Value = None,
    dense_output: bool = False,
    events: Operand = None,
    vectorized: bool = False,
    args: Operand = None,
    **options: Operand,
) -> Operand:
    extras = () if args is None else tuple(args)

    def slope(time: Value, y: Value) -> Value:
        return fun(time, y[:, None] if vectorized else y, *extras)

    start, end = t_span
    watched = [events] if callable(events) else list(events or ())
    given = t_span, y0, method, t_eval, dense_output, events, vectorized, args
    if (
        not is_traced(given)
        and not is_traced([g(float(start), _copy(y0), *extras) for g in watched])
        and (plain := on_constants(scipy.integrate.solve_ivp, fun, *given, **options)) is not None
    ):
        return plain
    if len(watched) > 1 or any(getattr(event, "terminal", 0) != 1 for event in watched):
        raise unsupported(_IVP, "events= other than one that is terminal")
    for name in sorted(options.keys() - {"rtol", "atol", "max_step", *_IVP_HINTS}):
        raise unsupported(_IVP, f"{name}=")
    control = options.get("rtol", 1e-3), options.get("atol", 1e-6), options.get("max_step", np.inf)
    problem, has_stopped = _Problem(_IVP, slope, y0, method, *control), False
    t_events: Operand = None
    y_events: Operand = None
    for event in watched:
        direction = getattr(event, "direction", 0)
        time = problem.stop(lambda t, y, g=event: g(t, y, *extras), direction, start, end)
        has_stopped, end = bool(time != end), time
        if has_stopped and t_eval is not None:
            is_reached = (as_array(t_eval) - start) * (end - as_array(t_eval)) >= 0
            t_eval = as_array(t_eval)[: real_value(is_reached.sum(), "the times before an event")]

    def solution_at(t: Value) -> Value:
        times = as_array(t).ravel()
        require((times - start) * (end - times) >= 0, "solve_ivp: a time lies outside t_span")
        order = np.argsort((times - start) * (end - start))
        rows = problem.states(np.append(start, times[order]))[1:]
        return rows[np.argsort(order)].T.reshape(-1, *as_array(t).shape)

    if watched:
        t_events = [as_array([end]) if has_stopped else np.zeros(0)]
        y_events = [solution_at([end]).T if has_stopped else np.zeros(0)]
    t: Value
    y: Value
    if t_eval is None:
        t, y = _LastStep(as_array(end) + 0.0), _LastStep(solution_at(end))
    else:
        t, y = t_eval if is_traced(t_eval) else np.array(t_eval), solution_at(t_eval)
    return OptimizeResult(
        t=t,
        y=y,
        sol=solution_at if dense_output else None,
        t_events=t_events,
        y_events=y_events,
        status=int(has_stopped),
        success=True,
        message="An event ended the solve." if has_stopped else "The solver reached the end.",
    )


class _LastStep(TracedObject):
    """The times or states at the steps that SciPy would choose. Only the last step is known."""

    def __init__(self, last: Value) -> None:
        self._last = last

    def __getitem__(self, index: Operand) -> Value:
        *leading, step = index if type(index) is tuple else (index,)
        if len(leading) < self._last.ndim:
            return _LastStep(self._last[index])
        if type(step) is not int or step != -1:
            self._refuse()
        return self._last[tuple(leading)]

    def _refuse(self, *args: Operand, **options: Operand) -> Value:
        raise Untraceable(
            "on traced values, solve_ivp gives only the last of its own steps, as in y[:, -1]",
            "Pass the times that you want as t_eval=.",
        )

    __array__ = __len__ = __neg__ = __pow__ = __truediv__ = __rtruediv__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse

    def __getattr__(self, name: str) -> Value:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._refuse()
