"""Which globals, variables and attributes a function reads, so that a tape knows what to watch.

Telling `calls.append(1)` and `count += 1` from reads keeps a log or a counter from forcing
recordings. A pattern that is not recognised, and any use on a Python whose bytecode we do not know,
counts as a read of the whole value. That may cost a recording, but is never stale.
"""

from __future__ import annotations

import dis
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from enum import Enum
from functools import lru_cache
from itertools import takewhile
from types import CodeType
from typing import NamedTuple

from .common import ATTRIBUTE_LOADS, IGNORED, IS_KNOWN_PYTHON


class Action(Enum):
    READ = "read"
    UPDATE = "update"  # changed in place or incremented, and the result is not looked at
    STORE = "store"


class ItemAccess(NamedTuple):
    """What happens to `value[keys[0]][keys[1]]...`."""

    keys: tuple[Hashable, ...]
    action: Action


# All that some code does to one value.
Use = frozenset[ItemAccess]
WHOLE: Use = frozenset({ItemAccess((), Action.READ)})
UPDATED: Use = frozenset({ItemAccess((), Action.UPDATE)})
STORED: Use = frozenset({ItemAccess((), Action.STORE)})
ANY_KEY = object()  # stands for a key that is not a constant

COLLECTING_METHODS = frozenset({"append", "appendleft", "extend", "add", "insert", "update"})
_LOOKUPS = frozenset({"getattr", "hasattr", "attrgetter", "methodcaller"})
# With one of these, code can read attributes that it does not name.
_REFLECTIVE = frozenset(
    {"vars", "__dict__", "__getattribute__", "asdict", "astuple", "attrgetter", "_asdict"}
    | {"getmembers"}
)
# These compare the items of a collection.
_COMPARING = frozenset({"sorted", "sort", "min", "max", "index", "count", "eq", "ne", "__eq__"})
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT")
_DISCARDED_CALL = [("CALL", 1), ("POP_TOP", None)]
_PADDING = 8  # blank instructions after the last, so that a pattern can look ahead


class Names(NamedTuple):
    """The names in one code object and in those nested in it."""

    globals: dict[str, Use]
    variables: dict[str, Use]  # parameters and closure variables
    attributes: dict[str, Use]
    from_numpy: tuple[str, ...]  # attributes of the global `np`, which are not in `attributes`
    imports: tuple[str, ...]
    reflective: bool  # it may read attributes that it does not name
    compares_identity: bool
    handles_errors: bool
    compares_objects: bool  # it applies `==`, `<` or `in` to two values that are not constants
    module_names: tuple[str, ...] | None  # its strings, if it looks up modules by name
    any_global: bool  # it looks up globals by names that it computes


class _Instruction(NamedTuple):
    operation: str
    argument: object


# `np.log` says nothing about `self.log`. The tape checks that `np` really is NumPy.
_NUMPY = _Instruction("LOAD_GLOBAL", "np")


def _instructions(code: CodeType) -> Iterator[_Instruction]:
    """The instructions, with the differences between Python versions evened out."""
    for instruction in dis.get_instructions(code):
        name, argument = instruction.opname.replace("_BORROW", ""), instruction.argval
        if name in ATTRIBUTE_LOADS and instruction.is_jump_target:
            yield _Instruction(
                "JOIN", None
            )  # its owner may come from elsewhere, as in `(a or b).name`
        if name == "BINARY_OP":
            yield _Instruction(
                "BINARY_SUBSCR" if instruction.argrepr == "[]" else name, instruction.argrepr
            )
        elif name in ("LOAD_FAST_LOAD_FAST", "STORE_FAST_LOAD_FAST"):
            yield _Instruction(name.removesuffix("_LOAD_FAST"), argument[0])
            yield _Instruction("LOAD_FAST", argument[1])
        elif name not in IGNORED:
            yield _Instruction("LOAD_FAST" if name == "LOAD_FAST_CHECK" else name, argument)


def _is_key(instruction: _Instruction) -> bool:
    return instruction.operation in _CONSTANTS and type(instruction.argument) in (str, int)


def _is_simple(instruction: _Instruction) -> bool:
    return instruction.operation in (*_CONSTANTS, "LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL")


def _is_incremented(instructions: list[_Instruction], at: int) -> bool:
    """Whether the load at `at` only feeds `name += ...` or `name = name + ...`."""
    load = instructions[at]
    if load.operation == "LOAD_ATTR" and instructions[at - 1] == ("COPY", 1):
        return True
    if not _is_simple(instructions[at + 1]) or instructions[at + 2].operation != "BINARY_OP":
        return False
    if load.operation == "LOAD_ATTR":
        return instructions[at + 3] == instructions[at - 1] and instructions[at + 4] == (
            "STORE_ATTR",
            load.argument,
        )
    # A local that is stored to may be read again under the same name, which is then a read.
    return instructions[at + 3] == (load.operation.replace("LOAD", "STORE"), load.argument)


def _is_item_incremented(instructions: list[_Instruction], at: int) -> bool:
    """Whether the load at `at` only feeds `name[key] = name[key] + ...`."""
    operations = [instructions[at + offset].operation for offset in (2, 4, 7)]
    return (
        operations == ["BINARY_SUBSCR", "BINARY_OP", "STORE_SUBSCR"]
        and all(map(_is_simple, (instructions[at], instructions[at + 3])))
        and _is_key(instructions[at + 1])
        and instructions[at : at + 2] == instructions[at + 5 : at + 7]
    )


def _item_access(instructions: list[_Instruction], at: int) -> ItemAccess:
    """What the instructions after the load at `at` do to the loaded value."""
    if not IS_KNOWN_PYTHON:
        return ItemAccess((), Action.READ)
    if _is_incremented(instructions, at):
        return ItemAccess((), Action.UPDATE)
    if (
        instructions[at - 1] == ("LOAD_GLOBAL", "next")
        and instructions[at + 1 : at + 3] == _DISCARDED_CALL
    ):
        return ItemAccess((), Action.STORE)
    if _is_item_incremented(instructions, at):
        return ItemAccess((instructions[at + 1].argument,), Action.UPDATE)
    keys: tuple[Hashable, ...] = ()
    while True:
        first, second, third = instructions[at + 1 : at + 4]
        key = first.argument if _is_key(first) else ANY_KEY
        if _is_key(first) and second.operation == "BINARY_SUBSCR":
            keys, at = (*keys, key), at + 2
        elif _is_simple(first) and second.operation == "STORE_SUBSCR":
            return ItemAccess((*keys, key), Action.STORE)
        elif _is_simple(first) and second == third == ("COPY", 2):
            return ItemAccess((*keys, key), Action.UPDATE)
        elif first.operation in ATTRIBUTE_LOADS and first.argument in COLLECTING_METHODS:
            return ItemAccess(keys, Action.UPDATE)
        elif first.operation in ATTRIBUTE_LOADS and first.argument == "get" and _is_key(second):
            whole_key = third.operation == "CALL" or (
                _is_simple(third) and instructions[at + 4] == ("CALL", 2)
            )
            return ItemAccess((*keys, second.argument) if whole_key else keys, Action.READ)
        else:
            return ItemAccess(keys, Action.READ)


def _names_attribute(instructions: list[_Instruction], at: int) -> bool:
    """Whether the `getattr` or `hasattr` at `at` gets a constant name, unlike f"layer_{i}"."""
    if instructions[at].argument == "hasattr":
        return ("CALL", 2) in instructions[at:] and _is_key(
            instructions[instructions.index(_Instruction("CALL", 2), at) - 1]
        )
    if not _is_simple(instructions[at + 1]):
        return False
    at += 2
    while instructions[at].operation == "LOAD_ATTR":
        at += 1
    if not _is_key(instructions[at]):
        return False
    # Any default that follows ends in the call, while a computed name is joined before it.
    rest = takewhile(
        lambda instruction: not instruction.operation.startswith("CALL"), instructions[at + 1 :]
    )
    is_joined = any(instruction.operation in ("BUILD_STRING", "BINARY_OP") for instruction in rest)
    is_method = instructions[at + 1].operation in ATTRIBUTE_LOADS  # such as "layer_{}".format
    return not (is_joined or is_method) and _next_call(instructions, at) in (2, 3)


def _computes_global_name(instructions: list[_Instruction], at: int) -> bool:
    """Whether the `globals` or `eval` at `at` may read globals that no constant names."""
    if instructions[at].argument == "globals":
        return not (
            _is_key(instructions[at + 2]) and instructions[at + 3].operation == "BINARY_SUBSCR"
        )
    is_constant = _is_key(instructions[at + 1]) and instructions[at + 2] == ("CALL", 1)
    return not is_constant and _next_call(instructions, at) not in (2, 3)  # those bring a namespace


def _next_call(instructions: list[_Instruction], at: int) -> object:
    """How many arguments the first call after `at` has."""
    return next(
        (
            instruction.argument
            for instruction in instructions[at:]
            if instruction.operation == "CALL"
        ),
        None,
    )


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    tables: dict[str, dict[str, Use]] = {
        kind: defaultdict(frozenset) for kind in ("GLOBAL", "DEREF", "ATTR", "NUMPY")
    }
    tables |= {"NAME": tables["GLOBAL"], "FAST": tables["DEREF"], "CLASSDEREF": tables["DEREF"]}
    imports, reflective, compares_identity = [], False, False
    handles_errors = compares_objects = any_global = finds_modules = False
    all_strings: list[str] = []
    for part in _nested(code):
        instructions = [*_instructions(part), *[_Instruction("", None)] * _PADDING]
        for at, (operation, argument) in enumerate(instructions):
            verb, _, kind = operation.partition("_")
            if operation in ATTRIBUTE_LOADS:
                verb, kind = "LOAD", "NUMPY" if instructions[at - 1] == _NUMPY else "ATTR"
            if verb in ("LOAD", "STORE") and kind in tables:
                access = (
                    _item_access(instructions, at)
                    if verb == "LOAD"
                    else ItemAccess((), Action.STORE)
                )
                tables[kind][str(argument)] |= {access}
                if argument in ("getattr", "hasattr") and instructions[at + 1] != _NUMPY:
                    reflective |= not _names_attribute(instructions, at)
                if kind == "GLOBAL" and argument in ("globals", "eval"):
                    any_global |= _computes_global_name(instructions, at)
            elif operation == "IMPORT_NAME":
                imports.append("." * _import_level(instructions[at - 2]) + str(argument))
            elif operation == "IS_OP":
                compares_identity |= instructions[at - 1].operation not in _CONSTANTS
            elif operation in ("COMPARE_OP", "CONTAINS_OP"):
                compares_objects |= instructions[at - 1].operation not in _CONSTANTS
            elif operation == "PUSH_EXC_INFO":  # a bare `except:` drops the error at once
                handles_errors |= instructions[at + 1].operation == "POP_TOP"
            handles_errors |= operation == "CHECK_EXC_MATCH" or argument == "suppress"
            reflective |= operation == "MATCH_CLASS"
        reflective |= not _REFLECTIVE.isdisjoint(part.co_names)
        compares_identity |= not {"id", "shares_memory", "may_share_memory"}.isdisjoint(
            part.co_names
        )
        strings = [constant for constant in part.co_consts if isinstance(constant, str)]
        all_strings += strings
        finds_modules |= _finds_modules(set(part.co_names))
        compares_objects |= not _COMPARING.isdisjoint(part.co_names)
        if not IS_KNOWN_PYTHON:
            for name in part.co_names:
                tables["GLOBAL"][name] |= WHOLE
                tables["ATTR"][name] |= WHOLE
            for name in part.co_varnames + part.co_freevars:
                tables["DEREF"][name] |= WHOLE
            compares_identity = handles_errors = compares_objects = True
        if not {"format", "format_map", "eval", "exec"}.isdisjoint(part.co_names):
            # Such code may name anything inside a string.
            for name in re.findall(r"[^\W\d]\w*", " ".join(strings)):
                tables["ATTR"][name] |= WHOLE
                if "eval" in part.co_names or "exec" in part.co_names:
                    tables["GLOBAL"][name] |= WHOLE
        for kind, readers in (("ATTR", _LOOKUPS), ("GLOBAL", frozenset({"globals"}))):
            if not readers.isdisjoint(part.co_names):
                for name in strings:
                    tables[kind][name] |= WHOLE
    found = [dict(tables[kind]) for kind in ("GLOBAL", "DEREF", "ATTR")]
    module_names = tuple(all_strings) if finds_modules else None
    facts = (
        reflective,
        compares_identity,
        handles_errors,
        compares_objects,
        module_names,
        any_global,
    )
    return Names(found[0], found[1], found[2], tuple(tables["NUMPY"]), tuple(imports), *facts)


def _finds_modules(names: set[str]) -> bool:
    return bool(names & {"import_module", "__import__"}) or names >= {"sys", "modules"}


def _import_level(instruction: _Instruction) -> int:
    return instruction.argument if isinstance(instruction.argument, int) else 0


class Vocabulary(NamedTuple):
    """What a set of functions, taken together, may do to any object that reaches them."""

    attributes: dict[str, Use]
    mentioned: frozenset[str]  # attributes and globals
    reflective: bool
    compares_identity: bool
    handles_errors: bool
    compares_objects: bool


@lru_cache(maxsize=256)
def vocabulary_of(codes: frozenset[CodeType]) -> Vocabulary:
    everything = [names_in(code) for code in codes]
    attributes: dict[str, Use] = {}
    for names in everything:
        for name, use in names.attributes.items():
            attributes[name] = attributes.get(name, use) | use
    return Vocabulary(
        attributes,
        frozenset(attributes).union(*[(*names.globals, *names.from_numpy) for names in everything]),
        any(names.reflective for names in everything),
        any(names.compares_identity for names in everything),
        any(names.handles_errors for names in everything),
        any(names.compares_objects for names in everything),
    )


def reads_whole(use: Use) -> bool:
    return use >= WHOLE


def reads(use: Use) -> bool:
    return any(access.action is Action.READ for access in use)


def uses_by_key(use: Use) -> dict[Hashable, Use]:
    """The uses of a container's items, in an order that does not depend on hashing."""
    found: dict[Hashable, Use] = defaultdict(frozenset)
    for keys, action in use:
        if keys:
            found[keys[0]] |= {ItemAccess(keys[1:], action)}
    return {key: found[key] for key in sorted(found, key=repr)}


# For `lg.traceable`, which replaces a class or a ufunc only where it is called at once.
