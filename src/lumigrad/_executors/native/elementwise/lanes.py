"""A vector with Python's operators, so that a lowering reads like its formula."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...._core.typing import DTypeLike
from .. import ir
from ..target import Target

_PREDICATES = {
    "f": {"==": "oeq", "!=": "une", "<": "olt", "<=": "ole", ">": "ogt", ">=": "oge"},
    "i": {"==": "eq", "!=": "ne", "<": "slt", "<=": "sle", ">": "sgt", ">=": "sge"},
    "u": {"==": "eq", "!=": "ne", "<": "ult", "<=": "ule", ">": "ugt", ">=": "uge"},
}
_BOOL = np.dtype(np.bool_)


class Lanes:
    """An operand and its dtype. Each operation emits one instruction, in which a Python number
    becomes a constant. Comparisons give boolean lanes."""

    __slots__ = ("dtype", "function", "operand", "target")

    def __init__(
        self, function: ir.Function, target: Target, operand: ir.Operand, dtype: DTypeLike
    ) -> None:
        self.function = function
        self.target = target
        self.operand = operand
        self.dtype: np.dtype = np.dtype(dtype)

    @property
    def count(self) -> int:
        return self.operand.type.lanes

    @property
    def width(self) -> int:
        """The bits in one lane."""
        return self.operand.type.bits

    def new(self, operand: ir.Operand, dtype: DTypeLike | None = None) -> Lanes:
        return Lanes(self.function, self.target, operand, self.dtype if dtype is None else dtype)

    def like(self, value: Lanes | float) -> Lanes:
        """`value`, or if it is a number, a constant of this type."""
        if isinstance(value, Lanes):
            return value
        return self.new(ir.constant(self.operand.type, value))

    def binary(self, opcode: str, other: Lanes | float) -> Lanes:
        return self.new(self.function.binary(opcode, self.operand, self.like(other).operand))

    def intrinsic(self, name: str, *others: Lanes | float) -> Lanes:
        operands = [self.like(other).operand for other in others]
        return self.new(self.function.intrinsic(name, self.operand, *operands))

    def compare(self, predicate: str, other: Lanes | float) -> Lanes:
        """`predicate` is Python's operator or LLVM's name."""
        predicate = _PREDICATES[self.dtype.kind.replace("b", "u")].get(predicate, predicate)
        result = self.function.compare(predicate, self.operand, self.like(other).operand)
        return self.new(result, _BOOL)

    def convert(self, opcode: str, dtype: DTypeLike) -> Lanes:
        kind = ir.register_type(np.dtype(dtype), self.count)
        return self.new(self.function.convert(opcode, self.operand, kind), dtype)

    def view(self, kind: str) -> Lanes:
        """The same bits as floats ("f"), or as signed ("i") or unsigned ("u") integers."""
        return self.convert("bitcast", f"{kind}{self.dtype.itemsize}")

    def frozen(self) -> Lanes:
        """Lanes that LLVM regards as undefined get some fixed value, so that a test of them
        really guards what follows."""
        return self.new(self.function.emit(self.operand.type, f"freeze {self.operand}"))

    def _arithmetic(self, opcode: str, other: Lanes | float) -> Lanes:
        return self.binary("f" + opcode if self.dtype.kind == "f" else opcode, other)

    def __add__(self, other: Lanes | float) -> Lanes:
        return self._arithmetic("add", other)

    def __sub__(self, other: Lanes | float) -> Lanes:
        return self._arithmetic("sub", other)

    def __rsub__(self, other: Lanes | float) -> Lanes:
        return self.like(other) - self

    def __mul__(self, other: Lanes | float) -> Lanes:
        return self._arithmetic("mul", other)

    def __truediv__(self, other: Lanes | float) -> Lanes:
        return self.binary("fdiv", other)

    def __rtruediv__(self, other: Lanes | float) -> Lanes:
        return self.like(other) / self

    def __neg__(self) -> Lanes:
        if self.dtype.kind != "f":
            return 0 - self
        return self.new(self.function.emit(self.operand.type, f"fneg {self.operand}"))

    def __abs__(self) -> Lanes:
        return self.intrinsic("fabs")

    def __and__(self, other: Lanes | float) -> Lanes:
        return self.binary("and", other)

    def __or__(self, other: Lanes | float) -> Lanes:
        return self.binary("or", other)

    def __xor__(self, other: Lanes | float) -> Lanes:
        return self.binary("xor", other)

    def __invert__(self) -> Lanes:
        return self ^ -1

    def __lshift__(self, other: Lanes | float) -> Lanes:
        return self.binary("shl", other)

    def __rshift__(self, other: Lanes | float) -> Lanes:
        return self.binary("ashr" if self.dtype.kind == "i" else "lshr", other)

    def __lt__(self, other: Lanes | float) -> Lanes:
        return self.compare("<", other)

    def __le__(self, other: Lanes | float) -> Lanes:
        return self.compare("<=", other)

    def __gt__(self, other: Lanes | float) -> Lanes:
        return self.compare(">", other)

    def __ge__(self, other: Lanes | float) -> Lanes:
        return self.compare(">=", other)

    def equals(self, other: Lanes | float) -> Lanes:
        return self.compare("==", other)

    def differs(self, other: Lanes | float) -> Lanes:
        return self.compare("!=", other)

    def is_nan(self) -> Lanes:
        return self.compare("uno", self)

    def copysign(self, source: Lanes) -> Lanes:
        return self.intrinsic("copysign", source)

    def at_most(self, limit: Lanes | float) -> Lanes:
        """NaN passes through."""
        return where(self > limit, limit, self)

    def at_least(self, limit: Lanes | float) -> Lanes:
        """NaN passes through."""
        return where(self < limit, limit, self)

    def multiply_add(self, factor: Lanes | float, addend: Lanes | float) -> Lanes:
        """self * factor + addend, rounded once exactly if the target has FMA."""
        return self.intrinsic("fma" if self.target.has_fma else "fmuladd", factor, addend)

    def polynomial(self, coefficients: Sequence[Lanes | float]) -> Lanes:
        """Horner's rule; the constant term is first."""
        total = self.like(coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            total = total.multiply_add(self, coefficient)
        return total


def where(condition: Lanes, chosen: Lanes | float, otherwise: Lanes | float) -> Lanes:
    typed = chosen if isinstance(chosen, Lanes) else otherwise
    assert isinstance(typed, Lanes)
    choices = typed.like(chosen).operand, typed.like(otherwise).operand
    return typed.new(condition.function.select(condition.operand, *choices))


class Lowering(NamedTuple):
    """How one primitive is emitted for some kinds of dtype: "b", "i", "u" or "f"."""

    name: str
    kinds: str
    emit: Callable[..., Lanes]
    cost: int = 1  # roughly, the instructions for one vector
    # Each instruction waits for the one before, so the processor idles unless vectors overlap.
    is_long_chain: bool = False
