"""Running a body on a batch in which only some lanes should run it.

An idle lane is given a copy of a working lane's operands, and its results are dropped. It can then
raise no error, make no NaN and loop no longer than that lane does, whatever the body holds.
"""

from collections.abc import Sequence

from .. import _primitives as P
from .._autodiff.batching import batch_all, repeated
from .._core import Graph, Value


def any_lane(mask: Value) -> Value:
    return P.reduce_max(mask, [0])


def select_lanes(mask: Value, chosen: Value, otherwise: Value) -> Value:
    return P.select(P.broadcast(mask, chosen.shape, range(1, len(chosen.shape))), chosen, otherwise)


def run_on_lanes(
    body: Graph, mask: Value, values: Sequence[Value], batched: Sequence[bool]
) -> list[Value]:
    """The body's batched results, which mean something only where `mask` is true. At least one
    lane must be."""
    (size,) = mask.shape
    first = P.first_position(mask, 0)

    def filled(value: Value) -> Value:
        return select_lanes(mask, value, repeated(P.gather(P.stop_gradient(value), [first]), size))

    operands = [filled(v) if flag else v for v, flag in zip(values, batched, strict=True)]
    return batch_all(body, operands, batched, size)
