"""Recognising a function that was made anew, as a lambda in a loop is, without walking it.

Twins have the same code and hold the very same objects. So while the watch over one says that
nothing has changed, its recordings serve the other too.
"""

from __future__ import annotations

import functools
import types
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, cast

from .._core.origins import Origin, origin_of, package_of
from .bytecode import STORED, names_in
from .contents import constant_token
from .objects import is_frozen_dataclass

MOST_DEPTH = 8  # which also ends the comparison of closures that hold themselves
MOST_OFFERS = 8


def are_twins(old: Any, new: Any, depth: int = MOST_DEPTH) -> bool:
    """Whether calling `new` at this moment would do just what calling `old` would."""
    if old is new:
        return True
    kind = type(old)
    if type(new) is not kind or not depth:
        return False
    depth -= 1
    if kind is types.FunctionType:
        return _twin_functions(old, new, depth)
    if kind is tuple:
        return len(old) == len(new) and all(map(are_twins, old, new, [depth] * len(old)))
    if kind is types.MethodType:
        return old.__self__ is new.__self__ and are_twins(old.__func__, new.__func__, depth)
    if kind is functools.partial:
        return (
            are_twins(old.func, new.func, depth)
            and are_twins(old.args, new.args, depth)
            and _twin_entries(old.keywords, new.keywords, depth)
        )
    if _is_our_description(cast(Any, kind)):
        return _twin_entries(vars(old), vars(new), depth)
    token = constant_token(old)
    return token is not None and token == constant_token(new)


def _twin_functions(old: Any, new: Any, depth: int) -> bool:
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
                writes or not are_twins(first.cell_contents, second.cell_contents, depth)
            ):
                return False
    except ValueError:  # a variable has no value yet
        return False
    return (
        are_twins(old.__defaults__, new.__defaults__, depth)
        and _twin_entries(old.__kwdefaults__, new.__kwdefaults__, depth)
        and _twin_entries(old.__dict__, new.__dict__, depth)
    )


def _twin_entries(old: Mapping[str, Any] | None, new: Mapping[str, Any] | None, depth: int) -> bool:
    if not old or not new:
        return not old and not new
    return list(old) == list(new) and all([are_twins(old[k], new[k], depth) for k in old])


@functools.lru_cache(maxsize=256)
def _assigned(code: types.CodeType, module: Any) -> tuple[bool, ...] | None:
    """Which closure variables the code assigns. None for a third party's, which are not watched."""
    if origin_of(package_of(module)) is Origin.FOREIGN:
        return None
    uses = names_in(code).variables
    return tuple([uses.get(name, frozenset()) >= STORED for name in code.co_freevars])


@functools.lru_cache(maxsize=256)
def _is_our_description(kind: type) -> bool:
    """Whether it is a frozen dataclass of this library, such as what `lg.supervised` makes."""
    frozen = is_frozen_dataclass(kind)
    ours = origin_of(package_of(kind.__module__)) is Origin.LIBRARY
    return frozen and ours and bool(kind.__dictoffset__)


class Offer:
    """A way to replay `function`, left for its twins.

    Only a cycle keeps it alive, so what the function holds goes with the next garbage collection.
    """

    def __init__(self, function: Any, replay: Callable[..., Any], recording: Any) -> None:
        self.function, self.replay, self.recording = function, replay, recording
        self._itself = self
        _offers.appendleft(weakref.ref(self))


_offers: deque[weakref.ref[Offer]] = deque(maxlen=MOST_OFFERS)


def offers_for(function: Any) -> list[Offer]:
    offers = [reference() for reference in tuple(_offers)]
    return [offer for offer in offers if offer is not None and are_twins(offer.function, function)]
