"""Finds which axes of a graph's variables correspond, and which of those are batch axes.

Two axes correspond if a node gives them the same label, as an addition does for its operands and
its result. Union-find then gives equivalence classes, such as "the rows of every activation".
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field

from .. import _primitives as P
from .._control import cond_p, scan_p
from .._core import Graph, Node, Variable
from .._core.primitive import AxisLabels
from .._primitives.barrier import barrier_p


def axis_labels(node: Node) -> list[AxisLabels] | None:
    """The axis labels of each input and then of the output, or None if the primitive has no
    `labels` rule."""
    rule = node.primitive.labels
    if rule is None:
        return None
    return rule([v.shape for v in node.inputs], node.outputs[0].shape, **node.params)


def product_sizes(node: Node) -> dict[int, int]:
    """The length of each labelled axis of a product."""
    left, right = node.inputs
    return P.contraction.label_sizes(left, right, node.params["labels"])


@dataclass(eq=False)
class AxisClass:
    """An equivalence class of axes. Each member is a variable and one of its axes."""

    size: int
    members: list[tuple[Variable, int]] = field(default_factory=list)


class AxisClasses:
    """The axes of a graph, its loop and branch bodies included, divided into classes."""

    def __init__(self, graph: Graph) -> None:
        self._classes: dict[tuple[Variable, int], AxisClass] = {}
        self.nodes = [n for n in graph.walk() if any(v.shape for v in (*n.inputs, *n.outputs))]
        for node in self.nodes:
            self._visit(node)
        # How often each node in the body of a recurrence runs.
        self.steps = {
            inner: node.params["length"]
            for node in self.nodes
            if node.primitive is scan_p and node.params["carries"]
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

    def _join_trailing(self, outer: Variable, inner: Variable) -> None:
        """Put each axis of `inner` in one class with the matching trailing axis of `outer`. A stack
        outside a loop has one more leading axis than its row inside."""
        if outer.constant is None and inner.constant is None:
            extra = len(outer.shape) - len(inner.shape)
            for axis in range(len(inner.shape)):
                self._join(self.of(outer, axis + extra), self.of(inner, axis))

    def _visit(self, node: Node) -> None:
        if labels := axis_labels(node):
            seen: dict[Hashable, tuple[Variable, int]] = {}
            for variable, own in zip((*node.inputs, *node.outputs), labels, strict=True):
                # Constants are skipped. Equal ones are a single variable, which would join axes
                # that are unrelated.
                for axis, label in enumerate(own if variable.constant is None else ()):
                    if label is not None:
                        first = seen.setdefault(label, (variable, axis))
                        self._join(self.of(*first), self.of(variable, axis))
        elif node.primitive is barrier_p:
            for pair in zip(node.inputs, node.outputs, strict=True):
                self._join_trailing(*pair)
        elif node.primitive in (scan_p, cond_p):
            for body in node.bodies.values():
                outputs = node.outputs[len(node.outputs) - len(body.outputs) :]
                start = node.params.get("consts", 0)
                carried = body.inputs[start : start + node.params.get("carries", 0)]
                for pair in (
                    *zip(node.inputs[1:], body.inputs, strict=True),
                    *zip(outputs, body.outputs, strict=True),
                    *zip(outputs, carried, strict=False),
                ):
                    self._join_trailing(*pair)

    def _looped_over(self) -> set[AxisClass]:
        """The classes that a loop without carries iterates over, taking several matrices at each
        step, as attention's loop over heads does. With such a class in the lanes, each step would
        use one lane only."""
        return {
            self.of(stack, 0)
            for node in self.nodes
            if node.primitive is scan_p and not node.params["carries"]
            for stack in node.inputs[1 + node.params["consts"] :]
            if len(stack.shape) >= 4
        }

    def batches(self, known: Collection[AxisClass] = ()) -> list[AxisClass]:
        """The classes that look like batch axes, the likeliest first.

        A class scores by the amount of elementwise work that has it as an axis other than the last.
        The `known` classes come before all others. A class is left out if a quarter or more of its
        work already belongs to a better one.
        """
        computed = {
            node.outputs[0]: math.prod(node.outputs[0].shape)
            for node in self.nodes
            if node.primitive.elementwise or node.primitive is P.contract_p
        }
        scores: dict[AxisClass, float] = defaultdict(float, dict.fromkeys(known, math.inf))
        for node in self.nodes:
            # Products are not scored, since each weight's gradient is one and has no batch axis.
            if node.primitive.elementwise:
                variable = node.outputs[0]
                for axis, size in enumerate(variable.shape[:-1]):
                    if size > 1:
                        # A long axis is preferred, since it fills the lanes, and then an outer one.
                        scores[self.of(variable, axis)] += (
                            computed[variable]
                            * self.steps.get(node, 1)
                            * min(size, 16)
                            * 0.99**axis
                        )
        for looped in self._looped_over().difference(known):
            scores.pop(looped, None)
        batches: list[AxisClass] = []
        claimed: set[Variable] = set()
        for candidate in sorted(scores, key=scores.__getitem__, reverse=True):
            members = {variable for variable, _ in candidate.members if variable in computed}
            if 4 * sum(computed[v] for v in members & claimed) < sum(computed[v] for v in members):
                batches.append(candidate)
                claimed |= members
        return batches
