"""Which names a function mentions, calls and sets.

`lg.traceable` needs this, since it replaces a class or a ufunc only where it is called at once.
"""

from __future__ import annotations

import dis
from collections import defaultdict
from collections.abc import Container
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import NamedTuple

from .common import ATTRIBUTE_LOADS, IS_KNOWN_PYTHON, source_span

_OUTER_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_CONSTRUCTORS = ("__init__", "__post_init__")


class Load(NamedTuple):
    """An instruction that reads an attribute."""

    name: str
    is_called: bool


class Mentions(NamedTuple):
    """What one function's code, with the functions inside it, does with names."""

    mentioned: frozenset[str]  # globals, attributes, and strings that could be either
    called: frozenset[str]
    compared_by_identity: frozenset[str]
    stored_attributes: frozenset[str]  # by other code than a constructor's
    imported: frozenset[str]


def _called_offsets(instructions: list[dis.Instruction]) -> set[int]:
    """The offsets of the instructions whose result is called at once. That is so if the smallest
    expression that starts with the instruction's own, and is longer, is a call."""
    by_start = defaultdict(list)
    for instruction in instructions:
        if (span := source_span(instruction)) is not None:
            by_start[span[0]].append((span[1], instruction))
    found = {
        instruction.offset for instruction in instructions if instruction.opname == "LOAD_METHOD"
    }
    for group in by_start.values():
        calls = {end for end, instruction in group if instruction.opname.startswith("CALL")}
        for end, instruction in group:
            if min((other for other, _ in group if other > end), default=None) in calls:
                found.add(instruction.offset)
    return found


@lru_cache(maxsize=4096)
def loads_in(code: CodeType) -> dict[int, Load]:
    """The instructions that read an attribute, by their offsets."""
    instructions = list(dis.get_instructions(code))
    called = _called_offsets(instructions)
    # While a property runs, Python 3.12 may point at the cache that follows the instruction.
    return {
        offset: Load(instruction.argval, instruction.offset in called)
        for instruction, after in pairwise(instructions)
        if instruction.opname in ATTRIBUTE_LOADS
        for offset in range(instruction.offset, after.offset, 2)
    }


def stored_at_once(code: CodeType, runs_code: Container[object]) -> set[str]:
    """The globals, attributes and keys that a function sets before anything could read them: before
    it branches, loads that name, or loads one of `runs_code`."""
    stored: set[str] = set()
    loaded: set[object] = set()
    instructions = list(dis.get_instructions(code))
    for instruction, after in pairwise(instructions if IS_KNOWN_PYTHON else ()):
        name = instruction.argval if isinstance(instruction.argval, str) else None
        is_key = instruction.opname == "LOAD_CONST" and after.opname == "STORE_SUBSCR"
        if is_key or instruction.opname in ("STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF"):
            stored |= {name} - loaded if name else set()
        elif instruction.opcode in dis.hasjrel or (name is not None and name in runs_code):
            break
        elif not instruction.opname.startswith(("LOAD_FAST", "STORE_FAST")):
            loaded.add(name)
    return stored


@lru_cache(maxsize=4096)
def mentions_in(code: CodeType) -> Mentions:
    instructions = list(dis.get_instructions(code))
    offsets = _called_offsets(instructions)
    loads = [
        instruction
        for instruction in instructions
        if instruction.opname in ATTRIBUTE_LOADS + _OUTER_LOADS
    ]
    before_is = [
        instruction for instruction, after in pairwise(instructions) if after.opname == "IS_OP"
    ]
    before_is += [
        instructions[at - 2]
        for at, instruction in enumerate(instructions)
        if instruction.opname == "MATCH_CLASS"
    ]
    stores = [] if code.co_name in _CONSTRUCTORS else instructions
    strings = [text for text in code.co_consts if isinstance(text, str) and text.isidentifier()]
    own = Mentions(
        frozenset([*code.co_names, *strings]),
        frozenset(instruction.argval for instruction in loads if instruction.offset in offsets),
        frozenset(
            instruction.argval for instruction in before_is if instruction.opname in _OUTER_LOADS
        ),
        frozenset(
            instruction.argval for instruction in stores if instruction.opname == "STORE_ATTR"
        ),
        frozenset(
            instruction.argval
            for instruction in instructions
            if instruction.opname == "IMPORT_NAME"
        ),
    )
    inner = [mentions_in(item) for item in code.co_consts if isinstance(item, CodeType)]
    return Mentions(*[frozenset().union(*sets) for sets in zip(own, *inner, strict=True)])
