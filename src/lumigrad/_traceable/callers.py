"""Which code gets substitutes."""

import sys
from enum import Enum
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES

from .._core.origins import Origin, is_internal, is_standard, origin_of, package_of


class Code(Enum):
    """Kinds of module."""

    EXEMPT = "NumPy, SciPy, this library and the standard library"
    PYTHON = "any other package that is all Python"
    # Such as pandas. Its Python hands the arrays that it makes to C, which wants real ones.
    COMPILED = "a package with extension modules, or too large to read"


@cache
def kind_of_module(name: str | None) -> Code:
    package = package_of(name)
    if is_internal(name) or is_standard(package):
        return Code.EXEMPT
    if origin_of(package) is Origin.FOREIGN:
        return Code.COMPILED
    for module_name, module in sys.modules.copy().items():
        if module_name.startswith(f"{package}."):
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and file.endswith(tuple(EXTENSION_SUFFIXES)):
                return Code.COMPILED
    return Code.PYTHON
