"""Trees: nestings of tuples, lists, dicts, named tuples, dataclasses and None.

Dicts keep their insertion order. Anything that is not a container is a leaf.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from .errors import ArgumentTypeError
from .typing import Tree

MAXIMUM_DEPTH = 200


class Container(NamedTuple):
    """How one class is taken apart and put together. `extra` is what is not a child."""

    split: Callable[[Tree], tuple[Iterable[Tree], Hashable]]
    join: Callable[[Any, Any, list[Tree]], Tree]  # (class, extra, children)
    names: Callable[[Any, Any, int], Iterable[Any]]  # (class, extra, number of children)


def _positions(kind: type, extra: object, count: int) -> Iterable[int]:
    return range(count)


def _split_dataclass(node: Tree) -> tuple[list[Tree], tuple[str, ...]]:
    names = tuple(f.name for f in dataclasses.fields(node) if hasattr(node, f.name))
    # What __post_init__ added travels too, since joining does not run it again.
    names += tuple(name for name in getattr(node, "__dict__", ()) if name not in names)
    return [getattr(node, name) for name in names], names


def _join_dataclass(kind: type, names: tuple[str, ...], children: list[Tree]) -> Tree:
    node: Tree = object.__new__(kind)
    for name, child in zip(names, children, strict=True):
        object.__setattr__(node, name, child)
    return node


_SEQUENCE = Container(lambda node: (node, None), lambda kind, _, items: kind(items), _positions)
_NAMED_TUPLE = Container(
    lambda node: (node, None),
    lambda kind, _, items: kind._make(items),
    lambda kind, _, count: kind._fields,
)
_DICT = Container(
    lambda node: (node.values(), tuple(node)),
    lambda kind, keys, items: kind(zip(keys, items, strict=True)),
    lambda kind, keys, count: keys,
)
_DEFAULT_DICT = Container(
    lambda node: (node.values(), (node.default_factory, tuple(node))),
    lambda kind, extra, items: kind(extra[0], zip(extra[1], items, strict=True)),
    lambda kind, extra, count: extra[1],
)
_DATACLASS = Container(_split_dataclass, _join_dataclass, lambda kind, names, count: names)
_NONE = Container(lambda node: ((), None), lambda kind, _, items: None, _positions)

_registered: dict[type, Container | None] = {
    tuple: _SEQUENCE,
    list: _SEQUENCE,
    dict: _DICT,
    defaultdict: _DEFAULT_DICT,
    type(None): _NONE,
}
_containers: dict[type, Container | None] = {}


def register(kind: type, container: Container | None) -> None:
    """Make `kind` and its subclasses containers, or with None, leaves even if dataclasses."""
    _registered[kind] = container
    _containers.clear()


def container_of(kind: type) -> Container | None:
    try:
        return _containers[kind]
    except KeyError:
        pass
    base = next((base for base in kind.__mro__ if base in _registered), None)
    if base is tuple and hasattr(kind, "_fields"):
        container: Container | None = _NAMED_TUPLE
    elif base is not None:
        container = _registered[base]
    else:
        container = _DATACLASS if dataclasses.is_dataclass(kind) else None
    _containers[kind] = container
    return container


class Structure(NamedTuple):
    """A tree without its leaves; hashable. A leaf's `kind` is None."""

    kind: type | None
    extra: Any
    children: tuple[Structure, ...]

    def unflatten(self, leaves: Iterable[Tree]) -> Tree:
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Tree]) -> Tree:
        kind = self.kind
        if kind is None:
            return next(leaves)
        children = [child._build(leaves) for child in self.children]
        return self._container.join(kind, self.extra, children)

    @property
    def _container(self) -> Container:
        container = container_of(self.kind or object)
        assert container is not None
        return container

    def named_children(self) -> list[tuple[Any, Structure]]:
        if self.kind is None:
            return []
        names = self._container.names(self.kind, self.extra, len(self.children))
        return list(zip(names, self.children, strict=True))

    def paths(self) -> list[str]:
        """The dotted path of each leaf."""
        if self.kind is None:
            return [""]
        return [
            ".".join(part for part in (str(name), path) if part)
            for name, child in self.named_children()
            for path in child.paths()
        ]

    def __str__(self) -> str:
        if self.kind is None:
            return "*"
        if self.kind is type(None):
            return "None"
        parts = [
            str(child) if self._container is _SEQUENCE or name == "" else f"{name}={child}"
            for name, child in self.named_children()
        ]
        return f"{self.kind.__name__}({', '.join(parts)})"


LEAF = Structure(None, None, ())


def flatten(
    tree: Tree, is_leaf: Callable[[Tree], bool] | None = None
) -> tuple[list[Tree], Structure]:
    found: list[Tree] = []
    return found, _flatten(tree, found, is_leaf, 0)


def _flatten(
    node: Tree, found: list[Tree], is_leaf: Callable[[Tree], bool] | None, depth: int
) -> Structure:
    container = container_of(type(node))
    if container is None or (is_leaf is not None and is_leaf(node)):
        found.append(node)
        return LEAF
    if depth > MAXIMUM_DEPTH:
        raise too_deep_error("a tree")
    children, extra = container.split(node)
    parts = tuple([_flatten(child, found, is_leaf, depth + 1) for child in children])
    return Structure(type(node), extra, parts)


def same_sequence(original: Tree, items: Iterable[object]) -> Tree:
    """A list, tuple or named tuple of the class of `original`, with other items."""
    kind = type(original)
    return getattr(kind, "_make", kind)(items)


def too_deep_error(what: str) -> ArgumentTypeError:
    return ArgumentTypeError(
        f"{what} is nested more than {MAXIMUM_DEPTH} deep, or contains itself. "
        "Keep long sequences in a flat list or an array."
    )


def leaves(tree: Tree) -> list[Tree]:
    return flatten(tree)[0]


def flatten_like(structure: Structure, tree: Tree, what: str) -> list[Tree]:
    """The leaves of `tree`, which must have `structure`. Dicts may differ in order, and a list
    may stand for a tuple."""
    found, other = flatten(tree)
    if other == structure:
        return found
    found = []
    if not _align(structure, tree, found):
        expected, got = _shown_apart(structure, other)
        raise ArgumentTypeError(f"{what}: expected the structure {expected}, got {got}.")
    return found


def _shown_apart(first: Structure, second: Structure) -> tuple[str, str]:
    """Texts for two unequal structures. Those that would read the same, as two ComponentArrays
    with other layouts do, also show the part in which they differ."""
    texts = str(first), str(second)
    if texts[0] != texts[1]:
        return texts
    while first.extra == second.extra and first.children != second.children:
        first, second = next(
            (a, b) for a, b in zip(first.children, second.children, strict=True) if a != b
        )
    return f"{texts[0]} with {first.extra}", f"{texts[1]} with {second.extra}"


def _align(structure: Structure, node: Tree, found: list[Tree]) -> bool:
    """Append the leaves of `node` to `found` in the order of `structure`. False if they differ in
    structure."""
    container = container_of(type(node))
    if structure.kind is None or container is None:
        found.append(node)
        return structure.kind is None and container is None
    children: Sequence[Tree]
    if container is not structure._container:
        return False
    if container is _DICT:
        if set(node) != set(structure.extra):
            return False
        children = [node[key] for key in structure.extra]
    else:
        parts, extra = container.split(node)
        children = list(parts)
        if extra != structure.extra or len(children) != len(structure.children):
            return False
    pairs = zip(structure.children, children, strict=True)
    return all(_align(part, child, found) for part, child in pairs)


def map_leaves(function: Callable[..., Tree], tree: Tree, *others: Tree) -> Tree:
    found, structure = flatten(tree)
    columns = [flatten_like(structure, other, "trees that go together") for other in others]
    return structure.unflatten([function(*row) for row in zip(found, *columns, strict=True)])
