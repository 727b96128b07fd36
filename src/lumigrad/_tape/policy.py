"""When a call that has no recording is worth one, and when to tell the user that it never will be.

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

FREE_SHAPES = 2  # that are compiled at first sight, for each structure of the arguments
FREE_STRUCTURES = 32
# Past those, a call runs eagerly until it has come this often, or until this many calls in a row
# have brought nothing new, as when a loader starts its second epoch.
RECURRENCES = 8
SETTLED = 24
# Compiling an operation takes as long as running it eagerly this often on small arrays, and one
# such run as long as this many elements take.
_COMPILE_COST, _ELEMENTS_A_RUN = 12, 20_000
# How many recordings in a row each cause may force before the user is warned. A float that Python
# acts on will hardly come again, while branches have few outcomes.
FLOAT_GUARDS, CAPTURED_CHANGES, BRANCHES = 3, 6, 8
STRICT_CHANGES = 20  # `strict=True` raises where others warn, so it is more patient
_MOST_REMEMBERED = 4096

_KEEP_TRACED = (
    "Keep the value traced: NumPy's functions in place of math's; lg.traceable for plain buffers, "
    "np.asarray, math and SciPy; np.where or lg.cond to branch; lg.while_loop to loop; ops.gather "
    "to index a captured array."
)


class Miss(NamedTuple):
    """Why no recording served a call."""

    reason: str
    # If the shapes were not the cause: how often it may happen in a row, and the advice after that.
    patience: int = 0
    fix: str = ""


@dataclass
class _Family:
    """Calls whose arguments have one structure and dtypes, and that reach the same code."""

    last: Key
    is_free: bool
    shapes: set[int] = field(default_factory=set)  # their hashes
    changes: float = 0  # recent misses that shapes did not cause, less half of the replays between
    is_thrashing: bool = False
    call: int = 0  # the number of the last call that missed
    recording: Recording | None = None


class Policy:
    """For one function. `how_to_pass` says how its user gives it a value that changes."""

    def __init__(self, strict: bool, free_shapes: int, how_to_pass: str) -> None:
        self._strict, self._free_shapes, self._how_to_pass = strict, free_shapes, how_to_pass
        self._families: dict[object, _Family] = {}
        self._family: _Family | None = None  # of the last miss
        self._sightings: Counter[int] = Counter()
        self.eager_calls = 0
        self._familiar = 0  # misses in a row that had been seen before

    def explain(self, key: Key, watch: Watch, guard: Guard | None) -> Miss:
        """Take note of a call that missed, perhaps because `guard` failed."""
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

    def thrashing(self, miss: Miss, call: int) -> Unrecordable | None:
        """What to tell the user, if the call that `explain` saw shows that tapes do not last."""
        family = self._present()
        replays, family.call = call - family.call - 1, call
        family.changes = max(family.changes - replays / 2, 0)
        if not miss.patience:
            return None
        patience = STRICT_CHANGES if self._strict else miss.patience
        family.changes = min(family.changes + 1, 2 * patience)
        family.is_thrashing = family.changes >= patience
        cause = f"it has to be recorded again on nearly every call, last because {miss.reason}"
        return Unrecordable(cause, miss.fix) if family.is_thrashing else None

    def admits(self, identity: Hashable, planned: int) -> bool:
        """Whether to record that call. Its caller means to make it `planned` times."""
        family = self._present()
        is_thrashing = family.is_thrashing and family.changes > 0
        varies = len(family.shapes) > self._free_shapes or not family.is_free
        if self._strict or not (is_thrashing or varies):
            return True
        if len(self._sightings) > _MOST_REMEMBERED:
            self._sightings.clear()
        number = hash(identity)
        self._familiar = self._familiar + 1 if number in self._sightings else 0
        self._sightings[number] += 1 if is_thrashing else planned
        if self._sightings[number] < self._recurrences(family) and self._familiar < SETTLED:
            self.eager_calls += 1
            return False
        del self._sightings[number]
        return True

    def recorded(self, recording: Recording, miss: Miss, is_kept: bool) -> None:
        family = self._present()
        family.recording = recording if is_kept else None
        if miss.patience and not is_kept:  # it changed what it captures, which is likely to go on
            family.changes += CAPTURED_CHANGES / 3

    def _present(self) -> _Family:
        assert self._family is not None
        return self._family

    @staticmethod
    def _recurrences(family: _Family) -> int:
        """Fewer where arrays are so large that compiling costs only a few eager calls."""
        if family.recording is None:
            return RECURRENCES
        operations = len(family.recording.graph.nodes) or 1
        eager_cost = 1 + family.recording.work / (operations * _ELEMENTS_A_RUN)
        return min(RECURRENCES, math.ceil(_COMPILE_COST / eager_cost))
