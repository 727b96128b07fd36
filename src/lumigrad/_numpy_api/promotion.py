"""Casts that NumPy's rules of promotion call for, which `explain` reports."""

import numpy as np

from .. import _primitives as P
from .._core import FLOAT32, FLOAT64, Tracer, Value, active


def promoted_to(value: Value, dtype: np.dtype) -> Value:
    """`value` in the dtype that the user's operands ask for. Where the library widens a value for
    its own accuracy, it calls `P.cast`, since the user can do nothing about that."""
    # A widened scalar costs nothing.
    if value.shape and (value.dtype, dtype) == (FLOAT32, FLOAT64) and isinstance(value, Tracer):
        for level in active.levels[:1]:
            level.promotions.append((value.shape, level.user_lines()[:1]))
    return P.cast(value, dtype)
