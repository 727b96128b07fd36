"""lg.least_squares: SciPy's solver on compiled residuals and their Jacobian."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from .._autodiff import jacobian, jvp
from .._core import trees
from .._core.errors import NUMERICAL_FAILURES, ArgumentError, NonFiniteError
from .._core.typing import Array, ArrayLike, Function, Nested, Params, Tree
from .._tape import jit
from .convergence import ConvergenceTest, Point
from .optimize_methods import known_options, warn_of_option
from .optimize_problem import IterationCallback, Parameters, as_tuple, mark_stalled

if TYPE_CHECKING:
    from .._components import ComponentArray
    from .solution import Solution


class _Residuals:
    """The residuals and their Jacobian in float64. Where either fails numerically, it gives huge
    residuals, so that SciPy shortens its step."""

    def __init__(
        self, function: Function, parameters: Parameters, args: tuple, options: dict
    ) -> None:
        shaped = parameters.shaped

        def flat(vector: np.ndarray, *args: object) -> np.ndarray:
            parts = []
            for leaf in map(np.ravel, trees.leaves(function(shaped(vector), *args))):
                parts += [leaf.real, leaf.imag] if np.iscomplexobj(leaf) else [leaf]
            return np.concatenate(parts)

        def values(vector: np.ndarray, *args: object) -> np.ndarray:
            # Under a derivative, even by nothing, a traceable simulator's scratch arrays keep their
            # contents. Otherwise each call would change them, and so outdate both recordings.
            return jvp(lambda _: flat(vector, *args), (0.0,), (0.0,))[0]

        # Warnings then name the user's function.
        flat.__qualname__ = values.__qualname__ = getattr(function, "__qualname__", "residuals")
        self._values, self._slopes = jit(values), jit(jacobian(flat))
        self._parameters, self._args = parameters, args
        self._gives_jacobian = "jac" not in options
        self._has_plain_loss = options.get("loss", "linear") == "linear"
        self._penalty = 1e100 if options.get("method") == "lm" else np.inf  # MINPACK needs a number
        self._latest: tuple[np.ndarray, np.ndarray] | None = None  # an x and its Jacobian
        self._least_norm, self._size = np.inf, 0
        self.failures = 0

    def __call__(self, x: np.ndarray) -> np.ndarray:
        try:
            values = self._evaluate(self._values, x, "residuals")
            # If SciPy accepts this point it will ask for the Jacobian, and a failure could then no
            # longer shorten the step. So that is computed now.
            norm = float(np.linalg.norm(values))
            if self._gives_jacobian and (norm < self._least_norm or not self._has_plain_loss):
                self.jacobian(x)
        except NUMERICAL_FAILURES:
            if not self._size:  # at the start there is no shorter step to try
                raise
            self.failures += 1
            return np.full(self._size, self._penalty)
        self._least_norm, self._size = min(self._least_norm, norm), len(values)
        return values

    def jacobian(self, x: np.ndarray) -> np.ndarray:
        if self._latest is None or not np.array_equal(x, self._latest[0]):
            self._latest = np.array(x), self._evaluate(self._slopes, x, "derivatives")
        return self._latest[1].copy()  # SciPy scales it in place

    def _evaluate(
        self, compiled: Callable[..., np.ndarray], x: np.ndarray, what: str
    ) -> np.ndarray:
        result = compiled(self._parameters.vector(x), *self._args).astype(np.float64)
        if not (finite := np.isfinite(result)).all():
            raise NonFiniteError(
                f"least_squares: expected finite {what} at the start, but {np.sum(~finite)} of "
                f"{finite.size} are not. Start elsewhere, or check the data for NaN."
            )
        return result


@overload
def least_squares(
    residuals: Function,
    params: ComponentArray | Mapping[str, Tree],
    *,
    args: Tree = (),
    **options: object,
) -> Solution[ComponentArray]: ...
@overload
def least_squares(
    residuals: Function, params: Nested, *, args: Tree = (), **options: object
) -> Solution[Tree]: ...
@overload
def least_squares(
    residuals: Function, params: ArrayLike, *, args: Tree = (), **options: object
) -> Solution[Array]: ...
def least_squares(
    residuals: Function, params: Params, *, args: Tree = (), **options: Tree
) -> Solution[Params]:
    """Minimise half the sum of squares of `residuals(params, *args)`, on a compiled Jacobian.

    Args:
        residuals: Gives an array of any shape, or a tree of them. A complex array counts as its
            real parts and then its imaginary parts.
        params: The start, as for `lg.minimize`.
        args: Further arguments of `residuals`.
        **options: Those of `scipy.optimize.least_squares`. `bounds` and `callback` work as in
            `lg.minimize`, and `maxiter` stands for `max_nfev`.

    Returns:
        SciPy's result, whose `x` has the form and dtype of `params`. `success` means that a test
        of convergence passed.

    Example:
        >>> t, y = np.arange(3.0), np.array([1.0, 4, 7])
        >>> fit = lg.least_squares(lambda p: p.slope * t + p.shift - y, {"slope": 0, "shift": 0})
        >>> print(f"{fit.x.slope:.3f} {fit.x.shift:.3f}")
        3.000 1.000
    """
    from scipy import optimize

    parameters = Parameters(params, "least_squares")
    options = _checked_options(options)
    bounds = options.pop("bounds", None)
    limits = parameters.limits((None, None) if bounds is None else bounds, by_element=False)
    if (callback := options.pop("callback", None)) is not None:
        options["callback"] = IterationCallback(parameters, callback)
    function = _Residuals(residuals, parameters, as_tuple(args), options)
    # SciPy refuses a tolerance that is not above the precision of float64.
    defaults: dict[str, object] = dict.fromkeys(("ftol", "xtol", "gtol"), 2 * parameters.precision)
    defaults |= {"jac": function.jacobian, "bounds": limits}
    if isinstance(options.get("jac"), str) and parameters.dtype == np.float32:
        defaults["diff_step"] = parameters.precision**0.5

    def run(x: np.ndarray, **changes: object) -> tuple[optimize.OptimizeResult, Point]:
        with np.errstate(all="ignore"):
            result = optimize.least_squares(function, x, **(defaults | options | changes))
        return result, Point(result.x, result.cost, result.grad)

    def has_converged(result: optimize.OptimizeResult, point: Point) -> bool:
        # The tolerances that SciPy's status says were met. One that the user loosened is trusted.
        tests = {1: ["gtol"], 2: ["ftol"], 3: ["xtol"], 4: ["ftol", "xtol"]}[result.status]
        is_loosened = max(options.get(key) or 0 for key in tests) > 4 * parameters.precision
        return (
            (is_loosened and (result.status == 1 or not function.failures))
            or test.is_flat(point)
            or test.is_near_minimum(point, lambda v: result.jac.T @ (result.jac @ v))
        )

    start = np.clip(parameters.start, *limits)
    # SciPy's own first evaluation applies a robust loss, and moves the start off its bounds.
    silent = {"verbose": 0} | ({} if callback is None else {"callback": None})
    first = run(start, max_nfev=1, **silent, method="trf", tr_solver=None, tr_options={})[1]
    test = ConvergenceTest(first, limits, parameters.precision)
    result, point = run(start)
    # The test on the gradient is absolute, so small residuals pass it anywhere.
    by_gradient = result.status == 1 and "gtol" not in options and options.get("method") != "lm"
    if by_gradient and not has_converged(result, point):
        result, point = run(result.x, gtol=None)
    if result.success and not has_converged(result, point):
        mark_stalled(result, parameters, function.failures > 0)
    result.x = parameters.for_user(result.x)
    return result


def _checked_options(options: dict[str, Any]) -> dict[str, Any]:
    from scipy import optimize

    theirs = inspect.signature(optimize.least_squares).parameters
    needless = () if "jac" in options else ("diff_step", "jac_sparsity", "workers")
    known = [key for key in theirs if key not in ("fun", "x0", "args", "kwargs", *needless)]
    if options.get("callback") is None:
        options.pop("callback", None)
    elif options.get("method") == "lm":
        warn_of_option("least_squares: 'lm' ignores the callback. Use 'trf' or 'dogbox'.")
        del options["callback"]
    if options.pop("constraints", None):
        raise ArgumentError("least_squares cannot honour constraints. Use bounds, or lg.minimize.")
    options = known_options(options, ["maxiter", *known], needless, "least_squares")
    if "maxiter" in options:
        if "max_nfev" in options:
            warn_of_option("least_squares ignores 'max_nfev', since maxiter stands for it.")
        options["max_nfev"] = options.pop("maxiter")
    return options
