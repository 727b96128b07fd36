"""All that we read from Python's bytecode: how a function uses names, and where its text goes.

Telling `calls.append(1)` and `count += 1` from reads keeps a log or a counter from forcing
recordings. A pattern that is not recognised, and any use on a Python whose bytecode we do not
know, counts as a read of the whole value. That may cost a recording, but is never stale.
"""

from __future__ import annotations

import dis
import re
import sys
from collections import defaultdict
from collections.abc import Container, Hashable, Iterator
from enum import Enum
from functools import lru_cache
from itertools import pairwise, takewhile
from types import CodeType
from typing import NamedTuple

_IS_KNOWN_PYTHON = sys.version_info[:2] <= (3, 15)


class Action(Enum):
    READ = "read"
    UPDATE = "update"  # changed in place or incremented, and the result is not looked at
    STORE = "store"


class Access(NamedTuple):
    """What happens to `value[keys[0]][keys[1]]...`."""

    keys: tuple[Hashable, ...]
    action: Action


Use = frozenset[Access]
WHOLE: Use = frozenset({Access((), Action.READ)})
UPDATED: Use = frozenset({Access((), Action.UPDATE)})
STORED: Use = frozenset({Access((), Action.STORE)})
ANY_KEY = object()

COLLECTING_METHODS = frozenset({"append", "appendleft", "extend", "add", "insert", "update"})
_LOOKUPS = frozenset({"getattr", "hasattr", "attrgetter", "methodcaller"})
# With one of these, code can read attributes that it does not name.
_REFLECTIVE = frozenset(
    {"vars", "__dict__", "__getattribute__", "asdict", "astuple", "attrgetter", "_asdict"}
)
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_IGNORED = ("EXTENDED_ARG", "PRECALL", "PUSH_NULL", "NOP", "NOT_TAKEN")
_DISCARDED_CALL = [("CALL", 1), ("POP_TOP", None)]
_PADDING = 8


class Names(NamedTuple):
    """The names in one code object and in those nested in it."""

    globals: dict[str, Use]
    variables: dict[str, Use]  # parameters and closure variables
    attributes: dict[str, Use]
    from_numpy: tuple[str, ...]  # attributes of the global `np`, which are not in `attributes`
    imports: tuple[str, ...]
    reflective: bool
    compares_identity: bool
    handles_errors: bool
    any_global: bool  # it looks up globals by names that it computes


class _Step(NamedTuple):
    operation: str
    argument: object


# `np.log` says nothing about `self.log`. The walk makes sure that `np` is not the user's object.
_NUMPY = _Step("LOAD_GLOBAL", "np")


def _steps(code: CodeType) -> Iterator[_Step]:
    """The instructions, with the differences between Python versions evened out."""
    for instruction in dis.get_instructions(code):
        name, argument = instruction.opname.replace("_BORROW", ""), instruction.argval
        if name in _ATTRIBUTES and instruction.is_jump_target:
            yield _Step("JOIN", None)  # its owner may come from elsewhere, as in `(a or b).name`
        if name == "BINARY_OP":
            yield _Step(
                "BINARY_SUBSCR" if instruction.argrepr == "[]" else name, instruction.argrepr
            )
        elif name in ("LOAD_FAST_LOAD_FAST", "STORE_FAST_LOAD_FAST"):
            yield _Step(name.removesuffix("_LOAD_FAST"), argument[0])
            yield _Step("LOAD_FAST", argument[1])
        elif name not in _IGNORED:
            yield _Step("LOAD_FAST" if name == "LOAD_FAST_CHECK" else name, argument)


def _is_key(step: _Step) -> bool:
    return step.operation in _CONSTANTS and type(step.argument) in (str, int)


def _is_simple(step: _Step) -> bool:
    return step.operation in (*_CONSTANTS, "LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL")


def _is_incremented(steps: list[_Step], at: int) -> bool:
    """Whether the load at `at` only feeds `name += ...` or `name = name + ...`."""
    load = steps[at]
    if load.operation == "LOAD_ATTR" and steps[at - 1] == ("COPY", 1):
        return True
    if not _is_simple(steps[at + 1]) or steps[at + 2].operation != "BINARY_OP":
        return False
    if load.operation == "LOAD_ATTR":
        return steps[at + 3] == steps[at - 1] and steps[at + 4] == ("STORE_ATTR", load.argument)
    # A local that is stored to may be read again under the same name, which is then a read.
    return steps[at + 3] == (load.operation.replace("LOAD", "STORE"), load.argument)


def _is_item_incremented(steps: list[_Step], at: int) -> bool:
    """Whether the load at `at` only feeds `name[key] = name[key] + ...`."""
    operations = [steps[at + offset].operation for offset in (2, 4, 7)]
    return (
        operations == ["BINARY_SUBSCR", "BINARY_OP", "STORE_SUBSCR"]
        and all(map(_is_simple, (steps[at], steps[at + 3])))
        and _is_key(steps[at + 1])
        and steps[at : at + 2] == steps[at + 5 : at + 7]
    )


def _access(steps: list[_Step], at: int) -> Access:
    """What the instructions after the load at `at` do to the loaded value."""
    if not _IS_KNOWN_PYTHON:
        return Access((), Action.READ)
    if _is_incremented(steps, at):
        return Access((), Action.UPDATE)
    if steps[at - 1] == ("LOAD_GLOBAL", "next") and steps[at + 1 : at + 3] == _DISCARDED_CALL:
        return Access((), Action.STORE)
    if _is_item_incremented(steps, at):
        return Access((steps[at + 1].argument,), Action.UPDATE)
    keys: tuple[Hashable, ...] = ()
    while True:
        first, second, third = steps[at + 1 : at + 4]
        key = first.argument if _is_key(first) else ANY_KEY
        if _is_key(first) and second.operation == "BINARY_SUBSCR":
            keys, at = (*keys, key), at + 2
        elif _is_simple(first) and second.operation == "STORE_SUBSCR":
            return Access((*keys, key), Action.STORE)
        elif _is_simple(first) and second == third == ("COPY", 2):
            return Access((*keys, key), Action.UPDATE)
        elif first.operation in _ATTRIBUTES and first.argument in COLLECTING_METHODS:
            return Access(keys, Action.UPDATE)
        elif first.operation in _ATTRIBUTES and first.argument == "get" and _is_key(second):
            whole_key = third.operation == "CALL" or (
                _is_simple(third) and steps[at + 4] == ("CALL", 2)
            )
            return Access((*keys, second.argument) if whole_key else keys, Action.READ)
        else:
            return Access(keys, Action.READ)


def _names_attribute(steps: list[_Step], at: int) -> bool:
    """Whether the `getattr` or `hasattr` at `at` gets a constant name, unlike f"layer_{i}"."""
    if steps[at].argument == "hasattr":
        return ("CALL", 2) in steps[at:] and _is_key(steps[steps.index(_Step("CALL", 2), at) - 1])
    if not _is_simple(steps[at + 1]):
        return False
    at += 2
    while steps[at].operation == "LOAD_ATTR":
        at += 1
    if not _is_key(steps[at]):
        return False
    # Any default that follows ends in the call, while a computed name is joined before it.
    rest = takewhile(lambda step: not step.operation.startswith("CALL"), steps[at + 1 :])
    is_joined = any(step.operation in ("BUILD_STRING", "BINARY_OP") for step in rest)
    is_method = steps[at + 1].operation in _ATTRIBUTES  # such as "layer_{}".format
    return not (is_joined or is_method) and _next_call(steps, at) in (2, 3)


def _computes_global_name(steps: list[_Step], at: int) -> bool:
    """Whether the `globals` or `eval` at `at` may read globals that no constant names."""
    if steps[at].argument == "globals":
        return not (_is_key(steps[at + 2]) and steps[at + 3].operation == "BINARY_SUBSCR")
    is_constant = _is_key(steps[at + 1]) and steps[at + 2] == ("CALL", 1)
    return not is_constant and _next_call(steps, at) not in (2, 3)  # those bring a namespace


def _next_call(steps: list[_Step], at: int) -> object:
    """How many arguments the first call after `at` has."""
    return next((step.argument for step in steps[at:] if step.operation == "CALL"), None)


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
    handles_errors = any_global = False
    for part in _nested(code):
        steps = [*_steps(part), *[_Step("", None)] * _PADDING]
        for at, (operation, argument) in enumerate(steps):
            verb, _, kind = operation.partition("_")
            if operation in _ATTRIBUTES:
                verb, kind = "LOAD", "NUMPY" if steps[at - 1] == _NUMPY else "ATTR"
            if verb in ("LOAD", "STORE") and kind in tables:
                access = _access(steps, at) if verb == "LOAD" else Access((), Action.STORE)
                tables[kind][str(argument)] |= {access}
                if argument in ("getattr", "hasattr") and steps[at + 1] != _NUMPY:
                    reflective |= not _names_attribute(steps, at)
                if kind == "GLOBAL" and argument in ("globals", "eval"):
                    any_global |= _computes_global_name(steps, at)
            elif operation == "IMPORT_NAME":
                imports.append("." * _import_level(steps[at - 2]) + str(argument))
            elif operation == "IS_OP":
                compares_identity |= steps[at - 1].operation not in _CONSTANTS
            elif operation == "PUSH_EXC_INFO":  # a bare `except:` drops the error at once
                handles_errors |= steps[at + 1].operation == "POP_TOP"
            handles_errors |= operation == "CHECK_EXC_MATCH" or argument == "suppress"
            reflective |= operation == "MATCH_CLASS"
        reflective |= not _REFLECTIVE.isdisjoint(part.co_names)
        compares_identity |= not {"id", "shares_memory", "may_share_memory"}.isdisjoint(
            part.co_names
        )
        strings = [constant for constant in part.co_consts if isinstance(constant, str)]
        if not _IS_KNOWN_PYTHON:
            for name in part.co_names:
                tables["GLOBAL"][name] |= WHOLE
                tables["ATTR"][name] |= WHOLE
            for name in part.co_varnames + part.co_freevars:
                tables["DEREF"][name] |= WHOLE
            compares_identity = handles_errors = True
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
    facts = reflective, compares_identity, handles_errors, any_global
    return Names(found[0], found[1], found[2], tuple(tables["NUMPY"]), tuple(imports), *facts)


def _import_level(step: _Step) -> int:
    return step.argument if isinstance(step.argument, int) else 0


class Vocabulary(NamedTuple):
    """What a set of functions, taken together, may do to any object that reaches them."""

    attributes: dict[str, Use]
    mentioned: frozenset[str]  # attributes and globals
    reflective: bool
    compares_identity: bool
    handles_errors: bool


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
            found[keys[0]] |= {Access(keys[1:], action)}
    return {key: found[key] for key in sorted(found, key=repr)}


# Instructions that take text and give text, or gather it for a call.
_TEXT_OPERATIONS = ("FORMAT_", "CONVERT_VALUE", "BUILD_STRING", "BUILD_TUPLE", "KW_NAMES", "CALL")
_NAME_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FAST")


class TextUse(NamedTuple):
    """What the instruction that turns a value into text is, and where the text goes."""

    is_percent: bool  # it is the operator %
    receivers: tuple[tuple[str, ...], ...]  # the dotted names of the calls, innermost first


@lru_cache(maxsize=1024)
def text_use(code: CodeType, offset: int) -> TextUse:
    """For the instruction at `offset`: the call that it is, if any, and then the first call that
    gets its result, if nothing but formatting and joining comes between."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in _IGNORED]
    at = next((n for n, step in enumerate(steps) if step.offset >= offset), None)
    if at is None or not _IS_KNOWN_PYTHON or (place := _span(steps[at])) is None:
        return TextUse(False, ())
    receivers = []
    for step in steps[at:]:
        # An instruction that takes the text belongs to an expression that encloses it.
        span = _span(step)
        if span is None or span[0] > place[0] or span[1] < place[1] or "LOAD_" in step.opname:
            continue
        joins = step.opname == "BINARY_OP" and step.argrepr in ("+", "%")
        if step.opname in ("CALL", "CALL_KW"):
            receivers.append(_callee(steps, span[0]))
            if step is not steps[at]:
                break
        elif not (joins or step.opname.startswith(_TEXT_OPERATIONS)):
            break
    return TextUse(steps[at].argrepr == "%", tuple(receivers))


@lru_cache(maxsize=1024)
def returns_result(code: CodeType, offset: int) -> bool:
    """Whether the instruction at `offset` is a call whose result is returned at once."""
    steps = (step for step in dis.get_instructions(code) if step.offset >= offset)
    names = [step.opname for step in steps if step.opname not in _IGNORED][:2]
    return _IS_KNOWN_PYTHON and names in (["CALL", "RETURN_VALUE"], ["CALL_KW", "RETURN_VALUE"])


def _span(step: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]] | None:
    """The (line, column) at which the instruction's expression starts, and at which it ends."""
    first, last, start, stop = step.positions or (None,) * 4
    if first is None or last is None or start is None or stop is None:
        return None
    return (first, start), (last, stop)


def _callee(steps: list[dis.Instruction], start: tuple[int, int]) -> tuple[str, ...]:
    """The dotted name with which the call at `start` begins. Empty if it is anything else."""
    loads = [step for step in steps if (span := _span(step)) and span[0] == start]
    if not loads[0].opname.startswith(_NAME_LOADS) or not isinstance(loads[0].argval, str):
        return ()
    names = [loads[0].argval]
    for step in loads[1:]:
        if step.opname not in _ATTRIBUTES:
            break
        names.append(step.argval)
    return tuple(names)


# For `lg.traceable`, which replaces a class or a ufunc only where it is called at once.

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


def _called_offsets(steps: list[dis.Instruction]) -> set[int]:
    """The instructions whose result is called at once: the smallest expression that starts where
    theirs does, and contains it, is a call."""
    by_start = defaultdict(list)
    for step in steps:
        if (span := _span(step)) is not None:
            by_start[span[0]].append((span[1], step))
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
    # While a property runs, Python 3.12 may point at the cache that follows the instruction.
    return {
        offset: Load(step.argval, step.offset in called)
        for step, after in pairwise(steps)
        if step.opname in _ATTRIBUTES
        for offset in range(step.offset, after.offset, 2)
    }


def stored_at_once(code: CodeType, runs_code: Container[object]) -> set[str]:
    """The globals, attributes and keys that a function sets before anything could read them: before
    it branches, loads that name, or loads one of `runs_code`."""
    stored: set[str] = set()
    loaded: set[object] = set()
    steps = list(dis.get_instructions(code))
    for step, after in pairwise(steps if _IS_KNOWN_PYTHON else ()):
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
def mentions_in(code: CodeType) -> Mentions:
    steps = list(dis.get_instructions(code))
    offsets = _called_offsets(steps)
    loads = [step for step in steps if step.opname in _ATTRIBUTES + _OUTER_LOADS]
    before_is = [step for step, after in pairwise(steps) if after.opname == "IS_OP"]
    before_is += [steps[at - 2] for at, step in enumerate(steps) if step.opname == "MATCH_CLASS"]
    stores = [] if code.co_name in _CONSTRUCTORS else steps
    strings = [text for text in code.co_consts if isinstance(text, str) and text.isidentifier()]
    own = Mentions(
        frozenset([*code.co_names, *strings]),
        frozenset(step.argval for step in loads if step.offset in offsets),
        frozenset(step.argval for step in before_is if step.opname in _OUTER_LOADS),
        frozenset(step.argval for step in stores if step.opname == "STORE_ATTR"),
        frozenset(step.argval for step in steps if step.opname == "IMPORT_NAME"),
    )
    inner = [mentions_in(item) for item in code.co_consts if isinstance(item, CodeType)]
    return Mentions(*[frozenset().union(*sets) for sets in zip(own, *inner, strict=True)])
