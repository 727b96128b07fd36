"""What becomes of the traced values that a function stored in arrays and objects made outside it.

They stay until the transformation ends, since the code around the function may use them. Then:

- If their numbers are known, those take their place, as a plain call would leave them.
- Otherwise, scratch space gets its old contents back. That is what each call writes before it reads
  it. A compiled gradient therefore does not see its own captured values change.
- State, which the next call would read, is never dropped. A tape has to give up or record again.
"""

from __future__ import annotations

import threading
from types import FunctionType

import numpy as np

from .._autodiff.chain_rule import JVPTracer
from .._core import Level, Tracer, Value, active, peek, trees
from .._core.bytecode import stored_at_once
from .._core.errors import ArgumentTypeError, TraceError
from .._numpy_api import Traced, wrap_like
from .._tape.recorder import Recorder
from .memory import Memory
from .patches import lock
from .proxies import Proxy, is_traced, target_of
from .reachable import MISSING, Reachable, Slot, SlotId
from .rebinding import Rebinding, proxies_in
from .substitutes import Substitute

_STATE = "state that a traceable function keeps in an array made outside it"


def expiry_level() -> Level | None:
    """The level at whose end the present traced values expire. None if only a tape is running,
    since a tape deals with stored values itself."""
    if active.body is not None:
        return active.body
    return next((level for level in active.levels if not isinstance(level, Recorder)), None)


def _primal(value: Value) -> Value:
    while isinstance(value, JVPTracer):
        value = value.primal
    return value


def _known(value: Value) -> np.ndarray | None:
    """The numbers of a value that is not traced, or is on the running tape."""
    return (
        None if isinstance(value, Tracer) and not isinstance(value.level, Recorder) else peek(value)
    )


def demote(memory: Memory, only_tape: bool) -> None:
    """Make a promoted memory plain again. `only_tape` says that no other transformation ran."""
    value = _primal(memory.traced.value)
    if not memory.external:
        if not only_tape and (known := _known(value)) is not None:
            memory.store_numbers(known, _STATE)
    elif only_tape or (not isinstance(value, Tracer) and not active.levels):
        memory.store_numbers(value, _STATE)
    elif not memory.carries_state(_known(value) if memory.was_read_first else None):
        memory.restore()
    elif _known(value) is not None:
        memory.store_numbers(value, _STATE)
    else:
        raise TraceError(
            "a traceable function reads an array that was made outside it and then changes it, "
            "under lg.vmap or in the body of a loop. Pass the array in and return the new one, "
            "or work on a copy."
        )


class _FirstAccess:
    """A descriptor that is put in a class for the length of a call. It notes, for each instance,
    whether the attribute is read before it is set."""

    def __init__(self, owner: type, name: str) -> None:
        self.slot = Slot(owner, name)
        self.previous = self.slot.get()
        self.default = getattr(owner, name, MISSING)
        self.is_read_first: dict[tuple[int, int], bool] = {}  # by thread and instance
        self.users = 0

    def __get__(self, instance: object, owner: type | None = None) -> object:
        value = self.default
        if instance is not None:
            self.is_read_first.setdefault((threading.get_ident(), id(instance)), True)
            value = vars(instance).get(self.slot.key, value)
        if value is MISSING:
            kind = self.slot.holder.__name__
            raise AttributeError(f"{kind!r} object has no attribute {self.slot.key!r}")
        return value

    def __set__(self, instance: object, value: object) -> None:
        self.is_read_first.setdefault((threading.get_ident(), id(instance)), False)
        vars(instance)[self.slot.key] = value

    def __delete__(self, instance: object) -> None:
        if vars(instance).pop(self.slot.key, MISSING) is MISSING:
            raise AttributeError(self.slot.key)


class Assignments:
    """Finds the variables that a function assigned, by comparing with what they held before it ran.
    Under a tape it also finds which were assigned before any read, as those are scratch space."""

    def __init__(self, reachable: Reachable, rebindings: list[Rebinding], f: object) -> None:
        self._before = {identity: (slot, slot.get()) for identity, slot in reachable.slots.items()}
        self._originals = {rebinding.slot.identity: rebinding.original for rebinding in rebindings}
        self._observed: dict[SlotId, tuple[_FirstAccess, tuple[int, int]]] = {}
        self._overwritten: set[SlotId] = set()
        if isinstance(active.levels[0], Recorder):
            with lock:
                for instance in reachable.instances:
                    if hasattr(instance, "__dict__"):
                        for name in reachable.stored_attributes:
                            self._observe(instance, name)
            # Such as `settings["rate"] = k` on the first line of a wrapper.
            if type(f) is FunctionType:
                runs_code = {
                    reachable.name_of(at)
                    for at, (_, item) in self._before.items()
                    if _runs_code(item)
                }
                names = stored_at_once(f.__code__, runs_code)
                unobserved = self._before.keys() - self._observed.keys()
                self._overwritten = {at for at in unobserved if reachable.name_of(at) in names}

    def _observe(self, instance: object, name: str) -> None:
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
        """Take the derivatives out of what the function assigned. Scratch space gets its old value
        back, and so does everything if the function `failed`."""
        for identity, (slot, before) in self._before.items():
            now = slot.get()
            if now is before or now is MISSING:
                continue
            is_new = type(now) is Proxy and (before is None or before is MISSING)
            if is_new and not failed and identity not in self._overwritten:
                continue  # work space that is made on first use stays, as a plain array
            proxies = proxies_in(before)
            unread = bool(proxies) and not any(proxy._memory.was_read_first for proxy in proxies)
            is_scratch = unread or identity in self._overwritten
            holds_arrays = type(now) is Proxy or any(map(is_traced, _leaves(now)))
            if holds_arrays and (failed or (is_scratch and active.levels)):
                slot.set(self._originals.get(identity, before))
            elif holds_arrays:
                slot.set(trees.map_leaves(_without_derivative, now))


def _runs_code(item: object) -> bool:
    """Whether calling `item`, or reading it from a class, may run the user's code."""
    if issubclass(type(item), Substitute):
        return type(item) is not Substitute
    return callable(item) or hasattr(type(item), "__get__")


def _leaves(item: object) -> list[object]:
    try:
        return trees.leaves(item)
    except ArgumentTypeError:  # it contains itself
        return []


def _without_derivative(item: object) -> object:
    """`item` as plain numbers. A value of the tape stays one, so that the tape sees it stored."""
    item = target_of(item)
    if not isinstance(item, Traced):
        return item
    value = _primal(item.value)
    if isinstance(value, Tracer) and value.level.finished:
        return item  # under lg.vmap or in a loop it had many values, so a later use raises
    return wrap_like(value, item)
