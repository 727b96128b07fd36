"""What becomes of the traced values that a function stored in arrays and objects made outside it.

They stay until the transformation ends, since the code around the function may use them. Then:

- Where there are real numbers, these take their place, as a plain call would leave them.
- Scratch space, which each call writes before it reads it, otherwise gets its old contents back.
  So a compiled gradient does not see its own captured values change.
- State, which the next call would read, is never dropped. A tape has to give up or record again.
"""

from __future__ import annotations

import threading
from types import FunctionType
from typing import Any

import numpy as np

from .._autodiff.forward import JVPTracer
from .._core import Level, Tracer, Value, active, peek, trees
from .._core.bytecode import stored_at_once
from .._core.errors import ArgumentTypeError, TraceError
from .._numpy_api import Traced, wrap_like
from .._tape.recorder import Recorder
from .buffers import Buffer, is_traced, released
from .loans import Loan, buffers_of
from .memory import Memory
from .patches import lock
from .reach import MISSING, Reach, Slot
from .substitutes import Substitute

_STATE = "state that a traceable function keeps in an array made outside it"


def last_level() -> Level | None:
    """The level at whose end the traced values that exist now are of no more use. None if that is
    a tape's, which deals with stored values itself."""
    if active.body is not None:
        return active.body
    return next((level for level in active.levels if not isinstance(level, Recorder)), None)


def _primal(value: Value) -> Value:
    while isinstance(value, JVPTracer):
        value = value.primal
    return value


def _is_real(value: Value) -> bool:
    return not isinstance(value, Tracer)


def _known(value: Value) -> np.ndarray | None:
    """The numbers of a value that is real or on the running tape."""
    on_tape = isinstance(value, Tracer) and isinstance(value.level, Recorder)
    return peek(value) if on_tape or _is_real(value) else None


def settle_memory(memory: Memory, only_tape: bool) -> None:
    """Make a buffer that took traced values plain again."""
    value = _primal(memory.traced.value)
    if not memory.borrowed:
        if not only_tape and (known := _known(value)) is not None:
            memory.keep(known, _STATE)
    elif only_tape or (_is_real(value) and not active.levels):
        memory.keep(value, _STATE)
    elif not memory.carries_state(_known(value) if memory.was_read_first else None):
        memory.restore()
    elif _known(value) is not None:
        memory.keep(value, _STATE)
    else:
        raise TraceError(
            "a traceable function reads an array that was made outside it and then changes it, "
            "under lg.vmap or in the body of a loop. Pass the array in and return the new one, "
            "or work on a copy."
        )


class _FirstAccess:
    """Stands in a class for an attribute, and notes which instances have it read before it is
    set."""

    def __init__(self, owner: type, name: str) -> None:
        self.slot = Slot(owner, name)
        self.previous = self.slot.get()
        self.default = getattr(owner, name, MISSING)
        self.is_read_first: dict[tuple[int, int], bool] = {}  # by thread and instance
        self.users = 0

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        value = self.default
        if instance is not None:
            self.is_read_first.setdefault((threading.get_ident(), id(instance)), True)
            value = vars(instance).get(self.slot.key, value)
        if value is MISSING:
            kind = self.slot.holder.__name__
            raise AttributeError(f"{kind!r} object has no attribute {self.slot.key!r}")
        return value

    def __set__(self, instance: Any, value: Any) -> None:
        self.is_read_first.setdefault((threading.get_ident(), id(instance)), False)
        vars(instance)[self.slot.key] = value

    def __delete__(self, instance: Any) -> None:
        if vars(instance).pop(self.slot.key, MISSING) is MISSING:
            raise AttributeError(self.slot.key)


class Stores:
    """The variables that a function reaches, as they were before it ran."""

    def __init__(self, reach: Reach, loans: list[Loan], f: object) -> None:
        self._before = {identity: (slot, slot.get()) for identity, slot in reach.slots.items()}
        self._originals = {loan.slot.identity: loan.original for loan in loans}
        self._observed: dict[tuple[int, Any], tuple[_FirstAccess, tuple[int, int]]] = {}
        self._overwritten: set[tuple[int, Any]] = set()
        if isinstance(active.levels[0], Recorder):
            with lock:
                for instance in reach.instances:
                    for name in reach.stored_attributes if hasattr(instance, "__dict__") else ():
                        self._observe(instance, name)
            # Such as `settings["rate"] = k` on the first line of a wrapper.
            if type(f) is FunctionType:
                runs_code = {
                    reach.name_of(at) for at, (_, item) in self._before.items() if _runs_code(item)
                }
                names = stored_at_once(f.__code__, runs_code)
                unobserved = self._before.keys() - self._observed.keys()
                self._overwritten = {at for at in unobserved if reach.name_of(at) in names}

    def _observe(self, instance: Any, name: str) -> None:
        kind = type(instance)
        found = next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)
        if type(found) is not _FirstAccess:
            if hasattr(type(found), "__get__") or kind.__module__ == "types":
                return
            found = _FirstAccess(kind, name)
            found.slot.set(found)
        found.users += 1
        slot = Slot(vars(instance), name)
        self._before[slot.identity] = slot, slot.get()
        self._observed[slot.identity] = found, (threading.get_ident(), id(instance))

    def stop_observing(self) -> None:
        with lock:
            for identity, (observer, key) in self._observed.items():
                if observer.is_read_first.get(key) is False:
                    self._overwritten.add(identity)
                observer.users -= 1
                if not observer.users and observer.slot.get() is observer:
                    observer.slot.set(observer.previous)
            self._observed.clear()

    def settle(self, failed: bool) -> None:
        """Deal with the variables that the function bound to something else."""
        for identity, (slot, before) in self._before.items():
            now = slot.get()
            if now is before or now is MISSING:
                continue
            is_new = type(now) is Buffer and (before is None or before is MISSING)
            if is_new and not failed and identity not in self._overwritten:
                continue  # work space that is made on first use stays, as a plain array
            lent = buffers_of(before)
            unread = bool(lent) and not any(buffer._memory.was_read_first for buffer in lent)
            is_scratch = unread or identity in self._overwritten
            holds_arrays = type(now) is Buffer or any(map(is_traced, _leaves(now)))
            if holds_arrays and (failed or (is_scratch and active.levels)):
                slot.set(self._originals.get(identity, before))
            elif holds_arrays:
                slot.set(trees.map_leaves(_without_derivative, now))


def _runs_code(item: object) -> bool:
    """Whether calling `item`, or reading it from a class, may run the user's code."""
    if issubclass(type(item), Substitute):
        return type(item) is not Substitute
    return callable(item) or hasattr(type(item), "__get__")


def _leaves(item: Any) -> list[Any]:
    try:
        return trees.leaves(item)
    except ArgumentTypeError:  # it contains itself
        return []


def _without_derivative(item: Any) -> Any:
    """Real numbers, or a value of the tape, which then knows that the function stored it."""
    item = released(item)
    if not isinstance(item, Traced):
        return item
    value = _primal(item.value)
    if isinstance(value, Tracer) and value.level.finished:
        return item  # lg.vmap or a loop leaves no one value, and a use of this one raises
    return wrap_like(value, item)
