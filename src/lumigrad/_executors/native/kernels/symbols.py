"""Sizes and strides that a kernel reads when it runs, so that it serves many shapes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

_OPERATORS = {"add": operator.add, "mul": operator.mul, "udiv": operator.floordiv}


@dataclass(frozen=True, slots=True)
class Symbol:
    """A size or a stride that is known only at run time: the launch's number at position `left`, or
    with an `opcode`, that operation on `left` and `right`.

    It has an int's arithmetic and is typed as one, so the same code emits exact and general
    kernels. That code treats it as neither 0 nor 1.
    """

    left: int
    opcode: str | None = None
    right: int = 0

    def _applied(self, opcode: str, other: int, identity: int) -> int:
        return cast(int, self if other == identity else Symbol(cast(int, self), opcode, other))

    def __add__(self, other: int) -> int:
        return self._applied("add", other, 0)

    def __mul__(self, other: int) -> int:
        return 0 if other == 0 else self._applied("mul", other, 1)

    __radd__, __rmul__ = __add__, __mul__

    def __floordiv__(self, other: int) -> int:
        return self._applied("udiv", other, 1)


def is_symbol(size: object) -> bool:
    return isinstance(size, Symbol)


def tile_count(extent: int, size: int) -> int:
    """How many tiles of `size` cover `extent`."""
    # Either may be a Symbol, which can add but not subtract.
    return 1 if extent == 1 else (extent + (size + -1)) // size


def value_of(size: int | Symbol, numbers: Sequence[int]) -> int:
    if not isinstance(size, Symbol):
        return size
    if size.opcode is None:
        return numbers[size.left]
    return _OPERATORS[size.opcode](value_of(size.left, numbers), value_of(size.right, numbers))


class Numbers(list[int]):
    """The numbers that a launch passes to its kernel."""

    def symbol(self, number: int) -> int:
        self.append(number)
        return cast(int, Symbol(len(self) - 1))

    def symbols(self, numbers: Sequence[int]) -> tuple[int, ...]:
        """0 and 1 stay as they are, since they decide how a kernel loads and loops."""
        return tuple([number if number in (0, 1) else self.symbol(number) for number in numbers])
