"""Turning a traced object into a Python number or a plain array, which needs its real value."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from functools import partial
from types import FrameType

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .. import _primitives as P
from .._core import Tracer, Value, concrete
from .._core.advice import TO_ARRAY, TO_NUMBER
from .._core.bytecode import returns_result
from .._core.diagnosis import Untraceable
from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.origins import package_of
from .._core.substituted import WRAP_IT
from .._core.tracebacks import warn
from .._core.typing import DTypeLike
from . import text
from .array import Traced, TracedArray, TracedScalar
from .convert import concrete_if_possible, wrap
from .resident import is_resident
from .ufunc_rules import truth

PYTHON_BRANCH = "a Python branch on a traced value"


class _Branches(threading.local):
    """How often this thread has branched on a traced value."""

    count = 0


branches = _Branches()


def to_bool(self: Traced) -> bool:
    if self.size != 1:
        raise ArgumentError(
            f"the truth value of an array of shape {self.shape} is ambiguous. Use a.any() or "
            "a.all(), or np.where to choose element by element."
        )
    branches.count += 1
    return bool(concrete(truth(self.value), PYTHON_BRANCH))


def _single(self: Traced, use: str) -> Value:
    if self.size != 1:
        raise ArgumentTypeError(f"{use}: expected one element, got shape {self.shape}.")
    return P.reshape(self.value, ())


def to_int(self: Traced) -> int:
    # Only the whole part matters, and that has no derivative to cut.
    value = _single(self, "int(x)")
    if (shown := text.number_to_show(value, sys._getframe(1))) is not None:
        return int(shown)
    return int(concrete(P.trunc(value) if value.dtype.kind == "f" else value, "int(x)"))


def to_float(self: Traced) -> float:
    value = _single(self, "float(x)")
    shown = text.number_to_show(value, sys._getframe(1))
    return float(concrete(value, TO_NUMBER) if shown is None else shown)


def to_complex(self: Traced) -> complex:
    value = _single(self, "complex(x)")
    return complex(concrete(value, TO_NUMBER) if value.dtype.kind == "c" else to_float(self))


def to_index(self: Traced) -> int:
    if self.shape or self.dtype.kind not in ("biu" if self.weak else "iu"):
        raise ArgumentTypeError(
            f"expected an integer scalar, got a traced {self.dtype} of shape {self.shape}."
        )
    return int(concrete(self.value, "a size, a range or an index into plain data"))


def _stays_an_object(scalar: Traced, use: str) -> bool:
    """Whether a value without axes should go into an array of objects, where it stays traced. An
    integer gives its real value if it can, or `np.arange(n)` would be an array of objects. So does
    a complex number, since NumPy takes an array of objects for a real one."""
    if is_resident(scalar):
        return False
    if scalar.dtype.kind in "iuc" and concrete_if_possible(scalar.value, use) is not None:
        return False
    if scalar.dtype.kind == "c":
        warn(
            "traced complex numbers went into an array of objects, which NumPy takes for real: its "
            ".real, .imag and norm are wrong. Write np.stack([a, b]) for np.array([a, b]), or "
            "wrap the function in lg.traceable."
        )
    return True


def _returns_to_us(frame: FrameType) -> bool:
    """Whether the user's code is in a call whose result goes straight to a transformation."""
    caller = frame.f_back
    return (
        caller is not None
        and package_of(caller.f_globals.get("__name__")) == "lumigrad"
        and returns_result(frame.f_code, frame.f_lasti)
    )


def scalar_array_method(self: TracedScalar) -> Callable[..., np.ndarray]:
    """A scalar's `__array__`, as a property. A float or a boolean has none, so NumPy keeps it as an
    object, and `np.array([a, b])` stays traced."""
    kind = self.dtype.kind
    stays = kind in "bf" or (kind == "c" and _returns_to_us(sys._getframe(1)))
    if stays and not is_resident(self):
        self.in_objects = kind != "c"
        raise AttributeError("__array__")
    return partial(to_array, self)


def to_array(self: Traced, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
    scalar = not self.shape and isinstance(self.value, Tracer)
    if scalar and np.dtype(dtype or object) == object and _stays_an_object(self, TO_ARRAY):
        holder = np.empty((), object)
        holder.reshape(1)[0] = wrap(self.value)
        return holder
    if type(self) is TracedArray and sys._getframe(1).f_code is as_strided.__code__:
        view = self.cell_view
        if view.slicing or view.path or not view.contiguous:
            # Its strides may lead beyond the view, and so out of the copy that is made here.
            raise Untraceable(
                "as_strided got a view of a traced array",
                f"Use np.lib.stride_tricks.sliding_window_view. {WRAP_IT}",
            )
    array = np.array(concrete(self.value, TO_ARRAY), dtype)
    # np.asarray would share memory. A write to this copy would be lost, so it is refused.
    array.flags.writeable = bool(copy) or array.dtype != self.dtype
    return array
