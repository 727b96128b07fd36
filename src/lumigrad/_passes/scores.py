"""Finds attention's scores: a product far larger than its factors, which is normalised along its
rows and then summed away again. Their derivatives of any order belong to the same family."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from .. import _primitives as P
from .._core import Graph, Node, Variable
from .axes import axis_labels, product_sizes

# Less than this stays in cache as it is.
_LEAST_BYTES = 256 << 10
# Small matrices, and many short sequences, do better in row blocks. Those put the batch in the
# lanes and compute nothing twice.
_LEAST_MATRIX = 64 * 64
_MANY_SEQUENCES = 32
_SHORT_BYTES = 128 << 10
# A single product that is narrower than this is a dense layer.
_LEAST_SIDE = 256

# For each input and then the output of a node, the place of one axis of the scores, if it has it.
Places = tuple[int | None, ...]
Cut = dict[Node, Places]


@dataclass(eq=False)
class Family:
    """`wide` nodes give a number for each pair of a query and a key, and are computed anew wherever
    they are needed. `narrow` nodes sum those away, or work on the sums for each query."""

    scores: Variable
    wide: set[Node]
    narrow: set[Node]
    query_axis: int
    key_axis: int
    cuts: dict[int, Cut]  # by the axes of `scores` along which the work is independent


def score_families(graph: Graph) -> list[Family]:
    seeds = [node for node in graph.nodes if _may_be_scores(node)]
    if not seeds:
        return []
    search = _Search(graph)
    families: list[Family] = []
    taken: set[Node] = set()
    for seed in seeds:
        if seed in search.visited:
            continue
        family = search.family(seed)
        if family and taken.isdisjoint(family.narrow):
            families.append(family)
            taken |= family.narrow
    return families


def _size(variable: Variable) -> int:
    return math.prod(variable.shape)


def _may_be_scores(node: Node) -> bool:
    if node.primitive is not P.contract_p or len(node.outputs[0].shape) < 2:
        return False
    (scores,), (left, right, result) = node.outputs, node.params["labels"]
    sizes, (queries, keys) = product_sizes(node), scores.shape[-2:]
    depth = math.prod(size for label, size in sizes.items() if label not in result)
    stacked = any(label in left and label in right for label in result)
    size, count = _size(scores) * scores.dtype.itemsize, scores.shape[0]
    if stacked and count >= _MANY_SEQUENCES and size <= count * _SHORT_BYTES:
        return False
    return (
        size >= _LEAST_BYTES
        and queries * keys >= _LEAST_MATRIX
        and 2 * depth <= max(queries, keys)
        and (stacked or min(_size(scores) // keys, keys) >= _LEAST_SIDE)
    )


def _places(node: Node, variable: Variable, axis: int) -> Places | None:
    """Where the node has this axis of one of its variables. None if it mixes that axis."""
    labels = axis_labels(node)
    if labels is None or node.primitive in (P.scatter_p, P.gather_p, P.update_p):
        return None
    pairs = zip((*node.inputs, *node.outputs), labels, strict=True)
    found: set[Hashable] = {own[axis] for other, own in pairs if other is variable}
    if len(found) != 1 or None in found:
        return None
    (label,) = found
    return tuple(list(own).index(label) if label in own else None for own in labels)


class _Search:
    def __init__(self, graph: Graph) -> None:
        self.outputs = set(graph.outputs)
        self.producers = {variable: node for node in graph.nodes for variable in node.outputs}
        self.users: dict[Variable, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            for variable in node.inputs:
                self.users[variable].append(node)
        self.visited: set[Node] = set()

    def family(self, seed: Node) -> Family | None:
        (scores,) = seed.outputs
        first, second = len(scores.shape) - 2, len(scores.shape) - 1
        found = self._members(seed, first, second)
        if found is None:
            return None
        wide, sums, cuts = found
        # The keys are the axis that a softmax sums over.
        reductions = [node for node in sums if node.primitive.reduces and self._is_spread(node)]
        kept = [axis for axis in cuts if all(cuts[axis][n][-1] is not None for n in reductions)]
        if len(kept) != 1 or not any(node.primitive is P.exp for node in wide):
            return None
        (query_axis,) = kept
        cuts = {query_axis: cuts[query_axis]}
        narrow = sums | self._statistics(reductions, wide | sums, cuts[query_axis])
        for axis in range(first):
            if scores.shape[axis] > 1 and (cut := self._follow(seed, axis, wide, narrow)):
                cuts[axis] = cut
        return Family(scores, wide, narrow, query_axis, first + second - query_axis, cuts)

    def _is_spread(self, reduction: Node) -> bool:
        """Whether it sums one axis, for a result that goes on to elementwise work."""
        users = self.users[reduction.outputs[0]]
        while len(users) == 1 and users[0].primitive is P.reshape_p:
            users = self.users[users[0].outputs[0]]
        shape = reduction.inputs[0].shape
        axes = [axis for axis in reduction.params["axes"] if shape[axis] > 1]
        return (
            len(axes) == 1
            and axes[0] >= len(shape) - 2
            and any(u.primitive.elementwise or u.primitive is P.broadcast_p for u in users)
        )

    def _members(
        self, seed: Node, *axes: int
    ) -> tuple[set[Node], set[Node], dict[int, Cut]] | None:
        """The wide nodes, those that sum them, and where all have the two `axes` of the seed.
        None if something needs scores whole."""
        size = _size(seed.outputs[0])
        cuts: dict[int, Cut] = {axis: {} for axis in axes}
        wide: set[Node] = set()
        sums: set[Node] = set()
        scored: set[Node] = set()  # the wide nodes that depend on a product, unlike a mask
        pending = [(seed, seed.outputs[0], axes, False)]
        while pending:
            node, variable, own, is_user = pending.pop()
            places = [found for axis in own if (found := _places(node, variable, axis))]
            if len(places) < 2:
                if is_user:
                    return None
                continue
            is_new = node not in cuts[axes[0]]
            if any(cuts[a].setdefault(node, p) != p for a, p in zip(axes, places, strict=True)):
                return None
            *inputs, output = [
                (one, other) if one is not None and other is not None else None
                for one, other in zip(*places, strict=True)
            ]
            (result,) = node.outputs
            if is_new:
                pending += [
                    (self.producers[operand], operand, pair, False)
                    for operand, pair in zip(node.inputs, inputs, strict=True)
                    if pair and operand in self.producers
                ]
            if output is None or (is_user and _size(result) < size):
                sums.add(node)
                continue
            wide.add(node)
            if (is_user or node.primitive is P.contract_p) and node not in scored:
                scored.add(node)
                self.visited.add(node)
                if result in self.outputs or _size(result) != size:
                    return None
                pending += [(user, result, output, True) for user in self.users[result]]
        return None if wide & sums else (wide, sums, cuts)

    def _statistics(self, reductions: list[Node], members: set[Node], cut: Cut) -> set[Node]:
        """The work on each query's sums, such as taking reciprocals. It is added to `cut`."""
        found: set[Node] = set()
        pending = list(reductions)
        while pending:
            node = pending.pop()
            (variable,), axis = node.outputs, cut[node][-1]
            for user in self.users[variable]:
                simple = user.primitive.elementwise or user.primitive.view
                if user in members or user in found or not simple or axis is None:
                    continue
                places = _places(user, variable, axis)
                if places and _size(user.outputs[0]) == _size(variable):
                    cut[user] = places
                    found.add(user)
                    pending.append(user)
        return found

    def _follow(self, seed: Node, axis: int, wide: set[Node], narrow: set[Node]) -> Cut | None:
        """Where the family has a leading axis of the seed, unless some of it mixes that axis."""
        cut: Cut = {}
        pending = [(seed, seed.outputs[0], axis)]
        while pending:
            node, variable, own = pending.pop()
            places = _places(node, variable, own)
            if places is None or cut.get(node, places) != places:
                return None
            if node in cut:
                continue
            cut[node] = places
            for operand, place in zip(node.inputs, places, strict=False):
                if place is not None and self.producers.get(operand) in wide:
                    pending.append((self.producers[operand], operand, place))
            (result,) = node.outputs
            if places[-1] is not None and (node in wide or node.primitive is not P.contract_p):
                users = [user for user in self.users[result] if user in wide or user in narrow]
                pending += [(user, result, places[-1]) for user in users]
        return cut if narrow <= cut.keys() and _agree(cut, wide, self.producers) else None


def _agree(cut: Cut, wide: set[Node], producers: Mapping[Variable, Node]) -> bool:
    """Whether each wide value is read along the same axis that it is made along."""
    return all(
        cut.get(producers[operand], (None,))[-1] == place
        for node in wide | cut.keys()
        for operand, place in zip(
            node.inputs, cut.get(node, [None] * len(node.inputs)), strict=False
        )
        if producers.get(operand) in wide
    )
