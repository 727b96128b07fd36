"""Burgers' equation, u_t + u u_x = viscosity u_xx, with u(0, x) = -sin(πx) and u(t, ±1) = 0.

A point is a row (t, x) with 0 <= t <= 1 and -1 <= x <= 1.
"""

import numpy as np

VISCOSITY = 0.01 / np.pi
TIMES = np.linspace(0, 1, 101)


def exact_solution(points):
    """The Cole-Hopf solution, a ratio of two integrals, by Gauss-Hermite quadrature."""
    t, x = points[:, :1], points[:, 1:]
    nodes, weights = np.polynomial.hermite.hermgauss(100)
    angle = np.pi * (x - np.sqrt(4 * VISCOSITY * t) * nodes)
    weights = weights * np.exp(-np.cos(angle) / (2 * np.pi * VISCOSITY))
    return -np.average(np.sin(angle), axis=1, weights=weights, keepdims=True)


def sample_points(rng, count):
    """Half anywhere, and half near x = 0, where a front about 0.01 wide forms."""
    t, x = rng.uniform(0, 1, count), rng.uniform(-1, 1, count)
    x[::2] = x[::2] ** 3 * 0.3
    return np.column_stack([t, x])


def grid(times=TIMES):
    """256 evenly spaced points at each time."""
    t, x = np.meshgrid(times, np.linspace(-1, 1, 256), indexing="ij")
    return np.column_stack([t.ravel(), x.ravel()])


def relative_error(values):
    """The relative L2 error of a solution's values on `grid()`."""
    exact = exact_solution(grid())
    return np.linalg.norm(values - exact) / np.linalg.norm(exact)
