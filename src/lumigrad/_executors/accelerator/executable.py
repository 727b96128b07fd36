"""Runs a graph whose values are on devices, with the guarantees of every other executable.

An input is a plain array, a device array as users hold it, or a DeviceValue that the caller alone
owns. Each output comes back on the device where the uncompiled call would have left it.
"""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import numpy as np

from ..._core import (
    DeviceLevel,
    DeviceValue,
    Executable,
    Graph,
    InputMismatch,
    Value,
    device_of,
    type_of,
)
from ..._core.typing import Operand
from ..._numpy_api import Traced, TracedArray, wrap_array
from .level import Accelerator


class Placement(NamedTuple):
    """The device of each of a graph's inputs and outputs, or None for the CPU."""

    inputs: tuple[DeviceLevel | None, ...]
    outputs: tuple[DeviceLevel | None, ...]
    devices: tuple[DeviceLevel, ...]  # all that the graph uses
    shared: frozenset[int]  # the inputs that others may hold too, which cannot be donated


def compile_placed(graph: Graph, updates: Mapping[int, int], placement: Placement) -> Executable:
    """An executable for a graph that has some of its values on devices."""
    kind = _OnOneDevice if len(placement.devices) == 1 else _Stepwise
    return kind(graph, updates, placement)


def deliver(value: Value) -> Operand:
    """A result as a new array for the caller, on the device where it is."""
    return wrap_array(_copy_to(value, device_of(value)))


def _copy_to(value: Value, device: DeviceLevel | None) -> Value:
    """A copy on `device`. It is needed since `value` may be a view of an input, or an input whose
    buffer will be donated."""
    return np.array(value, order="C") if device is None else device.receive(value)


def store(targets: Sequence[Operand], values: Sequence[Value]) -> None:
    """Overwrite each target with its value. Either all are written or none is."""
    pairs = zip(targets, values, strict=True)
    ready = [_copy_to(value, device_of(value_of(target))) for target, value in pairs]
    with _deferring_interrupts():
        for target, value in zip(targets, ready, strict=True):
            _store(target, value)


def _store(target: Operand, value: Value) -> None:
    if type(target) is DeviceValue:
        target.data = value.data
    elif isinstance(target, TracedArray):
        target.cell_view.write(value)
    else:
        target[...] = np.asarray(value)


def value_of(given: Operand) -> Value:
    """The value that an input holds now, without the wrapper that users see."""
    return given.value if isinstance(given, Traced) else given


@contextmanager
def _deferring_interrupts() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends, as a call into native code does."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    received = []
    signal.signal(signal.SIGINT, lambda *event: received.append(event))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(*received[0])


class _PlacedExecutable(Executable):
    def __init__(self, graph: Graph, updates: Mapping[int, int], placement: Placement) -> None:
        super().__init__(graph, updates)
        self.placement = placement

    def values_of(self, inputs: Sequence[Operand]) -> list[Value]:
        """The inputs' values. Raises InputMismatch unless each has the shape, dtype and device that
        the graph was compiled for."""
        values = list(map(value_of, inputs))
        if len(values) != len(self.graph.inputs):
            raise InputMismatch(f"expected {len(self.graph.inputs)} inputs, got {len(values)}")
        for position, (value, like) in enumerate(zip(values, self.graph.inputs, strict=True)):
            if (
                not isinstance(value, DeviceValue | np.ndarray | np.generic)
                or value.shape != like.shape
                or value.dtype != like.dtype
                or device_of(value) is not self.placement.inputs[position]
            ):
                raise InputMismatch(f"input {position} does not have the type and place of {like}")
        return values


class _OnOneDevice(_PlacedExecutable):
    """Runs the whole graph on its one device, even the operations that were recorded on the CPU."""

    def __init__(self, graph: Graph, updates: Mapping[int, int], placement: Placement) -> None:
        super().__init__(graph, updates, placement)
        (device,) = placement.devices
        assert isinstance(device, Accelerator)
        self._device = device
        donated = set(updates.values()) - placement.shared
        self._program = self._device.build(graph, self.updates, donated, is_whole_function=True)
        self._returned = [
            (type_of(variable), placement.outputs[position] is None)
            for position, variable in enumerate(graph.outputs)
            if position not in updates
        ]

    def __call__(self, inputs: Sequence[Operand], repeat: int = 1) -> list[Operand]:
        device, values = self._device, self.values_of(inputs)
        first = [v.data if type(v) is DeviceValue else device.upload(np.asarray(v)) for v in values]
        arrays = list(first)
        with _deferring_interrupts() if self.updates else nullcontext():
            try:
                for _ in range(repeat):
                    outputs = self._program(arrays)
            finally:
                for position in self.updates.values():
                    if arrays[position] is not first[position]:
                        value = DeviceValue(device, arrays[position], *type_of(values[position]))
                        _store(inputs[position], value)
        return [
            device.download(data, like.dtype)
            if on_host
            else wrap_array(DeviceValue(device, data, *like))
            for data, (like, on_host) in zip(outputs, self._returned, strict=True)
        ]

    def describe(self) -> str:
        return "\n".join(self._program.describe())


class _Stepwise(_PlacedExecutable):
    """Runs a graph that spans devices one operation at a time, each on its operands' device. No
    library can run it as one program."""

    def __call__(self, inputs: Sequence[Operand], repeat: int = 1) -> list[Operand]:
        for _ in range(repeat):
            with np.errstate(all="ignore"):
                outputs = self.graph(*self.values_of(inputs))
            results = [deliver(x) for place, x in enumerate(outputs) if place not in self.updates]
            targets = [inputs[target] for target in self.updates.values()]
            store(targets, [outputs[place] for place in self.updates])
        return results

    def describe(self) -> str:
        names = " and ".join(map(str, self.placement.devices))
        return f"{len(self.graph.nodes)} operations, run one at a time because they span {names}"
