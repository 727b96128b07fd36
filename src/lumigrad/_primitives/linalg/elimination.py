"""LU factorisation and substitution on NumPy arrays, which NumPy does not offer.

SciPy's LAPACK takes one matrix at a time. A long stack of small matrices is instead eliminated a
column at a time, all its matrices at once.
"""

import math

import numpy as np

from ..._core import INT64


def doubtful_share(dtype: np.dtype) -> float:
    """A pivot below this share of its column's largest entry may be all rounding error. Such a
    matrix is factorised again by LAPACK, so that exactly the same matrices count as singular."""
    return math.sqrt(np.finfo(dtype).eps)


def _is_long_stack(x: np.ndarray) -> bool:
    size = x.shape[-2]
    return size <= 12 and math.prod(x.shape[:-2]) > 16 * size


def _flat(x: np.ndarray, own_axes: int = 2) -> np.ndarray:
    return x.reshape(-1, *x.shape[-own_axes:])


def _stack_last(x: np.ndarray) -> np.ndarray:
    return np.array(np.moveaxis(_flat(x), 0, -1), order="C")


def _exchange(x: np.ndarray, row: int, others: np.ndarray) -> None:
    """In each matrix of (rows, columns, stack), exchange `row` with that matrix's other row."""
    stack = np.arange(len(others))
    moved = x[others, :, stack].T
    x[others, :, stack] = x[row].T
    x[row] = moved


def lu(x: np.ndarray) -> list[np.ndarray]:
    from scipy.linalg import get_lapack_funcs

    factors, pivots = np.array(x, order="C"), np.zeros(x.shape[:-1], INT64)
    if x.size:
        left = range(len(_flat(x)))
        if _is_long_stack(x):
            left = _eliminate(_flat(factors), _flat(pivots, 1)).tolist()
        getrf = get_lapack_funcs("getrf", dtype=x.dtype)
        matrices, each_factors, each_pivots = _flat(x), _flat(factors), _flat(pivots, 1)
        for i in left:
            each_factors[i], each_pivots[i], _ = getrf(matrices[i])
    return [factors, pivots, np.asarray(factors.diagonal(0, -2, -1).all(-1))]


@np.errstate(all="ignore")
def _eliminate(factors: np.ndarray, pivots: np.ndarray) -> np.ndarray:
    """Factorise in place, and give the positions of the matrices with a doubtful pivot."""
    x = _stack_last(factors)
    least = doubtful_share(x.dtype) * abs(x).max(0)
    for k in range(len(x)):
        # LAPACK's measure of a complex number's size, so that the pivots are the same.
        pivots[:, k] = k + (abs(x[k:, k].real) + abs(x[k:, k].imag)).argmax(0)
        _exchange(x, k, pivots[:, k])
        x[k + 1 :, k] /= x[k, k]
        x[k + 1 :, k + 1 :] -= x[k + 1 :, k, None] * x[k, k + 1 :]
    factors[...] = np.moveaxis(x, -1, 0)
    return np.flatnonzero(~(abs(x.diagonal()) > least.T).all(-1))


@np.errstate(all="ignore")
def _substitute(matrix: np.ndarray, x: np.ndarray, lower: bool, unit_diagonal: bool) -> None:
    """Solve in place. Both have the stack as their last axis."""
    if not lower:
        matrix, x = matrix[::-1, ::-1], x[::-1]
    for k in range(len(x)):
        if not unit_diagonal:
            x[k] /= matrix[k, k]
        x[k + 1 :] -= matrix[k + 1 :, k, None] * x[k]


def triangular_solve(
    matrix: np.ndarray, right: np.ndarray, *, lower: bool, unit_diagonal: bool
) -> np.ndarray:
    from scipy.linalg import get_blas_funcs

    if not right.size:
        return right
    if _is_long_stack(right):
        x = _stack_last(right)
        _substitute(_stack_last(matrix), x, lower, unit_diagonal)
        return np.moveaxis(x, -1, 0).reshape(right.shape)
    trsm, result = get_blas_funcs("trsm", dtype=right.dtype), np.empty(right.shape, right.dtype)
    for i in np.ndindex(right.shape[:-2]):
        # BLAS reads columns first, so it is given the transposed system, which needs no copy.
        result[i] = trsm(1, matrix[i].T, right[i].T, 1, not lower, 0, unit_diagonal).T
    return result


def lu_solve(
    factors: np.ndarray, pivots: np.ndarray, right: np.ndarray, *, transpose: bool
) -> np.ndarray:
    from scipy.linalg import get_lapack_funcs

    if not right.size:
        return right
    size = right.shape[-2]
    pivots = np.minimum(np.maximum(pivots, 0), size - 1)
    if _is_long_stack(right):
        matrix, x = _stack_last(factors.mT if transpose else factors), _stack_last(right)
        for k in () if transpose else range(size):
            _exchange(x, k, _flat(pivots, 1)[:, k])
        _substitute(matrix, x, True, not transpose)
        _substitute(matrix, x, False, transpose)
        for k in reversed(range(size)) if transpose else ():
            _exchange(x, k, _flat(pivots, 1)[:, k])
        return np.moveaxis(x, -1, 0).reshape(right.shape)
    getrs, result = get_lapack_funcs("getrs", dtype=right.dtype), np.empty(right.shape, right.dtype)
    for i in np.ndindex(right.shape[:-2]):
        result[i] = getrs(factors[i], pivots[i], right[i], transpose)[0]
    return result
