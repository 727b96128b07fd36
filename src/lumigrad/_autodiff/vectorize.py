"""lg.vmap: batching over users' trees."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Never, overload

import numpy as np

from .. import _primitives as P
from .._core import Value, trees
from .._core.draws import with_draw_warning
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._core.typing import Array, Function, Transformed, Tree
from .._numpy_api import is_numeric
from .batching import batch_values, repeated
from .boundary import Kind, Layout, Static, extract_picked, is_array
from .calls import named_after, require_callable
from .lists import pick


# A mapped function takes arrays where `f` takes numbers, so it cannot keep the parameters' types.
# The first overload is for an `f` whose result is a type variable, such as a gradient.
@overload
def vmap(
    f: Callable[..., Never], in_axes: Tree = 0, out_axes: Tree = 0
) -> Transformed[..., Tree]: ...
@overload
def vmap(
    f: Callable[..., complex | np.generic | Array], in_axes: Tree = 0, out_axes: Tree = 0
) -> Transformed[..., Array]: ...
@overload
def vmap(f: Function, in_axes: Tree = 0, out_axes: Tree = 0) -> Transformed[..., Tree]: ...
def vmap(f: Function, in_axes: Tree = 0, out_axes: Tree = 0) -> Function:
    """Make the function that applies `f` to every slice of its arguments, and stacks the results.

    Args:
        f: A function of one slice. It is called once, for all slices together.
        in_axes: The axis to slice along, None for an argument that all slices share, or a tree of
            these that matches the start of the tuple of positional arguments. Keyword arguments are
            mapped along axis 0. All mapped axes have one length.
        out_axes: Where the stacked axis goes in the result, in the same form. None is for a result
            that is the same for all slices.

    Returns:
        A function like `f`, whose mapped arguments and results have one more axis.

    Example:
        >>> rows = np.array([[1.0, 2.0], [3.0, 4.0]])
        >>> print(lg.vmap(np.dot, in_axes=(0, None))(rows, np.ones(2)))
        [3. 7.]
    """
    require_callable(f, "lg.vmap")
    watched = with_draw_warning(f, "lg.vmap")

    def mapped(*args: Tree, **kwargs: Tree) -> Tree:
        values, axes, arguments = _extract_with_axes((args, kwargs), in_axes)
        size = _common_size(values, axes, arguments)
        flags = [axis is not None for axis in axes]
        stacked = [
            x if a is None else P.move_axis(x, a, 0) for x, a in zip(values, axes, strict=True)
        ]
        inner = _with_kinds(arguments, [len(x.shape) - 1 for x in stacked], flags)
        found: list[tuple[list[int | None], Layout]] = []

        def call(*inputs: Value) -> list[Value]:
            positional, keywords = inner.rebuild(inputs)
            leaves, structure = trees.flatten(watched(*positional, **keywords))
            wanted = _axes_of_leaves(out_axes, structure, "out_axes")
            picked = _picked(leaves, wanted)
            outputs, layout = extract_picked(leaves, structure, "lg.vmap: the result", picked)
            found.append((pick(wanted, picked), layout))
            return outputs

        outputs, batched = batch_values(call, stacked, flags)
        ((places, layout),) = found
        results = [
            _placed(*row, size, layout, position)
            for position, row in enumerate(zip(outputs, batched, places, strict=True))
        ]
        return layout.rebuild(results)

    return named_after(f, mapped, "vmap")


def _picked(leaves: list[Tree], axes: list[int | None]) -> list[bool]:
    """Which leaves are values. A Python number is one only if it is mapped."""
    return [
        is_array(leaf) if axis is None else is_numeric(leaf) or hasattr(leaf, "__array__")
        for leaf, axis in zip(leaves, axes, strict=True)
    ]


def _extract_with_axes(call: Tree, in_axes: Tree) -> tuple[list[Value], list[int | None], Layout]:
    leaves, structure = trees.flatten(call)
    positional, keywords = structure.children
    axes = _axes_of_leaves(in_axes, positional, "in_axes") + [0] * len(keywords.paths())
    picked = _picked(leaves, axes)
    values, layout = extract_picked(leaves, structure, "lg.vmap: an argument", picked)
    return values, pick(axes, picked), layout


def _axes_of_leaves(axes: Tree, structure: trees.Structure, name: str) -> list[int | None]:
    if axes is None or (isinstance(axes, int | np.integer) and not isinstance(axes, bool)):
        return [None if axes is None else int(axes)] * len(structure.paths())
    children = structure.named_children()
    given = trees.flatten(axes, lambda node: node is not axes)
    by_name = dict(zip([key for key, _ in given[1].named_children()], given[0], strict=False))
    if isinstance(axes, tuple | list) and issubclass(structure.kind or object, tuple | list):
        fits, parts = len(axes) == len(children), list(axes)
    else:
        fits = given[1].kind is not None and set(by_name) == {key for key, _ in children}
        parts = [by_name.get(key) for key, _ in children]
    if not fits or structure.kind is None:
        raise ArgumentTypeError(
            f"lg.vmap: {name} has {axes!r} where the tree has {structure}. Give an int, None, or "
            "one entry for each item."
        )
    pairs = zip(parts, children, strict=True)
    return [axis for part, (_, child) in pairs for axis in _axes_of_leaves(part, child, name)]


def _common_size(values: list[Value], axes: list[int | None], layout: Layout) -> int:
    def name(position: int) -> str:
        paths = pick(layout.structure.paths(), [isinstance(slot, Kind) for slot in layout.slots])
        return f"argument {paths[position].partition('.')[2]}"

    sizes = {}
    for position, (value, axis) in enumerate(zip(values, axes, strict=True)):
        if axis is not None:
            if not -len(value.shape) <= axis < len(value.shape):
                raise ShapeError(
                    f"lg.vmap: {name(position)} has the shape {value.shape}, which has no axis "
                    f"{axis} to map over. Put None in in_axes for what is shared."
                )
            sizes[position] = value.shape[axis]
    if not sizes:
        raise ArgumentError("lg.vmap: no argument is mapped. Give an axis for at least one array.")
    if len(set(sizes.values())) > 1:
        found = ", ".join(f"{size} for {name(position)}" for position, size in sizes.items())
        raise ShapeError(
            f"lg.vmap: the mapped axes need one length, got {found}. "
            "Put None in in_axes for what is shared."
        )
    return next(iter(sizes.values()))


def _with_kinds(layout: Layout, ranks: list[int], mapped: list[bool]) -> Layout:
    """The layout of one slice. That of a vector is a scalar, as in a loop over it."""
    rest = zip(ranks, mapped, strict=True)
    slots = [
        slot if isinstance(slot, Static) or next(rest) != (0, True) else Kind.SCALAR
        for slot in layout.slots
    ]
    return replace(layout, slots=tuple(slots))


def _placed(
    value: Value, batched: bool, axis: int | None, size: int, layout: Layout, position: int
) -> Value:
    """One result, with its batch axis moved to `axis`."""
    if axis is None:
        if batched:
            raise ArgumentError(
                f"{layout.name(position, 'lg.vmap: the result')} differs across the batch, but "
                "out_axes gives it None. Give it an axis."
            )
        return value
    value = value if batched else repeated(value, size)
    if not -len(value.shape) <= axis < len(value.shape):
        raise ShapeError(
            f"{layout.name(position, 'lg.vmap: the result')} has {len(value.shape)} axes with the "
            f"batch's, so out_axes cannot be {axis}."
        )
    return P.move_axis(value, 0, axis)
