"""The outermost level: it writes a tape, and guards each value that Python asks for."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _primitives as P
from .._core import (
    DeviceLevel,
    DeviceValue,
    Graph,
    GraphBuilder,
    GraphTracer,
    Primitive,
    Value,
    Variable,
    common_device,
    device_of,
)
from .._executors.accelerator import Placement, value_of
from .._primitives.host import untraced
from .refusal import Unrecordable

MOST_OPERATIONS = 400_000
MOST_GUARDS = 20_000
_USE_A_LOOP = "Write the loop with lg.scan or lg.while_loop, or use whole-array operations."


class GuardFailure(Exception):
    """A replay met another value than the recording did, and stopped with nothing changed."""

    def __init__(self, position: int, actual: Any) -> None:
        self.position = position
        self.actual = np.asarray(actual)


@dataclass(eq=False)
class Guard:
    """A value that Python acted on. Calling it makes the failure that `check` raises."""

    position: int
    use: str
    expected: np.ndarray  # a constant of the graph

    def __call__(self, actual: Any) -> GuardFailure:
        return GuardFailure(self.position, actual)

    def __str__(self) -> str:
        return f"guard {self.position}"


def _bits(value: Value) -> Value:
    """Floats are compared by their bits, so that NaN equals NaN and the two zeros differ."""
    dtype = value.dtype
    if dtype not in (np.float32, np.float64):
        return value
    return P.bitcast(value, to=np.dtype(f"i{dtype.itemsize}"))


class Recorder(GraphBuilder):
    """Computes real values only if asked for one: most functions never ask."""

    def __init__(self, large_arrays: Sequence[np.ndarray]) -> None:
        super().__init__()
        self.guards: list[Guard] = []
        self.live: list[Any] = []  # the inputs that follow the caller's
        self._large_arrays = large_arrays
        self._live_inputs: dict[Hashable, GraphTracer] = {}
        self._values: dict[Variable, Any] = {}
        self._guarded: set[Variable] = set()
        self._evaluated = 0  # nodes
        self._shared: set[int] = set()  # the inputs that are users' device arrays

    def input(self, array: Any) -> GraphTracer:
        tracer = self.new_input(array)
        value = self._values[tracer.variable] = value_of(array)
        if type(value) is DeviceValue:
            self.devices[tracer.variable] = value.level
            if value is not array:
                self._shared.add(len(self.inputs) - 1)
        return tracer

    def variable(self, value: Value) -> Variable:
        if type(value) is not DeviceValue:
            return super().variable(value)
        if value not in self._live_inputs:  # a captured device array is read where it is
            self.live.append(value)
            self._live_inputs[value] = self.input(value)
        return self._live_inputs[value].variable

    def placement(self, graph: Graph) -> Placement | None:
        """Where the finished tape's values are, unless all are on the CPU."""
        if not self.devices:
            return None
        inputs, outputs = (tuple(map(self.devices.get, v)) for v in (graph.inputs, graph.outputs))
        used = tuple(dict.fromkeys(self.devices.values()))
        return Placement(inputs, outputs, used, frozenset(self._shared))

    def capture(self, array: np.ndarray) -> GraphTracer | None:
        """An input for a large captured array or a view of one, which each replay reads afresh."""
        if not any(np.may_share_memory(array, large) for large in self._large_arrays):
            return None
        key = (array.__array_interface__["data"][0], array.shape, array.strides, array.dtype)
        tracer = self._live_inputs.get(key)
        # If the function writes to the array, this one call must still get the right answer.
        if tracer is None or (array.flags.writeable and not self._still_holds(tracer, array)):
            self.live.append(array)
            tracer = self.input(array.copy() if array.flags.writeable else array)
            self._live_inputs[key] = tracer
        return tracer

    def _still_holds(self, tracer: GraphTracer, array: np.ndarray) -> bool:
        return np.array_equal(self._values[tracer.variable], array, equal_nan=True)

    def add_node(self, primitive: Primitive, values: Sequence[Value], params: dict) -> Any:
        if len(self.nodes) >= MOST_OPERATIONS:
            raise Unrecordable(f"its tape is longer than {MOST_OPERATIONS} operations", _USE_A_LOOP)
        result = super().add_node(primitive, values, params)
        if DeviceLevel.in_use:
            device = common_device(map(device_of, values), primitive.name)
            if (device := params["to"] if primitive is P.transfer_p else device) is not None:
                for tracer in result if primitive.multiple_results else [result]:
                    self.devices[tracer.variable] = device
        return result

    def evaluate(self, value: Value) -> np.ndarray:
        return np.asarray(self.real_value(value))

    def real_value(self, value: Value) -> Value:
        """On its device. The whole tape so far runs first, so an earlier check fails first."""
        variable = self.variable(value)
        known = self._values
        if variable.constant is not None:
            return variable.constant
        if variable not in known:
            self.catch_up()
        return known[variable]

    def catch_up(self) -> None:
        known = self._values
        with untraced(), np.errstate(all="ignore"):
            while self._evaluated < len(self.nodes):
                node = self.nodes[self._evaluated]
                if not isinstance(node.params.get("failure"), Guard):
                    results = node.apply([known.get(v, v.constant) for v in node.inputs])
                    known.update(zip(node.outputs, results, strict=True))
                self._evaluated += 1

    def peek(self, tracer: GraphTracer) -> np.ndarray | None:
        try:
            return None if self.finished else self.evaluate(tracer)
        except Exception:  # the call itself will raise it
            return None

    def concrete(self, tracer: GraphTracer, use: str) -> np.ndarray:
        value = np.array(self.evaluate(tracer), order="C")
        if tracer.variable not in self._guarded and value.size:
            if len(self.guards) >= MOST_GUARDS:
                raise Unrecordable(
                    f"Python acts on more than {MOST_GUARDS} traced values ({use})", _USE_A_LOOP
                )
            self._guarded.add(tracer.variable)
            self._add_guard(tracer, Guard(len(self.guards), use, value.copy()))
        return value

    def unless_numbers_needed(self, function: Callable[[], Any]) -> Any:
        """Record `function()`. If it turns a traced value into a Python number, as `math.cos(x)`
        and `table[x]` do, or fails, take it off the tape again and give None. A branch does not
        count, since it has few outcomes."""
        nodes, guards, results = len(self.nodes), len(self.guards), len(self._results)
        guarded = self._guarded.copy()
        with contextlib.suppress(Exception):
            result = function()
            if all(guard.expected.dtype == bool for guard in self.guards[guards:]):
                return result
        del self.nodes[nodes:], self.guards[guards:]
        while len(self._results) > results:
            self._results.popitem()
        self._guarded, self._evaluated = guarded, min(self._evaluated, nodes)
        return None

    def _add_guard(self, tracer: GraphTracer, guard: Guard) -> None:
        self.guards.append(guard)
        # A variable of its own, since `expected` may be adjusted for rounding later.
        expected = GraphTracer(self, Variable(tracer.shape, tracer.dtype, guard.expected))
        with untraced():  # a guard belongs to the tape, even inside a loop's body
            same = P.equal(_bits(tracer), _bits(expected))
            P.check(P.all_true(same), guard, tracer)

    def release(self) -> None:
        """Drop the intermediate values, which a leaked tracer would otherwise keep alive."""
        self._values.clear()
