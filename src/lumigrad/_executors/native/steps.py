"""The steps of a native program, before they are written as a table."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .kernels import Kernel
from .memory import Buffer, Ref

STEP_CYCLES = 16  # what the shortest step costs


@dataclass(eq=False, slots=True)
class Launch:
    """One call of a kernel, with `refs` as its operands."""

    kernel: Kernel
    refs: Sequence[Ref]
    name: str
    cycles: float  # an estimate, for deciding on threads
    flops: int = 0
    in_order: bool = False  # its work items write to the same places, so one thread takes them all

    @property
    def items(self) -> int:
        """The number of work items, which threads can share."""
        return math.prod(self.kernel.counts[: self.kernel.shared])


@dataclass(eq=False, slots=True)
class Check:
    """Stop with `failure(*details)` unless `refs[0]` holds; the other refs are the details."""

    refs: Sequence[Ref]
    failure: Callable[..., BaseException]


@dataclass(eq=False, slots=True)
class HostCall:
    """Return to Python, which fills the last `results` refs with `function` of the others."""

    refs: Sequence[Ref]
    results: int
    function: Callable[..., Sequence[np.ndarray]]
    name: str


@dataclass(eq=False, slots=True)
class LoopStep:
    """Run `body` for each row, with each buffer of `rows` at that row of its stack."""

    length: int
    counters: int  # the first of its three slots in the frame
    rows: list[tuple[Buffer, Ref]]
    body: list[Step]
    count: Ref | None = None  # at most this many steps
    proceed: Ref | None = None  # tested before each step
    taken: Ref | None = None  # gets the number of steps
    reverse: bool = False
    parallel: bool = False  # the steps are independent, and threads share them
    is_fork: bool = False  # its two steps are the sides of one branch

    @property
    def refs(self) -> list[Ref]:
        scalars = [ref for ref in (self.count, self.proceed, self.taken) if ref]
        return scalars + [stack for _, stack in self.rows]


@dataclass(eq=False, slots=True)
class BranchStep:
    """Run one list of steps or the other."""

    refs: Sequence[Ref]  # the predicate
    if_true: list[Step]
    if_false: list[Step]


Step = Launch | Check | HostCall | LoopStep | BranchStep


def bodies(step: Step) -> list[list[Step]]:
    if isinstance(step, LoopStep):
        return [step.body]
    return [step.if_true, step.if_false] if isinstance(step, BranchStep) else []


def walk(steps: Sequence[Step]) -> list[Step]:
    """Each step, followed by those nested in it."""
    found = []
    for step in steps:
        found.append(step)
        for body in bodies(step):
            found += walk(body)
    return found


def estimated_cycles(steps: Sequence[Step]) -> float:
    def cycles(step: Step) -> float:
        if isinstance(step, Launch):
            return step.cycles
        repeats = step.length if isinstance(step, LoopStep) else 1
        return sum(map(estimated_cycles, bodies(step))) * repeats

    return sum(map(cycles, steps))
