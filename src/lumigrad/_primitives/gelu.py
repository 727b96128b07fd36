"""GELU, whose derivative is one product. Differentiating its formula step by step would keep seven
arrays for the backward pass, where this keeps two."""

import math
from collections.abc import Sequence

from .._core import Primitive, Value
from .elementwise import add, define_elementwise, less_equal, multiply, select
from .special import erf
from .transcendental import exp

# Beyond this, the normal distribution function is exactly 0 or 1 in float64, and its density is 0.
_SATURATED = 40


def _parts(x: Value) -> tuple[Value, Value, Value]:
    """The result, `x` made finite, and the normal distribution function."""
    is_large = less_equal(_SATURATED, x)
    near = select(is_large, _SATURATED, select(less_equal(x, -_SATURATED), -_SATURATED, x))
    gate = multiply(add(erf(multiply(near, math.sqrt(0.5))), 1), 0.5)
    return select(is_large, x, multiply(near, gate)), near, gate


def _expand(x: Value) -> Value:
    return _parts(x)[0]


def _jvp(_: Primitive, primals: Sequence[Value], tangents: Sequence[Value]) -> tuple[Value, Value]:
    result, near, gate = _parts(*primals)
    density = multiply(exp(multiply(multiply(near, near), -0.5)), 1 / math.sqrt(2 * math.pi))
    return result, multiply(tangents[0], add(gate, multiply(near, density)))


gelu = define_elementwise("gelu", _expand, jvp=_jvp, expand=_expand)
