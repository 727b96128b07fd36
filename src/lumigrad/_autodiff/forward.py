"""Forward mode on values: each primitive's JVP rule, applied as the function runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core import DeviceLevel, Level, Primitive, Tracer, Value, device_of, peek
from .._core.advice import concretization_error
from .._core.errors import TraceError
from . import curvature, squares

ValueFunction = Callable[..., Sequence[Value]]


class NoForwardMode(TraceError):
    """Forward mode met a function that has only a reverse rule."""


def closure_error() -> TraceError:
    return TraceError(
        "a function with a custom rule, or its rule, closes over a value that is being "
        "differentiated or batched. Pass that value as an argument."
    )


def require_below(level: Level, values: Sequence[Value | None]) -> None:
    """A rule's results belong to lower levels, unless user code in it reached for a closure."""
    if any(isinstance(value, Tracer) and value.level.rank >= level.rank for value in values):
        raise closure_error()


class JVPTracer(Tracer):
    """A value with a tangent. One whose tangent is zero is just its primal."""

    __slots__ = ("expansion", "form", "primal", "tangent")

    def __init__(self, level: JVPLevel, primal: Value, tangent: Value) -> None:
        self.level = level
        self.primal = primal
        self.tangent = tangent
        self.form: squares.Form | None = None
        self.expansion: curvature.Expansion | None = None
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


class JVPLevel(Level):
    def pair(self, primal: Value, tangent: Value | None) -> Value:
        return primal if tangent is None else JVPTracer(self, primal, tangent)

    def split(self, values: Sequence[Value]) -> tuple[list[Value], list[Value | None]]:
        primals, tangents = [], []
        for value in values:
            own = type(value) is JVPTracer and value.level is self
            primals.append(value.primal if own else value)
            tangents.append(value.tangent if own else None)
        return primals, tangents

    def process(self, primitive: Primitive, values: Sequence[Value], params: dict[str, Any]) -> Any:
        if not primitive.multiple_results:
            for value in values:
                if type(value) is JVPTracer and (value.form or value.expansion):
                    return squares.process(self, primitive, values, params)
            if squares.starts_form(primitive, values):
                return squares.process(self, primitive, values, params)
        return self.differentiate(primitive, values, params)

    def differentiate(
        self, primitive: Primitive, values: Sequence[Value], params: dict[str, Any]
    ) -> Value:
        """Apply the primitive's own rule."""
        result, tangent = primitive.jvp(primitive, *self.split(values), **params)
        if primitive.multiple_results:
            require_below(self, [*result, *tangent])
            return [self.pair(*pair) for pair in zip(result, tangent, strict=True)]
        return self.pair(result, tangent)


def jvp_values(
    function: ValueFunction, primals: Sequence[Value], tangents: Sequence[Value | None]
) -> tuple[list[Value], list[Value | None]]:
    with JVPLevel() as level:
        pairs = zip(primals, tangents, strict=True)
        return level.split(function(*[level.pair(*pair) for pair in pairs]))
