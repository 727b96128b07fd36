"""The outermost level of a trace. It builds the graph, and adds a guard for each value that Python
asks for."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from .. import _primitives as P
from .._core import (
    DeviceLevel,
    DeviceValue,
    Graph,
    GraphTracer,
    Primitive,
    TapeBuilder,
    Tracer,
    Value,
    Variable,
    common_device,
    device_of,
)
from .._core.typing import Operand, ResultT
from .._executors.accelerator import Placement, deliver, store, value_of
from .._numpy_api import Traced, TracedArray
from .._primitives.host import untraced
from .contents import is_immutable
from .refusal import Unrecordable

MOST_OPERATIONS = 2_000_000
MOST_GUARDS = 20_000
_USE_A_LOOP = "Write the loop with lg.scan or lg.while_loop, or use whole-array operations."


class GuardFailure(Exception):
    """A replay met another value than the recording did, and stopped with nothing changed."""

    def __init__(self, position: int, actual: Value) -> None:
        self.position = position
        self.actual = np.asarray(actual)


@dataclass(frozen=True)
class Guard:
    """A value that Python acted on. Calling it makes the failure that `check` raises."""

    position: int
    use: str
    expected: np.ndarray = field(compare=False)  # a constant of the graph

    def __call__(self, actual: Value) -> GuardFailure:
        return GuardFailure(self.position, actual)

    def __str__(self) -> str:
        return f"guard {self.position}"


def _bits(value: Value) -> Value:
    """Floats are compared by their bits, so that NaN equals NaN and the two zeros differ."""
    dtype = value.dtype
    if dtype not in (np.float32, np.float64):
        return value
    return P.bitcast(value, to=np.dtype(f"i{dtype.itemsize}"))


class Recorder(TapeBuilder):
    """Nodes are evaluated only when Python asks for a value, which most functions never do."""

    def __init__(self, large_arrays: Sequence[np.ndarray]) -> None:
        super().__init__()
        self.guards: list[Guard] = []
        self._captured_arrays: dict[
            Variable, Value
        ] = {}  # captured arrays, which are the last inputs
        self._large_arrays = large_arrays
        self._captured_inputs: dict[Hashable, GraphTracer] = {}
        self._values: dict[Variable, Value] = {}
        self._guarded: set[Variable] = set()
        self._evaluated = 0  # how many of the nodes have their results in `_values`
        self._user_device_inputs: set[Variable] = set()  # unlike Buffers, others hold these too

    def input(self, array: Operand) -> GraphTracer:
        tracer = self.new_input(array)
        value = self._values[tracer.variable] = value_of(array)
        if type(value) is DeviceValue:
            self.devices[tracer.variable] = value.level
            if value is not array:
                self._user_device_inputs.add(tracer.variable)
        return tracer

    def variable(self, value: Value) -> Variable:
        if type(value) is not DeviceValue:
            return super().variable(value)
        if value not in self._captured_inputs:  # a captured device array is read where it is
            self._captured_inputs[value] = self.input(value)
            self._captured_arrays[self.inputs[-1]] = value
        return self._captured_inputs[value].variable

    def placement(self, graph: Graph) -> Placement | None:
        """Where the finished tape's values are, unless all are on the CPU."""
        if not self.devices:
            return None
        inputs, outputs = (tuple(map(self.devices.get, v)) for v in (graph.inputs, graph.outputs))
        used = tuple(dict.fromkeys(self.devices.values()))
        shared = [
            n for n, variable in enumerate(graph.inputs) if variable in self._user_device_inputs
        ]
        return Placement(inputs, outputs, used, frozenset(shared))

    def capture(self, array: np.ndarray) -> GraphTracer | None:
        """An input for a large captured array or a view of one, which each replay reads afresh."""
        if not any(np.may_share_memory(array, large) for large in self._large_arrays):
            return None
        key = (array.__array_interface__["data"][0], array.shape, array.strides, array.dtype)
        tracer = self._captured_inputs.get(key)
        # The function may write to the array between its reads.
        if tracer is None or not self._is_unchanged(tracer.variable):
            tracer = self.input(array if is_immutable(array) else array.copy())
            self._captured_inputs[key], self._captured_arrays[tracer.variable] = tracer, array
        return tracer

    def _is_unchanged(self, variable: Variable) -> bool:
        then, now = self._values[variable], self._captured_arrays[variable]
        return then is now or then.tobytes() == now.tobytes()

    def finish_tape(self, outputs: Sequence[Value]) -> tuple[Graph, list[Value]]:
        """The graph, and the captured arrays that are its last inputs. What the function read
        from such an array and then overwrote is a constant."""
        graph, _ = self.finish(outputs)
        for variable in [v for v in self._captured_arrays if not self._is_unchanged(v)]:
            variable.constant = self._values[variable]
            del self._captured_arrays[variable]
        inputs = tuple([variable for variable in graph.inputs if variable.constant is None])
        return Graph(inputs, graph.nodes, graph.outputs), list(self._captured_arrays.values())

    def add_node(self, primitive: Primitive, values: Sequence[Value], params: dict) -> Value:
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
        """The numbers behind `value`, on its device. All pending nodes run first, so that checks
        fail in the order of the plain call."""
        variable = self.variable(value)
        known = self._values
        if variable.constant is not None:
            return variable.constant
        if variable not in known:
            self.evaluate_pending()
        return known[variable]

    def evaluate_pending(self) -> None:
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

    def unless_numbers_needed(self, function: Callable[[], ResultT]) -> ResultT | None:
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

    def realised(self, traced: Traced) -> object:
        """What the plain call would hold in place of `traced`."""
        value = traced.value
        if isinstance(value, Tracer) and not self.owns(value):
            return traced  # it escaped from an inner transformation, as it would in a plain call
        with untraced():
            real = deliver(self.real_value(value))
        if isinstance(traced, TracedArray):
            return real
        return real.item() if traced.weak else real[()]

    def deliver(
        self, values: Sequence[Value], updates: Mapping[int, int], inputs: Sequence[Value]
    ) -> list[Value]:
        """Do once, in NumPy, what an executable with these outputs and `updates` would do."""
        self.evaluate_pending()
        with untraced():
            real = list(map(self.real_value, values))
            outputs = [deliver(value) for place, value in enumerate(real) if place not in updates]
            store([inputs[place] for place in updates.values()], [real[place] for place in updates])
        return outputs

    def release(self) -> None:
        for table in (
            self._values,
            self._captured_arrays,
            self._captured_inputs,
            self._constants,
            self.nodes,
        ):
            table.clear()
