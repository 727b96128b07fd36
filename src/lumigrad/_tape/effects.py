"""What a function did to the world while it was recorded, which a replay would not do again."""

from __future__ import annotations

import contextlib
import dis
import io
import os
import random
import sys
import types
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._core import trees
from .._core.errors import ArgumentTypeError
from .._numpy_api import Traced
from .objects import Label, spell, stored_attributes
from .refusal import Unrecordable
from .watch import Watch

_USE_KEYS = "Draw from lg.random with a key, or draw outside and pass the numbers in."
_RETURN_IT = "Return the new value, or pass the array as an argument and write into that."
_GENERATOR_DEPTH = 2
# Code that names none of these cannot make a generator of its own.
_ENTROPY_SOURCES = frozenset(
    {"default_rng", "RandomState", "SeedSequence", "PCG64", "PCG64DXSM", "MT19937", "Philox"}
    | {"SFC64", "Random", "SystemRandom", "urandom", "secrets", "uuid4"}
)


def _random_state(source: Any) -> Any:
    if isinstance(source, np.random.Generator):
        source = source.bit_generator
    if isinstance(source, np.random.BitGenerator):
        return _comparable(source.state), _random_state(source.seed_seq)
    if isinstance(source, np.random.SeedSequence):
        return source.n_children_spawned
    if source is np.random or isinstance(source, np.random.RandomState):
        return _comparable(source.get_state(legacy=False))
    if isinstance(source, random.SystemRandom):
        return object()  # it has no state to compare, so assume that it is used
    return source.getstate() if source is random or isinstance(source, random.Random) else None


def _generators_in(item: Any, depth: int) -> Iterator[Any]:
    """Those that a third party's object holds, as a frozen distribution of SciPy's does."""
    if depth and not isinstance(item, type | types.ModuleType):
        for _, value, _ in stored_attributes(item):
            if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
                yield value
            else:
                yield from _generators_in(value, depth - 1)


def _comparable(state: Any) -> list[Any]:
    return [part.tobytes() if hasattr(part, "tobytes") else part for part in trees.leaves(state)]


def _checksum(array: np.ndarray) -> int:
    flags: Any = ["external_loop", "buffered", "refs_ok"]
    total = 0
    chunk: Any
    for chunk in np.nditer(array, flags, buffersize=1 << 16):
        total = zlib.crc32(chunk.tobytes(), total)
    return total


class Effects:
    """Notes the state of the world on entry; `refusal` then compares."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        sources = [("np.random", np.random), ("Python's random", random)]
        sources += [(f"the generator {spell(label)}", item) for label, item in watch.foreign]
        sources += [
            (f"a generator inside {spell(label)}", held)
            for label, item in watch.foreign
            for held in _generators_in(item, _GENERATOR_DEPTH)
        ]
        self._states = [(name, item, _random_state(item)) for name, item in sources]
        self._checksums = [
            (label, array, _checksum(array))
            for label, array in watch.large
            if array.flags.writeable
        ]
        self._lengths = [len(h) if type(h) is list else 0 for _, h, _ in watch.holders]
        self._drew_entropy = False
        self._stored: Label | None = None

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Notice a generator that is made without a seed. It leaves no state behind to compare."""
        watch = self._watch
        names = {
            getattr(item, "__name__", None) for _, item in watch.foreign if callable(item)
        } | watch.vocabulary.mentioned
        if _ENTROPY_SOURCES.isdisjoint(names):
            yield
            return
        previous: Any = sys.getprofile()
        sys.setprofile(self._on_event)
        try:
            yield
        finally:
            sys.setprofile(previous if callable(previous) else None)
            if hasattr(previous, "enable"):  # cProfile
                previous.enable()

    def _on_event(self, frame: types.FrameType, event: str, argument: Any) -> None:
        if event == "c_call" and argument is os.urandom:
            self._drew_entropy |= not _is_harmless_draw(frame)
        elif event == "call" and frame.f_code is random.Random.seed.__code__:
            self._drew_entropy |= frame.f_locals["a"] is None and not _is_harmless_draw(frame)

    def refusal(self) -> Unrecordable | None:
        """Why this function cannot be replayed, if so."""
        for name, source, before in self._states:
            if before is not None and _random_state(source) != before:
                return Unrecordable(f"it draws from {name}", _USE_KEYS)
        if self._drew_entropy:
            return Unrecordable("it makes a random generator with no seed", _USE_KEYS)
        if (stored := self._stored) is not None:
            return Unrecordable(f"it stores a computed value in {spell(stored)}", _RETURN_IT)
        for label, array, checksum in self._checksums:
            if _checksum(array) != checksum:
                return Unrecordable(f"it writes into the captured array {spell(label)}", _RETURN_IT)
        # Reflection reaches iterators that the code may never touch.
        if "next" in self._watch.vocabulary.mentioned or not self._watch.vocabulary.reflective:
            for label, item in self._watch.foreign:
                if isinstance(item, Iterator) and not isinstance(item, io.IOBase):
                    return Unrecordable(
                        f"it takes items from the iterator {spell(label)}",
                        "Call next() outside, and pass the item as an argument.",
                    )
        return None

    def realise_stored(self, realise: Callable[[Traced], Any]) -> None:
        """Replace the traced values that the function stored in captured objects, so that those
        hold what a plain call would leave."""
        # Inner containers come first, so that they are edited in place and not rebuilt.
        rows = reversed(list(zip(self._watch.holders, self._lengths, strict=True)))
        for (label, holder, names), length in rows:
            for key, value in _held(holder, names):
                real = _realised(value, realise)
                if real is value:
                    continue
                if isinstance(holder, dict | list):
                    holder[key] = real
                else:
                    plain = isinstance(holder, type)
                    (setattr if plain else object.__setattr__)(holder, key, real)
                # Appending to a log is a side effect like printing, and no reason to give up.
                if not (isinstance(holder, list) and key >= length):
                    self._stored = self._stored or _label_of(label, holder, names, key)


def _label_of(label: Label, holder: Any, names: Any, key: Any) -> Label:
    if isinstance(holder, types.CellType) or (isinstance(holder, dict) and names is not None):
        return label
    return label, "[{!r}]" if isinstance(holder, dict | list) else ".{}", key


def _held(holder: Any, names: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(holder, list):
        yield from enumerate(list(holder))
    elif isinstance(holder, dict):
        yield from [(key, holder[key]) for key in names or holder if key in holder]
    elif isinstance(holder, types.CellType):
        if holder != types.CellType():
            yield "cell_contents", holder.cell_contents
    else:
        entries = getattr(holder, "__dict__", {})
        for name in names:
            if name in entries:
                yield name, entries[name]
            elif isinstance(getattr(type(holder), name, None), types.MemberDescriptorType):
                yield name, getattr(holder, name, None)


def _realised(value: Any, realise: Callable[[Traced], Any]) -> Any:
    """`value` with real values for its traced ones, or itself if it has none."""
    try:
        leaves, structure = trees.flatten(value)
    except ArgumentTypeError:  # it contains itself
        return value
    real = [realise(leaf) if isinstance(leaf, Traced) else leaf for leaf in leaves]
    same = all(new is old for new, old in zip(real, leaves, strict=True))
    return value if same else structure.unflatten(real)


def _is_harmless_draw(frame: types.FrameType) -> bool:
    """Whether entropy is drawn for an import, or by `RandomState(seed)`, which discards it."""
    callers = list(_callers(frame))
    caller = next(f for f in callers if f.f_globals.get("__name__") not in ("random", "secrets"))
    for outer in callers:
        if outer.f_globals.get("__name__", "").startswith(__name__.rpartition(".")[0]):
            break
        if outer.f_code.co_name == "<module>":
            return True
    steps = [step for step in dis.get_instructions(caller.f_code) if step.offset <= caller.f_lasti]
    names = [s.argval for s in steps if isinstance(s.argval, str) and s.argval in _ENTROPY_SOURCES]
    return names[-1:] == ["RandomState"] and bool(steps[-1].arg)


def _callers(frame: types.FrameType | None) -> Iterator[types.FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back
