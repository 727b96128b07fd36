"""The QR factorisation, and the derivative of the pseudo-inverse."""

from collections.abc import Sequence

import numpy as np

from ..._core import FLOAT64, ArrayType, Primitive, Tangents, Value
from ..complex_numbers import magnitude
from ..elementwise import (
    add,
    add_tangents,
    bitwise_and,
    less_equal,
    multiply,
    subtract,
)
from ..reductions import reduce_max
from ..rules import from_tangent
from .matrices import (
    adjoint,
    define_on_matrices,
    from_lower,
    last_two,
    nan_where,
    on_diagonal,
    per_column,
    product,
    transposed,
    triangle,
)
from .solving import triangular_solve

# A column that leaves the span of those before it by less than this share is taken to lie in it.
_DEPENDENT = 256 * float(np.finfo(FLOAT64).eps)


def _qr_jvp(
    primitive: Primitive, primals: Sequence[Value], tangents: Tangents
) -> tuple[list, list]:
    q, r = primitive.bind(*primals)
    sizes = magnitude(r)
    least = per_column(multiply(reduce_max(sizes, last_two(r)[:1]), _DEPENDENT), r)
    divisor = nan_where(bitwise_and(on_diagonal(r), less_equal(sizes, least)), r)
    scaled = transposed(triangular_solve(transposed(divisor), transposed(tangents[0]), lower=True))
    # The sum of a skew matrix, Q^H dQ, and dR R^-1, which is triangular with a real diagonal.
    core = product(adjoint(q), scaled)
    upper = add(triangle(core, lower=False, strict=True), triangle(from_lower(core), lower=False))
    return [q, r], [subtract(scaled, product(q, upper)), product(upper, r)]


# For matrices with no more columns than rows.
qr_p = define_on_matrices(
    "qr",
    lambda x: list(np.linalg.qr(x)),
    infer=lambda x: [x, ArrayType((*x.shape[:-2], x.shape[-1], x.shape[-1]), x.dtype)],
    jvp=_qr_jvp,
    multiple_results=True,
)


def _at_constant_rank(x: Value, inverse: Value, t: Value) -> Value:
    # No product is square in the longer side.
    if x.shape[-2] < x.shape[-1]:
        return adjoint(_at_constant_rank(adjoint(x), adjoint(inverse), adjoint(t)))
    inside, onto_rows = product(inverse, t), product(inverse, x)
    off_range = subtract(t, product(x, inside))
    off_rows = adjoint(subtract(inside, product(inside, onto_rows)))
    return add(
        product(product(inverse, adjoint(inverse)), adjoint(off_range)),
        product(subtract(off_rows, inside), inverse),
    )


def _pseudo_inverse_tangent(result: Value, primals: Sequence[Value], tangents: Tangents) -> Value:
    t, of_known = tangents
    return add_tangents(None if t is None else _at_constant_rank(primals[0], result, t), of_known)


def _known(x: Value, known: Value) -> Value:
    return known


# (x, its pseudo-inverse) -> the latter, with the derivative by x at constant rank added to its own.
# Unlike the singular vectors' derivatives, this one holds at repeated values.
pseudo_inverse_p = define_on_matrices(
    "pseudo_inverse", _known, infer=_known, jvp=from_tangent(_pseudo_inverse_tangent), expand=_known
)
