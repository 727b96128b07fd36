"""Products and solves with a matrix that is given by its nonzero entries."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ... import _primitives as P
from ..._core import INT64, Primitive, Tracer, Value, full, type_of
from ..._core.typing import Operand
from ..._numpy_api import unwrap, wrap_array
from ..._primitives.host import host_call
from ..._primitives.rules import batch_size, from_tangent, instantiate
from ..._primitives.shapes import with_batch

# Up to these sizes a dense matrix is cheaper than leaving native code for SuperLU.
_LARGEST_DENSE = 64
_LARGEST_INVERTED = 400  # for a constant matrix, which is inverted once


class Pattern(NamedTuple):
    """Where the entries lie. Those in one place add up. It holds bytes so as to be hashable."""

    shape: tuple[int, int]
    row_bytes: bytes
    column_bytes: bytes

    @staticmethod
    def of(shape: Sequence[int], rows: Operand, columns: Operand) -> Pattern:
        places = [np.asarray(index, INT64).tobytes() for index in (rows, columns)]
        return Pattern((int(shape[0]), int(shape[1])), *places)

    @property
    def rows(self) -> np.ndarray:
        return np.frombuffer(self.row_bytes, INT64)

    @property
    def columns(self) -> np.ndarray:
        return np.frombuffer(self.column_bytes, INT64)

    @property
    def transposed(self) -> Pattern:
        return Pattern((self.shape[1], self.shape[0]), self.column_bytes, self.row_bytes)

    def __repr__(self) -> str:
        return f"{len(self.rows)} entries in {self.shape}"


def dense(pattern: Pattern, entries: Value) -> Value:
    zeros = full(pattern.shape, 0, entries.dtype)
    return P.scatter("add", zeros, entries, [pattern.rows, pattern.columns])


def product(pattern: Pattern, entries: Value, right: Value) -> Value:
    """matrix @ right, for a `right` with two axes and the dtype of `entries`."""
    picked = P.gather(right, [pattern.columns])
    terms = P.multiply(
        P.broadcast_to(P.reshape(entries, (*entries.shape, 1)), picked.shape), picked
    )
    zeros = full((pattern.shape[0], right.shape[1]), 0, right.dtype)
    return P.scatter("add", zeros, terms, [pattern.rows])


def solve(pattern: Pattern, entries: Value, right: Value) -> Value:
    """matrix^-1 @ right, likewise. A singular matrix raises LinAlgError."""
    size = pattern.shape[0]
    if not isinstance(entries, Tracer) and size <= _LARGEST_INVERTED:
        inverse = _inverse(pattern, entries.tobytes(), entries.dtype)
        return unwrap(np.matmul(inverse, wrap_array(right)))
    if size <= _LARGEST_DENSE:
        return unwrap(np.linalg.solve(wrap_array(dense(pattern, entries)), wrap_array(right)))
    return sparse_solve_p.bind(entries, right, pattern=pattern)


@lru_cache(maxsize=8)
def _factors(pattern: Pattern, entries: bytes, dtype: np.dtype) -> Value:
    """A time stepper solves with one matrix again and again."""
    from scipy.sparse import csc_array, linalg

    places = (pattern.rows, pattern.columns)
    try:
        return linalg.splu(csc_array((np.frombuffer(entries, dtype), places), pattern.shape))
    except RuntimeError:
        raise np.linalg.LinAlgError("Singular matrix") from None


@lru_cache(maxsize=8)
def _inverse(pattern: Pattern, entries: bytes, dtype: np.dtype) -> np.ndarray:
    return _factors(pattern, entries, dtype).solve(np.eye(pattern.shape[0], dtype=dtype))


def _evaluate(entries: np.ndarray, right: np.ndarray, *, pattern: Pattern) -> np.ndarray:
    return _factors(pattern, entries.tobytes(), entries.dtype).solve(np.array(right))


def _expand(entries: Value, right: Value, *, pattern: Pattern) -> Value:
    def run(*arrays: np.ndarray) -> list[np.ndarray]:
        return [_evaluate(*arrays, pattern=pattern)]

    return host_call(run, [entries, right], [type_of(right)], "sparse solve")[0]


def _tangent(
    result: Value, primals: list[Value], tangents: list[Value], *, pattern: Pattern
) -> Value:
    moved = instantiate(tangents[1], result)
    if tangents[0] is not None:
        change = product(pattern, tangents[0], result)
        moved = P.negative(change) if tangents[1] is None else P.subtract(moved, change)
    return sparse_solve_p.bind(primals[0], moved, pattern=pattern)


def _transpose(cotangent: Value, entries: Value, right: Value, *, pattern: Pattern) -> list[Value]:
    return [None, sparse_solve_p.bind(entries, cotangent, pattern=pattern.transposed)]


def _batch(
    primitive: Primitive, values: list[Value], batched: list[bool], *, pattern: Pattern
) -> Value:
    count = batch_size(values, batched)
    if not batched[0]:  # the lanes become further columns
        _, size, columns = values[1].shape
        right = P.reshape(P.transpose(values[1], (1, 0, 2)), (size, count * columns))
        solved = primitive.bind(values[0], right, pattern=pattern)
        return P.transpose(P.reshape(solved, (size, count, columns)), (1, 0, 2))
    # The lanes become the blocks of one block-diagonal matrix.
    entries, right = with_batch(values, batched)
    _, size, columns = right.shape
    offsets = size * np.arange(count)[:, None]
    blocks = Pattern.of((count * size,) * 2, offsets + pattern.rows, offsets + pattern.columns)
    entries = P.reshape(entries, (len(blocks.rows),))
    solved = primitive.bind(entries, P.reshape(right, (count * size, columns)), pattern=blocks)
    return P.reshape(solved, right.shape)


sparse_solve_p = Primitive(
    "sparse_solve",
    evaluate=_evaluate,
    infer=lambda entries, right, pattern: right,
    jvp=from_tangent(_tangent),
    batch=_batch,
    transpose=_transpose,
    expand=_expand,
)
