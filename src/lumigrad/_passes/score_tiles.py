"""Runs attention a tile of queries at a time, so that the scores are worked on in cache.

A tile holds all keys for some queries of one head, so its softmax needs no rescaling. The backward
pass recomputes its tile of scores, and only each query's maximum and sum are stored between the
passes. If the scores are few, the forward pass saves their exponentials instead, tile by tile.
Tiles depend only on shapes, so results are the same at any thread count.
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
from .scores import AttentionMatch, AxisPositions, find_attention
from .simplify import Simplifier, reapply

# A few arrays of this size are alive at once, and should stay in the L2 cache.
_TILE_BYTES = 64 << 10
# Each tile reads all keys and values and adds to their gradients. It needs enough queries to
# outweigh that.
_LEAST_QUERIES = 32
_MOST_PARTS = 8
# If all of a graph's scores take no more than this, they stay in the L3 cache. Reading them back
# from there is faster than computing them again.
_MOST_SAVED_BYTES = 12 << 20

# A variable, and where it has each of the tiled axes.
_TiledVariable = tuple[Variable, AxisPositions]
# Saved exponentials, in the stacks that the loops made of them. The key names the variable, and
# says for each loop whether they come from its leftover piece.
_Saved = dict[tuple[_TiledVariable, tuple[bool, ...]], Value]


@dataclass(eq=False)
class _TileRegion:
    """Summary nodes of one attention that run in the same loop over tiles."""

    match: AttentionMatch
    nodes: list[Node] = field(default_factory=list)


def tile_scores(graph: Graph) -> Graph:
    """The graph with each attention that `scores.py` finds turned into loops over tiles."""
    nodes = tuple(
        [n.with_bodies(tile_scores) if n.primitive.multiple_results else n for n in graph.nodes]
    )
    if nodes != graph.nodes:
        graph = Graph(graph.inputs, nodes, graph.outputs)
    matches = find_attention(graph)
    if not matches:
        return graph
    producers = graph.producers()
    saves = sum(match.scores.nbytes for match in matches) <= _MOST_SAVED_BYTES
    saved: dict[AttentionMatch, _Saved] = {match: {} for match in matches}
    with Simplifier() as builder:
        known: dict[Variable, Value] = {v: builder.new_input(v) for v in graph.inputs}
        # Pairwise nodes are also recorded at full size here. Nothing reads those, so dead code
        # elimination drops them, and any saved tiles that no later region reads.
        for stage in _stages(graph, matches):
            if isinstance(stage, _TileRegion):
                earlier = saved[stage.match]
                earlier |= _Tiler(stage, producers, earlier, saves and not earlier).run(known)
            else:
                values = reapply(stage, [known.get(v, v.constant) for v in stage.inputs])
                known.update(zip(stage.outputs, values, strict=True))
        tiled = builder.finish([known.get(v, v.constant) for v in graph.outputs])[0]
    return eliminate_dead_code(tiled)


def _tiled_variables(match: AttentionMatch, node: Node) -> list[_TiledVariable]:
    """The node's inputs and then its output, each with where it has the tiled axes."""
    variables = (*node.inputs, *node.outputs)
    positions = [cut.get(node, (None,) * len(variables)) for cut in match.cuts.values()]
    return list(zip(variables, zip(*positions, strict=True), strict=True))


def _stages(graph: Graph, matches: list[AttentionMatch]) -> list[Node | _TileRegion]:
    """The regions and the remaining nodes, in an order in which they can run.

    Each gets the earliest time at which its inputs are ready. Regions have odd times and other
    nodes even times. `whole` says when a variable is complete, and `in_tiles` when its tiles can be
    had inside a region.
    """
    members: dict[Node, list[AttentionMatch]] = {}
    for match in matches:
        for node in match.pairwise | match.summaries:
            members.setdefault(node, []).append(match)
    whole: dict[Variable, int] = {}
    in_tiles: dict[tuple[AttentionMatch, _TiledVariable], int] = {}
    regions: dict[tuple[int, AttentionMatch], _TileRegion] = {}
    timed: list[tuple[int, Node | _TileRegion]] = []
    last_effect = 0
    for node in graph.nodes:
        region_key = None
        for match in members.get(node, ()):
            *inputs, output = _tiled_variables(match, node)
            time = 1 | max(in_tiles.get((match, p), whole.get(p[0], 0)) for p in inputs)
            # A sum over a tiled axis is complete only after the loop.
            if node in match.pairwise or None not in output[1]:
                in_tiles[match, output] = time
            if node in match.summaries:
                region_key = time, match
        if region_key:
            if region_key not in regions:
                regions[region_key] = _TileRegion(region_key[1])
                timed.append((region_key[0], regions[region_key]))
            regions[region_key].nodes.append(node)
            time = region_key[0] + 1
        else:
            time = max((whole.get(variable, 0) for variable in node.inputs), default=0)
            if node.has_effect:
                time = last_effect = max(time, last_effect)
            timed.append((time, node))
        whole.update(dict.fromkeys(node.outputs, time))
    return [stage for _, stage in sorted(timed, key=lambda pair: pair[0])]


def _loops(match: AttentionMatch) -> list[tuple[int, int]]:
    """The nest of loops, outermost first: the axis of the scores that each one cuts, and the length
    of its pieces. Threads share the outermost loop."""
    shape, axis = match.scores.shape, match.query_axis
    queries, room = shape[axis], _TILE_BYTES // match.scores.dtype.itemsize
    # An even number of steps suits most numbers of threads, and a large one suits all.
    leading = sorted(match.cuts.keys() - {axis}, key=lambda a: (shape[a] % 2 + 0.5) / shape[a])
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
    """Records the loops for one region. `nodes` are its summary nodes and the pairwise nodes that
    they need, in order, and `given` are the values that those read from outside. `saved`
    comes from an earlier region, and `saves` says whether this one saves its exponentials."""

    def __init__(
        self, region: _TileRegion, producers: dict[Variable, Node], saved: _Saved, saves: bool
    ) -> None:
        self.match = match = region.match
        self.saved, self.saves = saved, saves
        self.axes = list(match.cuts)
        self.results = [_tiled_variables(match, node)[-1] for node in region.nodes]
        self.operations = [node.primitive.reduces or "add" for node in region.nodes]
        self.nodes: list[Node] = []
        self.given: list[_TiledVariable] = []
        seen = {piece for piece, _ in saved}
        for root in region.nodes:
            pending = [root]
            seen.add(_tiled_variables(match, root)[-1])
            while pending:
                node = pending[-1]
                unseen = [
                    piece for piece in _tiled_variables(match, node)[:-1] if piece not in seen
                ]
                if not unseen:
                    self.nodes.append(pending.pop())
                    continue
                seen.add(piece := unseen[0])
                source = producers.get(piece[0])
                if (
                    source
                    and source in match.pairwise
                    and _tiled_variables(match, source)[-1] == piece
                ):
                    pending.append(source)
                else:
                    self.given.append(piece)

    def run(self, known: dict[Variable, Value]) -> _Saved:
        # A constant's broadcast axes keep length 1 until they are inside a tile.
        values = [
            known[v] if v.constant is None else compact(np.asarray(v.constant))
            for v, _ in self.given
        ]
        lengths = [self.match.scores.shape[axis] for axis in self.axes]
        results, saved = self._loop(values, self.saved, lengths, _loops(self.match), is_first=True)
        known.update(zip([variable for variable, _ in self.results], results, strict=True))
        return saved

    def _loop(
        self,
        values: Sequence[Value],
        saved: _Saved,
        lengths: list[int],
        loops: list[tuple[int, int]],
        is_first: bool = False,
    ) -> tuple[list[Value], _Saved]:
        """Record `loops` around the tile, and give the results and what it saves. The tiled axes of
        `values` have these `lengths`."""
        if not loops:
            return self._tile(values, saved, lengths)
        (axis, size), *inner = loops
        which = self.axes.index(axis)
        length = lengths[which]
        count = length // size
        if length <= size:
            return self._loop(values, saved, lengths, inner, is_first)
        positions = {
            i: position
            for i, (_, own) in enumerate(self.given)
            if (position := own[which]) is not None and values[i].shape[position] == length
        }
        results = [
            BlockResult(variable, own[which], operation)
            for (variable, own), operation in zip(self.results, self.operations, strict=True)
        ]

        whole, leftover = (
            {(piece, path[1:]): value for (piece, path), value in saved.items() if path[0] == flag}
            for flag in (False, True)
        )
        saving: _Saved = {}

        def evaluate(pieces: Sequence[Value], size: int = size) -> list[Value]:
            """Saved tiles follow the other pieces, and likewise the results."""
            is_rest = size < loops[0][1]
            cut = dict(zip(positions, pieces, strict=False))
            tiles = dict(zip(leftover if is_rest else whole, pieces[len(cut) :], strict=True))
            shorter = [*lengths[:which], size, *lengths[which + 1 :]]
            own = [cut.get(i, value) for i, value in enumerate(values)]
            found, tiles = self._loop(own, tiles, shorter, inner)
            saving.update({(piece, (is_rest, *path)): v for (piece, path), v in tiles.items()})
            return [*found, *tiles.values()]

        stacks = [stacked(values[i], position, (count,), size) for i, position in positions.items()]
        stacks += whole.values()
        if is_first:
            # With no carry, threads can share the steps.
            _, parts = plain_scan(lambda _, pieces: ([], evaluate(pieces)), [], stacks, count)
            found = [total_of(part, r, 1) for part, r in zip(parts, results, strict=False)]
        else:
            shapes = [self._shape(piece, lengths) for piece in self.results]
            results = [
                result._replace(variable=Variable(shape, result.variable.dtype))
                for result, shape in zip(results, shapes, strict=True)
            ]
            parts = scan_blocks(evaluate, stacks, count, results)
            found = [
                part if result.axis is None else unstacked(part, result.axis, 1)
                for part, result in zip(parts, results, strict=False)
            ]
        saving.update(zip(list(saving), parts[len(results) :], strict=True))
        if count * size < length:
            rest = [
                P.take_range(values[i], position, count * size, length)
                for i, position in positions.items()
            ]
            last = evaluate([*rest, *leftover.values()], length - count * size)
            found = list(map(joined, found, last, results))
        return found, saving

    def _shape(self, piece: _TiledVariable, lengths: list[int]) -> tuple[int, ...]:
        variable, positions = piece
        own = dict(zip(positions, lengths, strict=True))
        return tuple(own.get(axis, size) for axis, size in enumerate(variable.shape))

    def _tile(
        self, values: Sequence[Value], saved: _Saved, lengths: list[int]
    ) -> tuple[list[Value], _Saved]:
        known = {
            piece: P.broadcast_to(value, self._shape(piece, lengths))
            for piece, value in zip(self.given, values, strict=True)
        }
        known.update({piece: tile for (piece, _), tile in saved.items()})
        saving: _Saved = {}
        for node in self.nodes:
            *inputs, output = _tiled_variables(self.match, node)
            params = node.params
            for position, length in zip(output[1], lengths, strict=True):
                params = params if position is None else resized(params, position, length)
            (known[output],) = reapply(
                Node(node.primitive, (), (), params), [known[piece] for piece in inputs]
            )
            if self.saves and node.primitive is P.exp and node in self.match.pairwise:
                saving[output, ()] = known[output]
        return [known[piece] for piece in self.results], saving
