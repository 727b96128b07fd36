"""What an executor is, their registry, and the NumPy executor that the others must match."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from .errors import ArgumentTypeError
from .graph import Graph
from .levels import Value


class InputMismatch(ArgumentTypeError):
    """An input is not an array of the shape and dtype that the graph was compiled for."""


class Executable:
    """A graph made ready to run. This base class runs it in NumPy.

    `updates` maps an output's position to the input array that it overwrites. Such outputs are
    not returned, and they are written all together, after the last thing that can fail. An
    updated input must not overlap another input.
    """

    def __init__(self, graph: Graph, updates: Mapping[int, int]) -> None:
        self.graph = graph
        self.updates = dict(updates)

    def __call__(self, inputs: Sequence[Value], repeat: int = 1) -> list[Value]:
        """Run `repeat` >= 1 times, each seeing the last one's updates; give the last outputs
        as fresh arrays. Inputs are arrays or NumPy scalars with any strides. Raises InputMismatch,
        before anything runs, if they do not have the graph's types."""
        self.check_inputs(inputs)
        for _ in range(repeat):
            with np.errstate(all="ignore"):
                outputs = [np.array(output, order="C") for output in self.graph(*inputs)]
            targets = [inputs[target] for target in self.updates.values()]
            # One call into C, which an interrupt cannot split.
            list(map(np.copyto, targets, [outputs[position] for position in self.updates]))
        return [output for position, output in enumerate(outputs) if position not in self.updates]

    def check_inputs(self, inputs: Sequence[Value]) -> None:
        expected = self.graph.inputs
        if len(inputs) != len(expected):
            raise InputMismatch(f"expected {len(expected)} inputs, got {len(inputs)}")
        for position, (given, variable) in enumerate(zip(inputs, expected, strict=True)):
            if (
                not isinstance(given, np.ndarray | np.generic)
                or given.shape != variable.shape
                or given.dtype != variable.dtype
            ):
                raise InputMismatch(f"input {position} does not have the type of {variable}")

    def describe(self) -> str:
        """The kernels, the memory, and whatever runs outside native code."""
        return f"{len(self.graph.nodes)} operations, all run by NumPy"

    def profile(self, inputs: Sequence[Value]) -> str:
        """The time of each kernel on `inputs`, which are left unchanged."""
        return "this executor has no profile"


# `_executors` adds "native" when it is imported.
_executors: dict[str, Callable[[Graph, Mapping[int, int]], Executable]] = {"numpy": Executable}


def register_executor(name: str, build: Callable[[Graph, Mapping[int, int]], Executable]) -> None:
    """Let `compile_graph` make executables under `name`, as `build(graph, updates)`."""
    _executors[name] = build


def compile_graph(
    graph: Graph, executor: str = "native", updates: Mapping[int, int] | None = None
) -> Executable:
    """Make `graph` ready to run on a registered executor. `updates` is as for `Executable`."""
    return _executors[executor](graph, updates or {})
