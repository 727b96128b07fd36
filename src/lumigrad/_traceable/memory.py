"""The elements behind proxies: a plain array, until a traced value is stored in it."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakSet, WeakValueDictionary, ref

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .. import _primitives as P
from .._core import Level, Shape, Value, active, concrete
from .._core.errors import TraceError
from .._core.strides import is_row_major
from .._core.typing import Operand
from .._numpy_api import TracedArray, uneven_strides, unwrap, with_strides
from .._numpy_api.storage import View

# Each step takes a view of an array. The same steps apply to the plain array, to its traced form
# and to its record of accesses.
Step = Callable[[Operand], Operand]
Steps = tuple[Step, ...]

_READ_FIRST, _WRITTEN = 1, 2  # flags for each element: read before any write, and written


class Scope:
    """One running call of a traceable function."""

    def __init__(self, package: str, rebind: Callable[..., None]) -> None:
        self.package = package  # that the function is defined in
        # `rebind(*roots)` extends the rebinding to what is reachable now, also from new roots.
        self.rebind = rebind
        self.body: Level | None = active.body
        # The proxies and the memories of external arrays, each by its array's id.
        self.proxies: dict[int, Operand] = {}
        self.external: dict[int, Memory] = {}
        self.promoted: WeakSet[Memory] = WeakSet()
        # The sparse matrices that it made, by id. Only those can take traced entries.
        self.sparse: WeakValueDictionary[int, Operand] = WeakValueDictionary()
        self.finished = False

    def memory_of(self, array: np.ndarray) -> tuple[Memory, Steps]:
        """The memory of an external array, and the steps from it to that array. Views of one base
        share a memory, so that each sees the traced values stored through the others."""
        base: Operand = array.base
        is_part = (
            type(base) is np.ndarray
            and base.dtype == array.dtype
            and (base.flags.c_contiguous or base.flags.f_contiguous)
            and array.flags.aligned
            and array.size > 0
        )
        whole = base if is_part else array
        if id(whole) not in self.external:
            self.external[id(whole)] = Memory(whole, self, external=True)
        return self.external[id(whole)], (Strided.between(whole, array),) if is_part else ()


class _Running(threading.local):
    scope: Scope | None = None


running = _Running()


def follow(steps: Steps, array: Operand) -> Operand:
    for step in steps:
        array = step(array)
    return array


@dataclass(frozen=True)
class Strided:
    """The step from a contiguous array to a view of which only the strides are known. They and the
    offset count elements."""

    order: str  # "C" or "F", of the whole array
    offset: int
    shape: Shape
    strides: Shape

    @staticmethod
    def between(whole: np.ndarray, view: np.ndarray) -> Strided:
        offset = (view.ctypes.data - whole.ctypes.data) // whole.itemsize
        strides = tuple([step // whole.itemsize for step in view.strides])
        return Strided("C" if whole.flags.c_contiguous else "F", offset, view.shape, strides)

    def __call__(self, whole: Operand) -> Operand:
        flat = whole.ravel(self.order)
        if is_row_major(self.shape, self.strides):
            return flat[self.offset : self.offset + math.prod(self.shape)].reshape(self.shape)
        if type(flat) is np.ndarray:
            strides = [step * flat.itemsize for step in self.strides]
            return as_strided(flat[self.offset :], self.shape, strides)
        return TracedArray(flat.cell_view.derived(self, self.shape, self.strides), flat.dtype)

    def _places(self) -> list[np.ndarray]:
        return [self.offset + np.tensordot(self.strides, np.indices(self.shape, np.int64), 1)]

    def read(self, flat: Value) -> Value:
        return P.gather(flat, self._places())

    def write(self, flat: Value, value: Value) -> Value:
        return P.scatter("set", flat, value, self._places())


class Memory:
    """One array's elements. An `external` array was made outside the traceable function, so others
    can see what is written to it."""

    def __init__(self, array: np.ndarray, scope: Scope, external: bool) -> None:
        self.array = array
        self.scope = scope
        self.external = external and array.flags.writeable
        self.traced: Operand = None
        self.saved: np.ndarray | None = None  # an external array's contents before the first write
        self._body = active.body
        self._accesses: np.ndarray | None = None

    def promote(self) -> None:
        """Hold the elements in a traced array from now on, so that they can take traced values."""
        if self.traced is not None or not self.array.flags.writeable:
            return
        if self.scope.finished and running.scope is not None:  # kept from an earlier call
            self.scope, self._body = running.scope, running.scope.body
        for other in self.scope.external.values():
            if other is not self and np.may_share_memory(other.array, self.array):
                raise TraceError(
                    "a traceable function stored a traced value in an array that shares its memory "
                    "with one of another dtype or layout. Write to a copy."
                )
        self._save()
        value = unwrap(self.array.copy("K"))
        self.traced = TracedArray(View.of(value), value.dtype)
        with_strides(self.traced, uneven_strides(self.array))
        self.traced.cell_view.cell._body = self._body
        self.scope.promoted.add(self)
        if self.external:
            self.scope.external[id(self.array)] = self  # keeps it alive until it is demoted
        # C code or another array may still look at this memory, and must find no stale number.
        if self.array.dtype.kind in "fc":
            self.array.fill(np.nan)

    def release_if_unused(self) -> bool:
        """Drop the array if nothing else holds it, and say whether it was dropped."""
        reference = ref(self.array)
        del self.array
        if (array := reference()) is None:
            self.traced = None
            return True
        self.array = array
        return False

    def restore(self) -> None:
        """Go back to the plain array, as it was before the function wrote to it."""
        if self.saved is not None:
            self.array[...] = self.saved
        self.traced = self.saved = None

    def store_numbers(self, value: Operand, use: str) -> None:
        """Go back to the plain array, which takes the real numbers of `value`."""
        self.array[...] = concrete(value, use)
        self.traced = self.saved = None

    def _save(self) -> None:
        if self.saved is None and self.external:
            self.saved = self.array.copy()

    def note_access(self, steps: Steps, index: Operand, writes: bool) -> None:
        """Record which elements of an external array are written, and which are read first."""
        if writes:
            self._save()
        if self._accesses is None:
            self._accesses = np.zeros_like(self.array, np.int8)
        try:
            marks = follow(steps, self._accesses)
            marks[index] |= _WRITTEN if writes else marks[index] == 0
        except (TypeError, ValueError, IndexError):  # such as a view in another dtype
            self._accesses |= _WRITTEN | _READ_FIRST if writes else self._accesses == 0

    @property
    def was_read_first(self) -> bool:
        return self._accesses is not None and bool(np.any(self._accesses & _READ_FIRST))

    def carries_state(self, final: np.ndarray | None) -> bool:
        """Whether a second call would read what this one wrote. If not, it is scratch space."""
        if self._accesses is None:
            return False
        written = self._accesses & _WRITTEN != 0
        if final is not None:  # a write through a traced view shows only in the numbers
            written |= (final != self.saved) & (final == final)
        return bool(np.any(written & (self._accesses & _READ_FIRST != 0)))
