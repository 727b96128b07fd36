"""The term that the chain rule drops at the zero of a root.

Near its zero a root is `sqrt(s)`, and a function of it is `f + f' sqrt(s) + f'' s / 2 + ...`. The
chain rule sees only the middle term, so where `f'` is zero, as in `cos(sqrt(s))`, reverse mode
would give 0. `abs(x)` is the root of `x * x`, and there the last term is a second derivative.

So a value that is an elementwise function of one root carries its `Expansion`, and each nonlinear
operation on it adds `f'' / 2` times the tangent of `s`, at the root's zeros only.

Other roots can cancel an infinite slope too, as in `cbrt(x) ** 3` or `sqrt(x) * sqrt(y)`. There the
dropped term is not known, and NaN takes its place.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .. import _primitives as P
from .._core import Primitive, PrimitiveParams, Value, active, compact, full
from .._primitives import bessel
from .._primitives.singular import strong_divide
from .chain_rule import ChainRuleLevel, JVPTracer
from .forms import Expansion
from .linear_builder import will_transpose

# Each step costs a second derivative, so an expansion ends after this many operations.
_GREATEST_AGE = 12
# The functions whose slope is infinite, or jumps, where something under a root is zero.
ROOTS = {P.absolute, P.sqrt, P.cbrt, P.power, P.arcsin, P.arccos, P.arccosh}
_ORDERS: dict[Primitive, float] = {P.absolute: 1.0, P.cbrt: 1 / 3}
_EXACT = (0.5, 1.0)  # of a square root and of `abs`, whose squares have the tangent `change`
# Above this order a slope at zero is zero. The margin is for exponents such as 1 / 3 in float32.
_STEEP = 1 + 1e-6
# An expansion passes through the primitives below. Any other one ends it.
_MOVING = {P.reshape_p, P.transpose_p, P.broadcast_p, P.slice_p, P.gather_p, P.assemble_p}
_SCALING = {P.multiply, P.divide, P.negative}
_LINEAR = {P.add, P.subtract, P.negative, P.select_p, P.minimum, P.maximum}
_SINGULAR_AT_ZERO = {P.divide, P.power, P.log, P.sqrt}
_NONLINEAR = {
    *(P.multiply, P.exp, P.expm1, P.log1p, P.logistic, P.arctan, *_SINGULAR_AT_ZERO),
    *(P.sin, P.cos, P.tan, P.sinh, P.cosh, P.tanh, bessel.j0, bessel.i0),
}


def extend(
    level: ChainRuleLevel,
    primitive: Primitive,
    values: Sequence[Value],
    params: PrimitiveParams,
    result: Value,
) -> None:
    """Give `result`, fresh from the primitive's own rule, its missing term and its expansion."""
    if not level.owns(result) or result.dtype.kind != "f":
        return
    known = [value.expansion if level.owns(value) else None for value in values]
    # Of several roots, one whose term is known is followed.
    first = min(filter(None, known), key=lambda part: part.order not in _EXACT, default=None)
    if first is not None and first.age < _GREATEST_AGE:
        if primitive in _MOVING or primitive is P.cast_p:
            result.expansion = _moved(primitive, level.split(values)[0], params, known)
        elif primitive is P.multiply and _is_mixed_product(*known):
            _extend_mixed_product(result, *filter(None, known))
            if first.order in _EXACT:
                _extend_elementwise(level, primitive, values, params, result, first)
        elif primitive is P.power and first.vanishes and known[1] is None:
            if 1 < _constant(values[1]) <= _STEEP / first.order:
                _add_unknown_term(result, first.change, P.not_equal(first.slope, 0))
        elif primitive in _LINEAR or primitive in _NONLINEAR:
            _extend_elementwise(level, primitive, values, params, result, first)
    if result.expansion is None and primitive in ROOTS and values[0].dtype.kind == "f":
        result.expansion = _new_expansion(level, primitive, *values)


def of_even_function(root: JVPTracer, result: Value) -> Expansion | None:
    """For a result that was differentiated without the root, and so has no slope by it."""
    expansion = root.expansion
    if expansion is None or result.shape != root.shape:
        return None
    return expansion._replace(slope=full(root.shape, 0, root.dtype), age=expansion.age + 1)


def _constant(value: Value) -> float:
    """The one number that `value` is known to hold everywhere, or NaN."""
    if not isinstance(value, np.ndarray | np.generic):
        return math.nan
    data = compact(np.asarray(value))
    return data.item() if data.size == 1 else math.nan


def _new_expansion(
    level: ChainRuleLevel, root: Primitive, x: JVPTracer, exponent: Value | None = None
) -> Expansion | None:
    """The expansion of `root(x)` itself, or None if no correction can be needed."""
    order = _constant(exponent) if root is P.power else _ORDERS.get(root, 0.5)
    if root is P.power and not 0 < order < 1:
        return None
    if root is P.absolute:
        if sum(isinstance(other, type(level)) for other in active.levels) < 2:
            return None  # the term is zero in a first derivative
    elif not will_transpose([x.tangent]):
        return None  # forward mode meets the infinite slope first, and gives NaN
    at_origin = root not in (P.arcsin, P.arccos, P.arccosh)
    at_zero = P.equal(x.primal, 0) if at_origin else P.equal(P.absolute(x.primal), 1)
    if isinstance(at_zero, np.ndarray | np.generic) and not at_zero.any():
        return None
    change = x.tangent
    if root is P.absolute or not at_origin:  # under it is x * x, x * x - 1 or 1 - x * x
        factor = -2 if root is P.arcsin or root is P.arccos else 2
        change = P.multiply(change, P.multiply(P.select(at_zero, x.primal, 0), factor))
    source = (root, at_zero if root is P.power else x)  # two powers of x are different roots
    return Expansion(P.cast(at_zero, x.dtype), change, source, at_origin, order=order)


def _add_unknown_term(result: JVPTracer, change: Value, where: Value) -> None:
    """Make the gradient NaN `where` the result has a term of unknown size in `change`, unless that
    element is masked afterwards."""
    divisor = P.select(where, math.nan, full(change.shape, 1, change.dtype))
    term = strong_divide(P.select(where, change, 0), divisor, strict=False)
    result.tangent = P.add(result.tangent, term)


def _is_mixed_product(left: Expansion | None, right: Expansion | None) -> bool:
    """Whether both factors have infinite slopes, other than from one and the same square root."""
    if left is None or right is None or left.order + right.order > _STEEP:
        return False
    return not (left.shares_root(right) and left.order == 0.5)


def _extend_mixed_product(result: JVPTracer, left: Expansion, right: Expansion) -> None:
    """A product of two roots is a root in its own right, whose order is the sum of theirs."""
    slope, order = P.multiply(left.slope, right.slope), left.order + right.order
    _add_unknown_term(result, left.change, P.less(0, P.absolute(slope)))
    if left.vanishes and right.vanishes and order < 1 and 0.5 not in (left.order, right.order):
        age = max(left.age, right.age) + 1
        result.expansion = Expansion(slope, left.change, (P.multiply, slope), True, age, order)


def _tangent_of(
    primitive: Primitive,
    primals: Sequence[Value],
    tangents: Sequence[Value | None],
    params: PrimitiveParams,
) -> Value:
    return primitive.jvp(primitive, [*primals], [*tangents], **params)[1]


def _moved(
    primitive: Primitive,
    primals: Sequence[Value],
    params: PrimitiveParams,
    known: Sequence[Expansion | None],
) -> Expansion:
    """The expansion of a result that only rearranges or casts its operands' elements."""
    present = list(filter(None, known))
    slope = _tangent_of(primitive, primals, [part and part.slope for part in known], params)
    change = _tangent_of(primitive, primals, [part and part.change for part in known], params)
    vanishes = all(part.vanishes for part in present)
    age = max(part.age for part in present) + 1
    order = min(part.order for part in present)
    return Expansion(slope, change, (primitive, change), vanishes, age, order)


def _extend_elementwise(
    level: ChainRuleLevel,
    primitive: Primitive,
    values: Sequence[Value],
    params: PrimitiveParams,
    result: JVPTracer,
    first: Expansion,
) -> None:
    """`extend` for an elementwise primitive. `first` is the first expansion among its operands."""
    known = [
        value.expansion if level.owns(value) and first.shares_root(value.expansion) else None
        for value in values
    ]
    others = any(level.owns(value) and not part for value, part in zip(values, known, strict=True))
    if others and primitive not in _SCALING and primitive is not P.select_p:
        return  # another term may have a kink that cancels ours, as maximum(x, 0) does abs(x) / 2
    argument = known[primitive is P.divide]
    if primitive in _SINGULAR_AT_ZERO and argument is not None and argument.vanishes:
        return
    primals, slopes = level.split(values)[0], [part and part.slope for part in known]
    present = list(filter(None, known))
    scales = primitive in _SCALING and len(present) == 1 and (primitive is not P.divide or known[0])
    if scales or primitive in _LINEAR:
        slope = _tangent_of(primitive, primals, slopes, params)
    else:
        (slope,), (curvature,) = level.run(
            lambda *at: [_tangent_of(primitive, at, slopes, params)], primals, slopes
        )
        matters = P.bitwise_and(P.not_equal(curvature, 0), P.is_finite(curvature))
        if first.order in _EXACT:
            term = P.multiply(first.change, P.select(matters, P.multiply(curvature, 0.5), 0))
            result.tangent = P.add(result.tangent, P.select(matters, term, 0))
        elif first.order < 0.5:
            _add_unknown_term(result, first.change, matters)
    age = max(part.age for part in present) + 1
    result.expansion = first._replace(
        slope=slope, vanishes=bool(scales) and first.vanishes, age=age
    )
