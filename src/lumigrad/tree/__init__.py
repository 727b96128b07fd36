"""Functions on trees: nestings of tuples, lists, dicts, named tuples, dataclasses and None.

A `ComponentArray` is a tree with one leaf, its flat vector.
"""

from .._core import tracebacks as _tracebacks
from ._functions import leaves, map, stack, unstack

__all__ = ["leaves", "map", "stack", "unstack"]

_tracebacks.shorten_public_tracebacks(globals())
