"""Batch norm's standardisation and its derivative, as primitives, since devices have kernels.

Operands have the shape (N, C, L), or (C,) for one number a channel.
"""

from collections.abc import Sequence

from .._core import ArrayType, Primitive, Results, Tangents, Value
from .elementwise import add, add_tangents, divide, multiply, negative, square, subtract
from .shapes import broadcast, move_axis, reduce_sum, reshape, with_batch
from .transcendental import sqrt

_OTHER_AXES = (0, 2)


def standardize(x: Value, eps: float) -> list[Value]:
    """(x - mean) / sqrt(variance + eps), and each channel's mean and biased variance."""
    return standardize_p.bind(x, eps=eps)


def _mean(x: Value) -> Value:
    return divide(reduce_sum(x, _OTHER_AXES), x.shape[0] * x.shape[2])


def _spread(channels: Value, like: Value) -> Value:
    return broadcast(channels, like.shape, _OTHER_AXES)


def _times(x: Value, channels: Value) -> Value:
    return multiply(x, _spread(channels, x))


def _centered(x: Value) -> Value:
    return subtract(x, _spread(_mean(x), x))


def _expand(x: Value, *, eps: float) -> list[Value]:
    # The second pass removes the rounding error of the first.
    centered = _centered(_centered(x))
    variance = _mean(square(centered))
    return [_times(centered, divide(1, sqrt(add(variance, eps)))), _mean(x), variance]


def _jvp(
    primitive: Primitive, primals: Sequence[Value], tangents: Tangents, *, eps: float
) -> tuple[Results, Results]:
    (t,), results = tangents, primitive.bind(*primals, eps=eps)
    y, deviation = results[0], sqrt(add(results[2], eps))
    of_variance = multiply(_mean(multiply(y, t)), multiply(deviation, 2))
    return results, [standardize_tangent_p.bind(y, divide(1, deviation), t), _mean(t), of_variance]


def _batch(
    primitive: Primitive, values: Sequence[Value], batched: Sequence[bool], **params: object
) -> Results:
    """The batch joins the channels."""
    values = with_batch(values, batched)
    size, count, channels, length = values[0].shape

    def joined(x: Value) -> Value:
        if len(x.shape) == 2:
            return reshape(x, (size * channels,))
        return reshape(move_axis(x, 0, 1), (count, size * channels, length))

    def apart(x: Value) -> Value:
        if len(x.shape) == 1:
            return reshape(x, (size, channels))
        return move_axis(reshape(x, (count, size, channels, length)), 1, 0)

    result = primitive.bind(*map(joined, values), **params)
    return ([*map(apart, result)], [True] * 3) if primitive.multiple_results else apart(result)


standardize_p = Primitive(
    "standardize",
    evaluate=_expand,
    infer=lambda x, *, eps: [x, *[ArrayType(x.shape[1:2], x.dtype)] * 2],
    jvp=_jvp,
    batch=_batch,
    expand=_expand,
    multiple_results=True,
)


def _expand_tangent(y: Value, scale: Value, t: Value) -> Value:
    return _times(subtract(_centered(t), _times(y, _mean(multiply(t, y)))), scale)


def _tangent_jvp(
    primitive: Primitive, primals: Sequence[Value], tangents: Tangents
) -> tuple[Results, Results]:
    (y, scale, t), (dy, dscale, dt) = primals, tangents
    total = None if dt is None else primitive.bind(y, scale, dt)
    if dscale is not None:
        total = add_tangents(total, _expand_tangent(y, dscale, t))
    if dy is not None:
        turned = add(_times(dy, _mean(multiply(t, y))), _times(y, _mean(multiply(t, dy))))
        total = add_tangents(total, _times(turned, negative(scale)))
    return primitive.bind(*primals), total


# (the standardised value, 1 / sqrt(variance + eps), a tangent of x). The Jacobian is symmetric, so
# this is its own transpose.
standardize_tangent_p: Primitive = Primitive(
    "standardize_tangent",
    evaluate=_expand_tangent,
    infer=lambda y, scale, t: y,
    jvp=_tangent_jvp,
    transpose=lambda c, y, scale, t: [None, None, standardize_tangent_p.bind(y, scale, c)],
    batch=_batch,
    expand=_expand_tangent,
)
