"""Which steps have to run after which, going by the memory that they read and write."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from .kernels import LoopKernel, ProductKernel, TransposeKernel
from .memory import Buffer, Ref
from .steps import Launch, LoopStep, Step, bodies


class _Use(NamedTuple):
    """An array that a step reads or writes. With `anywhere`, it may touch all of its buffer."""

    ref: Ref
    writes: bool
    anywhere: bool = False

    def conflicts(self, other: _Use) -> bool:
        if not (self.writes or other.writes):
            return False
        return self.anywhere or other.anywhere or may_overlap(self.ref, other.ref)

    def covers(self, other: _Use) -> bool:
        return self.anywhere or (self.ref == other.ref and not other.anywhere)


def may_overlap(first: Ref, second: Ref) -> bool:
    """Whether two arrays in one buffer may share an element."""
    if first.dtype.itemsize != second.dtype.itemsize:
        return True
    (low, high), (other_low, other_high) = first.extent, second.extent
    if high < other_low or other_high < low:
        return False
    # Columns of one array, such as the parts of a concatenation, are apart within every row.
    for row in {abs(stride) for stride in first.strides} - {0, 1}:
        (low, high), (other_low, other_high) = _within_row(first, row), _within_row(second, row)
        gap = (other_low - low) % row
        if high - low < gap and gap + other_high - other_low < row:
            return False
    return True


def _within_row(ref: Ref, row: int) -> tuple[int, int]:
    """The extent of `ref` without the axes that step by whole rows of this length."""
    return ref.viewed(ref.shape, [stride if stride % row else 0 for stride in ref.strides]).extent


def dependences(steps: Sequence[Step], distance: int) -> list[set[int]]:
    """For each step, the positions of those that it has to follow, at most `distance` before it."""
    result = []
    recent: dict[Buffer, list[tuple[int, _Use]]] = defaultdict(list)
    for position, step in enumerate(steps):
        follows: set[int] = set()
        for use in _uses(step):
            if use.ref.buffer.data is None:  # nothing writes to a constant
                earlier = [
                    pair for pair in recent[use.ref.buffer] if pair[0] >= position - distance
                ]
                follows.update(i for i, other in earlier if use.conflicts(other))
                if use.writes:
                    # What would have to follow a use of the same array now follows this write.
                    earlier = [pair for pair in earlier if not use.covers(pair[1])]
                recent[use.ref.buffer] = [*earlier, (position, use)]
        result.append(follows - {position})
    return result


def _uses(step: Step) -> set[_Use]:
    if isinstance(step, Launch):
        return _uses_of_launch(step)
    uses = {use for body in bodies(step) for inner in body for use in _uses(inner)}
    written: list[Ref | None] = []
    if isinstance(step, LoopStep):
        changed = {use.ref.buffer for use in uses if use.writes}
        written = [step.taken, *(stack for row, stack in step.rows if row in changed)]
    return uses | {_Use(ref, ref in written) for ref in step.refs}


def _uses_of_launch(step: Launch) -> set[_Use]:
    kernel = step.kernel
    if isinstance(kernel, TransposeKernel):
        source, result = step.refs
        return {_Use(source, False), _Use(result, True)}
    if not isinstance(kernel, LoopKernel | ProductKernel):
        # Other kernels do not say which operands they write, or how far they reach.
        return {_Use(ref, True, anywhere=True) for ref in step.refs}
    terms, stores = kernel.formula
    written = {store.operand for store in stores}
    # The ref of an indexed array covers only its first row.
    indexes = any(term.name == "gather" for term in terms) or any(store.indices for store in stores)
    return {_Use(ref, i in written, indexes) for i, ref in enumerate(step.refs)}
