"""What users pass to the solvers that work on traced values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .. import _primitives as P
from .._autodiff.boundary import Kind, extract_values
from .._autodiff.lists import cut
from .._control import hoisted
from .._core import FLOAT64, Graph, Value, is_differentiable, trace, type_of
from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.typing import Tree
from .._numpy_api import is_numeric, unwrap


class Unknowns:
    """A user's tree of starting values, as the real `values` that a solver moves. A complex array
    counts as two."""

    def __init__(self, tree: object, what: str) -> None:
        values, layout = extract_values(tree, what, lambda leaf: True)
        if not values:
            raise ArgumentError(f"{what} holds no array or number.")
        values = [P.cast(x, FLOAT64) if x.dtype.kind in "biu" else x for x in values]
        for position, value in enumerate(values):
            if not is_differentiable(value.dtype):
                raise ArgumentTypeError(
                    f"{layout.name(position, what)}: expected single or double precision, got "
                    f"{value.dtype}. Convert it with astype."
                )
        self._layout = replace(layout.strong(), types=tuple(map(type_of, values)))
        self.values = P.split_parts(values)
        self.precision = np.result_type(*[x.dtype for x in self.values])

    def rebuild(self, values: Sequence[Value]) -> Tree:
        return self._layout.rebuild(P.join_parts(values, self._layout.types))

    def match(self, result: Tree, what: str) -> list[Value]:
        """The values of a function's result, which must have this form."""
        layout = self._layout
        is_numbers = layout.structure.kind in (list, tuple) and set(layout.slots) == {Kind.SCALAR}
        if is_numbers and is_numeric(result) and np.ndim(result) == 1:
            result = list(result)
        return P.split_parts(layout.match(result, what))


def real_number(item: object, what: str) -> Value:
    value = unwrap(item, what)
    if value.shape or value.dtype.kind not in "iuf":
        raise ArgumentTypeError(f"{what} is one real number, got {type_of(value)}.")
    return P.cast(value, FLOAT64)


def real_operands(graph: Graph, consts: list[Value]) -> tuple[Graph, list[Value]]:
    """A traced function and its leading operands, with the work that depends on those alone hoisted
    out, and with complex ones split into real pairs."""
    graph, consts = hoisted(graph, consts, always_runs=True)
    parts = P.split_parts(consts)
    if len(parts) == len(consts):
        return graph, consts

    def joined(*values: Value) -> list[Value]:
        fixed, rest = cut(values, len(parts))
        return graph(*P.join_parts(fixed, map(type_of, consts)), *rest)

    return trace(joined, [*parts, *graph.inputs[len(consts) :]])[0], parts
