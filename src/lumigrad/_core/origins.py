"""Whose code is this: the user's, this library's, or a third party's?"""

import importlib.util
import os
import sys
import sysconfig
from enum import Enum
from functools import lru_cache
from typing import Any

LIBRARY_NAME = __name__.partition(".")[0]
_INSTALLED = ("site-packages", "dist-packages")
_IMMUTABLE_TYPE = 1 << 8  # the flag of classes written in C
_STANDARD_LIBRARY = os.path.join(sysconfig.get_path("stdlib"), "")


class Origin(Enum):
    USER = "user"
    LIBRARY = "library"
    FOREIGN = "foreign"


def package_of(module_name: Any) -> str:
    return module_name.partition(".")[0] if isinstance(module_name, str) else "__main__"


def is_internal(module_name: object) -> bool:
    """Whether the module is NumPy's, SciPy's or our own. Such code sees traced values as they
    are, while all other code must not be able to tell them from plain ones."""
    return package_of(module_name) in ("numpy", "scipy", LIBRARY_NAME)


@lru_cache(maxsize=1024)
def origin_of(package: str) -> Origin:
    if package == LIBRARY_NAME:
        return Origin.LIBRARY
    if package in sys.builtin_module_names:
        return Origin.FOREIGN
    location = "" if package == "__main__" else _location(package)
    installed = any(part in _INSTALLED for part in location.split(os.sep))
    standard = location == "frozen" or location.startswith(_STANDARD_LIBRARY)
    return Origin.FOREIGN if installed or standard else Origin.USER


class _UserModules(dict[Any, bool]):
    def __missing__(self, name: Any) -> bool:
        return self.setdefault(name, origin_of(package_of(name)) is Origin.USER)


is_user_module = _UserModules()  # by a module's name


def _location(package: str) -> str:
    module = sys.modules.get(package)
    try:
        spec = importlib.util.find_spec(package) if module is None else vars(module).get("__spec__")
    except (ImportError, ValueError):
        spec = None
    if spec is None:
        return ""
    return spec.origin or next(iter(spec.submodule_search_locations or ()), "")


def module_of(kind: type) -> str:
    """Classes made by `exec` or `make_dataclass` claim a standard module that lacks them."""
    name = kind.__module__
    mutable = not kind.__flags__ & _IMMUTABLE_TYPE
    stray = name in ("builtins", "types", "abc") and not hasattr(sys.modules[name], kind.__name__)
    return "__main__" if mutable and stray else name


def may_be_user_package(package: str) -> bool:
    """Whether an installed package could be the user's own project."""
    return package not in ("numpy", "scipy") and package not in sys.stdlib_module_names


def importable_name(item: Any) -> str | None:
    """The name under which its module holds `item`. A decorator's result takes over the name of
    its function, and can then be pickled only by that name."""
    name = getattr(item, "__qualname__", "")
    found = sys.modules.get(item.__module__)
    for part in name.split("."):
        found = getattr(found, part, None)
    return name if found is item else None
