"""Factorisations and solves of stacks of matrices. LAPACK evaluates them, through NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._core import ArrayType, Linear, Primitive, Value
from .._core.errors import LumigradError
from .contraction import contract
from .elementwise import add, add_tangents, divide, equal, multiply, negative, select, subtract
from .reach import by_matrix, largest
from .rules import from_tangent
from .shapes import broadcast, broadcast_to, reduce_sum, transpose, with_batch


class LinAlgError(LumigradError, np.linalg.LinAlgError):
    """A matrix is singular or not positive definite, or a factorisation did not converge."""


def _define(name: str, evaluate: Callable[..., Any], **rules: Any) -> Primitive:
    def guarded(*arrays: np.ndarray, **params: Any) -> Any:
        try:
            result = evaluate(*arrays, **params)
        except np.linalg.LinAlgError as error:
            shape = arrays[0].shape
            raise LinAlgError(
                f"np.linalg.{name}: {error}, in an operand of shape {shape}."
            ) from None
        return list(result) if isinstance(result, tuple) else result

    def batch(self: Primitive, values: Any, batched: Any, **params: Any) -> Any:
        result = self.bind(*with_batch(values, batched), **params)
        return (result, [True] * len(result)) if self.multiple_results else result

    rules.setdefault("reach", by_matrix)
    return Primitive(name, evaluate=guarded, batch=batch, **rules)


def _last_two(x: Any) -> tuple[int, int]:
    return len(x.shape) - 2, len(x.shape) - 1


def transposed(x: Value) -> Value:
    rows, columns = _last_two(x)
    return transpose(x, (*range(rows), columns, rows))


def _product(left: Value, right: Value, on_left: str = "ik", on_right: str = "kj") -> Value:
    stack = range(len(left.shape) - 2)
    return contract(left, right, [*stack, *on_left], [*stack, *on_right], [*stack, *"ij"])


def _constant(matrix: np.ndarray, like: Value) -> Value:
    return broadcast_to(matrix.astype(like.dtype), like.shape)


def _diagonal(x: Value) -> Value:
    on = broadcast_to(np.eye(x.shape[-1], dtype=bool), x.shape)
    return reduce_sum(select(on, x, 0), [len(x.shape) - 1])


def _per_matrix(scalars: Value, like: Value) -> Value:
    return broadcast(scalars, like.shape, _last_two(like))


def _per_column(vector: Value, like: Value) -> Value:
    return broadcast(vector, like.shape, _last_two(like)[:1])


def _inner(left: Value, right: Value) -> Value:
    return reduce_sum(multiply(left, right), _last_two(left))


def _from_lower(x: Value) -> Value:
    """The symmetric matrix that LAPACK sees in the lower triangle."""
    return select(broadcast_to(np.tri(x.shape[-1], dtype=bool), x.shape), x, transposed(x))


def _scalars(x: ArrayType) -> ArrayType:
    return ArrayType(x.shape[:-2], x.dtype)


def solve(matrix: Value, right: Value) -> Value:
    """matrix^-1 @ right, for (..., n, n) and (..., n, k) with the same leading axes."""
    return solve_p.bind(matrix, right)


def inverse(matrix: Value) -> Value:
    return solve(matrix, _constant(np.eye(matrix.shape[-1]), matrix))


def _solve_tangent(result: Value, primals: Any, tangents: Any) -> Value:
    moved = None if tangents[0] is None else negative(_product(tangents[0], result))
    return solve(primals[0], add_tangents(tangents[1], moved))


def _solve_transpose(cotangent: Value, matrix: Value, right: Linear) -> list[Value | None]:
    return [None, solve(transposed(matrix), cotangent)]


solve_p = _define(
    "solve",
    np.linalg.solve,
    infer=lambda matrix, right: right,
    jvp=from_tangent(_solve_tangent),
    transpose=_solve_transpose,
    reach=lambda marks, *_: [np.maximum(largest(marks[0], (-2, -1)), largest(marks[1], [-2]))],
    effect=True,
)


def _cofactors_evaluate(x: np.ndarray) -> np.ndarray:
    finite = np.isfinite(x).all((-2, -1), keepdims=True)
    left, values, right = np.linalg.svd(np.where(finite, x, 0))
    others = np.where(np.eye(x.shape[-1], dtype=bool), 1, values[..., None, :]).prod(-1)
    orientation = np.sign(np.linalg.det(left) * np.linalg.det(right))[..., None]
    return np.where(finite, left * (orientation * others)[..., None, :] @ right, np.nan)


def _cofactors_tangent(result: Value, primals: Any, tangents: Any) -> Value:
    # A determinant is linear in each row. With row i replaced by the j-th unit vector it is
    # cofactor (i, j), so that entry's gradient is the cofactors of this matrix, off row i. No
    # inverse is needed, and singular matrices get every derivative.
    (x,), (t,) = primals, tangents
    size, stack = x.shape[-1], range(len(x.shape) - 2)
    shape, units = (*x.shape[:-2], *(size,) * 4), np.eye(size)
    replaced = broadcast_to(units.astype(bool)[:, None, :, None], shape)
    rows = broadcast_to(units.astype(x.dtype)[None, :, None, :], shape)
    variants = select(replaced, rows, broadcast(x, shape, _last_two(x)))
    slopes = select(replaced, 0, cofactors_p.bind(variants))
    return contract(slopes, t, [*stack, *"ijkl"], [*stack, *"kl"], [*stack, *"ij"])


cofactors_p = _define(
    "cofactors", _cofactors_evaluate, infer=lambda x: x, jvp=from_tangent(_cofactors_tangent)
)
det_p = _define(
    "det",
    np.linalg.det,
    infer=_scalars,
    jvp=from_tangent(lambda result, primals, t: _inner(cofactors_p.bind(*primals), t[0])),
)


def _slogdet_jvp(self: Primitive, primals: Any, tangents: Any) -> Any:
    (x,), (t,) = primals, tangents
    sign, logarithm = self.bind(x)
    # The logarithm of a singular matrix is -inf, not an error, and its slope is NaN.
    singular = _per_matrix(equal(sign, 0), x)
    slope = transposed(inverse(select(singular, _constant(np.eye(x.shape[-1]), x), x)))
    return [sign, logarithm], [None, _inner(select(singular, np.nan, slope), t)]


slogdet_p = _define(
    "slogdet",
    np.linalg.slogdet,
    infer=lambda x: [_scalars(x)] * 2,
    jvp=_slogdet_jvp,
    multiple_results=True,
)


def _cholesky_tangent(factor: Value, primals: Any, tangents: Any) -> Value:
    whitened = solve(factor, transposed(solve(factor, _from_lower(tangents[0]))))
    size = factor.shape[-1]
    return _product(factor, multiply(whitened, _constant(np.tri(size) - np.eye(size) / 2, factor)))


cholesky_p = _define(
    "cholesky",
    np.linalg.cholesky,
    infer=lambda x: x,
    jvp=from_tangent(_cholesky_tangent),
    effect=True,
)


def _reciprocal_or_zero(x: Value) -> Value:
    vanishes = equal(x, 0)
    return select(vanishes, 0, divide(1, select(vanishes, 1, x)))


def _eigh_jvp(self: Primitive, primals: Any, tangents: Any, *, lower: bool) -> Any:
    values, vectors = self.bind(*primals, lower=lower)
    symmetric = _from_lower(tangents[0] if lower else transposed(tangents[0]))
    rotated = _product(vectors, _product(symmetric, vectors), "ki")
    columns = _per_column(values, vectors)
    # Vectors of equal eigenvalues have no derivative; they are taken not to turn into each other.
    turns = multiply(rotated, _reciprocal_or_zero(subtract(columns, transposed(columns))))
    return [values, vectors], [_diagonal(rotated), _product(vectors, turns)]


eigh_p = _define(
    "eigh",
    lambda x, *, lower: np.linalg.eigh(x, "L" if lower else "U"),
    infer=lambda x, *, lower: [ArrayType(x.shape[:-1], x.dtype), x],
    jvp=_eigh_jvp,
    multiple_results=True,
    effect=True,
)


def _svd_jvp(self: Primitive, primals: Any, tangents: Any) -> Any:
    (x,), (t,) = primals, tangents
    left, values, right = self.bind(x)  # x = left @ diag(values) @ right
    by_right, by_left = _product(t, right, "ik", "jk"), _product(left, t, "ki")
    core = _product(left, by_right, "ki")
    columns = _per_column(values, core)
    rows = transposed(columns)
    even = multiply(add(core, transposed(core)), _reciprocal_or_zero(subtract(columns, rows)))
    odd = multiply(subtract(core, transposed(core)), _reciprocal_or_zero(add(columns, rows)))
    of_left = _product(left, multiply(add(even, odd), 0.5))
    of_right = _product(multiply(subtract(even, odd), 0.5), right, "ki")
    scales = _reciprocal_or_zero(values)
    if x.shape[-2] > x.shape[-1]:
        outside = subtract(by_right, _product(left, core))
        of_left = add(of_left, multiply(outside, _per_column(scales, left)))
    elif x.shape[-2] < x.shape[-1]:
        outside = subtract(by_left, _product(core, right))
        of_right = add(of_right, multiply(outside, broadcast(scales, x.shape, _last_two(x)[1:])))
    return [left, values, right], [of_left, _diagonal(core), of_right]


def _thin_types(x: ArrayType) -> list[ArrayType]:
    *stack, rows, columns = x.shape
    rank = min(rows, columns)
    return [ArrayType((*stack, *s), x.dtype) for s in ((rows, rank), (rank,), (rank, columns))]


svd_p = _define(
    "svd",
    lambda x: np.linalg.svd(x, full_matrices=False),
    infer=_thin_types,
    jvp=_svd_jvp,
    multiple_results=True,
    effect=True,
)


def _pseudo_inverse_tangent(result: Value, primals: Any, tangents: Any) -> Value:
    # At constant rank. Unlike the singular vectors' derivatives, this holds at repeated values.
    x, t = primals[0], tangents[0]
    across = transposed(t)
    of_range = subtract(across, _product(_product(across, x), result))
    of_kernel = subtract(across, _product(result, _product(x, across)))
    outside = add(
        _product(result, _product(result, of_range, "ki")),
        _product(_product(of_kernel, result, "ik", "jk"), result),
    )
    return subtract(outside, _product(_product(result, t), result))


# (x, its pseudo-inverse computed without a derivative) -> the same, with the derivative by x.
pseudo_inverse_p = _define(
    "pseudo_inverse",
    lambda x, known: known,
    infer=lambda x, known: known,
    jvp=from_tangent(_pseudo_inverse_tangent),
)


def _qr_jvp(self: Primitive, primals: Any, tangents: Any) -> Any:
    q, r = self.bind(*primals)
    scaled = transposed(solve(transposed(r), transposed(tangents[0])))
    core = _product(q, scaled, "ki")
    below = multiply(core, _constant(np.tri(r.shape[-1], k=-1), core))
    upper = add(subtract(core, below), transposed(below))
    return [q, r], [subtract(scaled, _product(q, upper)), _product(upper, r)]


# For matrices with no more columns than rows.
qr_p = _define(
    "qr", np.linalg.qr, infer=lambda x: _thin_types(x)[::2], jvp=_qr_jvp, multiple_results=True
)
