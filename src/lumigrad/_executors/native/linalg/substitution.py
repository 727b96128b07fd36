"""Generated solves with triangular matrices of any size.

A work item is a tile of columns of the right side, which lie in the lanes of a few vectors. Several
rows are solved together in registers, so most of the work is the inner loop of a matrix product.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..ir import Operand
from ..kernels.routine import Index, RoutineEmitter, StridedArray
from ..target import Target

# Each vector of a tile: its first column, and its lanes.
_Vectors = list[tuple[int, int]]


def tile_width(lanes: int, target: Target) -> int:
    return lanes * (4 if target.registers > 16 or lanes == 1 else 3)


def _tiles(
    code: RoutineEmitter, columns: int, *views: StridedArray
) -> Iterator[tuple[_Vectors, list[StridedArray]]]:
    """The last tile ends in narrower vectors, since masked stores can be slow."""
    width = tile_width(code.lanes, code.target)
    start = code.function.multiply(code.tile, width) if columns > width else 0
    moved = [view.starting_at(0, start) for view in views]
    for length in code.tiles(code.tile, columns, width):
        vectors, done = [], 0
        while done < length:
            vectors.append((done, min(code.lanes, 1 << (length - done).bit_length() - 1)))
            done += vectors[-1][1]
        yield vectors, moved


def _subtract_multiple(
    code: RoutineEmitter, row: list[Operand], factor: Operand, other: list[Operand]
) -> list[Operand]:
    f = code.function
    negated = f.emit(factor.type, f"fneg {factor}")
    spread = {lanes: f.splat(negated, lanes) for lanes in {part.type.lanes for part in row}}
    return [f.multiply_add(spread[a.type.lanes], b, a) for a, b in zip(row, other, strict=True)]


def _substitute(
    code: RoutineEmitter,
    system: list[StridedArray],
    vectors: _Vectors,
    size: int,
    lower: bool,
    unit_diagonal: bool,
) -> None:
    """`system` is the matrix, the right side and the solution. The last two may be the same."""
    f, (matrix, right, x) = code.function, system
    if not lower:
        matrix, right, x = matrix.reversed(size, size), right.reversed(size), x.reversed(size)
    count = len(vectors)

    def load(view: StridedArray, i: Index) -> list[Operand]:
        return [view.load((i, column), lanes) for column, lanes in vectors]

    def solve_rows(first: Index, height: int) -> None:
        own, given, solved = (view.starting_at(first, 0) for view in (matrix, right, x))
        totals = [part for i in range(height) for part in load(given, i)]
        spans = [slice(i * count, (i + 1) * count) for i in range(height)]
        for k in code.range(0, first, totals):
            known, column = load(x, k), own.starting_at(0, k)
            for i, span in enumerate(spans):
                totals[span] = _subtract_multiple(code, totals[span], column[i, 0], known)
        corner, rows = own.starting_at(0, first), [totals[span] for span in spans]
        for i in range(height):
            for k in range(i):
                rows[i] = _subtract_multiple(code, rows[i], corner[i, k], rows[k])
            if not unit_diagonal:
                pivot = corner[i, i]
                rows[i] = [f.binary("fdiv", a, f.splat(pivot, a.type.lanes)) for a in rows[i]]
            for (start, _), part in zip(vectors, rows[i], strict=True):
                solved.store((i, start), part)

    height = min(max((code.target.registers - 1) // count - 1, 1), 8 if size > 16 else 4)
    leftover = size % height or height
    solve_rows(0, leftover)
    if leftover < size:
        with f.loop(leftover, size, height) as blocks:
            solve_rows(blocks.index, height)


def triangular_solve(
    code: RoutineEmitter, matrix: StridedArray, right: StridedArray, x: StridedArray, *options: int
) -> None:
    size, columns, lower, unit_diagonal = options
    for vectors, sides in _tiles(code, columns, right, x):
        _substitute(code, [matrix, *sides], vectors, size, bool(lower), bool(unit_diagonal))


def _exchange_rows(
    code: RoutineEmitter,
    x: StridedArray,
    vectors: _Vectors,
    pivots: StridedArray,
    size: int,
    back: bool,
) -> None:
    f = code.function
    for step in code.range(0, size):
        k = step
        if back:
            k = size - 1 - step if isinstance(step, int) else f.subtract(size - 1, step)
        other = f.intrinsic("smin", f.intrinsic("smax", pivots[k], 0), size - 1)
        with f.when(f.compare("ne", other, k)):
            for column, lanes in vectors:
                first, second = (x.load((i, column), lanes) for i in (k, other))
                x.store((k, column), second)
                x.store((other, column), first)


def lu_solve(
    code: RoutineEmitter,
    factors: StridedArray,
    pivots: StridedArray,
    right: StridedArray,
    x: StridedArray,
    *options: int,
) -> None:
    size, columns, transpose = options
    for vectors, (given, solved) in _tiles(code, columns, right, x):
        if transpose:
            matrix = factors.transposed()
            _substitute(code, [matrix, given, solved], vectors, size, True, False)
            _substitute(code, [matrix, solved, solved], vectors, size, False, True)
            _exchange_rows(code, solved, vectors, pivots, size, back=True)
            continue
        for i in code.range(0, size):
            for column, lanes in vectors:
                solved.store((i, column), given.load((i, column), lanes))
        _exchange_rows(code, solved, vectors, pivots, size, back=False)
        _substitute(code, [factors, solved, solved], vectors, size, True, True)
        _substitute(code, [factors, solved, solved], vectors, size, False, False)
