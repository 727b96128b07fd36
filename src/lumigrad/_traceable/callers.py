"""Which code gets substitutes."""

import inspect
import sys
from enum import Enum
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from types import FrameType

from .._core import active
from .._core.origins import Origin, is_internal, is_standard, origin_of, package_of
from .memory import running
from .proxies import is_traced


class ModuleKind(Enum):
    EXEMPT = "NumPy, SciPy, this library and the standard library"
    PYTHON = "any other package that is all Python"
    # Such as pandas. It hands the arrays that it makes to C code, which cannot take a proxy.
    COMPILED = "a package with extension modules, or too large to read"


@cache
def kind_of_module(name: str | None) -> ModuleKind:
    package = package_of(name)
    if is_internal(name) or is_standard(package):
        return ModuleKind.EXEMPT
    if origin_of(package) is Origin.FOREIGN:
        return ModuleKind.COMPILED
    for module_name, module in sys.modules.copy().items():
        if module_name.startswith(f"{package}."):
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and file.endswith(tuple(EXTENSION_SUFFIXES)):
                return ModuleKind.COMPILED
    return ModuleKind.PYTHON


_EXEMPT = ModuleKind.EXEMPT  # every look-up in NumPy tests for it, and an enum's members are slow


def gets_substitutes(frame: FrameType) -> bool:
    """Whether the code in `frame` runs for a traceable function. A compiled package's code counts
    only if it is that function's own, or has traced values in hand."""
    name = frame.f_globals.get("__name__")
    kind = kind_of_module(name)
    if kind is _EXEMPT:
        return False
    scope = running.scope
    if scope is None or not active.levels or frame.f_code.co_name == "<module>":
        return False
    if kind is ModuleKind.COMPILED and package_of(name) != scope.package:
        return any(map(_is_or_has_traced, frame.f_locals.values()))
    return True


def _is_or_has_traced(item: object) -> bool:
    held = inspect.getattr_static(item, "__dict__", None) and getattr(item, "__dict__", None)
    return is_traced(item) or (type(held) is dict and is_traced(list(held.values())))
