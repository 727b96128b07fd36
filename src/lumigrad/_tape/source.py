"""Straight-line Python, generated for the checks that run on every call."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

from .contents import constant_token


class Source:
    """The body of one function, and the objects that it refers to."""

    def __init__(self, signature: str) -> None:
        self._lines = [f"def generated({signature}):"]
        self._constants: list[Any] = []

    def constant(self, value: Any) -> str:
        """An expression for `value`."""
        self._constants.append(value)
        return f"c{len(self._constants) - 1}"

    def add(self, line: str, *constants: Any) -> None:
        """Append `line`, whose format fields stand for `constants`."""
        if constants:
            line = line.format(*map(self.constant, constants))
        self._lines.append(f"    {line}")

    def key(self) -> Hashable:
        """Equal for the same code with the same numbers and strings."""
        return tuple(self._lines), tuple(map(constant_token, self._constants))

    def function(self) -> Callable[..., Any]:
        return _factory(tuple(self._lines), len(self._constants))(*self._constants)


@lru_cache(maxsize=256)
def _factory(lines: tuple[str, ...], constants: int) -> Callable[..., Any]:
    # Constants arrive through a closure, so functions that differ only in them compile once.
    names = ", ".join(f"c{position}" for position in range(constants))
    text = "\n    ".join([f"def factory({names}):", *lines, "return generated"])
    namespace: dict[str, Any] = {}
    exec(compile(text, "<lumigrad replay>", "exec"), namespace)
    return namespace["factory"]
