"""The general form of a kernel, which takes its sizes and strides at run time.

It gives the same bits as the exact kernel, since every sum keeps the order of its terms. Choices
that do not affect that order, such as the register tile, are replaced by standard ones, so that
many exact kernels have the same general form.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ..target import Target
from .access import OperandLayout
from .formula import Formula
from .loop import CumulativeKernel, LoopKernel, widest_tile
from .product import ProductKernel, Tile
from .symbols import Numbers, tile_count, value_of
from .transpose import TransposeKernel

Generalisable = LoopKernel | CumulativeKernel | ProductKernel | TransposeKernel


class General(NamedTuple):
    kernel: Generalisable
    numbers: list[int]

    @property
    def items(self) -> int:
        return math.prod([value_of(count, self.numbers) for count in self.kernel.counts])


def general_form(kernel: object, in_order: bool, target: Target) -> General | None:
    """The general form of `kernel`, or None if it has none. `in_order` says that several positions
    write to one element, so that their order has to stay too."""
    if not isinstance(kernel, Generalisable) or 0 in kernel.shape:
        return None
    numbers = Numbers()
    if isinstance(kernel, LoopKernel):
        kernel = _loop(kernel, in_order, target, numbers)
    elif isinstance(kernel, ProductKernel):
        kernel = _product(kernel, in_order, target, numbers)
    elif kernel.lanes > 1:
        itemsize = max(kernel.operands[0].dtype.itemsize, 4)
        kernel = kernel._replace(lanes=target.vector_bytes // itemsize)
    kernel = kernel._replace(
        shape=numbers.symbols(kernel.shape),
        operands=tuple(
            [OperandLayout(dtype, numbers.symbols(steps)) for dtype, steps in kernel.operands]
        ),
        shared=len(kernel.counts),
    )
    return General(kernel, numbers)


def _loop(kernel: LoopKernel, in_order: bool, target: Target, numbers: Numbers) -> LoopKernel:
    kernel = kernel._replace(formula=_formula(kernel.formula, numbers))
    reduces = kernel.kept < len(kernel.shape)
    if kernel.shape[kernel.vector] == 1 or (in_order and reduces):
        return kernel
    lanes, unroll = widest_tile(kernel.formula, reduces, target)
    # A sum across the lanes has an accumulator for each vector of a tile.
    return kernel._replace(lanes=lanes, unroll=unroll if kernel.vector >= kernel.kept else 1)


def _formula(formula: Formula, numbers: Numbers) -> Formula:
    def axes(indexed: tuple[tuple[int, int], ...]) -> tuple[tuple[int, int], ...]:
        return tuple([(numbers.symbol(size), numbers.symbol(stride)) for size, stride in indexed])

    terms = [
        term._replace(detail=(term.detail[0], axes(term.detail[1])))
        if term.name == "gather"
        else term
        for term in formula.terms
    ]
    stores = [store._replace(axes=axes(store.axes)) for store in formula.stores]
    return Formula(tuple(terms), tuple(stores))


def _product(
    kernel: ProductKernel, in_order: bool, target: Target, numbers: Numbers
) -> ProductKernel:
    block = kernel.block
    if not in_order:
        rows, columns = kernel.shape[kernel.kept - 2 : kernel.kept]
        lanes = target.lanes(kernel.operands[0].dtype) if kernel.lanes > 1 else 1
        if kernel.dot:
            tile = Tile(1, target.registers // 8, 1 if columns == 1 else min(lanes, 4))
        else:
            height = 4 if rows <= 4 else 8 if target.registers > 16 else 5
            tile = Tile(1, height, 1 if columns <= lanes else 2)
        tile = tile._replace(rows=1) if rows == 1 else tile
        block = 1 if block == 1 else tile_count(block * kernel.tile.rows, tile.rows)
        kernel = kernel._replace(lanes=lanes, tile=tile)
    runs = tuple([run and numbers.symbol(run) for run in kernel.runs])
    return kernel._replace(block=numbers.symbol(block), runs=runs, panels=(), columns_first=False)
