"""Finds the side effects of a recorded call that a replay would not repeat: random draws, items
taken from iterators, and computed values stored in captured objects."""

from __future__ import annotations

import contextlib
import functools
import io
import random
import sys
import threading
import traceback
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from .._core import trees
from .._core.errors import ArgumentTypeError
from .._core.typing import Tree
from .._numpy_api import Traced
from .objects import Label, label_text
from .refusal import Unrecordable
from .watch import Watch

_USE_KEYS = "Draw from lg.random with a key, or draw outside and pass the numbers in."
_RETURN_IT = "Return the new value, or pass the array as an argument and write into that."


def _random_state(source: Any) -> object:
    """A value that changes whenever the generator is drawn from. None for other objects."""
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


def _reaches_global_generators(watch: Watch) -> bool:
    """Whether the function might draw from `np.random` or `random`, as far as its code shows."""
    vocabulary = watch.vocabulary
    if watch.opaque or vocabulary.reflective or "random" in vocabulary.mentioned:
        return True
    drawing = ("numpy.random", "numpy.matlib", "scipy", "statistics")
    return "matlib" in vocabulary.mentioned or any(
        name.startswith(drawing) for name in watch.unread_modules
    )


def _generator_name(label: Label) -> str:
    is_private = label[0] is not None and str(label[2]).startswith("_")
    return (
        f"a generator inside {label_text(label[0])}"
        if is_private
        else f"the generator {label_text(label)}"
    )


def _comparable(state: Tree) -> list[object]:
    return [part.tobytes() if hasattr(part, "tobytes") else part for part in trees.leaves(state)]


class _EntropyHook:
    """Replaces `random._urandom` while any thread records. NumPy's unseeded generators, `secrets`
    and `random.SystemRandom` all get their entropy through that function."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._listeners: list[tuple[int, Callable[[], None]]] = []  # with their threads
        self._draw = vars(random)["_urandom"]

    def __call__(self, size: int) -> bytes:
        for thread, listener in tuple(self._listeners):
            if thread == threading.get_ident():
                listener()
        return self._draw(size)

    @contextlib.contextmanager
    def calling(self, listener: Callable[[], None]) -> Iterator[None]:
        with self._lock:
            self._listeners.append(row := (threading.get_ident(), listener))
            vars(random)["_urandom"] = self
        try:
            yield
        finally:
            with self._lock:
                self._listeners.remove(row)
                if not self._listeners:
                    vars(random)["_urandom"] = self._draw


_entropy_hook = _EntropyHook()


class Effects:
    """Made before the function runs, to note the state that `refusal` compares with afterwards."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        # Another thread, such as a data loader's, may draw from the global generators meanwhile.
        is_alone = threading.active_count() == 1
        sources: list[tuple[str, object]] = []
        if is_alone or _reaches_global_generators(watch):
            sources += [("np.random", np.random), ("Python's random", random)]
        sources += [(_generator_name(label), item) for label, item in watch.foreign]
        self._states = [(name, item, _random_state(item)) for name, item in sources]
        self._lengths = [
            len(holder) if type(holder) is list else 0 for _, holder, _ in watch.holders
        ]
        self._drew_entropy = False
        self.may_be_random = False  # it drew entropy, which it may not have used
        self._stored: Label | None = None

    def listening(self) -> contextlib.AbstractContextManager[None]:
        """A block in which to run the function, which notices a generator made without a seed. Such
        a generator leaves no state behind to compare."""
        return _entropy_hook.calling(functools.partial(self._on_entropy, sys._getframe(1)))

    def _on_entropy(self, recording: types.FrameType) -> None:
        # Importing a module may make a generator, and RandomState(seed) discards what it draws.
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        caller = next(f for f in frames if f.f_globals.get("__name__") not in (__name__, "random"))
        depth = frames.index(recording)
        imports = any(frame.f_code.co_name == "<module>" for frame in frames[:depth])
        if imports or "RandomState" in caller.f_code.co_names:
            self.may_be_random = True
        else:
            self._drew_entropy = True

    def refusal(self) -> Unrecordable | None:
        """Why this function cannot be replayed, if so."""
        for name, source, before in self._states:
            if before is not None and _random_state(source) != before:
                return Unrecordable(f"it draws from {name}", _USE_KEYS)
        if self._drew_entropy:
            return Unrecordable("it makes a random generator with no seed", _USE_KEYS)
        if (stored := self._stored) is not None:
            return Unrecordable(f"it stores a computed value in {label_text(stored)}", _RETURN_IT)
        # If the code uses `vars` or the like, the watch also lists iterators that it never touches.
        if "next" in self._watch.vocabulary.mentioned or not self._watch.vocabulary.reflective:
            for label, item in self._watch.foreign:
                if isinstance(item, Iterator) and not isinstance(item, io.IOBase):
                    return Unrecordable(
                        f"it takes items from the iterator {label_text(label)}",
                        "Call next() outside, and pass the item as an argument.",
                    )
        return None

    def realise_stored(self, realise: Callable[[Traced], object]) -> None:
        """Replace the traced values that the function stored in captured objects, so that those
        hold what a plain call would leave."""
        # Inner containers come first, so that they are edited in place and not rebuilt.
        rows = reversed(list(zip(self._watch.holders, self._lengths, strict=True)))
        for (label, holder, names), length in rows:
            for key, value in _entries_of(holder, names):
                real = _with_real_values(value, realise)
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


def _label_of(label: Label, holder: object, names: Iterable[str] | None, key: object) -> Label:
    if isinstance(holder, types.CellType) or (isinstance(holder, dict) and names is not None):
        return label
    return label, "[{!r}]" if isinstance(holder, dict | list) else ".{}", key


def _entries_of(holder: Any, names: Any) -> Iterator[tuple[Any, Any]]:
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


def _with_real_values(value: Tree, realise: Callable[[Traced], object]) -> Tree:
    """`value` with real values for its traced ones, or itself if it has none."""
    try:
        leaves, structure = trees.flatten(value)
    except ArgumentTypeError:  # it contains itself
        return value
    real = [realise(leaf) if isinstance(leaf, Traced) else leaf for leaf in leaves]
    same = all(new is old for new, old in zip(real, leaves, strict=True))
    return value if same else structure.unflatten(real)
