"""`scipy.sparse`: its matrices with traced arrays, and matrices with traced entries."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partialmethod
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import scipy.sparse.linalg

from ..._core import Value
from ..._core.diagnosis import Untraceable
from ..._core.errors import ShapeError
from ..._core.substituted import SUBSTITUTED
from ..._core.typing import DTypeLike, Operand
from ..._numpy_api import as_array, unwrap, wrap_array
from ..._numpy_api.convert import real_value
from ..matrices import Matrix, TracedMatrix, as_plain_kind
from ..memory import running
from ..proxies import TracedObject, call, is_traced
from . import sparse_solving
from .arguments import inexact, require_choice, unsupported
from .linalg import eigh
from .sparse_assembly import Cells, places_of
from .sparse_solving import Pattern

_FORMATS = ("coo", "csc", "csr", "lil", "dok")
_OPERATORS = ("matmul", "rmatmul", "mul", "rmul", "truediv", "add", "radd", "sub", "rsub")
_SHARED = (
    "a sparse matrix was changed in place while another, such as its transpose, shares its entries",
    "Change a copy.",
)
_LARGEST_BLOCK = 4096
_LARGEST_DECOMPOSED = 2048
_UPDATES = ("imul", "itruediv", "setitem")
__all__ = [*SUBSTITUTED["scipy.sparse"], *SUBSTITUTED["scipy.sparse.linalg"]]
__all__ += [*_OPERATORS, *_UPDATES, "dot", "multiply", "setdiag"]


class TracedSparse(TracedObject):
    """A sparse matrix whose `format` is only a name. If `is_matrix`, `*` is the matrix product."""

    __array_ufunc__ = None
    ndim = 2

    def __init__(
        self, pattern: Pattern, entries: Value, is_matrix: bool, format: str = "csr"
    ) -> None:
        self._listed: tuple[Pattern, Value] | Cells = pattern, as_array(entries).copy()
        self._is_matrix, self.format = is_matrix, format
        # The matrices that would share their entries with this one in SciPy, by id.
        self._sharing: WeakValueDictionary[int, TracedSparse] = WeakValueDictionary()
        self.shape, self.dtype = pattern.shape, self._entries.dtype

    @property
    def stands_for(self) -> type:  # type: ignore[override]
        return getattr(scipy.sparse, f"{self.format}_{'matrix' if self._is_matrix else 'array'}")

    def _as_arrays(self) -> tuple[Pattern, Value]:
        if isinstance(self._listed, Cells):
            self._listed = self._listed.as_arrays()
        return self._listed

    def _as_cells(self) -> Cells:
        if not isinstance(self._listed, Cells):
            self._listed = Cells(*self._listed)
        return self._listed

    _pattern: Any = property(lambda self: self._as_arrays()[0])
    _entries: Any = property(lambda self: self._as_arrays()[1])

    def _with(self, entries: Value, pattern: Pattern | None = None) -> TracedSparse:
        return TracedSparse(pattern or self._pattern, entries, self._is_matrix, self.format)

    def _shared_with(self, other: TracedSparse) -> TracedSparse:
        if self.format not in ("lil", "dok"):
            self._sharing.update({id(self): self, id(other): other})
            other._sharing = self._sharing
        return other

    def _require_unshared(self) -> None:
        if len(self._sharing) > 1:
            raise Untraceable(*_SHARED)

    def copy(self) -> TracedSparse:
        return self._with(self._entries)

    def asformat(self, format: str | None, copy: bool = False) -> TracedSparse:
        if format in (None, self.format) and not copy:
            return self
        result = TracedSparse(self._pattern, self._entries, self._is_matrix, format or self.format)
        return self._shared_with(result) if format == "coo" and not copy else result

    tocsr, tocsc = partialmethod(asformat, "csr"), partialmethod(asformat, "csc")
    tocoo, todia = partialmethod(asformat, "coo"), partialmethod(asformat, "dia")
    tolil, todok = partialmethod(asformat, "lil"), partialmethod(asformat, "dok")

    def transpose(self) -> TracedSparse:
        return self._shared_with(self._with(self._entries, self._pattern.transposed))

    T = property(transpose)

    def toarray(self) -> Value:
        return wrap_array(sparse_solving.dense(self._pattern, unwrap(self._entries)))

    def _dense(self, array: Value) -> Value:
        return TracedMatrix(array) if self._is_matrix else array

    def todense(self) -> Value:
        return self._dense(self.toarray())

    def sum(self, axis: int | None = None) -> Value:
        if axis is None:
            return self._entries.sum()
        summed = self if axis in (1, -1) else self.T
        totals = summed @ np.ones(summed.shape[1], self.dtype)
        return TracedMatrix(np.expand_dims(totals, axis)) if self._is_matrix else totals

    def diagonal(self, k: int = 0) -> Value:
        rows, columns = self._pattern.rows, self._pattern.columns
        chosen = np.flatnonzero(columns - rows == k)
        result = as_array(np.zeros_like(np.diagonal(np.broadcast_to(0, self.shape), k), self.dtype))
        np.add.at(result, np.minimum(rows, columns)[chosen], self._entries[chosen])
        return result

    def __add__(self, other: Value) -> Value:
        if not _is_sparse(other):
            if _is_number(other) and other == 0:
                return self.copy()
            return self._dense(self.toarray() + as_plain_kind(other))
        first, second = self._pattern, (other := _traced(other))._pattern
        if first.shape != second.shape:
            raise ShapeError(f"cannot add sparse matrices of shapes {first.shape}, {second.shape}.")
        places = first.row_bytes + second.row_bytes, first.column_bytes + second.column_bytes
        entries = np.concatenate([self._entries, other._entries])
        total = self._with(entries, Pattern(first.shape, *places))
        return total if self.format in ("csc", "dok") else total.tocsr()

    __radd__ = __add__

    def __neg__(self) -> TracedSparse:
        return self._with(-self._entries)

    def __sub__(self, other: Value) -> Value:
        return self + -other

    def __rsub__(self, other: Value) -> Value:
        return -self + other

    def __mul__(self, other: Value) -> Value:
        return self @ other if self._is_matrix and not _is_number(other) else self.multiply(other)

    def multiply(self, other: Value) -> TracedSparse:
        if _is_number(other):
            return self._with(self._entries * other)
        other = np.broadcast_to(
            other.toarray() if _is_sparse(other) else as_array(other), self.shape
        )
        return self._with(
            self._entries * as_array(other)[self._pattern.rows, self._pattern.columns]
        )

    def __rmul__(self, other: Value) -> Value:
        return (
            self.__rmatmul__(other) if self._is_matrix and not _is_number(other) else self * other
        )

    def __truediv__(self, other: Value) -> TracedSparse:
        if not _is_number(other):
            raise unsupported("a sparse matrix's /", "an array")
        return self._with(self._entries / other)

    def _update(self, result: Value) -> TracedSparse:
        self._require_unshared()
        self._listed = (result := _traced(result))._pattern, result._entries.astype(self.dtype)
        return self

    # SciPy works in place in these cases alone.

    def __imul__(self, other: Value) -> Value:
        return self._update(self * other) if _is_number(other) else NotImplemented

    def __itruediv__(self, other: Value) -> Value:
        return self._update(self / other)

    def __iadd__(self, other: Value) -> Value:
        return self._update(self + other) if self.format == "lil" else NotImplemented

    def __isub__(self, other: Value) -> Value:
        return self.__iadd__(-other)

    def __matmul__(self, other: Value) -> Value:
        if type(other) in (Matrix, TracedMatrix):
            return self._dense(self @ as_plain_kind(other))
        other = _traced(other) if _is_sparse(other) else as_array(other)
        if other.ndim not in (1, 2) or other.shape[0] != self.shape[1]:
            raise ShapeError(f"cannot multiply a sparse {self.shape} by the shape {other.shape}.")
        if isinstance(other, TracedSparse):
            return self._times_sparse(other)
        dtype = np.result_type(self.dtype, other.dtype)
        entries, right = self._entries.astype(dtype), _columns(other).astype(dtype)
        result = sparse_solving.product(self._pattern, unwrap(entries), unwrap(right))
        return wrap_array(result).reshape(self.shape[0], *other.shape[1:])

    def _times_sparse(self, other: TracedSparse) -> TracedSparse:
        left, right = self._pattern, other._pattern

        def incidence(index: np.ndarray) -> Value:
            places = (np.arange(len(index)), index)
            return scipy.sparse.csr_array(
                (np.ones(len(index)), places), (len(index), self.shape[1])
            )

        # Each pair of entries whose column and row agree gives one term.
        first, second = (incidence(left.columns) @ incidence(right.rows).T).nonzero()
        pattern = Pattern.of(
            (self.shape[0], other.shape[1]), left.rows[first], right.columns[second]
        )
        return self._with(self._entries[first] * other._entries[second], pattern)

    def __rmatmul__(self, other: Value) -> Value:
        if type(other) in (Matrix, TracedMatrix):
            return self._dense(as_plain_kind(other) @ self)
        return _traced(other) @ self if _is_sparse(other) else (self.T @ as_array(other).T).T

    def dot(self, other: Value) -> Value:
        return self * other if _is_number(other) else self @ other

    def __getitem__(self, index: Value) -> Value:
        """A block, as in `K[free, :][:, free]` and `K[np.ix_(free, free)]`, or one entry."""
        index = real_value(index if type(index) is tuple else (index, slice(None)), "an index")
        if isinstance(self._listed, Cells):  # during assembly, a small block costs only its size
            rows, columns = places_of(self.shape, index)
            if not rows.ndim or (rows.ndim == 2 and rows.size <= _LARGEST_BLOCK):
                return self._block_of(self._listed, rows, columns)
        rows, columns = (
            np.arange(size)[part] for size, part in zip(self.shape, index, strict=True)
        )
        ranks = {rows.ndim, columns.ndim}
        if any(type(part) is slice for part in index):
            is_block = ranks == {1} or (self._is_matrix and ranks == {0, 1})
        else:
            is_block = rows.shape[1:] == (1,) and columns.shape in (
                (columns.size,),
                (1, columns.size),
            )
        if not is_block and ranks != {0}:
            raise unsupported("a sparse matrix of traced entries", "an index that selects no block")
        left = scipy.sparse.identity(self.shape[0], np.int8, "csr")[rows.ravel()]
        right = scipy.sparse.identity(self.shape[1], np.int8, "csc")[:, columns.ravel()]
        block = _traced(left) @ self @ right
        return self._with(block._entries, block._pattern) if is_block else block.toarray()[0, 0]

    def __setitem__(self, index: Value, source: Value) -> None:
        index = real_value(index if type(index) is tuple else (index, slice(None)), "an index")
        source = source.toarray() if _is_sparse(source) else as_plain_kind(source)
        self._require_unshared()
        rows, columns = places_of(self.shape, index)
        self._as_cells().store(rows, columns, source)

    def _block_of(self, cells: Cells, rows: np.ndarray, columns: np.ndarray) -> Value:
        if not rows.ndim:
            return cells.get((int(rows), int(columns)), self.dtype.type(0))
        block = Cells(Pattern.of(rows.shape, [], []), np.zeros(0, self.dtype))
        for at in np.ndindex(rows.shape):
            if (place := (rows[at], columns[at])) in cells:
                block[at[0], at[1]] = cells[place]
        return self._with(*block.as_arrays()[::-1])

    def setdiag(self, values: Value, k: int = 0) -> None:
        count = min(self.shape[0] + min(k, 0), self.shape[1] - max(k, 0))
        values = as_array(values)[:count] if np.ndim(values) else values
        steps = np.arange(len(values) if np.ndim(values) else count)
        self[steps - min(k, 0), steps + max(k, 0)] = values

    def __getattr__(self, name: str) -> Value:
        if name.startswith("_") or name == "mask":
            raise AttributeError(name)
        raise unsupported("a sparse matrix of traced entries", f".{name}")


def _is_sparse(item: Operand) -> bool:
    return isinstance(item, TracedSparse) or scipy.sparse.issparse(item)


issparse = _is_sparse


def isspmatrix(x: Operand) -> bool:
    return isinstance(x, TracedSparse) and x._is_matrix


def _is_number(item: Operand) -> bool:
    return not _is_sparse(item) and not as_array(as_plain_kind(item)).shape


def _columns(array: Value) -> Value:
    return array if array.ndim == 2 else array[:, None]


def _traced(matrix: Value, is_matrix: bool = False) -> TracedSparse:
    if isinstance(matrix, TracedSparse):
        return matrix
    if scipy.sparse.issparse(matrix):
        if matrix.ndim != 2:
            raise unsupported("a sparse array", f"{matrix.ndim} axes")
        entries = matrix.tocoo()
        pattern = Pattern.of(matrix.shape, entries.row, entries.col)
        return TracedSparse(pattern, entries.data, scipy.sparse.isspmatrix(matrix), matrix.format)
    # Any entry of a traced array may be nonzero on another call.
    matrix = as_plain_kind(matrix)
    array = np.atleast_2d(as_array(matrix))
    places = np.nonzero(np.ones(array.shape) if is_traced(matrix) else np.atleast_2d(matrix))
    return TracedSparse(Pattern.of(array.shape, *places), array[places], is_matrix)


def _operator(name: str) -> Callable[[Operand, Operand], Operand]:
    return lambda matrix, other: getattr(_traced(matrix), name)(other)


globals().update({name: _operator(f"__{name}__") for name in _OPERATORS})
dot, multiply = _operator("dot"), _operator("multiply")


@cache
def _traced_class(kind: type) -> type:
    """`TracedSparse`, for an object of SciPy's class `kind`. Python lets an object change only to a
    class of the same layout, so this one inherits from `kind`, and hides what it inherits."""
    ours = {**vars(TracedObject), **vars(TracedSparse)}
    del ours["__dict__"], ours["__weakref__"]

    def attribute(matrix: TracedSparse, name: str) -> object:
        own = object.__getattribute__(matrix, "__dict__")
        if name in own:
            return own[name]
        if name not in ours and name != "__dict__":
            raise AttributeError(name)
        return object.__getattribute__(matrix, name)

    return type(kind.__name__, (kind, TracedSparse), {**ours, "__getattribute__": attribute})


def _update(name: str) -> Callable[..., Operand]:
    """A write of traced values, which turns SciPy's matrix itself into ours."""

    def rule(matrix: Operand, *args: Operand, **options: Operand) -> Operand:
        if name == "__imul__" and not _is_number(*args):
            return NotImplemented
        if running.scope is None or id(matrix) not in running.scope.sparse:
            raise Untraceable(
                "a traced value was stored in a sparse matrix that was made before the call",
                "Store it in a copy.",
            )
        if matrix.format not in ("lil", "dok") and any(
            other is not matrix and np.may_share_memory(vars(other).get("data", ()), matrix.data)
            for other in running.scope.sparse.values()
        ):
            raise Untraceable(*_SHARED)
        kind: type = type(matrix)
        attributes = vars(_traced(matrix))
        matrix.__dict__, matrix.__class__ = attributes, _traced_class(kind)
        return getattr(matrix, name)(*args, **options)

    return rule


globals().update({name: _update(f"__{name}__") for name in _UPDATES})
setdiag = _update("setdiag")


def _constructor(format: str, is_matrix: bool) -> Callable[..., TracedSparse]:
    def rule(
        arg1: Operand, shape: Operand = None, dtype: DTypeLike | None = None, copy: bool = False
    ) -> TracedSparse:
        shape = real_value(shape, "the shape of a sparse matrix")
        if type(arg1) is tuple and not np.ndim(arg1[0]):  # a traced shape
            pattern, entries = Pattern.of(real_value(arg1, "a shape"), [], []), np.zeros(0)
        elif type(arg1) is not tuple:
            given = _traced(arg1)
            pattern, entries = given._pattern, given._entries
        elif len(arg1) == 2:
            entries, places = arg1[0], np.array(real_value(tuple(arg1[1]), "sparse indices"))
            shape = scipy.sparse.coo_array((np.ones(np.shape(entries)), places), shape).shape
            pattern = Pattern.of(shape, *places)
        else:
            raise unsupported("a sparse matrix", "(data, indices, indptr)")
        entries = as_array(entries)
        result = TracedSparse(pattern, entries.astype(dtype or entries.dtype), is_matrix, format)
        is_shared = isinstance(arg1, TracedSparse) and arg1.format == format and not copy
        return arg1._shared_with(result) if is_shared else result

    return rule


globals().update(
    {
        f"{f}_{kind}": _constructor(f, kind == "matrix")
        for f in _FORMATS
        for kind in ("array", "matrix")
    }
)


def _from_numbers(
    build: Callable[[Operand], Operand], data: Value, dtype: DTypeLike | None = None
) -> TracedSparse:
    """`build(data)`, which only moves entries. SciPy lays out their serial numbers instead."""
    is_ragged = isinstance(data, list | tuple) and any(as_array(part).ndim for part in data)
    parts = [as_array(part) for part in (data if is_ragged else [data])]
    starts = np.cumsum([1, *[part.size for part in parts]])
    numbers = [
        np.arange(start, start + part.size, dtype=float).reshape(part.shape)
        for start, part in zip(starts, parts, strict=False)
    ]
    laid_out = build(numbers if is_ragged else numbers[0])
    found, flat = laid_out.tocoo(), np.concatenate([part.ravel() for part in parts])
    entries = flat[found.data.astype(int) - 1].astype(dtype or np.result_type(flat, 1.0))
    pattern = Pattern.of(found.shape, found.row, found.col)
    return TracedSparse(pattern, entries, scipy.sparse.isspmatrix(laid_out), laid_out.format)


def diags(
    diagonals: Value,
    offsets: Operand = 0,
    shape: Operand = None,
    format: str | None = None,
    dtype: DTypeLike | None = None,
) -> TracedSparse:
    layout = real_value((offsets, shape), "the layout of diags")
    return _from_numbers(
        lambda numbers: scipy.sparse.diags(numbers, *layout, format), diagonals, dtype
    )


def diags_array(
    diagonals: Value,
    *,
    offsets: Operand = 0,
    shape: Operand = None,
    format: str | None = None,
    dtype: DTypeLike | None = None,
) -> TracedSparse:
    matrix = diags(diagonals, offsets, shape, format, dtype)
    return TracedSparse(matrix._pattern, matrix._entries, False, matrix.format)


def spdiags(
    data: Value, diags: Operand, m: Operand = None, n: Value = None, format: str | None = None
) -> Value:
    layout = real_value((diags, m, n), "the layout of spdiags")
    return _from_numbers(lambda numbers: scipy.sparse.spdiags(numbers, *layout, format), data)


def kron(A: Value, B: Value, format: str | None = None) -> TracedSparse:
    left, right = _traced(A, is_matrix=True), _traced(B, is_matrix=True)
    rows = np.add.outer(left._pattern.rows * right.shape[0], right._pattern.rows)
    columns = np.add.outer(left._pattern.columns * right.shape[1], right._pattern.columns)
    pattern = Pattern.of(np.multiply(left.shape, right.shape).tolist(), rows, columns)
    entries = np.outer(left._entries, right._entries).ravel()
    return TracedSparse(pattern, entries, left._is_matrix and right._is_matrix, format or "coo")


def bmat(
    blocks: Operand, format: str | None = None, dtype: DTypeLike | None = None
) -> TracedSparse:
    given = {
        (row, column): _traced(block, is_matrix=True)
        for row, line in enumerate(blocks)
        for column, block in enumerate(line)
        if block is not None
    }
    sizes = np.zeros(len(blocks), int), np.zeros(len(blocks[0]), int)
    for (row, column), block in given.items():
        sizes[0][row], sizes[1][column] = block.shape
    tops, lefts = (np.cumsum([0, *along]) for along in sizes)
    rows, columns = [], []
    for (row, column), block in given.items():
        if block.shape != (sizes[0][row], sizes[1][column]):
            raise ShapeError(f"the sparse block {row, column} does not fit its row or column.")
        rows.append(block._pattern.rows + tops[row])
        columns.append(block._pattern.columns + lefts[column])
    pattern = Pattern.of((tops[-1], lefts[-1]), np.concatenate(rows), np.concatenate(columns))
    entries = np.concatenate([block._entries for block in given.values()])
    is_matrix = all(block._is_matrix for block in given.values())
    return TracedSparse(pattern, entries.astype(dtype or entries.dtype), is_matrix, format or "coo")


def block_array(blocks: Operand, **options: Operand) -> TracedSparse:
    matrix = bmat(blocks, **options)
    return TracedSparse(matrix._pattern, matrix._entries, False, matrix.format)


def hstack(blocks: Operand, *args: Operand, **options: Operand) -> TracedSparse:
    return bmat([blocks], *args, **options)


def vstack(blocks: Operand, *args: Operand, **options: Operand) -> TracedSparse:
    return bmat([[block] for block in blocks], *args, **options)


def block_diag(mats: Operand, *args: Operand, **options: Operand) -> TracedSparse:
    lines = [[None] * at + [block] + [None] * (len(mats) - at - 1) for at, block in enumerate(mats)]
    return bmat(lines, *args, **options)


def spsolve(A: Value, b: Value, permc_spec: str | None = None, use_umfpack: bool = True) -> Value:
    if _is_sparse(b):
        raise unsupported("scipy.sparse.linalg.spsolve", "a sparse b")
    matrix = _traced(A)
    entries, right = inexact(matrix._entries, b)
    if matrix.shape != right.shape[:1] * 2 or right.ndim > 2:
        raise ShapeError(f"spsolve: a matrix {matrix.shape} does not go with a b {right.shape}.")
    solved = wrap_array(
        sparse_solving.solve(matrix._pattern, unwrap(entries), unwrap(_columns(right)))
    )
    return solved[:, 0] if solved.shape[1] == 1 else solved


def cg(
    A: Value, b: Value, x0: Value = None, *, rtol: Value = 0, atol: Value = 0, M: Operand = None
) -> tuple[Value, int]:
    """The iterative solvers give the exact solution, which meets any tolerance."""
    if isinstance(A, scipy.sparse.linalg.LinearOperator):
        raise unsupported("an iterative solver of scipy.sparse.linalg", "a LinearOperator")
    return spsolve(A, b), 0


bicgstab = gmres = cg


def eigsh(
    A: Value,
    k: int = 6,
    M: Value = None,
    sigma: Value = None,
    which: str = "LM",
    v0: Value = None,
    ncv: int | None = None,
    maxiter: int | None = None,
    tol: float = 0,
) -> tuple[Value, Value]:
    """Chooses among all eigenpairs of the dense matrix, which meet any tolerance."""
    name, given = "scipy.sparse.linalg.eigsh", [A] if M is None else [A, M]
    if any(isinstance(x, scipy.sparse.linalg.LinearOperator) for x in given):
        raise unsupported(name, "a LinearOperator")
    if which not in ("LM", "SM", "LA", "SA"):
        raise unsupported(name, f"which={which!r}")
    if not 0 < k < A.shape[0] <= _LARGEST_DECOMPOSED:
        raise unsupported(name, f"over {_LARGEST_DECOMPOSED} rows, or k not among the rows")
    dense = inexact(*[_traced(x).toarray() if _is_sparse(x) else x for x in given])
    if dense[0].dtype.kind == "c":
        raise unsupported(name, "a complex matrix")
    values, vectors = eigh(*dense)
    ranks = values if sigma is None else 1 / (values - sigma)
    ranks = abs(ranks) if which[1] == "M" else ranks
    chosen = np.sort(np.argsort(-ranks if which[0] == "L" else ranks)[:k])
    return values[chosen], vectors[:, chosen]


class _Factors:
    """What `splu` gives, for right-hand sides and matrices that may be traced."""

    def __init__(self, matrix: Value, plain: Any) -> None:
        self._matrix, self._plain = _traced(matrix).copy(), plain
        self.shape = self._matrix.shape

    def solve(self, rhs: Value, trans: str = "N") -> Value:
        if self._plain is not None and not is_traced(rhs):
            return call(self._plain.solve, (rhs, trans))
        require_choice("splu(A).solve", "trans", trans, "NTH")
        matrix = self._matrix if trans == "N" else self._matrix.T
        matrix = matrix._with(matrix._entries.conj()) if trans == "H" else matrix
        return spsolve(matrix, rhs).reshape(as_array(rhs).shape)

    def __getattr__(self, name: str) -> Value:
        if self._plain is None and not name.startswith("_"):
            raise unsupported("scipy.sparse.linalg.splu", f".{name}")
        return getattr(self._plain, name)


def splu(A: Value, *args: Operand, **options: Operand) -> _Factors:
    """The options choose among pivots, which changes no more than the rounding."""
    return _Factors(A, None if is_traced(A) else scipy.sparse.linalg.splu(A, *args, **options))


def factorized(A: Value) -> Callable[..., Value]:
    return splu(
        A if is_traced(A) else scipy.sparse.csc_array(A, dtype=np.result_type(A.dtype, 1.0))
    ).solve
