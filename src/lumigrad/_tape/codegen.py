"""Generates straight-line Python for the work that runs on every call, where an interpreted walk
over the arguments would cost more than a small function's replay."""

from collections.abc import Hashable
from functools import lru_cache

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
        return _factory(tuple(self._lines), len(self._constants))(*self._constants)


@lru_cache(maxsize=256)
def _factory(lines: tuple[str, ...], constants: int) -> Function:
    # Constants arrive through a closure, so functions that differ only in them compile once.
    names = ", ".join(f"c{position}" for position in range(constants))
    text = "\n    ".join([f"def factory({names}):", *lines, "return generated"])
    namespace: dict[str, Function] = {}
    exec(compile(text, "<lumigrad replay>", "exec"), namespace)
    return namespace["factory"]
