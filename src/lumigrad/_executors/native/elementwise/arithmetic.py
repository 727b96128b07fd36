"""Arithmetic, comparison, logic and casts, each exactly as NumPy does it."""

import functools
import operator
from collections.abc import Callable

import numpy as np

from ...._primitives.random_bits import threefry
from .. import ir
from .lanes import Lanes, Lowering, where


def _extreme(name: str, comparison: str) -> Callable[[Lanes, Lanes], Lanes]:
    """NaN wins. As in NumPy, 0.0 is above -0.0 on AArch64, while on x86-64 a tie gives the second
    operand. There one operand needs a test for NaN; if there is a constant it is that one, and the
    test folds away."""

    def emit(x: Lanes, y: Lanes) -> Lanes:
        if not x.target.is_x86:
            return x.intrinsic(name, y)
        if y.operand.text.startswith("%"):
            return where(x.is_nan(), x, where(x.compare("o" + comparison, y), x, y))
        return where(y.is_nan(), y, where(x.compare("u" + comparison, y), x, y))

    return emit


def _float_sign(x: Lanes) -> Lanes:
    # Adding zero turns -0 into 0 and keeps NaN.
    return where(x.compare("one", 0), x.like(1).copysign(x), x + 0.0)


def _left_shift(x: Lanes, distance: Lanes) -> Lanes:
    return where(distance.view("u") < x.width, x << distance, 0)


def _right_shift(x: Lanes, distance: Lanes) -> Lanes:
    if x.dtype.kind == "i":
        return x >> distance.intrinsic("umin", x.width - 1)
    return where(distance < x.width, x >> distance, 0)


def _integer_power(base: Lanes, exponent: Lanes) -> Lanes:
    """Squares and multiplies once for each bit of the longest exponent."""
    function, kind = base.function, exponent.operand.type
    exponent = exponent.frozen().view("u")
    longest, scalar = exponent.operand, ir.Type(kind.element)
    if kind.lanes > 1:
        longest = function.call(scalar, f"llvm.vector.reduce.or.{kind.suffix}", longest)
    zeros = function.call(scalar, f"llvm.ctlz.{scalar.suffix}", longest, ir.constant(ir.I1, 0))
    steps = function.subtract(kind.bits, function.convert("zext", zeros, ir.I64))
    start = [base.like(1).operand, base.operand, exponent.operand]
    with function.loop(0, steps, carried=start) as loop:
        result, square, rest = (exponent.new(value) for value in loop.carried)
        result = where((rest & 1).equals(0), result, result * square)
        loop.carried = [result.operand, (square * square).operand, (rest >> 1).operand]
    return base.new(loop.carried[0])


def _saturating_cast(x: Lanes, to: np.dtype) -> Lanes:
    """NumPy's cast of one number on AArch64: it is clamped to the range of 32 or 64 bits, with
    zero for NaN, and then cut short."""
    wide = np.dtype(f"{to.kind}{max(to.itemsize, 4)}")
    kind = ir.register_type(wide, x.count)
    opcode = "fptosi" if to.kind == "i" else "fptoui"
    name = f"llvm.{opcode}.sat.{kind.suffix}.{x.operand.type.suffix}"
    return x.new(x.function.call(kind, name, x.operand), wide).convert("trunc", to)


def _float_to_integer(x: Lanes, to: np.dtype) -> Lanes:
    """C leaves values out of range undefined. Here they do what they do in NumPy on x86-64: the
    conversion is to int32 or int64, gives its least value on overflow, and is then cut short."""
    bits = 64 if to.itemsize == 8 or to == np.uint32 else 32
    half = 2.0 ** (bits - 1)
    result = where(abs(x) < half, x.convert("fptosi", f"i{bits // 8}"), -(2 ** (bits - 1)))
    if to == np.uint64:
        upper = where(x < 2 * half, x.convert("fptoui", to), 0)
        result = where(x >= half, upper, result)
    return result.convert("trunc", to)


def _cast(x: Lanes, *, to: np.dtype) -> Lanes:
    source = x.dtype.kind
    if to.kind == "b":
        return x.differs(0)
    if source == "f":
        if to.kind != "f":
            return _float_to_integer(x, to) if x.target.is_x86 else _saturating_cast(x, to)
        return x.convert("fpext" if to.itemsize == 8 else "fptrunc", to)
    if to.kind == "f":
        if source == "b":
            return where(x, x.new(ir.constant(ir.register_type(to, x.count), 1), to), 0)
        return x.convert("sitofp" if source == "i" else "uitofp", to)
    if 8 * to.itemsize < x.width:
        return x.convert("trunc", to)
    return x.convert("sext" if source == "i" else "zext", to)


def _bitcast(x: Lanes, *, to: np.dtype) -> Lanes:
    # A boolean is a byte in memory and a bit here.
    return _cast(x, to=to) if "b" in (x.dtype.kind, to.kind) else x.convert("bitcast", to)


def _rotate(x: Lanes, distance: int) -> Lanes:
    return x.intrinsic("fshl", x, distance)


def unchanged(x: Lanes) -> Lanes:
    return x


LOWERINGS = [
    Lowering("add", "iuf", operator.add),
    Lowering("add", "b", operator.or_),
    Lowering("subtract", "iuf", operator.sub),
    Lowering("negative", "iuf", operator.neg),
    Lowering("multiply", "iuf", operator.mul),
    Lowering("multiply", "b", operator.and_),
    Lowering("divide", "f", operator.truediv, 12),
    Lowering("sqrt", "f", lambda x: x.intrinsic("sqrt"), 16),
    Lowering("power", "iu", _integer_power, 30),
    Lowering("equal", "biuf", Lanes.equals),
    Lowering("not_equal", "biuf", Lanes.differs),
    Lowering("less", "biuf", operator.lt),
    Lowering("less_equal", "biuf", operator.le),
    Lowering("bitwise_and", "biu", operator.and_),
    Lowering("bitwise_or", "biu", operator.or_),
    Lowering("bitwise_xor", "biu", operator.xor),
    Lowering("invert", "biu", operator.invert),
    Lowering("left_shift", "iu", _left_shift, 2),
    Lowering("right_shift", "iu", _right_shift, 2),
    Lowering("sign", "f", _float_sign, 3),
    Lowering("sign", "i", lambda x: x.intrinsic("smin", 1).intrinsic("smax", -1), 2),
    Lowering("sign", "u", lambda x: x.intrinsic("umin", 1)),
    Lowering("absolute", "f", operator.abs),
    Lowering("absolute", "i", lambda x: x.intrinsic("smax", -x)),
    Lowering("absolute", "bu", unchanged, 0),
    Lowering("copysign", "f", Lanes.copysign),
    Lowering("maximum", "f", _extreme("maximum", "gt"), 2),
    Lowering("maximum", "i", lambda x, y: x.intrinsic("smax", y)),
    Lowering("maximum", "u", lambda x, y: x.intrinsic("umax", y)),
    Lowering("maximum", "b", operator.or_),
    Lowering("minimum", "f", _extreme("minimum", "lt"), 2),
    Lowering("minimum", "i", lambda x, y: x.intrinsic("smin", y)),
    Lowering("minimum", "u", lambda x, y: x.intrinsic("umin", y)),
    Lowering("minimum", "b", operator.and_),
    Lowering("select", "biuf", where),
    Lowering("cast", "biuf", _cast, 2),
    Lowering("bitcast", "biuf", _bitcast, 0),
    Lowering("stop_gradient", "biuf", unchanged, 0),
    Lowering("random_bits", "u", functools.partial(threefry, rotate=_rotate), 75),
]
