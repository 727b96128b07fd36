"""Runs programs on the buffers that a TrainState owns, by replaying a tape or eagerly.

A call changes the buffers in one of two ways, and Ctrl-C can split neither: an executable writes
them in place after its last check, or one assignment replaces the whole `Store`.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from .. import _primitives as P
from .._autodiff.boundary import Layout
from .._core import InputMismatch, Value, device_of, is_tracing
from .._core.errors import DeviceMismatchError, TraceError
from .._executors.accelerator import deliver, value_of
from .._tape import Fallback, GuardFailure, Outcome, Replayer, are_twins
from .batching import Cursor, LoopStep
from .objectives import Supervised
from .packing import Builder, Packed, builder, key_of, objects_in, pack_data, reader, same_layout
from .programs import Program, predict
from .step import Method, Variables

MOST_JOBS = 16
MOST_TYPES_SHOWN = 6


class Schema:
    """What stays the same from step to step, and the jobs that rely on it."""

    __lumigrad_watch__ = ("method", "layouts")

    def __init__(self, method: Method, layouts: tuple[Layout, ...]) -> None:
        self.method = method
        self.layouts = layouts
        self.jobs: list[Job] = []  # the latest first

    def fits(self, layouts: Sequence[Layout]) -> bool:
        return all(map(same_layout, self.layouts, layouts))


class Store(NamedTuple):
    schema: Schema
    buffers: list[np.ndarray]


class Ending(NamedTuple):
    """How to finish a recorded call."""

    build: Builder
    returned: int  # how many of the outputs the caller gets
    # If the call changes a layout, the new variables cannot be written in place, and are the
    # remaining outputs.
    layouts: tuple[Layout, ...] | None


class Engine:
    """`executor` names what runs the recorded steps. With None, they run eagerly."""

    __lumigrad_watch__ = ("store",)

    def __init__(self, method: Method, variables: Variables, executor: str | None) -> None:
        self.device = method.device
        self.steps = Replayer(name="TrainState", executor=executor or "native")
        self.predictions = Replayer(name="predict", executor=executor or "native")
        self.compiled = executor is not None
        schema = Schema(method, variables.layouts)
        self.store = Store(
            schema, [buffer for part in variables for buffer in part.owned(self.device).values]
        )

    @property
    def method(self) -> Method:
        return self.store.schema.method

    @property
    def variables(self) -> Variables:
        """The live buffers, which the next step may overwrite."""
        schema, buffers = self.store
        return Variables.split(schema.layouts, buffers)

    def replace(self, variables: Variables, method: Method | None = None) -> None:
        """Go on from `variables`. Whichever values are not the present buffers are copied."""
        held = set(map(id, self.store.buffers))
        parts = [
            p if held.issuperset(map(id, p.values)) else p.owned(self.device) for p in variables
        ]
        self._adopt(Variables(*parts), method or self.method)

    def advance(self, variables: Variables) -> None:
        """Go on from what a program computed."""
        # Eager steps never write in place, so only what may be a view of a batch needs a copy.
        copies = self.compiled or self.device
        parts = [p.owned(self.device) if copies or p is variables.state else p for p in variables]
        self._adopt(Variables(*parts), self.method)

    def _adopt(self, variables: Variables, method: Method) -> None:
        schema = self.store.schema
        if method is not schema.method or not schema.fits(variables.layouts):
            schema = Schema(method, variables.layouts)
        self.store = Store(schema, variables.values)

    def call(self, program: Program, objective: Any, batch: Any, what: str = "batch") -> Any:
        """Run `program` on a user's batch. A call like a recent one skips nearly all Python."""
        schema, buffers = self.store
        for job in schema.jobs:
            recording = job.recording
            if recording is not None and job.program is program:
                if job.objective is not objective and not are_twins(job.objective, objective):
                    continue
                values = job.read(batch)
                if values is not None and job.watch.unchanged():
                    try:
                        outputs = recording.run(buffers + values)
                    except InputMismatch:
                        continue
                    except GuardFailure:
                        job.recording = None
                        break
                    job.replayer.calls += 1
                    return job.build(outputs)
        values, layout = pack_data(batch, what)
        return self.job(program, objective, layout).run(self.placed(values, what))

    def placed(self, values: list[Value], what: str) -> list[Value]:
        """A user's values, on the device that trains."""
        for other in filter(None, map(device_of, values)):
            if other is not self.device:
                raise DeviceMismatchError(
                    f"{what}: expected arrays for this TrainState on {self.device or 'cpu'}, got "
                    f'some on {other}. Move them, or build the TrainState with device="{other}".'
                )
        return [P.transfer(value, self.device) for value in values] if self.device else values

    def job(self, program: Program, objective: Any, layout: Layout) -> Job:
        jobs = self.store.schema.jobs
        for job in jobs:
            alike = job.program == program and _alike(job.objective, objective)
            if alike and same_layout(job.layout, layout):
                return job
        job = Job(self, program, objective, layout)
        jobs[:] = [job, *jobs[: MOST_JOBS - 1]]
        return job


def _subject(program: Program, layout: Layout) -> str:
    """How `explain` names a call."""
    if isinstance(program, LoopStep):
        return f"{program} from {_listed(layout.types[len(Cursor._fields) :])}"
    return f"{getattr(program, '__name__', program)} on {_listed(layout.types)}"


def _listed(types: Sequence[Any]) -> str:
    shown = ", ".join(map(str, types[:MOST_TYPES_SHOWN]))
    return f"({shown}, ...)" if len(types) > MOST_TYPES_SHOWN else f"({shown})"


def _alike(first: Any, second: Any) -> bool:
    """Whether two objectives are one, even if each mention of it makes a new object."""
    if type(first) is type(second) is Supervised:
        return _alike(first.loss, second.loss)
    return first is second or (type(first) is type(second) is MethodType and first == second)


class Job:
    """One program with one objective on batches of one layout, while the schema lasts.

    `recording` is the one that ran last, if it can be replayed in place. `watch` and `build` go
    with it.
    """

    watch: Any
    build: Builder

    def __init__(self, engine: Engine, program: Program, objective: Any, layout: Layout) -> None:
        self.engine = weakref.proxy(engine)  # a cycle would keep the buffers alive
        self.schema = engine.store.schema
        self.program = program
        self.objective = objective
        self.layout = layout
        self.read = reader(layout)
        self.replayer = engine.predictions if program is predict else engine.steps
        self.recording: Any = None

    def run(self, values: list[np.ndarray]) -> Any:
        outputs = self.repeat(values, 1)
        if outputs is not None:
            return self.build(outputs)
        if is_tracing():
            raise TraceError(
                "a TrainState cannot take a step inside lg.jit, lg.grad or an objective. Call it "
                "from outside, or use lg.value_and_grad and an optimiser's update directly."
            )
        if self.engine.compiled or self.program is predict:
            try:
                return self._replay(values)
            except Fallback:
                pass
        return self._run_eagerly(values)

    def repeat(self, values: list[np.ndarray], count: int) -> list[np.ndarray] | None:
        """Replay the last recording up to `count` times. Gives its outputs if all of them ran."""
        if self.recording is None or not self.watch.unchanged():
            return None
        try:
            outputs = self.recording.run(self.engine.store.buffers + values, count)
        except GuardFailure:
            self.recording = None
            return None
        self.replayer.calls += count
        return outputs

    def _replay(self, values: list[np.ndarray]) -> Any:
        self.recording = None
        method, layouts = self.schema.method, (*self.schema.layouts, self.layout)
        objects = [found for layout in layouts for found in objects_in(layout)]
        watch = self.replayer.watch((self.objective, method.model, method.optimizer, *objects))
        key = (self.program, method.frozen, method.skips, *map(key_of, layouts))
        inputs = self.engine.store.buffers + values
        subject = _subject(self.program, self.layout)
        outputs, recording = self.replayer.run(key, watch, self._record, inputs, subject=subject)
        build, returned, changed = recording.extra
        if changed is not None:
            self.engine.advance(Variables.split(changed, [*map(value_of, outputs[returned:])]))
        elif recording.reusable:
            self.watch, self.build = watch, build
            self.recording = recording
        return build(outputs)

    def _record(self, inputs: list[Value]) -> Outcome:
        held = len(inputs) - len(self.layout.types)
        now = Variables.split(self.schema.layouts, inputs)
        batch = Packed(inputs[held:], self.layout)
        then, returned, carried = self.program(self.schema.method, self.objective, now, batch)
        ending = Ending(builder(returned.layout), len(returned.values), None)
        if not self.schema.fits(then.layouts):
            outputs = returned.values + then.values
            return Outcome(outputs, {}, ending._replace(layouts=then.layouts))
        updates = {place: new for place, new in enumerate(then.values) if new is not inputs[place]}
        updates |= {held + place: new for place, new in carried.items()}
        return Outcome(returned.values, updates, ending)

    def _run_eagerly(self, values: list[np.ndarray]) -> Any:
        now, batch = self.engine.variables, Packed(values, self.layout)
        with np.errstate(all="ignore"):
            then, returned, _ = self.program(self.schema.method, self.objective, now, batch)
        result = builder(returned.layout)([deliver(value) for value in returned.values])
        if then is not now:
            self.engine.advance(then)
        return result
