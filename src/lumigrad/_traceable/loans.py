"""Lends substitutes and buffers to the variables that a traceable function reaches.

That covers `from numpy import zeros`, and arrays that were made before the call.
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
from .buffers import NUMBERS, Buffer, adopted, call, is_lendable, is_traced, released
from .callers import Code, kind_of_module
from .memory import running
from .patches import lock, substitute_for
from .reach import MISSING, Reach, Slot
from .substitutes import Substitute

_MOST_ITEMS = 4096
_CACHE = type(functools.cache(len))


@dataclass
class Loan:
    slot: Slot
    original: Any
    replacement: Any
    users: int = 1  # threads, and nested calls, share a loan


_loans: dict[tuple[int, Any], Loan] = {}


def replaced(item: Any, replace: Callable[[Any], Any]) -> Any:
    """`replace(item)`, or for what cannot be edited, a copy with its parts replaced."""
    kind = type(item)
    if kind is MethodType:
        parts = [item.__func__]
    elif kind is functools.partial:
        parts = [item.func, *item.args]
    elif kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        parts = list(item) if len(item) <= _MOST_ITEMS else []
    else:
        return replace(item)
    new = [replaced(part, replace) for part in parts]
    if all(after is before for after, before in zip(new, parts, strict=True)):
        return item
    if kind is MethodType:
        return MethodType(new[0], item.__self__)
    return kind(*new, **item.keywords) if kind is functools.partial else tuple.__new__(kind, new)


def stand_in(item: Any, is_called: bool = False, arrays: bool = True) -> Any:
    if arrays and is_lendable(item):
        return adopted(item, borrowed=True)
    if is_called and _is_compiled_function(item):
        return _CompiledFunction(item, "", "", has_rule=False)
    if type(item) is _CACHE:
        return _CachedFunction(item, "", "", has_rule=False)
    return substitute_for(item, is_called) or item


class _CachedFunction(Substitute):
    """A function under `lru_cache`. The cache keeps plain arrays, which are lent on the way out."""

    def __call__(self, /, *args: Any, **options: Any) -> Any:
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
            scope.cover(result)
        return replaced(result, stand_in)


def _is_compiled_function(item: object) -> bool:
    """Whether a third party compiled it, with Numba, Cython, f2py or a C compiler."""
    kind = type(item)
    if kind.__name__ in ("builtin_function_or_method", "cython_function_or_method"):
        return kind_of_module(getattr(item, "__module__", None) or "builtins") is not Code.EXEMPT
    is_numba = package_of(kind.__module__) == "numba" and hasattr(item, "py_func")
    return is_numba or kind.__name__ in ("fortran", "_FuncPtr")


class _CompiledFunction(Substitute):
    """Gets real arrays in place of buffers. For traced values, Numba's runs its Python source."""

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        if hasattr(self.original, "py_func") and is_traced([args, list(options.values())]):
            return self.original.py_func(*args, **options)
        return call(self._plainly, args, options)

    def _plainly(self, *args: Any, **options: Any) -> Any:
        # Numba reads a function's globals when it compiles it.
        with lock:
            loans = [loan for loan in _loans.values() if loan.slot.get() is loan.replacement]
            loans = [loan for loan in loans if not is_traced(loan.replacement)]
            try:
                for loan in loans:
                    loan.slot.set(loan.original)
                with untraced():
                    return self.original(*args, **options)
            finally:
                for loan in loans:
                    loan.slot.set(loan.replacement)


def lend(reach: Reach) -> list[Loan]:
    loans = []
    with lock:
        for identity, slot in {**reach.slots, **reach.shadows}.items():
            original, loan = slot.get(), _loans.get(identity)
            if loan is not None and original is loan.replacement:
                loan.users += 1
                loans.append(loan)
                continue
            shadows = original is MISSING and identity in reach.shadows
            item = getattr(builtins, slot.key) if shadows else original
            is_called = reach.name_of(identity) in reach.called
            is_called &= identity not in reach.compared_by_identity
            arrays = identity not in reach.compiled
            new = replaced(item, functools.partial(stand_in, is_called=is_called, arrays=arrays))
            if new is not item:
                slot.set(new)
                loans.append(Loan(slot, original, new))
                _loans[identity] = loans[-1]
    return loans


def take_back(loan: Loan) -> None:
    with lock:
        loan.users -= 1
        if loan.users:
            return
        if _loans.get(loan.slot.identity) is loan:
            del _loans[loan.slot.identity]
        if loan.slot.get() is loan.replacement:
            loan.slot.set(loan.original)


def _without_stand_ins(item: Any) -> Any:
    return item.original if issubclass(type(item), Substitute) else released(item)


def sweep(reach: Reach) -> None:
    """Replace the buffers and substitutes that the function stored with what they stand for."""
    with lock:
        for identity, slot in reach.slots.items():
            item = slot.get()
            if identity not in _loans and (new := replaced(item, _without_stand_ins)) is not item:
                slot.set(new)


def buffers_of(item: Any) -> list[Buffer]:
    found: list[Buffer] = []

    def note(part: Any) -> Any:
        if type(part) is Buffer:
            found.append(part)
        return part

    replaced(item, note)
    return found
