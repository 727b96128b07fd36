"""Trees as flat values, in the dtypes that training uses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _devices
from .. import _primitives as P
from .._autodiff.boundary import (
    Kind,
    Layout,
    Static,
    extract_differentiable,
    is_operand,
    same_static,
)
from .._core import (
    FLOAT64,
    DeviceLevel,
    DeviceValue,
    Tracer,
    Value,
    complex_dtype,
    concrete,
    is_differentiable,
    real_dtype,
    trees,
    type_of,
)
from .._numpy_api import is_resident, is_weak, unwrap, wrap_array
from .._tape.buffers import canonical, owned_copy
from .data import UNTRAINED, Reading, flatten_data


class Packed(NamedTuple):
    """A tree, taken apart. Its numbers are values; flags and other objects stay in the layout."""

    values: list[Value]
    layout: Layout

    def tree(self) -> Any:
        """The tree, with arrays that can be written to and share no memory with the values."""
        return self.layout.rebuild(self.values)

    def view(self) -> Any:
        """The tree over the values themselves, which must not be traced."""
        return self._over(lambda v: wrap_array(v) if type(v) is DeviceValue else np.asarray(v))

    def snapshot(self) -> Any:
        """The tree, with read-only copies of the arrays."""
        return self._over(_read_only_copy)

    def _over(self, as_array: Callable[[Value], Any]) -> Any:
        values = iter(self.values)

        def leaf(slot: Kind | Static) -> object:
            if isinstance(slot, Static):
                return slot.leaf
            array = as_array(next(values))
            return array if slot is Kind.ARRAY else array.item() if slot is Kind.WEAK else array[()]

        return self.layout.structure.unflatten(map(leaf, self.layout.slots))

    def owned(self, device: DeviceLevel | None = None) -> Packed:
        return Packed([owned_copy(value, device) for value in self.values], self.layout)


def _read_only_copy(value: Value) -> Any:
    if type(value) is DeviceValue:
        array = wrap_array(value.level.receive(value))
        array.view = array.view._replace(writeable=False)
    else:
        array = np.array(value)
        array.flags.writeable = False
    return array


def pack(tree: object, what: str) -> Packed:
    """`tree` taken apart. Outside a transformation its arrays are not copied."""
    leaves, structure = trees.flatten(tree)
    slots = tuple([Kind.of(leaf) if is_operand(leaf) else Static(leaf) for leaf in leaves])
    values = [unwrap(leaf, what) for leaf in leaves if is_operand(leaf)]
    return Packed(values, Layout(structure, slots, tuple(map(type_of, values))))


def as_arrays(tree: object, what: str, reading: Reading = UNTRAINED) -> Any:
    """A user's data, with everything array-like as an array in a dtype that executors take."""
    leaves, structure = flatten_data(tree, what, reading)
    return structure.unflatten(map(_portable, leaves))


def _portable(leaf: Any) -> object:
    if not hasattr(leaf, "astype"):
        return leaf
    dtype = portable_dtype(leaf.dtype)
    return leaf if leaf.dtype == dtype else leaf.astype(dtype)


def portable_dtype(dtype: np.dtype) -> np.dtype:
    if dtype.kind not in "fc" or is_differentiable(canonical(dtype)):
        return canonical(dtype)
    return FLOAT64 if dtype.kind == "f" else complex_dtype(FLOAT64)


def cast_floats(packed: Packed, dtype: np.dtype) -> Packed:
    """Every floating array and scalar in the real `dtype`, Python's floats included, and every
    complex one in the same precision."""
    wanted = {"f": dtype, "c": complex_dtype(dtype)}
    values = [P.cast(value, wanted.get(value.dtype.kind, value.dtype)) for value in packed.values]
    dtypes = (value.dtype for value in values)
    slots = []
    for slot in packed.layout.slots:
        floating = isinstance(slot, Kind) and next(dtypes).kind in wanted
        slots.append(Kind.SCALAR if floating and slot is Kind.WEAK else slot)
    types = tuple(map(type_of, values))
    return Packed(values, Layout(packed.layout.structure, tuple(slots), types))


def same_layout(first: Layout, second: Layout) -> bool:
    def same_slot(one: Kind | Static, other: Kind | Static) -> bool:
        if isinstance(one, Static) and isinstance(other, Static):
            return same_static(one.leaf, other.leaf)
        return one is other

    return first is second or (
        (first.structure, first.types) == (second.structure, second.types)
        and all(map(same_slot, first.slots, second.slots))
    )


def choose(finite: Value, new: Packed, old: Packed) -> Packed:
    """`new` if the step counts, and otherwise `old`."""
    if not (isinstance(finite, Tracer) and same_layout(new.layout, old.layout)):
        return new if concrete(finite, "skipping a step") else old
    pairs = zip(new.values, old.values, strict=True)
    return Packed([chosen(finite, *pair) for pair in pairs], old.layout)


def chosen(finite: Value, new: Value, old: Value) -> Value:
    """Like `choose`, for one value of a step that is not known to be skipped."""
    if new is old or not isinstance(finite, Tracer):
        return new
    return P.select(P.broadcast_to(finite, new.shape), new, old)


def floating_dtype(params: Sequence[Any]) -> np.dtype | None:
    """The real dtype that a batch is cast to for these leaves: the widest among their arrays."""
    dtypes = [leaf.dtype for leaf in params if not is_weak(leaf) and hasattr(leaf, "dtype")]
    reals = map(real_dtype, filter(is_differentiable, dtypes))
    return max(reals, key=lambda dtype: dtype.itemsize, default=None)


def chosen_device(device: Any, params: Any) -> _devices.Device:
    if device is not None:
        return _devices.device(device)
    return _devices.get_device([leaf for leaf in trees.leaves(params) if is_resident(leaf)])


def packed_params(params: Any, device: _devices.Device) -> tuple[Packed, Any]:
    """The parameters and the dtype of batches, which Python's floats among them adopt."""
    dtype = floating_dtype(trees.leaves(params)) or FLOAT64
    params = trees.map_leaves(
        lambda leaf: (
            np.result_type(dtype, leaf).type(leaf) if type(leaf) in (float, complex) else leaf
        ),
        params,
    )
    return Packed(*extract_differentiable(device(params), "TrainState: params")), dtype
