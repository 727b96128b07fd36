"""A lab's shared utilities."""

from functools import lru_cache

import numpy
from numpy import asarray, empty_like, float64, linspace, roll, zeros


def laplacian(field, h):
    field = asarray(field, dtype=float64)
    result = zeros(field.shape)
    result[1:-1, 1:-1] = (
        field[2:, 1:-1] + field[:-2, 1:-1] + field[1:-1, 2:] + field[1:-1, :-2]
    ) - 4 * field[1:-1, 1:-1]
    result /= h * h
    return result


def periodic_derivative(u, h, out=None):
    if out is None:
        out = empty_like(u)
    numpy.subtract(roll(u, -1), roll(u, 1), out=out)
    out *= 0.5 / h
    return out


@lru_cache
def unit_grid(n):
    return linspace(0.0, 1.0, n)


def rk4(rhs, y0, times, *args):
    y = numpy.empty((len(times), len(y0)))
    y[0] = y0
    for i in range(len(times) - 1):
        h = times[i + 1] - times[i]
        k1 = asarray(rhs(y[i], times[i], *args))
        k2 = asarray(rhs(y[i] + k1 * h / 2, times[i] + h / 2, *args))
        k3 = asarray(rhs(y[i] + k2 * h / 2, times[i] + h / 2, *args))
        k4 = asarray(rhs(y[i] + k3 * h, times[i] + h, *args))
        y[i + 1] = y[i] + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return y


def thomas(a, b, c, d):
    """Solve a tridiagonal system."""
    ac, bc, cc, dc = map(numpy.array, (a, b, c, d))
    n = len(d)
    for i in range(1, n):
        m = ac[i - 1] / bc[i - 1]
        bc[i] -= m * cc[i - 1]
        dc[i] -= m * dc[i - 1]
    x = bc
    x[-1] = dc[-1] / bc[-1]
    for i in range(n - 2, -1, -1):
        x[i] = (dc[i] - cc[i] * x[i + 1]) / bc[i]
    return x
