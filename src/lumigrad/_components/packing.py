"""From nested entries to one flat vector and its layout."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import numpy as np

from .._core import FLOAT64, complex_dtype
from .._core.errors import ArgumentTypeError
from .._core.trees import MAXIMUM_DEPTH
from .._core.typing import Array, Operand, Tree
from .._numpy_api import Traced, TracedArray, is_weak, unwrap, wrap_array
from .axes import Axes, Span, checked_name


def named_entries(node: Tree) -> Mapping[str, Tree] | None:
    """The entries of a group, or None if `node` is one array."""
    if isinstance(node, Mapping):
        return node
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        return dict(zip(node._fields, node, strict=True))
    if dataclasses.is_dataclass(node):
        return {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
    if isinstance(node, list | tuple) and _shape_of_numbers(node, 0) is None:
        return {str(position): item for position, item in enumerate(node)}
    return None


def _shape_of_numbers(node: Tree, depth: int) -> tuple[int, ...] | None:
    """The shape of a regular nesting of scalars, which is one array and not a list of entries."""
    if not isinstance(node, list | tuple):
        return (
            ()
            if isinstance(node, int | float | complex) or getattr(node, "shape", None) == ()
            else None
        )
    if depth > MAXIMUM_DEPTH or hasattr(node, "_fields"):
        return None
    shapes = {_shape_of_numbers(item, depth + 1) for item in node} or {()}
    shape = shapes.pop()
    return None if shapes or shape is None else (len(node), *shape)


def as_numeric_array(item: Tree, what: str) -> Operand:
    """`item` as a plain or traced array, without a copy if it is one."""
    if isinstance(item, TracedArray) or (type(item) is np.ndarray and item.dtype.kind in "biufc"):
        return item
    value = unwrap(item, what)
    return wrap_array(value) if _is_traced(item) else np.asarray(value)


def _is_traced(item: object) -> bool:
    if isinstance(item, list | tuple):
        return any(map(_is_traced, item))
    return isinstance(item, Traced) or getattr(item, "dtype", None) == np.dtype(object)


class _Packer:
    def __init__(self) -> None:
        self.pieces: list[Array] = []
        self.size = 0
        # The first path that has each floating dtype, among arrays with axes and without.
        self.array_dtypes: dict[np.dtype, str] = {}
        self.scalar_dtypes: dict[np.dtype, str] = {}
        self.complex_entry: str | None = None

    def add(self, node: Tree, path: tuple[str, ...]) -> Span | Axes:
        start = self.size
        axes = getattr(node, "axes", None)
        if isinstance(axes, Axes):
            if axes.size:
                self._add_array(node.data, path)
            return axes.moved(lambda span: Span.at(span.start + start, span.shape))
        entries = named_entries(node)
        if entries is None:
            return Span.at(start, self._add_array(node, path))
        if len(path) > MAXIMUM_DEPTH:
            raise ArgumentTypeError(
                f"ComponentArray: entries nest more than {MAXIMUM_DEPTH} deep, or hold themselves."
            )
        placed = [
            (checked_name(name), self.add(entry, (*path, name))) for name, entry in entries.items()
        ]
        return Axes(placed, isinstance(node, list | tuple) and not hasattr(node, "_fields"))

    def _add_array(self, node: Tree, path: tuple[str, ...]) -> tuple[int, ...]:
        name = ".".join(path)
        array = as_numeric_array(node, f"ComponentArray entry {name!r}")
        if array.dtype.kind == "c":
            self.complex_entry = name
        if array.dtype.kind in "fc" and not isinstance(node, list | tuple) and not is_weak(node):
            dtype = array.dtype.newbyteorder("=")
            if array.shape:
                self.array_dtypes.setdefault(dtype, name)
            elif isinstance(node, np.ndarray | TracedArray):
                self.scalar_dtypes.setdefault(dtype, name)
        self.pieces.append(array.reshape(array.size))
        self.size += array.size
        return tuple(array.shape)

    def dtype(self) -> np.dtype:
        if len(self.array_dtypes) > 1:
            found = " and ".join(f"{name!r} is {d}" for d, name in self.array_dtypes.items())
            raise ArgumentTypeError(
                f"ComponentArray: the array entries need one floating dtype, but {found}. "
                "Convert them with astype."
            )
        dtypes = self.array_dtypes or self.scalar_dtypes
        dtype = next(iter(dtypes)) if len(dtypes) == 1 else FLOAT64
        if self.complex_entry is None:
            return dtype
        if self.array_dtypes and dtype.kind != "c":
            raise ArgumentTypeError(
                f"ComponentArray: {self.complex_entry!r} is complex, but the array "
                f"{self.array_dtypes[dtype]!r} is {dtype}. Convert it with astype, or keep the "
                "real and imaginary parts as two real entries."
            )
        return complex_dtype(dtype)


def pack(entries: Mapping[str, Tree]) -> tuple[Array, Axes]:
    """A new flat vector that holds `entries`, and its layout."""
    packer = _Packer()
    axes = packer.add(entries, ())
    assert isinstance(axes, Axes)
    dtype = packer.dtype()
    pieces = [piece if piece.dtype == dtype else piece.astype(dtype) for piece in packer.pieces]
    return np.concatenate(pieces) if pieces else np.zeros(0, dtype), axes.packed
