"""np.einsum, as a chain of contractions in a cheap order."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .. import _primitives as P
from .._core import Value
from .._core.errors import ArgumentError, ShapeError
from .._core.typing import Array, DTypeLike, Operand
from .array import TracedArray
from .convert import Casting, wrap, wrap_view
from .diagonals import diagonal_view
from .dispatch import implements
from .products import contract, operands
from .storage import View
from .ufunc_reductions import reduce

# A letter, a number or the ellipsis.
Subscript: TypeAlias = Any


class _Term(NamedTuple):
    value: Value
    labels: list[Subscript]


def _letters(subscripts: str) -> list[Subscript]:
    labels = [... if letter == "*" else letter for letter in subscripts.replace("...", "*")]
    if "*" in subscripts or not all(label is ... or label.isalpha() for label in labels):
        raise ArgumentError(f"np.einsum: expected letters and '...', got {subscripts!r}.")
    return labels


def _parse(
    arguments: tuple[Operand, ...],
) -> tuple[list[Operand], list[list[Subscript]], list[Subscript] | None]:
    """The operands, their subscripts, and the result's if they are given."""
    if isinstance(arguments[0], str):
        inputs, arrow, output = arguments[0].replace(" ", "").partition("->")
        subscripts = [_letters(part) for part in inputs.split(",")]
        return list(arguments[1:]), subscripts, _letters(output) if arrow else None
    pairs = len(arguments) // 2 * 2
    result = list(arguments[-1]) if len(arguments) % 2 else None
    return list(arguments[:pairs:2]), [list(part) for part in arguments[1:pairs:2]], result


def _expanded(labels: list[Subscript], count: int) -> list[Subscript]:
    """The ellipsis becomes `count` negative labels, so that it lines up from the right."""
    if ... not in labels:
        return labels
    at = labels.index(...)
    return [*labels[:at], *range(-count, 0), *labels[at + 1 :]]


def _terms(values: list[Value], subscripts: list[list[Subscript]]) -> list[_Term]:
    if len(values) != len(subscripts):
        raise ArgumentError(f"np.einsum: {len(subscripts)} subscripts, {len(values)} operands.")
    terms = []
    for position, (value, given) in enumerate(zip(values, subscripts, strict=True)):
        labels = _expanded(given, len(value.shape) - len(given) + 1)
        if len(labels) != len(value.shape) or ... in labels:
            raise ShapeError(
                f"np.einsum: operand {position} of shape {value.shape} does not fit its subscripts."
            )
        terms.append(_Term(value, labels))
    return terms


def _result_labels(terms: list[_Term], given: list[Subscript] | None) -> list[Subscript]:
    every = [label for term in terms for label in term.labels]
    hidden = {label for label in every if isinstance(label, int) and label < 0}
    if given is None:
        given = [..., *sorted(n for n in every if every.count(n) == 1 and n not in hidden)]
    result = _expanded(given, len(hidden))
    if len(set(result)) != len(result) or not hidden <= set(result) <= set(every):
        raise ArgumentError(
            "np.einsum: the result's subscripts must come from the operands', once each, and "
            f"keep any '...'; got {given}."
        )
    return result


def _sizes(terms: list[_Term]) -> dict[Hashable, int]:
    sizes: dict[Hashable, int] = {}
    for term in terms:
        for label, size in zip(term.labels, term.value.shape, strict=True):
            known = sizes.setdefault(label, size)
            if size != known and (1 not in (size, known) or term.labels.count(label) > 1):
                shapes = ", ".join(str(term.value.shape) for term in terms)
                raise ShapeError(
                    f"np.einsum: subscript {label!r} has lengths {known} and {size} in {shapes}."
                )
            sizes[label] = size if known == 1 else known
    return sizes


def _simplified(term: _Term, sizes: dict[Hashable, int]) -> _Term:
    """Without the axes that are broadcast, and with the diagonal for a repeated label."""
    value, labels = term
    labels = [n for n, size in zip(labels, value.shape, strict=True) if size == sizes[n]]
    view, labels = _diagonals(View.of(P.reshape(value, [sizes[n] for n in labels])), labels)
    return _Term(view.read(), labels)


def _diagonals(view: View, labels: list[Subscript]) -> tuple[View, list[Subscript]]:
    """The view with one axis for each label, and those axes' labels."""
    while repeated := [label for label in labels if labels.count(label) > 1]:
        pair = [axis for axis, label in enumerate(labels) if label == repeated[0]][:2]
        view = diagonal_view(view.transposed((*P.without(range(len(labels)), pair), *pair)))
        labels = [*P.without(labels, pair), repeated[0]]
    return view, labels


def _summed(term: _Term, needed: set[Subscript]) -> _Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in needed)
    return _Term(
        reduce(np.add, term.value, axes, term.value.dtype), [*P.without(term.labels, axes)]
    )


def _contract_cheapest(
    terms: list[_Term], result: list[Subscript], sizes: dict[Subscript, int]
) -> list[_Term]:
    def surviving(pair: tuple[int, int]) -> list[Subscript]:
        needed = set(result).union(*[term.labels for term in P.without(terms, pair)])
        own = dict.fromkeys(terms[pair[0]].labels + terms[pair[1]].labels)
        return [label for label in own if label in needed]

    def cost(pair: tuple[int, int]) -> tuple[bool, int]:
        left, right = (set(terms[position].labels) for position in pair)
        return left.isdisjoint(right), math.prod(sizes[label] for label in left | right)

    pair = min(itertools.combinations(range(len(terms)), 2), key=cost)
    labels = result if len(terms) == 2 else surviving(pair)
    left = _summed(terms[pair[0]], {*labels, *terms[pair[1]].labels})
    right = _summed(terms[pair[1]], {*labels, *left.labels})
    product = contract(left.value, right.value, left.labels, right.labels, labels)
    return [_Term(product, labels), *P.without(terms, pair)]


@implements(np.einsum)
def _einsum(
    *arguments: Operand,
    dtype: DTypeLike | None = None,
    order: str = "K",
    casting: Casting = "safe",
    optimize: object = False,
) -> Array:
    items, subscripts, given = _parse(arguments)
    values = operands(*items)
    terms = _terms([P.cast(value, dtype or value.dtype) for value in values], subscripts)
    result, sizes = _result_labels(terms, given), _sizes(terms)
    alone = len(items) == 1 and isinstance(items[0], TracedArray) and dtype is None
    if alone and result and set(result) == set(terms[0].labels):
        # Where nothing is summed, NumPy gives a view, and writes to it reach the operand.
        view, labels = _diagonals(items[0].cell_view, terms[0].labels)
        return wrap_view(view.transposed(tuple(map(labels.index, result))))
    terms = [_simplified(term, sizes) for term in terms]
    while len(terms) > 1:
        terms = _contract_cheapest(terms, result, sizes)
    value, labels = _summed(terms[0], set(result))
    return wrap(P.transpose(value, [labels.index(label) for label in result]))
