"""The kernel for a whole loop over scalars, whose carries stay in registers."""

from __future__ import annotations

from typing import NamedTuple

from ...._core import Shape
from ..ir import Function
from ..target import Target
from .access import ActiveLanes, Emitter, OperandLayout
from .formula import Evaluator, Formula, VectorWork


class RecurrenceKernel(NamedTuple):
    """Evaluates `formula` at each position of one axis in order. The terms at the indices `carried`
    load the initial carries. The stores marked `reduces` give the next carries, and are written to
    memory only after the last step."""

    shape: Shape
    operands: tuple[OperandLayout, ...]
    formula: Formula
    carried: tuple[int, ...]
    lanes: int = 1
    shared: int = 0

    @property
    def counts(self) -> list[int]:
        return []

    def emit(self, target: Target) -> Function:
        emitter, scalar = Emitter(target, self.operands), ActiveLanes(1, 1)
        evaluator, f = Evaluator(emitter, self.formula, 0, 1), emitter.function
        starts = [evaluator.uniform[term] for term in self.carried]
        with f.loop(0, self.shape[0], carried=starts) as loop:
            evaluator.uniform.update(zip(self.carried, loop.carried, strict=True))
            here = emitter.advance(emitter.pointers, 0, loop.index)
            (loop.carried,) = evaluator.run([VectorWork(here, scalar)])
        finals = [store.operand for store in self.formula.stores if store.reduces]
        for operand, value in zip(finals, loop.carried, strict=True):
            emitter.store(value, emitter.pointers[operand], self.operands[operand].dtype, 0, scalar)
        f.finish()
        return f
