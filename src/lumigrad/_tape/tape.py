"""The compiled call: it finds the recording that fits, makes one, or runs the function eagerly."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from .._core import InputMismatch, device_of, type_of
from .._core.errors import TraceError
from .._core.typing import Function, Tree
from .._executors.accelerator import value_of
from . import store
from .arguments import Arguments
from .buffers import Buffers
from .contents import LARGE
from .diagnostics import Diagnostics
from .equivalence import are_equivalent
from .graphs import listed_types
from .policy import FREE_SHAPES, Miss, Policy
from .recorder import GuardFailure
from .recording import Key, Recording
from .refusal import Unrecordable
from .store import Branches, Found, NotFound, Store
from .watch import Watch, watch_over

MISS: Tree = object()  # what `replay` gives for a call that is not like a recent one
_EAGER = object()  # in place of a result, for a call that has to run as plain Python
_MOST_ENTRIES, _MOST_INLINE_ENTRIES = 64, 4
# The errors that a replay can raise because of its inputs' values. LinAlgError is a ValueError.
_RAISED_BY_VALUES = (ArithmeticError, IndexError, ValueError, RuntimeError)


class _CacheEntry:
    """An entry of the inline cache, for one structure of the arguments and one state of the
    captured values. `match(args, kwargs)` is generated code that tests both. It gives the arguments
    by position, the inputs, and the Branches for their shapes and dtypes."""

    def __init__(self, arguments: Arguments, watch: Watch) -> None:
        self.watch = watch
        self._by_types: dict[Hashable, Branches] = {}
        # While all calls have had the same types, `match` gives `_only[0]` without a look-up. The
        # executable checks its inputs anyway, and raises InputMismatch for other types.
        self._varies = False
        self._only: list[Branches | None] = [None]
        self.match = arguments.matcher(watch, self._only, self._by_types)

    def add(self, arguments: Arguments, branches: Branches) -> None:
        self._by_types[arguments.array_types()] = branches
        self._only[0] = branches if len(self._by_types) == 1 and not self._varies else None

    def expect_other_types(self) -> None:
        self._only[0], self._varies = None, True


class Repeater(NamedTuple):
    """`run(count)` repeats a call in native code. It ends early, after a whole repetition, where
    a guard or a check fails. `result` is that of each repetition."""

    result: Tree
    run: Callable[[int], None]


class Tape:
    """The recordings of one function. `replay` is the fast path, and `call` handles any call.

    Its first `static` arguments are watched as captured values are, even if they are trees or
    numbers. `how_to_pass` tells a user how to give it a changing value. Without that advice, a
    function that keeps missing just runs eagerly, with no warning. `title(args)` names a call in
    `explain`.
    """

    __lumigrad_watch__ = ()

    def __init__(
        self,
        function: Function,
        name: str,
        *,
        strict: bool = False,
        static: int = 0,
        free_shapes: int = FREE_SHAPES,
        how_to_pass: str = "",
        title: Callable[[Sequence[object]], str] = lambda args: "",
    ) -> None:
        self.function, self.name, self.strict, self.static = function, name, strict, static
        self._diagnostics = Diagnostics(name, strict)
        self._title = title
        self._policy = Policy(strict, free_shapes, how_to_pass)
        self._warns_of_thrashing = bool(how_to_pass)
        self._calls = 0
        self._store = Store(store.MOST_KEYS)
        self._entries: dict[Hashable, _CacheEntry] = {}
        self._inline: tuple[_CacheEntry, ...] = ()  # the last used comes first
        self._unwatchable: tuple[object, ...] = ()  # the last roots that reached too many objects
        self._lock = threading.RLock()

    @property
    def recordings(self) -> int:
        """How many have been made or reused."""
        return self._diagnostics.recordings

    def __call__(self, *args: object, planned: int = 1) -> Tree:
        result = self.replay(args, {})
        return self.call(args, {}, planned) if result is MISS else result

    def replay(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Tree:
        """The result of a call that the inline cache knows, or else MISS."""
        inline = self._inline
        for entry in inline:
            if (matched := entry.match(args, kwargs)) is None:
                continue
            nodes, inputs, branches = matched
            recording, watch = branches.latest, entry.watch
            try:
                if recording is not None and recording.always_applies:
                    outputs = recording.run(inputs)
                elif isinstance(found := branches.search(nodes, inputs, watch), Found):
                    recording, outputs = found
                elif found.prefix in branches.refused:
                    break
                else:
                    return MISS
            except InputMismatch:
                entry.expect_other_types()
                return MISS
            except _RAISED_BY_VALUES:
                # The function may catch this error, which a replay cannot. Nothing has been
                # written yet, so the plain call can take over.
                if watch.vocabulary.handles_errors:
                    break
                raise
            self._calls += 1
            if entry is not inline[0]:
                self._move_to_front(entry)
            return recording.finish(nodes, outputs, watch.objects)
        else:
            return MISS
        return self.function(*args, **kwargs)  # after a `break`: this call runs eagerly

    def repeater(self, *args: object) -> Repeater | None:
        """A way to repeat a call that the inline cache knows, and whose result is a constant."""
        for entry in self._inline:
            if matched := entry.match(args, {}):
                nodes, inputs, branches = matched
                recording = branches.latest
                if recording and recording.accepts(nodes, entry.watch) and recording.can_repeat:
                    break
        else:
            return None
        owned = [value for node in nodes if type(node) is Buffers for value in node.values]
        if any(id(value) in entry.watch.positions for value in owned):
            return None  # each repetition would change what the function captures

        def run(count: int) -> None:
            # The caller's next ordinary call will meet the same failure, and deal with it.
            with contextlib.suppress(GuardFailure, InputMismatch, *_RAISED_BY_VALUES):
                recording.run(inputs, count)
            self._calls += count

        return Repeater(recording.finish(nodes, [], entry.watch.objects), run)

    def call(self, args: tuple[object, ...], kwargs: dict[str, object], planned: int = 1) -> Tree:
        """The result of any call, which the caller means to make `planned` times."""
        arguments = Arguments(args, kwargs, self.static)
        result, watch = _EAGER, None
        try:
            with self._lock:
                self._calls += 1
                if entry := self._entry_for(arguments):
                    watch = entry.watch
                    result = self._find_and_run(entry, arguments, planned)
        except _RAISED_BY_VALUES:
            if watch is None or not watch.vocabulary.handles_errors:
                raise
        return self.function(*args, **kwargs) if result is _EAGER else result

    def _entry_for(self, arguments: Arguments) -> _CacheEntry | None:
        """An entry whose watch is up to date. None if the call reaches too much to watch."""
        roots = (self.function, *arguments.roots)
        if are_equivalent(self._unwatchable, roots):
            return None
        name = (arguments.nodes, *map(id, roots))
        entry = self._entries.pop(name, None)
        if entry is None or not entry.watch.unchanged():
            # An outdated watch may hold copies of large arrays, which must not stay alive.
            self._inline = tuple([e for e in self._inline if e is not entry or not e.watch.large])
            try:
                # `jit(lambda ...)` inside a loop makes only first calls. Those may share the watch
                # of an equivalent function, to save the walk.
                watch = watch_over(roots, any_function=self._calls == 1)
            except Unrecordable as refusal:
                self._diagnostics.fall_back(None, refusal)
                self._unwatchable = roots
                return None
            name = (arguments.nodes, *map(id, watch.roots))
            entry = self._entries.pop(name, None)
            if entry is None or entry.watch is not watch:
                entry = _CacheEntry(arguments, watch)
        self._entries[name] = entry
        if len(self._entries) > _MOST_ENTRIES:
            del self._entries[next(iter(self._entries))]
        return entry

    def _move_to_front(self, entry: _CacheEntry) -> None:
        others = [other for other in self._inline if other is not entry]
        self._inline = (entry, *others[: _MOST_INLINE_ENTRIES - 1])

    def _find_and_run(self, entry: _CacheEntry, arguments: Arguments, planned: int) -> Tree:
        """The call's result, or _EAGER. The caches learn where its recording is."""
        watch, nodes, inputs = entry.watch, arguments.values, arguments.inputs
        types = tuple(map(type_of, inputs))
        devices = tuple([device_of(value_of(item)) for item in inputs])
        key = Key(arguments.structure, arguments.constants, types, devices, watch.fingerprint)
        branches, is_checking = self._store.get(key), os.environ.get("LUMIGRAD_CHECK", "0") != "0"
        if is_checking:
            self._require_fresh(
                arguments, watch, (*branches.recordings, *store.shared.get(key).recordings)
            )
        found = branches.search(nodes, inputs, watch)
        if type(found) is NotFound and found.prefix not in branches.refused:
            found = self._reuse_or_record(key, branches, found, arguments, watch, planned)
        if branches.latest or branches.refused:
            large = [array for _, array in watch.arrays if array.nbytes > LARGE]
            if self._store.put(key, branches, large):
                self._entries, self._inline = {}, ()  # they would keep evicted recordings alive
            if not is_checking and watch.roots[0] is self.function:
                entry.add(arguments, branches)
                self._move_to_front(entry)
            if branches.latest and not watch.large:  # the process must not keep a data set alive
                store.shared.put(key, branches)
        if isinstance(found, NotFound):
            return _EAGER
        return found.recording.finish(nodes, found.outputs, watch.objects)

    def _reuse_or_record(
        self,
        key: Key,
        branches: Branches,
        reached: NotFound,
        arguments: Arguments,
        watch: Watch,
        planned: int,
    ) -> Found | NotFound:
        """For a call that has no recording: take an equal function's or make one, if the policy
        allows."""
        miss = self._policy.classify(key, watch, reached.guard)
        refusal = self._policy.thrashing_refusal(miss, self._calls)
        if refusal is not None and self._warns_of_thrashing:
            self._diagnostics.fall_back(watch.codes, refusal)
        if not self._policy.should_record((key, reached.prefix), planned):
            return reached
        others = store.shared.get(key)
        found = (
            NotFound()
            if others is branches
            else others.search(arguments.values, arguments.inputs, watch)
        )
        if type(found) is Found:
            branches.add(found.recording)
            self._log(found.recording, "reused from an equal function", arguments, watch, planned)
            return found
        try:
            return self._record(branches, reached, miss, arguments, watch, planned)
        except Unrecordable as refusal:
            self._diagnostics.fall_back(watch.codes, refusal)
            branches.refused.add(reached.prefix)
            return reached

    def _record(
        self,
        branches: Branches,
        reached: NotFound,
        miss: Miss,
        arguments: Arguments,
        watch: Watch,
        planned: int,
    ) -> Found:
        recording = Recording(self.function, arguments, watch)
        refusal = recording.refusal
        # A function that changed what it captures would do so again; a replay would not.
        is_kept = refusal is None and watch.is_current()
        if is_kept and (watch.opaque or recording.may_be_random):
            refusal = self._record_again(recording, arguments, watch)
            is_kept = refusal is None
        if refusal is not None:
            self._diagnostics.fall_back(watch.codes, refusal)
            branches.refused.add(reached.prefix)
        self._policy.recorded(recording, miss, is_kept)
        try:
            outputs = (recording.compile if is_kept else recording.evaluate)(arguments.inputs)
        finally:
            # Its first run may fail a check that other values will pass.
            if recording.is_compiled:
                branches.add(recording)
        self._log(recording, miss.reason, arguments, watch, planned)
        return Found(recording, outputs)

    def _record_again(
        self, first: Recording, arguments: Arguments, watch: Watch
    ) -> Unrecordable | None:
        """Compare with a second recording. The function reaches state that cannot be watched, and a
        change in that shows only in the graph."""
        second = Recording(self.function, arguments, watch)
        second.release()
        if second.refusal or (first.path == second.path and first.computes_as(second)):
            return second.refusal
        inside = f" inside {' or '.join(watch.opaque)}" if watch.opaque else ""
        return Unrecordable(
            "two recordings of one call differ, so it reads a clock, a random generator with no "
            f"seed or other hidden state{inside}",
            "Draw from lg.random with a key, or compute such values outside and pass them in.",
        )

    def _require_fresh(self, arguments: Arguments, watch: Watch, kept: Sequence[Recording]) -> None:
        """Raise if a recording that would be replayed is not what the function now computes."""
        kept = [recording for recording in kept if recording.accepts(arguments.values, watch)]
        if not kept:
            return
        try:
            fresh = Recording(self.function, arguments, watch)
        except Unrecordable:  # on a path that has no recording
            return
        fresh.release()
        for recording in kept:
            passes = recording.path == fresh.path[: len(recording.path)]
            if passes and not recording.computes_as(fresh):
                raise TraceError(
                    f"LUMIGRAD_CHECK: a replay of {self.name} would be stale: it now computes "
                    "something else than was recorded, though nothing that can be watched has "
                    "changed. Look for a file, a clock or an extension's state that it reads, "
                    "and pass those values as arguments."
                )

    def _log(
        self, recording: Recording, reason: str, arguments: Arguments, watch: Watch, planned: int
    ) -> None:
        call = self._title(arguments.values[0]) + listed_types(arguments.given_inputs)
        self._diagnostics.log(recording, f"{reason}: {call}")
        if recording.is_compiled:
            for caution in watch.cautions(lambda: recording.work * planned):
                self._diagnostics.caution(caution)

    def explain(self, profile: bool = False) -> str:
        """Why each recording was made, and what it runs. `profile` also times the kernels."""
        return self._diagnostics.explain(profile, self._policy.eager_calls)
