"""Runs programs on the buffers that a TrainState owns, through a tape or eagerly."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from .._autodiff.boundary import Layout
from .._core import active, is_tracing
from .._core.errors import NUMERICAL_FAILURES, TraceError
from .._tape import MISS, Buffers, Tape
from .._tape.tape import Repeater
from . import programs
from .data import Reading
from .frames import ColumnNames
from .objectives import Objective
from .packing import as_arrays, same_layout
from .programs import Program
from .step import Method, Problem
from .variables import Variables

Item = TypeVar("Item")

_HOW_TO_PASS = (
    "Give it to the objective as an argument after the batch, with train_step(objective, batch, "
    "value) or fit(..., args=(value,)). Keep a value that the objective changes in its state."
)
_NO_KEYWORDS: dict[str, object] = {}


class OneProcess:
    """The ranks of a TrainState that has no communicator: itself alone."""

    rank = 0

    def together(self) -> contextlib.AbstractContextManager[None]:
        """A block whose exception the other ranks raise too, in their next exchange."""
        return contextlib.nullcontext()

    def exchange(self, what: str, item: Any = None) -> list[Any]:
        return [item]

    def on_first(self, what: str, action: Callable[[], None]) -> None:
        action()


def _run(
    program: Program[Item],
    method: Method,
    objective: Objective,
    buffers: Buffers[tuple[Layout, ...]],
    batch: object,
    *args: object,
) -> Item:
    """The function that is recorded, or called as it is for an eager step."""
    now = Variables.split(buffers.layout, buffers.values)
    with np.errstate(all="ignore"):
        then, result = program(method, Problem(objective, args), now, batch)
    if not (buffers.copies or is_tracing() or then.state is now.state):
        then = then._replace(state=then.state.owned())  # which may be a view of the batch
    if then is not now:
        _assign(buffers, then)
    return result


def _assign(buffers: Buffers[tuple[Layout, ...]], variables: Variables) -> None:
    fits = all(map(same_layout, buffers.layout, variables.layouts))
    buffers.assign(buffers.layout if fits else variables.layouts, variables.values)


def _title(call: Sequence[Any]) -> str:
    return f"{getattr(call[0], '__name__', call[0])} on "


def _not_a_number(
    model: object, params: object, state: Item, *_: object
) -> tuple[float, Item, dict]:
    return math.nan, state, {}


class Engine:
    """Whoever holds `lock` sees whole steps only, and is alone in changing the variables."""

    __lumigrad_watch__ = ("method", "buffers")
    ranks = OneProcess()

    def __init__(self, method: Method, variables: Variables, compiled: bool) -> None:
        self.method, self.device, self.compiled = method, method.device, compiled
        self.lock = threading.RLock()
        self.columns = ColumnNames()
        self.reading = Reading(method.dtype, self.columns)
        self.steps = Tape(_run, "TrainState", static=3, how_to_pass=_HOW_TO_PASS, title=_title)
        self._predictions = Tape(_run, "predict", static=3, free_shapes=1)
        values = [value for part in variables for value in part.owned(self.device).values]
        # Eager steps never write in place, so their results need no copies.
        self.buffers = Buffers(
            variables.layouts, values, self.device, compiled or bool(self.device)
        )

    @property
    def variables(self) -> Variables:
        """The live buffers, which the next step may overwrite."""
        return Variables.split(self.buffers.layout, self.buffers.values)

    def replace(self, variables: Variables, method: Method | None = None) -> None:
        """Go on from `variables`. Whichever values are not the present buffers are copied."""
        present = self.buffers
        buffers = Buffers(present.layout, present.values, self.device)
        _assign(buffers, variables)
        buffers.copies = present.copies
        self.method, self.buffers = method or self.method, buffers

    def require_one_checkpoint(self, variables: Variables, method: Method) -> None:
        """Raise unless all ranks would go on alike from these."""

    def call(
        self,
        program: Program[Item],
        objective: Objective | None,
        args: tuple[object, ...],
        batch: object,
        what: str = "batch",
    ) -> Item:
        """Run `program` on a user's batch. A call like a recent one skips nearly all Python."""
        with self.lock:
            call = (program, self.method, objective, self.buffers, batch) + args
            try:
                result = MISS if active.levels else self.steps.replay(call, _NO_KEYWORDS)
            except NUMERICAL_FAILURES as error:
                return self._skip(error, program, objective, as_arrays(batch, what, self.reading))
            if result is MISS:
                return self.run(program, objective, args, as_arrays(batch, what, self.reading))
            return result

    def run(
        self,
        program: Program[Item],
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
        call = self._arguments(program, objective, args, batch)
        try:
            return self.steps(*call, planned=planned) if self.compiled else _run(*call)
        except NUMERICAL_FAILURES as error:
            return self._skip(error, program, objective, batch)

    def _skip(
        self, error: Exception, program: Program[Item], objective: Objective | None, batch: object
    ) -> Item:
        """If steps are skipped, treat a failed factorisation or solver as a loss of NaN."""
        if not self.method.skips or objective is None or program is programs.validate:
            raise error
        return _run(*self._arguments(program, _not_a_number, (), batch))

    def loop(
        self, program: Program[Any], objective: Objective, args: tuple[object, ...], batch: object
    ) -> Repeater | None:
        """A way to repeat a recent `run` in native code."""
        call = self._arguments(program, objective, args, batch)
        return None if is_tracing() else self.steps.repeater(*call)

    def predict(self, x: object) -> Any:
        call = (programs.predict, self.method, None, self.buffers)
        result = self._predictions.replay((*call, x), _NO_KEYWORDS)
        if result is MISS:
            return self._predictions(*call, as_arrays(x, "x", self.reading))
        return result

    def _arguments(
        self, program: object, objective: object, args: tuple[object, ...], batch: object
    ) -> tuple[Any, ...]:
        given = as_arrays(args, "args") if args else ()
        return program, self.method, objective, self.buffers, batch, *given
