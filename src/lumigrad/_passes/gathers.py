"""Moves products across gathers and scatters, to the side that has fewer rows.

In a graph network, `h[source] @ w` multiplies a node's row once for each edge that reads it, and
`(h @ w)[source]` only once. Both of its gradients have such a form too. A product with a
concatenation is first split into a product for each piece.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from .. import _primitives as P
from .._core import BOOL, FLOAT32, FLOAT64, Graph, Node, Value, Variable, full
from .simplify import Simplifier, reapply

# Gathering or scattering an element costs about as much as this many multiply-adds.
_MOVE_COST = 8
_LEAST_GAIN = 10_000
# A scatter adds its terms one by one. With more than this, a float32 sum would round worse than the
# product that it replaces, so it is done in float64.
_MOST_FLOAT32_TERMS = 16_384
# A narrower row leaves so many lanes empty that moving single elements is as fast.
NARROWEST_ROW = 4


def moves_rows(node: Node) -> bool:
    """Whether the node is a gather or a scatter whose rows are wide enough to move as vectors."""
    if node.primitive not in (P.gather_p, P.scatter_p):
        return False
    count = len(node.inputs) - (1 if node.primitive is P.gather_p else 2)
    row = node.inputs[0].shape[count:]
    return bool(row) and row[-1] >= NARROWEST_ROW


class _LabelledValue(NamedTuple):
    """An operand of a product, with the labels of its axes."""

    value: Value
    labels: Sequence[int]

    def cut(self, label: int, span: range) -> _LabelledValue:
        if label not in self.labels:
            return self
        region = P.along(self.value.shape, self.labels.index(label), span)
        return _LabelledValue(P.take_region(self.value, region), self.labels)


def move_products(graph: Graph) -> Graph:
    kinds = {node.primitive for node in graph.walk()}
    if P.contract_p not in kinds or kinds.isdisjoint((P.gather_p, P.scatter_p)):
        return graph
    with Simplifier() as builder:
        mover = _Mover(builder, graph)
        for node in graph.nodes:
            mover.known.update(zip(node.outputs, mover.apply(node), strict=True))
        moved = builder.finish(list(map(mover.value, graph.outputs)))[0]
    return moved if mover.has_moved else graph


def _pays(indexed: int, rows: int, inner: int, outer: int) -> bool:
    """Whether multiplying all `rows` of a table beats multiplying the `indexed` ones. The product
    takes rows of `inner` columns to rows of `outer` columns."""
    each_row = inner * (outer + _MOVE_COST)
    return indexed * each_row > 1.2 * (rows * each_row + indexed * outer * _MOVE_COST) + _LEAST_GAIN


def _size(value: Value, axes: slice) -> int:
    return math.prod(value.shape[axes])


def _row_labels(indices: Sequence[Value]) -> list[int]:
    """New labels for the indexed axes of a table."""
    return list(range(-len(indices), 0))


def _where_indexed(table: Value, indices: Sequence[Value]) -> Value:
    """`table` with zeros in the rows that no index selects. The original never reads those rows,
    and an infinity or a NaN there would spoil a sum even when multiplied by zero."""
    count = len(indices)
    marks = full(indices[0].shape, True, BOOL)
    named = P.scatter("set", full(table.shape[:count], False, BOOL), marks, indices)
    return P.select(P.broadcast(named, table.shape, range(count, len(table.shape))), table, 0)


def _totals(rows: Sequence[int], updates: Value, indices: Sequence[Value]) -> Value:
    """The sum of the updates for each row."""
    is_long = updates.dtype == FLOAT32 and math.prod(indices[0].shape) > _MOST_FLOAT32_TERMS
    wide = P.cast(updates, FLOAT64) if is_long else updates
    start = full((*rows, *updates.shape[len(indices[0].shape) :]), 0, wide.dtype)
    return P.cast(P.scatter("add", start, wide, indices), updates.dtype)


def _leading(factor: _LabelledValue, labels: Sequence[int]) -> _LabelledValue:
    """`factor` transposed so that these labels come first."""
    order = [*labels, *(label for label in factor.labels if label not in labels)]
    return _LabelledValue(P.transpose(factor.value, list(map(factor.labels.index, order))), order)


def _product(first: _LabelledValue, second: _LabelledValue, result: Sequence[int]) -> Value:
    return P.contract(first.value, second.value, first.labels, second.labels, result)


class _Mover:
    def __init__(self, builder: Simplifier, graph: Graph) -> None:
        self.builder, self.has_moved = builder, False
        self.known: dict[Variable, Value] = {v: builder.new_input(v) for v in graph.inputs}
        self.producers = graph.producers()
        # How often each variable is used other than through a slice or as the updates of a
        # scatter-add. A product with no such use need never be computed whole.
        self.whole_uses = Counter(graph.outputs)
        self.scattered: set[Variable] = set()
        for node in graph.nodes:
            is_sum = node.primitive is P.scatter_p and node.params["operation"] == "add"
            if is_sum:
                self.scattered.add(self._unsliced(node.inputs[1]))
            if node.primitive is not P.slice_p:
                self.whole_uses.update(P.without(node.inputs, [1] * is_sum))

    def value(self, variable: Variable) -> Value:
        return self.known.get(variable, variable.constant)

    def _unsliced(self, variable: Variable) -> Variable:
        node = self.producers.get(variable)
        return node.inputs[0] if node and node.primitive is P.slice_p else variable

    def apply(self, node: Node) -> Sequence[Value]:
        values, result = list(map(self.value, node.inputs)), None
        if node.primitive.multiple_results:
            rewritten = node.with_bodies(move_products)
            self.has_moved |= rewritten is not node
            return reapply(rewritten, values)
        if node.outputs[0].dtype.kind == "f":
            if node.primitive is P.contract_p:
                first, second = map(_LabelledValue, values, node.params["labels"])
                labels = node.params["labels"].result
                result = self._moved(first, second, labels)
                result = self._moved(second, first, labels) if result is None else result
            elif node.primitive is P.slice_p and self._is_only_scattered(node.inputs[0]):
                return [self._sliced_product(node)]
            elif node.primitive is P.scatter_p and node.params["operation"] == "add":
                product = self._unsliced(node.inputs[1])
                if self._is_only_scattered(product) and not self.whole_uses[node.inputs[1]]:
                    result = self._scatter_first(*values)
        self.has_moved |= result is not None
        return node.apply(values) if result is None else [result]

    def _is_only_scattered(self, variable: Variable) -> bool:
        """Whether `variable` is a product that is scattered, and that nothing needs whole."""
        node = self.producers.get(variable)
        is_product = node is not None and node.primitive is P.contract_p
        return is_product and variable in self.scattered and not self.whole_uses[variable]

    def _sliced_product(self, node: Node) -> Value:
        """A slice of a product, as the product of slices of its factors."""
        product = self.producers[node.inputs[0]]
        labels = product.params["labels"]
        first, second = map(_LabelledValue, map(self.value, product.inputs), labels)
        for label, span in zip(labels.result, node.params["region"], strict=True):
            first, second = first.cut(label, span), second.cut(label, span)
        return _product(first, second, labels.result)

    def _moved(
        self, factor: _LabelledValue, other: _LabelledValue, result: Sequence[int]
    ) -> Value | None:
        """The product with the gather behind `factor` moved across it. None if `factor` has no
        gather behind it, or if the move would not pay."""
        if joined := self.builder.made_by(factor.value, P.assemble_p):
            return self._moved_by_pieces(
                joined.values, joined.params["regions"], factor, other, result
            )
        gather = self.builder.made_by(factor.value, P.gather_p)
        if gather is None:
            return None
        table, *indices = gather.values
        count, rank = len(indices), len(indices[0].shape)
        indexed, columns = factor.labels[:rank], factor.labels[rank:]
        sizes = dict(zip(other.labels, other.value.shape, strict=True))
        outer = math.prod(size for label, size in sizes.items() if label not in factor.labels)
        rows, inner = _size(table, slice(count)), _size(table, slice(count, None))
        if not set(columns).isdisjoint(set(other.labels) & set(result)) or not _pays(
            math.prod(indices[0].shape), rows, inner, outer
        ):
            return None
        own = _row_labels(indices)
        if set(indexed).isdisjoint(other.labels):
            rest = [label for label in result if label not in indexed]
            product = _product(_LabelledValue(table, [*own, *columns]), other, [*own, *rest])
            return _leading(
                _LabelledValue(P.gather(product, indices), [*indexed, *rest]), result
            ).value
        if set(indexed).isdisjoint(result):
            other = _leading(other, indexed)
            totals = _totals(table.shape[:count], other.value, indices)
            read = _LabelledValue(_where_indexed(table, indices), [*own, *columns])
            return _product(read, _LabelledValue(totals, [*own, *other.labels[rank:]]), result)
        return None

    def _moved_by_pieces(
        self,
        pieces: Sequence[Value],
        regions: Sequence[P.Region],
        factor: _LabelledValue,
        other: _LabelledValue,
        result: Sequence[int],
    ) -> Value | None:
        """`_moved`, for a `factor` that is a concatenation of `pieces`."""
        shape = factor.value.shape
        cut = [i for i, size in enumerate(shape) if any(r[i] != range(size) for r in regions)]
        is_gathered = [bool(self.builder.made_by(piece, P.gather_p)) for piece in pieces]
        if len(cut) != 1 or not any(is_gathered) or not all(P.regions.coverage(shape, (*regions,))):
            return None
        label, spans = factor.labels[cut[0]], [region[cut[0]] for region in regions]
        pairs = [
            (_LabelledValue(piece, factor.labels), other.cut(label, span))
            for piece, span in zip(pieces, spans, strict=True)
        ]
        moved = [self._moved(*pair, result) for pair in pairs]
        if all(part is None for part in moved):
            return None
        parts = [
            _product(*pair, result) if part is None else part
            for part, pair in zip(moved, pairs, strict=True)
        ]
        if label not in result:
            return functools.reduce(P.add, parts)
        axis = result.index(label)
        whole = (*parts[0].shape[:axis], shape[cut[0]], *parts[0].shape[axis + 1 :])
        return P.assemble(whole, [P.along(whole, axis, span) for span in spans], parts)

    def _scatter_first(self, table: Value, updates: Value, *indices: Value) -> Value | None:
        """A scatter-add of the rows of `g @ w`, as a scatter-add of the rows of `g` followed by the
        product. None if that would not pay."""
        product = self.builder.made_by(updates, P.contract_p)
        if product is None:
            return None
        labels, count, rank = product.params["labels"], len(indices), len(indices[0].shape)
        indexed, columns = labels.result[:rank], labels.result[rank:]
        factors = list(map(_LabelledValue, product.values, labels))
        for factor, other in (factors, factors[::-1]):
            if not set(indexed).isdisjoint(other.labels) or not set(columns) <= set(other.labels):
                continue
            terms, rows = math.prod(indices[0].shape), _size(table, slice(count))
            outer = math.prod(factor.value.shape) // terms
            if set(columns).isdisjoint(factor.labels) and _pays(
                terms, rows, _size(table, slice(count, None)), outer
            ):
                factor, own = _leading(factor, indexed), _row_labels(indices)
                totals = _totals(table.shape[:count], factor.value, indices)
                total = _product(
                    _LabelledValue(totals, [*own, *factor.labels[rank:]]), other, [*own, *columns]
                )
                return P.add(table, _where_indexed(total, indices))
        return None
