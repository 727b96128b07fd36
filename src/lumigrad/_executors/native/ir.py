"""A small typed builder of LLVM IR as text, which is many times faster than llvmlite.ir."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

_FLOAT_BITS = {"float": 32, "double": 64}


class Type(NamedTuple):
    """A scalar type such as "float" or "i64", or with `lanes` above one, a vector of it."""

    element: str
    lanes: int = 1

    def __str__(self) -> str:
        return self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"

    @property
    def is_float(self) -> bool:
        return self.element in _FLOAT_BITS

    @property
    def bits(self) -> int:
        """The width of one element."""
        return _FLOAT_BITS.get(self.element) or (
            64 if self.element == "ptr" else int(self.element[1:])
        )

    @property
    def suffix(self) -> str:
        """How the type is spelled in an intrinsic's name."""
        name = "p0" if self.element == "ptr" else f"{'f' if self.is_float else 'i'}{self.bits}"
        return name if self.lanes == 1 else f"v{self.lanes}{name}"

    def of(self, element: str) -> Type:
        return Type(element, self.lanes)

    @property
    def integer(self) -> Type:
        """The integer type of the same width and lanes."""
        return self.of(f"i{self.bits}")


VOID, POINTER = Type("void"), Type("ptr")
I1, I8, I32, I64 = Type("i1"), Type("i8"), Type("i32"), Type("i64")


def register_type(dtype: np.dtype, lanes: int = 1) -> Type:
    """How `dtype` is held in registers. A boolean is one bit there, and a byte in memory."""
    if dtype.kind == "f":
        return Type("float" if dtype.itemsize == 4 else "double", lanes)
    return Type("i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}", lanes)


class Operand(NamedTuple):
    type: Type
    text: str

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


# A constant, and what an instruction takes in an operand's place.
Number = float | np.generic
Argument = Operand | Number


def _literal(element: str, number: Number) -> str:
    if element in _FLOAT_BITS:
        if element == "float":
            number = ctypes.c_float(float(number)).value
        return "0x" + struct.pack(">d", number).hex()
    return _integer_literal(element, int(number))


@functools.lru_cache(maxsize=4096)
def _integer_literal(element: str, number: int) -> str:
    bits = int(element[1:])
    number %= 1 << bits
    return str(number - (1 << bits) if bits > 1 and number >> (bits - 1) else number)


def constant(kind: Type, number: Number) -> Operand:
    """`number` in every lane."""
    text = _literal(kind.element, number)
    return Operand(kind, text if kind.lanes == 1 else f"splat ({kind.element} {text})")


def constant_vector(element: str, numbers: Sequence[Number]) -> Operand:
    if len(numbers) == 1:
        return constant(Type(element), numbers[0])
    items = ", ".join(f"{element} {_literal(element, number)}" for number in numbers)
    return Operand(Type(element, len(numbers)), f"<{items}>")


def _operands(*items: Argument) -> list[Operand]:
    kind = next(item.type for item in items if isinstance(item, Operand))
    return [item if isinstance(item, Operand) else constant(kind, item) for item in items]


class LoopState:
    """A loop while it is emitted. Its body sets `carried` to the next iteration's values, and after
    the loop that holds the last ones."""

    def __init__(self, index: Operand, carried: list[Operand]) -> None:
        self.index = index
        self.carried = carried


class Function:
    """Builds the IR of one function. Where an operand is expected, a Python number becomes a
    constant of the other operands' type."""

    def __init__(self, result: Type, parameters: Sequence[Type]) -> None:
        self.result = result
        self.parameters = [Operand(kind, f"%p{i}") for i, kind in enumerate(parameters)]
        self.declarations: set[str] = set()
        self.block = "entry"
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def text(self, name: str, attributes: str = "") -> str:
        parameters = ", ".join(map(str, self.parameters))
        head = f"define {self.result} @{name}({parameters}) nounwind {attributes} {{\nentry:"
        return "\n".join([head, *self._entry, *self._lines, "}"])

    @property
    def line_count(self) -> int:
        return len(self._entry) + len(self._lines)

    def fresh(self, prefix: str = "%v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def emit(self, kind: Type, instruction: str) -> Operand:
        name = self.fresh()
        self._lines.append(instruction if kind == VOID else f"{name} = {instruction}")
        return Operand(kind, name)

    # Arithmetic. No fast-math flag is ever set, so NaN and infinity behave.

    def binary(self, opcode: str, left: Argument, right: Argument) -> Operand:
        left, right = _operands(left, right)
        return self.emit(left.type, f"{opcode} {left}, {right.text}")

    def _arithmetic(self, opcode: str, left: Argument, right: Argument) -> Operand:
        left, right = _operands(left, right)
        return self.binary("f" + opcode if left.type.is_float else opcode, left, right)

    def add(self, left: Argument, right: Argument) -> Operand:
        return self._arithmetic("add", left, right)

    def subtract(self, left: Argument, right: Argument) -> Operand:
        return self._arithmetic("sub", left, right)

    def multiply(self, left: Argument, right: Argument) -> Operand:
        return self._arithmetic("mul", left, right)

    def multiply_add(self, left: Argument, right: Argument, addend: Argument) -> Operand:
        """left * right + addend, fused where the processor can."""
        operands = _operands(left, right, addend)
        if operands[0].type.is_float:
            return self.intrinsic("fmuladd", *operands)
        return self.add(self.multiply(*operands[:2]), operands[2])

    def compare(self, predicate: str, left: Argument, right: Argument) -> Operand:
        """`predicate` is LLVM's: "olt", "une" and so on for floats, "slt", "eq" for integers."""
        left, right = _operands(left, right)
        opcode = "fcmp" if left.type.is_float else "icmp"
        return self.emit(left.type.of("i1"), f"{opcode} {predicate} {left}, {right.text}")

    def select(self, condition: Operand, chosen: Argument, otherwise: Argument) -> Operand:
        chosen, otherwise = _operands(chosen, otherwise)
        return self.emit(chosen.type, f"select {condition}, {chosen}, {otherwise}")

    def convert(self, opcode: str, value: Operand, kind: Type) -> Operand:
        return value if value.type == kind else self.emit(kind, f"{opcode} {value} to {kind}")

    def call(self, kind: Type, function: str | Operand, *arguments: Operand) -> Operand:
        """Call a pointer, or an outside function by name, which this declares."""
        if isinstance(function, str):
            kinds = ", ".join(str(argument.type) for argument in arguments)
            self.declarations.add(f"declare {kind} @{function}({kinds})")
        callee = f"@{function}" if isinstance(function, str) else function.text
        return self.emit(kind, f"call {kind} {callee}({', '.join(map(str, arguments))})")

    def intrinsic(self, name: str, *arguments: Argument) -> Operand:
        """An intrinsic whose operands and result have one type, such as "sqrt" or "smax"."""
        operands = _operands(*arguments)
        return self.call(operands[0].type, f"llvm.{name}.{operands[0].type.suffix}", *operands)

    # Lanes

    def splat(self, value: Operand, lanes: int) -> Operand:
        if value.type.lanes == lanes:
            return value
        kind = Type(value.type.element, lanes)
        first = self.emit(kind, f"insertelement {kind} poison, {value}, i32 0")
        mask = f"<{lanes} x i32> zeroinitializer"
        return self.emit(kind, f"shufflevector {first}, {kind} poison, {mask}")

    def shuffle(self, first: Operand, second: Operand, lanes: Sequence[int]) -> Operand:
        if len(lanes) == 1:
            source, lane = divmod(lanes[0], first.type.lanes)
            return self.extract((first, second)[source], lane)
        kind = Type(first.type.element, len(lanes))
        return self.emit(kind, f"shufflevector {first}, {second}, {constant_vector('i32', lanes)}")

    def extract(self, vector: Operand, lane: int) -> Operand:
        if vector.type.lanes == 1:
            return vector
        return self.emit(Type(vector.type.element), f"extractelement {vector}, i32 {lane}")

    def any_lane(self, mask: Operand) -> Operand:
        bits = self.convert("bitcast", mask, Type(f"i{mask.type.lanes}"))
        return self.compare("ne", bits, 0)

    # Memory

    def offset(self, pointer: Operand, amount: Operand | int, element: str = "i8") -> Operand:
        if not isinstance(amount, Operand):
            if amount == 0:
                return pointer
            amount = Operand(I64, str(amount))
        kind = POINTER if amount.type.lanes == 1 else amount.type.of("ptr")
        return self.emit(kind, f"getelementptr {element}, {pointer}, {amount}")

    def load(self, kind: Type, pointer: Operand) -> Operand:
        return self.emit(kind, f"load {kind}, {pointer}, align {kind.bits // 8}")

    def store(self, value: Operand, pointer: Operand) -> None:
        self.emit(VOID, f"store {value}, {pointer}, align {value.type.bits // 8}")

    def stack(self, size: int) -> Operand:
        """`size` bytes on the stack, for as long as the function runs."""
        name = self.fresh()
        self._entry.append(f"{name} = alloca [{size} x i8], align 64")
        return Operand(POINTER, name)

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """What is emitted meanwhile runs once, as the function begins."""
        lines, self._lines = self._lines, self._entry
        yield
        self._lines = lines

    # Control

    def begin(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self.block = label

    def jump(self, label: str) -> None:
        self._lines.append(f"br label %{label}")

    def branch(self, condition: Operand, taken: str, otherwise: str) -> None:
        self._lines.append(f"br {condition}, label %{taken}, label %{otherwise}")

    def leave(self, value: Operand | None = None) -> None:
        """Return. What follows, up to the next label, is unreachable."""
        self._lines.append(f"ret {value or 'void'}")
        self.begin(self.fresh("after"))

    def finish(self, value: Operand | None = None) -> None:
        self._lines.append(f"ret {value or 'void'}")

    @contextmanager
    def when(self, condition: Operand, values: list[Operand] | None = None) -> Iterator[None]:
        """Run the block only if the scalar `condition` holds. The block may replace items of
        `values`; afterwards each is its new value or its old, by whether the block ran."""
        body, end = self.fresh("then"), self.fresh("end")
        before, origin = list(values or ()), self.block
        self.branch(condition, body, end)
        self.begin(body)
        yield
        last = self.block
        self.jump(end)
        self.begin(end)
        for i, old in enumerate(before):
            assert values is not None
            choices = f"[{old.text}, %{origin}], [{values[i].text}, %{last}]"
            values[i] = self.emit(old.type, f"phi {old.type} {choices}")

    @contextmanager
    def loop(
        self,
        start: Operand | int,
        stop: Operand | int,
        step: Operand | int = 1,
        carried: Sequence[Operand] = (),
    ) -> Iterator[LoopState]:
        """for index in range(start, stop, step), which must run at least once."""
        once = (
            isinstance(start, int)
            and isinstance(stop, int)
            and isinstance(step, int)
            and start + step >= stop
        )
        if not isinstance(start, Operand):
            start = constant(I64, start)
        if once:
            yield LoopState(start, list(carried))
            return
        head, end, origin = self.fresh("loop"), self.fresh("end"), self.block
        self.jump(head)
        self.begin(head)
        initial = [start, *carried]
        current = [Operand(value.type, self.fresh()) for value in initial]
        place = len(self._lines)
        self._lines.append("")
        loop = LoopState(current[0], current[1:])
        yield loop
        following = [self.binary("add nsw", current[0], step), *loop.carried]
        self._lines[place] = "\n".join(
            f"{now.text} = phi {now.type} [{first.text}, %{origin}], [{later.text}, %{self.block}]"
            for now, first, later in zip(current, initial, following, strict=True)
        )
        self.branch(self.compare("slt", following[0], stop), head, end)
        self.begin(end)
