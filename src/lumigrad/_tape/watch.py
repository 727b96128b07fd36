"""The values that a function captures: a key for its recordings, and a fast test for change."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from types import CodeType

import numpy as np

from .._core import compact
from .._core.bytecode import vocabulary_of
from .._core.origins import may_hide_state, package_of
from .codegen import FunctionBuilder
from .contents import LARGE, ByIdentity, array_token, digest, is_immutable, sample_of
from .equivalence import are_equivalent
from .objects import Label, label_text
from .usage import Usage
from .walk import TooMuchCode, Walk

_SMALL = 4096  # bytes, up to which copying is cheaper than asking for the buffer
_LARGEST_COPY = 1 << 28  # bytes. A larger array is compared by its digest, which is slower.
_BYTES_AN_ELEMENT = 8  # comparing this many takes as long as a replay spends on one element


class Fingerprint:
    """Equal for equal code and captured values, whichever objects hold them."""

    __slots__ = ("_hash", "tokens")

    def __init__(self, tokens: Sequence[object]) -> None:
        self.tokens = tuple(tokens)
        self._hash = hash(self.tokens)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fingerprint) and self.tokens == other.tokens


class Watch:
    """Everything that `roots` reach, as it is now."""

    def __init__(self, roots: Sequence[object]) -> None:
        self.roots = tuple(roots)
        self._unread: list[str] = []  # packages that turned out too large to read
        walk = self._walk()
        self.vocabulary = vocabulary_of(self.codes)
        self.objects, self.positions = walk.objects, walk.positions
        self.holders, self.foreign, self.cells = walk.holders, walk.foreign, walk.cells
        self.unread_modules = list(walk.unread_modules)
        packages = dict.fromkeys(map(package_of, self.unread_modules))
        self.opaque = list(filter(may_hide_state, packages))  # they may have hidden state
        self.arrays = list({id(array): (label, array) for label, array in walk.arrays}.values())
        self.large: list[tuple[Label, np.ndarray]] = []
        self._checks, self._labels = walk.checks, walk.labels
        self._compared, self._unwatchable = walk.compared, walk.unwatchable
        self._labels += [label for label, _ in self.arrays]
        self.fingerprint = Fingerprint(walk.tokens + [self._snapshot(*row) for row in self.arrays])

    def _walk(self) -> Walk:
        """The code that a walk meets may name more attributes, so walk until it names no more."""
        named = [(_name_of(root), root) for root in self.roots]
        self.codes: frozenset[CodeType] = frozenset()
        while True:
            usage = Usage(vocabulary_of(self.codes), self._unread)
            try:
                walk = Walk(named, usage)
            except TooMuchCode as error:
                self._unread.append(error.package)
                self.codes = frozenset()
                continue
            is_complete = self.codes.issuperset(walk.codes) or not usage.needs_vocabulary
            self.codes = self.codes.union(walk.codes)
            if is_complete:
                return walk

    def _snapshot(self, label: Label, given: np.ndarray) -> Hashable:
        """The token of a captured array. This also adds the cheapest check that suits its size."""
        form = (given.shape, given.strides, given.dtype)
        self._checks.append(("({0}.shape, {0}.strides, {0}.dtype) == {1}", given, form))
        array = compact(np.asarray(given))
        if array.dtype.hasobject:  # the walk has looked at the items
            return form
        if array.nbytes > LARGE:
            self.large.append((label, array))
            if is_immutable(given):
                sample = sample_of(array)
                self._checks.append(("{}({})", is_immutable, given))
                self._checks.append(("{}({}) == {}", sample_of, array, sample))
                return form, ByIdentity(given), sample
            self._compared.append((label, array.nbytes))
        ordered = array.T if array.flags.f_contiguous else array
        token = array_token(ordered)
        if array.nbytes > _LARGEST_COPY:
            self._checks.append(("{}({}) == {}", digest, ordered, token[-1]))
        elif array.nbytes > _SMALL and ordered.flags.c_contiguous and array.dtype.kind in "biufc":
            # `startswith` compares with the array's own memory, and so saves a copy on each call.
            self._checks.append(("{}({})", ordered.tobytes().startswith, ordered))
        else:
            self._checks.append(("{}() == {}", ordered.tobytes, ordered.tobytes()))
        # A recording reads a large array where it lies, and so cannot serve an equal one.
        return form, token, ByIdentity(given) if array.nbytes > LARGE else None

    @property
    def has_checks(self) -> bool:
        """Whether anything in reach can change. A library layer with a library loss cannot."""
        return bool(self._checks)

    @cached_property
    def unchanged(self) -> Callable[[], bool]:
        """True only if a new watch over the same roots would be equal to this one."""
        code = FunctionBuilder("")
        code.add("try:")
        for condition, *constants in self._checks:
            code.add(f"    if not ({condition}): return False", *constants)
        code.add("    return True")
        code.add("except (LookupError, AttributeError, ValueError): return False")
        return code.function()

    def is_current(self) -> bool:
        """Like `unchanged`, but also true if values were replaced by equal ones."""
        return self.unchanged() or Watch(self.roots).fingerprint == self.fingerprint

    def difference(self, other: Fingerprint) -> str | None:
        """The name of the first captured value that is not as in `other`."""
        for label, mine, theirs in zip(
            self._labels, self.fingerprint.tokens, other.tokens, strict=False
        ):
            if mine != theirs:
                return label_text(label)
        return None if self.fingerprint == other else "what the function reaches"

    def cautions(self, work: Callable[[], int]) -> Iterator[str]:
        """Warnings for where this watch is not exact, or costs more than a replay of `work()`
        elements."""
        advice = "If it changes, read its values outside and pass them as arguments."
        if self._unwatchable:
            names = ", ".join(map(label_text, self._unwatchable[:4]))
            yield f"reaches {names}, whose contents cannot be watched. {advice}"
        for package in self._unread:
            yield f"reaches too much of the package {package} to watch its globals. {advice}"
        total = sum([size for _, size in self._compared])
        if total and total > _BYTES_AN_ELEMENT * work():
            name = label_text(max(self._compared, key=lambda row: row[1])[0])
            yield (
                f"compares all of the captured {name} with its last contents before each call, "
                "which takes longer than the call. Pass it as an argument, or make it a read-only "
                "array: x = np.array(x); x.flags.writeable = False."
            )


_recent: deque[weakref.ref[Watch]] = deque(maxlen=8)


def watch_over(roots: tuple[object, ...], any_function: bool) -> Watch:
    """A watch for `roots`. To save a walk, it may be a recent one over equivalent roots. The first
    root is the function, which has to be the very same object unless `any_function` is set."""
    for reference in tuple(_recent):
        watch = reference()
        is_candidate = watch is not None and (any_function or watch.roots[0] is roots[0])
        if watch and is_candidate and are_equivalent(watch.roots, roots) and watch.unchanged():
            return watch
    watch = Watch(roots)
    if not watch.large:
        # This cycle lets the watch outlive a short-lived `jit`, until the next garbage collection.
        # A strong reference in `_recent` would keep the user's objects alive for good.
        vars(watch)["_itself"] = watch
    _recent.appendleft(weakref.ref(watch))
    return watch


def _name_of(root: object) -> str:
    name = getattr(root, "__name__", None) if callable(root) else None
    return name if isinstance(name, str) else type(root).__name__
