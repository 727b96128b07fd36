"""Elementwise arithmetic, comparison and logic.

Operands have one shape and one dtype; `_numpy_api` inserts the casts and broadcasts. For the
convenience of rules, calling a primitive turns Python numbers into constants of that type.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.exceptions import ComplexWarning

from .._core import (
    BOOL,
    ArrayType,
    Linear,
    Primitive,
    Shape,
    Tangents,
    Value,
    full,
    is_differentiable,
)
from .._core.errors import GraphError, TraceError
from .._core.primitive import AxisLabels
from .._core.tracebacks import warn
from .._core.typing import DTypeLike
from .rules import from_tangent, instantiate, no_derivative
from .shapes import broadcast_to, with_batch

_NUMBERS = (int, float, bool, complex)


class Elementwise(Primitive):
    """A primitive that can be called, with Python numbers among its operands."""

    def __call__(self, *operands: Value, **params: object) -> Value:
        for operand in operands:
            if type(operand) in _NUMBERS:
                return self.bind(*_filled(operands), **params)
        return self.bind(*operands, **params)


def _filled(operands: tuple[Value, ...]) -> list[Value]:
    """The operands, with each Python number as a constant of the others' shape and dtype."""
    like = next(operand for operand in operands if type(operand) not in _NUMBERS)
    return [full(like.shape, x, like.dtype) if type(x) in _NUMBERS else x for x in operands]


def _batch(
    primitive: Primitive, values: Sequence[Value], batched: Sequence[bool], **params: object
) -> Value:
    return primitive.bind(*with_batch(values, batched), **params)


def same_labels(operands: Sequence[Shape], result: Shape, **params: object) -> list[AxisLabels]:
    """The labels rule of a primitive that keeps every position apart."""
    return [range(len(result))] * (len(operands) + 1)


def define_elementwise(
    name: str,
    evaluate: Callable[..., np.ndarray],
    *partials: Callable[..., Value] | None,
    dtype: np.dtype | None = None,
    **fields: Any,
) -> Elementwise:
    """An elementwise primitive, with its type, batch and labels rules filled in.

    `partials[i](t, result, *operands)` is the result's tangent when operand i has the tangent t, or
    None for an operand with no derivative. Without any, the result has no derivative. `dtype` is
    the result's, if that is not the operands'. `fields` are any further fields of the record.
    """

    def infer(*types: ArrayType, **params: object) -> ArrayType:
        if types.count(types[0]) != len(types):
            raise GraphError(f"{name}: operands differ: {', '.join(map(str, types))}")
        return types[0] if dtype is None else ArrayType(types[0].shape, dtype)

    def tangent(
        result: Value, primals: Sequence[Value], tangents: Tangents, **params: object
    ) -> Value:
        total = None
        for partial, t in zip(partials, tangents, strict=True):
            if t is not None and partial is not None:
                total = add_tangents(total, partial(t, result, *primals, **params))
        return total

    fields.setdefault("jvp", from_tangent(tangent) if partials else no_derivative)
    fields.setdefault("infer", infer)
    return Elementwise(name, evaluate, batch=_batch, labels=same_labels, elementwise=True, **fields)


def add_tangents(first: Value | None, second: Value | None) -> Value | None:
    if first is None or second is None:
        return second if first is None else first
    return add(first, second)


def _same(t: Value, *_: Value) -> Value:
    return t


def _if_linear(operand: Value, cotangent: Callable[[], Value]) -> Value | None:
    return cotangent() if isinstance(operand, Linear) else None


def _subtract_tangent(result: Value, primals: Sequence[Value], tangents: Tangents) -> Value:
    left, right = tangents
    if right is None:
        return left
    return negative(right) if left is None else subtract(left, right)


def _multiply_tangent(result: Value, primals: Sequence[Value], tangents: Tangents) -> Value:
    (x, y), (dx, dy) = primals, tangents
    return add_tangents(
        None if dx is None else multiply(dx, y), None if dy is None else multiply(x, dy)
    )


def _multiply_transpose(cotangent: Value, x: Value, y: Value) -> list[Value | None]:
    if isinstance(x, Linear) and isinstance(y, Linear):
        raise GraphError("multiply: a tangent rule multiplied two tangents, which is not linear")
    return [
        _if_linear(x, lambda: multiply(cotangent, y)),
        _if_linear(y, lambda: multiply(x, cotangent)),
    ]


add: Elementwise = define_elementwise(
    "add",
    np.add,
    _same,
    _same,
    transpose=lambda c, x, y: [c, c],
    commutative=True,
    cheap=True,
    by_parts=True,
)
subtract: Elementwise = define_elementwise(
    "subtract",
    np.subtract,
    jvp=from_tangent(_subtract_tangent),
    transpose=lambda c, x, y: [c, _if_linear(y, lambda: negative(c))],
    cheap=True,
    by_parts=True,
)
negative: Elementwise = define_elementwise(
    "negative",
    np.negative,
    lambda t, r, x: negative(t),
    transpose=lambda c, x: [negative(c)],
    cheap=True,
    by_parts=True,
)
multiply: Elementwise = define_elementwise(
    "multiply",
    np.multiply,
    jvp=from_tangent(_multiply_tangent),
    transpose=_multiply_transpose,
    commutative=True,
    cheap=True,
)
divide: Elementwise = define_elementwise(
    "divide",
    np.divide,
    lambda t, r, x, y: divide(t, y),
    lambda t, r, x, y: multiply(t, negative(divide(r, y))),
    transpose=lambda c, x, y: [divide(c, y), None],
    cheap=True,
)

equal = define_elementwise("equal", np.equal, dtype=BOOL, commutative=True, cheap=True)
not_equal = define_elementwise("not_equal", np.not_equal, dtype=BOOL, commutative=True, cheap=True)
less = define_elementwise("less", np.less, dtype=BOOL, cheap=True)
less_equal = define_elementwise("less_equal", np.less_equal, dtype=BOOL, cheap=True)

# On booleans these are the logical operations.
bitwise_and = define_elementwise("bitwise_and", np.bitwise_and, commutative=True, cheap=True)
bitwise_or = define_elementwise("bitwise_or", np.bitwise_or, commutative=True, cheap=True)
bitwise_xor = define_elementwise("bitwise_xor", np.bitwise_xor, commutative=True)
invert = define_elementwise("invert", np.invert, cheap=True)
left_shift = define_elementwise("left_shift", np.left_shift)
right_shift = define_elementwise("right_shift", np.right_shift)

sign = define_elementwise("sign", np.sign, cheap=True)
floor = define_elementwise("floor", np.floor)
ceil = define_elementwise("ceil", np.ceil)
trunc = define_elementwise("trunc", np.trunc)
rint = define_elementwise("rint", np.rint)
floor_divide = define_elementwise("floor_divide", np.floor_divide)
remainder = define_elementwise(
    "remainder", np.remainder, _same, lambda t, r, x, y: multiply(t, negative(floor_divide(x, y)))
)
fmod = define_elementwise(
    "fmod",
    np.fmod,
    _same,
    lambda t, r, x, y: multiply(t, rint(divide(subtract(r, x), y))),
)
absolute = define_elementwise(
    "absolute", np.absolute, lambda t, r, x: multiply(t, sign(x)), cheap=True
)
copysign = define_elementwise(
    "copysign", np.copysign, lambda t, r, x, y: multiply(t, multiply(sign(x), sign(r))), None
)
gcd = define_elementwise("gcd", np.gcd)
bitwise_count = define_elementwise("bitwise_count", np.bitwise_count, dtype=np.dtype(np.uint8))
spacing = define_elementwise("spacing", np.spacing)
nextafter = define_elementwise("nextafter", np.nextafter, _same, None)
binary_exponent = define_elementwise(
    "binary_exponent", lambda x: np.frexp(x)[1], dtype=np.dtype(np.intc)
)


def _extreme_partial(t: Value, result: Value, own: Value, other: Value) -> Value:
    # Equal operands get half of the derivative each. A NaN is the result, so it gets all of it.
    wins = bitwise_or(equal(own, result), not_equal(own, own))
    share = select(equal(own, other), full(own.shape, 0.5, own.dtype), 1)
    return select(wins, multiply(t, share), 0)


_EXTREME = (_extreme_partial, lambda t, r, x, y: _extreme_partial(t, r, y, x))
maximum = define_elementwise("maximum", np.maximum, *_EXTREME, cheap=True)
minimum = define_elementwise("minimum", np.minimum, *_EXTREME, cheap=True)


def select(condition: Value, chosen: Value, otherwise: Value) -> Value:
    """np.where. One of the two choices may be a Python number."""
    return select_p.bind(condition, *_filled((chosen, otherwise)))


def _select_type(condition: ArrayType, chosen: ArrayType, otherwise: ArrayType) -> ArrayType:
    if chosen != otherwise or condition != (chosen.shape, BOOL):
        raise GraphError(f"select: operands do not fit: {condition}, {chosen}, {otherwise}")
    return chosen


def _where(condition: np.ndarray, chosen: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """np.where, with a quick path. It branches on each element, which makes a relu as slow as a
    matrix product. If one choice is zero, multiplying the other's bits by the mask does the
    same."""
    if chosen.size >= 1024 and chosen.dtype.char in "fd" and chosen.shape == otherwise.shape:
        bits = f"u{chosen.itemsize}"
        for kept, zero in ((chosen, otherwise), (otherwise, chosen)):
            if not any(zero.strides) and zero.view(bits).flat[0] == 0:
                mask = condition if kept is chosen else ~condition
                return (kept.view(bits) * mask).view(kept.dtype)
    return np.where(condition, chosen, otherwise)


select_p = define_elementwise(
    "select",
    _where,
    infer=_select_type,
    jvp=from_tangent(
        lambda r, primals, t: select(primals[0], instantiate(t[1], r), instantiate(t[2], r))
    ),
    transpose=lambda c, condition, x, y: [
        None,
        _if_linear(x, lambda: select(condition, c, 0)),
        _if_linear(y, lambda: select(condition, 0, c)),
    ],
    cheap=True,
    moves_elements=True,
    by_parts=True,
)


def cast(x: Value, dtype: DTypeLike) -> Value:
    dtype = np.dtype(dtype)
    if x.dtype.kind == "c" and dtype.kind in "iuf":
        warn("Casting complex values to real discards the imaginary part", ComplexWarning)
    return _quiet_cast(x, dtype)


def _quiet_cast(x: Value, dtype: np.dtype) -> Value:
    """For derivatives, where dropping an imaginary part is no mistake."""
    return x if x.dtype == dtype else cast_p.bind(x, to=dtype)


def _cast_tangent(t: Value, result: Value, x: Value, *, to: np.dtype) -> Value | None:
    if to.kind in "fc" and not is_differentiable(to):
        raise TraceError(
            f"a value that carries a derivative cannot become {to}: only float32 and float64 "
            "are differentiable, and their complex forms. Use one of those, or "
            "lg.stop_gradient first."
        )
    return _quiet_cast(t, to) if is_differentiable(to) else None


def _cast_evaluate(x: np.ndarray, *, to: np.dtype) -> np.ndarray:
    return (x.real if to.kind in "iuf" else x).astype(to)


cast_p = define_elementwise(
    "cast",
    _cast_evaluate,
    _cast_tangent,
    infer=lambda x, *, to: ArrayType(x.shape, to),
    transpose=lambda c, x, *, to: [_quiet_cast(c, x.dtype)],
    cheap=True,
)

# The same bits as another dtype of the same width.
bitcast = define_elementwise(
    "bitcast", lambda x, *, to: x.view(to), infer=lambda x, *, to: ArrayType(x.shape, to)
)

stop_gradient = define_elementwise(
    "stop_gradient", lambda x: x, expand=lambda x: x, transpose=lambda c, x: [c], cheap=True
)


def square(x: Value) -> Value:
    return multiply(x, x)


def is_nan(x: Value) -> Value:
    return not_equal(x, x)


def is_finite(x: Value) -> Value:
    return equal(subtract(x, x), 0) if x.dtype.kind == "c" else less(absolute(x), math.inf)


def finite_or_zero(x: Value) -> Value:
    return select(is_finite(x), x, 0)


def broadcast_like(value: Value, like: Value) -> Value:
    """`value` in the shape and dtype of `like`."""
    return broadcast_to(cast(value, like.dtype), like.shape)


def integer_power(x: Value, exponent: int) -> Value:
    """x ** exponent by repeated squaring, so that every derivative is exact at zero."""
    if exponent == 0:
        return full(x.shape, 1, x.dtype)
    if exponent < 0:
        return divide(1, integer_power(x, -exponent))
    if exponent == 1:
        return x
    half = square(integer_power(x, exponent // 2))
    return multiply(half, x) if exponent % 2 else half
