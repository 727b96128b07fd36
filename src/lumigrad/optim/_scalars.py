"""Arithmetic on hyperparameters and steps, which are plain numbers in eager code and traced ones
in a compiled step."""

from typing import cast

import numpy as np

from .. import _primitives as P
from .._core import FLOAT64
from .._core.typing import Operand, Scalar
from .._numpy_api import Traced, TracedScalar


def weak_scalar(number: Operand) -> float:
    """`number` as a Python float, traced or not: it has 64 bits, but never widens an array."""
    if isinstance(number, Traced):
        return cast(float, TracedScalar(float64_scalar(number).value, weak=True))
    return float(number)


def float64_scalar(number: Operand) -> Operand:
    """`number` as a NumPy float64, traced or not. Powers and quotients are worked out in these,
    since those of Python floats would compile to checks for Python's exceptions."""
    if isinstance(number, Traced):
        return TracedScalar(P.cast(number.value, FLOAT64))
    return np.float64(number)


def select_scalar(condition: Operand, if_true: Scalar, if_false: Scalar) -> float:
    """One of two scalars, without a branch that would need a recording for each side."""
    return weak_scalar(np.where(condition, if_true, if_false))


def is_known_zero(number: object) -> bool:
    """Whether a term can be left out. A traced zero cannot: it may be adjusted later."""
    return not isinstance(number, Traced) and number == 0
