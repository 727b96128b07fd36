"""Triangular solves, the LU factorisation, and the solves that share one."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ..._core import FLOAT64, INT64, ArrayType, Primitive, Tangents, Value
from ..._core.primitive import ValueRule
from ..dependence import Marks, largest
from ..elementwise import add, add_tangents, cast, negative, not_equal, select
from ..rules import from_tangent, no_derivative
from ..shapes import broadcast_to, inverse_order, reshape, transpose
from . import elimination
from .matrices import (
    batch_as_stack,
    define_on_matrices,
    diagonal,
    flags_type,
    identity,
    in_triangle,
    product,
    require,
    transposed,
    triangle,
)


def _as_columns(solve: Callable[[Value], Value], right: Value, axes: Sequence[int]) -> Value:
    """`solve(right)`, with the stacked `axes` that share one matrix handled as further columns."""
    rank = len(right.shape)
    order = [*(axis for axis in range(rank - 1) if axis not in axes), *axes, rank - 1]
    moved = transpose(right, order)
    kept = rank - 1 - len(axes)
    solution = solve(reshape(moved, (*moved.shape[:kept], math.prod(moved.shape[kept:]))))
    return transpose(reshape(solution, moved.shape), inverse_order(order))


def _bind_broadcast(
    primitive: Primitive, system: Sequence[Value], right: Value, **params: bool
) -> Value:
    """Bind a solve whose stacks of matrices and of right sides broadcast against each other."""
    own = system[0].shape[:-2]
    if own == right.shape[:-2]:
        return primitive.bind(*system, right, **params)
    stack = np.broadcast_shapes(own, right.shape[:-2])
    padded = (1,) * (len(stack) - len(own)) + own
    shared = [axis for axis, size in enumerate(padded) if size == 1]
    distinct = tuple(size for size in own if size != 1)
    system = [reshape(x, distinct + x.shape[len(own) :]) for x in system]
    right = broadcast_to(right, stack + right.shape[-2:])
    return _as_columns(lambda columns: primitive.bind(*system, columns, **params), right, shared)


def _batch_solve(
    primitive: Primitive, values: Sequence[Value], batched: Sequence[bool], **params: bool
) -> Value:
    if any(batched[:-1]):
        return batch_as_stack(primitive, values, batched, **params)
    return _as_columns(
        lambda columns: primitive.bind(*values[:-1], columns, **params), values[-1], [0]
    )


def _dependence_by_column(marks: Sequence[Marks], *_: object, **params: bool) -> list[Marks]:
    return [np.maximum(largest(marks[0], (-2, -1)), largest(marks[-1], [-2]))]


def _define_solve(
    name: str,
    evaluate: ValueRule,
    tangent: ValueRule,
    transpose: ValueRule,
    expand: ValueRule | None = None,
) -> Primitive:
    """A primitive that is linear in its last operand, the right sides."""
    return Primitive(
        name,
        evaluate=evaluate,
        infer=lambda *types, **params: types[-1],
        jvp=from_tangent(tangent),
        batch=_batch_solve,
        transpose=lambda cotangent, *operands, **params: [
            *[None] * (len(operands) - 1),
            transpose(cotangent, *operands[:-1], **params),
        ],
        expand=expand,
        dependence=_dependence_by_column,
    )


def _minus(tangent: Value | None, moved: Value | None) -> Value | None:
    return add_tangents(tangent, None if moved is None else negative(moved))


def triangular_solve(
    matrix: Value, right: Value, *, lower: bool, unit_diagonal: bool = False, name: str = ""
) -> Value:
    """matrix^-1 @ right, for (..., n, n) and (..., n, k) of one dtype, whose stacks broadcast.
    Only one triangle is read. With the `name` of a user's call, a zero on the diagonal raises."""
    if name and not unit_diagonal:
        require(not_equal(diagonal(matrix), 0), name, "Singular matrix", matrix)
    params = {"lower": lower, "unit_diagonal": unit_diagonal}
    return _bind_broadcast(triangular_solve_p, [matrix], right, **params)


def _triangular_tangent(
    result: Value, primals: Sequence[Value], tangents: Tangents, *, lower: bool, unit_diagonal: bool
) -> Value:
    of_matrix, of_right = tangents
    if of_matrix is not None:
        of_right = _minus(of_right, product(triangle(of_matrix, lower, unit_diagonal), result))
    return triangular_solve(primals[0], of_right, lower=lower, unit_diagonal=unit_diagonal)


triangular_solve_p = _define_solve(
    "triangular_solve",
    elimination.triangular_solve,
    _triangular_tangent,
    lambda cotangent, matrix, *, lower, unit_diagonal: triangular_solve(
        transposed(matrix), cotangent, lower=not lower, unit_diagonal=unit_diagonal
    ),
)


def lu(matrix: Value) -> list[Value]:
    """LAPACK's factorisation of square matrices: L below the diagonal and U in one array; the row
    that each row was exchanged with in turn, counted from 0; and whether U is regular."""
    return lu_p.bind(matrix)


def _lu_types(x: ArrayType) -> list[ArrayType]:
    return [x, ArrayType(x.shape[:-1], INT64), flags_type(x)]


def _unit_lower(factors: Value) -> Value:
    return select(in_triangle(factors, strict=True), factors, identity(factors))


def _lu_jvp(
    primitive: Primitive, primals: Sequence[Value], tangents: Tangents
) -> tuple[list, list]:
    factors, pivots, regular = primitive.bind(*primals)
    lower = _unit_lower(factors)
    # L^-1 P t U^-1, whose two triangles are L^-1 dL and dU U^-1.
    half = lu_solve(lower, pivots, tangents[0])
    core = transposed(triangular_solve(transposed(factors), transposed(half), lower=True))
    of_lower = product(lower, triangle(core, strict=True))
    of_upper = product(triangle(core, lower=False), triangle(factors, lower=False))
    return [factors, pivots, regular], [add(of_lower, of_upper), None, None]


lu_p = define_on_matrices("lu", elimination.lu, infer=_lu_types, jvp=_lu_jvp, multiple_results=True)

# `lu_p` for factors that the user never sees. They need no derivative, and the compiler may
# choose other pivots.
factorize_p = define_on_matrices(
    "factorize",
    elimination.lu,
    infer=_lu_types,
    jvp=no_derivative,
    expand=lu,
    multiple_results=True,
)


def lu_solve(factors: Value, pivots: Value, right: Value, *, transpose: bool = False) -> Value:
    """A^-1 @ right, or A^-T @ right, from `lu(A)`. The stacks broadcast, and pivots are clamped."""
    return _bind_broadcast(lu_solve_p, [factors, cast(pivots, INT64)], right, transpose=transpose)


def _lu_solve_tangent(
    result: Value, primals: Sequence[Value], tangents: Tangents, *, transpose: bool
) -> Value:
    (factors, pivots, right), (of_factors, _, of_right) = primals, tangents
    if of_factors is None:
        return lu_solve(factors, pivots, of_right, transpose=transpose)
    upper = triangle(factors, lower=False)
    # A = P^T L U changes by P^T L times this.
    of_lower = product(triangle(of_factors, strict=True), upper)
    change = add(
        triangular_solve(factors, of_lower, lower=True, unit_diagonal=True),
        triangle(of_factors, lower=False),
    )
    if transpose:
        half = triangular_solve(transposed(factors), right, lower=True)
        moved = _minus(of_right, product(transposed(change), half))
        return lu_solve(factors, pivots, moved, transpose=True)
    direct = None if of_right is None else lu_solve(factors, pivots, of_right)
    return _minus(direct, triangular_solve(factors, product(change, result), lower=False))


lu_solve_p: Primitive = _define_solve(
    "lu_solve",
    elimination.lu_solve,
    _lu_solve_tangent,
    lambda cotangent, factors, pivots, *, transpose: lu_solve_p.bind(
        factors, pivots, cotangent, transpose=not transpose
    ),
)


def to_double(x: Value) -> Value:
    """`x` in double precision, in which NumPy does all its linear algebra."""
    return cast(x, np.promote_types(x.dtype, FLOAT64))


def solver(matrix: Value, name: str = "np.linalg.solve") -> Callable[[Value], Value]:
    """Factorise `matrix` once, and give the function from (..., n, k) to matrix^-1 @ that. A
    singular matrix raises under `name`; without a name it gives infinity or NaN."""
    wide = to_double(matrix)
    factors, pivots, regular = factorize_p.bind(wide)
    if name:
        require(regular, name, "Singular matrix", matrix)
    system = [wide, factors, pivots]
    return lambda right: cast(
        _bind_broadcast(solve_p, system, to_double(right), transpose=False), right.dtype
    )


def solve(matrix: Value, right: Value, name: str = "np.linalg.solve") -> Value:
    """matrix^-1 @ right, for (..., n, n) and (..., n, k) of one dtype, whose stacks broadcast."""
    return solver(matrix, name)(right)


def inverse(matrix: Value, name: str = "np.linalg.inv") -> Value:
    return solve(matrix, identity(matrix), name)


def _solve_tangent(
    result: Value, primals: Sequence[Value], tangents: Tangents, *, transpose: bool
) -> Value:
    of_matrix, *_, of_right = tangents
    if of_matrix is not None:
        moved = product(transposed(of_matrix) if transpose else of_matrix, result)
        of_right = _minus(of_right, moved)
    return solve_p.bind(*primals[:-1], of_right, transpose=transpose)


def _from_factors(matrix: Value, *operands: Value, transpose: bool) -> Value:
    return lu_solve_p.bind(*operands, transpose=transpose)


# (matrix, its factors, their pivots, right). The matrix is there only to carry the derivative,
# which then costs one more solve with the same factors.
solve_p: Primitive = _define_solve(
    "solve",
    _from_factors,
    _solve_tangent,
    lambda cotangent, *system, transpose: solve_p.bind(*system, cotangent, transpose=not transpose),
    expand=_from_factors,
)
