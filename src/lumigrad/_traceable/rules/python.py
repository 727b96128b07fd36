"""`float(x)`, `complex(x, y)` and `type(x)`."""

import numpy as np

from ..._core import FLOAT64, Value
from ..._core.errors import ArgumentTypeError
from ..._core.typing import Operand
from ..._numpy_api import TracedArray, TracedScalar, as_array, unwrap, wrap
from ..._numpy_api.convert import converted
from ..proxies import Proxy, TracedObject

__all__: list[str] = []


def float_(number: Value) -> Value:
    value = unwrap(number)
    if value.shape or value.dtype.kind == "c":
        raise ArgumentTypeError(
            f"expected one real number, got {value.dtype} of shape {value.shape}."
        )
    return wrap(converted(number, FLOAT64), weak=True)


def complex_(real: Value = 0.0, imag: Value = 0.0) -> Value:
    number = as_array(real).astype(np.complex128) + 1j * as_array(imag).astype(np.complex128)
    return wrap(unwrap(number.reshape(())), weak=True)


def type_(item: Operand) -> type:
    """The class that the plain call would see."""
    if type(item) is TracedScalar:
        return type(item.dtype.type(0).item()) if item.weak else item.dtype.type
    if issubclass(type(item), TracedObject):
        return item.stands_for or type(item)
    return np.ndarray if type(item) in (Proxy, TracedArray) else type(item)
