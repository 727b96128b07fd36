"""The kernel for elementwise work, reductions, copies, gathers and scatters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...._core import FLOAT32, FLOAT64, Shape
from ...._primitives import reduction_identity
from ..ir import Function, Operand, constant, register_type
from ..target import Target
from .access import ActiveLanes, Emitter, OperandLayout, pieces
from .formula import Evaluator, Formula, VectorWork
from .symbols import tile_count

# A float32 accumulator that takes more terms than this would lose what NumPy's pairwise sum keeps.
_MOST_NARROW_TERMS = 512


def widest_tile(formula: Formula, reduces: bool, target: Target) -> tuple[int, int]:
    """The lanes of a vector, and the vectors in a tile, along an axis that is long enough."""
    lanes, cost = target.lanes(formula.dtype), formula.cost
    if not reduces and any(term.name == "random_bits" for term in formula.terms):
        # The cipher is one long chain. LLVM splits a wider vector and interleaves the parts.
        lanes *= 4
    elif formula.interleaved > 1 and cost <= 96:
        return lanes, formula.interleaved
    return lanes, 4 if cost <= 8 else 2 if cost <= 24 or (reduces and cost <= 48) else 1


def has_long_sums(summed: Shape, accumulators: int) -> bool:
    return math.prod(summed) // accumulators > _MOST_NARROW_TERMS


class LoopKernel(NamedTuple):
    """A loop nest over `shape`. Its first `kept` axes are those of the results, and the rest are
    reduced. The `vector` axis is the last kept axis or the last of all, and advances by `unroll`
    vectors at a time."""

    shape: Shape
    kept: int
    vector: int
    lanes: int
    unroll: int
    long_sums: bool
    shared: int  # the leading loops that are split into work items
    operands: tuple[OperandLayout, ...]
    formula: Formula

    @property
    def counts(self) -> list[int]:
        tile = self.lanes * self.unroll
        kept = enumerate(self.shape[: self.kept])
        return [tile_count(size, tile) if axis == self.vector else size for axis, size in kept]

    def emit(self, target: Target) -> Function:
        return _LoopWriter(self, target).write()


class _LoopWriter:
    def __init__(self, kernel: LoopKernel, target: Target) -> None:
        self.kernel = kernel
        self.emitter = Emitter(target, kernel.operands)
        self.f = self.emitter.function
        self.evaluator = Evaluator(self.emitter, kernel.formula, kernel.vector, kernel.lanes)
        self.reductions = [store for store in kernel.formula.stores if store.reduces]
        self.across_lanes = kernel.vector >= kernel.kept
        self.dtypes = [kernel.operands[store.operand].dtype for store in self.reductions]
        if kernel.long_sums:
            self.dtypes = [
                FLOAT64 if dtype == FLOAT32 and store.operation == "add" else dtype
                for store, dtype in zip(self.reductions, self.dtypes, strict=True)
            ]

    def write(self) -> Function:
        kernel, emitter = self.kernel, self.emitter
        with emitter.nest(kernel.counts, kernel.shared) as indices:
            pointers = emitter.pointers
            for axis, index in enumerate(indices):
                step = kernel.lanes * kernel.unroll if axis == kernel.vector else 1
                pointers = emitter.advance(pointers, axis, index, step)
            if self.across_lanes:
                self._reduce_across(pointers)
            else:
                extent = kernel.shape[kernel.vector]
                for tile in emitter.vector_tiles(indices[-1], extent, kernel.lanes, kernel.unroll):
                    self._reduce_within(pointers, tile)
        self.f.finish()
        return self.f

    def _identities(self) -> list[Operand]:
        return [
            constant(
                register_type(dtype, self.kernel.lanes),
                reduction_identity(store.operation or "", dtype),
            )
            for store, dtype in zip(self.reductions, self.dtypes, strict=True)
        ]

    def _combine(self, firsts: Sequence[Operand], seconds: Sequence[Operand]) -> list[Operand]:
        rows = zip(self.reductions, firsts, seconds, self.dtypes, strict=True)
        combine = self.evaluator.combine
        return [combine(store.operation or "", a, b, dtype) for store, a, b, dtype in rows]

    def _tile(
        self, pointers: list[Operand], tile: list[ActiveLanes], totals: list[Operand]
    ) -> list[Operand]:
        """`totals` holds each reduction's accumulator for the first vector, then the second..."""
        totals, count = list(totals), len(self.reductions)
        places = [
            VectorWork(self.emitter.advance(pointers, self.kernel.vector, i * lanes.width), lanes)
            for i, lanes in enumerate(tile)
        ]
        for i, (lanes, computed) in enumerate(zip(tile, self.evaluator.run(places), strict=True)):
            terms = []
            for term, identity in zip(computed, self._identities(), strict=True):
                term = self.f.convert("fpext", term, identity.type)
                if self.across_lanes and not lanes.is_full:
                    term = self.f.select(lanes.predicate, term, identity)
                terms.append(term)
            own = slice(i * count, (i + 1) * count)
            totals[own] = self._combine(totals[own], terms)
        return totals

    def _sweep(
        self, axis: int, pointers: list[Operand], tile: list[ActiveLanes], totals: list[Operand]
    ) -> list[Operand]:
        """The reduced axes from `axis` on."""
        kernel, emitter, f = self.kernel, self.emitter, self.f
        if axis == len(kernel.shape):
            return self._tile(pointers, tile, totals)
        step = kernel.lanes * kernel.unroll if axis == kernel.vector else 1
        extent = kernel.shape[axis]
        whole = emitter.word(extent // step)

        def whole_steps(totals: list[Operand]) -> list[Operand]:
            with f.loop(0, whole, carried=totals) as loop:
                moved = emitter.advance(pointers, axis, loop.index, step)
                loop.carried = self._sweep(axis + 1, moved, tile, loop.carried)
            return loop.carried

        if isinstance(whole, int):
            totals = whole_steps(totals) if whole else totals
            if rest := extent % step:
                moved = emitter.advance(pointers, axis, whole * step)
                totals = self._tile(moved, pieces(rest, kernel.lanes), totals)
            return totals
        if step == 1:
            return whole_steps(totals)
        totals = list(totals)
        with f.when(f.compare("sgt", whole, 0), totals):
            totals[:] = whole_steps(totals)
        length = emitter.remaining(whole, extent, step)
        with f.when(f.compare("sgt", length, 0), totals):
            moved = emitter.advance(pointers, axis, whole, step)
            totals[:] = self._tile(
                moved, emitter.masked(length, kernel.lanes, kernel.unroll), totals
            )
        return totals

    def _reduce_within(self, pointers: list[Operand], tile: list[ActiveLanes]) -> None:
        totals = self._sweep(self.kernel.kept, pointers, tile, self._identities() * len(tile))
        count = len(self.reductions)
        for i, lanes in enumerate(tile if count else ()):
            here = self.emitter.advance(pointers, self.kernel.vector, i * lanes.width)
            self._store_totals(here, totals[i * count : (i + 1) * count], lanes)

    def _reduce_across(self, pointers: list[Operand]) -> None:
        kernel, count = self.kernel, len(self.reductions)
        tile = pieces(kernel.lanes * kernel.unroll, kernel.lanes)
        totals = self._sweep(kernel.kept, pointers, tile, self._identities() * kernel.unroll)
        result = totals[:count]
        for i in range(1, kernel.unroll):
            result = self._combine(result, totals[i * count : (i + 1) * count])
        width = kernel.lanes
        while width := width // 2:
            low, high = (
                [self.f.shuffle(total, total, range(start, start + width)) for total in result]
                for start in (0, width)
            )
            result = self._combine(low, high)
        self._store_totals(pointers, result, ActiveLanes(1, 1))

    def _store_totals(
        self, pointers: list[Operand], totals: list[Operand], lanes: ActiveLanes
    ) -> None:
        for store, total in zip(self.reductions, totals, strict=True):
            dtype, strides = self.kernel.operands[store.operand]
            total = self.f.convert("fptrunc", total, register_type(dtype, lanes.width))
            self.emitter.store(
                total, pointers[store.operand], dtype, strides[self.kernel.vector], lanes
            )


class CumulativeKernel(NamedTuple):
    """A running total along the last axis of `shape`, for `lanes` positions of the one before."""

    shape: Shape
    lanes: int
    shared: int
    operands: tuple[OperandLayout, ...]  # the source and the result
    operation: str

    @property
    def counts(self) -> list[int]:
        return [*self.shape[:-2], tile_count(self.shape[-2], self.lanes)]

    def emit(self, target: Target) -> Function:
        emitter = Emitter(target, self.operands)
        f, vector = emitter.function, len(self.shape) - 2
        evaluator = Evaluator(emitter, Formula((), ()), vector, self.lanes)
        (dtype, reading), (_, writing) = self.operands
        # Negative zero is the one start that changes no first element.
        start = (
            -0.0
            if (self.operation, dtype.kind) == ("add", "f")
            else reduction_identity(self.operation, dtype)
        )
        first = constant(register_type(np.dtype(dtype), self.lanes), start)
        with emitter.nest(self.counts, self.shared) as indices:
            pointers = emitter.pointers
            for axis, index in enumerate(indices):
                pointers = emitter.advance(
                    pointers, axis, index, self.lanes if axis == vector else 1
                )
            for (lanes,) in emitter.vector_tiles(indices[-1], self.shape[-2], self.lanes, 1):
                with f.loop(0, emitter.word(self.shape[-1]), carried=[first]) as loop:
                    source, result = emitter.advance(pointers, vector + 1, loop.index)
                    term = emitter.load(source, dtype, reading[vector], lanes)
                    loop.carried = [evaluator.combine(self.operation, loop.carried[0], term, dtype)]
                    emitter.store(loop.carried[0], result, dtype, writing[vector], lanes)
        f.finish()
        return f
