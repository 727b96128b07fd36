"""An identity that raises in the backward pass if its cotangent is not finite."""

from .._core import ArrayType, Primitive, Value
from .checks import Failure, check
from .elementwise import is_finite
from .reductions import all_true
from .rules import linear


def all_finite(x: Value) -> Value:
    """A boolean scalar, for an `x` that is floating and not empty."""
    return all_true(is_finite(x))


def check_gradient(x: Value, failure: Failure) -> Value:
    return check_gradient_p.bind(x, failure=failure)


def _identity(x: Value, *, failure: Failure) -> Value:
    return x


def _transpose(cotangent: Value, x: Value, *, failure: Failure) -> list[Value]:
    check(all_finite(cotangent), failure)
    return [cotangent]


check_gradient_p = Primitive(
    "check_gradient",
    evaluate=_identity,
    infer=lambda x, *, failure: ArrayType(x.shape, x.dtype),
    jvp=linear,
    batch=lambda primitive, values, batched, *, failure: primitive.bind(*values, failure=failure),
    transpose=_transpose,
    expand=_identity,
)
