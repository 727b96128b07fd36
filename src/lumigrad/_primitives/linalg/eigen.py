"""The eigenvalues and eigenvectors of matrices that need not be Hermitian."""

from collections.abc import Sequence

import numpy as np

from ..._core import ArrayType, Primitive, Value, complex_dtype
from ..complex_numbers import conjugate, magnitude, real
from ..elementwise import (
    bitwise_and,
    cast,
    equal,
    invert,
    is_finite,
    less_equal,
    maximum,
    multiply,
    select,
    stop_gradient,
    subtract,
)
from ..reductions import first_position, positions, reduce_max, reduce_min
from ..shapes import reduce_sum
from .degenerate import divide_by_gaps, undefined_if_read_p
from .matrices import (
    Tangents,
    define,
    diagonal,
    flags_type,
    identity,
    last_two,
    on_diagonal,
    per_column,
    per_matrix,
    product,
    require,
    transposed,
    with_success,
)
from .solving import inverse
from .spectral import except_columns, is_repeated, phase_change, resolution

# Equal eigenvalues that are this sensitive share their vector, and vary as a root of the entries.
_DEFECTIVE = 1e6


def eig(x: Value, name: str = "np.linalg.eig") -> list[Value]:
    """The values and the vectors, which are always complex."""
    finite = reduce_min(is_finite(x), last_two(x))
    require(finite, name, "Array must not contain infs or NaNs", x)
    *results, converged = eig_p.bind(select(per_matrix(finite, x), x, 0))
    require(converged, name, "Eigenvalues did not converge", x)
    return results


def _jvp(self: Primitive, primals: Sequence[Value], tangents: Tangents) -> tuple[list, list]:
    values, vectors, _ = results = self.bind(*primals)
    rows, columns = last_two(vectors)
    left = inverse(vectors, name="")
    core = product(left, product(cast(tangents[0], vectors.dtype), vectors))
    own, spread = on_diagonal(core), per_column(values, core)
    gaps = subtract(spread, transposed(spread))
    # Rounding moves an eigenvalue by its condition number, the size of its left vector.
    conditions = reduce_max(magnitude(stop_gradient(left)), [columns])
    errors = per_column(resolution(values, primals[0], conditions), core)
    errors = select(own, 0, maximum(errors, transposed(errors)))
    separate = reduce_min(select(own, True, less_equal(errors, magnitude(gaps))), [rows])
    defective = bitwise_and(invert(separate), invert(less_equal(conditions, _DEFECTIVE)))
    blocked = bitwise_and(own, per_column(defective, core))
    # Division by a closed gap leaves only a zero finite.
    ones = select(blocked, 0, identity(core))
    of_values = divide_by_gaps(select(own, core, 0), ones, cast(blocked, errors.dtype))
    of_values = diagonal(undefined_if_read_p.bind(of_values, blocked))

    moved = product(vectors, divide_by_gaps(core, gaps, errors))
    # LAPACK gives each vector unit length, and makes its largest component real.
    growth = cast(real(reduce_sum(multiply(conjugate(vectors), moved), [rows])), core.dtype)
    moved = subtract(moved, multiply(vectors, per_column(growth, core)))
    sizes = select(equal(vectors, conjugate(vectors)), magnitude(stop_gradient(vectors)), 0)
    largest = first_position(equal(sizes, per_column(reduce_max(sizes, [rows]), core)), rows)
    anchors = equal(positions(core.shape, rows), per_column(largest, core))
    moved = subtract(
        moved, multiply(vectors, per_column(phase_change(vectors, moved, anchors), core))
    )
    return results, [of_values, except_columns(moved, is_repeated(values)), None]


def _types(x: ArrayType) -> list[ArrayType]:
    dtype = complex_dtype(x.dtype)
    return [ArrayType(x.shape[:-1], dtype), ArrayType(x.shape, dtype), flags_type(x)]


# For finite matrices.
eig_p = define(
    "eig",
    with_success(lambda x: [y.astype(complex_dtype(x.dtype)) for y in np.linalg.eig(x)]),
    infer=_types,
    jvp=_jvp,
    multiple_results=True,
)
