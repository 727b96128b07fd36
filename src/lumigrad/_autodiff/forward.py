"""Forward mode on values: each primitive's JVP rule, applied as the function runs."""

from __future__ import annotations

from collections.abc import Sequence

from .._core import (
    Primitive,
    PrimitiveParams,
    Results,
    Tangents,
    Value,
    ValueFunction,
)
from .._core.errors import TraceError
from . import squares
from .chain_rule import ChainRuleLevel, JVPTracer


class NoForwardMode(TraceError):
    """Forward mode met a function that has only a reverse rule."""


class JVPLevel(ChainRuleLevel):
    """Forward mode. It is the chain rule, except that `squares` and `curvature` correct that where
    a root or an absolute value is zero."""

    def process(
        self, primitive: Primitive, values: Sequence[Value], params: PrimitiveParams
    ) -> Results:
        if not primitive.multiple_results:
            for value in values:
                if type(value) is JVPTracer and (value.form or value.expansion):
                    return squares.differentiate(self, primitive, values, params)
            if squares.starts_form(primitive, values):
                return squares.differentiate(self, primitive, values, params)
        return self.differentiate(primitive, values, params)


def jvp_values(
    function: ValueFunction, primals: Sequence[Value], tangents: Tangents
) -> tuple[list[Value], list[Value | None]]:
    """The results of `function` at `primals`, and their tangents. None is a zero tangent."""
    return JVPLevel.run(function, primals, tangents)
