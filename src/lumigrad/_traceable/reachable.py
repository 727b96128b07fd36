"""The variables, attributes and items that a function can reach."""

from __future__ import annotations

import builtins
import contextlib
import importlib.util
import sys
import types
from collections import deque
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple, cast

from .._core.bytecode import mentions_in
from .._core.origins import LIBRARY_NAME, is_written_in_c, package_of
from .._core.substituted import SUBSTITUTED
from .._tape.objects import WRAPPED
from .callers import ModuleKind, kind_of_module

MISSING = object()  # the value of a slot that is empty
# A longer list or dict is taken to hold data, and no code or work arrays.
MOST_ITEMS = 4096
_INERT = frozenset({int, float, complex, bool, str, bytes, type(None)})

SlotId = tuple[int, Hashable]  # the holder's id, and the key


class Slot(NamedTuple):
    """An item of a dict or a list, or an attribute of anything else."""

    holder: Any
    key: Any

    @property
    def identity(self) -> SlotId:
        return id(self.holder), self.key

    def get(self) -> Any:
        try:
            if isinstance(self.holder, dict | list):
                return self.holder[self.key]
            if isinstance(self.holder, type):
                return vars(self.holder)[self.key]
            return object.__getattribute__(self.holder, self.key)
        except (LookupError, AttributeError, ValueError):
            return MISSING

    def set(self, value: Any) -> None:
        holder, key = self
        kind: Any = type if isinstance(holder, type) else object
        if not isinstance(holder, dict | list):
            kind.__delattr__(holder, key) if value is MISSING else kind.__setattr__(*self, value)
        elif value is MISSING:
            del holder[key]
        else:
            holder[key] = value


class Reachable:
    """One walk from `roots`. It follows the globals that the code names, closures, defaults, items
    and attributes, and stops at NumPy, SciPy and the standard library."""

    def __init__(self, roots: Iterable[object], package: str) -> None:
        self.slots: dict[SlotId, Slot] = {}
        self.shadows: dict[SlotId, Slot] = {}  # globals that would hide a built-in name
        self.instances: list[object] = []  # of the user's classes
        self.called: set[str] = set()  # the names that the code calls
        self.compared_by_identity: set[tuple[int, str]] = set()
        self.stored_attributes: set[str] = set()
        # The slots of compiled packages, whose arrays cannot be replaced by proxies.
        self.compiled: set[SlotId] = set()
        self._package = package
        self._variables: dict[SlotId, str] = {}  # the names of closures' cells
        self._mentioned: set[str] = set()
        self._modules: list[dict[str, Any]] = []
        self._seen: dict[int, object] = {}
        self._queue: deque[Any] = deque(roots)
        while self._queue:
            while self._queue:
                self._visit(self._queue.popleft())
            for entries in self._modules:  # newly read code may name more of their entries
                for name in self._mentioned.intersection(entries):
                    self._slot(entries, name)

    def name_of(self, identity: SlotId) -> Hashable:
        """What the code calls a slot."""
        return self._variables.get(identity, identity[1])

    def objects(self) -> Iterable[Any]:
        """All that the walk met, but for numbers and strings."""
        return self._seen.values()

    def _kind(self, module: object) -> ModuleKind:
        """The function's own package is always read, even if it has extension modules."""
        kind = kind_of_module(module if isinstance(module, str) else None)
        return (
            ModuleKind.PYTHON
            if kind is ModuleKind.COMPILED and package_of(module) == self._package
            else kind
        )

    def _slot(self, holder: Any, key: Any) -> None:
        slot = Slot(holder, key)
        if slot.identity not in self.slots:
            self.slots[slot.identity] = slot
            self._queue.append(slot.get())

    def _visit(self, item: Any) -> None:
        kind = type(item)
        if kind in _INERT or id(item) in self._seen:
            return
        self._seen[id(item)] = item
        if kind is types.FunctionType:
            self._function(item)
        elif issubclass(kind, types.ModuleType):
            if self._kind(vars(item).get("__name__")) is not ModuleKind.EXEMPT:
                self._module(vars(item))
        elif issubclass(kind, type):
            self._class(item)
        elif kind in WRAPPED:
            self._queue.extend(getattr(item, name) for name in WRAPPED[kind])
        elif issubclass(kind, dict | list | tuple | set | frozenset | deque):
            self._container(item)
        else:
            self._instance(item)

    def _module(self, entries: dict[str, Any]) -> None:
        if self._kind(entries.get("__name__")) is ModuleKind.PYTHON:
            self._modules.append(entries)
        else:
            names = self._mentioned.intersection(entries)
            self._queue.extend(entries[n] for n in names if type(entries[n]) is types.FunctionType)

    def _function(self, function: types.FunctionType) -> None:
        entries = function.__globals__
        kind = self._kind(entries.get("__name__"))
        cells = [Slot(cell, "cell_contents") for cell in function.__closure__ or ()]
        if kind is ModuleKind.EXEMPT:  # it may be a decorator around the user's code
            held = [cell.get() for cell in cells]
            self._queue.extend([*filter(callable, held), vars(function).get("__wrapped__")])
            self._queue.append(vars(function).get("registry", {}).copy())
            return
        names = mentions_in(function.__code__)
        # In `map(float, items)` a class is called without seeming to be.
        called = names.mentioned if "map" in names.called else names.called
        self.called |= called
        self.compared_by_identity |= {(id(entries), name) for name in names.compared_by_identity}
        if kind is ModuleKind.COMPILED:
            for name in names.mentioned.intersection(entries):
                self.slots[id(entries), name] = Slot(entries, name)
                self.compiled.add((id(entries), name))
                if getattr(entries[name], "__globals__", None) is entries:
                    self._queue.append(entries[name])
            return
        self._mentioned |= names.mentioned
        self.stored_attributes |= names.stored_attributes
        for name in names.mentioned.intersection(entries):
            self._slot(entries, name)
        for name in called.intersection(SUBSTITUTED["builtins"]):
            if cast(Any, function).__builtins__.get(name) is getattr(builtins, name):
                self.shadows[id(entries), name] = Slot(entries, name)
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            self._variables[cell.identity] = name
            self._slot(*cell)
        if function.__defaults__:
            self._slot(function, "__defaults__")
        self._queue.extend([function.__kwdefaults__, vars(function) or None])
        for name in names.imported:
            with contextlib.suppress(ImportError, ValueError):
                sibling = importlib.util.resolve_name(f".{name}", entries.get("__package__"))
                self._queue.append(sys.modules.get(sibling.rstrip(".")))
            self._queue.extend(map(sys.modules.get, {name, package_of(name)}))

    def _class(self, kind: type) -> None:
        for base in kind.__mro__:
            if self._kind(base.__module__) is ModuleKind.PYTHON:
                for name in list(vars(base)):
                    if name not in ("__dict__", "__annotations__", "__dataclass_fields__"):
                        self._slot(base, name)

    def _container(self, container: Any) -> None:
        self._queue.append(type(container))
        if len(container) > MOST_ITEMS:
            return
        if not isinstance(container, dict | list):
            self._queue.extend(container)
            return
        for key in list(container) if isinstance(container, dict) else range(len(container)):
            self._slot(container, key)

    def _instance(self, item: Any) -> None:
        kind = type(item)
        if kind.__module__.startswith(f"{LIBRARY_NAME}._traceable"):
            if callable(item):  # a substitute, perhaps for a cached function of the user's
                self._queue.append(item.original)
            return
        try:
            attributes = object.__getattribute__(item, "__dict__")
        except AttributeError:
            attributes = {}
        # Cython's functions, such as those of np.random, claim a module that belongs to no package.
        is_python = self._kind(kind.__module__) is ModuleKind.PYTHON and not is_written_in_c(kind)
        if not is_python and kind is not types.SimpleNamespace:
            # Such as np.vectorize, lru_cache or a layer, which may hold the user's functions.
            if callable(item):
                self._queue.extend(filter(callable, list(attributes.values())))
            return
        self.instances.append(item)
        self._queue.extend([kind, attributes])
        for base in kind.__mro__:
            for name, member in list(vars(base).items()):
                if type(member) is types.MemberDescriptorType and not name.startswith("__"):
                    self._slot(item, name)
