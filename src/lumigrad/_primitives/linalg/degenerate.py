"""Linear primitives that give NaN where a factorisation has no derivative.

The vectors of equal eigenvalues are an arbitrary basis of their space. A function of them may still
be smooth, as `V exp(w) V^T` is, but its slope cannot be found from theirs. These primitives make
such a slope NaN, and leave finite the slopes that do not pass through those vectors.
"""

from collections.abc import Sequence

import numpy as np

from ..._core import Linear, Primitive, Tangents, Value
from ..complex_numbers import magnitude
from ..elementwise import (
    add_tangents,
    bitwise_and,
    bitwise_or,
    divide,
    equal,
    less,
    multiply,
    negative,
    not_equal,
    select,
    subtract,
)
from ..reductions import reduce_max
from ..rules import from_tangent, instantiate
from .matrices import (
    adjoint,
    define_on_matrices,
    last_two,
    nan_where,
    per_column,
    per_matrix,
    product,
    transposed,
)


def _largest(x: Value) -> Value:
    return reduce_max(magnitude(x), last_two(x))


def divide_by_gaps(t: Value, gaps: Value, resolution: Value) -> Value:
    """t / gaps, and zero where a gap is. A gap below its `resolution` may be all rounding error,
    and gives NaN unless `t` is zero there."""
    return divide_by_gaps_p.bind(t, gaps, resolution)


def _divide_by_gaps(t: Value, gaps: Value, resolution: Value) -> Value:
    closed = equal(gaps, 0)
    quotient = select(closed, 0, divide(t, select(closed, 1, gaps)))
    return nan_where(bitwise_and(less(magnitude(gaps), resolution), not_equal(t, 0)), quotient)


def _quotient_tangent(result: Value, primals: Sequence[Value], tangents: Tangents) -> Value:
    of_t, of_gaps, _ = tangents
    change = add_tangents(of_t, None if of_gaps is None else negative(multiply(result, of_gaps)))
    return None if change is None else divide_by_gaps(change, *primals[1:])


divide_by_gaps_p = define_on_matrices(
    "divide_by_gaps",
    np.errstate(all="ignore")(_divide_by_gaps),
    infer=lambda t, gaps, resolution: t,
    jvp=from_tangent(_quotient_tangent),
    transpose=lambda c, t, gaps, resolution: [divide_by_gaps(c, gaps, resolution), None, None],
    expand=_divide_by_gaps,
)


def _first(t: Value, other: Value) -> Value:
    return t


def _first_two(of_vectors: Value, of_values: Value, *flags: Value) -> list[Value]:
    return [of_vectors, of_values]


def _undefined_jvp(
    primitive: Primitive, primals: Sequence[Value], tangents: Tangents
) -> tuple[list, list]:
    dense = map(instantiate, tangents[:2], primals)
    return primitive.bind(*primals), primitive.bind(*dense, *primals[2:])


def _undefined_transpose(cotangents: Tangents, *operands: Value, read: Value) -> list[Value | None]:
    (by_vectors, by_values), (is_equal, is_close) = cotangents, operands[2:]
    if by_vectors is not None:
        matters = reduce_max(not_equal(by_vectors, 0), last_two(by_vectors)[:1])
        if by_values is not None:
            matters = bitwise_or(matters, not_equal(by_values, 0))
        undefined = bitwise_or(is_equal, bitwise_and(is_close, matters))
        by_vectors = nan_where(bitwise_and(read, per_column(undefined, read)), by_vectors)
    return [by_vectors, by_values, None, None]


# An identity on the tangents of eigenvectors and eigenvalues. Its operands are those two, then for
# each eigenvalue whether it equals another, and whether it is within rounding error of another.
#
# Its transpose gives NaN for the vector of a repeated value, at the elements that the program
# reads. A zero cotangent does not show that an element is unread: that of V in `V log(w) V^T` is
# zero at the identity. So `_autodiff/reads.py` finds those elements, and passes them as `read`.
#
# For a value that is only close to another, zero cotangents of it and its vector are trusted, as
# when it falls below a threshold. Such a vector has no special direction, so they are no accident.
undefined_if_read_p = define_on_matrices(
    "undefined_if_read",
    _first_two,
    infer=_first_two,
    jvp=_undefined_jvp,
    transpose=_undefined_transpose,
    expand=_first_two,
    multiple_results=True,
)


def _basis_transpose(cotangent: Value, t: Linear, basis: Value) -> list[Value | None]:
    # The slopes along rotations of the basis within its space.
    turns = product(transposed(basis), cotangent)
    tolerance = float(np.sqrt(np.finfo(basis.dtype).eps))
    matters = less(
        multiply(_largest(cotangent), tolerance), _largest(subtract(turns, adjoint(turns)))
    )
    return [nan_where(per_matrix(matters, cotangent), cotangent), None]


# (t, basis) -> t, where t is the tangent of an arbitrary basis of some space. The space has a
# derivative, but the choice of basis has none. So the transpose gives NaN if that choice matters.
any_basis_p = define_on_matrices(
    "any_basis",
    _first,
    infer=_first,
    jvp=from_tangent(lambda result, primals, tangents: tangents[0]),
    transpose=_basis_transpose,
    expand=_first,
)
