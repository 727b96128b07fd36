"""`scipy.linalg`. The `overwrite_` options only permit overwriting, so nothing is overwritten."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._autodiff import stop_gradient
from ..._control import while_loop
from ..._core import INT64, ArrayType, Value
from ..._core.errors import ShapeError
from ..._core.substituted import SUBSTITUTED
from ..._core.typing import Axis, Operand
from ..._numpy_api import as_array, unwrap, wrap_array
from ..._numpy_api.convert import real_value
from ..._primitives import linalg
from ..._primitives.host import host_call
from . import sparse_solving
from .arguments import inexact, require_choice, require_finite, unsupported
from .matrix_equations import (  # noqa: F401
    solve_continuous_are,
    solve_continuous_lyapunov,
    solve_discrete_are,
    solve_discrete_lyapunov,
    solve_sylvester,
    sqrtm,
)

__all__ = SUBSTITUTED["scipy.linalg"]

_TRANSPOSITIONS = {0: 0, 1: 1, 2: 2, "N": 0, "T": 1, "C": 2}
# The norm up to which the Padé approximant of degree 13 has double precision (Higham, 2005).
_PADE_DEGREE, _PADE_RANGE = 13, 5.371920351148152
_MOST_SQUARINGS = 64


def _operands(name: str, check_finite: bool, *items: Value, square: bool = True) -> list[Value]:
    matrix, *others = inexact(*items)
    matrix = np.atleast_2d(matrix)
    if square and matrix.shape[-1] != matrix.shape[-2]:
        raise ShapeError(f"scipy.linalg.{name}: expected a square matrix, got {matrix.shape}.")
    if check_finite:
        require_finite(f"scipy.linalg.{name}", matrix, *others)
    return [matrix, *others]


def _adjoint(a: Value) -> Value:
    return a.mT.conj()


def _solved(name: str, size: int, b: Value, solver: Callable[[Value], Value]) -> Value:
    """`solver` takes columns, while `b` may be one vector."""
    b = np.atleast_1d(b)
    columns = b[:, None] if b.ndim == 1 else b
    if columns.shape[-2] != size:
        raise ShapeError(f"scipy.linalg.{name}: b of shape {b.shape} needs {size} rows.")
    result = wrap_array(solver(unwrap(columns)))
    return result[..., 0] if b.ndim == 1 else result


def _as_assumed(name: str, a: Value, assume_a: str | None, lower: bool) -> Value:
    """The matrix that SciPy works on, which reads only the entries that the structure needs."""
    half = np.tril(a, -1) if lower else np.triu(a, 1)
    diagonal = np.tril(np.triu(a))
    structures: dict[Any, Callable[[], Any]] = {
        **dict.fromkeys([None, "gen", "general", "banded"], lambda: a),
        **dict.fromkeys(["sym", "symmetric"], lambda: half + diagonal + half.mT),
        **dict.fromkeys(
            ["her", "hermitian", "pos", "positive definite"],
            lambda: half + diagonal.real + _adjoint(half),
        ),
        "diagonal": lambda: diagonal,
        "tridiagonal": lambda: np.tril(np.triu(a, -1), 1),
        "upper triangular": lambda: np.triu(a),
        "lower triangular": lambda: np.tril(a),
    }
    require_choice(f"scipy.linalg.{name}", "assume_a", assume_a, structures)
    return structures[assume_a]()


def solve(
    a: Value,
    b: Value,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Value:
    a, b = _operands("solve", check_finite, a, b)
    a = _as_assumed("solve", a, assume_a, lower)
    a = a.mT if transposed else a
    if assume_a in ("pos", "positive definite"):
        return cho_solve((np.linalg.cholesky(a), True), b, check_finite=False)
    return np.linalg.solve(a, np.atleast_1d(b))


def inv(
    a: Value,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> Value:
    (a,) = _operands("inv", check_finite, a)
    identity = np.eye(a.shape[-1], dtype=a.dtype)
    return solve(a, identity, lower, check_finite=False, assume_a=assume_a)


def det(a: Value, overwrite_a: bool = False, check_finite: bool = True) -> Value:
    (a,) = _operands("det", check_finite, a)
    return np.linalg.det(a.astype(np.result_type(a, np.float64)))


def solve_triangular(
    a: Value,
    b: Value,
    trans: Operand = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Value:
    require_choice("scipy.linalg.solve_triangular", "trans", trans, _TRANSPOSITIONS)
    a, b = _operands("solve_triangular", check_finite, a, b)
    if turn := _TRANSPOSITIONS[trans]:
        a, lower = a.mT if turn == 1 else _adjoint(a), not lower

    def solver(right: Value) -> Value:
        options: Any = {"lower": bool(lower), "unit_diagonal": bool(unit_diagonal)}
        name = "scipy.linalg.solve_triangular"
        return linalg.triangular_solve(unwrap(a), right, name=name, **options)

    return _solved("solve_triangular", a.shape[-1], b, solver)


def cholesky(
    a: Value, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Value:
    (a,) = _operands("cholesky", check_finite, a)
    return np.linalg.cholesky(a) if lower else _adjoint(np.linalg.cholesky(_adjoint(a)))


def cho_factor(
    a: Value, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Value, bool]:
    """The other triangle keeps the entries of `a`, as LAPACK leaves them."""
    (a,) = _operands("cho_factor", check_finite, a)
    rest = np.triu(a, 1) if lower else np.tril(a, -1)
    return cholesky(a, lower, check_finite=False) + rest, lower


def cho_solve(
    c_and_lower: Operand, b: Value, overwrite_b: bool = False, check_finite: bool = True
) -> Value:
    factor, lower = c_and_lower
    factor, b = _operands("cho_solve", check_finite, factor, b)
    right = b[:, None] if b.ndim == 1 else b
    for trans in (0, 2) if lower else (2, 0):
        right = solve_triangular(factor, right, trans, lower, check_finite=False)
    return right[..., 0] if b.ndim == 1 else right


def lu_factor(
    a: Value, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Value, Value]:
    (a,) = _operands("lu_factor", check_finite, a, square=False)
    if a.shape[-1] != a.shape[-2]:
        raise unsupported("scipy.linalg.lu_factor", "a matrix that is not square")
    factors, pivots, _ = linalg.lu(unwrap(a))
    return wrap_array(factors), wrap_array(pivots).astype(np.int32)


def lu_solve(
    lu_and_piv: Operand,
    b: Value,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Value:
    require_choice("scipy.linalg.lu_solve", "trans", trans, (0, 1, 2))
    factors, b = _operands("lu_solve", check_finite, lu_and_piv[0], b)
    operands = unwrap(factors.conj() if trans == 2 else factors), unwrap(lu_and_piv[1])
    size, transpose = factors.shape[-1], bool(trans)
    return _solved(
        "lu_solve", size, b, lambda x: linalg.lu_solve(*operands, x, transpose=transpose)
    )


def solve_banded(
    l_and_u: Operand,
    ab: Value,
    b: Value,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Value:
    below, above = real_value(tuple(l_and_u), "the widths of the band")
    bands, b = _operands("solve_banded", check_finite, ab, b, square=False)
    if bands.ndim > 2 or b.ndim > 2:
        raise unsupported("scipy.linalg.solve_banded", "a stack of matrices")
    if len(bands) != below + above + 1:
        raise ShapeError(f"solve_banded: ab needs {below + above + 1} rows, got {len(bands)}.")
    size = bands.shape[1]
    band, columns = np.indices(bands.shape)
    rows = columns + band - above
    inside = (rows >= 0) & (rows < size)
    pattern = sparse_solving.Pattern.of((size, size), rows[inside], columns[inside])
    entries = unwrap(bands[inside])
    return _solved("solve_banded", size, b, lambda x: sparse_solving.solve(pattern, entries, x))


def expm(A: Value) -> Value:
    """Scaling and squaring, in a loop so that one recording serves matrices of any norm."""
    (a,) = _operands("expm", False, A)
    size = stop_gradient(np.max(np.sum(abs(a), -2, keepdims=True), -1, keepdims=True, initial=0))
    needed = np.ceil(np.log2(np.maximum(size / _PADE_RANGE, 1)))
    squarings = np.where(np.isfinite(needed), needed, 0)
    a = a * np.exp2(-squarings)
    degree, square, identity = _PADE_DEGREE, a @ a, np.eye(a.shape[-1], dtype=a.dtype)
    weights = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    powers = [identity, square]
    while len(powers) <= degree // 2:
        powers.append(powers[-1] @ square)
    even, odd = (sum(map(np.multiply, weights[first::2], powers)) for first in (0, 1))
    odd = a @ odd

    def square_once(state: tuple[Value, Value]) -> tuple[Value, Value]:
        result, left = state
        return np.where(left > 0, result @ result, result), left - 1

    start = np.linalg.solve(even - odd, even + odd), squarings
    return while_loop(lambda state: np.any(state[1] > 0), square_once, start, _MOST_SQUARINGS)[0]


def block_diag(*arrs: Value) -> Value:
    blocks = [np.atleast_2d(as_array(block)) for block in arrs]
    stack = np.broadcast_shapes(*[block.shape[:-2] for block in blocks])
    width, start, rows = sum(block.shape[-1] for block in blocks), 0, []
    for block in blocks:
        margins = [(0, 0)] * (len(stack) + 1) + [(start, width - start - block.shape[-1])]
        rows.append(np.pad(np.broadcast_to(block, stack + block.shape[-2:]), margins))
        start += block.shape[-1]
    return np.concatenate(rows, axis=-2)


def eigh(
    a: Value,
    b: Value = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    subset_by_index: Operand = None,
    driver: str | None = None,
) -> Value:
    """The signs of the vectors are NumPy's, and may not be SciPy's."""
    a, *mass = _operands("eigh", check_finite, a, *([] if b is None else [b]))
    a = _as_assumed("eigh", a, "her", lower)
    if mass:  # with b = L L^H, the values are those of L^-1 a L^-H
        factor = np.linalg.cholesky(_as_assumed("eigh", mass[0], "her", lower))
        for _ in range(2):
            a = _adjoint(solve_triangular(factor, a, lower=True, check_finite=False))
    first, last = subset_by_index or (0, a.shape[-1] - 1)
    if eigvals_only:
        return np.linalg.eigvalsh(a)[..., first : last + 1]
    values, vectors = (part[..., first : last + 1] for part in np.linalg.eigh(a))
    return values, solve_triangular(factor, vectors, 2, lower=True) if mass else vectors


def eigvalsh(a: Value, b: Value = None, **options: Operand) -> Value:
    for name in sorted(options.keys() & {"type", "subset_by_value"}):
        raise unsupported("scipy.linalg.eigvalsh", f"{name}=")
    return eigh(a, b, eigvals_only=True, **options)


def svd(
    a: Value,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Value:
    (a,) = _operands("svd", check_finite, a, square=False)
    return tuple(np.linalg.svd(a, full_matrices)) if compute_uv else np.linalg.svdvals(a)


def svdvals(a: Value, overwrite_a: bool = False, check_finite: bool = True) -> Value:
    return svd(a, compute_uv=False, check_finite=check_finite)


def eigvals(
    a: Value, b: Value = None, overwrite_a: bool = False, check_finite: bool = True
) -> Value:
    if b is not None:
        return _generalised(*_operands("eigvals", check_finite, a, b), has_vectors=False)[0]
    (a,) = _operands("eigvals", check_finite, a)
    return np.linalg.eigvals(a).astype(np.result_type(a, 1j))


def eig(
    a: Value,
    b: Value = None,
    *,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> tuple[Value, Value]:
    if b is not None:
        return _generalised(*_operands("eig", check_finite, a, b), has_vectors=True)
    (a,) = _operands("eig", check_finite, a)
    values, vectors = np.linalg.eig(a)
    return values.astype(np.result_type(a, 1j)), vectors


def _generalised(a: Value, b: Value, *, has_vectors: bool) -> tuple[Value, Value]:
    """The eigenpairs of b^-1 a. SciPy's QZ algorithm has another order and other phases, so it
    runs too, to say what those are."""
    if a.ndim > 2 or b.ndim > 2:
        raise unsupported("scipy.linalg.eig", "b= and a stack of matrices")
    quotient = np.linalg.solve(b, a)
    values, vectors = np.linalg.eig(quotient) if has_vectors else (np.linalg.eigvals(quotient), a)

    def align(*arrays: np.ndarray) -> list[np.ndarray]:
        from scipy import linalg, optimize

        a, b, values, vectors = arrays
        wanted, directions = linalg.eig(a, b) if has_vectors else (linalg.eigvals(a, b), a)
        order = optimize.linear_sum_assignment(abs(wanted[:, None] - values))[1]
        phases = np.exp(1j * np.angle(np.sum(vectors[:, order].conj() * directions, 0)))
        return [
            order.astype(INT64),
            (phases if np.iscomplexobj(vectors) else phases.real).astype(vectors.dtype),
        ]

    operands = [unwrap(stop_gradient(x)) for x in (a, b, values, vectors)]
    types = [ArrayType((len(a),), INT64), ArrayType((len(a),), vectors.dtype)]
    order, phases = map(wrap_array, host_call(align, operands, types, "scipy.linalg.eig"))
    return values[order].astype(np.result_type(a, 1j)), vectors[:, order] * phases


def eigh_tridiagonal(
    d: Value,
    e: Value,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: Operand = None,
    check_finite: bool = True,
) -> Value:
    if select not in ("a", "i"):
        raise unsupported("scipy.linalg.eigh_tridiagonal", f"select={select!r}")
    return eigh(
        np.diag(as_array(d)) + np.diag(as_array(e), -1),
        eigvals_only=eigvals_only,
        check_finite=check_finite,
        subset_by_index=select_range if select == "i" else None,
    )


def lstsq(
    a: Value,
    b: Value,
    cond: Operand = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Value:
    a, b = _operands("lstsq", check_finite, a, b, square=False)
    x, residues, rank, values = np.linalg.lstsq(
        a, b, np.finfo(a.dtype).eps if cond is None else cond
    )
    return x, residues[0] if b.ndim == 1 and len(residues) else residues, int(rank), values


def pinv(a: Value, *, rtol: Operand = None, check_finite: bool = True) -> Value:
    (a,) = _operands("pinv", check_finite, a, square=False)
    return np.linalg.pinv(a, max(a.shape[-2:]) * np.finfo(a.dtype).eps if rtol is None else rtol)


def qr(
    a: Value, overwrite_a: bool = False, *, mode: str = "full", check_finite: bool = True
) -> tuple[Value, ...]:
    (a,) = _operands("qr", check_finite, a, square=False)
    if mode not in ("full", "economic", "r"):
        raise unsupported("scipy.linalg.qr", f"mode={mode!r}")
    q, r = np.linalg.qr(
        a, "complete" if mode != "economic" and a.shape[-2] > a.shape[-1] else "reduced"
    )
    return (r,) if mode == "r" else (q, r)


def norm(
    a: Value,
    ord: Operand = None,
    axis: Axis = None,
    keepdims: bool = False,
    check_finite: bool = True,
) -> Value:
    if check_finite:
        require_finite("scipy.linalg.norm", as_array(a))
    return np.linalg.norm(as_array(a), ord, axis, keepdims)


def _vector(name: str, item: Operand) -> Value:
    if as_array(item).ndim > 1:
        raise unsupported(f"scipy.linalg.{name}", "a stack of vectors")
    return np.atleast_1d(as_array(item))


def toeplitz(c: Value, r: Value = None) -> Value:
    column = _vector("toeplitz", c)
    row = column.conj() if r is None else _vector("toeplitz", r)
    offsets = np.subtract.outer(np.arange(len(column)), np.arange(len(row)))
    return np.concatenate([column, row[:0:-1]])[offsets]


def circulant(c: Value) -> Value:
    column = _vector("circulant", c)
    return toeplitz(column, np.roll(column[::-1], 1))
