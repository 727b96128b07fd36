"""Lowers gathers and scatters. If they move whole rows, the rows go in the vector lanes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..._core import Node, Shape
from ..._passes import NARROWEST_ROW, moves_rows
from .kernels import Formula, StoreOp, Term
from .launches import loop_launches
from .memory import Ref
from .scope import LoweringScope

# The (size, stride) of each axis that is indexed.
Indexed = tuple[tuple[int, int], ...]


def _spread(table: Ref, indices: list[Ref], shape: Shape) -> tuple[list[Ref], Indexed]:
    """The kernel's operands, broadcast to the `shape` of the indexed elements: the indices, and
    then the table. Also gives the table's indexed axes."""
    count, rank = len(indices), len(indices[0].shape)
    refs = [index.broadcast(shape, range(rank, len(shape))) for index in indices]
    refs.append(table.viewed(shape, (*[0] * rank, *table.strides[count:])))
    return refs, tuple(zip(table.shape[:count], table.strides, strict=False))


def _loads(refs: Sequence[Ref], first: int = 0) -> list[Term]:
    return [Term("load", ref.dtype, (), i) for i, ref in enumerate(refs, first)]


def add_gather(scope: LoweringScope, node: Node, refs: list[Ref], terms: list[Term]) -> None:
    """Append a gather's operands and terms to a kernel's. The last term is its result."""
    table, *indices = node.inputs
    shape = node.outputs[0].shape
    # Transposing a table is worthwhile only if most of it is read.
    is_dense = moves_rows(node) and math.prod(shape) >= math.prod(table.shape)
    source = scope.contiguous_along(table, len(table.shape) - 1 if is_dense else None)
    own, axes = _spread(source, list(map(scope.ref, indices)), shape)
    arguments = tuple(range(len(terms), len(terms) + len(indices)))
    terms += _loads(own[:-1], len(refs))
    refs += own
    terms.append(Term("gather", table.dtype, arguments, (len(refs) - 1, axes)))


def lower_gather(scope: LoweringScope, node: Node) -> None:
    (variable,) = node.outputs
    refs: list[Ref] = []
    terms: list[Term] = []
    add_gather(scope, node, refs, terms)
    shape, vector = variable.shape, refs[-1].unit_axis
    if vector is None or shape[vector] < NARROWEST_ROW:
        longest = max(reversed(range(len(shape))), key=lambda i: min(shape[i], 16), default=None)
        vector = scope.context.lane_axes.get(variable, longest)
    result = scope.destination(variable, vector)
    formula = Formula(tuple(terms), (StoreOp(len(terms) - 1, len(refs)),))
    scope.steps += loop_launches(
        scope.target, shape, (), vector, [*refs, result], formula, "gather"
    )
    scope.define(variable, result)


def add_scatter(
    scope: LoweringScope, node: Node, updates: int, refs: list[Ref], terms: list[Term]
) -> tuple[StoreOp, Ref]:
    """Append a scatter's operands and terms to a kernel's, whose term `updates` it stores. Gives
    the store and the scatter's result."""
    indices = list(map(scope.ref, node.inputs[2:]))
    result = scope.overwritable(node.inputs[0], node.outputs[0], [*refs, *indices])
    own, axes = _spread(result, indices, node.inputs[1].shape)
    arguments = tuple(range(len(terms), len(terms) + len(indices)))
    terms += _loads(own[:-1], len(refs))
    refs += own
    operation = None if node.params["operation"] == "set" else node.params["operation"]
    return StoreOp(updates, len(refs) - 1, operation, indices=arguments, axes=axes), result


def lower_scatter(scope: LoweringScope, node: Node) -> None:
    source = node.inputs[1]
    refs = [scope.ref(source)]
    terms = _loads(refs)
    store, result = add_scatter(scope, node, 0, refs, terms)
    vector = refs[-1].unit_axis
    refs[0] = scope.readable(source, vector)
    formula, name = Formula(tuple(terms), (store,)), f"scatter {node.params['operation']}"
    scope.steps += loop_launches(scope.target, source.shape, (), vector, refs, formula, name)
    scope.define(node.outputs[0], result)
