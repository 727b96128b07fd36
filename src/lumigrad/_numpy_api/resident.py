"""What arrays on a device do besides what every traced array does."""

from __future__ import annotations

from typing import SupportsIndex

import numpy as np

from .. import _primitives as P
from .._core import DeviceLevel, DeviceValue, Tracer, concrete, device_of
from .._core.errors import ArgumentError, TraceError
from .._core.typing import Function, Operand
from .array import Traced, TracedArray
from .convert import wrap, wrap_array


def is_resident(item: object) -> bool:
    """Whether `item` is an array or a scalar on a device, and no transformation's."""
    return isinstance(item, Traced) and type(item.value) is DeviceValue


def device_name(self: Traced) -> str:
    return str(device_of(self.value) or "cpu")


def on_device_of(result: Operand, original: Traced) -> Operand:
    """Move a constant `result`, such as that of `np.zeros_like`, to the device of `original`."""
    if type(result) is tuple:
        return tuple([on_device_of(part, original) for part in result])
    if type(result) is np.ndarray:
        value = result
    elif type(result) is TracedArray and not isinstance(result.cell_view.cell.read(), Tracer):
        value = result.value
    else:
        return result
    device = device_of(original.value)
    if device is None or value.dtype.kind not in "biufc":
        return result
    return wrap_array(P.transfer(value, device))


def _resident_value(self: Traced, use: str) -> DeviceValue:
    if not is_resident(self):
        raise TraceError(f"a traced value cannot be {use}. Return it from the function first.")
    return self.value


def to_dlpack(self: Traced, *, copy: bool | None = None, **options: Operand) -> object:
    """The consumer gets a copy, since whatever else holds this value relies on its not changing."""
    value = _resident_value(self, "exported through DLPack")
    if copy is False:
        raise _NoSharing("a device array is exported as a copy. Leave out copy=False.")
    return value.level.export(value).__dlpack__(**options)


class _NoSharing(ArgumentError, BufferError):
    pass


def dlpack_device(self: Traced) -> tuple[int, int]:
    return _resident_value(self, "exported through DLPack").data.__dlpack_device__()


def reduce_for_pickle(self: Traced, protocol: SupportsIndex) -> tuple[Function, tuple[object, ...]]:
    value = _resident_value(self, "pickled")
    return _unpickled, (value.level, concrete(value, "pickle"), isinstance(self, TracedArray))


def _unpickled(device: DeviceLevel, array: np.ndarray, is_array: bool) -> Operand:
    """Pickles of device arrays name this function and its module, so neither may be renamed."""
    return (wrap_array if is_array else wrap)(device.receive(array))
