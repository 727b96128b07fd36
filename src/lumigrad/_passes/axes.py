"""Which axes of a graph are the same axis, and which of those are batches."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field

from .. import _primitives as P
from .._core import Graph, Node, Variable
from .._core.primitive import AxisLabels
from .._primitives.barrier import barrier_p


def axis_labels(node: Node) -> list[AxisLabels] | None:
    """Labels for each input and then the output, if the primitive's record has that rule."""
    rule = node.primitive.labels
    if rule is None:
        return None
    return rule([v.shape for v in node.inputs], node.outputs[0].shape, **node.params)


def product_sizes(node: Node) -> dict[int, int]:
    """The length of each label of a contraction."""
    left, right = node.inputs
    return P.contraction.label_sizes(left, right, node.params["labels"])


@dataclass(eq=False)
class AxisClass:
    """Axes that are one and the same, such as the rows of every activation."""

    size: int
    members: list[tuple[Variable, int]] = field(default_factory=list)


class AxisClasses:
    def __init__(self, graph: Graph) -> None:
        self._classes: dict[tuple[Variable, int], AxisClass] = {}
        self.nodes = [n for n in graph.walk() if any(v.shape for v in (*n.inputs, *n.outputs))]
        for node in self.nodes:
            self._visit(node)
        # How often each node in the body of a recurrence runs.
        self.steps = {
            inner: node.params["length"]
            for node in self.nodes
            if node.primitive.name == "scan" and node.params["carries"]
            for inner in node.params["body"].nodes
        }

    def of(self, variable: Variable, axis: int) -> AxisClass:
        key = (variable, axis)
        if key not in self._classes:
            self._classes[key] = AxisClass(variable.shape[axis], [key])
        return self._classes[key]

    def among(self, node: Node) -> set[AxisClass]:
        """The classes of the axes of a node's operands and results."""
        variables = [v for v in (*node.inputs, *node.outputs) if v.constant is None]
        return {self.of(v, axis) for v in variables for axis in range(len(v.shape))}

    def _join(self, first: AxisClass, second: AxisClass) -> AxisClass:
        if first is not second:
            if len(first.members) < len(second.members):
                first, second = second, first
            first.members += second.members
            self._classes.update(dict.fromkeys(second.members, first))
        return first

    def _tie(self, outer: Variable, inner: Variable) -> None:
        """Tie the trailing axes of `outer` to those of `inner`."""
        if outer.constant is None and inner.constant is None:
            extra = len(outer.shape) - len(inner.shape)
            for axis in range(len(inner.shape)):
                self._join(self.of(outer, axis + extra), self.of(inner, axis))

    def _visit(self, node: Node) -> None:
        if labels := axis_labels(node):
            seen: dict[Hashable, tuple[Variable, int]] = {}
            for variable, own in zip((*node.inputs, *node.outputs), labels, strict=True):
                # Equal constants are one variable, and would tie axes that are unrelated.
                for axis, label in enumerate(own if variable.constant is None else ()):
                    if label is not None:
                        first = seen.setdefault(label, (variable, axis))
                        self._join(self.of(*first), self.of(variable, axis))
        elif node.primitive is barrier_p:
            for pair in zip(node.inputs, node.outputs, strict=True):
                self._tie(*pair)
        elif node.primitive.name in ("scan", "cond"):
            for body in (p for p in node.params.values() if isinstance(p, Graph)):
                outputs = node.outputs[len(node.outputs) - len(body.outputs) :]
                start = node.params.get("consts", 0)
                carried = body.inputs[start : start + node.params.get("carries", 0)]
                for pair in (
                    *zip(node.inputs[1:], body.inputs, strict=True),
                    *zip(outputs, body.outputs, strict=True),
                    *zip(outputs, carried, strict=False),
                ):
                    self._tie(*pair)

    def _stepped(self) -> set[AxisClass]:
        """The classes along which a loop with no carry takes stacks of matrices, as attention's
        tiles do. With such a class in the lanes, each step would read a single lane."""
        return {
            self.of(stack, 0)
            for node in self.nodes
            if node.primitive.name == "scan" and not node.params["carries"]
            for stack in node.inputs[1 + node.params["consts"] :]
            if len(stack.shape) >= 4
        }

    def batches(self, known: Collection[AxisClass] = ()) -> list[AxisClass]:
        """The classes that run through most of the elementwise work as a leading axis, the
        likeliest first, after any that are `known` to be batches. Two of them share little of
        that work."""
        computed = {
            node.outputs[0]: math.prod(node.outputs[0].shape)
            for node in self.nodes
            if node.primitive.elementwise or node.primitive is P.contract_p
        }
        scores: dict[AxisClass, float] = defaultdict(float, dict.fromkeys(known, math.inf))
        for node in self.nodes:
            # Products do not count, since the gradient of every weight is one.
            if node.primitive.elementwise:
                variable = node.outputs[0]
                for axis, size in enumerate(variable.shape[:-1]):
                    if size > 1:
                        # Of several leading axes, a long one fills lanes and blocks best.
                        scores[self.of(variable, axis)] += (
                            computed[variable]
                            * self.steps.get(node, 1)
                            * min(size, 16)
                            * 0.99**axis
                        )
        for stepped in self._stepped().difference(known):
            scores.pop(stepped, None)
        batches: list[AxisClass] = []
        claimed: set[Variable] = set()
        for candidate in sorted(scores, key=scores.__getitem__, reverse=True):
            members = {variable for variable, _ in candidate.members if variable in computed}
            if 4 * sum(computed[v] for v in members & claimed) < sum(computed[v] for v in members):
                batches.append(candidate)
                claimed |= members
        return batches
