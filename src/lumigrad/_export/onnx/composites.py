"""Primitives that ONNX lacks, or its runtimes lack in float64, written in terms of the others."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ... import _primitives as P
from ..._core import FLOAT32, FLOAT64, INT64, Shape, Value, full
from ..._numpy_api import unwrap, wrap_array
from ..._passes.powers import constant_power
from ..._passes.simplify import Rules
from ..._primitives.random_bits import threefry


def _like(x: Value, number: float) -> Value:
    return full(x.shape, number, x.dtype)


def _is_small(x: Value, bound: float) -> Value:
    return P.less(P.absolute(x), bound)


def _is_negative(x: Value) -> Value:
    """Minus zero included."""
    return P.bitwise_or(P.less(x, 0), P.less(P.divide(1, x), 0))


def _copysign(x: Value, y: Value) -> Value:
    return P.multiply(P.absolute(x), P.select(_is_negative(y), _like(x, -1), 1))


def _sign(x: Value) -> Value:
    sign = P.select(P.less(0, x), 1, x)
    return sign if x.dtype.kind in "ub" else P.select(P.less(x, 0), -1, sign)


def _log1p(x: Value) -> Value:
    # The quotient undoes the rounding of the sum.
    u = P.add(x, 1)
    near = P.multiply(P.log(u), P.divide(x, P.subtract(u, 1)))
    return P.select(P.equal(u, 1), x, P.select(_is_small(x, 1), near, P.log(u)))


def _expm1(x: Value) -> Value:
    half = P.tanh(P.multiply(x, 0.5))
    near = P.divide(P.add(half, half), P.subtract(1, half))
    return P.select(_is_small(x, 0.5), near, P.subtract(P.exp(x), 1))


def _cosh(x: Value) -> Value:
    root = P.exp(P.multiply(P.absolute(x), 0.5))  # exp itself would overflow too soon
    return P.add(P.multiply(P.multiply(root, 0.5), root), P.divide(0.5, P.square(root)))


def _hypot(x: Value, y: Value) -> Value:
    x, y = P.absolute(x), P.absolute(y)
    large, small = P.maximum(x, y), P.minimum(x, y)
    ratio = P.select(P.equal(large, small), 1, P.divide(small, large))
    return P.multiply(large, P.sqrt(P.add(P.square(ratio), 1)))


def _arcsinh(x: Value) -> Value:
    size, root = P.absolute(x), _hypot(x, _like(x, 1))
    near = _log1p(P.add(size, P.divide(P.square(size), P.add(root, 1))))
    return _copysign(P.select(_is_small(x, 1e9), near, P.add(P.log(size), math.log(2))), x)


def _arccosh(x: Value) -> Value:
    return P.multiply(_arcsinh(P.sqrt(P.multiply(P.subtract(x, 1), 0.5))), 2)


def _arctan(x: Value) -> Value:
    """Float32's answer, and a step of Newton's method that triples its digits."""
    is_small = _is_small(x, 1)
    t = P.select(is_small, x, P.divide(1, x))
    angle = P.cast(P.arctan(P.cast(t, FLOAT32)), FLOAT64)
    guess = P.tan(angle)
    angle = P.add(angle, P.divide(P.subtract(t, guess), P.add(P.multiply(t, guess), 1)))
    return P.select(is_small, angle, P.subtract(_copysign(_like(x, math.pi / 2), x), angle))


def _arctan2(y: Value, x: Value) -> Value:
    rise, run = P.absolute(y), P.absolute(x)
    tie = P.cast(P.less(0, rise), x.dtype)  # two zeros, or two infinities
    angle = P.arctan(P.select(P.equal(rise, run), tie, P.divide(rise, run)))
    return _copysign(P.select(_is_negative(x), P.subtract(math.pi, angle), angle), y)


def _other_leg(x: Value) -> Value:
    return P.sqrt(P.multiply(P.subtract(1, x), P.add(x, 1)))


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = _like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = P.add(P.multiply(total, x), coefficient)
    return total


@functools.cache
def _scaled_erfc_coefficients(degree: int) -> list[float]:
    """Of (x + 4) erfcx(x), which is smooth in u = (x - 4) / (x + 4) for all positive x."""
    from scipy.special import erfcx  # slow to import

    chebyshev = np.polynomial.chebyshev
    u = chebyshev.chebpts1(degree + 1)
    values = 8 / (1 - u) * erfcx(4 * (1 + u) / (1 - u))
    return chebyshev.cheb2poly(chebyshev.chebfit(u, values, degree)).tolist()


def _erfc(x: Value) -> Value:
    t = P.divide(1, P.add(P.absolute(x), 4))
    coefficients = _scaled_erfc_coefficients(23 if x.dtype == FLOAT64 else 11)
    scaled = P.multiply(_polynomial(P.subtract(1, P.multiply(t, 8)), coefficients), t)
    tail = P.multiply(scaled, P.exp(P.negative(P.square(x))))
    return P.select(P.less(x, 0), P.subtract(2, tail), tail)


def _erf(x: Value) -> Value:
    series = [
        (-1) ** k * 2 / (math.sqrt(math.pi) * math.factorial(k) * (2 * k + 1)) for k in range(13)
    ]
    near = P.multiply(x, _polynomial(P.square(x), series))
    return P.select(_is_small(x, 0.5), near, P.subtract(1, _erfc(x)))


def _remainder(x: Value, y: Value) -> Value:
    rest = P.fmod(x, y)
    differs = P.bitwise_and(P.not_equal(rest, 0), P.not_equal(P.less(rest, 0), P.less(y, 0)))
    return P.select(differs, P.add(rest, y), rest)


def _floor_divide(x: Value, y: Value) -> Value | None:
    if x.dtype.kind != "f":
        return None
    rest = P.fmod(x, y)
    whole = P.rint(P.divide(P.subtract(x, rest), y))
    whole = P.subtract(whole, P.cast(P.not_equal(_remainder(x, y), rest), x.dtype))
    return P.select(P.equal(y, 0), P.divide(x, y), whole)


def _power(x: Value, y: Value) -> Value | None:
    if x.dtype.kind == "f":
        return constant_power(x, y)
    # Pow would go through floats, so square and multiply for each bit of the exponent.
    result = _like(x, 1)
    for _ in range(8 * x.dtype.itemsize):
        result = P.select(P.equal(P.bitwise_and(y, 1), 1), P.multiply(result, x), result)
        x, y = P.multiply(x, x), P.floor_divide(y, 2)
    return result


def _cumulative(x: Value, *, operation: str, axis: int) -> Value | None:
    """Each round doubles how far back an element reaches."""
    if operation == "add":
        return None
    combine, length, reach = getattr(P, operation), x.shape[axis], 1
    while reach < length:
        later = combine(
            P.take_range(x, axis, 0, length - reach), P.take_range(x, axis, reach, length)
        )
        x, reach = P.concatenate([P.take_range(x, axis, 0, reach), later], axis), 2 * reach
    return x


def _exact_reduction(operation: str) -> Callable[..., Value | None]:
    """ONNX Runtime sums and multiplies integers as floats, but its running totals are exact."""

    def rule(x: Value, *, axes: Shape) -> Value | None:
        if x.dtype.kind not in "iu" or 0 in x.shape:
            return None
        shape = P.without(x.shape, axes)
        for axis in axes:
            length = x.shape[axis]
            x = P.take_range(P.cumulative(operation, x, axis), axis, length - 1, length)
        return P.reshape(x, shape)

    return rule


def _unsigned_order(compare: Callable[[Value, Value], Value]) -> Callable[..., Value | None]:
    """With its top bit flipped, a uint64 has the same order as an int64."""

    def rule(*pair: Value) -> Value | None:
        if pair[0].dtype != np.uint64:
            return None
        return compare(*(P.bitwise_xor(P.cast(x, INT64), np.iinfo(INT64).min) for x in pair))

    return rule


def _random_bits(*words: Value) -> Value:
    return unwrap(threefry(*map(wrap_array, words)))


def _bitcast(x: Value, *, to: np.dtype) -> Value | None:
    return P.cast(x, to) if x.dtype.kind in "iu" and to.kind in "iu" else None


def _fold(x: Value, *, window: P.Window, lengths: Shape) -> Value:
    """Adds overlapping windows back into an array, one axis and one offset at a time."""
    first = len(x.shape) - 2 * len(lengths)
    for i in reversed(range(len(lengths))):
        (size, stride, dilation), axis = (field[i] for field in window), first + i
        rows = x.shape[:-1]
        shape = (*rows[:axis], lengths[i], *rows[axis + 1 :])
        starts = range(0, size * dilation, dilation)
        regions = [P.along(shape, axis, range(s, s + rows[axis] * stride, stride)) for s in starts]
        pieces = [P.reshape(P.take_range(x, len(rows), k, k + 1), rows) for k in range(size)]
        x = P.assemble(shape, regions, pieces)
    return x


def _in_float64(function: Callable[[Value], Value]) -> Callable[[Value], Value | None]:
    return lambda x: function(x) if x.dtype == FLOAT64 else None


RULES: Rules = {
    P.sign: _sign,
    P.copysign: _copysign,
    P.trunc: lambda x: P.select(P.less(x, 0), P.ceil(x), P.floor(x)),
    P.remainder: _remainder,
    P.floor_divide: _floor_divide,
    P.power: _power,
    P.cbrt: lambda x: _copysign(P.power(P.absolute(x), _like(x, 1 / 3)), x),
    P.exp2: lambda x: P.power(_like(x, 2), x),
    P.expm1: _expm1,
    P.log1p: _log1p,
    P.log2: lambda x: P.divide(P.log(x), math.log(2)),
    P.log10: lambda x: P.divide(P.log(x), math.log(10)),
    # Runtimes approximate Sigmoid with no relative accuracy in its tail.
    P.logistic: lambda x: P.divide(1, P.add(P.exp(P.negative(x)), 1)),
    P.tan: lambda x: P.divide(P.sin(x), P.cos(x)),
    P.sinh: lambda x: P.multiply(P.tanh(x), _cosh(x)),
    P.cosh: _cosh,
    P.arcsinh: _arcsinh,
    P.arccosh: _arccosh,
    P.arctanh: lambda x: P.multiply(P.subtract(_log1p(x), _log1p(P.negative(x))), 0.5),
    P.arctan: _in_float64(_arctan),
    P.arcsin: _in_float64(lambda x: _arctan2(x, _other_leg(x))),
    P.arccos: _in_float64(lambda x: _arctan2(_other_leg(x), x)),
    P.arctan2: _arctan2,
    P.hypot: _hypot,
    P.erf: _in_float64(_erf),
    P.erfc: _erfc,
    P.cumulative_p: _cumulative,
    P.reduce_sum_p: _exact_reduction("add"),
    P.reduce_product_p: _exact_reduction("multiply"),
    P.less: _unsigned_order(P.less),
    P.less_equal: _unsigned_order(P.less_equal),
    P.random_bits: _random_bits,
    P.bitcast: _bitcast,
    P.fold_p: _fold,
}
