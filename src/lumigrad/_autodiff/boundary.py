"""Converts between the trees that users pass and the flat lists that transformations work on.

`extract_values` gives a tree's values and its `Layout`, and `Layout.rebuild` makes a tree again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import NamedTuple

import numpy as np

from .. import _primitives as P
from .._core import (
    ArrayType,
    DeviceLevel,
    Shape,
    Value,
    device_of,
    is_differentiable,
    is_tracing,
    trees,
    type_of,
)
from .._core.errors import ArgumentTypeError, ShapeError
from .._core.typing import Operand, Tree
from .._numpy_api import (
    Traced,
    TracedArray,
    is_numeric,
    is_weak,
    uneven_strides,
    unwrap,
    with_strides,
    wrap,
    wrap_array,
)


class Kind(Enum):
    """What a value looks like to the user."""

    ARRAY = "array"
    SCALAR = "scalar"
    WEAK = "Python number"

    @staticmethod
    def of(leaf: Tree) -> Kind:
        if isinstance(leaf, np.ndarray | TracedArray):
            return Kind.ARRAY
        return Kind.WEAK if is_weak(leaf) else Kind.SCALAR

    def wrap(self, value: Value) -> Operand:
        return wrap_array(value) if self is Kind.ARRAY else wrap(value, self is Kind.WEAK)


class Static(NamedTuple):
    """A leaf that is no value, such as a string. It is put back into the tree as it is."""

    leaf: Tree


@dataclass(frozen=True)
class Layout:
    """What it takes to rebuild a tree from its values."""

    structure: trees.Structure
    slots: tuple[Kind | Static, ...]  # one for each leaf
    types: tuple[ArrayType, ...]  # one for each value
    # Where each value is, and so where its derivative belongs. Empty if that does not matter.
    devices: tuple[DeviceLevel | None, ...] = field(default=(), compare=False)
    # Each value's strides, or None for C order. Empty if that does not matter.
    strides: tuple[Shape | None, ...] = field(default=(), compare=False)

    @property
    def kinds(self) -> list[Kind]:
        return [slot for slot in self.slots if isinstance(slot, Kind)]

    def rebuild(self, values: Iterable[Value], strides: Iterable[Shape | None] = ()) -> Tree:
        """The tree, with new arrays that share no memory. They are in C order by default."""
        rest, steps = iter(values), iter(strides)
        return self.structure.unflatten(
            [
                with_strides(slot.wrap(next(rest)), next(steps, None))
                if isinstance(slot, Kind)
                else slot.leaf
                for slot in self.slots
            ]
        )

    def rebuild_arguments(self, values: Iterable[Value]) -> Tree:
        """The tree for a user's function, whose arrays lie in memory as in the plain call."""
        return self.rebuild(values, self.strides)

    def rebuild_derivatives(self, values: Iterable[Value | None]) -> Tree:
        """The tree of these derivatives, each on its value's device. None becomes zeros."""
        pairs = zip(values, self.types, strict=True)
        dense = [P.instantiate(value, like) for value, like in pairs]
        return self.strong().rebuild(
            map(P.transfer, dense, self.devices) if self.devices else dense
        )

    def strong(self) -> Layout:
        """The layout with NumPy scalars in place of Python numbers."""
        return replace(self, slots=tuple(Kind.SCALAR if s is Kind.WEAK else s for s in self.slots))

    def name(self, position: int, what: str) -> str:
        """Names the value at `position` in an error message."""
        indices = [index for index, slot in enumerate(self.slots) if isinstance(slot, Kind)]
        return self.leaf_name(indices[position], what)

    def leaf_name(self, index: int, what: str) -> str:
        path = self.structure.paths()[index]
        return f"{what}, at {path!r}" if path else what

    def leaves_of(self, tree: Tree, what: str) -> list[Tree]:
        """The leaves of a tree like this one. Where this one is a single array, any array-like
        will do, such as a list of scalars."""
        try:
            return trees.flatten_like(self.structure, tree, what)
        except ArgumentTypeError:
            if self.structure.kind is None and self.slots == (Kind.ARRAY,) and tree is not None:
                return [tree]
            if hasattr(self.structure.kind, "__lumigrad_array__") and is_numeric(tree):
                return [tree]
            raise

    def match(self, tree: Tree, what: str) -> list[Value | None]:
        """The values of a tangent or cotangent for this tree, in its dtypes. Entries that have
        no derivative give None."""
        pairs = zip(self.leaves_of(tree, what), self.slots, strict=True)
        leaves = [leaf for leaf, slot in pairs if isinstance(slot, Kind)]
        return [self.fit(position, leaf, what) for position, leaf in enumerate(leaves)]

    def fit(self, position: int, leaf: Tree, what: str) -> Value | None:
        """One leaf of a tangent or cotangent, checked against the value at `position` and cast."""
        like = self.types[position]
        if not is_differentiable(like.dtype):
            return None
        value = value_of(leaf, what)
        if value.shape != like.shape:
            raise ShapeError(
                f"{self.name(position, what)}: expected the shape {like.shape}, got {value.shape}."
            )
        if value.dtype.kind == "c" and like.dtype.kind != "c":
            raise ArgumentTypeError(
                f"{self.name(position, what)}: expected real numbers, got {value.dtype}."
            )
        return P.cast(value, like.dtype)


def same_static(first: object, second: object) -> bool:
    return first is second or (type(first) is type(second) and (first == second) is True)


def value_of(leaf: Tree, what: str) -> Value:
    """The leaf's value, safe from later writes to the leaf."""
    value = unwrap(leaf, what)
    # While tracing, `unwrap` has already copied.
    return value.copy("K") if isinstance(value, np.ndarray) and not is_tracing() else value


def is_array(leaf: Tree) -> bool:
    """Whether a leaf is numeric and not a plain Python number."""
    return is_numeric(leaf) and (isinstance(leaf, Traced) or not is_weak(leaf))


def is_operand(leaf: Tree) -> bool:
    """Whether a leaf is numeric and not a Python flag, on which code expects to branch."""
    return is_numeric(leaf) and type(leaf) is not bool


def extract_values(
    tree: Tree, what: str, is_value: Callable[[Tree], bool] = is_numeric
) -> tuple[list[Value], Layout]:
    """The values of the leaves that `is_value` picks. The layout keeps the other leaves."""
    leaves, structure = trees.flatten(tree)
    return extract_picked(leaves, structure, what, [is_value(leaf) for leaf in leaves])


def extract_picked(
    leaves: Sequence[Tree], structure: trees.Structure, what: str, picked: Sequence[bool]
) -> tuple[list[Value], Layout]:
    """`extract_values` for a tree that is already flat, with a flag for each leaf."""
    pairs = list(zip(leaves, picked, strict=True))
    values = [value_of(leaf, what) for leaf, flag in pairs if flag]
    slots = tuple([Kind.of(leaf) if flag else Static(leaf) for leaf, flag in pairs])
    devices = tuple(map(device_of, values)) if DeviceLevel.in_use else ()
    strides = tuple([uneven_strides(leaf) for leaf, flag in pairs if flag])
    return values, Layout(structure, slots, tuple(map(type_of, values)), devices, strides)


def extract_differentiable(tree: Tree, what: str) -> tuple[list[Value], Layout]:
    """Like `extract_values`, for a tree whose every leaf must be differentiable."""
    values, layout = extract_values(tree, what)
    for position, slot in enumerate(layout.slots):
        if isinstance(slot, Static):
            found = type(slot.leaf).__name__
            fix = "Pass it as another argument, or convert it with np.asarray(x, float)"
        elif not is_differentiable(values[position].dtype):
            found, fix = str(values[position].dtype), "Write 2.0 for 2, or use x.astype(float)"
        else:
            continue
        raise ArgumentTypeError(
            f"{layout.leaf_name(position, what)}: can differentiate only by float32 and float64 "
            f"values and their complex forms, got {found}. {fix}."
        )
    return values, layout


def extract_arguments(
    args: Sequence[Tree], what: str, numbers: Iterable[int] | None = None
) -> tuple[list[Value], Layout]:
    """`extract_differentiable` for a tuple of arguments, which errors name by their `numbers`."""
    pairs = zip(range(len(args)) if numbers is None else numbers, args, strict=True)
    parts = [extract_differentiable(arg, f"{what}: argument {number}") for number, arg in pairs]
    layouts = [layout for _, layout in parts]
    return [value for values, _ in parts for value in values], Layout(
        trees.Structure(tuple, None, tuple(layout.structure for layout in layouts)),
        tuple(slot for layout in layouts for slot in layout.slots),
        tuple(like for layout in layouts for like in layout.types),
        tuple(device for layout in layouts for device in layout.devices),
        tuple(steps for layout in layouts for steps in layout.strides),
    )
