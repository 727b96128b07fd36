"""Recognising a function that was made anew, as a lambda in a loop is, without walking it.

Equivalent functions have the same code and hold the very same objects. So while the watch over one
says that nothing has changed, its recordings serve the other too.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Mapping
from typing import Any

from .._core.bytecode import STORED, names_in
from .._core.origins import LIBRARY_NAME, Origin, origin_of, package_of
from .contents import constant_token
from .objects import is_frozen_dataclass

MOST_DEPTH = 8  # which also ends the comparison of closures that hold themselves


def are_equivalent(old: Any, new: Any, depth: int = MOST_DEPTH) -> bool:
    """Whether calling `new` at this moment would do just what calling `old` would."""
    if old is new:
        return True
    kind = type(old)
    if type(new) is not kind or not depth:
        return False
    depth -= 1
    if kind is types.FunctionType:
        return _same_functions(old, new, depth)
    if kind is tuple:
        return len(old) == len(new) and all(map(are_equivalent, old, new, [depth] * len(old)))
    if kind is types.MethodType:
        return old.__self__ is new.__self__ and are_equivalent(old.__func__, new.__func__, depth)
    if kind is functools.partial:
        same_call = are_equivalent((old.func, *old.args), (new.func, *new.args), depth + 1)
        return same_call and _same_entries(old.keywords, new.keywords, depth)
    # Our own frozen dataclasses, such as what `lg.supervised` makes, are just their fields.
    is_ours = package_of(kind.__module__) == LIBRARY_NAME
    if is_ours and is_frozen_dataclass(kind) and kind.__dataclass_params__.eq:
        return hasattr(old, "__dict__") and _same_entries(vars(old), vars(new), depth)
    token = constant_token(old)
    return token is not None and token == constant_token(new)


def _same_functions(old: types.FunctionType, new: types.FunctionType, depth: int) -> bool:
    code = old.__code__
    if new.__code__ is not code or new.__globals__ is not old.__globals__:
        return False
    assigned = _assigned(code, old.__globals__.get("__name__"))
    if assigned is None:
        return False
    try:
        for first, second, writes in zip(
            old.__closure__ or (), new.__closure__ or (), assigned, strict=True
        ):
            if first is not second and (
                writes or not are_equivalent(first.cell_contents, second.cell_contents, depth)
            ):
                return False
    except ValueError:  # a variable has no value yet
        return False
    return (
        are_equivalent(old.__defaults__, new.__defaults__, depth)
        and _same_entries(old.__kwdefaults__, new.__kwdefaults__, depth)
        and _same_entries(old.__dict__, new.__dict__, depth)
    )


def _same_entries(
    old: Mapping[str, object] | None, new: Mapping[str, object] | None, depth: int
) -> bool:
    if not old or not new:
        return not old and not new
    return list(old) == list(new) and all([are_equivalent(old[k], new[k], depth) for k in old])


@functools.lru_cache(maxsize=256)
def _assigned(code: types.CodeType, module: object) -> tuple[bool, ...] | None:
    """Which closure variables the code assigns. None for a third party's, which are not watched."""
    if origin_of(package_of(module)) is Origin.FOREIGN:
        return None
    uses = names_in(code).variables
    return tuple([uses.get(name, frozenset()) >= STORED for name in code.co_freevars])
