"""Evaluates a graph through a table of lowerings. The helpers here serve every such table."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from ... import _primitives as P
from ..._core import Graph, Node, Shape, Variable
from ..._primitives.host import host_call_p

# An array of the device's library: a PyTorch tensor, or a JAX array or tracer.
DeviceArray: TypeAlias = Any
# lowering(run, node, *arrays) gives the node's array, or a sequence if it has multiple results.
Lowering = Callable[..., DeviceArray | Sequence[DeviceArray]]
_Item = TypeVar("_Item")


class GraphRun:
    """One pass over a graph, on real arrays or on the library's tracers."""

    def __init__(self, table: Mapping[str, Lowering]) -> None:
        self.table = table  # by the primitive's name

    def constant(self, variable: Variable) -> DeviceArray:
        raise NotImplementedError

    def evaluate(self, graph: Graph, arrays: Sequence[DeviceArray]) -> list[DeviceArray]:
        known = dict(zip(graph.inputs, arrays, strict=True))
        table, constant = self.table, self.constant
        for node, dying in zip(graph.nodes, graph.last_uses, strict=True):
            operands = [known[v] if v.constant is None else constant(v) for v in node.inputs]
            result = table[node.primitive.name](self, node, *operands)
            if node.primitive.multiple_results:
                known.update(zip(node.outputs, result, strict=True))
            else:
                known[node.outputs[0]] = result
            for variable in dying:
                del known[variable]
        return [known[v] if v.constant is None else constant(v) for v in graph.outputs]


def simple(function: Callable[..., DeviceArray]) -> Lowering:
    """A lowering that calls `function` with the operands and the node's parameters."""
    return lambda run, node, *arrays: function(*arrays, **node.params)


def describe_host_calls(graph: Graph) -> list[str]:
    """The line of `explain()` that lists the work done outside the device."""
    names = [node.params["name"] for node in graph.walk() if node.primitive is host_call_p]
    calls = ", ".join(f"host call to {name}" for name in dict.fromkeys(names))
    return [f"outside the device: {calls or 'nothing'}"]


def scan_parts(node: Node, items: Sequence[_Item]) -> tuple[list[_Item], list[_Item], list[_Item]]:
    """Split a scan's operands after the step count into its constants, carries and stacked
    inputs."""
    consts, end = node.params["consts"], node.params["consts"] + node.params["carries"]
    return list(items[:consts]), list(items[consts:end]), list(items[end:])


def ascending(region: P.Region) -> tuple[P.Region, list[int]]:
    """The same positions with positive steps, and the axes that this reverses."""
    reversed_axes = [axis for axis, r in enumerate(region) if r.step < 0 and len(r) > 1]
    ranges = [range(min(r[0], r[-1]), max(r[0], r[-1]) + 1, abs(r.step)) for r in region]
    return tuple(ranges), reversed_axes


def as_concatenation(shape: Shape, regions: Sequence[P.Region]) -> tuple[int, list[int]] | None:
    """The axis and the order in which the regions can be concatenated to fill `shape`, or None if
    they cannot."""
    for axis in range(len(shape)):
        order = sorted(range(len(regions)), key=lambda place: regions[place][axis].start)
        end = 0
        for place in order:
            stop = end + len(regions[place][axis])
            if regions[place] != P.along(shape, axis, range(end, stop)):
                break
            end = stop
        else:
            if end == shape[axis]:
                return axis, order
    return None
