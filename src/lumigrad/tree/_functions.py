"""The functions of `lg.tree`."""

from collections.abc import Callable, Iterable

import numpy as np

from .._components import ComponentArray
from .._core import trees
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._core.typing import Tree, TreeT
from .._numpy_api import is_numeric


def map(f: Callable[..., object], tree: TreeT, *rest: Tree) -> TreeT:
    """Apply `f` to each leaf.

    Args:
        f: Takes a leaf of `tree`, and the leaf in the same place of each further tree.
        tree: Any tree. `None` has no leaves.
        *rest: Trees of the same structure. Dicts are matched by key, in any order.

    Returns:
        A tree like `tree`, of the results.

    Example:
        >>> lg.tree.map(lambda a, b: a + b, {"x": 1, "y": (2, 3)}, {"x": 10, "y": (20, 30)})
        {'x': 11, 'y': (22, 33)}
    """
    if not callable(f):
        raise ArgumentTypeError(f"tree.map: the function comes first, got {type(f).__name__}.")
    return trees.map_leaves(f, tree, *rest)


def leaves(tree: Tree) -> list[Tree]:
    """List the leaves of a tree.

    Args:
        tree: Any tree. `None` has no leaves.

    Returns:
        The leaves, depth first, with those of a dict in its own order.

    Example:
        >>> lg.tree.leaves({"b": [1, None], "a": 2})
        [1, 2]
    """
    return trees.leaves(tree)


def stack(trees: Iterable[TreeT]) -> TreeT:
    """One tree whose leaves have a new first axis, over which `lg.vmap` and `lg.scan` can run.

    Args:
        trees: One or more trees of the same structure and shapes. A leaf that is no array or
            number has to be equal in all of them.

    Returns:
        A tree like each of them, in which a leaf of shape `s` has the shape `(len(trees), *s)`.
        A `ComponentArray` keeps its names.

    Example:
        >>> members = [lg.ComponentArray(w=np.full(2, k), b=k) for k in (1.0, 2.0, 3.0)]
        >>> ensemble = lg.tree.stack(members)
        >>> ensemble.w.shape
        (3, 2)
        >>> lg.vmap(lambda p: p.w.sum() + p.b)(ensemble)
        array([3., 6., 9.])
    """
    return _stack(list(trees))


def _stack(members: list[TreeT]) -> TreeT:
    if not members:
        raise ArgumentError("tree.stack: expected at least one tree.")
    structure = trees.flatten(members[0])[1]
    rows = [trees.flatten_like(structure, member, "tree.stack") for member in members]
    stacked = []
    for path, column in zip(structure.paths(), zip(*rows, strict=True), strict=True):
        name = f"tree.stack: the leaf {path!r}" if path else "tree.stack: the leaf"
        if not all(is_numeric(leaf) for leaf in column):
            if any(is_numeric(leaf) or leaf != column[0] for leaf in column):
                raise ArgumentTypeError(f"{name} is not numeric, and differs between the trees.")
            stacked.append(column[0])
        elif len(shapes := dict.fromkeys(np.shape(leaf) for leaf in column)) > 1:
            raise ShapeError(f"{name} has to have one shape, got {list(shapes)}.")
        else:
            stacked.append(np.stack(column))
    return structure.unflatten(stacked)


def unstack(tree: TreeT) -> list[TreeT]:
    """The inverse of `stack`.

    Args:
        tree: A tree whose arrays have first axes of one length.

    Returns:
        That many trees. Their arrays are views of those in `tree`.

    Example:
        >>> lg.tree.unstack({"w": np.eye(2)})
        [{'w': array([1., 0.])}, {'w': array([0., 1.])}]
    """
    found, structure = trees.flatten(tree, _is_one_vector)
    lengths = {
        path or "the leaf": () if _is_one_vector(leaf) else np.shape(leaf)[:1]
        for path, leaf in zip(structure.paths(), found, strict=True)
        if _is_one_vector(leaf) or is_numeric(leaf)
    }
    distinct = set(lengths.values())
    if len(distinct) != 1 or () in distinct:
        got = ", ".join(f"{path}: {n[0] if n else 'not stacked'}" for path, n in lengths.items())
        raise ShapeError(f"tree.unstack: expected first axes of one length, got {got or 'none'}.")
    return [
        structure.unflatten([leaf[row] if is_numeric(leaf) else leaf for leaf in found])
        for row in range(*distinct.pop())
    ]


def _is_one_vector(node: object) -> bool:
    """The one axis of such a ComponentArray runs over its entries, and is no stack."""
    return isinstance(node, ComponentArray) and node.ndim == 1
