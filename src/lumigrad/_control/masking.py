"""Runs a body on a batch in which only some members should run it.

An idle member is given a copy of an active member's operands, and its results are dropped. It then
cannot raise an error, make a NaN or loop for longer unless that active member does.
"""

from collections.abc import Sequence

from .. import _primitives as P
from .._autodiff.batching import batch_all, repeated
from .._core import Graph, Value


def any_member(mask: Value) -> Value:
    return P.reduce_max(mask, [0])


def select_members(mask: Value, chosen: Value, otherwise: Value) -> Value:
    return P.select(P.broadcast(mask, chosen.shape, range(1, len(chosen.shape))), chosen, otherwise)


def run_where(
    body: Graph, mask: Value, values: Sequence[Value], batched: Sequence[bool]
) -> list[Value]:
    """The body's batched results, which are meaningful only where `mask` is true. It must be true
    for at least one member."""
    (size,) = mask.shape
    first = P.first_position(mask, 0)

    def filled(value: Value) -> Value:
        return select_members(
            mask, value, repeated(P.gather(P.stop_gradient(value), [first]), size)
        )

    operands = [filled(v) if flag else v for v, flag in zip(values, batched, strict=True)]
    return batch_all(body, operands, batched, size)
