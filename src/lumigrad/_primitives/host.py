"""A call back into Python, made on the current values every time the program runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from .._core import (
    ArrayType,
    Graph,
    Primitive,
    PrimitiveParams,
    Results,
    Tracer,
    Value,
    active,
    active_tape,
)
from .._core.errors import TraceError
from .dependence import by_leading_axes
from .rules import batch_size

HostFunction = Callable[..., Sequence[np.ndarray]]


def host_call(
    function: HostFunction, operands: Sequence[Value], types: Sequence[ArrayType], name: str
) -> list[Value]:
    """`function(*arrays)`, which must give arrays of `types` and keep or change none of its
    operands. `name` appears in errors and reports."""
    params = {"function": function, "types": tuple(types), "name": name}
    return bind_every_time(host_call_p, operands, params)


def bind_every_time(
    primitive: Primitive, values: Sequence[Value], params: PrimitiveParams
) -> Results:
    """`bind`, except that a tape keeps a host call even if all its operands are constants."""
    tape = active_tape()
    if tape is None or active.body is not None or any(isinstance(v, Tracer) for v in values):
        return primitive.bind(*values, **params)
    graphs = [param for param in params.values() if isinstance(param, Graph)]
    inside = [node.primitive for graph in graphs for node in graph.walk()]
    if host_call_p in (primitive, *inside):
        return tape.process(primitive, values, params)
    return primitive.bind(*values, **params)


@contextmanager
def untraced() -> Iterator[None]:
    """Hide the running transformations, so that library calls give plain arrays."""
    saved = active.levels, active.body
    active.levels, active.body = [], None
    try:
        yield
    finally:
        active.levels, active.body = saved


def _evaluate(
    *arrays: np.ndarray, function: HostFunction, types: Sequence[ArrayType], name: str
) -> list[np.ndarray]:
    with untraced():
        return list(function(*arrays))


def _jvp(*_: object, name: str, **params: object) -> tuple[Results, Results]:
    raise TraceError(
        f"{name}: an opaque function gives first derivatives only, since its rules cannot be "
        "differentiated. For higher orders, write the rules in NumPy and drop opaque=True."
    )


def _batch(
    _: Primitive,
    values: Sequence[Value],
    batched: Sequence[bool],
    *,
    function: HostFunction,
    types: Sequence[ArrayType],
    name: str,
) -> Results:
    size = batch_size(values, batched)
    stacked = [ArrayType((size, *like.shape), like.dtype) for like in types]

    def each_member(*arrays: np.ndarray) -> list[np.ndarray]:
        results = [np.empty(*like) for like in stacked]
        for member in range(size):
            operands = [x[member] if flag else x for x, flag in zip(arrays, batched, strict=True)]
            for result, part in zip(results, function(*operands), strict=True):
                result[member] = part
        return results

    return host_call(each_member, values, stacked, name), [True] * len(types)


host_call_p = Primitive(
    "host_call",
    evaluate=_evaluate,
    infer=lambda *operands, function, types, name: list(types),
    jvp=_jvp,
    batch=_batch,
    # Nothing can be seen inside the function, which is trusted to keep rows apart.
    dependence=lambda marks, operands, shapes, **params: [
        by_leading_axes(marks, s, 1) for s in shapes
    ],
    multiple_results=True,
    effect=True,
)
