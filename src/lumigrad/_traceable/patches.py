"""Puts substitutes where `np.zeros` or `matrix @ x` will find them, for as long as any thread runs
a traceable function.

No entry of a module changes. The module gets a subclass of its type instead, whose properties give
the substitute to the traceable function's code and the original to all other code.
"""

from __future__ import annotations

import builtins
import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from .._core.bytecode import loads_in
from .._core.substituted import DISTRIBUTION_METHODS, SUBSTITUTED
from .._core.typing import Function
from .._numpy_api import Traced
from . import matrices
from .callers import ModuleKind, gets_substitutes, kind_of_module
from .memory import running
from .reachable import Slot
from .substitutes import UFUNC_METHODS, Substitute

# The functions of the first three have no rules, but their substitutes give proxies. The others are
# parents of listed modules: a late import is noticed when it sets an attribute of its parent.
_OTHER_MODULES = ("numpy.linalg", "numpy.fft", "numpy.polynomial", "scipy", "scipy.spatial")
_MODULES = dict.fromkeys([*SUBSTITUTED, *_OTHER_MODULES])
del _MODULES["builtins"]  # its names are shadowed in the modules that call them; see `reachable`
# These are objects or classes whose methods are replaced.
_BY_METHOD = {
    "numpy": ("r_", "c_", "mgrid", "ogrid", "vectorize"),
    "scipy.stats": set(SUBSTITUTED["scipy.stats"]) - {"linregress"},
}
_SPARSE_METHODS = ["__matmul__", "__rmatmul__", "__mul__", "__rmul__", "__truediv__", "dot"]
_SPARSE_METHODS += ["__add__", "__radd__", "__sub__", "__rsub__", "__imul__", "__itruediv__"]
_SPARSE_METHODS += ["multiply", "__setitem__", "setdiag"]

lock = threading.RLock()
_undo: dict[str, list[Callable[[], None]]] = {}  # by module
_running_calls = 0
_substitutes: dict[int, Substitute] = {}  # by the id of the original
_with_rules: set[int] = set()  # the ids of the originals whose substitutes have a rule


def substitute_for(item: object, is_called: bool) -> Substitute | None:
    """The substitute for `item`, if it gets one here. Classes, and functions with no rule, get
    theirs only where the code calls them. In `dtype=np.float64` or `ufunc is np.add` they have to
    be themselves."""
    if is_called or (id(item) in _with_rules and not isinstance(item, type)):
        return _substitutes.get(id(item))
    return None


def _register(original: object, module: str, name: str) -> None:
    has_rule = name in SUBSTITUTED.get(module, ())
    if has_rule or id(original) not in _substitutes:
        _substitutes[id(original)] = Substitute(original, module, name, has_rule=has_rule)
    if has_rule:
        _with_rules.add(id(original))


for _name in SUBSTITUTED["builtins"]:
    _register(getattr(builtins, _name), "builtins", _name)


def install() -> None:
    global _running_calls
    import scipy  # noqa: F401

    with lock:
        _running_calls += 1
        if "builtins" not in _undo:
            original = builtins.__import__
            _undo["builtins"] = [functools.partial(setattr, builtins, "__import__", original)]
            builtins.__import__ = _importer(original)
        _patch_loaded_modules()


def uninstall() -> None:
    global _running_calls
    with lock:
        _running_calls -= 1
        while _undo and not _running_calls:
            for undo in reversed(_undo.popitem()[1]):
                undo()


def _importer(original: Callable[..., ModuleType]) -> Callable[..., ModuleType]:
    """An `__import__` that runs the imported code with no substitutes, and then rebinds what the
    new module has made reachable."""

    def import_(*args: object, **options: object) -> ModuleType:
        scope, count = running.scope, len(sys.modules)
        if scope is None:
            return original(*args, **options)
        running.scope = None
        try:
            module = original(*args, **options)
        finally:
            running.scope = scope
        if len(sys.modules) != count and gets_substitutes(sys._getframe(1)):
            scope.rebind()
        return module

    return import_


def _patch_loaded_modules() -> None:
    for name in _MODULES:
        module = sys.modules.get(name)
        if module is None or name in _undo or getattr(module.__spec__, "_initializing", False):
            continue
        kind: Any = type(module)
        _undo[name] = [functools.partial(setattr, module, "__class__", kind)]
        module.__class__ = _class_for(module, kind)
        for owner, method, rule in _methods_of(name, vars(module)):
            _undo[name].append(_patch(owner, method, _method_for, name, rule))
        if name == "numpy":
            _undo[name] += [_patch(k, m, matrices.operator_for, m) for k, m in matrices.PATCHED]
        elif name == "scipy.sparse":
            _undo[name] += [_patch(k, "__init__", _noting_sparse) for k in _formats(vars(module))]


@functools.cache
def _class_for(module: ModuleType, base: type) -> type:
    entries, path = vars(module), module.__name__
    public = [(name, entries.get(name)) for name in entries.get("__all__", ())]
    names = [
        name
        for name, item in public
        if inspect.isroutine(item) or hasattr(item, "__wrapped__") or type(item) is np.ufunc
    ]
    names += [name for name in SUBSTITUTED.get(path, ()) if name not in _BY_METHOD.get(path, ())]
    members: dict[str, Any] = {"__slots__": (), "__setattr__": _set_attribute}
    # Python 3.14 reads a module's entries directly, past any property, unless it has this method.
    members["__getattr__"] = lambda module, name: ModuleType.__getattribute__(module, name)
    for name in dict.fromkeys(names):
        if name in entries and not _is_users_class(entries[name]):
            _register(entries[name], path, name)
            members[name] = _property_for(entries, name)
    return type(base.__name__, (base,), members)


def _is_users_class(item: object) -> bool:
    return isinstance(item, type) and kind_of_module(item.__module__) is not ModuleKind.EXEMPT


def _set_attribute(module: ModuleType, name: str, value: object) -> None:
    ModuleType.__setattr__(module, name, value)
    if isinstance(value, ModuleType):
        with lock:
            if _running_calls:
                _patch_loaded_modules()


def _property_for(entries: dict[str, Any], name: str) -> property:
    def get(module: ModuleType) -> object:
        original = entries[name]
        if running.scope is None or not gets_substitutes(frame := sys._getframe(1)):
            return original
        # A look-up from C code shows the frame of its Python caller. C code may take np.empty's
        # result for an ndarray without a check, so the frame must be loading this very name.
        load = loads_in(frame.f_code).get(frame.f_lasti)
        if load is None or load.name != name:
            return original
        is_called = load.is_called
        if not is_called and type(original) is np.ufunc:
            is_called = _next_attribute(frame) in UFUNC_METHODS
        return substitute_for(original, is_called) or original

    return property(
        get,
        lambda module, value: entries.__setitem__(name, value),
        lambda module: entries.__delitem__(name),
    )


def _next_attribute(frame: FrameType) -> str | None:
    """What the frame reads from the attribute that it is reading, as in `np.add.reduce`."""
    loads, offset = loads_in(frame.f_code), frame.f_lasti
    while loads.get(offset) == loads[frame.f_lasti]:
        offset += 2
    return loads[offset].name if offset in loads else None


def _methods_of(module: str, entries: dict[str, Any]) -> Iterator[tuple[type, str, str]]:
    """Each class, one of its methods, and the name of the rule for that."""
    if module == "numpy":
        yield np.vectorize, "__call__", "vectorize__call__"
        yield type(np.r_), "__getitem__", "concatenator"
        yield type(np.c_), "__getitem__", "concatenator"
        yield type(np.mgrid), "__getitem__", "mgrid"
        yield type(np.ogrid), "__getitem__", "mgrid"
        yield Traced, "item", "item"
        yield Traced, "tolist", "tolist"
    elif module == "scipy.sparse":
        for kind in _formats(entries):
            yield from ((kind, m, m.strip("_")) for m in _SPARSE_METHODS if hasattr(kind, m))
    elif module == "scipy.interpolate":  # for those that were made of plain arrays
        yield entries["interp1d"], "__call__", "evaluate_interp1d"
        yield entries["PPoly"], "__call__", "evaluate_pieces"
        yield entries["RegularGridInterpolator"], "__call__", "evaluate_grid"
    elif module == "scipy.stats":
        normal = entries["multivariate_normal"]
        yield type(normal), "__call__", "multivariate_normal_freeze"
        for method in ("pdf", "logpdf"):
            yield type(normal), method, f"multivariate_normal_{method}"
            yield type(_standard_normal(normal)), method, f"multivariate_normal_frozen_{method}"
        # Every distribution inherits these, so one that has no formulas is refused by name.
        for kind in (entries["rv_continuous"], entries["rv_discrete"]):
            yield from ((kind, m, m) for m in DISTRIBUTION_METHODS if hasattr(kind, m))


@functools.cache
def _standard_normal(normal: Callable[[], object]) -> object:
    return normal()


def _formats(entries: dict[str, Any]) -> list[type]:
    return [kind for kind in entries.values() if isinstance(kind, type) and hasattr(kind, "tocoo")]


@functools.cache
def _noting_sparse(original: Function) -> Function:
    @functools.wraps(original)
    def method(matrix: object, *args: object, **options: object) -> None:
        original(matrix, *args, **options)
        if running.scope is not None:
            running.scope.sparse[id(matrix)] = matrix

    return method


def _patch(owner: type, name: str, replace: Function, *args: str) -> Callable[[], None]:
    """Replaces a method by `replace(method, *args)`, and gives the function that undoes it."""
    slot = Slot(owner, name)
    previous = slot.get()
    slot.set(replace(getattr(owner, name), *args))
    return functools.partial(slot.set, previous)


@functools.cache
def _method_for(original: Function, module: str, rule: str) -> Function:
    substitute = Substitute(original, module, rule)

    @functools.wraps(original)
    def method(*args: object, **options: object) -> Any:
        return substitute.call_from(sys._getframe(1), args, options)

    _substitutes[id(original)] = substitute  # for a method that was bound before
    _with_rules.add(id(original))
    return method
