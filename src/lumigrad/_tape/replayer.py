"""Finds the recording that fits a call, or makes one."""

from __future__ import annotations

import os
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from .._core import Graph, Tracer, Value, device_of, type_of
from .._core.errors import FallbackWarning, TraceError
from .._executors.accelerator import deliver, store, value_of
from .._numpy_api import Traced, TracedArray
from .._primitives.host import untraced
from .cache import Accepts, Cache, Search
from .effects import Effects
from .recorder import GuardFailure, Recorder
from .recording import Key, Outcome, Recording
from .refusal import Fallback, Unrecordable, obstacle_behind
from .watch import Watch

MOST_RECORDINGS = 128  # for each function
MOST_SHARED = 32  # kept for functions that are yet to be made, such as the next lambda of a loop
MOST_WATCHES = 8
# "Nearly every call" is so many recordings within so many calls. A sweep over shapes is more
# often meant than a value that keeps changing, and gets more patience.
THRASHING_VALUES = (20, 24)
THRASHING_ANYTHING = (48, 56)
_MOST_ROUNDING_ADJUSTMENTS = 8
_REUSED = "reused from an equal function"
_PACKAGE = os.path.dirname(os.path.dirname(__file__))

Body = Callable[[list[Value]], Outcome]


_shared = Cache(MOST_SHARED)


class Replayer:
    """The recordings of one function of flat arrays. `calls` counts its calls: whoever replays a
    recording directly adds to it, so that occasional recordings are not taken for thrashing."""

    __lumigrad_watch__ = ()

    def __init__(self, name: str, strict: bool = False, executor: str = "native") -> None:
        self.name, self.strict, self.executor = name, strict, executor
        self.calls = 0
        self.recordings = 0
        self._cache = Cache(MOST_RECORDINGS)
        self._lock = threading.RLock()
        self._watches: dict[tuple[int, ...], Watch] = {}
        self._refusals: dict[Hashable, str] = {}  # by the user's code
        self._reasons: deque[tuple[int, str]] = deque(maxlen=MOST_RECORDINGS)
        self._numbers: dict[Recording, int] = {}
        self._recent_values: deque[int] = deque(maxlen=THRASHING_VALUES[0])  # call numbers
        self._recent: deque[int] = deque(maxlen=THRASHING_ANYTHING[0])
        self._last_key: Key | None = None
        self._unwatchable: tuple[Any, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return Replayer, (self.name, self.strict, self.executor)

    def watch(self, roots: Sequence[Any]) -> Watch:
        """What `roots` capture at this moment. Raises Fallback if that is too much to watch."""
        identities = tuple(map(id, roots))
        watch = self._watches.get(identities)
        if self._unwatchable and identities == tuple(map(id, self._unwatchable)):
            raise Fallback
        if watch is None or not watch.unchanged():
            try:
                watch = Watch(roots)
            except Unrecordable as refusal:
                self._give_up(None, refusal)
                self._unwatchable = tuple(roots)
                raise Fallback from None
            kept = list(self._watches.items())[1 - MOST_WATCHES :]
            self._watches = {**dict(kept), identities: watch}
        return watch

    def run(
        self,
        key: Hashable,
        watch: Watch,
        body: Body,
        inputs: Sequence[Any],
        repeat: int = 1,
        accepts: Accepts | None = None,
        subject: str = "",
    ) -> tuple[list[Any], Recording]:
        """Do what `body` does to `inputs`, `repeat` times; give the last outputs, and the
        recording that gave them. `key` holds whatever else `body` depends on, and `accepts` may
        rule out recordings with that key. Raises Fallback if the caller has to run eagerly."""
        types = tuple([type_of(item) for item in inputs])
        devices = tuple([device_of(value_of(item)) for item in inputs])
        devices = devices if any(devices) else ()
        done = 0
        try:
            while True:
                full_key = Key(key, types, watch.fingerprint, self.executor, subject, devices)
                outputs, recording = self._run_once(full_key, watch, body, inputs, accepts)
                done += 1
                if done < repeat and not recording.reusable:
                    watch = self.watch(watch.roots)
                elif done < repeat:
                    # A failed guard would not say how many runs came before it.
                    count = 1 if recording.guards else repeat - done
                    try:
                        while done < repeat:
                            outputs = recording.run(inputs, count)
                            done += count
                            self.calls += count
                    except GuardFailure:
                        pass
                if done >= repeat:
                    return outputs, recording
        except Fallback as fallback:
            fallback.done = done
            raise

    def adopt(self, recording: Recording) -> None:
        """Count a call that another function's recording has served."""
        self.calls += 1
        with self._lock:
            self._count(recording, _REUSED)
            self._cache.touch(recording)
            self._last_key = recording.key

    def _run_once(
        self, key: Key, watch: Watch, body: Body, inputs: Sequence[Any], accepts: Accepts | None
    ) -> tuple[list[Any], Recording]:
        if watch.codes in self._refusals:
            raise Fallback
        self.calls += 1
        search = Search(inputs, accepts)
        found = search.among(self._cache.get(key))
        with self._lock:
            # Another thread may have recorded this path while we waited.
            found = found or search.among(self._cache.get(key))
            if found is None and (found := search.among(_shared.get(key))):
                self._count(found[1], _REUSED)
            if found is None:
                try:
                    found = self._record(key, watch, body, inputs, search)
                except Unrecordable as refusal:
                    self._give_up(watch.codes, refusal)
                    raise Fallback from None
            if found[1].reusable:
                self._cache.touch(found[1])
                if not watch.large:  # the shared cache must not keep a data set alive
                    _shared.touch(found[1])
            self._last_key = key
        return found

    def _record(
        self, key: Key, watch: Watch, body: Body, inputs: Sequence[Any], search: Search
    ) -> tuple[list[Any], Recording]:
        reason, histories = self._reason(key, watch, search)
        effects = Effects(watch)
        recorder = Recorder([array for _, array in watch.large])
        try:
            with recorder, effects.listening():
                try:
                    outcome = body([recorder.input(item) for item in inputs])
                except Exception as error:
                    if (obstacle := obstacle_behind(error)) is not None:
                        raise obstacle from error
                    raise
                finally:
                    effects.realise_stored(lambda traced: _realise(recorder, traced))
                graph, _ = recorder.finish([*outcome.outputs, *outcome.updates.values()])
            recording = Recording(key, recorder.guards, outcome.extra)
            recording.placement = recorder.placement(graph)
            outputs = None
            if (refusal := effects.refusal()) is not None:
                self._give_up(watch.codes, refusal)
            elif watch.unchanged() or Watch(watch.roots).fingerprint == watch.fingerprint:
                updates = dict(enumerate(outcome.updates, start=len(outcome.outputs)))
                outputs = _first_run(recording, graph, updates, recorder.live, inputs)
            # A function that changed what it captures would do so again; a replay would not.
            if outputs is None:
                outputs = _evaluated(recorder, outcome, inputs)
        finally:
            recorder.release()
        self._count(recording, reason)
        for history in histories:
            history.append(self.calls)
        return outputs, recording

    def _reason(self, key: Key, watch: Watch, search: Search) -> tuple[str, list[deque[int]]]:
        """Why a recording is needed, and the histories that it belongs in. Raises Unrecordable
        if one is needed all the time."""
        last = self._last_key
        similar = [r.key for r in self._cache.all() if _same_arguments(r.key, key)]
        if last is not None and _same_arguments(last, key):
            similar.append(last)
        if search.last_guard is not None:
            reason = f"a guard failed: {search.last_guard} met a new value"
            fix = "Keep the value traced: np.where or lg.cond to branch, lg.while_loop to loop, "
            fix += "ops.gather to index a captured array."
        elif similar and (name := watch.difference(similar[-1].captured)):
            reason, fix = f"the captured value {name} changed", "Pass it as an argument."
        elif similar:
            reason = "the arguments overlap differently, or the function changed what it captures"
            fix = "Pass separate arrays, and return new values instead of storing them."
        else:
            types = ", ".join(map(str, key.types[:8])) + ", ..." * (len(key.types) > 8)
            subject = key.subject or f"({types})"
            reason = f"first call: {subject}"
            fix = "Pad the inputs to a few shapes, and keep strings and structure the same."
            if last is not None and last.types != key.types:
                reason = f"new shapes or dtypes: {subject}"
            elif last is not None and last.devices != key.devices:
                reason = f"other devices: {subject}"
            elif last is not None:
                reason = f"a new tree structure, string or boolean: {subject}"
        histories = [(self._recent, THRASHING_ANYTHING)]
        histories += [(self._recent_values, THRASHING_VALUES)] if similar else []
        for recent, (count, window) in histories:
            if len(recent) == count and self.calls - recent[0] <= window:
                cause = f"it has to be recorded again on nearly every call, last because {reason}"
                raise Unrecordable(cause, fix)
        return reason, [recent for recent, _ in histories]

    def _count(self, recording: Recording, reason: str) -> None:
        self.recordings += 1
        self._reasons.append((self.recordings, reason))
        kept = {old: number for old, number in self._numbers.items() if old in self._cache}
        self._numbers = {**kept, recording: self.recordings}

    def _give_up(self, codes: Hashable, refusal: Unrecordable) -> None:
        message = f"{self.name} cannot be replayed: {refusal.cause}. {refusal.fix}"
        if self.strict:
            raise TraceError(message) from None
        if codes not in self._refusals:
            self._refusals[codes] = message
            warnings.warn(f"{message} It runs eagerly.", FallbackWarning, stacklevel=_user_level())

    def explain(self, profile: bool = False) -> str:
        """Why each recording was made, and what it runs. `profile` also times the kernels."""
        lines = [f"{self.name}: {self.recordings} recording{'s' * (self.recordings != 1)}"]
        with self._lock:
            kept = {
                n: recording for recording, n in self._numbers.items() if recording in self._cache
            }
            reasons = list(self._reasons)
        for number, reason in reasons:
            lines.append(f"recording {number}: {reason}")
            details = kept[number].describe() if number in kept else ["not kept"]
            if profile and number in kept:
                details += kept[number].profile().splitlines()
            lines += [f"  {line}" for line in details]
        return "\n".join(lines + [f"runs eagerly: {text}" for text in self._refusals.values()])


def _same_arguments(first: Key, second: Key) -> bool:
    return first[:2] == second[:2] and first.devices == second.devices


def _first_run(
    recording: Recording,
    graph: Graph,
    updates: dict[int, int],
    live: list[np.ndarray],
    inputs: Sequence[Any],
) -> list[Any] | None:
    """None if the executor rounds a guard's value differently from NumPy, and so disagrees."""
    for adjustments_left in range(_MOST_ROUNDING_ADJUSTMENTS, -1, -1):
        recording.compile(graph, updates, live)
        recording.keep_example(inputs)
        try:
            return recording.run(inputs)
        except GuardFailure as failure:
            if not (adjustments_left and recording.absorb_rounding(failure)):
                break
    return None


def _evaluated(recorder: Recorder, outcome: Outcome, inputs: Sequence[Any]) -> list[Any]:
    """The outputs and updates of a tape that NumPy runs just this once."""
    recorder.catch_up()
    with untraced():
        outputs = [deliver(recorder.real_value(value)) for value in outcome.outputs]
        updates = [recorder.real_value(value) for value in outcome.updates.values()]
        store([inputs[position] for position in outcome.updates], updates)
    return outputs


def _realise(recorder: Recorder, traced: Traced) -> Any:
    value = traced.value
    if isinstance(value, Tracer) and not recorder.owns(value):
        return traced  # it escaped from an inner transformation, as it would in a plain call
    with untraced():
        real = deliver(recorder.real_value(value))
    if isinstance(traced, TracedArray):
        return real
    return real.item() if traced.weak else real[()]


def _user_level() -> int:
    """The `stacklevel` of the nearest caller outside this library."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    return level
