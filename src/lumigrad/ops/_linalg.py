"""The linear algebra that NumPy lacks."""

from .._core import Value
from .._core.typing import Array, ArrayLike
from .._numpy_api import wrap
from .._numpy_api.linalg import solve_with
from .._primitives import linalg


def solve_triangular(a: ArrayLike, b: ArrayLike, *, lower: bool = False) -> Array:
    """Solve `a @ x == b` for a triangular `a`, in n² steps for each column of `b`.

    Args:
        a: Matrices of shape (..., n, n). Only the upper triangle is read.
        b: One vector (n,), or matrices (..., n, k). Leading axes broadcast, as in
            `np.linalg.solve`.
        lower: Read the lower triangle instead.

    Returns:
        `x`, which has the shape of `b`, broadcast.

    Raises:
        np.linalg.LinAlgError: If there is a zero on the diagonal.

    Example:
        >>> ops.solve_triangular([[2.0, 0.0], [1.0, 4.0]], [2.0, 9.0], lower=True)
        array([1., 2.])
    """
    name = "ops.solve_triangular"

    def solve(matrix: Value, right: Value) -> Value:
        return linalg.triangular_solve(matrix, right, lower=bool(lower), name=name)

    return wrap(solve_with(solve, a, b, name))
