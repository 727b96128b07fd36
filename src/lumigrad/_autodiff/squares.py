"""What forward mode remembers about squares and their roots, to get derivatives at zero right.

The chain rule fails at the kink of `abs` or of a norm even if the whole function is smooth, as
`norm(x) ** 2` is. So a value with a tangent may carry a *form*:

- `Root`: it is `abs`, `hypot`, a norm or a square root, perhaps scaled, indexed or clipped. Its
  square takes the derivatives of what was under the root.
- `Squares`: it is a sum of squares. Its square root is then a norm, whose gradient at zero is zero.

Forms change derivatives only, never values.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from .. import _primitives as P
from .._core import Primitive, PrimitiveParams, Tracer, Value, compact
from .._primitives.series import with_value
from .._primitives.singular import norm_root_p, over_norm
from . import curvature
from .chain_rule import ChainRuleLevel
from .forms import Form, Root, Squares
from .linear_builder import will_transpose

# A form keeps the values that it came from alive, so it ends after this many operations.
_GREATEST_AGE = 8
_REARRANGING = (P.reshape_p, P.transpose_p, P.broadcast_p, P.slice_p, P.gather_p, P.cast_p)


def form_of(level: ChainRuleLevel, value: Value) -> Form | None:
    return value.form if level.owns(value) else None


def differentiate(
    level: ChainRuleLevel, primitive: Primitive, values: Sequence[Value], params: PrimitiveParams
) -> Value:
    """Differentiate a primitive that starts a form, or whose operands have one or an expansion."""
    forms = [form_of(level, value) for value in values]
    if (smooth := _smooth_equivalent(primitive, params, forms)) is not None:
        plain = primitive.bind(*level.split(values)[0], **params)
        result = level.pair(with_value(smooth.primal, plain), smooth.tangent)
        result.form = smooth.form
        result.expansion = curvature.of_even_function(values[0], result)
        return result
    if primitive is P.power and isinstance(forms[0], Root) and _may_be_two(values[1]):
        return _power_of_root(level, *values)
    if primitive is P.sqrt and isinstance(forms[0], Squares):
        primitive, params = norm_root_p, {"strict": True, "again": False}
    if primitive is norm_root_p and params["again"] and _knows_speed(level, values[0]):
        return _norm_with_speed(level, values[0], bool(params["strict"]))
    result = level.differentiate(primitive, values, params)
    curvature.extend(level, primitive, values, params, result)
    if level.owns(result) and primitive in (P.select_p, P.minimum, P.maximum):
        result.form = _form_of_choice(level, primitive, values, forms, result)
    elif level.owns(result):
        result.form = _new_form(primitive, values, params) or _inherited_form(
            primitive, values, params, forms
        )
    return result


def starts_form(primitive: Primitive, values: Sequence[Value]) -> bool:
    """Whether this operation is a square or a root."""
    if primitive is P.multiply or primitive is P.contract_p:
        return values[0] is values[1]
    return primitive in _ROOTS or primitive in curvature.ROOTS


# For each root, whether its operand is its square. Otherwise the operands' squares sum to that.
_ROOTS = {P.absolute: False, P.hypot: False, P.sqrt: True, norm_root_p: True}


def _smooth_equivalent(
    primitive: Primitive, params: PrimitiveParams, forms: Sequence[Form | None]
) -> Value | None:
    """The result of an even function of a root, computed without the root."""
    first, last = forms[0], forms[-1]
    if not isinstance(first, Root) or not isinstance(last, Root):
        return None
    if primitive in (P.cos, P.cosh) and not first.squared and len(parts := first.parts()) == 1:
        return primitive.bind(first.scaled(parts[0]))
    same = [*map(id, first.source), first.squared] == [*map(id, last.source), last.squared]
    if (
        primitive is P.contract_p
        and first is last
        and params["labels"].left == params["labels"].right
    ):
        left, _, kept = params["labels"]
        total = P.reduce_sum(
            _product(first, first), [i for i, n in enumerate(left) if n not in kept]
        )
        remaining = [label for label in left if label in kept]
        return P.transpose(total, [remaining.index(label) for label in kept])
    return _product(first, last) if primitive is P.multiply and same else None


def _product(first: Root, last: Root) -> Value:
    """Of two roots with the same source."""
    if first.squared:
        return last.scaled(first.scaled(*first.parts()))
    terms = [
        P.square(first.scaled(x)) if first is last else P.multiply(first.scaled(x), last.scaled(x))
        for x in first.parts()
    ]
    return functools.reduce(P.add, terms)


def _may_be_two(exponent: Value) -> bool:
    return isinstance(exponent, Tracer) or bool(np.any(compact(np.asarray(exponent)) == 2))


def _power_of_root(level: ChainRuleLevel, root: Value, exponent: Value) -> Value:
    """root ** exponent, with the square factored out where the exponent is two."""
    is_two = P.equal(exponent, 2)
    rest = P.select(is_two, P.subtract(exponent, 2), exponent)
    # At zero, root ** 0 is one whatever the root's own derivatives are.
    base = P.select(P.bitwise_and(is_two, P.equal(root, 0)), 1, root)
    power = level.differentiate(P.power, [base, rest], {})
    return P.multiply(power, P.square(P.select(is_two, root, 1)))


def _form_of_choice(
    level: ChainRuleLevel,
    primitive: Primitive,
    values: Sequence[Value],
    forms: Sequence[Form | None],
    result: Value,
) -> Root | None:
    """The form of a choice between a root and something else, as in Huber's loss or a clip."""
    place = next((i for i, form in enumerate(forms) if isinstance(form, Root)), None)
    form = None if place is None else forms[place]
    if place is None or not isinstance(form, Root) or form.age >= _GREATEST_AGE:
        return None
    bare = level.pair(result.primal, result.tangent)  # the result, without this form

    def parts() -> list[Value]:
        if primitive is P.select_p:
            taken = values[0] if place == 1 else P.invert(values[0])
        elif primitive is P.minimum:
            taken = P.less(0, values[1 - place])
        else:  # a root that is not scaled, and so not negative, also wins against a constant zero
            other = values[1 - place]
            ties = form.age == 0 and not level.owns(other)
            taken = (P.less_equal if ties else P.less)(other, 0)
        at_kink = P.bitwise_and(taken, P.equal(values[place], 0))
        if form.squared:
            return [P.select(at_kink, _product(form, form), P.square(bare))]
        return [
            P.select(at_kink, form.scaled(x), 0 if i else bare) for i, x in enumerate(form.parts())
        ]

    return Root(parts, form.squared, [parts], age=form.age + 1)


def _knows_speed(level: ChainRuleLevel, total: Value) -> bool:
    form = form_of(level, total)
    return (
        isinstance(form, Squares)
        and bool(form.squared_speed)
        and not will_transpose([total.tangent])
    )


def _norm_with_speed(level: ChainRuleLevel, total: Value, strict: bool) -> Value:
    """The norm whose square is `total`, for a higher derivative. At zero its tangent is the speed
    at which it leaves zero. A point's distance from itself never leaves, and so has derivatives of
    every order."""
    norm = norm_root_p(total.primal, strict=strict, again=True)
    usual = over_norm(P.multiply(total.tangent, 0.5), norm, strict=strict)
    speed = P.root_of_squares(total.form.squared_speed())
    return level.pair(norm, P.select(P.equal(norm, 0), speed, usual))


def _new_form(
    primitive: Primitive, values: Sequence[Value], params: PrimitiveParams
) -> Form | None:
    if not starts_form(primitive, values) or values[0].dtype.kind != "f":
        return None
    if primitive in _ROOTS:
        return Root(lambda: values, _ROOTS[primitive], values)
    if primitive in curvature.ROOTS:
        return None
    labels = params.get("labels")
    if isinstance(labels, P.Labels) and labels.left != labels.right:
        return None
    tangent = values[0].tangent
    return Squares(lambda: primitive.bind(tangent, tangent, **params))


def _is_positive_number(value: Value) -> bool:
    if not isinstance(value, np.ndarray | np.generic):
        return False
    data = compact(np.asarray(value))
    return data.size == 1 and data.item() > 0


def _inherited_form(
    primitive: Primitive,
    values: Sequence[Value],
    params: PrimitiveParams,
    forms: Sequence[Form | None],
) -> Form | None:
    """The form that a result inherits from an operand."""
    if primitive is P.add:
        return _sum_of(*forms)
    place = int(primitive is P.multiply and forms[0] is None)
    form, others = forms[place], [*values[:place], *values[place + 1 :]]
    scales = primitive is P.multiply or primitive is P.divide
    if form is None or (primitive is P.cast_p and np.dtype(params["to"]).kind != "f"):
        return None

    def step(value: Value) -> Value:
        return primitive.bind(value, *others, **params)

    age = form.age + 1
    if isinstance(form, Squares):
        keeps_sign = scales and _is_positive_number(others[0])
        if not (keeps_sign or primitive is P.reduce_sum_p or primitive in _REARRANGING):
            return None
        squared_speed = form.squared_speed if age <= _GREATEST_AGE else None
        return Squares(squared_speed and (lambda: step(squared_speed())), age)
    if age > _GREATEST_AGE:
        return None
    if scales or primitive is P.negative:
        return form._replace(scalings=(*form.scalings, step), age=age)
    if primitive not in _REARRANGING:
        return None

    def parts() -> list[Value]:
        return [step(form.scaled(form.scaled(x) if form.squared else x)) for x in form.parts()]

    return Root(parts, form.squared, [parts], age=age)


def _sum_of(first: Form | None, second: Form | None) -> Form | None:
    if not isinstance(first, Squares) or not isinstance(second, Squares):
        return None
    left, right, age = first.squared_speed, second.squared_speed, first.age + second.age + 1
    if left is None or right is None or age > _GREATEST_AGE:
        return Squares(None)
    return Squares(lambda: P.add(left(), right()), age)
