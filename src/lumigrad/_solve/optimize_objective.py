"""A compiled loss and its derivatives, as functions that SciPy can call at any point."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from .._autodiff import grad, hessian, value_and_grad
from .._core.errors import NUMERICAL_FAILURES, ArgumentTypeError, NonFiniteError, ShapeError
from .._core.typing import Function, Operand
from .._numpy_api import is_numeric
from .._tape import jit
from .convergence import Point
from .optimize_problem import Parameters


class Objective:
    """The loss and its derivatives. Results are in float64, and in new arrays, since SciPy keeps
    them."""

    def __init__(self, f: Function, parameters: Parameters, args: tuple, constrained: bool) -> None:
        shaped = parameters.shaped

        def loss(vector: np.ndarray, *args: object) -> np.floating:
            return _checked_loss(f(shaped(vector), *args))

        self._loss, self._compiled = loss, jit(value_and_grad(loss))
        self._parameters, self._args, self._constrained = parameters, args, constrained
        self.evaluations = self.failures = 0

    def start_at(self, x: np.ndarray) -> Point:
        """A failure here is raised, since there is no shorter step to try."""
        point = self._evaluate(x)
        if not _is_finite(point):
            raise NonFiniteError(
                f"minimize: expected a finite value and gradient at the start, got the value "
                f"{point.value} and {np.sum(~np.isfinite(point.gradient))} non-finite gradient "
                "elements. Start elsewhere, or check the data for NaN."
            )
        self.best = self._iterate = self._latest = point
        return point

    def at(self, x: np.ndarray) -> Point | None:
        """None where the loss fails numerically."""
        if np.array_equal(x, self._latest.x):
            return self._latest
        try:
            point = self._evaluate(x) if np.isfinite(x).all() else None
        except NUMERICAL_FAILURES:
            point = None
        if point is None or not _is_finite(point):
            self.failures += 1
            return None
        self._latest = point
        if point.value < self.best.value:
            self.best = point
        return point

    def note_iteration(self) -> None:
        self._iterate = self.best

    def __call__(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        point = self.at(x) or self._penalty(x)
        return point.value, point.gradient.copy()

    def _evaluate(self, x: np.ndarray) -> Point:
        self.evaluations += 1
        value, slope = self._compiled(self._parameters.vector(x), *self._args)
        return Point(np.array(x), float(value), slope.astype(np.float64))

    def _penalty(self, x: np.ndarray) -> Point:
        """A made-up value and gradient for a point where the loss fails, since SciPy's line
        searches take NaN for convergence. They lie on a parabola through the present iterate, whose
        minimum is a quarter of the way to `x`."""
        origin, value, gradient = self._iterate
        step = np.nan_to_num(x - origin, posinf=0, neginf=0)
        slope = gradient @ step
        rise = max(abs(slope), 4 * np.spacing(abs(value)))
        if self._constrained:  # so large that no gain in feasibility outweighs it
            return Point(x, value + 1e10 * max(rise, abs(value), 1), gradient)
        return Point(x, value + rise, gradient + 2 * (rise - slope) / (step @ step or 1) * step)

    def hess(self, x: np.ndarray) -> np.ndarray:
        return self._second_order(self._hessian, np.eye(len(x)), x)

    def hessp(self, x: np.ndarray, direction: np.ndarray) -> np.ndarray:
        # SciPy's directions may be outside the range of float32.
        size = np.max(np.abs(direction)) or 1.0
        return size * self._second_order(self._product, np.zeros(len(x)), x, direction / size)

    def _second_order(
        self, compiled: Callable[..., np.ndarray], fallback: np.ndarray, *vectors: np.ndarray
    ) -> np.ndarray:
        """Where it fails, the fallback leaves the method with the gradient's direction."""
        try:
            result = compiled(*map(self._parameters.vector, vectors), *self._args)
        except NUMERICAL_FAILURES:
            return fallback
        return result.astype(np.float64) if np.isfinite(result).all() else fallback

    @cached_property
    def _hessian(self) -> Callable[..., np.ndarray]:
        return jit(hessian(self._loss))

    @cached_property
    def _product(self) -> Callable[..., np.ndarray]:
        loss = self._loss

        def product(vector: np.ndarray, direction: np.ndarray, *args: object) -> np.ndarray:
            # Reverse mode twice, which also serves a function that has only a custom_vjp.
            return grad(lambda at: np.dot(grad(loss)(at, *args), direction))(vector)

        return jit(product)


def _is_finite(point: Point) -> bool:
    return bool(np.isfinite(point.value) and np.isfinite(point.gradient).all())


def _checked_loss(value: Operand) -> np.floating:
    if not is_numeric(value) or np.shape(value):
        came = f"the shape {np.shape(value)}" if is_numeric(value) else type(value).__name__
        raise (ShapeError if is_numeric(value) else ArgumentTypeError)(
            f"minimize: f must return the loss alone, as a scalar, got {came}. Reduce it with "
            "np.sum or np.mean, or give residuals to lg.least_squares."
        )
    if np.iscomplexobj(value):
        raise ArgumentTypeError(
            "minimize: f must return a real loss, got a complex one. Use np.abs(z) ** 2 or z.real."
        )
    return value
