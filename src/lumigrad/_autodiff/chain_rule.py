"""Values with tangents, and the level that applies each primitive's own JVP rule to them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._core import (
    DeviceLevel,
    Level,
    Primitive,
    PrimitiveParams,
    Results,
    Tangents,
    Tracer,
    Value,
    ValueFunction,
    device_of,
    peek,
)
from .._core.advice import concretization_error
from .closures import require_below
from .forms import Expansion, Form


class JVPTracer(Tracer):
    """A value with a tangent. One whose tangent is zero is just its primal."""

    __slots__ = ("expansion", "form", "primal", "tangent")

    def __init__(self, level: ChainRuleLevel, primal: Value, tangent: Value) -> None:
        self.level = level
        self.primal = primal
        self.tangent = tangent
        self.form: Form | None = None
        self.expansion: Expansion | None = None
        self.shape = primal.shape
        self.dtype = primal.dtype

    @property
    def device(self) -> DeviceLevel | None:
        return device_of(self.primal)

    def concrete(self, use: str) -> np.ndarray:
        raise concretization_error(
            use,
            "would cut the derivative of a traced value",
            "",
            "To drop the derivative on purpose, use lg.stop_gradient(x).",
        )

    def peek(self) -> np.ndarray | None:
        return peek(self.primal)


class ChainRuleLevel(Level):
    """The base of `JVPLevel`, on which its corrections at the zeros of roots are built."""

    @classmethod
    def run(
        cls, function: ValueFunction, primals: Sequence[Value], tangents: Tangents
    ) -> tuple[list[Value], list[Value | None]]:
        """The results of `function` and their tangents, from a new level of this class."""
        with cls() as level:
            pairs = zip(primals, tangents, strict=True)
            return level.split(function(*[level.pair(*pair) for pair in pairs]))

    def pair(self, primal: Value, tangent: Value | None) -> Value:
        return primal if tangent is None else JVPTracer(self, primal, tangent)

    def split(self, values: Sequence[Value]) -> tuple[list[Value], list[Value | None]]:
        """The primals and the tangents. A value of another level has no tangent here."""
        primals, tangents = [], []
        for value in values:
            own = type(value) is JVPTracer and value.level is self
            primals.append(value.primal if own else value)
            tangents.append(value.tangent if own else None)
        return primals, tangents

    def differentiate(
        self, primitive: Primitive, values: Sequence[Value], params: PrimitiveParams
    ) -> Results:
        """Apply the primitive's own rule."""
        result, tangent = primitive.jvp(primitive, *self.split(values), **params)
        if primitive.multiple_results:
            require_below(self, [*result, *tangent])
            return [self.pair(*pair) for pair in zip(result, tangent, strict=True)]
        return self.pair(result, tangent)
