"""Elementwise lowerings. The walk casts each result to its node's dtype."""

from collections.abc import Callable

import numpy as np

from ..._core import BOOL, Node
from .builder import Builder, Tensor

Lowering = Callable[..., Tensor]

_ARITHMETIC = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negative": "Neg",
    "absolute": "Abs",
    "maximum": "Max",
    "minimum": "Min",
    "arcsin": "Asin",
    "arccos": "Acos",
    "arctan": "Atan",
    **{name: name.title() for name in ("sqrt", "exp", "log", "sin", "cos", "tanh", "erf")},
}
_COMPARISONS = {"equal": "Equal", "less": "Less", "less_equal": "LessOrEqual"}
_LOGIC = {"bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor", "invert": "Not"}
_ROUNDING = {"floor": "Floor", "ceil": "Ceil", "rint": "Round"}


def _widened(kind: str, dtype: np.dtype | None = None) -> Lowering:
    return lambda b, node, *operands: b.op(kind, *map(b.widened, operands), dtype=dtype)


def _logic(kind: str) -> Lowering:
    def lowering(b: Builder, node: Node, *operands: Tensor) -> Tensor:
        if operands[0].dtype == BOOL:
            return b.op(kind, *operands)
        return b.op(f"Bitwise{kind}", *map(b.widened, operands))

    return lowering


def _rounding(kind: str) -> Lowering:
    return lambda b, node, x: b.op(kind, b.widened(x)) if x.dtype.kind == "f" else x


def _not_equal(b: Builder, node: Node, x: Tensor, y: Tensor) -> Tensor:
    return b.op("Not", b.op("Equal", b.widened(x), b.widened(y), dtype=BOOL))


def _shift(direction: str) -> Lowering:
    """BitShift takes only unsigned integers, and distances of less than their width."""

    def lowering(b: Builder, node: Node, x: Tensor, distance: Tensor) -> Tensor:
        keeps_sign = direction == "RIGHT" and x.dtype.kind == "i"
        x, distance, zero = b.widened(x), b.widened(distance), b.constant(0)
        if keeps_sign:  # a negative number is inverted before and after
            signs = b.op("Neg", b.cast(b.op("Less", x, zero, dtype=BOOL), x.dtype))
            x = b.op("BitwiseXor", x, signs)
        short = b.op("BitwiseAnd", distance, b.constant(63))
        unsigned = (b.cast(operand, np.dtype(np.uint64)) for operand in (x, short))
        shifted = b.widened(b.op("BitShift", *unsigned, direction=direction))
        shifted = b.where(b.op("Equal", short, distance, dtype=BOOL), shifted, zero)
        return b.op("BitwiseXor", shifted, signs) if keeps_sign else shifted

    return lowering


def _fmod(b: Builder, node: Node, x: Tensor, y: Tensor) -> Tensor:
    x, y = b.widened(x), b.widened(y)
    if x.dtype.kind == "f":
        return b.op("Mod", x, y, fmod=1)
    # Mod would go through floats. Division by 0 or -1 may trap, and both leave no remainder.
    y = b.where(b.op("Equal", y, b.constant(0), dtype=BOOL), b.constant(1), b.op("Abs", y))
    return b.op("Sub", x, b.op("Mul", b.op("Div", x, y), y))


def _floor_divide(b: Builder, node: Node, x: Tensor, y: Tensor) -> Tensor:
    """Of integers. NumPy gives zero for a divisor of zero."""
    x, y, zero, one = b.widened(x), b.widened(y), b.constant(0), b.constant(1)
    sign = b.op("Sign", y)
    x, y = b.op("Mul", x, sign), b.where(b.op("Equal", y, zero, dtype=BOOL), one, b.op("Abs", y))
    quotient = b.op("Div", x, y)
    is_above = b.op("Less", x, b.op("Mul", quotient, y), dtype=BOOL)
    return b.op("Sub", quotient, b.cast(is_above, x.dtype))


LOWERINGS: dict[str, Lowering] = {
    **{name: _widened(kind) for name, kind in _ARITHMETIC.items()},
    **{name: _widened(kind, BOOL) for name, kind in _COMPARISONS.items()},
    **{name: _logic(kind) for name, kind in _LOGIC.items()},
    **{name: _rounding(kind) for name, kind in _ROUNDING.items()},
    "power": _widened("Pow"),
    "not_equal": _not_equal,
    "left_shift": _shift("LEFT"),
    "right_shift": _shift("RIGHT"),
    "fmod": _fmod,
    "floor_divide": _floor_divide,
    "select": lambda b, node, condition, x, y: b.where(condition, x, y),
    "cast": lambda b, node, x: x,
}
