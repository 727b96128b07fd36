"""The elementwise part of a kernel: what is computed at each position, and where it goes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import elementwise
from ..ir import Operand, constant, register_type
from .access import Emitter, Lanes


class Term(NamedTuple):
    """An elementwise primitive applied to earlier terms, or one of:

    "load": operand `detail`.  "literal": the number `detail`.  "product": a contraction's sum.
    "gather": operand `detail[0]`, further on by the arguments times the strides in `detail[1]`.
    """

    name: str
    dtype: np.dtype
    arguments: tuple[int, ...] = ()
    detail: Any = ()


class Store(NamedTuple):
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
    terms: tuple[Term, ...]
    stores: tuple[Store, ...]

    @property
    def cost(self) -> int:
        """Roughly, the instructions for one vector."""
        total = len(self.stores)
        for term in self.terms:
            if term.name in ("load", "literal", "product", "gather"):
                total += 1
            else:
                total += elementwise.cost(term.name, self.terms[term.arguments[-1]].dtype)
        return total

    @property
    def dtype(self) -> np.dtype:
        """The dtype that sets the number of lanes."""
        floats = [term.dtype for term in self.terms if term.dtype.kind == "f"]
        wide = [term.dtype for term in self.terms if term.dtype.itemsize >= 4]
        return min(floats or wide or [np.dtype(np.int32)], key=lambda dtype: dtype.itemsize)


class Evaluator:
    """Emits a formula, one vector at a time. `axis` lies along the lanes."""

    def __init__(self, emitter: Emitter, formula: Formula, axis: int, lanes: int) -> None:
        self.emitter = emitter
        self.formula = formula
        self.axis = axis
        # Scalars are loaded once, before any loop.
        self.uniform = {
            i: self._load(emitter.pointers, term.detail, Lanes(lanes, lanes))
            for i, term in enumerate(formula.terms)
            if term.name == "load" and not any(emitter.operands[term.detail].strides)
        }

    def _load(self, pointers: Sequence[Operand], operand: int, lanes: Lanes) -> Operand:
        dtype, strides = self.emitter.operands[operand]
        return self.emitter.load(pointers[operand], dtype, strides[self.axis], lanes)

    def combine(self, operation: str, first: Operand, second: Operand, dtype: np.dtype) -> Operand:
        emitter = self.emitter
        return elementwise.lower(
            emitter.function, emitter.target, operation, [first, second], [dtype] * 2, {}
        )

    def run(
        self, pointers: Sequence[Operand], lanes: Lanes, product: Operand | None = None
    ) -> list[Operand]:
        """Compute and store one vector. Gives the terms of the stores that reduce."""
        emitter, f, terms = self.emitter, self.emitter.function, self.formula.terms
        values: list[Any] = []
        for i, (name, dtype, arguments, detail) in enumerate(terms):
            operands = [values[argument] for argument in arguments]
            if name == "load":
                value = self.uniform.get(i) or self._load(pointers, detail, lanes)
            elif name == "literal":
                value = constant(register_type(dtype, lanes.width), detail)
            elif name == "product":
                assert product is not None
                value = product
            elif name == "gather":
                value = self._gather(pointers, arguments, values, lanes, *detail)
            else:
                dtypes = [terms[argument].dtype for argument in arguments]
                value = elementwise.lower(f, emitter.target, name, operands, dtypes, dict(detail))
            values.append(value)
        for store in self.formula.stores:
            if not store.reduces:
                self._store(store, pointers[store.operand], values, lanes)
        return [values[store.term] for store in self.formula.stores if store.reduces]

    def _store(self, store: Store, pointer: Operand, values: list[Operand], lanes: Lanes) -> None:
        emitter, f = self.emitter, self.emitter.function
        dtype, strides = emitter.operands[store.operand]
        value, stride = values[store.term], strides[self.axis]
        if store.indices:
            offset = self._offset([f.extract(values[i], 0) for i in store.indices], store.axes)
            pointer = f.offset(pointer, f.multiply(offset, dtype.itemsize))
        if store.operation:
            value = self.combine(
                store.operation, emitter.load(pointer, dtype, stride, lanes), value, dtype
            )
        emitter.store(value, pointer, dtype, stride, lanes)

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
        lanes: Lanes,
        operand: int,
        axes: tuple[tuple[int, int], ...],
    ) -> Operand:
        emitter, f = self.emitter, self.emitter.function
        dtype, strides = emitter.operands[operand]
        stride = strides[self.axis]
        sources = [emitter.operands[self.formula.terms[argument].detail] for argument in arguments]
        if lanes.width == 1 or not any(source.strides[self.axis] for source in sources):
            offset = self._offset([f.extract(values[argument], 0) for argument in arguments], axes)
            pointer = f.offset(pointers[operand], f.multiply(offset, dtype.itemsize))
            return emitter.load(pointer, dtype, stride, lanes)
        offsets = self._offset([values[argument] for argument in arguments], axes)
        offsets = f.add(
            offsets, f.convert("sext", emitter.steps(stride, lanes.width), offsets.type)
        )
        return emitter.gather(pointers[operand], offsets, dtype, lanes)
