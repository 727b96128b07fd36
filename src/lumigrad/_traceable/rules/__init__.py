"""What each substitute does with traced values.

A rule has the name and the parameters of the function that it stands for, and is listed in its
module's `__all__`. If that name is one of Python's built-ins, the rule has an underscore after it.
"""

import importlib
from functools import cache

from ..._core.typing import Function

# The rules for `scipy.linalg` are in `linalg.py`, and so on. These are the exceptions.
_FILES = {
    "builtins": "python",
    "math": "python_math",
    "cmath": "python_cmath",
    "numpy.lib.stride_tricks": "numpy",
    "numpy.polynomial.chebyshev": "polynomial",
    "numpy.polynomial.legendre": "polynomial",
    "scipy.sparse.linalg": "sparse",
}


@cache
def rule_for(module: str, name: str) -> Function | None:
    """A file of rules is imported on first use, since it may import a large part of SciPy."""
    file = _FILES.get(module, module.rpartition(".")[2])
    rules = vars(importlib.import_module(f".{file}", __package__))
    return rules.get(f"{name}_") or (rules[name] if name in rules["__all__"] else None)
