"""The objects that stand for NumPy's, SciPy's and Python's functions in a traceable one."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import partial
from types import FrameType, MethodType
from typing import Any

import numpy as np

from .._core import active
from .._core.substituted import SUBSTITUTED
from .._core.typing import Function, Operand
from .._numpy_api import as_array, dispatch
from . import matrices, proxies
from .callers import gets_substitutes
from .memory import running
from .proxies import NUMBERS, call_numpy, is_traced
from .rules import python, rule_for
from .rules.arguments import unsupported

# These modules' functions give no arrays, so their results need no proxies.
_NUMBERS_ONLY = ("builtins", "math", "cmath")
# These may meet traced values that are not among their arguments: from a function that they call,
# from an iterator, or in the later use of what they make.
_ALWAYS_BY_RULE = {"piecewise", "apply_along_axis", "vectorize__call__", "fromiter"}
_ALWAYS_BY_RULE |= {"default_rng", "RandomState", "splu", "factorized"}
_ALWAYS_BY_RULE |= {"odeint", "solve_ivp", "quad", *SUBSTITUTED["scipy.optimize"]}
_UNINITIALISED = ("empty", "empty_like", "ndarray")
_KEEPING_MATRICES = ("numpy", "numpy.linalg")
UFUNC_METHODS = ("reduce", "accumulate", "outer")


class Substitute:
    """Stands for `original`. While a traceable function runs on this thread, it sends traced
    arguments to the rule called `name`, and gives proxies for plain results. Otherwise it calls
    `original`."""

    def __init__(self, original: Any, module: str, name: str, has_rule: bool = True) -> None:
        self.original = self.__wrapped__ = original
        self._module, self._name, self._has_rule = module, name, has_rule
        self._keeps_numbers = module in _NUMBERS_ONLY or type(original) is np.ufunc

    def __call__(self, /, *args: Operand, **options: Operand) -> Operand:
        return proxies.with_held_arrays(self.call_from, sys._getframe(1), args, options)

    def call_from(
        self, frame: FrameType, args: tuple[Operand, ...], options: dict[str, Operand]
    ) -> Operand:
        function = self.original
        if function is type and len(args) == 1:  # it asks about the proxy, not about its target
            return python.type_(*args) if active.levels else type(*args)
        if running.scope is None or not active.levels:
            return function(*args, **options)
        if self._keeps_numbers and not options and NUMBERS.issuperset(map(type, args)):
            return function(*args)
        has_traced = is_traced(args) or is_traced(list(options.values()))
        if self._name in ("item", "tolist"):  # NumPy's code and ours want plain numbers from these
            has_traced = gets_substitutes(frame) or frame.f_globals is vars(proxies)
        if has_traced or (self._name in _ALWAYS_BY_RULE and gets_substitutes(frame)):
            return call_numpy(function, self._apply_rule, args, options)
        if self._module in _NUMBERS_ONLY or not gets_substitutes(frame):
            return function(*args, **options)
        rule = self._zeroed if self._name in _UNINITIALISED else function
        return call_numpy(function, rule, args, options)

    def _zeroed(self, *args: Operand, **options: Operand) -> Operand:
        """Leftover memory would become a constant that differs in each recording."""
        array = self.original(*args, **options)
        if proxies.can_proxy(array) and array.flags.owndata:
            array.fill(0)
        return array

    def _apply_rule(self, *args: Operand, **options: Operand) -> Operand:
        if self._module in _KEEPING_MATRICES and matrices.has_matrix([*args, *options.values()]):
            return matrices.apply(self.original, args, options, self._apply_rule)
        rule = rule_for(self._module, self._name) if self._has_rule else None
        if rule is None:
            return _numpy_function(self.original, args, options)
        if self._module.startswith("scipy.") and not dispatch.accepts(rule, args, options):
            args, options = _with_options_by_name(self.original, rule, args, options)
        parameters = inspect.signature(rule).parameters if options else {}
        if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
            for name in options.keys() - parameters.keys():
                raise unsupported(f"{self._module}.{self._name}", f"{name}=")
        try:
            return rule(*args, **options)
        except TypeError:
            if dispatch.accepts(rule, args, options):
                raise
        raise unsupported(f"{self._module}.{self._name}", f"{len(args)} positional arguments")

    # The rest lets a substitute pass for its original, which may be a class such as `float`.

    def __getattr__(self, name: str) -> object:
        original = vars(self).get("original")
        if name in UFUNC_METHODS and type(original) is np.ufunc:
            return partial(_ufunc_method, getattr(original, name))
        return getattr(original, name)

    def __get__(self, instance: object, owner: type | None = None) -> object:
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

    def __or__(self, other: object) -> object:
        return self.original | getattr(other, "original", other)

    def __ror__(self, other: object) -> object:
        return other | self.original

    def __mro_entries__(self, bases: tuple[type, ...]) -> tuple[type, ...]:
        return (self.original,)

    def __repr__(self) -> str:
        return repr(self.original)

    def __reduce__(self) -> tuple[object, ...]:
        return getattr, (self.original, "__call__")

    @property
    def dtype(self) -> np.dtype:
        """What NumPy reads from `dtype=float`."""
        return np.dtype(self.original)


def _with_options_by_name(
    original: Function, rule: Function, args: tuple[Operand, ...], options: dict[str, Operand]
) -> tuple[tuple[Operand, ...], dict[str, Operand]]:
    """The positional arguments beyond the rule's own get the names that the original has for them,
    so that the rule can take them, or refuse them by name."""
    own, names = (
        [
            p.name
            for p in inspect.signature(f).parameters.values()
            if p.kind <= p.POSITIONAL_OR_KEYWORD
        ]
        for f in (rule, original)
    )
    named = dict(zip(names[len(own) :], args[len(own) :], strict=False))
    if len(args) > len(names) or named.keys() & options.keys():
        return args, options
    return args[: len(own)], named | options


def _numpy_function(
    function: Function, args: tuple[Operand, ...], options: dict[str, Operand]
) -> Operand:
    """NumPy looks for traced values only among a function's own arguments, not inside lists."""
    if type(function) is np.ufunc:
        args = tuple([as_array(x) if type(x) in (list, tuple, np.ndarray) else x for x in args])
    elif function in dispatch.FUNCTIONS and not any(dispatch.wraps_array(type(x)) for x in args):
        return dispatch.call(function, args, options)
    return function(*args, **options)


def _ufunc_method(method: Callable[..., object], *args: object, **options: object) -> object:
    """Takes lists of traced values, as in `np.maximum.reduce([a, b, c])`, and gives a proxy."""
    if matrices.has_matrix(args) and is_traced(args):
        return matrices.apply(method, args, options)
    operands = [as_array(x) if type(x) in (list, tuple) and is_traced(x) else x for x in args]
    return proxies.call(method, operands, options)
