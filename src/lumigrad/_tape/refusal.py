"""The exception for a function that cannot be recorded."""

import numpy as np

from .._core.diagnosis import Untraceable, clearer_error
from .._core.substituted import WRAP_IT
from .._numpy_api import Traced


class Unrecordable(BaseException):
    """A replay could not stand in for this function. It passes through the user's code, whose
    `except Exception` must not swallow it."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix


def as_unrecordable(error: Exception) -> Unrecordable | None:
    """A refusal, if a function raised `error` only because its values were traced."""
    found = clearer_error(error) or error
    # One that a transformation inside has diagnosed would come again in an eager run.
    is_new = found is not error or error.__cause__ is None
    if isinstance(found, Untraceable) and is_new and not isinstance(found, IndexError):
        return Unrecordable(found.cause, found.fix)
    if type(error) is AttributeError and isinstance(error.obj, Traced):
        if hasattr(np.ndarray, error.name or "") and error.obj.shape:
            return Unrecordable(f"a traced array has no {error.name!r}", "Use it outside.")
    elif type(error) is ValueError and "read-only" in str(error):
        return Unrecordable(
            "it writes to a read-only array, which np.asarray of a traced array is",
            f"Leave out np.asarray, or write np.asarray(x, like=x). {WRAP_IT}",
        )
    return None
