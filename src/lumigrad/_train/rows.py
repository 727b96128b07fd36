"""Data that is cut into batches by rows, and the checks that it is fit for that."""

from __future__ import annotations

import itertools

import numpy as np

from .._core import trees
from .._core.errors import ArgumentError, ShapeError
from .._core.tracebacks import warn
from .._core.typing import Tree
from .._numpy_api import TracedArray
from ..nn import Padded
from .data import DEFAULT_FRAME_OPTIONS, FrameOptions, flatten_data, leaf_names

_SCAN_ELEMENTS = 1 << 18  # that are tested for NaN at a time
# More arrays of one kind than this in a list are taken for samples, and not for a model's inputs.
_MOST_ALIKE_INPUTS = 8


def has_rows(leaf: Tree) -> bool:
    return isinstance(leaf, np.ndarray | TracedArray) and leaf.ndim > 0


def flatten_rows(
    tree: Tree, root: str, frame_options: FrameOptions = DEFAULT_FRAME_OPTIONS
) -> tuple[list[Tree], trees.Structure]:
    """Like `flatten_data`, for data that is cut into batches. A list or tuple with an item for
    each row of the arrays, such as a list of labels, is one of the arrays."""
    lengths = {leaf.shape[0] for leaf in trees.leaves(tree) if getattr(leaf, "shape", ())}

    def is_column(node: Tree) -> bool:
        return (
            type(node) in (list, tuple)
            and len(node) in lengths
            and all(map(np.isscalar, found := trees.leaves(node)))
            and bool(found)
        )

    leaves, structure = trees.flatten(tree, is_column)
    named = zip(leaves, leaf_names(structure, root), strict=True)
    arrays = [_stacked(leaf, name) if is_column(leaf) else leaf for leaf, name in named]
    leaves, structure = flatten_data(structure.unflatten(arrays), root, frame_options)
    lengths = {len(leaf) for leaf in leaves if has_rows(leaf)}
    _check_lists(structure.unflatten(leaves), root, lengths)
    return leaves, structure


def _check_lists(tree: object, name: str, lengths: set[int]) -> None:
    """Raise or warn if a list seems to have an item for each sample. It is a tree like any other,
    so each of its items would be cut by rows. `lengths` are those of all the arrays."""
    items, structure = trees.flatten(tree, lambda node: node is not tree)
    if structure.kind is None:
        return
    if type(tree) in (list, tuple) and len(items) > 1 and _are_alike(items):
        own = {len(leaf) for leaf in trees.leaves(items) if has_rows(leaf)}
        count, is_list = len(items), type(tree) is list
        is_samples = (
            count in lengths - own
            or (count > _MOST_ALIKE_INPUTS and (is_list or count > max(own)))
            or (is_list and count > 2 and (len(own) > 1 or count > max(own)))
        )
        found = f"{name} is a {type(tree).__name__} of {count} items"
        if is_samples and len(own) > 1:
            raise ShapeError(
                f"{found} whose lengths run from {min(own)} to {max(own)}. If each is a sample, "
                "pad them to one length, as nn.Padded.from_list does. If each is a batch, pass "
                "them as batches=."
            )
        if is_samples:
            advice = "If each is a sample, join them with np.stack."
            if len(lengths) > 1:
                raise ShapeError(f"{found}, whose lengths differ from the other arrays'. {advice}")
            warn(f"{found}, and each batch gets some rows of every one. {advice}")
            return
    for item, item_name in zip(items, leaf_names(structure, name), strict=True):
        _check_lists(item, item_name, lengths)


def _are_alike(items: list[object]) -> bool:
    """Whether all items hold arrays, which differ from item to item only in their length."""
    forms = {
        tuple((leaf.shape[1:], leaf.dtype.kind) if has_rows(leaf) else None for leaf in leaves)
        for leaves in map(trees.leaves, items)
    }
    return len(forms) == 1 and any(forms.pop())


def _stacked(column: Tree, name: str) -> np.ndarray:
    try:
        return np.array(column)
    except ValueError:
        raise ShapeError(
            f"the rows of {name} differ in length. Pad them to one length, as nn.Padded.from_list "
            "does."
        ) from None


def count_rows(leaves: list[Tree], structure: trees.Structure, root: str) -> int:
    """The one leading length of the arrays among `leaves`."""
    if unequal := find_unequal_lengths(leaves, structure, root):
        raise ShapeError(
            f"with a batch_size, the arrays need one leading length. {unequal} Let the objective "
            "close over whatever is not split into batches."
        )
    for leaf in filter(has_rows, leaves):
        return len(leaf)
    raise ArgumentError(
        f"with a batch_size, {root} must hold arrays to take rows from, but it has none. "
        "Convert lists with np.asarray."
    )


def find_unequal_lengths(leaves: list[Tree], structure: trees.Structure, root: str) -> str | None:
    """A sentence that names two arrays of different lengths, if there are any."""
    named = zip(leaf_names(structure, root), leaves, strict=True)
    lengths = [(name, len(leaf)) for name, leaf in named if has_rows(leaf)]
    for (first, rows), (second, other) in itertools.pairwise(lengths):
        if rows != other:
            return f"{first} has {rows} rows and {second} has {other}."
    return None


def find_nonfinite(leaves: list[Tree], structure: trees.Structure, root: str) -> str | None:
    """A sentence that names the first array with a NaN or an infinity, if there is one. The padding
    of sequences may hold anything."""
    nodes, _ = trees.flatten(structure.unflatten(leaves), lambda node: isinstance(node, Padded))
    lengths = {id(node.values): node.lengths for node in nodes if isinstance(node, Padded)}
    for name, leaf in zip(leaf_names(structure, root), leaves, strict=True):
        if has_rows(leaf) and leaf.dtype.kind in "fc" and leaf.size:
            stride = max(1, _SCAN_ELEMENTS * len(leaf) // leaf.size)
            for start in range(0, len(leaf), stride):
                found = np.argwhere(~np.isfinite(np.asarray(leaf[start : start + stride])))
                if id(leaf) in lengths:
                    found = found[found[:, 1] < np.asarray(lengths[id(leaf)])[start + found[:, 0]]]
                if len(found):
                    row = start + found[0, 0]
                    return f"{name} has missing (NaN) or infinite values, first in row {row}."
    return None


def take_rows(leaves: list[Tree], rows: Tree) -> list[Tree]:
    return [leaf[rows] if has_rows(leaf) else leaf for leaf in leaves]
