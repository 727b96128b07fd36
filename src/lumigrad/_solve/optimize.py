"""SciPy's optimisers on compiled functions and their derivatives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._autodiff import grad, hessian, jacobian, value_and_grad
from .._core import trees
from .._core.errors import ArgumentError, ArgumentTypeError, NonFiniteError, ShapeError
from .._numpy_api import is_numeric
from .._tape import jit
from .optimize_problem import Monitor, Parameters


class _Method(NamedTuple):
    tolerances: dict[str, float]  # each is the dtype's precision to this power
    stalled: tuple[int, ...]  # the statuses that mean "rounding hides any further progress"
    takes_bounds: bool = False
    curvature: str | None = None  # SciPy's name for the second derivative that it wants


_GRADIENT = {"gtol": 2 / 3}
_METHODS = {
    "L-BFGS-B": _Method({"ftol": 2, "gtol": 1}, (2,), takes_bounds=True),
    "BFGS": _Method(_GRADIENT, (2,)),
    "CG": _Method(_GRADIENT, (2,)),
    "TNC": _Method({"ftol": 2, "xtol": 1, **_GRADIENT}, (4, 6), takes_bounds=True),
    "SLSQP": _Method({"ftol": 1}, (8,), takes_bounds=True),
    "Newton-CG": _Method({"xtol": 2 / 3}, (2,), curvature="hessp"),
    "trust-ncg": _Method(_GRADIENT, (2,), curvature="hessp"),
    "trust-krylov": _Method({"gtol": 1 / 2}, (2,), curvature="hessp"),
    "trust-constr": _Method({"xtol": 1, "gtol": 1.5, "barrier_tol": 1}, (), True, "hessp"),
    "trust-exact": _Method(_GRADIENT, (2,), curvature="hess"),
    "dogleg": _Method(_GRADIENT, (2,), curvature="hess"),
}
_MOST_EVALUATIONS = 15_000  # SciPy's limit for L-BFGS-B; its 100 for TNC ends most problems early
_MOST_RESTARTS = 3


def _as_tuple(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


class _Objective:
    """The value and gradient in float64, always in new arrays, since SciPy keeps them."""

    def __init__(self, loss: Callable[..., Any], parameters: Parameters, args: tuple) -> None:
        self._compiled = jit(value_and_grad(loss))
        self._parameters, self._args = parameters, args
        self._last: tuple[float, np.ndarray] | None = None

    def __call__(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = self._compiled(self._parameters.vector(x), *self._args)
        if np.isfinite(value) and np.isfinite(slope).all():
            self._last = float(value), slope.astype(np.float64)
            return self._last[0], self._last[1].copy()
        if self._last is None:
            raise NonFiniteError(
                f"minimize: expected a finite value and gradient at the start, got the value "
                f"{value} and {np.sum(~np.isfinite(slope))} non-finite gradient elements. Start "
                "elsewhere, or check the data for NaN."
            )
        # SciPy's line searches take NaN or infinity for convergence. A wall makes them step back.
        return self._last[0] + max(abs(self._last[0]), 1.0), -self._last[1]


def minimize(
    f: Callable[..., Any],
    params: Any,
    *,
    args: Any = (),
    method: str = "L-BFGS-B",
    bounds: Any = None,
    callback: Callable[[Any], Any] | None = None,
    **options: Any,
) -> Any:
    """Minimise the scalar `f(params, *args)` with SciPy, on compiled derivatives.

    `options` are the method's own, such as `maxiter`; tolerances default to the dtype's precision.
    `callback(params)` runs after each iteration, and True stops. Gives SciPy's result, whose `x`
    and `jac` have the form and dtype of `params` and whose `message` says why the solver stopped.
    """
    from scipy import optimize

    name = next((known for known in _METHODS if known.lower() == str(method).lower()), None)
    if name is None:
        raise ArgumentError(
            f"minimize: expected a gradient method ({', '.join(_METHODS)}), got {method!r}."
        )
    traits, parameters, args = _METHODS[name], Parameters(params, "minimize"), _as_tuple(args)
    shaped = parameters.shaped

    def loss(vector: Any, *args: Any) -> Any:
        value = f(shaped(vector), *args)
        if not is_numeric(value) or np.shape(value):
            came = f"the shape {np.shape(value)}" if is_numeric(value) else type(value).__name__
            raise (ShapeError if is_numeric(value) else ArgumentTypeError)(
                f"minimize: f must return the loss alone, as a scalar, got {came}. Reduce it with "
                "np.sum or np.mean, or give residuals to lg.least_squares."
            )
        return value

    options = {**options.pop("options", {}), **options}
    extras: dict[str, Any] = {
        key: options.pop(key) for key in ("tol", "constraints") if key in options
    }
    limits = parameters.limits((None, None) if bounds is None else bounds, by_element=True)
    if bounds is not None:
        if not traits.takes_bounds:
            able = ", ".join(known for known, other in _METHODS.items() if other.takes_bounds)
            raise ArgumentError(f"minimize: {name} cannot honour bounds. Use one of {able}.")
        extras["bounds"] = optimize.Bounds(*limits)
    if traits.curvature is not None:
        extras[traits.curvature] = _curvature(traits.curvature, loss, parameters, args)
    objective = _Objective(loss, parameters, args)
    monitor = None if callback is None else Monitor(parameters, callback)
    start = np.clip(parameters.start, *limits)
    defaults = {} if "tol" in extras else _default_tolerances(traits, parameters, *objective(start))
    restarts = _MOST_RESTARTS if name == "L-BFGS-B" and defaults and "ftol" not in options else 0
    options = defaults | ({"maxfun": _MOST_EVALUATIONS} if name == "TNC" else {}) | options

    def solve(x: np.ndarray, **more: Any) -> Any:
        return optimize.minimize(
            objective, x, jac=True, method=name, callback=monitor, options=options | more, **extras
        )

    try:
        result = solve(start)
        # One step too short to change a float32 value ends L-BFGS-B, even far from the minimum.
        for _ in range(restarts):
            left = options.get("maxiter", _MOST_EVALUATIONS) - result.nit
            if result.status not in (0, 2) or left < 1 or _is_flat(result, limits, parameters):
                break
            earlier, result = result, solve(result.x, maxiter=left)
            result.update(
                {count: result[count] + earlier[count] for count in ("nit", "nfev", "njev")}
            )
    except StopIteration:  # some methods do not catch it themselves
        if monitor is None:
            raise
        stopped = {"status": 99, "success": False, "message": "`callback` stopped the solver."}
        result = optimize.OptimizeResult(x=monitor.x, nit=monitor.iterations, **stopped)
    result.fun, result.jac = objective(result.x)
    # Tolerances at the dtype's precision can end in a failed line search at the very minimum.
    stalled = result.status in traits.stalled and "constraints" not in extras
    if stalled and _is_flat(result, limits, parameters):
        result.success, result.status = True, 0
        result.message = f"Converged: no further progress is possible in {parameters.dtype}."
    result.x, result.jac = parameters.for_user(result.x), parameters.for_user(result.jac)
    return result


def _default_tolerances(
    traits: _Method, parameters: Parameters, value: float, slope: np.ndarray
) -> dict[str, float]:
    """SciPy's tests on values and gradients are absolute, so a small loss needs smaller ones."""
    sizes = {"ftol": abs(value), "gtol": float(np.max(np.abs(slope)))}
    return {
        key: parameters.precision**power * min(sizes.get(key) or 1.0, 1.0)
        for key, power in traits.tolerances.items()
    }


def _curvature(
    kind: str, loss: Callable[..., Any], parameters: Parameters, args: tuple
) -> Callable[..., np.ndarray]:
    def product(vector: Any, direction: Any, *args: Any) -> Any:
        # Reverse mode twice, which also serves a function that has only a custom_vjp.
        return grad(lambda at: np.dot(grad(loss)(at, *args), direction))(vector)

    compiled = jit(hessian(loss) if kind == "hess" else product)
    return lambda *vectors: compiled(*map(parameters.vector, vectors), *args).astype(np.float64)


def _is_flat(result: Any, limits: Any, parameters: Parameters) -> bool:
    projected = np.clip(result.x - result.jac, *limits) - result.x
    return np.max(np.abs(projected)) <= parameters.precision ** (1 / 3) * max(abs(result.fun), 1.0)


def least_squares(
    residuals: Callable[..., Any], params: Any, *, args: Any = (), **options: Any
) -> Any:
    """Minimise half the sum of squares of `residuals(params, *args)`, an array or a tree of them,
    with SciPy, on a compiled Jacobian.

    `options` are those of `scipy.optimize.least_squares`; `bounds` and `callback` work as in
    `minimize`. Gives SciPy's result, whose `x` has the form and dtype of `params`.
    """
    from scipy import optimize

    parameters, args = Parameters(params, "least_squares"), _as_tuple(args)
    shaped = parameters.shaped

    def flat(vector: Any, *args: Any) -> Any:
        result = residuals(shaped(vector), *args)
        return np.concatenate([np.ravel(leaf) for leaf in trees.leaves(result)])

    def for_scipy(function: Callable[..., Any]) -> Callable[[np.ndarray], np.ndarray]:
        compiled = jit(function)
        return lambda x: compiled(parameters.vector(x), *args).astype(np.float64)

    values, slopes = for_scipy(flat), for_scipy(jacobian(flat))
    start = parameters.start
    if (bounds := options.pop("bounds", None)) is not None:
        options["bounds"] = parameters.limits(bounds, by_element=False)
        start = np.clip(start, *options["bounds"])
    if (callback := options.pop("callback", None)) is not None:
        options["callback"] = Monitor(parameters, callback)
    if "maxiter" in options:
        options["max_nfev"] = options.pop("maxiter")
    if not (finite := np.isfinite(values(start))).all():
        raise NonFiniteError(
            f"least_squares: expected finite residuals at the start, but {np.sum(~finite)} of "
            f"{finite.size} are not. Start elsewhere, or check the data for NaN."
        )
    # SciPy refuses a tolerance that is not above the precision of float64.
    tolerances = dict.fromkeys(("ftol", "xtol", "gtol"), 2 * parameters.precision)
    result = optimize.least_squares(values, start, **{"jac": slopes, **tolerances, **options})
    result.x = parameters.for_user(result.x)
    return result
