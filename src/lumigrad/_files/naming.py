"""The dotted names by which files know a tree's leaves."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from .._components import ComponentArray
from .._core import trees
from .._core.typing import Tree


def leaves_by_name(tree: Tree) -> dict[str, Tree]:
    """Each leaf by its dotted path. A ComponentArray gives a view for each of its entries."""
    leaves, structure = trees.flatten(tree, lambda node: isinstance(node, ComponentArray))
    found: dict[str, Tree] = {}
    for path, leaf in zip(structure.paths(), leaves, strict=True):
        if isinstance(leaf, ComponentArray):
            found |= {f"{path}.{name}".lstrip("."): leaf[name] for name, _ in leaf.axes.spans()}
        else:
            found[path] = leaf
    return found


def memory_key(array: np.ndarray) -> Hashable:
    """A key that is equal for tied entries, since those are views of the same memory."""
    return array.ctypes.data, array.shape
