"""One breadth-first pass over everything that some functions can reach.

The pass yields *tokens*, which describe the captured values and key the recordings. It also yields
*checks*: Python conditions that `watch` compiles, and that tell cheaply on a later call that the
tokens would come out the same.

A class of this library can limit the walk to some of its attributes, by listing them in
`__lumigrad_watch__`.
"""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import enum
import gc
import hashlib
import importlib.util
import io
import operator
import os
import random
import sys
import types
import weakref
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from .._autodiff.boundary import Kind
from .._core import DeviceValue
from .._core.bytecode import (
    ANY_KEY,
    COLLECTING_METHODS,
    STORED,
    UPDATED,
    WHOLE,
    Use,
    names_in,
    reads,
    reads_whole,
    uses_by_key,
)
from .._core.origins import (
    LIBRARY_NAME,
    Origin,
    module_of,
    package_of,
)
from .._numpy_api import TracedArray, is_resident
from .contents import BYTE_BUFFERS, LARGE, ByIdentity, constant_token, pickled
from .objects import (
    CONSTANT_BASES,
    WRAPPED,
    Label,
    empty_slots,
    has_hidden_state,
    is_extension,
    is_frozen_dataclass,
    is_plain_namespace,
    label_text,
    may_hold_data,
    stored_attributes,
)
from .refusal import Unrecordable
from .usage import Usage

# A condition's format, and then the objects that fill its fields: ("{} is {}", a, b).
Check = tuple[Any, ...]

MOST_OBJECTS = 50_000
MOST_FUNCTIONS = 300  # of any one package but the function's own

# Effects compares the states of these before and after a recording.
_GENERATORS = (
    *(np.random.Generator, np.random.BitGenerator, np.random.SeedSequence, np.random.RandomState),
    random.Random,
)

_DICTS = (dict, defaultdict, OrderedDict, Counter)
_DICT_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_COMPARED_BY_CONTENTS = (np.ndarray, dict, list, set, frozenset, deque)
_COLLECTIONS = (dict, list, tuple, set, frozenset, deque, types.MappingProxyType)
_UNWATCHED_PACKAGES = tuple(
    f"{LIBRARY_NAME}.{package}" for package in ("_core", "_executors", "_numpy_api")
)


def all_same(items: Iterable[object], before: tuple[object, ...]) -> bool:
    return all(map(operator.is_, items, before))


def _read_any_attribute(owner: object) -> object:
    """Never called. Adding its code to the walk makes every attribute count as read, for a read
    whose name cannot be seen, as that of `operator.attrgetter`."""
    return vars(owner)


class TooMuchCode(Exception):
    def __init__(self, package: str) -> None:
        self.package = package


class Walk:
    """The constructor does the walk. It follows the attributes that `usage` says may be read."""

    def __init__(self, roots: Iterable[tuple[str, object]], usage: Usage) -> None:
        self._usage = usage
        self.tokens: list[object] = []
        self.labels: list[Label] = []  # one for each token
        self.checks: list[Check] = []
        self.objects: list[object] = []  # all that were met, apart from constants
        self.positions: dict[int, int] = {}  # in `objects`, by id
        self.codes: dict[types.CodeType, None] = {}
        self.arrays: list[tuple[Label, np.ndarray]] = []
        self.cells: list[tuple[Label, Any]] = []  # of device arrays
        self.foreign: list[tuple[Label, object]] = []  # may be generators or iterators
        # Cells, dicts, lists and objects that the code may store into, with the names if known.
        self.holders: list[tuple[Label, Any, Iterable[str] | None]] = []
        self.unread_modules: dict[str, None] = {}  # whose code the functions may run
        self.unwatchable: list[Label] = []  # objects with state that cannot be seen
        self.compared: list[tuple[Label, int]] = []  # large contents, with their bytes
        self._functions: Counter[str] = Counter()  # by package, the function's own first
        self._instances: dict[type, dict[int, tuple[object, Label]]] = defaultdict(dict)
        self._followed: set[int | str] = set()  # compared objects by id, and modules by name
        self._strings: set[str] = set()
        self._seen: set[tuple[int, Use]] = set()
        self._queue: deque[tuple[object, Use, Label]] = deque()
        for name, root in roots:
            self._enqueue(root, WHOLE, (None, "{}", name))
        while self._queue:
            while self._queue:
                self._visit(*self._queue.popleft())
            self._compared_fields()
            self._modules_found_by_name()

    def _token(self, token: object, label: Label) -> None:
        self.tokens.append(token)
        self.labels.append(label)

    def _enqueue(self, value: object, use: Use, label: Label) -> None:
        """A constant's token is its value. Any other object's is its number in `objects`, so the
        tokens also show which names refer to the same object."""
        token = constant_token(value)
        if token is None:
            position = self.positions.setdefault(id(value), len(self.objects))
            if position == len(self.objects):
                self.objects.append(value)
                if position > MOST_OBJECTS:
                    raise Unrecordable(
                        f"it reaches more than {MOST_OBJECTS} objects through {label_text(label)}, "
                        "too many to check on each call",
                        "Keep the data in arrays, or pass it as an argument.",
                    )
            if (id(value), use) not in self._seen:
                self._seen.add((id(value), use))
                self._queue.append((value, use, label))
            token = position
        elif type(value) is str:
            self._strings.add(value)
        self._token((label[2], token), label)

    def _slot(self, value: object, use: Use, label: Label, owner: object, *check: object) -> None:
        """A variable, attribute or item of `owner` that holds `value`. `check` is the condition
        that it still does, with its last field left open for `value`."""
        if use == STORED:
            return
        if not reads(use) and constant_token(value) is not None:
            # A counter that is only incremented cannot affect the result, so it is not watched.
            # Its owner is in the key, so that a function with another counter runs at least once.
            self._token(ByIdentity(owner), label)
            return
        if check:
            self.checks.append((*check, value))
        self._enqueue(value, use, label)

    def _note_unread(self, module_name: object) -> None:
        """Note that the function may run code of this module, which is not read."""
        self.unread_modules[module_name if isinstance(module_name, str) else "__main__"] = None

    def _visit(self, value: Any, use: Use, label: Label) -> None:
        kind = type(value)
        if kind is types.FunctionType:
            self._function(value, label)
        elif isinstance(value, types.ModuleType):
            self._token(ByIdentity(value), label)
            if self._usage.origin(value.__name__) is Origin.USER:
                self._namespace(value, vars(value), label)
            if self._usage.origin(value.__name__) is not Origin.USER or is_extension(value):
                self._note_unread(value.__name__)
        elif isinstance(value, type):
            self._class(value, label, constructed=use != UPDATED)
        elif kind is np.ndarray or kind is np.memmap:
            self._array(value, label)
        elif kind is DeviceValue or is_resident(value):
            self._device_array(value, label)
        elif kind in _DICTS or kind is list or kind is tuple:
            self._container(value, use, label)
        elif kind in (set, deque) and not reads(use):
            self._token(ByIdentity(value), label)
        elif kind in WRAPPED:
            self._token(kind, label)
            for name in WRAPPED[kind]:
                self._enqueue(getattr(value, name), WHOLE, (label, ".{}", name))
        elif kind in (types.BuiltinMethodType, types.MethodWrapperType):
            self._token(value.__name__, label)
            collects = value.__name__ in COLLECTING_METHODS
            self._enqueue(value.__self__, UPDATED if collects else WHOLE, label)
            self._note_unread(getattr(value, "__module__", None) or "builtins")
        elif kind in (np.ufunc, np.errstate, Kind):
            self._token(ByIdentity(value), label)
            for wrapped in filter(callable, gc.get_referents(value) if kind is np.ufunc else ()):
                self._enqueue(wrapped, WHOLE, label)  # the function that np.frompyfunc was given
        elif value is os.environ:
            self._snapshot(lambda variables: tuple(variables.items()), value, label)
        elif kind in _DICT_VIEWS:
            self._items(value.mapping, label)
        elif kind is contextvars.ContextVar:
            self._token(ByIdentity(value), label)
            self._slot(value.get(None), WHOLE, label, value, "{}.get(None) is {}", value)
        elif kind is operator.attrgetter or kind is operator.methodcaller:
            self.codes[_read_any_attribute.__code__] = None
            self._hidden_contents(value, label)
        elif kind is weakref.ref:
            self._slot(value(), WHOLE, label, value, "{}() is {}", value)
        else:
            self._instance(value, label)

    def _function(self, function: types.FunctionType, label: Label) -> None:
        code, namespace = function.__code__, function.__globals__
        package = package_of(namespace.get("__name__"))
        origin = self._usage.origin(package)
        self._token(code, label)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        positional = code.co_varnames[: code.co_argcount]
        defaults = dict(zip(positional[::-1], (function.__defaults__ or ())[::-1], strict=False))
        if origin is not Origin.USER:
            # Its code is not read, but it may wrap the user's functions and arrays.
            held = {**defaults, **(function.__kwdefaults__ or {})}
            for name, cell in cells.items():
                with contextlib.suppress(ValueError):
                    held[name] = cell.cell_contents
            if origin is Origin.FOREIGN:
                self._token(ByIdentity(function), label)
                self._note_unread(namespace.get("__name__"))
                if hasattr(function, "dispatch"):  # functools.singledispatch
                    self._enqueue(getattr(function, "registry", None), WHOLE, label)
            for name, value in held.items():
                if origin is Origin.LIBRARY or callable(value) or type(value) is np.ndarray:
                    self._enqueue(value, WHOLE, (None, "{}", name))
            return
        self._functions[package] += code not in self.codes
        is_own = package in ("__main__", next(iter(self._functions)))
        if self._functions[package] > MOST_FUNCTIONS and not is_own:
            raise TooMuchCode(package)
        self.codes[code] = None
        names = names_in(code)
        self.checks.append(("{}.__code__ is {}", function, code))
        if defaults:
            self.checks.append(("{}.__defaults__ is {}", function, function.__defaults__))
        for name, value in defaults.items():
            self._slot(value, names.variables.get(name, STORED), (None, "{}", name), code)
        for name, value in (function.__kwdefaults__ or {}).items():
            check = ("{}.__kwdefaults__[{}] is {}", function, name)
            self._slot(value, names.variables.get(name, STORED), (None, "{}", name), code, *check)
        for name, cell in cells.items():
            use, named = names.variables.get(name, WHOLE), (None, "{}", name)
            if use >= STORED:
                self.holders.append((named, cell, None))
            try:
                value = cell.cell_contents
            except ValueError:
                self.checks.append(("{} == {}", cell, types.CellType()))
            else:
                self._slot(value, use, named, cell, "{}.cell_contents is {}", cell)
        used = names.globals
        # The vocabulary leaves out the attributes of `np`, which is right only if that is NumPy.
        if "np" in used and not self._is_foreign_module(namespace.get("np", np)):
            self.codes[_read_any_attribute.__code__] = None
        if names.any_global:
            self.checks.append(("len({}) == {}", namespace, len(namespace)))
            used = used | {name: WHOLE for name in namespace if not name.startswith("__")}
        for name, use in used.items():
            named = (None, "{}", name)
            if use >= STORED:
                self.holders.append((named, namespace, (name,)))
            if name in namespace:
                self._slot(namespace[name], use, named, namespace, "{}[{}] is {}", namespace, name)
            elif reads(use):
                self.checks.append(("{} not in {}", name, namespace))
        for name in names.imports:
            self._import(name, namespace.get("__package__"))
        if not {"environ", "getenv"}.isdisjoint([*names.attributes, *names.globals]):
            self._enqueue(os.environ, WHOLE, (None, "{}", "os.environ"))
        if vars(function) or not {"getattr", "hasattr"}.isdisjoint(names.globals):
            self._namespace(function, vars(function), label)

    def _is_foreign_module(self, value: object) -> bool:
        is_module = isinstance(value, types.ModuleType)
        return is_module and self._usage.origin(vars(value).get("__name__")) is Origin.FOREIGN

    def _import(self, name: str, package: str | None) -> None:
        with contextlib.suppress(ImportError):
            name = importlib.util.resolve_name(name, package)
        for module in dict.fromkeys([package_of(name), name]):
            if self._usage.origin(module) is Origin.USER:
                check = ("{}.get({}) is {}", sys.modules, module)
                self._slot(sys.modules.get(module), WHOLE, (None, "{}", module), None, *check)
            else:
                self._note_unread(module)

    def _modules_found_by_name(self) -> None:
        """Code that uses `importlib` or `sys.modules` may reach any loaded module whose name, or
        the last part of it, is a string in that code or among the captured values."""
        written = [names_in(code).module_names for code in self.codes]
        if all(strings is None for strings in written):
            return
        texts = {text.rpartition(".")[2] for strings in written for text in strings or ()}
        texts |= {text.rpartition(".")[2] for text in self._strings}
        self.checks.append(("len({}) == {}", sys.modules, len(sys.modules)))  # a call may load it
        for name in list(sys.modules):
            if name.rpartition(".")[2] in texts and name not in self._followed:
                self._followed.add(name)
                if self._usage.origin(name) is Origin.USER:
                    self._import(name, None)

    def _compared_fields(self) -> None:
        """Watch all fields of the dataclasses and namespaces that may be compared."""
        for peers in self._instances.values():
            for owner, label in peers.values():
                if not self._usage.may_compare_fields(owner, len(peers) > 1):
                    break
                if id(owner) not in self._followed:
                    self._followed.add(id(owner))
                    self._watch_attributes(owner, lambda name, value: WHOLE, label)

    def _namespace(self, owner: object, entries: Mapping[str, object], label: Label) -> None:
        """The named attributes of a user's module or function."""
        self.checks.append(("len({}) == {}", entries, len(entries)))
        self.holders.append((label, owner, self._usage.stored_names))
        for name, value in list(entries.items()):
            if use := self._usage.of_name(name):
                self._slot(value, use, (label, ".{}", name), owner, "{}[{}] is {}", entries, name)

    def _class(self, kind: type, label: Label, constructed: bool) -> None:
        self._token(ByIdentity(kind), label)
        if Origin.USER in self._usage.origins(type(kind)):
            self._enqueue(type(kind), UPDATED, label)
        origins = self._usage.origins(kind)
        for base in kind.__mro__:
            if self._usage.origin(module_of(base)) is Origin.FOREIGN or has_hidden_state(base):
                self._note_unread(module_of(base))
        if Origin.USER not in origins:
            return
        if issubclass(kind, enum.Enum) and constructed:  # a call or a loop gives any member
            for name, member in kind.__members__.items():
                self._enqueue(member, WHOLE, (label, ".{}", name))
        for base in kind.__mro__:
            if self._usage.origin(module_of(base)) is not Origin.USER:
                continue
            entries, named = vars(base), (None, "{}", base.__name__)
            self.checks.append(("len({}) == {}", entries, len(entries)))
            self.holders.append((named, base, self._usage.stored_names))
            for name, value in list(entries.items()):
                if use := self._usage.of_member(kind, base, name, constructed):
                    check = ("{}[{}] is {}", entries, name)
                    self._slot(value, use, (named, ".{}", name), base, *check)

    def _array(self, array: np.ndarray, label: Label) -> None:
        self.arrays.append((label, array))
        if array.dtype == object:
            items = tuple(array.flat)
            self.checks.append(("{}({}.flat, {})", all_same, array, items))
            for position, item in enumerate(items):
                self._enqueue(item, WHOLE, (label, ".flat[{}]", position))
        elif array.dtype.hasobject:  # strings of any length, or records that hold objects
            self._hidden_contents(array, label)

    def _device_array(self, array: Any, label: Label) -> None:
        """Its contents are never read: a write either raises its cell's version, or replaces its
        data."""
        if isinstance(array, TracedArray):
            view, cell = array.cell_view, array.cell_view.cell
            self.cells.append((label, cell))
            self._token(
                (ByIdentity(cell), cell.version, view.shape, view.offset, view.strides), label
            )
            self.checks.append(
                ("{}.cell_view is {} and {}.version == {}", array, view, cell, cell.version)
            )
        elif type(array) is DeviceValue:
            self._token(ByIdentity(array.data), label)
            self.checks.append(("{}.data is {}", array, array.data))
        else:
            self._token(ByIdentity(array), label)

    def _container(self, container: Any, use: Use, label: Label) -> None:
        """A dict, list or tuple. If the code reads only some fixed keys, only those are watched."""
        is_dict = isinstance(container, dict)
        if type(container) is not tuple:
            self.holders.append((label, container, None))
        if reads_whole(use):
            self._items(container, label)
            return
        self._token(type(container) if reads(use) else ByIdentity(container), label)
        by_key = uses_by_key(use)
        if ANY_KEY in by_key:  # `table[key] += x` changes an array in place
            for key, item in container.items() if is_dict else enumerate(container):
                if isinstance(item, np.ndarray):
                    by_key[key] = by_key.get(key, UPDATED) | by_key[ANY_KEY]
            del by_key[ANY_KEY]
        for key, item_use in by_key.items():
            named = (label, "[{!r}]", key)
            if key in (container if is_dict else range(-len(container), len(container))):
                item = container[key]
                if reads(item_use) or constant_token(item) is None:
                    check = ("{}.get({}) is {}" if is_dict else "{}[{}] is {}", container, key)
                    self._slot(item, item_use, named, container, *check)
            elif reads(item_use):
                self.checks.append(
                    ("{} not in {}", key, container)
                    if is_dict
                    else ("len({}) == {}", container, len(container))
                )

    def _items(self, container: Any, label: Label) -> None:
        items = tuple(container)
        self._token((type(container), len(items)), label)
        if not isinstance(container, tuple | frozenset):
            check = "len({0}) == {1} and {2}({0}, {3})"
            self.checks.append((check, container, len(items), all_same, items))
        if not isinstance(container, Mapping):
            for position, item in enumerate(items):
                self._enqueue(item, WHOLE, (label, "[{}]", position))
            return
        values = tuple(container.values())
        self.checks.append(("{}({}.values(), {})", all_same, container, values))
        if isinstance(container, defaultdict):
            self._enqueue(container.default_factory, WHOLE, (label, ".{}", "default_factory"))
        for key, item in zip(items, values, strict=True):
            self._enqueue(key, WHOLE, (label, " (the {})", "keys"))
            self._enqueue(item, WHOLE, (label, "[{!r}]", key if constant_token(key) else "..."))

    def _instance(self, value: Any, label: Label) -> None:
        kind = type(value)
        origins = self._usage.origins(kind)
        # A class is visited without its constructors when only an instance of it is in reach.
        self._enqueue(kind, UPDATED, (None, "{}", kind.__name__))
        is_foreign = origins <= {Origin.FOREIGN} and not is_plain_namespace(value)
        if (is_foreign and not isinstance(value, _COMPARED_BY_CONTENTS)) or isinstance(
            value, CONSTANT_BASES
        ):
            self._token(ByIdentity(value), label)
        if Origin.FOREIGN in origins or (isinstance(value, Iterator) and has_hidden_state(kind)):
            self.foreign.append((label, value))
        if isinstance(value, np.ndarray):
            self._array(value, label)
        elif isinstance(value, _COLLECTIONS):
            self._items(value, label)
        elif isinstance(value, BYTE_BUFFERS):
            self._snapshot(bytes, value, label)
        elif isinstance(value, io.StringIO | io.BytesIO) and self._usage.of_name("getvalue"):
            self._snapshot(kind.getvalue, value, label)
        elif isinstance(value, (*_GENERATORS, io.IOBase)):
            return
        elif is_foreign and hasattr(kind, "__array__"):
            # A data frame fills caches in its attributes as it is used, but pickles without them.
            self._hidden_contents(value, label)
            return
        elif has_hidden_state(kind) and may_hold_data(value):
            self._hidden_contents(value, label)
        if origins == {Origin.LIBRARY} and getattr(value, "__dict__", {}).get("opaque"):
            # An opaque function runs on every replay, and sees its captured values for itself.
            for name in kind.__lumigrad_watch__:
                self._token(ByIdentity(getattr(value, name)), label)
                self.checks.append(("getattr({}, {}) is {}", value, name, getattr(value, name)))
        elif not kind.__module__.startswith(_UNWATCHED_PACKAGES):
            self._attributes(value, origins, label)

    def _hidden_contents(self, value: object, label: Label) -> None:
        """State that no attribute shows is compared by its pickle."""
        contents = pickled(value)
        if contents is None:
            self._token(ByIdentity(value), label)
            self.unwatchable.append(label)
            return
        self._token(hashlib.sha256(contents).digest(), label)
        self.checks.append(("{}({}) == {}", pickled, value, contents))
        if len(contents) > LARGE:
            self.compared.append((label, len(contents)))

    def _snapshot(self, contents: Callable[[Any], Hashable], value: object, label: Label) -> None:
        self._token(contents(value), label)
        self.checks.append(("{}({}) == {}", contents, value, self.tokens[-1]))

    def _attributes(self, owner: Any, origins: set[Origin], label: Label) -> None:
        kind = type(owner)
        is_fixed = is_frozen_dataclass(kind) and origins == {Origin.LIBRARY}
        listed = getattr(kind, "__lumigrad_watch__", None)
        if listed is None and is_fixed:
            listed = [field.name for field in dataclasses.fields(owner)]
        if Origin.USER in origins:  # reloading a module in a notebook gives objects a new class
            self.checks.append(("type({}) is {}", owner, kind))

        def use_of_listed(name: str, value: object) -> Use | None:
            return WHOLE if name in (listed or ()) else None

        if listed is None:
            self._new_attributes(owner, origins, label)
            self._instances[kind][id(owner)] = owner, label
        use_of = self._usage.of_attributes(owner) if listed is None else use_of_listed
        self._watch_attributes(owner, use_of, label, is_fixed)

    def _watch_attributes(
        self,
        owner: object,
        use_of: Callable[[str, object], Use | None],
        label: Label,
        is_fixed: bool = False,
    ) -> None:
        for name, value, in_slot in stored_attributes(owner):
            if use := use_of(name, value):
                form = "getattr({}, {}) is {}" if in_slot else "{}.__dict__[{}] is {}"
                check = () if is_fixed else (form, owner, name)
                self._slot(value, use, (label, ".{}", name), owner, *check)

    def _new_attributes(self, owner: object, origins: set[Origin], label: Label) -> None:
        """Watch for attributes that `owner` does not have yet."""
        if Origin.USER in origins or is_plain_namespace(owner):
            self.holders.append((label, owner, self._usage.stored_names))
            for name in filter(self._usage.of_name, empty_slots(owner)):
                self.checks.append(("{} in {}({})", name, empty_slots, owner))
        if hasattr(owner, "__dict__"):
            self.checks.append(("len({}.__dict__) == {}", owner, len(vars(owner))))
