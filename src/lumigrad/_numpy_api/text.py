"""Traced numbers as text: printing one is free, and building a key from one is guarded."""

from __future__ import annotations

import dis
import sys
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

from .._core import DeviceValue, Value, peek
from .._core.origins import is_user_module
from .array import Traced
from .convert import concrete_if_possible

_DISCARDS = ("POP_TOP", "RAISE_VARARGS")
_USES = ("STORE_", "RETURN_", "YIELD_", "POP_JUMP", "BINARY_SUBSCR", "COMPARE_", "CONTAINS_")


@lru_cache(maxsize=1024)
def _only_shows(code: CodeType, offset: int) -> bool:
    """Whether the text made at `offset` goes into a call such as `print(...)`, or into an error."""
    for step in dis.get_instructions(code):
        if step.offset > offset:
            if step.opname in _DISCARDS:
                return True
            if step.opname.startswith(_USES) or step.argrepr == "[]":
                break
    return False


@lru_cache(maxsize=1024)
def _only_shows_with_percent(code: CodeType, offset: int) -> bool:
    steps = dis.get_instructions(code)
    return any(s.offset == offset and s.argrepr == "%" for s in steps) and _only_shows(code, offset)


def number_to_show(value: Value, caller: FrameType) -> Any:
    """The real value, if `%` converts it only for a log or a statement such as `print(...)`."""
    logs = caller.f_globals.get("__name__") == "logging"
    return peek(value) if logs or _only_shows_with_percent(caller.f_code, caller.f_lasti) else None


def _number_for_text(scalar: Traced, caller: FrameType) -> Any:
    """Text that the program goes on to use, as in `layers[f"layer_{i}"]`, needs a guard."""
    value = scalar.value
    if is_user_module[caller.f_globals.get("__name__")] and not (
        type(value) is DeviceValue or _only_shows(caller.f_code, caller.f_lasti)
    ):
        concrete_if_possible(value, "text made from a traced number")
    known = peek(value)
    return None if known is None else known.item() if scalar.weak else known[()]


def scalar_text(self: Traced) -> str:
    number = _number_for_text(self, sys._getframe(1))
    return repr(self) if number is None else str(number)


def formatted(self: Traced, spec: str) -> str:
    number = None if self.shape else _number_for_text(self, sys._getframe(1))
    return repr(self) if number is None else format(number, spec)
