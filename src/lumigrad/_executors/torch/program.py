"""A graph ready to run on a PyTorch device: kernel by kernel, or replayed as one CUDA graph."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from torch import Tensor

from ..._core import Graph, Variable
from ..accelerator.evaluation import describe_host_calls
from ..accelerator.preparing import prepare
from .dtypes import dense_copy
from .hardware import TorchHardware
from .lowerings import LOWERINGS, needs_host
from .networks import has_kernel
from .run import TorchRun


class TorchProgram:
    def __init__(
        self,
        device: TorchHardware,
        graph: Graph,
        updates: Mapping[int, int],
        is_whole_function: bool,
    ) -> None:
        self._device, self._updates = device, updates
        self._graph = prepare(graph, has_kernel)
        self._constants = {
            v: device.upload(np.asarray(v.constant)) for v in _constants(self._graph)
        }
        self._capture: _Capture | None = None
        self._first_inputs: list[weakref.ref[Tensor]] | None = (
            None  # weak references to the first call's inputs
        )
        self._changing: set[int] = set(updates.values())
        self._lock = threading.Lock()
        self._why_no_capture = None  # why there is no CUDA graph
        if not is_whole_function or not device.captures:
            self._why_no_capture = f"{device} has no CUDA graphs"
        elif waiting := next(filter(needs_host, self._graph.walk()), None):
            self._why_no_capture = f"its {waiting.primitive.name} waits for the host"

    def __call__(self, arrays: list[Tensor]) -> list[Tensor]:
        with self._device.exact():
            outputs = None if self._why_no_capture else self._replay(arrays)
            if outputs is None:
                run, outputs = self._launch(arrays)
                run.raise_pending()
        for position, target in self._updates.items():
            arrays[target] = outputs[position]
        return [x for position, x in enumerate(outputs) if position not in self._updates]

    def _launch(self, arrays: Sequence[Tensor]) -> tuple[TorchRun, list[Tensor]]:
        run = TorchRun(LOWERINGS, self._device, self._constants)
        return run, run.evaluate(self._graph, arrays)

    def _replay(self, arrays: list[Tensor]) -> list[Tensor] | None:
        """Run the CUDA graph, capturing it first if need be. None means that this call has to
        launch its kernels one by one."""
        with self._lock:
            if self._first_inputs is None:
                # Capturing waits for a second call. There may be none, and comparing the two shows
                # which inputs stay the same.
                self._first_inputs = [weakref.ref(x) for x in arrays]
                return None
            pairs = enumerate(zip(arrays, self._first_inputs, strict=True))
            changed = {position for position, (new, old) in pairs if new is not old()}
            if self._capture is None or not changed <= self._changing:
                self._changing |= changed
                self._capture = None  # frees its memory first
                try:
                    self._capture = _Capture(self._device, self._launch, arrays, self._changing)
                except RuntimeError as error:
                    cause = str(error).partition("\n")[0]
                    self._why_no_capture = f"capturing it failed ({cause})"
                    return None
            return self._capture.replay(arrays)

    def describe(self) -> list[str]:
        count = sum(1 for _ in self._graph.walk())
        how = "replayed as one CUDA graph from the second call on"
        if self._why_no_capture:
            how = f"launched one by one, since {self._why_no_capture}"
        return [
            f"{count} PyTorch operations on {self._device}, {how}",
            *describe_host_calls(self._graph),
        ]


class _Capture:
    """A CUDA graph reads and writes fixed addresses. Inputs that are `changing` are copied to
    buffers of its own, and the others, such as a data set, are read where they are."""

    def __init__(
        self,
        device: TorchHardware,
        launch: Callable[[Sequence[Tensor]], tuple[TorchRun, list[Tensor]]],
        arrays: Sequence[Tensor],
        changing: set[int],
    ) -> None:
        self._sources = {position: weakref.ref(arrays[position]) for position in changing}
        self._inputs = [dense_copy(x) if i in changing else x for i, x in enumerate(arrays)]

        def step() -> tuple[TorchRun, list[Tensor], Tensor | None]:
            run, outputs = launch(self._inputs)
            return run, outputs, run.flags()

        self._launch, (self._run, self._outputs, self._flags) = device.capture(step)

    def replay(self, arrays: Sequence[Tensor]) -> list[Tensor]:
        for position, source in self._sources.items():
            if source() is not arrays[position]:
                self._inputs[position].copy_(arrays[position])
                self._sources[position] = weakref.ref(arrays[position])
        self._launch()
        # The next replay overwrites the outputs. The copies are queued before the one wait.
        outputs = [dense_copy(output) for output in self._outputs]
        self._run.raise_first(self._flags)
        return outputs


def _constants(graph: Graph) -> set[Variable]:
    found = {v for v in graph.outputs if v.constant is not None}
    for node in graph.nodes:
        found.update(v for v in node.inputs if v.constant is not None)
        found.update(*map(_constants, node.bodies.values()))
    return found
