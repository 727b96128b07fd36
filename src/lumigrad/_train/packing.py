"""Trees as flat lists of values, and the dtypes and the device that training uses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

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
from .._core.typing import Params, Tree
from .._numpy_api import is_resident, is_weak, unwrap, wrap_array
from .._tape.buffers import owned_copy


class Packed(NamedTuple):
    """A tree, taken apart. Its numbers are values; flags and other objects stay in the layout."""

    values: list[Value]
    layout: Layout

    def tree(self) -> Tree:
        """The tree, with arrays that can be written to and share no memory with the values."""
        return self.layout.rebuild(self.values)

    def view(self) -> Tree:
        """The tree over the values themselves, which must not be traced."""
        return self._over(lambda v: wrap_array(v) if type(v) is DeviceValue else np.asarray(v))

    def snapshot(self) -> Tree:
        """The tree, with read-only copies of the arrays."""
        return self._over(_read_only_copy)

    def _over(self, as_array: Callable[[Value], Tree]) -> Tree:
        values = iter(self.values)

        def leaf(slot: Kind | Static) -> object:
            if isinstance(slot, Static):
                return slot.leaf
            array = as_array(next(values))
            return array if slot is Kind.ARRAY else array.item() if slot is Kind.WEAK else array[()]

        return self.layout.structure.unflatten(map(leaf, self.layout.slots))

    def owned(self, device: DeviceLevel | None = None) -> Packed:
        return Packed([owned_copy(value, device) for value in self.values], self.layout)


def _read_only_copy(value: Value) -> Tree:
    if type(value) is DeviceValue:
        array = wrap_array(value.level.receive(value))
        array.cell_view = array.cell_view._replace(writeable=False)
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


def select_packed(finite: Value, new: Packed, old: Packed) -> Packed:
    """`new` if the step is `finite`, and otherwise `old`."""
    if not (isinstance(finite, Tracer) and same_layout(new.layout, old.layout)):
        return new if concrete(finite, "skipping a step") else old
    pairs = zip(new.values, old.values, strict=True)
    return Packed([select_value(finite, *pair) for pair in pairs], old.layout)


def select_value(finite: Value, new: Value, old: Value) -> Value:
    """Like `select_packed`, for one value. An untraced `finite` must be true."""
    if new is old or not isinstance(finite, Tracer):
        return new
    return P.select(P.broadcast_to(finite, new.shape), new, old)


def floating_dtype(params: Sequence[Tree]) -> np.dtype | None:
    """The real dtype that a batch is cast to for these leaves: the widest among their arrays."""
    dtypes = [leaf.dtype for leaf in params if not is_weak(leaf) and hasattr(leaf, "dtype")]
    reals = map(real_dtype, filter(is_differentiable, dtypes))
    return max(reals, key=lambda dtype: dtype.itemsize, default=None)


def chosen_device(device: str | _devices.Device | None, params: Params) -> _devices.Device:
    if device is not None:
        return _devices.device(device)
    return _devices.get_device([leaf for leaf in trees.leaves(params) if is_resident(leaf)])


def packed_params(params: Params, device: _devices.Device) -> tuple[Packed, np.dtype]:
    """The parameters and the dtype of batches, which Python's floats among them adopt."""
    dtype = floating_dtype(trees.leaves(params)) or FLOAT64
    params = trees.map_leaves(
        lambda leaf: (
            np.result_type(dtype, leaf).type(leaf) if type(leaf) in (float, complex) else leaf
        ),
        params,
    )
    return Packed(*extract_differentiable(device(params), "TrainState: params")), dtype
