"""Small operations on stacks of matrices, and what their primitives' records share."""

from collections.abc import Callable, Sequence

import numpy as np

from ..._core import BOOL, INT64, ArrayType, Primitive, Value, full
from ..._core.errors import LumigradError
from ..._core.primitive import JVPRule, TransposeRule, TypeRule, ValueRule
from ..checks import Failure, check
from ..complex_numbers import conjugate, real
from ..contraction import contract
from ..dependence import by_matrix
from ..elementwise import cast, multiply, select
from ..reductions import all_true, positions
from ..regions import Region, take_region, whole
from ..shapes import broadcast, broadcast_to, reduce_sum, transpose, with_batch


class LinAlgError(LumigradError, np.linalg.LinAlgError):
    """A matrix is singular or not positive definite, or a factorisation did not converge."""


def require(holds: Value, name: str, problem: str, matrix: Value) -> None:
    """Raise unless every flag of `holds` is true. `name` is the function that the user called."""
    message = f"{name}: {problem}, in an operand of shape {matrix.shape}."
    check(all_true(holds), Failure(LinAlgError, message))


def batch_as_stack(
    primitive: Primitive, values: Sequence[Value], batched: Sequence[bool], **params: object
) -> Value:
    """The batch rule that treats the batch as one more axis of the stack."""
    result = primitive.bind(*with_batch(values, batched), **params)
    return (result, [True] * len(result)) if primitive.multiple_results else result


def define_on_matrices(
    name: str,
    evaluate: ValueRule,
    *,
    infer: TypeRule,
    jvp: JVPRule,
    transpose: TransposeRule | None = None,
    expand: ValueRule | None = None,
    multiple_results: bool = False,
) -> Primitive:
    """A primitive that treats each matrix of a stack alone."""
    return Primitive(
        name,
        evaluate=evaluate,
        infer=infer,
        jvp=jvp,
        batch=batch_as_stack,
        transpose=transpose,
        expand=expand,
        dependence=by_matrix,
        multiple_results=multiple_results,
    )


def with_success(function: Callable[..., Sequence[np.ndarray]]) -> ValueRule:
    """`function`'s results, and then for each matrix whether it succeeded. The results for one on
    which it raises are NaN."""

    def evaluate(x: np.ndarray, **params: object) -> list[np.ndarray]:
        succeeded = np.ones(x.shape[:-2], BOOL)
        try:
            return [*function(x, **params), succeeded]
        except np.linalg.LinAlgError:
            pass
        results = [np.full_like(y, np.nan) for y in function(identity(x), **params)]
        for index in np.ndindex(succeeded.shape):
            try:
                for result, part in zip(results, function(x[index], **params), strict=True):
                    result[index] = part
            except np.linalg.LinAlgError:
                succeeded[index] = False
        return [*results, succeeded]

    return evaluate


def flags_type(x: ArrayType) -> ArrayType:
    """The type of one boolean for each matrix."""
    return ArrayType(x.shape[:-2], BOOL)


def last_two(x: Value) -> tuple[int, int]:
    return len(x.shape) - 2, len(x.shape) - 1


def transposed(x: Value) -> Value:
    rows, columns = last_two(x)
    return transpose(x, (*range(rows), columns, rows))


def adjoint(x: Value) -> Value:
    return conjugate(transposed(x))


def product(left: Value, right: Value) -> Value:
    stack = range(len(left.shape) - 2)
    return contract(left, right, [*stack, *"ik"], [*stack, *"kj"], [*stack, *"ij"])


def inner(left: Value, right: Value) -> Value:
    """The sum of the entries' products, for each matrix."""
    return reduce_sum(multiply(left, right), last_two(left))


def identity(like: Value) -> np.ndarray:
    return broadcast_to(np.eye(*like.shape[-2:], dtype=like.dtype), like.shape)


def on_diagonal(like: Value) -> np.ndarray:
    return broadcast_to(np.eye(*like.shape[-2:], dtype=BOOL), like.shape)


def in_triangle(like: Value, lower: bool = True, strict: bool = False) -> np.ndarray:
    below = np.tri(like.shape[-1], k=-strict, dtype=BOOL)
    return broadcast_to(below if lower else below.T, like.shape)


def triangle(x: Value, lower: bool = True, strict: bool = False) -> Value:
    return select(in_triangle(x, lower, strict), x, 0)


def from_lower(x: Value) -> Value:
    """The Hermitian matrix that LAPACK sees in the lower triangle."""
    mirrored = select(in_triangle(x), x, adjoint(x))
    if x.dtype.kind != "c":
        return mirrored
    return select(on_diagonal(x), cast(real(x), x.dtype), mirrored)


def diagonal(x: Value) -> Value:
    """The diagonal of each square matrix."""
    return reduce_sum(select(on_diagonal(x), x, 0), [len(x.shape) - 1])


def block_region(x: Value, rows: range, columns: range) -> Region:
    return (*whole(x.shape[:-2]), rows, columns)


def block(x: Value, rows: range, columns: range) -> Value:
    return take_region(x, block_region(x, rows, columns))


def per_matrix(scalars: Value, like: Value) -> Value:
    """One number for each matrix, broadcast to the shape of `like`."""
    return broadcast(scalars, like.shape, last_two(like))


def per_column(vector: Value, like: Value) -> Value:
    """One number for each column, broadcast to the shape of `like`."""
    return broadcast(vector, like.shape, last_two(like)[:1])


def per_row(vector: Value, like: Value) -> Value:
    """One number for each row, broadcast to the shape of `like`."""
    return broadcast(vector, like.shape, last_two(like)[1:])


def nan_where(condition: Value, x: Value) -> Value:
    nan = complex(np.nan, np.nan) if x.dtype.kind == "c" else np.nan
    return select(condition, full(x.shape, nan, x.dtype), x)


def unmoved_rows(x: Value) -> np.ndarray:
    """The pivots of a factorisation of `x` that exchanges no rows."""
    return positions(x.shape[:-1], len(x.shape) - 2, INT64)
