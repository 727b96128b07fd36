"""Trees as flat values, and quick ways between the two for calls that repeat."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _primitives as P
from .._autodiff.boundary import Kind, Layout, Static, is_operand
from .._core import FLOAT64, DeviceLevel, DeviceValue, Value, is_differentiable, trees, type_of
from .._executors.native.memory import aligned_bytes
from .._numpy_api import is_weak, unwrap, wrap_array
from .data import flatten_data

_PLAIN = (bool, str, bytes)


class Packed(NamedTuple):
    """A tree, taken apart. Its numbers are values; flags and other objects stay in the layout."""

    values: list[Value]
    layout: Layout

    def tree(self) -> Any:
        """The tree, with arrays that can be written to and share no memory with the values."""
        return self.layout.unpack(self.values)

    def view(self) -> Any:
        """The tree over the values themselves, which must not be traced."""
        return builder(self.layout)(
            [wrap_array(v) if type(v) is DeviceValue else np.asarray(v) for v in self.values]
        )

    def snapshot(self) -> Any:
        """The tree, with read-only copies of the arrays."""
        return builder(self.layout)([_read_only_copy(value) for value in self.values])

    def owned(self, device: DeviceLevel | None = None) -> Packed:
        copy = aligned_copy if device is None else device.receive
        return Packed([copy(value) for value in self.values], self.layout)


def _read_only_copy(value: Value) -> Any:
    if type(value) is DeviceValue:
        array = wrap_array(value.level.receive(value))
        array.view = array.view._replace(writeable=False)
    else:
        array = np.array(value)
        array.flags.writeable = False
    return array


def pack(tree: Any, what: str) -> Packed:
    """`tree` taken apart. Outside a transformation its arrays are not copied."""
    return _packed(*trees.flatten(tree), what)


def pack_data(tree: Any, what: str) -> Packed:
    """Like `pack`, for a user's data. Each value is an array in a dtype that executors take."""
    values, layout = _packed(*flatten_data(tree, what), what)
    values = [_portable(value) for value in values]
    return Packed(values, retyped(layout, values))


def _portable(value: Value) -> Value:
    dtype = portable_dtype(value.dtype)
    return P.cast(value, dtype) if type(value) is DeviceValue else np.asarray(value, dtype)


def _packed(leaves: list[Any], structure: trees.Structure, what: str) -> Packed:
    slots = tuple([Kind.of(leaf) if is_operand(leaf) else Static(leaf) for leaf in leaves])
    values = [unwrap(leaf, what) for leaf in leaves if is_operand(leaf)]
    return Packed(values, Layout(structure, slots, tuple(map(type_of, values))))


def portable_dtype(dtype: np.dtype) -> np.dtype:
    dtype = _canonical(dtype)
    return FLOAT64 if dtype.kind == "f" and not is_differentiable(dtype) else dtype


def _canonical(dtype: np.dtype) -> np.dtype:
    """NumPy's own object for the dtype, which native code recognises by its address."""
    return np.dtype(f"{dtype.kind}{dtype.itemsize}")


def retyped(layout: Layout, values: Sequence[Value]) -> Layout:
    return Layout(layout.structure, layout.slots, tuple(map(type_of, values)))


def cast_floats(packed: Packed, dtype: np.dtype) -> Packed:
    """Every floating array and scalar in `dtype`, Python's floats included."""
    values = [P.cast(v, dtype) if v.dtype.kind == "f" else v for v in packed.values]
    dtypes = (value.dtype for value in values)
    slots = []
    for slot in packed.layout.slots:
        floating = isinstance(slot, Kind) and next(dtypes).kind == "f"
        slots.append(Kind.SCALAR if floating and slot is Kind.WEAK else slot)
    types = tuple(map(type_of, values))
    return Packed(values, Layout(packed.layout.structure, tuple(slots), types))


def aligned_copy(value: Value) -> np.ndarray:
    """A C-contiguous copy that starts on a cache line."""
    value = np.asarray(value)
    copy = np.ndarray(value.shape, _canonical(value.dtype), aligned_bytes(value.nbytes))
    copy[...] = value
    return copy


def key_of(layout: Layout) -> Hashable:
    """What a recording depends on. The `objects_in` the layout are left to the tape's watch."""
    slots = tuple([None if _is_object(slot) else slot for slot in layout.slots])
    return layout.structure, slots, layout.types


def objects_in(layout: Layout) -> list[Any]:
    return [slot.leaf for slot in layout.slots if isinstance(slot, Static) and _is_object(slot)]


def _is_object(slot: Kind | Static) -> bool:
    return isinstance(slot, Static) and type(slot.leaf) not in _PLAIN


def same_layout(first: Layout, second: Layout) -> bool:
    return first is second or (
        key_of(first) == key_of(second)
        and all(map(operator.is_, objects_in(first), objects_in(second)))
    )


Builder = Callable[[Sequence[np.ndarray]], Any]


def builder(layout: Layout) -> Builder:
    """A function that makes the tree from its values as ndarrays, which it does not copy."""
    return _builder(layout.structure, iter(layout.slots), iter(range(len(layout.types))))


def _builder(structure: trees.Structure, slots: Iterator[Any], places: Iterator[int]) -> Builder:
    kind, extra, children = structure
    if kind is None:
        slot = next(slots)
        if isinstance(slot, Static):
            return lambda values: slot.leaf
        place = next(places)
        if slot is Kind.ARRAY:
            return operator.itemgetter(place)
        if slot is Kind.WEAK:
            return lambda values: values[place].item()
        return lambda values: values[place][()]
    parts = [_builder(child, slots, places) for child in children]
    if kind is tuple and len(parts) == 2:
        first, second = parts
        return lambda values: (first(values), second(values))
    if kind is dict:
        named = list(zip(extra, parts, strict=True))
        return (lambda values: {k: part(values) for k, part in named}) if named else lambda _: {}
    join = structure._container.join
    return lambda values: join(kind, extra, [part(values) for part in parts])


Reader = Callable[[Any], list[Any] | None]


def reader(layout: Layout) -> Reader:
    """A function that gives the values of a tree with this layout, and None for other trees.
    Checking the arrays, even that they are arrays, is left to the executable."""
    types = iter(layout.types)
    slots = [(slot, next(types) if isinstance(slot, Kind) else None) for slot in layout.slots]
    return _reader(layout.structure, iter(slots))


def _read_array(leaf: Any) -> list[Any] | None:
    return [leaf]


def _reader(structure: trees.Structure, slots: Iterator[Any]) -> Reader:
    kind, extra, children = structure
    if kind is None:
        slot, like = next(slots)
        if isinstance(slot, Static):
            return lambda leaf: [] if leaf is slot.leaf else None
        if like.shape:
            return _read_array
        kinds = {Kind.ARRAY: np.ndarray, Kind.SCALAR: like.dtype.type}
        expected = kinds.get(slot, type(like.dtype.type(0).item()))
        return lambda leaf: [np.asarray(leaf)] if type(leaf) is expected else None
    parts = [_reader(child, slots) for child in children]
    count, split = len(parts), structure._container.split
    if kind in (tuple, list) and all(part is _read_array for part in parts):
        return lambda node: [*node] if type(node) is kind and len(node) == count else None

    def read(node: Any) -> list[Any] | None:
        if type(node) is not kind:
            return None
        items, other = split(node)
        items = [*items]
        if other != extra or len(items) != count:
            return None
        values = []
        for part, item in zip(parts, items, strict=True):
            found = part(item)
            if found is None:
                return None
            values += found
        return values

    return read


def floating_dtype(params: Sequence[Any]) -> np.dtype | None:
    """The dtype that a batch is cast to for these leaves: the widest among their arrays."""
    dtypes = [leaf.dtype for leaf in params if not is_weak(leaf) and hasattr(leaf, "dtype")]
    return max(filter(is_differentiable, dtypes), key=lambda dtype: dtype.itemsize, default=None)
