"""Jacobians that involve complex values, from the real Jacobian of their parts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np

from .. import _primitives as P
from .._core import ArrayType, Value, type_of
from .._core.errors import ArgumentError
from .calls import FlatFunction
from .lists import cut

Item = TypeVar("Item")


def _grouped(items: Iterable[Item], types: Sequence[ArrayType]) -> list[list[Item]]:
    """Two items for each complex type, and one for each other."""
    rest = iter(items)
    return [[next(rest) for _ in range(1 + (like.dtype.kind == "c"))] for like in types]


class InReals:
    """`call`, with each complex argument and result as its two parts."""

    types: list[ArrayType]  # of the results, once it has run

    def __init__(self, call: FlatFunction, primals: Sequence[Value], what: str) -> None:
        self._call, self._what = call, what
        self._inputs = list(map(type_of, primals))
        self.primals = P.split_parts(primals)

    def __call__(self, *parts: Value) -> list[Value]:
        outputs, extras = self._call.split(self._call(*P.join_parts(parts, self._inputs)))
        outputs = P.split_parts(outputs)
        self.types = list(map(type_of, outputs))
        return [*outputs, *extras]

    def split(self, items: Sequence[Item]) -> list[list[Item]]:
        """What belongs to the results, and what to the aux."""
        return cut(items, len(self.types))

    def joined(self, blocks: Sequence[Sequence[Value]]) -> list[list[Value]]:
        """From a block for each pair of parts to one for each result and argument."""
        joined = []
        for rows in _grouped(blocks, self._call.result.types):
            if len(rows) == 1:
                joined.append(P.join_parts(rows[0], self._inputs))
            else:
                slopes = _grouped(map(P.make_complex, *rows), self._inputs)
                joined.append([self._complex_derivative(*along) for along in slopes])
        return joined

    def _complex_derivative(self, along_real: Value, along_imaginary: Value | None = None) -> Value:
        """The slope along the real axis, which Cauchy and Riemann's equations must make the slope
        in every direction. Both come from one linear map, so they differ by rounding alone."""
        if along_imaginary is not None and 0 not in along_real.shape:
            first, second = P.stop_gradient(along_real), P.stop_gradient(along_imaginary)
            axes = range(len(first.shape))
            gap = P.reduce_max(P.magnitude(P.subtract(P.multiply(first, 1j), second)), axes)
            size = P.reduce_max(P.magnitude(first), axes)
            allowed = P.multiply(size, 1000 * float(np.finfo(size.dtype).eps))
            message = (
                f"{self._what}: a complex result is not holomorphic in a complex argument, so no "
                "complex matrix is its derivative. Pass the real and imaginary parts as real "
                "arguments, or use lg.jvp, lg.vjp or lg.hvp."
            )
            P.check(P.invert(P.less(allowed, gap)), P.Failure(ArgumentError, message))
        return along_real
