"""Which code gets substitutes, and what its bytecode does with the names that it loads."""

from __future__ import annotations

import dis
import sys
from collections import defaultdict
from collections.abc import Container
from enum import Enum
from functools import cache, lru_cache
from importlib.machinery import EXTENSION_SUFFIXES
from itertools import pairwise
from types import CodeType
from typing import NamedTuple

from .._core.origins import Origin, is_internal, is_standard, origin_of, package_of

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_VARIABLE_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_CONSTRUCTORS = ("__init__", "__post_init__")


class Code(Enum):
    """Kinds of module."""

    EXEMPT = "NumPy, SciPy, this library and the standard library"
    PYTHON = "any other package that is all Python"
    # Such as pandas. Its Python hands the arrays that it makes to C, which wants real ones.
    COMPILED = "a package with extension modules, or too large to read"


@cache
def kind_of_module(name: str | None) -> Code:
    package = package_of(name)
    if is_internal(name) or is_standard(package):
        return Code.EXEMPT
    if origin_of(package) is Origin.FOREIGN:
        return Code.COMPILED
    for module_name, module in sys.modules.copy().items():
        if module_name.startswith(f"{package}."):
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and file.endswith(tuple(EXTENSION_SUFFIXES)):
                return Code.COMPILED
    return Code.PYTHON


class Load(NamedTuple):
    """An instruction that reads an attribute."""

    name: str
    is_called: bool


class Names(NamedTuple):
    """What one function's code, with the functions inside it, does with names."""

    mentioned: frozenset[str]  # globals, attributes, and strings that could be either
    called: frozenset[str]
    compared_by_identity: frozenset[str]
    stored_attributes: frozenset[str]  # by other code than a constructor's
    imported: frozenset[str]


def _called_offsets(steps: list[dis.Instruction]) -> set[int]:
    """The instructions whose result is called at once: the smallest expression that starts where
    theirs does, and contains it, is a call."""
    by_start = defaultdict(list)
    for step in steps:
        if (at := step.positions) is not None and at.col_offset is not None:
            end = (at.end_lineno or 0, at.end_col_offset or 0)
            by_start[at.lineno, at.col_offset].append((end, step))
    found = {step.offset for step in steps if step.opname == "LOAD_METHOD"}
    for group in by_start.values():
        calls = {end for end, step in group if step.opname.startswith("CALL")}
        for end, step in group:
            if min((other for other, _ in group if other > end), default=None) in calls:
                found.add(step.offset)
    return found


@lru_cache(maxsize=4096)
def loads_in(code: CodeType) -> dict[int, Load]:
    """By the instruction's offset."""
    steps = list(dis.get_instructions(code))
    called = _called_offsets(steps)
    return {
        step.offset: Load(step.argval, step.offset in called)
        for step in steps
        if step.opname in (*_ATTRIBUTE_LOADS, "IMPORT_FROM")
    }


def stored_at_once(code: CodeType, runs_code: Container[object]) -> set[str]:
    """The globals, attributes and keys that a function sets before anything could read them: before
    it branches, loads that name, or loads one of `runs_code`."""
    stored: set[str] = set()
    loaded: set[object] = set()
    steps = list(dis.get_instructions(code))
    for step, after in pairwise(steps):
        name = step.argval if isinstance(step.argval, str) else None
        is_key = step.opname == "LOAD_CONST" and after.opname == "STORE_SUBSCR"
        if is_key or step.opname in ("STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF"):
            stored |= {name} - loaded if name else set()
        elif step.opcode in dis.hasjrel or (name is not None and name in runs_code):
            break
        elif not step.opname.startswith(("LOAD_FAST", "STORE_FAST")):
            loaded.add(name)
    return stored


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    steps = list(dis.get_instructions(code))
    offsets = _called_offsets(steps)
    loads = [step for step in steps if step.opname in _ATTRIBUTE_LOADS + _VARIABLE_LOADS]
    before_is = [step for step, after in pairwise(steps) if after.opname == "IS_OP"]
    stores = [] if code.co_name in _CONSTRUCTORS else steps
    strings = [text for text in code.co_consts if isinstance(text, str) and text.isidentifier()]
    own = Names(
        frozenset([*code.co_names, *strings]),
        frozenset(step.argval for step in loads if step.offset in offsets),
        frozenset(step.argval for step in before_is if step.opname in _VARIABLE_LOADS),
        frozenset(step.argval for step in stores if step.opname == "STORE_ATTR"),
        frozenset(step.argval for step in steps if step.opname == "IMPORT_NAME"),
    )
    inner = [names_in(item) for item in code.co_consts if isinstance(item, CodeType)]
    return Names(*[frozenset().union(*sets) for sets in zip(own, *inner, strict=True)])
