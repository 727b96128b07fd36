"""Factorisations and solves of real matrices as loops of ordinary primitives.

An exported file has no LAPACK to call. Each loop here takes one column of every matrix in a stack,
and masks out the rows that are finished, so that all its steps have the same shapes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from .. import _primitives as P
from .._control.loop import ScanOptions, scan_values
from .._core import FLOAT64, Graph, Value, full
from .._passes.simplify import Rules, simplify
from .._primitives import linalg
from .._primitives.linalg import matrices
from .._primitives.linalg.matrices import per_column, per_matrix, per_row


def _last_axis(x: Value) -> int:
    return len(x.shape) - 1


def _spread(scalars: Value, vectors: Value) -> Value:
    """One number for each vector, repeated along it."""
    return P.broadcast(scalars, vectors.shape, [_last_axis(vectors)])


def _row_numbers(x: Value) -> np.ndarray:
    return P.positions(x.shape[:-1], len(x.shape) - 2)


def _entry(vectors: Value, is_wanted: Value) -> Value:
    return P.reduce_sum(P.select(is_wanted, vectors, 0), [_last_axis(vectors)])


def _row(x: Value, is_wanted: Value) -> Value:
    return P.reduce_sum(P.select(per_row(is_wanted, x), x, 0), [_last_axis(x) - 1])


def _column(x: Value, is_wanted: Value) -> Value:
    return _entry(x, per_column(is_wanted, x))


def _minus_outer(x: Value, column: Value, row: Value) -> Value:
    return P.subtract(x, P.multiply(per_row(column, x), per_column(row, x)))


def _exchanged(x: Value, is_first: Value, is_second: Value) -> Value:
    """`x` with two of its rows exchanged."""
    first, second = (per_column(_row(x, mask), x) for mask in (is_first, is_second))
    return P.select(per_row(is_first, x), second, P.select(per_row(is_second, x), first, x))


def _for_each_row(
    step: Callable[..., Sequence[Value]],
    x: Value,
    xs: Sequence[Value] = (),
    reverse: bool = False,
) -> list[Value]:
    """Run `x, *ys = step(x, offsets, *items)` for each row number k, where `offsets` is each row's
    number minus k. The items come from the last axis of `xs`, and the `ys` are stacked along it."""
    numbers = _row_numbers(x)

    def body(carry: Sequence[Value], items: Sequence[Value]) -> list[Value]:
        offsets = P.subtract(numbers, P.broadcast_to(items[0], numbers.shape))
        return list(step(carry[0], offsets, *items[1:]))

    size = x.shape[-2]
    stacks = [np.arange(size), *(P.move_axis(each, _last_axis(each), 0) for each in xs)]
    result = scan_values(body, [x], stacks, ScanOptions(size, reverse))
    return [*result.carry, *(P.move_axis(y, 0, -1) for y in result.ys)]


def _is_rounding_error(pivots: Value, subtracted: Value) -> Value:
    """Whether a pivot is no more than the rounding error of the terms that cancelled in it."""
    return P.less_equal(pivots, P.multiply(subtracted, float(np.finfo(pivots.dtype).eps)))


def _eliminate(x: Value, offsets: Value) -> list[Value]:
    """One step of Gaussian elimination with partial pivoting."""
    last, is_current, is_later = _last_axis(offsets), P.equal(offsets, 0), P.less(0, offsets)
    sizes = P.select(P.less(offsets, 0), -1, P.absolute(_column(x, is_current)))
    pivot_row = P.first_position(
        P.attains(sizes, _spread(P.reduce_max(sizes, [last]), sizes)), last
    )
    x = _exchanged(x, is_current, P.equal(_row_numbers(x), _spread(pivot_row, sizes)))
    column = _column(x, is_current)
    pivot = _entry(column, is_current)
    multipliers = P.divide(column, _spread(P.select(P.equal(pivot, 0), 1, pivot), column))
    below = P.select(per_column(is_later, x), _minus_outer(x, multipliers, _row(x, is_current)), x)
    below = P.select(per_column(is_current, x), per_row(multipliers, x), below)
    return [P.select(per_row(is_later, x), below, x), pivot_row]


def _lu(x: Value) -> list[Value]:
    factors, pivots = _for_each_row(_eliminate, x)
    sizes, last = P.absolute(factors), _last_axis(x)
    terms = matrices.triangle(P.multiply(sizes, matrices.transposed(sizes)), strict=True)
    vanishes = _is_rounding_error(matrices.diagonal(sizes), P.reduce_sum(terms, [last]))
    return [factors, pivots, P.invert(P.reduce_max(vanishes, [last - 1]))]


def _cholesky(x: Value) -> list[Value] | None:
    if x.dtype != FLOAT64:  # the simplifier widens it first, as NumPy does
        return None

    def step(rest: Value, offsets: Value) -> list[Value]:
        is_current = P.equal(offsets, 0)
        column = _column(rest, is_current)
        pivot = _entry(column, is_current)
        column = P.select(P.less(offsets, 0), 0, P.divide(column, _spread(P.sqrt(pivot), column)))
        return [_minus_outer(rest, column, column), column, pivot]

    _, factor, pivots = _for_each_row(step, x)
    vanishes = _is_rounding_error(pivots, P.absolute(matrices.diagonal(x)))
    fails = P.reduce_max(vanishes, [_last_axis(pivots)])
    return [matrices.nan_where(per_matrix(fails, x), factor), P.invert(fails)]


def _triangular_solve(matrix: Value, right: Value, *, lower: bool, unit_diagonal: bool) -> Value:
    def step(x: Value, offsets: Value, column: Value) -> list[Value]:
        is_current = P.equal(offsets, 0)
        solved = _row(x, is_current)
        if not unit_diagonal:
            solved = P.divide(solved, _spread(_entry(column, is_current), solved))
        is_pending = P.less(0, offsets) if lower else P.less(offsets, 0)
        x = P.select(per_row(is_pending, x), _minus_outer(x, column, solved), x)
        return [P.select(per_row(is_current, x), per_column(solved, x), x)]

    return _for_each_row(step, right, [matrix], reverse=not lower)[0]


def _lu_solve(factors: Value, pivots: Value, right: Value, *, transpose: bool) -> Value:
    def exchange(x: Value, offsets: Value, other: Value) -> list[Value]:
        other = P.minimum(P.maximum(other, 0), x.shape[-2] - 1)
        is_other = P.equal(_row_numbers(x), _spread(other, offsets))
        return [_exchanged(x, P.equal(offsets, 0), is_other)]

    if transpose:
        factors = matrices.transposed(factors)
    else:
        (right,) = _for_each_row(exchange, right, [pivots])
    right = _triangular_solve(factors, right, lower=True, unit_diagonal=not transpose)
    right = _triangular_solve(factors, right, lower=False, unit_diagonal=transpose)
    return _for_each_row(exchange, right, [pivots], reverse=True)[0] if transpose else right


def _cofactors(x: Value) -> Value:
    """The gradient of `det`: the determinant times the transposed inverse. That product is accurate
    however small a pivot is, so a pivot of zero is moved by a rounding error."""
    wide, last, limits = P.cast(x, FLOAT64), _last_axis(x), np.finfo(FLOAT64)
    factors, pivots, _ = linalg.lu_p.bind(wide)
    largest = P.reduce_max(P.absolute(wide), matrices.last_two(x))
    nudge = per_matrix(P.maximum(P.multiply(largest, float(limits.eps)), float(limits.tiny)), x)
    factors = P.select(P.bitwise_and(matrices.on_diagonal(x), P.equal(factors, 0)), nudge, factors)
    inverse = linalg.lu_solve(factors, pivots, matrices.identity(wide), transpose=True)
    entries = matrices.diagonal(factors)
    flips = P.not_equal(P.less(entries, 0), P.not_equal(pivots, _row_numbers(x)))
    sign = P.reduce_product(P.select(flips, -1, full(entries.shape, 1, FLOAT64)), [last - 1])
    # Through logarithms, since the determinant alone may leave the range of floats.
    logarithm = P.reduce_sum(P.log(P.absolute(entries)), [last - 1])
    sizes = P.exp(P.add(P.log(P.absolute(inverse)), per_matrix(logarithm, x)))
    return P.cast(P.multiply(P.copysign(sizes, inverse), per_matrix(sign, x)), x.dtype)


def _if_real(rule: Callable[..., Value | None]) -> Callable[..., Value | None]:
    """Complex matrices are left for the format to refuse, and empty ones for the simplifier."""

    def guarded(x: Value, *rest: Value, **params: bool) -> Value | None:
        applies = x.dtype.kind == "f" and all(0 not in each.shape for each in (x, *rest))
        return rule(x, *rest, **params) if applies else None

    return guarded


_FACTORISATIONS: Rules = {
    linalg.lu_p: _if_real(_lu),
    linalg.cholesky_p: _if_real(_cholesky),
    linalg.cofactors_p: _if_real(_cofactors),
}
# What is, or expands into, a factorisation.
_FACTORISING = {*_FACTORISATIONS, linalg.factorize_p, linalg.det_p, linalg.slogdet_p}
# Only ONNX needs these. Native code has kernels of its own for them.
SOLVES: Rules = {
    linalg.triangular_solve_p: _if_real(_triangular_solve),
    linalg.lu_solve_p: _if_real(_lu_solve),
}


def with_factorisations_as_loops(graph: Graph) -> Graph:
    """Simplifying also expands convolutions, which each format would rather lower its own way. So a
    graph with no factorisation is left as it is."""
    if any(node.primitive in _FACTORISING for node in graph.walk()):
        return simplify(graph, _FACTORISATIONS)
    return graph
