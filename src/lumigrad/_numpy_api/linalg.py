"""np.linalg: norms, solves and factorisations."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from .. import _primitives as P
from .._core import FLOAT64, Value
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._primitives import linalg
from .axes import kept_shape, many_axes
from .convert import as_array, common_shape, unwrap, wrap
from .dispatch import implements
from .errors import NoRule
from .reductions import root_of_squares


def _result_type(function: Any) -> Any:
    """NumPy does not export the named tuples that it returns."""
    return type(function(np.eye(1)))


def _matrices(a: Any, name: str, square: bool = True) -> Value:
    x = unwrap(a)
    if len(x.shape) < 2 or (square and x.shape[-1] != x.shape[-2]):
        raise linalg.LinAlgError(
            f"np.linalg.{name}: expected a {'square ' * square}matrix or a stack of them, "
            f"got shape {x.shape}."
        )
    if x.dtype == np.float16:
        raise ArgumentTypeError(f"np.linalg.{name}: expected float32 or float64, got float16.")
    return x if x.dtype.kind == "f" else P.cast(x, FLOAT64)


@implements(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    is_vector = np.ndim(b) == 1
    matrix = _matrices(a, "solve")
    right = _matrices(as_array(b)[:, None] if is_vector else b, "solve", square=False)
    if matrix.shape[-1] != right.shape[-2]:
        raise ShapeError(f"np.linalg.solve: shapes {matrix.shape} and {np.shape(b)} do not fit.")
    stack = common_shape([matrix.shape[:-2], right.shape[:-2]], "np.linalg.solve")
    dtype = np.result_type(matrix.dtype, right.dtype)
    solution = linalg.solve(
        *[P.broadcast_to(P.cast(x, dtype), stack + x.shape[-2:]) for x in (matrix, right)]
    )
    return wrap(P.reshape(solution, solution.shape[:-1]) if is_vector else solution)


implements(np.linalg.inv)(lambda a: wrap(linalg.inverse(_matrices(a, "inv"))))
implements(np.linalg.det)(lambda a: wrap(linalg.det_p.bind(_matrices(a, "det"))))


@implements(np.linalg.slogdet)
def _slogdet(a: Any) -> Any:
    results = linalg.slogdet_p.bind(_matrices(a, "slogdet"))
    return _result_type(np.linalg.slogdet)(*map(wrap, results))


@implements(np.linalg.cholesky)
def _cholesky(a: Any, *, upper: bool = False) -> Any:
    x = _matrices(a, "cholesky")
    if upper:
        return wrap(linalg.transposed(linalg.cholesky_p.bind(linalg.transposed(x))))
    return wrap(linalg.cholesky_p.bind(x))


@implements(np.linalg.eigh)
def _eigh(a: Any, UPLO: str = "L") -> Any:
    if UPLO.upper() not in ("L", "U"):
        raise ArgumentError(f"np.linalg.eigh: UPLO must be 'L' or 'U', got {UPLO!r}.")
    results = linalg.eigh_p.bind(_matrices(a, "eigh"), lower=UPLO.upper() == "L")
    return _result_type(np.linalg.eigh)(*map(wrap, results))


implements(np.linalg.eigvalsh)(lambda a, UPLO="L": _eigh(a, UPLO)[0])


@implements(np.linalg.svdvals)
def _svdvals(x: Any) -> Any:
    return wrap(linalg.svd_p.bind(_matrices(x, "svd", square=False))[1])


@implements(np.linalg.svd)
def _svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if not compute_uv:
        return _svdvals(a)
    x = _matrices(a, "svd", square=False)
    if full_matrices and x.shape[-1] != x.shape[-2]:
        raise NoRule("of an oblong matrix (pass full_matrices=False)")
    return _result_type(np.linalg.svd)(*map(wrap, linalg.svd_p.bind(x)))


@implements(np.linalg.qr)
def _qr(a: Any, mode: str = "reduced") -> Any:
    x = _matrices(a, "qr", square=False)
    if mode not in ("reduced", "r"):
        raise NoRule(f"with mode={mode!r}")
    rows, columns = x.shape[-2:]
    q, r = map(wrap, linalg.qr_p.bind(P.take_range(x, len(x.shape) - 1, 0, min(rows, columns))))
    if columns > rows:
        r = np.concatenate([r, q.mT @ wrap(x)[..., rows:]], -1)
    return r if mode == "r" else _result_type(np.linalg.qr)(q, r)


def _pseudo_inverse(x: Value, cutoff: Any) -> tuple[Any, Any, Any]:
    """With the singular values, and which of them count."""
    left, values, right = map(wrap, linalg.svd_p.bind(x))
    kept = values > as_array(cutoff)[..., None] * values[..., :1]
    scales = np.where(kept, 1 / np.where(kept, values, 1), 0)
    inverse = (right.mT * scales[..., None, :]) @ left.mT
    return wrap(linalg.pseudo_inverse_p.bind(x, P.stop_gradient(unwrap(inverse)))), values, kept


@implements(np.linalg.pinv)
def _pinv(a: Any, rcond: Any = None, *, rtol: Any = 1e-15) -> Any:
    x = _matrices(a, "pinv", square=False)
    return _pseudo_inverse(x, _cutoff(x, rtol) if rcond is None else rcond)[0]


def _cutoff(x: Value, given: Any) -> Any:
    """The share of the largest singular value below which one counts as zero."""
    return max(x.shape[-2:]) * np.finfo(x.dtype).eps if given is None else given


@implements(np.linalg.matrix_rank)
def _matrix_rank(A: Any, tol: Any = None, *, rtol: Any = None) -> Any:
    x = _matrices(np.atleast_2d(as_array(A)), "matrix_rank", square=False)
    values = _svdvals(wrap(P.stop_gradient(x)))
    least = values.max(-1, initial=0) * _cutoff(x, rtol) if tol is None else tol
    return np.count_nonzero(values > as_array(least)[..., None], axis=-1)


@implements(np.linalg.cond)
def _cond(x: Any, p: Any = None) -> Any:
    if p not in (None, 2, -2):
        singular = _slogdet(x)[0] == 0
        safe = np.where(np.expand_dims(singular, (-2, -1)), np.eye(x.shape[-1], dtype=bool), x)
        condition = _norm(safe, p, (-2, -1)) * _norm(np.linalg.inv(safe), p, (-2, -1))
        return np.where(singular, math.inf, condition)[()]
    values = _svdvals(x)
    return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]


@implements(np.linalg.lstsq)
def _lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    x, target = _matrices(a, "lstsq", square=False), as_array(b)
    if len(x.shape) != 2 or target.ndim not in (1, 2) or len(target) != x.shape[0]:
        raise linalg.LinAlgError(f"np.linalg.lstsq: {x.shape} and {target.shape} do not fit.")
    x = P.cast(x, np.result_type(x.dtype, target.dtype))
    wide = P.cast(x, FLOAT64)  # NumPy solves in double precision, which decides the rank
    rcond = np.finfo(FLOAT64).eps if rcond is not None and rcond < 0 else rcond
    inverse, values, kept = _pseudo_inverse(wide, _cutoff(wide, rcond))
    solution, rank = (inverse @ target).astype(x.dtype), kept.sum(dtype=np.intc)
    residuals = np.atleast_1d(((wrap(x) @ solution - target) ** 2).sum(0))
    determined = x.shape[0] > x.shape[1] and rank == x.shape[1]
    return solution, residuals if determined else residuals[:0], rank, values.astype(x.dtype)


@implements(np.linalg.matrix_power)
def _matrix_power(a: Any, n: int) -> Any:
    x, n = _matrices(a, "matrix_power"), operator.index(n)
    base = wrap(linalg.inverse(x)) if n < 0 else as_array(a)
    if n == 0:
        return wrap(P.broadcast_to(np.eye(x.shape[-1], dtype=base.dtype), x.shape))
    result = base
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


@implements(np.linalg.multi_dot)
def _multi_dot(arrays: Any) -> Any:
    factors, count = [as_array(item) for item in arrays], len(arrays)
    if count < 2:
        raise ArgumentError(f"np.linalg.multi_dot: expected at least two arrays, got {count}.")
    if count == 2:
        return np.dot(*factors)
    labels = [[i, i + 1] for i in range(count)]
    labels[0], labels[-1] = labels[0][2 - factors[0].ndim :], labels[-1][: factors[-1].ndim]
    return np.einsum(*[item for pair in zip(factors, labels, strict=True) for item in pair])


def _vector_norm(x: Any, order: Any, axes: tuple[int, ...]) -> Any:
    if order is None or order == 2:
        return wrap(root_of_squares(unwrap((x * x).sum(axes))))
    if isinstance(order, str):
        raise ArgumentError(f"np.linalg.norm: the order {order!r} is not one for vectors.")
    if order == 0:
        return (x != 0).sum(axes, x.dtype)
    if order == 1:
        return abs(x).sum(axes)
    if abs(order) == math.inf:
        return abs(x).max(axes, initial=0) if order > 0 else abs(x).min(axes)
    # A zero is kept away from the powers, whose slope there may be infinite.
    terms = np.where(x == 0, 0 if order > 0 else math.inf, np.where(x == 0, 1, abs(x)) ** order)
    total = terms.astype(x.dtype).sum(axes)
    return np.where(total == 0, 0, np.where(total == 0, 1, total) ** (1 / order)).astype(x.dtype)


def _matrix_norm(x: Any, order: Any, axes: tuple[int, ...]) -> Any:
    if order is None or order in ("fro", "f"):
        return _vector_norm(x, 2, axes)
    x = np.moveaxis(x, axes, (-2, -1))
    if order == "nuc":
        return _svdvals(x).sum(-1)
    if order not in (1, -1, 2, -2, math.inf, -math.inf):
        raise ArgumentError(f"np.linalg.norm: the order {order!r} is not one for matrices.")
    sizes = _svdvals(x) if abs(order) == 2 else abs(x).sum(-2 if abs(order) == 1 else -1)
    return sizes.max(-1, initial=0) if order > 0 else sizes.min(-1)


def _normed(measure: Any, x: Any, order: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    x = as_array(x)
    result = unwrap(measure(x if x.dtype.kind == "f" else x.astype(FLOAT64), order, axes))
    return wrap(P.reshape(result, kept_shape(x.shape, axes)) if keepdims else result)


@implements(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    axes = many_axes(axis, np.ndim(x))
    if len(axes) == 1 or (ord is None and axis is None):
        return _normed(_vector_norm, x, ord, axes, keepdims)
    if len(axes) != 2:
        raise ShapeError(f"np.linalg.norm: expected one axis or two, got {axes} of {np.shape(x)}.")
    return _normed(_matrix_norm, x, ord, axes, keepdims)


@implements(np.linalg.vector_norm)
def _any_vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    return _normed(_vector_norm, x, ord, many_axes(axis, np.ndim(x)), keepdims)


implements(np.linalg.matrix_norm)(
    lambda x, *, keepdims=False, ord="fro": _norm(x, ord, (-2, -1), keepdims)
)
