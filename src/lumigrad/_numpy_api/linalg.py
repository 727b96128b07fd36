"""np.linalg: solves and factorisations."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from .. import _primitives as P
from .._core import FLOAT64, Value, concrete, real_dtype
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError, TraceError
from .._core.typing import Array, Function, Operand
from .._primitives import linalg
from .._primitives.linalg.matrices import from_lower
from .._primitives.linalg.solving import to_double
from .convert import as_array, common_shape, unwrap, wrap
from .dispatch import implements
from .errors import NoRule
from .norms import squares


def _result_type(function: Function) -> type:
    """NumPy does not export the named tuples that it returns."""
    return type(function(np.eye(1)))


def _matrices(a: ArrayLike, name: str, square: bool = True) -> Value:
    x, name = unwrap(a), name if "." in name else f"np.linalg.{name}"
    if len(x.shape) < 2 or (square and x.shape[-1] != x.shape[-2]):
        raise linalg.LinAlgError(
            f"{name}: expected a {'square ' * square}matrix or a stack of them, "
            f"got shape {x.shape}."
        )
    if x.dtype == np.float16:
        raise ArgumentTypeError(f"{name}: expected float32 or float64, got float16.")
    return x if x.dtype.kind in "fc" else P.cast(x, FLOAT64)


def solve_with(
    solve: Callable[[Value, Value], Value], a: ArrayLike, b: ArrayLike, name: str
) -> Value:
    """`solve(matrices, columns)`, on the operands of a call that is like `np.linalg.solve`."""
    is_vector = np.ndim(b) == 1
    matrix = _matrices(a, name)
    right = _matrices(as_array(b)[:, None] if is_vector else b, name, square=False)
    if matrix.shape[-1] != right.shape[-2]:
        raise ShapeError(f"{name}: shapes {matrix.shape} and {np.shape(b)} do not fit.")
    common_shape([matrix.shape[:-2], right.shape[:-2]], name)
    dtype = np.result_type(matrix.dtype, right.dtype)
    solution = solve(P.cast(matrix, dtype), P.cast(right, dtype))
    return P.reshape(solution, solution.shape[:-1]) if is_vector else solution


implements(np.linalg.solve)(lambda a, b: wrap(solve_with(linalg.solve, a, b, "np.linalg.solve")))
implements(np.linalg.inv)(lambda a: wrap(linalg.inverse(_matrices(a, "inv"))))
implements(np.linalg.det)(lambda a: wrap(linalg.det_p.bind(_matrices(a, "det"))))


@implements(np.linalg.slogdet)
def _slogdet(a: ArrayLike) -> tuple[Array, ...]:
    results = linalg.slogdet_p.bind(_matrices(a, "slogdet"))
    return _result_type(np.linalg.slogdet)(*map(wrap, results))


@implements(np.linalg.cholesky)
def _cholesky(a: ArrayLike, *, upper: bool = False) -> Array:
    x = _matrices(a, "cholesky")
    if upper:
        return wrap(linalg.transposed(linalg.cholesky(linalg.transposed(x))))
    return wrap(linalg.cholesky(x))


@implements(np.linalg.eigh)
def _eigh(a: ArrayLike, UPLO: str = "L") -> tuple[Array, ...]:
    if UPLO.upper() not in ("L", "U"):
        raise ArgumentError(f"np.linalg.eigh: UPLO must be 'L' or 'U', got {UPLO!r}.")
    results = linalg.eigh(_matrices(a, "eigh"), lower=UPLO.upper() == "L")
    return _result_type(np.linalg.eigh)(*map(wrap, results))


implements(np.linalg.eigvalsh)(lambda a, UPLO="L": _eigh(a, UPLO)[0])


def _eigenpairs(a: ArrayLike, name: str) -> list[Value]:
    x = _matrices(a, name)
    values, vectors = linalg.eig(x, f"np.linalg.{name}")
    if x.dtype.kind == "f":
        # Inside vmap or a loop the dtype cannot follow the values, and stays complex.
        with contextlib.suppress(TraceError):
            if concrete(P.all_true(P.equal(P.imag(values), 0)), f"np.linalg.{name}"):
                return [P.real(values), P.real(vectors)]
    return [values, vectors]


implements(np.linalg.eig)(lambda a: _result_type(np.linalg.eig)(*map(wrap, _eigenpairs(a, "eig"))))
implements(np.linalg.eigvals)(lambda a: wrap(_eigenpairs(a, "eigvals")[0]))


@implements(np.linalg.svdvals)
def _svdvals(x: ArrayLike) -> Array:
    return wrap(linalg.svd(_matrices(x, "svd", square=False))[1])


def _hermitian_svd(x: Value) -> list[np.ndarray]:
    """From the eigenvalues, and so from the lower triangle, as NumPy's is."""
    values, vectors = map(wrap, linalg.eigh(x, name="np.linalg.svd"))
    order = np.argsort(abs(values))[..., ::-1]
    values = np.take_along_axis(values, order, -1)
    left = np.take_along_axis(vectors, order[..., None, :], -1)
    right = np.conj(left * np.copysign(1, values)[..., None, :]).mT
    return [left, abs(values), right]


@implements(np.linalg.svd)
def _svd(
    a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Operand:
    x = _matrices(a, "svd", square=hermitian)
    if hermitian:
        results = _hermitian_svd(x)
    else:
        results = list(map(wrap, linalg.svd(x, bool(full_matrices and compute_uv))))
    return _result_type(np.linalg.svd)(*results) if compute_uv else results[1]


@implements(np.linalg.qr)
def _qr(a: ArrayLike, mode: str = "reduced") -> Operand:
    x = _matrices(a, "qr", square=False)
    if mode not in ("reduced", "complete", "r"):
        raise NoRule(f"with mode={mode!r}")
    rows, columns = x.shape[-2:]
    q, r = map(wrap, linalg.qr_p.bind(P.take_range(x, len(x.shape) - 1, 0, min(rows, columns))))
    if columns > rows:
        r = np.concatenate([r, np.conj(q).mT @ wrap(x)[..., rows:]], -1)
    if mode == "complete" and rows > columns:
        q = np.concatenate([q, _complement(q)], -1)
        r = np.pad(r, [*[(0, 0)] * (r.ndim - 2), (0, rows - columns), (0, 0)])
    return r if mode == "r" else _result_type(np.linalg.qr)(q, r)


def _complement(q: Operand) -> Operand:
    """The columns that LAPACK's Householder reflections add to the tall `q`. Their product is
    I - V T V^H, and the first columns of that determine the rest."""
    rows, columns = q.shape[-2:]
    identity = np.eye(rows, dtype=q.dtype)
    moved = q - identity[:, :columns]
    # The top block is singular if a column was triangular already, and so needed no reflection.
    inverse = np.linalg.pinv(moved[..., :columns, :], 1000 * np.finfo(q.dtype).eps)
    return identity[:, columns:] + moved @ np.conj(moved[..., columns:, :] @ inverse).mT


def _pseudo_inverse(x: Value, cutoff: ArrayLike) -> tuple[Operand, Operand, Operand]:
    """With the singular values, and which of them count."""
    factors = linalg.svd(x)
    values = wrap(factors[1])
    kept = values > as_array(cutoff)[..., None] * values[..., :1]
    # The derivative at constant rank holds if the dropped values are as good as zero. Otherwise
    # the factors carry the derivative.
    dropped = np.where(kept, 0, values).max(-1, initial=0, keepdims=True)
    least = np.where(kept, values, np.inf).min(-1, initial=np.inf, keepdims=True)
    truncates = dropped > 64 * np.finfo(x.dtype).eps * least

    moving, fixed, by_factors = wrap(x), wrap(P.stop_gradient(x)), truncates[..., None]
    known = unwrap(np.where(by_factors, moving, fixed)), *map(P.stop_gradient, factors)
    left, sizes, right = map(wrap, linalg.known_svd_p.bind(*known))
    used = kept & truncates
    left = np.where(used[..., None, :], left, wrap(known[1]))
    right = np.where(used[..., None], right, wrap(known[3]))
    scales = np.where(kept, 1 / np.where(kept, sizes, 1), 0)
    inverse = np.conj((right.mT * scales[..., None, :]) @ left.mT)
    operands = unwrap(np.where(by_factors, fixed, moving)), unwrap(inverse)
    return wrap(linalg.pseudo_inverse_p.bind(*operands)), values, kept


def _as_numpy_reads(a: ArrayLike, name: str, hermitian: bool) -> Value:
    """The matrices that NumPy works on, which for Hermitian ones come from the lower triangle."""
    hermitian = hermitian and np.size(a) > 0
    x = _matrices(a, name, square=hermitian)
    return from_lower(x) if hermitian else x


@implements(np.linalg.pinv)
def _pinv(
    a: ArrayLike,
    rcond: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rtol: ArrayLike = 1e-15,
) -> Array:
    x = _as_numpy_reads(a, "pinv", hermitian)
    return _pseudo_inverse(x, _cutoff(x, rtol) if rcond is None else rcond)[0]


def _cutoff(x: Value, given: ArrayLike) -> Operand:
    """The share of the largest singular value below which one counts as zero."""
    return max(x.shape[-2:]) * np.finfo(x.dtype).eps if given is None else given


@implements(np.linalg.matrix_rank)
def _matrix_rank(
    A: ArrayLike, tol: Operand = None, hermitian: bool = False, *, rtol: Operand = None
) -> Operand:
    if np.ndim(A) < 2:
        return np.any(as_array(A) != 0).astype(np.intp)
    x = _as_numpy_reads(A, "matrix_rank", hermitian)
    values = _svdvals(wrap(P.stop_gradient(x)))
    least = values.max(-1, initial=0) * _cutoff(x, rtol) if tol is None else tol
    return np.count_nonzero(values > as_array(least)[..., None], axis=-1)


@implements(np.linalg.cond)
def _cond(x: ArrayLike, p: Operand = None) -> Array:
    matrix = _matrices(x, "cond", square=p not in (None, 2, -2))
    if 0 in matrix.shape[-2:]:
        raise linalg.LinAlgError(f"np.linalg.cond: not defined for the empty shape {matrix.shape}.")
    if p in (None, 2, -2):
        values = _svdvals(x)
        ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    else:
        regular = wrap(linalg.factorize_p.bind(to_double(matrix))[2])
        safe = np.where(
            regular[..., None, None], wrap(matrix), np.eye(matrix.shape[-1], dtype=bool)
        )
        sizes = [np.linalg.norm(y, p, (-2, -1)) for y in (safe, np.linalg.inv(safe))]
        ratio = np.where(regular, sizes[0] * sizes[1], math.inf)
    return np.where(np.isnan(ratio) & ~np.isnan(wrap(matrix)).any((-2, -1)), math.inf, ratio)[()]


@implements(np.linalg.lstsq)
def _lstsq(a: ArrayLike, b: ArrayLike, rcond: Operand = None) -> tuple[Array, ...]:
    x, target = _matrices(a, "lstsq", square=False), as_array(b)
    if len(x.shape) != 2 or target.ndim not in (1, 2) or len(target) != x.shape[0]:
        raise linalg.LinAlgError(f"np.linalg.lstsq: {x.shape} and {target.shape} do not fit.")
    x = P.cast(x, np.result_type(x.dtype, target.dtype))
    wide = to_double(x)  # NumPy solves in double precision, which decides the rank
    rcond = np.finfo(FLOAT64).eps if rcond is not None and rcond < 0 else rcond
    inverse, values, kept = _pseudo_inverse(wide, _cutoff(wide, rcond))
    solution, rank = (inverse @ target).astype(x.dtype), kept.sum(dtype=np.intc)
    residuals = np.atleast_1d(squares(wrap(wide) @ (inverse @ target) - target).sum(0))
    residuals, values = (y.astype(real_dtype(x.dtype)) for y in (residuals, values))
    determined = x.shape[0] > x.shape[1] and rank == x.shape[1]
    return solution, residuals if determined else residuals[:0], rank, values


@implements(np.linalg.tensorsolve)
def _tensorsolve(a: ArrayLike, b: ArrayLike, axes: Sequence[int] | None = None) -> object:
    x, target = as_array(a), as_array(b)
    if axes is not None:
        x = np.moveaxis(x, axes, range(-len(axes), 0))
    shape = x.shape[target.ndim :]
    size = math.prod(shape)
    if x.size != size * size:
        raise linalg.LinAlgError(f"np.linalg.tensorsolve: {x.shape} and {target.shape} do not fit.")
    return np.linalg.solve(x.reshape(size, size), target.ravel()).reshape(shape)


@implements(np.linalg.tensorinv)
def _tensorinv(a: ArrayLike, ind: int = 2) -> object:
    x = as_array(a)
    if ind <= 0:
        raise ArgumentError(f"np.linalg.tensorinv: ind must be positive, got {ind}.")
    inverse = np.linalg.inv(x.reshape(math.prod(x.shape[ind:]), -1))
    return inverse.reshape(x.shape[ind:] + x.shape[:ind])


@implements(np.linalg.matrix_power)
def _matrix_power(a: ArrayLike, n: int) -> Array:
    x, n = _matrices(a, "matrix_power"), operator.index(n)
    base = wrap(linalg.inverse(x)) if n < 0 else as_array(a)
    if n == 0:
        return wrap(P.broadcast_to(np.eye(x.shape[-1], dtype=base.dtype), x.shape))
    result = base
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


@implements(np.linalg.multi_dot)
def _multi_dot(arrays: Sequence[ArrayLike]) -> Array:
    factors, count = [as_array(item) for item in arrays], len(arrays)
    if count < 2:
        raise ArgumentError(f"np.linalg.multi_dot: expected at least two arrays, got {count}.")
    if count == 2:
        return np.dot(*factors)
    labels = [[i, i + 1] for i in range(count)]
    labels[0], labels[-1] = labels[0][2 - factors[0].ndim :], labels[-1][: factors[-1].ndim]
    return np.einsum(*[item for pair in zip(factors, labels, strict=True) for item in pair])
