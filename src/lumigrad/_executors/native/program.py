"""From a graph to planned steps: the order of the passes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ..._core import Graph, type_of
from ..._passes import (
    NATIVE_RULES,
    block_rows,
    flush_vanishing_gradients,
    lane_axes,
    move_products,
    roll_loops,
    simplify,
    tile_scores,
    trim_loops,
)
from ..._passes.complex_pairs import split_complex
from .arena import plan
from .fork_join import fork_branches
from .frame import FIRST_ARGUMENT
from .lowering import lower
from .memory import Buffer, whole_buffer
from .partial_updates import partial_updates_last
from .scope import Context
from .steps import Step
from .target import Target


class Program(NamedTuple):
    """A graph, lowered and planned. Its arguments are the graph's inputs, and then the outputs that
    update no input."""

    steps: list[Step]
    interruptible: int  # how many of the first steps leave the inputs as they are
    slots: int
    arena_bytes: int
    scratch_bytes: int  # for each thread


def _optimized(graph: Graph, target: Target) -> Graph:
    graph = roll_loops(graph)
    graph = split_complex(graph, expands_transforms=True)
    graph = simplify(graph, NATIVE_RULES)
    graph = move_products(graph)
    graph = trim_loops(graph)
    graph = flush_vanishing_gradients(graph)
    graph = tile_scores(graph)
    return block_rows(graph, target.vector_bytes)


def build_program(graph: Graph, updates: Mapping[int, int], target: Target) -> Program:
    graph = _optimized(graph, target)
    graph = partial_updates_last(graph, [graph.inputs[i] for i in updates.values()])
    returned = [v for position, v in enumerate(graph.outputs) if position not in updates]
    arguments = [
        whole_buffer(Buffer(like.size * like.dtype.itemsize, slot), like)
        for slot, like in enumerate(map(type_of, (*graph.inputs, *returned)), FIRST_ARGUMENT)
    ]
    inputs, fresh = arguments[: len(graph.inputs)], iter(arguments[len(graph.inputs) :])
    outputs = [
        inputs[updates[i]] if i in updates else next(fresh) for i in range(len(graph.outputs))
    ]
    context = Context(
        target, lane_axes(graph, target.vector_bytes), FIRST_ARGUMENT + len(arguments)
    )
    reused = {inputs[position].buffer for position in updates.values()}
    steps = lower(context, graph, inputs, outputs, reused, atomic=True)
    interruptible = context.interruptible if updates else len(steps)
    forked = fork_branches(steps[:interruptible], context)
    steps, interruptible = forked + steps[interruptible:], len(forked)
    return Program(steps, interruptible, context.slots, *plan(steps, 8 * context.slots))
