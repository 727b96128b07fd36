"""Each elementwise ufunc in terms of primitives.

A rule gets values of one shape, in the dtypes of the loop that NumPy would run.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable

import numpy as np

from .. import _primitives as P
from .._core import BOOL, FLOAT64, INT64, Value, full
from .._core.errors import ArgumentError
from .._primitives import bessel, special

UfuncRule = Callable[..., Value]


def truth(x: Value) -> Value:
    return x if x.dtype == BOOL else P.not_equal(x, 0)


def _same(x: Value) -> Value:
    return x


def _by_kind(
    floating: UfuncRule, integer: UfuncRule, boolean: UfuncRule | None = None
) -> UfuncRule:
    rules = {"f": floating, "c": floating, "i": integer, "u": integer, "b": boolean or integer}
    return lambda *values: rules[values[0].dtype.kind](*values)


def _always(answer: bool) -> UfuncRule:
    return lambda x: full(x.shape, answer, BOOL)


def _logical(operation: UfuncRule) -> UfuncRule:
    return lambda *values: operation(*map(truth, values))


def _comparison(compare: UfuncRule, swapped: bool = False) -> UfuncRule:
    def rule(x: Value, y: Value) -> Value:
        x, y = (y, x) if swapped else (x, y)
        if x.dtype == y.dtype:
            return compare(x, y)
        # int64 against uint64. Rounding keeps the order of a negative and an unsigned number.
        negative = P.less(x if x.dtype == INT64 else y, 0)
        rounded = compare(P.cast(x, FLOAT64), P.cast(y, FLOAT64))
        return P.select(negative, rounded, compare(P.cast(x, np.uint64), P.cast(y, np.uint64)))

    return rule


def _scaled(factor: float) -> UfuncRule:
    return lambda x: P.multiply(x, factor)


def is_infinite(x: Value) -> Value:
    if x.dtype.kind == "c":
        return P.bitwise_or(is_infinite(P.real(x)), is_infinite(P.imag(x)))
    return P.equal(P.absolute(x), math.inf)


def _sign(x: Value) -> Value:
    if x.dtype.kind != "c":
        return P.sign(x)
    # An infinite number points along its infinite part, and 0 has no direction.
    size, vanishes = P.magnitude(x), P.equal(x, 0)

    def direction(part: Value) -> Value:
        far = P.select(is_infinite(part), P.sign(part), 0)
        near = P.select(vanishes, 0, P.divide(part, P.select(vanishes, 1, size)))
        return P.select(is_infinite(x), far, near)

    return P.by_parts(direction, x)


def _ignoring_nan(extreme: UfuncRule) -> UfuncRule:
    return lambda x, y: extreme(P.select(P.is_nan(x), y, x), P.select(P.is_nan(y), x, y))


def _log_add(exponential: UfuncRule, scale: float) -> UfuncRule:
    # Either branch is the whole function, so every derivative is right where they meet.
    def rule(x: Value, y: Value) -> Value:
        ordered = P.less(x, y)
        high, low = P.select(ordered, y, x), P.select(ordered, x, y)
        gap = P.select(P.bitwise_and(P.equal(x, y), is_infinite(x)), 0, P.subtract(low, high))
        excess = P.log1p(exponential(gap))
        return P.add(high, excess if scale == 1 else P.multiply(excess, scale))

    return rule


def _integer_power(x: Value, y: Value) -> Value:
    if y.dtype.kind == "i" and 0 not in y.shape:
        lowest = P.reduce_min(y, range(len(y.shape)))
        message = "np.power: integers to negative integer powers are not allowed, got {}."
        P.check(P.less_equal(0, lowest), P.Failure(ArgumentError, message), lowest)
    return P.power(x, y)


def _integer_reciprocal(x: Value) -> Value:
    return P.cast(P.divide(1, P.cast(x, FLOAT64)), x.dtype)


def _heaviside(x: Value, at_zero: Value) -> Value:
    return P.select(P.equal(x, 0), at_zero, P.maximum(P.sign(x), 0))


def _modf(x: Value) -> tuple[Value, Value]:
    whole = P.trunc(x)
    # Either way round gives the fraction, and a zero of the right sign, with a slope of one.
    fraction = P.select(_signbit(x), P.negative(P.subtract(whole, x)), P.subtract(x, whole))
    return P.select(is_infinite(x), P.copysign(0, whole), fraction), whole


def _signbit(x: Value) -> Value:
    return P.less(P.copysign(1, P.stop_gradient(x)), 0)


def _ldexp(x: Value, exponent: Value) -> Value:
    # In three steps, since 2 ** exponent alone can overflow where the result does not.
    exponent = P.maximum(P.minimum(P.cast(exponent, INT64), 3000), -3000)
    third = P.floor_divide(exponent, 3)
    wide = P.cast(x, FLOAT64)
    for part in (third, third, P.subtract(exponent, P.add(third, third))):
        bits = P.left_shift(P.add(part, 1023), 52)
        wide = P.multiply(wide, P.bitcast(bits, to=FLOAT64))
    return P.cast(wide, x.dtype)


def _frexp(x: Value) -> tuple[Value, Value]:
    exponent = P.binary_exponent(x)
    return _ldexp(x, P.negative(exponent)), exponent


def _log_expit(x: Value) -> Value:
    negative = P.less(x, 0)
    excess = P.log1p(P.exp(P.select(negative, x, P.negative(x))))
    return P.subtract(P.select(negative, x, 0), excess)


def _logit(x: Value) -> Value:
    # Near one half the quotient is near one, and its logarithm would lose digits.
    central = P.less(P.absolute(P.subtract(x, 0.5)), 0.2)
    near = P.multiply(P.arctanh(P.select(central, P.subtract(P.add(x, x), 1), 0)), 2)
    return P.select(central, near, P.log(P.divide(x, P.subtract(1, x))))


def _of_order(function: UfuncRule, order: int) -> UfuncRule:
    return lambda x: function(full(x.shape, order, x.dtype), x)


_DIRECT = (
    "subtract negative divide floor_divide remainder fmod copysign invert bitwise_and "
    "bitwise_or bitwise_xor left_shift right_shift sqrt cbrt exp exp2 expm1 log log2 log10 log1p "
    "sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh arctan2 hypot "
    "gcd nextafter spacing bitwise_count"
)

NUMPY_RULES: dict[str, UfuncRule] = {
    **{name: getattr(P, name) for name in _DIRECT.split()},
    "add": _by_kind(P.add, P.add, P.bitwise_or),
    "multiply": _by_kind(P.multiply, P.multiply, P.bitwise_and),
    "maximum": _by_kind(P.maximum, P.maximum, P.bitwise_or),
    "minimum": _by_kind(P.minimum, P.minimum, P.bitwise_and),
    "fmax": _by_kind(_ignoring_nan(P.maximum), P.maximum, P.bitwise_or),
    "fmin": _by_kind(_ignoring_nan(P.minimum), P.minimum, P.bitwise_and),
    "sign": _sign,
    "rint": lambda x: P.by_parts(P.rint, x),
    "absolute": _by_kind(P.magnitude, P.absolute, _same),
    "fabs": P.absolute,
    "positive": _same,
    "conjugate": P.conjugate,
    "square": P.square,
    "reciprocal": _by_kind(lambda x: P.divide(1, x), _integer_reciprocal),
    "power": _by_kind(P.power, _integer_power),
    "float_power": P.power,
    "floor": _by_kind(P.floor, _same),
    "ceil": _by_kind(P.ceil, _same),
    "trunc": _by_kind(P.trunc, _same),
    "divmod": lambda x, y: (P.floor_divide(x, y), P.remainder(x, y)),
    "modf": _modf,
    "frexp": _frexp,
    "ldexp": _ldexp,
    "lcm": lambda x, y: P.multiply(P.floor_divide(P.absolute(x), P.gcd(x, y)), P.absolute(y)),
    "heaviside": _heaviside,
    "logaddexp": _log_add(P.exp, 1),
    "logaddexp2": _log_add(P.exp2, 1 / math.log(2)),
    "deg2rad": _scaled(math.pi / 180),
    "radians": _scaled(math.pi / 180),
    "rad2deg": _scaled(180 / math.pi),
    "degrees": _scaled(180 / math.pi),
    "equal": _comparison(P.equal),
    "not_equal": _comparison(P.not_equal),
    "less": _comparison(P.less),
    "less_equal": _comparison(P.less_equal),
    "greater": _comparison(P.less, swapped=True),
    "greater_equal": _comparison(P.less_equal, swapped=True),
    "logical_and": _logical(P.bitwise_and),
    "logical_or": _logical(P.bitwise_or),
    "logical_xor": _logical(P.bitwise_xor),
    "logical_not": _logical(P.invert),
    "isnan": _by_kind(P.is_nan, _always(False)),
    "isinf": _by_kind(is_infinite, _always(False)),
    "isfinite": _by_kind(P.is_finite, _always(True)),
    "signbit": _signbit,
}

_SPECIAL = (
    "erf erfc erfcx erfinv ndtr ndtri log_ndtr gamma gammaln psi gammainc beta betaln betainc "
    "gammaincc expit xlogy xlog1py entr rel_entr"
)

SCIPY_RULES: dict[str, UfuncRule] = {
    **{name: getattr(P, name) for name in ("expm1", "log1p", "cbrt")},
    **{name: getattr(special, name) for name in _SPECIAL.split()},
    **{name: getattr(bessel, name) for name in ("i0", "i1", "i0e", "i1e", "j0", "j1")},
    **{name: getattr(bessel, name) for name in ("jv", "yv", "iv", "kv")},
    "y0": _of_order(bessel.yv, 0),
    "y1": _of_order(bessel.yv, 1),
    "k0": _of_order(bessel.kv, 0),
    "k1": _of_order(bessel.kv, 1),
    "logit": _logit,
    "log_expit": _log_expit,
}


def find_rule(ufunc: np.ufunc) -> UfuncRule | None:
    """The rule for one of NumPy's or SciPy's ufuncs. A caller that holds one of SciPy's has
    imported SciPy already, so that is never imported here."""
    name = ufunc.__name__
    if getattr(np, name, None) is ufunc:
        return NUMPY_RULES.get(name)
    if getattr(sys.modules.get("scipy.special"), name, None) is ufunc:
        return SCIPY_RULES.get(name)
    return None
