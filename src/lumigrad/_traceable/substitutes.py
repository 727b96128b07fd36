"""The objects that stand for NumPy's, SciPy's and Python's functions in a traceable one."""

from __future__ import annotations

import importlib
import inspect
import sys
from collections.abc import Callable
from functools import cache, partial
from types import FrameType, MethodType
from typing import Any

import numpy as np

from .._core import active
from .._core.diagnosis import Untraceable
from .._core.origins import package_of
from .._numpy_api import as_array, dispatch
from . import buffers
from .buffers import NUMBERS, call_numpy, is_traced
from .callers import Code, kind_of_module
from .memory import running
from .rules import python

# The file in `rules` for each module that has none of its own name.
_RULES = {
    "builtins": "python",
    "math": "python_math",
    "cmath": "python_cmath",
    "numpy.lib.stride_tricks": "numpy",
    "numpy.polynomial.chebyshev": "polynomial",
    "numpy.polynomial.legendre": "polynomial",
    "scipy.sparse.linalg": "sparse",
}
# The plain results of these are no arrays.
_NUMBERS_ONLY = ("builtins", "math", "cmath")
# These may meet traced values that are not among their arguments: from a function that they call,
# from an iterator, or in the later use of what they make.
_ALWAYS = {"piecewise", "apply_along_axis", "vectorize__call__", "fromiter"}
_ALWAYS |= {"default_rng", "RandomState", "splu", "factorized"}
UFUNC_METHODS = ("reduce", "accumulate", "outer")
_EXEMPT = Code.EXEMPT  # every look-up in NumPy asks for it, and an enum's attributes are slow


def is_served(frame: FrameType) -> bool:
    """Whether the code in `frame` gets substitutes."""
    name = frame.f_globals.get("__name__")
    kind = kind_of_module(name)
    if kind is _EXEMPT:
        return False
    scope = running.scope
    if scope is None or not active.levels or frame.f_code.co_name == "<module>":
        return False
    if kind is Code.COMPILED and package_of(name) != scope.package:
        return any(map(_is_or_has_traced, frame.f_locals.values()))
    return True


def _is_or_has_traced(item: object) -> bool:
    held = inspect.getattr_static(item, "__dict__", None) and getattr(item, "__dict__", None)
    return is_traced(item) or (type(held) is dict and is_traced(list(held.values())))


@cache
def _rule(module: str, name: str) -> Callable[..., Any] | None:
    """A rule for one of Python's built-in names has an underscore after it."""
    file = _RULES.get(module, module.rpartition(".")[2])
    rules = vars(importlib.import_module(f".rules.{file}", __package__))
    return rules.get(f"{name}_") or (rules[name] if name in rules["__all__"] else None)


class Substitute:
    """Calls `original`, unless a traceable function is running on this thread."""

    def __init__(self, original: Any, module: str, name: str, has_rule: bool = True) -> None:
        self.original = self.__wrapped__ = original
        self._module, self._name, self._has_rule = module, name, has_rule
        self._keeps_numbers = module in _NUMBERS_ONLY or type(original) is np.ufunc

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        return self.call_from(sys._getframe(1), args, options)

    def call_from(self, frame: FrameType, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        function = self.original
        if function is type and len(args) == 1:  # it has to see a buffer itself
            return python.type_(*args) if active.levels else type(*args)
        if running.scope is None or not active.levels:
            return function(*args, **options)
        if self._keeps_numbers and not options and NUMBERS.issuperset(map(type, args)):
            return function(*args)
        has_traced = is_traced(args) or is_traced(list(options.values()))
        if self._name in ("item", "tolist"):  # this library's own code wants real numbers
            has_traced = is_served(frame) or frame.f_globals is vars(buffers)
        if has_traced or (self._name in _ALWAYS and is_served(frame)):
            return call_numpy(function, self._traced, args, options)
        if self._module in _NUMBERS_ONLY or not is_served(frame):
            return function(*args, **options)
        return call_numpy(function, function, args, options)

    def _traced(self, *args: Any, **options: Any) -> Any:
        rule = _rule(self._module, self._name) if self._has_rule else None
        if rule is None:
            return _numpy_function(self.original, args, options)
        parameters = inspect.signature(rule).parameters if options else {}
        if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
            for name in options.keys() - parameters.keys():
                raise lacks(f"{self._module}.{self._name}", f"{name}=")
        return rule(*args, **options)

    def __getattr__(self, name: str) -> Any:
        original = vars(self).get("original")
        if name in UFUNC_METHODS and type(original) is np.ufunc:
            return partial(_ufunc_method, getattr(original, name))
        return getattr(original, name)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        binds = instance is not None and hasattr(type(self.original), "__get__")
        return MethodType(self, instance) if binds else self

    def __instancecheck__(self, item: object) -> bool:
        return isinstance(item, self.original)

    def __subclasscheck__(self, kind: type) -> bool:
        return issubclass(kind, self.original)

    def __eq__(self, other: object) -> bool:
        return self is other or self.original == other

    def __hash__(self) -> int:
        return hash(self.original)

    def __or__(self, other: Any) -> Any:
        return self.original | getattr(other, "original", other)

    def __ror__(self, other: Any) -> Any:
        return other | self.original

    def __mro_entries__(self, bases: tuple[type, ...]) -> tuple[type, ...]:
        return (self.original,)

    def __repr__(self) -> str:
        return repr(self.original)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.original, "__call__")

    @property
    def dtype(self) -> np.dtype:
        """What NumPy reads from `dtype=float`."""
        return np.dtype(self.original)


def _numpy_function(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """NumPy looks for traced values only among a function's own arguments, not inside lists."""
    if type(function) is np.ufunc:
        args = tuple([as_array(x) if type(x) in (list, tuple, np.ndarray) else x for x in args])
    elif function in dispatch.FUNCTIONS and not any(dispatch.keeps_layout(type(x)) for x in args):
        return dispatch.call(function, args, options)
    return function(*args, **options)


def _ufunc_method(method: Callable[..., object], *args: object, **options: object) -> object:
    """Takes lists of traced values, as in `np.maximum.reduce([a, b, c])`, and gives a buffer."""
    operands = [as_array(x) if type(x) in (list, tuple) and is_traced(x) else x for x in args]
    return buffers.call(method, operands, options)


def lacks(function: str, what: str) -> Untraceable:
    """The error of a substitute that is asked for something that only the original can do."""
    return Untraceable(
        f"{function} with {what} cannot follow traced values",
        "Call it without that, or give it a derivative of your own with lg.custom_vjp.",
    )
