"""A user's loop state as values whose types do not change from step to step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from .. import _primitives as P
from .._autodiff.boundary import (
    Kind,
    Layout,
    Static,
    extract_values,
    is_operand,
    same_static,
    value_of,
)
from .._core import BOOL, ArrayType, Graph, Value, type_of
from .._core.errors import ArgumentTypeError, mismatch_error
from .._core.typing import Tree
from .._numpy_api import is_numeric, is_weak


class _TypesChanged(Exception):
    """The body showed that the carry needs other types, so it has to be traced again."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout


def adopted(weak: np.dtype, strong: np.dtype) -> np.dtype:
    """The dtype in which a Python number of dtype `weak` meets a value of dtype `strong`."""
    return np.result_type(weak.type(0).item(), strong)


class Carry:
    """The state of a user's loop, whose types are found by tracing the body.

    A Python number takes the dtype that the body gives it. A Python boolean stays a plain flag, on
    which the body can branch, unless the body changes it.
    """

    def __init__(self, init: Tree, what: str) -> None:
        self._what = what
        self.values, self.layout = extract_values(init, what, is_operand)

    def settle(self, trace: Callable[[], tuple[Graph, list[Value]]]) -> tuple[Graph, list[Value]]:
        """Call `trace` until the carry's types no longer change. The body that it traces must pass
        its new carry to `accept`."""
        while True:
            try:
                return trace()
            except _TypesChanged as changed:
                self._convert(changed.layout)

    def _convert(self, layout: Layout) -> None:
        rest = iter(self.values)
        starts = [
            next(rest) if isinstance(old, Kind) else np.asarray(old.leaf)
            for old, new in zip(self.layout.slots, layout.slots, strict=True)
            if isinstance(new, Kind)
        ]
        self.values = [P.cast(x, like.dtype) for x, like in zip(starts, layout.types, strict=True)]
        self.layout = layout

    def accept(self, tree: Tree) -> list[Value]:
        """The values of the carry that the body returned."""
        leaves = self.layout.leaves_of(tree, self._what)
        starts = iter(self.layout.types)
        slots: list[Kind | Static] = []
        types, results = [], []
        for index, (slot, leaf) in enumerate(zip(self.layout.slots, leaves, strict=True)):
            if isinstance(slot, Kind):
                start = next(starts)
            elif same_static(slot.leaf, leaf):
                slots.append(slot)
                continue
            elif type(slot.leaf) is bool and is_numeric(leaf):
                start, slot = ArrayType((), BOOL), Kind.WEAK
            else:
                raise ArgumentTypeError(
                    f"{self.layout.leaf_name(index, self._what)} went from {slot.leaf!r} to "
                    f"{leaf!r}. Only arrays and numbers can change from step to step."
                )
            result = value_of(leaf, self._what)
            if slot is Kind.WEAK:
                start = ArrayType((), adopted(start.dtype, result.dtype))
                slot = Kind.WEAK if is_weak(leaf) else Kind.SCALAR
            if is_weak(leaf) and adopted(result.dtype, start.dtype) == start.dtype:
                result = P.cast(result, start.dtype)
            slots.append(slot)
            types.append(start)
            results.append(result)
        layout = replace(self.layout, slots=tuple(slots), types=tuple(types))
        if layout.kinds != self.layout.kinds or layout.types != self.layout.types:
            raise _TypesChanged(layout)
        self._require_types(results)
        return results

    def _require_types(self, results: Sequence[Value]) -> None:
        for position, (result, like) in enumerate(zip(results, self.layout.types, strict=True)):
            if type_of(result) != like:
                raise mismatch_error(
                    type_of(result),
                    like,
                    f"{self.layout.name(position, self._what)} went from {like} to "
                    f"{type_of(result)}, but must keep its shape and dtype. Start it with those "
                    "that the body gives, or convert the body's result.",
                )
