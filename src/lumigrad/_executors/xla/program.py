"""A graph compiled as one XLA program."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from ..._core import Graph
from ..._passes import roll_loops
from ..accelerator.evaluation import host_calls
from ..accelerator.preparing import prepare
from .networks import has_kernel
from .run import XlaRun, can_fail

if TYPE_CHECKING:
    from .device import XlaDevice


class XlaProgram:
    """XLA cannot raise, so the program runs to its end and reports its first failed check. It then
    hands the old values back in place of the updates, since their buffers may have been donated."""

    def __init__(
        self, device: XlaDevice, graph: Graph, updates: Mapping[int, int], donated: Collection[int]
    ) -> None:
        self._device, self._updates, self._donated = device, updates, donated
        self._graph = graph = prepare(roll_loops(graph), has_kernel)
        self._run = run = XlaRun(graph)
        self._can_fail = any(map(can_fail, graph.walk()))
        # A host call leaves its exception with the run, so such calls take turns.
        calls_host = any(node.primitive.name == "host_call" for node in graph.walk())
        self._turn: Any = threading.RLock() if calls_host else nullcontext()

        def step(*arrays: Any) -> Any:
            outputs, status, details = run.trace(graph, arrays)
            for position in updates if self._can_fail else ():
                old = arrays[updates[position]]
                outputs[position] = jnp.where(status == 0, outputs[position], old)
            return outputs, status, details

        place = jax.sharding.SingleDeviceSharding(device.target)
        with jax.enable_x64(True):
            types = [jax.ShapeDtypeStruct(v.shape, v.dtype, sharding=place) for v in graph.inputs]
            function = jax.jit(step, donate_argnums=sorted(donated), out_shardings=place)
            self._compiled = function.lower(*types).compile()

    def __call__(self, arrays: list[Any]) -> list[Any]:
        with self._turn, jax.enable_x64(True):
            outputs, status, details = self._compiled(*arrays)
            for position, target in self._updates.items():
                if target in self._donated:
                    arrays[target] = outputs[position]
            if self._can_fail and (number := int(status)):
                raise self._run.failure(number, details)
        for position, target in self._updates.items():
            arrays[target] = outputs[position]
        return [x for position, x in enumerate(outputs) if position not in self._updates]

    def describe(self) -> list[str]:
        count = sum(1 for _ in self._graph.walk())
        return [
            f"{count} operations as one XLA program on {self._device} "
            f"({self._device.target.device_kind}), {len(self._donated)} buffers donated",
            *host_calls(self._graph),
        ]
