"""Derivatives at the points where a function is finite but its slope is not, as sqrt is at 0.

There, an exact zero in a tangent or cotangent stays zero (a "strong zero"), so that an element that
is masked afterwards puts no NaN into the gradient.

That is not enough for second derivatives. The square of sqrt(x * x) bends at 0, though every
tangent there is zero. So a rule gives its result through `singular_at`, which is an identity that
only a further transformation can notice, and which then gives NaN. Indexing and `select` drop that
NaN with the masked element, and any other use of the element shows it.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from .._core import Linear, Primitive, Tangents, Value, full
from .elementwise import (
    Elementwise,
    add,
    add_tangents,
    bitwise_and,
    bitwise_or,
    define_elementwise,
    divide,
    equal,
    is_nan,
    multiply,
    negative,
    not_equal,
    select,
)
from .rules import from_tangent


def _nan_if_singular(t: Value, divisor: Value, *, backward: bool) -> Value:
    return t if backward else select(equal(divisor, 0), math.nan, t)


# `t`, but NaN where `divisor` is zero. With `backward` it is `t` everywhere, and its transpose
# gives the NaN instead.
nan_if_singular: Elementwise = define_elementwise(
    "nan_if_singular",
    _nan_if_singular,
    lambda dt, result, t, divisor, *, backward: nan_if_singular(dt, divisor, backward=backward),
    None,
    transpose=lambda c, t, divisor, *, backward: [
        nan_if_singular(c, divisor, backward=not backward),
        None,
    ],
    expand=_nan_if_singular,
)

# singular_at(value, divisor) is `value`, whose slope is infinite where `divisor` is zero.
singular_at = define_elementwise(
    "singular_at",
    lambda value, divisor: value,
    lambda t, result, value, divisor: nan_if_singular(t, divisor, backward=False),
    None,
    expand=lambda value, divisor: value,
)


def _strong_divide_evaluate(t: np.ndarray, divisor: np.ndarray, *, strict: bool) -> np.ndarray:
    quotient = t / divisor
    return np.where(t == 0, t, quotient) if np.isnan(quotient).any() else quotient


def _strong_divide_tangent(
    quotient: Value, primals: Sequence[Value], tangents: Tangents, *, strict: bool
) -> Value:
    (t, divisor), (dt, change) = primals, tangents
    if change is not None:
        if strict and dt is not None:
            dt = nan_if_singular(dt, divisor, backward=True)
        # Here the quotient is zero whatever the divisor does, and `change` may not be finite.
        masked = bitwise_and(equal(t, 0), bitwise_or(equal(divisor, 0), is_nan(divisor)))
        unused = bitwise_or(masked, equal(divisor, math.inf))
        dt = add_tangents(dt, multiply(select(unused, 0, change), negative(quotient)))
    return strong_divide(dt, divisor, strict=strict)


# t / divisor, but zero wherever t is. If `strict`, differentiating it again in reverse mode gives
# NaN where the divisor is zero.
strong_divide: Elementwise = define_elementwise(
    "strong_divide",
    _strong_divide_evaluate,
    jvp=from_tangent(_strong_divide_tangent),
    transpose=lambda c, t, divisor, *, strict: [strong_divide(c, divisor, strict=strict), None],
    # The reciprocal is shared by all the tangents of a Jacobian.
    expand=lambda t, divisor, *, strict: select(equal(t, 0), t, multiply(t, divide(1, divisor))),
)


def define_with_infinite_slope(
    name: str, factor: float, divisor_of: Callable[[Value, Value], Value]
) -> Elementwise:
    """NumPy's function `name`, whose slope is `factor / divisor_of(x, result)`."""

    def jvp(
        primitive: Primitive, primals: Sequence[Value], tangents: Tangents
    ) -> tuple[Value, Value]:
        result = primitive.bind(*primals)
        divisor = divisor_of(primals[0], result)
        t = tangents[0] if factor == 1 else multiply(tangents[0], factor)
        return singular_at(result, divisor), strong_divide(t, divisor, strict=True)

    return define_elementwise(name, getattr(np, name), jvp=jvp)


sqrt = define_with_infinite_slope("sqrt", 0.5, lambda x, result: result)


# The root of a sum of squares has a kink at zero, not an infinite slope, and there its gradient is
# taken to be zero whatever the cotangent.


def _nan_at_kink(dt: Value, change: Value, norm: Value, *, strict: bool) -> Value:
    both = bitwise_and(bitwise_and(not_equal(dt, 0), not_equal(change, 0)), equal(norm, 0))
    return select(both, math.nan, full(dt.shape, 0, dt.dtype))


def _nan_at_kink_transpose(
    _: Value, dt: Linear, change: Linear, norm: Value, *, strict: bool
) -> list[Value | None]:
    undefined = (
        nan_if_singular(full(dt.shape, 0, dt.dtype), norm, backward=False) if strict else None
    )
    return [undefined, None, None]


# A term in the derivative of `t / norm`. It is zero, but NaN where the norm is zero while both it
# and `t` change, since no derivative exists there. Reverse mode cannot see whether the norm
# changes: if `strict` it assumes so, and otherwise not.
nan_at_kink = define_elementwise(
    "nan_at_kink",
    _nan_at_kink,
    lambda t, result, *_, strict: multiply(t, result),
    None,
    None,
    transpose=_nan_at_kink_transpose,
    expand=_nan_at_kink,
)


def _over_norm(t: Value, norm: Value, *, strict: bool) -> Value:
    at_zero = equal(norm, 0)
    return select(at_zero, 0, multiply(t, divide(1, select(at_zero, 1, norm))))


def _over_norm_evaluate(t: np.ndarray, norm: np.ndarray, *, strict: bool) -> np.ndarray:
    return t / norm if norm.all() else _over_norm(t, norm, strict=strict)


def _over_norm_tangent(
    quotient: Value, primals: Sequence[Value], tangents: Tangents, *, strict: bool
) -> Value:
    (t, norm), (dt, change) = primals, tangents
    if change is None:
        return over_norm(dt, norm, strict=strict)
    total = over_norm(add_tangents(dt, multiply(change, negative(quotient))), norm, strict=strict)
    if dt is not None:
        total = add(total, nan_at_kink(dt, change, norm, strict=strict))
    if strict:
        total = add(total, nan_at_kink(select(equal(t, 0), 0, change), change, norm, strict=True))
    return total


# t / norm, but zero wherever the norm is.
over_norm: Elementwise = define_elementwise(
    "over_norm",
    _over_norm_evaluate,
    jvp=from_tangent(_over_norm_tangent),
    transpose=lambda c, t, norm, *, strict: [over_norm(c, norm, strict=strict), None],
    expand=_over_norm,
)


def _norm_root_jvp(
    _: Primitive, primals: Sequence[Value], tangents: Tangents, *, strict: bool, again: bool
) -> tuple[Value, Value]:
    norm, (t,) = norm_root_p(*primals, strict=strict, again=True), tangents
    tangent = over_norm(multiply(t, 0.5), norm, strict=strict)
    if strict and again:
        undefined = nan_if_singular(strong_divide(t, norm, strict=True), norm, backward=False)
        tangent = select(equal(norm, 0), undefined, tangent)
    return norm, tangent


# The square root of a sum of squares. Its JVP rule binds it with `again=True`, and a rule that
# sees that flag is computing a higher derivative. `strict` is as for `nan_at_kink`.
norm_root_p: Elementwise = define_elementwise(
    "norm_root",
    lambda total, **_: np.sqrt(total),
    jvp=_norm_root_jvp,
    expand=lambda total, **_: sqrt(total),
)


def root_of_squares(total: Value) -> Value:
    """The square root of a sum of squares: a norm, whose gradient at zero is zero."""
    return norm_root_p(total, strict=False, again=False)
