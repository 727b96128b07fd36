"""Calls to LAPACK and BLAS from generated code, through the pointers that SciPy exports for Cython.

An address differs between processes, and code is cached. So each function reaches its routine as an
operand that holds the address. Matrices are stored by columns unless a routine says otherwise.
"""

from __future__ import annotations

import ctypes
import functools
import importlib

import numpy as np

from ..ir import I1, I8, I32, I64, POINTER, VOID, Operand, Type, constant
from ..kernels.routine import RoutineEmitter, StridedArray

_DOUBLE = Type("double")


@functools.cache
def function_address(name: str, dtype: np.dtype) -> int:
    """`name` is that of the real routine, without its letter for the dtype."""
    if dtype.kind == "c":
        name = {"syevd": "heevd", "orgqr": "ungqr"}.get(name, name)
    library = "cython_blas" if name == "trsm" else "cython_lapack"
    letter = {"f": "s", "d": "d", "F": "c", "D": "z"}[dtype.char]
    capsule = importlib.import_module(f"scipy.linalg.{library}").__pyx_capi__[letter + name]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = name_of(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature)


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
            is_letter = isinstance(argument, str)
            value = constant(I8, ord(str(argument))) if is_letter else constant(I32, argument)
            f.store(value, pointers[-1])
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
    """In place. LAPACK's pivots, in `narrow`, have 32 bits and count from 1."""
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
    """In place."""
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
    """In place, on both stored by rows, so that BLAS solves the transposed system."""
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
    """In place."""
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
    """The vectors replace the matrix."""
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
    """The matrix is lost."""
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
    """In place: R, with the reflections below it."""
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
    """Q replaces the reflections. `r` holds the first rows, by rows, and loses its lower part."""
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
    """The matrix is lost. `packed` and `reals` take the results for a real one."""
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
