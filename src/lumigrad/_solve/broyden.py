"""The self-scaled Broyden method, as a method for `scipy.optimize.minimize`.

It is BFGS with two further numbers chosen at each step: a scale for the whole inverse Hessian, and
a place in Broyden's family of updates. The choices are those of Urbán, Stefanou and Pons
(arXiv:2405.04230), after Al-Baali.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult

MOST_PARAMETERS = 10_000  # the inverse Hessian then takes 0.8 GB
_MESSAGES = (
    "Converged: the gradient is within gtol.",
    "The number of iterations reached maxiter.",
    "The line search found no better point.",
)


def self_scaled_broyden(
    fun: Callable[[np.ndarray], float],
    x: np.ndarray,
    *,
    jac: Callable[[np.ndarray], np.ndarray],
    callback: Callable[[np.ndarray], None],
    maxiter: int,
    gtol: float | None = None,
    tol: float = 0.0,
    c1: float = 1e-4,
    c2: float = 0.9,
    **_unused: object,  # SciPy passes its empty bounds, constraints and so on
) -> OptimizeResult:
    from scipy import optimize
    from scipy.linalg import blas

    # BLAS reads and updates only the upper triangle, in place.
    inverse = np.eye(len(x), order="F")
    value, gradient = fun(x), jac(x)
    earlier_value = value + np.linalg.norm(gradient) / 2  # makes the first trial step about 1 long
    direction, iterations, status = -gradient, 0, 0
    while np.max(np.abs(gradient)) > (tol if gtol is None else gtol):
        if iterations >= maxiter:
            status = 1
            break
        known = {"gfk": gradient, "old_fval": value, "old_old_fval": earlier_value}
        length = _step_length(
            partial(optimize.line_search, fun, jac, x, c1=c1, c2=c2, **known), direction
        )
        if length is None:
            status = 2
            break
        step = length * direction
        x = x + step
        earlier_value, value = value, fun(x)
        old_gradient, gradient = gradient, jac(x)
        iterations += 1
        callback(x)

        change, product = gradient - old_gradient, blas.dsymv(1.0, inverse, gradient)
        basis = np.column_stack([step, product + direction])
        (ys, yhy), sbs = change @ basis, -length * (step @ old_gradient)
        if min(ys, yhy, sbs) > 0:
            scale, weights = _update(ys, yhy, sbs, len(x))
            inverse = blas.dsyr2k(0.5, basis, basis @ weights, scale, inverse, overwrite_c=True)
            product = scale * product + basis @ (weights @ (gradient @ basis))
        direction = -product
    for column in range(len(x)):
        inverse[column + 1 :, column] = inverse[column, column + 1 :]
    return optimize.OptimizeResult(
        x=x,
        hess_inv=inverse,
        nit=iterations,
        status=status,
        success=status == 0,
        message=_MESSAGES[status],
    )


def _step_length(search: Callable[..., tuple], direction: np.ndarray) -> float | None:
    """SciPy's search narrows its bracket only ten times, so it is also tried on shorter ones."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The line search|Rounding errors", RuntimeWarning)
        for shrink in (1.0, 1e-3, 1e-6, 1e-9):
            length, _, _, new_value, value, _ = search(shrink * direction)
            if length is not None and new_value <= value:
                return shrink * length
    return None


def _update(ys: float, yhy: float, sbs: float, size: int) -> tuple[float, np.ndarray]:
    """The inverse Hessian H becomes `scale * H + U @ weights @ U.T`, with the columns s and Hy in
    U. Here s is the step, y the gradient's change, and B the inverse of H; the arguments are y.s,
    y.Hy and s.Bs. The letters are the paper's."""
    b, h = sbs / ys, yhy / ys
    a = b * h - 1
    theta, tau = 0.0, min(1.0, 1 / b)
    if a > 1e-12 and size > 1:  # otherwise s and Hy are parallel, and the whole family agrees
        rho = min(1.0, h / (1 + a) / (1 + np.sqrt(a / (1 + a))))  # h(1 - c), without cancellation
        theta = max((rho - 1) / a, min(1 / rho, (1 - b) / b))
        sigma = max(1 + theta * a, rho)
        power = sigma ** (1 / (1 - size))
        tau = min(tau * power, sigma) if theta <= 0 else tau * min(power, 1 / theta)
        phi = (1 - theta) / sigma
    else:
        phi = 1.0
    v = np.array([1 / ys, -1 / yhy])
    return 1 / tau, np.diag([1 / ys, -1 / (tau * yhy)]) + phi * yhy / tau * np.outer(v, v)
