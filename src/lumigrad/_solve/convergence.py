"""Whether an optimiser has really reached a minimum.

SciPy's methods also report success when a step changes nothing, which rounding or a failed trial
can cause anywhere. With tolerances at the dtype's precision they also fail at the very minimum. So
the point is judged by its derivatives, whatever the method said.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_MOST_PRODUCTS = 100


class Point(NamedTuple):
    x: np.ndarray
    value: float
    gradient: np.ndarray


@dataclass(frozen=True)
class ConvergenceTest:
    """Tests points of one problem. `precision` is the epsilon of the parameters' dtype."""

    start: Point
    limits: tuple[np.ndarray, np.ndarray]
    precision: float
    constraints: Sequence[object] = ()  # in any of SciPy's forms

    def is_feasible(self, x: np.ndarray) -> bool:
        if not self.constraints:
            return True
        return bool(np.all(_linearized(self.constraints, x)[1] > -(self.precision ** (1 / 2))))

    def is_flat(self, point: Point) -> bool:
        """Whether the gradient is negligible in all directions that the constraints allow."""
        gradient = self._projected_gradient(point)[0]
        if self.constraints:
            # The constraints' own derivatives are only finite differences.
            balance = self.precision**0.25 * np.max(np.abs(point.gradient))
            if np.max(np.abs(gradient)) <= balance:
                return True
        return self._is_negligible(gradient, point)

    def is_near_minimum(self, point: Point, curvature: Callable[[np.ndarray], np.ndarray]) -> bool:
        """Whether Newton's step would hardly move the point, or hardly lower the value. It is found
        by conjugate gradients from `curvature`, the Hessian's product with a vector."""
        gradient, project = self._projected_gradient(point)
        # In these units the parameters are alike, which conjugate gradients need.
        units = _units(point.x)
        step, residual = np.zeros_like(gradient), -gradient
        direction, size = project(units**2 * residual), np.sum((units * residual) ** 2)
        for _ in range(min(2 * len(step) + 10, _MOST_PRODUCTS)):
            if self._is_negligible(residual, point):
                break
            product = project(curvature(direction))
            if not (curvature_along := direction @ product) > 0:
                return False
            step, residual = (
                step + size / curvature_along * direction,
                residual - size / curvature_along * product,
            )
            moves = np.any(np.abs(step) > self._least_step(point))
            if moves and -gradient @ step / 2 > self._least_gain(point):
                return False
            size, earlier = np.sum((units * residual) ** 2), size
            direction = project(units**2 * residual) + size / earlier * direction
        return True

    def _value_scale(self, point: Point) -> float:
        """The size that changes of the loss are compared with. It is the smaller of the loss and
        its fall so far, so that neither an added constant nor a poor start loosens the tests."""
        return min(abs(point.value), abs(self.start.value - point.value))

    def _is_negligible(self, gradient: np.ndarray, point: Point) -> bool:
        # A slope that is still what it was at the start is not negligible, however small. Its
        # parameter may have so large a scale that the solver never moved it.
        first = np.abs(self.start.gradient)
        if np.any(np.abs(np.abs(gradient) - first) < 0.01 * first):
            return False
        at_start = np.max(np.abs(self.start.gradient) * _units(self.start.x))
        absolute = self.precision ** (1 / 2) * min(at_start, 1.0)
        relative = self.precision ** (1 / 3) * self._value_scale(point)
        return bool(np.max(np.abs(gradient) * _units(point.x)) <= max(absolute, relative))

    def _least_gain(self, point: Point) -> float:
        rounding = 2 * self.precision * abs(point.value)
        return max(rounding, self.precision ** (1 / 2) * self._value_scale(point))

    def _least_step(self, point: Point) -> np.ndarray:
        travelled = np.minimum(np.abs(point.x - self.start.x), 1)
        own = self.precision ** (1 / 2) * np.maximum(np.abs(point.x), travelled)
        # A parameter whose optimum is zero is still moved by the rounding of the others.
        return np.maximum(own, 100 * self.precision * np.max(travelled))

    def _projected_gradient(
        self, point: Point
    ) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """The gradient without the part that active bounds and constraints balance, and the
        projection onto the directions that they allow."""
        x, _, gradient = point
        # An interior-point method ends near its bounds, not on them.
        with np.errstate(divide="ignore", invalid="ignore"):
            near = np.fmax(self._least_step(point), self._least_gain(point) / np.abs(gradient))
        at_lower, at_upper = x - self.limits[0] < near, self.limits[1] - x < near
        at_lower, at_upper = at_lower | (x <= self.limits[0]), at_upper | (x >= self.limits[1])
        if not self.constraints:
            free = ~np.where(gradient > 0, at_lower, at_upper & (gradient < 0))
            return gradient * free, lambda vector: vector * free
        from scipy import linalg, optimize

        normals, margins = _linearized(self.constraints, x)
        active, axes = normals[margins <= self.precision ** (1 / 4)], np.eye(len(x))
        normals = np.vstack([active, axes[at_lower], -axes[at_upper], np.zeros(len(x))])
        multipliers = optimize.nnls(normals.T, gradient)[0]
        held = linalg.orth(normals.T * (multipliers > 0))
        return gradient - multipliers @ normals, lambda vector: vector - held @ (vector @ held)


def _units(x: np.ndarray) -> np.ndarray:
    return np.maximum(np.abs(x), 1)


def _linearized(constraints: Sequence[object], x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each side of each constraint: its normal, which points to where it holds, and how far
    inside it x lies, relative to the size of x."""
    from scipy import optimize

    normals, margins = [], []
    for constraint in constraints:
        function, lower, upper = _as_range(constraint)
        values = np.atleast_1d(function(x))
        slopes = optimize.approx_fprime(x, function, 1e-8 * _units(x)).reshape(len(values), -1)
        scale = np.abs(slopes) @ _units(x) + 1e-300
        normals += [slopes, -slopes]
        with np.errstate(over="ignore"):
            margins += [(values - lower) / scale, (upper - values) / scale]
    return np.vstack(normals), np.concatenate(margins)


def _as_range(constraint: object) -> tuple[Callable[[np.ndarray], np.ndarray], float, float]:
    """A function of x, and the bounds that the constraint puts on it."""
    from scipy import optimize

    if isinstance(constraint, dict):
        upper = 0.0 if constraint["type"].lower() == "eq" else np.inf
        return lambda x: constraint["fun"](x, *constraint.get("args", ())), 0.0, upper
    if isinstance(constraint, optimize.LinearConstraint):
        return lambda x: constraint.A @ x, constraint.lb, constraint.ub
    assert isinstance(constraint, optimize.NonlinearConstraint)
    return constraint.fun, constraint.lb, constraint.ub
