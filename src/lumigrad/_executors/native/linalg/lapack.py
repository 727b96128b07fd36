"""Calls to LAPACK and BLAS from generated code, through the pointers that SciPy exports for Cython.

An address differs between processes, and code is cached on disk. So each kernel gets its routine's
address as an operand. Matrices are in column-major order unless a function says otherwise.
"""

from __future__ import annotations

import functools
import importlib

import numpy as np

from ..ir import I1, I8, I32, I64, POINTER, VOID, Operand, Type, constant
from ..kernels.routine import RoutineEmitter, StridedArray
from ..scipy_functions import capsule_address

_DOUBLE = Type("double")


@functools.cache
def function_address(name: str, dtype: np.dtype) -> int:
    """The address of a routine. `name` is that of the real one, without the letter for its
    dtype."""
    if dtype.kind == "c":
        name = {"syevd": "heevd", "orgqr": "ungqr"}.get(name, name)
    library = "cython_blas" if name == "trsm" else "cython_lapack"
    letter = {"f": "s", "d": "d", "F": "c", "D": "z"}[dtype.char]
    capsule = importlib.import_module(f"scipy.linalg.{library}").__pyx_capi__[letter + name]
    return capsule_address(capsule)


def _call(
    code: RoutineEmitter, function: StridedArray, *arguments: StridedArray | Operand | int | str
) -> None:
    """Fortran takes every argument by address."""
    f, pointers = code.function, []
    for argument in arguments:
        if isinstance(argument, StridedArray):
            pointers.append(argument.pointer)
        elif isinstance(argument, Operand):
            pointers.append(argument)
        else:
            pointers.append(f.stack(4))
            kind, number = (I8, ord(argument)) if isinstance(argument, str) else (I32, argument)
            f.store(constant(kind, number), pointers[-1])
    f.call(VOID, f.load(POINTER, function.pointer), *pointers)


def _succeeds(
    code: RoutineEmitter, function: StridedArray, *arguments: StridedArray | int | str
) -> Operand:
    info = code.function.stack(4)
    _call(code, function, *arguments, info)
    return code.function.compare("eq", code.function.load(I32, info), 0)


def _leading(matrix: StridedArray, rows: int) -> tuple[StridedArray, int]:
    """A matrix and its leading dimension. A single column has no stride of its own."""
    return matrix, max(matrix.strides[1], rows)


def _if_complex(
    like: StridedArray, *arguments: StridedArray | int
) -> tuple[StridedArray | int, ...]:
    return arguments if like.dtype.kind == "c" else ()


def getrf(
    code: RoutineEmitter,
    function: StridedArray,
    factors: StridedArray,
    narrow: StridedArray,
    pivots: StridedArray,
    regular: StridedArray,
    size: int,
) -> None:
    """LU factorisation in place. LAPACK writes 32-bit pivots that count from 1 to `narrow`, and
    they are converted into `pivots`."""
    regular[()] = _succeeds(code, function, size, size, *_leading(factors, size), narrow)
    for i in code.range(0, size):
        pivots[i] = code.function.subtract(code.function.convert("sext", narrow[i], I64), 1)


def _clear_above_diagonal(code: RoutineEmitter, matrix: StridedArray, size: int) -> None:
    f = code.function
    with f.loop(0, size) as columns:
        count = f.multiply(columns.index, matrix.dtype.itemsize)
        start = matrix.address(0, columns.index)
        f.call(VOID, "llvm.memset.p0.i64", start, constant(I8, 0), count, constant(I1, 0))


def potrf(
    code: RoutineEmitter,
    function: StridedArray,
    factor: StridedArray,
    definite: StridedArray,
    size: int,
) -> None:
    """Cholesky factorisation in place."""
    definite[()] = _succeeds(code, function, "L", size, *_leading(factor, size))
    _clear_above_diagonal(code, factor, size)


def trsm(
    code: RoutineEmitter,
    function: StridedArray,
    one: StridedArray,
    matrix: StridedArray,
    x: StridedArray,
    *options: int,
) -> None:
    """A triangular solve in place. Both operands are in row-major order, so BLAS is given the
    transposed system."""
    size, columns, lower, unit_diagonal = options
    form = "R", "LU"[lower], "N", "NU"[unit_diagonal]
    operands = *_leading(matrix.transposed(), size), *_leading(x.transposed(), columns)
    _call(code, function, *form, columns, size, one, *operands)


def getrs(
    code: RoutineEmitter,
    function: StridedArray,
    factors: StridedArray,
    pivots: StridedArray,
    narrow: StridedArray,
    x: StridedArray,
    *options: int,
) -> None:
    """A solve with LU factors, in place."""
    f, (size, columns, transpose) = code.function, options
    for i in code.range(0, size):
        inside = f.intrinsic("smin", f.intrinsic("smax", pivots[i], 0), size - 1)
        narrow[i] = f.convert("trunc", f.add(inside, 1), I32)
    operands = *_leading(factors, size), narrow, *_leading(x, size)
    _succeeds(code, function, "NT"[transpose], size, columns, *operands)


def syevd(
    code: RoutineEmitter,
    function: StridedArray,
    matrix: StridedArray,
    values: StridedArray,
    converged: StridedArray,
    work: StridedArray,
    reals: StridedArray,
    integers: StridedArray,
    *options: int,
) -> None:
    """The eigenvalues of a symmetric or Hermitian matrix. The eigenvectors replace the matrix."""
    size, lower, has_vectors, length = options
    space = work, length, *_if_complex(matrix, reals, length), integers, 5 * size + 3
    form = "NV"[has_vectors], "UL"[lower], size
    converged[()] = _succeeds(code, function, *form, *_leading(matrix, size), values, *space)


def gesdd(
    code: RoutineEmitter,
    function: StridedArray,
    matrix: StridedArray,
    left: StridedArray,
    values: StridedArray,
    right: StridedArray,
    converged: StridedArray,
    work: StridedArray,
    reals: StridedArray,
    integers: StridedArray,
    *options: int,
) -> None:
    """The singular value decomposition. It destroys the matrix."""
    rows, columns, has_vectors, full_matrices, length = options
    job = "SA"[full_matrices] if has_vectors else "N"
    height = columns if full_matrices else min(rows, columns)
    results = values, *_leading(left, rows), *_leading(right, height)
    space = work, length, *_if_complex(matrix, reals), integers
    converged[()] = _succeeds(
        code, function, job, rows, columns, *_leading(matrix, rows), *results, *space
    )


def geqrf(
    code: RoutineEmitter,
    function: StridedArray,
    matrix: StridedArray,
    scales: StridedArray,
    work: StridedArray,
    *sizes: int,
) -> None:
    """QR factorisation in place. It leaves R, with the Householder reflections below it."""
    rows, columns, length = sizes
    _succeeds(code, function, rows, columns, *_leading(matrix, rows), scales, work, length)


def orgqr(
    code: RoutineEmitter,
    function: StridedArray,
    matrix: StridedArray,
    r: StridedArray,
    scales: StridedArray,
    work: StridedArray,
    *sizes: int,
) -> None:
    """Replace the reflections by Q. `r` is a row-major copy of the matrix's first rows, whose lower
    triangle is cleared here."""
    rows, columns, length = sizes
    _clear_above_diagonal(code, r.transposed(), columns)
    _succeeds(code, function, rows, columns, columns, *_leading(matrix, rows), scales, work, length)


def geev(
    code: RoutineEmitter,
    function: StridedArray,
    matrix: StridedArray,
    values: StridedArray,
    vectors: StridedArray,
    converged: StridedArray,
    work: StridedArray,
    reals: StridedArray,
    packed: StridedArray,
    *options: int,
) -> None:
    """The eigenvalues of a general matrix, which is destroyed. For a real one, LAPACK writes to
    `reals` and `packed`, which are then unpacked into the complex results."""
    size, has_vectors, length = options
    start = "N", "NV"[has_vectors], size, *_leading(matrix, size)
    if matrix.dtype.kind == "c":
        results = values, work, 1, *_leading(vectors, size)
        converged[()] = _succeeds(code, function, *start, *results, work, length, reals)
        return
    f, imaginary = code.function, reals.starting_at(size)
    parts = reals, imaginary, work, 1, *_leading(packed, size)
    converged[()] = _succeeds(code, function, *start, *parts, work, length)

    def store(address: Operand, x: Operand, y: Operand) -> None:
        f.store(x, address)
        f.store(y, f.offset(address, 8))

    # Of a conjugate pair, the first has the positive imaginary part. Their two columns hold the
    # real and the imaginary part of its vector.
    with f.loop(0, size) as columns:
        j = columns.index
        store(values.address(j), reals[j], part := imaginary[j])
        is_first, is_second = f.compare("ogt", part, 0), f.compare("olt", part, 0)
        before = f.intrinsic("smax", f.subtract(j, f.convert("zext", is_second, I64)), 0)
        after = f.intrinsic("smin", f.add(before, 1), size - 1)
        for i in code.range(0, size * has_vectors):
            y = packed[i, after]
            y = f.select(is_second, f.subtract(0, y), f.select(is_first, y, constant(_DOUBLE, 0)))
            store(vectors.address(i, j), packed[i, before], y)
