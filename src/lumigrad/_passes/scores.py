"""Finds attention in a graph.

The pattern is a product far larger than its factors (the scores), which is exponentiated,
normalised along one axis and then summed away. The nodes of its derivatives, of any order, become
part of the same match.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from .. import _primitives as P
from .._core import Graph, Node, Variable
from .axes import axis_labels, product_sizes

# Smaller scores fit in cache without tiles.
_LEAST_BYTES = 256 << 10
# Small matrices, and many short sequences, do better in row blocks. Those put the batch in the
# lanes and compute nothing twice.
_LEAST_MATRIX = 64 * 64
_MANY_SEQUENCES = 32
_SHORT_BYTES = 128 << 10
# A single matrix of scores with a shorter side than this is taken for a dense layer.
_LEAST_SIDE = 256

# Where one axis of the scores is in each input and then in the output of a node, or None where it
# is absent.
AxisPositions = tuple[int | None, ...]
Cut = dict[Node, AxisPositions]


@dataclass(eq=False)
class AttentionMatch:
    """The nodes of one attention.

    `pairwise` nodes give a number for each pair of a query and a key, and are recomputed wherever
    they are needed. `summaries` sum those away, or work on each query's sums.
    """

    scores: Variable
    pairwise: set[Node]
    summaries: set[Node]
    query_axis: int
    cuts: dict[int, Cut]  # for each axis of `scores` that can be tiled


def find_attention(graph: Graph) -> list[AttentionMatch]:
    seeds = [node for node in graph.nodes if _may_be_scores(node)]
    if not seeds:
        return []
    matcher = _Matcher(graph)
    matches: list[AttentionMatch] = []
    taken: set[Node] = set()
    for seed in seeds:
        if seed in matcher.visited:
            continue
        match = matcher.match(seed)
        if match and taken.isdisjoint(match.summaries):
            matches.append(match)
            taken |= match.summaries
    return matches


def _may_be_scores(node: Node) -> bool:
    if node.primitive is not P.contract_p or len(node.outputs[0].shape) < 2:
        return False
    (scores,), (left, right, result) = node.outputs, node.params["labels"]
    sizes, (queries, keys) = product_sizes(node), scores.shape[-2:]
    depth = math.prod(size for label, size in sizes.items() if label not in result)
    stacked = any(label in left and label in right for label in result)
    size, count = scores.nbytes, scores.shape[0]
    if stacked and count >= _MANY_SEQUENCES and size <= count * _SHORT_BYTES:
        return False
    return (
        size >= _LEAST_BYTES
        and queries * keys >= _LEAST_MATRIX
        and 2 * depth <= max(queries, keys)
        and (stacked or min(scores.size // keys, keys) >= _LEAST_SIDE)
    )


def _axis_positions(node: Node, variable: Variable, axis: int) -> AxisPositions | None:
    """Where the node's inputs and output have the given axis of `variable`. None if the node mixes
    positions along it."""
    labels = axis_labels(node)
    if labels is None or node.primitive.overwrites or node.primitive is P.gather_p:
        return None
    pairs = zip((*node.inputs, *node.outputs), labels, strict=True)
    found: set[Hashable] = {own[axis] for other, own in pairs if other is variable}
    if len(found) != 1 or None in found:
        return None
    (label,) = found
    return tuple(list(own).index(label) if label in own else None for own in labels)


class _Matcher:
    def __init__(self, graph: Graph) -> None:
        self.outputs = set(graph.outputs)
        self.producers = graph.producers()
        self.users: dict[Variable, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            for variable in node.inputs:
                self.users[variable].append(node)
        self.visited: set[Node] = set()

    def match(self, seed: Node) -> AttentionMatch | None:
        """The attention whose scores are the product `seed`, if there is one."""
        (scores,) = seed.outputs
        first, second = len(scores.shape) - 2, len(scores.shape) - 1
        found = self._members(seed, first, second)
        if found is None:
            return None
        pairwise, sums, cuts = found
        # The keys are the axis that a softmax sums over.
        reductions = [node for node in sums if node.primitive.reduces and self._is_normaliser(node)]
        kept = [axis for axis in cuts if all(cuts[axis][n][-1] is not None for n in reductions)]
        if len(kept) != 1 or not any(node.primitive is P.exp for node in pairwise):
            return None
        (query_axis,) = kept
        cuts = {query_axis: cuts[query_axis]}
        summaries = sums | self._statistics(reductions, pairwise | sums, cuts[query_axis])
        for axis in range(first):
            if scores.shape[axis] > 1 and (cut := self._follow(seed, axis, pairwise, summaries)):
                cuts[axis] = cut
        return AttentionMatch(scores, pairwise, summaries, query_axis, cuts)

    def _is_normaliser(self, reduction: Node) -> bool:
        """Whether the node reduces one of the last two axes and its result goes on to elementwise
        work, as a softmax's maximum and sum do."""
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
        """Search outwards from `seed` for the pairwise nodes and the nodes that sum them. Gives
        both sets, and where their nodes have the seed's two `axes`. None if something needs the
        whole scores."""
        size = seed.outputs[0].size
        cuts: dict[int, Cut] = {axis: {} for axis in axes}
        pairwise: set[Node] = set()
        sums: set[Node] = set()
        scored: set[Node] = set()  # the pairwise nodes that depend on a product, unlike a mask
        pending = [(seed, seed.outputs[0], axes, False)]
        while pending:
            node, variable, own, is_user = pending.pop()
            positions = [found for axis in own if (found := _axis_positions(node, variable, axis))]
            if len(positions) < 2:
                if is_user:
                    return None
                continue
            is_new = node not in cuts[axes[0]]
            if any(cuts[a].setdefault(node, p) != p for a, p in zip(axes, positions, strict=True)):
                return None
            *inputs, output = [
                (one, other) if one is not None and other is not None else None
                for one, other in zip(*positions, strict=True)
            ]
            (result,) = node.outputs
            if is_new:
                pending += [
                    (self.producers[operand], operand, pair, False)
                    for operand, pair in zip(node.inputs, inputs, strict=True)
                    if pair and operand in self.producers
                ]
            if output is None or (is_user and result.size < size):
                sums.add(node)
                continue
            pairwise.add(node)
            if (is_user or node.primitive is P.contract_p) and node not in scored:
                scored.add(node)
                self.visited.add(node)
                if result in self.outputs or result.size != size:
                    return None
                pending += [(user, result, output, True) for user in self.users[result]]
        return None if pairwise & sums else (pairwise, sums, cuts)

    def _statistics(self, reductions: list[Node], members: set[Node], cut: Cut) -> set[Node]:
        """The nodes that work on each query's sums, such as by taking reciprocals. They are added
        to `cut` too."""
        found: set[Node] = set()
        pending = list(reductions)
        while pending:
            node = pending.pop()
            (variable,), axis = node.outputs, cut[node][-1]
            for user in self.users[variable]:
                simple = user.primitive.elementwise or user.primitive.view
                if user in members or user in found or not simple or axis is None:
                    continue
                positions = _axis_positions(user, variable, axis)
                if positions and user.outputs[0].size == variable.size:
                    cut[user] = positions
                    found.add(user)
                    pending.append(user)
        return found

    def _follow(
        self, seed: Node, axis: int, pairwise: set[Node], summaries: set[Node]
    ) -> Cut | None:
        """Where the nodes have a leading axis of the scores, such as the heads. None if any of them
        mixes positions along it."""
        cut: Cut = {}
        pending = [(seed, seed.outputs[0], axis)]
        while pending:
            node, variable, own = pending.pop()
            positions = _axis_positions(node, variable, own)
            if positions is None or cut.get(node, positions) != positions:
                return None
            if node in cut:
                continue
            cut[node] = positions
            for operand, position in zip(node.inputs, positions, strict=False):
                if position is not None and self.producers.get(operand) in pairwise:
                    pending.append((self.producers[operand], operand, position))
            (result,) = node.outputs
            if positions[-1] is not None and (
                node in pairwise or node.primitive is not P.contract_p
            ):
                users = [
                    user for user in self.users[result] if user in pairwise or user in summaries
                ]
                pending += [(user, result, positions[-1]) for user in users]
        return cut if summaries <= cut.keys() and _agree(cut, pairwise, self.producers) else None


def _agree(cut: Cut, pairwise: set[Node], producers: Mapping[Variable, Node]) -> bool:
    """Whether the readers of each pairwise value would tile it along the same axis as its
    producer."""
    return all(
        cut.get(producers[operand], (None,))[-1] == position
        for node in pairwise | cut.keys()
        for operand, position in zip(
            node.inputs, cut.get(node, [None] * len(node.inputs)), strict=False
        )
        if producers.get(operand) in pairwise
    )
