"""The dotted names by which files know a tree's leaves."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from .._components import ComponentArray
from .._core import trees


def leaves_by_name(tree: Any) -> dict[str, Any]:
    """Each leaf by its dotted path. A ComponentArray gives a view for each of its entries."""
    leaves, structure = trees.flatten(tree, lambda node: isinstance(node, ComponentArray))
    found: dict[str, Any] = {}
    for path, leaf in zip(structure.paths(), leaves, strict=True):
        if isinstance(leaf, ComponentArray):
            found |= {f"{path}.{name}".lstrip("."): leaf[name] for name, _ in leaf.axes.spans()}
        else:
            found[path] = leaf
    return found


def place_of(array: np.ndarray) -> Hashable:
    """What the views of tied entries have in common."""
    return array.ctypes.data, array.shape
