"""The eigenvalues and eigenvectors of matrices that need not be Hermitian."""

from collections.abc import Sequence

import numpy as np

from ..._core import FLOAT64, ArrayType, Primitive, Tangents, Value, complex_dtype, full, zeros
from ..complex_numbers import by_parts, conjugate, magnitude, real
from ..elementwise import (
    bitwise_and,
    cast,
    divide,
    equal,
    invert,
    is_finite,
    less,
    less_equal,
    multiply,
    select,
    stop_gradient,
    subtract,
)
from ..reductions import first_position, positions, reduce_max, reduce_min
from ..shapes import reduce_sum, reshape
from .degenerate import divide_by_gaps, undefined_if_read_p
from .matrices import (
    define_on_matrices,
    diagonal,
    flags_type,
    last_two,
    per_column,
    per_matrix,
    product,
    require,
    with_success,
)
from .solving import inverse
from .spectral import pairwise_gaps, phase_change, repetitions, resolution

# Equal eigenvalues that are this sensitive share their vector, and vary as a root of the entries.
_DEFECTIVE = 1e6


def eig(x: Value, name: str = "np.linalg.eig") -> list[Value]:
    """The values and the vectors, which are always complex."""
    finite = reduce_min(is_finite(x), last_two(x))
    require(finite, name, "Array must not contain infs or NaNs", x)
    safe = select(per_matrix(finite, x), x, 0)
    scales = _scales(safe)
    values, vectors, converged = eig_p.bind(by_parts(lambda y: multiply(y, scales), safe))
    require(converged, name, "Eigenvalues did not converge", x)
    return [by_parts(lambda y: divide(y, diagonal(scales)), values), vectors]


def _scales(x: Value) -> Value:
    """Powers of two that spare LAPACK its own scaling of extreme matrices, which some builds
    (OpenBLAS 0.3.30) fail to undo. Single precision has no such extremes."""
    largest = reduce_max(magnitude(stop_gradient(x)), last_two(x))
    scales = full(largest.shape, 1, largest.dtype)
    if largest.dtype == FLOAT64:
        scales = select(less(largest, 2.0**-400), 2.0**700, scales)
        scales = select(less(2.0**400, largest), 2.0**-700, scales)
    return per_matrix(scales, x)


def _jvp(primitive: Primitive, primals: Sequence[Value], tangents: Tangents) -> tuple[list, list]:
    values, vectors, _ = results = primitive.bind(*primals)
    rows, columns = last_two(vectors)
    left = inverse(vectors, name="")
    core = product(left, product(cast(tangents[0], vectors.dtype), vectors))
    # Rounding moves an eigenvalue by its condition number, the size of its left vector.
    conditions = reduce_max(magnitude(stop_gradient(left)), [columns])
    errors = resolution(values, primals[0], conditions)
    is_equal, is_close = repetitions(values, errors)
    defective = bitwise_and(is_close, invert(less_equal(conditions, _DEFECTIVE)))
    # As a row, the values' tangent passes through the same tests as the vectors'.
    shape = (*values.shape[:-1], 1, values.shape[-1])
    row, blocked = reshape(diagonal(core), shape), reshape(defective, shape)
    row = divide_by_gaps(row, cast(invert(blocked), row.dtype), cast(blocked, errors.dtype))
    row, _ = undefined_if_read_p.bind(row, zeros(values), defective, defective)

    moved = product(vectors, divide_by_gaps(core, *pairwise_gaps(values, errors)))
    # LAPACK gives each vector unit length, and makes its largest component real.
    growth = cast(real(reduce_sum(multiply(conjugate(vectors), moved), [rows])), core.dtype)
    moved = subtract(moved, multiply(vectors, per_column(growth, core)))
    sizes = select(equal(vectors, conjugate(vectors)), magnitude(stop_gradient(vectors)), 0)
    largest = first_position(equal(sizes, per_column(reduce_max(sizes, [rows]), core)), rows)
    anchors = equal(positions(core.shape, rows), per_column(largest, core))
    moved = subtract(
        moved, multiply(vectors, per_column(phase_change(vectors, moved, anchors), core))
    )
    moved, of_values = undefined_if_read_p.bind(
        moved, reshape(row, values.shape), is_equal, is_close
    )
    return results, [of_values, moved, None]


def _types(x: ArrayType) -> list[ArrayType]:
    dtype = complex_dtype(x.dtype)
    return [ArrayType(x.shape[:-1], dtype), ArrayType(x.shape, dtype), flags_type(x)]


# For finite matrices.
eig_p = define_on_matrices(
    "eig",
    with_success(lambda x: [y.astype(complex_dtype(x.dtype)) for y in np.linalg.eig(x)]),
    infer=_types,
    jvp=_jvp,
    multiple_results=True,
)
