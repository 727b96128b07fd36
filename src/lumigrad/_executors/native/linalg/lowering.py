"""Chooses the routine for each factorisation and solve, and lays out its operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ...._core import FLOAT64, INT64, ArrayType, Node, Primitive, Shape, Variable
from ...._core.strides import row_major_strides
from ...._primitives import linalg
from ..memory import ALIGNMENT, Ref, allocate
from ..routines import for_all, routine_launch, work_array
from ..scope import LoweringScope
from . import factoring, lapack, substitution

# The sizes beyond which LAPACK is faster than generated code.
_LARGEST_LU, _LARGEST_CHOLESKY, _LARGEST_SUBSTITUTION = 24, 20, 1024
# LAPACK's blocked algorithms get workspace for this many rows or columns.
_BLOCK = 160
_INT32 = np.dtype(np.int32)


def fits_lapack(node: Node) -> bool:
    """Whether LAPACK has the dtype, and its 32-bit integers can count the workspace."""
    x = node.inputs[0]
    largest = max(math.prod(v.shape[len(x.shape) - 2 :]) for v in (*node.inputs, *node.outputs))
    sizes_fit = largest < 1 << 27 and max(node.inputs[-1].shape[-2:]) < 1 << 23
    return x.dtype.isnative and x.dtype.char in "fdFD" and sizes_fit


def _new(like: Variable | ArrayType, by_columns: bool = False) -> Ref:
    """A new stack of matrices, padded so that their rows or columns do not map to the same cache
    sets."""
    *stack, rows, columns = like.shape
    count, length = (columns, rows) if by_columns else (rows, columns)
    length += ALIGNMENT // like.dtype.itemsize * (length * like.dtype.itemsize % 512 == 0)
    *outer, line, _ = row_major_strides(padded := (*stack, count, length))
    strides = (*outer, *((1, line) if by_columns else (line, 1)))
    return allocate(ArrayType(padded, like.dtype)).viewed(like.shape, strides)


def _copied(scope: LoweringScope, variable: Variable, by_columns: bool = False) -> Ref:
    result = _new(variable, by_columns)
    if variable.dtype.kind == "c":
        for source, part in zip(scope.ref(variable).parts(), result.parts(), strict=True):
            scope.copy(source, part)
    else:
        scope.copy(scope.ref(variable), result)
    return result


def _constant(scope: LoweringScope, node: Node, value: np.ndarray) -> Ref:
    ref = scope.context.constant(Variable((), value.dtype, value))
    return for_all(ref, node.inputs[0].shape[:-2])


def _function(scope: LoweringScope, node: Node, name: str) -> Ref:
    address = lapack.function_address(name, node.inputs[0].dtype)
    return _constant(scope, node, np.array(address, INT64))


def _space(node: Node, length: int, dtype: np.dtype) -> Ref:
    """A work array for LAPACK."""
    return work_array(ArrayType((length,), dtype), node.inputs[0].shape[:-2])


def _call(
    scope: LoweringScope,
    node: Node,
    routine: Callable[..., None],
    refs: Sequence[Ref],
    *options: int,
) -> None:
    """Add a launch that calls LAPACK on the stack's matrices one after another. LAPACK has its own
    threads for large ones."""
    stack, sizes = node.inputs[0].shape[:-2], node.inputs[-1].shape[-2:]
    cycles = 500 + math.prod(sizes) * (20 + node.inputs[0].shape[-1] / 4)
    refs = [_function(scope, node, routine.__name__), *refs]
    scope.steps.append(step := routine_launch(routine, stack, refs, options, sizes, cycles))
    step.in_order = True


def _define(scope: LoweringScope, node: Node, results: Sequence[Ref]) -> None:
    for variable, ref in zip(node.outputs, results, strict=True):
        scope.define(variable, ref)


def _is_generated(x: Variable, largest: int) -> bool:
    return x.dtype.kind == "f" and x.shape[-1] <= largest


def _generate(
    scope: LoweringScope, node: Node, routine: Callable[..., None], fallback: str
) -> None:
    (x,), size = node.inputs, node.inputs[0].shape[-1]
    source, results = scope.ref(x), list(map(scope.destination, node.outputs))
    refs, cycles = [_function(scope, node, fallback), source, *results], 20 * size + size**3 / 2
    scope.steps.append(routine_launch(routine, x.shape[:-2], refs, [size], x.shape[-2:], cycles))
    _define(scope, node, results)


def _lu(scope: LoweringScope, node: Node) -> None:
    (x,), size = node.inputs, node.inputs[0].shape[-1]
    if _is_generated(x, _LARGEST_LU):
        return _generate(scope, node, factoring.lu, "getrf")
    factors, rest = _copied(scope, x, True), list(map(scope.destination, node.outputs[1:]))
    _call(scope, node, lapack.getrf, [factors, _space(node, size, _INT32), *rest], size)
    _define(scope, node, [factors, *rest])


def _cholesky(scope: LoweringScope, node: Node) -> None:
    (x,) = node.inputs
    if _is_generated(x, _LARGEST_CHOLESKY):
        return _generate(scope, node, factoring.cholesky, "potrf")
    results = [_copied(scope, x, True), scope.destination(node.outputs[1])]
    _call(scope, node, lapack.potrf, results, x.shape[-1])
    _define(scope, node, results)


def _substitution(
    scope: LoweringScope, node: Node, routine: Callable[..., None], *options: int
) -> None:
    matrix, *pivots, right = node.inputs
    (result,), (*stack, size, columns) = node.outputs, right.shape
    last, lanes = len(right.shape) - 1, scope.target.lanes(right.dtype)
    system, given = scope.ref(matrix), scope.ref(right)
    if columns <= 3 or (columns <= 6 and size <= 6 and not given.is_contiguous_along(last)):
        lanes, solved = 1, scope.destination(result)
    else:
        given = scope.contiguous_along(right, last)
        solved = scope.destination(result, last) if size <= 32 else _new(result)
        if not solved.is_contiguous_along(last):
            solved = _new(result)
    tiles = math.ceil(columns / substitution.tile_width(lanes, scope.target))
    if tiles > 2 and size > 64:
        system = scope.contiguous_along(matrix, last)
    refs = [system, *map(scope.ref, pivots), given, solved]
    cycles = (1 + len(pivots)) * size * (size / 3 + 8) * math.ceil(columns / lanes)
    sizes: Shape = size, columns
    scope.steps.append(
        routine_launch(routine, tuple(stack), refs, (*sizes, *options), sizes, cycles, tiles, lanes)
    )
    scope.define(result, solved)


def _triangular_solve(scope: LoweringScope, node: Node) -> None:
    (matrix, right), form = node.inputs, (node.params["lower"], node.params["unit_diagonal"])
    if _is_generated(matrix, _LARGEST_SUBSTITUTION) or _is_thin(right):
        return _substitution(scope, node, substitution.triangular_solve, *form)
    one, x = _constant(scope, node, np.ones((), right.dtype)), _copied(scope, right)
    _call(scope, node, lapack.trsm, [one, _copied(scope, matrix), x], *right.shape[-2:], *form)
    _define(scope, node, [x])


def _lu_solve(scope: LoweringScope, node: Node) -> None:
    (factors, pivots, right), transpose = node.inputs, node.params["transpose"]
    if _is_generated(factors, _LARGEST_SUBSTITUTION) or _is_thin(right):
        return _substitution(scope, node, substitution.lu_solve, transpose)
    narrow, x = _space(node, right.shape[-2], _INT32), _copied(scope, right, True)
    refs = [_copied(scope, factors, True), scope.ref(pivots), narrow, x]
    _call(scope, node, lapack.getrs, refs, *right.shape[-2:], transpose)
    _define(scope, node, [x])


def _is_thin(right: Variable) -> bool:
    """Whether the right side has so few columns that the matrix is read only once. Copying it for
    LAPACK would then not pay."""
    return right.dtype.kind == "f" and right.shape[-1] <= 8


def _is_read(scope: LoweringScope, *variables: Variable) -> bool:
    return any(scope.schedule.uses[variable] for variable in variables)


def _eigh(scope: LoweringScope, node: Node) -> None:
    (x,), (values, vectors, converged), size = node.inputs, node.outputs, node.inputs[0].shape[-1]
    length = 2 * size * size + _BLOCK * size
    matrix, rest = _copied(scope, x, True), [allocate(values), scope.destination(converged)]
    space = [
        _space(node, length, x.dtype),
        _space(node, length if x.dtype.kind == "c" else 1, FLOAT64),
        _space(node, 5 * size + 3, _INT32),
    ]
    options = size, node.params["lower"], _is_read(scope, vectors), length
    _call(scope, node, lapack.syevd, [matrix, *rest, *space], *options)
    _define(scope, node, [rest[0], matrix, rest[1]])


def _svd(scope: LoweringScope, node: Node) -> None:
    (x,), (left, values, right, converged) = node.inputs, node.outputs
    short, long = sorted(x.shape[-2:])
    length = 5 * short * short + _BLOCK * (short + long)
    matrix = _copied(scope, x, True)
    results = [_new(left, True), allocate(values), _new(right, True), scope.destination(converged)]
    space = [
        _space(node, length, x.dtype),
        _space(node, short * (5 * short + 2 * long + 7) if x.dtype.kind == "c" else 1, FLOAT64),
        _space(node, 8 * short, _INT32),
    ]
    options = *x.shape[-2:], _is_read(scope, left, right), node.params["full_matrices"], length
    _call(scope, node, lapack.gesdd, [matrix, *results, *space], *options)
    _define(scope, node, results)


def _qr(scope: LoweringScope, node: Node) -> None:
    (x,), (*stack, rows, columns) = node.inputs, node.inputs[0].shape
    q, r, length = _copied(scope, x, True), _new(node.outputs[1]), _BLOCK * columns
    space = [allocate(ArrayType((*stack, columns), x.dtype)), _space(node, length, x.dtype)]
    _call(scope, node, lapack.geqrf, [q, *space], rows, columns, length)
    scope.copy(q.viewed(r.shape, q.strides), r)
    _call(scope, node, lapack.orgqr, [q, r, *space], rows, columns, length)
    _define(scope, node, [q, r])


def _eig(scope: LoweringScope, node: Node) -> None:
    (x,), (values, vectors, converged), size = node.inputs, node.outputs, node.inputs[0].shape[-1]
    # The QR iteration wants some thousands of elements even for a small matrix.
    matrix, length = _copied(scope, x, True), _BLOCK * (size + 64)
    results = [allocate(values), _new(vectors, True), scope.destination(converged)]
    packed = for_all(_new(ArrayType((size, size), FLOAT64), True), x.shape[:-2])
    space = [_space(node, length, x.dtype), _space(node, 2 * size, FLOAT64), packed]
    options = size, _is_read(scope, vectors), length
    _call(scope, node, lapack.geev, [matrix, *results, *space], *options)
    _define(scope, node, results)


# The simplifier has brought all but the first three to double precision, and removed empty ones.
LOWERINGS: dict[Primitive, Callable[[LoweringScope, Node], None]] = {
    linalg.lu_p: _lu,
    linalg.lu_solve_p: _lu_solve,
    linalg.triangular_solve_p: _triangular_solve,
    linalg.cholesky_p: _cholesky,
    linalg.eigh_p: _eigh,
    linalg.svd_p: _svd,
    linalg.qr_p: _qr,
    linalg.eig_p: _eig,
}
