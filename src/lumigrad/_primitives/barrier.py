"""An identity that the compiler cannot see through."""

from collections.abc import Sequence

from .._core import Primitive, Value


def barrier(values: Sequence[Value]) -> list[Value]:
    """The same values, behind a node that passes cannot see through. Work on the results is not
    merged with equal work on the originals, and starts only when all the originals are ready."""
    return barrier_p.bind(*values)


barrier_p = Primitive(
    "barrier",
    evaluate=lambda *values: list(values),
    infer=lambda *types: list(types),
    jvp=lambda primitive, primals, tangents: (primitive.bind(*primals), tangents),
    batch=lambda primitive, values, batched: (primitive.bind(*values), batched),
    dependence=lambda marks, *_: list(marks),
    multiple_results=True,
)
