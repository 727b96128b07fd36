"""The one product of two arrays, which covers matmul, dot, outer and einsum."""

import math
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .._core import ArrayType, Linear, Primitive, Results, Tangents, Typed, Value, type_of
from .._core.errors import GraphError
from .accumulation import accumulator
from .elementwise import add_tangents

# Enough that adding the parts costs little beside computing them.
_TERMS_IN_A_PART = 4096


class Labels(NamedTuple):
    """A label for each axis, as in einsum. Each label is in two or three of these, once each."""

    left: tuple[int, ...]
    right: tuple[int, ...]
    result: tuple[int, ...]

    def by_role(self) -> tuple[list[int], list[int], list[int], list[int]]:
        """As for a product of two stacks of matrices: the labels of the stack, of the rows and of
        the columns, each in the result's order, and then the summed ones."""
        return (
            [n for n in self.result if n in self.left and n in self.right],
            [n for n in self.result if n not in self.right],
            [n for n in self.result if n not in self.left],
            [n for n in self.left if n not in self.result],
        )

    def __str__(self) -> str:
        return "{},{}->{}".format(*("".join(chr(97 + n) for n in part) for part in self))


def contract(
    left: Value,
    right: Value,
    on_left: Sequence[Hashable],
    on_right: Sequence[Hashable],
    out: Sequence[Hashable],
) -> Value:
    """Multiply, and sum over the labels that `out` lacks: contract(a, b, "ik", "kj", "ij")."""
    numbers: dict[Hashable, int] = {}
    parts = [
        tuple(numbers.setdefault(label, len(numbers)) for label in part)
        for part in (on_left, on_right, out)
    ]
    return contract_p.bind(left, right, labels=Labels(*parts))


def label_sizes(left: Typed, right: Typed, labels: Labels) -> dict[int, int]:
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


class _Matrices(NamedTuple):
    """A contraction as one product of two stacks of matrices."""

    orders: list[list[int]]  # of each factor's axes, and then of the product's
    shapes: list[list[int]]
    swapped: bool


@lru_cache(maxsize=1024)
def _as_matrices(left: ArrayType, right: ArrayType, labels: Labels) -> _Matrices:
    sizes = label_sizes(left, right, labels)
    shared, rows, columns, summed = labels.by_role()
    orders, shapes = [], []
    for own, groups in (
        (labels.left, (shared, rows, summed)),
        (labels.right, (shared, summed, columns)),
    ):
        orders.append([own.index(label) for group in groups for label in group])
        shapes.append([math.prod(sizes[label] for label in group) for group in groups])
    # Produce the result in the order in which it is wanted, which saves a slow copy later.
    position = labels.result.index
    swapped = bool(rows and columns) and position(columns[0]) < position(rows[0])
    made = shared + (columns + rows if swapped else rows + columns)
    orders.append([made.index(label) for label in labels.result])
    shapes.append([sizes[label] for label in made])
    return _Matrices(orders, shapes, swapped)


def _product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """np.matmul, with a long sum in single precision taken in parts. BLAS adds the terms of a
    matrix-vector product in sequence, and so does NumPy for operands that BLAS cannot take."""
    terms = first.shape[-1]
    wider = accumulator(first.dtype, terms)
    if terms <= _TERMS_IN_A_PART or wider == first.dtype:
        return np.matmul(first, second)
    parts = [slice(start, start + _TERMS_IN_A_PART) for start in range(0, terms, _TERMS_IN_A_PART)]
    total = np.zeros((*first.shape[:-1], second.shape[-1]), wider)
    for part in parts:
        total += np.matmul(first[..., part], second[..., part, :])
    return total.astype(first.dtype)


def _evaluate(left: np.ndarray, right: np.ndarray, *, labels: Labels) -> np.ndarray:
    orders, shapes, swapped = _as_matrices(type_of(left), type_of(right), labels)
    first = left.transpose(orders[0]).reshape(shapes[0])
    second = right.transpose(orders[1]).reshape(shapes[1])
    product = _product(second.mT, first.mT) if swapped else _product(first, second)
    return product.reshape(shapes[2]).transpose(orders[2])


def _transpose(cotangent: Value, left: Value, right: Value, *, labels: Labels) -> list[Value]:
    if isinstance(left, Linear):
        return [contract(cotangent, right, labels.result, labels.right, labels.left), None]
    return [None, contract(left, cotangent, labels.left, labels.result, labels.right)]


def _batch(
    _: Primitive, values: Sequence[Value], batched: Sequence[bool], *, labels: Labels
) -> Value:
    parts = [(-1, *p) if flag else p for p, flag in zip(labels, (*batched, True), strict=True)]
    return contract(values[0], values[1], *parts)


def bilinear(
    primitive: Primitive, primals: Sequence[Value], tangents: Tangents, **params: object
) -> tuple[Results, Results]:
    """The JVP of a primitive that is linear in each of its two operands."""
    (left, right), (left_tangent, right_tangent) = primals, tangents
    return primitive.bind(left, right, **params), add_tangents(
        None if left_tangent is None else primitive.bind(left_tangent, right, **params),
        None if right_tangent is None else primitive.bind(left, right_tangent, **params),
    )


contract_p = Primitive(
    "contract",
    evaluate=_evaluate,
    infer=_infer,
    jvp=bilinear,
    transpose=_transpose,
    batch=_batch,
    labels=lambda operands, result, *, labels: list(labels),
)
