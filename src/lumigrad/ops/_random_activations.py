"""Activations that draw random numbers."""

from .. import _primitives as P
from .._core import Value
from .._core.errors import ArgumentError
from .._numpy_api import unwrap, wrap
from ..random import uniform
from ._operands import (
    floating,
    quiet,
    require,
    scalar,
    spread,
)
from ._padded import takes_padded


@takes_padded
@quiet
def rrelu(
    x: Value,
    lower: Value = 1 / 8,
    upper: Value = 1 / 3,
    training: bool | None = None,
    *,
    key: Value | None = None,
) -> Value:
    """A leaky relu whose slope is random in training.

    Args:
        x: An array of any shape.
        lower: The least slope below zero.
        upper: The greatest slope below zero.
        training: Whether slopes are drawn. By default they are if there is a `key`. Otherwise all
            take the mean of `lower` and `upper`.
        key: A key from `lg.random`, with which each element draws its slope evenly between the two.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.rrelu([-2.0, 3.0], 0.25, 0.75).tolist()
        [-1.0, 3.0]
    """
    (x,) = floating("rrelu", x)
    low, high = scalar("rrelu", "lower", lower), scalar("rrelu", "upper", upper)
    require("rrelu", "upper", high, P.less_equal(low, high), "at least lower")
    if training and key is None:
        raise ArgumentError("rrelu: training needs a key, such as key=lg.random.key(0).")
    is_random = key is not None and (training is None or training)
    share = unwrap(uniform(key, x.shape, x.dtype)) if is_random else 0.5
    slope = P.add(spread(low, x), P.multiply(spread(P.subtract(high, low), x), share))
    return wrap(P.select(P.less(0, x), x, P.multiply(x, slope)))
