"""The errors and warnings that the library raises."""

import threading

import numpy as np

from .types import ArrayType


class LumigradError(Exception):
    """The base of every error that Lumigrad raises."""


class _TraceErrors(threading.local):
    """Each TraceError that was made while a transformation ran on this thread. If that then ends
    without an error, some code has caught them, and its `Level` warns of it."""

    made: list[Exception] | None = None  # None outside transformations


trace_errors = _TraceErrors()


class TraceError(LumigradError, TypeError):
    """An operation on a traced value would cut a derivative or cannot be recorded."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        if trace_errors.made is not None:
            trace_errors.made.append(self)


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


# The errors that depend on the numbers in a sound program: a failed factorisation, a loop that
# cannot reach its end, NaN, overflow, division by zero. A solver may retry with a shorter step.
NUMERICAL_FAILURES = (ArithmeticError, np.linalg.LinAlgError)


def mismatch_error(first: ArrayType, second: ArrayType, message: str) -> LumigradError:
    """The error for two types that should be equal. It blames the dtype if the shapes agree."""
    return (ArgumentTypeError if first.shape == second.shape else ShapeError)(message)
