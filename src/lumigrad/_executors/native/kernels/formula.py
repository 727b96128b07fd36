"""The elementwise part of a kernel: what is computed at each position, and where it goes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import elementwise
from ..ir import Operand, constant, register_type
from .access import ActiveLanes, Emitter

_LEAVES = ("load", "literal", "product", "gather")
_INTERLEAVED = 4


class VectorWork(NamedTuple):
    """One vector of a kernel's work, with its sum if the kernel is a product."""

    pointers: Sequence[Operand]
    lanes: ActiveLanes
    product: Operand | None = None


class Term(NamedTuple):
    """One value of a formula. `name` is that of an elementwise primitive, which is applied to the
    terms at the indices `arguments`, with `detail` as its parameters. Or it is one of these:

    - "load": the kernel's operand number `detail`.
    - "literal": the number `detail`.
    - "product": the sum that a product kernel has computed.
    - "gather": an element of operand `detail[0]`. The arguments are its indices, along axes whose
      sizes and strides are in `detail[1]`.
    """

    name: str
    dtype: np.dtype
    arguments: tuple[int, ...] = ()
    detail: Any = ()


class StoreOp(NamedTuple):
    """Writes a term to one of the kernel's operands."""

    term: int
    operand: int
    # The operation that combines it with what is there already, or with `reduces`, that folds it
    # over the kernel's reduced axes.
    operation: str | None = None
    reduces: bool = False
    # For a scatter: the terms that index the operand, and the (size, stride) of each such axis.
    indices: tuple[int, ...] = ()
    axes: tuple[tuple[int, int], ...] = ()


class Formula(NamedTuple):
    """A straight-line program that a kernel runs at each position."""

    terms: tuple[Term, ...]
    stores: tuple[StoreOp, ...]

    @property
    def cost(self) -> int:
        """Roughly, the instructions for one vector."""
        total = len(self.stores)
        for term in self.terms:
            if term.name in _LEAVES:
                total += 1
            else:
                total += elementwise.cost(term.name, self.terms[term.arguments[-1]].dtype)
        return total

    @property
    def is_indexed(self) -> bool:
        """Whether it gathers or scatters."""
        return any(t.name == "gather" for t in self.terms) or any(s.indices for s in self.stores)

    @property
    def interleaved(self) -> int:
        """How many vectors to compute side by side, so that their dependency chains overlap."""
        return (
            _INTERLEAVED if any(elementwise.is_long_chain(term.name) for term in self.terms) else 1
        )

    @property
    def dtype(self) -> np.dtype:
        """The dtype that sets the number of lanes."""
        floats = [term.dtype for term in self.terms if term.dtype.kind == "f"]
        wide = [term.dtype for term in self.terms if term.dtype.itemsize >= 4]
        return min(floats or wide or [np.dtype(np.int32)], key=lambda dtype: dtype.itemsize)


class Evaluator:
    """Emits a formula, a few vectors at a time. `axis` lies along the lanes."""

    def __init__(self, emitter: Emitter, formula: Formula, axis: int, lanes: int) -> None:
        self.emitter = emitter
        self.formula = formula
        self.axis = axis
        # The offsets of the indexed rows in the present `run`, whose vectors share them.
        self._rows: dict[tuple, Operand] = {}
        # Scalars are loaded once, before any loop.
        self.uniform = {
            i: self._load(emitter.pointers, term.detail, ActiveLanes(lanes, lanes))
            for i, term in enumerate(formula.terms)
            if term.name == "load" and not any(emitter.operands[term.detail].strides)
        }

    def _load(self, pointers: Sequence[Operand], operand: int, lanes: ActiveLanes) -> Operand:
        dtype, strides = self.emitter.operands[operand]
        return self.emitter.load(pointers[operand], dtype, strides[self.axis], lanes)

    def combine(self, operation: str, first: Operand, second: Operand, dtype: np.dtype) -> Operand:
        emitter = self.emitter
        return elementwise.lower(
            emitter.function, emitter.target, operation, [first, second], [dtype] * 2, {}
        )

    def run(self, places: Sequence[VectorWork]) -> list[list[Operand]]:
        """Compute and store these vectors. Gives, for each, the terms of the stores that reduce."""
        results: list[list[Operand]] = []
        self._rows.clear()
        while len(results) < len(places):
            rest = places[len(results) :]
            count = 1 << min(len(rest), self.formula.interleaved).bit_length() - 1
            alike = all(place.lanes.width == rest[0].lanes.width > 1 for place in rest[:count])
            results += self._run_together(rest[: count if alike else 1])
        return results

    def _run_together(self, places: Sequence[VectorWork]) -> list[list[Operand]]:
        rows: list[list[Operand]] = [[] for _ in places]
        for i, term in enumerate(self.formula.terms):
            if term.name in _LEAVES:
                found = [self._leaf(i, *pair) for pair in zip(places, rows, strict=True)]
            else:
                found = self._apply(term, [[row[n] for n in term.arguments] for row in rows])
            for row, value in zip(rows, found, strict=True):
                row.append(value)
        stores = self.formula.stores
        for place, row in zip(places, rows, strict=True):
            for store in stores:
                if not store.reduces:
                    self._store(store, place.pointers, row, place.lanes)
        return [[row[store.term] for store in stores if store.reduces] for row in rows]

    def _leaf(self, index: int, place: VectorWork, values: list[Operand]) -> Operand:
        name, dtype, arguments, detail = self.formula.terms[index]
        if name == "load":
            return self.uniform.get(index) or self._load(place.pointers, detail, place.lanes)
        if name == "literal":
            return constant(register_type(dtype, place.lanes.width), detail)
        if name == "gather":
            return self._gather(place.pointers, arguments, values, place.lanes, *detail)
        assert place.product is not None
        return place.product

    def _apply(self, term: Term, rows: list[list[Operand]]) -> list[Operand]:
        """The primitive on each row of operands."""
        f, target = self.emitter.function, self.emitter.target
        dtypes = [self.formula.terms[argument].dtype for argument in term.arguments]
        if len(rows) == 1 or not elementwise.is_long_chain(term.name):
            return [
                elementwise.lower(f, target, term.name, r, dtypes, dict(term.detail)) for r in rows
            ]
        # LLVM splits a vector that is too wide, and interleaves the instructions of its parts.
        pairs = zip(rows[::2], rows[1::2], strict=True)
        width = rows[0][0].type.lanes
        wide = [
            [f.shuffle(a, b, range(2 * width)) for a, b in zip(*pair, strict=True)]
            for pair in pairs
        ]
        halves = range(width), range(width, 2 * width)
        return [
            f.shuffle(value, value, half) for value in self._apply(term, wide) for half in halves
        ]

    def _store(
        self, store: StoreOp, pointers: Sequence[Operand], values: list[Operand], lanes: ActiveLanes
    ) -> None:
        emitter, pointer = self.emitter, pointers[store.operand]
        dtype, strides = emitter.operands[store.operand]
        value, stride = values[store.term], strides[self.axis]
        if store.indices:
            pointer = self._in_row(pointers, store.operand, store.indices, store.axes)
        if store.operation:
            value = self.combine(
                store.operation, emitter.load(pointer, dtype, stride, lanes), value, dtype
            )
        emitter.store(value, pointer, dtype, stride, lanes)

    def _in_row(
        self,
        pointers: Sequence[Operand],
        operand: int,
        indices: tuple[int, ...],
        axes: tuple[tuple[int, int], ...],
    ) -> Operand:
        """The operand's address in the row that the terms `indices` name for all lanes."""
        f, itemsize = self.emitter.function, self.emitter.operands[operand].dtype.itemsize
        sources = [self.formula.terms[index].detail for index in indices]
        key = (operand, *[pointers[source] for source in sources])
        if key not in self._rows:
            scalars = [self._load(pointers, source, ActiveLanes(1, 1)) for source in sources]
            self._rows[key] = f.multiply(self._offset(scalars, axes), itemsize)
        return f.offset(pointers[operand], self._rows[key])

    def _offset(self, indices: list[Operand], axes: Sequence[tuple[int, int]]) -> Operand:
        """Clamping is what keeps a bad index inside its array until its check has run."""
        f = self.emitter.function
        total = constant(indices[0].type, 0)
        for index, (size, stride) in zip(indices, axes, strict=True):
            last, step = (self.emitter.in_lanes(n, index.type.lanes) for n in (size + -1, stride))
            inside = f.intrinsic("smin", f.intrinsic("smax", index, 0), last)
            total = f.add(total, f.multiply(inside, step))
        return total

    def _gather(
        self,
        pointers: Sequence[Operand],
        arguments: tuple[int, ...],
        values: list[Operand],
        lanes: ActiveLanes,
        operand: int,
        axes: tuple[tuple[int, int], ...],
    ) -> Operand:
        emitter, f = self.emitter, self.emitter.function
        dtype, strides = emitter.operands[operand]
        stride = strides[self.axis]
        sources = [emitter.operands[self.formula.terms[argument].detail] for argument in arguments]
        if lanes.width == 1 or not any(source.strides[self.axis] for source in sources):
            pointer = self._in_row(pointers, operand, arguments, axes)
            return emitter.load(pointer, dtype, stride, lanes)
        offsets = self._offset([values[argument] for argument in arguments], axes)
        offsets = f.add(
            offsets, f.convert("sext", emitter.steps(stride, lanes.width), offsets.type)
        )
        return emitter.gather(pointers[operand], offsets, dtype, lanes)
