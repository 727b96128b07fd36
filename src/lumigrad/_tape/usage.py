"""Which attributes of a captured object or class the code in reach may use, and how."""

from __future__ import annotations

import argparse
import dataclasses
import types
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Generic

import numpy as np

from .._core.bytecode import STORED, WHOLE, Use, Vocabulary
from .._core.origins import OUTPUT_PACKAGES, Origin, is_standard, module_of, origin_of, package_of
from .objects import is_frozen_dataclass, is_generated, is_plain_namespace

_CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__"})
_MAKES_INSTANCES = frozenset({"type", "__class__", "replace"})
_NEVER_NUMERIC = frozenset(
    {"__repr__", "__str__", "__format__", "__del__", "__hash__", "__init_subclass__"}
    | {"__getstate__", "__setstate__", "__reduce__", "__reduce_ex__", "__annotate_func__"}
)
_METHODS = (types.FunctionType, staticmethod, classmethod, property)


class Usage:
    """Answers from the names that the code mentions, its `vocabulary`: an attribute of a user's
    object is used only if some code in reach names it. A use of None means that it is never
    touched.

    The `unread` packages are too large to read, and count as foreign.
    """

    def __init__(self, vocabulary: Vocabulary, unread: Collection[str]) -> None:
        self._vocabulary, self._unread = vocabulary, unread
        self.stored_names = [name for name, use in vocabulary.attributes.items() if use >= STORED]
        self._inherited_reads: dict[type, set[str]] = {}
        self.needs_vocabulary = False  # whether any answer has depended on it

    def origin(self, module_name: object) -> Origin:
        package = package_of(module_name)
        return Origin.FOREIGN if package in self._unread else origin_of(package)

    def origins(self, kind: type) -> set[Origin]:
        """Whose code the class is made of. `object` and `Generic` add none."""
        return {self.origin(module_of(base)) for base in kind.__mro__[:-1] if base is not Generic}

    def _has_unread_base(self, kind: type) -> bool:
        """Whether the class inherits from code that is not read, and so may use any attribute."""
        packages = [package_of(module_of(base)) for base in kind.__mro__]
        return any(self.origin(p) is not Origin.USER and not is_standard(p) for p in packages)

    def _read_by_standard_bases(self, kind: type) -> set[str]:
        """The names in the methods that `kind` inherits from the standard library and that may run.
        `UserDict` keeps a subclass's items in `data`, and `Enum` its value in `_value_`."""
        if kind not in self._inherited_reads:
            unread: dict[str, list[str]] = defaultdict(list)
            for base in kind.__mro__:
                package = package_of(module_of(base))
                if is_standard(package) and package not in OUTPUT_PACKAGES:
                    for name, member in vars(base).items():
                        code = getattr(getattr(member, "fget", member), "__code__", None)
                        unread[name] += code.co_names if isinstance(code, types.CodeType) else ()
            special = {name for name in unread if name.startswith("__")}
            called = list(
                unread.keys() & self._vocabulary.mentioned
                | special - _CONSTRUCTORS - _NEVER_NUMERIC
            )
            found = self._inherited_reads[kind] = set()
            for name in called:  # which grows on the way
                found.update(names := unread.pop(name, []))
                called += names
        return self._inherited_reads[kind]

    def of_name(self, name: str, default: Use | None = None) -> Use | None:
        """How the code uses attributes called `name`; `default` is for those it does not name."""
        self.needs_vocabulary = True
        if self._vocabulary.reflective and not name.startswith("__"):
            return WHOLE
        use = self._vocabulary.attributes.get(name, default)
        return default if use == STORED and default is not None else use

    def of_member(self, kind: type, base: type, name: str, constructed: bool) -> Use | None:
        """The use of the member `name` that `kind` inherits from `base`. `constructed` says that
        the code may call `kind`."""
        value = vars(base)[name]
        if isinstance(value, types.MemberDescriptorType):
            return None
        if not (name.startswith("__") and name.endswith("__")):
            # A package calls methods of its subclasses, such as an optimiser's `update`.
            is_called = name != "_abc_impl" and self._has_unread_base(kind)
            # NumPy calls methods too: np.sum(item) calls item.sum, and np.log(item) item.log.
            if name in self._vocabulary.mentioned and name not in self._vocabulary.attributes:
                is_called |= hasattr(np.ndarray, name) and callable(value)
                is_called |= hasattr(kind, "__add__") or hasattr(kind, "__mul__")
            return self.of_name(name, WHOLE if is_called else None)
        if name in _CONSTRUCTORS:
            copies = not _MAKES_INSTANCES.isdisjoint(self._vocabulary.mentioned)
            return WHOLE if constructed or copies else None
        if name in _NEVER_NUMERIC or is_generated(base, value):
            return None
        return WHOLE if callable(value) or isinstance(value, _METHODS) else None

    def may_compare_fields(self, owner: object, has_peer: bool) -> bool:
        """Whether `==` or `<` may read fields of `owner` that no code names. That takes a second
        object of its class: a peer that is in reach, or one that the code makes."""
        kind = type(owner)
        is_record = getattr(getattr(kind, "__dataclass_params__", None), "eq", False)
        if not (is_record or issubclass(kind, types.SimpleNamespace | argparse.Namespace)):
            return False
        self.needs_vocabulary = True
        is_made = kind.__name__ in self._vocabulary.mentioned
        return self._vocabulary.compares_objects and (has_peer or is_made)

    def of_attributes(self, owner: object) -> Callable[[str, object], Use | None]:
        """A function from an attribute's name and value to its use."""
        kind, origins = type(owner), self.origins(type(owner))
        if origins <= {Origin.FOREIGN} and not is_plain_namespace(owner):
            if package_of(kind.__module__) not in OUTPUT_PACKAGES:
                return lambda name, value: WHOLE  # its code is not read, and may use any of them
            self.needs_vocabulary = True
            return lambda name, value: self._vocabulary.attributes.get(name)
        reads_all = self._has_unread_base(kind) or is_frozen_dataclass(kind)
        read_by_bases = self._read_by_standard_bases(kind) if Origin.FOREIGN in origins else ()
        takes_scalars = "ComponentArray" in self._vocabulary.mentioned

        def use_of(name: str, value: object) -> Use | None:
            # Whoever takes a dataclass apart as a tree reads its arrays without naming them.
            is_leaf = dataclasses.is_dataclass(kind) and (
                takes_scalars or hasattr(value, "__array__")
            )
            is_wrapped = name in read_by_bases
            return self.of_name(name, WHOLE if reads_all or is_leaf or is_wrapped else None)

        return use_of
