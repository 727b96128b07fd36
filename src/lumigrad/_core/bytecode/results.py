"""Where the result of a running instruction goes: into a call such as `print`, or a `return`."""

from __future__ import annotations

import dis
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

from .common import ATTRIBUTE_LOADS, IGNORED, IS_KNOWN_PYTHON, source_span

# Instructions that take text and give text, or gather it for a call.
_TEXT_OPERATIONS = ("FORMAT_", "CONVERT_VALUE", "BUILD_STRING", "BUILD_TUPLE", "KW_NAMES", "CALL")
_NAME_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FAST")


class TextUse(NamedTuple):
    """What the instruction that turns a value into text is, and where the text goes."""

    is_percent: bool  # it is the operator %
    receivers: tuple[tuple[str, ...], ...]  # the dotted names of the calls, innermost first


@lru_cache(maxsize=1024)
def text_use(code: CodeType, offset: int) -> TextUse:
    """Follow the text that the instruction at `offset` makes. The receivers are that instruction,
    if it is a call, and the first call that gets the text, if only formatting and joining come
    between."""
    instructions = [
        instruction
        for instruction in dis.get_instructions(code)
        if instruction.opname not in IGNORED
    ]
    at = next(
        (n for n, instruction in enumerate(instructions) if instruction.offset >= offset), None
    )
    if at is None or not IS_KNOWN_PYTHON or (place := source_span(instructions[at])) is None:
        return TextUse(False, ())
    receivers = []
    for instruction in instructions[at:]:
        # An instruction that takes the text belongs to an expression that encloses it.
        span = source_span(instruction)
        if (
            span is None
            or span[0] > place[0]
            or span[1] < place[1]
            or "LOAD_" in instruction.opname
        ):
            continue
        joins = instruction.opname == "BINARY_OP" and instruction.argrepr in ("+", "%")
        if instruction.opname in ("CALL", "CALL_KW"):
            receivers.append(_callee(instructions, span[0]))
            if instruction is not instructions[at]:
                break
        elif not (joins or instruction.opname.startswith(_TEXT_OPERATIONS)):
            break
    return TextUse(instructions[at].argrepr == "%", tuple(receivers))


@lru_cache(maxsize=1024)
def returns_result(code: CodeType, offset: int) -> bool:
    """Whether the instruction at `offset` is a call whose result is returned at once."""
    instructions = (
        instruction for instruction in dis.get_instructions(code) if instruction.offset >= offset
    )
    names = [
        instruction.opname for instruction in instructions if instruction.opname not in IGNORED
    ][:2]
    return IS_KNOWN_PYTHON and names in (["CALL", "RETURN_VALUE"], ["CALL_KW", "RETURN_VALUE"])


def _callee(instructions: list[dis.Instruction], start: tuple[int, int]) -> tuple[str, ...]:
    """The dotted name with which the call at `start` begins. Empty if it is anything else."""
    loads = [
        instruction
        for instruction in instructions
        if (span := source_span(instruction)) and span[0] == start
    ]
    if not loads[0].opname.startswith(_NAME_LOADS) or not isinstance(loads[0].argval, str):
        return ()
    names = [loads[0].argval]
    for instruction in loads[1:]:
        if instruction.opname not in ATTRIBUTE_LOADS:
            break
        names.append(instruction.argval)
    return tuple(names)
