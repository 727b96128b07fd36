"""The `cmath` module."""

from collections.abc import Callable

import numpy as np

from ..._core import Value
from ..._core.typing import Operand
from .python import complex_, float_

_SAME_NAME = ("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "sqrt")
__all__ = [*_SAME_NAME, "log", "phase", "rect"]


def _lifted(function: Callable[[Operand], Operand]) -> Callable[[Operand], Operand]:
    return lambda z: function(complex_(z))


globals().update({name: _lifted(getattr(np, name)) for name in _SAME_NAME})


def log(z: Value, base: Value = None) -> Value:
    return np.log(complex_(z)) / (1.0 if base is None else np.log(complex_(base)))


def phase(z: Value) -> Value:
    return float_(np.angle(z))


def rect(r: Value, phi: Value) -> Value:
    return complex_(r * np.cos(phi), r * np.sin(phi))
