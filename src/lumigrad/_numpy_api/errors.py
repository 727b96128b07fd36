"""NumPy's and Python's errors, as errors of this library too."""

from typing import NoReturn

import numpy as np

from .._core.errors import (
    ArgumentError,
    ArgumentTypeError,
    BoundsError,
    LumigradError,
)


class AxisError(LumigradError, np.exceptions.AxisError):
    """An axis that the array does not have."""


class RangeError(LumigradError, OverflowError):
    """A Python integer does not fit the dtype that it has to take."""


class DivisionError(LumigradError, ZeroDivisionError):
    """A Python number was divided by zero."""


class NoRule(Exception):
    """A rule raises this for arguments that only NumPy itself can handle. Its text describes
    them."""


_COUNTERPARTS = (
    (np.exceptions.AxisError, AxisError),
    (IndexError, BoundsError),
    (OverflowError, RangeError),
    (ValueError, ArgumentError),
    (TypeError, ArgumentTypeError),
)
NUMPY_ERRORS = tuple(theirs for theirs, _ in _COUNTERPARTS)


def raise_as_ours(error: Exception, what: str) -> NoReturn:
    """Raise one of NUMPY_ERRORS again, as a LumigradError that names the operation."""
    if isinstance(error, LumigradError | np.linalg.LinAlgError):
        raise error
    kind = next(ours for theirs, ours in _COUNTERPARTS if isinstance(error, theirs))
    raise kind(f"{what}: {error}") from error
