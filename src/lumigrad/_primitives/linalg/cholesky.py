"""The Cholesky factorisation."""

from collections.abc import Sequence

import numpy as np

from ..._core import Primitive, Tangents, Value
from ..elementwise import add, multiply, subtract
from ..regions import assemble
from ..shapes import broadcast_to
from .matrices import (
    adjoint,
    block,
    block_region,
    define_on_matrices,
    flags_type,
    from_lower,
    product,
    require,
    with_success,
)
from .solving import triangular_solve

# The derivative of a larger factor is found by halves, which takes a fifth of the arithmetic.
_LARGEST_WHOLE = 40


def cholesky(x: Value, name: str = "np.linalg.cholesky") -> Value:
    """The lower factor, from the lower triangle."""
    factor, definite = cholesky_p.bind(x)
    require(definite, name, "Matrix is not positive definite", x)
    return factor


def _divided(x: Value, factor: Value) -> Value:
    """x @ factor^-H"""
    return adjoint(triangular_solve(factor, adjoint(x), lower=True))


def _tangent(factor: Value, t: Value) -> Value:
    size = factor.shape[-1]
    if size <= _LARGEST_WHOLE:
        whitened = _divided(triangular_solve(factor, from_lower(t), lower=True), factor)
        halved = (np.tri(size) - np.eye(size) / 2).astype(factor.dtype)
        return product(factor, multiply(whitened, broadcast_to(halved, factor.shape)))
    first, second = range(size // 2), range(size // 2, size)
    places = [(first, first), (second, first), (second, second)]
    top, side, bottom = (block(factor, *place) for place in places)
    at_top, at_side, at_bottom = (block(t, *place) for place in places)
    of_top = _tangent(top, at_top)
    of_side = _divided(subtract(at_side, product(side, adjoint(of_top))), top)
    update = product(of_side, adjoint(side))
    of_bottom = _tangent(bottom, subtract(at_bottom, add(update, adjoint(update))))
    regions = [block_region(factor, *place) for place in places]
    return assemble(factor.shape, regions, [of_top, of_side, of_bottom])


def _jvp(primitive: Primitive, primals: Sequence[Value], tangents: Tangents) -> tuple[list, list]:
    factor, definite = primitive.bind(*primals)
    return [factor, definite], [_tangent(factor, tangents[0]), None]


cholesky_p = define_on_matrices(
    "cholesky",
    with_success(lambda x: [np.linalg.cholesky(x)]),
    infer=lambda x: [x, flags_type(x)],
    jvp=_jvp,
    multiple_results=True,
)
