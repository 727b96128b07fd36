"""AVX-512 instructions that portable IR cannot ask for, at any number of lanes."""

import functools
from collections.abc import Callable

from .. import ir
from .lanes import Lanes

_CURRENT_ROUNDING = ir.constant(ir.I32, 4)


def by_register(emit: Callable[..., Lanes], *operands: Lanes, narrowest: int = 512) -> Lanes:
    """Apply `emit` to pieces of `narrowest` to 512 bits: split wider operands, pad narrower."""
    first = operands[0]
    function, count = first.function, first.count
    if narrowest <= count * first.width <= 512:
        return emit(*operands)

    def pick(x: Lanes, lanes: range | list[int], other: Lanes | None = None) -> Lanes:
        second = x.like(0) if other is None else other
        return x.new(function.shuffle(x.operand, second.operand, lanes))

    if count * first.width > 512:
        low, high = (
            by_register(emit, *(pick(x, half) for x in operands), narrowest=narrowest)
            for half in (range(count // 2), range(count // 2, count))
        )
        return pick(low, range(count), high)
    full = narrowest // first.width
    if count == 1:
        padded = [x.new(function.splat(x.operand, full)) for x in operands]
    else:
        padded = [pick(x, [min(lane, count) for lane in range(full)]) for x in operands]
    return pick(emit(*padded), range(count))


def scale(x: Lanes, exponent: Lanes) -> Lanes:
    """x * 2 ** exponent in one instruction."""
    return by_register(_scale_register, x, exponent, narrowest=128)


def _scale_register(x: Lanes, exponent: Lanes) -> Lanes:
    bits = x.count * x.width
    name = f"llvm.x86.avx512.mask.scalef.{'ps' if x.width == 32 else 'pd'}.{bits}"
    every_lane = ir.constant(ir.Type(f"i{max(x.count, 8)}"), -1)
    arguments = [x.operand, exponent.operand, x.operand, every_lane]
    if bits == 512:
        arguments.append(_CURRENT_ROUNDING)
    return x.new(x.function.call(x.operand.type, name, *arguments))


@functools.cache
def _halves(table: tuple[float, ...]) -> tuple[ir.Operand, ir.Operand]:
    return ir.constant_vector("float", table[:16]), ir.constant_vector("float", table[16:])


def look_up(table: tuple[float, ...], index: Lanes) -> Lanes:
    """For 16 lanes, the float32 among 32 that the low five bits of `index` name. The table is in
    registers, so no index can reach memory."""
    low, high = _halves(table)
    name = "llvm.x86.avx512.vpermi2var.ps.512"
    return index.new(index.function.call(low.type, name, low, index.operand, high), "f4")
