"""A graph compiled as one XLA program."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext

import jax
import jax.numpy as jnp
from jax import Array

from ..._core import Graph
from ..._passes import roll_loops
from ..._primitives.host import host_call_p
from ..accelerator.evaluation import describe_host_calls
from ..accelerator.preparing import prepare
from .lowerings import LOWERINGS
from .networks import has_kernel
from .run import CheckStatus, XlaRun, can_fail


class XlaProgram:
    """XLA cannot raise, so the program runs to its end and reports its first failed check. After a
    failure it returns the old values of the updated inputs, since their buffers may have been
    donated."""

    def __init__(
        self,
        name: str,
        target: jax.Device,
        graph: Graph,
        updates: Mapping[int, int],
        donated: Collection[int],
    ) -> None:
        self._where = f"{name} ({target.device_kind})"
        self._updates, self._donated = updates, donated
        self._graph = graph = prepare(roll_loops(graph), has_kernel)
        self._run = run = XlaRun(LOWERINGS, graph)
        self._can_fail = any(map(can_fail, graph.walk()))
        # A host call stores its exception in the XlaRun, so only one thread at a time may run such
        # a program.
        calls_host = any(node.primitive is host_call_p for node in graph.walk())
        self._lock: AbstractContextManager[object] = (
            threading.RLock() if calls_host else nullcontext()
        )

        def step(*arrays: Array) -> tuple[list[Array], CheckStatus]:
            outputs, checks = run.trace(graph, arrays)
            for position in updates if self._can_fail else ():
                old = arrays[updates[position]]
                outputs[position] = jnp.where(checks.first_failure == 0, outputs[position], old)
            return outputs, checks

        place = jax.sharding.SingleDeviceSharding(target)
        with jax.enable_x64(True):
            types = [jax.ShapeDtypeStruct(v.shape, v.dtype, sharding=place) for v in graph.inputs]
            function = jax.jit(step, donate_argnums=sorted(donated), out_shardings=place)
            self._compiled = function.lower(*types).compile()

    def __call__(self, arrays: list[Array]) -> list[Array]:
        with self._lock, jax.enable_x64(True):
            outputs, (status, details) = self._compiled(*arrays)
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
            f"{count} operations as one XLA program on {self._where}, "
            f"{len(self._donated)} buffers donated",
            *describe_host_calls(self._graph),
        ]
