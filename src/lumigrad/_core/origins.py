"""Classifies code as the user's, our own or another library's. That goes by its module's name,
wherever it is installed."""

import sys
import sysconfig
from enum import Enum
from functools import lru_cache

LIBRARY_NAME = __name__.partition(".")[0]
_IMMUTABLE_TYPE = 1 << 8  # the flag of classes written in C

# A program writes to these, and its numbers do not depend on what they hold.
OUTPUT_PACKAGES = frozenset(
    {"logging", "warnings", "traceback", "pprint", "pdb", "tqdm", "rich", "matplotlib"}
    | {"IPython", "ipykernel", "pytest", "_pytest"}
)
# Reading the code of these would take seconds. Any other package is read like the user's own.
_LARGE_PACKAGES = frozenset(
    {"numpy", "scipy", "pandas", "polars", "pyarrow", "narwhals", "xarray", "dask", "sklearn"}
    | {"torch", "jax", "jaxlib", "numba", "sympy", "mpmath", "networkx", "mpi4py"}
)
# Standard modules whose functions depend on their arguments alone, or whose state is watched.
_PURE_MODULES = frozenset(
    {"builtins", "math", "cmath", "operator", "functools", "itertools", "collections", "abc", "re"}
    | {"dataclasses", "typing", "types", "enum", "numbers", "contextlib", "contextvars", "copy"}
    | {"fractions", "decimal", "statistics", "heapq", "bisect", "string", "argparse", "weakref"}
    | {"threading", "thread", "sys", "inspect", "future__"}
)


class Origin(Enum):
    """How much of a package the tape reads, when it looks for what a function depends on."""

    USER = "user"  # its code is read, and the globals that it names are watched
    LIBRARY = "library"  # Lumigrad
    FOREIGN = "foreign"  # only the objects that the user's code holds are watched


def package_of(module_name: object) -> str:
    return module_name.partition(".")[0] if isinstance(module_name, str) else "__main__"


def is_internal(module_name: object) -> bool:
    """Whether the module is NumPy's, SciPy's or our own. Such code sees traced values as they
    are, while all other code must not be able to tell them from plain ones."""
    return package_of(module_name) in ("numpy", "scipy", LIBRARY_NAME)


@lru_cache(maxsize=1024)
def origin_of(package: str) -> Origin:
    if package == LIBRARY_NAME:
        return Origin.LIBRARY
    is_foreign = package in _LARGE_PACKAGES or package in OUTPUT_PACKAGES or is_standard(package)
    return Origin.FOREIGN if is_foreign else Origin.USER


def is_standard(package: str) -> bool:
    """Whether it is in Python's standard library, and not a user's `wave.py` that hides it."""
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    hides = file.endswith(".py") and not file.startswith(sysconfig.get_path("stdlib"))
    return package in sys.stdlib_module_names and not hides


def may_hide_state(package: str) -> bool:
    """For code that is not read: whether its results may depend on state that nobody watches."""
    is_known = package.lstrip("_") in _PURE_MODULES or package in OUTPUT_PACKAGES
    return not (is_known or is_internal(package))


def is_written_in_c(kind: type) -> bool:
    return bool(kind.__flags__ & _IMMUTABLE_TYPE)


def module_of(kind: type) -> str:
    """The name of a class's module. One made by `exec` or `make_dataclass` claims a standard module
    that lacks it, and counts as the user's."""
    name = kind.__module__
    stray = name in ("builtins", "types", "abc") and not hasattr(sys.modules[name], kind.__name__)
    return "__main__" if stray and not is_written_in_c(kind) else name


def importable_name(item: object) -> str | None:
    """The name under which its module holds `item`. A decorator's result takes over the name of
    its function, and can then be pickled only by that name."""
    name = getattr(item, "__qualname__", "")
    found = sys.modules.get(item.__module__)
    for part in name.split("."):
        found = getattr(found, part, None)
    return name if found is item else None
