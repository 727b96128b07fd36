"""The generated LU and Cholesky factorisations, for an object file.

They hand a matrix with a doubtful pivot to LAPACK. An object file has none, so there such a matrix
makes the call fail.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from .._core import INT64
from .._executors.native import frame as F
from .._executors.native.ir import I64, constant
from .._executors.native.kernels import RoutineKernel
from .._executors.native.kernels.routine import RoutineEmitter, StridedArray
from .._executors.native.linalg import factoring
from .._executors.native.memory import Buffer, Ref
from .._executors.native.steps import Launch

DOUBTFUL_PIVOT = "a matrix is singular or not positive definite, or too nearly so to factorise"
# The slot of the frame that such a matrix sets to 1. Only signals use it otherwise.
DOUBT = F.STOPPED


def _report(code: RoutineEmitter, doubt: StridedArray, trusted: StridedArray) -> None:
    with code.function.when(code.function.binary("xor", trusted[()], True)):
        doubt[()] = constant(I64, 1)


def _lu(
    code: RoutineEmitter,
    doubt: StridedArray,
    source: StridedArray,
    factors: StridedArray,
    pivots: StridedArray,
    regular: StridedArray,
    size: int,
) -> None:
    factoring.lu(code, None, source, factors, pivots, regular, size)
    _report(code, doubt, regular)


def _cholesky(
    code: RoutineEmitter,
    doubt: StridedArray,
    source: StridedArray,
    factor: StridedArray,
    definite: StridedArray,
    size: int,
) -> None:
    factoring.cholesky(code, None, source, factor, definite, size)
    _report(code, doubt, definite)


_ROUTINES: dict[object, Callable[..., None]] = {factoring.lu: _lu, factoring.cholesky: _cholesky}


def without_lapack(step: Launch) -> Launch | None:
    """If `step` is a generated factorisation, one whose first operand is the slot DOUBT and not the
    address of LAPACK's function."""
    if not isinstance(step.kernel, RoutineKernel) or step.kernel.routine not in _ROUTINES:
        return None
    doubt = Ref(Buffer(8, F.SCRATCH, 8 * DOUBT), 0, (), (), INT64)
    kernel = step.kernel._replace(routine=_ROUTINES[step.kernel.routine])
    return replace(step, kernel=kernel, refs=[doubt, *step.refs[1:]])
