"""The Sylvester, Lyapunov and Riccati equations of `scipy.linalg`, and the matrix square root.

A linear equation is solved as a system with one unknown for each entry. SciPy solves the others,
and their derivatives solve the linearised equation.
"""

from collections.abc import Callable

import numpy as np
import scipy.linalg

from ..._autodiff import custom_jvp, jvp
from ..._core import Value, type_of
from ..._core.errors import ShapeError
from ..._numpy_api import unwrap, wrap_array
from ..._primitives.host import host_call
from .arguments import inexact, require_finite, unsupported

# The linear system's matrix has the square of this many entries.
_MOST_UNKNOWNS = 64 * 64


def _matrices(name: str, *items: Value) -> list[Value]:
    matrices = [np.atleast_2d(item) for item in inexact(*items)]
    if any(matrix.ndim > 2 for matrix in matrices):
        raise unsupported(f"scipy.linalg.{name}", "a stack of matrices")
    require_finite(f"scipy.linalg.{name}", *matrices)
    return matrices


def _solve(right: Value, *terms: tuple[Value, Value]) -> Value:
    """The x for which the sum of `a @ x @ b` over the terms `(a, b)` is `right`."""
    if right.size > _MOST_UNKNOWNS:
        raise unsupported("a matrix equation", f"more than {_MOST_UNKNOWNS} unknowns")
    if any(a.shape + b.shape != right.shape[:1] * 2 + right.shape[1:] * 2 for a, b in terms):
        raise ShapeError(f"the matrices do not go with a right-hand side of shape {right.shape}.")
    system = sum(np.kron(a, b.T) for a, b in terms)
    return np.linalg.solve(system, right.ravel()).reshape(right.shape)


def _identity(a: Value) -> Value:
    return np.eye(len(a), dtype=a.dtype)


def solve_sylvester(a: Value, b: Value, q: Value) -> Value:
    a, b, q = _matrices("solve_sylvester", a, b, q)
    return _solve(q, (a, _identity(b)), (_identity(a), b))


def solve_continuous_lyapunov(a: Value, q: Value) -> Value:
    a, q = _matrices("solve_continuous_lyapunov", a, q)
    return solve_sylvester(a, a.conj().T, q)


def solve_discrete_lyapunov(a: Value, q: Value, method: str | None = None) -> Value:
    a, q = _matrices("solve_discrete_lyapunov", a, q)
    return _solve(q, (_identity(a), _identity(a)), (-a, a.conj().T))


def _by_scipy(name: str, tangent: Callable[..., Value]) -> Callable[..., Value]:
    """SciPy's function, whose derivative is `tangent(solution, matrices, their changes)`."""

    def evaluate(*matrices: np.ndarray) -> list[np.ndarray]:
        result = getattr(scipy.linalg, name)(*matrices)
        if result.dtype.kind == "c" and matrices[0].dtype.kind != "c":
            raise unsupported(f"scipy.linalg.{name}", "a real matrix whose result is complex")
        return [result.astype(matrices[0].dtype)]

    @custom_jvp
    def solution(*matrices: Value) -> Value:
        values = list(map(unwrap, matrices))
        return wrap_array(host_call(evaluate, values, [type_of(values[0])], name)[0])

    @solution.defjvp
    def _(matrices: Value, changes: Value) -> tuple[Value, Value]:
        x = solution(*matrices)
        return x, tangent(x, matrices, changes)

    return solution


def _discrete_tangent(x: Value, matrices: Value, changes: Value) -> Value:
    # The gain is optimal, so its own change does not move the cost.
    a, b, _, r = matrices
    gain = np.linalg.solve(r + b.conj().T @ x @ b, b.conj().T @ x @ a)

    def cost(a: Value, b: Value, q: Value, r: Value) -> Value:
        closed = a - b @ gain
        return closed.conj().T @ x @ closed + q + gain.conj().T @ r @ gain

    return _solve(
        jvp(cost, tuple(matrices), tuple(changes))[1],
        (_identity(a), _identity(a)),
        (-(a - b @ gain).conj().T, a - b @ gain),
    )


def _continuous_tangent(x: Value, matrices: Value, changes: Value) -> Value:
    a, b, _, r = matrices
    gain = np.linalg.solve(r, b.conj().T @ x)

    def cost(a: Value, b: Value, q: Value, r: Value) -> Value:
        closed = a - b @ gain
        return closed.conj().T @ x + x @ closed + q + gain.conj().T @ r @ gain

    return _solve(
        -jvp(cost, tuple(matrices), tuple(changes))[1],
        ((a - b @ gain).conj().T, _identity(a)),
        (_identity(a), a - b @ gain),
    )


_discrete = _by_scipy("solve_discrete_are", _discrete_tangent)
_continuous = _by_scipy("solve_continuous_are", _continuous_tangent)
_root = _by_scipy(
    "sqrtm", lambda x, _, changes: _solve(changes[0], (x, _identity(x)), (_identity(x), x))
)


def solve_discrete_are(a: Value, b: Value, q: Value, r: Value) -> Value:
    return _discrete(*_matrices("solve_discrete_are", a, b, q, r))


def solve_continuous_are(a: Value, b: Value, q: Value, r: Value) -> Value:
    return _continuous(*_matrices("solve_continuous_are", a, b, q, r))


def sqrtm(A: Value) -> Value:
    return _root(*_matrices("sqrtm", A))
