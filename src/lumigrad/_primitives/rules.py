"""Rules, and parts of rules, that many primitives share."""

from collections.abc import Callable, Sequence

from .._core import Primitive, Results, Tangents, Typed, Value, zeros
from .._core.primitive import JVPRule


def no_derivative(
    primitive: Primitive, primals: Sequence[Value], _: object, **params: object
) -> tuple[Results, Results]:
    """The JVP of a primitive whose tangent is always zero."""
    result = primitive.bind(*primals, **params)
    return result, [None] * len(result) if primitive.multiple_results else None


def linear(
    primitive: Primitive, primals: Sequence[Value], tangents: Tangents, **params: object
) -> tuple[Results, Results]:
    """The JVP of a primitive that is linear in all its operands together."""
    dense = [
        instantiate(tangent, primal) for tangent, primal in zip(tangents, primals, strict=True)
    ]
    return primitive.bind(*primals, **params), primitive.bind(*dense, **params)


def from_tangent(tangent: Callable[..., Value]) -> JVPRule:
    """A JVP from `tangent(result, primals, tangents, **params)`, which may reuse the result."""

    def jvp(
        primitive: Primitive, primals: Sequence[Value], tangents: Tangents, **params: object
    ) -> tuple[Results, Results]:
        result = primitive.bind(*primals, **params)
        return result, tangent(result, primals, tangents, **params)

    return jvp


def instantiate(tangent: Value | None, like: Typed) -> Value:
    """`tangent`, or for None, zeros with the shape and dtype of `like`."""
    return zeros(like) if tangent is None else tangent


def shifted(axes: Sequence[int]) -> tuple[int, ...]:
    """`axes` once a batch axis stands before them."""
    return tuple(axis + 1 for axis in axes)


def batch_size(values: Sequence[Value], batched: Sequence[bool]) -> int:
    return next(value.shape[0] for value, flag in zip(values, batched, strict=True) if flag)
