"""Gives each intermediate buffer an offset in the arena. Buffers whose lifetimes do not overlap
share memory."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Sequence

from .frame import ARENA, SCRATCH
from .kernels import ProductKernel
from .memory import ALIGNMENT, Buffer
from .steps import Launch, LoopStep, Step, bodies, walk


def plan(steps: Sequence[Step], scratch_start: int) -> tuple[int, int]:
    """Assign the buffers' slots and offsets. Gives the bytes of the arena, and of each thread's
    scratch memory. That holds a frame in its first `scratch_start` bytes, then the buffers that are
    private to a parallel loop, and last the packed panels of products."""
    liveness = _Liveness()
    liveness.visit(steps, None)
    ordered = sorted(liveness.spans.items(), key=lambda pair: pair[1][0])
    sizes = []
    for slot, start in ((ARENA, 0), (SCRATCH, scratch_start)):
        spans = {b: span for b, span in ordered if (b in liveness.private) == (slot == SCRATCH)}
        sizes.append(_assign(spans, slot, _rounded(start)))
    kernels = [step.kernel for step in walk(steps) if isinstance(step, Launch)]
    panels = max((k.panel_bytes for k in kernels if isinstance(k, ProductKernel)), default=0)
    return sizes[0], sizes[1] + panels


class _Liveness:
    """Liveness analysis. `spans` has the first and the last step that needs each buffer, and
    `private` the buffers that exist only inside a parallel loop."""

    def __init__(self) -> None:
        self.now = 0
        self.spans: dict[Buffer, list[int]] = {}
        # The buffers that only one parallel loop uses, of which each thread has its own, with the
        # moment at which that loop starts.
        self.private: dict[Buffer, int] = {}

    def visit(self, steps: Sequence[Step], parallel_since: int | None) -> set[Buffer]:
        touched: set[Buffer] = set()
        for step in steps:
            start = self.now = self.now + 1
            own = {ref.buffer for ref in step.refs if ref.buffer.slot is None}
            self._touch(step, own, parallel_since)
            if nested := bodies(step):
                since = parallel_since
                if isinstance(step, LoopStep):
                    # Parallel loops do not nest: only the outer one uses the threads.
                    step.parallel &= since is None
                    since = start if step.parallel else since
                for body in nested:
                    own |= self.visit(body, since)
                # What a loop takes from outside is needed until its last step.
                self.now += 1
                for buffer in own:
                    if self.spans[buffer][0] <= start:
                        self.spans[buffer][1] = self.now
            touched |= own
        return touched

    def _touch(self, step: Step, buffers: set[Buffer], parallel_since: int | None) -> None:
        # In the order of the step's operands, so that every run gives the same plan.
        for buffer in (ref.buffer for ref in step.refs if ref.buffer in buffers):
            if parallel_since is not None and buffer not in self.spans:
                self.private[buffer] = parallel_since
            span = self.spans.setdefault(buffer, [self.now, self.now])
            span[1] = self.now
            if self.private.get(buffer, parallel_since) != parallel_since:
                # A result of a fork. The other side may be at any step while it is written.
                span[0] = self.private.pop(buffer)


def _rounded(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _assign(spans: dict[Buffer, list[int]], slot: int, top: int) -> int:
    ending: dict[int, list[Buffer]] = defaultdict(list)
    allocator = _Allocator(top)
    now = 0
    for buffer, (first, last) in spans.items():
        for moment in range(now, first):
            for dead in ending.pop(moment, ()):
                allocator.free(dead.offset, _rounded(dead.size or 1))
        now = first
        buffer.slot, buffer.offset = slot, allocator.allocate(_rounded(buffer.size or 1))
        ending[last].append(buffer)
    return allocator.top


class _Allocator:
    """A best-fit allocator of the free ranges below `top`. Adjacent ranges are merged."""

    def __init__(self, top: int) -> None:
        self.top = top
        self._by_size: list[tuple[int, int]] = []
        self._ends: dict[int, int] = {}  # by start
        self._starts: dict[int, int] = {}  # by end

    def _remove(self, start: int) -> int:
        end = self._ends.pop(start)
        del self._starts[end]
        del self._by_size[bisect.bisect_left(self._by_size, (end - start, start))]
        return end

    def free(self, start: int, size: int) -> None:
        end = start + size
        if end in self._ends:
            end = self._remove(end)
        if start in self._starts:
            self._remove(start := self._starts[start])
        self._ends[start], self._starts[end] = end, start
        bisect.insort(self._by_size, (end - start, start))

    def allocate(self, size: int) -> int:
        found = bisect.bisect_left(self._by_size, (size, 0))
        start = (
            self._by_size[found][1]
            if found < len(self._by_size)
            else self._starts.get(self.top, self.top)
        )
        end = self._remove(start) if start in self._ends else start
        if end > start + size:
            self.free(start + size, end - start - size)
        self.top = max(self.top, start + size)
        return start
