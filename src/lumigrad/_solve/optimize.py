"""lg.minimize: SciPy's optimisers on a compiled function and its derivatives."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from .._core.errors import TraceError
from .._core.typing import Array, ArrayLike, Function, Nested, Params, Tree
from .broyden import self_scaled_broyden
from .convergence import ConvergenceTest, Point
from .optimize_methods import METHODS, MethodTraits, checked_options, chosen_method
from .optimize_objective import Objective
from .optimize_problem import (
    OUT_OF_ITERATIONS,
    IterationCallback,
    Parameters,
    as_tuple,
    mark_stalled,
)

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult

    from .._components import ComponentArray
    from .solution import Solution

_MOST_EVALUATIONS = 15_000  # SciPy's limit for L-BFGS-B; its 100 for TNC ends most problems early
_MOST_RUNS = 20


@overload
def minimize(
    f: Function,
    params: ComponentArray | Mapping[str, Tree],
    *,
    args: Tree = (),
    method: str | None = None,
    bounds: Tree = None,
    callback: Callable[[Params], object] | None = None,
    **options: object,
) -> Solution[ComponentArray]: ...
@overload
def minimize(
    f: Function,
    params: Nested,
    *,
    args: Tree = (),
    method: str | None = None,
    bounds: Tree = None,
    callback: Callable[[Params], object] | None = None,
    **options: object,
) -> Solution[Tree]: ...
@overload
def minimize(
    f: Function,
    params: ArrayLike,
    *,
    args: Tree = (),
    method: str | None = None,
    bounds: Tree = None,
    callback: Callable[[Params], object] | None = None,
    **options: object,
) -> Solution[Array]: ...
def minimize(
    f: Function,
    params: Params,
    *,
    args: Tree = (),
    method: str | None = None,
    bounds: Tree = None,
    callback: Callable[[Params], object] | None = None,
    **options: Tree,
) -> Solution[Params]:
    """Minimise the real scalar `f(params, *args)`, on compiled derivatives.

    Args:
        f: Gives one real number. It is compiled with its gradient.
        params: The start: a ComponentArray, a mapping, an array or another tree, of real numbers.
        args: Further arguments of `f`.
        method: One of SciPy's gradient methods, or "SSBroyden". By default it is "L-BFGS-B", or
            "SLSQP" if there are `constraints`.
        bounds: `(lower, upper)`, a mapping from names to such pairs, or SciPy's forms.
        callback: `callback(params)` runs after each iteration, and True stops.
        **options: `maxiter`, `tol`, `constraints` on the flat vector, and the method's own.
            Tolerances default to the dtype's precision.

    Returns:
        SciPy's result, whose `x` and `jac` have the form and dtype of `params`. `success` means
        that a test of convergence passed, and `message` says why the solver stopped.

    Example:
        >>> fit = lg.minimize(lambda w: np.sum((w - 2) ** 2), np.zeros(2), bounds=(None, [1, 5]))
        >>> fit.success, fit.x.round(6)
        (True, array([1., 2.]))
    """
    from scipy import optimize

    parameters = Parameters(params, "minimize")
    options = {**(options.pop("options", None) or {}), **options}
    constraints = options.pop("constraints", None) or []
    constraints = list(constraints) if isinstance(constraints, list | tuple) else [constraints]
    name = chosen_method(method, parameters.axes.size, bounds is not None, bool(constraints))
    traits, options = METHODS[name], checked_options(name, options, bool(constraints))
    options = {key: value for key, value in options.items() if value is not None}
    limits = parameters.limits((None, None) if bounds is None else bounds, by_element=True)
    objective = Objective(f, parameters, as_tuple(args), bool(constraints))
    start = objective.start_at(np.clip(parameters.start, *limits))
    test = ConvergenceTest(start, limits, parameters.precision, constraints)

    problem: dict[str, object] = {"constraints": constraints, "tol": options.get("tol")}
    if bounds is not None:
        problem["bounds"] = optimize.Bounds(*limits)
    if traits.curvature is not None:
        problem[traits.curvature] = getattr(objective, traits.curvature)
    monitor = IterationCallback(parameters, callback, objective.note_iteration)
    result, point = _solve(name, objective, test, monitor, problem, options, parameters)
    result.update(nit=monitor.iterations, nfev=objective.evaluations, njev=objective.evaluations)
    result.update(
        x=parameters.for_user(point.x), fun=point.value, jac=parameters.for_user(point.gradient)
    )
    return result


def _solve(
    name: str,
    objective: Objective,
    test: ConvergenceTest,
    monitor: IterationCallback,
    problem: dict[str, object],
    options: dict[str, Any],
    parameters: Parameters,
) -> tuple[OptimizeResult, Point]:
    """Run SciPy, and restart it for as long as that helps. A method's estimate of the curvature can
    leave it with steps too short to change anything, far from the minimum."""
    traits, settings = METHODS[name], _with_defaults(name, options, test.precision, test.start)
    point, result = test.start, None
    for _ in range(_MOST_RUNS):
        earlier, failures = point, objective.failures
        result = _joined(result, _run(name, objective, point.x, monitor, problem, settings))
        reached = objective.at(result.x)
        point = reached or objective.best
        if not (result.success or result.status in traits.stalled):
            return result, point
        is_candidate = reached is not None and (result.success or test.is_feasible(point.x))
        is_trusted = result.success and objective.failures == failures
        converged = is_candidate and (
            test.is_flat(point) or (is_trusted and _meets_request(options, traits, test, point))
        )
        if converged:
            break
        if not test.constraints:  # a line search that fails may have seen a better point
            point = objective.best
        if not point.value < earlier.value:
            break
    assert result is not None
    if not (converged or (is_candidate and _is_near_minimum(test, objective, point))):
        mark_stalled(result, parameters, objective.failures > 0)
        if not test.is_feasible(point.x):
            result.message = (
                "Stalled: the constraints are not met. They may contradict each other or the "
                "bounds; otherwise start from a point that meets them."
            )
    elif not result.success:
        message = f"Converged: no further progress is possible in {parameters.dtype}."
        result.update(success=True, status=0, message=message)
    return result, point


def _with_defaults(
    name: str, options: dict[str, Any], precision: float, start: Point
) -> dict[str, Any]:
    defaults: dict[str, float] = {}
    if "tol" not in options:
        # SciPy's tests on values and gradients are absolute, so a small loss needs smaller ones.
        sizes = {"ftol": abs(start.value), "gtol": float(np.max(np.abs(start.gradient)))}
        for key, power in METHODS[name].tolerances.items():
            defaults[key] = precision**power * min(sizes.get(key) or 1.0, 1.0)
    if name in ("L-BFGS-B", "TNC"):
        defaults["maxfun"] = min(max(_MOST_EVALUATIONS, 20 * options.get("maxiter", 0)), 2**31 - 1)
    if name in ("L-BFGS-B", "SSBroyden"):
        defaults["maxiter"] = _MOST_EVALUATIONS
    return defaults | {key: value for key, value in options.items() if key != "tol"}


def _run(
    name: str,
    objective: Objective,
    x: np.ndarray,
    monitor: IterationCallback,
    problem: dict[str, object],
    settings: dict[str, Any],
) -> OptimizeResult:
    """One run of SciPy, within what is left of `maxiter` and `maxfun`."""
    from scipy import optimize

    spent = {"maxiter": monitor.iterations, "maxfun": objective.evaluations - 1}
    left = {key: settings[key] - count for key, count in spent.items() if key in settings}
    options = settings | left
    if name == "TNC":  # which has no such option
        monitor.most_iterations = settings.get("maxiter", np.inf)
        options.pop("maxiter", None)
    monitor.x = x
    objective.note_iteration()
    if min(left.values(), default=1) > 0:
        method = self_scaled_broyden if name == "SSBroyden" else name
        try:
            result = optimize.minimize(
                objective, x, jac=True, method=method, callback=monitor, options=options, **problem
            )
        except StopIteration:  # some methods do not catch it themselves
            if not monitor.has_stopped:
                raise
        else:
            result.setdefault("status", 0)  # it is missing if the bounds fix every parameter
            return result
    if monitor.was_asked_to_stop:
        status, message = 99, "`callback` stopped the solver."
    else:
        status, message = (
            OUT_OF_ITERATIONS,
            f"The limit {'maxfun' if left.get('maxfun', 1) < 1 else 'maxiter'} was reached.",
        )
    return optimize.OptimizeResult(x=monitor.x, success=False, status=status, message=message)


def _meets_request(
    options: dict[str, Any], traits: MethodTraits, test: ConvergenceTest, point: Point
) -> bool:
    """Whether a run that SciPy calls a success may have passed a test that the user set. A test of
    progress counts only if the dtype can resolve it."""
    gtol = options.get("gtol", options.get("tol", 0) if "gtol" in traits.tolerances else 0)
    projected = np.clip(point.x - point.gradient, *test.limits) - point.x
    progress = max(options.get(key, 0) for key in ("tol", "ftol", "xtol", "xrtol"))
    return bool(np.max(np.abs(projected)) < gtol or progress > 4 * test.precision)


def _is_near_minimum(test: ConvergenceTest, objective: Objective, point: Point) -> bool:
    try:
        return test.is_near_minimum(point, partial(objective.hessp, point.x))
    except TraceError:  # an opaque function has no second derivative, so take differences

        def curvature(direction: np.ndarray) -> np.ndarray:
            h = test.precision**0.5 / np.max(np.abs(direction) / np.maximum(np.abs(point.x), 1))
            return ((objective.at(point.x + h * direction) or point).gradient - point.gradient) / h

        return test.is_near_minimum(point, curvature)


def _joined(earlier: OptimizeResult | None, result: OptimizeResult) -> OptimizeResult:
    """The result of a run, with the records of the one before it."""
    if earlier is not None:
        if "nhev" in earlier:
            result["nhev"] = earlier["nhev"] + result.get("nhev", 0)
        if "allvecs" in earlier:
            result["allvecs"] = earlier["allvecs"] + result.get("allvecs", [])[1:]
    return result
