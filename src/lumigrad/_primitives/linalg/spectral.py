"""Eigenvalues and singular values, with their vectors."""

from collections.abc import Sequence

import numpy as np

from ..._core import FLOAT64, ArrayType, Primitive, Tangents, Value, full, real_dtype, zeros
from ..complex_numbers import imag, magnitude, make_complex, real
from ..elementwise import (
    add,
    bitwise_and,
    bitwise_or,
    cast,
    divide,
    equal,
    invert,
    is_finite,
    less,
    maximum,
    multiply,
    negative,
    select,
    stop_gradient,
    subtract,
)
from ..reductions import positions, reduce_max, reduce_min
from ..regions import concatenate
from ..shapes import broadcast, reduce_sum
from .degenerate import any_basis_p, divide_by_gaps, undefined_if_read_p
from .matrices import (
    adjoint,
    block,
    define_on_matrices,
    diagonal,
    flags_type,
    from_lower,
    last_two,
    nan_where,
    on_diagonal,
    per_column,
    per_matrix,
    product,
    require,
    transposed,
    with_success,
)

# Two values may be equal but for rounding if their gap is below the sum of two terms. One is this
# share of the largest value, which bounds LAPACK's error in double precision. The other is this
# many epsilons of the value itself, in its own dtype.
_OF_LARGEST = 4096 * float(np.finfo(FLOAT64).eps)
_OWN_EPSILONS = 64


def resolution(values: Value, matrix: Value | None = None, conditions: Value = 1) -> Value:
    """How far rounding may move each of these eigenvalues or singular values. For a matrix that is
    not Hermitian, pass the `matrix` itself for the scale, and each value's condition number."""
    sizes, last = magnitude(stop_gradient(values)), [len(values.shape) - 1]
    if matrix is None:
        largest = reduce_max(sizes, last)
    else:
        largest = reduce_max(magnitude(stop_gradient(matrix)), last_two(matrix))
    shared = multiply(broadcast(multiply(largest, _OF_LARGEST), sizes.shape, last), conditions)
    limits = np.finfo(sizes.dtype)
    own = multiply(sizes, _OWN_EPSILONS * float(limits.eps))
    return maximum(add(own, shared), float(limits.tiny))


def pairwise_gaps(values: Value, errors: Value, combine: Primitive = subtract) -> list[Value]:
    """values[j] - values[i] at [i, j] and the resolution of that, both zero on the diagonal."""
    shape, rows = (*values.shape, values.shape[-1]), [len(values.shape) - 1]
    values, errors = (broadcast(x, shape, rows) for x in (values, errors))
    pairs = combine.bind(values, transposed(values)), maximum(errors, transposed(errors))
    return [select(on_diagonal(values), 0, x) for x in pairs]


def _over_gaps(core: Value, values: Value, combine: Primitive = subtract) -> Value:
    """`core[i, j] / (values[j] - values[i])`: how fast vector j turns towards vector i."""
    gaps, errors = pairwise_gaps(values, resolution(values), combine)
    return divide_by_gaps(core, cast(gaps, core.dtype), errors)


def repetitions(values: Value, errors: Value) -> list[Value]:
    """Whether each value equals another, and whether it does so within their `errors`."""
    gaps, errors = pairwise_gaps(stop_gradient(values), errors)
    same = bitwise_and(equal(gaps, 0), invert(on_diagonal(gaps)))
    return [reduce_max(x, last_two(gaps)[1:]) for x in (same, less(magnitude(gaps), errors))]


def _times_i(x: Value) -> Value:
    return make_complex(zeros(x), x)


def phase_change(vectors: Value, t: Value, anchors: Value) -> Value:
    """LAPACK fixes the phase of each complex column by making one entry real, which `anchors`
    marks. This gives the imaginary multiple of the column to subtract from its tangent `t`, so that
    the entry stays real. It is zero if the entry is nearly zero, and so fixes no phase."""
    rows = last_two(vectors)[:1]
    entries = reduce_sum(select(anchors, real(vectors), 0), rows)
    slopes = reduce_sum(select(anchors, imag(t), 0), rows)
    fixes = less(float(np.sqrt(np.finfo(vectors.dtype).eps)), magnitude(entries))
    return _times_i(select(fixes, divide(slopes, select(fixes, entries, 1)), 0))


def _in_row(x: Value, row: int) -> Value:
    return equal(positions(x.shape, len(x.shape) - 2), row)


def eigh(x: Value, lower: bool = True, name: str = "np.linalg.eigh") -> list[Value]:
    *results, converged = eigh_p.bind(x, lower=lower)
    require(converged, name, "Eigenvalues did not converge", x)
    return results


def _eigh_jvp(
    primitive: Primitive, primals: Sequence[Value], tangents: Tangents, *, lower: bool
) -> tuple[list, list]:
    values, vectors, converged = primitive.bind(*primals, lower=lower)
    hermitian = from_lower(tangents[0] if lower else adjoint(tangents[0]))
    core = product(adjoint(vectors), product(hermitian, vectors))
    of_vectors = product(vectors, _over_gaps(core, values))
    if vectors.dtype.kind == "c":
        # LAPACK's reduction to a real tridiagonal matrix leaves one row of the vectors real.
        anchors = _in_row(vectors, 0 if lower else vectors.shape[-1] - 1)
        phases = per_column(phase_change(vectors, of_vectors, anchors), vectors)
        of_vectors = subtract(of_vectors, multiply(vectors, phases))
    of_vectors, of_values = undefined_if_read_p.bind(
        of_vectors, real(diagonal(core)), *repetitions(values, resolution(values))
    )
    return [values, vectors, converged], [of_values, of_vectors, None]


eigh_p = define_on_matrices(
    "eigh",
    with_success(lambda x, *, lower: np.linalg.eigh(x, "L" if lower else "U")),
    infer=lambda x, *, lower: [ArrayType(x.shape[:-1], real_dtype(x.dtype)), x, flags_type(x)],
    jvp=_eigh_jvp,
    multiple_results=True,
)


def svd(x: Value, full_matrices: bool = False, name: str = "np.linalg.svd") -> list[Value]:
    """As in NumPy, NaN raises and infinity gives NaN. LAPACK sees neither, since it may hang."""
    finite = reduce_min(is_finite(x), last_two(x))
    full_matrices = full_matrices and x.shape[-1] != x.shape[-2]
    safe = select(per_matrix(finite, x), x, 0)
    *results, converged = svd_p.bind(safe, full_matrices=full_matrices)
    has_no_nan = reduce_min(equal(x, x), last_two(x))
    require(bitwise_and(converged, has_no_nan), name, "SVD did not converge", x)
    own_axes = [range(len(finite.shape), len(y.shape)) for y in results]
    return [
        nan_where(broadcast(invert(finite), y.shape, axes), y)
        for y, axes in zip(results, own_axes, strict=True)
    ]


def _tall_svd_tangents(left: Value, values: Value, right: Value, t: Value) -> list[Value]:
    """For x = left @ diag(values) @ right^H, which has no more columns than rows."""
    rows, columns = t.shape[-2:]
    thin = block(left, range(rows), range(columns))

    def by_values(x: Value) -> Value:
        scales = per_column(cast(values, x.dtype), x)
        return divide_by_gaps(x, scales, per_column(resolution(values), x))

    moved = product(t, right)
    core = product(adjoint(thin), moved)
    even = _over_gaps(add(core, adjoint(core)), values)
    odd = _over_gaps(subtract(core, adjoint(core)), values, add)
    of_left = product(thin, multiply(add(even, odd), 0.5))
    of_right = product(right, multiply(subtract(even, odd), 0.5))
    if t.dtype.kind == "c":
        # LAPACK makes the first row of `right` real, and `left` takes the rest of each phase.
        phases = phase_change(right, of_right, _in_row(right, 0))
        of_right = subtract(of_right, multiply(right, per_column(phases, right)))
        own = diagonal(by_values(select(on_diagonal(core), core, 0)))
        phases = subtract(_times_i(imag(own)), phases)
        of_left = add(of_left, multiply(thin, per_column(phases, thin)))
    repeated = repetitions(values, resolution(values))
    of_right, of_values = undefined_if_read_p.bind(of_right, real(diagonal(core)), *repeated)
    # The directions outside the range of x count as further singular values of zero.
    vanishing = [equal(values, 0), less(values, resolution(values))]
    if rows > columns:
        of_left = add(of_left, by_values(subtract(moved, product(thin, core))))
        repeated = list(map(bitwise_or, repeated, vanishing))
    of_left, of_values = undefined_if_read_p.bind(of_left, of_values, *repeated)
    if left.shape[-1] > columns:
        # The extra columns of `left` turn only so as to stay orthogonal to the range of x.
        rest = block(left, range(rows), range(columns, rows))
        of_rest = negative(product(thin, adjoint(by_values(product(adjoint(rest), moved)))))
        each, last = (*values.shape[:-1], rows - columns), [len(values.shape) - 1]
        deficient = [broadcast(reduce_max(flags, last), each, last) for flags in vanishing]
        of_rest, _ = undefined_if_read_p.bind(
            any_basis_p.bind(of_rest, rest), full(each, 0, values.dtype), *deficient
        )
        of_left = concatenate([of_left, of_rest], len(t.shape) - 1)
    return [of_left, of_values, of_right]


def _svd_tangents(factors: Sequence[Value], t: Value) -> list[Value]:
    left, values, right = factors
    if t.shape[-2] >= t.shape[-1]:
        of_left, of_values, of_right = _tall_svd_tangents(left, values, adjoint(right), t)
    else:
        of_right, of_values, of_left = _tall_svd_tangents(adjoint(right), values, left, adjoint(t))
    return [of_left, of_values, adjoint(of_right)]


def _svd_jvp(
    primitive: Primitive, primals: Sequence[Value], tangents: Tangents, *, full_matrices: bool
) -> tuple[list, list]:
    results = primitive.bind(*primals, full_matrices=full_matrices)
    return results, [*_svd_tangents(results[:3], tangents[0]), None]


def _svd_types(x: ArrayType, *, full_matrices: bool) -> list[ArrayType]:
    *stack, rows, columns = x.shape
    rank = min(rows, columns)
    return [
        ArrayType((*stack, rows, rows if full_matrices else rank), x.dtype),
        ArrayType((*stack, rank), real_dtype(x.dtype)),
        ArrayType((*stack, columns if full_matrices else rank, columns), x.dtype),
        flags_type(x),
    ]


# For finite matrices.
svd_p = define_on_matrices(
    "svd", with_success(np.linalg.svd), infer=_svd_types, jvp=_svd_jvp, multiple_results=True
)


def _known_svd_jvp(
    primitive: Primitive, primals: Sequence[Value], tangents: Tangents
) -> tuple[list, list]:
    factors = primitive.bind(*primals)
    return factors, _svd_tangents(factors, tangents[0])


def _known_factors(x: Value, *factors: Value) -> list[Value]:
    return list(factors)


# (x, its three factors without a derivative) -> the factors, with their derivative by x.
known_svd_p = define_on_matrices(
    "known_svd",
    _known_factors,
    infer=_known_factors,
    jvp=_known_svd_jvp,
    expand=_known_factors,
    multiple_results=True,
)
