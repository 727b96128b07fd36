"""Runs attention a tile of queries at a time, so that its scores never exist whole.

A tile holds all keys for some queries of one head, so its softmax is the one that was written. The
backward pass computes its tile of scores again, and keeps only each query's maximum and sum. Tiles
depend on shapes alone, so results are the same at any thread count.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .. import _primitives as P
from .._core import Graph, Node, Value, Variable, compact
from .blocks import BlockResult, joined, scan_blocks, stacked, total_of, unstacked
from .dead_code import eliminate_dead_code
from .rows import resized
from .scans import plain_scan
from .scores import Family, Places, score_families
from .simplify import Simplifier, reapply

# A few arrays of this size are alive at once, and should stay in the second cache.
_TILE_BYTES = 64 << 10
# Each tile reads all keys and values and adds to their gradients, which its queries must repay.
_LEAST_QUERIES = 32
_MOST_PARTS = 8

# A variable, and its place for each axis that is cut.
_Piece = tuple[Variable, Places]


@dataclass(eq=False)
class _TileRegion:
    """Narrow nodes of one family that run in the same loop."""

    family: Family
    nodes: list[Node] = field(default_factory=list)


def tile_scores(graph: Graph) -> Graph:
    bodies = {
        node: {name: tile_scores(p) for name, p in node.params.items() if isinstance(p, Graph)}
        for node in graph.nodes
        if node.primitive.multiple_results
    }
    changed = {
        node: Node(node.primitive, node.inputs, node.outputs, node.params | new)
        for node, new in bodies.items()
        if any(body is not node.params[name] for name, body in new.items())
    }
    if changed:
        graph = Graph(graph.inputs, tuple(changed.get(n, n) for n in graph.nodes), graph.outputs)
    families = score_families(graph)
    if not families:
        return graph
    producers = {variable: node for node in graph.nodes for variable in node.outputs}
    with Simplifier() as builder:
        known: dict[Variable, Value] = {v: builder.new_input(v) for v in graph.inputs}
        # Wide nodes are recorded whole too, and dropped with all else that nothing reads.
        for stage in _stages(graph, families):
            if isinstance(stage, _TileRegion):
                _Tiler(stage, producers).run(known)
            else:
                values = reapply(stage, [known.get(v, v.constant) for v in stage.inputs])
                known.update(zip(stage.outputs, values, strict=True))
        tiled = builder.finish([known.get(v, v.constant) for v in graph.outputs])[0]
    return eliminate_dead_code(tiled)


def _pieces(family: Family, node: Node) -> list[_Piece]:
    """The node's inputs, and then its output."""
    variables = (*node.inputs, *node.outputs)
    places = [cut.get(node, (None,) * len(variables)) for cut in family.cuts.values()]
    return list(zip(variables, zip(*places, strict=True), strict=True))


def _stages(graph: Graph, families: list[Family]) -> list[Node | _TileRegion]:
    """Regions run at odd times and all other nodes at even times, each as early as it can."""
    members: dict[Node, list[Family]] = {}
    for family in families:
        for node in family.wide | family.narrow:
            members.setdefault(node, []).append(family)
    whole: dict[Variable, int] = {}
    in_tiles: dict[tuple[Family, _Piece], int] = {}
    regions: dict[tuple[int, Family], _TileRegion] = {}
    timed: list[tuple[int, Node | _TileRegion]] = []
    last_effect = 0
    for node in graph.nodes:
        home = None
        for family in members.get(node, ()):
            *inputs, output = _pieces(family, node)
            time = 1 | max(in_tiles.get((family, p), whole.get(p[0], 0)) for p in inputs)
            # A sum over an axis that is cut is complete only after the loop.
            if node in family.wide or None not in output[1]:
                in_tiles[family, output] = time
            if node in family.narrow:
                home = time, family
        if home:
            if home not in regions:
                regions[home] = _TileRegion(home[1])
                timed.append((home[0], regions[home]))
            regions[home].nodes.append(node)
            time = home[0] + 1
        else:
            time = max((whole.get(variable, 0) for variable in node.inputs), default=0)
            if node.has_effect:
                time = last_effect = max(time, last_effect)
            timed.append((time, node))
        whole.update(dict.fromkeys(node.outputs, time))
    return [stage for _, stage in sorted(timed, key=lambda pair: pair[0])]


def _loops(family: Family) -> list[tuple[int, int]]:
    """The axis of the scores that each loop cuts, and the length of its pieces. Threads share the
    first loop."""
    shape, axis = family.scores.shape, family.query_axis
    queries, room = shape[axis], _TILE_BYTES // family.scores.dtype.itemsize
    # An even number of steps suits most numbers of threads, and a large one suits all.
    leading = sorted(family.cuts.keys() - {axis}, key=lambda a: (shape[a] % 2 + 0.5) / shape[a])
    loops, size = [], math.prod(shape)
    for other in leading:
        if size > room:
            loops.append((other, 1))
            size //= shape[other]
    wanted = max(_LEAST_QUERIES, room * queries // size)
    if 2 * queries < 3 * wanted:
        return loops
    # Leftover queries need kernels of their own.
    rows = min(
        range(wanted // 16 * 8, min(2 * wanted, queries) + 1, 8),
        key=lambda n: abs(math.log2(n / wanted)) + bool(queries % n),
    )
    tiles = queries // rows
    if not loops and tiles > _MOST_PARTS:
        loops.append((axis, rows * (tiles // _MOST_PARTS)))
    return [*loops, (axis, rows)]


class _Tiler:
    def __init__(self, region: _TileRegion, producers: dict[Variable, Node]) -> None:
        self.family = family = region.family
        self.axes = list(family.cuts)
        self.results = [_pieces(family, node)[-1] for node in region.nodes]
        self.operations = [node.primitive.reduces or "add" for node in region.nodes]
        self.nodes: list[Node] = []
        self.given: list[_Piece] = []
        seen: set[_Piece] = set()
        for root in region.nodes:
            pending = [root]
            seen.add(_pieces(family, root)[-1])
            while pending:
                node = pending[-1]
                unseen = [piece for piece in _pieces(family, node)[:-1] if piece not in seen]
                if not unseen:
                    self.nodes.append(pending.pop())
                    continue
                seen.add(piece := unseen[0])
                source = producers.get(piece[0])
                if source and source in family.wide and _pieces(family, source)[-1] == piece:
                    pending.append(source)
                else:
                    self.given.append(piece)

    def run(self, known: dict[Variable, Value]) -> None:
        # A constant keeps length 1 along the axes where it repeats, until it is in a tile.
        values = [
            known[v] if v.constant is None else compact(np.asarray(v.constant))
            for v, _ in self.given
        ]
        lengths = [self.family.scores.shape[axis] for axis in self.axes]
        results = self._loop(values, lengths, _loops(self.family), is_first=True)
        known.update(zip([variable for variable, _ in self.results], results, strict=True))

    def _loop(
        self,
        values: Sequence[Value],
        lengths: list[int],
        loops: list[tuple[int, int]],
        is_first: bool = False,
    ) -> list[Value]:
        """The results for `values`, in which the axes that are cut have these `lengths`."""
        if not loops:
            return self._tile(values, lengths)
        (axis, size), *inner = loops
        which = self.axes.index(axis)
        length = lengths[which]
        count = length // size
        if length <= size:
            return self._loop(values, lengths, inner, is_first)
        places = {
            i: place
            for i, (_, own) in enumerate(self.given)
            if (place := own[which]) is not None and values[i].shape[place] == length
        }
        results = [
            BlockResult(variable, own[which], operation)
            for (variable, own), operation in zip(self.results, self.operations, strict=True)
        ]

        def evaluate(pieces: Sequence[Value], size: int = size) -> list[Value]:
            cut = dict(zip(places, pieces, strict=True))
            shorter = [*lengths[:which], size, *lengths[which + 1 :]]
            return self._loop([cut.get(i, v) for i, v in enumerate(values)], shorter, inner)

        stacks = [stacked(values[i], place, (count,), size) for i, place in places.items()]
        if is_first:
            # With no carry, threads can share the steps.
            _, parts = plain_scan(lambda _, pieces: ([], evaluate(pieces)), [], stacks, count)
            found = [total_of(part, result, 1) for part, result in zip(parts, results, strict=True)]
        else:
            shapes = [self._shape(piece, lengths) for piece in self.results]
            results = [
                result._replace(variable=Variable(shape, result.variable.dtype))
                for result, shape in zip(results, shapes, strict=True)
            ]
            found = [
                part if result.axis is None else unstacked(part, result.axis, 1)
                for part, result in zip(
                    scan_blocks(evaluate, stacks, count, results), results, strict=True
                )
            ]
        if count * size == length:
            return found
        rest = [P.take_range(values[i], place, count * size, length) for i, place in places.items()]
        return list(map(joined, found, evaluate(rest, length - count * size), results))

    def _shape(self, piece: _Piece, lengths: list[int]) -> tuple[int, ...]:
        variable, places = piece
        own = dict(zip(places, lengths, strict=True))
        return tuple(own.get(axis, size) for axis, size in enumerate(variable.shape))

    def _tile(self, values: Sequence[Value], lengths: list[int]) -> list[Value]:
        known = {
            piece: P.broadcast_to(value, self._shape(piece, lengths))
            for piece, value in zip(self.given, values, strict=True)
        }
        for node in self.nodes:
            *inputs, output = _pieces(self.family, node)
            params = node.params
            for place, length in zip(output[1], lengths, strict=True):
                params = params if place is None else resized(params, place, length)
            (known[output],) = reapply(
                Node(node.primitive, (), (), params), [known[piece] for piece in inputs]
            )
        return [known[piece] for piece in self.results]
