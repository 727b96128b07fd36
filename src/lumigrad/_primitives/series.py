"""Tools for formulas that would lose digits if they were written directly."""

import functools
from collections.abc import Callable, Sequence

from .._core import FLOAT32, FLOAT64, Value, full
from .elementwise import add, cast, define_elementwise, multiply, select

Formula = Callable[..., Value]


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule; the constant term is first."""
    total = full(x.shape, coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = add(multiply(x, total), float(coefficient))
    return total


def in_double(formula: Formula) -> Formula:
    """`formula`, computed in float64 for float32 operands, as SciPy computes its functions."""

    @functools.wraps(formula)
    def widened(*values: Value, **params: object) -> Value:
        if values[0].dtype != FLOAT32:
            return formula(*values, **params)
        return cast(formula(*[cast(value, FLOAT64) for value in values], **params), FLOAT32)

    return widened


def piecewise(
    condition: Value, x: Value, chosen: Formula, otherwise: Formula, harmless: float
) -> Value:
    """`chosen(x)` where `condition` holds, else `otherwise(x)`. Each formula gets `harmless` where
    it is not used, since an infinity there would put NaN into the gradient."""
    return select(
        condition, chosen(select(condition, x, harmless)), otherwise(select(condition, harmless, x))
    )


# with_value(x, value) is `value` with the derivatives of `x`: two formulas for the same function,
# of which one rounds better and the other differentiates better.
with_value = define_elementwise(
    "with_value", lambda x, value: value, lambda t, *_: t, None, expand=lambda x, value: value
)
