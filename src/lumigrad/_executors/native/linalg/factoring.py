"""Generated LU and Cholesky factorisations of small real matrices.

A pivot that may be all rounding error sends its matrix to LAPACK after all, so that whether a
matrix raises does not depend on whose rounding it got.
"""

from __future__ import annotations

import numpy as np

from ...._primitives.linalg.elimination import doubtful_share
from ..ir import I1, I64, Operand, constant
from ..kernels.routine import Index, RoutineEmitter, StridedArray
from . import lapack


def _word(index: Index) -> Operand:
    return constant(I64, index) if isinstance(index, int) else index


def _copy(code: RoutineEmitter, source: StridedArray, result: StridedArray, size: int) -> None:
    for i in code.range(0, size):
        for j in code.range(0, size):
            result[i, j] = source[i, j]


def _largest(
    code: RoutineEmitter, x: StridedArray, start: Index, size: int, column: Index
) -> list[Operand]:
    """The greatest magnitude in a column from row `start` on, and its first row."""
    f = code.function
    best = [f.intrinsic("fabs", x[start, column]), _word(start)]
    for i in code.range(code.plus(start, 1), size, best):
        magnitude = f.intrinsic("fabs", x[i, column])
        wins = f.compare("ogt", magnitude, best[0])
        best[:] = f.select(wins, magnitude, best[0]), f.select(wins, _word(i), best[1])
    return best


def _clears_rounding(
    code: RoutineEmitter, pivot: Operand, scale: Operand, dtype: np.dtype
) -> Operand:
    f = code.function
    least = f.multiply_add(scale, doubtful_share(dtype), np.finfo(dtype).tiny)
    return f.compare("ogt", pivot, least)


def lu(
    code: RoutineEmitter,
    getrf: StridedArray,
    source: StridedArray,
    factors: StridedArray,
    pivots: StridedArray,
    regular: StridedArray,
    size: int,
) -> None:
    """Gaussian elimination with partial pivoting."""
    f, x = code.function, code.local(source.dtype, size * size, (1, size))
    _copy(code, source, x, size)
    trusted = [constant(I1, True)]
    for k in code.range(0, size, trusted):
        magnitude, row = _largest(code, x, k, size, k)
        scale = _largest(code, source, 0, size, k)[0]
        trusted[0] = f.binary("and", trusted[0], _clears_rounding(code, magnitude, scale, x.dtype))
        pivots[k] = row
        with f.when(f.compare("ne", row, _word(k))):
            for j in code.range(0, size):
                x[k, j], x[row, j] = x[row, j], x[k, j]
        reciprocal, below = f.binary("fdiv", 1, x[k, k]), code.plus(k, 1)
        for i in code.range(below, size):
            x[i, k] = f.multiply(x[i, k], reciprocal)
        for j in code.range(below, size):
            above = f.emit(reciprocal.type, f"fneg {x[k, j]}")
            for i in code.range(below, size):
                x[i, j] = f.multiply_add(x[i, k], above, x[i, j])
    regular[()] = trusted[0]
    with f.when(f.binary("xor", trusted[0], True)):
        _copy(code, source, x, size)
        lapack.getrf(code, getrf, x, code.local(np.dtype(np.int32), size), pivots, regular, size)
    _copy(code, x, factors, size)


def cholesky(
    code: RoutineEmitter,
    potrf: StridedArray,
    source: StridedArray,
    factor: StridedArray,
    definite: StridedArray,
    size: int,
) -> None:
    """A column at a time, from the lower triangle."""
    f = code.function

    def remainder(i: Index, j: Index) -> Operand:
        total = [source[i, j]]
        for k in code.range(0, j, total):
            negated = f.emit(total[0].type, f"fneg {factor[i, k]}")
            total[0] = f.multiply_add(negated, factor[j, k], total[0])
        return total[0]

    trusted = [constant(I1, True)]
    for j in code.range(0, size, trusted):
        pivot = remainder(j, j)
        scale = f.intrinsic("fabs", source[j, j])
        trusted[0] = f.binary("and", trusted[0], _clears_rounding(code, pivot, scale, factor.dtype))
        factor[j, j] = root = f.intrinsic("sqrt", pivot)
        reciprocal = f.binary("fdiv", 1, root)
        for i in code.range(code.plus(j, 1), size):
            factor[i, j] = f.multiply(remainder(i, j), reciprocal)
            factor[j, i] = constant(root.type, 0)
    definite[()] = trusted[0]
    with f.when(f.binary("xor", trusted[0], True)):
        x = code.local(source.dtype, size * size, (1, size))
        _copy(code, source, x, size)
        lapack.potrf(code, potrf, x, definite, size)
        _copy(code, x, factor, size)
