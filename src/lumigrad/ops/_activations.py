"""Elementwise activations. `_formulas` says how their branches are kept smooth and finite."""

import math
from typing import Any

from .. import _primitives as P
from .._core import Value
from .._core.errors import ArgumentError, ShapeError
from .._numpy_api import wrap
from .._primitives.gelu import gelu as exact_gelu
from ._formulas import (
    SATURATED,
    SELU_ALPHA,
    SELU_SCALE,
    approximate_normal_distribution,
    clipped,
    exponential_below_zero,
    gated,
    log_sigmoid_of,
    nonzero,
    rectified,
    softplus_of,
    stretched,
)
from ._operands import (
    floating,
    non_negative,
    one_axis,
    quiet,
    real,
    require,
    scalar,
    scaled,
    spread,
)
from ._padded import takes_padded


@takes_padded
@quiet
def relu(x: Any) -> Any:
    """The rectified linear unit, `max(x, 0)`, with slope 0 at 0. NaN stays NaN.

    Args:
        x: An array of any shape.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.relu(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [0.0, 0.5, 2.0]
    """
    return wrap(rectified(real("relu", x)))


@takes_padded
@quiet
def relu6(x: Any) -> Any:
    """`x` clipped to [0, 6].

    Args:
        x: An array of any shape.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.relu6(np.array([-2.0, 0.5, 7.0])).round(2).tolist()
        [0.0, 0.5, 6.0]
    """
    return wrap(clipped(real("relu6", x), 0, 6))


@takes_padded
@quiet
def leaky_relu(x: Any, negative_slope: Any = 0.01) -> Any:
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
    (x,) = floating("leaky_relu", x)
    slope = scalar("leaky_relu", "negative_slope", negative_slope)
    return wrap(P.select(P.less(0, x), x, scaled(x, slope)))


@takes_padded
@quiet
def trelu(x: Value, theta: Value = 1.0) -> Value:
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
    (x,) = floating("trelu", x)
    return wrap(P.select(P.less_equal(x, spread(scalar("trelu", "theta", theta), x)), 0, x))


@takes_padded
@quiet
def lisht(x: Value) -> Value:
    """The linearly scaled hyperbolic tangent, `x * tanh(x)`.

    Args:
        x: An array of any shape.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.lisht(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [1.93, 0.23, 1.93]
    """
    (x,) = floating("lisht", x)
    far = P.less_equal(SATURATED, P.absolute(x))
    near = P.select(far, 0, x)
    return wrap(P.select(far, P.absolute(x), P.multiply(near, P.tanh(near))))


@takes_padded
@quiet
def elu(x: Any, alpha: Any = 1.0) -> Any:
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
    (x,) = floating("elu", x)
    alpha = scalar("elu", "alpha", alpha)
    return wrap(exponential_below_zero(x, lambda below: scaled(P.expm1(below), alpha)))


@takes_padded
@quiet
def celu(x: Any, alpha: Any = 1.0) -> Any:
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
    (x,) = floating("celu", x)
    alpha = nonzero("celu", "alpha", alpha)
    return wrap(exponential_below_zero(x, lambda below: stretched(P.expm1, below, alpha)))


@takes_padded
@quiet
def selu(x: Any) -> Any:
    """The scaled elu of self-normalising networks, about `1.0507 * elu(x, 1.6733)`.

    Args:
        x: An array of any shape.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.selu(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [-1.52, 0.53, 2.1]
    """
    (x,) = floating("selu", x)
    unscaled = exponential_below_zero(x, lambda below: P.multiply(P.expm1(below), SELU_ALPHA))
    return wrap(P.multiply(unscaled, SELU_SCALE))


@takes_padded
@quiet
def gelu(x: Any, approximate: bool | str = False) -> Any:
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
    (x,) = floating("gelu", x)
    return wrap(exact_gelu(x) if exact else gated(x, approximate_normal_distribution))


@takes_padded
@quiet
def sigmoid(x: Any) -> Any:
    """The logistic function, `1 / (1 + exp(-x))`.

    Args:
        x: An array of any shape.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.sigmoid(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [0.12, 0.62, 0.88]
    """
    return wrap(P.logistic(*floating("sigmoid", x)))


@takes_padded
@quiet
def log_sigmoid(x: Any) -> Any:
    """`log(sigmoid(x))`, without overflow.

    Args:
        x: An array of any shape.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.log_sigmoid(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [-2.13, -0.47, -0.13]
    """
    return wrap(log_sigmoid_of(*floating("log_sigmoid", x)))


@takes_padded
@quiet
def hard_sigmoid(x: Any) -> Any:
    """`x / 6 + 1 / 2`, clipped to [0, 1].

    Args:
        x: An array of any shape.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.hard_sigmoid(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [0.17, 0.58, 0.83]
    """
    (x,) = floating("hard_sigmoid", x)
    return wrap(P.divide(P.add(clipped(x, -3, 3), 3), 6))


@takes_padded
@quiet
def hard_swish(x: Any) -> Any:
    """`x * hard_sigmoid(x)`, a cheaper form of `silu`.

    Args:
        x: An array of any shape.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.hard_swish(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [-0.33, 0.29, 1.67]
    """
    (x,) = floating("hard_swish", x)
    return wrap(gated(x, lambda near: P.divide(P.add(near, 3), 6), limit=3))


@takes_padded
@quiet
def hard_tanh(x: Any, min_val: Any = -1.0, max_val: Any = 1.0) -> Any:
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
    (x,) = floating("hard_tanh", x)
    low, high = scalar("hard_tanh", "min_val", min_val), scalar("hard_tanh", "max_val", max_val)
    require("hard_tanh", "max_val", high, P.less_equal(low, high), "at least min_val")
    return wrap(clipped(x, spread(low, x), spread(high, x)))


@takes_padded
@quiet
def silu(x: Any) -> Any:
    """The sigmoid linear unit, `x * sigmoid(x)`, also called swish.

    Args:
        x: An array of any shape.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.silu(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [-0.24, 0.31, 1.76]
    """
    (x,) = floating("silu", x)
    return wrap(gated(x, P.logistic))


@takes_padded
@quiet
def mish(x: Any) -> Any:
    """`x * tanh(softplus(x))`, a smooth relative of `relu`.

    Args:
        x: An array of any shape.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.mish(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [-0.25, 0.38, 1.94]
    """
    (x,) = floating("mish", x)
    return wrap(gated(x, lambda near: P.tanh(softplus_of(near))))


@takes_padded
@quiet
def softplus(x: Any, beta: Any = 1.0) -> Any:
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
    (x,) = floating("softplus", x)
    return wrap(stretched(softplus_of, x, P.divide(1, nonzero("softplus", "beta", beta))))


@takes_padded
@quiet
def softsign(x: Any) -> Any:
    """`x / (1 + abs(x))`, which lies between -1 and 1.

    Args:
        x: An array of any shape.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.softsign(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [-0.67, 0.33, 0.67]
    """
    (x,) = floating("softsign", x)
    return wrap(P.divide(x, P.add(P.absolute(x), 1)))


@takes_padded
@quiet
def softshrink(x: Any, lambd: Any = 0.5) -> Any:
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
    (x,) = floating("softshrink", x)
    width = spread(non_negative("softshrink", "lambd", lambd), x)
    moved = P.subtract(x, P.multiply(P.sign(x), width))
    return wrap(P.select(P.less_equal(P.absolute(x), width), 0, moved))


@takes_padded
@quiet
def tanhshrink(x: Any) -> Any:
    """`x - tanh(x)`, a smooth relative of `softshrink`.

    Args:
        x: An array of any shape.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.tanhshrink(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [-1.04, 0.04, 1.04]
    """
    (x,) = floating("tanhshrink", x)
    return wrap(P.subtract(x, P.tanh(x)))


@takes_padded
@quiet
def log_cosh(x: Any) -> Any:
    """`log(cosh(x))`, without overflow, and accurate near zero.

    Args:
        x: An array of any shape.

    Returns:
        An array of the shape of `x`.

    Example:
        >>> ops.log_cosh(np.array([-2.0, 0.5, 2.0])).round(2).tolist()
        [1.33, 0.12, 1.33]
    """
    (x,) = floating("log_cosh", x)
    # Beyond 20 the curve is its asymptote in float64. Within, cosh(x) - 1 is 2 sinh(x / 2) ** 2.
    far = P.less(20, P.absolute(x))
    half = P.sinh(P.multiply(P.select(far, 0, x), 0.5))
    near = P.log1p(P.multiply(P.square(half), 2))
    return wrap(P.select(far, P.subtract(P.absolute(x), math.log(2)), near))


@takes_padded
@quiet
def glu(x: Any, axis: int = -1) -> Any:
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
    (x,) = floating("glu", x)
    axis = one_axis("glu", axis, x.shape)
    half, odd = divmod(x.shape[axis], 2)
    if odd:
        raise ShapeError(f"glu: axis {axis} needs an even length, got shape {x.shape}.")
    gate = P.logistic(P.take_range(x, axis, half, 2 * half))
    return wrap(P.multiply(P.take_range(x, axis, 0, half), gate))
