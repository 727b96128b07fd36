"""Noticing draws from NumPy's or Python's generators in a function that is traced only once."""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import os
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from types import (
    BuiltinMethodType,
    CodeType,
    FrameType,
    FunctionType,
    GeneratorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)

import numpy as np

from .origins import is_internal, package_of
from .tracebacks import warn
from .typing import Arguments, ResultT

# The search for generators is repeated on every call, so it stops after this many objects.
_MOST_OBJECTS = 200
_MOST_ITEMS = 16  # of one list, tuple or dict, from among its first `_MOST_OBJECTS`
_SOURCES = (np.random.Generator, np.random.BitGenerator, np.random.RandomState, random.Random)
_MAKERS = frozenset({"default_rng", "RandomState", "Generator"})
_DATA = (np.ndarray, np.generic, int, float, str, type(None))


def with_draw_warning(
    function: Callable[Arguments, ResultT], what: str
) -> Callable[Arguments, ResultT]:
    """Wrap `function`, so that it warns if it draws random numbers. `what` names the
    transformation, which traces it once and would use the same numbers again and again."""

    def watched(*args: Arguments.args, **kwargs: Arguments.kwargs) -> ResultT:
        search = _GeneratorSearch([function, *args, *kwargs.values()])
        if search.has_opaque_function:  # it runs on every step, so its draws are fresh
            return function(*args, **kwargs)
        before = [_state(source) for _, source in search.generators]
        with _unseeded_generators(not _MAKERS.isdisjoint(search.names)) as drawn:
            result = function(*args, **kwargs)
        pairs = zip(search.generators, before, strict=True)
        drawn += [name for (name, source), state in pairs if _state(source) != state]
        if drawn:
            warn(
                f"{what}: the function draws from {drawn[0]}, but it is traced once, so every "
                "step or member of the batch gets the same numbers. Draw from lg.random with a key "
                "for each (lg.random.split makes them), or draw outside and pass the numbers in."
            )
        return result

    return watched


def _state(source: object) -> object:
    if isinstance(source, random.SystemRandom):
        return object()  # it has no state to compare, so assume that it is used
    if isinstance(source, random.Random) or source is random:
        return source.getstate()
    if isinstance(source, np.random.Generator):
        return _state(source.bit_generator)
    if isinstance(source, np.random.BitGenerator):
        return _comparable(source.state)
    if hasattr(source, "get_rng_state"):  # PyTorch
        return source.get_rng_state().numpy().tobytes()
    if hasattr(source, "num_generated"):
        return source.num_generated
    return _comparable(source.get_state(legacy=False))  # type: ignore[attr-defined]


def _comparable(state: object) -> object:
    if isinstance(state, dict):
        return list(map(_comparable, state.values()))
    return state.tobytes() if isinstance(state, np.ndarray) else state


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> frozenset[str]:
    nested = [_names_in(item) for item in code.co_consts if isinstance(item, CodeType)]
    return frozenset(code.co_names).union(*nested)


def _is_sampler(item: object) -> bool:
    """Whether it is an engine of `scipy.stats.qmc`, which counts the points that it has given."""
    return any(base.__name__ == "QMCEngine" for base in type(item).__mro__)


def _unwrapped(member: object, owner: object) -> object:
    """The function of a property or a static or class method, or what a slot of `owner` holds."""
    if isinstance(member, MemberDescriptorType):
        with contextlib.suppress(AttributeError):  # the slot is empty
            return member.__get__(owner)
    if isinstance(member, staticmethod | classmethod):
        return member.__func__
    return member.fget if isinstance(member, property) else member


def _is_library_module(module_name: object) -> bool:
    return is_internal(module_name) or package_of(module_name) in sys.stdlib_module_names


class _GeneratorSearch:
    """A breadth-first search for random generators, from `roots` through closures, globals and the
    attributes that their code names."""

    def __init__(self, roots: list[object]) -> None:
        self.generators: list[tuple[str, object]] = [
            ("np.random", np.random),
            ("Python's random", random),
        ]
        # A frozen distribution of SciPy's keeps its generator in dist._random_state.
        self.names = {"dist", "_dist", "_random_state", "__call__", "__wrapped__"}
        self.has_opaque_function = False
        seen: set[int] = set()
        queue = list(roots)
        for item in queue:  # which grows on the way
            if isinstance(item, _DATA) or id(item) in seen:
                continue
            if len(seen) == _MOST_OBJECTS:
                break
            seen.add(id(item))
            if isinstance(item, _SOURCES) or _is_sampler(item):
                self.generators.append((f"a {type(item).__name__}", item))
            elif item is sys.modules.get("torch"):
                self.generators.append(("PyTorch's generator", item))
            else:
                queue += self._neighbours(item)

    def _neighbours(self, item: object) -> list[object]:
        kind = type(item)
        if isinstance(item, FunctionType):
            return self._of_function(item)
        if isinstance(item, MethodType):
            return [item.__func__, item.__self__]
        if isinstance(item, BuiltinMethodType | GeneratorType | staticmethod | classmethod):
            return gc.get_referents(item)
        if isinstance(item, functools.partial):
            return [item.func, *item.args, *item.keywords.values()]
        if isinstance(item, list | tuple | dict):
            items = item.values() if isinstance(item, dict) else item
            first = itertools.islice(items, _MOST_OBJECTS)
            return [part for part in first if not isinstance(part, _DATA)][:_MOST_ITEMS]
        if isinstance(item, ModuleType):
            return [] if _is_library_module(item.__name__) else self._named(vars(item))
        attributes = getattr(item, "__dict__", {}) if kind.__dictoffset__ else {}
        # This is the attribute of lg.custom_jvp and lg.custom_vjp.
        self.has_opaque_function |= attributes.get("opaque") is True
        if _is_library_module(kind.__module__):
            return self._named(attributes)
        known = 0
        while known < len(self.names):  # a method may name further methods
            known = len(self.names)
            methods = [
                _unwrapped(part, item)
                for base in kind.__mro__[:-1]
                for part in self._named(vars(base))
            ]
            for method in methods:
                if isinstance(method, FunctionType):
                    self.names |= _names_in(method.__code__)
        return methods + self._named(attributes)

    def _of_function(self, function: FunctionType) -> list[object]:
        found = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # not assigned yet
                found.append(cell.cell_contents)
        if _is_library_module(function.__globals__.get("__name__")):
            return found
        names = _names_in(function.__code__)
        self.names |= names
        return found + [function.__globals__[name] for name in names & function.__globals__.keys()]

    def _named(self, entries: Mapping[str, object]) -> list[object]:
        return [entries[name] for name in self.names & entries.keys()]


@contextlib.contextmanager
def _unseeded_generators(suspected: bool) -> Iterator[list[str]]:
    """Gives a list, which gains an entry if the system's entropy is drawn. A generator that is
    made and dropped inside the function leaves no state to compare."""
    drawn: list[str] = []
    previous = sys.getprofile()
    if not suspected or not (previous is None or callable(previous)):  # cProfile's is not callable
        yield drawn
        return

    def listen(frame: FrameType, event: str, argument: object) -> None:
        if event == "c_call" and argument is os.urandom:
            drawn.append("a new generator with no seed")
        if previous is not None:
            previous(frame, event, argument)  # type: ignore[arg-type]

    sys.setprofile(listen)
    try:
        yield drawn
    finally:
        sys.setprofile(previous)
