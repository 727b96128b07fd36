"""Runs a graph whose values are on devices, with the guarantees of every other executable.

An input is a plain array, a device array as users hold it, or a DeviceValue that the caller alone
owns. Each output comes back where the plain call would have left it.
"""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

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
from ..._numpy_api import Traced, TracedArray, wrap_array
from .level import Accelerator


class Placement(NamedTuple):
    """The device of each of a graph's inputs and outputs, or None for the CPU."""

    inputs: tuple[Any, ...]
    outputs: tuple[Any, ...]
    devices: tuple[Any, ...]  # all that the graph uses
    shared: frozenset[int]  # the inputs that others may hold too, which cannot be donated


def compile_placed(graph: Graph, updates: Mapping[int, int], placement: Placement) -> Executable:
    kind = _OnOneDevice if len(placement.devices) == 1 else _Stepwise
    return kind(graph, updates, placement)


def deliver(value: Value) -> Any:
    """A result as a new array for the caller."""
    return wrap_array(_fresh(value, device_of(value)))


def _fresh(value: Value, device: DeviceLevel | None) -> Value:
    """A copy, since `value` may be a view of an input, or an input that will be donated."""
    return np.array(value, order="C") if device is None else device.receive(value)


def store(targets: Sequence[Any], values: Sequence[Value]) -> None:
    """Overwrite inputs of any kind, all or none."""
    pairs = zip(targets, values, strict=True)
    ready = [_fresh(value, device_of(value_of(target))) for target, value in pairs]
    with _uninterrupted():
        for target, value in zip(targets, ready, strict=True):
            _store(target, value)


def _store(target: Any, value: Value) -> None:
    if type(target) is DeviceValue:
        target.data = value.data
    elif isinstance(target, TracedArray):
        target.view.write(value)
    else:
        target[...] = np.asarray(value)


def value_of(given: Any) -> Value:
    """The present value of an input of any kind."""
    return given.value if isinstance(given, Traced) else given


@contextmanager
def _uninterrupted() -> Iterator[None]:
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


class _Placed(Executable):
    def __init__(self, graph: Graph, updates: Mapping[int, int], placement: Placement) -> None:
        super().__init__(graph, updates)
        self.placement = placement

    def values_of(self, inputs: Sequence[Any]) -> list[Value]:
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


class _OnOneDevice(_Placed):
    """The whole graph runs on its one device, the parts that began on the CPU included."""

    def __init__(self, graph: Graph, updates: Mapping[int, int], placement: Placement) -> None:
        super().__init__(graph, updates, placement)
        self._device: Accelerator = placement.devices[0]
        donated = set(updates.values()) - placement.shared
        self._program = self._device.build(graph, self.updates, donated, repeats=True)
        self._returned = [
            (type_of(variable), placement.outputs[position] is None)
            for position, variable in enumerate(graph.outputs)
            if position not in updates
        ]

    def __call__(self, inputs: Sequence[Any], repeat: int = 1) -> list[Any]:
        device, values = self._device, self.values_of(inputs)
        first = [v.data if type(v) is DeviceValue else device.upload(np.asarray(v)) for v in values]
        arrays = list(first)
        with _uninterrupted() if self.updates else nullcontext():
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


class _Stepwise(_Placed):
    """No library runs one program across unlike devices, so each operation goes where it is due."""

    def __call__(self, inputs: Sequence[Any], repeat: int = 1) -> list[Any]:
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
