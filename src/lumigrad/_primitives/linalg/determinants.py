"""Determinants, from the same factorisation as the solves."""

from collections.abc import Callable, Sequence

import numpy as np

from ..._core import ArrayType, Primitive, Tangents, Value, full, real_dtype
from ..complex_numbers import by_parts, conjugate, magnitude, real
from ..contraction import contract
from ..elementwise import (
    bitwise_and,
    cast,
    divide,
    equal,
    invert,
    is_finite,
    less,
    multiply,
    negative,
    select,
    subtract,
)
from ..reductions import all_true, reduce_min, reduce_product
from ..rules import from_tangent
from ..shapes import broadcast, broadcast_to, reduce_sum
from ..transcendental import exp, log
from .matrices import (
    define_on_matrices,
    diagonal,
    inner,
    last_two,
    nan_where,
    on_diagonal,
    per_column,
    per_matrix,
    product,
    transposed,
    unmoved_rows,
)
from .solving import factorize_p, inverse, to_double
from .spectral import svd_p

# Gives the results of the first function if a boolean scalar holds, and else the second's.
Choose = Callable[[Value, Callable[[], list[Value]], Callable[[], list[Value]]], list[Value]]


def _wide_slogdet(x: Value) -> tuple[Value, Value]:
    factors, pivots, regular = factorize_p.bind(to_double(x))
    entries, last = diagonal(factors), [len(x.shape) - 2]
    sizes = magnitude(entries)
    if x.dtype.kind == "c":
        signs = by_parts(lambda part: divide(part, sizes), entries)
    else:
        signs = select(less(entries, 0), -1, full(entries.shape, 1, entries.dtype))
    signs = select(equal(pivots, unmoved_rows(x)), signs, negative(signs))
    logarithm = reduce_sum(log(sizes), last)
    return select(regular, reduce_product(signs, last), 0), select(regular, logarithm, -np.inf)


def _slogdet(x: Value) -> list[Value]:
    direction, logarithm = _wide_slogdet(x)
    return [cast(direction, x.dtype), cast(logarithm, real_dtype(x.dtype))]


def _det(x: Value) -> Value:
    """Through logarithms, as NumPy's is, so that no partial product overflows."""
    direction, logarithm = _wide_slogdet(x)
    return cast(multiply(direction, cast(exp(logarithm), direction.dtype)), x.dtype)


def _slogdet_jvp(
    primitive: Primitive, primals: Sequence[Value], tangents: Tangents
) -> tuple[list, list]:
    (x,), (t,) = primals, tangents
    direction, logarithm = primitive.bind(x)
    # The logarithm of a singular matrix is -inf, not an error, and its slope is NaN.
    slope = nan_where(per_matrix(equal(direction, 0), x), transposed(inverse(x, name="")))
    change = inner(slope, t)
    of_direction = None
    if x.dtype.kind == "c":
        of_direction = multiply(direction, subtract(change, cast(real(change), x.dtype)))
    return [direction, logarithm], [of_direction, real(change)]


slogdet_p = define_on_matrices(
    "slogdet",
    lambda x: list(np.linalg.slogdet(x)),
    infer=lambda x: [ArrayType(x.shape[:-2], dtype) for dtype in (x.dtype, real_dtype(x.dtype))],
    jvp=_slogdet_jvp,
    expand=_slogdet,
    multiple_results=True,
)
det_p = define_on_matrices(
    "det",
    np.linalg.det,
    infer=lambda x: ArrayType(x.shape[:-2], x.dtype),
    jvp=from_tangent(lambda result, primals, t: inner(cofactors_p.bind(*primals), t[0])),
    expand=_det,
)


def _all_finite(x: Value) -> Value:
    return reduce_min(is_finite(x), last_two(x))


def _cofactors_by_svd(x: Value) -> Value:
    finite = per_matrix(_all_finite(x), x)
    left, values, right, converged = svd_p.bind(select(finite, x, 0), full_matrices=False)
    spread = select(on_diagonal(x), 1, per_column(values, x))
    others = cast(reduce_product(spread, last_two(x)[1:]), x.dtype)
    orientation = multiply(_wide_slogdet(left)[0], _wide_slogdet(right)[0])
    scaled = multiply(left, per_column(others, x))
    result = multiply(conjugate(product(scaled, right)), per_matrix(orientation, x))
    return nan_where(invert(bitwise_and(finite, per_matrix(converged, x))), result)


def _choose_now(
    holds: Value, first: Callable[[], list[Value]], second: Callable[[], list[Value]]
) -> list[Value]:
    return first() if holds else second()


def cofactors(x: Value, choose: Choose = lambda holds, first, second: second()) -> Value:
    """The determinant times the inverse, which is accurate even near a singular matrix. At one, or
    where the determinant leaves the range of floats, singular values serve instead. `choose` can
    skip them where no matrix of the stack needs them."""
    wide = to_double(x)
    determinant = _det(wide)
    usual = multiply(per_matrix(determinant, x), transposed(inverse(wide, name="")))
    smallest = full(determinant.shape, np.finfo(wide.dtype).tiny, real_dtype(wide.dtype))
    serves = bitwise_and(_all_finite(usual), less(smallest, magnitude(determinant)))
    (result,) = choose(
        all_true(serves),
        lambda: [usual],
        lambda: [select(per_matrix(serves, x), usual, _cofactors_by_svd(wide))],
    )
    return cast(result, x.dtype)


def _cofactors_tangent(result: Value, primals: Sequence[Value], tangents: Tangents) -> Value:
    # A determinant is linear in each row. With row i replaced by the j-th unit vector it is
    # cofactor (i, j), so that entry's gradient is the cofactors of this matrix, off row i. No
    # inverse is needed, and singular matrices get every derivative.
    (x,), (t,) = primals, tangents
    size, stack = x.shape[-1], range(len(x.shape) - 2)
    shape, units = (*x.shape[:-2], *(size,) * 4), np.eye(size)
    replaced = broadcast_to(units.astype(bool)[:, None, :, None], shape)
    rows = broadcast_to(units.astype(x.dtype)[None, :, None, :], shape)
    variants = select(replaced, rows, broadcast(x, shape, last_two(x)))
    slopes = select(replaced, 0, cofactors_p.bind(variants))
    return contract(slopes, t, [*stack, *"ijkl"], [*stack, *"kl"], [*stack, *"ij"])


cofactors_p: Primitive = define_on_matrices(
    "cofactors",
    np.errstate(all="ignore")(lambda x: cofactors(x, _choose_now)),
    infer=lambda x: x,
    jvp=from_tangent(_cofactors_tangent),
    expand=cofactors,
)
