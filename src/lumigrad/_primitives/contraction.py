"""The one product of two arrays, which covers matmul, dot, outer and einsum."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core import ArrayType, Linear, Primitive, Value
from .._core.errors import GraphError
from .elementwise import add_tangents


class Labels(NamedTuple):
    """A label for each axis, as in einsum. Each label is in two or three of these, once each."""

    left: tuple[int, ...]
    right: tuple[int, ...]
    result: tuple[int, ...]

    def __str__(self) -> str:
        return "{},{}->{}".format(*("".join(chr(97 + n) for n in part) for part in self))


def contract(
    left: Value, right: Value, on_left: Sequence[Any], on_right: Sequence[Any], out: Sequence[Any]
) -> Value:
    """Multiply, and sum over the labels that `out` lacks: contract(a, b, "ik", "kj", "ij")."""
    numbers: dict[Any, int] = {}
    parts = [
        tuple(numbers.setdefault(label, len(numbers)) for label in part)
        for part in (on_left, on_right, out)
    ]
    return contract_p.bind(left, right, labels=Labels(*parts))


def label_sizes(left: Any, right: Any, labels: Labels) -> dict[int, int]:
    return dict(zip(labels.left + labels.right, left.shape + right.shape, strict=True))


def _infer(left: ArrayType, right: ArrayType, *, labels: Labels) -> ArrayType:
    sizes = label_sizes(left, right, labels)
    everywhere = labels.left + labels.right + labels.result
    if (
        left.dtype != right.dtype
        or tuple(sizes[label] for label in labels.left) != left.shape
        or any(len(set(part)) != len(part) for part in labels)
        or any(everywhere.count(label) < 2 for label in everywhere)
    ):
        raise GraphError(f"contract: {left} and {right} do not fit {labels}")
    return ArrayType(tuple(sizes[label] for label in labels.result), left.dtype)


def _evaluate(left: np.ndarray, right: np.ndarray, *, labels: Labels) -> np.ndarray:
    sizes = label_sizes(left, right, labels)
    shared = [n for n in labels.result if n in labels.left and n in labels.right]
    rows = [n for n in labels.result if n not in labels.right]
    columns = [n for n in labels.result if n not in labels.left]
    summed = [n for n in labels.left if n not in labels.result]

    def matrices(x: np.ndarray, own: Sequence[int], *groups: list[int]) -> np.ndarray:
        order = [own.index(label) for group in groups for label in group]
        return x.transpose(order).reshape([math.prod(sizes[n] for n in g) for g in groups])

    first = matrices(left, labels.left, shared, rows, summed)
    second = matrices(right, labels.right, shared, summed, columns)
    if rows and columns and labels.result.index(columns[0]) < labels.result.index(rows[0]):
        # Produce the result in the order in which it is wanted, which saves a slow copy later.
        first, second, rows, columns = second.mT, first.mT, columns, rows
    order = shared + rows + columns
    product = np.matmul(first, second).reshape([sizes[label] for label in order])
    return product.transpose([order.index(label) for label in labels.result])


def _transpose(cotangent: Value, left: Any, right: Any, *, labels: Labels) -> list[Value]:
    if isinstance(left, Linear):
        return [contract(cotangent, right, labels.result, labels.right, labels.left), None]
    return [None, contract(left, cotangent, labels.left, labels.result, labels.right)]


def _batch(_: Primitive, values: Any, batched: Any, *, labels: Labels) -> Value:
    parts = [(-1, *p) if flag else p for p, flag in zip(labels, (*batched, True), strict=True)]
    return contract(values[0], values[1], *parts)


def bilinear(primitive: Primitive, primals: Any, tangents: Any, **params: Any) -> Any:
    """The JVP of a primitive that is linear in each of its two operands."""
    (left, right), (left_tangent, right_tangent) = primals, tangents
    return primitive.bind(left, right, **params), add_tangents(
        None if left_tangent is None else primitive.bind(left_tangent, right, **params),
        None if right_tangent is None else primitive.bind(left, right_tangent, **params),
    )


contract_p = Primitive(
    "contract", evaluate=_evaluate, infer=_infer, jvp=bilinear, transpose=_transpose, batch=_batch
)
