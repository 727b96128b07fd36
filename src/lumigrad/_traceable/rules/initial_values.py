"""SciPy's `odeint` and `solve_ivp`, by `lg.odeint`. With nothing traced they are SciPy's own."""

from __future__ import annotations

import numpy as np
import scipy.integrate
from scipy.optimize import OptimizeResult

from ..._core import Value
from ..._core.diagnosis import Untraceable
from ..._core.typing import Function, Operand
from ..._numpy_api import as_array
from ..._solve import ode
from ..proxies import TracedObject, is_traced
from .arguments import as_body, require, require_choice, unsupported

_EXPLICIT, _IMPLICIT = ("RK45", "RK23", "DOP853"), ("Radau", "BDF")
# LSODA notices stiffness by itself. In its place goes the stiff method, if the Jacobian is small.
_LARGEST_IMPLICIT = 32
_MOST_STEPS = 100_000
# These tune SciPy's steps, and change no more than its error.
_ODEINT_HINTS = {"Dfun", "col_deriv", "ml", "mu", "h0", "hmin", "mxstep", "mxordn", "mxords"}
_IVP_HINTS = {"jac", "jac_sparsity", "lband", "uband", "first_step", "min_step"}


def _states(
    f: Function, y0: Value, times: Value, method: str, rtol: Value, atol: Value, max_step: Value
) -> Value:
    require_choice("solve_ivp", "method", method, (*_EXPLICIT, *_IMPLICIT, "LSODA"))
    y0 = np.atleast_1d(as_array(y0))
    y0 = y0.astype(np.result_type(y0, np.float64))
    is_stiff = method in _IMPLICIT or (method == "LSODA" and y0.size <= _LARGEST_IMPLICIT)
    return ode.odeint(
        as_body(f, y0),
        y0,
        as_array(times),
        method="stiff" if is_stiff else "tsit5",
        rtol=np.minimum(np.min(rtol), 1e-6),
        atol=np.minimum(np.min(atol), 1e-8),
        max_dt=max_step,
        max_steps=_MOST_STEPS,
    )


def odeint(func: Function, y0: Value, t: Value, args: Operand = (), **options: Operand) -> Value:
    def slope(time: Value, y: Value) -> Value:
        return func(time, y, *args) if options.get("tfirst") else func(y, time, *args)

    if not is_traced([y0, t, args]) and not is_traced(slope(float(t[0]), _copy(y0))):
        return scipy.integrate.odeint(func, y0, t, args, **options)
    for name in sorted(options.keys() - {"tfirst", "rtol", "atol", "hmax", *_ODEINT_HINTS}):
        if options[name] is not None and np.any(options[name]):
            raise unsupported("scipy.integrate.odeint", f"{name}=")
    rtol, atol = (1.49e-8 if options.get(key) is None else options[key] for key in ("rtol", "atol"))
    return _states(slope, y0, t, "LSODA", rtol, atol, options.get("hmax") or np.inf)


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
    is_plain = not is_traced([start, end, y0, t_eval, extras])
    if is_plain and not is_traced(slope(float(start), _copy(y0))):
        return scipy.integrate.solve_ivp(
            fun, t_span, y0, method, t_eval, dense_output, events, vectorized, args, **options
        )
    if events is not None:
        raise unsupported("scipy.integrate.solve_ivp", "events=")
    for name in sorted(options.keys() - {"rtol", "atol", "max_step", *_IVP_HINTS}):
        raise unsupported("scipy.integrate.solve_ivp", f"{name}=")
    control = options.get("rtol", 1e-3), options.get("atol", 1e-6), options.get("max_step", np.inf)

    def solution_at(t: Value) -> Value:
        times = as_array(t).ravel()
        require((times - start) * (end - times) >= 0, "solve_ivp: a time lies outside t_span")
        order = np.argsort((times - start) * (end - start))
        rows = _states(slope, y0, np.append(start, times[order]), method, *control)[1:]
        return rows[np.argsort(order)].T.reshape(-1, *as_array(t).shape)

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
        t_events=None,
        y_events=None,
        status=0,
        success=True,
        message="The solver reached the end of the interval.",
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
