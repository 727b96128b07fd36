"""The `math` module: NumPy's functions on Python floats, with Python's errors."""

from collections.abc import Callable, Iterable
from functools import reduce

import numpy as np

from ... import _primitives as P
from ..._core import Value
from ..._core.errors import ArgumentError
from ..._numpy_api import unwrap, wrap
from .python import float_

Rule = Callable[..., Value]


def _lifted(function: Rule, is_outside: Rule | None = None) -> Rule:
    def rule(*numbers: Value) -> Value:
        operands = [float_(number) for number in numbers]
        if is_outside is not None:
            failure = P.Failure(ArgumentError, "math domain error")
            P.check(unwrap(np.logical_not(is_outside(*operands))), failure)
        return wrap(unwrap(function(*operands)), weak=True)

    return rule


def _special(name: str) -> Rule:
    def function(x: Value) -> Value:
        import scipy.special

        return getattr(scipy.special, name)(x)

    return function


def _is_pole(x: Value) -> Value:
    return (x <= 0) & (np.floor(x) == x)


def _has_no_real_power(x: Value, y: Value) -> Value:
    return ((x < 0) & (np.floor(y) < y)) | ((x == 0) & (y < 0))


_SAME_NAME = (
    "sin cos tan sinh cosh tanh exp exp2 expm1 cbrt fabs copysign degrees radians isnan isinf "
    "isfinite"
)
_RULES = {name: _lifted(getattr(np, name)) for name in _SAME_NAME.split()} | {
    "asin": _lifted(np.arcsin, lambda x: abs(x) > 1),
    "acos": _lifted(np.arccos, lambda x: abs(x) > 1),
    "atan": _lifted(np.arctan),
    "atan2": _lifted(np.arctan2),
    "asinh": _lifted(np.arcsinh),
    "acosh": _lifted(np.arccosh, lambda x: x < 1),
    "atanh": _lifted(np.arctanh, lambda x: abs(x) >= 1),
    "log2": _lifted(np.log2, lambda x: x <= 0),
    "log10": _lifted(np.log10, lambda x: x <= 0),
    "log1p": _lifted(np.log1p, lambda x: x <= -1),
    "sqrt": _lifted(np.sqrt, lambda x: x < 0),
    "pow": _lifted(np.power, _has_no_real_power),
    "fmod": _lifted(np.fmod, lambda x, y: y == 0),
    "hypot": _lifted(lambda *sides: reduce(np.hypot, sides, 0.0)),
    "erf": _lifted(_special("erf")),
    "erfc": _lifted(_special("erfc")),
    "gamma": _lifted(_special("gamma"), _is_pole),
    "lgamma": _lifted(_special("gammaln"), _is_pole),
}
globals().update(_RULES)
__all__ = [*_RULES, "dist", "fsum", "isclose", "log"]

_natural_log = _lifted(np.log, lambda x: x <= 0)


def log(x: Value, base: Value = None) -> Value:
    return _natural_log(x) if base is None else _natural_log(x) / _natural_log(base)


def dist(p: Iterable[Value], q: Iterable[Value]) -> Value:
    return _RULES["hypot"](*[a - b for a, b in zip(p, q, strict=True)])


def fsum(numbers: Iterable[Value]) -> Value:
    """Neumaier's compensated sum, since callers of `fsum` expect terms to cancel."""
    total = lost = float_(0.0)
    for number in map(float_, numbers):
        new = total + number
        error = np.where(abs(total) >= abs(number), (total - new) + number, (number - new) + total)
        total, lost = new, lost + np.where(np.isfinite(new), error, 0.0)
    return float_(total + lost)


def isclose(a: Value, b: Value, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    allowed = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return bool((a == b) | (np.isfinite(a - b) & (abs(a - b) <= allowed)))
