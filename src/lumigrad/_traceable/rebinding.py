"""Rebinds the variables that a traceable function can reach to substitutes and proxies.

Patching modules does not cover a name from `from numpy import zeros`, or an array that was made
before the call.
"""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable
from dataclasses import dataclass
from types import MethodType
from typing import Any

import numpy as np

from .._core.origins import package_of
from .._primitives.host import untraced
from .callers import ModuleKind, kind_of_module
from .memory import running
from .patches import lock, substitute_for
from .proxies import NUMBERS, Proxy, call, can_proxy, is_traced, proxy_for, target_of
from .reachable import MISSING, MOST_ITEMS, Reachable, Slot, SlotId
from .substitutes import Substitute

_CACHED_FUNCTION = type(functools.cache(len))


@dataclass
class Rebinding:
    slot: Slot
    original: object
    replacement: object
    users: int = 1  # threads and nested calls share a rebinding, and the last one undoes it


_rebindings: dict[SlotId, Rebinding] = {}


def map_parts(item: Any, replace: Callable[[Any], Any]) -> Any:
    """`replace(item)`. A tuple, a bound method or a partial cannot be edited, so it gives a copy
    with `replace` applied to its parts. If none of them changes, it gives `item` itself."""
    kind = type(item)
    if kind is MethodType:
        if (whole := replace(item)) is not item:  # the functions of np.random are bound methods
            return whole
        parts = [item.__func__]
    elif kind is functools.partial:
        parts = [item.func, *item.args]
    elif kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        parts = list(item) if len(item) <= MOST_ITEMS else []
    else:
        return replace(item)
    new = [map_parts(part, replace) for part in parts]
    if all(after is before for after, before in zip(new, parts, strict=True)):
        return item
    if kind is MethodType:
        return MethodType(new[0], item.__self__)
    return kind(*new, **item.keywords) if kind is functools.partial else tuple.__new__(kind, new)


def replacement_for(item: Any, is_called: bool = False, arrays: bool = True) -> Any:
    """The proxy or substitute for `item`, or `item` itself if it needs none."""
    if arrays and can_proxy(item):
        return proxy_for(item, external=True)
    if is_called and _is_compiled_function(item):
        return _CompiledFunction(item, "", "", has_rule=False)
    if type(item) is _CACHED_FUNCTION:
        return _CachedFunction(item, "", "", has_rule=False)
    return substitute_for(item, is_called) or item


class _CachedFunction(Substitute):
    """A function under `lru_cache`. Its cache outlives the call, so it runs with no substitutes,
    and the arrays that it returns are treated as external."""

    def __call__(self, /, *args: object, **options: object) -> object:
        scope = running.scope
        if scope is None or is_traced([args, list(options.values())]):
            return self.original(*args, **options)
        running.scope = None
        try:
            result = self.original(*args, **options)
        finally:
            running.scope = scope
        parts = result if type(result) is tuple else [result]
        if not {*NUMBERS, np.ndarray}.issuperset(map(type, parts)):
            scope.rebind(result)
        return map_parts(result, replacement_for)


def _is_compiled_function(item: object) -> bool:
    """Whether a third party compiled it, with Numba, Cython, f2py or a C compiler."""
    kind = type(item)
    if kind.__name__ in ("builtin_function_or_method", "cython_function_or_method"):
        return (
            kind_of_module(getattr(item, "__module__", None) or "builtins") is not ModuleKind.EXEMPT
        )
    is_numba = package_of(kind.__module__) == "numba" and hasattr(item, "py_func")
    return is_numba or kind.__name__ in ("fortran", "_FuncPtr")


class _CompiledFunction(Substitute):
    """A third party's compiled function, which gets plain arrays in place of proxies. For traced
    values, a Numba function runs its Python source."""

    def __call__(self, /, *args: object, **options: object) -> object:
        if hasattr(self.original, "py_func") and is_traced([args, list(options.values())]):
            return self.original.py_func(*args, **options)
        return call(self._call_with_originals, args, options)

    def _call_with_originals(self, *args: object, **options: object) -> object:
        # Numba reads a function's globals when it compiles it, and must find no proxies there.
        with lock:
            rebindings = [
                rebinding
                for rebinding in _rebindings.values()
                if rebinding.slot.get() is rebinding.replacement
                and not is_traced(rebinding.replacement)
            ]
            try:
                for rebinding in rebindings:
                    rebinding.slot.set(rebinding.original)
                with untraced():
                    return self.original(*args, **options)
            finally:
                for rebinding in rebindings:
                    rebinding.slot.set(rebinding.replacement)


def rebind(reachable: Reachable) -> list[Rebinding]:
    """Put a replacement in each slot that needs one. The caller undoes each result."""
    rebindings = []
    with lock:
        for identity, slot in {**reachable.slots, **reachable.shadows}.items():
            original, rebinding = slot.get(), _rebindings.get(identity)
            if rebinding is not None and original is rebinding.replacement:
                rebinding.users += 1
                rebindings.append(rebinding)
                continue
            shadows = original is MISSING and identity in reachable.shadows
            item = getattr(builtins, slot.key) if shadows else original
            is_called = reachable.name_of(identity) in reachable.called
            is_called &= identity not in reachable.compared_by_identity
            arrays = identity not in reachable.compiled
            new = map_parts(
                item, functools.partial(replacement_for, is_called=is_called, arrays=arrays)
            )
            if new is not item:
                slot.set(new)
                rebindings.append(Rebinding(slot, original, new))
                _rebindings[identity] = rebindings[-1]
    return rebindings


def undo_rebinding(rebinding: Rebinding) -> None:
    with lock:
        rebinding.users -= 1
        if rebinding.users:
            return
        if _rebindings.get(rebinding.slot.identity) is rebinding:
            del _rebindings[rebinding.slot.identity]
        if rebinding.slot.get() is rebinding.replacement:
            rebinding.slot.set(rebinding.original)


def _original(item: Any) -> Any:
    return item.original if issubclass(type(item), Substitute) else target_of(item)


def remove_replacements(reachable: Reachable) -> None:
    """Wherever the function stored a proxy or a substitute, put what that stands for."""
    with lock:
        for identity, slot in reachable.slots.items():
            item = slot.get()
            if identity not in _rebindings and (new := map_parts(item, _original)) is not item:
                slot.set(new)


def proxies_in(item: object) -> list[Proxy]:
    found: list[Proxy] = []

    def note(part: object) -> object:
        if type(part) is Proxy:
            found.append(part)
        return part

    map_parts(item, note)
    return found
