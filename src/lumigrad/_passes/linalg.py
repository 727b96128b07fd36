"""The simplifier's rules for linear algebra. Each gives None where it does not apply."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from .. import _primitives as P
from .._control.branch import cond_values
from .._core import BOOL, FLOAT32, FLOAT64, Primitive, Value, real_dtype
from .._primitives import linalg
from .._primitives.linalg import determinants, matrices
from .definitions import MatchingBuilder


def _is_lower(builder: MatchingBuilder, x: Value) -> bool | None:
    """True if `x` is known to be lower triangular, False if upper, and None if neither is known."""
    if builder.made_by(x, linalg.cholesky_p):
        return True
    if (source := builder.made_by(x, P.cast_p)) and x.dtype.kind == "f":
        return _is_lower(builder, source.values[0])
    if source := builder.made_by(x, P.transpose_p):
        rows, columns = matrices.last_two(x)
        if source.params["order"][rows:] == (columns, rows):
            lower = _is_lower(builder, source.values[0])
            return None if lower is None else not lower
    return None


def _factorize(builder: MatchingBuilder, _: Primitive, x: Value) -> Value:
    """The LU factors of a triangular matrix, which need no elimination."""
    lower = _is_lower(builder, x)
    if lower is None:
        return None
    entries, factors = matrices.diagonal(x), x
    if lower:
        scaled = P.divide(x, matrices.per_column(entries, x))
        factors = P.select(matrices.in_triangle(x, strict=True), scaled, x)
    regular = P.reduce_min(P.not_equal(entries, 0), [len(x.shape) - 2])
    return [factors, matrices.unmoved_rows(x), regular]


def _solve(
    builder: MatchingBuilder, _: Primitive, x: Value, *rest: Value, transpose: bool
) -> Value:
    """A solve with a triangular matrix, as a substitution."""
    lower = _is_lower(builder, x)
    if lower is None:
        return None
    matrix = matrices.transposed(x) if transpose else x
    return linalg.triangular_solve(matrix, rest[-1], lower=lower != transpose)


def _if_empty(_: MatchingBuilder, primitive: Primitive, x: Value, **params: bool) -> Value:
    return primitive.evaluate(np.zeros(x.shape, x.dtype), **params) if 0 in x.shape else None


def _in_double(builder: MatchingBuilder, primitive: Primitive, x: Value, **params: bool) -> Value:
    """NumPy factorises in double precision and rounds the results, so every executor does."""
    if 0 in x.shape or real_dtype(x.dtype) != FLOAT32:
        return _if_empty(builder, primitive, x, **params)
    results = primitive.bind(P.by_parts(partial(P.cast, dtype=FLOAT64), x), **params)
    return [
        y if y.dtype == BOOL else P.by_parts(partial(P.cast, dtype=FLOAT32), y) for y in results
    ]


def _cofactors(builder: MatchingBuilder, _: Primitive, x: Value) -> Value:
    """The expansion of `cofactors`, with its costly case for singular matrices in a `cond`, so that
    it runs only if there is one."""

    def simplified(branch: Callable[[], list[Value]]) -> list[Value]:
        with type(builder)() as inner:
            graph, captured = inner.finish(branch())
        return graph(*captured)

    def choose(holds: Value, *branches: Callable[[], list[Value]]) -> list[Value]:
        return cond_values(holds, *(partial(simplified, branch) for branch in branches))

    return determinants.cofactors(x, choose)


RULES: dict[Primitive, Callable[..., Value]] = {
    linalg.factorize_p: _factorize,
    linalg.solve_p: _solve,
    linalg.lu_p: _if_empty,
    linalg.cofactors_p: _cofactors,
    **dict.fromkeys((linalg.cholesky_p, linalg.qr_p), _in_double),
    **dict.fromkeys((linalg.eig_p, linalg.eigh_p, linalg.svd_p), _in_double),
}
