"""Runs two independent chains of steps at the same time, on two threads.

This is for work whose kernels are each too short to share: the two directions of a recurrent
layer, the branches of a network, or two unequal blocks of a small batch. No kernel changes, and so
no result does.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ..._core import BOOL, Variable
from .dependences import dependences
from .launches import PARALLEL_CYCLES
from .memory import Buffer, Ref
from .scope import Context
from .steps import (
    STEP_CYCLES,
    BranchStep,
    Check,
    HostCall,
    Launch,
    LoopStep,
    Step,
    estimated_cycles,
    walk,
)

# How many steps ahead a fork may reach, which keeps the search linear.
_LOOKAHEAD = 96
# A longer kernel is better shared among all threads than given to one.
_LONGEST_KERNEL = 6 * PARALLEL_CYCLES
# What it costs to start another thread on a job and wait for it.
_HANDOVER = PARALLEL_CYCLES / 2
# A fork keeps the arrays of both sides alive, so it has to cut their time to this share.
_MOST_TIME = 0.7


class _Task(NamedTuple):
    """Steps, by their positions, that one thread has to run in order."""

    positions: list[int]
    cycles: float


def fork_branches(steps: Sequence[Step], context: Context) -> list[Step]:
    """`steps`, with a fork wherever one saves time. No step moves past a check or a host call,
    since those may end the call."""
    result: list[Step] = []
    run: list[Step] = []
    for step in steps:
        if any(isinstance(inner, Check | HostCall) for inner in walk([step])):
            result += [*_forked(run, context), step]
            run = []
        else:
            run.append(step)
    return result + _forked(run, context)


def _forked(steps: list[Step], context: Context) -> list[Step]:
    if len(steps) < 2 or estimated_cycles(steps) < 6 * _HANDOVER:
        return steps
    search, result = _Search(steps), list[Step]()
    # Last first, so that taking the next steps is cheap.
    pending = list(reversed(range(len(steps))))
    while pending:
        window = pending[: -_LOOKAHEAD - 1 : -1]
        if found := search.fork_at_start(window):
            first, second, before = ([steps[i] for i in sorted(part)] for part in found)
            result += [*before, _fork(first, second, context)]
            taken = set().union(*found)
            pending[-len(window) :] = [i for i in reversed(window) if i not in taken]
        else:
            # It is not worth looking again until some work has gone by.
            passed = 0.0
            while pending and (not passed or passed + search.cycles[pending[-1]] < _HANDOVER):
                passed += search.cycles[pending[-1]] + STEP_CYCLES
                result.append(steps[pending.pop()])
    return result


class _Search:
    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps
        self.cycles = [estimated_cycles([step]) for step in steps]
        self.shared_cycles = [_cycles_on_two_threads(step) for step in steps]
        self.fits = [_fits_one_thread(step) for step in steps]
        self.follows = dependences(steps, _LOOKAHEAD)
        # Before each step, the work so far that lies off the critical path. A fork saves no more.
        ends: list[float] = []
        for follows, cycles in zip(self.follows, self.cycles, strict=True):
            ends.append(max((ends[i] for i in follows), default=0) + cycles)
        pairs = zip(accumulate(self.cycles), accumulate(ends, max), strict=True)
        self.slack = [0.0, *(work - critical for work, critical in pairs)]

    def fork_at_start(self, window: list[int]) -> tuple[list[int], list[int], list[int]] | None:
        """The steps for each thread and those that run before both, if that saves time."""
        first, last = window[0], min(window[-1], window[0] + _LOOKAHEAD)
        if not self.fits[first] or self.slack[last + 1] - self.slack[first] < _HANDOVER:
            return None
        window = [i for i in window if i <= last]
        before, tasks = self._tasks(window)
        sides = [_Task([], 0), _Task([], 0)]
        for task in sorted(tasks, key=lambda task: -task.cycles):
            sides.sort(key=lambda side: side.cycles)
            sides[0] = _joined([sides[0], task])
        unforked = sum(self.shared_cycles[i] for side in sides for i in side.positions)
        if max(side.cycles for side in sides) + _HANDOVER > _MOST_TIME * unforked:
            return None
        earlier, later = sorted(side.positions for side in sides)
        return earlier, later, before

    def _tasks(self, window: list[int]) -> tuple[list[int], list[_Task]]:
        """Independent tasks, each grown up to the step that would join it to another."""
        before: list[int] = []
        tasks: list[_Task] = []
        waiting: set[int] = set()
        members = set(window)
        for position in window:
            follows, cycles = self.follows[position] & members, self.cycles[position]
            if not self.fits[position] or not follows.isdisjoint(waiting):
                waiting.add(position)
            elif not follows and cycles < _HANDOVER / 2:
                # Such as a transposed weight, which would tie together all that read it.
                before.append(position)
            else:
                joined = [task for task in tasks if not follows.isdisjoint(task.positions)]
                if sum(task.cycles >= _HANDOVER for task in joined) > 1:
                    waiting.add(position)
                else:
                    tasks = [task for task in tasks if task not in joined]
                    tasks.append(_joined([*joined, _Task([position], cycles)]))
        return before, tasks


def _joined(tasks: Sequence[_Task]) -> _Task:
    return _Task([i for task in tasks for i in task.positions], sum(t.cycles for t in tasks))


def _is_shared(step: Launch) -> bool:
    return step.items > 1 and not step.in_order


def _fits_one_thread(step: Step) -> bool:
    """Whether the step's length is known, and all threads would not do it much faster."""
    for inner in walk([step]):
        if isinstance(inner, LoopStep) and (inner.parallel or inner.count):
            return False
        if isinstance(inner, Launch) and _is_shared(inner) and inner.cycles > _LONGEST_KERNEL:
            return False
    return True


def _cycles_on_two_threads(step: Step) -> float:
    if isinstance(step, Launch) and _is_shared(step):
        return step.cycles / 2 + _HANDOVER
    if isinstance(step, LoopStep):
        return step.length * sum(map(_cycles_on_two_threads, step.body))
    return estimated_cycles([step])


def _fork(first: list[Step], second: list[Step], context: Context) -> LoopStep:
    """A parallel loop of two steps, each of which takes another side of one branch."""
    sides = context.constant(Variable((2,), BOOL, np.array([True, False])))
    row = Buffer(None, context.new_slots(1))
    branch = BranchStep([Ref(row, 0, (), (), BOOL)], first, second)
    return LoopStep(2, context.new_slots(3), [(row, sides)], [branch], parallel=True, is_fork=True)
