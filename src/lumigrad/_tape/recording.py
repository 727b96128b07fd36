"""One path through a function, ready to replay."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _executors  # noqa: F401  (registers them)
from .. import _primitives as P
from .._core import FLOAT32, FLOAT64, ArrayType, Graph, Value, compile_graph, type_of
from .._core.errors import LumigradError
from .._executors.accelerator import Placement, compile_placed
from .recorder import Guard, GuardFailure
from .watch import Fingerprint

_LARGEST_EXAMPLE = 1 << 16  # bytes


class Outcome(NamedTuple):
    """What a recorded body gives. `updates` overwrites inputs, by position; `extra` is kept."""

    outputs: Sequence[Value]
    updates: Mapping[int, Value] = {}
    extra: Any = None


class Key(NamedTuple):
    """Recordings with one key differ only in the outcomes of their guards."""

    static: Hashable
    types: tuple[ArrayType, ...]
    captured: Fingerprint
    executor: str
    subject: str  # describes the inputs to the user, if their types alone would not
    devices: tuple[Any, ...] = ()  # of the inputs, unless all are on the CPU


class Recording:
    """`run(inputs, repeat=1)` replays it, and exists only if it is `reusable`."""

    run: Callable[..., list[Any]]

    def __init__(self, key: Key, guards: list[Guard], extra: Any) -> None:
        self.key = key
        self.guards = guards
        self.extra = extra
        self.reusable = False
        self.live: list[Any] = []
        self.placement: Placement | None = None
        self.path = [guard.expected.tobytes() for guard in guards]

    def compile(self, graph: Graph, updates: Mapping[int, int], live: list[np.ndarray]) -> None:
        executable = self.executable = (
            compile_graph(graph, self.key.executor, updates)
            if self.placement is None
            else compile_placed(graph, updates, self.placement)
        )
        self.graph, self.live, self.reusable = graph, live, True
        if live:
            self.run = lambda inputs, repeat=1: executable([*inputs, *live], repeat)
        else:
            self.run = executable.__call__

    def absorb_rounding(self, failure: GuardFailure) -> bool:
        """Expect from now on what the executor computed for a floating guard, if that is NumPy's
        value up to rounding. The recording must then be compiled again."""
        expected, actual = self.guards[failure.position].expected, failure.actual
        if expected.dtype.kind != "f" or expected.tobytes() == actual.tobytes():
            return False
        tolerance = np.sqrt(np.finfo(expected.dtype).eps)
        if not np.allclose(actual, expected, tolerance, tolerance, equal_nan=True):
            return False
        expected[...] = actual
        self.path[failure.position] = expected.tobytes()
        return True

    def keep_example(self, inputs: Sequence[Any]) -> None:
        """Copy the small inputs, which decide branches and trip counts, for `profile`."""
        self._example = [
            None if self.placement or item.nbytes > _LARGEST_EXAMPLE else np.array(item)
            for item in inputs
        ]

    def profile(self) -> str:
        # Ones overflow as the weights of a deep network, and zeros fail as divisors.
        for stand_in in (np.ones, np.zeros):
            inputs = [
                stand_in(*kind) if example is None else example
                for example, kind in zip(self._example, self.key.types, strict=True)
            ]
            with contextlib.suppress(GuardFailure, LumigradError):
                return self.executable.profile([*inputs, *self.live])
        return "no profile: this path depends on the values of large inputs, which are not kept"

    def describe(self) -> list[str]:
        uses = Counter(guard.use for guard in self.guards)
        lines = (
            [f"guards: {', '.join(f'{n} from {use}' for use, n in uses.items())}"] if uses else []
        )
        if self.live:
            arrays = ", ".join(str(type_of(array)) for array in self.live)
            lines.append(f"large captured arrays, read in place: {arrays}")
        return [*lines, *_promotions(self.graph), *self.executable.describe().splitlines()]


def _promotions(graph: Graph) -> list[str]:
    nodes = list(graph.walk())
    widened = {
        node.outputs[0]: "the result"
        for node in nodes
        if node.primitive is P.cast_p
        and node.outputs[0].shape  # a widened scalar costs nothing
        and (node.inputs[0].dtype, node.outputs[0].dtype) == (FLOAT32, FLOAT64)
    }
    if not widened:
        return []
    for node in reversed(nodes):
        widened.update({v: node.primitive.name for v in node.inputs if v in widened})
    first, reader = next(iter(widened.items()))
    return [
        f"promotion to float64: {len(widened)} float32 value(s), first one of shape {first.shape} "
        f"for {reader}. Look for a float64 array or NumPy scalar among the operands."
    ]
