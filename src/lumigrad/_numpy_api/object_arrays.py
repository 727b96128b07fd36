"""Noticing when an array of objects, such as np.array([a, b]) of traced numbers, turns complex.

NumPy takes such an array for a real one, and never asks its items for `.real` or `.imag`.
Arithmetic on the array is the last thing that reaches them, one item at a time.
"""

from collections.abc import Iterable

from .._core.tracebacks import warn
from .._core.typing import ResultT
from .array import TracedScalar


def track_object_items(result: ResultT, operands: Iterable[object]) -> ResultT:
    """Mark `result` as an item of an array of objects if one of `operands` is one, and return
    it."""
    if not isinstance(result, TracedScalar):
        return result
    if any(type(item) is TracedScalar and item.in_objects for item in operands):
        if result.dtype.kind == "c":
            warn(
                "a traced number from an array of objects became complex. If the whole array did, "
                "as in 1j * np.array([a, b]), its .real, .imag and norm are wrong. Write "
                "np.stack([a, b]) for np.array([a, b]), or wrap the function in lg.traceable."
            )
        else:
            result.in_objects = True
    return result
