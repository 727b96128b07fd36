"""Each initialiser takes a seed or a generator and a shape `(out, in, *kernel)`, and gives float64.

Options are keywords. Given options alone, it returns itself with those fixed.
"""

from __future__ import annotations

import functools
import inspect
import math
import operator
from collections.abc import Callable, Sequence
from typing import Concatenate, Protocol, TypeAlias, cast, overload

import numpy as np

from .._core import Shape
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._core.typing import Arguments, Array, ArrayLike, Function, Operand, Seed, ShapeLike

Initializer: TypeAlias = Callable[[np.random.Generator, Shape], ArrayLike]
"""The type of an initialiser: any function `(rng, shape) -> array`."""


def generator(rng: Seed | None, what: str) -> np.random.Generator:
    """`rng` itself if it is a generator, or a new one that it seeds."""
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        kind = ArgumentTypeError if isinstance(error, TypeError) else ArgumentError
        raise kind(
            f"{what}: rng must be a non-negative integer or a np.random.Generator, got {rng!r}."
        ) from None


class _Configurable(Protocol[Arguments]):
    """The type of an initialiser that, given options alone, returns itself with those fixed."""

    # This one comes first, since it is the one that `functools.partial` takes.
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, rng: Seed, shape: ShapeLike, *args: Arguments.args, **options: Arguments.kwargs
    ) -> Array: ...
    @overload
    def __call__(
        self, *args: Arguments.args, **options: Arguments.kwargs
    ) -> Callable[[Seed, ShapeLike], Array]: ...


def _configurable(
    function: Callable[Concatenate[Seed, ShapeLike, Arguments], Array],
) -> _Configurable[Arguments]:
    """Let `normal(std=0.1)` mean `functools.partial(normal, std=0.1)`."""

    @functools.wraps(function)
    def initializer(*args: Operand, **options: Operand) -> Array | Function:
        if args or "rng" in options or "shape" in options:
            return function(*args, **options)
        inspect.signature(function).bind_partial(**options)
        return functools.partial(initializer, **options)

    return cast(_Configurable[Arguments], initializer)


def _shape(shape: ShapeLike, what: str, least_axes: int = 0) -> Shape:
    try:
        sizes = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
    except TypeError:
        raise ArgumentTypeError(f"{what}: expected a shape of integers, got {shape!r}.") from None
    if min(sizes, default=0) < 0:
        raise ShapeError(f"{what}: sizes cannot be negative, got {sizes}.")
    if len(sizes) < least_axes:
        raise ShapeError(
            f"{what}: expected a weight's shape (out, in, *kernel), got {sizes}. "
            "For a bias, use zeros, uniform or normal."
        )
    return sizes


def _deviation(shape: ShapeLike, mode: str, gain: float, what: str) -> float:
    outputs, inputs, *kernel = _shape(shape, what, least_axes=2)
    fans = {"fan_in": inputs, "fan_out": outputs, "fan_avg": (inputs + outputs) / 2}
    if mode not in fans:
        raise ArgumentError(f"{what}: mode must be one of {list(fans)}, got {mode!r}.")
    return abs(gain) / math.sqrt(fans[mode] * math.prod(kernel) or 1)


def _uniform_of_deviation(rng: Seed, shape: ShapeLike, deviation: float) -> Array:
    bound = math.sqrt(3) * deviation
    return uniform(rng, shape, low=-bound, high=bound)


@_configurable
def zeros(rng: Seed, shape: ShapeLike) -> Array:
    """Fill an array with zeros.

    Args:
        rng: Not used.
        shape: The shape of the result.

    Returns:
        A float64 array of `shape`.

    Example:
        >>> print(lg.setup(nn.Dense(3, 2, init_bias=lg.init.zeros))[0].bias)
        [0. 0.]
    """
    return np.zeros(_shape(shape, "zeros"))


@_configurable
def ones(rng: Seed, shape: ShapeLike) -> Array:
    """Fill an array with ones.

    Args:
        rng: Not used.
        shape: The shape of the result.

    Returns:
        A float64 array of `shape`.

    Example:
        >>> print(lg.setup(nn.Dense(3, 2, init_bias=lg.init.ones))[0].bias)
        [1. 1.]
    """
    return np.ones(_shape(shape, "ones"))


@_configurable
def uniform(rng: Seed, shape: ShapeLike, *, low: float = 0.0, high: float = 1.0) -> Array:
    """Draw evenly from `[low, high)`.

    Args:
        rng: A seed or a NumPy generator.
        shape: The shape of the result.
        low: The lower bound.
        high: The upper bound.

    Returns:
        A float64 array of `shape`. Given options alone, it returns an initialiser with those fixed.

    Example:
        >>> layer = nn.Dense(3, 2, init_weight=lg.init.uniform(low=-0.1, high=0.1))
        >>> print(np.all(abs(lg.setup(layer)[0].weight) <= 0.1))
        True
    """
    if not low <= high:
        raise ArgumentError(f"uniform: expected low <= high, got {low} and {high}.")
    return generator(rng, "uniform").uniform(low, high, _shape(shape, "uniform"))


@_configurable
def normal(rng: Seed, shape: ShapeLike, *, mean: float = 0.0, std: float = 1.0) -> Array:
    """Draw from a normal distribution.

    Args:
        rng: A seed or a NumPy generator.
        shape: The shape of the result.
        mean: Its mean.
        std: Its standard deviation.

    Returns:
        A float64 array of `shape`. Given options alone, it returns an initialiser with those fixed.

    Example:
        >>> print(lg.init.normal(0, (100, 100), std=0.02).std().round(2))
        0.02
    """
    if not std >= 0:
        raise ArgumentError(f"normal: std cannot be negative, got {std}.")
    return generator(rng, "normal").normal(mean, std, _shape(shape, "normal"))


@_configurable
def truncated_normal(
    rng: Seed,
    shape: ShapeLike,
    *,
    mean: float = 0.0,
    std: float = 1.0,
    low: float = -2.0,
    high: float = 2.0,
) -> Array:
    """Draw from a normal distribution that is restricted to `[low, high]`.

    Args:
        rng: A seed or a NumPy generator.
        shape: The shape of the result.
        mean: The mean before the restriction.
        std: The standard deviation before the restriction.
        low: The lower bound. It is a value, not a multiple of `std`.
        high: The upper bound, likewise.

    Returns:
        A float64 array of `shape`. Given options alone, it returns an initialiser with those fixed.

    Example:
        >>> print(np.all(abs(lg.init.truncated_normal(0, (10, 10))) <= 2))
        True
    """
    from scipy.stats import truncnorm

    if not (std > 0 and low < high):
        raise ArgumentError(
            f"truncated_normal: expected std > 0 and low < high, got std={std}, low={low} "
            f"and high={high}."
        )
    quantiles = generator(rng, "truncated_normal").random(_shape(shape, "truncated_normal"))
    values = truncnorm.ppf(quantiles, (low - mean) / std, (high - mean) / std, mean, std)
    return np.clip(values, low, high)


@_configurable
def glorot_uniform(rng: Seed, shape: ShapeLike, *, gain: float = 1.0) -> Array:
    """Uniform with variance `2 gain² / (fan_in + fan_out)`; also known as Xavier's.

    `fan_in` is `in * prod(kernel)`, and `fan_out` is `out * prod(kernel)`.

    Args:
        rng: A seed or a NumPy generator.
        shape: A weight's shape, (out, in, *kernel).
        gain: A factor on the standard deviation.

    Returns:
        A float64 array of `shape`. Given options alone, it returns an initialiser with those fixed.

    Example:
        >>> print(lg.init.glorot_uniform(0, (150, 50)).std().round(2))
        0.1
    """
    return _uniform_of_deviation(rng, shape, _deviation(shape, "fan_avg", gain, "glorot_uniform"))


@_configurable
def glorot_normal(rng: Seed, shape: ShapeLike, *, gain: float = 1.0) -> Array:
    """Normal with variance `2 gain² / (fan_in + fan_out)`; also known as Xavier's.

    `fan_in` is `in * prod(kernel)`, and `fan_out` is `out * prod(kernel)`.

    Args:
        rng: A seed or a NumPy generator.
        shape: A weight's shape, (out, in, *kernel).
        gain: A factor on the standard deviation.

    Returns:
        A float64 array of `shape`. Given options alone, it returns an initialiser with those fixed.

    Example:
        >>> print(lg.init.glorot_normal(0, (150, 50)).std().round(2))
        0.1
    """
    return normal(rng, shape, std=_deviation(shape, "fan_avg", gain, "glorot_normal"))


@_configurable
def kaiming_uniform(
    rng: Seed, shape: ShapeLike, *, gain: float = math.sqrt(2), mode: str = "fan_in"
) -> Array:
    """Uniform with variance `gain² / fan`; also known as He's. The default gain suits relu.

    `fan_in` is `in * prod(kernel)`, and `fan_out` is `out * prod(kernel)`.

    Args:
        rng: A seed or a NumPy generator.
        shape: A weight's shape, (out, in, *kernel).
        gain: A factor on the standard deviation.
        mode: Which `fan` to use: "fan_in", "fan_out" or their mean, "fan_avg".

    Returns:
        A float64 array of `shape`. Given options alone, it returns an initialiser with those fixed.

    Example:
        >>> print(lg.init.kaiming_uniform(0, (50, 200)).std().round(2))
        0.1
    """
    return _uniform_of_deviation(rng, shape, _deviation(shape, mode, gain, "kaiming_uniform"))


@_configurable
def kaiming_normal(
    rng: Seed, shape: ShapeLike, *, gain: float = math.sqrt(2), mode: str = "fan_in"
) -> Array:
    """Normal with variance `gain² / fan`; also known as He's. The default gain suits relu.

    `fan_in` is `in * prod(kernel)`, and `fan_out` is `out * prod(kernel)`.

    Args:
        rng: A seed or a NumPy generator.
        shape: A weight's shape, (out, in, *kernel).
        gain: A factor on the standard deviation.
        mode: Which `fan` to use: "fan_in", "fan_out" or their mean, "fan_avg".

    Returns:
        A float64 array of `shape`. Given options alone, it returns an initialiser with those fixed.

    Example:
        >>> print(lg.init.kaiming_normal(0, (50, 200)).std().round(2))
        0.1
    """
    return normal(rng, shape, std=_deviation(shape, mode, gain, "kaiming_normal"))


@_configurable
def lecun_uniform(rng: Seed, shape: ShapeLike, *, gain: float = 1.0) -> Array:
    """Uniform with variance `gain² / fan_in`, where `fan_in` is `in * prod(kernel)`.

    Args:
        rng: A seed or a NumPy generator.
        shape: A weight's shape, (out, in, *kernel).
        gain: A factor on the standard deviation.

    Returns:
        A float64 array of `shape`. Given options alone, it returns an initialiser with those fixed.

    Example:
        >>> print(lg.init.lecun_uniform(0, (50, 100)).std().round(2))
        0.1
    """
    return _uniform_of_deviation(rng, shape, _deviation(shape, "fan_in", gain, "lecun_uniform"))


@_configurable
def lecun_normal(rng: Seed, shape: ShapeLike, *, gain: float = 1.0) -> Array:
    """Normal with variance `gain² / fan_in`, where `fan_in` is `in * prod(kernel)`.

    Args:
        rng: A seed or a NumPy generator.
        shape: A weight's shape, (out, in, *kernel).
        gain: A factor on the standard deviation.

    Returns:
        A float64 array of `shape`. Given options alone, it returns an initialiser with those fixed.

    Example:
        >>> print(lg.init.lecun_normal(0, (50, 100)).std().round(2))
        0.1
    """
    return normal(rng, shape, std=_deviation(shape, "fan_in", gain, "lecun_normal"))


@_configurable
def orthogonal(rng: Seed, shape: ShapeLike, *, gain: float = 1.0) -> Array:
    """Draw a matrix with orthonormal rows or columns, whichever are fewer.

    Args:
        rng: A seed or a NumPy generator.
        shape: A weight's shape, (out, in, *kernel). The axes after the first count as one.
        gain: A factor on the result.

    Returns:
        A float64 array of `shape`. Given options alone, it returns an initialiser with those fixed.

    Example:
        >>> weight = lg.init.orthogonal(0, (2, 5))
        >>> np.allclose(weight @ weight.T, np.eye(2))
        True
    """
    sizes = _shape(shape, "orthogonal", least_axes=2)
    rows, columns = sizes[0], math.prod(sizes[1:])
    basis, triangle = np.linalg.qr(normal(rng, (max(rows, columns), min(rows, columns))))
    # Without this the signs follow the QR routine's convention, and the draw is not uniform.
    basis *= np.where(np.diagonal(triangle) < 0, -gain, gain)
    return np.ascontiguousarray(basis.T if rows < columns else basis).reshape(sizes)


@_configurable
def sparse(rng: Seed, shape: ShapeLike, *, sparsity: float = 0.9, std: float = 0.01) -> Array:
    """Draw from a normal distribution, and set most of each column to zero.

    Args:
        rng: A seed or a NumPy generator.
        shape: A weight's shape, (out, in, *kernel).
        sparsity: The fraction of each column, rounded up, that is zero.
        std: The standard deviation of the other elements.

    Returns:
        A float64 array of `shape`. Given options alone, it returns an initialiser with those fixed.

    Example:
        >>> print(np.count_nonzero(lg.init.sparse(0, (8, 3), sparsity=0.75), axis=0))
        [2 2 2]
    """
    sizes = _shape(shape, "sparse", least_axes=2)
    if not 0 <= sparsity <= 1:
        raise ArgumentError(f"sparse: sparsity must be in [0, 1], got {sparsity}.")
    rng = generator(rng, "sparse")
    ranks = np.argsort(rng.random(sizes), axis=0)
    return np.where(ranks < math.ceil(sparsity * sizes[0]), 0.0, normal(rng, sizes, std=std))


@_configurable
def identity(rng: Seed, shape: ShapeLike, *, gain: float = 1.0) -> Array:
    """A weight that passes its input on: the identity matrix, at the centre of any kernel.

    Args:
        rng: Not used.
        shape: A weight's shape, (out, in, *kernel).
        gain: The value on the diagonal.

    Returns:
        A float64 array of `shape`. Given options alone, it returns an initialiser with those fixed.

    Example:
        >>> print(lg.init.identity(0, (2, 3)))
        [[1. 0. 0.]
         [0. 1. 0.]]
    """
    weight = np.zeros(_shape(shape, "identity", least_axes=2))
    if weight.size:
        centre = [size // 2 for size in weight.shape[2:]]
        for channel in range(min(weight.shape[:2])):
            weight[(channel, channel, *centre)] = gain
    return weight
