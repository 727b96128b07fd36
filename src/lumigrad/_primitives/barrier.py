"""An identity that the compiler cannot see through."""

from collections.abc import Sequence

from .._core import Primitive, Value


def barrier(values: Sequence[Value]) -> list[Value]:
    """The same values, none of which is ready before all are. Work on them is therefore neither
    merged with the same work on the originals, nor moved ahead of any of those."""
    return barrier_p.bind(*values)


barrier_p = Primitive(
    "barrier",
    evaluate=lambda *values: list(values),
    infer=lambda *types: list(types),
    jvp=lambda primitive, primals, tangents: (primitive.bind(*primals), tangents),
    batch=lambda primitive, values, batched: (primitive.bind(*values), batched),
    reach=lambda marks, *_: list(marks),
    multiple_results=True,
)
