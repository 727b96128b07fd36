"""The errors and warnings that the library raises."""

import threading

import numpy as np

from .types import ArrayType


class LumigradError(Exception):
    """The base of every error that Lumigrad raises."""


class _Refusals(threading.local):
    # Each TraceError that was made during the outermost running transformation, if any.
    made: list[Exception] | None = None


refusals = _Refusals()


class TraceError(LumigradError, TypeError):
    """An operation on a traced value would cut a derivative or cannot be recorded."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        if refusals.made is not None:
            refusals.made.append(self)


class ArgumentError(LumigradError, ValueError):
    """An argument has a value that the operation cannot use."""


class ShapeError(ArgumentError):
    """Shapes do not fit together."""


class ArgumentTypeError(LumigradError, TypeError):
    """An argument has the wrong type, dtype or structure."""


class BoundsError(LumigradError, IndexError):
    """An index is out of range or malformed."""


class NonFiniteError(LumigradError, ValueError, FloatingPointError):
    """A loss or gradient is NaN or infinite."""


class OutOfMemoryError(LumigradError, MemoryError):
    """A compiled function cannot get the memory for its intermediate arrays."""


class DeviceMismatchError(ArgumentError):
    """One operation got arrays that are on different devices."""


class DeviceUnavailableError(ArgumentError, RuntimeError):
    """A device's hardware, or the library that drives it, is missing."""


class GraphError(LumigradError, TypeError):
    """A graph is ill-typed, which is a fault in the library."""


class FallbackWarning(UserWarning):
    """A compiled function cannot be replayed safely and runs eagerly."""


# What the values cause and the program does not: a failed factorisation, a loop or a solver that
# cannot reach its end, NaN, overflow, division by zero. A shorter step may avoid these.
NUMERICAL_FAILURES = (ArithmeticError, np.linalg.LinAlgError)


def mismatch_error(first: ArrayType, second: ArrayType, message: str) -> LumigradError:
    """The error for two types that should be equal. It blames the dtype if the shapes agree."""
    return (ArgumentTypeError if first.shape == second.shape else ShapeError)(message)
