"""Looking into captured objects without running their code, and naming what is found."""

import contextlib
import dataclasses
import enum
import functools
import importlib.machinery
import struct
import threading
import types
from collections.abc import Iterator

from .._core.origins import OUTPUT_PACKAGES, package_of

# The name of a captured value, such as `self.weights[0]`: (the owner's label or None, a format, the
# name to put in it). It becomes text only if a message needs it.
Label = tuple["Label | None", str, object]
CONSTANT_BASES = (int, float, str, enum.Enum)
# The attributes through which the standard library's wrappers hold what they wrap.
WRAPPED: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    slice: ("start", "stop", "step"),
}


def label_text(label: Label | None) -> str:
    parts = []
    while label is not None:
        label, form, name = label
        parts.append(form.format(name))
    return "".join(reversed(parts))


def is_plain_namespace(value: object) -> bool:
    """Whether this object of the standard library holds nothing but the user's own values."""
    kind = type(value)
    return kind in (types.SimpleNamespace, threading.local) or kind.__module__ in (
        "argparse",
        "collections",
    )


def is_frozen_dataclass(item: object) -> bool:
    """For a class or an instance."""
    return getattr(getattr(item, "__dataclass_params__", None), "frozen", False)


def is_generated(kind: type, method: object) -> bool:
    """Whether `dataclass` wrote the method; its `__eq__` names fields that nothing else reads."""
    code = getattr(method, "__code__", None)
    return dataclasses.is_dataclass(kind) and code is not None and code.co_filename == "<string>"


def stored_attributes(owner: object) -> Iterator[tuple[str, object, bool]]:
    """Each attribute's name and value, and whether it is a slot. No property runs."""
    kind = type(owner)
    if kind.__dictoffset__ or isinstance(owner, threading.local):
        for name, value in list(getattr(owner, "__dict__", {}).items()):
            if isinstance(name, str):
                yield name, value, False
    for name, member in _slots(kind):
        with contextlib.suppress(AttributeError):
            yield name, member.__get__(owner), True


def has_hidden_state(kind: type) -> bool:
    """Whether its instances are larger than their attributes need, as those written in C are."""
    pointers = len(list(_slots(kind))) + (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    return kind.__basicsize__ > object.__basicsize__ + pointers * struct.calcsize("P")


def empty_slots(owner: object) -> list[str]:
    names = [name for name, _ in _slots(type(owner))]
    filled = {name for name, _, _ in stored_attributes(owner)} if names else set()
    return [name for name in names if name not in filled]


def _slots(kind: type) -> Iterator[tuple[str, types.MemberDescriptorType]]:
    for base in kind.__mro__:
        if "__slots__" in vars(base):
            for name, member in vars(base).items():
                if isinstance(member, types.MemberDescriptorType):
                    yield name, member


def is_extension(module: types.ModuleType) -> bool:
    loader = getattr(vars(module).get("__spec__"), "loader", None)
    return isinstance(loader, importlib.machinery.ExtensionFileLoader)


def may_hold_data(value: object) -> bool:
    """Whether an object written in C may hold numbers that a result depends on. Functions,
    descriptors and locks do not, and iterators are left to `effects`."""
    kind = type(value)
    is_code = (callable(value) and hasattr(value, "__name__")) or hasattr(kind, "__get__")
    is_plain = is_plain_namespace(value) or isinstance(
        value, (*CONSTANT_BASES, Iterator, BaseException)
    )
    return not (is_code or is_plain or package_of(kind.__module__) in ("_thread", *OUTPUT_PACKAGES))
