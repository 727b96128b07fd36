"""Distributions.

Each element is a function of the key and of its own position alone, so a draw fuses into the code
that uses it.
"""

import math

import numpy as np

from .. import _primitives as P
from .._core import FLOAT32, FLOAT64, INT64, Shape, Value
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._core.typing import Array, ArrayLike, DTypeLike, Key, Operand, ShapeLike
from .._numpy_api import unwrap, wrap, wrap_array
from ._keys import Stream, as_shape, key_value, random_words, random_words_at

_BAD_PROBABILITY = P.Failure(
    ArgumentError, "lg.random.bernoulli: expected p between 0 and 1, got values from {} to {}."
)
_BAD_RANGE = P.Failure(
    ArgumentError, "lg.random.integers: expected low < high, less than 2**63 apart."
)
_BAD_LOGITS = P.Failure(
    ArgumentError,
    "lg.random.categorical: each row of logits needs a finite maximum, but one holds NaN or +inf, "
    "or nothing but -inf.",
)


def uniform(key: Key, shape: ShapeLike = (), dtype: DTypeLike = np.float64) -> Array:
    """Draw numbers evenly from [0, 1).

    Args:
        key: A key, of shape (2,). The same key gives the same result.
        shape: The shape of the result.
        dtype: float32 or float64.

    Returns:
        An array of that shape and dtype.

    Example:
        >>> x = lg.random.uniform(lg.random.key(0), (100, 100))
        >>> print(x.shape, x.mean().round(1))
        (100, 100) 0.5
    """
    what = "lg.random.uniform"
    return wrap(_uniform(key_value(key, what), as_shape(shape, what), _float_dtype(dtype, what)))


def normal(key: Key, shape: ShapeLike = (), dtype: DTypeLike = np.float64) -> Array:
    """Draw numbers from the standard normal distribution.

    Args:
        key: A key, of shape (2,). The same key gives the same result.
        shape: The shape of the result.
        dtype: float32 or float64.

    Returns:
        An array of that shape and dtype.

    Example:
        >>> print(lg.random.normal(lg.random.key(0), 10_000).std().round(1))
        1.0
    """
    what = "lg.random.normal"
    arguments = key_value(key, what), as_shape(shape, what), _float_dtype(dtype, what)
    # Box and Muller's transform. 1 - u is never zero.
    radius = P.sqrt(P.multiply(P.log(P.subtract(1, _uniform(*arguments))), -2))
    turn = _uniform(*arguments, streams=(Stream.THIRD, Stream.FOURTH))
    return wrap(P.multiply(radius, P.cos(P.multiply(turn, 2 * math.pi))))


def bernoulli(key: Key, p: ArrayLike = 0.5, shape: ShapeLike | None = None) -> Array:
    """Draw booleans that are true with probability `p`.

    Args:
        key: A key, of shape (2,). The same key gives the same result.
        p: A probability or an array of them, which count in steps of `2**-24`.
        shape: The shape of the result, to which `p` must broadcast. By default, that of `p`.

    Returns:
        A boolean array.

    Example:
        >>> lg.random.bernoulli(lg.random.key(0), np.array([0.0, 1.0])).tolist()
        [False, True]
    """
    what = "lg.random.bernoulli"
    (probability,) = _broadcast_parameters([_probability(p, what)], shape, what)
    return wrap(P.less(_uniform(key_value(key, what), probability.shape, FLOAT32), probability))


def bernoulli_at(key: Value, p: Value, positions: Value) -> Value:
    """Part of what `bernoulli` draws for a scalar `p`: the elements at these flat positions."""
    what = "lg.random.bernoulli"
    probability = P.broadcast_to(_probability(p, what), positions.shape)
    return P.less(
        _uniform_float32(random_words_at(key_value(key, what), positions, Stream.FIRST)),
        probability,
    )


def _probability(p: Value, what: str) -> Value:
    probability = P.stop_gradient(unwrap(p, what))
    if probability.dtype.kind == "c":
        raise ArgumentTypeError(f"{what}: expected a real p, got {probability.dtype}.")
    axes = range(len(probability.shape))
    lowest, highest = P.reduce_min(probability, axes), P.reduce_max(probability, axes)
    valid = P.bitwise_and(P.less_equal(0, lowest), P.less_equal(highest, 1))
    P.check(valid, _BAD_PROBABILITY, lowest, highest)
    return P.cast(probability, FLOAT32)


def integers(key: Key, low: ArrayLike, high: ArrayLike, shape: ShapeLike | None = None) -> Array:
    """Draw integers evenly from `low` up to, but not including, `high`.

    Args:
        key: A key, of shape (2,). The same key gives the same result.
        low: The least result: an integer or an array of them.
        high: One more than the greatest, in the same form.
        shape: The shape of the result, to which the bounds must broadcast. By default, theirs.

    Returns:
        An int64 array.

    Example:
        >>> print(np.unique(lg.random.integers(lg.random.key(0), 1, 4, shape=100)))
        [1 2 3]
    """
    what = "lg.random.integers"
    bounds = [unwrap(low, what), unwrap(high, what)]
    if any(bound.dtype.kind not in "iu" for bound in bounds):
        raise ArgumentTypeError(
            f"{what}: expected integer bounds, got {bounds[0].dtype} and {bounds[1].dtype}."
        )
    start, stop = _broadcast_parameters([P.cast(bound, INT64) for bound in bounds], None, what)
    span = P.subtract(stop, start)
    valid = P.bitwise_and(P.less(start, stop), P.less(0, span))
    P.check(P.all_true(valid), _BAD_RANGE)
    start, span = _broadcast_parameters([start, span], shape, what)
    bits = _random_int64(key_value(key, what), start.shape, 63, (Stream.FIRST, Stream.SECOND))
    return wrap(P.add(start, P.remainder(bits, span)))


def categorical(key: Key, logits: ArrayLike, shape: ShapeLike | None = None) -> Array:
    """Draw classes with the probabilities `softmax(logits)`.

    Args:
        key: A key, of shape (2,). The same key gives the same result.
        logits: An array of shape (..., classes). A class whose logit is `-inf` is never drawn.
        shape: The shape of the result, to which the other axes of `logits` must broadcast. By
            default it has those axes.

    Returns:
        An int64 array.

    Example:
        >>> lg.random.categorical(lg.random.key(0), [-np.inf, 0.0, -np.inf], 3).tolist()
        [1, 1, 1]
    """
    what = "lg.random.categorical"
    scores = P.stop_gradient(unwrap(logits, what))
    if scores.dtype.kind == "c":
        raise ArgumentTypeError(f"{what}: expected real logits, got {scores.dtype}.")
    if not scores.shape or not scores.shape[-1]:
        raise ShapeError(f"{what}: expected logits of shape (..., classes), got {scores.shape}.")
    scores, last = P.cast(scores, FLOAT64), len(scores.shape) - 1
    maximum = P.reduce_max(scores, [last])
    P.check(P.all_true(P.is_finite(maximum)), _BAD_LOGITS)
    (broadcast,) = _broadcast_parameters([maximum], shape, what)
    # The class is the number of running totals that one uniform draw has passed.
    totals = np.cumsum(np.exp(wrap_array(scores) - wrap_array(maximum)[..., None]), axis=-1)
    draw = wrap_array(_uniform(key_value(key, what), broadcast.shape, FLOAT64))[..., None]
    passed = totals[..., :-1] <= draw * totals[..., -1:]
    return passed.sum(axis=-1, dtype=INT64)


def permutation(key: Key, n: ArrayLike) -> Array:
    """Draw a random order.

    Args:
        key: A key, of shape (2,). The same key gives the same result.
        n: A count, or an array whose rows are to be shuffled.

    Returns:
        The int64 numbers from 0 to `n - 1` in a random order, or the array's rows in that order.

    Example:
        >>> sorted(lg.random.permutation(lg.random.key(0), 4).tolist())
        [0, 1, 2, 3]
    """
    what = "lg.random.permutation"
    rows = unwrap(n, what) if np.ndim(n) else None
    shape = as_shape(n, what) if rows is None else rows.shape[:1]
    bits = _random_int64(key_value(key, what), shape, 63, (Stream.FIRST, Stream.SECOND))
    order = np.argsort(wrap_array(bits), kind="stable")
    return order if rows is None else wrap(P.gather(rows, [unwrap(order)]))


def _uniform(
    key: Value,
    shape: Shape,
    dtype: np.dtype,
    streams: tuple[Stream, Stream] = (Stream.FIRST, Stream.SECOND),
) -> Value:
    """As many bits as the dtype holds exactly, scaled to [0, 1): nothing is rounded."""
    if dtype == FLOAT32:
        return _uniform_float32(random_words(key, shape, streams[0]))
    return P.multiply(P.cast(_random_int64(key, shape, 53, streams), dtype), 2.0**-53)


def _uniform_float32(bits: Value) -> Value:
    leading = P.bitcast(P.right_shift(bits, 8), to=np.dtype(np.int32))
    return P.multiply(P.cast(leading, FLOAT32), 2.0**-24)


def _random_int64(key: Value, shape: Shape, count: int, streams: tuple[Stream, Stream]) -> Value:
    """`count` random bits, from 32 to 63, as int64."""
    high, low = (P.cast(random_words(key, shape, stream), INT64) for stream in streams)
    return P.bitwise_or(P.left_shift(high, count - 32), P.right_shift(low, 64 - count))


def _float_dtype(dtype: DTypeLike, what: str) -> np.dtype:
    try:
        if np.dtype(dtype) in (FLOAT32, FLOAT64):
            return np.dtype(dtype)
    except TypeError:
        pass
    raise ArgumentTypeError(f"{what}: expected the dtype float32 or float64, got {dtype!r}.")


def _broadcast_parameters(values: list[Value], shape: Operand, what: str) -> list[Value]:
    """A distribution's parameters broadcast to `shape`, or to each other if it is None."""
    shapes = [value.shape for value in values]
    wanted = [] if shape is None else [as_shape(shape, what)]
    try:
        common = np.broadcast_shapes(*shapes, *wanted)
    except ValueError:
        common = None
    if common is None or wanted not in ([], [common]):
        target = f"to {wanted[0]}" if wanted else "together"
        raise ShapeError(f"{what}: parameters of shapes {shapes} do not broadcast {target}.")
    return [P.broadcast_to(value, common) for value in values]
