"""Generates straight-line Python for the work that runs on every call, where an interpreted walk
over the arguments would cost more than a small function's replay."""

from collections.abc import Hashable
from functools import lru_cache
from types import CodeType, FunctionType

from .._core.typing import Function
from .contents import constant_token


class FunctionBuilder:
    """The body of one function, and the objects that it refers to."""

    def __init__(self, signature: str) -> None:
        self._lines = [f"def generated({signature}):"]
        self._constants: list[object] = []

    def constant(self, value: object) -> str:
        """An expression for `value`."""
        self._constants.append(value)
        return f"c{len(self._constants) - 1}"

    def add(self, line: str, *constants: object) -> None:
        """Append `line`, whose format fields stand for `constants`."""
        if constants:
            line = line.format(*map(self.constant, constants))
        self._lines.append(f"    {line}")

    def key(self) -> Hashable:
        """Equal for the same code with the same numbers and strings."""
        return tuple(self._lines), tuple(map(constant_token, self._constants))

    def function(self) -> Function:
        constants = {f"c{number}": value for number, value in enumerate(self._constants)}
        # The interpreter specialises a code object to its globals, so each function needs a copy.
        return FunctionType(_compiled(tuple(self._lines)).replace(), constants)


@lru_cache(maxsize=256)
def _compiled(lines: tuple[str, ...]) -> CodeType:
    """Constants are globals, so functions that differ only in them compile once."""
    namespace: dict[str, FunctionType] = {}
    exec(compile("\n".join(lines), "<lumigrad replay>", "exec"), namespace)
    return namespace["generated"].__code__
