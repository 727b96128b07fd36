"""A graph builder that lets rewrite rules look at how their operands were computed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import _primitives as P
from .._core import BodyBuilder, GraphTracer, Primitive, PrimitiveParams, Results, Value, compact


class Definition(NamedTuple):
    primitive: Primitive
    values: Sequence[Value]
    params: PrimitiveParams


class MatchingBuilder(BodyBuilder):
    """Remembers the node behind each value that `define` records."""

    def __init__(self) -> None:
        super().__init__()
        self._definitions: dict[Value, Definition] = {}

    def define(
        self, primitive: Primitive, values: Sequence[Value], params: PrimitiveParams
    ) -> Results:
        """Record a node as it is, with no rewriting."""
        result = self.add_node(primitive, values, params)
        definition = Definition(primitive, values, params)
        if primitive.multiple_results:
            self._definitions.update(dict.fromkeys(result, definition))
        else:
            self._definitions[result] = definition
        return result

    def made_by(self, value: Value, primitive: Primitive) -> Definition | None:
        """The definition of `value`, if `primitive` computed it."""
        definition = self._definitions.get(value) if type(value) is GraphTracer else None
        return definition if definition and definition.primitive is primitive else None

    def repeated_axes(self, value: Value) -> set[int]:
        """The axes along which `value` is known not to vary."""
        if isinstance(value, np.ndarray):
            return {i for i, n in enumerate(compact(value).shape) if n == 1}
        definition = self.made_by(value, P.broadcast_p)
        return set(definition.params["axes"]) if definition else set()

    def squeezed(self, value: Value, axes: Sequence[int]) -> Value:
        """`value` without some of its repeated axes."""
        if isinstance(value, np.ndarray):
            return value[(*[0 if i in axes else slice(None) for i in range(value.ndim)], ...)]
        (source,), params = self._definitions[value][1:]
        flags = P.without([axis in params["axes"] for axis in range(value.ndim)], axes)
        kept = [axis for axis, flag in enumerate(flags) if flag]
        return P.broadcast(source, P.without(value.shape, axes), kept)
