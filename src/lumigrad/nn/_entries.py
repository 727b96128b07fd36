"""Reading and replacing the entries of a layer's parameters and state."""

import operator

from .._core import trees
from .._core.errors import ArgumentError
from .._core.typing import State, Tree


def own_entry(tree: Tree, name: str) -> Tree:
    """One of a layer's own parameters or items of state."""
    try:
        return tree[name]
    except (LookupError, TypeError):
        raise ArgumentError(
            f"found no entry {name!r}. Call it as layer(x, params, state), with this layer's "
            "part of what lg.setup made for the model."
        ) from None


def child_entry(tree: Tree, path: str) -> Tree:
    """A child's part of the parameters or the state. An empty part may be left out."""
    for name in path.split("."):
        if tree is None or name not in tree:
            return {}
        tree = tree[name]
    return tree


def with_child_entry(state: Tree, path: str, value: object) -> State:
    """A copy of `state` with `value` at the dotted `path`."""
    name, _, rest = path.partition(".")
    inner = with_child_entry(child_entry(state, name), rest, value) if rest else value
    return {**(state or {}), name: inner}


def is_same_state(first: Tree, second: Tree) -> bool:
    """Whether two states hold the very same objects."""
    (ours, structure), (theirs, other) = trees.flatten(first), trees.flatten(second)
    return structure == other and all(map(operator.is_, ours, theirs))
