"""Rounding to whole numbers, and the divisions that round."""

import math

import numpy as np

from .arithmetic import unchanged
from .lanes import Lanes, Lowering, where
from .library import call_by_lane, call_where


def whole_from(x: Lanes) -> float:
    """Every float of at least this size is a whole number."""
    return 2.0 ** np.finfo(x.dtype).nmant


# Without SSE4.1, LLVM would call the C library for each lane of these four.


def rint(x: Lanes) -> Lanes:
    if x.target.has_rounding:
        return x.intrinsic("rint")
    size, shift = abs(x), whole_from(x)
    return where(size < shift, (size + shift - shift).copysign(x), x)


def floor(x: Lanes) -> Lanes:
    if x.target.has_rounding:
        return x.intrinsic("floor")
    nearest = rint(x)
    return where(nearest > x, nearest - 1, nearest)


def _ceil(x: Lanes) -> Lanes:
    return x.intrinsic("ceil") if x.target.has_rounding else -floor(-x)


def _trunc(x: Lanes) -> Lanes:
    return x.intrinsic("trunc") if x.target.has_rounding else floor(abs(x)).copysign(x)


def _float_fmod(x: Lanes, y: Lanes) -> Lanes:
    if not x.target.has_fma:
        return call_by_lane("fmod", x, y)
    # The quotient is right or one too large, and either way the fused remainder is exact.
    size, divisor = abs(x), abs(y)
    quotient = floor(size / divisor)
    rest = (-quotient).multiply_add(divisor, size)
    rest = where(size < divisor, size, where(rest < 0, rest + divisor, rest))
    hard = (quotient >= whole_from(x)) & (divisor > 0) & (size < math.inf)
    return call_where(hard, rest.copysign(x), "fmod", x, y)


def _opposes(rest: Lanes, divisor: Lanes) -> Lanes:
    """Where the remainder of a division towards zero is on the wrong side for one that floors."""
    return rest.differs(0) & ((rest < 0) ^ (divisor < 0))


def _float_remainder(x: Lanes, y: Lanes) -> Lanes:
    rest = _float_fmod(x, y)
    return where(_opposes(rest, y), rest + y, where(rest.equals(0), rest.copysign(y), rest))


def _float_floor_divide(x: Lanes, y: Lanes) -> Lanes:
    # This is not floor(x / y): it agrees with the remainder, so that 1 // 0.1 is 9.
    rest, ratio = _float_fmod(x, y), x / y
    quotient = (x - rest) / y
    quotient = where(_opposes(rest, y), quotient - 1, quotient)
    whole = floor(quotient)
    whole = where(quotient - whole > 0.5, whole + 1, whole)
    return where(y.equals(0), ratio, where(quotient.equals(0), quotient.copysign(ratio), whole))


def _safe_divisor(y: Lanes) -> Lanes:
    """The processor traps on a divisor of 0, and of -1 if the quotient overflows. NumPy's
    remainder is zero for both, as it is for 1."""
    y = y.frozen()
    return where(y.equals(0) | y.equals(-1) if y.dtype.kind == "i" else y.equals(0), 1, y)


def _integer_fmod(x: Lanes, y: Lanes) -> Lanes:
    return x.binary("srem" if x.dtype.kind == "i" else "urem", _safe_divisor(y))


def _signed_remainder(x: Lanes, y: Lanes) -> Lanes:
    rest = _integer_fmod(x, y)
    return where(_opposes(rest, y), rest + y, rest)


def _signed_floor_divide(x: Lanes, y: Lanes) -> Lanes:
    divisor = _safe_divisor(y)
    quotient = x.binary("sdiv", divisor)
    quotient = where(_opposes(x - quotient * divisor, y), quotient - 1, quotient)
    return where(y.equals(0), 0, where(y.equals(-1), -x, quotient))


def _unsigned_floor_divide(x: Lanes, y: Lanes) -> Lanes:
    return where(y.equals(0), 0, x.binary("udiv", _safe_divisor(y)))


_INTEGER_DIVISION_COST = 100  # no processor has it for vectors

LOWERINGS = [
    Lowering("rint", "f", rint),
    Lowering("floor", "f", floor),
    Lowering("ceil", "f", _ceil),
    Lowering("trunc", "f", _trunc),
    *(Lowering(name, "biu", unchanged, 0) for name in ("floor", "ceil", "trunc")),
    Lowering("fmod", "f", _float_fmod, 30),
    Lowering("fmod", "iu", _integer_fmod, _INTEGER_DIVISION_COST),
    Lowering("remainder", "f", _float_remainder, 40),
    Lowering("remainder", "i", _signed_remainder, _INTEGER_DIVISION_COST),
    Lowering("remainder", "u", _integer_fmod, _INTEGER_DIVISION_COST),
    Lowering("floor_divide", "f", _float_floor_divide, 70),
    Lowering("floor_divide", "i", _signed_floor_divide, _INTEGER_DIVISION_COST),
    Lowering("floor_divide", "u", _unsigned_floor_divide, _INTEGER_DIVISION_COST),
]
