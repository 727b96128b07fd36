"""Dropout. The mask is an ordinary value, so the backward pass uses the forward pass's."""

from .. import _primitives as P
from .._core import Shape, Value
from .._core.typing import Array, ArrayLike, Axis, Key, Scalar
from .._numpy_api import unwrap, wrap
from ..random import bernoulli
from ..random._draws import bernoulli_at
from ._arithmetic import broadcast_along, ignore_float_errors, is_constant, scaled
from ._formulas import SELU_ALPHA, SELU_SCALE
from ._operands import as_floating, as_fraction, normalize_axes
from ._results import as_result


def _drop_mask(key: Key, p: Value, shape: Shape, axes: Shape) -> Value:
    mask = bernoulli(key, wrap(P.stop_gradient(p)), tuple(shape[axis] for axis in axes))
    return broadcast_along(unwrap(mask), shape, axes)


def _keep_probability(p: Value) -> Value:
    """1 - p, as a divisor: when nothing is kept, any finite one will do."""
    return P.select(P.equal(p, 1), 1, P.subtract(1, p))


def dropout_at(key: Value, x: Value, p: Value, positions: Value) -> Value:
    """Dropout on part of a larger array: `x` holds its elements at these flat positions."""
    if is_constant(p, 0):
        return x
    return _apply_mask(bernoulli_at(key, wrap(P.stop_gradient(p)), positions), x, p)


def _apply_mask(dropped: Value, x: Value, p: Value) -> Value:
    return P.select(dropped, 0, scaled(x, P.divide(1, _keep_probability(p))))


@ignore_float_errors
def dropout(
    key: Key, x: ArrayLike, p: Scalar, *, axes: Axis | None = None, out: Array | None = None
) -> Array:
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
    (x,) = as_floating(what, x)
    p, varying = as_fraction(what, "the rate p", p), normalize_axes(what, axes, x.shape)
    y = x if is_constant(p, 0) else _apply_mask(_drop_mask(key, p, x.shape, varying), x, p)
    return as_result(what, y, out)


@ignore_float_errors
def alpha_dropout(
    key: Key, x: ArrayLike, p: Scalar, *, axes: Axis | None = None, out: Array | None = None
) -> Array:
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
    (x,) = as_floating(what, x)
    p, varying = as_fraction(what, "the rate p", p), normalize_axes(what, axes, x.shape)
    if is_constant(p, 0):
        return as_result(what, x, out)
    saturation = -SELU_ALPHA * SELU_SCALE
    variance = P.multiply(_keep_probability(p), P.add(P.multiply(p, saturation**2), 1))
    y = P.select(_drop_mask(key, p, x.shape, varying), saturation, x)
    y = scaled(
        P.subtract(y, P.broadcast_like(P.multiply(p, saturation), y)), P.divide(1, P.sqrt(variance))
    )
    return as_result(what, y, out)
