"""The values that a function captures: a key for its recordings, and a fast test for change."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from types import CodeType
from typing import Any

import numpy as np

from .bytecode import vocabulary_of
from .contents import LARGEST_SNAPSHOT, Same, sample
from .objects import Label, spell
from .source import Source
from .walk import Walk

# Once this many bytes have snapshots, further arrays count as large whatever their size.
SNAPSHOT_BUDGET = 64 << 20
_SMALL = 4096  # bytes, up to which copying is cheaper than asking for the buffer


class Fingerprint:
    """Equal for equal code and captured values, whichever objects hold them."""

    __slots__ = ("_hash", "tokens")

    def __init__(self, tokens: Sequence[Hashable]) -> None:
        self.tokens = tuple(tokens)
        self._hash = hash(self.tokens)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fingerprint) and self.tokens == other.tokens


class Watch:
    """Everything that `roots` reach, as it is now."""

    def __init__(self, roots: Sequence[Any]) -> None:
        self.roots = tuple(roots)
        named = [(_name_of(root), root) for root in roots]
        codes: frozenset[CodeType] = frozenset()
        while True:
            walk = Walk(named, vocabulary_of(codes))
            complete = codes.issuperset(walk.codes) or not walk.needs_vocabulary
            codes = codes.union(walk.codes)
            if complete:
                break
        self.codes = codes
        self.vocabulary = vocabulary_of(codes)
        self.objects, self.positions = walk.objects, walk.positions
        self.holders, self.foreign, self.cells = walk.holders, walk.foreign, walk.cells
        self.arrays = list({id(array): (label, array) for label, array in walk.arrays}.values())
        self.large: list[tuple[Label, np.ndarray]] = []
        self._checks, self._labels = walk.checks, walk.labels
        self._budget = SNAPSHOT_BUDGET
        self._labels += [label for label, _ in self.arrays]
        self.fingerprint = Fingerprint(walk.tokens + [self._snapshot(*row) for row in self.arrays])

    def _snapshot(self, label: Label, given: np.ndarray) -> Hashable:
        array = np.asarray(given)
        self._checks.append(("{}.shape == {}", given, given.shape))
        if array.nbytes > min(LARGEST_SNAPSHOT, max(self._budget, _SMALL)):
            self.large.append((label, array))
            data = sample(array)
            self._checks.append(("{}({}) == {}", sample, array, data))
            return array.shape, Same(given), data
        self._budget -= array.nbytes
        ordered = array.T if array.flags.f_contiguous else array
        data = ordered.tobytes()
        if len(data) > _SMALL and ordered.flags.c_contiguous and array.dtype.kind in "biufc":
            self._checks.append(("{}({})", data.startswith, ordered))  # compares without a copy
        else:
            self._checks.append(("{}() == {}", ordered.tobytes, data))
        return array.shape, array.dtype, array.flags.f_contiguous, data

    @cached_property
    def unchanged(self) -> Callable[[], bool]:
        """True only if a new watch over the same roots would be equal to this one."""
        source = Source("")
        source.add("try:")
        for condition, *constants in self._checks:
            source.add(f"    if not ({condition}): return False", *constants)
        source.add("    return True")
        source.add("except (LookupError, AttributeError, ValueError): return False")
        return source.function()

    def difference(self, other: Fingerprint) -> str | None:
        """The name of the first captured value that is not as in `other`."""
        for label, mine, theirs in zip(
            self._labels, self.fingerprint.tokens, other.tokens, strict=False
        ):
            if mine != theirs:
                return spell(label)
        return None if self.fingerprint == other else "what the function reaches"


def _name_of(root: Any) -> str:
    name = getattr(root, "__name__", None) if callable(root) else None
    return name if isinstance(name, str) else type(root).__name__
