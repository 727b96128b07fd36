"""One path through a function: making its recording, and replaying it."""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._core import ArrayType, DeviceLevel, Shape, Value, type_of
from .._core.errors import LumigradError
from .._core.tracebacks import Line
from .arguments import Arguments
from .call import trace_call
from .effects import Effects
from .epilogue import Epilogue
from .graphs import compile_once, graph_key, work_of
from .recorder import GuardFailure, Recorder
from .refusal import Unrecordable, as_unrecordable
from .watch import Fingerprint, Watch

_LARGEST_EXAMPLE = 1 << 16  # bytes
_MOST_ROUNDING_ADJUSTMENTS = 8


class Key(NamedTuple):
    """Recordings with one key differ only in the outcomes of their guards."""

    structure: Hashable  # of the arguments
    constants: Hashable  # their strings and flags
    types: tuple[ArrayType, ...]
    devices: tuple[DeviceLevel | None, ...]
    captured: Fingerprint


class Recording:
    """The constructor runs the function on traced values, and raises Unrecordable if it cannot
    finish that. If a replay would leave out something that the function did, `refusal` says what.

    Either `evaluate` or `compile` then completes the call that was recorded. After `compile`,
    `run(inputs, repeat=1)` replays it, and `finish` turns the outputs into the call's result.
    """

    run: Callable[..., list[Value]]

    def __init__(self, function: Callable[..., object], arguments: Arguments, watch: Watch) -> None:
        effects = Effects(watch)
        recorder = Recorder([array for _, array in watch.large])
        with contextlib.ExitStack() as on_error:
            on_error.callback(recorder.release)
            with recorder, effects.listening():
                try:
                    inputs = [recorder.input(item) for item in arguments.inputs]
                    call, preconditions = trace_call(function, arguments, watch, inputs)
                    epilogue = Epilogue(call, watch)
                except Exception as error:
                    if (refusal := as_unrecordable(error)) is not None:
                        raise refusal from error
                    raise
                finally:
                    effects.realise_stored(recorder.realised)
                values = [*epilogue.outputs, *epilogue.updates.values()]
                self.graph, self.captured = recorder.finish_tape(values)
            on_error.pop_all()
        self._recorder, self._values = recorder, values
        self._updates = dict(enumerate(epilogue.updates, start=len(epilogue.outputs)))
        self._preconditions, self._epilogue_key = preconditions, epilogue.code.key()
        self.finish = epilogue.code.function()
        self.guards = recorder.guards
        self.is_compiled = False
        self.always_applies = not self.guards and preconditions is None  # to calls with its key
        self.can_repeat = not epilogue.outputs and not epilogue.replaces_buffers
        self.refusal: Unrecordable | None = effects.refusal()
        self.may_be_random = effects.may_be_random

    def accepts(self, nodes: Sequence[object], watch: Watch) -> bool:
        return self._preconditions is None or self._preconditions.hold_for(nodes, watch)

    @cached_property
    def work(self) -> int:
        return work_of(self.graph)

    @property
    def path(self) -> list[bytes]:
        """The value that each guard expects."""
        return [guard.expected.tobytes() for guard in self.guards]

    def computes_as(self, other: Recording) -> bool:
        return self._computation() == other._computation()

    def _computation(self) -> Hashable:
        # Floating guards' values are left out, since `_absorb_rounding` may have changed them.
        floats = {id(g.expected) for g in self.guards if g.expected.dtype.kind == "f"}
        return graph_key(self.graph, True, floats), *self._updates.items(), self._epilogue_key

    def evaluate(self, inputs: Sequence[Value]) -> list[Value]:
        """Complete the call in NumPy, for a recording that will not be kept. It gives the outputs,
        and writes the updates."""
        try:
            return self._recorder.deliver(self._values, self._updates, inputs)
        finally:
            self.release()

    def compile(self, inputs: Sequence[Value]) -> list[Value]:
        """Make the executable, and give the outputs of its first run."""
        placement = self._recorder.placement(self.graph)
        # Small inputs are kept for `profile`, since they decide branches and trip counts.
        self._example = [
            None if placement or item.nbytes > _LARGEST_EXAMPLE else np.array(item)
            for item in inputs
        ]
        try:
            for adjustments_left in range(_MOST_ROUNDING_ADJUSTMENTS, -1, -1):
                self._shared = compile_once(self.graph, self._updates, placement)
                self.run = _with_captured_inputs(self._shared.executable.__call__, self.captured)
                # `prefixes[n]` is a hash of the first n guards' values, for `Branches` to look up.
                self.prefixes = [*itertools.accumulate(self.path, lambda *p: hash(p), initial=0)]
                self.is_compiled = True
                try:
                    return self.run(inputs)
                except GuardFailure as failure:
                    if not (adjustments_left and self._absorb_rounding(failure)):
                        break
            return self.evaluate(inputs)  # rounding has made the executor take another branch
        finally:
            self.release()

    def release(self) -> None:
        """Drop the intermediate values, which a leaked tracer would otherwise keep alive."""
        self._recorder.release()
        self._values = []

    def _absorb_rounding(self, failure: GuardFailure) -> bool:
        """Expect from now on what the executor computed for a floating guard, if that is NumPy's
        value up to rounding. The recording must then be compiled again."""
        expected, actual = self.guards[failure.position].expected, failure.actual
        if expected.dtype.kind != "f" or expected.tobytes() == actual.tobytes():
            return False
        tolerance = np.sqrt(np.finfo(expected.dtype).eps)
        if not np.allclose(actual, expected, tolerance, tolerance, equal_nan=True):
            return False
        expected[...] = actual
        return True

    def profile(self) -> str:
        # Ones overflow as the weights of a deep network, and zeros fail as divisors.
        for stand_in in (np.ones, np.zeros):
            inputs = [
                stand_in(*kind) if example is None else example
                for example, kind in zip(self._example, self.graph.input_types, strict=False)
            ]
            with contextlib.suppress(GuardFailure, LumigradError):
                return self._shared.executable.profile([*inputs, *self.captured])
        return "no profile: this path depends on the values of large inputs, which are not kept"

    def describe(self) -> list[str]:
        uses = Counter(guard.use for guard in self.guards)
        lines = (
            [f"guards: {', '.join(f'{n} from {use}' for use, n in uses.items())}"] if uses else []
        )
        if self.captured:
            arrays = ", ".join(str(type_of(array)) for array in self.captured)
            lines.append(f"large captured arrays, read in place: {arrays}")
        lines += _promotions(self._recorder.promotions)
        return [*lines, *self._shared.executable.describe().splitlines()]


def _with_captured_inputs(
    run: Callable[..., list[Value]], captured: list[Value]
) -> Callable[..., list[Value]]:
    return (lambda inputs, repeat=1: run([*inputs, *captured], repeat)) if captured else run


def _promotions(found: Sequence[tuple[Shape, tuple[Line, ...]]]) -> list[str]:
    if not found:
        return []
    shape, lines = found[0]
    place = "".join(f" at {line.filename}:{line.span[0]}" for line in lines)
    return [
        f"promotion to float64: {len(found)} float32 value(s), first one of shape {shape}{place}. "
        "Look for a float64 or integer array, or a NumPy scalar, among the operands."
    ]
