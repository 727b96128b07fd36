"""Linear primitives that give NaN where a factorisation has no derivative.

The vectors of equal eigenvalues are an arbitrary basis of their space. A function of them may still
be smooth, as `V exp(w) V^T` is, but its slope cannot be found from theirs. These primitives make
such a slope NaN, and leave finite the slopes that do not pass through those vectors.
"""

from collections.abc import Sequence

import numpy as np

from ..._core import Linear, Value
from ..complex_numbers import magnitude
from ..elementwise import (
    add_tangents,
    divide,
    equal,
    less,
    multiply,
    negative,
    select,
    subtract,
)
from ..reductions import reduce_max
from ..rules import from_tangent
from .matrices import (
    Tangents,
    adjoint,
    define,
    last_two,
    nan_where,
    per_matrix,
    product,
    transposed,
)


def _largest(x: Value) -> Value:
    return reduce_max(magnitude(x), last_two(x))


def divide_by_gaps(t: Value, gaps: Value, resolution: Value) -> Value:
    """t / gaps, and zero where a gap is. A gap below its `resolution` may be rounding error, so the
    result is NaN there, unless that entry of `t` is as small beside the rest of its matrix."""
    return divide_by_gaps_p.bind(t, gaps, resolution)


def _divide_by_gaps(t: Value, gaps: Value, resolution: Value) -> Value:
    closed = equal(gaps, 0)
    quotient = select(closed, 0, divide(t, select(closed, 1, gaps)))
    allowed = multiply(divide(magnitude(gaps), resolution), per_matrix(_largest(t), t))
    return nan_where(less(allowed, magnitude(t)), quotient)


def _quotient_tangent(result: Value, primals: Sequence[Value], tangents: Tangents) -> Value:
    of_t, of_gaps, _ = tangents
    change = add_tangents(of_t, None if of_gaps is None else negative(multiply(result, of_gaps)))
    return None if change is None else divide_by_gaps(change, *primals[1:])


divide_by_gaps_p = define(
    "divide_by_gaps",
    np.errstate(all="ignore")(_divide_by_gaps),
    infer=lambda t, gaps, resolution: t,
    jvp=from_tangent(_quotient_tangent),
    transpose=lambda c, t, gaps, resolution: [divide_by_gaps(c, gaps, resolution), None, None],
    expand=_divide_by_gaps,
)


def _first(t: Value, other: Value) -> Value:
    return t


# (t, mask) -> t. In reverse mode, the cotangent becomes NaN at the masked elements that the program
# reads. Its value cannot show that: that of V in `V log(w) V^T` is zero at the identity.
undefined_if_read_p = define(
    "undefined_if_read",
    _first,
    infer=_first,
    jvp=from_tangent(lambda result, primals, t: undefined_if_read_p.bind(t[0], primals[1])),
    transpose=lambda cotangent, t, mask: [cotangent, None],
    expand=_first,
)


def _basis_transpose(cotangent: Value, t: Linear, basis: Value) -> list[Value | None]:
    # The slopes along rotations of the basis within its space.
    turns = product(transposed(basis), cotangent)
    tolerance = float(np.sqrt(np.finfo(basis.dtype).eps))
    matters = less(
        multiply(_largest(cotangent), tolerance), _largest(subtract(turns, adjoint(turns)))
    )
    return [nan_where(per_matrix(matters, cotangent), cotangent), None]


# (t, basis) -> t, the tangent of an arbitrary basis of a space that has a derivative. In reverse
# mode, the cotangent becomes NaN if the function depends on which basis it is.
any_basis_p = define(
    "any_basis",
    _first,
    infer=_first,
    jvp=from_tangent(lambda result, primals, tangents: tangents[0]),
    transpose=_basis_transpose,
    expand=_first,
)
