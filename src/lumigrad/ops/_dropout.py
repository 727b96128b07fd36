"""Dropout. The mask is an ordinary value, so the backward pass uses the forward pass's."""

from typing import Any

from .. import _primitives as P
from .._core import Shape, Value
from .._numpy_api import unwrap, wrap
from ..random import bernoulli
from ..random._draws import bernoulli_at
from ._formulas import SELU_ALPHA, SELU_SCALE
from ._operands import floating, is_constant, quiet, rate, scaled, some_axes, spread, spread_along
from ._results import deliver


def _dropped(key: Any, p: Value, shape: Shape, axes: Shape) -> Value:
    mask = bernoulli(key, wrap(P.stop_gradient(p)), tuple(shape[axis] for axis in axes))
    return spread_along(unwrap(mask), shape, axes)


def _kept_share(p: Value) -> Value:
    """1 - p, as a divisor: when nothing is kept, any finite one will do."""
    return P.select(P.equal(p, 1), 1, P.subtract(1, p))


def dropout_of(key: Any, x: Value, p: Value, axes: Shape) -> Value:
    if is_constant(p, 0):
        return x
    return _without(_dropped(key, p, x.shape, axes), x, p)


def dropout_at(key: Value, x: Value, p: Value, positions: Value) -> Value:
    """`dropout_of` a larger array, of which `x` holds the elements at these flat positions."""
    if is_constant(p, 0):
        return x
    return _without(bernoulli_at(key, wrap(P.stop_gradient(p)), positions), x, p)


def _without(dropped: Value, x: Value, p: Value) -> Value:
    return P.select(dropped, 0, scaled(x, P.divide(1, _kept_share(p))))


@quiet
def dropout(key: Any, x: Any, p: Any, *, axes: Any = None, out: Any = None) -> Any:
    """Zero each element with probability `p`, and divide the others by `1 - p`.

    Args:
        key: A key from `lg.random`. The same key gives the same mask.
        x: An array of any shape.
        p: The probability that an element is dropped.
        axes: The axes along which the mask varies, by default all. It is shared along the rest, so
            `axes=(0, 1)` drops whole channels.
        out: An array to write the result into, which is then returned.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> print(np.unique(ops.dropout(lg.random.key(0), np.ones(100), 0.5)))
        [0. 2.]
    """
    what = "dropout"
    (x,) = floating(what, x)
    y = dropout_of(key, x, rate(what, "the rate p", p), some_axes(what, axes, x.shape))
    return deliver(what, y, out)


@quiet
def alpha_dropout(key: Any, x: Any, p: Any, *, axes: Any = None, out: Any = None) -> Any:
    """Dropout for `selu` networks, which keeps a mean of 0 and a variance of 1.

    Args:
        key: A key from `lg.random`. The same key gives the same mask.
        x: An array of any shape.
        p: The probability that an element is dropped.
        axes: The axes along which the mask varies, by default all. It is shared along the rest, so
            `axes=(0, 1)` drops whole channels.
        out: An array to write the result into, which is then returned.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> x = np.random.default_rng(0).normal(size=10_000)
        >>> print(ops.alpha_dropout(lg.random.key(0), x, 0.2).std().round(1))
        1.0
    """
    what = "alpha_dropout"
    (x,) = floating(what, x)
    p, axes = rate(what, "the rate p", p), some_axes(what, axes, x.shape)
    if is_constant(p, 0):
        return deliver(what, x, out)
    floor = -SELU_ALPHA * SELU_SCALE
    variance = P.multiply(_kept_share(p), P.add(P.multiply(p, floor**2), 1))
    y = P.select(_dropped(key, p, x.shape, axes), floor, x)
    y = scaled(P.subtract(y, spread(P.multiply(p, floor), y)), P.divide(1, P.sqrt(variance)))
    return deliver(what, y, out)
