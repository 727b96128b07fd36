"""The base class of devices that run graphs.

An eager operation runs as a graph of one node, so eager and compiled code use the same lowerings.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Protocol

import numpy as np

from ... import _primitives as P
from ..._control import scan_p
from ..._core import (
    INT64,
    ArrayType,
    DeviceLevel,
    DeviceValue,
    Graph,
    Node,
    Primitive,
    PrimitiveParams,
    Results,
    Shape,
    Value,
    Variable,
    common_device,
    compact,
    device_of,
)
from ..._primitives.host import host_call_p, untraced
from .evaluation import DeviceArray

MOST_OPERATIONS = 2048  # the single operations that stay compiled, on all devices together

# An operand's shape, its dtype, and the shape that is uploaded. In the last, an axis along which a
# host array is broadcast has length 1.
_Operand = tuple[Shape, np.dtype, Shape]


class DeviceProgram(Protocol):
    """A graph on one device, as a function of the device library's arrays."""

    def __call__(self, arrays: list[DeviceArray]) -> list[DeviceArray]:
        """Run the graph. Updated inputs are replaced in the list `arrays`, and the other outputs
        are returned. After a failed check, `arrays` has its old values, though perhaps in new
        buffers."""

    def describe(self) -> list[str]:
        """Lines for `explain`."""


class Accelerator(DeviceLevel):
    """A device with an array library behind it. Subclasses move arrays and build programs."""

    # Without it, float64 values are held and computed in float32.
    has_float64 = True

    def upload(self, array: np.ndarray) -> DeviceArray:
        """A copy of a plain array, as one of the device library's."""
        raise NotImplementedError

    def copy(self, value: DeviceValue) -> DeviceArray:
        """A copy here of a value that is on any device of the same library."""
        raise NotImplementedError

    def import_array(self, foreign: object) -> DeviceValue:
        """A copy here of another library's array, taken through DLPack."""
        raise NotImplementedError

    def build(
        self,
        graph: Graph,
        updates: Mapping[int, int],
        donated: Collection[int],
        is_whole_function: bool,
    ) -> DeviceProgram:
        """Compile a graph for this device. The program may reuse the buffers of the inputs at the
        positions `donated`. `is_whole_function` is false for one eager operation, which is not
        worth capturing as a CUDA graph."""
        raise NotImplementedError

    def receive(self, value: Value) -> DeviceValue:
        same_library = type(device_of(value)) is type(self)
        data = self.copy(value) if same_library else self.upload(np.asarray(value))
        return DeviceValue(self, data, value.shape, np.dtype(value.dtype.name))

    def process(
        self, primitive: Primitive, values: Sequence[Value], params: PrimitiveParams
    ) -> Results:
        if primitive is P.transfer_p:
            return primitive.evaluate(*values, **params)
        if primitive.stage is not None and primitive.expand is not None:
            # A call with custom derivative rules. Differentiation is over, so only its body is left
            # to run.
            return primitive.expand(*values, **params)
        if primitive is P.check_p and np.asarray(values[0]):
            return []
        arrays, operands = [], []
        common_device(map(device_of, values), primitive.name)
        if primitive is P.check_p or primitive is host_call_p:
            return list(map(self.receive, primitive.evaluate(*map(np.asarray, values), **params)))
        for value in values:
            data = None if type(value) is DeviceValue else compact(np.asarray(value))
            arrays.append(value.data if data is None else self.upload(data))
            operands.append((value.shape, value.dtype, value.shape if data is None else data.shape))
        # A loop whose count is known need not ask the device for it.
        count = int(values[0]) if primitive is scan_p and not device_of(values[0]) else None
        program, types = _compile_operation(
            self, primitive, tuple(operands), tuple(params.items()), count
        )
        pairs = zip(program(arrays), types, strict=True)
        results = [DeviceValue(self, data, *like) for data, like in pairs]
        return results if primitive.multiple_results else results[0]


@functools.lru_cache(MOST_OPERATIONS)
def _compile_operation(
    device: Accelerator,
    primitive: Primitive,
    operands: tuple[_Operand, ...],
    params: tuple[tuple[str, Hashable], ...],
    count: int | None,
) -> tuple[DeviceProgram, list[ArrayType]]:
    """The program for one eager operation, and the types of its results. `count` is a scan's number
    of steps, if the host knows it."""
    nodes: list[Node] = []

    def add(
        primitive: Primitive, inputs: Sequence[Variable], params: PrimitiveParams
    ) -> tuple[Variable, ...]:
        inferred = primitive.infer(*[ArrayType(v.shape, v.dtype) for v in inputs], **params)
        types = inferred if primitive.multiple_results else [inferred]
        nodes.append(Node(primitive, tuple(inputs), tuple(Variable(*t) for t in types), params))
        return nodes[-1].outputs

    def broadcast(given: Variable, shape: Shape) -> Variable:
        axes = tuple(axis for axis, size in enumerate(shape) if size != given.shape[axis])
        if not axes:
            return given
        squeezed = add(P.reshape_p, [given], {"shape": P.without(shape, axes)})
        return add(P.broadcast_p, squeezed, {"shape": shape, "axes": axes})[0]

    inputs = tuple(Variable(stored, dtype) for _, dtype, stored in operands)
    whole = [broadcast(given, shape) for given, (shape, _, _) in zip(inputs, operands, strict=True)]
    if count is not None:
        whole[0] = Variable((), INT64, np.array(count, INT64))
    outputs = add(primitive, whole, dict(params))
    graph = Graph(inputs, tuple(nodes), outputs)
    with untraced():
        return device.build(graph, {}, (), is_whole_function=False), graph.output_types
