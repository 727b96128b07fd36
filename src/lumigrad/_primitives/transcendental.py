"""Elementwise functions of floating values, beyond arithmetic."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from .._core import Primitive, Tracer, Value, compact
from .elementwise import (
    Elementwise,
    add,
    add_tangents,
    bitwise_and,
    define_elementwise,
    divide,
    equal,
    integer_power,
    less,
    multiply,
    negative,
    select,
    square,
    subtract,
)
from .series import with_value
from .singular import define_with_infinite_slope, singular_at, sqrt, strong_divide


def _unary(
    name: str,
    slope: Callable[[Value, Value], Value],
    evaluate: Callable[..., np.ndarray] | None = None,
) -> Elementwise:
    """`slope(x, result)` is the derivative."""
    return define_elementwise(
        name, evaluate or getattr(np, name), lambda t, r, x: multiply(t, slope(x, r))
    )


def _root_of_one_plus_square(x: Value) -> Value:
    return sqrt(add(square(x), 1)) if x.dtype.kind == "c" else hypot(x, 1)


def _one_minus_square(x: Value) -> Value:
    # The product is exact near one, and the difference's derivative is near zero.
    return with_value(subtract(1, square(x)), multiply(subtract(1, x), add(1, x)))


cbrt = define_with_infinite_slope("cbrt", 1 / 3, lambda x, r: square(r))
exp: Elementwise = _unary("exp", lambda x, r: r)
exp2 = _unary("exp2", lambda x, r: multiply(r, math.log(2)))
expm1 = _unary("expm1", lambda x, r: exp(x))
log = define_elementwise("log", np.log, lambda t, r, x: divide(t, x))
log2 = _unary("log2", lambda x, r: divide(1 / math.log(2), x))
log10 = _unary("log10", lambda x, r: divide(1 / math.log(10), x))
log1p = define_elementwise("log1p", np.log1p, lambda t, r, x: divide(t, add(x, 1)))
sin: Elementwise = _unary("sin", lambda x, r: cos(x))
cos: Elementwise = _unary("cos", lambda x, r: negative(sin(x)))
tan = _unary("tan", lambda x, r: add(square(r), 1))
sinh: Elementwise = _unary("sinh", lambda x, r: cosh(x))
cosh: Elementwise = _unary("cosh", lambda x, r: sinh(x))
tanh = _unary("tanh", lambda x, r: subtract(1, square(r)))


def _on_branch(root: Value, function: Elementwise, result: Value) -> Value:
    """`root`, which is `function(result)`. On a complex branch cut a square root may take the other
    side than the result did, since arithmetic loses the sign of a zero."""
    return select(equal(root, 0), root, function(result)) if root.dtype.kind == "c" else root


arcsin = define_with_infinite_slope(
    "arcsin", 1, lambda x, r: _on_branch(sqrt(_one_minus_square(x)), cos, r)
)
arccos = define_with_infinite_slope(
    "arccos", -1, lambda x, r: _on_branch(sqrt(_one_minus_square(x)), sin, r)
)
arctan = _unary("arctan", lambda x, r: divide(1, add(square(x), 1)))
arcsinh = _unary(
    "arcsinh", lambda x, r: divide(1, _on_branch(_root_of_one_plus_square(x), cosh, r))
)
arccosh = define_with_infinite_slope(
    "arccosh", 1, lambda x, r: _on_branch(multiply(sqrt(subtract(x, 1)), sqrt(add(x, 1))), sinh, r)
)
arctanh = _unary("arctanh", lambda x, r: divide(1, _one_minus_square(x)))


def _logistic_evaluate(x: np.ndarray) -> np.ndarray:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


logistic = _unary("logistic", lambda x, r: multiply(r, subtract(1, r)), _logistic_evaluate)


def _power_jvp(
    primitive: Primitive, primals: Sequence[Value], tangents: Sequence[Value | None]
) -> tuple[Value, Value | None]:
    (x, y), (dx, dy) = primals, tangents
    result = primitive.bind(x, y)
    # 0 ** y does not depend on y.
    by_exponent = None if dy is None else multiply(dy, multiply(result, log(_nonzero(x))))
    if dx is None:
        return result, by_exponent
    known = None if isinstance(y, Tracer) else compact(np.asarray(y))
    if known is not None and (known >= 1).all():
        lower = power(x, np.broadcast_to(known - 1, y.shape))
        return result, add_tangents(multiply(dx, multiply(y, lower)), by_exponent)
    if known is not None and ((known < 1) & (known != 0)).all():
        factor, divisor = y, power(x, np.broadcast_to(1 - known, y.shape))
    else:
        # x ** 0 is constant, also at x = 0, where x ** -1 would turn its zero slope into NaN.
        base, is_steep = select(bitwise_and(equal(y, 0), equal(x, 0)), 1, x), less(y, 1)
        magnitude = power(base, select(is_steep, subtract(1, y), subtract(y, 1)))
        factor = multiply(y, select(is_steep, 1, magnitude))
        divisor = select(is_steep, magnitude, 1)
    by_base = strong_divide(multiply(dx, factor), divisor, strict=True)
    return singular_at(result, divisor), add_tangents(by_base, by_exponent)


# Also for integers, with an exponent that is not negative.
power: Elementwise = define_elementwise("power", np.power, jvp=_power_jvp)


def _inverse_power(x: Value, *, exponent: int) -> Value:
    # Where the result is subnormal, x ** exponent has overflowed, but its square root has not.
    root = integer_power(x, -(exponent // 2))
    return divide(square(root), x) if exponent % 2 else square(root)


def _inverse_power_tangent(t: Value, result: Value, x: Value, *, exponent: int) -> Value:
    return multiply(t, multiply(inverse_power(x, exponent=exponent + 1), -exponent))


# x ** -exponent. Differentiated as a quotient, it would pass through x ** (-2 * exponent), which
# leaves the range of floats long before the slope does.
inverse_power: Elementwise = define_elementwise(
    "inverse_power", _inverse_power, _inverse_power_tangent, expand=_inverse_power
)


def _nonzero(x: Value) -> Value:
    return select(equal(x, 0), 1, x)


hypot: Elementwise = define_elementwise(
    "hypot",
    np.hypot,
    lambda t, r, x, y: multiply(t, strong_divide(x, r, strict=False)),
    lambda t, r, x, y: multiply(t, strong_divide(y, r, strict=False)),
)


def _over_square_radius(numerator: Value, y: Value, x: Value) -> Value:
    radius = _nonzero(hypot(y, x))
    return divide(divide(numerator, radius), radius)


arctan2 = define_elementwise(
    "arctan2",
    np.arctan2,
    lambda t, r, y, x: multiply(t, _over_square_radius(x, y, x)),
    lambda t, r, y, x: multiply(t, _over_square_radius(negative(y), y, x)),
)
