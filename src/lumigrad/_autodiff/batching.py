"""Batching on values: each primitive's batch rule, applied as the function runs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .. import _primitives as P
from .._core import (
    DeviceLevel,
    Level,
    Primitive,
    PrimitiveParams,
    Results,
    Tracer,
    Value,
    ValueFunction,
    device_of,
    peek,
)
from .._core.advice import concretization_error
from .closures import require_below


class BatchTracer(Tracer):
    """Stands for one member of a batch. `stacked` holds all the members, along its first axis."""

    __slots__ = ("stacked",)

    def __init__(self, level: BatchLevel, stacked: Value) -> None:
        self.level = level
        self.stacked = stacked
        self.shape = stacked.shape[1:]
        self.dtype = stacked.dtype

    @property
    def device(self) -> DeviceLevel | None:
        return device_of(self.stacked)

    def concrete(self, use: str) -> np.ndarray:
        raise concretization_error(
            use,
            "needs one real value, but under lg.vmap there is one for each member of the batch",
            "Use np.where or lg.cond to branch, lg.while_loop to loop, and "
            "ops.gather(table, index) to index a plain array.",
        )

    def peek(self) -> np.ndarray | None:
        """The first member stands for all."""
        stacked = peek(self.stacked)
        return None if stacked is None or len(stacked) == 0 else np.asarray(stacked[0])


class BatchLevel(Level):
    def pair(self, value: Value, batched: bool) -> Value:
        return BatchTracer(self, value) if batched else value

    def split(self, values: Sequence[Value]) -> tuple[list[Value], list[bool]]:
        """The values with their batch axes exposed, and which of them have one."""
        flags = [type(value) is BatchTracer and value.level is self for value in values]
        return [v.stacked if flag else v for v, flag in zip(values, flags, strict=True)], flags

    def process(
        self, primitive: Primitive, values: Sequence[Value], params: PrimitiveParams
    ) -> Results:
        result = primitive.batch(primitive, *self.split(values), **params)
        if not primitive.multiple_results:
            return BatchTracer(self, result)
        require_below(self, result[0])
        return [self.pair(*pair) for pair in zip(*result, strict=True)]


def batch_values(
    function: ValueFunction, values: Sequence[Value], batched: Sequence[bool]
) -> tuple[list[Value], list[bool]]:
    """Run `function` on every member. Gives its results, and which of them have the batch axis."""
    with BatchLevel() as level:
        return level.split(
            function(*[level.pair(*pair) for pair in zip(values, batched, strict=True)])
        )


def batch_all(
    function: ValueFunction, values: Sequence[Value], batched: Sequence[bool], size: int
) -> list[Value]:
    """Like `batch_values`, with the batch axis on every result."""
    pairs = zip(*batch_values(function, values, batched), strict=True)
    return [value if flag else repeated(value, size) for value, flag in pairs]


def repeated(value: Value, size: int) -> Value:
    """`value` with a new batch axis of length `size`."""
    return P.broadcast(value, (size, *value.shape), (0,))


def with_batch_where(
    values: Sequence[Value], batched: Sequence[bool], wanted: Sequence[bool], size: int
) -> list[Value]:
    """`values`, with the batch axis added to those that are `wanted` with one and lack it."""
    triples = zip(values, batched, wanted, strict=True)
    return [repeated(x, size) if wants and not has else x for x, has, wants in triples]
