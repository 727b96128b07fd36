"""Decides whether a call with no recording is worth one, and when to warn that recordings do not
last.

Every decision goes by counts and by the size of graphs, never by the clock, so that runs repeat.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from types import FunctionType
from typing import NamedTuple

from .recorder import Guard
from .recording import Key, Recording
from .refusal import Unrecordable
from .watch import Watch

# A function's first few structures of arguments, and the first few shapes of each, are compiled at
# once.
FREE_SHAPES = 2
FREE_STRUCTURES = 32
# Any later call runs eagerly until it has come RECURRENCES times, or until SETTLED calls in a row
# have all been seen before, as when a loader starts its second epoch.
RECURRENCES = 8
SETTLED = 24
_COMPILE_COST = 12  # compiling an operation takes as long as this many eager runs on small arrays
_ELEMENTS_A_RUN = 20_000  # an eager operation takes twice as long on this many elements
# How many recordings in a row each cause may force before the user is warned. A float that Python
# acts on will hardly come again, while branches have few outcomes.
FLOAT_GUARDS, CAPTURED_CHANGES, BRANCHES = 3, 6, 8
STRICT_CHANGES = 20  # for every cause under `strict=True`, which raises and so waits longer
_MOST_REMEMBERED = 4096

_KEEP_TRACED = (
    "Keep the value traced: NumPy's functions in place of math's; lg.traceable for plain buffers, "
    "np.asarray, math and SciPy; np.where or lg.cond to branch; lg.while_loop to loop; ops.gather "
    "to index a captured array."
)


class Miss(NamedTuple):
    """Why no recording served a call."""

    reason: str
    # How often this may happen in a row before a warning. It is 0 for new shapes, which never warn.
    patience: int = 0
    fix: str = ""  # the advice in that warning


@dataclass
class _Family:
    """Calls whose arguments have one structure and dtypes, and that reach the same code."""

    last: Key  # of the last call that missed
    is_free: bool  # whether it is among the first FREE_STRUCTURES
    shapes: set[int] = field(default_factory=set)  # the hashes of those seen
    changes: float = 0  # one more for each miss that has a `patience`, a half less for each replay
    is_thrashing: bool = False  # whether `changes` has reached that patience
    call: int = 0  # the number of the last call that missed
    recording: Recording | None = None  # the latest, from which costs are estimated


class Policy:
    """The policy for one function. For each miss, its tape calls `classify`, `thrashing_refusal`,
    `should_record` and perhaps `recorded`, in that order and under one lock.

    `how_to_pass` is the advice for a captured value that keeps changing.
    """

    def __init__(self, strict: bool, free_shapes: int, how_to_pass: str) -> None:
        self._strict, self._free_shapes, self._how_to_pass = strict, free_shapes, how_to_pass
        self._families: dict[object, _Family] = {}
        self._family: _Family | None = None  # of the last miss
        self._times_seen: Counter[int] = Counter()  # by the hash of a call that ran eagerly
        self.eager_calls = 0
        self._seen_in_a_row = 0  # misses in a row that had been seen before

    def classify(self, key: Key, watch: Watch, guard: Guard | None) -> Miss:
        """Find why a call missed, by comparing it with the last one of its family. `guard` is the
        one that failed, if any did."""
        last = self._family and self._family.last
        kinds = [
            root.__code__ if type(root) is FunctionType else type(root) for root in watch.roots
        ]
        dtypes = tuple([like.dtype for like in key.types])
        name: tuple[object, ...] = (*kinds, watch.codes, key.structure, dtypes)
        if name not in self._families:
            is_free = len(self._families) < FREE_STRUCTURES
            if len(self._families) > 2 * FREE_STRUCTURES:
                self._families.popitem()
            self._families[name] = _Family(last or key, is_free)
        family = self._family = self._families[name]
        last, family.last = family.last, key
        if len(family.shapes) > _MOST_REMEMBERED:
            family.shapes.pop()
        is_new = hash(key.types) not in family.shapes
        family.shapes.add(hash(key.types))
        if guard is not None:
            patience = FLOAT_GUARDS if guard.expected.dtype.kind in "fc" else BRANCHES
            return Miss(f"a guard failed: {guard.use} met a new value", patience, _KEEP_TRACED)
        if not is_new and last.constants != key.constants:
            fix = "Pass what varies as a number, and keep strings and flags the same."
            return Miss("a new string or boolean", BRANCHES, fix)
        if not is_new and (changed := watch.difference(last.captured)):
            reason = f"the captured value {changed} changed"
            return Miss(reason, CAPTURED_CHANGES, self._how_to_pass)
        if last is key:
            return Miss("first call")
        if last.types != key.types:
            return Miss("new shapes or dtypes")
        if last.devices != key.devices:
            return Miss("other devices")
        if is_new:
            return Miss("another function or tree structure")
        return Miss("a call that came again, or whose arrays overlap differently")

    def thrashing_refusal(self, miss: Miss, call: int) -> Unrecordable | None:
        """The warning to give, if this miss shows that nearly every call needs a recording."""
        family = self._last_family()
        replays, family.call = call - family.call - 1, call
        family.changes = max(family.changes - replays / 2, 0)
        if not miss.patience:
            return None
        patience = STRICT_CHANGES if self._strict else miss.patience
        family.changes = min(family.changes + 1, 2 * patience)
        family.is_thrashing = family.changes >= patience
        cause = f"it has to be recorded again on nearly every call, last because {miss.reason}"
        return Unrecordable(cause, miss.fix) if family.is_thrashing else None

    def should_record(self, identity: Hashable, planned: int) -> bool:
        """Whether to record the call now. Its caller means to make it `planned` times."""
        family = self._last_family()
        is_thrashing = family.is_thrashing and family.changes > 0
        varies = len(family.shapes) > self._free_shapes or not family.is_free
        if self._strict or not (is_thrashing or varies):
            return True
        if len(self._times_seen) > _MOST_REMEMBERED:
            self._times_seen.clear()
        number = hash(identity)
        self._seen_in_a_row = self._seen_in_a_row + 1 if number in self._times_seen else 0
        self._times_seen[number] += 1 if is_thrashing else planned
        if self._times_seen[number] < self._recurrences(family) and self._seen_in_a_row < SETTLED:
            self.eager_calls += 1
            return False
        del self._times_seen[number]
        return True

    def recorded(self, recording: Recording, miss: Miss, is_kept: bool) -> None:
        family = self._last_family()
        family.recording = recording if is_kept else None
        if miss.patience and not is_kept:  # it changed what it captures, which is likely to go on
            family.changes += CAPTURED_CHANGES / 3

    def _last_family(self) -> _Family:
        assert self._family is not None
        return self._family

    @staticmethod
    def _recurrences(family: _Family) -> int:
        """How often a call must come before it is compiled. That is less often for large arrays,
        where compiling costs only a few eager calls."""
        if family.recording is None:
            return RECURRENCES
        operations = len(family.recording.graph.nodes) or 1
        eager_cost = 1 + family.recording.work / (operations * _ELEMENTS_A_RUN)
        return min(RECURRENCES, math.ceil(_COMPILE_COST / eager_cost))
