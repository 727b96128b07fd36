"""Fuses nodes into groups, each of which becomes one kernel, and orders the groups.

It goes in two steps. First, each elementwise node whose readers are all in one expression tree
joins that tree. Then each tree is merged into an earlier group that has the same shape, if one
computes or reads its inputs.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from .. import _primitives as P
from .._core import Graph, Node, Shape, Variable
from .gathers import moves_rows

# A larger kernel runs out of registers, and is less likely to be reused by the other steps of an
# unrolled loop.
_MOST_NODES = 96
_MOST_IN_TREE = 40
_MOST_INPUTS = 24
# A scatter runs on one thread, so only work that costs less than a pass through memory joins it.
_CHEAP = (P.gather_p, P.add, P.subtract, P.multiply, P.negative, P.select_p)


@dataclass(eq=False)
class Group:
    """The nodes of one kernel.

    If `shape` is None, it is a single node that is not fused. Otherwise it is elementwise nodes
    over `shape`. They may follow a product or gathers of rows, or be followed by reductions over
    the axes `reduced` or by a scatter of rows. Views belong to no group, since they become strides.
    """

    nodes: list[Node]
    shape: Shape | None = None
    reduced: Shape = ()
    inputs: dict[Variable, None] = field(default_factory=dict)
    outputs: list[Variable] = field(default_factory=list)
    position: int = 0
    is_read: bool = False

    @property
    def product(self) -> Node | None:
        first = self.nodes[0]
        return first if first.primitive is P.contract_p and self.shape is not None else None

    @property
    def scatter(self) -> Node | None:
        last = self.nodes[-1]
        return last if last.primitive is P.scatter_p and self.shape is not None else None

    @property
    def gathers(self) -> list[Node]:
        return [node for node in self.nodes if node.primitive is P.gather_p]


@dataclass
class KernelSchedule:
    """The groups of a graph, in the order in which they run."""

    groups: list[Group]
    views: dict[Variable, Node]
    sources: dict[Variable, Variable]  # the variable whose memory each view shows
    uses: Counter[Variable]
    last_failure: int  # the position of the last group that can fail, or -1

    def source(self, variable: Variable) -> Variable:
        return self.sources.get(variable, variable)


def fuse(
    graph: Graph, is_native: Callable[[Node], bool], late: Collection[Variable]
) -> KernelSchedule:
    """Group the graph's nodes. `is_native` says which nodes run without Python and so cannot raise.
    The `late` variables are computed after everything that can fail, where that is possible."""
    return _Fusion(graph, is_native, late).schedule()


def _scatters_rows(node: Node) -> bool:
    return node.primitive is P.scatter_p and moves_rows(node)


class _Fusion:
    def __init__(self, graph: Graph, is_native: Callable[[Node], bool], late: Collection[Variable]):
        self.graph = graph
        self.views = {node.outputs[0]: node for node in graph.nodes if node.primitive.view}
        self.sources: dict[Variable, Variable] = {}
        for variable, node in self.views.items():
            self.sources[variable] = self.sources.get(node.inputs[0], node.inputs[0])
        self.native = {n for n in graph.nodes if n.primitive.view or is_native(n)}
        self.failing = {n for n in graph.nodes if n.has_effect or n not in self.native}
        self.late = {self.sources.get(variable, variable) for variable in late}
        self.overwritten = {
            self.sources.get(node.inputs[0], node.inputs[0])
            for node in graph.nodes
            if node.primitive.overwrites
        }
        self.users: dict[Variable, list[Node | None]] = defaultdict(list)
        for node in graph.nodes:
            for variable in node.inputs:
                self.users[variable].append(node)
        for variable in graph.outputs:
            self.users[variable].append(None)
        self.producers = graph.producers()
        self.producing_groups: dict[Variable, Group] = {}
        self.reading_groups: dict[Variable, Group] = {}
        self.groups: list[Group] = []
        self.clock = itertools.count()
        self.last_failing: Group | None = None

    def schedule(self) -> KernelSchedule:
        nodes = self._failures_first() if self.late else self.graph.nodes
        for tree in self._trees(nodes):
            self._add_tree(tree)
        self.groups.sort(key=lambda group: group.position)
        for position, group in enumerate(self.groups):
            group.position = position
            inside = set(group.nodes)
            group.outputs = [
                variable
                for node in group.nodes
                for variable in node.outputs
                if group.shape is None or not inside.issuperset(self.users[variable])
            ]
        uses = Counter({variable: len(users) for variable, users in self.users.items()})
        last_failure = self.last_failing.position if self.last_failing else -1
        return KernelSchedule(self.groups, self.views, self.sources, uses, last_failure)

    def _failures_first(self) -> list[Node]:
        """The nodes, with those that can fail and all that they depend on moved to the front."""
        needed: set[Variable] = set()
        early, rest = [], []
        for node in reversed(self.graph.nodes):
            if node in self.failing or not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                early.append(node)
            else:
                rest.append(node)
        return early[::-1] + rest[::-1]

    def _trees(self, nodes: Sequence[Node]) -> list[list[Node]]:
        """The nodes as expression trees, each with its root last. An elementwise node or a gather
        whose readers are all in one tree joins it, so that its value stays in registers."""
        trees: list[list[Node]] = []
        open_trees: dict[Node | None, list[Node]] = {}
        for node in reversed(nodes):
            if node.primitive.view:
                continue
            native = node in self.native
            tree = None
            is_gather = node.primitive is P.gather_p and moves_rows(node)
            if native and (
                is_gather or (node.primitive.elementwise and not self._is_epilogue(node))
            ):
                first, *others = (open_trees.get(user) for user in self.users[node.outputs[0]])
                if first and len(first) < _MOST_IN_TREE and all(t is first for t in others):
                    tree = first if self._may_join(node, first[0]) else None
            if tree is None:
                trees.append(tree := [])
            tree.append(node)
            if native and (
                node.primitive.elementwise or node.primitive.reduces or _scatters_rows(node)
            ):
                open_trees[node] = tree
        return [tree[::-1] for tree in reversed(trees)]

    def _may_join(self, node: Node, root: Node) -> bool:
        """Whether the node may be in the tree of `root`. A scatter's tree computes only its
        updates. It reads no array that is written in place, since that would then need a copy."""
        if root.primitive is not P.scatter_p:
            return True
        table, _, *indices = root.inputs
        return (
            node.primitive in _CHEAP
            and node.outputs[0] not in (table, *indices)
            and self.overwritten.isdisjoint(self.sources.get(v, v) for v in node.inputs)
        )

    def _is_epilogue(self, node: Node) -> bool:
        """Whether the node is the only reader of a product. It then belongs in the product's
        epilogue."""
        return any(
            variable in self.producers
            and self.producers[variable].primitive is P.contract_p
            and len(self.users[variable]) == 1
            for variable in node.inputs
        )

    def _add_tree(self, tree: list[Node]) -> None:
        """Merge a tree into an earlier group, or else make it a new one."""
        root = tree[-1]
        made = {variable for node in tree for variable in node.outputs}
        inputs = dict.fromkeys(v for node in tree for v in node.inputs if v not in made)
        group = Group(tree, inputs=inputs)
        producing_groups = [
            producer
            for v in inputs
            if (producer := self.producing_groups.get(self.sources.get(v, v)))
        ]
        target = None
        if root in self.native:
            if root.primitive.reduces:
                group.shape, group.reduced = root.inputs[0].shape, root.params["axes"]
            elif root.primitive.elementwise or root.primitive is P.contract_p:
                group.shape = root.outputs[0].shape
            elif _scatters_rows(root) and len(tree) > 1:
                group.shape = root.inputs[1].shape
            if group.shape is not None and not (group.product or group.scatter):
                target = self._fusion_target(group, producing_groups)
        if target is None:
            target = group
            target.position = next(self.clock)
            self.groups.append(target)
        else:
            target.nodes += tree
            target.reduced = target.reduced or group.reduced
            target.inputs.update(
                (v, None) for v in inputs if self.producing_groups.get(v) is not target
            )
        for producer in producing_groups:
            producer.is_read |= producer is not target
        self.producing_groups.update(dict.fromkeys(made, target))
        if target.shape:
            self.reading_groups.update((v, target) for v in inputs if self._is_dense(v))
        if root in self.failing:
            self.last_failing = target

    def _is_dense(self, variable: Variable) -> bool:
        view = self.views.get(variable)
        return variable.constant is None and (view is None or view.primitive is not P.broadcast_p)

    def _fusion_target(self, group: Group, producing_groups: list[Group]) -> Group | None:
        """An earlier group that `group` can be merged into: one that computes its inputs, or else
        one that reads them too. A group whose results nothing has read yet may be moved later for
        this."""
        earliest = max((producer.position for producer in producing_groups), default=-1)
        if self.last_failing and group.nodes[-1].outputs[0] in self.late:
            earliest = max(earliest, self.last_failing.position)
        siblings = [
            sibling
            for variable in group.inputs
            if (sibling := self.reading_groups.get(variable)) and not sibling.product
        ]
        for target in sorted(producing_groups, key=lambda producer: -producer.position) + siblings:
            if not self._can_merge(target, group):
                continue
            if target.position >= earliest:
                return target
            if not target.is_read:
                target.position = next(self.clock)
                return target
        return None

    def _can_merge(self, target: Group, group: Group) -> bool:
        if target.shape != group.shape or len(target.nodes) + len(group.nodes) > _MOST_NODES:
            return False
        if target.scatter:
            return False
        if group.reduced and (target.product or target.reduced not in ((), group.reduced)):
            return False
        indexed = {variable for gather in group.gathers for variable in gather.inputs}
        if indexed and target.product:
            return False
        for variable in group.inputs:
            # A value from the same kernel is only available in registers, at the same position. So
            # it cannot be read through a view or an index, or be a reduction's result.
            if self.producing_groups.get(self.sources.get(variable, variable)) is target and (
                variable in self.views
                or variable in indexed
                or self.producers[variable].primitive.reduces
            ):
                return False
        return len(target.inputs.keys() | group.inputs.keys()) <= _MOST_INPUTS
