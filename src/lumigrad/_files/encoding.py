"""Trees as named tensors plus a JSON description, and back."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import sys
from typing import Any

import numpy as np

from .._components import Axes, ComponentArray
from .._core import trees
from .._core.errors import ArgumentTypeError
from .._core.typing import Tree
from .._numpy_api import TracedArray, is_resident
from .container import METADATA

Tensors = dict[str, np.ndarray]
Description = Any  # of a tree, as JSON holds it; docs/files.md gives its form

_COMPLEX = ("complex64", "complex128")  # stored with their two parts along a last axis


class Encoder:
    """Describes trees, and collects their arrays under dotted names."""

    def __init__(self) -> None:
        self.tensors: Tensors = {}
        self.version = 1  # of the format: the lowest that has all the nodes so far

    def encode(self, tree: Tree) -> Description:
        trees.flatten(tree)  # refuses a tree that contains itself
        return self._node(tree, ())

    def _node(self, node: Tree, path: tuple[str, ...]) -> Description:
        if isinstance(node, ComponentArray):
            return self._components(node, path)
        if is_resident(node):
            node = np.asarray(node) if isinstance(node, TracedArray) else np.asarray(node)[()]
        if isinstance(node, np.ndarray | np.generic) and not isinstance(node, str):
            kind = "array" if isinstance(node, np.ndarray) else "scalar"
            return {"type": kind, **self._array(np.asarray(node), path)}
        if node is None or type(node) is bool or isinstance(node, str):
            return node
        if type(node) in (int, float, complex):
            # As text, since JSON has no NaN and its readers round large integers.
            return {"type": type(node).__name__, "value": repr(node)}
        container = trees.container_of(type(node))
        if container is None:
            raise _unsupported(path, type(node).__name__)
        children, extra = container.split(node)
        children = list(children)
        names = list(container.names(type(node), extra, len(children)))
        items = [
            self._node(child, (*path, str(name)))
            for name, child in zip(names, children, strict=True)
        ]
        if isinstance(node, dict):
            kind = "ordered" if isinstance(node, collections.OrderedDict) else "dict"
            return {"type": kind, "keys": [self._key(key, path) for key in names], "items": items}
        if dataclasses.is_dataclass(node) or hasattr(node, "_fields"):
            return {
                "type": "namedtuple" if isinstance(node, tuple) else "dataclass",
                "module": type(node).__module__,
                "name": type(node).__qualname__,
                "keys": names,
                "items": items,
            }
        return {"type": "list" if isinstance(node, list) else "tuple", "items": items}

    def _key(self, key: object, path: tuple[str, ...]) -> Description:
        return self._node(key.item() if isinstance(key, np.generic) else key, (*path, "key"))

    def _array(self, array: np.ndarray, path: tuple[str, ...]) -> dict[str, Description]:
        if array.dtype.name in _COMPLEX:
            pairs = np.stack([array.real, array.imag], axis=-1)
            return {**self._array(pairs, path), "complex": True}
        if array.dtype.kind not in "biuf" or array.itemsize > 8:
            raise _unsupported(path, f"an array of {array.dtype}")
        wanted = ".".join(path).encode(errors="replace").decode() or "value"
        candidates = itertools.chain([wanted], (f"{wanted}#{n}" for n in itertools.count(2)))
        name = next(name for name in candidates if name not in self.tensors and name != METADATA)
        self.tensors[name] = array
        return {"tensor": name}

    def _components(self, node: ComponentArray, path: tuple[str, ...]) -> Description:
        data = np.asarray(node.data)
        if data.dtype.name in _COMPLEX:
            self.version = 2
        first_paths = {span: name for name, span in reversed(list(node.axes.spans()))}
        parts = [
            self._array(
                data[..., span.start : span.stop].reshape(data.shape[:-1] + span.shape),
                (*path, first_paths[span]),
            )["tensor"]
            for span in sorted(first_paths)
        ]
        return {
            "type": "components",
            "axes": node.axes.to_plain(),
            "dtype": data.dtype.name,
            "tensors": parts,
        }


def _from_pairs(pairs: np.ndarray) -> np.ndarray:
    return pairs.view(f"c{2 * pairs.itemsize}").reshape(pairs.shape[:-1])


def _unsupported(path: tuple[str, ...], found: str) -> Exception:
    return ArgumentTypeError(
        f"save: {repr('.'.join(path)) if path else 'the value'} is {found}, which a file cannot "
        "hold. Use trees of numeric arrays, numbers, booleans and strings. Convert text "
        "with .tolist(), and a pandas Series with .to_dict()."
    )


class Decoder:
    """Builds the trees that an Encoder described. A description that does not fit the tensors
    raises ValueError, TypeError or LookupError."""

    def __init__(self, tensors: Tensors) -> None:
        # Each tensor is handed out once, so a short file cannot ask for much memory.
        self.unused = dict(tensors)
        self._stand_ins: dict[tuple[object, ...], type] = {}

    def decode(self, node: Description) -> Tree:
        if node is None or isinstance(node, bool | str):
            return node
        kind = node["type"]
        if kind in ("array", "scalar"):
            array = self.unused.pop(node["tensor"])
            if node.get("complex"):
                array = _from_pairs(array)
            return array if kind == "array" else array[()]
        if kind in ("int", "float", "complex"):
            return {"int": int, "float": float, "complex": complex}[kind](node["value"])
        if kind == "components":
            return self._components(node)
        items = [self.decode(item) for item in node["items"]]
        if kind in ("tuple", "list"):
            return tuple(items) if kind == "tuple" else items
        entries = dict(zip(map(self.decode, node["keys"]), items, strict=True))
        if kind in ("dict", "ordered"):
            return entries if kind == "dict" else collections.OrderedDict(entries)
        record = self._record_class(kind, node["module"], node["name"], tuple(entries))
        if kind == "namedtuple":
            return tuple.__new__(record, items)
        return trees.Structure(record, tuple(entries), (trees.LEAF,) * len(items)).unflatten(items)

    def _components(self, node: Description) -> ComponentArray:
        axes = Axes.from_plain(node["axes"])
        parts = [self.unused.pop(name) for name in node["tensors"]]
        spans = sorted({span for _, span in axes.spans()})
        if not parts and not spans:
            known = node["dtype"] in ("float32", *_COMPLEX)
            return ComponentArray().astype(node["dtype"] if known else np.float64)
        if node["dtype"] in _COMPLEX:
            parts = list(map(_from_pairs, parts))
        leading = parts[0].shape[: parts[0].ndim - len(spans[0].shape)]
        flat = []
        for part, span in zip(parts, spans, strict=True):
            if part.shape != leading + span.shape or part.dtype.name != node["dtype"]:
                raise ValueError("a tensor does not fit its entry")
            flat.append(part.reshape(*leading, span.stop - span.start))
        return trees.Structure(ComponentArray, axes, (trees.LEAF,)).unflatten(
            [np.concatenate(flat, axis=-1)]
        )

    def _record_class(self, kind: str, module: str, name: str, fields: tuple[str, ...]) -> type:
        """The saved class if this process has already defined it, or else one like it."""
        if kind not in ("namedtuple", "dataclass"):
            raise ValueError(f"unknown node type {kind!r}")
        if not all(field.isidentifier() and not field.startswith("__") for field in fields):
            raise ValueError(f"bad field names {fields}")
        found: object = sys.modules.get(module)
        for part in name.split("."):
            # Reading __dict__ runs no __getattr__, which could import something.
            found = getattr(found, "__dict__", {}).get(part)
        if isinstance(found, type) and _has_fields(found, kind, fields):
            return found
        key = (kind, module, name, fields)
        if key not in self._stand_ins:
            self._stand_ins[key] = _stand_in(kind, name.rpartition(".")[2], fields)
        return self._stand_ins[key]


def _has_fields(record: type, kind: str, fields: tuple[str, ...]) -> bool:
    if kind == "namedtuple":
        return issubclass(record, tuple) and getattr(record, "_fields", None) == fields
    if not dataclasses.is_dataclass(record) or trees.container_of(record) is None:
        return False
    declared = dataclasses.fields(record)
    extras = set(fields) - {field.name for field in declared}
    # Setting a name that the class defines could call a property, and dropping the object, __del__.
    if any(hasattr(record, name) for name in (*extras, "__del__")):
        return False
    return all(field.name in fields for field in declared if field.init)


def _stand_in(kind: str, name: str, fields: tuple[str, ...]) -> type:
    name = name if name.isidentifier() else "Record"
    if kind == "namedtuple":
        return collections.namedtuple(name, fields, rename=True)
    return dataclasses.make_dataclass(name, fields)
