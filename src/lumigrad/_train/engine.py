"""Runs transitions on the buffers that a TrainState owns, through a tape or eagerly."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from .._autodiff.boundary import Layout
from .._core import active, is_tracing
from .._core.errors import NUMERICAL_FAILURES, TraceError
from .._core.typing import Tree
from .._tape import MISS, Buffers, Tape
from .._tape.tape import Repeater
from . import transitions
from .data import FrameOptions, as_arrays
from .frames import ColumnNames
from .objectives import Objective
from .packing import same_layout
from .step import BoundObjective, Stepper
from .transitions import Transition
from .variables import Variables

Item = TypeVar("Item")

_HOW_TO_PASS = (
    "Give it to the objective as an argument after the batch, with train_step(objective, batch, "
    "value) or fit(..., args=(value,)). Keep a value that the objective changes in its state."
)
_NO_KEYWORDS: dict[str, object] = {}


class OneProcess:
    """The ranks of a TrainState that has no communicator. `parallel.Ranks` has the same methods."""

    rank = 0

    def sharing_errors(self) -> contextlib.AbstractContextManager[None]:
        """A block whose exception the other ranks raise too, in their next `allgather`."""
        return contextlib.nullcontext()

    def allgather(self, what: str, item: Tree = None) -> list[Tree]:
        """Every rank's `item`. `what` names the call, which has to be the same on all."""
        return [item]

    def on_root(self, what: str, action: Callable[[], None]) -> None:
        """Run `action` on rank 0 alone."""
        action()


def _apply_transition(
    transition: Transition[Item],
    stepper: Stepper,
    objective: Objective,
    buffers: Buffers[tuple[Layout, ...]],
    batch: object,
    *args: object,
) -> Item:
    """The function that is recorded, or called as it is for an eager step."""
    current = Variables.split(buffers.layout, buffers.values)
    with np.errstate(all="ignore"):
        updated, result = transition(stepper, BoundObjective(objective, args), current, batch)
    if not (buffers.copies or is_tracing() or updated.state is current.state):
        updated = updated._replace(state=updated.state.owned())  # which may be a view of the batch
    if updated is not current:
        _assign(buffers, updated)
    return result


def _assign(buffers: Buffers[tuple[Layout, ...]], variables: Variables) -> None:
    fits = all(map(same_layout, buffers.layout, variables.layouts))
    buffers.assign(buffers.layout if fits else variables.layouts, variables.values)


def _call_title(call: Sequence[Tree]) -> str:
    return f"{getattr(call[0], '__name__', call[0])} on "


def _not_a_number(
    model: object, params: object, state: Item, *_: object
) -> tuple[float, Item, dict]:
    """An objective whose step is always skipped."""
    return math.nan, state, {}


class Engine:
    """Owns the variables. Only the holder of `lock` changes them, and it sees only whole steps."""

    __lumigrad_watch__ = ("stepper", "buffers")
    ranks = OneProcess()

    def __init__(self, stepper: Stepper, variables: Variables, compiled: bool) -> None:
        self.stepper, self.device, self.compiled = stepper, stepper.device, compiled
        self.lock = threading.RLock()
        self.columns = ColumnNames()
        self.frame_options = FrameOptions(stepper.dtype, self.columns)
        self.steps = Tape(
            _apply_transition, "TrainState", static=3, how_to_pass=_HOW_TO_PASS, title=_call_title
        )
        self._predictions = Tape(_apply_transition, "predict", static=3, free_shapes=1)
        values = [value for part in variables for value in part.owned(self.device).values]
        # Eager steps on the CPU never write in place, so their results need no copies.
        self.buffers = Buffers(
            variables.layouts, values, self.device, compiled or bool(self.device)
        )

    @property
    def variables(self) -> Variables:
        """The live buffers, which the next step may overwrite."""
        return Variables.split(self.buffers.layout, self.buffers.values)

    def replace(self, variables: Variables, stepper: Stepper | None = None) -> None:
        """Go on from `variables`. Whichever values are not the present buffers are copied."""
        present = self.buffers
        buffers = Buffers(present.layout, present.values, self.device)
        _assign(buffers, variables)
        buffers.copies = present.copies
        self.stepper, self.buffers = stepper or self.stepper, buffers

    def require_one_checkpoint(self, variables: Variables, stepper: Stepper) -> None:
        """Raise unless all ranks have restored the same variables. One process always has."""

    def call(
        self,
        transition: Transition[Item],
        objective: Objective | None,
        args: tuple[object, ...],
        batch: object,
        what: str = "batch",
    ) -> Item:
        """Run `transition` on a user's batch. A call like a recent one skips nearly all Python."""
        with self.lock:
            call = (transition, self.stepper, objective, self.buffers, batch) + args
            try:
                result = MISS if active.levels else self.steps.replay(call, _NO_KEYWORDS)
            except NUMERICAL_FAILURES as error:
                batch = as_arrays(batch, what, self.frame_options)
                return self._skip(error, transition, objective, batch)
            if result is not MISS:
                return result
            return self.run(transition, objective, args, as_arrays(batch, what, self.frame_options))

    def run(
        self,
        transition: Transition[Item],
        objective: Objective | None,
        args: tuple[object, ...],
        batch: object,
        planned: int = 1,
    ) -> Item:
        """Like `call`, for a caller that holds the lock and whose batch is arrays already."""
        if is_tracing():
            raise TraceError(
                "a TrainState cannot take a step inside lg.jit, lg.grad or an objective. Call it "
                "from outside, or use lg.value_and_grad and an optimiser's update directly."
            )
        call = self._arguments(transition, objective, args, batch)
        try:
            return self.steps(*call, planned=planned) if self.compiled else _apply_transition(*call)
        except NUMERICAL_FAILURES as error:
            return self._skip(error, transition, objective, batch)

    def _skip(
        self, error: Exception, transition: Transition[Item], objective: object, batch: object
    ) -> Item:
        """If steps are skipped, treat a failed factorisation or solver as a loss of NaN."""
        is_step = objective is not None and transition is not transitions.validate
        if not (is_step and self.stepper.skips_nonfinite):
            raise error
        return _apply_transition(*self._arguments(transition, _not_a_number, (), batch))

    def repeater(
        self, transition: object, objective: Objective, args: tuple[object, ...], batch: object
    ) -> Repeater | None:
        """A way to repeat a recent `run` in native code."""
        call = self._arguments(transition, objective, args, batch)
        return None if is_tracing() else self.steps.repeater(*call)

    def predict(self, x: object) -> Tree:
        call = (transitions.predict, self.stepper, None, self.buffers, x)
        result = self._predictions.replay(call, _NO_KEYWORDS)
        if result is MISS:
            return self._predictions(*call[:-1], as_arrays(x, "x", self.frame_options))
        return result

    def _arguments(
        self, transition: object, objective: object, args: tuple[object, ...], batch: object
    ) -> tuple[Tree, ...]:
        given = as_arrays(args, "args") if args else ()
        return transition, self.stepper, objective, self.buffers, batch, *given
