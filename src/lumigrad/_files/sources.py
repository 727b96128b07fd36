"""The named arrays in whatever `load_weights` is given."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .._components import ComponentArray
from .._core.errors import ArgumentTypeError
from .._core.typing import FilePath
from .atomic import PATH_TYPES, file_name
from .naming import leaves_by_name
from .storing import read_document

_SECTIONS = ("params", "state")


class Source(NamedTuple):
    label: str  # for messages
    tensors: dict[str, np.ndarray]
    sections: dict[
        str, str
    ]  # the prefix of each name that has one, as `params.` in `params.weight`


def read_source(source: FilePath | Mapping[str, object]) -> Source:
    if isinstance(source, Mapping | ComponentArray):
        label, tree = "the mapping", dict(source) if isinstance(source, Mapping) else source
    elif isinstance(source, PATH_TYPES):
        label, tree = file_name(source), read_document(source).tree
    else:
        raise ArgumentTypeError(
            f"load_weights: expected a file's path or a mapping of names to arrays first, got "
            f"{type(source).__name__}. For a PyTorch module, pass its state_dict()."
        )
    prefixes: tuple[str, ...] = ()
    if isinstance(tree, dict) and isinstance(
        tree.get("params"), dict | ComponentArray | tuple | list
    ):
        # The rest, such as a checkpoint's optimiser state, is not weights.
        tree = {key: tree[key] for key in _SECTIONS if key in tree}
        prefixes = "params.", "state."
    elif isinstance(tree, tuple | list) and list(map(type, tree)) == [ComponentArray, dict]:
        prefixes = "0.", "1."  # what `setup` returns
    tensors = {
        name: _as_array(name, leaf)
        for name, leaf in leaves_by_name(tree).items()
        if type(leaf) not in (bool, int, str)  # flags and counters
    }
    sections = {name: prefix for name in tensors for prefix in prefixes if name.startswith(prefix)}
    return Source(label, tensors, sections)


def _as_array(name: str, leaf: object) -> np.ndarray:
    if hasattr(leaf, "detach"):  # a PyTorch tensor
        tensor = leaf.detach().cpu()
        # NumPy lacks bfloat16 and the narrower floats.
        is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
        return (tensor.float() if is_narrow else tensor).numpy(force=True)
    array = np.asarray(leaf)
    if not np.can_cast(array.dtype, np.clongdouble):
        raise ArgumentTypeError(
            f"load_weights: expected an array of numbers at {name!r}, got {type(leaf).__name__}."
        )
    return array
