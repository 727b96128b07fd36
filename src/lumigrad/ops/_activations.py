"""Elementwise activations. `_formulas` says how their branches are kept smooth and finite."""

import math

from .. import _primitives as P
from .._core.errors import ArgumentError, ShapeError
from .._core.typing import Array, ArrayLike, Key, Scalar
from .._numpy_api import unwrap, wrap
from .._primitives.gelu import gelu as exact_gelu
from ..random import uniform
from ._arithmetic import ignore_float_errors, scaled
from ._formulas import (
    SATURATED,
    SELU_ALPHA,
    SELU_SCALE,
    approximate_normal_cdf,
    clipped,
    gated,
    identity_above_zero,
    log_sigmoid_of,
    rectified,
    softplus_of,
    stretched,
)
from ._operands import (
    as_floating,
    as_non_negative,
    as_nonzero,
    as_real,
    as_scalar,
    normalize_axis,
    require,
)
from ._padded import takes_padded


@takes_padded
@ignore_float_errors
def relu(x: ArrayLike) -> Array:
    """The rectified linear unit, `max(x, 0)`, with slope 0 at 0. NaN stays NaN.

    Args:
        x: An array of any shape.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.relu(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [0.0, 0.5, 2.0]
    """
    return wrap(rectified(as_real("relu", x)))


@takes_padded
@ignore_float_errors
def relu6(x: ArrayLike) -> Array:
    """`x` clipped to [0, 6].

    Args:
        x: An array of any shape.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.relu6(np.array([-2.0, 0.5, 7.0])).round(2).tolist()
        [0.0, 0.5, 6.0]
    """
    return wrap(clipped(as_real("relu6", x), 0, 6))


@takes_padded
@ignore_float_errors
def leaky_relu(x: ArrayLike, negative_slope: Scalar = 0.01) -> Array:
    """`x` above zero, and `negative_slope * x` below.

    Args:
        x: An array of any shape.
        negative_slope: The slope below zero.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.leaky_relu(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [-0.02, 0.5, 2.0]
    """
    (x,) = as_floating("leaky_relu", x)
    slope = as_scalar("leaky_relu", "negative_slope", negative_slope)
    return wrap(P.select(P.less(0, x), x, scaled(x, slope)))


@takes_padded
@ignore_float_errors
def rrelu(
    x: ArrayLike,
    lower: Scalar = 1 / 8,
    upper: Scalar = 1 / 3,
    training: bool | None = None,
    *,
    key: Key | None = None,
) -> Array:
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
    (x,) = as_floating("rrelu", x)
    low, high = as_scalar("rrelu", "lower", lower), as_scalar("rrelu", "upper", upper)
    require("rrelu", "upper", high, P.less_equal(low, high), "at least lower")
    if training and key is None:
        raise ArgumentError("rrelu: training needs a key, such as key=lg.random.key(0).")
    share = 0.5
    if key is not None and (training is None or training):
        share = unwrap(uniform(key, x.shape, x.dtype))
    slope = P.add(
        P.broadcast_like(low, x), P.multiply(P.broadcast_like(P.subtract(high, low), x), share)
    )
    return wrap(P.select(P.less(0, x), x, P.multiply(x, slope)))


@takes_padded
@ignore_float_errors
def trelu(x: ArrayLike, theta: Scalar = 1.0) -> Array:
    """The thresholded relu: `x` where it is above `theta`, and 0 elsewhere.

    Args:
        x: An array of any shape.
        theta: The threshold.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.trelu(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [0.0, 0.0, 2.0]
    """
    (x,) = as_floating("trelu", x)
    return wrap(
        P.select(P.less_equal(x, P.broadcast_like(as_scalar("trelu", "theta", theta), x)), 0, x)
    )


@takes_padded
@ignore_float_errors
def lisht(x: ArrayLike) -> Array:
    """The linearly scaled hyperbolic tangent, `x * tanh(x)`.

    Args:
        x: An array of any shape.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.lisht(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [1.93, 0.23, 1.93]
    """
    (x,) = as_floating("lisht", x)
    far = P.less_equal(SATURATED, P.absolute(x))
    near = P.select(far, 0, x)
    return wrap(P.select(far, P.absolute(x), P.multiply(near, P.tanh(near))))


@takes_padded
@ignore_float_errors
def elu(x: ArrayLike, alpha: Scalar = 1.0) -> Array:
    """The exponential linear unit: `x` above zero, and `alpha * (exp(x) - 1)` below.

    Args:
        x: An array of any shape.
        alpha: Far below zero, the result tends to `-alpha`.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.elu(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [-0.86, 0.5, 2.0]
    """
    (x,) = as_floating("elu", x)
    alpha = as_scalar("elu", "alpha", alpha)
    return wrap(identity_above_zero(x, lambda below: scaled(P.expm1(below), alpha)))


@takes_padded
@ignore_float_errors
def celu(x: ArrayLike, alpha: Scalar = 1.0) -> Array:
    """An elu with a continuous slope: `x` above zero, and `alpha * (exp(x / alpha) - 1)` below.

    Args:
        x: An array of any shape.
        alpha: The scale of the curve below zero. It must not be 0.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.celu(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [-0.86, 0.5, 2.0]
    """
    (x,) = as_floating("celu", x)
    alpha = as_nonzero("celu", "alpha", alpha)
    return wrap(identity_above_zero(x, lambda below: stretched(P.expm1, below, alpha)))


@takes_padded
@ignore_float_errors
def selu(x: ArrayLike) -> Array:
    """The scaled elu of self-normalising networks, about `1.0507 * elu(x, 1.6733)`.

    Args:
        x: An array of any shape.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.selu(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [-1.52, 0.53, 2.1]
    """
    (x,) = as_floating("selu", x)
    unscaled = identity_above_zero(x, lambda below: P.multiply(P.expm1(below), SELU_ALPHA))
    return wrap(P.multiply(unscaled, SELU_SCALE))


@takes_padded
@ignore_float_errors
def gelu(x: ArrayLike, approximate: bool | str = False) -> Array:
    """The Gaussian error linear unit: `x` times the normal distribution function of `x`.

    Args:
        x: An array of any shape.
        approximate: True or "tanh" takes the tanh form, and False or "none" the exact one.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.gelu(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [-0.05, 0.35, 1.95]
    """
    if approximate not in (False, True, "none", "tanh"):
        raise ArgumentError(f"gelu: expected True or False for approximate, got {approximate!r}.")
    exact = approximate in (False, "none")
    (x,) = as_floating("gelu", x)
    return wrap(exact_gelu(x) if exact else gated(x, approximate_normal_cdf))


@takes_padded
@ignore_float_errors
def sigmoid(x: ArrayLike) -> Array:
    """The logistic function, `1 / (1 + exp(-x))`.

    Args:
        x: An array of any shape.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.sigmoid(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [0.12, 0.62, 0.88]
    """
    return wrap(P.logistic(*as_floating("sigmoid", x)))


@takes_padded
@ignore_float_errors
def log_sigmoid(x: ArrayLike) -> Array:
    """`log(sigmoid(x))`, without overflow.

    Args:
        x: An array of any shape.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.log_sigmoid(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [-2.13, -0.47, -0.13]
    """
    return wrap(log_sigmoid_of(*as_floating("log_sigmoid", x)))


@takes_padded
@ignore_float_errors
def hard_sigmoid(x: ArrayLike) -> Array:
    """`x / 6 + 1 / 2`, clipped to [0, 1].

    Args:
        x: An array of any shape.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.hard_sigmoid(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [0.17, 0.58, 0.83]
    """
    (x,) = as_floating("hard_sigmoid", x)
    return wrap(P.divide(P.add(clipped(x, -3, 3), 3), 6))


@takes_padded
@ignore_float_errors
def hard_swish(x: ArrayLike) -> Array:
    """`x * hard_sigmoid(x)`, a cheaper form of `silu`.

    Args:
        x: An array of any shape.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.hard_swish(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [-0.33, 0.29, 1.67]
    """
    (x,) = as_floating("hard_swish", x)
    return wrap(gated(x, lambda near: P.divide(P.add(near, 3), 6), limit=3))


@takes_padded
@ignore_float_errors
def hard_tanh(x: ArrayLike, min_val: Scalar = -1.0, max_val: Scalar = 1.0) -> Array:
    """`x` clipped to `[min_val, max_val]`.

    Args:
        x: An array of any shape.
        min_val: The least result.
        max_val: The greatest result.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.hard_tanh(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [-1.0, 0.5, 1.0]
    """
    (x,) = as_floating("hard_tanh", x)
    low = as_scalar("hard_tanh", "min_val", min_val)
    high = as_scalar("hard_tanh", "max_val", max_val)
    require("hard_tanh", "max_val", high, P.less_equal(low, high), "at least min_val")
    return wrap(clipped(x, P.broadcast_like(low, x), P.broadcast_like(high, x)))


@takes_padded
@ignore_float_errors
def silu(x: ArrayLike) -> Array:
    """The sigmoid linear unit, `x * sigmoid(x)`, also called swish.

    Args:
        x: An array of any shape.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.silu(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [-0.24, 0.31, 1.76]
    """
    (x,) = as_floating("silu", x)
    return wrap(gated(x, P.logistic))


@takes_padded
@ignore_float_errors
def mish(x: ArrayLike) -> Array:
    """`x * tanh(softplus(x))`, a smooth relative of `relu`.

    Args:
        x: An array of any shape.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.mish(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [-0.25, 0.38, 1.94]
    """
    (x,) = as_floating("mish", x)
    return wrap(gated(x, lambda near: P.tanh(softplus_of(near))))


@takes_padded
@ignore_float_errors
def softplus(x: ArrayLike, beta: Scalar = 1.0) -> Array:
    """`log(1 + exp(beta * x)) / beta`, without overflow.

    Args:
        x: An array of any shape.
        beta: The sharpness of the bend, other than 0. A large one comes close to `relu`.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.softplus(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [0.13, 0.97, 2.13]
    """
    (x,) = as_floating("softplus", x)
    return wrap(stretched(softplus_of, x, P.divide(1, as_nonzero("softplus", "beta", beta))))


@takes_padded
@ignore_float_errors
def softsign(x: ArrayLike) -> Array:
    """`x / (1 + abs(x))`, which lies between -1 and 1.

    Args:
        x: An array of any shape.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.softsign(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [-0.67, 0.33, 0.67]
    """
    (x,) = as_floating("softsign", x)
    return wrap(P.divide(x, P.add(P.absolute(x), 1)))


@takes_padded
@ignore_float_errors
def softshrink(x: ArrayLike, lambd: Scalar = 0.5) -> Array:
    """`x` moved towards zero by `lambd`, and zero if it is closer than that.

    Args:
        x: An array of any shape.
        lambd: The distance, 0 or more.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.softshrink(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [-1.5, 0.0, 1.5]
    """
    (x,) = as_floating("softshrink", x)
    width = P.broadcast_like(as_non_negative("softshrink", "lambd", lambd), x)
    moved = P.subtract(x, P.multiply(P.sign(x), width))
    return wrap(P.select(P.less_equal(P.absolute(x), width), 0, moved))


@takes_padded
@ignore_float_errors
def tanhshrink(x: ArrayLike) -> Array:
    """`x - tanh(x)`, a smooth relative of `softshrink`.

    Args:
        x: An array of any shape.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.tanhshrink(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [-1.04, 0.04, 1.04]
    """
    (x,) = as_floating("tanhshrink", x)
    return wrap(P.subtract(x, P.tanh(x)))


@takes_padded
@ignore_float_errors
def log_cosh(x: ArrayLike) -> Array:
    """`log(cosh(x))`, without overflow, and accurate near zero.

    Args:
        x: An array of any shape.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.log_cosh(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [1.33, 0.12, 1.33]
    """
    (x,) = as_floating("log_cosh", x)
    # Beyond 20 the curve is its asymptote in float64. Within, cosh(x) - 1 is 2 sinh(x / 2) ** 2.
    far = P.less(20, P.absolute(x))
    half = P.sinh(P.multiply(P.select(far, 0, x), 0.5))
    near = P.log1p(P.multiply(P.square(half), 2))
    return wrap(P.select(far, P.subtract(P.absolute(x), math.log(2)), near))


@takes_padded
@ignore_float_errors
def glu(x: ArrayLike, axis: int = -1) -> Array:
    """The gated linear unit: the first half of `axis` times the sigmoid of the second.

    Args:
        x: An array whose `axis` has an even length.
        axis: The axis to halve.

    Returns:
        An array of the shape of `x`, with `axis` half as long.

    Example:
        >>> print(ops.glu(np.array([2.0, 6.0, 0.0, 0.0])))
        [1. 3.]
    """
    (x,) = as_floating("glu", x)
    axis = normalize_axis("glu", axis, x.shape)
    half, odd = divmod(x.shape[axis], 2)
    if odd:
        raise ShapeError(f"glu: axis {axis} needs an even length, got shape {x.shape}.")
    gate = P.logistic(P.take_range(x, axis, half, 2 * half))
    return wrap(P.multiply(P.take_range(x, axis, 0, half), gate))
